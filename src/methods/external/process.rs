//! Starts one of an external method's programs in a sandbox, and collects what it prints.

use std::collections::VecDeque;
use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};

use super::Error;
use crate::base::disk::{IoContext, IoError, ToolOutput};
use crate::base::monitor::Monitor;
use crate::base::text;
use crate::engine::exec::{self, Options, RunningTool, ToolEnd};

const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// How much of the end of a log is kept.
const LOG_BYTES: usize = 1 << 20;

pub struct RunnerLimits<'a> {
    pub time: Duration,
    /// The sandbox and memory limits of the program under test, if they apply to the runner too.
    pub confinement: Option<&'a Options>,
    pub monitor: &'a Monitor,
}

/// The end of what a runner has printed, with our notes on it.
#[derive(Default)]
pub struct RunnerLog(VecDeque<u8>);

impl RunnerLog {
    fn append(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
        self.0.drain(..self.0.len().saturating_sub(LOG_BYTES));
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&Vec::from(self.0.clone())).into_owned()
    }

    /// Returns the last lines, for an error message.
    pub fn tail(&self) -> ToolOutput {
        ToolOutput(text::tail(self.text().as_bytes()))
    }

    /// Waits up to `timeout` for output, and appends it. Returns whether there was some.
    fn read_from(&mut self, pipe: &mut PipeReader, timeout: Duration) -> bool {
        let mut polled = [PollFd::new(pipe.as_fd(), PollFlags::POLLIN)];
        if poll(&mut polled, timeout.as_millis() as u16) != Ok(1) {
            return false;
        }
        let mut buffer = [0; 1 << 16];
        let length = pipe.read(&mut buffer).unwrap_or(0);
        self.append(&buffer[..length]);
        if length == 0 {
            // A closed pipe is always ready, and the caller's loop must not spin.
            thread::sleep(timeout);
        }
        length > 0
    }
}

/// Runs `command` in `work`, the only folder that it may write if it is confined.
pub fn run(
    mut command: Command,
    work: &Path,
    limits: RunnerLimits<'_>,
    label: &str,
    log: &mut RunnerLog,
) -> Result<ToolEnd, Error> {
    let program = PathBuf::from(command.get_program());
    let (mut output, writer) = io::pipe().io_context("start", &program)?;
    command
        .current_dir(work)
        .env("TMPDIR", work)
        .env("PWD", work)
        .stdin(Stdio::null())
        .stdout(writer.try_clone().io_context("start", &program)?)
        .stderr(writer);
    let mut options = limits.confinement.cloned().unwrap_or_default();
    options.confine &= limits.confinement.is_some();
    // POSIX semaphores and shared memory need write access to /dev/shm.
    let shared_memory = Some(PathBuf::from("/dev/shm")).filter(|path| path.exists());
    options.allow_write.extend(shared_memory);
    exec::confine_tool(&mut command, work, &options)?;
    let runner = spawn(&mut command).map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => Error::Unusable(format!(
            "cannot start {}: the interpreter that it names is not installed",
            program.display()
        )),
        _ => IoError::new("start", &program, cause).into(),
    })?;
    // The command holds our copies of the pipe's writing end.
    drop(command);

    let per_process_mb = options.memory_limit_mb;
    let total_mb = per_process_mb.saturating_mul(options.jobs as u64);
    let mut memory_checked = Instant::now();
    let end = RunningTool(runner).wait(limits.time, label, limits.monitor, |runner, pause| {
        log.read_from(&mut output, pause);
        if limits.confinement.is_some() && memory_checked.elapsed() >= MEMORY_CHECK_INTERVAL {
            memory_checked = Instant::now();
            if runner.enforce_memory_limit(per_process_mb, total_mb) {
                let note = format!(
                    "rcabench: killed a process at the --memory-limit, {per_process_mb} MB\n"
                );
                log.append(note.as_bytes());
            }
        }
    });
    // Drain at most 16 × 64 KiB, a full pipe, since a process that escaped could write for ever.
    let _ = (0..16).all(|_| log.read_from(&mut output, Duration::ZERO));
    Ok(end.io_context("wait for", &program)?)
}

/// Starts `command`, retrying for two seconds on ETXTBSY. That occurs if another thread forked
/// while the program was being unpacked, and its child still holds the writable descriptor.
fn spawn(command: &mut Command) -> io::Result<Child> {
    for _ in 0..100 {
        match command.spawn() {
            Err(cause) if cause.kind() == io::ErrorKind::ExecutableFileBusy => {
                thread::sleep(Duration::from_millis(20));
            }
            result => return result,
        }
    }
    command.spawn()
}
