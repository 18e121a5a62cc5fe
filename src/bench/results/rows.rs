//! Turns records into rows, with one for each ranking and each baseline.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;

use serde::Serialize;

use super::STACK;
use super::versions::{self, SourceId};
use crate::bench::metric::Metric;
use crate::bench::plan::case_name;
use crate::bench::record::{BaselineResult, TrialRecord};
use crate::methods::rank::{FixPlace, Metrics};
use crate::methods::{NO_CORPUS, extract};

/// An extraction with the augmentation that made its corpus. A baseline has no augmentation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct MethodPair {
    pub da: Option<String>,
    pub fe: String,
}

/// The figures of one ranking. A failed ranking has no rank, like a miss.
#[derive(Clone, Debug, Serialize)]
pub struct RankingRow {
    pub exp_name: String,
    /// The target's id, followed by `#` and a mark where the results hold several builds of it.
    pub target: String,
    /// The target's id and the digest of its source, which is empty if it is not known.
    #[serde(skip)]
    pub source: SourceId,
    pub project: Option<String>,
    pub seed: String,
    pub repeat: u32,
    #[serde(flatten)]
    pub method: MethodPair,
    /// The limit in seconds, or 0 for a run of `explain` that had none or does not record it.
    pub time: u64,
    #[serde(flatten)]
    pub metrics: Metrics,
    /// The metrics that the stored files do not give. They have no rank, but are not misses.
    pub unknown: Vec<Metric>,
    /// This and the next field are those of the bug's [`FixPlace`], if that is known.
    pub on_stack: Option<bool>,
    pub in_crashing_function: Option<bool>,
    pub crashing: Option<usize>,
    pub passing: Option<usize>,
    pub augment_seconds: Option<f64>,
    pub extract_seconds: Option<f64>,
    pub rng_seed: Option<u64>,
    pub error: Option<String>,
    /// The folder that holds the trial's ranking or failure, if either is stored.
    #[serde(skip)]
    pub folder: Option<PathBuf>,
}

impl MethodPair {
    pub fn name(&self) -> String {
        match &self.da {
            Some(da) => format!("{da}+{}", self.fe),
            None => self.fe.clone(),
        }
    }

    fn is_stack(&self) -> bool {
        self.da.is_none() && self.fe == STACK
    }
}

impl RankingRow {
    pub fn case(&self) -> String {
        case_name(&self.target, &self.seed)
    }

    /// Returns the name of its project. A target that names none is a project of its own.
    pub fn project_name(&self) -> &str {
        self.project.as_deref().unwrap_or(&self.source.0)
    }

    /// Returns the rank by `metric`, which is infinite for a miss, or `None` if it is not known.
    pub fn rank(&self, metric: Metric) -> Option<f64> {
        let rank = (metric.of(self.metrics)).map_or(f64::INFINITY, |rank| rank as f64);
        (!self.unknown.contains(&metric)).then_some(rank)
    }

    fn from_record(record: &TrialRecord) -> Self {
        let row = Self {
            exp_name: record.exp_name.clone(),
            target: record.marked_target(),
            source: versions::source_id(record),
            project: record.project.clone(),
            seed: record.seed.clone(),
            repeat: record.repeat,
            method: MethodPair {
                da: Some(record.da.clone()).filter(|name| name != NO_CORPUS),
                fe: record.fe.clone(),
            },
            time: record.time,
            metrics: record.metrics,
            unknown: record.unknown.clone(),
            on_stack: None,
            in_crashing_function: None,
            crashing: record.crashing,
            passing: record.passing,
            augment_seconds: record.augment_seconds,
            extract_seconds: record.extract_seconds,
            rng_seed: record.rng_seed,
            error: record.error.clone(),
            folder: record.folder.clone(),
        };
        row.with_unknown_ranks_cleared()
    }

    fn from_baseline(record: &TrialRecord, name: &str, baseline: &BaselineResult) -> Self {
        let row = Self {
            method: MethodPair {
                da: None,
                fe: name.to_owned(),
            },
            metrics: baseline.metrics,
            unknown: baseline.unknown.clone(),
            crashing: None,
            passing: None,
            augment_seconds: None,
            extract_seconds: baseline.seconds,
            rng_seed: None,
            error: baseline.error.clone(),
            folder: record.folder.clone().filter(|_| name == record.fe),
            ..Self::from_record(record)
        };
        row.with_unknown_ranks_cleared()
    }

