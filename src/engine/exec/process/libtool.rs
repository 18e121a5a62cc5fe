//! Reads the wrapper scripts that libtool leaves in place of programs that are not installed yet.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::engine::exec::Error;

const MAX_WRAPPER_BYTES: u64 = 64 << 10;

/// Returns the program that the script at `path` would start, and the folders that it puts before
/// LD_LIBRARY_PATH, each followed by a colon. Returns `None` if it is not such a wrapper.
/// The script is read instead of run, because running it may relink the program.
pub fn unwrap(path: &Path) -> Result<Option<(PathBuf, OsString)>, Error> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_WRAPPER_BYTES).read_to_end(&mut bytes));
    if read.is_err() || !bytes.starts_with(b"#!") {
        return Ok(None);
    }
    let text = String::from_utf8_lossy(&bytes);
    let after = |start: &str| Some(text.split_once(start)?.1.lines().next()?.trim());
    let wrapped = after(" - temporary wrapper script for ");
    let (Some(wrapped), Ok(script)) = (wrapped, fs::canonicalize(path)) else {
        return Ok(None);
    };
    let mut program = script.with_file_name("").join(wrapped);
    if let Some(name) = after(" program=lt-") {
        program.set_file_name(format!("lt-{}", name.trim_matches('\'')));
    }
    if !program.is_file() {
        return Err(Error::NotWrapped(path.into(), program));
    }
    let folders =
        after(" LD_LIBRARY_PATH=\"").and_then(|value| value.split_once("$LD_LIBRARY_PATH"));
    Ok(Some((program, folders.unwrap_or_default().0.into())))
}
