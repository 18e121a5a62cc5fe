//! Scores stored rankings again after their target's accepted lines have changed. `experiment`
//! saves the new ranks, and `report` only shows them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Error;
use super::record::{self, TrialRecord};
use super::target::{Target, parse_truth};
use crate::base::digest::sha256;
use crate::base::stored;
use crate::console;
use crate::methods::rank::{
    FunctionSpan, GroundTruth, Metrics, Ranking, StoredRanking, StoredSpans,
};
use crate::program::{Binary, Program, SearchPaths};
use crate::session::locate_truth;
use crate::session::provenance::Provenance;

/// The file beside a ranking or a failure that holds its [`ScoringData`].
pub const FILE: &str = "scoring.json";

/// The accepted lines against which a result was scored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordedTruth {
    pub lines: Vec<String>,
    /// The target's folder, unless the target is bundled.
    pub folder: Option<PathBuf>,
    /// The time at which the lines were taken from the target, in milliseconds since 1970.
    pub read_ms: u64,
}

impl RecordedTruth {
    /// Takes the lines that a target accepts now.
    pub fn from_target(target: &Target) -> Self {
        let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            lines: target.accepted_lines.clone(),
            // JSON cannot hold a path that is not UTF-8.
            folder: (target.folder.clone()).filter(|path| path.to_str().is_some()),
            read_ms: elapsed.as_millis() as u64,
        }
    }

    /// Returns whether a result was scored against other lines than these, or against unknown ones.
    pub fn may_differ_for(&self, record: &TrialRecord) -> bool {
        let current = HashSet::<&String>::from_iter(&self.lines);
        (record.accepted.as_ref()).is_none_or(|old| current != HashSet::from_iter(&old.lines))
    }
}

/// The data that is needed, besides the ranking, to compute a result's metrics for other lines.
#[derive(Default)]
pub struct ScoringData {
    pub baselines: BTreeMap<String, Ranking>,
    pub spans: Vec<FunctionSpan>,
}

#[derive(Default, Serialize, Deserialize)]
struct StoredScoringData {
    baselines: BTreeMap<String, StoredRanking>,
    functions: StoredSpans,
}

impl ScoringData {
    /// Returns the text of `scoring.json`. To save space, it omits the baselines' reasons and the
    /// spans of functions that no ranking names.
    pub fn to_json(&self, ranking: Option<&Ranking>) -> String {
        let rankings = self.baselines.values().chain(ranking);
        let suspects = rankings.flat_map(|ranking| &ranking.suspects);
        let pack = |(name, ranking): (&String, &Ranking)| {
            (
                name.clone(),
                StoredRanking::pack(&ranking.without_reasons()),
            )
        };
        stored::to_compact_json(&StoredScoringData {
            baselines: self.baselines.iter().map(pack).collect(),
            functions: StoredSpans::pack(&self.spans, suspects.map(|suspect| &suspect.line)),
        })
    }

    fn read(path: &Path) -> Result<Self, Error> {
        let stored: StoredScoringData = stored::read(path)?;
        let mut baselines = BTreeMap::new();
        for (name, ranking) in stored.baselines {
            baselines.insert(name, ranking.unpack(path)?);
        }
        let spans = stored.functions.unpack();
        Ok(Self { baselines, spans })
    }
}

/// Scores stored results against one set of accepted lines.
struct Scorer<'a> {
    accepted: &'a RecordedTruth,
    truth: GroundTruth,
    /// By program hash, `truth` with its lines mapped to functions. `None` if the program is gone.
    located: HashMap<String, Option<GroundTruth>>,
}

#[derive(Default)]
pub struct Rescored {
    /// Whether the result had been scored against different accepted lines.
    pub has_other_lines: bool,
    /// Whether its ranks by function could not be computed for lack of the program.
    pub lacks_functions: bool,
    /// Whether its baselines were dropped, because their rankings were not stored.
    pub has_lost_baselines: bool,
}

/// Scores `records` of the target `id` against `accepted`, and returns the outcome for each. It
/// warns of accepted lines that have no code, and changes no file.
pub fn rescore(
    id: &str,
    accepted: &RecordedTruth,
    records: Vec<&mut TrialRecord>,
) -> Result<Vec<Rescored>, Error> {
    let (truth, mut located) = (parse_truth(id, &accepted.lines)?, HashMap::new());
    for provenance in records.iter().flat_map(|record| &record.provenance) {
        let entry = located.entry(provenance.program_sha256.clone());
        entry.or_insert_with(|| {
            let (program, mut truth) = (program_of(provenance)?, truth.clone());
            locate_truth(&mut truth, &program, console::monitor());
            Some(truth)
        });
    }
    let scorer = Scorer {
        accepted,
        truth,
        located,
    };
    let records = records.into_par_iter();
    records.map(|record| scorer.rescore(record)).collect()
}

