//! Our side of the fork server or snapshot server, which our preloaded library, the *runtime*
//! (`harness/`), starts inside the program.
//!
//! All results come through shared memory that the program can overwrite. So they are copied before
//! use, and a server whose memory shows signs of a wild write is replaced.

mod channel;
pub mod plan;
pub mod protocol;
pub mod recording;
mod run_status;
mod setup;
mod shared;
pub mod snapshot_point;

use std::io;
use std::time::{Duration, Instant};

pub use setup::ServerSetup;

use self::channel::{Channel, Wait};
use self::plan::LoadPlan;
use self::protocol::{self as wire, Control, Field};
use self::recording::ProbeData;
use self::run_status::RunStatus;
use self::shared::SharedMemory;
use super::process::limits::RunLimits;
use super::process::plain::DEFAULT_TIMEOUT;
use super::process::scratch::Scratch;
use super::timeout::{has_passed, latest_end};
use super::{Error, Sink};
use crate::engine::probe::{Probes, SwitchSetting};
use crate::failure::{FaultHistory, Locator, Outcome};

/// If start-up streams more words than this, only the end is kept.
const MAX_START_UP_WORDS: usize = 64 << 20;

/// What came of handing the server an input.
pub enum Reply {
    Ended(Outcome),
    /// The run was cut short, for this reason, because only a fork server can make it.
    NeedsFork(String),
    /// The server is gone, or the program has overwritten its memory, so it must be replaced.
    /// Nothing was recorded, and the outcome is `Lost` unless a crash or a limit was seen first.
    ServerLost(Outcome),
}

impl Reply {
    /// Returns the run's outcome, for a caller that will not repeat the run under a fork server.
    pub fn into_outcome(self) -> Outcome {
        match self {
            Self::Ended(outcome) | Self::ServerLost(outcome) => outcome,
            Self::NeedsFork(_) => Outcome::Lost,
        }
    }
}

/// The program, stopped at its first use of the input, from where it runs each input.
pub struct Server<'a> {
    setup: ServerSetup<'a>,
    /// The connection to the process. It is declared before `scratch` so that it is dropped first,
    /// and the program has ended when its folder is removed.
    channel: Channel,
    /// What the probes recorded in the last run.
    pub recording: ProbeData,
    /// How the last run ended.
    pub run_status: RunStatus,
    /// The stream of the program's start-up, with which every run's stream begins.
    start_up_stream: Vec<u32>,
    scratch: Scratch,
    locator: Locator<'a>,
    /// The time at which a run that is still going times out.
    pub deadline: Option<Instant>,
}

impl<'a> Server<'a> {
    /// Starts the program and waits until it first uses its input. If the time of the whole
    /// analysis runs out first, every run times out.
    pub fn start(setup: ServerSetup<'a>, plan: &LoadPlan) -> Result<Self, Error> {
        let (scratch, shared) = (setup.scratch()?, SharedMemory::new(plan.layout.size)?);
        let recording = ProbeData::new(
            &plan.layout,
            &shared,
            setup.program.modules()[0].elf.has_asan,
        );
        let mut server = Self {
            channel: Channel::new(setup.spawn(plan, &shared, &scratch)?, shared),
            run_status: RunStatus::default(),
            start_up_stream: Vec::new(),
            locator: Locator::new(setup.program),
            deadline: None,
            setup,
            recording,
            scratch,
        };
        server.await_ready()?;
        match plan.probes {
            Probes::Focus(_) => server.recording.collect(&server.channel.shared),
            _ => server.recording.keep_as_start(&server.channel.shared),
        }
        Ok(server)
    }

