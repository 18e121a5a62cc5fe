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

use super::measurement::{
    CAUSAL, FEATURES, MEASUREMENT, MeasureSettings, Measurement, PROGRESS, RUN, STACK,
};
use super::selection::BugIdentity;
use crate::base::disk::{self, IoContext, Lock};
use crate::base::pool::{Deadline, Pool};
use crate::base::{stored, text};
use crate::bench::Error;
use crate::bench::target::Target;
use crate::console;
use crate::engine::exec;
use crate::session::provenance::RCABENCH_HASH;

/// The file in a bug's folder that takes its process's standard error.
const LOG: &str = "log.txt";
const OWN_ENTRIES: [&str; 5] = [MEASUREMENT, PROGRESS, FEATURES, RUN, LOG];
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
            if !self.is_finished(entry.0, &entry.1)? {
                pending.push(entry);
            }
        }
        let (total, ended) = (bugs.len(), AtomicUsize::new(bugs.len() - pending.len()));
        let pool = Pool::without_progress(&pending, Deadline::after(None, console::monitor()));
        pool.on_threads(self.jobs, |(target, bug)| -> Result<(), Error> {
            // Several commands may fill one work folder.
            let lock_file = self.work.join(format!(".{}.lock", bug.id));
            let _lock = Lock::wait(&lock_file, &bug.id, console::monitor())?;
            let outcome = match self.is_finished(target, bug)? {
                true => "measured by another process".to_owned(),
                false => describe(&self.measure(target, bug)?),
            };
            let number = ended.fetch_add(1, Relaxed) + 1;
            console::note(&format!("[{number}/{total}] {}: {outcome}", bug.id));
            Ok(())
        })?;
        stop_if_interrupted()
    }

    /// Returns whether the bug has been measured as it now is. Fails if that was with other
    /// settings or another rcabench, or if the bug's folder holds what we did not put there.
    fn is_finished(&self, target: &Target, bug: &BugIdentity) -> Result<bool, Error> {
        let folder = self.work.join(&bug.id);
        let mut entries = folder.read_dir().into_iter().flatten().flatten();
        // A hidden entry is one that was being written.
        let is_ours = |name: &str| name.starts_with('.') || OWN_ENTRIES.contains(&name);
        if entries.any(|entry| !is_ours(&entry.file_name().to_string_lossy())) {
            return Err(Error::NotWorkFolder(folder));
        }
        if !folder.join(MEASUREMENT).exists() {
            return Ok(false);
        }
        let found: Measurement = stored::read(&folder.join(MEASUREMENT))?;
        let mismatch = |what, found, wanted| Error::Mismatch {
            folder: self.work.to_owned(),
            what,
            found,
            wanted,
        };
        if found.settings != *self.settings {
            return Err(mismatch(
                "the flags",
                found.settings.describe(),
                self.settings.describe(),
            ));
        }
        if found.rcabench != *RCABENCH_HASH {
            let short = |hash: &Option<String>| format!("{:.12}", hash.as_deref().unwrap_or("?"));
            return Err(mismatch(
                "the rcabench binary",
                short(&found.rcabench),
                short(&RCABENCH_HASH),
            ));
        }
        Ok(found.is_of(bug, target) && (!self.retry || found.errors.is_empty()))
    }

    fn measure(&self, target: &Target, bug: &BugIdentity) -> Result<Measurement, Error> {
        let folder = self.work.join(&bug.id);
        let (log, progress) = (folder.join(LOG), folder.join(PROGRESS));
        for name in OWN_ENTRIES {
            disk::remove(&folder.join(name))?;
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
            false => Measurement::new(bug.clone(), target, self.settings),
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
