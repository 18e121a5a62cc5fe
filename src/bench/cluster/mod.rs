//! Runs trials on other machines that share our folders, through Slurm or through printed commands.
//!
//! A trial's command is the user's command line with `--trial` added. It skips finished steps and
//! writes each result atomically, so it is idempotent and nothing needs merging.

mod slurm;
mod watch;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, io};

pub use watch::{Cluster, SlurmOptions};

use super::builds::PreparedBuilds;
use super::plan::Trial;
use crate::base::{disk::ToolOutput, stored};

const CONFIG_FILE: &str = "config.yaml";
const BUILDS_FILE: &str = "builds.json";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`{0}` is not on PATH; --backend slurm is for a machine that submits Slurm jobs")]
    NoSlurm(&'static str),
    #[error("cannot run {0}: {1}")]
    Start(&'static str, io::Error),
    #[error("{0} failed: {1}")]
    Refused(&'static str, String),
    #[error("{0} cannot be used here; {1}")]
    Flag(String, &'static str),
    #[error("Slurm cannot log in {0}; choose an output whose path is UTF-8 with no backslash")]
    UnusableLogPath(PathBuf),
    #[error("this cluster allows no job arrays; --print-commands gives a command for each trial")]
    NoArrays,
    #[error("its task ended {0} times without a result. The end of {1}:\n{2}")]
    Lost(u32, PathBuf, #[source] ToolOutput),
    #[error("this machine does not have {0}; set RCABENCH_CACHE to a folder that all nodes share")]
    NotShared(PathBuf),
    #[error("cannot make a shell command that starts this rcabench: {0}")]
    NoCommand(String),
}

/// This process's command line and working folder, from which each trial's command is made.
pub struct CommandLine {
    folder: PathBuf,
    words: Vec<OsString>,
}

impl CommandLine {
    /// Takes this process's arguments, without those that only concern submitting.
    pub fn current() -> Result<Self, Error> {
        let failed = |cause: io::Error| Error::NoCommand(cause.to_string());
        let mut words = vec![env::current_exe().map_err(failed)?.into()];
        let mut arguments = env::args_os().skip(1);
        while let Some(argument) = arguments.next() {
            // Results record the command line, and `--sbatch` may hold private environment values.
            match &*argument.to_string_lossy().replace('_', "-") {
                "--print-commands" => {}
                "--sbatch" => drop(arguments.next()),
                flag if flag.starts_with("--sbatch=") => {}
                _ => words.push(argument),
            }
        }
        Ok(Self {
            folder: env::current_dir().map_err(failed)?,
            words,
        })
    }

    /// Returns a line for `sh` that runs one trial from any working folder. `prepared` is the
    /// folder of the config and the builds that a Slurm task is submitted with.
    pub fn line(&self, trial: &Trial<'_>, prepared: Option<&Path>) -> Result<String, Error> {
        let mut trial_flags = vec![OsString::from(format!("--trial={}", trial.key()))];
        if let Some(folder) = prepared {
            trial_flags.extend(["--prepared".into(), folder.into()]);
        }
        let mut words = self.words.clone();
        let end = words.iter().take_while(|word| *word != "--").count();
        words.splice(end..end, trial_flags);
        let folder = quoted(&[self.folder.clone().into()])?;
        // Slurm signals only the script's process on cancellation, so rcabench must replace it.
        let exec = if prepared.is_some() { "exec " } else { "" };
        Ok(format!("cd {folder} && {exec}{}", quoted(&words)?))
    }
}

/// Quotes words for `sh`. Control characters are refused, since each command must be one line.
fn quoted(words: &[OsString]) -> Result<String, Error> {
    let bytes = shlex::bytes::try_join(words.iter().map(|word| word.as_bytes()));
    let text = bytes.ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let why = "a path or an argument holds a line break or an escape, or is not UTF-8";
    (text.filter(|text| !text.contains(|c: char| c.is_control() && c != '\t')))
        .ok_or_else(|| Error::NoCommand(why.to_owned()))
}

/// Returns the path of the config as it was when the tasks in `prepared` were submitted.
pub fn config_in(prepared: &Path) -> PathBuf {
    prepared.join(CONFIG_FILE)
}

/// Reads the builds that were made before `trial` was submitted, so that a node needs no compiler.
pub fn builds_in(prepared: &Path, trial: &Trial<'_>) -> Result<PreparedBuilds, super::Error> {
    let builds: PreparedBuilds = stored::read(&prepared.join(BUILDS_FILE))?;
    match builds.targets.get(&trial.target.id) {
        Some(programs) if !programs.usual.program.exists() => {
            Err(Error::NotShared(programs.usual.program.clone()).into())
        }
        _ => Ok(builds),
    }
}
