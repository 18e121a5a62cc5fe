//! Runs other people's programs as methods, through the detector interface of MUBench, a benchmark
//! of API-misuse detectors. Such a program is called a runner.
//!
//! Nothing here is given a target or its accepted lines, so no runner can be handed them.

mod augmentation;
mod code_index;
mod display;
mod error;
mod extraction;
mod findings;
mod process;
pub mod release;
mod runner_call;
mod sources;
mod spectrum;

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(super) use augmentation::run as augment;
pub use error::Error;
pub(super) use extraction::run as extract;
#[cfg(any(test, feature = "fuzzing"))]
pub use findings::{read_sarif, read_yaml, to_yaml};
pub use release::{BuildVariables, DetectorMode};

use release::Release;

/// The folder, beside a result, that keeps a runner's findings, statistics and log.
pub const OUTPUT_FOLDER: &str = "runner_output";
/// The name of the runner's log in that folder.
pub const LOG_FILE: &str = "out.log";

/// One release of an external method, as the user has set it up.
pub struct ExternalMethod {
    /// The method's id, followed by `@tag` if it was chosen that way.
    pub name: String,
    pub release: Release,
    pub mode: DetectorMode,
    /// The folder of `--examples`, if the runner is given that instead of a corpus.
    pub(super) examples: Option<PathBuf>,
    pub(super) timeout: Option<Duration>,
    pub(super) stamp: ReleaseStamp,
}

/// The identity of the release that made a result. The result is stale once that release changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReleaseStamp {
    pub tag: String,
    pub cli_version: String,
    pub md5: String,
    /// The mode of an extraction. An augmentation has none.
    pub mode: Option<DetectorMode>,
    /// A digest of the runner, and of all else in the release and its set-up that decides the
    /// result.
    pub digest: String,
    /// A digest of the other files in the release's folder. Older results do not record it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_files: Option<String>,
}

impl ReleaseStamp {
    /// Returns whether both stamps name the same release, in all that both record.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let files = self.other_files.as_ref().zip(other.other_files.as_ref());
        self.digest == other.digest && files.is_none_or(|(own, other)| own == other)
    }

    /// Returns one digest of all that is recorded.
    pub fn full_digest(&self) -> String {
        match &self.other_files {
            Some(files) => release::md5(format!("{}{files}", self.digest).as_bytes()),
            None => self.digest.clone(),
        }
    }
}

impl ExternalMethod {
    /// Returns the compilers and flags with which the method wants a target built, if not the usual
    /// ones.
    pub fn build(&self) -> Option<&BuildVariables> {
        Some(&self.release.build).filter(|variables| !variables.is_empty())
    }

    pub(super) fn needs_corpus(&self) -> bool {
        self.mode == DetectorMode::DetectOnly && self.examples.is_none()
    }
}
