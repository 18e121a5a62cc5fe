//! The tables that compare methods.

use std::collections::BTreeSet;

use serde::Serialize;

use super::html::experiment;
use super::review::Scores;
use super::table::{Cell, Column, Table};
use crate::bench::comparison::{Comparison, Metric, Summary};

const SCHEMA: u32 = 1;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Csv,
    Json,
    #[value(alias = "md")]
    Markdown,
    Latex,
    Html,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Part {
    /// Top-1, 5 and 10, and the median rank with its interval
    Summary,
    /// The median of every metric
    Metrics,
    /// The median rank of each method on each target
    Targets,
    /// Mann-Whitney tests and A12 for every two methods
    Pairs,
    /// Seconds spent on augmentation and extraction
    Time,
    /// One row for each ranking
    Trials,
    /// Precision and recall, by the verdicts of `review`
    Review,
    /// Cohen's kappa for every two reviewers
    Agreement,
}

impl Part {
    pub fn needs_review(self) -> bool {
        matches!(self, Self::Review | Self::Agreement)
    }
}

/// Without `parts`, gives those that suit the format.
pub fn render(
    comparison: &Comparison<'_>,
    review: Option<&Scores>,
    format: Format,
    parts: &[Part],
) -> String {
    let tables = |parts: &[Part]| -> Vec<Table> {
        let table = |part: &Part| match part {
            Part::Summary => Some(summary(comparison)),
            Part::Metrics => Some(metrics(comparison)),
            Part::Targets => Some(targets(comparison)),
            Part::Pairs => Some(pairs(comparison)),
            Part::Time => Some(time(comparison)),
            Part::Trials => Some(trials(comparison)),
            Part::Review => review.map(accuracy),
            Part::Agreement => review.map(agreement),
        };
        parts.iter().filter_map(table).collect()
    };
    let write = match format {
        Format::Json => return json(comparison, review),
        Format::Html if parts.is_empty() => {
            let tables = experiment::Tables {
                summary: summary(comparison),
                review: tables(&[Part::Review, Part::Agreement]),
                statistics: tables(&[Part::Metrics, Part::Time, Part::Pairs]),
                trials: trials(comparison),
            };
            return experiment::render(comparison, &tables);
        }
        Format::Html => return experiment::render_tables(comparison, &tables(parts)),
        Format::Text => Table::text,
        Format::Csv => Table::csv,
        Format::Markdown => Table::markdown,
        Format::Latex => Table::latex,
    };
    let parts = match (parts, format) {
        ([], Format::Csv) => &[Part::Trials][..],
        ([], _) => &[
            Part::Summary,
            Part::Metrics,
            Part::Targets,
            Part::Pairs,
            Part::Time,
            Part::Review,
            Part::Agreement,
        ],
        _ => parts,
    };
    let written: Vec<_> = tables(parts).iter().map(write).collect();
    written.join("\n")
}

fn json(comparison: &Comparison<'_>, review: Option<&Scores>) -> String {
    #[derive(Serialize)]
    struct Document<'a> {
        schema: u32,
        #[serde(flatten)]
        comparison: &'a Comparison<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        review: Option<&'a Scores>,
    }
    super::json(&Document {
        schema: SCHEMA,
        comparison,
        review,
    })
}

fn summary(comparison: &Comparison<'_>) -> Table {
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

fn metrics(comparison: &Comparison<'_>) -> Table {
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

fn targets(comparison: &Comparison<'_>) -> Table {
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

fn pairs(comparison: &Comparison<'_>) -> Table {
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

fn time(comparison: &Comparison<'_>) -> Table {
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

fn trials(comparison: &Comparison<'_>) -> Table {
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

pub(super) fn accuracy(scores: &Scores) -> Table {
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

pub(super) fn agreement(scores: &Scores) -> Table {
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

fn columns(keys: &[&str]) -> Vec<Column> {
    let column = |&key: &&str| {
        let heading = match key {
            "top1" | "top5" | "top10" => key.replace("top", "top-"),
            "a" | "b" | "a12" | "u" => key.to_uppercase(),
            "extract_ratio" => "ratio".to_owned(),
            _ => key.replace("_seconds", " (s)"),
        };
        Column {
            key: key.to_owned(),
            heading,
        }
    };
    keys.iter().map(column).collect()
}

fn lead(summary: &Summary) -> impl Iterator<Item = Cell> {
    [budget(summary.time), text(&summary.method)].into_iter()
}

fn text(text: &str) -> Cell {
    Cell::Text(text.to_owned())
}

fn number<T: ToString>(value: Option<T>, show: impl Fn(T) -> String) -> Cell {
    value.map_or_else(absent, |value| Cell::Number {
        exact: value.to_string(),
        shown: show(value),
    })
}

fn absent() -> Cell {
    Cell::Number {
        shown: "-".into(),
        exact: String::new(),
    }
}

fn whole(value: Option<impl ToString>) -> Cell {
    number(value, |value| value.to_string())
}

fn decimal(value: Option<f64>) -> Cell {
    number(value, |value| format!("{value:.2}"))
}

fn share(value: Option<f64>) -> Cell {
    number(value, |value| format!("{:.0}%", value * 100.0))
}

fn budget(seconds: u64) -> Cell {
    number(Some(seconds), |seconds| format!("{seconds} s"))
}

/// In CSV a miss is empty, as it is in `fe_result.txt`.
fn rank(rank: f64) -> Cell {
    match rank.is_finite() {
        true => whole(Some(rank)),
        false => Cell::Number {
            shown: "miss".into(),
            exact: String::new(),
        },
    }
}

/// For a table in which an empty cell already means "not run".
fn miss_in_words(value: f64) -> Cell {
    match value.is_finite() {
        true => rank(value),
        false => whole(Some("miss")),
    }
}
