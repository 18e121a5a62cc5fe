//! Whole jobs, from a folder to its report: they join the steps of `triage`, the analysis and the
//! reports, and share the time among them.

pub mod fix;
mod kept;
pub mod triage;

use std::ffi::OsString;

use crate::engine::exec::Command;

/// From the program and its arguments, of which there is at least the program.
fn command(words: &[OsString], input_name: Option<OsString>) -> Command {
    Command {
        program: words[0].clone().into(),
        args: words[1..].to_vec(),
        input_name,
        ..Command::default()
    }
}
