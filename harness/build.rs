//! Builds the C runtime as a shared object, which the library embeds.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=harness");
    println!("cargo::rerun-if-changed=methods");
    println!("cargo::rerun-if-changed=scenarios");
    println!("cargo::rerun-if-changed=targets");
    let mut sources: Vec<PathBuf> = fs::read_dir("harness")?
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<_>>()?;
    sources.retain(|path| path.extension().is_some_and(|extension| extension == "c"));
    sources.sort();
    let output = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it")).join("runtime.so");
    let status = cc::Build::new()
        .opt_level(2)
        .debug(false)
        .get_compiler()
        .to_command()
        .args([
            "-std=gnu11",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-D_GNU_SOURCE",
            "-U_FORTIFY_SOURCE",
        ])
        // A sanitizer intercepts the C library, so the runtime must not slip into calling it.
        .args([
            "-ffreestanding",
            "-fno-stack-protector",
            "-fno-sanitize=all",
        ])
        .args([
            "-fasynchronous-unwind-tables",
            "-fvisibility=hidden",
            "-fPIC",
            "-shared",
        ])
        .args(sources)
        .args(["-Wl,-z,now", "-ldl", "-lgcc_s", "-o"])
        .arg(output)
        .status()?;
    status
        .success()
        .then_some(())
        .ok_or(io::Error::other("the C runtime did not compile"))
}
