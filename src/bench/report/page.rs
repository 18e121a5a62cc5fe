//! Renders the HTML page that compares methods, with its tables and plots.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use super::{ComparisonFormat, TableKind, tables, winner};
use crate::bench::comparison::{MethodComparison, RankSummary};
use crate::bench::results::MethodPair;
use crate::bench::review::ReviewScores;
use crate::report::count;
use crate::report::html::plot::{
    self, RankAxis, RepeatRanks, Series, rank_in_words, time_in_words,
};
use crate::report::html::{Page, Section, counted, table, tiles};
use crate::report::table::{Cell, Table};

const STYLE: &str = include_str!("page.css");
/// The numbers of colours and of dash patterns that the style sheet defines.
const COLOURS: usize = 8;
const DASHES: usize = 3;
/// The worst rank of each shade in the table of targets.
const SHADE_LIMITS: [f64; 5] = [1.0, 5.0, 10.0, 50.0, f64::MAX];

/// A comparison, with the axes that the sections of its page share.
struct ComparisonPage<'a> {
    comparison: &'a MethodComparison<'a>,
    times: Vec<u64>,
    targets: BTreeSet<&'a str>,
    /// Each method's name and the CSS classes of its lines. The baselines come last.
    methods: Vec<(&'a str, String)>,
    axis: RankAxis,
}

pub fn render(comparison: &MethodComparison<'_>, review: Option<&ReviewScores>) -> String {
    let page = ComparisonPage::new(comparison);
    let medians = format!("Median rank on each target ({})", comparison.metric.name());
    let sections_of = |link: &'static str, kinds: &[TableKind]| {
        let build = |kind: &TableKind| kind.build(comparison, review, ComparisonFormat::Html);
        let filled = kinds
            .iter()
            .flat_map(build)
            .filter(|table| !table.rows.is_empty());
        Vec::from_iter(filled.enumerate().map(|(index, table)| Section {
            link: (index == 0).then_some(link),
            heading: table.title.clone(),
            body: page.by_time(&table),
        }))
    };
    let mut sections = sections_of("Summary", &[TableKind::Summary, TableKind::Levels]);
    sections.extend(sections_of(
        "Projects",
        &[TableKind::Means, TableKind::Projects],
    ));
    sections.extend(sections_of("Off-stack", &[TableKind::OffStack]));
    sections.extend([
        Section::new("Targets", medians, page.matrix()),
        Section::new("Time", "Rank against time", page.against_time()),
        Section::new("Repeats", "Spread over repeats", page.spread()),
    ]);
    let statistics = [TableKind::Metrics, TableKind::Time, TableKind::Pairs];
    sections.extend(sections_of(
        "Review",
        &[TableKind::Review, TableKind::Agreement],
    ));
    sections.extend(sections_of("Statistics", &statistics));
    sections.extend(page.failures());
    let all = count(comparison.trials.len() as u64, "ranking");
    let trials =
        html! { details { summary { "All " (all) } (table(&tables::trials(comparison, false))) } };
    sections.push(Section::new("Trials", "Trials", trials));
    page.render(sections)
}

/// Renders a page of nothing but `tables`.
pub fn render_tables(
    comparison: &MethodComparison<'_>,
    tables: impl Iterator<Item = Table>,
) -> String {
    let section = |chosen: Table| Section::unlinked(&chosen.title, table(&chosen));
    ComparisonPage::new(comparison).render(tables.map(section).collect())
}

impl<'a> ComparisonPage<'a> {
    fn new(comparison: &'a MethodComparison<'a>) -> Self {
        let summaries = || comparison.methods.iter();
        let times: BTreeSet<_> = summaries().map(|summary| summary.time).collect();
        let targets = summaries().flat_map(|summary| summary.targets.keys());
        let ranks = summaries().flat_map(|summary| summary.ranks.values().flatten());
        let methods = comparison.distinct_methods();
        // The colour stands for the extraction, and the dashes for the augmentation.
        let with_class = |&(name, method): &(&'a str, &MethodPair)| {
            let colour = distinct_index(methods.iter().map(|(_, other)| &other.fe), &method.fe);
            let dash = distinct_index(methods.iter().map(|(_, other)| &other.da), &method.da);
            let class = format!("series colour{} dash{}", colour % COLOURS, dash % DASHES);
            (name, class)
        };
        Self {
            comparison,
            times: times.into_iter().collect(),
            targets: targets.map(String::as_str).collect(),
            methods: methods.iter().map(with_class).collect(),
            axis: RankAxis::covering(ranks.copied()),
        }
    }

