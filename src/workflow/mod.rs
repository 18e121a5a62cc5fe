//! The whole jobs behind `explain`, `triage` and `check-fix`. Each joins a session or the steps of
//! `triage` with the reports, shares the time among them and stores the result, but prints no report.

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
