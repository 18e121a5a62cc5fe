//! The page that compares methods.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use crate::bench::comparison::{Comparison, Summary};
use crate::bench::results::Method;
use crate::report::count;
use crate::report::html::plot::{self, RankAxis, RepeatRanks, Series, rank_in_words};
use crate::report::html::{Page, Section, counted, table, tiles};
use crate::report::table::{Cell, Table};

const STYLE: &str = include_str!("page.css");
/// How many of each the style has.
const COLOURS: usize = 8;
const DASHES: usize = 3;
/// The worst rank of each shade in the table of targets.
const GRADES: [f64; 5] = [1.0, 5.0, 10.0, 50.0, f64::MAX];

/// The tables that the page shares with the other formats.
pub struct Tables {
    pub summary: Table,
    /// Empty if nothing was reviewed.
    pub review: Vec<Table>,
    pub statistics: Vec<Table>,
    pub trials: Table,
}

struct Experiment<'a> {
    comparison: &'a Comparison<'a>,
    times: Vec<u64>,
    targets: BTreeSet<&'a str>,
    /// By name, with its classes. The baselines come last.
    methods: Vec<(&'a str, String)>,
    axis: RankAxis,
}

pub fn render(comparison: &Comparison<'_>, tables: &Tables) -> String {
    let it = Experiment::of(comparison);
    let metric = comparison.metric.name();
    let mut sections = vec![
        Section::new(
            "Summary",
            &tables.summary.title,
            it.by_time(&tables.summary),
        ),
        Section::new(
            "Targets",
            format!("Median rank on each target ({metric})"),
            it.matrix(),
        ),
        Section::new("Time", "Rank against time", it.against_time()),
        Section::new("Repeats", "Spread over repeats", it.spread()),
    ];
    for (link, group) in [
        ("Review", &tables.review),
        ("Statistics", &tables.statistics),
    ] {
        let filled = group.iter().filter(|table| !table.rows.is_empty());
        sections.extend(filled.enumerate().map(|(index, table)| Section {
            link: (index == 0).then_some(link),
            heading: table.title.clone(),
            body: it.by_time(table),
        }));
    }
    sections.extend(it.failures());
    let all = count(comparison.trials.len() as u64, "ranking");
    let trials = html! { details { summary { "All " (all) } (table(&tables.trials)) } };
    sections.push(Section::new("Trials", "Trials", trials));
    it.page(sections)
}

/// A page of nothing but `tables`.
pub fn render_tables(comparison: &Comparison<'_>, tables: &[Table]) -> String {
    let section = |it: &Table| Section::unlinked(&it.title, table(it));
    Experiment::of(comparison).page(tables.iter().map(section).collect())
}

impl<'a> Experiment<'a> {
    fn of(comparison: &'a Comparison<'a>) -> Self {
        let summaries = || comparison.methods.iter();
        let times: BTreeSet<_> = summaries().map(|it| it.time).collect();
        let methods: BTreeSet<_> = summaries()
            .map(|it| (it.stages.da.is_none(), it.method.as_str(), &it.stages))
            .collect();
        let stages: Vec<&Method> = methods.iter().map(|it| it.2).collect();
        let class = |method: &Method| {
            let colour = number_among(stages.iter().map(|it| &it.fe), &method.fe) % COLOURS;
            let dash = number_among(stages.iter().map(|it| &it.da), &method.da) % DASHES;
            format!("series colour{colour} dash{dash}")
        };
        Self {
            comparison,
            times: times.into_iter().collect(),
            targets: summaries()
                .flat_map(|it| it.targets.keys().map(String::as_str))
                .collect(),
            methods: methods.iter().map(|it| (it.1, class(it.2))).collect(),
            axis: RankAxis::covering(comparison.trials.iter().map(|it| comparison.metric.of(it))),
        }
    }

    fn page(&self, sections: Vec<Section>) -> String {
        let trials = self.comparison.trials;
        let names: BTreeSet<_> = trials.iter().map(|it| it.exp_name.as_str()).collect();
        let names: Vec<_> = names.into_iter().filter(|it| !it.is_empty()).collect();
        let repeats: BTreeSet<_> = trials.iter().map(|it| it.repeat).collect();
        let figures = [
            ("target", self.targets.len()),
            ("method", self.methods.len()),
            ("time", self.times.len()),
            ("repeat", repeats.len()),
            ("ranking", trials.len()),
        ];
        let page = Page {
            title: match names[..] {
                [name] => format!("Methods compared: {name}"),
                _ => "Methods compared".to_owned(),
            },
            lead: html! {
                p { "How early each method lists a bug's known root cause. Rank 1 is best." }
                (tiles(&figures.map(|(noun, number)| counted(number as u64, noun))))
            },
            warnings: self.comparison.warnings.to_vec(),
            style: STYLE,
            sections,
        };
        page.render()
    }

