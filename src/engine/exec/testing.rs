//! Building the small C programs that tests run.

use std::path::{Path, PathBuf};
use std::process;

use tempfile::TempDir;

use super::{Command, Options, Subject};

/// A program that exists until this is dropped.
pub struct Compiled {
    pub folder: TempDir,
    pub path: PathBuf,
}

/// A file in tests/programs.
pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/programs")
        .join(name)
}

/// Compiles tests/programs/NAME.c with the default compiler, `-g -O0`, and then `flags`.
pub fn compile(name: &str, flags: &[&str]) -> Compiled {
    compile_with("cc", &format!("{name}.c"), flags)
}

pub fn compile_with(compiler: &str, file: &str, flags: &[&str]) -> Compiled {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("program");
    let output = process::Command::new(compiler)
        .args(["-g", "-O0", "-Wall", "-Wextra", "-Werror"])
        .arg(source(file))
        .args(flags)
        .arg("-o")
        .arg(&path)
        .output()
        .unwrap_or_else(|error| panic!("cannot run {compiler}: {error}"));
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Compiled { folder, path }
}

impl Compiled {
    /// The program, with the input file as its argument.
    pub fn command(&self) -> Command {
        Command {
            program: self.path.clone(),
            args: vec!["@@".into()],
            ..Command::default()
        }
    }

    pub fn subject(&self, seed: &[u8], options: Options) -> Subject {
        Subject::prepare(self.command(), seed.to_vec(), options).unwrap()
    }
}
