//! Groups a fuzzer's findings by root cause, and checks whether a repair has fixed a crash.
//!
//! A triage scans a folder ([`findings`]), runs each file until it crashes ([`reproduce`]) and
//! sorts the crashes ([`group`]). [`behaviour`] records what [`check_fix`] later compares with.

pub mod behaviour;
pub mod check_fix;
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

/// The subfolder of a triage's output that has a run for each group, by its number.
pub const GROUPS: &str = "groups";
/// The subfolder of a group's run that has copies of all its inputs.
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
    #[error("{0} holds more than {most} files; name only the folder with the crashes", most = findings::MAX_FILES)]
    TooManyFiles(PathBuf),
    #[error("{0} holds no run; name the folder that --out of `explain` or `triage` wrote")]
    NoRun(PathBuf),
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
