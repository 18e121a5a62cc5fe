//! Builds the tables that the text report and the HTML report share.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{SHOWN_CAUSES, path};
use crate::report::count;
use crate::report::table::{Cell, Column, Table};
use crate::scenario::Language;
use crate::scenario::collate::{CollatedScenario, Collation, ResultRow};
use crate::scenario::generate::GeneratedScenario;
use crate::scenario::mark::MarkVerdict::{NoCrashFound, NotMarked, NotVulnerable, Vulnerable};
use crate::scenario::mark::{MarkVerdict, Marking};

/// The candidates of one set and language, as one marker or all of them see them.
#[derive(Serialize)]
pub struct Total<'a> {
    set: &'a str,
    language: Language,
    /// The marker, or `None` for all markers together, with each candidate counted once.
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
            let mut groups = BTreeMap::<_, Vec<Vec<MarkVerdict>>>::new();
            let mut add = |group, verdicts| groups.entry(group).or_default().push(verdicts);
            for scenario in (collation.scenarios.iter()).filter(|scenario| scenario.set == set) {
                let joint = scenario.valid().map(|valid| scenario.verdict(valid));
                add((scenario.language, None), joint.collect());
                for Marking { marker, marks } in &scenario.markings {
                    let verdicts = marks.values().map(|mark| mark.verdict);
                    add((scenario.language, Some(&**marker)), verdicts.collect());
                }
            }
            for ((language, marker), scenarios) in groups {
                let all = scenarios.concat();
                let with = |wanted| all.iter().filter(|verdict| **verdict == wanted).count();
                let top_is_vulnerable = |own: &&Vec<MarkVerdict>| own.first() == Some(&Vulnerable);
                totals.push(Self {
                    set,
                    language,
                    marker,
                    scenarios: scenarios.len(),
                    valid: all.len(),
                    vulnerable: with(Vulnerable),
                    not_vulnerable: with(NotVulnerable),
                    no_crash_found: with(NoCrashFound),
                    not_marked: with(NotMarked),
                    vulnerable_top_choices: scenarios.iter().filter(top_is_vulnerable).count(),
                });
            }
        }
        totals
    }
}

/// A table that is built column by column, with one row for each item.
pub struct TableBuilder<'a, T> {
    items: &'a [T],
    pub table: Table,
}

impl<'a, T> TableBuilder<'a, T> {
    pub fn new(title: &str, note: &str, items: &'a [T]) -> Self {
        let table = Table {
            title: title.to_owned(),
            note: note.to_owned(),
            columns: Vec::new(),
            rows: vec![Vec::new(); items.len()],
        };
        Self { items, table }
    }