    fn render(&self, sections: Vec<Section>) -> String {
        let trials = self.comparison.trials;
        let mut names: BTreeSet<_> = trials.iter().map(|row| row.exp_name.as_str()).collect();
        names.remove("");
        let repeats: BTreeSet<_> = trials.iter().map(|row| row.repeat).collect();
        let figures = [
            ("target", self.targets.len()),
            ("method", self.methods.len()),
            ("time", self.times.len()),
            ("repeat", repeats.len()),
            ("ranking", trials.len()),
        ];
        let page = Page {
            title: match Vec::from_iter(names)[..] {
                [name] => format!("Methods compared: {name}"),
                _ => "Methods compared".to_owned(),
            },
            lead: html! {
                p { "How early each method lists a bug's known root cause. Rank 1 is best." }
                (tiles(&figures.map(|(noun, number)| counted(number as u64, noun))))
                @if !self.comparison.pairs.is_empty() { (self.views(|time| self.winner(time))) }
            },
            warnings: self.comparison.warnings.to_vec(),
            style: STYLE,
            sections,
        };
        page.render()
    }

    fn winner(&self, time: u64) -> Markup {
        html! {
            @if let Some((finding, grounds)) = winner::describe(self.comparison, time) {
                p.card.winner { strong { (finding) } " " (grounds) }
            }
        }
    }

