//! What can go wrong with an external method.

use std::path::PathBuf;

use crate::base::disk::{IoError, ToolOutput};
use crate::base::names::UnknownName;
use crate::base::yaml::YamlError;
use crate::engine::exec;
use crate::methods::corpus;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Exec(#[from] exec::Error),
    #[error(transparent)]
    Corpus(#[from] corpus::Error),
    #[error(transparent)]
    Unknown(#[from] UnknownName),
    #[error(transparent)]
    Io(#[from] IoError),
    #[error("{0}: {1}")]
    Releases(PathBuf, YamlError),
    #[error(
        "{path} has md5 {found}, but releases.yml says {listed}; if you changed it on purpose, put the new md5 there"
    )]
    Checksum {
        path: PathBuf,
        found: String,
        listed: String,
    },
    /// The release cannot be started as it is. The text says what to do.
    #[error("{0}")]
    Unusable(String),
    /// What a runner wrote makes no sense.
    #[error("{0}")]
    Nonsense(String),
    #[error("{why}. The end of its log:\n{log}")]
    Failed {
        why: String,
        #[source]
        log: ToolOutput,
    },
    #[error("timeout: it was stopped after {seconds:.1} s; {remedy}. The end of its log:\n{log}")]
    Timeout {
        seconds: f64,
        remedy: &'static str,
        #[source]
        log: ToolOutput,
    },
}

impl Error {
    /// MUBench's word for a run that ended so.
    pub fn result(&self) -> &'static str {
        match self {
            Self::Timeout { .. } => "timeout",
            _ => "error",
        }
    }
}
