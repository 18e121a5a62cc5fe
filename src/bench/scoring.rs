//! Scores stored rankings again, against other accepted lines or by a metric that they lack.
//! `experiment` saves the new ranks, and `report` only shows them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Error;
use super::metric::Metric;
use super::placed_truth::PlacedTruth;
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
    #[serde(skip)]
    pub origin: LinesOrigin,
}

/// Where accepted lines come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LinesOrigin {
    #[default]
    Target,
    /// They were given to `explain --truth`.
    Explain,
    /// They were given to `report --truth`.
    Report,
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
            origin: LinesOrigin::Target,
        }
    }

    pub fn has_lines_of(&self, other: &Self) -> bool {
        HashSet::<&String>::from_iter(&self.lines) == HashSet::from_iter(&other.lines)
    }

    /// Returns whether a result was scored against other lines than these, or against unknown ones.
    pub fn may_differ_for(&self, record: &TrialRecord) -> bool {
        (record.accepted.as_ref()).is_none_or(|old| !self.has_lines_of(old))
    }
}

/// The data that is needed, besides the ranking, to compute a result's metrics for other lines.
#[derive(Debug, Default)]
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
    /// Whether its ranks by function were kept, but could not be checked for lack of the program.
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
    let changed = records
        .iter()
        .filter(|record| accepted.may_differ_for(record));
    for provenance in changed.flat_map(|record| &record.provenance) {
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
    fn rescore(&self, record: &mut TrialRecord) -> Result<Rescored, Error> {
        if let Some(run) = record.run.clone() {
            return Ok(self.score(record, Some(&run.ranking), Some(&run.scoring)));
        }
        let Some(folder) = record.folder.clone() else {
            return Ok(Rescored::default());
        };
        let path = folder.join(FILE);
        let data = path.exists().then(|| ScoringData::read(&path));
        let ranking = (record.error.is_none()).then(|| record::read_ranking(&folder));
        let (data, ranking) = (data.transpose()?, ranking.transpose()?);
        Ok(self.score(record, ranking.as_ref(), data.as_ref()))
    }

    /// Updates the metrics of a result, which has no `ranking` if it failed.
    ///
    /// Older rcabench versions stored no accepted lines, function spans or baseline rankings. Such
    /// a result keeps its ranks unless they show that the lines have changed.
    fn score(
        &self,
        record: &mut TrialRecord,
        ranking: Option<&Ranking>,
        data: Option<&ScoringData>,
    ) -> Rescored {
        let located = (record.provenance.as_ref())
            .and_then(|provenance| self.located.get(&provenance.program_sha256)?.as_ref());
        let baselines = data.into_iter().flat_map(|data| data.baselines.values());
        let rankings = Vec::from_iter(baselines.chain(ranking));
        let spans = data.map_or(&[][..], |data| &data.spans);
        let truth = match located {
            None if spans.is_empty() => PlacedTruth::guess(&self.truth, &rankings),
            _ => PlacedTruth::new(located.unwrap_or(&self.truth), spans),
        };
        let (was_scored, has_lines) = (record.is_scored(), record.accepted.is_some());
        let mut is_changed = match has_lines {
            true => self.accepted.may_differ_for(record),
            false => !was_scored || self.accepted.origin == LinesOrigin::Report,
        };
        let mut is_unchecked = false;
        if let Some(ranking) = ranking {
            let (metrics, mut unknown) = truth.score(ranking);
            if record.run.as_ref().is_some_and(|run| !run.has_repeats) {
                unknown.push(Metric::LocDup);
            }
            is_changed |= !has_lines && contradicts(metrics, &unknown, record.metrics);
            is_unchecked = !is_changed && unknown.contains(&Metric::FunctionRank);
            if is_changed {
                (record.metrics, record.unknown) = (metrics, unknown);
            } else if !unknown.contains(&Metric::LocNear) {
                record.metrics.loc_near = metrics.loc_near;
            }
        }
        let has_lost_baselines =
            is_changed && data.is_none() && !std::mem::take(&mut record.baselines).is_empty();
        for (name, baseline) in &mut record.baselines {
            if let Some(ranking) = data.and_then(|data| data.baselines.get(name)) {
                (baseline.metrics, baseline.unknown) = truth.score(ranking);
            }
        }
        if is_changed && located.is_none() && ranking.is_some() {
            self.warn_of_unknown_files(&rankings, record);
        }
        if is_changed || data.is_some() {
            record.accepted = Some(self.accepted.clone());
        }
        Rescored {
            has_other_lines: is_changed && was_scored,
            lacks_functions: is_unchecked,
            has_lost_baselines,
        }
    }

    /// Warns of accepted lines in files that no ranking names. Without the program, that is the
    /// only sign of a mistyped file name.
    fn warn_of_unknown_files(&self, rankings: &[&Ranking], record: &TrialRecord) {
        let suspects = rankings.iter().flat_map(|ranking| &ranking.suspects);
        let files: HashSet<&str> = suspects.map(|suspect| &*suspect.line.file).collect();
        let advice = match self.accepted.origin {
            LinesOrigin::Target => "`rcabench target check` tells whether it has any",
            _ => "check the name of its file",
        };
        for location in self.truth.locations() {
            if !files.iter().any(|file| location.is_in(file)) {
                console::warn(&format!(
                    "the accepted line {location} of {} has no code in the files that a stored \
                     ranking names; {advice}",
                    record.target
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

/// Returns whether `stored` ranks cannot have come from the lines that give the `new` ones.
fn contradicts(new: Metrics, unknown: &[Metric], stored: Metrics) -> bool {
    // A function that is not placed can only make the true rank better than the guess.
    let finds_earlier_function = (new.function_rank)
        .is_some_and(|rank| stored.function_rank.is_none_or(|stored| rank < stored));
    let mut comparable = (Metric::all().iter())
        .filter(|metric| **metric != Metric::LocNear && !unknown.contains(metric));
    finds_earlier_function || comparable.any(|metric| metric.of(new) != metric.of(stored))
}
