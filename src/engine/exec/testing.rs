//! Builds the small C programs that tests run.

use std::path::{Path, PathBuf};
use std::process;

use tempfile::TempDir;

use super::process::launch::Launcher;
use super::{Command, Options, Subject};

/// A compiled program, which is deleted when this is dropped.
pub struct Compiled {
    pub folder: TempDir,
    pub path: PathBuf,
}

pub fn source(file: &str) -> PathBuf {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs")).join(file)
}

/// Compiles tests/programs/NAME.c with `cc`, as [`compile_with`] does.
pub fn compile(name: &str, flags: &[&str]) -> Compiled {
    compile_with("cc", &format!("{name}.c"), flags)
}

/// Compiles a `file` of tests/programs with `-g -O0` and then `flags`. Panics on any warning.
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
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    Compiled { folder, path }
}

/// Returns a launcher with these `ASAN_OPTIONS`, for tests that only inspect its settings.
pub(super) fn launcher(asan_options: &str) -> Launcher {
    let command = Command {
        program: "./program".into(),
        env: vec![("ASAN_OPTIONS".into(), asan_options.into())],
        ..Command::default()
    };
    Launcher::new(&command, &Options::default()).unwrap()
}

impl Compiled {
    /// Returns the command that runs the program with the input file as its argument.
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
