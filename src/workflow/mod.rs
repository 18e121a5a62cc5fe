//! The jobs behind `explain`, `triage` and `check-fix`. Each divides the time limit among its
//! steps, runs them, builds the report and stores the result. Printing is left to the caller.

pub mod check_fix;
pub mod explain;
pub mod triage;
mod triage_folder;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::engine::exec::Command;

/// Builds a command from the program and its arguments. `words` must not be empty. If they start
/// with `env NAME=VALUE`, those variables are set for the program that follows.
pub fn command(words: &[OsString], input_name: Option<OsString>) -> Command {
    let assignment = |word: &OsString| {
        let bytes = word.as_bytes();
        let equals = bytes.iter().position(|&byte| byte == b'=')?;
        let [name, value] = [&bytes[..equals], &bytes[equals + 1..]].map(OsStr::from_bytes);
        (equals > 0 && bytes[0] != b'-').then(|| (name.to_owned(), value.to_owned()))
    };
    let variables = Vec::from_iter(words[1..].iter().map_while(assignment));
    let is_env = ["env", "/usr/bin/env", "/bin/env"]
        .iter()
        .any(|env| words[0] == *env);
    let (env, words) = match &words[1 + variables.len()..] {
        rest @ [program, ..] if is_env && !program.as_bytes().starts_with(b"-") => {
            (variables, rest)
        }
        _ => (Vec::new(), words),
    };
    Command {
        program: words[0].clone().into(),
        args: words[1..].to_vec(),
        env,
        input_name,
        ..Command::default()
    }
}
