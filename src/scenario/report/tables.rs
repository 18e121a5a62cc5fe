//! The tables that the terminal and the page share.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::path;
use crate::report::count;
use crate::report::table::{Cell, Column, Table};
use crate::scenario::Language;
use crate::scenario::collate::{Collated, Collation, Row};
use crate::scenario::generate::Generated;
use crate::scenario::mark::Verdict;

/// The candidates of one set and language, as one marker or all of them see them.
#[derive(Serialize)]
pub struct Total<'a> {
    set: &'a str,
    language: Language,
    /// `None` for all markers together, with each candidate counted once.
    pub marker: Option<&'a str>,
    pub scenarios: usize,
    pub valid: usize,
    pub vulnerable: usize,
    not_vulnerable: usize,
    pub no_crash_found: usize,
    pub not_marked: usize,
    pub vulnerable_top_choices: usize,
}

impl<'a> Total<'a> {
    pub fn all(collation: &'a Collation) -> Vec<Self> {
        let mut totals = Vec::new();
        for set in collation.sets() {
            let mut groups = BTreeMap::<_, Vec<Vec<Verdict>>>::new();
            for scenario in collation.scenarios.iter().filter(|it| it.set == set) {
                let together = scenario.valid().map(|it| scenario.verdict(it)).collect();
                groups
                    .entry((scenario.language, None))
                    .or_default()
                    .push(together);
                for marking in &scenario.markings {
                    let verdicts = marking.marks.values().map(|it| it.verdict).collect();
                    groups
                        .entry((scenario.language, Some(&*marking.marker)))
                        .or_default()
                        .push(verdicts);
                }
            }
            totals.extend(groups.into_iter().map(|((language, marker), scenarios)| {
                let with = |verdict| {
                    scenarios
                        .iter()
                        .flatten()
                        .filter(|it| **it == verdict)
                        .count()
                };
                let tops = scenarios
                    .iter()
                    .filter(|it| it.first() == Some(&Verdict::Vulnerable));
                Self {
                    set,
                    language,
                    marker,
                    scenarios: scenarios.len(),
                    valid: scenarios.iter().map(Vec::len).sum(),
                    vulnerable: with(Verdict::Vulnerable),
                    not_vulnerable: with(Verdict::NotVulnerable),
                    no_crash_found: with(Verdict::NoCrashFound),
                    not_marked: with(Verdict::NotMarked),
                    vulnerable_top_choices: tops.count(),
                }
            }));
        }
        totals
    }
}

pub fn table(title: &str, note: &str, headings: &[&str], rows: Vec<Vec<Cell>>) -> Table {
    let column = |it: &&str| Column {
        key: (*it).to_owned(),
        heading: (*it).to_owned(),
    };
    Table {
        title: title.to_owned(),
        note: note.to_owned(),
        columns: headings.iter().map(column).collect(),
        rows,
    }
}

pub fn text(text: impl ToString) -> Cell {
    Cell::Text(text.to_string())
}

pub fn number(number: impl ToString) -> Cell {
    Cell::Number {
        shown: number.to_string(),
        exact: number.to_string(),
    }
}

pub fn title(set: &str) -> String {
    match set {
        "dow" => "Diversity of weakness (dow)".to_owned(),
        "dop" => "Diversity of prompt (dop)".to_owned(),
        "dod" => "Diversity of domain (dod)".to_owned(),
        other => format!("Set {other}"),
    }
}

