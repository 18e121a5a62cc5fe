//! The benchmark, which measures how well each method ranks the known root causes of real bugs.
//!
//! A `plan` pairs each `target` with each method, and `resume` drops what is already stored. After
//! `builds` has made the programs, `schedule` or `cluster` runs each `trial`, which stores a corpus
//! and a `record` of each ranking. `results` gathers those for a `comparison`, a `report` or a
//! `review`. `training` measures the default method on many bugs, and fits its weights.

pub mod builds;
pub mod cluster;
pub mod comparison;
mod drift;
pub mod method_check;
pub mod metric;
mod placed_truth;
pub mod plan;
pub mod record;
pub mod report;
pub mod results;
pub mod resume;
pub mod review;
pub mod schedule;
pub mod scoring;
pub mod target;
pub mod training;
pub mod trial;
pub mod unfinished;

use std::path::PathBuf;

use crate::base::{disk, stored, yaml};
use crate::engine::exec;
use crate::methods::{self, corpus};
use crate::session;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Disk(#[from] disk::Error),
    #[error(transparent)]
    Exec(#[from] exec::Error),
    #[error(transparent)]
    Session(#[from] session::Error),
    #[error(transparent)]
    Target(#[from] target::Error),
    #[error(transparent)]
    Catalog(#[from] methods::CatalogError),
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    /// The message of a failure that a cluster task stored in `failure.json`.
    #[error("{0}")]
    Recorded(#[source] disk::ToolOutput),
    #[error(transparent)]
    Io(#[from] disk::IoError),
    #[error(transparent)]
    Stored(#[from] stored::Error),
    #[error("{0} is damaged: {1}; repair it, or move it away to start the review afresh")]
    DamagedVerdicts(PathBuf, String),
    #[error("{0}: {1}")]
    Config(PathBuf, yaml::YamlError),
    #[error(
        "{folder} holds results with {what} {found}, not {wanted}; ask for those, or choose another folder"
    )]
    Mismatch {
        folder: PathBuf,
        what: &'static str,
        found: String,
        wanted: String,
    },
    #[error(
        "nothing says what the result in {0} is of; move it to FE/<fe>/<da>/<target>/<repeat>/<time>/"
    )]
    Unplaced(PathBuf),
    #[error("{0} holds only loc_uniq and loc_dup, not {1}; choose one of those")]
    NoSuchMetric(PathBuf, &'static str),
    #[error("{0} holds no measured bug; name a work folder of `rcabench train measure`")]
    NotMeasured(PathBuf),
    #[error("{0} holds other files; name a new folder for the measurements")]
    NotWorkFolder(PathBuf),
    #[error("{0} is not a table of features ({1}); make one with `rcabench train export`")]
    InvalidTable(PathBuf, String),
    #[error("nothing to fit: every bug is held out, or has no accepted line among its features")]
    NothingToFit,
    #[error(
        "no accepted lines are known for {0}, so there is nothing to score; list the lines that \
         the fix changes in a file, one a line such as src/parse.c:120, and give --truth FILE"
    )]
    NoAcceptedLines(String),
    /// A mistake in `report --truth`, with the next step.
    #[error("{0}")]
    GivenLines(String),
    #[error("a fault in rcabench, or in a method added to it ({0}); please report it")]
    Panicked(String),
}

impl Error {
    /// Returns whether the fault lies with the disk, and so says nothing about a method or a
    /// target.
    pub fn is_disk_fault(&self) -> bool {
        matches!(
            self,
            Self::Disk(_)
                | Self::Stored(stored::Error::Disk(_))
                | Self::Session(
                    session::Error::Disk(_)
                        | session::Error::Stored(stored::Error::Disk(_))
                        | session::Error::Corpus(corpus::Error::Disk(_))
                )
        ) || disk::is_full(self)
    }
}
