//! Gathering the results under some folders into one flat list.

mod search;
mod versions;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::Serialize;

use super::Error;
use super::plan::case_name;
use super::record::{Baseline, Record};
use super::scoring::Accepted;
use super::target::Catalog;
use crate::base::disk::IoContext;
use crate::methods::NO_CORPUS;
use crate::methods::external::ReleaseStamp;
use crate::methods::extract;
use crate::methods::rank::Metrics;
use search::Search;
pub use versions::SourceId;

/// The file in which `review` keeps what people answered.
pub const VERDICTS: &str = "verdicts.json";

/// An extraction with the augmentation that fed it. A baseline is fed by none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct MethodPair {
    pub da: Option<String>,
    pub fe: String,
}

/// One ranking. A failed one has no rank, as a miss has none.
#[derive(Clone, Debug, Serialize)]
pub struct ResultRow {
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
    /// Where its ranking or its failure is kept, if that is anywhere.
    #[serde(skip)]
    pub folder: Option<PathBuf>,
}

#[derive(Default)]
pub struct Results {
    /// In order of time, method, target, seed and repeat.
    pub rows: Vec<ResultRow>,
    /// How many folders hold a failure.
    pub failed: usize,
    /// A folder with only the two ranks that RCABench stores, if there is one.
    pub bare: Option<PathBuf>,
    /// The files of reviews, each before those below it.
    pub verdicts: Vec<PathBuf>,
    /// The lines against which the results of each source are scored.
    pub accepted: BTreeMap<SourceId, Accepted>,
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

impl ResultRow {
    pub fn case(&self) -> String {
        case_name(&self.target, &self.seed)
    }

