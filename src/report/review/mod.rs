//! People's verdicts on what methods found: the site that takes them, and the figures they give.

mod exhibits;
mod findings;
mod http;
mod pages;
mod scores;
mod site;
mod verdicts;

use std::io;
use std::path::{Path, PathBuf};

pub use findings::Findings;
pub use http::Server;
pub use scores::Scores;
pub use site::Site;
pub use verdicts::Verdicts;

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
    #[error("cannot listen on port {0}: {1}; choose another with --port")]
    Listen(u16, io::Error),
    #[error("cannot make a random token: {0}")]
    Token(getrandom::Error),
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
