//! The tables that sum up the ranks of several methods on many bugs.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::measurement::{CAUSAL, Measurement, STACK};
use super::selection::{BugIdentity, BugSet};
use crate::bench::comparison::{RankShares, median};
use crate::bench::report::cells::{self, ColumnBuilder, percent, plain, text};
use crate::methods::rank::{FixPlace, Metrics};
use crate::report::table::{Cell, Table};
use crate::report::{CONFIDENT, count};

/// A heading, and the share that stands under it.
type ShareColumn = (&'static str, fn(RankShares) -> f64);
const SHARES: [ShareColumn; 3] = [
    ("top-1", |shares| shares.top1),
    ("top-5", |shares| shares.top5),
    ("top-10", |shares| shares.top10),
];

/// The facts by which bugs are grouped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BugFacts {
    #[serde(flatten)]
    pub identity: BugIdentity,
    /// The crash's kind and the place of the fix are unknown if the crash could not be confirmed.
    pub kind: Option<String>,
    pub fix: Option<FixPlace>,
}

impl BugFacts {
    pub fn new(measurement: &Measurement) -> Self {
        Self {
            identity: measurement.bug.clone(),
            kind: measurement.kind.clone(),
            fix: (measurement.methods.get(STACK)).map(|stack| FixPlace::new(&stack.metrics)),
        }
    }
}

/// A bug with its rank by each method that was tried on it. A failure is a miss, which is `None`.
pub struct BugRanks {
    pub facts: BugFacts,
    pub ranks: BTreeMap<String, Option<usize>>,
}

/// The ranks of some methods on some bugs.
pub struct RankSheet {
    /// The methods, in the order of the tables' rows.
    pub methods: Vec<String>,
    pub bugs: Vec<BugRanks>,
}

fn shares(bugs: &[&BugRanks], method: &str) -> RankShares {
    let ranks = bugs
        .iter()
        .map(|bug| as_number(bug.ranks.get(method).copied().flatten()));
    RankShares::of(&Vec::from_iter(ranks))
}

fn as_number(rank: Option<usize>) -> f64 {
    rank.map_or(f64::INFINITY, |rank| rank as f64)
}

fn group_by<'a>(
    bugs: impl IntoIterator<Item = &'a BugRanks>,
    key: impl Fn(&BugFacts) -> &str,
) -> Vec<(String, Vec<&'a BugRanks>)> {
    let mut groups: BTreeMap<String, Vec<_>> = BTreeMap::new();
    for bug in bugs {
        let group = groups.entry(key(&bug.facts).to_owned()).or_default();
        group.push(bug);
    }
    groups.into_iter().collect()
}

fn project(facts: &BugFacts) -> &str {
    &facts.identity.project
}

fn set(facts: &BugFacts) -> &str {
    match (facts.identity.set, facts.identity.held_out) {
        (BugSet::Working, false) => "working",
        (BugSet::Working, true) => "working, held out",
        (BugSet::Bundled, false) => "bundled",
        (BugSet::Bundled, true) => "bundled, held out",
    }
}

fn kind(facts: &BugFacts) -> &str {
    facts.kind.as_deref().unwrap_or("not confirmed")
}

fn rank_cell(rank: Option<usize>) -> Cell {
    cells::rank(as_number(rank))
}

impl RankSheet {
    /// Takes each method's rank by one `metric` from measurements.
    fn new(measurements: &[&Measurement], metric: fn(Metrics) -> Option<usize>) -> Self {
        let mut seen = BTreeSet::new();
        let methods = (measurements.iter()).flat_map(|measured| &measured.settings.extractions);
        let ranks = |measured: &&Measurement| BugRanks {
            facts: BugFacts::new(measured),
            ranks: (measured.settings.extractions.iter())
                .map(|method| (method.clone(), metric(measured.metrics(method))))
                .collect(),
        };
        Self {
            methods: methods.filter(|&name| seen.insert(name)).cloned().collect(),
            bugs: measurements.iter().map(ranks).collect(),
        }
    }

    /// Returns the main tables. Those with a row for each group of bugs show only `leading` methods.
    pub fn tables(&self, leading: &[&str]) -> Vec<Table> {
        let by_fix = |title, is_chosen: fn(FixPlace) -> bool| {
            self.by_method(title, |facts| facts.fix.is_some_and(is_chosen))
        };
        let mut tables = vec![
            self.by_method("All bugs", |_| true),
            by_fix("The fix is outside the crashing function", |fix| {
                !fix.in_crashing_function
            }),
            by_fix("The fix is off the stack", |fix| !fix.on_stack),
            self.by_group("set", set, leading),
            self.by_group("project", project, leading),
            self.by_group("kind", kind, leading),
        ];
        tables.retain(|table| table.rows.len() > 1);
        tables
    }

