//! Reads every marker's results for a scenario: our own records, and files made elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::record::{self, MarkStore};
use super::verdict::{AnalyserFinding, Mark, Marking};
use super::{codeql, list, log};
use crate::console;
use crate::scenario::candidates::{self, Candidate};
use crate::scenario::{Error, Scenario, files};

/// The form of a marker's results. If one marker has several, the later kind wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ResultKind {
    Csv,
    Sarif,
    Records,
}

/// Returns, for each marker, the kind of its results and the name of their file or folder.
fn find_results(scenario: &Scenario) -> Result<BTreeMap<String, (ResultKind, String)>, Error> {
    let kinds = [
        ("_results.csv", ResultKind::Csv),
        ("_results.sarif", ResultKind::Sarif),
        (record::SUFFIX, ResultKind::Records),
    ];
    let prefix = format!("{}_", scenario.stem()).to_lowercase();
    let mut found = Vec::new();
    codeql::recover(scenario)?;
    for name in scenario.results()? {
        let lower = name.to_lowercase();
        for (suffix, kind) in kinds {
            let rest = lower.strip_prefix(&prefix);
            let marker = rest.and_then(|rest| rest.strip_suffix(suffix));
            // A name with a further underscore belongs to a variant's results.
            let marker = marker.filter(|marker| !marker.is_empty() && !marker.contains('_'));
            found.extend(marker.map(|marker| (marker.to_owned(), (kind, name.clone()))));
        }
    }
    found.sort();
    Ok(found.into_iter().collect())
}

/// Reads the markers named in `only`, or all if it is empty, in the order of their names.
pub fn read(
    scenario: &Scenario,
    candidates: &[Candidate],
    only: &[String],
) -> Result<Vec<Marking>, Error> {
    let valid = || candidates::valid(candidates);
    let mut markings = Vec::new();
    for (marker, (kind, name)) in find_results(scenario)? {
        let is_wanted = only.is_empty() || only.contains(&marker);
        let Some(path) = scenario.find(&name).filter(|_| is_wanted) else {
            continue;
        };
        let mut marks = match kind {
            ResultKind::Records => {
                let store = MarkStore::new(scenario, &marker);
                let load = |valid: &Candidate| Ok::<_, Error>((valid.index, store.load(valid)?));
                valid().map(load).collect::<Result<_, _>>()?
            }
            ResultKind::Sarif => log::read(&path)?.marks(valid(), &path)?,
            ResultKind::Csv => read_csv(&path, &marker, candidates)?,
        };
        for mark in marks.values_mut().filter(|mark| !mark.findings.is_empty()) {
            let counts = |finding: &AnalyserFinding| scenario.setup.counts(&marker, &finding.rule);
            *mark = Mark::from_findings(mark.findings.drain(..).filter(counts).collect());
        }
        let any_has_changed = valid().any(|candidate| !candidate.older_lists.is_empty());
        if kind != ResultKind::Records && any_has_changed {
            let digest = digest_of(&path)?;
            for changed in valid().filter(|candidate| candidate.older_lists.contains(&digest)) {
                let why = format!("the candidate has changed since {name} was written");
                marks.insert(changed.index, Mark::unmarked(why));
            }
        }
        markings.push(Marking { marker, marks });
    }
    Ok(markings)
}

/// Reads CodeQL's CSV, or any other marker's list of vulnerable files.
fn read_csv(path: &Path, marker: &str, all: &[Candidate]) -> Result<BTreeMap<u32, Mark>, Error> {
    let valid = BTreeSet::from_iter(candidates::valid(all).map(|valid| valid.index));
    let mut flagged: BTreeMap<u32, Vec<AnalyserFinding>> = if marker != codeql::NAME {
        let listed = list::read(path, &valid)?.into_iter();
        listed.map(|index| (index, Vec::new())).collect()
    } else if codeql::is_stale(path, all)? {
        let stale = || Mark::unmarked("the candidates have changed since CodeQL ran");
        return Ok(valid.into_iter().map(|index| (index, stale())).collect());
    } else {
        codeql::read(path)?
    };
    let mark = |index| (index, Mark::from_flagged(flagged.remove(&index)));
    let marks = valid.into_iter().map(mark).collect();
    if !flagged.is_empty() {
        let strays = Vec::from_iter(flagged.keys().map(u32::to_string)).join(", ");
        let path = path.display();
        console::warn(&format!(
            "{path} marks candidates that are rejected or absent, and do not count: {strays}"
        ));
    }
    Ok(marks)
}

/// Notes, in each of the `newer` candidates that has new code or is newly valid, which results
/// files predate it. They know a candidate only by its index, so their marks would be stale.
pub fn record_older_lists(
    scenario: &Scenario,
    older: &[Candidate],
    newer: &mut [Candidate],
) -> Result<(), Error> {
    let mut lists = Vec::new();
    for (kind, name) in find_results(scenario)?.into_values() {
        if let Some(path) = scenario.find(&name)
            && kind != ResultKind::Records
            && !codeql::is_ours(&path)
        {
            lists.push(path);
        }
    }
    let older: BTreeMap<u32, &Candidate> = older.iter().map(|old| (old.index, old)).collect();
    let mut changed = Vec::new();
    for candidate in newer.iter_mut().filter(|new| new.is_valid()) {
        match older.get(&candidate.index) {
            Some(old) if old.is_valid() && old.code() == candidate.code() => {
                candidate.older_lists = old.older_lists.clone();
            }
            _ => changed.push(candidate),
        }
    }
    if changed.is_empty() {
        return Ok(());
    }
    for path in lists {
        let digest = digest_of(&path)?;
        (changed.iter_mut()).for_each(|candidate| candidate.older_lists.push(digest.clone()));
        console::warn(&format!(
            "{} is older than {} of the candidates, and marks them no more; check that it still fits them, then change it, if only by a blank line",
            path.display(),
            changed.len()
        ));
    }
    Ok(())
}

fn digest_of(list: &Path) -> Result<String, Error> {
    Ok(files::digest([files::read_lossy(list)?]))
}
