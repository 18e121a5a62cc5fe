//! The library's entry point: a builder of settings that runs one session for each crash.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::method::StepMethod;
use super::{Error, Explanation, Method, RecordedRun};
use crate::base::MAX_SECONDS;
use crate::base::monitor::{Monitor, Verbosity};
use crate::base::paths::is_valid_suffix;
use crate::engine::exec::{Command, Options, Runner};
use crate::methods::{Chosen, Extractor};
use crate::session::{Case, Config, DEFAULT_TIME, Session};

const MAX_JOBS: usize = 1024;

/// A program, and how its crashes are to be explained. The defaults are `rcabench explain`'s.
///
/// Every run of the program is limited in time and to 2 GiB of memory, and is confined to a scratch
/// folder. That guards against accidents, not against a hostile binary.
#[derive(Clone)]
#[must_use]
pub struct Analysis {
    command: Command,
    options: Options,
    config: Config,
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
            config: Config::default(),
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

    /// Sets how the input file's name ends, such as `png`, for a program that looks at it.
    pub fn suffix(mut self, suffix: &str) -> Self {
        self.options.suffix = Some(suffix.strip_prefix('.').unwrap_or(suffix).to_owned());
        self
    }

    /// Sets the limit on the whole analysis: a minute by default, or none with
    /// [`executions`](Self::executions). A method of your own can overrun it.
    pub fn time(mut self, time: Duration) -> Self {
        self.config.time = Some(time);
        self
    }

    /// Explores for at most so many runs. With an [`rng_seed`](Self::rng_seed) and one
    /// [job](Self::jobs), a deterministic program then gives the same ranking every time.
    pub fn executions(mut self, executions: u64) -> Self {
        self.config.executions = Some(executions);
        self.options.repeatable = true;
        self
    }

    /// Sets the seed of every random choice. The default is a fresh one.
    pub fn rng_seed(mut self, rng_seed: u64) -> Self {
        self.config.rng_seed = Some(rng_seed);
        self
    }

    /// Sets how many runs are made at once, from 1 to 1,024. The default is one for each core.
    pub fn jobs(mut self, jobs: usize) -> Self {
        self.options.jobs = jobs;
        self
    }

    /// Sets the limit on one run. By default it is fitted to the crashing input.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = Some(timeout);
        self
    }

    /// Uses `method` for its step, augmentation or extraction, in the place of the default.
    pub fn method(mut self, method: Method) -> Self {
        let config = &mut self.config;
        match method.step {
            StepMethod::Augmentation(method) => config.augmentation = Chosen::BuiltIn(method),
            StepMethod::Extraction(method) => config.extraction = Some(Chosen::BuiltIn(method)),
        }
        self
    }

    /// Ranks the source lines that most likely make `input` crash the program.
    ///
    /// It blocks until it is done, and several threads may call it at once.
    ///
    /// # The calling process
    ///
    /// - Nothing is printed but warnings about the machine, the program or a method, each once in a
    ///   call, on standard error.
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
        let mut config = self.config;
        config.time = (config.time).or(config.executions.is_none().then_some(DEFAULT_TIME));
        let case = Case {
            command: self.command.clone(),
            seed: input.to_vec(),
            ..Case::default()
        };
        let monitor = Monitor::default().with_verbosity(Verbosity::Warnings);
        let options = Options {
            monitor: monitor.clone(),
            ..self.options.clone()
        };
        let mut session = Session::start(case, config, options).map_err(Error::failed)?;
        let exploration = session.explore(None).map_err(Error::failed)?;
        let mut explanation = session.explain(&exploration, None).map_err(Error::failed)?;
        monitor.merge_warnings(&mut explanation.warnings);
        Ok(Explanation::new(explanation))
    }

    /// Records one run of `input` with its values, whether it passes, crashes or hangs. Of a run of
    /// more than about 27 million instructions, the last part is kept.
    ///
    /// What [`explain`](Self::explain) says of the calling process holds here too.
    ///
    /// # Errors
    ///
    /// If a setting is wrong, if the program cannot be read or run, or if it is linked statically.
    pub fn record(&self, input: &[u8]) -> Result<RecordedRun, Error> {
        self.check()?;
        let options = Options {
            monitor: Monitor::default().with_verbosity(Verbosity::Warnings),
            deadline: Some(Instant::now() + self.config.time.unwrap_or(DEFAULT_TIME)),
            ..self.options.clone()
        };
        let runner = Runner::open(self.command.clone(), input.to_vec(), options);
        RecordedRun::new(&runner.map_err(Error::failed)?, input)
    }

    /// Refuses a setting that is out of range.
    fn check(&self) -> Result<(), Error> {
        let is_bad_time = |time: Duration| time.is_zero() || time.as_secs() > MAX_SECONDS;
        let times = [self.config.time, self.options.timeout];
        let mistake = if times.into_iter().flatten().any(is_bad_time) {
            "give a time above zero and up to a year".to_owned()
        } else if self.config.executions == Some(0) {
            "allow at least one execution".to_owned()
        } else if !(1..=MAX_JOBS).contains(&self.options.jobs) {
            format!("give from 1 to {MAX_JOBS} jobs")
        } else if !self.options.suffix.as_deref().is_none_or(is_valid_suffix) {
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
            .field("time", &self.config.time)
            .field("executions", &self.config.executions)
            .field("rng_seed", &self.config.rng_seed)
            .field("jobs", &self.options.jobs)
            .field("augmentation", &self.config.augmentation.name())
            .field("extraction", &self.config.extraction.map(Extractor::name))
            .finish_non_exhaustive()
    }
}
