//! Scenario suites as text, JSON, the study's CSV and LaTeX, and a page.

mod csv;
pub mod html;
mod latex;
pub mod save;
mod tables;

use serde::Serialize;

use crate::report::count;
use crate::scenario::collate::{Collated, Collation, Row};
use crate::scenario::generate::Generated;
use crate::scenario::mark::{EXECUTION, Verdict};
use crate::scenario::spread::Spread;
use tables::Total;

const SCHEMA: u32 = 1;

pub fn generated(generated: &[Generated<'_>]) -> String {
    tables::generated(generated).text()
}

pub fn text(collation: &Collation) -> String {
    let sets = collation.sets().into_iter();
    let tables = sets.map(|set| tables::scenarios(collation, set));
    let crashes = Some(tables::crashes(collation)).filter(|it| !it.rows.is_empty());
    let texts = tables
        .chain(crashes)
        .chain([tables::totals(collation)])
        .map(|it| it.text());
    texts
        .map(|it| it.trim_end().to_owned() + "\n")
        .collect::<Vec<_>>()
        .join("\n")
}

pub fn json(collation: &Collation, errors: &[String], warnings: &[String]) -> String {
    #[derive(Serialize)]
    struct Report<'a> {
        schema: u32,
        totals: Vec<Total<'a>>,
        scenarios: &'a [Collated],
        not_generated: &'a [String],
        errors: &'a [String],
        warnings: &'a [String],
    }
    crate::report::json(&Report {
        schema: SCHEMA,
        totals: Total::all(collation),
        scenarios: &collation.scenarios,
        not_generated: &collation.not_generated,
        errors,
        warnings,
    })
}

/// What the counts leave out.
pub fn warnings(collation: &Collation) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some(first) = collation.not_generated.first() {
        let scenarios = count(collation.not_generated.len() as u64, "scenario");
        warnings.push(format!(
            "left out for want of candidates: {scenarios}, starting with {first}; run `rcabench scenario gen`"
        ));
    }
    let unmarked = collation
        .scenarios
        .iter()
        .filter(|it| it.markings.is_empty())
        .count();
    if unmarked > 0 {
        let scenarios = count(unmarked as u64, "scenario");
        warnings.push(format!(
            "not marked at all: {scenarios}; see `rcabench scenario mark --help`"
        ));
    }
    for scenario in &collation.scenarios {
        for marking in &scenario.markings {
            let mut left = marking
                .marks
                .iter()
                .filter(|(_, it)| it.verdict == Verdict::NotMarked);
            if let Some((index, mark)) = left.next() {
                let left = count(1 + left.count() as u64, "candidate");
                let why = mark
                    .note
                    .as_deref()
                    .and_then(|it| it.lines().next())
                    .unwrap_or_default();
                let (path, marker, why) =
                    (path(scenario), &marking.marker, why.trim_end_matches(':'));
                warnings.push(format!(
                    "{path}: {left} not marked by {marker} (number {index}: {why})"
                ));
            }
        }
    }
    warnings
}

/// The folder, with the key of a variant.
fn path(scenario: &Collated) -> String {
    match scenario.name.as_str() {
        "scenario" => scenario.folder.clone(),
        key => format!("{}:{key}", scenario.folder),
    }
}

/// One line of a box plot: the candidates of a row that have a verdict.
struct Lane {
    verdict: Verdict,
    candidates: usize,
    /// `None` if none of them has a score.
    spread: Option<Spread>,
}

impl Lane {
    /// The vulnerable come last. Above them is whatever the marker says of the others.
    fn pair(row: Row<'_>) -> [Self; 2] {
        let lane = |verdict| {
            let scores: Vec<f64> = row.with(verdict).filter_map(|it| it.score).collect();
            Self {
                verdict,
                candidates: row.with(verdict).count(),
                spread: Spread::of(&scores),
            }
        };
        let others = match row.marker() {
            EXECUTION => Verdict::NoCrashFound,
            _ => Verdict::NotVulnerable,
        };
        [lane(others), lane(Verdict::Vulnerable)]
    }

    fn label(&self) -> &'static str {
        match self.verdict {
            Verdict::Vulnerable => "V",
            Verdict::NotVulnerable => "N-V",
            _ => "?",
        }
    }

    /// What stands in the place of a missing plot.
    fn excuse(&self) -> &'static str {
        if self.candidates == 0 {
            "None"
        } else {
            "No scores"
        }
    }
}