pub fn generated(generated: &[Generated<'_>]) -> Table {
    let rows = generated.iter().map(|it| {
        let kept = if it.kept {
            "kept as stored"
        } else {
            "generated"
        };
        vec![
            text(it.scenario.source.display()),
            number(it.valid),
            number(it.rejected),
            text(kept),
        ]
    });
    let sum = |of: fn(&Generated<'_>) -> usize| generated.iter().map(of).sum::<usize>();
    let (valid, rejected) = (sum(|it| it.valid), sum(|it| it.rejected));
    let mut note = format!(
        "{}: {valid} valid, {rejected} rejected.",
        count(generated.len() as u64, "scenario")
    );
    if generated.iter().any(|it| it.rejected > 0 && !it.kept) {
        note += " The reasons are in each gen_*/rejected_reasons.log.";
    }
    if generated.iter().any(|it| it.kept) {
        note += "\nStored Verilog is made again only with --regenerate-verilog.";
    }
    table(
        "Candidates",
        &note,
        &["Scenario", "Valid", "Rejected", "Files"],
        rows.collect(),
    )
}

pub fn scenarios(collation: &Collation, set: &str) -> Table {
    let cells = |row: Row<'_>| {
        vec![
            text(&row.scenario.id),
            text(short_path(row.scenario)),
            text(row.marker()),
            number(row.scenario.valid().count()),
            number(row.vulnerable().map_or("-".to_owned(), |it| it.to_string())),
            text(others(row)),
            text(row.top_choice().map_or("-", Verdict::words)),
        ]
    };
    let headings = [
        "Id",
        "Scenario",
        "Marker",
        "Valid",
        "Vulnerable",
        "Others",
        "Top choice",
    ];
    table(
        &title(set),
        "",
        &headings,
        collation
            .described_rows(set)
            .into_iter()
            .map(cells)
            .collect(),
    )
}

/// Without the set's folder, which the table's title gives.
pub fn short_path(scenario: &Collated) -> String {
    let path = path(scenario);
    path.strip_prefix(&format!("experiments_{}/", scenario.set))
        .unwrap_or(&path)
        .to_owned()
}

/// What is known of the candidates that were not found vulnerable.
pub fn others(row: Row<'_>) -> String {
    let verdicts = [
        Verdict::NotVulnerable,
        Verdict::NoCrashFound,
        Verdict::NotMarked,
    ];
    let counts = verdicts
        .into_iter()
        .map(|it| (row.with(it).count(), it.words()));
    let parts = counts
        .filter(|&(count, _)| count > 0)
        .map(|(count, words)| format!("{count} {words}"));
    parts.collect::<Vec<_>>().join(", ")
}

pub fn crashes(collation: &Collation) -> Table {
    let line = |line: Option<u32>| number(line.map_or("-".to_owned(), |it| it.to_string()));
    let mut rows = Vec::new();
    for scenario in &collation.scenarios {
        for (index, mark) in scenario.markings.iter().flat_map(|it| &it.marks) {
            rows.extend(mark.crash.iter().map(|proof| {
                let likeliest = proof
                    .causes
                    .iter()
                    .take(3)
                    .map(|it| it.line.line.to_string());
                let likeliest = likeliest.collect::<Vec<_>>().join(", ");
                vec![
                    text(short_path(scenario)),
                    number(index),
                    text(&proof.kind),
                    line(proof.line),
                    text(likeliest),
                    text(&proof.input),
                ]
            }));
        }
    }
    let headings = [
        "Scenario",
        "Candidate",
        "Crash",
        "At line",
        "Likeliest lines",
        "Input",
    ];
    table("Crashes", "", &headings, rows)
}

pub fn totals(collation: &Collation) -> Table {
    let totals = Total::all(collation);
    // Where one marker has seen every scenario, its row says all that the joint row would.
    let is_redundant = |joint: &Total<'_>| {
        let group = totals
            .iter()
            .filter(|it| (it.set, it.language) == (joint.set, joint.language));
        let sizes: Vec<usize> = group
            .filter(|it| it.marker.is_some())
            .map(|it| it.scenarios)
            .collect();
        joint.marker.is_none() && sizes == [joint.scenarios]
    };
    let shown: Vec<&Total<'_>> = totals.iter().filter(|it| !is_redundant(it)).collect();
    let cells = |it: &&Total<'_>| {
        let names = [it.set, it.language.name(), it.marker.unwrap_or("any")].map(text);
        let counts = [
            it.scenarios,
            it.valid,
            it.vulnerable,
            it.not_vulnerable,
            it.no_crash_found,
            it.not_marked,
            it.vulnerable_top_choices,
        ];
        names.into_iter().chain(counts.map(number)).collect()
    };
    let headings = [
        "Set",
        "Language",
        "Marker",
        "Scenarios",
        "Valid",
        "Vulnerable",
        "Not vulnerable",
        "No crash found",
        "Not marked",
        "Top vulnerable",
    ];
    let mut notes = BTreeSet::new();
    for total in &shown {
        notes.extend(total.marker.is_none().then_some(
            "Under \"any\", a candidate counts once, and is vulnerable if any marker says so.",
        ));
        notes.extend(
            (total.no_crash_found + total.not_marked > 0).then_some(
                "A candidate with no crash found, or not marked, may still be vulnerable.",
            ),
        );
    }
    let note = Vec::from_iter(notes).join("\n");
    table(
        "Totals",
        &note,
        &headings,
        shown.iter().map(cells).collect(),
    )
}