    /// Completes `unknown`, and removes any guess at those ranks.
    fn with_unknown_ranks_cleared(mut self) -> Self {
        if self.metrics.loc_near.is_none() {
            // No line can come before the first, and a failed trial misses by every metric.
            match self.metrics.loc_uniq.filter(|&rank| rank == 1) {
                None if self.error.is_none() => self.unknown.push(Metric::LocNear),
                rank => self.metrics.loc_near = Some(rank),
            }
        }
        self.unknown.sort();
        self.unknown.dedup();
        for metric in &self.unknown {
            *metric.field(&mut self.metrics) = None;
        }
        self
    }
}

/// Returns the rows of `records`, sorted by time, method, target, seed and repeat.
pub fn from_records(records: &[TrialRecord]) -> Vec<RankingRow> {
    let mut rows = baseline_rows(records);
    let stacks = || rows.iter().filter(|row| row.method.is_stack());
    let places: HashMap<String, FixPlace> = stacks()
        .filter(|row| row.error.is_none() && row.rank(Metric::FunctionRank).is_some())
        .map(|row| (row.case(), FixPlace::new(&row.metrics)))
        .collect();
    // Where an older release's call stack cannot be scored, the tables still show that.
    let mut has_stack: HashSet<_> = stacks().map(|row| (row.case(), row.time)).collect();
    for record in records.iter().filter(|record| !record.has_ranks_only()) {
        if has_stack.insert((record.case(), record.time)) {
            rows.push(RankingRow::from_baseline(
                record,
                STACK,
                &BaselineResult::unknown(),
            ));
        }
    }
    let others = records.iter().filter(|record| !is_baseline(record));
    rows.extend(others.map(RankingRow::from_record));
    for row in &mut rows {
        let place = places.get(&row.case());
        row.on_stack = place.map(|place| place.on_stack);
        row.in_crashing_function = place.map(|place| place.in_crashing_function);
    }
    rows.sort_by_cached_key(|row| (row.time, row.method.clone(), row.case(), row.repeat));
    rows
}

/// Returns whether the record's own extraction is a baseline: a built-in one that needs no corpus.
pub fn is_baseline(record: &TrialRecord) -> bool {
    let built_in = extract::find(&record.fe).filter(|_| record.fe_release.is_none());
    built_in.is_some_and(|method| !method.needs_corpus)
}

/// Returns one row for each baseline on each target, seed, repeat and time of an experiment. Every
/// record carries a copy of the baselines, so this keeps the fullest.
fn baseline_rows(records: &[TrialRecord]) -> Vec<RankingRow> {
    let fullness = |row: &RankingRow| {
        (
            row.error.is_none(),
            row.folder.is_some(),
            Reverse(row.unknown.len()),
        )
    };
    let mut rows: BTreeMap<_, RankingRow> = BTreeMap::new();
    let mut experiments = HashMap::new();
    for record in records {
        let trial = (record.case(), record.repeat, record.time);
        // A run of `explain` shares the baselines of an experiment's trial, which comes before it.
        let first = *experiments.entry(trial.clone()).or_insert(&record.exp_name);
        let exp_name = record.run.as_ref().map_or(&record.exp_name, |_| first);
        for (name, baseline) in baselines_of(record) {
            let row = RankingRow::from_baseline(record, &name, &baseline);
            let key = (exp_name, trial.clone(), name);
            if (rows.get(&key)).is_none_or(|known| fullness(known) < fullness(&row)) {
                rows.insert(key, row);
            }
        }
    }
    rows.into_values().collect()
}

/// Returns the results of a record's baselines, with its own if its extraction is one.
fn baselines_of(record: &TrialRecord) -> BTreeMap<String, BaselineResult> {
    let mut baselines = record.baselines.clone();
    if is_baseline(record) && (record.error.is_none() || !baselines.contains_key(&record.fe)) {
        let own = BaselineResult {
            metrics: record.metrics,
            unknown: record.unknown.clone(),
            seconds: record.extract_seconds,
            error: record.error.clone(),
        };
        baselines.insert(record.fe.clone(), own);
    }
    // A trial that never started is a miss for the baselines too, to keep the comparison fair.
    if record.provenance.is_none() && record.error.is_some() {
        for method in extract::METHODS.iter().filter(|known| !known.needs_corpus) {
            let failed = BaselineResult {
                error: record.error.clone(),
                ..BaselineResult::default()
            };
            baselines.insert(method.name.to_owned(), failed);
        }
    }
    baselines
}
