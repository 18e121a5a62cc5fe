//! Runs the untouched program. Such a plain run is the truth that every executor must agree with.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, process};

use nix::libc;
use nix::sys::resource::{Resource, getrlimit};

use super::confine::Cleanup;
use super::launch::Launcher;
use super::limits::{RunLimits, await_end};
use super::memory_file::Capture;
use super::reaper;
use super::rules::{Ending, Judge, Verdict};
use super::sanitizers::SignalOwner;
use super::scratch::Scratch;
use crate::engine::exec::{Command, Context, Error, Options};
use crate::failure::{FailureKind, Outcome, SanitizerReport};

/// The time limit of a run when the user sets none and there is no seed's time to fit one to.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(20);

/// The time that a plain run gets for starting, beyond the limit on a run.
const START_UP_TIME: Duration = Duration::from_secs(1);
/// The exit status of a Rust program whose main thread panics.
const PANIC_STATUS: i32 = 101;

/// A run of the untouched binary, with its limits and confinement but nothing of ours inside.
#[derive(Clone)]
pub struct PlainRun {
    /// How the run ended. A crash has its kind, but no place.
    pub outcome: Outcome,
    /// The last megabyte of standard output.
    pub stdout: Vec<u8>,
    /// The last megabyte of standard error, followed by any sanitizer's report.
    pub stderr: Vec<u8>,
    pub elapsed: Duration,
    /// The path of the program and the folder that it ran in, which its output may mention.
    pub program: PathBuf,
    pub folder: PathBuf,
    /// For a failure that is no crash, a clause on what showed it.
    pub symptom: Option<String>,
    /// Whether it was killed for writing too large a file, which counts as running out of memory.
    pub has_filled_file: bool,
}

/// Runs any program once, untouched, whether or not it crashes.
pub fn run_plain(command: &Command, input: &[u8], options: &Options) -> Result<PlainRun, Error> {
    Launcher::new(command, options)?.run_plain(input)
}

/// Runs any program once, and returns whether LeakSanitizer reports a leak at its end.
pub fn leaks(command: &Command, input: &[u8], options: &Options) -> Result<bool, Error> {
    Ok(Launcher::new(command, options)?.leaks(input))
}

impl Launcher {
    /// Returns whether LeakSanitizer reports a leak at the end of a run of `input`.
    pub fn leaks(&self, input: &[u8]) -> bool {
        let launcher = self.with(|launcher| launcher.watch.leaks = true);
        let run = launcher.run_plain(input);
        run.is_ok_and(|run| run.report() == Some(SanitizerReport::Leak))
    }

    /// Runs the untouched program once on `input`, in a fresh scratch folder.
    pub fn run_plain(&self, input: &[u8]) -> Result<PlainRun, Error> {
        let mut scratch = self.scratch(input)?;
        let mut run = run_in(self, &scratch, &[])?;
        if scratch.is_full() {
            scratch.end_run(&mut run.outcome)?;
        }
        Ok(run)
    }
}

/// Runs the program once and keeps all its standard output, and not only the end.
pub(super) fn run_for_output(launcher: &Launcher, input: &[u8]) -> Result<PlainRun, Error> {
    let (mut run, captures) = launch(launcher, &launcher.scratch(input)?, |_| {})?;
    run.stdout = captures[0].read_whole()?;
    Ok(run)
}

/// Runs a script of the user's in their working folder, with `stdin` as its standard input.
pub(super) fn run_script(
    launcher: &Launcher,
    input: &[u8],
    stdin: File,
) -> Result<PlainRun, Error> {
    let here = env::current_dir().context("find the working folder")?;
    let adjust = |command: &mut process::Command| {
        command.stdin(stdin).current_dir(here);
    };
    Ok(launch(launcher, &launcher.scratch(input)?, adjust)?.0)
}

