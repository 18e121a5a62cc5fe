//! A program that is ready to run any input, which triage and check-fix use for their many inputs.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::time::{Duration, Instant};

use super::process::launch::{Launcher, SurvivedFault, sorted_union};
use super::seed::observer::{self, Observer};
use super::seed::{engine_run::EngineRun, no_crash};
use super::{Command, Error, Executor, FileUsage, Options, PlainRun, RunRequirements, Subject};
use crate::base::pool::Pool;
use crate::engine::probe::Probes;
use crate::failure::Outcome;
use crate::program::Program;

/// The time limit for repeating a crash is this many times as long as the crashing run took.
const TIMEOUT_FACTOR: u32 = 20;

/// A program, read and rewritten once for all its inputs and all its crashes.
///
/// Its executors record a crash's whole stack, and give each run the `generous_timeout`.
pub struct Runner {
    pub(super) subject: Subject,
}

impl Runner {
    /// Reads the program. `sample` is a typical input, which shows the libraries and files that
    /// the program uses. If it crashes, it also shows the settings and the time that runs need.
    pub fn open(command: Command, sample: Vec<u8>, options: Options) -> Result<Self, Error> {
        let mut subject = Subject::read(command, sample, options)?;
        subject.adapt_to_seed();
        Ok(Self { subject })
    }

    /// Returns a runner under which `input` crashes as it does in the untouched program. Its
    /// [`sample`](Self::sample) has that crash, and its executors repeat runs if the crash is
    /// flaky.
    pub fn adapted_to(&self, input: &[u8]) -> Result<Self, Error> {
        let mut subject = self.subject(input.to_vec())?;
        subject.record_whole_stacks();
        Ok(Self { subject })
    }

    /// Returns a runner with the sanitizer and launch settings that detect the most faults.
    pub fn with_strictest_detection(&self) -> Self {
        self.with_launcher(|launcher| {
            launcher.tuning.halts_on_undefined = true;
            launcher.tuning.drops_users_options = true;
            launcher.survived_fault = SurvivedFault::Counted;
            launcher.shared_entries = launcher.used_entries.clone();
        })
    }

    /// Returns a runner that shares no entries of the user's working folder with the program, or
    /// `None` if this one shares none.
    pub fn sharing_no_files(&self) -> Option<Self> {
        let shares = !self.subject.launcher().shared_entries.is_empty();
        shares.then(|| self.with_launcher(|launcher| launcher.shared_entries.clear()))
    }

    pub fn with_input_name(&self, input_name: Option<OsString>) -> Self {
        self.with_launcher(|launcher| launcher.command.input_name = input_name)
    }

    pub fn input_name(&self) -> Option<&OsStr> {
        self.subject.command().input_name.as_deref()
    }

    /// Returns whether the program gets the input file's name, and `--suffix` has not set it.
    pub fn name_may_vary(&self) -> bool {
        self.subject.launcher().input_is_named() && self.options().suffix.is_none()
    }

    /// Runs the untouched program once, to learn what `input` makes it load and open.
    pub fn file_usage(&self, input: &[u8]) -> Result<FileUsage, Error> {
        FileUsage::record(self.subject.launcher(), input, false)
    }

    /// Describes the system calls that the sandbox denies in a run of `input`, and the flags that
    /// would allow them. `time` is about how long a plain run of `input` takes.
    pub fn denials(&self, input: &[u8], time: Duration) -> Option<String> {
        let observed = Observer::new(&self.subject, input, time).observe(self.subject.launcher());
        let denials = observed.ok()??.denials;
        (!denials.is_empty()).then(|| observer::describe_denials(&denials))
    }

    /// Returns a runner whose scratch folder also gets the entries in `usage`, or `None` if that
    /// adds nothing. Folders need `with_folders`, since they are linked and so are read-only.
    pub fn sharing_files(&self, usage: &FileUsage, with_folders: bool) -> Option<Self> {
        let needed = match with_folders {
            true => usage.used.clone(),
            false => usage.safe_to_share(),
        };
        let current = self.subject.launcher();
        let shared = sorted_union(&current.shared_entries, &needed);
        let used = sorted_union(&current.used_entries, &usage.used);
        let adds_any =
            shared.len() > current.shared_entries.len() || used.len() > current.used_entries.len();
        let share = |launcher: &mut Launcher| {
            (launcher.shared_entries, launcher.used_entries) = (shared, used)
        };
        adds_any.then(|| self.with_launcher(share))
    }

