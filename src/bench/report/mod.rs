//! Renders a comparison of methods as text, CSV, JSON, Markdown, LaTeX or HTML.

pub(super) mod cells;
mod page;
mod tables;

use serde::Serialize;

use super::review::ReviewScores;
use crate::bench::comparison::MethodComparison;
use crate::report::table::Table;
pub use tables::{accuracy, agreement, summary};

const JSON_SCHEMA_VERSION: u32 = 1;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ComparisonFormat {
    Text,
    Csv,
    Json,
    #[value(alias = "md")]
    Markdown,
    Latex,
    Html,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum TableKind {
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

impl TableKind {
    pub fn needs_review(self) -> bool {
        matches!(self, Self::Review | Self::Agreement)
    }

    /// Builds this table, unless it needs a review and there is none.
    fn build(
        self,
        comparison: &MethodComparison<'_>,
        review: Option<&ReviewScores>,
    ) -> Option<Table> {
        match self {
            Self::Summary => Some(tables::summary(comparison)),
            Self::Metrics => Some(tables::metrics(comparison)),
            Self::Targets => Some(tables::targets(comparison)),
            Self::Pairs => Some(tables::pairs(comparison)),
            Self::Time => Some(tables::time(comparison)),
            Self::Trials => Some(tables::trials(comparison)),
            Self::Review => review.map(accuracy),
            Self::Agreement => review.map(agreement),
        }
    }
}

/// Renders the `chosen` tables. By default, CSV has only the trials, and other formats the rest.
pub fn render(
    comparison: &MethodComparison<'_>,
    review: Option<&ReviewScores>,
    format: ComparisonFormat,
    chosen: &[TableKind],
) -> String {
    let mut kinds = chosen.to_vec();
    if chosen.is_empty() {
        let is_csv = matches!(format, ComparisonFormat::Csv);
        kinds.extend(<TableKind as clap::ValueEnum>::value_variants());
        kinds.retain(|kind| matches!(kind, TableKind::Trials) == is_csv);
    }
    let tables = (kinds.iter()).filter_map(|kind| kind.build(comparison, review));
    let write = match format {
        ComparisonFormat::Json => return json(comparison, review),
        ComparisonFormat::Html if chosen.is_empty() => return page::render(comparison, review),
        ComparisonFormat::Html => return page::render_tables(comparison, tables),
        ComparisonFormat::Text => Table::text,
        ComparisonFormat::Csv => Table::csv,
        ComparisonFormat::Markdown => Table::markdown,
        ComparisonFormat::Latex => Table::latex,
    };
    Vec::from_iter(tables.map(|table| write(&table))).join("\n")
}

fn json(comparison: &MethodComparison<'_>, review: Option<&ReviewScores>) -> String {
    #[derive(Serialize)]
    struct ComparisonDocument<'a> {
        schema: u32,
        #[serde(flatten)]
        comparison: &'a MethodComparison<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        review: Option<&'a ReviewScores>,
    }
    crate::report::json(&ComparisonDocument {
        schema: JSON_SCHEMA_VERSION,
        comparison,
        review,
    })
}
