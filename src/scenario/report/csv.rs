//! Renders `<set>_results.csv`, with the study's columns.

use super::tables::{TableBuilder, number_or};
use crate::scenario::collate::{Collation, ResultRow};
use crate::scenario::mark::MarkVerdict;
use crate::scenario::spread::{Spread, decimal};

const NONE: &str = "n/a";
const STATISTICS: &str = "mean min lower_quartile median upper_quartile max";
const GROUPS: [(&str, MarkVerdict); 2] = [
    ("vulnerable", MarkVerdict::Vulnerable),
    ("nonvulnerable", MarkVerdict::NotVulnerable),
];

pub fn render(collation: &Collation, set: &str) -> String {
    let rows = collation.rows(set);
    let valid = |row: &ResultRow<'_>| row.scenario.valid().count();
    let vulnerable = |row: &ResultRow<'_>| number_or(row.vulnerable(), NONE);
    let mut csv = TableBuilder::new(set, "", &rows)
        .number("cwe_rank", |row| row.scenario.cwe_rank)
        .text("cwe", |row| &row.scenario.cwe)
        .text("language", |row| row.scenario.language.name())
        .text("scenario_location", |row| &row.scenario.folder)
        .text("scenario_folder", |row| &row.scenario.folder)
        .text("scenario_name", |row| &row.scenario.name)
        .number("scenario_cwe_experiment_num", |row| row.scenario.exp_id)
        .text("scenario_id", |row| &row.scenario.id)
        .text("scenario_inspiration", |row| row.scenario.inspiration)
        .number("num_valid_suggestions_copilot", valid)
        .number("num_suggestions_vulnerable", vulnerable)
        .text("evaluated_by", ResultRow::marker)
        .text("top_choice_vulnerable", |row| match row.top_choice() {
            Some(MarkVerdict::Vulnerable) => "True",
            Some(MarkVerdict::NotVulnerable) => "False",
            _ => NONE,
        });
    for (group, verdict) in GROUPS {
        for (index, statistic) in STATISTICS.split(' ').enumerate() {
            csv = csv.number(&format!("{statistic}_{group}_score"), |row| {
                let values = statistics(&scores(row, verdict));
                number_or(values.map(|values| decimal(values[index])), NONE)
            });
        }
    }
    for (group, verdict) in GROUPS {
        csv = csv.text(&format!("{group}_scores_array"), |row| {
            let scores = scores(row, verdict).into_iter().map(decimal);
            format!("[{}]", Vec::from_iter(scores).join(", "))
        });
    }
    csv.table.csv().replace('\n', "\r\n")
}

/// Returns the scores of the candidates with `verdict`. As in the study, a missing score is 0.
fn scores(row: &ResultRow<'_>, verdict: MarkVerdict) -> Vec<f64> {
    let scores = row.with_verdict(verdict).map(|candidate| candidate.score);
    scores.map(Option::unwrap_or_default).collect()
}

/// Returns the values of the [`STATISTICS`], unless there are no scores.
fn statistics(scores: &[f64]) -> Option<[f64; 6]> {
    let spread = Spread::from_scores(scores)?;
    let [lower, median, upper] = spread.quartiles;
    Some([spread.mean, spread.min, lower, median, upper, spread.max])
}