    fn summaries(&self, method: &str) -> impl Iterator<Item = &'a Summary> {
        (self.comparison.methods.iter()).filter(move |it| it.method == method)
    }

    fn summary(&self, method: &str, time: u64) -> Option<&'a Summary> {
        self.summaries(method).find(|it| it.time == time)
    }

    fn views(&self, view: impl Fn(u64) -> Markup) -> Markup {
        html! {
            div.views { @for &time in &self.times { div data-view={ (time) " s" } { (view(time)) } } }
        }
    }

    /// A table that starts with a column of times becomes a view for each.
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

    fn matrix(&self) -> Markup {
        let cell = |rank: Option<f64>| {
            let Some(rank) = rank else {
                return html! { td.number.muted data-sort="" { "–" } };
            };
            let grade = GRADES.partition_point(|&worst| worst < rank);
            let order = rank.is_infinite().then_some("Infinity");
            html! { td class={ "number grade" (grade) } data-sort=[order] { (rank_in_words(rank)) } }
        };
        let view = |time| {
            let methods = self.methods.iter();
            let columns: Vec<_> = methods.filter_map(|it| self.summary(it.0, time)).collect();
            html! {
                div.scroll { table.sortable.matrix {
                    thead { tr {
                        th scope="col" { "target" }
                        @for it in &columns {
                            th.number scope="col" {
                                @if let Some(da) = &it.stages.da { small { (da) "+" } }
                                (it.stages.fe)
                            }
                        }
                    } }
                    tbody { @for &target in &self.targets { tr {
                        th scope="row" { (target) }
                        @for it in &columns { (cell(it.targets.get(target).copied())) }
                    } } }
                    tfoot { tr {
                        th scope="row" { "all trials" }
                        @for it in &columns { (cell(Some(it.median))) }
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

    fn series(&self, name: &str, class: &str, method: &str, target: &str) -> Series {
        let points = self.summaries(method);
        let points = points.filter_map(|it| Some((it.time, *it.targets.get(target)?)));
        Series {
            name: name.to_owned(),
            class: class.to_owned(),
            points: points.collect(),
            intervals: Vec::new(),
            shift: 0.0,
        }
    }

    fn against_time(&self) -> Markup {
        let panel = |title: &str, mut series: Vec<Series>| {
            series.retain(|it| !it.points.is_empty());
            let plot = plot::rank_against_time(title, self.axis, &self.times, &series);
            html! { figure.card { figcaption { (title) } (plot) } }
        };
        let of_method = |(method, class): &(&str, String)| {
            let targets = self.targets.iter();
            let faint = targets.map(|target| self.series(target, "faint", method, target));
            let pooled = Series {
                name: "median of all trials".to_owned(),
                class: format!("{class} pooled"),
                points: (self.summaries(method).map(|it| (it.time, it.median))).collect(),
                intervals: self.summaries(method).map(|it| it.interval).collect(),
                shift: 0.0,
            };
            panel(method, faint.chain([pooled]).collect())
        };
        let of_target = |target: &str| {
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
            div.panels { @for method in &self.methods { (of_method(method)) } }
            details {
                summary { "The methods on each target" }
                ul.legend { @for (method, class) in &self.methods { li {
                    svg.plot height="10" { g class=(class) { line x2="100%" y1="5" y2="5" {} } }
                    (method)
                } } }
                div.panels { @for target in &self.targets { (of_target(target)) } }
            }
        }
    }

    fn spread(&self) -> Markup {
        let mut ranks: BTreeMap<_, Vec<f64>> = BTreeMap::new();
        for row in self.comparison.trials {
            let key = (row.time, row.case(), row.method.name());
            ranks
                .entry(key)
                .or_default()
                .push(self.comparison.metric.of(row));
        }
        ranks.values_mut().for_each(|it| it.sort_by(f64::total_cmp));
        let panel = |time: u64, target: &str| {
            let rows = self.methods.iter().filter_map(|(name, class)| {
                Some(RepeatRanks {
                    name,
                    class,
                    ranks: ranks
                        .get(&(time, target.to_owned(), (*name).to_owned()))?
                        .clone(),
                    median: *self.summary(name, time)?.targets.get(target)?,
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
                @if ranks.values().all(|it| it.len() == 1) {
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

/// How many distinct values come before the first that equals `wanted`.
fn number_among<T: Ord>(values: impl Iterator<Item = T>, wanted: T) -> usize {
    let before: BTreeSet<_> = values.take_while(|it| *it != wanted).collect();
    before.len()
}
