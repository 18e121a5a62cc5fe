//! A program together with an input that is known to crash it, which is what methods work on.

use std::ffi::OsString;
use std::ops::Range;
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use super::probed::audit::SnapshotTrust;
use super::probed::late;
use super::process::cores;
use super::process::launch::{Launcher, sorted_union};
use super::process::plain::PlainRun;
use super::seed::confirm::{SeedProfile, confirm};
use super::seed::file_usage::FileUsage;
use super::seed::small_stack;
use super::server::plan::LoadPlan;
use super::server::snapshot_point::SnapshotPoint;
use super::server::{Server, ServerSetup};
use super::{Command, Engine, Error, Executor, Options, Reproduction, RunRequirements, Runner};
use crate::base::monitor::Monitor;
use crate::base::pool::run_workers;
use crate::base::sync::lock;
use crate::engine::probe::{Probes, covered_functions_and_callees};
use crate::failure::{Crash, MAX_FRAMES, Rule};
use crate::program::{Binary, Program, is_other_unwinder};

/// A program with more instructions (about 16 MB of code) is cut down to the functions near the
/// crashing run, since tracing all of it would take gigabytes.
const MAX_INSTRUCTIONS: usize = 4_000_000;
const MIN_GENEROUS_TIMEOUT: Duration = Duration::from_secs(1);

/// A program and an input, the seed, that is known to crash it. This is all that a method may see.
pub struct Subject {
    launcher: Arc<Launcher>,
    program: Arc<Program>,
    seed: Vec<u8>,
    crash: Crash,
    reproduction: Reproduction,
    seed_profile: SeedProfile,
    /// The number of frames of the user's code that a crash must record to include the crash line.
    unwind_depth: usize,
    generous_timeout: Duration,
    pointer_ranges: Vec<Range<u64>>,
    /// The cache of rewritten copies of the program, at most one for each set of probes.
    plans: Arc<Mutex<Vec<Arc<LoadPlan>>>>,
    /// A copy that was made ahead of its one use, and that the cache must not evict before then.
    next_plan: Arc<Mutex<Option<Arc<LoadPlan>>>>,
    /// The coverage counters of the seed's run, if that exhausts the stack.
    overflow_counters: Option<Vec<u8>>,
    is_small_stack_enough: OnceLock<bool>,
    trust: Arc<SnapshotTrust>,
    late_snapshot_point: OnceLock<Option<SnapshotPoint>>,
}

impl Subject {
    /// Reads the program and confirms that `seed` crashes it.
    pub fn prepare(command: Command, seed: Vec<u8>, options: Options) -> Result<Self, Error> {
        Self::read(command, seed, options)?.confirm_and_narrow(MAX_INSTRUCTIONS)
    }

    /// Does the same as [`Self::prepare`], and meanwhile has another core rewrite the program with
    /// the probes that are needed next.
    pub fn prepare_for(
        probes: &Probes,
        command: Command,
        seed: Vec<u8>,
        options: Options,
    ) -> Result<Self, Error> {
        let subject = Self::read(command, seed, options)?;
        let (program, options) = (subject.program.clone(), subject.options());
        if options.jobs <= 1
            || options.engine != Engine::Probe
            || program.instruction_count() > MAX_INSTRUCTIONS
        {
            drop(program);
            return subject.confirm_and_narrow(MAX_INSTRUCTIONS);
        }
        thread::scope(|scope| {
            let rewriting = scope.spawn(|| LoadPlan::new(&program, probes, false));
            let subject = subject.confirm()?;
            let plan = rewriting
                .join()
                .unwrap_or_else(|panic| resume_unwind(panic))?;
            // A hang needs a copy that counts rounds.
            if subject.launcher.watch.hang_after.is_none() {
                *lock(&subject.next_plan) = Some(plan.into());
            }
            Ok(subject)
        })
    }

