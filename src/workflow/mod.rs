//! The jobs behind `explain`, `triage` and `check-fix`. Each divides the time limit among its
//! steps, runs them, builds the report and stores the result. Printing is left to the caller.

pub mod check_fix;
pub mod explain;
pub mod triage;
mod triage_folder;

use std::ffi::OsString;

use crate::engine::exec::Command;

/// Builds a command from the program and its arguments. `words` must not be empty.
pub fn command(words: &[OsString], input_name: Option<OsString>) -> Command {
    Command {
        program: words[0].clone().into(),
        args: words[1..].to_vec(),
        input_name,
        ..Command::default()
    }
}