impl Scorer<'_> {
    /// Updates a stored result's metrics. The caller passes only those whose lines may differ.
    ///
    /// Older rcabench versions stored no accepted lines, function spans or baseline rankings. Such
    /// a result stays as it is unless its ranks show that the lines have changed.
    fn rescore(&self, record: &mut TrialRecord) -> Result<Rescored, Error> {
        let Some(folder) = record.folder.clone() else {
            return Ok(Rescored::default());
        };
        let path = folder.join(FILE);
        let data = path.exists().then(|| ScoringData::read(&path));
        let ranking = (record.error.is_none()).then(|| record::read_ranking(&folder));
        let (data, ranking) = (data.transpose()?, ranking.transpose()?);
        let located = (record.provenance.as_ref())
            .and_then(|provenance| self.located.get(&provenance.program_sha256)?.as_ref());
        let mut truth = located.unwrap_or(&self.truth).clone();
        if let Some(data) = &data {
            truth.locate_in(&data.spans);
        }
        let mut outcome = Rescored {
            has_other_lines: record.accepted.is_some(),
            lacks_functions: ranking.is_some() && data.is_none() && located.is_none(),
            has_lost_baselines: false,
        };
        if let Some(ranking) = &ranking {
            let metrics = match outcome.lacks_functions {
                true => metrics_without_functions(ranking, truth.clone(), record.metrics),
                false => Metrics::new(ranking, &truth),
            };
            record.metrics.loc_near = record.metrics.loc_near.or(metrics.loc_near);
            outcome.has_other_lines |= metrics != record.metrics;
            record.metrics = metrics;
        }
        if !outcome.has_other_lines {
            return Ok(outcome);
        }
        match &data {
            Some(data) => {
                for (name, baseline) in &mut record.baselines {
                    if let Some(ranking) = data.baselines.get(name) {
                        baseline.metrics = Metrics::new(ranking, &truth);
                    }
                }
            }
            None => outcome.has_lost_baselines = !std::mem::take(&mut record.baselines).is_empty(),
        }
        if let (None, Some(ranking)) = (located, &ranking) {
            self.warn_of_unknown_files(data.as_ref(), ranking, &record.target);
        }
        record.accepted = Some(self.accepted.clone());
        Ok(outcome)
    }

    /// Warns of accepted lines in files that no ranking names. Without the program, that is the
    /// only sign of a mistyped file name.
    fn warn_of_unknown_files(&self, data: Option<&ScoringData>, ranking: &Ranking, id: &str) {
        let baselines = data.into_iter().flat_map(|data| data.baselines.values());
        let suspects = (baselines.chain([ranking])).flat_map(|ranking| &ranking.suspects);
        let files: HashSet<&str> = suspects.map(|suspect| &*suspect.line.file).collect();
        for location in self.truth.locations() {
            if !files.iter().any(|file| location.is_in(file)) {
                console::warn(&format!(
                    "the accepted line {location} of {id} has no code in the files that a stored ranking names; `rcabench target check` tells whether it has any"
                ));
            }
        }
    }
}

/// Reads the program that a result names, if it is unchanged and holds all the user's code.
fn program_of(provenance: &Provenance) -> Option<Program> {
    let path = Path::new(provenance.program.first()?);
    let is_usable = provenance.libraries_sha256.is_empty()
        && path.is_file()
        && sha256(&std::fs::read(path).ok()?) == provenance.program_sha256;
    let lookup = is_usable.then(SearchPaths::default)?;
    Program::new(Binary::read(path, &lookup).ok()?, &[], &lookup).ok()
}

/// Scores a ranking without the program, guessing function spans from the ranked lines. The guess
/// may miss the function of an accepted line, so `stored` is kept unless it is provably wrong.
fn metrics_without_functions(
    ranking: &Ranking,
    mut truth: GroundTruth,
    stored: Metrics,
) -> Metrics {
    let lines = ranking.suspects.iter().map(|suspect| suspect.line.clone());
    truth.locate_in(&FunctionSpan::among(lines));
    let new = Metrics::new(ranking, &truth);
    let by_line = |metrics: Metrics| (metrics.loc_uniq, metrics.loc_dup, metrics.loc_ties);
    let names_functions = (ranking.suspects.iter()).any(|suspect| suspect.whole_function);
    let finds_earlier_function = (new.function_rank)
        .is_some_and(|rank| stored.function_rank.is_none_or(|stored| rank < stored));
    match finds_earlier_function || (!names_functions && by_line(new) != by_line(stored)) {
        true => new,
        false => stored,
    }
}
