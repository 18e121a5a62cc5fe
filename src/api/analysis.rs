//! Setting up the analysis of one crash.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::method::Step;
use super::{Error, Explanation, Method};
use crate::base::MAX_SECONDS;
use crate::base::monitor::{Monitor, Verbosity};
use crate::engine::exec::{Command, Options, Subject};
use crate::methods::Chosen;
use crate::methods::augment::{self, Augmentation};
use crate::methods::extract::Extraction;
use crate::session::{DEFAULT_TIME, Request};

const MOST_JOBS: usize = 1024;
const LONGEST_SUFFIX: usize = 200;

/// A program, and how its crashes are to be explained. The defaults are `rcabench explain`'s.
///
/// Every run of the program is limited in time and to 2 GiB of memory, and is confined to a scratch
/// folder. That guards against accidents, not against a hostile binary.
#[derive(Clone)]
#[must_use]
pub struct Analysis {
    command: Command,
    options: Options,
    time: Option<Duration>,
    executions: Option<u64>,
    rng_seed: Option<u64>,
    augmentation: &'static Augmentation,
    extraction: Option<&'static Extraction>,
}

impl Analysis {
    /// Starts from a program that was built with `-g`. A bare name is looked up on `PATH`.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self {
            command: Command {
                program: program.into(),
                ..Command::default()
            },
            options: Options::default(),
            time: None,
            executions: None,
            rng_seed: None,
            augmentation: augment::DEFAULT,
            extraction: None,
        }
    }

    /// Adds arguments. `@@` stands for the input file; without it the input is standard input.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.command.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Adds a variable to the environment that the program inherits.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.command.env.push((name.into(), value.into()));
        self
    }

    /// How the input file's name ends, such as `png`, for a program that looks at it.
    pub fn suffix(mut self, suffix: &str) -> Self {
        self.options.suffix = Some(suffix.strip_prefix('.').unwrap_or(suffix).to_owned());
        self
    }

    /// The limit on the whole analysis: a minute by default, or none with
    /// [`executions`](Self::executions). A method of your own can overrun it.
    pub fn time(mut self, time: Duration) -> Self {
        self.time = Some(time);
        self
    }

    /// Explores for at most so many runs. With an [`rng_seed`](Self::rng_seed) and one
    /// [job](Self::jobs), a deterministic program then gives the same ranking every time.
    pub fn executions(mut self, executions: u64) -> Self {
        self.executions = Some(executions);
        self.options.repeatable = true;
        self
    }

    /// The seed of every random choice; a fresh one by default.
    pub fn rng_seed(mut self, rng_seed: u64) -> Self {
        self.rng_seed = Some(rng_seed);
        self
    }

    /// How many runs to make at once, from 1 to 1,024; one for each core by default.
    pub fn jobs(mut self, jobs: usize) -> Self {
        self.options.jobs = jobs;
        self
    }

    /// The limit on one run; fitted to the crashing input by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = Some(timeout);
        self
    }

    /// Uses `method` for its step, augmentation or extraction, in the place of the default.
    pub fn method(mut self, method: Method) -> Self {
        match method.step {
            Step::Augmentation(method) => self.augmentation = method,
            Step::Extraction(method) => self.extraction = Some(method),
        }
        self
    }

    /// Ranks the source lines that most likely make `input` crash the program.
    ///
    /// It blocks until it is done, and several threads may call it at once.
    ///
    /// # The calling process
    ///
    /// - Nothing is printed but warnings about the machine, the program or a method, each once, on
    ///   standard error.
    /// - No signal handler is installed or removed. If `SIGCHLD` is ignored, it gets its default
    ///   action for good, since the statuses of children would be lost.
    /// - The program runs in child processes, which end with the call. Do not wait for *any* child
    ///   meanwhile, as `wait` and `waitpid(-1)` do.
    /// - The binary is read on rayon's threads, however many [jobs](Self::jobs) there are.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NoCrash`](super::ErrorKind::NoCrash) if `input` does not crash the program,
    /// and other kinds if a setting is wrong or the program cannot be read or run, or a method
    /// of your own fails.
    ///
    /// # Panics
    ///
    /// If a method of your own does, once the program's runs have been ended.
    pub fn explain(&self, input: &[u8]) -> Result<Explanation, Error> {
        self.check()?;
        let request = Request {
            start: Instant::now(),
            time: (self.time).or(self.executions.is_none().then_some(DEFAULT_TIME)),
            executions: self.executions,
            rng_seed: self.rng_seed,
            augmentation: Chosen::BuiltIn(self.augmentation),
            extraction: self.extraction.map(Chosen::BuiltIn),
            target: None,
        };
        let options = Options {
            deadline: request.ends_by(),
            monitor: Monitor::default().with_verbosity(Verbosity::Warnings),
            ..self.options.clone()
        };
        let mut subject =
            Subject::prepare(self.command.clone(), input.to_vec(), options).map_err(Error::of)?;
        let explored = request.explore(&subject, None).map_err(Error::of)?;
        let explanation = request.explain(&mut subject, &explored, None);
        explanation.map(Explanation::of).map_err(Error::of)
    }

    fn check(&self) -> Result<(), Error> {
        let is_odd = |time: Duration| time.is_zero() || time.as_secs() > MAX_SECONDS;
        let suffix = self.options.suffix.as_deref();
        let mistake = if self.time.is_some_and(is_odd) || self.options.timeout.is_some_and(is_odd) {
            "give a time above zero and up to a year".to_owned()
        } else if self.executions == Some(0) {
            "allow at least one execution".to_owned()
        } else if !(1..=MOST_JOBS).contains(&self.options.jobs) {
            format!("give from 1 to {MOST_JOBS} jobs")
        } else if suffix
            .is_some_and(|it| !(1..=LONGEST_SUFFIX).contains(&it.len()) || it.contains(['/', '\0']))
        {
            "give the end of a file's name as the suffix, such as png".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::invalid(mistake))
    }
}

impl std::fmt::Debug for Analysis {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (f.debug_struct("Analysis"))
            .field("program", &self.command.program)
            .field("args", &self.command.args)
            .field("time", &self.time)
            .field("executions", &self.executions)
            .field("rng_seed", &self.rng_seed)
            .field("jobs", &self.options.jobs)
            .field("augmentation", &self.augmentation.name)
            .field("extraction", &self.extraction.map(|it| it.name))
            .finish_non_exhaustive()
    }
}
