//! Rankings of lines, ground truth and metrics.

pub mod evidence;
mod metrics;
mod ranking;
pub mod sarif;
mod truth;

pub use metrics::Metrics;
pub use ranking::{Ranking, Suspect};
pub use truth::{Error, FunctionSpan, GroundTruth, Location};
