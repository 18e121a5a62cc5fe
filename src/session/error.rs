//! The errors of the pipeline.

use std::path::PathBuf;

use crate::base::{disk, stored};
use crate::engine::exec;
use crate::methods::{self, corpus};

/// A reason why a crash could not be explained, or its analysis not be loaded or stored.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Disk(#[from] disk::Error),
    #[error(transparent)]
    Io(#[from] disk::IoError),
    #[error(transparent)]
    Stored(#[from] stored::Error),
    #[error(transparent)]
    Exec(#[from] exec::Error),
    #[error(transparent)]
    Corpus(#[from] corpus::Error),
    #[error(transparent)]
    Method(methods::ExternalFailure),
    #[error(
        "--only and --leave-out keep no line that ran; give a part of a source's path, such as \
         src/ext"
    )]
    NoPathKept,
    #[error("cannot tell what has changed since {0}: {1}")]
    Since(String, String),
    #[error("{0} needs a build of its own: {1}")]
    OwnBuild(String, #[source] disk::ToolOutput),
    #[error(
        "{folder} comes from another build: it has {difference}; go back to that build, or start afresh in another folder"
    )]
    OtherBuild { folder: PathBuf, difference: String },
    #[error(
        "{folder} was made by another program: {differing} of its {checked} {kind} inputs end differently in this one; name the program that made it, or explore afresh from its inputs/seed"
    )]
    OtherProgram {
        folder: PathBuf,
        kind: &'static str,
        differing: usize,
        checked: usize,
    },
}

impl From<methods::Error> for Error {
    fn from(error: methods::Error) -> Self {
        match error {
            methods::Error::Exec(error) => Self::Exec(error),
            methods::Error::External(failure) => Self::Method(failure),
        }
    }
}
