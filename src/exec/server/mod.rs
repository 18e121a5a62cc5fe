//! Our side of the server in the program: starting it, and having it run inputs.

pub mod plan;
pub mod protocol;
pub mod recording;
pub mod shared;

use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::process::Child;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

use self::plan::Plan;
use self::protocol::{self as wire, Control};
use self::recording::{Extremes, Recording};
use self::shared::{Shared, await_change, wake};
use crate::exec::crash::{Locator, STACK_OVERFLOW, access_kind, signal_kind};
use crate::exec::probed::late::{self, LatePoint};
use crate::exec::process::confine::Extras;
use crate::exec::process::harness;
use crate::exec::process::launch::{Capture, Launcher, Outlived, set_input};
use crate::exec::process::limits::{CHECK_INTERVAL, Limits, kill_family};
use crate::exec::process::plain::FIRST_TIMEOUT;
use crate::exec::process::sanitizers::{OTHER_SANITIZER, Signals};
use crate::exec::process::scratch::Scratch;
use crate::exec::{Doing, Error, Outcome, Sink};
use crate::interrupt;
use crate::probe::{Probes, Setting};
use crate::program::{Address, Program};

/// How long the server has to obey a signal.
const GRACE: Duration = Duration::from_secs(5);

/// What a server is started with.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub launcher: &'a Launcher,
    pub program: &'a Program,
    pub snapshots: bool,
    /// Whether AddressSanitizer maps its heap before the server starts, not in every run.
    pub warm: bool,
    /// Where to start the server, if not at the first use of the input.
    pub late: Option<&'a LatePoint>,
    /// How many of the user's frames a crash records.
    pub depth: usize,
    /// Where standard output goes; nowhere if `None`.
    pub output: Option<&'a Capture>,
}

/// What came of handing the server an input.
pub enum Reply {
    Ended(Outcome),
    /// The run was cut short, for this reason, because only a fork server can make it.
    NeedsFork(String),
    /// The server is gone, killed by the program or by someone else.
    Lost(Outcome),
}

enum Wait {
    Event(u64),
    Exceeded(Outcome),
    Gone,
}

pub struct Server<'a> {
    setup: Setup<'a>,
    process: Child,
    ready: bool,
    shared: Shared,
    recording: Recording,
    /// The stream up to where the server stopped.
    stream_start: Vec<u32>,
    scratch: Scratch,
    locator: Locator<'a>,
}

impl<'a> Server<'a> {
    /// Starts the program and waits until it first uses its input.
    pub fn start(setup: Setup<'a>, plan: &Plan) -> Result<Self, Error> {
        let launcher = setup.launcher;
        let reference = setup
            .late
            .map(|point| late::reference(*point.lengths.end()));
        let scratch = launcher.scratch(&reference.unwrap_or_default())?;
        let input = scratch.input_metadata().doing("look at the input file")?;
        let mut shared = Shared::new(plan.layout.size)?;
        let recording = Recording::new(&plan.layout, &mut shared);
        let control = shared.control();
        control.snapshots.set(setup.snapshots.into());
        control.warm.set(setup.warm.into());
        setup
            .late
            .inspect(|point| point.describe(setup.program, control));
        harness::describe(launcher, setup.program, control);
        let ends_at_fault = launcher.outlived == Outlived::EndsRun;
        control.ends_at_fault.set(ends_at_fault.into());
        // Runs under a focus are told apart by the faulting function's caller too.
        let least = 1 + usize::from(matches!(plan.probes, Probes::Focus(_)));
        control.depth.set(setup.depth.max(least) as u64);
        control.data_size.set(plan.layout.size as u64);
        control.stream_at.set(plan.layout.stream.start as u64);
        control.stream_size.set(plan.layout.stream.len() as u64);
        control.input_device.set(input.dev());
        control.input_inode.set(input.ino());

        let mut command = launcher.command(&scratch, Signals::Us)?;
        let mut preload = std::ffi::OsString::from(format!("/proc/self/fd/{}:", wire::RUNTIME_FD));
        preload.push(launcher.variable("LD_PRELOAD").unwrap_or_default());
        // Binding now saves doing it again in every run.
        command.env("LD_PRELOAD", preload).env("LD_BIND_NOW", "1");
        if let Some(output) = setup.output {
            command.stdout(output.stdio()?);
        }
        let descriptors = vec![
            (plan.file.as_raw_fd(), wire::PLAN_FD),
            (shared.file.as_raw_fd(), wire::SHARED_FD),
            (plan.runtime.as_raw_fd(), wire::RUNTIME_FD),
        ];
        let process = launcher.spawn(
            command,
            &scratch,
            Extras {
                descriptors,
                ..Extras::default()
            },
        )?;
        let locator = Locator::new(setup.program);
        let mut server = Self {
            setup,
            process,
            ready: false,
            shared,
            recording,
            stream_start: Vec::new(),
            scratch,
            locator,
        };
        server.await_ready()?;
        if matches!(plan.probes, Probes::Focus(_)) {
            server.recording.forget_start();
        }
        Ok(server)
    }

