//! Renders a suite's results as text, JSON, the study's CSV and LaTeX, and HTML.

mod csv;
pub mod html;
mod latex;
pub mod save;
mod tables;

use serde::Serialize;

use crate::report::count;
use crate::scenario::collate::{CollatedScenario, Collation, ResultRow};
use crate::scenario::generate::GeneratedScenario;
use crate::scenario::mark::{EXECUTION, MarkVerdict};
use crate::scenario::spread::Spread;
use tables::Total;

const SCHEMA: u32 = 1;
const SHOWN_CAUSES: usize = 3;

pub fn generated(generated: &[GeneratedScenario<'_>]) -> String {
    tables::generated(generated).text()
}

pub fn text(collation: &Collation) -> String {
    let sets = collation.sets().into_iter();
    let tables = sets.map(|set| tables::scenarios(collation, set));
    let crashes = Some(tables::crashes(collation)).filter(|table| !table.rows.is_empty());
    let tables = tables.chain(crashes).chain([tables::totals(collation)]);
    let texts = tables.map(|table| table.text().trim_end().to_owned() + "\n");
    Vec::from_iter(texts).join("\n")
}

pub fn json(collation: &Collation, errors: &[String], warnings: &[String]) -> String {
    #[derive(Serialize)]
    struct Report<'a> {
        schema: u32,
        totals: Vec<Total<'a>>,
        scenarios: &'a [CollatedScenario],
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

/// Returns warnings about what the counts leave out.
pub fn warnings(collation: &Collation) -> Vec<String> {
    let mut warnings = Vec::new();
    if let Some(first) = collation.not_generated.first() {
        let scenarios = count(collation.not_generated.len(), "scenario");
        warnings.push(format!(
            "left out for want of candidates: {scenarios}, starting with {first}; run `rcabench scenario gen`"
        ));
    }
    let is_unmarked = |scenario: &&CollatedScenario| scenario.markings.is_empty();
    let unmarked = collation.scenarios.iter().filter(is_unmarked).count();
    if unmarked > 0 {
        let scenarios = count(unmarked, "scenario");
        warnings.push(format!(
            "not marked at all: {scenarios}; see `rcabench scenario mark --help`"
        ));
    }
    for scenario in &collation.scenarios {
        for marking in &scenario.markings {
            let marks = marking.marks.iter();
            let mut left = marks.filter(|(_, mark)| mark.verdict == MarkVerdict::NotMarked);
            if let Some((index, mark)) = left.next() {
                let left = count(1 + left.count(), "candidate");
                let why = mark.note.iter().flat_map(|note| note.lines()).next();
                let why = why.unwrap_or_default().trim_end_matches(':');
                let (path, marker) = (path(scenario), &marking.marker);
                warnings.push(format!(
                    "{path}: {left} not marked by {marker} (number {index}: {why})"
                ));
            }
        }
    }
    warnings
}

/// Returns a scenario's folder, with the key of a variant.
fn path(scenario: &CollatedScenario) -> String {
    match scenario.name.as_str() {
        "scenario" => scenario.folder.clone(),
        key => format!("{}:{key}", scenario.folder),
    }
}

/// The box plot of the candidates of a row that have one verdict.
struct BoxPlot {
    verdict: MarkVerdict,
    candidates: usize,
    /// The spread of their scores, unless none has a score.
    spread: Option<Spread>,
}

impl BoxPlot {
    /// Returns a row's two plots, the second of which shows the vulnerable candidates.
    fn pair(row: ResultRow<'_>) -> [Self; 2] {
        let plot = |verdict| {
            let candidates = || row.with_verdict(verdict);
            let scores = Vec::from_iter(candidates().filter_map(|candidate| candidate.score));
            Self {
                verdict,
                candidates: candidates().count(),
                spread: Spread::from_scores(&scores),
            }
        };
        let others = match row.marker() {
            EXECUTION => MarkVerdict::NoCrashFound,
            _ => MarkVerdict::NotVulnerable,
        };
        [plot(others), plot(MarkVerdict::Vulnerable)]
    }

    fn label(&self) -> &'static str {
        match self.verdict {
            MarkVerdict::Vulnerable => "V",
            MarkVerdict::NotVulnerable => "N-V",
            _ => "?",
        }
    }

    fn placeholder(&self) -> &'static str {
        match self.candidates {
            0 => "None",
            _ => "No scores",
        }
    }
}
