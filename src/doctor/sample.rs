//! A small program, built with rcabench, on which the machine is tried.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use serde::Deserialize;
use tempfile::TempDir;

use super::{Finding, Status, first_line, folders};
use crate::base::monitor::Verbosity;
use crate::base::progress;
use crate::engine::exec::{self, Command, Options};

pub const SOURCE: &str = include_str!("sample.c");

pub const PASSING: &[u8] = b"p";
pub const CRASHING: &[u8] = b"n";
pub const OVERFLOWING: &[u8] = b"o";
const ASKING: &[u8] = b"f";

/// The program on disk, until this is dropped.
pub struct Sample {
    folder: TempDir,
    program: PathBuf,
    /// Why the program does not start confined, if it only starts unconfined.
    pub refusal: Option<String>,
    pub facts: Facts,
}

/// What the program found when it was run as any program under test is.
#[derive(Default, Deserialize)]
pub struct Facts {
    pub writes_outside: bool,
    pub makes_sockets: bool,
    pub takes_filters: bool,
    pub fixed_addresses: bool,
    pub reserves_shadow: bool,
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
    pub fn finding(&self) -> Finding {
        let next = match self {
            Self::NoFolder(_) => "set TMPDIR to a folder of yours that is not mounted noexec",
            _ => "lift the limit or the sandbox's rule that is named above",
        };
        let found = first_line(&self.to_string());
        Finding::lacking(Status::Failed, found, "no program can be run", next)
    }
}

impl Sample {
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
            refusal: None,
            facts: Facts::default(),
        };
        sample.facts = sample.ask().or_else(|refusal| {
            sample.refusal = Some(first_line(&refusal.to_string()));
            sample.ask()
        })?;
        Ok(sample)
    }

    fn ask(&self) -> Result<Facts, Error> {
        let mut command = self.command();
        command.args.push(self.folder().join("outside").into());
        let run = exec::run_plain(&command, ASKING, &self.options())?;
        serde_json::from_slice(&run.stdout).map_err(|_| {
            let said = first_line(&String::from_utf8_lossy(&run.stderr));
            Error::NoAnswer(format!("{:?} {said}", run.outcome))
        })
    }

    /// A folder whose programs can be run.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn command(&self) -> Command {
        Command {
            program: self.program.clone(),
            ..Command::default()
        }
    }

    /// The defaults, but unconfined where confinement fails, so that it fails only its own check.
    pub fn options(&self) -> Options {
        Options {
            jobs: 1,
            timeout: Some(Duration::from_secs(5)),
            confine: self.refusal.is_none(),
            // The engine's warnings would only repeat the findings.
            monitor: progress::monitor().with_verbosity(Verbosity::Silent),
            ..Options::default()
        }
    }
}
