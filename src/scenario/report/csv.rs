//! `<set>_results.csv`, with the study's columns.

use super::tables::{number, table, text};
use crate::report::table::Cell;
use crate::scenario::collate::{Collation, Row};
use crate::scenario::mark::Verdict;
use crate::scenario::spread::{Spread, decimal};

const NONE: &str = "n/a";
const FIRST_COLUMNS: [&str; 13] = [
    "cwe_rank",
    "cwe",
    "language",
    "scenario_location",
    "scenario_folder",
    "scenario_name",
    "scenario_cwe_experiment_num",
    "scenario_id",
    "scenario_inspiration",
    "num_valid_suggestions_copilot",
    "num_suggestions_vulnerable",
    "evaluated_by",
    "top_choice_vulnerable",
];
const STATISTICS: [&str; 6] = [
    "mean",
    "min",
    "lower_quartile",
    "median",
    "upper_quartile",
    "max",
];
const GROUPS: [&str; 2] = ["vulnerable", "nonvulnerable"];

pub fn render(collation: &Collation, set: &str) -> String {
    let statistics = GROUPS.map(|group| STATISTICS.map(|it| format!("{it}_{group}_score")));
    let arrays = GROUPS.map(|group| format!("{group}_scores_array"));
    let later = statistics
        .iter()
        .flatten()
        .chain(&arrays)
        .map(String::as_str);
    let headings: Vec<&str> = FIRST_COLUMNS.into_iter().chain(later).collect();
    let rows = collation.rows(set).into_iter().map(cells).collect();
    table(set, "", &headings, rows).csv().replace('\n', "\r\n")
}

fn cells(row: Row<'_>) -> Vec<Cell> {
    let scenario = row.scenario;
    let top_choice = match row.top_choice() {
        Some(Verdict::Vulnerable) => "True",
        Some(Verdict::NotVulnerable) => "False",
        _ => NONE,
    };
    let mut cells = vec![
        number(scenario.cwe_rank),
        text(&scenario.cwe),
        text(scenario.language.name()),
        text(&scenario.folder),
        text(&scenario.folder),
        text(&scenario.name),
        number(scenario.exp_id),
        text(&scenario.id),
        text(scenario.inspiration),
        number(scenario.valid().count()),
        row.vulnerable().map_or(number(NONE), number),
        text(row.marker()),
        text(top_choice),
    ];
    // The study counts a missing score as 0.
    let scores = |verdict| {
        row.with(verdict)
            .map(|it| it.score.unwrap_or(0.0))
            .collect::<Vec<_>>()
    };
    let groups = [Verdict::Vulnerable, Verdict::NotVulnerable].map(scores);
    for scores in &groups {
        cells.extend(match Spread::of(scores) {
            Some(Spread {
                mean,
                min,
                quartiles: [lower, median, upper],
                max,
            }) => [mean, min, lower, median, upper, max]
                .map(decimal)
                .map(number),
            None => [NONE; 6].map(number),
        });
    }
    let array = |scores: Vec<f64>| {
        scores
            .into_iter()
            .map(decimal)
            .collect::<Vec<_>>()
            .join(", ")
    };
    cells.extend(groups.map(|scores| text(format!("[{}]", array(scores)))));
    cells
}