    /// Confirms the crash. If the program has over `max_instructions`, keeps only the functions
    /// that the crashing run executes or may call directly.
    pub(super) fn confirm_and_narrow(mut self, max_instructions: usize) -> Result<Self, Error> {
        let coverage = self.learn_crash()?;
        let size = self.program.instruction_count();
        let Some(coverage) = coverage.filter(|_| size > max_instructions) else {
            return Ok(self);
        };
        let kept = covered_functions_and_callees(&self.program, &coverage);
        (self.plans, self.overflow_counters) = (Arc::default(), None);
        self.program = Arc::try_unwrap(self.program)
            .map_or_else(|shared| shared, |whole| whole.restricted_to(&kept).into());
        Ok(self)
    }

    /// Reads the program without confirming a crash. Until `confirm`, the crash is blank.
    pub(super) fn read(
        command: Command,
        mut seed: Vec<u8>,
        options: Options,
    ) -> Result<Self, Error> {
        let mut launcher = Launcher::new(&command, &options)?;
        let executable = Binary::read(&launcher.program, &options.lookup)?;
        launcher.configure_harness(&executable.elf);
        if command.has_no_input {
            seed = launcher.selected_tests()?;
            launcher.take_no_input();
        }
        let is_dynamic = executable.elf.has_interpreter;
        let usage = FileUsage::record(&launcher, &seed, is_dynamic)?;
        (launcher.shared_entries, launcher.used_entries) = (usage.safe_to_share(), usage.used);
        launcher.has_other_unwinder = usage.libraries.iter().any(|path| is_other_unwinder(path));
        if !is_dynamic && options.engine == Engine::Probe {
            options.monitor.warn(
                "the program is linked statically and takes no probes, so the slow ptrace engine is used",
            );
            launcher.options.engine = Engine::Ptrace;
        }
        if launcher.options.engine == Engine::Ptrace && !command.fail_if.is_empty() {
            return Err(Error::OnlyCrashes("is judged by --fail-if".into()));
        }
        let program = Program::new(executable, &usage.libraries, &options.lookup)?;
        let trust = SnapshotTrust::new(options.monitor.clone());
        let (launcher, program) = (launcher.into(), program.into());
        Ok(Self::unconfirmed(launcher, program, seed, trust.into()))
    }

    /// Returns an unconfirmed subject with another seed. It shares the program, its rewritten
    /// copies and the launch settings with this one.
    pub(super) fn with_seed(&self, seed: Vec<u8>) -> Self {
        let (launcher, program) = (self.launcher.clone(), self.program.clone());
        Self {
            plans: self.plans.clone(),
            next_plan: self.next_plan.clone(),
            ..Self::unconfirmed(launcher, program, seed, self.trust.clone())
        }
    }

    fn unconfirmed(
        launcher: Arc<Launcher>,
        program: Arc<Program>,
        seed: Vec<u8>,
        trust: Arc<SnapshotTrust>,
    ) -> Self {
        Self {
            pointer_ranges: pointer_ranges(&program),
            generous_timeout: MIN_GENEROUS_TIMEOUT,
            unwind_depth: MAX_FRAMES,
            plans: Arc::default(),
            next_plan: Arc::default(),
            overflow_counters: None,
            is_small_stack_enough: OnceLock::new(),
            trust,
            late_snapshot_point: OnceLock::new(),
            launcher,
            program,
            seed,
            crash: Crash::default(),
            reproduction: Reproduction::default(),
            seed_profile: SeedProfile::default(),
        }
    }

    /// Returns an unconfirmed copy whose launch settings can be changed without affecting this one.
    pub(super) fn duplicate(&self) -> Self {
        Self {
            generous_timeout: self.generous_timeout,
            ..self.with_seed(self.seed.clone())
        }
    }

    /// Returns a runner that runs any input as the seed has to be run.
    pub fn runner(&self) -> Runner {
        Runner {
            subject: self.confirmed_copy(),
        }
    }

