//! The sample program (`sample.c`), which is built with rcabench and on which the checks are run.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use serde::Deserialize;
use tempfile::TempDir;

use super::{CheckResult, CheckStatus, first_line, folders};
use crate::base::monitor::Verbosity;
use crate::console;
use crate::engine::exec::{self, Command, Options};

pub const SOURCE: &str = include_str!("sample.c");

/// The inputs that make the program pass, crash, overflow a buffer, and print its [`SampleFacts`].
pub const PASSING: &[u8] = b"p";
pub const CRASHING: &[u8] = b"n";
pub const OVERFLOWING: &[u8] = b"o";
const PRINT_FACTS: &[u8] = b"f";

/// The sample program in a temporary folder, which is removed when this is dropped.
pub struct Sample {
    folder: TempDir,
    program: PathBuf,
    /// Why the program does not start confined, if it starts only unconfined.
    pub confinement_error: Option<String>,
    pub facts: SampleFacts,
}

/// What the program reports that it can do, when it runs in the sandbox of any program under test.
#[derive(Default, Deserialize)]
pub struct SampleFacts {
    pub writes_outside: bool,
    pub makes_sockets: bool,
    pub takes_filters: bool,
    pub fixed_addresses: bool,
    /// Whether it can reserve the addresses of AddressSanitizer's shadow memory.
    pub reserves_shadow: bool,
    /// Whether its core size limit is 1, which keeps cores from a pipe in `kernel.core_pattern`.
    pub keeps_cores_from_pipes: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no folder lets a program be written and run: {0}")]
    NoFolder(io::Error),
    #[error(transparent)]
    Exec(#[from] exec::Error),
    #[error("the test program gave no answer: {0}")]
    NoAnswer(String),
}

impl Error {
    pub fn to_result(&self) -> CheckResult {
        let next = match self {
            Self::NoFolder(_) => "set TMPDIR to a folder of yours that is not mounted noexec",
            _ => "lift the limit or the sandbox's rule that is named above",
        };
        let found = first_line(&self.to_string());
        CheckResult::problem(CheckStatus::Failed, found, "no program can be run", next)
    }
}

impl Sample {
    /// Writes the program to the first folder that can run it, and reads its facts.
    pub fn unpack() -> Result<Self, Error> {
        let others = [Some("/dev/shm".into()), folders::nearest_to_cache()];
        let mut placed = folders::place_sample(&env::temp_dir());
        for parent in others.iter().flatten() {
            placed = placed.or_else(|first| folders::place_sample(parent).map_err(|_| first));
        }
        let (folder, program) = placed.map_err(Error::NoFolder)?;
        let mut sample = Self {
            folder,
            program,
            confinement_error: None,
            facts: SampleFacts::default(),
        };
        sample.facts = sample.read_facts().or_else(|error| {
            sample.confinement_error = Some(first_line(&error.to_string()));
            sample.read_facts()
        })?;
        Ok(sample)
    }

    fn read_facts(&self) -> Result<SampleFacts, Error> {
        let mut command = self.command();
        command.args.push(self.folder().join("outside").into());
        let run = exec::run_plain(&command, PRINT_FACTS, &self.options())?;
        serde_json::from_slice(&run.stdout).map_err(|_| {
            let stderr = first_line(&String::from_utf8_lossy(&run.stderr));
            Error::NoAnswer(format!("{:?} {stderr}", run.outcome))
        })
    }

    /// Returns the program's folder, in which programs are known to run.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn command(&self) -> Command {
        Command {
            program: self.program.clone(),
            ..Command::default()
        }
    }

    /// Returns the options for running the program. If confinement fails it is turned off, so that
    /// it fails only the checks of confinement.
    pub fn options(&self) -> Options {
        Options {
            jobs: 1,
            timeout: Some(Duration::from_secs(5)),
            confine: self.confinement_error.is_none(),
            // The engine's warnings would only repeat the findings.
            monitor: console::monitor().with_verbosity(Verbosity::Silent),
            ..Options::default()
        }
    }
}
