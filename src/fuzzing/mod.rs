//! What the targets in fuzz/ call. Each takes any bytes, says whether they were accepted, and
//! panics only at a fault of ours.

mod binaries;
mod copies;
mod documents;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::fs;
use std::hint::black_box;
use std::path::PathBuf;

use tempfile::TempDir;

pub use binaries::{elf, rewrite, stay_on_this_thread};
pub use documents::{
    experiment, findings, ground_truth, mark_setup, releases, result_json, sanitizer_report, sarif,
    suggestions, target_manifest,
};

/// Writes a file below a folder of this thread's own, and gives its path. Going through files
/// puts the decoding and the limits under test too.
fn put(name: &str, bytes: &[u8]) -> PathBuf {
    thread_local!(static FOLDER: TempDir = TempDir::new().expect("TMPDIR is writable"));
    let path = FOLDER.with(|folder| folder.path().join(name));
    fs::create_dir_all(path.with_file_name(""))
        .and_then(|()| fs::write(&path, bytes))
        .expect("TMPDIR has room");
    path
}

/// As [`put`], but gives the file's folder.
fn folder_with(name: &str, bytes: &[u8]) -> PathBuf {
    put(name, bytes).with_file_name("")
}

/// A refusal is put into words, since that can go wrong too.
fn accepted<T>(result: Result<T, impl Display>) -> Option<T> {
    result.map_err(|error| black_box(error.to_string())).ok()
}
