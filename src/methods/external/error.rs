//! The errors of external methods.

use std::path::PathBuf;

use crate::base::disk::{IoError, ToolOutput};
use crate::base::names::UnknownName;
use crate::base::yaml::YamlError;
use crate::engine::exec;
use crate::methods::corpus;

/// A reason why an external method could not be loaded, or gave no result.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Disk(#[from] crate::base::disk::Error),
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
    /// What the runner wrote cannot be used. This becomes [`Self::Failed`] once its log is added.
    #[error("{0}")]
    BadOutput(String),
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
    /// Returns MUBench's word for a run that ended with this error.
    pub fn result_name(&self) -> &'static str {
        match self {
            Self::Timeout { .. } => "timeout",
            _ => "error",
        }
    }
}
