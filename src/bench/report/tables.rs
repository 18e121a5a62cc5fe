//! The tables that compare methods. Every format except JSON is rendered from them.

use std::collections::BTreeSet;

use clap::ValueEnum;

use super::cells::{ColumnBuilder, decimal, number, optional, percent, plain, rank, seconds, text};
use crate::bench::comparison::{MethodComparison, Metric, RankSummary};
use crate::bench::review::ReviewScores;
use crate::report::table::Table;

/// Starts a table that has a row for each method at each time.
fn by_method<'a>(comparison: &'a MethodComparison<'_>) -> ColumnBuilder<'a, RankSummary> {
    ColumnBuilder::new(&comparison.methods)
        .column("time", |summary| seconds(summary.time))
        .column("method", |summary| text(&summary.method))
}

pub fn summary(comparison: &MethodComparison<'_>) -> Table {
    let title = format!("Rank of the root cause ({})", comparison.metric.name());
    let note = "Low to high is the median's 95% bootstrap interval. Misses include failed trials.";
    by_method(comparison)
        .column("targets", |summary| plain(summary.targets.len()))
        .column("trials", |summary| plain(summary.trials))
        .column("top1", |summary| percent(summary.top1))
        .column("top5", |summary| percent(summary.top5))
        .column("top10", |summary| percent(summary.top10))
        .column("median", |summary| rank(summary.median))
        .column("low", |summary| rank(summary.interval[0]))
        .column("high", |summary| rank(summary.interval[1]))
        .column("misses", |summary| plain(summary.misses))
        .column("failed", |summary| plain(summary.failed))
        .finish(title, note)
}

pub fn metrics(comparison: &MethodComparison<'_>) -> Table {
    let mut table = by_method(comparison);
    for metric in comparison.metrics {
        table = table.column(metric.name(), |summary| rank(summary.medians[metric]));
    }
    let note = "A miss is worse than any rank.";
    table.finish("Median rank by each metric", note)
}

pub fn targets(comparison: &MethodComparison<'_>) -> Table {
    let mut rows = BTreeSet::new();
    for summary in &comparison.methods {
        rows.extend(summary.targets.keys().map(|target| (summary.time, target)));
    }
    let rows = Vec::from_iter(rows);
    let mut table = ColumnBuilder::new(&rows)
        .column("time", |&(time, _)| seconds(time))
        .column("target", |(_, target)| text(target));
    for (method, _) in comparison.distinct_methods() {
        table = table.headed_column(method, method.to_owned(), |&(time, target)| {
            let summary = comparison.summary(method, time);
            match summary.and_then(|summary| summary.targets.get(target)) {
                // An empty cell means "not run" here, so even CSV spells out a miss.
                Some(median) if median.is_infinite() => plain("miss"),
                median => optional(median, plain),
            }
        });
    }
    let title = format!("Median rank on each target ({})", comparison.metric.name());
    table.finish(title, "A dash marks what was not run.")
}

pub fn pairs(comparison: &MethodComparison<'_>) -> Table {
    let title = format!("Pairs of methods ({})", comparison.metric.name());
    let note = "A12 above 0.5 favours A. The two-sided Mann-Whitney p pools all trials, \
                uncorrected. Wins count targets.";
    let p_value = |p: f64| match p < 0.001 {
        true => "<0.001".to_owned(),
        false => format!("{p:.3}"),
    };
    ColumnBuilder::new(&comparison.pairs)
        .column("time", |pair| seconds(pair.time))
        .column("a", |pair| text(&pair.a))
        .column("b", |pair| text(&pair.b))
        .column("a12", |pair| decimal(pair.test.a12))
        .column("u", |pair| plain(pair.test.u))
        .column("p", |pair| number(pair.test.p, p_value))
        .column("wins", |pair| plain(pair.wins))
        .column("ties", |pair| plain(pair.ties))
        .column("losses", |pair| plain(pair.losses))
        .finish(title, note)
}

pub fn time(comparison: &MethodComparison<'_>) -> Table {
    let note =
        "A ratio below 1 means that extraction took less time than the augmentation that fed it.";
    let figure = |value| optional(value, decimal);
    by_method(comparison)
        .column("augment_seconds", |summary| figure(summary.augment_seconds))
        .column("extract_seconds", |summary| figure(summary.extract_seconds))
        .column("extract_ratio", |summary| figure(summary.extract_ratio))
        .finish("Median time spent", note)
}

pub fn trials(comparison: &MethodComparison<'_>) -> Table {
    let mut table = ColumnBuilder::new(comparison.trials)
        .column("exp_name", |row| text(&row.exp_name))
        .column("target", |row| text(&row.target))
        .column("seed", |row| text(&row.seed))
        .column("repeat", |row| plain(row.repeat))
        .column("da", |row| text(row.method.da.as_deref().unwrap_or("")))
        .column("fe", |row| text(&row.method.fe))
        .column("time", |row| seconds(row.time));
    for &metric in Metric::value_variants() {
        let is_known = comparison.metrics.contains(&metric);
        table = table.column(metric.name(), |row| {
            optional(is_known.then(|| metric.rank(row)), rank)
        });
    }
    let figure = |value| optional(value, decimal);
    table
        .column("crashing", |row| optional(row.crashing, plain))
        .column("passing", |row| optional(row.passing, plain))
        .column("augment_seconds", |row| figure(row.augment_seconds))
        .column("extract_seconds", |row| figure(row.extract_seconds))
        .column("rng_seed", |row| optional(row.rng_seed, plain))
        .column("error", |row| text(row.error.as_deref().unwrap_or("")))
        .finish("Trials", "A baseline has no augmentation.")
}

pub fn accuracy(scores: &ReviewScores) -> Table {
    let title = format!("Review of the top {} of each ranking", scores.top);
    let note = "Precision is the share of decided findings that are confirmed. \
                Recall is the share of trials with a confirmed finding.";
    ColumnBuilder::new(&scores.methods)
        .column("time", |score| seconds(score.time))
        .column("method", |score| text(&score.method))
        .column("trials", |score| plain(score.trials))
        .column("findings", |score| plain(score.counts.findings))
        .column("confirmed", |score| plain(score.counts.confirmed))
        .column("rejected", |score| plain(score.counts.rejected))
        .column("disputed", |score| plain(score.counts.disputed))
        .column("open", |score| plain(score.counts.open))
        .column("precision", |score| optional(score.precision, percent))
        .column("recall", |score| percent(score.recall))
        .finish(title, note)
}

pub fn agreement(scores: &ReviewScores) -> Table {
    let note = "Cohen's kappa, over the findings to which both said yes or no. \
                It needs two reviewers, and both answers to occur.";
    ColumnBuilder::new(&scores.reviewers)
        .column("a", |pair| text(&pair.a))
        .column("b", |pair| text(&pair.b))
        .column("findings", |pair| plain(pair.findings))
        .column("agreed", |pair| plain(pair.agreed))
        .column("kappa", |pair| optional(pair.kappa, decimal))
        .finish("Agreement of reviewers", note)
}
