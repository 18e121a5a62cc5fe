//! Flags and exit codes, a file per command.

use std::process::ExitCode;

/// Runs the `rcabench` command with this process's arguments.
pub fn main() -> ExitCode {
    todo!()
}
