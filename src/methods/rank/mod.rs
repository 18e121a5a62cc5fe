//! Defines the ranking of source lines that every extraction returns, the ground truth of a bug,
//! and the metrics that score the one against the other.

pub mod evidence;
mod metrics;
mod ranking;
pub mod sarif;
mod stored;
mod truth;

pub use metrics::{FixPlace, Metrics, TruthScore};
pub use ranking::{Ranking, Suspect};
pub use stored::{StoredRanking, StoredSpans};
pub use truth::{
    AcceptedLine, FunctionSpan, FunctionsByLine, GroundTruth, code_lines, functions_by_line,
};
