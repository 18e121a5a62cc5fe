//! Sums up the ranks of one method at one time. A figure of no trials is NaN, and `null` in JSON.

use std::collections::BTreeMap;

use serde::Serialize;

use super::statistics::{median, median_interval};
use crate::bench::metric::Metric;
use crate::bench::results::{MethodPair, RankingRow};

/// The figures of one method at one time.
#[derive(Serialize)]
pub struct RankSummary {
    pub time: u64,
    pub method: String,
    #[serde(flatten)]
    pub stages: MethodPair,
    pub trials: usize,
    /// The number of further trials that are left out, because a fact about them is not known.
    pub unknown: usize,
    pub failed: usize,
    /// The number of trials that ranked no accepted line, including those that failed.
    pub misses: usize,
    #[serde(flatten)]
    pub pooled: RankShares,
    pub median: f64,
    /// The 95% bootstrap interval of `median`.
    pub interval: [f64; 2],
    /// This and the next field have the metrics that are known for every trial.
    pub medians: BTreeMap<Metric, f64>,
    pub shares: BTreeMap<Metric, RankShares>,
    /// The median rank on each target.
    pub targets: BTreeMap<String, f64>,
    /// The mean over the targets of each project.
    pub projects: BTreeMap<String, RankShares>,
    /// The mean over `projects`.
    pub project_mean: RankShares,
    /// This and the next two fields are medians over the trials that did not fail.
    pub augment_seconds: Option<f64>,
    pub extract_seconds: Option<f64>,
    /// The extraction's time divided by that of its augmentation.
    pub extract_ratio: Option<f64>,
    /// The rank of every trial, by target.
    #[serde(skip)]
    pub ranks: BTreeMap<String, Vec<f64>>,
}

/// The figures of some ranks that can be averaged, which the ranks themselves cannot if one is a
/// miss.
#[derive(Clone, Copy, Serialize)]
pub struct RankShares {
    /// The shares of trials with a rank of at most 1, 5 and 10.
    pub top1: f64,
    pub top5: f64,
    pub top10: f64,
    /// The mean reciprocal rank, in which a miss counts as 0.
    pub mrr: f64,
}

impl RankShares {
    pub const UNKNOWN: Self = Self {
        top1: f64::NAN,
        top5: f64::NAN,
        top10: f64::NAN,
        mrr: f64::NAN,
    };

    pub fn of(ranks: &[f64]) -> Self {
        let single = |&rank: &f64| Self {
            top1: f64::from(rank <= 1.0),
            top5: f64::from(rank <= 5.0),
            top10: f64::from(rank <= 10.0),
            mrr: rank.recip(),
        };
        Self::mean(ranks.iter().map(single))
    }

    pub fn mean(parts: impl IntoIterator<Item = Self>) -> Self {
        let parts = Vec::from_iter(parts);
        let mean = |of: fn(&Self) -> f64| parts.iter().map(of).sum::<f64>() / parts.len() as f64;
        Self {
            top1: mean(|part| part.top1),
            top5: mean(|part| part.top5),
            top10: mean(|part| part.top10),
            mrr: mean(|part| part.mrr),
        }
    }
}

impl RankSummary {
    /// Sums up those of `all`, which is not empty, that are `wanted`. That gives `None` for a row
    /// of which it cannot tell.
    pub fn new(
        all: &[RankingRow],
        metric: Metric,
        wanted: fn(&RankingRow) -> Option<bool>,
    ) -> Self {
        let rows = Vec::from_iter(all.iter().filter(|row| wanted(row) == Some(true)));
        let mut ranks: BTreeMap<String, Vec<f64>> = BTreeMap::new();
        let mut project_of = BTreeMap::new();
        for row in &rows {
            if let Some(rank) = row.rank(metric) {
                ranks.entry(row.case()).or_default().push(rank);
                project_of.insert(row.case(), row.project_name());
            }
        }
        let mut by_project: BTreeMap<&str, Vec<RankShares>> = BTreeMap::new();
        for (target, ranks) in &ranks {
            (by_project.entry(project_of[target]).or_default()).push(RankShares::of(ranks));
        }
        let projects: BTreeMap<_, _> = (by_project.into_iter())
            .map(|(project, targets)| (project.to_owned(), RankShares::mean(targets)))
            .collect();
        let by_metric = Metric::all().iter().filter_map(|&metric| {
            let ranks: Option<Vec<f64>> = rows.iter().map(|row| row.rank(metric)).collect();
            Some((metric, ranks.filter(|ranks| !ranks.is_empty())?))
        });
        let by_metric = Vec::from_iter(by_metric);
        let median_of = |value: fn(&RankingRow) -> Option<f64>| {
            median(rows.iter().filter_map(|row| value(row)).collect())
        };
        let pooled = Vec::from_iter(ranks.values().flatten().copied());
        let by_target = Vec::from_iter(ranks.values().map(Vec::as_slice));
        Self {
            time: all[0].time,
            method: all[0].method.name(),
            stages: all[0].method.clone(),
            trials: pooled.len(),
            unknown: all.iter().filter(|row| wanted(row) != Some(false)).count() - pooled.len(),
            failed: rows.iter().filter(|row| row.error.is_some()).count(),
            misses: pooled.iter().filter(|rank| rank.is_infinite()).count(),
            pooled: RankShares::of(&pooled),
            median: median(pooled).unwrap_or(f64::NAN),
            interval: median_interval(&by_target).unwrap_or([f64::NAN; 2]),
            shares: (by_metric.iter())
                .map(|(metric, ranks)| (*metric, RankShares::of(ranks)))
                .collect(),
            medians: (by_metric.into_iter())
                .filter_map(|(metric, ranks)| Some((metric, median(ranks)?)))
                .collect(),
            targets: (ranks.iter())
                .filter_map(|(target, ranks)| Some((target.clone(), median(ranks.clone())?)))
                .collect(),
            project_mean: RankShares::mean(projects.values().copied()),
            projects,
            augment_seconds: median_of(|row| row.augment_seconds),
            extract_seconds: median_of(|row| row.extract_seconds),
            extract_ratio: median_of(|row| {
                Some(row.extract_seconds? / row.augment_seconds.filter(|&seconds| seconds > 0.0)?)
            }),
            ranks,
        }
    }
}
