//! Scoring a stored ranking again, after its target's accepted lines have changed.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::record::{self, Record};
use super::stored_ranking::StoredRanking;
use super::target::Target;
use super::{Error, stored};
use crate::disk;
use crate::rank::{FunctionSpan, GroundTruth, Metrics, Ranking, Suspect};

/// The file beside a ranking or a failure that holds its [`ScoringData`].
pub const FILE: &str = "scoring.json";

/// The accepted lines against which a result was scored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Accepted {
    pub lines: Vec<String>,
    /// The target's folder, unless the target is bundled.
    pub folder: Option<PathBuf>,
    /// When the lines were taken from the target, in milliseconds since 1970.
    pub read_ms: u64,
}

impl Accepted {
    /// Takes the lines that a target accepts now.
    pub fn of(target: &Target) -> Self {
        let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            lines: target.locations().to_vec(),
            // JSON cannot hold a path that is not UTF-8.
            folder: (target.folder.clone()).filter(|path| path.to_str().is_some()),
            read_ms: elapsed.as_millis() as u64,
        }
    }

    /// Whether both accept the same lines, in any order.
    pub fn has_lines_of(&self, other: &Self) -> bool {
        HashSet::<&String>::from_iter(&self.lines) == HashSet::from_iter(&other.lines)
    }

    /// Parses the lines. `target` is the id that an error names.
    pub fn truth(&self, target: &str) -> Result<GroundTruth, Error> {
        GroundTruth::parse(&self.lines.join("\n"))
            .map_err(|cause| Error::Truth(target.to_owned(), cause))
    }
}

/// What it takes, besides the ranking, to compute all of a result's metrics for other lines.
#[derive(Default)]
pub struct ScoringData {
    pub baselines: BTreeMap<String, Ranking>,
    pub spans: Vec<FunctionSpan>,
}

#[derive(Serialize, Deserialize)]
struct StoredScoringData {
    baselines: BTreeMap<String, StoredRanking>,
    /// The spans of each file.
    functions: BTreeMap<Arc<str>, Vec<StoredSpan>>,
}

/// The function, the first line and the last line.
type StoredSpan = (Arc<str>, u32, u32);

impl ScoringData {
    /// Returns the text of the file. It leaves out the baselines' reasons, and the functions that
    /// neither they nor `ranking` name.
    pub fn to_json(&self, ranking: Option<&Ranking>) -> String {
        let rankings = self.baselines.values().chain(ranking);
        let ranked: HashSet<_> = (rankings.flat_map(|ranking| &ranking.suspects))
            .map(|suspect| (&suspect.line.file, &suspect.line.function))
            .collect();
        let mut stored = StoredScoringData {
            baselines: BTreeMap::new(),
            functions: BTreeMap::new(),
        };
        for span in &self.spans {
            if ranked.contains(&(&span.file, &span.function)) {
                let in_file = stored.functions.entry(span.file.clone()).or_default();
                in_file.push((span.function.clone(), span.first, span.last));
            }
        }
        let without_reasons = |suspect: &Suspect| Suspect {
            why: Vec::new(),
            ..Suspect::new(suspect.line.clone(), suspect.score, String::new())
        };
        for (name, ranking) in &self.baselines {
            let bare: Ranking = ranking.suspects.iter().map(without_reasons).collect();
            (stored.baselines).insert(name.clone(), StoredRanking::of(&bare));
        }
        stored::to_compact_json(&stored)
    }

    fn read(path: &Path) -> Result<Self, Error> {
        let stored: StoredScoringData = stored::read(path)?;
        let mut data = Self::default();
        for (name, ranking) in stored.baselines {
            data.baselines.insert(name, ranking.unpack(path)?);
        }
        for (file, spans) in stored.functions {
            let span = |(function, first, last)| FunctionSpan {
                file: file.clone(),
                function,
                first,
                last,
            };
            data.spans.extend(spans.into_iter().map(span));
        }
        Ok(data)
    }
}

/// Computes the metrics of a result that was read from `folder` for the `accepted` lines.
pub fn rescore(record: &mut Record, folder: &Path, accepted: &Accepted) -> Result<(), Error> {
    let mut truth = accepted.truth(&record.target)?;
    let data = ScoringData::read(&folder.join(FILE))?;
    truth.locate_in(&data.spans);
    if record.error.is_none() {
        record.metrics = Metrics::of(&record::read_ranking(folder)?, &truth);
    }
    for (name, baseline) in &mut record.baselines {
        if let Some(ranking) = data.baselines.get(name) {
            baseline.metrics = Metrics::of(ranking, &truth);
        }
    }
    record.accepted = Some(accepted.clone());
    Ok(())
}

/// As [`rescore`], for a result of an older release, which kept neither its accepted lines nor its
/// baselines' rankings. Returns whether the rank has changed, which shows that the lines have.
pub fn rescore_older(
    record: &mut Record,
    folder: &Path,
    accepted: &Accepted,
) -> Result<bool, Error> {
    if record.error.is_some() {
        return Ok(false);
    }
    let ranking = record::read_ranking(folder)?;
    // Only the program could say which lines a function that is named as a whole has.
    if (ranking.suspects.iter()).any(|suspect| suspect.whole_function) {
        return Ok(false);
    }
    let mut truth = accepted.truth(&record.target)?;
    let lines = ranking.suspects.iter().map(|suspect| suspect.line.clone());
    truth.locate_in(&FunctionSpan::among(lines));
    let (old, new) = (record.metrics, Metrics::of(&ranking, &truth));
    let has_changed = (old.loc_uniq, old.loc_dup) != (new.loc_uniq, new.loc_dup);
    if has_changed {
        record.metrics = new;
    }
    Ok(has_changed)
}

/// Scores the result in `folder` for the `accepted` lines, and saves its new ranks.
pub fn rescore_stored(folder: &Path, accepted: &Accepted) -> Result<(), Error> {
    let Some(mut record) = Record::read(folder)? else {
        return Ok(());
    };
    rescore(&mut record, folder, accepted)?;
    if record.error.is_some() {
        let path = folder.join(record::FAILURE);
        return Ok(disk::write_atomically(&path, stored::to_json(&record))?);
    }
    // The record goes last. If we are killed before it, it still asks to be scored again.
    disk::write_atomically(&folder.join(record::LAYOUT.marker), record.ranks())?;
    let path = folder.join(record::RECORD);
    Ok(disk::write_atomically(&path, stored::to_json(&record))?)
}