    /// Returns the summaries of `method` that have a rank to plot.
    fn summaries(&self, method: &str) -> impl Iterator<Item = &'a RankSummary> {
        (self.comparison.methods.iter())
            .filter(move |summary| summary.method == method && summary.trials > 0)
    }

    /// Renders a view for each augmentation time. The page's script shows one at a time.
    fn views(&self, view: impl Fn(u64) -> Markup) -> Markup {
        html! {
            div.views { @for &time in &self.times { div data-view=(time_in_words(time)) { (view(time)) } } }
        }
    }

    /// Renders a table. If its first column holds several times, each time gets a view of its own.
    fn by_time(&self, whole: &Table) -> Markup {
        if self.times.len() == 1 || whole.columns[0].key != "time" {
            return table(whole);
        }
        self.views(|time| {
            let is_now = |cell: &Cell| matches!(cell, Cell::Number { exact, .. } if *exact == time.to_string());
            let rows = whole.rows.iter().filter(|row| is_now(&row[0]));
            table(&Table {
                title: String::new(),
                note: whole.note.clone(),
                columns: whole.columns[1..].to_vec(),
                rows: rows.map(|row| row[1..].to_vec()).collect(),
            })
        })
    }

    /// Renders the median rank of each method on each target, shaded by `SHADE_LIMITS`.
    fn matrix(&self) -> Markup {
        let cell = |rank: Option<f64>| {
            let Some(rank) = rank else {
                return html! { td.number.muted data-sort="" { "–" } };
            };
            if rank.is_nan() {
                return html! { td.number.muted data-sort="" { "?" } };
            }
            let grade = SHADE_LIMITS.partition_point(|&worst| worst < rank);
            let order = rank.is_infinite().then_some("Infinity");
            html! { td class={ "number grade" (grade) } data-sort=[order] { (rank_in_words(rank)) } }
        };
        let unknown: BTreeSet<_> = (self.comparison.trials.iter())
            .filter(|row| row.rank(self.comparison.metric).is_none())
            .map(|row| (row.time, row.method.name(), row.case()))
            .collect();
        let median = |summary: &RankSummary, target: &str| {
            let trial = (summary.time, summary.method.clone(), target.to_owned());
            let median = summary.targets.get(target).copied();
            median.or(unknown.contains(&trial).then_some(f64::NAN))
        };
        let view = |time| {
            let columns: Vec<_> = (self.methods.iter())
                .filter_map(|(name, _)| self.comparison.summary(name, time))
                .collect();
            html! {
                div.scroll { table.sortable.matrix {
                    thead { tr {
                        th scope="col" { "target" }
                        @for summary in &columns {
                            th.number scope="col" {
                                @if let Some(da) = &summary.stages.da { small { (da) "+" } }
                                (summary.stages.fe)
                            }
                        }
                    } }
                    tbody { @for &target in &self.targets { tr {
                        th scope="row" { (target) }
                        @for summary in &columns { (cell(median(summary, target))) }
                    } } }
                    tfoot { tr {
                        th scope="row" { "all trials" }
                        @for summary in &columns { (cell(Some(summary.median))) }
                    } }
                } }
            }
        };
        html! {
            (self.views(view))
            p.note.grades {
                @for (grade, name) in ["1", "to 5", "to 10", "to 50", "later"].iter().enumerate() {
                    span class={ "grade" (grade) } { (name) }
                }
                " A heading sorts by its column. A dash marks what was not run."
            }
        }
    }

    /// Returns the line of one method's median ranks on one target, over time.
    fn series(&self, name: &str, class: &str, method: &str, target: &str) -> Series {
        let point = |summary: &RankSummary| Some((summary.time, *summary.targets.get(target)?));
        Series {
            name: name.to_owned(),
            class: class.to_owned(),
            points: self.summaries(method).filter_map(point).collect(),
            intervals: Vec::new(),
            shift: 0.0,
        }
    }

    /// Plots rank against augmentation time, in a panel for each method and for each target.
    fn against_time(&self) -> Markup {
        let panel = |title: &str, mut series: Vec<Series>| {
            series.retain(|series| !series.points.is_empty());
            let plot = plot::rank_against_time(title, self.axis, &self.times, &series);
            html! { figure.card { figcaption { (title) } (plot) } }
        };
        let method_panel = |(method, class): &(&str, String)| {
            let targets = self.targets.iter();
            let faint = targets.map(|target| self.series(target, "faint", method, target));
            let medians = (self.summaries(method)).map(|summary| (summary.time, summary.median));
            let intervals = self.summaries(method).map(|summary| summary.interval);
            let pooled = Series {
                name: "median of all trials".to_owned(),
                class: format!("{class} pooled"),
                points: medians.collect(),
                intervals: intervals.collect(),
                shift: 0.0,
            };
            panel(method, faint.chain([pooled]).collect())
        };
        let target_panel = |target: &str| {
            // Lines are offset by up to 2 pixels each, 10 in all, so that equal ranks stay visible.
            let step = (10.0 / self.methods.len() as f64).min(2.0);
            let middle = (self.methods.len() - 1) as f64 / 2.0;
            let series = (self.methods.iter().enumerate()).map(|(index, (method, class))| Series {
                shift: ((index as f64 - middle) * step).round(),
                ..self.series(method, class, method, target)
            });
            panel(target, series.collect())
        };
        html! {
            p.note {
                "Time is that of the augmentation. The bold line is the median of all trials, \
                 with its 95% interval; each faint line is one target."
                @if self.times.len() == 1 { " Only one time was run; list more under " code { "time" } "." }
            }
            div.panels { @for method in &self.methods { (method_panel(method)) } }
            details {
                summary { "The methods on each target" }
                ul.legend { @for (method, class) in &self.methods { li {
                    svg.plot height="10" { g class=(class) { line x2="100%" y1="5" y2="5" {} } }
                    (method)
                } } }
                div.panels { @for target in &self.targets { (target_panel(target)) } }
            }
        }
    }

    /// Plots the ranks of the single repeats, in a panel for each target.
    fn spread(&self) -> Markup {
        let mut samples =
            (self.comparison.methods.iter()).flat_map(|summary| summary.ranks.values());
        let has_no_repeats = samples.all(|ranks| ranks.len() == 1);
        let panel = |time: u64, target: &str| {
            let rows = self.methods.iter().filter_map(|(name, class)| {
                let summary = self.comparison.summary(name, time)?;
                let mut ranks = summary.ranks.get(target)?.clone();
                ranks.sort_by(f64::total_cmp);
                Some(RepeatRanks {
                    name,
                    class,
                    ranks,
                    median: summary.targets[target],
                })
            });
            let rows: Vec<_> = rows.collect();
            html! {
                @if !rows.is_empty() {
                    figure.card { figcaption { (target) } (plot::spread(self.axis, &rows)) }
                }
            }
        };
        html! {
            p.note {
                "A dot is a rank, and grows with the repeats that gave it; the stroke is their median."
                @if has_no_repeats {
                    " Each trial was run once; raise " code { "repeat" } " to see a spread."
                }
            }
            (self.views(|time| html! {
                div.panels.wide { @for target in &self.targets { (panel(time, target)) } }
            }))
        }
    }

    fn failures(&self) -> Option<Section> {
        let mut failures: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for row in self.comparison.trials {
            if let Some(error) = &row.error {
                let (method, case) = (row.method.name(), row.case());
                let name = format!("{method} on {case}, repeat {}, {} s", row.repeat, row.time);
                failures.entry(error).or_default().push(name);
            }
        }
        let body = html! {
            @for (error, trials) in &failures {
                details.card {
                    summary {
                        span.badge.bad { (count(trials.len() as u64, "trial")) }
                        " " (error.lines().next().unwrap_or_default())
                    }
                    @if error.contains('\n') { pre { (error) } }
                    ul { @for name in trials { li { (name) } } }
                }
            }
        };
        (!failures.is_empty()).then(|| Section::new("Failures", "Failed trials", body))
    }
}

/// Returns the number of distinct values before the first that equals `wanted`.
fn distinct_index<T: Ord>(values: impl Iterator<Item = T>, wanted: T) -> usize {
    let before: BTreeSet<_> = values.take_while(|value| *value != wanted).collect();
    before.len()
}
