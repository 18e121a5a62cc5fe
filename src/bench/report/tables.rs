//! The tables that compare methods. Every format except JSON is rendered from them.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::cells::{
    ColumnBuilder, blank, decimal, number, optional, percent, plain, rank, seconds, text, unknown,
};
use crate::bench::comparison::{MethodComparison, RankShares, RankSummary};
use crate::bench::metric::Metric;
use crate::bench::results::RankingRow;
use crate::bench::review::ReviewScores;
use crate::report::count;
use crate::report::table::{Cell, Table};

/// Starts a table that has a row for each method at each time.
fn by_method(summaries: &[RankSummary]) -> ColumnBuilder<'_, RankSummary> {
    ColumnBuilder::new(summaries)
        .column("time", |summary| seconds(summary.time))
        .column("method", |summary| text(&summary.method))
}

/// Starts a table of the ranks of each method, with all its trials pooled.
fn pooled_ranks(summaries: &[RankSummary]) -> ColumnBuilder<'_, RankSummary> {
    let unless_empty = |summary: &RankSummary, cell: Cell| match summary.trials + summary.unknown {
        0 => blank("-"),
        _ => cell,
    };
    by_method(summaries)
        .column("targets", |row| plain(row.targets.len()))
        .column("trials", |row| plain(row.trials))
        .column("top1", |row| unless_empty(row, percent(row.pooled.top1)))
        .column("top5", |row| unless_empty(row, percent(row.pooled.top5)))
        .column("top10", |row| unless_empty(row, percent(row.pooled.top10)))
        .column("median", |row| unless_empty(row, rank(row.median)))
        .column("low", |row| unless_empty(row, rank(row.interval[0])))
        .column("high", |row| unless_empty(row, rank(row.interval[1])))
        .column("misses", |row| plain(row.misses))
        .column("failed", |row| plain(row.failed))
}

pub fn summary(comparison: &MethodComparison<'_>) -> Table {
    let title = format!("Rank of the root cause ({})", comparison.metric.name());
    let mut note =
        "Low to high is the median's 95% bootstrap interval. Misses include failed trials."
            .to_owned();
    if let given @ 1.. = comparison.given_lines.len() {
        note += &format!(
            " The accepted lines of {} are from --truth.",
            count(given, "target")
        );
    }
    pooled_ranks(&comparison.methods).finish(title, &note)
}

pub fn levels(comparison: &MethodComparison<'_>) -> Table {
    let mut table = by_method(&comparison.methods);
    for (level, metric) in [
        ("line", Metric::LocUniq),
        ("near", Metric::LocNear),
        ("function", Metric::FunctionRank),
    ] {
        let shares = |row: &RankSummary| *row.shares.get(&metric).unwrap_or(&RankShares::UNKNOWN);
        let key = |top: u32| format!("{}_top{top}", metric.name());
        table = table
            .headed_column(&key(1), format!("{level}@1"), |row| {
                percent(shares(row).top1)
            })
            .headed_column(&key(5), format!("{level}@5"), |row| {
                percent(shares(row).top5)
            });
    }
    let note = "The share of trials whose first 1 or 5 lines have an accepted line, or one within \
                three lines of it; and whose first 1 or 5 functions hold an accepted line.";
    table.finish("The line, a line near it, and its function", note)
}

pub fn means(comparison: &MethodComparison<'_>) -> Table {
    let title = format!("Mean over projects ({})", comparison.metric.name());
    let mut note = "Each project weighs the same, and each target within it. MRR is the mean of \
                    1/rank, with 0 for a miss."
        .to_owned();
    let unnamed = comparison.trials.iter().filter(|row| row.project.is_none());
    if let unnamed @ 1.. = HashSet::<_>::from_iter(unnamed.map(RankingRow::project_name)).len() {
        note += &format!(" A target that names no program is its own project ({unnamed} here).");
    }
    by_method(&comparison.methods)
        .column("projects", |row| plain(row.projects.len()))
        .column("top1", |row| percent(row.project_mean.top1))
        .column("top5", |row| percent(row.project_mean.top5))
        .column("top10", |row| percent(row.project_mean.top10))
        .column("mrr", |row| decimal(row.project_mean.mrr))
        .finish(title, &note)
}

pub fn off_stack(comparison: &MethodComparison<'_>) -> Table {
    let title = format!(
        "Bugs whose fix is off the stack ({})",
        comparison.metric.name()
    );
    let targets = |on_stack: Option<bool>| {
        let rows = comparison
            .trials
            .iter()
            .filter(|row| row.on_stack == on_stack);
        HashSet::<_>::from_iter(rows.map(RankingRow::case)).len()
    };
    let (off, on) = (targets(Some(false)), targets(Some(true)));
    let mut note = format!(
        "These are {off} of {}: no function on their crash's call stack holds an accepted line.",
        count(off + on, "target")
    );
    match targets(None) {
        0 => {}
        _ if off + on == 0 => note = "The results do not tell where any fix lies.".to_owned(),
        others => note += &format!(" For {others} more, the results do not tell."),
    }
    pooled_ranks(&comparison.off_stack).finish(title, &note)
}

pub fn metrics(comparison: &MethodComparison<'_>) -> Table {
    let mut table = by_method(&comparison.methods);
    for metric in Metric::all() {
        table = table.column(metric.name(), |summary| {
            (summary.medians.get(metric)).map_or_else(unknown, |&median| rank(median))
        });
    }
    let note = "A miss is worse than any rank.";
    table.finish("Median rank by each metric", note)
}