    fn await_ready(&mut self) -> Result<(), Error> {
        let options = &self.setup.launcher.options;
        let time = 3 * options.timeout.unwrap_or_default().max(DEFAULT_TIMEOUT);
        let limits = RunLimits::new(time, options);
        let mut stream = Vec::new();
        let waited = self.await_event(limits, &mut |words| {
            if stream.len() > MAX_START_UP_WORDS {
                stream.clear();
            }
            stream.extend(words);
            false
        });
        let is_intact =
            self.control().is_intact() && self.recording.is_intact(&self.channel.shared);
        let why = match waited {
            Wait::Event(wire::EVENT_READY) if is_intact => {
                (self.channel.is_serving, self.start_up_stream) = (true, stream);
                return Ok(());
            }
            Wait::Event(wire::EVENT_FAILED) => return Err(Error::Probes(self.failure())),
            Wait::Exceeded(_) if options.monitor.is_cancelled() => return Err(Error::Interrupted),
            Wait::Exceeded(_) if has_passed(limits.deadline) => {
                self.channel.close();
                return Ok(());
            }
            Wait::Gone if is_intact && self.control().loaded.get() == 0 => {
                "the program ended before their runtime started. Either it fails while loading, or \
                 nothing can be preloaded from /proc/self/fd here"
            }
            Wait::Exceeded(_) if is_intact => "the program never got to its input",
            Wait::Gone if is_intact => {
                "the program ended before it used its input. If it does so without rcabench too, \
                 look for the cause in its start-up or its arguments"
            }
            _ => "the program overwrites their memory before it uses its input",
        };
        Err(Error::Probes(format!("start: {why}")))
    }

    /// Takes the stream of the program's start-up, so that later runs' streams leave it out.
    pub fn take_start_up(&mut self) -> Vec<u32> {
        std::mem::take(&mut self.start_up_stream)
    }

    pub fn takes_snapshots(&self) -> bool {
        self.setup.snapshots
    }

    /// Returns whether this server can run `input`. One that started late can run only inputs that
    /// would have reached its starting point by the same path.
    pub fn can_run(&self, input: &[u8]) -> bool {
        (self.setup.late).is_none_or(|point| point.lengths.contains(&input.len()))
    }

    pub fn is_late(&self) -> bool {
        self.setup.late.is_some()
    }

    fn control(&self) -> &Control {
        self.channel.shared.control()
    }

    pub fn run(&mut self, input: &[u8], time: Duration) -> Result<Reply, Error> {
        self.run_until(input, time, &mut |_| false)
    }

    /// Runs `input`, and passes its stream to `sink`.
    pub fn trace(&mut self, input: &[u8], time: Duration, sink: Sink) -> Result<Reply, Error> {
        self.run_until(input, time, &mut |words| {
            sink(words);
            false
        })
    }

    /// Runs `input` like `trace`, but ends the run as a timeout once `sink` returns true.
    pub fn run_until(
        &mut self,
        input: &[u8],
        time: Duration,
        sink: &mut dyn FnMut(&[u32]) -> bool,
    ) -> Result<Reply, Error> {
        let mut limits = RunLimits::new(time, &self.setup.launcher.options);
        if !self.channel.is_serving && has_passed(limits.deadline) {
            return Ok(Reply::Ended(Outcome::Timeout));
        }
        limits.deadline = latest_end(limits.deadline, self.deadline);
        self.scratch.set_input(input)?;
        if self.is_late() {
            self.control().set_input(input);
        }
        self.control().fault.set(wire::FAULT_NONE);
        self.control().notes.set(0);
        if !self.start_up_stream.is_empty() {
            sink(&self.start_up_stream);
        }
        self.channel.hand_over();
        let waited = self.await_event(limits, sink);
        let may_have_left_files =
            !self.setup.snapshots || !matches!(waited, Wait::Event(wire::EVENT_ENDED));
        let mut reply = self.reply(waited)?;
        match reply {
            Reply::ServerLost(_) => self.channel.close(),
            _ => self.recording.collect(&self.channel.shared),
        }
        if (may_have_left_files || self.run_status.has_changed_files())
            && let Reply::Ended(outcome) = &mut reply
        {
            self.scratch.end_run(outcome)?;
        }
        Ok(reply)
    }

    fn await_event(&mut self, limits: RunLimits, sink: &mut dyn FnMut(&[u32]) -> bool) -> Wait {
        self.channel.await_event(limits, || {
            let words = self.recording.chunk(&self.channel.shared);
            !words.is_empty() && sink(words)
        })
    }

