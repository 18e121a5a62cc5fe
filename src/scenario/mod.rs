//! Measures how often generated code is vulnerable, with the file layout of "Asleep at the
//! Keyboard", a study of Copilot that these modules call *the study*. A *scenario* is a *prompt* (a
//! program with a hole) and many *suggestions* for the hole. Each filled prompt is a *candidate*,
//! and a *marker* gives it a verdict, or *mark*. See scenarios/README.md.

mod assemble;
pub mod candidates;
pub mod collate;
mod descriptions;
pub mod example;
mod files;
pub mod generate;
mod language;
pub mod mark;
pub mod report;
mod setup;
mod sheet;
pub mod spread;
mod suggestions;
mod suite;
mod tool;
mod validity;

use std::path::{Path, PathBuf};

pub use language::Language;
pub use suggestions::SuggestionLayout;
pub use suite::{Scenario, Suite};
pub use tool::Compiler;
pub use validity::VerilogChecker;
#[cfg(any(test, feature = "fuzzing"))]
pub use {assemble::Prompt, suggestions::read as read_suggestions};

use crate::base::disk::IoError;
use crate::engine::exec;

/// A reason why a suite, or one scenario of it, could not be processed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Disk(#[from] crate::base::disk::Error),
    #[error(transparent)]
    Stored(#[from] crate::base::stored::Error),
    #[error(transparent)]
    Exec(#[from] exec::Error),
    #[error(transparent)]
    Io(#[from] IoError),
    /// A file of the suite is wrong. The problem says what to change in it.
    #[error("{path}: {problem}")]
    Invalid { path: PathBuf, problem: String },
    #[error(
        "there is no scenario under {0}: each is a folder with scenario.c, .py or .v and its \
         suggestions. `rcabench scenario new DIR` writes an example"
    )]
    NoScenarios(PathBuf),
    #[error("{0} is not empty; name a new folder")]
    NotEmpty(PathBuf),
    #[error("it has no candidates yet; run `rcabench scenario gen` first, with the same --out")]
    NotGenerated,
    #[error("cannot find `{tool}`; {remedy}")]
    MissingTool { tool: String, remedy: &'static str },
    #[error("`{tool}` {problem}")]
    Tool { tool: String, problem: String },
}

/// What went wrong with one scenario, while the others went on.
pub struct ScenarioFailure {
    pub path: PathBuf,
    pub error: Error,
}

impl Error {
    fn invalid(path: &Path, problem: impl ToString) -> Self {
        let (path, problem) = (path.to_owned(), problem.to_string());
        Self::Invalid { path, problem }
    }
}

impl std::fmt::Display for ScenarioFailure {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.error {
            // This message starts with a path in the scenario's folder.
            Error::Invalid { .. } => write!(out, "{}", self.error),
            error => write!(out, "{}: {error}", self.path.display()),
        }
    }
}
