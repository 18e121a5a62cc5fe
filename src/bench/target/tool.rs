//! Running build scripts, with a log, progress and Ctrl-C.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::error::Error;
use crate::base::disk::IoContext;
use crate::base::disk::Lock;
use crate::base::interrupt;
use crate::base::progress;
use crate::engine::exec;

/// How often waiting work looks for Ctrl-C.
const POLL: Duration = Duration::from_millis(20);

/// With less room than this, a failure is put down to the disk.
const LEAST_ROOM: usize = 64 << 10;
const TAIL_LINES: usize = 20;
const TAIL_WIDTH: usize = 300;

/// Finds a program on `PATH`.
pub fn find(tool: &str, remedy: &str) -> Result<PathBuf, Error> {
    which::which(tool).map_err(|_| Error::MissingTool {
        tool: tool.to_owned(),
        remedy: remedy.to_owned(),
    })
}

/// Runs `command` to its end, adding its output to `log`. Nothing that it starts outlives it or us.
pub fn run(
    command: &mut Command,
    log: &Path,
    lock: &Lock,
    label: &str,
) -> Result<ExitStatus, Error> {
    let program = PathBuf::from(command.get_program());
    let output = File::options().append(true).create(true).open(log);
    let output = output.io_context("write", log)?;
    exec::tether(command);
    let mut child = command
        .stdin(lock.as_stdin().io_context("start", &program)?)
        .stdout(output.try_clone().io_context("write", log)?)
        .stderr(output)
        .spawn()
        .io_context("start", &program)?;
    let progress = progress::monitor().progress(label, None);
    let started = Instant::now();
    loop {
        if let Some(status) = child.try_wait().io_context("wait for", &program)? {
            // On a full disk the tool's own complaint may not have reached the log.
            if !status.success() {
                let tried = tempfile::tempfile_in(log.parent().unwrap_or(log));
                let tried = tried.and_then(|mut file| file.write_all(&[0; LEAST_ROOM]));
                tried.io_context("write", log)?;
            }
            return Ok(status);
        }
        if interrupt::requested() {
            exec::dismiss(Pid::from_raw(child.id().cast_signed()));
            child.wait().io_context("wait for", &program)?;
            return Err(Error::Interrupted);
        }
        progress.set(0, &format!("{} s so far", started.elapsed().as_secs()));
        thread::sleep(POLL);
    }
}

/// The last lines of a log, indented.
pub fn tail(log: &Path) -> String {
    let bytes = fs::read(log).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<&str> = text.lines().collect();
    if lines.is_empty() {
        return "  (it is empty)".into();
    }
    lines[lines.len().saturating_sub(TAIL_LINES)..]
        .iter()
        .map(|line| format!("  {line:.TAIL_WIDTH$}"))
        .collect::<Vec<_>>()
        .join("\n")
}
