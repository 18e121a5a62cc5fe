//! People's verdicts on what methods found, and the figures that they give.

mod findings;
mod scores;
mod verdicts;

use std::io;
use std::path::{Path, PathBuf};

pub use findings::{Finding, Findings, Mention, Place};
pub use scores::Scores;
pub use verdicts::{Answer, State, Verdict, Verdicts, person};

use crate::bench;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Bench(#[from] bench::Error),
    #[error("cannot {action} {path}: {cause}")]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error("{0} is damaged: {1}; repair it, or move it away to start the review afresh")]
    Damaged(PathBuf, String),
}

impl Error {
    fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io {
            action,
            path: path.to_owned(),
            cause,
        }
    }
}
