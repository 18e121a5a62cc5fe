//! Builds the C runtime as a shared object, which the library embeds.

fn main() {
    println!("cargo::rerun-if-changed=harness");
    println!("cargo::rerun-if-changed=targets");
}