    fn confirmed_copy(&self) -> Self {
        Self {
            crash: self.crash.clone(),
            reproduction: self.reproduction,
            seed_profile: self.seed_profile.clone(),
            ..self.duplicate()
        }
    }

    /// Returns a copy on which the seed exhausts a small stack by the same recursion as it does the
    /// usual one, and so much sooner. It is for the seed alone: another input may need more stack.
    pub fn with_small_stack(&self, deadline: Option<Instant>) -> Option<Self> {
        let counters = self.overflow_counters.as_ref()?;
        let is_enough = || small_stack::is_enough(self, counters, deadline);
        (*self.is_small_stack_enough.get_or_init(is_enough))
            .then(|| self.with_stack_limit(small_stack::SMALL_STACK))
    }

    pub(super) fn with_stack_limit(&self, bytes: u64) -> Self {
        let mut copy = self.confirmed_copy();
        copy.launcher_mut().stack_limit = Some(bytes);
        copy
    }

    pub(super) fn confirm(mut self) -> Result<Self, Error> {
        self.learn_crash().map(|_| self)
    }

    /// Finds and stores the seed's crash, and returns that run's coverage.
    fn learn_crash(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let confirmed = confirm(self)?;
        let frames = confirmed.crash.stack.iter();
        let before_place = frames.take_while(|&&frame| self.program.line(frame).is_none());
        self.unwind_depth = match before_place.count() + confirmed.crash.handler().len() {
            0 => 1,
            // The innermost frames are in library headers or in a failure handler. Another input
            // may need more such frames, so add a margin.
            frames => frames + 8,
        };
        self.generous_timeout = MIN_GENEROUS_TIMEOUT.max(confirmed.generous_timeout);
        (self.crash, self.reproduction) = (confirmed.crash, confirmed.reproduction);
        self.seed_profile = confirmed.seed_profile;
        if self.crash.is_stack_overflow() {
            self.overflow_counters.clone_from(&confirmed.coverage);
        }
        if self.crash.kind.is_placed_at_allocation() {
            self.compare_frames(Crash::WITH_ALLOCATOR_WRAPPERS);
        }
        Ok(confirmed.coverage)
    }

    /// Adopts the launch settings and the time limit under which the seed crashes, if there are
    /// any.
    pub(super) fn adapt_to_seed(&mut self) {
        if let Ok(confirmed) = self.with_seed(self.seed.clone()).confirm()
            && confirmed.crash.kind.is_crash()
        {
            self.launcher = confirmed.launcher;
            self.generous_timeout = self.generous_timeout.max(confirmed.generous_timeout);
        }
    }

    /// Returns what has been learnt about how the program must be run to crash.
    pub fn requirements(&self) -> RunRequirements {
        RunRequirements::from_launcher(&self.launcher, self.generous_timeout)
    }

    /// Also shares with the program the entries of the working folder that `runner` shares.
    pub fn share_files_of(&mut self, runner: &Runner) {
        let (own, other) = (self.launcher_mut(), runner.subject.launcher());
        let is_new = |entry: &&PathBuf| !own.used_entries.contains(entry);
        let added = Vec::from_iter(other.shared_entries.iter().filter(is_new).cloned());
        own.shared_entries = sorted_union(&own.shared_entries, &added);
        own.used_entries = sorted_union(&own.used_entries, &other.used_entries);
    }

    pub(super) fn raise_timeout(&mut self, limit: Duration) {
        self.generous_timeout = self.generous_timeout.max(limit);
    }

    /// Makes the innermost `frames` stack frames part of the crash's identity, to tell apart
    /// several bugs that crash on one line.
    pub fn compare_frames(&mut self, frames: usize) {
        self.crash = self.crash.comparing_frames(frames);
        self.unwind_depth = self.unwind_depth.max(frames);
    }

