//! The entry points of the fuzz targets in `fuzz/`, which test rcabench's own parsers. Each takes
//! any bytes, returns whether they were accepted, and panics only on a bug in rcabench.

mod binaries;
mod copies;
mod documents;
mod questions;
#[cfg(test)]
mod tests;
mod tools;

use std::fmt::Display;
use std::fs;
use std::hint::black_box;
use std::path::PathBuf;

use tempfile::TempDir;

pub use binaries::{elf, rewrite, stay_on_this_thread};
pub use documents::{
    baseline, experiment, feature_table, findings, ground_truth, mark_setup, releases, result_json,
    sanitizer_report, sarif, suggestions, target_manifest, verdicts,
};
pub use questions::{question, rule};
pub use tools::{compiler_call, git_output, source_code, source_listing, test_listing};

/// Writes a file in this thread's temporary folder, and returns its path. The targets go through
/// files so that decoding and size limits are tested too.
fn write_file(name: &str, bytes: &[u8]) -> PathBuf {
    thread_local!(static FOLDER: TempDir = TempDir::new().expect("TMPDIR is writable"));
    let path = FOLDER.with(|folder| folder.path().join(name));
    fs::create_dir_all(path.with_file_name(""))
        .and_then(|()| fs::write(&path, bytes))
        .expect("TMPDIR has room");
    path
}

/// Writes a file as [`write_file`] does, and returns its folder.
fn folder_with(name: &str, bytes: &[u8]) -> PathBuf {
    write_file(name, bytes).with_file_name("")
}

/// Returns a successful result. An error is formatted first, since that can have bugs too.
fn accepted<T>(result: Result<T, impl Display>) -> Option<T> {
    result.map_err(|error| black_box(error.to_string())).ok()
}