/// Runs the program once in an existing `scratch` folder, with further environment `variables`.
pub fn run_in(
    launcher: &Launcher,
    scratch: &Scratch,
    variables: &[(&str, &str)],
) -> Result<PlainRun, Error> {
    let input = (!launcher.command.fail_if.is_empty()).then(|| fs::read(scratch.input_path()));
    let (mut run, [stdout, stderr]) = launch(launcher, scratch, |command| {
        command.envs(variables.iter().copied());
    })?;
    if let Some((kind, symptom)) = run.watched_failure(launcher) {
        (run.outcome, run.symptom) = (Outcome::unplaced(kind), Some(symptom));
    } else if let (&Outcome::Pass(status), Some(input)) = (&run.outcome, input) {
        let ending = Ending {
            status,
            output: &[stdout.read_whole()?, stderr.read_whole()?],
            folder: scratch.path(),
            input: &input.context("read the input file")?,
        };
        match Judge::new(launcher).judge(&ending)? {
            Verdict::Kept => {}
            Verdict::Unknown => {
                run.outcome = Outcome::Timeout;
                run.symptom = Some(
                    "gets no verdict from its rule, whose program crashes or does not end".into(),
                );
            }
            Verdict::Broken(breach) => {
                (run.outcome, run.symptom) = (Outcome::unplaced(breach.kind), Some(breach.symptom));
            }
        }
    }
    Ok(run)
}

/// Makes a run in which only a crash is a failure, and returns it with its two streams of output.
fn launch(
    launcher: &Launcher,
    scratch: &Scratch,
    adjust: impl FnOnce(&mut process::Command),
) -> Result<(PlainRun, [Capture; 2]), Error> {
    let captures = [Capture::new()?, Capture::new()?];
    let mut command = launcher.command(scratch, SignalOwner::Sanitizer)?;
    adjust(
        command
            .stdout(captures[0].stdio()?)
            .stderr(captures[1].stdio()?),
    );
    let start = Instant::now();
    let mut child = launcher.spawn(command, scratch, Cleanup::Reaper.into())?;
    let id = reaper::id_of(&child);
    // `--timeout` does not cover the program's start-up, which a plain run includes.
    let limit = launcher.options.timeout.map(|limit| limit + START_UP_TIME);
    let mut limits = RunLimits::new(limit.unwrap_or(DEFAULT_TIMEOUT), &launcher.options);
    if let Some(hang_after) = launcher.watch.hang_after {
        // A run that sleeps would otherwise get three times as long.
        let end = start + hang_after + START_UP_TIME.min(hang_after / 2);
        limits.deadline = limits.deadline.into_iter().chain([end]).min();
    }
    let ((), stopped) = limits.enforce(
        reaper::program_under(id),
        || reaper::stop(id),
        || await_end(id),
    );
    let elapsed = start.elapsed();
    let status = child.wait().context("wait for the program")?;
    let (stdout, stderr) = (
        captures[0].read()?,
        [captures[1].read()?, scratch.reports()].concat(),
    );
    if !status.success() && reports_failed_start(&stderr) {
        return Err(failure_to_start(&stderr));
    }
    let aborted = status.signal() == Some(libc::SIGABRT);
    let reported = || {
        let report = SanitizerReport::last_in(&stderr).filter(|_| !status.success());
        let panicked = (aborted || status.code() == Some(PANIC_STATUS)) && reports_panic(&stderr);
        let kind = report.and_then(|report| report.kind(aborted));
        kind.or(panicked.then_some(FailureKind::Panic))
            .map(Outcome::from_kind)
    };
    let outcome = stopped
        .or_else(reported)
        .unwrap_or_else(|| Outcome::from_wait_status(status.into_raw()));
    let run = PlainRun {
        outcome,
        stdout,
        stderr,
        elapsed,
        program: launcher.program.clone(),
        folder: scratch.path().to_owned(),
        symptom: None,
        has_filled_file: status.signal() == Some(libc::SIGXFSZ),
    };
    Ok((run, captures))
}

impl PlainRun {
    /// Returns the failure of this run that `launcher` watches for, and a clause on what showed it.
    pub(in crate::engine::exec) fn watched_failure(
        &self,
        launcher: &Launcher,
    ) -> Option<(FailureKind, String)> {
        let (watch, limit) = (&launcher.watch, launcher.options.memory_limit_mb);
        let says = |message: &str| String::from_utf8_lossy(&self.stderr).contains(message);
        Some(match (&self.outcome, watch.hang_after) {
            (Outcome::Timeout, Some(time)) if self.elapsed >= time && self.symptom.is_none() => (
                FailureKind::Hang,
                format!("is still running after {:.1?}", self.elapsed),
            ),
            (Outcome::OutOfMemory, Some(_)) if self.has_filled_file => {
                (FailureKind::Hang, "goes on writing past 64 MB".to_owned())
            }
            (Outcome::OutOfMemory, Some(_)) => {
                let reported = self.report().and_then(|report| report.kind(false));
                (
                    reported.unwrap_or(FailureKind::OutOfMemory),
                    format!("needs more than {limit} MB"),
                )
            }
            _ if watch.leaks && self.report() == Some(SanitizerReport::Leak) => {
                (FailureKind::MemoryLeak, "leaks memory".to_owned())
            }
            _ if watch.target_exit && says("libFuzzer: fuzz target exited") => (
                FailureKind::FuzzTargetExited,
                "calls exit within the fuzz target".to_owned(),
            ),
            _ if watch.input_writes
                && says("libFuzzer: fuzz target overwrites its const input") =>
            {
                (FailureKind::OverwritesInput, "changes its input".to_owned())
            }
            _ => return None,
        })
    }

