//! Runs a target's build script, with a log, a progress bar and Ctrl-C.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use super::Error;
use crate::base::disk::{IoContext, Lock, ToolOutput};
use crate::base::text;
use crate::console;
use crate::engine::exec;

/// If a script fails and we then cannot write this much, a full disk is reported as the cause.
const MIN_FREE_BYTES: usize = 64 << 10;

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
    // A script runs outside the terminal's process group, where a prompt would hang.
    command.env("GIT_TERMINAL_PROMPT", "0");
    Ok(command)
}

/// A build in progress, whose folder in the cache is locked.
pub struct PendingBuild<'a> {
    /// The name by which messages call the target.
    pub id: &'a str,
    pub dir: &'a Path,
    pub log: PathBuf,
    pub lock: Lock,
}

impl PendingBuild<'_> {
    /// Runs `command` with its output in the log. Its child processes die when it ends or we do.
    pub fn run(&self, command: &mut Command) -> Result<ExitStatus, Error> {
        let (log, label) = (&self.log, format!("building {}", self.id));
        console::note(&format!("{label} (once) in {}", self.dir.display()));
        // The script inherits the lock as its stdin, so the folder stays locked if we are killed.
        let lock = self.lock.as_stdin();
        let lock = lock.io_context("start", command.get_program().as_ref())?;
        let status = exec::run_logged(command.stdin(lock), log, &label, console::monitor())?;
        let status = status.ok_or(Error::Interrupted)?;
        // On a full disk the script's own complaint may not have reached the log.
        if !status.success() {
            let probe = tempfile::tempfile_in(self.dir);
            let written = probe.and_then(|mut file| file.write_all(&[0; MIN_FREE_BYTES]));
            written.io_context("write", log)?;
        }
        Ok(status)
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