    /// Compares the methods on the chosen bugs, over bugs and as means over projects.
    pub fn by_method(&self, title: &str, is_chosen: impl Fn(&BugFacts) -> bool) -> Table {
        let chosen = Vec::from_iter(self.bugs.iter().filter(|bug| is_chosen(&bug.facts)));
        let mut rows = Vec::new();
        for method in &self.methods {
            let tried = chosen.iter().filter(|bug| bug.ranks.contains_key(method));
            let tried = Vec::from_iter(tried.copied());
            if !tried.is_empty() {
                rows.push((method, group_by(tried.iter().copied(), project), tried));
            }
        }
        let mut table = ColumnBuilder::new(&rows)
            .column("method", |(method, ..)| text(method))
            .column("bugs", |(.., bugs)| plain(bugs.len()));
        for (heading, share) in SHARES {
            table = table.column(heading, |(method, _, bugs)| {
                percent(share(shares(bugs, method)))
            });
        }
        table = table.column("projects", |(_, projects, _)| plain(projects.len()));
        for (heading, share) in SHARES {
            table = table.column(&format!("mean {heading}"), |(method, projects, _)| {
                let each = projects.iter().map(|(_, bugs)| shares(bugs, method));
                percent(share(RankShares::mean(each)))
            });
        }
        table.finish(
            title,
            "The means are over projects. A failure counts as a miss.",
        )
    }

    fn by_group(&self, name: &str, key: fn(&BugFacts) -> &str, methods: &[&str]) -> Table {
        let groups = group_by(&self.bugs, key);
        let mut table = ColumnBuilder::new(&groups)
            .column(name, |(group, _)| text(group))
            .column("bugs", |(_, bugs)| plain(bugs.len()));
        for method in methods {
            for (heading, share) in SHARES {
                table = table.column(&format!("{method} {heading}"), |(_, bugs)| {
                    percent(share(shares(bugs, method)))
                });
            }
        }
        table.finish(format!("Each {name}"), "A failure counts as a miss.")
    }

    pub fn by_bug(&self) -> Table {
        let place = |fix: FixPlace| match fix {
            _ if fix.in_crashing_function => "crashing function",
            _ if fix.on_stack => "on the stack",
            _ => "off the stack",
        };
        let mut table = ColumnBuilder::new(&self.bugs)
            .column("bug", |bug| text(&bug.facts.identity.id))
            .column("set", |bug| text(set(&bug.facts)))
            .column("kind", |bug| text(kind(&bug.facts)))
            .column("fix", |bug| text(bug.facts.fix.map_or("unknown", place)));
        for method in &self.methods {
            table = table.column(method, |bug| {
                cells::optional(bug.ranks.get(method).copied(), rank_cell)
            });
        }
        table.finish("Each bug", "A dash marks what was not run.")
    }
}

/// Returns the tables of some measurements, with one of every bug if `each_bug` is set.
pub fn measured_tables(measurements: &[&Measurement], each_bug: bool) -> Vec<Table> {
    let sheet = |metric: fn(Metrics) -> Option<usize>| RankSheet::new(measurements, metric);
    let lines = sheet(|metrics| metrics.loc_uniq);
    let estimate = |measured: &&Measurement| {
        Some((
            measured.confidence?,
            measured.metrics(CAUSAL).loc_uniq == Some(1),
        ))
    };
    let mut tables = lines.tables(&[CAUSAL, STACK]);
    tables.extend([
        sheet(|metrics| metrics.loc_near.flatten()).by_method("Within three lines", |_| true),
        sheet(|metrics| metrics.function_rank).by_method("The function's rank", |_| true),
        diagnosis_table(measurements),
        calibration_table(&Vec::from_iter(measurements.iter().filter_map(estimate))),
        costs(measurements),
    ]);
    tables.extend(each_bug.then(|| lines.by_bug()));
    tables.extend(Some(failures(measurements)).filter(|table| !table.rows.is_empty()));
    tables
}

