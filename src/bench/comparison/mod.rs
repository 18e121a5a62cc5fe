//! Methods compared over a set of results, at each time on its own.

mod statistics;

use std::collections::BTreeMap;

use serde::Serialize;

use super::Error;
use super::results::{Method, Results, Row};
use statistics::{Test, mann_whitney, median, median_interval};

/// A way to count the rank of the root cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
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
    pub const ALL: [Self; 4] = [
        Self::LocUniq,
        Self::LocDup,
        Self::LocTies,
        Self::FunctionRank,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::LocUniq => "loc_uniq",
            Self::LocDup => "loc_dup",
            Self::LocTies => "loc_ties",
            Self::FunctionRank => "function_rank",
        }
    }

    /// Infinity for a miss.
    pub fn of(self, row: &Row) -> f64 {
        let rank = match self {
            Self::LocUniq => row.metrics.loc_uniq,
            Self::LocDup => row.metrics.loc_dup,
            Self::LocTies => row.metrics.loc_ties,
            Self::FunctionRank => row.metrics.function_rank,
        };
        rank.map_or(f64::INFINITY, |rank| rank as f64)
    }
}

/// In JSON, an infinite rank becomes `null`.
#[derive(Serialize)]
pub struct Comparison<'a> {
    pub metric: Metric,
    /// The metrics that every result has.
    pub metrics: &'static [Metric],
    /// By time; within one, the methods before the baselines.
    pub methods: Vec<Summary>,
    pub pairs: Vec<Pair>,
    pub trials: &'a [Row],
    pub warnings: &'a [String],
}

/// One method at one time.
#[derive(Serialize)]
pub struct Summary {
    pub time: u64,
    pub method: String,
    #[serde(flatten)]
    pub stages: Method,
    pub trials: usize,
    pub failed: usize,
    /// Failed trials included.
    pub misses: usize,
    /// The shares of trials with a rank of at most 1, 5 and 10.
    pub top1: f64,
    pub top5: f64,
    pub top10: f64,
    pub median: f64,
    pub interval: [f64; 2],
    pub medians: BTreeMap<Metric, f64>,
    /// The median rank on each target.
    pub targets: BTreeMap<String, f64>,
    /// Medians over the trials that did not fail.
    pub augment_seconds: Option<f64>,
    pub extract_seconds: Option<f64>,
    /// Extraction's time over its own augmentation's.
    pub extract_ratio: Option<f64>,
    #[serde(skip)]
    ranks: BTreeMap<String, Vec<f64>>,
}

/// Two methods at one time, over the targets that both have.
#[derive(Serialize)]
pub struct Pair {
    pub time: u64,
    pub a: String,
    pub b: String,
    #[serde(flatten)]
    pub test: Test,
    /// The targets on which `a` has the better, the same and the worse median.
    pub wins: usize,
    pub ties: usize,
    pub losses: usize,
    /// The test on each target alone.
    pub targets: BTreeMap<String, Test>,
}

impl<'a> Comparison<'a> {
    pub fn of(results: &'a Results, metric: Metric) -> Result<Self, Error> {
        let metrics: &[Metric] = match results.bare {
            Some(_) => &[Metric::LocUniq, Metric::LocDup],
            None => &Metric::ALL,
        };
        if let Some(folder) = results.bare.as_ref().filter(|_| !metrics.contains(&metric)) {
            return Err(Error::NoSuchMetric(folder.clone(), metric.name()));
        }
        let groups = results
            .rows
            .chunk_by(|a, b| (a.time, &a.method) == (b.time, &b.method));
        let mut methods: Vec<_> = groups
            .filter_map(|rows| Summary::of(rows, metric, metrics))
            .collect();
        methods.sort_by_key(|it| (it.time, it.stages.da.is_none()));
        let mut pairs = Vec::new();
        for (index, a) in methods.iter().enumerate() {
            let later = methods[index + 1..].iter().take_while(|b| b.time == a.time);
            pairs.extend(later.filter_map(|b| Pair::of(a, b)));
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
}

impl Summary {
    fn of(rows: &[Row], metric: Metric, metrics: &[Metric]) -> Option<Self> {
        let mut ranks: BTreeMap<String, Vec<f64>> = BTreeMap::new();
        for row in rows {
            ranks.entry(row.case()).or_default().push(metric.of(row));
        }
        let within = |limit: f64| rows.iter().filter(|row| metric.of(row) <= limit).count();
        let share = |limit: f64| within(limit) as f64 / rows.len() as f64;
        let middle =
            |value: &dyn Fn(&Row) -> Option<f64>| median(rows.iter().filter_map(value).collect());
        let middle_rank = |metric: Metric| middle(&|row| Some(metric.of(row)));
        let first = rows.first()?;
        Some(Self {
            time: first.time,
            method: first.method.name(),
            stages: first.method.clone(),
            trials: rows.len(),
            failed: rows.iter().filter(|row| row.error.is_some()).count(),
            misses: rows.len() - within(f64::MAX),
            top1: share(1.0),
            top5: share(5.0),
            top10: share(10.0),
            median: middle_rank(metric)?,
            interval: median_interval(&ranks.values().map(Vec::as_slice).collect::<Vec<_>>())?,
            medians: metrics
                .iter()
                .filter_map(|&it| Some((it, middle_rank(it)?)))
                .collect(),
            targets: (ranks.iter())
                .filter_map(|(target, ranks)| Some((target.clone(), median(ranks.clone())?)))
                .collect(),
            augment_seconds: middle(&|row| row.augment_seconds),
            extract_seconds: middle(&|row| row.extract_seconds),
            extract_ratio: middle(&|row| {
                Some(row.extract_seconds? / row.augment_seconds.filter(|&it| it > 0.0)?)
            }),
            ranks,
        })
    }
}

impl Pair {
    fn of(a: &Summary, b: &Summary) -> Option<Self> {
        let shared = || {
            a.ranks
                .keys()
                .filter(|target| b.ranks.contains_key(*target))
        };
        let pooled = |side: &Summary| -> Vec<f64> {
            shared()
                .flat_map(|target| &side.ranks[target])
                .copied()
                .collect()
        };
        let count = |order| {
            shared()
                .filter(|it| a.targets[*it].total_cmp(&b.targets[*it]) == order)
                .count()
        };
        Some(Self {
            time: a.time,
            a: a.method.clone(),
            b: b.method.clone(),
            test: mann_whitney(&pooled(a), &pooled(b))?,
            wins: count(std::cmp::Ordering::Less),
            ties: count(std::cmp::Ordering::Equal),
            losses: count(std::cmp::Ordering::Greater),
            targets: shared()
                .filter_map(|it| Some((it.clone(), mann_whitney(&a.ranks[it], &b.ranks[it])?)))
                .collect(),
        })
    }
}