    fn await_ready(&mut self) -> Result<(), Error> {
        let options = &self.setup.launcher.options;
        let time = 3 * options.timeout.unwrap_or_default().max(FIRST_TIMEOUT);
        let mut stream = Vec::new();
        let limits = Limits {
            time,
            memory_mb: options.memory_limit_mb,
            ends_by: None,
        };
        let mut keep = |words: &[u32]| {
            stream.extend(words);
            false
        };
        match self.await_event(limits, &mut keep) {
            Wait::Event(wire::EVENT_READY) => {}
            Wait::Event(_) => return Err(Error::Probes(self.failure())),
            Wait::Exceeded(_) if interrupt::requested() => return Err(Error::Interrupted),
            Wait::Exceeded(_) => {
                return Err(Error::Probes(
                    "start: the program never got to its input".into(),
                ));
            }
            Wait::Gone => {
                return Err(Error::Probes(
                    "start: the program ended before it used its input".into(),
                ));
            }
        }
        self.ready = true;
        self.stream_start = stream;
        self.recording.keep_as_start(&mut self.shared);
        Ok(())
    }

    /// The stream up to where the server stopped. The streams of later runs start from there.
    pub fn take_start_up(&mut self) -> Vec<u32> {
        std::mem::take(&mut self.stream_start)
    }

    pub fn takes_snapshots(&self) -> bool {
        self.setup.snapshots
    }

    /// A server that started late can run only inputs that would have got there the same way.
    pub fn can_run(&self, input: &[u8]) -> bool {
        self.setup
            .late
            .is_none_or(|point| point.lengths.contains(&input.len()))
    }

