//! The method that was chosen for one step of an analysis, built in or external, and how it is run.

use std::path::Path;
use std::time::Instant;

use super::augment::{Augmentation, Budget, Checkpoint, Stats};
use super::corpus::Corpus;
use super::external::{self, ExternalMethod, ReleaseStamp};
use super::extract::Extraction;
use super::rank::Ranking;
use crate::engine::exec::{self, Command, Subject};
use crate::methods::extract::causal::Handover;

/// A reason why a method gave no result.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Exec(#[from] exec::Error),
    #[error(transparent)]
    External(ExternalFailure),
}

/// A failure of an external method itself, as opposed to a failure of our engine.
#[derive(Debug, thiserror::Error)]
#[error("{method}: {cause}")]
pub struct ExternalFailure {
    method: &'static str,
    #[source]
    pub cause: Box<external::Error>,
}

impl Error {
    fn from_external(method: &'static ExternalMethod, cause: external::Error) -> Self {
        match cause {
            external::Error::Exec(error) => Self::Exec(error),
            cause => Self::External(ExternalFailure {
                method: &method.name,
                cause: Box::new(cause),
            }),
        }
    }
}

/// What one use of a method needs to know besides its subject. Built-in methods use only the
/// deadline, the checkpoint and the cache.
#[derive(Clone, Copy, Default)]
pub struct MethodContext<'a> {
    /// The time by which the whole analysis must be over.
    pub deadline: Option<Instant>,
    /// The command for a second build of the program, made with an external method's flags.
    pub own_build: Option<&'a Command>,
    /// The subfolder of `--examples` to prefer, which is the id of the target.
    pub examples: Option<&'a str>,
    /// The folder in which a runner's output is kept, as [`external::OUTPUT_FOLDER`].
    pub keep_in: Option<&'a Path>,
    pub checkpoint: Option<Checkpoint<'a>>,
    pub handover: Option<&'a Handover>,
}

/// The method for one step of an analysis.
#[derive(Clone, Copy)]
pub enum Chosen<M> {
    BuiltIn(M),
    External(&'static ExternalMethod),
}

/// A chosen augmentation, which makes a corpus.
pub type Augmenter = Chosen<&'static Augmentation>;
/// A chosen extraction, which ranks lines.
pub type Extractor = Chosen<&'static Extraction>;

impl<M> Chosen<M> {
    pub fn external(self) -> Option<&'static ExternalMethod> {
        match self {
            Self::BuiltIn(_) => None,
            Self::External(method) => Some(method),
        }
    }

    /// Returns the stamp of the release, if the method is external.
    pub fn stamp(self) -> Option<ReleaseStamp> {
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
        context: MethodContext<'_>,
    ) -> Result<(Corpus, Stats), Error> {
        match self {
            Self::BuiltIn(method) => Ok(method.run(subject, budget, context)?),
            Self::External(method) => external::augment(method, subject, budget, context)
                .map_err(|cause| Error::from_external(method, cause)),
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
        context: MethodContext<'_>,
    ) -> Result<Ranking, Error> {
        match self {
            Self::BuiltIn(method) => Ok(method.run(subject, corpus, context)?),
            Self::External(method) => external::extract(method, subject, corpus, context)
                .map_err(|cause| Error::from_external(method, cause)),
        }
    }
}