    pub fn report(&self) -> Option<SanitizerReport> {
        SanitizerReport::last_in(&self.stderr)
    }

    pub fn reports_undefined(&self) -> bool {
        matches!(self.report(), Some(SanitizerReport::Undefined(_)))
    }

    /// Returns whether the crash may be an abort of the program's own. An abort that follows a
    /// report of undefined behaviour gets that report's kind, even if the program went on in
    /// between.
    pub(in crate::engine::exec) fn may_be_abort(&self) -> bool {
        let Some(crash) = self.outcome.crash() else {
            return false;
        };
        crash.kind == FailureKind::ABRT
            || self.report() == Some(SanitizerReport::Undefined(crash.kind.clone()))
    }

    /// Returns whether a sanitizer ended the run for asking for too much memory at once.
    pub(in crate::engine::exec) fn is_oversized(&self) -> bool {
        self.report() == Some(SanitizerReport::Error(FailureKind::AllocationSizeTooBig))
    }

    /// Returns whether a Rust program went on after a panic, and then crashed in another way.
    pub(in crate::engine::exec) fn has_caught_a_panic(&self) -> bool {
        let is_other =
            matches!(&self.outcome, Outcome::Crash(crash) if crash.kind != FailureKind::Panic);
        is_other && reports_panic(&self.stderr)
    }
}

/// Returns whether a sanitizer says that it could not start. Only its message shows that, since it
/// aborts just as it does for an error in the program.
fn reports_failed_start(stderr: &[u8]) -> bool {
    const MESSAGES: [&str; 7] = [
        "ReserveShadowMemoryRange failed",
        "Shadow memory range interleaves with an existing memory mapping",
        "Sanitizer can not mmap the shadow memory",
        "Sanitizer: unexpected memory mapping",
        "Sanitizer: failed to read suppressions file",
        "Sanitizer: failed to parse suppressions",
        "linked against incompatible ASan runtimes",
    ];
    let text = String::from_utf8_lossy(stderr);
    MESSAGES.iter().any(|message| text.contains(message))
}

/// Returns the error for a program that ended before its own code ran, and printed `stderr`.
pub fn failure_to_start(stderr: &[u8]) -> Error {
    let advice = match address_space_limit() {
        Some(kilobytes) => format!(
            "The address space is limited (ulimit -v {kilobytes}), and a sanitizer reserves \
             terabytes of it. Lift that limit; --memory-limit bounds the memory in use."
        ),
        None => "Get the program to start by itself first.".into(),
    };
    // While `FileUsage` is recorded, the loader adds lines such as "1234:\tfile=libc.so.6".
    let text = String::from_utf8_lossy(stderr);
    let lines: Vec<_> = text.lines().filter(|line| !line.contains(":\t")).collect();
    let quoted = quote_end(lines.join("\n").as_bytes());
    Error::FailsToStart(format!("{quoted}\n{advice}"))
}

/// Returns the user's `ulimit -v` in kilobytes, if there is one.
pub fn address_space_limit() -> Option<u64> {
    let (soft, _) = getrlimit(Resource::RLIMIT_AS).ok()?;
    (soft != libc::RLIM_INFINITY).then_some(soft >> 10)
}

/// Returns the last few lines of a program's output, each indented on a new line.
pub fn quote_end(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(output);
    let lines = text.lines().rev().filter(|line| !line.trim().is_empty());
    let quote = |line: &str| {
        let shown: String = line.chars().take(200).collect();
        format!("\n  | {}", shown.replace(char::is_control, " "))
    };
    let last: Vec<String> = lines.take(5).map(quote).collect();
    last.into_iter().rev().collect()
}

fn reports_panic(stderr: &[u8]) -> bool {
    String::from_utf8_lossy(stderr).contains(" panicked at ")
}