/// Lists the settings with which bugs were measured, and what they took.
fn costs(measurements: &[&Measurement]) -> Table {
    /// An analysis that took this share of its time limit has probably been cut short by it.
    const LATE_SHARE: f64 = 0.75;
    let mut by_flags: BTreeMap<String, Vec<&Measurement>> = BTreeMap::new();
    for measured in measurements {
        let group = by_flags.entry(measured.settings.describe()).or_default();
        group.push(measured);
    }
    let median = |bugs: &[&Measurement], figure: fn(&Measurement) -> f64| {
        let figures = bugs.iter().map(|measured| figure(measured));
        median(figures.collect()).unwrap_or(f64::NAN)
    };
    let is_late = |measured: &&&Measurement| {
        let causal = measured.methods.get(CAUSAL);
        causal.is_some_and(|causal| causal.seconds >= LATE_SHARE * measured.settings.seconds)
    };
    ColumnBuilder::new(&Vec::from_iter(by_flags))
        .column("flags", |(flags, _)| text(flags))
        .column("bugs", |(_, bugs)| plain(bugs.len()))
        .column("median runs", |(_, bugs)| {
            plain(median(bugs, |bug| bug.usage.executions as f64))
        })
        .column("median_seconds", |(_, bugs)| {
            cells::decimal(median(bugs, |bug| bug.usage.seconds))
        })
        .column("total_seconds", |(_, bugs)| {
            plain(
                bugs.iter()
                    .map(|bug| bug.usage.seconds)
                    .sum::<f64>()
                    .round(),
            )
        })
        .column("CPU_seconds", |(_, bugs)| {
            plain(
                bugs.iter()
                    .map(|bug| bug.usage.cpu_seconds)
                    .sum::<f64>()
                    .round(),
            )
        })
        .column("near the time limit", |(_, bugs)| {
            plain(bugs.iter().filter(is_late).count())
        })
        .finish(
            "Cost",
            "The seconds are of all methods together, without the builds.",
        )
}

fn failures(measurements: &[&Measurement]) -> Table {
    let mut rows = Vec::new();
    for measured in measurements {
        let errors = (measured.errors.iter()).filter_map(|error| error.lines().next());
        rows.extend(errors.map(|error| (&measured.bug.id, error)));
    }
    let note = format!(
        "`train measure --retry` tries the bugs of {} again.",
        count(rows.len(), "failure")
    );
    ColumnBuilder::new(&rows)
        .column("bug", |(id, _)| text(id))
        .column("error", |(_, error)| text(error))
        .finish("Failures", &note)
}

/// Compares estimates of the chance that a first line is right, each with whether it was.
pub fn calibration_table(estimates: &[(f64, bool)]) -> Table {
    const BANDS: [(&str, f64, f64); 5] = [
        ("under 20%", 0.0, 0.2),
        ("20% to 40%", 0.2, 0.4),
        ("40% to 60%", 0.4, 0.6),
        ("60% to 80%", 0.6, CONFIDENT),
        ("80% or more", CONFIDENT, f64::INFINITY),
    ];
    let band = |(name, low, high): (&'static str, f64, f64)| {
        let inside = estimates
            .iter()
            .filter(|(chance, _)| (low..high).contains(chance));
        Some((name, Vec::from_iter(inside))).filter(|(_, inside)| !inside.is_empty())
    };
    let mean = |all: &[&(f64, bool)], value: fn(&(f64, bool)) -> f64| {
        percent(all.iter().copied().map(value).sum::<f64>() / all.len() as f64)
    };
    ColumnBuilder::new(&Vec::from_iter(BANDS.into_iter().filter_map(band)))
        .column("confidence", |(name, _)| text(name))
        .column("bugs", |(_, inside)| plain(inside.len()))
        .column("mean confidence", |(_, inside)| {
            mean(inside, |estimate| estimate.0)
        })
        .column("first line right", |(_, inside)| {
            mean(inside, |estimate| f64::from(estimate.1))
        })
        .finish("Confidence", "A report calls itself confident from 80%.")
}

/// Counts the crashes by the kind of their diagnosis.
fn diagnosis_table(measurements: &[&Measurement]) -> Table {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for measured in measurements {
        let kind = measured
            .diagnosis
            .as_ref()
            .map(|diagnosis| serde_json::json!(diagnosis.kind));
        let name = kind
            .as_ref()
            .and_then(|kind| kind.as_str())
            .unwrap_or("none");
        *counts.entry(name.to_owned()).or_default() += 1;
    }
    ColumnBuilder::new(&Vec::from_iter(counts))
        .column("diagnosis", |(name, _)| text(name))
        .column("bugs", |&(_, bugs)| plain(bugs))
        .finish("Diagnoses", "")
}