    fn of(record: &Record) -> Self {
        Self {
            exp_name: record.exp_name.clone(),
            target: match &record.build_mark {
                Some(mark) => format!("{}#{mark}", record.target),
                None => record.target.clone(),
            },
            source: (
                record.target.clone(),
                record.source.clone().unwrap_or_default(),
            ),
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

    fn of_baseline(record: &Record, name: &str, baseline: &Baseline) -> Self {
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
            ..Self::of(record)
        }
    }
}

impl Results {
    /// Reads all the results below `folders`. The `catalog` has the present accepted lines.
    pub fn read(folders: &[PathBuf], catalog: &Catalog) -> Result<Self, Error> {
        let mut search = Search::default();
        for folder in folders {
            search.visit(&folder.canonicalize().io_context("read", folder)?)?;
        }
        let Search {
            mut records,
            bare,
            unfinished,
            verdicts,
            ..
        } = search;
        tell_releases_apart(&mut records, |it| (&mut it.da, &it.da_release));
        tell_releases_apart(&mut records, |it| (&mut it.fe, &it.fe_release));
        let mut warnings = Vec::new();
        versions::identify_builds(&mut records, catalog);
        let accepted = versions::score_alike(&mut records, catalog, &mut warnings)?;
        versions::tell_builds_apart(&mut records, &mut warnings);
        let failed = records.iter().filter(|it| it.error.is_some()).count();
        let mut rows = baseline_rows(&records);
        let has_baselines = !rows.is_empty();
        rows.extend(
            records
                .iter()
                .filter(|it| !is_baseline(it))
                .map(ResultRow::of),
        );
        rows.sort_by_cached_key(|it| (it.time, it.method.clone(), it.case(), it.repeat));

        if unfinished > 0 {
            warnings.push(format!(
                "{unfinished} of the planned rankings have yet to run and are left out; \
                 `rcabench experiment` resumes them"
            ));
        }
        if failed > 0 {
            warnings.push(format!("{failed} of the rankings failed and count as misses; see failure.json in their folders"));
        }
        let short = |it: &&Record| it.corpus_seconds.is_some_and(|had| had < it.time as f64);
        if let short @ 1.. = records.iter().filter(short).count() {
            warnings.push(format!(
                "{short} of the rankings had a corpus that was explored for less than their time"
            ));
        }
        let origins = records
            .iter()
            .filter_map(|record| record.augmentation.as_ref());
        let budgets = origins
            .filter_map(|origin| Some((origin.provenance.as_ref()?.jobs, origin.max_executions)));
        if BTreeSet::from_iter(budgets).len() > 1 {
            warnings.push(
                "the augmentations had different numbers of cores or different --execs, so equal times are not equal work; `run` takes all cores, and `experiment` one for each trial".to_owned(),
            );
        }
        if !has_baselines && bare.is_some() {
            warnings.push(
                "these results come without baselines; `rcabench run` records them".to_owned(),
            );
        }
        Ok(Self {
            rows,
            failed,
            bare,
            verdicts,
            accepted,
            warnings,
        })
    }
}

fn is_baseline(record: &Record) -> bool {
    let built_in = extract::find(&record.fe).filter(|_| record.fe_release.is_none());
    built_in.is_some_and(|method| !method.needs_corpus)
}

/// Where several releases or modes of a method meet, each gets a name of its own, so that their
/// trials are not pooled.
fn tell_releases_apart(
    records: &mut [Record],
    stage: impl Fn(&mut Record) -> (&mut String, &Option<ReleaseStamp>),
) {
    let mut known: BTreeMap<String, Vec<Option<ReleaseStamp>>> = BTreeMap::new();
    for (name, release) in records.iter_mut().map(&stage) {
        let releases = known.entry(name.clone()).or_default();
        if !releases.contains(release) {
            releases.push(release.clone());
        }
    }
    for (name, release) in records.iter_mut().map(&stage) {
        let (Some(own), all) = (release, &known[name.as_str()]) else {
            continue;
        };
        let stamps = || all.iter().flatten();
        // A stamp that lacks the other files joins those that have them, unless these differ.
        let identity = |stamp: &ReleaseStamp| {
            let alike = || stamps().filter(|other| other.digest == stamp.digest);
            match alike().all(|one| alike().all(|other| one.agrees_with(other))) {
                true => stamp.digest.clone(),
                false => stamp.full_digest(),
            }
        };
        let digest = identity(own);
        let others = Vec::from_iter(stamps().filter(|other| identity(other) != digest));
        if others.is_empty() && !all.contains(&None) {
            continue;
        }
        let mark = match own.mode {
            _ if others.iter().all(|other| other.tag != own.tag) => &own.tag,
            Some(mode) if others.iter().all(|other| other.mode != own.mode) => mode.name(),
            _ => digest.get(..8).unwrap_or(&digest),
        };
        *name = format!("{name}@{mark}");
    }
}

/// One row for each baseline wherever a method has one, however many methods share the place.
fn baseline_rows(records: &[Record]) -> Vec<ResultRow> {
    let mut rows: BTreeMap<_, ResultRow> = BTreeMap::new();
    for record in records {
        let mut baselines = record.baselines.clone();
        if is_baseline(record) {
            let own = Baseline {
                metrics: record.metrics,
                seconds: record.extract_seconds,
                error: record.error.clone(),
            };
            baselines.entry(record.fe.clone()).or_insert(own);
        }
        // A trial that never started is a miss for the baselines too, or they would gain by it.
        if record.provenance.is_none() && record.error.is_some() {
            for method in extract::METHODS.iter().filter(|it| !it.needs_corpus) {
                let failed = Baseline {
                    error: record.error.clone(),
                    ..Baseline::default()
                };
                baselines.insert(method.name.to_owned(), failed);
            }
        }
        for (name, baseline) in baselines {
            let row = ResultRow::of_baseline(record, &name, &baseline);
            let key = (
                &record.exp_name,
                row.case(),
                record.repeat,
                record.time,
                name,
            );
            let adds_ranking = row.folder.is_some() && row.error.is_none();
            let is_poorer = |known: &ResultRow| {
                known.error.is_some() || (adds_ranking && known.folder.is_none())
            };
            if rows.get(&key).is_none_or(is_poorer) {
                rows.insert(key, row);
            }
        }
    }
    rows.into_values().collect()
}
