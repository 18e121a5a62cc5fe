//! Running someone else's program within limits, and ending all that it started.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

use super::Error;
use crate::base::disk::{IoContext, IoError};
use crate::base::monitor::Monitor;
use crate::engine::exec::{self, Options};

const POLL_MS: u8 = 20;
const SURVEY_INTERVAL: Duration = Duration::from_millis(500);
/// Between asking a runner to stop and killing it.
const GRACE: Duration = Duration::from_millis(300);
/// How much of the end of a log is kept, and how much of that a message shows.
const LOG_BYTES: usize = 1 << 20;
const TAIL_LINES: usize = 20;
const TAIL_WIDTH: usize = 300;

pub struct Limits<'a> {
    pub time: Duration,
    /// Those of the program under test, for a runner that is told how to run it.
    pub confinement: Option<&'a Options>,
    pub monitor: &'a Monitor,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Exited(ExitStatus),
    OutOfTime,
    Interrupted,
}

/// The end of what a runner has printed, with our notes on it.
#[derive(Default)]
pub struct Log(VecDeque<u8>);

impl Log {
    fn add(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
        self.0.drain(..self.0.len().saturating_sub(LOG_BYTES));
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&Vec::from(self.0.clone())).into_owned()
    }

    /// The last lines, indented, with nothing in them that a terminal would obey.
    pub fn tail(&self) -> String {
        let text = anstream::adapter::strip_str(&self.text()).to_string();
        let lines: Vec<&str> = text.lines().filter(|it| !it.trim().is_empty()).collect();
        if lines.is_empty() {
            return "  (it is empty)".to_owned();
        }
        let shown = |line: &&str| format!("  {line:.TAIL_WIDTH$}").replace(char::is_control, " ");
        let last = &lines[lines.len().saturating_sub(TAIL_LINES)..];
        last.iter().map(shown).collect::<Vec<_>>().join("\n")
    }

    /// Waits a moment for output. Returns whether there was some.
    fn follow(&mut self, output: &mut PipeReader, wait_ms: u8) -> bool {
        let mut waited = [PollFd::new(output.as_fd(), PollFlags::POLLIN)];
        if poll(&mut waited, wait_ms) != Ok(1) {
            return false;
        }
        let mut buffer = [0; 1 << 16];
        let length = output.read(&mut buffer).unwrap_or(0);
        self.add(&buffer[..length]);
        if length == 0 {
            // A closed pipe is always ready.
            thread::sleep(Duration::from_millis(wait_ms.into()));
        }
        length > 0
    }
}

/// Runs `command` in `work`, the only folder that it may write if it is confined.
pub fn run(
    mut command: Command,
    work: &Path,
    limits: Limits<'_>,
    label: &str,
    log: &mut Log,
) -> Result<End, Error> {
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
    // Semaphores and shared memory live there.
    (options.allow_write).extend(Some(PathBuf::from("/dev/shm")).filter(|it| it.exists()));
    exec::confine_tool(&mut command, work, &options)?;
    let family = Family {
        keeper: spawn(&mut command).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Error::Unusable(format!(
                "cannot start {}: the interpreter that it names is not installed",
                program.display()
            )),
            _ => IoError::new("start", &program, cause).into(),
        })?,
    };
    drop(command);

    let (progress, start) = (limits.monitor.progress(label, None), Instant::now());
    let mut surveyed = start;
    let stopped = loop {
        log.follow(&mut output, POLL_MS);
        if limits.monitor.is_cancelled() {
            break Some(End::Interrupted);
        } else if family.has_ended() {
            break None;
        } else if start.elapsed() >= limits.time {
            break Some(End::OutOfTime);
        } else if surveyed.elapsed() >= SURVEY_INTERVAL {
            surveyed = Instant::now();
            progress.set(0, &format!("{} s so far", start.elapsed().as_secs()));
            let (members, most) = (family.members(), options.memory_limit_mb);
            let greedy = |it: &&Process| limits.confinement.is_some() && it.megabytes > most;
            for process in members.iter().filter(greedy) {
                process.signal(Signal::SIGKILL);
                let note = format!("rcabench: killed a process at the --memory-limit, {most} MB\n");
                log.add(note.as_bytes());
            }
        }
    };
    if stopped.is_some() {
        (family.members().iter()).for_each(|it| it.signal(Signal::SIGTERM));
        let asked = Instant::now();
        while !family.has_ended() && asked.elapsed() < GRACE {
            log.follow(&mut output, POLL_MS);
        }
    }
    let status = family.end().io_context("wait for", &program)?;
    // No more than a pipe holds, since a process that slipped away could write for ever.
    let _ = (0..16).all(|_| log.follow(&mut output, 0));
    Ok(stopped.unwrap_or(End::Exited(status)))
}

/// A program that was just unpacked is busy while another thread's new child has it open too.
fn spawn(command: &mut Command) -> io::Result<Child> {
    for _ in 0..100 {
        match command.spawn() {
            Err(cause) if cause.kind() == io::ErrorKind::ExecutableFileBusy => {
                thread::sleep(Duration::from_millis(POLL_MS.into()));
            }
            result => return result,
        }
    }
    command.spawn()
}

/// A runner and its descendants, all below a keeper that adopts their orphans and ends them.
struct Family {
    keeper: Child,
}

impl Family {
    fn head(&self) -> Pid {
        Pid::from_raw(self.keeper.id().cast_signed())
    }

    /// Leaves the keeper unreaped, so that no stranger can get its id.
    fn has_ended(&self) -> bool {
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        waitid(Id::Pid(self.head()), flags) != Ok(WaitStatus::StillAlive)
    }

    /// All but the keeper.
    fn members(&self) -> Vec<Process> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let ids = entries.filter_map(|it| it.file_name().to_str()?.parse().ok());
        let mut others: Vec<Process> = ids.filter_map(Process::read).collect();
        let (mut members, mut ids) = (Vec::new(), BTreeSet::from([self.head().as_raw()]));
        loop {
            let is_member = |it: &mut Process| ids.contains(&it.parent);
            let found: Vec<Process> = others.extract_if(.., is_member).collect();
            if found.is_empty() {
                return members;
            }
            ids.extend(found.iter().map(|it| it.id));
            members.extend(found);
        }
    }

    /// Gives the runner's status.
    fn end(mut self) -> io::Result<ExitStatus> {
        exec::dismiss(self.head());
        self.keeper.wait()
    }
}

struct Process {
    id: i32,
    parent: i32,
    megabytes: u64,
}

impl Process {
    /// Fields 4 and 24 of proc_pid_stat(5).
    fn read(id: i32) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{id}/stat")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let fields: Vec<&str> = text.rsplit_once(')')?.1.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3);
        Some(Self {
            id,
            parent: field(4)?.parse().ok()?,
            megabytes: field(24)?.parse::<u64>().ok()? / 256,
        })
    }

    fn signal(&self, signal: Signal) {
        // It fails only if the process has ended already.
        let _ = kill(Pid::from_raw(self.id), signal);
    }
}
