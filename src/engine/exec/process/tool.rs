//! Waits for a tool, such as a build script, an analyser or an external method, within limits.
//!
//! Each tool runs under a [`reaper`], so nothing that it starts outlives it or us.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::reaper;
use super::tree::{self, ProcessStatus};
use crate::base::disk::{IoContext, IoError};
use crate::base::monitor::Monitor;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The time between asking a tool to stop and killing it.
const SIGTERM_GRACE: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ToolEnd {
    Exited(ExitStatus),
    OutOfTime,
    Interrupted,
}

/// A tool that has been started under a reaper.
pub struct RunningTool(pub Child);

impl RunningTool {
    /// Waits until the tool ends, or stops it when `limit` has passed or `monitor` is cancelled.
    /// `pause` is called over and over meanwhile, and should take about the time that it is given.
    pub fn wait(
        mut self,
        limit: Duration,
        label: &str,
        monitor: &Monitor,
        mut pause: impl FnMut(&Self, Duration),
    ) -> io::Result<ToolEnd> {
        let (progress, start) = (monitor.progress(label, None), Instant::now());
        let end = loop {
            pause(&self, POLL_INTERVAL);
            if monitor.is_cancelled() {
                break ToolEnd::Interrupted;
            } else if let Some(status) = self.0.try_wait()? {
                return Ok(ToolEnd::Exited(status));
            } else if start.elapsed() >= limit {
                break ToolEnd::OutOfTime;
            }
            progress.set(0, &format!("{} s so far", start.elapsed().as_secs()));
        };
        // SIGTERM comes first, so that a fuzzer can deliver what it has found.
        for (process, _) in self.processes() {
            let _ = kill(process, Signal::SIGTERM);
        }
        let asked = Instant::now();
        while asked.elapsed() < SIGTERM_GRACE {
            pause(&self, POLL_INTERVAL);
            if self.0.try_wait()?.is_some() {
                return Ok(end);
            }
        }
        reaper::stop(reaper::id_of(&self.0));
        self.0.wait().map(|_| end)
    }

    /// Kills the tool's largest process if that holds more than `each_mb`, or if all together hold
    /// more than `total_mb`. Returns whether it did. The others go on, so that a fuzzer survives
    /// one input that takes too much memory.
    pub fn enforce_memory_limit(&self, each_mb: u64, total_mb: u64) -> bool {
        let processes = self.processes();
        let largest = (processes.iter()).max_by_key(|(_, status)| status.resident_kib);
        let Some((&(tool, status), &(largest, its_status))) = processes.first().zip(largest) else {
            return false;
        };
        (its_status.resident_kib >> 10 > each_mb || tree::exceeds_memory(tool, status, total_mb))
            && kill(largest, Signal::SIGKILL).is_ok()
    }

    /// Returns all processes below the reaper, the tool's own first.
    fn processes(&self) -> Vec<(Pid, ProcessStatus)> {
        let with_status = |process| Some((process, ProcessStatus::read(process)?));
        let tool = reaper::program_under(reaper::id_of(&self.0)).and_then(with_status);
        let members = tool.map(|(tool, status)| tree::members(tool, status));
        Vec::from_iter(members.into_iter().flatten().filter_map(with_status))
    }
}

/// Runs `command` with no limit but `time`, and appends its output to the file `log`.
pub fn run_logged(
    command: &mut Command,
    log: &Path,
    time: Duration,
    label: &str,
    monitor: &Monitor,
) -> Result<ToolEnd, IoError> {
    let program = PathBuf::from(command.get_program());
    let output = File::options().append(true).create(true).open(log);
    let output = output.io_context("write", log)?;
    command
        .stdout(output.try_clone().io_context("write", log)?)
        .stderr(output);
    reaper::run_under_reaper(command);
    let tool = RunningTool(command.spawn().io_context("start", &program)?);
    let end = tool.wait(time, label, monitor, |_, pause| thread::sleep(pause));
    end.io_context("wait for", &program)
}
