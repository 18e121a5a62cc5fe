//! Running the untouched binary, which is the truth that every executor must agree with.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::confine::Extras;
use super::crash::reported_kind;
use super::launch::{Capture, Launcher, Signals};
use super::limits::{Limits, await_end, kill_family};
use super::{Command, Doing, Error, Options, Outcome};

/// The limit on a run when the user gives none and nothing is known to fit one to.
pub const FIRST_TIMEOUT: Duration = Duration::from_secs(20);

/// A run of the untouched binary, with its limits and confinement but nothing of ours inside.
pub struct PlainRun {
    /// A crash has its kind, but no place.
    pub outcome: Outcome,
    /// The last megabyte of each stream, and after standard error any report of ASan's.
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
    let scratch = launcher.scratch(input)?;
    let (stdout, stderr) = (Capture::new()?, Capture::new()?);
    let mut command = launcher.command(&scratch, Signals::Sanitizer)?;
    command
        .envs(variables.iter().copied())
        .stdout(stdout.stdio()?)
        .stderr(stderr.stdio()?);
    let start = Instant::now();
    let mut child = launcher.spawn(command, &scratch, Extras::default())?;
    let id = Pid::from_raw(child.id() as i32);
    // A limit meant for one input must not count the program's start-up against it.
    let time = launcher
        .options
        .timeout
        .map_or(FIRST_TIMEOUT, |limit| limit + Duration::from_secs(1));
    let ((), stopped) = Limits {
        time,
        memory_mb: launcher.options.memory_limit_mb,
    }
    .enforce(id, || await_end(id));
    let elapsed = start.elapsed();
    kill_family(id);
    let status = child.wait().doing("wait for the program")?;
    let (stdout, stderr) = (stdout.read()?, [stderr.read()?, scratch.reports()].concat());
    let reported = || {
        reported_kind(&stderr)
            .filter(|_| !status.success())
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

/// The shared libraries that the program starts with, as its own loader lists them.
pub fn libraries(launcher: &Launcher) -> Result<Vec<PathBuf>, Error> {
    let listing = run(launcher, &[], &[("LD_TRACE_LOADED_OBJECTS", "1")])?.stdout;
    let path = |line: &str| {
        let path = line.rsplit_once(" (0x")?.0;
        Some(PathBuf::from(
            path.split_once(" => ")
                .map_or(path.trim_start(), |(_, path)| path),
        ))
    };
    Ok(String::from_utf8_lossy(&listing)
        .lines()
        .filter_map(path)
        .filter(|path| path.is_absolute())
        .collect())
}

impl PlainRun {
    /// Why this run is no crash, and what to try.
    pub(super) fn explain_no_crash(&self, launcher: &Launcher, has_asan: bool) -> String {
        let mut text = match self.outcome {
            Outcome::Timeout => {
                format!(
                    "the input does not crash the program: it was still running after {:.1?}",
                    self.elapsed
                )
            }
            Outcome::OutOfMemory => format!(
                "the input does not crash the program: it needs more than {} MB of memory, or a file of over 64 MB",
                launcher.options.memory_limit_mb
            ),
            Outcome::Pass(status) => {
                format!("the input does not crash the program: it exited with status {status}")
            }
            Outcome::Crash(_) => return String::new(),
        };
        let stderr = String::from_utf8_lossy(&self.stderr);
        let last: Vec<&str> = stderr
            .lines()
            .rev()
            .filter(|line| !line.trim().is_empty())
            .take(5)
            .collect();
        for line in last.into_iter().rev() {
            text += "\n  | ";
            text.extend(
                line.chars()
                    .take(200)
                    .map(|c| if c.is_control() { ' ' } else { c }),
            );
        }
        let passed = matches!(self.outcome, Outcome::Pass(_));
        let denied = launcher.options.confine && stderr.contains("Permission denied");
        let advice = [
            (
                self.outcome == Outcome::Timeout,
                "If it crashes later, raise --timeout.",
            ),
            (
                self.outcome == Outcome::OutOfMemory,
                "If it crashes with more, raise --memory-limit.",
            ),
            (
                denied,
                "It may write only in its working folder: allow a path with --allow-write, or use --unconfined.",
            ),
            (
                passed && !launcher.input_is_named(),
                "It got the input on standard input; write @@ where it takes a file name.",
            ),
            (
                passed && !has_asan,
                "Many memory errors go unnoticed in a plain build: rebuild with -g -fsanitize=address.",
            ),
            (
                passed && has_asan,
                "Check that the arguments and the -fsanitize=address build are those that crashed.",
            ),
        ];
        advice
            .iter()
            .filter(|(applies, _)| *applies)
            .fold(text, |text, (_, advice)| text + "\n" + advice)
    }
}
