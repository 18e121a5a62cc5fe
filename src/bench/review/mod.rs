//! Reviews, in which people judge the lines that methods rank first.
//!
//! `findings` collects those lines, `site` shows them, `verdicts` stores the answers, and `scores`
//! turns the answers into precision, recall and agreement.

mod findings;
mod scores;
pub mod site;
mod verdicts;

use std::path::PathBuf;

pub use findings::{FindingLocation, Mention, ReviewFinding, ReviewFindings};
pub use scores::ReviewScores;
pub use verdicts::{ReviewAnswer, ReviewState, ReviewVerdict, ReviewVerdicts, normalize_name};

use crate::bench;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Disk(#[from] crate::base::disk::Error),
    #[error(transparent)]
    Bench(#[from] bench::Error),
    #[error("{0} is damaged: {1}; repair it, or move it away to start the review afresh")]
    Damaged(PathBuf, String),
}
