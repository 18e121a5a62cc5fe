//! People's verdicts on what methods found, and the figures that they give.

mod findings;
mod scores;
pub mod site;
mod verdicts;

use std::path::PathBuf;

pub use findings::{Finding, Findings, Mention, Place};
pub use scores::Scores;
pub use verdicts::{Answer, State, Verdict, Verdicts, person};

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
