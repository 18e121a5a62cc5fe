//! Gathers the results below some folders into one list of rows, for `report` and `review`.
//!
//! `search` finds the records. `versions` keeps those of different builds and method releases
//! apart, and scores all the results of one source against the same accepted lines.

mod search;
mod versions;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::Serialize;

use super::Error;
use super::plan::case_name;
use super::record::{BaselineResult, TrialRecord};
use super::scoring::RecordedTruth;
use super::target::Catalog;
use crate::base::disk::IoContext;
use crate::methods::rank::Metrics;
use crate::methods::{NO_CORPUS, extract};
use search::ResultSearch;
pub use versions::SourceId;

/// The file in which `review` stores people's verdicts.
pub const VERDICTS: &str = "verdicts.json";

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
    pub seed: String,
    pub repeat: u32,
    #[serde(flatten)]
    pub method: MethodPair,
    pub time: u64,
    #[serde(flatten)]
    pub metrics: Metrics,
    pub crashing: Option<usize>,
    pub passing: Option<usize>,
    pub augment_seconds: Option<f64>,
    pub extract_seconds: Option<f64>,
    pub rng_seed: Option<u64>,
    pub error: Option<String>,
    /// The folder that holds the ranking or the failure, if either is stored.
    #[serde(skip)]
    pub folder: Option<PathBuf>,
}

pub struct ResultSet {
    /// The rows, sorted by time, method, target, seed and repeat.
    pub rows: Vec<RankingRow>,
    /// The number of folders that hold a failure.
    pub failed: usize,
    /// The first result of the original RCABench, which has only `loc_uniq` and `loc_dup`.
    pub ranks_only: Option<PathBuf>,
    /// The paths of the verdict files, parents before subfolders.
    pub verdicts: Vec<PathBuf>,
    /// The lines against which the results of each source are scored.
    pub accepted: BTreeMap<SourceId, RecordedTruth>,
    pub warnings: Vec<String>,
}

impl MethodPair {
    pub fn name(&self) -> String {
        match &self.da {
            Some(da) => format!("{da}+{}", self.fe),
            None => self.fe.clone(),
        }
    }
}

impl RankingRow {
    pub fn case(&self) -> String {
        case_name(&self.target, &self.seed)
    }

    fn from_record(record: &TrialRecord) -> Self {
        Self {
            exp_name: record.exp_name.clone(),
            target: match &record.build_mark {
                Some(mark) => format!("{}#{mark}", record.target),
                None => record.target.clone(),
            },
            source: versions::source_id(record),
            seed: record.seed.clone(),
            repeat: record.repeat,
            method: MethodPair {
                da: Some(record.da.clone()).filter(|name| name != NO_CORPUS),
                fe: record.fe.clone(),
            },
            time: record.time,
            metrics: record.metrics,
            crashing: record.crashing,
            passing: record.passing,
            augment_seconds: record.augment_seconds,
            extract_seconds: record.extract_seconds,
            rng_seed: record.rng_seed,
            error: record.error.clone(),
            folder: record.folder.clone(),
        }
    }

    fn from_baseline(record: &TrialRecord, name: &str, baseline: &BaselineResult) -> Self {
        Self {
            method: MethodPair {
                da: None,
                fe: name.to_owned(),
            },
            metrics: baseline.metrics,
            crashing: None,
            passing: None,
            augment_seconds: None,
            extract_seconds: baseline.seconds,
            rng_seed: None,
            error: baseline.error.clone(),
            folder: record.folder.clone().filter(|_| name == record.fe),
            ..Self::from_record(record)
        }
    }
}

impl ResultSet {
    /// Reads all the results below `folders`. The `catalog` has the present accepted lines.
    pub fn read(folders: &[PathBuf], catalog: &Catalog) -> Result<Self, Error> {
        let mut search = ResultSearch::default();
        for folder in folders {
            search.visit(&folder.canonicalize().io_context("read", folder)?)?;
        }
        let (mut records, ranks_only, unfinished) =
            (search.records, search.ranks_only, search.unfinished);
        let mut warnings = Vec::new();
        versions::mark_releases(&mut records, |record| (&mut record.da, &record.da_release));
        versions::mark_releases(&mut records, |record| (&mut record.fe, &record.fe_release));
        versions::identify_builds(&mut records, catalog);
        let accepted = versions::score_by_source(&mut records, catalog, &mut warnings)?;
        versions::mark_builds(&mut records, &mut warnings);
        let count = |holds: fn(&&TrialRecord) -> bool| records.iter().filter(holds).count();
        let failed = count(|record| record.error.is_some());
        let short = count(|record| record.corpus_seconds.unwrap_or(f64::MAX) < record.time as f64);
        let mut rows = baseline_rows(&records);
        let others = records.iter().filter(|record| !is_baseline(record));
        let has_baselines = !rows.is_empty();
        rows.extend(others.map(RankingRow::from_record));
        rows.sort_by_cached_key(|row| (row.time, row.method.clone(), row.case(), row.repeat));

        if unfinished > 0 {
            warnings.push(format!(
                "{unfinished} of the planned rankings have yet to run and are left out; \
                 `rcabench experiment` resumes them"
            ));
        }
        if failed > 0 {
            warnings.push(format!("{failed} of the rankings failed and count as misses; see failure.json in their folders"));
        }
        if short > 0 {
            warnings.push(format!(
                "{short} of the rankings had a corpus that was explored for less than their time"
            ));
        }
        let origins = records.iter().flat_map(|record| &record.augmentation);
        let budgets = origins
            .filter_map(|origin| Some((origin.provenance.as_ref()?.jobs, origin.max_executions)));
        if BTreeSet::from_iter(budgets).len() > 1 {
            warnings.push(
                "the augmentations had different numbers of cores or different --execs, so equal times are not equal work; `run` takes all cores, and `experiment` one for each trial".to_owned(),
            );
        }
        if !has_baselines && ranks_only.is_some() {
            let warning = "these results come without baselines; `rcabench run` records them";
            warnings.push(warning.to_owned());
        }
        Ok(Self {
            rows,
            failed,
            ranks_only,
            verdicts: search.verdicts,
            accepted,
            warnings,
        })
    }
}

/// Returns whether the record's own extraction is a baseline: a built-in one that needs no corpus.
fn is_baseline(record: &TrialRecord) -> bool {
    let built_in = extract::find(&record.fe).filter(|_| record.fe_release.is_none());
    built_in.is_some_and(|method| !method.needs_corpus)
}

/// Returns one row for each baseline on each target, seed, repeat and time. Every record carries a
/// copy of the baselines, so this deduplicates, preferring a success and then a stored ranking.
fn baseline_rows(records: &[TrialRecord]) -> Vec<RankingRow> {
    let mut rows: BTreeMap<_, RankingRow> = BTreeMap::new();
    for record in records {
        let mut baselines = record.baselines.clone();
        if is_baseline(record) {
            let own = BaselineResult {
                metrics: record.metrics,
                seconds: record.extract_seconds,
                error: record.error.clone(),
            };
            baselines.entry(record.fe.clone()).or_insert(own);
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
        for (name, baseline) in baselines {
            let row = RankingRow::from_baseline(record, &name, &baseline);
            let key = (&record.exp_name, row.case(), row.repeat, row.time, name);
            let adds_ranking = row.folder.is_some() && row.error.is_none();
            let is_poorer = |known: &RankingRow| {
                known.error.is_some() || (adds_ranking && known.folder.is_none())
            };
            if rows.get(&key).is_none_or(is_poorer) {
                rows.insert(key, row);
            }
        }
    }
    rows.into_values().collect()
}