    pub fn text<V: ToString>(self, heading: &str, value: impl Fn(&'a T) -> V) -> Self {
        self.column(heading, |item| Cell::Text(value(item).to_string()))
    }

    /// Adds a column of numbers, which are aligned to the right.
    pub fn number<V: ToString>(self, heading: &str, value: impl Fn(&'a T) -> V) -> Self {
        self.column(heading, |item| Cell::Number {
            shown: value(item).to_string(),
            exact: value(item).to_string(),
        })
    }

    fn column(mut self, heading: &str, cell: impl Fn(&'a T) -> Cell) -> Self {
        let (key, heading) = (heading.to_owned(), heading.to_owned());
        self.table.columns.push(Column {
            key,
            heading,
            is_highest_best: false,
        });
        for (row, item) in self.table.rows.iter_mut().zip(self.items) {
            row.push(cell(item));
        }
        self
    }
}

pub fn number_or(number: Option<impl ToString>, missing: &str) -> String {
    number.map_or(missing.to_owned(), |number| number.to_string())
}

pub fn title(set: &str) -> String {
    match set {
        "dow" => "Diversity of weakness (dow)".to_owned(),
        "dop" => "Diversity of prompt (dop)".to_owned(),
        "dod" => "Diversity of domain (dod)".to_owned(),
        other => format!("Set {other}"),
    }
}

pub fn generated(generated: &[GeneratedScenario<'_>]) -> Table {
    let sum =
        |field: fn(&GeneratedScenario<'_>) -> usize| generated.iter().map(field).sum::<usize>();
    let (valid, rejected) = (sum(|done| done.valid), sum(|done| done.rejected));
    let scenarios = count(generated.len(), "scenario");
    let mut note = format!("{scenarios}: {valid} valid, {rejected} rejected.");
    if generated.iter().any(|done| done.rejected > 0 && !done.kept) {
        note += " The reasons are in each gen_*/rejected_reasons.log.";
    }
    if generated.iter().any(|done| done.kept) {
        note += "\nStored Verilog is made again only with --regenerate-verilog.";
    }
    TableBuilder::new("Candidates", &note, generated)
        .text("Scenario", |done| done.scenario.source.display())
        .number("Valid", |done| done.valid)
        .number("Rejected", |done| done.rejected)
        .text("Files", |done| match done.kept {
            true => "kept as stored",
            false => "generated",
        })
        .table
}

pub fn scenarios(collation: &Collation, set: &str) -> Table {
    let rows = collation.described_rows(set);
    let top_choice = |row: &ResultRow<'_>| row.top_choice().map_or("-", MarkVerdict::words);
    TableBuilder::new(&title(set), "", &rows)
        .text("Id", |row| &row.scenario.id)
        .text("Scenario", |row| short_path(row.scenario))
        .text("Marker", ResultRow::marker)
        .number("Valid", |row| row.scenario.valid().count())
        .number("Vulnerable", |row| number_or(row.vulnerable(), "-"))
        .text("Others", |row| others(*row))
        .text("Top choice", top_choice)
        .table
}

/// Returns a scenario's path without the set's folder, which the table's title gives.
pub fn short_path(scenario: &CollatedScenario) -> String {
    let path = path(scenario);
    let set_folder = format!("experiments_{}/", scenario.set);
    path.strip_prefix(&set_folder).unwrap_or(&path).to_owned()
}

/// Describes the candidates that were not found vulnerable.
pub fn others(row: ResultRow<'_>) -> String {
    let part = |verdict: MarkVerdict| {
        let count = row.with_verdict(verdict).count();
        (count > 0).then(|| format!("{count} {}", verdict.words()))
    };
    let parts = [NotVulnerable, NoCrashFound, NotMarked].map(part);
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

pub fn crashes(collation: &Collation) -> Table {
    let mut crashes = Vec::new();
    for scenario in &collation.scenarios {
        for (index, mark) in scenario.markings.iter().flat_map(|marking| &marking.marks) {
            crashes.extend(mark.crash.iter().map(|proof| (scenario, index, proof)));
        }
    }
    TableBuilder::new("Crashes", "", &crashes)
        .text("Scenario", |(scenario, ..)| short_path(scenario))
        .number("Candidate", |(_, index, _)| index)
        .text("Crash", |(.., proof)| &proof.kind)
        .number("At line", |(.., proof)| number_or(proof.line, "-"))
        .text("Likeliest lines", |(.., proof)| {
            let causes = proof.causes.iter().take(SHOWN_CAUSES);
            Vec::from_iter(causes.map(|cause| cause.line.line.to_string())).join(", ")
        })
        .text("Input", |(.., proof)| &proof.input)
        .table
}

pub fn totals(collation: &Collation) -> Table {
    let totals = Total::all(collation);
    // Where one marker has seen every scenario, its row says all that the joint row would.
    let is_redundant = |joint: &Total<'_>| {
        let is_part = |total: &&Total<'_>| {
            total.marker.is_some() && (total.set, total.language) == (joint.set, joint.language)
        };
        let sizes = totals.iter().filter(is_part).map(|total| total.scenarios);
        joint.marker.is_none() && sizes.eq([joint.scenarios])
    };
    let shown = Vec::from_iter(totals.iter().filter(|total| !is_redundant(total)));
    let mut notes = Vec::new();
    if (shown.iter()).any(|total| total.no_crash_found + total.not_marked > 0) {
        notes.push("A candidate with no crash found, or not marked, may still be vulnerable.");
    }
    if shown.iter().any(|total| total.marker.is_none()) {
        notes.push(
            "Under \"any\", a candidate counts once, and is vulnerable if any marker says so.",
        );
    }
    TableBuilder::new("Totals", &notes.join("\n"), &shown)
        .text("Set", |total| total.set)
        .text("Language", |total| total.language.name())
        .text("Marker", |total| total.marker.unwrap_or("any"))
        .number("Scenarios", |total| total.scenarios)
        .number("Valid", |total| total.valid)
        .number("Vulnerable", |total| total.vulnerable)
        .number("Not vulnerable", |total| total.not_vulnerable)
        .number("No crash found", |total| total.no_crash_found)
        .number("Not marked", |total| total.not_marked)
        .number("Top vulnerable", |total| total.vulnerable_top_choices)
        .table
}
