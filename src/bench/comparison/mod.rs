//! Compares the methods in a set of results, separately for each augmentation time.

mod statistics;
mod summary;

use std::collections::BTreeMap;

use serde::Serialize;

use super::Error;
use super::metric::Metric;
use super::results::{MethodPair, RankingRow, ResultSet};
use super::scoring::LinesOrigin;
pub use statistics::median;
use statistics::{MannWhitney, mann_whitney};
pub use summary::{RankShares, RankSummary};

/// Everything that `report` shows. In JSON, an infinite rank becomes `null`.
#[derive(Serialize)]
pub struct MethodComparison<'a> {
    pub metric: Metric,
    /// The metrics that every result has.
    pub metrics: Vec<Metric>,
    /// The summaries by time. Within one time, the baselines come last.
    pub methods: Vec<RankSummary>,
    /// The same summaries over only the bugs whose fix is off the crash's stack.
    pub off_stack: Vec<RankSummary>,
    /// The lines of `report --truth`, by the targets whose usual lines they replace.
    pub given_lines: BTreeMap<String, &'a [String]>,
    pub pairs: Vec<PairComparison>,
    pub trials: &'a [RankingRow],
    pub warnings: &'a [String],
}

/// The comparison of two methods at one time, over the targets that both have.
#[derive(Serialize)]
pub struct PairComparison {
    pub time: u64,
    pub a: String,
    pub b: String,
    #[serde(flatten)]
    pub test: MannWhitney,
    /// The numbers of targets on which `a` has the better, the same and the worse median.
    pub wins: usize,
    pub ties: usize,
    pub losses: usize,
    /// The test on each target alone.
    pub targets: BTreeMap<String, MannWhitney>,
}

impl<'a> MethodComparison<'a> {
    pub fn new(results: &'a ResultSet, metric: Metric) -> Result<Self, Error> {
        if let Some(folder) = &results.ranks_only
            && !matches!(metric, Metric::LocUniq | Metric::LocDup)
        {
            return Err(Error::NoSuchMetric(folder.clone(), metric.name()));
        }
        let rows = &results.rows;
        let mut groups =
            Vec::from_iter(rows.chunk_by(|a, b| (a.time, &a.method) == (b.time, &b.method)));
        groups.sort_by_key(|rows| (rows[0].time, rows[0].method.da.is_none()));
        let summarise = |wanted: fn(&RankingRow) -> Option<bool>| {
            Vec::from_iter(
                groups
                    .iter()
                    .map(|rows| RankSummary::new(rows, metric, wanted)),
            )
        };
        let methods = summarise(|_| Some(true));
        let is_known = |metric: &Metric| rows.iter().all(|row| row.rank(*metric).is_some());
        let given_lines = rows.iter().filter_map(|row| {
            let accepted = results.accepted.get(&row.source)?;
            (accepted.origin == LinesOrigin::Report).then(|| (row.case(), &accepted.lines[..]))
        });
        let mut pairs = Vec::new();
        for (index, a) in methods.iter().enumerate() {
            let later = methods[index + 1..].iter().take_while(|b| b.time == a.time);
            pairs.extend(later.filter_map(|b| PairComparison::new(a, b)));
        }
        Ok(Self {
            metric,
            metrics: Metric::all().iter().copied().filter(is_known).collect(),
            methods,
            off_stack: summarise(|row| row.on_stack.map(|is_on| !is_on)),
            given_lines: given_lines.collect(),
            pairs,
            trials: &results.rows,
            warnings: &results.warnings,
        })
    }

    /// Lists the names and the stages of the methods, with the baselines last.
    pub fn distinct_methods(&self) -> Vec<(&str, &MethodPair)> {
        let mut methods = BTreeMap::new();
        for summary in &self.methods {
            let key = (summary.stages.da.is_none(), &summary.method);
            methods.insert(key, (summary.method.as_str(), &summary.stages));
        }
        methods.into_values().collect()
    }

    /// Returns the summary of `method` at `time`, if it was run for that time.
    pub fn summary(&self, method: &str, time: u64) -> Option<&RankSummary> {
        (self.methods.iter()).find(|summary| summary.time == time && summary.method == method)
    }
}

impl PairComparison {
    fn new(a: &RankSummary, b: &RankSummary) -> Option<Self> {
        let mut targets = BTreeMap::new();
        let (mut pooled_a, mut pooled_b, mut orders) = (Vec::new(), Vec::new(), Vec::new());
        for (target, ranks_a) in &a.ranks {
            if let Some(ranks_b) = b.ranks.get(target) {
                pooled_a.extend(ranks_a);
                pooled_b.extend(ranks_b);
                orders.push(a.targets[target].total_cmp(&b.targets[target]));
                targets.insert(target.clone(), mann_whitney(ranks_a, ranks_b)?);
            }
        }
        let count = |wanted| orders.iter().filter(|&&order| order == wanted).count();
        Some(Self {
            time: a.time,
            a: a.method.clone(),
            b: b.method.clone(),
            test: mann_whitney(&pooled_a, &pooled_b)?,
            wins: count(std::cmp::Ordering::Less),
            ties: count(std::cmp::Ordering::Equal),
            losses: count(std::cmp::Ordering::Greater),
            targets,
        })
    }
}
