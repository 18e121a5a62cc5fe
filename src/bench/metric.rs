//! The ranks by which methods can be compared.

use clap::ValueEnum;
use serde::Serialize;

use crate::methods::rank::Metrics;

/// A way to count the rank of the root cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Metric {
    /// Among distinct lines
    #[value(alias = "loc-uniq")]
    LocUniq,
    /// With repeated lines kept
    #[value(alias = "loc-dup")]
    LocDup,
    /// Among distinct lines, with ties counted against the method
    #[value(alias = "loc-ties")]
    LocTies,
    /// Among functions
    #[value(alias = "function-rank")]
    FunctionRank,
    /// Among distinct lines, of the first within three lines of an accepted one
    #[value(alias = "loc-near")]
    LocNear,
}

impl Metric {
    pub fn all() -> &'static [Self] {
        Self::value_variants()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::LocUniq => "loc_uniq",
            Self::LocDup => "loc_dup",
            Self::LocTies => "loc_ties",
            Self::FunctionRank => "function_rank",
            Self::LocNear => "loc_near",
        }
    }

    /// Returns the field of `metrics` that holds this rank. It is `None` for a miss.
    pub fn field(self, metrics: &mut Metrics) -> &mut Option<usize> {
        match self {
            Self::LocUniq => &mut metrics.loc_uniq,
            Self::LocDup => &mut metrics.loc_dup,
            Self::LocTies => &mut metrics.loc_ties,
            Self::FunctionRank => &mut metrics.function_rank,
            Self::LocNear => metrics.loc_near.get_or_insert(None),
        }
    }

    /// Returns this rank, or `None` for a miss.
    pub fn of(self, mut metrics: Metrics) -> Option<usize> {
        *self.field(&mut metrics)
    }
}
