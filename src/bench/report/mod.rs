//! A comparison of methods, in each format.

mod cells;
mod page;
mod tables;

use serde::Serialize;

use super::review::Scores;
use crate::bench::comparison::Comparison;
use crate::report::table::Table;
pub use tables::{accuracy, agreement};
use tables::{metrics, pairs, summary, targets, time, trials};

const SCHEMA: u32 = 1;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Csv,
    Json,
    #[value(alias = "md")]
    Markdown,
    Latex,
    Html,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Part {
    /// Top-1, 5 and 10, and the median rank with its interval
    Summary,
    /// The median of every metric
    Metrics,
    /// The median rank of each method on each target
    Targets,
    /// Mann-Whitney tests and A12 for every two methods
    Pairs,
    /// Seconds spent on augmentation and extraction
    Time,
    /// One row for each ranking
    Trials,
    /// Precision and recall, by the verdicts of `review`
    Review,
    /// Cohen's kappa for every two reviewers
    Agreement,
}

impl Part {
    pub fn needs_review(self) -> bool {
        matches!(self, Self::Review | Self::Agreement)
    }
}

/// Without `parts`, gives those that suit the format.
pub fn render(
    comparison: &Comparison<'_>,
    review: Option<&Scores>,
    format: Format,
    parts: &[Part],
) -> String {
    let tables = |parts: &[Part]| -> Vec<Table> {
        let table = |part: &Part| match part {
            Part::Summary => Some(summary(comparison)),
            Part::Metrics => Some(metrics(comparison)),
            Part::Targets => Some(targets(comparison)),
            Part::Pairs => Some(pairs(comparison)),
            Part::Time => Some(time(comparison)),
            Part::Trials => Some(trials(comparison)),
            Part::Review => review.map(accuracy),
            Part::Agreement => review.map(agreement),
        };
        parts.iter().filter_map(table).collect()
    };
    let write = match format {
        Format::Json => return json(comparison, review),
        Format::Html if parts.is_empty() => {
            let tables = page::Tables {
                summary: summary(comparison),
                review: tables(&[Part::Review, Part::Agreement]),
                statistics: tables(&[Part::Metrics, Part::Time, Part::Pairs]),
                trials: trials(comparison),
            };
            return page::render(comparison, &tables);
        }
        Format::Html => return page::render_tables(comparison, &tables(parts)),
        Format::Text => Table::text,
        Format::Csv => Table::csv,
        Format::Markdown => Table::markdown,
        Format::Latex => Table::latex,
    };
    let parts = match (parts, format) {
        ([], Format::Csv) => &[Part::Trials][..],
        ([], _) => &[
            Part::Summary,
            Part::Metrics,
            Part::Targets,
            Part::Pairs,
            Part::Time,
            Part::Review,
            Part::Agreement,
        ],
        _ => parts,
    };
    let written: Vec<_> = tables(parts).iter().map(write).collect();
    written.join("\n")
}

fn json(comparison: &Comparison<'_>, review: Option<&Scores>) -> String {
    #[derive(Serialize)]
    struct Document<'a> {
        schema: u32,
        #[serde(flatten)]
        comparison: &'a Comparison<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        review: Option<&'a Scores>,
    }
    crate::report::json(&Document {
        schema: SCHEMA,
        comparison,
        review,
    })
}