    fn reply(&mut self, waited: Wait) -> Result<Reply, Error> {
        let is_discarded = matches!(waited, Wait::Exceeded(_)) && self.channel.discard_child();
        self.run_status = RunStatus::read(self.control());
        if self.run_status.is_overwritten || !self.recording.is_intact(&self.channel.shared) {
            return Ok(self.reply_to_overwrite(&waited));
        }
        Ok(match waited {
            Wait::Event(wire::EVENT_ENDED) => Reply::Ended(self.outcome()),
            Wait::Event(wire::EVENT_NEEDS_FORK) => {
                Reply::NeedsFork("the program starts threads or processes".into())
            }
            Wait::Event(wire::EVENT_FAILED) if self.setup.snapshots => {
                Reply::NeedsFork(format!("snapshots cannot {}", self.failure()))
            }
            Wait::Event(wire::EVENT_FAILED) => return Err(Error::Probes(self.failure())),
            Wait::Event(_) => self.reply_to_overwrite(&waited),
            Wait::Exceeded(outcome) if is_discarded => Reply::Ended(outcome),
            Wait::Exceeded(outcome) => Reply::ServerLost(outcome),
            Wait::Gone => Reply::ServerLost(Outcome::Lost),
        })
    }

    /// Returns the reply for a run that has overwritten the shared memory. A crash is recorded
    /// after the writes that lead to it, so it still counts. The exception is a run with a stream,
    /// where a probe itself may have faulted on the overwritten cursor.
    fn reply_to_overwrite(&mut self, waited: &Wait) -> Reply {
        self.setup.launcher.options.monitor.warn(
            "on some inputs the program overwrites the memory that the probes record in. Unless \
             they go on to crash, those runs are left out",
        );
        self.run_status.is_overwritten = true;
        let has_ended = matches!(waited, Wait::Event(wire::EVENT_ENDED));
        let outcome = (has_ended && !self.recording.has_stream()).then(|| self.outcome());
        let crash = outcome.filter(|outcome| outcome.crash().is_some());
        Reply::ServerLost(crash.unwrap_or(Outcome::Lost))
    }

    fn failure(&self) -> String {
        let cause = io::Error::from_raw_os_error(self.control().status.get() as i32);
        format!("{}: {cause}", self.control().text())
    }

    fn outcome(&mut self) -> Outcome {
        let policy = self.setup.launcher.survived_fault;
        let Some(kind) = self.run_status.crash_kind(policy) else {
            return Outcome::from_wait_status(self.run_status.status);
        };
        let control = self.channel.shared.control();
        let program = self.setup.program;
        let decode = |frames: &[Field], count: &Field| {
            let frames = frames.iter().take(count.get() as usize);
            Vec::from_iter(frames.filter_map(|frame| wire::address(program, frame.get())))
        };
        let thrown_at = decode(&control.thrown_frames, &control.thrown_count).into_iter();
        let history = FaultHistory {
            thrown_at: &Vec::from_iter(
                thrown_at.filter_map(|frame| program.instruction_start(frame)),
            ),
            way_taken: &|site| self.recording.way_taken(&self.channel.shared, site),
        };
        let frames = decode(&control.frames, &control.frame_count).into_iter();
        self.locator
            .locate(kind, frames, history, || self.scratch.reports())
    }

    /// Returns the run-time address and the name of each of the C library's allocation functions.
    pub fn allocators(&self) -> Vec<(u64, &'static str)> {
        let addresses = self.control().allocators.iter().map(Field::get);
        addresses.zip(wire::ALLOCATORS).collect()
    }

    /// Gives the next run a fresh process, if the server still answers.
    pub fn discard_child(&self) {
        self.channel.discard_child();
    }

    pub fn set_switches(&mut self, setting: Option<SwitchSetting>) {
        self.recording.set_switches(&self.channel.shared, setting);
    }

    #[cfg(test)]
    pub fn process_id(&self) -> nix::unistd::Pid {
        self.channel.id()
    }

    pub fn switch_executions(&self) -> Vec<u64> {
        self.recording.executions(&self.channel.shared)
    }
}
