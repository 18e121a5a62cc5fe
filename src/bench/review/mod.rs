//! Reviews, in which people judge the lines that methods rank first.
//!
//! `findings` collects those lines, `site` shows them, `verdicts` stores the answers, and `scores`
//! turns the answers into precision, recall and agreement.

mod findings;
mod scores;
pub mod site;
mod verdicts;

pub use findings::{FindingLocation, Mention, ReviewFinding, ReviewFindings};
pub use scores::ReviewScores;
pub use verdicts::{ReviewAnswer, ReviewState, ReviewVerdict, ReviewVerdicts, normalize_name};

use super::Error;
