//! The tables that compare methods.

use std::collections::BTreeSet;

use super::cells::{
    absent, budget, columns, decimal, miss_in_words, number, rank, share, text, whole,
};
use crate::bench::comparison::{Comparison, Metric, Summary};
use crate::bench::review::Scores;
use crate::report::table::{Cell, Column, Table};

pub fn summary(comparison: &Comparison<'_>) -> Table {
    let row = |it: &Summary| {
        let counts = [it.targets.len(), it.trials].map(|it| whole(Some(it)));
        let shares = [it.top1, it.top5, it.top10].map(|it| share(Some(it)));
        let ranks = [it.median, it.interval[0], it.interval[1]].map(rank);
        let misses = [it.misses, it.failed].map(|it| whole(Some(it)));
        lead(it)
            .chain(counts)
            .chain(shares)
            .chain(ranks)
            .chain(misses)
            .collect()
    };
    Table {
        title: format!("Rank of the root cause ({})", comparison.metric.name()),
        note: "Low to high is the median's 95% bootstrap interval. Misses include failed trials."
            .into(),
        columns: columns(&[
            "time", "method", "targets", "trials", "top1", "top5", "top10", "median", "low",
            "high", "misses", "failed",
        ]),
        rows: comparison.methods.iter().map(row).collect(),
    }
}

pub fn metrics(comparison: &Comparison<'_>) -> Table {
    let names = comparison.metrics.iter().map(|it| it.name());
    let row = |it: &Summary| {
        lead(it)
            .chain(it.medians.values().copied().map(rank))
            .collect()
    };
    Table {
        title: "Median rank by each metric".into(),
        note: "A miss is worse than any rank.".into(),
        columns: columns(
            &["time", "method"]
                .into_iter()
                .chain(names)
                .collect::<Vec<_>>(),
        ),
        rows: comparison.methods.iter().map(row).collect(),
    }
}

pub fn targets(comparison: &Comparison<'_>) -> Table {
    let methods = comparison.methods.iter();
    let methods: BTreeSet<_> = methods
        .map(|it| (it.stages.da.is_none(), &it.method))
        .collect();
    let mut rows = Vec::new();
    for at_time in comparison.methods.chunk_by(|a, b| a.time == b.time) {
        for target in at_time
            .iter()
            .flat_map(|it| it.targets.keys())
            .collect::<BTreeSet<_>>()
        {
            let ranks = methods.iter().map(|(_, method)| {
                let summary = at_time.iter().find(|it| it.method == **method);
                summary
                    .and_then(|it| it.targets.get(target))
                    .map_or_else(absent, |&it| miss_in_words(it))
            });
            rows.push(
                [budget(at_time[0].time), text(target)]
                    .into_iter()
                    .chain(ranks)
                    .collect(),
            );
        }
    }
    let mut columns = columns(&["time", "target"]);
    columns.extend(methods.iter().map(|&(_, name)| Column {
        key: name.clone(),
        heading: name.clone(),
    }));
    Table {
        title: format!("Median rank on each target ({})", comparison.metric.name()),
        note: "A dash marks what was not run.".into(),
        columns,
        rows,
    }
}

pub fn pairs(comparison: &Comparison<'_>) -> Table {
    let p_value = |p: f64| {
        if p < 0.001 {
            "<0.001".to_owned()
        } else {
            format!("{p:.3}")
        }
    };
    let rows = comparison.pairs.iter().map(|it| {
        let test = [
            decimal(Some(it.test.a12)),
            rank(it.test.u),
            number(Some(it.test.p), p_value),
        ];
        let targets = [it.wins, it.ties, it.losses].map(|it| whole(Some(it)));
        [budget(it.time), text(&it.a), text(&it.b)]
            .into_iter()
            .chain(test)
            .chain(targets)
            .collect()
    });
    Table {
        title: format!("Pairs of methods ({})", comparison.metric.name()),
        note:
            "A12 above 0.5 favours A. The two-sided Mann-Whitney p pools all trials, uncorrected. \
               Wins count targets."
                .into(),
        columns: columns(&["time", "a", "b", "a12", "u", "p", "wins", "ties", "losses"]),
        rows: rows.collect(),
    }
}

pub fn time(comparison: &Comparison<'_>) -> Table {
    let row = |it: &Summary| {
        lead(it)
            .chain([it.augment_seconds, it.extract_seconds, it.extract_ratio].map(decimal))
            .collect()
    };
    Table {
        title: "Median time spent".into(),
        note: "A ratio below 1 means that extraction took less time than the augmentation that fed it.".into(),
        columns: columns(&["time", "method", "augment_seconds", "extract_seconds", "extract_ratio"]),
        rows: comparison.methods.iter().map(row).collect(),
    }
}

pub fn trials(comparison: &Comparison<'_>) -> Table {
    let rows = comparison.trials.iter().map(|it| {
        let mut row = vec![
            text(&it.exp_name),
            text(&it.target),
            text(&it.seed),
            whole(Some(it.repeat)),
            text(it.method.da.as_deref().unwrap_or_default()),
            text(&it.method.fe),
            budget(it.time),
        ];
        row.extend(
            Metric::ALL.map(|metric| match comparison.metrics.contains(&metric) {
                true => rank(metric.of(it)),
                false => absent(),
            }),
        );
        row.extend([it.crashing, it.passing].map(whole));
        row.extend([it.augment_seconds, it.extract_seconds].map(decimal));
        row.extend([
            whole(it.rng_seed),
            text(it.error.as_deref().unwrap_or_default()),
        ]);
        row
    });
    let identity = ["exp_name", "target", "seed", "repeat", "da", "fe", "time"];
    let rest = [
        "crashing",
        "passing",
        "augment_seconds",
        "extract_seconds",
        "rng_seed",
        "error",
    ];
    Table {
        title: "Trials".into(),
        note: "A baseline has no augmentation.".into(),
        columns: columns(&[&identity[..], &Metric::ALL.map(Metric::name), &rest].concat()),
        rows: rows.collect(),
    }
}

pub fn accuracy(scores: &Scores) -> Table {
    let rows = scores.methods.iter().map(|it| {
        let counts = [
            it.trials,
            it.findings,
            it.confirmed,
            it.rejected,
            it.disputed,
            it.open,
        ];
        [budget(it.time), text(&it.method)]
            .into_iter()
            .chain(counts.map(|it| whole(Some(it))))
            .chain([it.precision, Some(it.recall)].map(share))
            .collect()
    });
    Table {
        title: format!("Review of the top {} of each ranking", scores.top),
        note: "Precision is the share of decided findings that are confirmed. Recall is the share of trials with a confirmed finding."
            .into(),
        columns: columns(&[
            "time", "method", "trials", "findings", "confirmed", "rejected", "disputed", "open",
            "precision", "recall",
        ]),
        rows: rows.collect(),
    }
}

pub fn agreement(scores: &Scores) -> Table {
    let rows = scores.reviewers.iter().map(|it| {
        let [findings, agreed] = [it.findings, it.agreed].map(|it| whole(Some(it)));
        vec![
            text(&it.a),
            text(&it.b),
            findings,
            agreed,
            decimal(it.kappa),
        ]
    });
    Table {
        title: "Agreement of reviewers".into(),
        note: "Cohen's kappa, over the findings to which both said yes or no. It needs two reviewers, and both answers to occur."
            .into(),
        columns: columns(&["a", "b", "findings", "agreed", "kappa"]),
        rows: rows.collect(),
    }
}

fn lead(summary: &Summary) -> impl Iterator<Item = Cell> {
    [budget(summary.time), text(&summary.method)].into_iter()
}
