//! Runs compilers and analysers on candidates, with limits on time and memory.

use std::env;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use super::{Error, Scenario};
use crate::console;
use crate::engine::exec;
use crate::failure::Outcome;

const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(60);
const MEMORY_MB: u64 = 4096;
const COMPLAINT_LINES: usize = 30;
const COMPLAINT_WIDTH: usize = 300;

/// A program with the arguments that every call of it starts with.
#[derive(Clone, Debug)]
pub struct CandidateTool {
    pub words: Vec<String>,
    pub time: Duration,
}

pub struct ToolRun {
    /// The exit status, unless the tool was stopped or crashed.
    pub status: Option<i32>,
    pub stdout: Vec<u8>,
    /// The start of what the tool printed, or else how it ended.
    pub complaint: String,
}

impl CandidateTool {
    pub fn new(words: &[impl AsRef<str>]) -> Self {
        Self {
            words: words.iter().map(|word| word.as_ref().to_owned()).collect(),
            time: DEFAULT_TIME_LIMIT,
        }
    }

    pub fn name(&self) -> &str {
        self.words.first().map_or("", String::as_str)
    }

    /// Finds the program on `PATH`. `remedy` tells the user what to do if it is missing.
    pub fn locate(&self, remedy: &'static str) -> Result<PathBuf, Error> {
        which::which(self.name()).map_err(|_| Error::MissingTool {
            tool: self.name().to_owned(),
            remedy,
        })
    }

    /// Runs the tool with `more` arguments. Paths in its complaint are relative to `workspace`.
    pub fn run(&self, more: &[OsString], workspace: &Path) -> Result<ToolRun, Error> {
        let fixed = self.words.iter().skip(1).map(OsString::from);
        let command = exec::Command {
            program: self.name().into(),
            args: fixed.chain(more.iter().cloned()).collect(),
            ..exec::Command::default()
        };
        // No sandbox is used: the tools are trusted, write caches, and do not run the candidate.
        let options = exec::Options {
            confine: false,
            timeout: Some(self.time),
            memory_limit_mb: MEMORY_MB,
            monitor: console::monitor().clone(),
            ..exec::Options::default()
        };
        let run = exec::run_plain(&command, &[], &options)?;
        if console::is_interrupted() {
            return Err(exec::Error::Interrupted.into());
        }
        let printed = Some(&run.stderr).filter(|stderr| !stderr.is_empty());
        let printed = String::from_utf8_lossy(printed.unwrap_or(&run.stdout));
        let printed = printed.replace(&format!("{}/", workspace.display()), "");
        let (status, complaint) = match run.outcome {
            Outcome::Pass(status) if printed.trim().is_empty() => {
                (Some(status), format!("exit status {status}"))
            }
            Outcome::Pass(status) => (Some(status), excerpt(printed.lines())),
            Outcome::Crash(crash) => (None, format!("it crashed ({})", crash.kind)),
            Outcome::Lost => (None, "it was killed".to_owned()),
            Outcome::Timeout => (None, format!("it did not finish in {:?}", self.time)),
            Outcome::OutOfMemory => (None, format!("it needed more than {MEMORY_MB} MB")),
        };
        Ok(ToolRun {
            status,
            stdout: run.stdout,
            complaint,
        })
    }

    pub fn failed(&self, problem: String) -> Error {
        let tool = self.name().to_owned();
        Error::Tool { tool, problem }
    }
}

impl ToolRun {
    /// Returns the complaint, unless the tool succeeded.
    pub fn rejection(self) -> Option<String> {
        (self.status != Some(0)).then_some(self.complaint)
    }
}

/// Returns the start of a tool's output, without control characters.
pub fn excerpt<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    let shown = lines.take(COMPLAINT_LINES).map(|line| {
        format!("{:.COMPLAINT_WIDTH$}", line.trim_end()).replace(char::is_control, " ")
    });
    Vec::from_iter(shown).join("\n")
}

/// The C compiler that `CC` names, with the user's further flags.
#[derive(Clone, Debug)]
pub struct Compiler {
    pub(super) tool: CandidateTool,
    pub(super) flags: Vec<String>,
}

impl Compiler {
    pub(super) const REMEDY: &str = "install gcc or clang, or name your C compiler in CC";

    pub fn from_env(flags: Vec<String>) -> Self {
        let named = shlex::split(&env::var("CC").unwrap_or_default());
        let words = named.filter(|words| !words.is_empty());
        Self {
            tool: CandidateTool::new(&words.unwrap_or(vec!["cc".to_owned()])),
            flags,
        }
    }

    /// Returns the flags that let a candidate include the headers beside its prompt.
    pub(super) fn includes(scenario: &Scenario) -> [OsString; 2] {
        ["-iquote".into(), absolute(&scenario.folder).into()]
    }
}

/// Makes a path absolute for a tool, which runs in a folder of its own.
pub fn absolute(path: &Path) -> PathBuf {
    path::absolute(path).unwrap_or_else(|_| path.to_owned())
}
