//! Our side of the fork server or snapshot server, which our preloaded library, the *runtime*
//! (`harness/`), starts inside the program.
//!
//! All results come through shared memory that the program can overwrite. So they are copied before
//! use, and a server whose memory shows signs of a wild write is replaced.

mod channel;
mod outcome;
mod output;
pub mod plan;
pub mod protocol;
pub mod recording;
mod run_status;
mod runaway;
mod setup;
mod shared;
pub mod snapshot_point;

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use setup::ServerSetup;

use self::channel::{Channel, Wait};
use self::output::OutputStreams;
use self::plan::LoadPlan;
use self::protocol::{self as wire, Control, Field};
use self::recording::ProbeData;
use self::run_status::RunStatus;
use self::shared::SharedMemory;
use super::process::limits::RunLimits;
use super::process::plain::DEFAULT_TIMEOUT;
use super::process::rules::{Ending, Judge, OutputByte, Verdict};
use super::process::scratch::Scratch;
use super::timeout::{has_passed, latest_end};
use super::{Error, Sink};
use crate::engine::probe::{Probes, SwitchSetting};
use crate::failure::{FailureKind, Locator, Outcome};

/// If start-up streams more words than this, only the end is kept.
const MAX_START_UP_WORDS: usize = 64 << 20;

/// The least time that start-up gets if hangs are looked for.
const MIN_START_UP_TIME: Duration = Duration::from_secs(5);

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
    plan_file: Arc<File>,
    /// The program's output, if a rule judges its runs.
    streams: Option<OutputStreams>,
    judge: Judge<'a>,
    /// The switch that the next runs have set, under probes that force.
    setting: Option<SwitchSetting>,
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
        let has_rules = !setup.launcher.command.fail_if.is_empty();
        let streams = has_rules.then(OutputStreams::new).transpose()?;
        let mut locator = Locator::new(setup.program);
        locator.counts_memory = setup.launcher.watch.hang_after.is_some();
        let mut server = Self {
            channel: Channel::new(
                setup.spawn(plan, &shared, &scratch, streams.as_ref())?,
                shared,
            ),
            plan_file: plan.file.clone(),
            judge: Judge::new(setup.launcher),
            setting: None,
            streams,
            run_status: RunStatus::default(),
            start_up_stream: Vec::new(),
            locator,
            deadline: None,
            setup,
            recording,
            scratch,
        };
        server.await_ready()?;
        server
            .streams
            .iter_mut()
            .try_for_each(OutputStreams::keep_as_start)?;
        match plan.probes {
            Probes::Focus(_) => server.recording.collect(&server.channel.shared),
            _ => server.recording.keep_as_start(&server.channel.shared),
        }
        Ok(server)
    }

    fn await_ready(&mut self) -> Result<(), Error> {
        let options = &self.setup.launcher.options;
        let usual = 3 * options.timeout.unwrap_or_default().max(DEFAULT_TIMEOUT);
        // A run that hangs may do so before it uses its input.
        let time = self
            .setup
            .launcher
            .watch
            .hang_after
            .map_or(usual, |limit| limit.max(MIN_START_UP_TIME));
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
        if self.streams.is_none() {
            return self.run_once(input, time, None, sink);
        }
        // Only the end of a run shows where it went wrong, so its stream has to wait for another.
        let reply = self.run_once(input, time, None, &mut |_| false)?;
        let verdict = match (&reply, &self.streams) {
            (Reply::Ended(Outcome::Pass(status)), Some(streams)) => self.judge.judge(&Ending {
                status: *status,
                output: &streams.read()?,
                folder: self.scratch.path(),
                input,
            })?,
            _ => Verdict::Kept,
        };
        let (kind, byte) = match verdict {
            Verdict::Unknown => return Ok(Reply::Ended(Outcome::Timeout)),
            Verdict::Kept => (None, None),
            Verdict::Broken(breach) => {
                let has_exit_call = self.control().frame_count.get() > 0;
                let byte = breach
                    .shown_at
                    .or(breach.last_message.filter(|_| !has_exit_call));
                (Some(breach.kind), byte)
            }
        };
        let byte = byte.filter(|&byte| {
            self.streams
                .iter()
                .all(|streams| streams.is_written_by_run(byte))
        });
        let is_repeated =
            matches!(reply, Reply::Ended(_)) && (byte.is_some() || self.recording.has_stream());
        let reply = if is_repeated {
            self.run_once(input, time, byte, sink)?
        } else {
            reply
        };
        Ok(match (kind, reply) {
            (Some(kind), Reply::Ended(outcome))
                if self.run_status.has_filled_file || matches!(outcome, Outcome::Pass(_)) =>
            {
                Reply::Ended(self.locate(kind))
            }
            (_, reply) => reply,
        })
    }

    /// Makes one run under a rule, and returns its standard output and standard error.
    pub fn run_for_output(&mut self, input: &[u8], time: Duration) -> Result<[Vec<u8>; 2], Error> {
        self.run_once(input, time, None, &mut |_| false)?;
        self.streams
            .as_ref()
            .map_or(Ok(Default::default()), OutputStreams::read)
    }

    /// Makes one run, which is stopped when it writes the byte `stop_at`.
    fn run_once(
        &mut self,
        input: &[u8],
        time: Duration,
        stop_at: Option<OutputByte>,
        sink: &mut dyn FnMut(&[u32]) -> bool,
    ) -> Result<Reply, Error> {
        let mut limits = RunLimits::new(time, &self.setup.launcher.options);
        limits.max_idle = self.setup.launcher.cutoff.max_idle;
        if !self.channel.is_serving && has_passed(limits.deadline) {
            return Ok(Reply::Ended(Outcome::Timeout));
        }
        limits.deadline = latest_end(limits.deadline, self.deadline);
        self.scratch.set_input(input)?;
        if let Some(point) = self.setup.late {
            self.control().set_input(input);
            self.recording.set_input_length(input.len(), &point.lengths);
        }
        self.control().fault.set(wire::FAULT_NONE);
        self.control().notes.set(0);
        self.control().is_stopping.set(0);
        self.control().frame_count.set(0);
        self.grant_rounds();
        self.recording
            .set_switches(&self.channel.shared, self.setting);
        self.streams
            .iter()
            .try_for_each(|streams| streams.reset(stop_at))?;
        if !self.start_up_stream.is_empty() {
            sink(&self.start_up_stream);
        }
        self.channel.hand_over();
        let (waited, runaway) = match self.await_event(limits, sink) {
            Wait::Exceeded(outcome) => self.stop_runaway(outcome, limits, sink),
            waited => (waited, None),
        };
        let may_have_left_files =
            !self.setup.snapshots || !matches!(waited, Wait::Event(wire::EVENT_ENDED));
        let mut reply = self.reply(waited, runaway)?;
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

    fn reply(&mut self, waited: Wait, runaway: Option<FailureKind>) -> Result<Reply, Error> {
        let keeps_process = self.setup.snapshots && !self.recording.has_stream();
        let is_stopped = match waited {
            Wait::Exceeded(Outcome::Timeout) if keeps_process && self.channel.stop_in_place() => {
                true
            }
            Wait::Exceeded(_) => self.channel.discard_child(),
            _ => false,
        };
        self.run_status = RunStatus::read(self.control());
        if self.run_status.is_overwritten || !self.recording.is_intact(&self.channel.shared) {
            return Ok(self.reply_to_overwrite(&waited));
        }
        Ok(match waited {
            Wait::Event(wire::EVENT_ENDED) => Reply::Ended(self.outcome(runaway)),
            Wait::Event(wire::EVENT_NEEDS_FORK) => {
                Reply::NeedsFork("the program starts threads or processes".into())
            }
            Wait::Event(wire::EVENT_FAILED) if self.setup.snapshots => {
                Reply::NeedsFork(format!("snapshots cannot {}", self.failure()))
            }
            Wait::Event(wire::EVENT_FAILED) => return Err(Error::Probes(self.failure())),
            Wait::Event(_) => self.reply_to_overwrite(&waited),
            Wait::Exceeded(outcome) if is_stopped => Reply::Ended(outcome),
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
        let outcome = (has_ended && !self.recording.has_stream()).then(|| self.outcome(None));
        let crash = outcome.filter(|outcome| outcome.crash().is_some());
        Reply::ServerLost(crash.unwrap_or(Outcome::Lost))
    }

    fn failure(&self) -> String {
        let cause = io::Error::from_raw_os_error(self.control().status.get() as i32);
        format!("{}: {cause}", self.control().text())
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
        self.setting = setting;
    }

    #[cfg(test)]
    pub fn process_id(&self) -> nix::unistd::Pid {
        self.channel.id()
    }

    pub fn switch_executions(&self) -> Vec<u64> {
        self.recording.executions(&self.channel.shared)
    }
}