    /// Makes executors record every frame of a crash, and not only those up to the seed's place.
    pub(super) fn record_whole_stacks(&mut self) {
        self.unwind_depth = MAX_FRAMES;
    }

    pub fn run_plain(&self, input: &[u8]) -> Result<PlainRun, Error> {
        self.launcher.run_plain(input)
    }

    pub fn program(&self) -> &Program {
        &self.program
    }

    pub(super) fn shared_program(&self) -> &Arc<Program> {
        &self.program
    }

    pub fn options(&self) -> &Options {
        &self.launcher.options
    }

    pub fn monitor(&self) -> &Monitor {
        &self.options().monitor
    }

    /// Makes `monitor` the one that cancels later runs and takes their warnings.
    pub fn set_monitor(&mut self, monitor: Monitor) {
        self.launcher_mut().options.monitor = monitor;
    }

    pub fn command(&self) -> &Command {
        &self.launcher.command
    }

    /// Returns the variables that a shell must set for the program to fail as it does here.
    pub fn needed_variables(&self) -> Vec<(OsString, OsString)> {
        self.launcher.needed_variables()
    }

    /// Returns the arguments that must come first for the program to fail as it does here.
    pub fn needed_arguments(&self) -> impl Iterator<Item = OsString> {
        let repeats = Some(self.launcher.watch.repeats).filter(|&repeats| repeats > 1);
        repeats
            .into_iter()
            .map(|repeats| format!("-runs={repeats}").into())
    }

    /// Returns an input for each unit test of a program that takes no input of the user's.
    pub fn unit_tests(&self) -> Result<Vec<Vec<u8>>, Error> {
        self.launcher.all_tests()
    }

    /// Returns the standard output and standard error of a run of `input`, with all that a plain
    /// run still has in its buffers when it fails.
    pub fn unbuffered_output(&self, input: &[u8]) -> Result<[Vec<u8>; 2], Error> {
        let mut judged = self.duplicate();
        // Any rule makes a server keep the output.
        judged.launcher_mut().command.fail_if = vec![Rule::Exit(None)];
        let mut server = judged.start_fork_server(&Probes::Coverage)?;
        server.run_for_output(input, self.generous_timeout())
    }

    pub fn seed(&self) -> &[u8] {
        &self.seed
    }

    pub fn crash(&self) -> &Crash {
        &self.crash
    }

    /// Returns how often the seed crashes the program.
    pub fn reproduction(&self) -> Reproduction {
        self.reproduction
    }

    pub fn seed_profile(&self) -> &SeedProfile {
        &self.seed_profile
    }

    /// Returns the run-time address ranges of the heap and the stack, which distinguish pointers
    /// from numbers.
    pub fn pointer_ranges(&self) -> &[Range<u64>] {
        &self.pointer_ranges
    }

    /// Returns why snapshots were given up for the fork server, if they were.
    pub fn fork_reason(&self) -> Option<&str> {
        self.trust.fork_reason()
    }

    /// Returns the time from which results may be wrong, if snapshots have proved faulty since the
    /// last call. All later runs are made by the fork server.
    pub fn take_unreliable_since(&self) -> Option<Instant> {
        self.trust.take_unreliable_since()
    }

