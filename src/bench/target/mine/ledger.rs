//! The file that records what became of each candidate, from which a later run resumes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::{disk, stored};
use crate::bench::target::Error;

const FILE: &str = "commits.json";

/// Why a commit gives no bug. The order is that of the steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rejection {
    NoInput,
    NoSource,
    TooLarge,
    AddsSource,
    UnstorableName,
    MissingFile,
    Duplicate,
    HoldsSecret,
    NoUsableInput,
    BuildFails,
    BuildHangs,
    FixDoesNotBuild,
    NoFailure,
    StillFails,
    FailsOnlyAfter,
    Flaky,
    CannotAnalyse,
    FixNotExecuted,
}

impl Rejection {
    pub fn describe(self) -> &'static str {
        match self {
            Self::NoInput => "adds or edits no file that matches --inputs",
            Self::NoSource => "changes no code outside tests and comments",
            Self::TooLarge => {
                "changes more than three source files, or more lines than --max-lines"
            }
            Self::AddsSource => "adds or removes a source file",
            Self::UnstorableName => "changes a file whose name is not UTF-8",
            Self::MissingFile => "changes a file that this clone lacks; clone without --filter",
            Self::HoldsSecret => "its fix or input looks secret; --include allows the file",
            Self::Duplicate => "repeats the fix of another commit",
            Self::NoUsableInput => {
                "has no input that is in the clone, within 16 MiB and can be extracted"
            }
            Self::BuildFails => "the build fails before the fix",
            Self::BuildHangs => "the build takes longer than --build-timeout",
            Self::FixDoesNotBuild => "the build fails with the fix",
            Self::NoFailure => "the input does not fail before the fix",
            Self::StillFails => "the input still fails after the fix",
            Self::FailsOnlyAfter => "the input fails only after the fix",
            Self::Flaky => "the input does not fail every time",
            Self::CannotAnalyse => "the failure cannot be analysed",
            Self::FixNotExecuted => "the failing run executes no line of the fix",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum MiningResult {
    /// The commit fixes a crash or another failure, and has become a target.
    Crash {
        target: String,
        /// The kind and the place of the crash.
        crash: String,
        doubts: Vec<String>,
    },
    /// The commit changes a result, which no rule has declared to be wrong.
    WrongResult {
        /// The copy of the failing input, relative to the ledger's folder.
        input: PathBuf,
    },
    Rejected {
        reason: Rejection,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        detail: Option<String>,
    },
}

impl MiningResult {
    pub fn is_crash(&self) -> bool {
        matches!(self, Self::Crash { .. })
    }

    pub fn is_rejection(&self) -> bool {
        matches!(self, Self::Rejected { .. })
    }
}

impl From<Rejection> for MiningResult {
    fn from(reason: Rejection) -> Self {
        let detail = None;
        Self::Rejected { reason, detail }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LedgerEntry {
    /// The first line of the commit's message.
    pub subject: String,
    /// A digest of the flags and the compiler with which the commit was tried.
    pub settings: String,
    #[serde(flatten)]
    pub result: MiningResult,
}

/// The commits of one project that have been built, by id.
#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    pub commits: BTreeMap<String, LedgerEntry>,
}

impl Ledger {
    pub fn open(folder: &Path) -> Result<Self, Error> {
        match folder.join(FILE) {
            path if path.exists() => Ok(stored::read(&path)?),
            _ => Ok(Self::default()),
        }
    }

    pub fn save(&self, folder: &Path) -> Result<(), Error> {
        Ok(disk::write_atomically(
            &folder.join(FILE),
            stored::to_json(self),
        )?)
    }
}
