//! Running build scripts and package managers, with a log, progress and Ctrl-C.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::cache::Lock;
use super::error::{Context, Error};
use super::folder::Folder;
use crate::interrupt;
use crate::progress::Progress;

/// How often waiting work looks for Ctrl-C.
pub const POLL: Duration = Duration::from_millis(20);

const TAIL_LINES: usize = 20;
const TAIL_WIDTH: usize = 300;

/// Finds a program on `PATH`.
pub fn find(tool: &str, remedy: &str) -> Result<PathBuf, Error> {
    which::which(tool).map_err(|_| Error::MissingTool {
        tool: tool.to_owned(),
        remedy: remedy.to_owned(),
    })
}

/// Runs `command` to its end, adding its output to `log`.
pub fn run(
    command: &mut Command,
    log: &Path,
    lock: &Lock,
    label: &str,
) -> Result<ExitStatus, Error> {
    let program = PathBuf::from(command.get_program());
    let output = File::options().append(true).create(true).open(log);
    let output = output.context("write", log)?;
    let mut child = command
        .stdin(lock.as_stdin().context("start", &program)?)
        .stdout(output.try_clone().context("write", log)?)
        .stderr(output)
        .process_group(0)
        .spawn()
        .context("start", &program)?;
    let progress = Progress::start(label, None);
    let started = Instant::now();
    loop {
        if let Some(status) = child.try_wait().context("wait for", &program)? {
            return Ok(status);
        }
        if interrupt::requested() {
            // The child is not reaped yet, so the group is still ours.
            killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL).ok();
            child.wait().context("wait for", &program)?;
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

/// A shell would take the carriage return or the mark for part of a word, and say so obscurely.
pub fn refuse_crlf(folder: &Folder, name: &str, script: &[u8]) -> Result<(), Error> {
    if script.windows(2).any(|pair| pair == b"\r\n") {
        return Err(folder.invalid(name, "it has Windows (CRLF) line ends; save it with LF"));
    }
    if script.starts_with("\u{feff}".as_bytes()) {
        return Err(folder.invalid(name, "it starts with a byte-order mark; save it without"));
    }
    Ok(())
}
