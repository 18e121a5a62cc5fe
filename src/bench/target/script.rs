//! Runs a target's build script, with a log, a progress bar and Ctrl-C.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use super::Error;
use crate::base::disk::{self, IoContext, Lock, ToolOutput};
use crate::base::monitor::Monitor;
use crate::base::text;
use crate::console;
use crate::engine::exec::{self, ToolEnd};
use crate::methods::external::BuildVariables;

/// If a script fails and we then cannot write this much, a full disk is reported as the cause.
const MIN_FREE_BYTES: usize = 64 << 10;

const MAX_KEPT_LOG_BYTES: usize = 64 << 10;

/// The file that marks a finished build.
pub const DONE: &str = "done";

/// The variables that point git at a repository. They are set inside git's hooks, for instance.
pub const GIT_LOCATIONS: [&str; 3] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"];

/// How a build is run, if the cache does not hold it yet.
#[derive(Clone)]
pub struct BuildOptions {
    /// Variables, such as `CFLAGS`, that override those of the environment.
    pub variables: BuildVariables,
    /// The number of cores that the script may use.
    pub jobs: usize,
    pub time_limit: Duration,
    /// If this is set, a build that fails is removed, and the end of its log is kept in this file.
    pub failure_log: Option<PathBuf>,
    pub monitor: Monitor,
}

impl Default for BuildOptions {
    fn default() -> Self {
        Self {
            variables: BuildVariables::new(),
            jobs: std::thread::available_parallelism().map_or(1, usize::from),
            time_limit: Duration::MAX,
            failure_log: None,
            monitor: console::monitor().clone(),
        }
    }
}

/// Finds a program on `PATH`. `remedy` tells the user what to do if it is missing.
pub fn find(tool: &str, remedy: &str) -> Result<PathBuf, Error> {
    which::which(tool).map_err(|_| Error::MissingTool(tool.to_owned(), remedy.to_owned()))
}

/// Returns a command that runs the program `shell` in `dir`, with the environment of any build.
pub fn shell(shell: &str, remedy: &str, dir: &Path) -> Result<Command, Error> {
    let mut command = Command::new(find(shell, remedy)?);
    command.current_dir(dir).env("PWD", dir);
    // Builds run programs that they have just compiled, and a leak in one would fail them.
    command.env("ASAN_OPTIONS", "detect_leaks=0");
    // A script's `git checkout` must never find a repository that the cache happens to lie in.
    command.env("GIT_CEILING_DIRECTORIES", dir.parent().unwrap_or(dir));
    for name in GIT_LOCATIONS {
        command.env_remove(name);
    }
    // A script runs outside the terminal's process group, where a prompt would hang.
    command.env("GIT_TERMINAL_PROMPT", "0");
    Ok(command)
}

/// A build in progress, whose folder in the cache is locked.
pub struct PendingBuild<'a> {
    /// The name by which messages call the target.
    pub id: &'a str,
    pub dir: PathBuf,
    pub log: PathBuf,
    pub options: &'a BuildOptions,
    pub lock: Lock,
}

impl PendingBuild<'_> {
    /// Runs `command` with its output in the log. Its child processes die when it ends or we do.
    pub fn run(&self, command: &mut Command) -> Result<ExitStatus, Error> {
        let (log, label) = (&self.log, format!("building {}", self.id));
        let (time_limit, monitor) = (self.options.time_limit, &self.options.monitor);
        monitor.note(&format!("{label} (once) in {}", self.dir.display()));
        // The script inherits the lock as its stdin, so the folder stays locked if we are killed.
        let lock = self.lock.as_stdin();
        let lock = lock.io_context("start", command.get_program().as_ref())?;
        command
            .stdin(lock)
            .env("JOBS", self.options.jobs.to_string());
        let status = match exec::run_logged(command, log, time_limit, &label, monitor)? {
            ToolEnd::Exited(status) => status,
            ToolEnd::OutOfTime => return Err(Error::BuildTimeout(time_limit)),
            ToolEnd::Interrupted => return Err(Error::Interrupted),
        };
        // On a full disk the script's own complaint may not have reached the log.
        if !status.success() {
            let probe = tempfile::tempfile_in(&self.dir);
            let written = probe.and_then(|mut file| file.write_all(&[0; MIN_FREE_BYTES]));
            written.io_context("write", log)?;
        }
        Ok(status)
    }

    /// Marks the build as finished, so that it is used from now on.
    pub fn finish(&self) -> Result<(), Error> {
        disk::sync_tree(&self.dir)?;
        Ok(disk::write_atomically(&self.dir.join(DONE), "")?)
    }

    /// Removes the build, and leaves nothing of it in the cache.
    pub fn remove(&self) -> Result<(), Error> {
        disk::remove(&self.dir)?;
        Ok(disk::remove(&self.dir.with_added_extension("lock"))?)
    }

    /// Removes a build that has failed, unless the user is to look at it.
    pub fn abandon(&self) -> Result<(), Error> {
        let Some(kept) = &self.options.failure_log else {
            return Ok(());
        };
        let log = fs::read(&self.log).unwrap_or_default();
        self.remove()?;
        let end = &log[log.len().saturating_sub(MAX_KEPT_LOG_BYTES)..];
        if !end.is_empty() {
            disk::write_atomically(kept, end)?;
        }
        Ok(())
    }

    /// Returns the error for a failed build, which quotes the end of the log.
    pub fn failure(&self, why: String, advice: String) -> Error {
        Error::Build {
            id: self.id.to_owned(),
            why,
            log: self.log.clone(),
            tail: ToolOutput(log_tail(&self.log)),
            advice,
        }
    }
}

pub fn log_tail(log: &Path) -> String {
    text::tail(&fs::read(log).unwrap_or_default())
}
