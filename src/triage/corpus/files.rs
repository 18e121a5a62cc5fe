//! Finds the files of several folders, and reads each different one in a fair order.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::left_out::OUT_OF_TIME;
use crate::base::digest::sha256;
use crate::base::monitor::Monitor;
use crate::base::pool::{Deadline, Pool};
use crate::session::exploration::{Exploration, is_stored_run, readable_run};
use crate::triage::findings::{Finding, FindingKind, Findings, QueuePolicy};
use crate::triage::{Error, group_by};

/// The limit for all the inputs together, since they are held in memory.
const MAX_GIB: u64 = 2;

/// The input files of the folders that the user has named.
pub struct InputFolders {
    pub(super) folders: Vec<PathBuf>,
    pub(super) findings: Findings,
    /// The name that the program's input file had in a stored run among the folders.
    pub recorded_input_name: Option<OsString>,
}

impl InputFolders {
    /// Lists the files of `folders`, without the paths `excluded`: the program and our output.
    pub fn scan(folders: &[PathBuf], excluded: &[&Path], monitor: &Monitor) -> Result<Self, Error> {
        let (mut findings, mut recorded_input_name) = (Findings::default(), None);
        let mut empty = Vec::new();
        for folder in folders {
            if !folder.exists() {
                return Err(Error::NoCorpus(folder.clone()));
            }
            if folder.is_file() {
                return Err(Error::CorpusIsFile(folder.clone()));
            }
            if is_stored_run(folder) {
                // Loading also refuses a run that is damaged, or that links to files outside it.
                let stored = Exploration::load_or_recover(folder)?;
                let name = stored.provenance().and_then(|known| known.input_file());
                recorded_input_name = recorded_input_name.or(name);
            }
            match Findings::scan(&readable_run(folder), excluded, QueuePolicy::Include) {
                Err(Error::NoInputs(_)) => empty.push(folder),
                found => findings.extend(found?),
            }
        }
        if let Some(folder) = empty.first().filter(|_| empty.len() == folders.len()) {
            return Err(Error::EmptyCorpus(folder.to_path_buf()));
        }
        for folder in empty {
            monitor.warn(&format!("{} holds no inputs", folder.display()));
        }
        Ok(Self {
            folders: folders.to_vec(),
            findings,
            recorded_input_name,
        })
    }

    /// Reads the files into memory, where a fuzzer that is still running cannot change them, and
    /// puts them in the order in which to run them. A `seed`, with its path, comes first.
    ///
    /// Returns the number of files that were dropped as copies of others.
    pub(super) fn read(&mut self, seed: Option<(PathBuf, &[u8])>, deadline: Deadline<'_>) -> usize {
        let Findings {
            inputs, skipped, ..
        } = &mut self.findings;
        let files = fair_order(std::mem::take(inputs));
        inputs.extend(seed.map(|(path, seed)| Finding {
            path,
            kind: FindingKind::Crash,
            length: seed.len() as u64,
            contents: Some(seed.into()),
        }));
        let seed = inputs.first().and_then(|seed| seed.contents.clone());
        let (mut seen, mut duplicates) = (HashSet::<Arc<[u8]>>::new(), 0);
        let (mut reached, mut room) = (0, MAX_GIB << 30);
        for (_, file) in Pool::new("Reading", &files, deadline).with_first().take() {
            reached += 1;
            let read = match file.length <= room {
                true => file.read_file().map_err(|cause| cause.to_string()),
                false => Err(format!("past the limit of {MAX_GIB} GiB for all inputs")),
            };
            match read.map(Arc::<[u8]>::from) {
                Err(reason) => skipped.push((file.path.clone(), reason)),
                Ok(bytes) if !seen.insert(bytes.clone()) => duplicates += 1,
                Ok(bytes) if seed.as_ref() == Some(&bytes) => {}
                Ok(bytes) => {
                    room = room.saturating_sub(bytes.len() as u64);
                    inputs.push(Finding {
                        path: file.path.clone(),
                        kind: file.kind,
                        length: bytes.len() as u64,
                        contents: Some(bytes),
                    });
                }
            }
        }
        let unread = files.into_iter().skip(reached);
        skipped.extend(unread.map(|file| (file.path, OUT_OF_TIME.to_owned())));
        duplicates
    }
}

/// Orders files so that, wherever time runs out, those before are a fair sample.
///
/// Folders take turns, as do the kinds of name within one, so that a large queue cannot crowd out a
/// few crashes. Within each, the order is that of a hash, since names and ages go with outcomes.
/// Files that are named as hangs come last: each costs as much as thousands of others.
fn fair_order(files: Vec<Finding>) -> Vec<Finding> {
    let source = |file: &Finding| (file.kind, file.path.parent().map(Path::to_owned));
    let name =
        |file: &Finding| sha256(file.path.file_name().unwrap_or_default().as_encoded_bytes());
    let mut turns = Vec::new();
    for mut alike in group_by(files, source).into_values() {
        alike.sort_by_cached_key(name);
        turns.extend(alike.into_iter().enumerate());
    }
    turns.sort_by_key(|(turn, file)| (file.kind == FindingKind::Hang, *turn));
    turns.into_iter().map(|(_, file)| file).collect()
}
