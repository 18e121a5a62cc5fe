//! Methods by name: ours, and other people's programs behind MUBench's detector interface.
//!
//! Nothing here is given a target or its accepted lines, so no runner can be handed them.

mod augmentation;
mod built_in;
mod catalog;
mod display;
mod error;
mod extraction;
mod findings;
mod places;
mod process;
pub mod release;
mod session;
mod sources;
mod spectrum;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

pub use built_in::BuiltIn;
pub use catalog::{Choices, Listed, Methods};
pub use error::Error;
#[cfg(any(test, feature = "fuzzing"))]
pub use findings::{read_sarif, read_yaml, to_yaml};
pub use release::{Kind, Mode};

use super::augment::{Augmentation, Budget, Checkpoint, Stats};
use super::corpus::Corpus;
use super::extract::Extraction;
use super::rank::Ranking;
use crate::bench::target::Variables;
use crate::engine::exec::{Command, Subject};
use release::Release;

/// The folder, beside a result, that keeps a runner's findings, statistics and log.
pub const OUTPUT: &str = "runner_output";
/// The log in that folder.
pub const LOG: &str = "out.log";

/// One release of an external method, as the user has set it up.
pub struct External {
    /// The method's id, followed by `@tag` if it was chosen that way.
    name: String,
    pub release: Release,
    pub mode: Mode,
    examples: Option<PathBuf>,
    timeout: Option<Duration>,
    stamp: Stamp,
}

/// Which release made a result. The result is stale once that release has changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub tag: String,
    pub cli_version: String,
    pub md5: String,
    /// `None` for an augmentation.
    pub mode: Option<Mode>,
    /// Of the program, and of all else in the release and its set-up that decides the result.
    pub digest: String,
    /// A digest of the other files in the release's folder. Older releases did not record it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_files: Option<String>,
}

impl Stamp {
    /// Whether both name the same release, in all that both record.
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

/// The circumstances of one use of a method. Built-in methods heed only the deadline and the
/// checkpoint.
#[derive(Clone, Copy, Default)]
pub struct Occasion<'a> {
    /// When the whole must be over.
    pub deadline: Option<Instant>,
    /// The program as the method asked to have it built.
    pub own_build: Option<&'a Command>,
    /// Which folder of the examples to prefer.
    pub examples: Option<&'a str>,
    /// The folder that gets [`OUTPUT`].
    pub keep_in: Option<&'a Path>,
    pub checkpoint: Option<Checkpoint<'a>>,
}

/// The method for one step of an analysis.
#[derive(Clone, Copy)]
pub enum Chosen<M> {
    BuiltIn(M),
    External(&'static External),
}

pub type Augmenter = Chosen<&'static Augmentation>;
pub type Extractor = Chosen<&'static Extraction>;

impl<M> Chosen<M> {
    pub fn external(self) -> Option<&'static External> {
        match self {
            Self::BuiltIn(_) => None,
            Self::External(method) => Some(method),
        }
    }

    pub fn stamp(self) -> Option<Stamp> {
        self.external().map(|method| method.stamp.clone())
    }
}

impl Augmenter {
    pub fn name(self) -> &'static str {
        match self {
            Self::BuiltIn(method) => method.name,
            Self::External(method) => &method.name,
        }
    }

    pub fn run(
        self,
        subject: &Subject,
        budget: Budget,
        occasion: Occasion<'_>,
    ) -> Result<(Corpus, Stats), crate::bench::Error> {
        match self {
            Self::BuiltIn(method) => Ok(method.run_with(subject, budget, occasion.checkpoint)?),
            Self::External(method) => augmentation::run(method, subject, budget, occasion)
                .map_err(|cause| method.blame(cause)),
        }
    }
}

impl Extractor {
    pub fn name(self) -> &'static str {
        match self {
            Self::BuiltIn(method) => method.name,
            Self::External(method) => &method.name,
        }
    }

    pub fn needs_corpus(self) -> bool {
        match self {
            Self::BuiltIn(method) => method.needs_corpus,
            Self::External(method) => method.needs_corpus(),
        }
    }

    pub fn run(
        self,
        subject: &Subject,
        corpus: &Corpus,
        occasion: Occasion<'_>,
    ) -> Result<Ranking, crate::bench::Error> {
        match self {
            Self::BuiltIn(method) => Ok(method.run(subject, corpus, occasion.deadline)?),
            Self::External(method) => extraction::run(method, subject, corpus, occasion)
                .map_err(|cause| method.blame(cause)),
        }
    }
}

impl External {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The compilers and flags with which it wants a target built, if not the usual ones.
    pub fn build(&self) -> Option<&Variables> {
        Some(&self.release.build).filter(|variables| !variables.is_empty())
    }

    fn needs_corpus(&self) -> bool {
        self.mode == Mode::DetectOnly && self.examples.is_none()
    }

    fn blame(&self, cause: Error) -> crate::bench::Error {
        match cause {
            Error::Exec(error) => error.into(),
            cause => crate::bench::Error::Method(self.name.clone(), Box::new(cause)),
        }
    }
}
