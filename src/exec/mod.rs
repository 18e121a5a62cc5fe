//! Running one input: launch, confinement, executors and crash identity.

use std::ffi::OsString;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use crate::probe::Probes;
use crate::program::{self, Address, Program, SourceLine};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Program(#[from] program::Error),
    /// Exit status 3. The text says how the run ended and what to try.
    #[error("{0}")]
    NoCrash(String),
    #[error("interrupted")]
    Interrupted,
}

/// A program with its arguments, in which `@@` stands for the input file.
#[derive(Clone, Debug, Default)]
pub struct Command {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    /// Added to our own environment.
    pub env: Vec<(OsString, OsString)>,
    /// The name of the input file, for programs that look at its suffix; `input` if `None`.
    pub input_name: Option<OsString>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    clap::ValueEnum,
    serde::Serialize,
    serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    /// Probes in a copy of the program's code
    #[default]
    Probe,
    /// Breakpoints: slow, but it needs no preloaded library
    Ptrace,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    clap::ValueEnum,
    serde::Serialize,
    serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum ExecutorKind {
    /// Snapshots, for as long as they agree with the fork server
    #[default]
    Auto,
    /// A fresh process for every input
    Fork,
    /// Memory restored in place, without comparing
    Snapshot,
}

/// How programs are run.
#[derive(Clone, Debug)]
pub struct Options {
    pub engine: Engine,
    pub executor: ExecutorKind,
    pub jobs: usize,
    /// The limit on one run; fitted to the seed if `None`.
    pub timeout: Option<Duration>,
    /// Keep timing out of every decision, so that a run can be repeated exactly.
    pub repeatable: bool,
    pub memory_limit_mb: u64,
    /// `false` lifts Landlock and the ban on sockets; the limits stay.
    pub confine: bool,
    /// Paths that the program may write, beside its scratch folder.
    pub allow_write: Vec<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            engine: Engine::default(),
            executor: ExecutorKind::default(),
            jobs: std::thread::available_parallelism().map_or(1, usize::from),
            timeout: None,
            repeatable: false,
            memory_limit_mb: 2048,
            confine: true,
            allow_write: Vec::new(),
        }
    }
}

/// How a run ended. Timeouts and exhausted memory are neither crashes nor passes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// With its exit status.
    Pass(i32),
    Crash(Crash),
    Timeout,
    OutOfMemory,
}

/// What went wrong and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Crash {
    /// Such as `heap-use-after-free`, `SEGV` or `stack-overflow`.
    pub kind: std::borrow::Cow<'static, str>,
    /// The innermost line of the user's code.
    pub place: Option<SourceLine>,
    /// The user's frames, innermost first: the faulting instruction, then the calls.
    /// Whole in [`Subject::crash`]; executors may stop after the first.
    pub stack: Vec<Address>,
}

impl Crash {
    pub fn same_bug(&self, other: &Crash) -> bool {
        todo!()
    }
}

/// The least and greatest value of a site in one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extremes {
    pub site: u32,
    pub min: u64,
    pub max: u64,
}

/// A run of the untouched binary, with its limits and confinement but nothing of ours inside.
pub struct PlainRun {
    pub outcome: Outcome,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// The longest input that can be run.
pub const MAX_INPUT: usize = 16 << 20;

/// A program and an input that is known to crash it: all that a method may see.
pub struct Subject {}

impl Subject {
    /// Reads the program and confirms that `seed` crashes it.
    pub fn prepare(command: Command, seed: Vec<u8>, options: Options) -> Result<Self, Error> {
        todo!()
    }
    pub fn program(&self) -> &Program {
        todo!()
    }
    pub fn options(&self) -> &Options {
        todo!()
    }
    pub fn seed(&self) -> &[u8] {
        todo!()
    }
    /// The seed's crash.
    pub fn crash(&self) -> &Crash {
        todo!()
    }
    /// The heap's and the stack's ranges of run-time addresses, to tell pointers from numbers.
    pub fn pointer_ranges(&self) -> &[Range<u64>] {
        todo!()
    }
    /// Starts an executor. Make it on the thread that will use it: the two share a core.
    /// The ptrace engine serves `Coverage`, `Path` and `BranchTrace` only.
    pub fn executor(&self, probes: &Probes) -> Result<Executor<'_>, Error> {
        todo!()
    }
    /// Runs `work` on `options().jobs` threads, each with its number and an executor of its own,
    /// and returns their results in that order.
    pub fn on_workers<T: Send>(
        &self,
        probes: &Probes,
        work: impl Fn(usize, &mut Executor<'_>) -> Result<T, Error> + Sync,
    ) -> Result<Vec<T>, Error> {
        todo!()
    }
}

/// Runs any program once, untouched, whether or not it crashes.
pub fn run_plain(command: &Command, input: &[u8], options: &Options) -> Result<PlainRun, Error> {
    todo!()
}

/// Runs inputs one at a time. What the probes recorded stays readable until the next run.
pub struct Executor<'a> {
    subject: &'a Subject,
}

impl Executor<'_> {
    pub fn run(&mut self, input: &[u8]) -> Result<Outcome, Error> {
        todo!()
    }
    /// As `run`, handing the stream to `sink` piece by piece, in order, from the program's start.
    /// The program can scribble on the stream: look ids up with `get`.
    pub fn trace(&mut self, input: &[u8], sink: &mut dyn FnMut(&[u32])) -> Result<Outcome, Error> {
        todo!()
    }
    /// Padded with zeros to a multiple of 64.
    pub fn counters(&self) -> &[u8] {
        todo!()
    }
    pub fn path_hash(&self) -> u64 {
        todo!()
    }
    /// The sites reached, in the order of their first execution.
    pub fn values(&self) -> &[Extremes] {
        todo!()
    }
    /// How long the last run took.
    pub fn elapsed(&self) -> Duration {
        todo!()
    }
}
