//! Gathers the results below some folders into one list of rows, for `report` and `review`.
//!
//! `search` finds the records, and `runs` makes one of each run of `explain`. `versions` keeps
//! those of different builds and method releases apart, and scores all the results of one source
//! against the same accepted lines, which may be `given`. `rows` then lists the rankings.

mod given;
mod rows;
mod runs;
mod search;
mod versions;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

use super::Error;
use super::metric::Metric;
use super::record::{self, TrialRecord};
use super::scoring::RecordedTruth;
use super::target::{Catalog, Target};
use crate::base::disk::IoContext;
pub use given::GivenLines;
pub use rows::{MethodPair, RankingRow};
pub use runs::ExplainedRun;
use search::ResultSearch;
pub use versions::SourceId;

/// The file in which `review` stores people's verdicts.
pub const VERDICTS: &str = "verdicts.json";
/// The name of the baseline that ranks the crash's call stack.
pub const STACK: &str = "Stack";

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

impl ResultSet {
    /// Reads the trials below `folders`. The `catalog` has the present accepted lines.
    pub fn read(folders: &[PathBuf], catalog: &Catalog) -> Result<Self, Error> {
        Self::gather(
            ResultSearch::default(),
            folders,
            catalog,
            &GivenLines::default(),
        )
    }

    /// Reads the trials and the runs of `explain` below `folders`. The `given` lines take the
    /// place of the accepted ones.
    pub fn read_with_runs(
        folders: &[PathBuf],
        catalog: &Catalog,
        given: &GivenLines,
    ) -> Result<Self, Error> {
        Self::gather(ResultSearch::with_runs(), folders, catalog, given)
    }

    fn gather(
        mut search: ResultSearch,
        folders: &[PathBuf],
        catalog: &Catalog,
        given: &GivenLines,
    ) -> Result<Self, Error> {
        for folder in folders {
            search.visit(&folder.canonicalize().io_context("read", folder)?)?;
        }
        let (mut records, mut warnings) = (search.records, Vec::new());
        versions::mark_releases(&mut records, |record| (&mut record.da, &record.da_release));
        versions::mark_releases(&mut records, |record| (&mut record.fe, &record.fe_release));
        versions::identify_builds(&mut records, catalog);
        identify_projects(&mut records, catalog);
        versions::mark_builds(&mut records, &mut warnings);
        let given = given.assign(&records, &mut warnings)?;
        let accepted = versions::score_by_source(&mut records, catalog, &given, &mut warnings)?;
        warnings.extend(remove_unscored(&mut records)?);
        runs::number_repeats(&mut records);
        if let unfinished @ 1.. = search.unfinished {
            warnings.push(format!(
                "{unfinished} of the planned rankings have yet to run and are left out; \
                 `rcabench experiment` resumes them"
            ));
        }
        warnings.extend(doubts(&records));
        let failures = records.iter().filter(|record| record.error.is_some());
        Ok(Self {
            rows: rows::from_records(&records),
            failed: failures.count(),
            ranks_only: search.ranks_only,
            verdicts: search.verdicts,
            accepted,
            warnings,
        })
    }

    /// Returns a warning if some rankings have no known rank by `metric`.
    pub fn warning_of_unknown(&self, metric: Metric) -> Option<String> {
        let unknown = Vec::from_iter(self.rows.iter().filter(|row| row.rank(metric).is_none()));
        let methods = BTreeSet::from_iter(unknown.iter().map(|row| row.method.name()));
        (!unknown.is_empty()).then(|| {
            format!(
                "an older release stored too little to give the {} of {} of the rankings ({}), so \
                 the figures leave those out; run them again, or give --truth for a run of \
                 `explain`",
                metric.name(),
                unknown.len(),
                given::list(&methods)
            )
        })
    }
}

/// Gives all the results of a target one project: the one that it names now, or else the recorded
/// one. A user's own program is a project.
fn identify_projects(records: &mut [TrialRecord], catalog: &Catalog) {
    let mut groups: BTreeMap<_, Vec<&mut TrialRecord>> = BTreeMap::new();
    for record in records {
        let key = (record.target.clone(), record.own_digest().is_some());
        groups.entry(key).or_default().push(record);
    }
    let mut spellings = HashMap::new();
    for ((id, is_own), group) in groups {
        let folder = (group.iter()).find_map(|record| record.accepted.as_ref()?.folder.as_ref());
        // A bundled target may only share its id with the user's that the results came from.
        let is_meant = |target: &&Target| !is_own && (target.folder.is_some() || folder.is_none());
        let project = (catalog.get(&id).ok().filter(is_meant))
            .and_then(record::project_of)
            .or_else(|| group.iter().find_map(|record| record.project.clone()))
            .or_else(|| record::project_of(&Target::load(folder?).ok()?))
            .or(is_own.then_some(id))
            .map(|name| spellings.entry(name.to_lowercase()).or_insert(name).clone());
        (group.into_iter()).for_each(|record| record.project = project.clone());
    }
}

/// Removes the runs that have no accepted lines, and returns a warning of them. It is an error if
/// nothing is left.
fn remove_unscored(records: &mut Vec<TrialRecord>) -> Result<Option<String>, Error> {
    let unscored = Vec::from_iter(records.extract_if(.., |record| !record.is_scored()));
    let folders = unscored.iter().filter_map(TrialRecord::stored_in);
    let here = std::env::current_dir().unwrap_or_default();
    let shown = folders.map(|folder| match folder.strip_prefix(&here) {
        Ok(below) if below.iter().count() > 0 => below.display().to_string(),
        _ => folder.display().to_string(),
    });
    let folders = BTreeSet::from_iter(shown);
    if folders.is_empty() {
        return Ok(None);
    }
    let folders = given::list(&folders);
    match records.is_empty() {
        true => Err(Error::NoAcceptedLines(folders)),
        false => Ok(Some(format!(
            "runs with no accepted lines are left out: {folders}; give --truth RUN_DIR=FILE to \
             score one"
        ))),
    }
}

/// Returns the reasons to doubt a comparison of `records`.
fn doubts(records: &[TrialRecord]) -> Vec<String> {
    let count = |holds: fn(&&TrialRecord) -> bool| records.iter().filter(holds).count();
    let counted = [
        (
            count(|record| record.error.is_some()),
            "failed and count as misses; see failure.json in their folders",
        ),
        (
            count(|record| record.corpus_seconds.unwrap_or(f64::MAX) < record.time as f64),
            "had a corpus that was explored for less than their time",
        ),
        (
            count(|record| record.run.as_ref().is_some_and(|run| run.is_interrupted)),
            "come from a run of `explain` that was interrupted",
        ),
    ];
    let counted = counted.into_iter().filter(|(count, _)| *count > 0);
    let mut warnings =
        Vec::from_iter(counted.map(|(count, doubt)| format!("{count} of the rankings {doubt}")));
    let origins = records.iter().flat_map(|record| &record.augmentation);
    let budgets = origins
        .filter_map(|origin| Some((origin.provenance.as_ref()?.jobs, origin.max_executions)));
    if BTreeSet::from_iter(budgets).len() > 1 {
        warnings.push(
            "the augmentations had different numbers of cores or different --execs, so equal \
             times are not equal work; `run` and `explain` take all cores, and `experiment` one \
             for each trial"
                .to_owned(),
        );
    }
    if !records.is_empty() && records.iter().all(TrialRecord::has_ranks_only) {
        let warning = "these results come without baselines; `rcabench run` records them";
        warnings.push(warning.to_owned());
    }
    warnings
}
