//! Groups a fuzzer's findings by root cause, and checks whether a repair has fixed a crash.
//!
//! A triage scans a folder ([`findings`]), tries to reproduce a crash with each file
//! ([`reproduce`]) and groups the crashes ([`group`]). [`behaviour`] records the old build's output
//! on passing inputs, so that [`check_fix`] can compare the repaired build with it. [`corpus`] uses
//! the same steps to label a folder's files for the explanation of one crash.

pub mod behaviour;
pub mod check_fix;
pub mod corpus;
pub mod findings;
pub mod group;
pub mod reproduce;
mod timeout;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use crate::base::disk::{IoError, ResultLayout};
use crate::engine::exec;
use crate::session;

/// The subfolder of a triage's output with one saved analysis for each group, named by its number.
pub const GROUPS: &str = "groups";
/// The subfolder of a group's saved analysis that holds copies of all the group's inputs.
pub const GROUP_INPUTS_FOLDER: &str = "found";
pub const TEXT_SUMMARY: &str = "triage.txt";
pub const HTML_SUMMARY: &str = "triage.html";
/// The entries of a triage's output folder, which `triage.json` marks as complete.
pub const LAYOUT: ResultLayout =
    ResultLayout::new("triage.json", &[GROUPS, TEXT_SUMMARY, HTML_SUMMARY]);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A folder of results cannot be written or replaced.
    #[error(transparent)]
    Disk(#[from] crate::base::disk::Error),
    #[error(transparent)]
    Exec(#[from] exec::Error),
    /// A file of a saved analysis is unreadable or damaged.
    #[error(transparent)]
    Stored(#[from] crate::base::stored::Error),
    #[error(transparent)]
    Session(#[from] session::Error),
    #[error(transparent)]
    Io(#[from] IoError),
    #[error("{0} is not a folder. For one input, use `rcabench explain -i {0}`")]
    NotAFolder(PathBuf),
    #[error("{0} is a file; give it with -i, beside the folders of --corpus")]
    CorpusIsFile(PathBuf),
    #[error("{0} holds no inputs; name the fuzzer's output folder, once it has found a crash")]
    NoInputs(PathBuf),
    #[error("{0} holds more than {most} files; name only the folder with the crashes", most = findings::MAX_FILES)]
    TooManyFiles(PathBuf),
    #[error(
        "there is no folder {0}; give --corpus a fuzzer's output folder, or any folder of inputs"
    )]
    NoCorpus(PathBuf),
    #[error("{0} holds no inputs; give --corpus a folder that does, or give -i alone to make some")]
    EmptyCorpus(PathBuf),
    #[error("no input could be labelled, since none was run to its end; see the warnings above")]
    NothingLabelled,
    #[error("{0} holds no run; name the folder that --out of `explain` or `triage` wrote")]
    NoRun(PathBuf),
    /// `check-fix` has nowhere to save the crashing inputs that its search found.
    #[error("cannot keep the new crashing inputs: {0}; name a folder with --out")]
    NoTemporaryFolder(#[source] io::Error),
}

/// Sorts `items` into lists by their keys, keeping their order within each list.
fn group_by<T, K: Ord>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> BTreeMap<K, Vec<T>> {
    let mut groups: BTreeMap<K, Vec<T>> = BTreeMap::new();
    for item in items {
        groups.entry(key(&item)).or_default().push(item);
    }
    groups
}