    pub fn is_late(&self) -> bool {
        self.setup.late.is_some()
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.process.id() as i32)
    }

    fn control(&self) -> &Control {
        self.shared.control()
    }

    pub fn run(&mut self, input: &[u8], time: Duration, sink: Sink) -> Result<Reply, Error> {
        self.run_until(input, time, &mut |words| {
            sink(words);
            false
        })
    }

    /// As `run`, but ends it as a timeout once `sink` answers that it has seen enough.
    pub fn run_until(
        &mut self,
        input: &[u8],
        time: Duration,
        sink: &mut dyn FnMut(&[u32]) -> bool,
    ) -> Result<Reply, Error> {
        set_input(&mut self.scratch, input)?;
        if self.setup.late.is_some() {
            self.control().set_input(input);
        }
        self.recording.reset(&mut self.shared);
        self.control().fault.set(0);
        self.control().notes.set(0);
        if !self.stream_start.is_empty() {
            sink(&self.stream_start);
        }
        self.hand_over();
        let limits = Limits {
            time,
            memory_mb: self.setup.launcher.options.memory_limit_mb,
            ends_by: self.setup.launcher.options.ends_by,
        };
        let mut restore_files = true;
        let reply = match self.await_event(limits, sink) {
            Wait::Event(wire::EVENT_NEEDS_FORK) => {
                Reply::NeedsFork("the program starts threads or processes".into())
            }
            Wait::Event(wire::EVENT_FAILED) if self.setup.snapshots => {
                Reply::NeedsFork(format!("snapshots cannot {}", self.failure()))
            }
            Wait::Event(wire::EVENT_FAILED) => return Err(Error::Probes(self.failure())),
            Wait::Event(_) => {
                restore_files =
                    !self.setup.snapshots || self.control().notes.get() & wire::NOTE_FILES != 0;
                Reply::Ended(self.outcome())
            }
            Wait::Exceeded(outcome) if self.discard_child() => Reply::Ended(outcome),
            Wait::Exceeded(outcome) => Reply::Lost(outcome),
            Wait::Gone => Reply::Lost(Outcome::Timeout),
        };
        self.recording.collect(&mut self.shared);
        if restore_files {
            self.scratch.restore().doing("clean the scratch folder")?;
        }
        Ok(reply)
    }

    fn hand_over(&self) {
        self.control().event.set(0);
        self.control()
            .turn
            .store(wire::TURN_PROGRAM, Ordering::Release);
        wake(&self.control().turn);
    }

    /// Waits for anything but a piece of the stream.
    fn await_event(&self, limits: Limits, sink: &mut dyn FnMut(&[u32]) -> bool) -> Wait {
        let control = self.control();
        let mut start = Instant::now();
        loop {
            if await_change(
                &control.turn,
                wire::TURN_PROGRAM,
                limits.time.min(CHECK_INTERVAL),
            ) {
                let (event, words) = (control.event.get(), self.recording.stream(&self.shared));
                let mut has_enough = false;
                if !words.is_empty() {
                    let before = Instant::now();
                    has_enough = sink(words);
                    start += before.elapsed();
                }
                if event != wire::EVENT_STREAM {
                    return Wait::Event(event);
                }
                if has_enough {
                    return Wait::Exceeded(Outcome::Timeout);
                }
                self.hand_over();
            } else if self.has_ended() {
                return Wait::Gone;
            } else if start.elapsed() < limits.time.min(CHECK_INTERVAL) {
                continue;
            }
            // The child's id is only looked at, never signalled: the program may have changed it.
            let runner = if self.ready {
                Pid::from_raw(control.child.get() as i32)
            } else {
                self.id()
            };
            let clock_before = Duration::from_nanos(control.child_cpu_ns.get());
            if let Some(outcome) = limits.exceeded(runner, start.elapsed(), clock_before) {
                return Wait::Exceeded(outcome);
            }
        }
    }

    fn has_ended(&self) -> bool {
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        waitid(Id::Pid(self.id()), flags) != Ok(WaitStatus::StillAlive)
    }

    /// Has the server kill its child, so that the next run gets a fresh one. False if it does not.
    pub fn discard_child(&self) -> bool {
        let cancellations = &self.control().cancellations;
        let (before, start) = (cancellations.load(Ordering::Acquire), Instant::now());
        let _ = kill(self.id(), Signal::SIGTERM);
        while !await_change(cancellations, before, CHECK_INTERVAL) {
            if self.has_ended() || start.elapsed() > GRACE {
                return false;
            }
        }
        true
    }

    fn failure(&self) -> String {
        let cause = io::Error::from_raw_os_error(self.control().status.get() as i32);
        format!("{}: {cause}", self.control().text())
    }

    fn outcome(&mut self) -> Outcome {
        let control = self.shared.control();
        let (status, notes) = (control.status.get() as i32, control.notes.get());
        // A process that the program forked may have crashed, while the program has succeeded.
        let is_well =
            notes & wire::NOTE_HANDLING == 0 && (status == 0 || notes & wire::NOTE_RECOVERED != 0);
        let kind = match control.fault.get() {
            _ if is_well && self.setup.launcher.outlived == Outlived::Passes => {
                return Outcome::of_status(status);
            }
            wire::FAULT_SIGNAL => signal_kind(control.detail.get() as i32),
            wire::FAULT_STACK_OVERFLOW => STACK_OVERFLOW.into(),
            wire::FAULT_ACCESS => access_kind(control.detail.get() as u8).into(),
            wire::FAULT_REPORT => Some(control.text())
                .filter(|text| !text.is_empty())
                .map_or(OTHER_SANITIZER.into(), Into::into),
            _ => return Outcome::of_status(status),
        };
        let modules = self.setup.program.modules();
        let frames = control
            .frames
            .iter()
            .take(control.frame_count.get() as usize)
            .filter_map(|frame| {
                let (module, offset) = ((frame.get() >> 32) as u32, u64::from(frame.get() as u32));
                Some(Address {
                    module,
                    offset: modules.get(module as usize)?.analysis.elf.span.start + offset,
                })
            });
        self.locator.locate(kind, frames, || self.scratch.reports())
    }

    /// Whether the last run's fault went to the program's own handler, or was in a child process.
    pub fn outlived(&self) -> bool {
        let outlived = wire::NOTE_HANDLING | wire::NOTE_RECOVERED | wire::NOTE_IN_CHILD;
        self.control().notes.get() & outlived != 0
    }

    /// The system call that made the last run's process impossible to restore, if one did.
    pub fn discarded_for(&self) -> Option<u64> {
        (self.control().notes.get() & wire::NOTE_DISCARDED != 0)
            .then(|| self.control().detail_call.get())
    }

    pub fn set_switches(&mut self, setting: Option<Setting>) {
        self.recording.set_switches(&mut self.shared, setting);
    }

    pub fn switch_executions(&self) -> Vec<u64> {
        self.recording.executions(&self.shared)
    }

    pub fn fault_address(&self) -> u64 {
        self.control().fault_address.get()
    }

    pub fn counters(&self) -> &[u8] {
        self.recording.counters(&self.shared)
    }

    pub fn path_hash(&self) -> u64 {
        Recording::path_hash(&self.shared)
    }

    pub fn values(&self) -> &[Extremes] {
        self.recording.values()
    }
}

impl Drop for Server<'_> {
    fn drop(&mut self) {
        // Only the server knows its child's process group, so it is asked first.
        if self.ready && kill(self.id(), Signal::SIGHUP).is_ok() {
            let start = Instant::now();
            while !self.has_ended() && start.elapsed() < GRACE {
                std::thread::sleep(Duration::from_micros(200));
            }
        }
        kill_family(self.id());
        let _ = self.process.wait();
    }
}
