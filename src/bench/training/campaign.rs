//! Measures many bugs side by side, each in a process of its own, so that one that exhausts the
//! memory or hangs costs only its own result.

use std::fs::File;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::measurement::{CAUSAL, MEASUREMENT, MeasureSettings, Measurement, PROGRESS, STACK};
use super::selection::BugIdentity;
use crate::base::disk::{self, IoContext, Lock};
use crate::base::pool::{Deadline, Pool};
use crate::base::{stored, text};
use crate::bench::Error;
use crate::bench::target::Target;
use crate::console;
use crate::engine::exec;

/// The file in a bug's folder that takes its process's standard error.
const LOG: &str = "log.txt";
/// The time beyond all its methods' limits after which a bug's process is killed.
const GRACE_PERIOD: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The measuring of many bugs into one work folder.
pub struct MeasureJob<'a> {
    pub work: &'a Path,
    pub settings: &'a MeasureSettings,
    /// The number of bugs that are measured at a time.
    pub jobs: usize,
    /// Whether bugs whose measurement holds an error are measured again.
    pub retry: bool,
    /// Returns the command that calls [`measure`](super::measure::measure) for the bug of this id.
    pub worker: &'a (dyn Fn(&str) -> Command + Sync),
}

impl MeasureJob<'_> {
    /// Measures those of `bugs` that the work folder lacks.
    pub fn run(&self, bugs: &[(&Target, BugIdentity)]) -> Result<(), Error> {
        let mut pending = Vec::new();
        for entry in bugs {
            if !self.is_finished(&entry.1)? {
                pending.push(entry);
            }
        }
        let (total, ended) = (bugs.len(), AtomicUsize::new(bugs.len() - pending.len()));
        let pool = Pool::without_progress(&pending, Deadline::after(None, console::monitor()));
        pool.on_threads(self.jobs, |(target, bug)| -> Result<(), Error> {
            // Several commands may fill one work folder.
            let lock_file = self.work.join(format!(".{}.lock", bug.id));
            let _lock = Lock::wait(&lock_file, &bug.id, console::monitor())?;
            let outcome = match self.is_finished(bug)? {
                true => "measured by another process".to_owned(),
                false => describe(&self.measure(target, bug)?),
            };
            let number = ended.fetch_add(1, Relaxed) + 1;
            console::note(&format!("[{number}/{total}] {}: {outcome}", bug.id));
            Ok(())
        })?;
        stop_if_interrupted()
    }

    /// Returns whether the bug has been measured, and fails if that was with other settings.
    fn is_finished(&self, bug: &BugIdentity) -> Result<bool, Error> {
        let path = self.work.join(&bug.id).join(MEASUREMENT);
        if !path.exists() {
            return Ok(false);
        }
        let found: Measurement = stored::read(&path)?;
        if self.retry && !found.errors.is_empty() {
            return Ok(false);
        }
        if found.settings != *self.settings {
            return Err(Error::Mismatch {
                folder: self.work.to_owned(),
                what: "the flags",
                found: found.settings.describe(),
                wanted: self.settings.describe(),
            });
        }
        Ok(true)
    }

    fn measure(&self, target: &Target, bug: &BugIdentity) -> Result<Measurement, Error> {
        let folder = self.work.join(&bug.id);
        let (log, progress) = (folder.join(LOG), folder.join(PROGRESS));
        // Only a folder that we have begun is cleared, in case the work folder holds other things.
        if log.exists() {
            disk::remove(&folder)?;
        }
        disk::create_folder(&folder)?;
        let log_file = File::create(&log).io_context("create", &log)?;
        let failure = match target.build().map_err(Error::from) {
            Err(error) if error.is_disk_fault() => return Err(error),
            Err(error) => Some(format!("build: {error}")),
            Ok(_) => {
                let status = self.run_worker(&bug.id, log_file)?;
                stop_if_interrupted()?;
                let said = || text::tail(&std::fs::read(&log).unwrap_or_default());
                // Status 1 is an error of ours, such as a full disk, and says nothing of the bug.
                if status.code() == Some(1) {
                    return Err(Error::Recorded(disk::ToolOutput(said())));
                }
                (!status.success()).then(|| format!("its process ended with {status}: {}", said()))
            }
        };
        stop_if_interrupted()?;
        let mut measurement = match progress.exists() {
            true => stored::read(&progress)?,
            false => Measurement::new(bug.clone(), &target.accepted_lines, self.settings),
        };
        measurement.errors.extend(failure);
        measurement.write(&folder.join(MEASUREMENT))?;
        disk::remove(&progress)?;
        Ok(measurement)
    }

    fn run_worker(&self, id: &str, log: File) -> Result<ExitStatus, Error> {
        let mut command = (self.worker)(id);
        command.env("RAYON_NUM_THREADS", self.settings.cores.to_string());
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(log);
        let program = Path::new(command.get_program()).to_owned();
        let mut child = command.spawn().io_context("start", &program)?;
        let seconds = self.settings.seconds * self.settings.extractions.len() as f64;
        let end = Instant::now() + Duration::from_secs_f64(seconds) + GRACE_PERIOD;
        loop {
            if let Some(status) = child.try_wait().io_context("wait for", &program)? {
                return Ok(status);
            }
            let signal = match Instant::now() >= end {
                true => Some(Signal::SIGKILL),
                false => console::is_interrupted().then_some(Signal::SIGTERM),
            };
            if let Some(signal) = signal {
                // This fails only if the process has just ended.
                let _ = kill(Pid::from_raw(child.id() as i32), signal);
            }
            thread::sleep(POLL_INTERVAL);
        }
    }
}

fn stop_if_interrupted() -> Result<(), Error> {
    match console::is_interrupted() {
        true => Err(exec::Error::Interrupted.into()),
        false => Ok(()),
    }
}

/// Returns the line of progress for a finished bug.
fn describe(measurement: &Measurement) -> String {
    let rank = |method| match measurement.metrics(method).loc_uniq {
        Some(rank) => format!("{method} {rank}"),
        None => format!("{method} miss"),
    };
    let seconds = measurement.usage.seconds;
    let failure = (measurement.errors.first()).and_then(|error| error.lines().next());
    let failure = failure.map_or(String::new(), |error| format!("; failed at {error}"));
    format!(
        "{}, {} ({seconds:.1} s){failure}",
        rank(CAUSAL),
        rank(STACK)
    )
}
