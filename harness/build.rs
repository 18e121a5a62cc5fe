//! Builds the C that the library embeds: the runtime, and the program that `doctor` tries.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, io};

const SAMPLE: &str = "src/doctor/sample.c";

fn main() -> io::Result<()> {
    for embedded in ["harness", "methods", "scenarios", "targets", SAMPLE] {
        println!("cargo::rerun-if-changed={embedded}");
    }
    build_runtime()?;
    build_sample()
}

fn build_runtime() -> io::Result<()> {
    let mut sources: Vec<PathBuf> = fs::read_dir("harness")?
        .map(|entry| Ok(entry?.path()))
        .collect::<io::Result<_>>()?;
    sources.retain(|path| path.extension().is_some_and(|extension| extension == "c"));
    sources.sort();
    let mut command = compiler();
    command
        // A sanitizer intercepts the C library, so the runtime must not slip into calling it.
        .args(["-ffreestanding", "-fno-stack-protector"])
        .args(["-fasynchronous-unwind-tables", "-fvisibility=hidden"])
        .args(["-fPIC", "-shared"])
        .args(sources)
        .args(["-Wl,-z,now,-z,relro", "-ldl"])
        // The runtime finds libgcc's functions by name, so the linker sees no need for it.
        .args(["-Wl,--no-as-needed", "-lgcc_s"]);
    finish(command, "runtime.so")
}

fn build_sample() -> io::Result<()> {
    let mut command = compiler();
    // Its debug information must not name the folder that it was built in.
    let here = env::current_dir()?;
    command.arg(format!("-fdebug-prefix-map={}=.", here.display()));
    command.env("PWD", here).args(["-g", "-O0", SAMPLE]);
    finish(command, "sample")
}

fn compiler() -> Command {
    let mut command = cc::Build::new()
        .opt_level(2)
        .debug(false)
        .get_compiler()
        .to_command();
    command.args(["-std=gnu11", "-Wall", "-Wextra", "-fno-sanitize=all"]);
    command.args(["-D_GNU_SOURCE", "-U_FORTIFY_SOURCE"]);
    // A later compiler's new warning must not stop someone from installing.
    if env::var_os("PROFILE").is_none_or(|profile| profile != "release") {
        command.arg("-Werror");
    }
    command
}

fn finish(mut command: Command, name: &str) -> io::Result<()> {
    let output = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it")).join(name);
    match command.arg("-o").arg(output).status()?.success() {
        true => Ok(()),
        false => Err(io::Error::other(format!("{name} did not compile"))),
    }
}