    /// Returns whether `usage` shows a library of the user's that was not read with the program.
    pub fn lacks_a_library(&self, usage: &FileUsage) -> bool {
        let is_system_library = |path: &Path| {
            let folders = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];
            folders.iter().any(|folder| path.starts_with(folder))
        };
        let modules = self.program().modules();
        let is_read = |path: &Path| modules.iter().any(|module| module.path == path);
        (usage.libraries.iter()).any(|path| !is_system_library(path) && !is_read(path))
    }

    /// Returns the settings needed to reproduce, under this runner, a crash whose run took `time`.
    pub fn requirements(&self, time: Duration) -> RunRequirements {
        let mut subject = self.subject.duplicate();
        subject.raise_timeout(TIMEOUT_FACTOR * time);
        subject.requirements()
    }

    /// Returns whether an input ends alike under both runners of one program, given enough time.
    pub fn runs_like(&self, other: &Self) -> bool {
        let settings = |runner: &Self| {
            let (subject, modules) = (&runner.subject, runner.program().modules().iter());
            (
                RunRequirements::from_launcher(subject.launcher(), Duration::ZERO),
                subject.options().engine,
                subject.command().input_name.clone(),
                subject.seed_profile().is_nondeterministic,
                Vec::from_iter(modules.map(|module| module.path.clone())),
            )
        };
        settings(self) == settings(other)
    }

    pub(super) fn with_launcher(&self, change: impl FnOnce(&mut Launcher)) -> Self {
        let mut subject = self.subject.duplicate();
        change(subject.launcher_mut());
        Self { subject }
    }

    /// Makes any later run time out if it is still going at `deadline`.
    pub fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.subject.launcher_mut().options.deadline = deadline;
    }

    /// Returns the program with its sample input, which need not crash it.
    pub fn sample(&self) -> &Subject {
        &self.subject
    }

    /// Returns the time limit for a run whose result matters more than its cost.
    pub fn generous_timeout(&self) -> Duration {
        self.subject.generous_timeout()
    }

    /// Returns whether the program is known to exit normally after a fault.
    pub fn survives_faults(&self) -> bool {
        self.subject.launcher().survived_fault != SurvivedFault::Ignored
    }

    /// Returns whether `input` crashes the untouched program. Where the exit status would hide the
    /// fault, a fresh process under our engine decides.
    pub fn confirms_crash(&self, input: &[u8]) -> Result<bool, Error> {
        match self.run_plain(input)?.outcome {
            Outcome::Crash(_) => Ok(true),
            Outcome::Pass(_) if self.survives_faults() => {
                let subject = self.subject.with_seed(input.to_vec());
                Ok(EngineRun::with_timeout(&subject, self.generous_timeout())?.is_hidden_crash())
            }
            _ => Ok(false),
        }
    }

    /// Confirms that `seed` crashes, like [`Subject::prepare`], without reading the program again.
    pub fn subject(&self, seed: Vec<u8>) -> Result<Subject, Error> {
        self.subject.with_seed(seed).confirm()
    }

    pub fn program(&self) -> &Program {
        self.subject.program()
    }

    pub fn options(&self) -> &Options {
        self.subject.options()
    }

    pub fn run_plain(&self, input: &[u8]) -> Result<PlainRun, Error> {
        self.subject.run_plain(input)
    }

    /// Returns a runner that also looks for leaks, if the program has LeakSanitizer.
    pub fn watching_leaks(&self) -> Option<Self> {
        let mut runners = self.watching_passing_inputs().into_iter();
        runners.find(|runner| runner.subject.launcher().watch.leaks)
    }

    /// Returns a message that says why this `run` of `input` is no crash, and what to try.
    pub fn explain_no_crash(&self, input: &[u8], run: &PlainRun) -> String {
        no_crash::explain(&self.subject, input, run)
    }
}

impl<'a, T: Sync> Pool<'a, T> {
    /// Works like [`Pool::on_threads`], but gives each worker thread an executor.
    pub fn on_executors<R: Send>(
        &self,
        runner: &Runner,
        probes: &Probes,
        work: impl Fn(&T, &mut Executor<'_>) -> Result<R, Error> + Sync,
    ) -> Result<Vec<(&'a T, R)>, Error> {
        if self.is_over() {
            return Ok(Vec::new());
        }
        let share = |_, executor: &mut Executor<'_>| self.work_share(|item| work(item, executor));
        match runner.subject.on_workers(probes, share) {
            Err(Error::Interrupted) => Ok(Vec::new()),
            shares => Ok(self.merge(shares?)),
        }
    }
}