    /// Starts an executor, which must stay on this thread. The ptrace engine supports only the
    /// probes `Coverage`, `Path` and `BranchTrace`.
    pub fn executor(&self, probes: &Probes) -> Result<Executor<'_>, Error> {
        Executor::new(self, probes)
    }

    /// Runs `work` on `options().jobs` threads, each with its number, an executor and if possible
    /// a core of its own, and returns their results in that order.
    pub fn on_workers<T: Send>(
        &self,
        probes: &Probes,
        work: impl Fn(usize, &mut Executor<'_>) -> Result<T, Error> + Sync,
    ) -> Result<Vec<T>, Error> {
        let worker = |number: usize| {
            let _core = cores::claim();
            work(number, &mut self.executor(probes)?)
        };
        Result::from_iter(run_workers(self.options().jobs, worker))
    }

    /// Returns the program rewritten with `probes`, from the cache if possible.
    pub(super) fn plan(&self, probes: &Probes) -> Result<Arc<LoadPlan>, Error> {
        let counts_rounds = self.launcher.watch.hang_after.is_some();
        let is_wanted =
            |plan: &&Arc<LoadPlan>| plan.probes == *probes && plan.counts_rounds == counts_rounds;
        if let Some(plan) = lock(&self.next_plan).take_if(|plan| is_wanted(&&*plan)) {
            return Ok(plan);
        }
        // Hold the lock while rewriting, so that the workers do not each make it.
        let mut plans = lock(&self.plans);
        if let Some(plan) = plans.iter().find(is_wanted) {
            return Ok(plan.clone());
        }
        // Plans are large. The one for coverage is kept because snapshots are checked against it.
        // The others are worth keeping only if another subject shares the cache.
        let shared = Arc::strong_count(&self.plans) > 1;
        plans.retain(|plan| match plan.probes {
            Probes::Coverage => true,
            _ if *probes == Probes::Coverage => true,
            Probes::Watch(_) => false,
            _ => shared,
        });
        let plan = Arc::new(LoadPlan::new(&self.program, probes, counts_rounds)?);
        plans.push(plan.clone());
        Ok(plan)
    }

    /// Starts a fork server for the program rewritten with `probes`.
    pub(super) fn start_fork_server(&self, probes: &Probes) -> Result<Server<'_>, Error> {
        Server::start(self.setup(false), &*self.plan(probes)?)
    }

    /// Returns the usual settings for a snapshot server or, without `snapshots`, a fork server.
    pub(super) fn setup(&self, snapshots: bool) -> ServerSetup<'_> {
        ServerSetup {
            launcher: &self.launcher,
            program: &self.program,
            snapshots,
            warm: snapshots,
            late: None,
            depth: self.unwind_depth,
            output: None,
        }
    }

    /// Searches for a late snapshot's point now, if executors will want it, and not when they start.
    pub fn prepare_late_snapshots(&self) {
        if late::is_wanted(self) {
            self.late_snapshot_point();
        }
    }

    /// Returns the point for a late snapshot, searching on the first call. Errors are ignored: they
    /// only cost speed, and show again when the usual server starts.
    pub(super) fn late_snapshot_point(&self) -> Option<&SnapshotPoint> {
        let find = || late::find(self).ok().flatten();
        self.late_snapshot_point.get_or_init(find).as_ref()
    }

    pub(super) fn launcher(&self) -> &Launcher {
        &self.launcher
    }

    pub(super) fn launcher_mut(&mut self) -> &mut Launcher {
        Arc::make_mut(&mut self.launcher)
    }

    pub(super) fn warn(&self, message: &str) {
        self.monitor().warn(message);
    }

    pub(super) fn trust(&self) -> &SnapshotTrust {
        &self.trust
    }

    /// Returns the time limit for a run whose result matters more than its cost: the user's limit,
    /// or else at least a second, and more if the seed is slow.
    pub fn generous_timeout(&self) -> Duration {
        self.options().timeout.unwrap_or(self.generous_timeout)
    }
}

/// Returns the address ranges that pointers fall in. Linux puts position-independent programs with
/// their heap, AddressSanitizer's heap, mappings and the stack all above 2^46. Only the heap of a
/// program at a fixed address lies lower.
fn pointer_ranges(program: &Program) -> Vec<Range<u64>> {
    const LOW_HEAP_BYTES: u64 = 64 << 20;
    let elf = &program.modules()[0].elf;
    let low_heap =
        (elf.span.start != 0 && !elf.has_asan).then(|| elf.span.end..elf.span.end + LOW_HEAP_BYTES);
    Vec::from_iter([low_heap, Some(1 << 46..1 << 47)].into_iter().flatten())
}
