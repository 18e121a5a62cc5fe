//! The jobs behind `explain`, `triage` and `check-fix`. Each divides the time limit among its
//! steps, runs them, builds the report and stores the result. Printing is left to the caller.

pub mod check_fix;
pub mod explain;
pub mod triage;
mod triage_folder;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, bail, ensure};

use crate::engine::exec::{self, Command, MAX_INPUT};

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

pub fn read_input(path: &Path) -> anyhow::Result<Vec<u8>> {
    let shown = path.display();
    if path.is_dir() {
        bail!("{shown} is a folder; give -i one crashing input from it");
    }
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_INPUT as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read the crashing input {shown}"))?;
    let limit = MAX_INPUT >> 20;
    if bytes.len() > MAX_INPUT {
        ensure!(
            !exec::is_core_file(&bytes),
            "{shown} is no input: {}",
            exec::CORE_FILE_ADVICE
        );
        bail!("{shown} is longer than the limit of {limit} MiB; minimise it first");
    }
    Ok(bytes)
}

/// Returns the name that the program gets an input under, since it may look at the extension.
pub fn input_name(path: &Path) -> Option<OsString> {
    Some(Path::new("input").with_extension(path.extension()?).into())
}

/// Joins an error with its causes, leaving out those that it already quotes.
pub fn describe_error(error: &anyhow::Error) -> String {
    let mut text = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