/// Makes a table that has a row for each name that `name_of` gives at each time, and a column for
/// each method. `cell` gives `None` if a summary has no figure for a name.
fn by_name(
    comparison: &MethodComparison<'_>,
    key: &str,
    name_of: fn(&RankingRow) -> String,
    cell: fn(&RankSummary, &str) -> Option<Cell>,
) -> Table {
    let mut methods_run: BTreeMap<_, BTreeSet<String>> = BTreeMap::new();
    for row in comparison.trials {
        let methods = methods_run.entry((row.time, name_of(row))).or_default();
        methods.insert(row.method.name());
    }
    let rows = Vec::from_iter(methods_run);
    let mut table = ColumnBuilder::new(&rows)
        .column("time", |((time, _), _)| seconds(*time))
        .column(key, |((_, name), _)| text(name));
    for (method, _) in comparison.distinct_methods() {
        table = table.headed_column(method, method.to_owned(), |((time, name), methods)| {
            let summary = comparison.summary(method, *time);
            optional(summary.filter(|_| methods.contains(method)), |summary| {
                cell(summary, name).unwrap_or_else(unknown)
            })
        });
    }
    table.finish("", "A dash marks what was not run.")
}

pub fn projects(comparison: &MethodComparison<'_>) -> Table {
    let top1 = |summary: &RankSummary, name: &str| Some(percent(summary.projects.get(name)?.top1));
    Table {
        title: format!("Top-1 on each project ({})", comparison.metric.name()),
        ..by_name(
            comparison,
            "project",
            |row| row.project_name().to_owned(),
            top1,
        )
    }
}

pub fn targets(comparison: &MethodComparison<'_>) -> Table {
    let median = |summary: &RankSummary, name: &str| match summary.targets.get(name)? {
        // An empty cell means "not run" here, so even CSV spells out a miss.
        median if median.is_infinite() => Some(plain("miss")),
        median => Some(plain(median)),
    };
    Table {
        title: format!("Median rank on each target ({})", comparison.metric.name()),
        ..by_name(comparison, "target", RankingRow::case, median)
    }
}

pub fn pairs(comparison: &MethodComparison<'_>) -> Table {
    let title = format!("Pairs of methods ({})", comparison.metric.name());
    let note = "A12 above 0.5 favours A. The two-sided Mann-Whitney p pools all trials, \
                uncorrected. Wins count targets.";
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
    by_method(&comparison.methods)
        .column("augment_seconds", |summary| figure(summary.augment_seconds))
        .column("extract_seconds", |summary| figure(summary.extract_seconds))
        .column("extract_ratio", |summary| figure(summary.extract_ratio))
        .finish("Median time spent", note)
}

/// Lists every ranking. For people, the columns that tell the rows apart are joined and come first.
pub fn trials(comparison: &MethodComparison<'_>, is_csv: bool) -> Table {
    type TrialColumns<'a> = ColumnBuilder<'a, RankingRow>;
    fn ranks<'a>(table: TrialColumns<'a>, metrics: &[Metric]) -> TrialColumns<'a> {
        metrics.iter().fold(table, |table, &metric| {
            table.column(metric.name(), |row| {
                row.rank(metric).map_or_else(|| blank("?"), rank)
            })
        })
    }
    fn inputs(table: TrialColumns<'_>) -> TrialColumns<'_> {
        let figure = |value| optional(value, decimal);
        table
            .column("crashing", |row| optional(row.crashing, plain))
            .column("passing", |row| optional(row.passing, plain))
            .column("augment_seconds", |row| figure(row.augment_seconds))
            .column("extract_seconds", |row| figure(row.extract_seconds))
            .column("rng_seed", |row| optional(row.rng_seed, plain))
    }
    let error = |row: &RankingRow| text(row.error.as_deref().unwrap_or(""));
    let project = |row: &RankingRow| text(row.project.as_deref().unwrap_or(""));
    let fix = |row: &RankingRow| match (row.in_crashing_function, row.on_stack) {
        (Some(true), _) => text("crash"),
        (_, Some(true)) => text("caller"),
        (_, Some(false)) => text("off-stack"),
        (_, None) => text("unknown"),
    };
    let table = ColumnBuilder::new(comparison.trials);
    let table = if is_csv {
        let table = table
            .column("exp_name", |row| text(&row.exp_name))
            .column("target", |row| text(&row.target))
            .column("seed", |row| text(&row.seed))
            .column("repeat", |row| plain(row.repeat))
            .column("da", |row| text(row.method.da.as_deref().unwrap_or("")))
            .column("fe", |row| text(&row.method.fe))
            .column("time", |row| seconds(row.time));
        // Scripts may count columns, so those that were added later come last.
        let (first, later) = Metric::all().split_at(4);
        ranks(inputs(ranks(table, first)).column("error", error), later)
            .column("fix", fix)
            .column("project", project)
            .column("unknown", |row| {
                text(&Vec::from_iter(row.unknown.iter().map(|metric| metric.name())).join(" "))
            })
    } else {
        let table = table
            .column("time", |row| seconds(row.time))
            .column("method", |row| text(&row.method.name()))
            .column("target", |row| text(&row.case()))
            .column("repeat", |row| plain(row.repeat));
        inputs(ranks(table, Metric::all()).column("fix", fix))
            .column("project", project)
            .column("exp_name", |row| text(&row.exp_name))
            .column("error", error)
    };
    let note = "The fix lies in the function of the crash, in a caller, or off the stack.";
    table.finish("Trials", note)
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

pub(super) fn p_value(p: f64) -> String {
    match p < 0.001 {
        true => "<0.001".to_owned(),
        false => format!("{p:.3}"),
    }
}
