//! Renders a comparison of methods as text, CSV, JSON, Markdown, LaTeX or HTML.

pub(super) mod cells;
mod layout;
mod page;
mod tables;
mod winner;

use clap::ValueEnum;
use serde::Serialize;

use super::review::ReviewScores;
use crate::bench::comparison::MethodComparison;
use crate::bench::metric::Metric;
use crate::report::table::Table;
pub use tables::{accuracy, agreement};

const JSON_SCHEMA_VERSION: u32 = 1;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ComparisonFormat {
    Text,
    Csv,
    Json,
    #[value(alias = "md")]
    Markdown,
    Latex,
    Html,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum TableKind {
    /// Top-1, 5 and 10, and the median rank with its interval
    Summary,
    /// Top-1 and 5 for the line, within three lines, and for the function
    Levels,
    /// Means over projects, each of which weighs the same
    Means,
    /// As summary, for the bugs whose fix is off the crash's stack
    #[value(alias = "off_stack")]
    OffStack,
    /// The median of every metric
    Metrics,
    /// Top-1 of each method on each project
    Projects,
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

    /// Returns the number of leading columns that tell the rows apart.
    fn key_columns(self) -> usize {
        match self {
            Self::Pairs => 3,
            Self::Trials => 4,
            _ => 2,
        }
    }

    /// Returns the LaTeX label. It names any other metric than the usual one, so that the reports
    /// by several metrics can stand in one document.
    fn label(self, metric: Metric) -> String {
        let value = self.to_possible_value().expect("no table is hidden");
        match metric {
            Metric::LocUniq => format!("tab:{}", value.get_name()),
            _ => format!(
                "tab:{}-{}",
                value.get_name(),
                metric.name().replace('_', "-")
            ),
        }
    }

    /// Builds this table, unless it needs a review and there is none.
    fn build(
        self,
        comparison: &MethodComparison<'_>,
        review: Option<&ReviewScores>,
        format: ComparisonFormat,
    ) -> Option<Table> {
        match self {
            Self::Summary => Some(tables::summary(comparison)),
            Self::Levels => Some(tables::levels(comparison)),
            Self::Means => Some(tables::means(comparison)),
            Self::OffStack => Some(tables::off_stack(comparison)),
            Self::Projects => Some(tables::projects(comparison)),
            Self::Metrics => Some(tables::metrics(comparison)),
            Self::Targets => Some(tables::targets(comparison)),
            Self::Pairs => Some(tables::pairs(comparison)),
            Self::Time => Some(tables::time(comparison)),
            Self::Trials => Some(tables::trials(comparison, format == ComparisonFormat::Csv)),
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
    let mut kinds = Vec::new();
    for kind in chosen {
        kinds.extend(Some(*kind).filter(|kind| !kinds.contains(kind)));
    }
    if chosen.is_empty() {
        kinds.extend(TableKind::value_variants());
        kinds.retain(|kind| (*kind == TableKind::Trials) == (format == ComparisonFormat::Csv));
    }
    let build = |kind: TableKind| Some((kind, kind.build(comparison, review, format)?));
    let tables = kinds.into_iter().filter_map(build);
    let written: Vec<String> = match format {
        ComparisonFormat::Json => return json(comparison, review),
        ComparisonFormat::Html if chosen.is_empty() => return page::render(comparison, review),
        ComparisonFormat::Html => {
            return page::render_tables(comparison, tables.map(|(_, table)| table));
        }
        ComparisonFormat::Text => tables
            .map(|(kind, table)| layout::text(table, kind.key_columns()))
            .collect(),
        ComparisonFormat::Csv => tables.map(|(_, table)| table.csv()).collect(),
        ComparisonFormat::Markdown => tables.map(|(_, table)| table.markdown()).collect(),
        ComparisonFormat::Latex => tables
            .map(|(kind, table)| {
                layout::latex(&table, kind.key_columns(), &kind.label(comparison.metric))
            })
            .collect(),
    };
    written.join("\n")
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
