//! The errors of loading, fetching and building a target. Each message names the next step.

use std::path::PathBuf;

use crate::base::disk::{IoError, ToolOutput};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Disk(#[from] crate::base::disk::Error),
    #[error(transparent)]
    Io(#[from] IoError),
    #[error("no target is called '{id}'; the nearest is '{nearest}' (see `rcabench target list`)")]
    UnknownTarget { id: String, nearest: String },
    #[error("{id} has no seed called '{name}'; it has: {known}")]
    UnknownSeed {
        id: String,
        name: String,
        known: String,
    },
    #[error("{} holds no target: each needs a folder with target.toml, or with RCABench's config.sh and build.sh", .0.display())]
    NoTargets(PathBuf),
    /// A target's files are wrong. The text names the file.
    #[error("{0}")]
    Invalid(String),
    #[error("cannot tell where the cache is; set RCABENCH_CACHE to a folder")]
    NoCache,
    #[error("`{0}` was not found; {1}")]
    MissingTool(String, String),
    #[error(
        "cannot get {file}: {why}\nIf you have that file from elsewhere, pass it to `rcabench target build --archive FILE`. Its SHA-256 is {sha256}."
    )]
    Download {
        file: String,
        why: String,
        sha256: String,
    },
    #[error("{} is not the expected archive: its SHA-256 is {found}, not {expected}", path.display())]
    Checksum {
        path: PathBuf,
        expected: String,
        found: String,
    },
    #[error("{id} did not build: {why}. The end of {}:\n{tail}{advice}", log.display())]
    Build {
        id: String,
        why: String,
        log: PathBuf,
        #[source]
        tail: ToolOutput,
        advice: String,
    },
    #[error("the build did not end within {0:?}")]
    BuildTimeout(std::time::Duration),
    #[error(transparent)]
    Stored(#[from] crate::base::stored::Error),
    #[error(transparent)]
    Exec(#[from] crate::engine::exec::Error),
    #[error("interrupted")]
    Interrupted,
}
