//! From a fuzzer's findings to one group for each root cause, and from a repair to a verdict.

pub mod behaviour;
pub mod check_fix;
pub mod findings;
pub mod group;
pub mod reproduce;
pub mod ways;

use std::io;
use std::path::PathBuf;

use crate::base::disk::IoError;
use crate::base::disk::ResultLayout;
use crate::engine::exec;
use crate::session;

/// In a triage's folder: a run for each group, by its number.
pub const GROUPS: &str = "groups";
/// In a group's run: copies of all its inputs.
pub const FOUND: &str = "found";
pub const TEXT_SUMMARY: &str = "triage.txt";
pub const HTML_SUMMARY: &str = "triage.html";
pub const LAYOUT: ResultLayout =
    ResultLayout::new("triage.json", &[GROUPS, TEXT_SUMMARY, HTML_SUMMARY]);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Disk(#[from] crate::base::disk::Error),
    #[error(transparent)]
    Exec(#[from] exec::Error),
    #[error(transparent)]
    Stored(#[from] crate::base::stored::Error),
    #[error(transparent)]
    Session(#[from] session::Error),
    #[error(transparent)]
    Io(#[from] IoError),
    #[error("{0} is not a folder. For one input, use `rcabench explain -i {0}`")]
    NotAFolder(PathBuf),
    #[error("{0} holds no inputs; name the fuzzer's output folder, once it has found a crash")]
    NoInputs(PathBuf),
    #[error("{0} holds more than {most} files; name only the folder with the crashes", most = findings::MOST_FILES)]
    TooManyFiles(PathBuf),
    #[error("{0} holds no run; name the folder that --out of `explain` or `triage` wrote")]
    NoRun(PathBuf),
    #[error("cannot keep the new crashing inputs: {0}; name a folder with --out")]
    NoTemporaryFolder(#[source] io::Error),
}
