//! Running the untouched binary, which is the truth that every executor must agree with.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::libc;
use nix::unistd::Pid;

use super::confine::{Extras, Watcher};
use super::keeper;
use super::launch::Launcher;
use super::limits::{Limits, await_end};
use super::memory_file::Capture;
use super::sanitizers::{Report, Signals};
use super::scratch::Scratch;
use crate::exec::crash::PANIC;
use crate::exec::{Command, Doing, Error, Options, Outcome};

/// The limit on a run when the user gives none and nothing is known to fit one to.
pub const FIRST_TIMEOUT: Duration = Duration::from_secs(20);

/// What a Rust program exits with when its main thread panics.
const PANIC_STATUS: i32 = 101;

/// A run of the untouched binary, with its limits and confinement but nothing of ours inside.
pub struct PlainRun {
    /// A crash has its kind, but no place.
    pub outcome: Outcome,
    /// The last megabyte of each stream, and after standard error any sanitizer's report.
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub elapsed: Duration,
    /// What it was called and where it ran, which its output may mention.
    pub program: PathBuf,
    pub folder: PathBuf,
}

/// Runs any program once, untouched, whether or not it crashes.
pub fn run_plain(command: &Command, input: &[u8], options: &Options) -> Result<PlainRun, Error> {
    run(&Launcher::new(command, options)?, input, &[])
}

pub fn run(
    launcher: &Launcher,
    input: &[u8],
    variables: &[(&str, &str)],
) -> Result<PlainRun, Error> {
    let mut scratch = launcher.scratch(input)?;
    let mut run = run_in(launcher, &scratch, variables)?;
    if scratch.is_full() {
        scratch.end_run(&mut run.outcome)?;
    }
    Ok(run)
}

pub fn run_in(
    launcher: &Launcher,
    scratch: &Scratch,
    variables: &[(&str, &str)],
) -> Result<PlainRun, Error> {
    let (stdout, stderr) = (Capture::new()?, Capture::new()?);
    let mut command = launcher.command(scratch, Signals::Sanitizer)?;
    command
        .envs(variables.iter().copied())
        .stdout(stdout.stdio()?)
        .stderr(stderr.stdio()?);
    let start = Instant::now();
    let extras = Extras {
        watcher: Watcher::Keeper,
        ..Extras::default()
    };
    let mut child = launcher.spawn(command, scratch, extras)?;
    let id = Pid::from_raw(child.id() as i32);
    // A limit meant for one input must not count the program's start-up against it.
    let time = launcher
        .options
        .timeout
        .map_or(FIRST_TIMEOUT, |limit| limit + Duration::from_secs(1));
    let ((), stopped) = Limits::new(time, &launcher.options).enforce(
        keeper::ward(id),
        || keeper::dismiss(id),
        || await_end(id),
    );
    let elapsed = start.elapsed();
    let status = child.wait().doing("wait for the program")?;
    let (stdout, stderr) = (stdout.read()?, [stderr.read()?, scratch.reports()].concat());
    let aborted = status.signal() == Some(libc::SIGABRT);
    let reported = || {
        let report = Report::last_in(&stderr).filter(|_| !status.success());
        let panicked = (aborted || status.code() == Some(PANIC_STATUS)) && tells_of_panic(&stderr);
        let kind = report.and_then(|report| report.kind(aborted));
        kind.or(panicked.then_some(PANIC.into()))
            .map(Outcome::of_kind)
    };
    let outcome = stopped
        .or_else(reported)
        .unwrap_or_else(|| Outcome::of_status(status.into_raw()));
    Ok(PlainRun {
        outcome,
        stdout,
        stderr,
        elapsed,
        program: launcher.program.clone(),
        folder: scratch.path().to_owned(),
    })
}

impl PlainRun {
    /// Whether a Rust program went on after a panic, to end in another way.
    pub(in crate::exec) fn has_caught_a_panic(&self) -> bool {
        let is_other = matches!(&self.outcome, Outcome::Crash(crash) if crash.kind != PANIC);
        is_other && tells_of_panic(&self.stderr)
    }
}

fn tells_of_panic(stderr: &[u8]) -> bool {
    String::from_utf8_lossy(stderr).contains(" panicked at ")
}
