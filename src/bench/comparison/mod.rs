//! Compares the methods in a set of results, separately for each augmentation time.

mod statistics;

use std::collections::BTreeMap;

use clap::ValueEnum;
use serde::Serialize;

use super::Error;
use super::results::{MethodPair, RankingRow, ResultSet};
use statistics::{MannWhitney, mann_whitney, median, median_interval};

/// A way to count the rank of the root cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Metric {
    /// Among distinct lines
    #[value(alias = "loc-uniq")]
    LocUniq,
    /// With repeated lines kept
    #[value(alias = "loc-dup")]
    LocDup,
    /// Among distinct lines, with ties counted against the method
    #[value(alias = "loc-ties")]
    LocTies,
    /// Among functions
    #[value(alias = "function-rank")]
    FunctionRank,
}

impl Metric {
    pub fn name(self) -> &'static str {
        match self {
            Self::LocUniq => "loc_uniq",
            Self::LocDup => "loc_dup",
            Self::LocTies => "loc_ties",
            Self::FunctionRank => "function_rank",
        }
    }

    /// Returns the row's rank by this metric, which is infinite for a miss.
    pub fn rank(self, row: &RankingRow) -> f64 {
        let rank = match self {
            Self::LocUniq => row.metrics.loc_uniq,
            Self::LocDup => row.metrics.loc_dup,
            Self::LocTies => row.metrics.loc_ties,
            Self::FunctionRank => row.metrics.function_rank,
        };
        rank.map_or(f64::INFINITY, |rank| rank as f64)
    }
}

/// Everything that `report` shows. In JSON, an infinite rank becomes `null`.
#[derive(Serialize)]
pub struct MethodComparison<'a> {
    pub metric: Metric,
    /// The metrics that every result has.
    pub metrics: &'static [Metric],
    /// The summaries by time. Within one time, the baselines come last.
    pub methods: Vec<RankSummary>,
    pub pairs: Vec<PairComparison>,
    pub trials: &'a [RankingRow],
    pub warnings: &'a [String],
}

/// The figures of one method at one time.
#[derive(Serialize)]
pub struct RankSummary {
    pub time: u64,
    pub method: String,
    #[serde(flatten)]
    pub stages: MethodPair,
    pub trials: usize,
    pub failed: usize,
    /// The number of trials that ranked no accepted line, including those that failed.
    pub misses: usize,
    /// The shares of trials with a rank of at most 1, 5 and 10.
    pub top1: f64,
    pub top5: f64,
    pub top10: f64,
    pub median: f64,
    /// The 95% bootstrap interval of `median`.
    pub interval: [f64; 2],
    pub medians: BTreeMap<Metric, f64>,
    /// The median rank on each target.
    pub targets: BTreeMap<String, f64>,
    /// This and the next two fields are medians over the trials that did not fail.
    pub augment_seconds: Option<f64>,
    pub extract_seconds: Option<f64>,
    /// The extraction's time divided by that of its augmentation.
    pub extract_ratio: Option<f64>,
    /// The rank of every trial, by target.
    #[serde(skip)]
    pub ranks: BTreeMap<String, Vec<f64>>,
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
        let metrics: &[Metric] = match results.ranks_only {
            Some(_) => &[Metric::LocUniq, Metric::LocDup],
            None => Metric::value_variants(),
        };
        if let Some(folder) = results
            .ranks_only
            .as_ref()
            .filter(|_| !metrics.contains(&metric))
        {
            return Err(Error::NoSuchMetric(folder.clone(), metric.name()));
        }
        let groups = (results.rows).chunk_by(|a, b| (a.time, &a.method) == (b.time, &b.method));
        let summarise = |rows| RankSummary::new(rows, metric, metrics);
        let mut methods: Vec<_> = groups.filter_map(summarise).collect();
        methods.sort_by_key(|summary| (summary.time, summary.stages.da.is_none()));
        let mut pairs = Vec::new();
        for (index, a) in methods.iter().enumerate() {
            let later = methods[index + 1..].iter().take_while(|b| b.time == a.time);
            pairs.extend(later.filter_map(|b| PairComparison::new(a, b)));
        }
        Ok(Self {
            metric,
            metrics,
            methods,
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

impl RankSummary {
    fn new(rows: &[RankingRow], metric: Metric, metrics: &[Metric]) -> Option<Self> {
        let mut ranks: BTreeMap<String, Vec<f64>> = BTreeMap::new();
        for row in rows {
            ranks.entry(row.case()).or_default().push(metric.rank(row));
        }
        let within = |limit: f64| rows.iter().filter(|row| metric.rank(row) <= limit).count();
        let share = |limit: f64| within(limit) as f64 / rows.len() as f64;
        let median_of = |value: &dyn Fn(&RankingRow) -> Option<f64>| {
            median(rows.iter().filter_map(value).collect())
        };
        let median_rank = |metric: Metric| median_of(&|row| Some(metric.rank(row)));
        let first = rows.first()?;
        Some(Self {
            time: first.time,
            method: first.method.name(),
            stages: first.method.clone(),
            trials: rows.len(),
            failed: rows.iter().filter(|row| row.error.is_some()).count(),
            // A miss has an infinite rank, which exceeds even `f64::MAX`.
            misses: rows.len() - within(f64::MAX),
            top1: share(1.0),
            top5: share(5.0),
            top10: share(10.0),
            median: median_rank(metric)?,
            interval: median_interval(&ranks.values().map(Vec::as_slice).collect::<Vec<_>>())?,
            medians: (metrics.iter())
                .filter_map(|&metric| Some((metric, median_rank(metric)?)))
                .collect(),
            targets: (ranks.iter())
                .filter_map(|(target, ranks)| Some((target.clone(), median(ranks.clone())?)))
                .collect(),
            augment_seconds: median_of(&|row| row.augment_seconds),
            extract_seconds: median_of(&|row| row.extract_seconds),
            extract_ratio: median_of(&|row| {
                Some(row.extract_seconds? / row.augment_seconds.filter(|&seconds| seconds > 0.0)?)
            }),
            ranks,
        })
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
