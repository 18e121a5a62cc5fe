//! What can go wrong with an external method.

use std::io;
use std::path::{Path, PathBuf};

use crate::base::names::Unknown;
use crate::base::yaml::Mistake;
use crate::engine::exec;
use crate::methods::corpus;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Exec(#[from] exec::Error),
    #[error(transparent)]
    Corpus(#[from] corpus::Error),
    #[error(transparent)]
    Unknown(#[from] Unknown),
    #[error("cannot {action} {path}: {cause}")]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error("{0} holds no method; each is a folder with a releases.yml")]
    NoMethods(PathBuf),
    #[error("{0}: {1}")]
    Releases(PathBuf, Mistake),
    #[error("{name} is an {found}; choose an {wanted} (see `rcabench method list`)")]
    OtherKind {
        name: String,
        found: &'static str,
        wanted: &'static str,
    },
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
    Failed { why: String, log: String },
    #[error(
        "cannot add a method called `{0}`; give it a name of its own, of letters, digits, - and _"
    )]
    UnfitName(&'static str),
    #[error("timeout: it was stopped after {seconds:.1} s; {remedy}. The end of its log:\n{log}")]
    Timeout {
        seconds: f64,
        remedy: &'static str,
        log: String,
    },
}

impl Error {
    pub(super) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io {
            action,
            path: path.to_owned(),
            cause,
        }
    }

    pub fn is_wrong_name(&self) -> bool {
        matches!(self, Self::Unknown(_) | Self::OtherKind { .. })
    }

    /// MUBench's word for a run that ended so.
    pub fn result(&self) -> &'static str {
        match self {
            Self::Timeout { .. } => "timeout",
            _ => "error",
        }
    }
}
