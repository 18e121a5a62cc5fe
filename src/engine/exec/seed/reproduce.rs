//! Makes an input crash the untouched program, and measures how reliably it does.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use crate::engine::exec::process::launch::Launcher;
use crate::engine::exec::process::plain::PlainRun;
use crate::engine::exec::process::sanitizers::VARIABLES;
use crate::engine::exec::process::watch::Watch;
use crate::engine::exec::timeout::has_passed;
use crate::engine::exec::{Error, Harness, Subject};
use crate::failure::{FailureKind, Outcome};

/// A limit on repeating a run: up to `max_runs` times, or for about as long as `time`.
#[derive(Clone, Copy)]
pub struct RepeatLimit {
    max_runs: u32,
    time: Duration,
}

impl RepeatLimit {
    /// How long to try before concluding that an input does not crash.
    pub const REPRODUCING: Self = Self::new(40, 1500);
    /// How long to try before concluding that a crash is reliable.
    const CHECKING: Self = Self::new(40, 500);
    /// How long to try before concluding that the untouched program never crashes on a given line.
    pub const LOCATING: Self = Self::new(12, 1000);
    /// The limit on measuring the rate of a crash that is known to be flaky.
    const MEASURING: Self = Self::new(100, 2000);

    const fn new(max_runs: u32, milliseconds: u64) -> Self {
        let time = Duration::from_millis(milliseconds);
        Self { max_runs, time }
    }

    pub fn at_most(self, runs: u32) -> Self {
        let max_runs = self.max_runs.min(runs);
        Self { max_runs, ..self }
    }

    /// Lowers the limit to the runs of `run_time` each that fit in a tenth of the time until
    /// `deadline`.
    pub fn within(self, deadline: Option<Instant>, run_time: Duration) -> Self {
        const TIME_SHARE_DIVISOR: u32 = 10;
        let Some(deadline) = deadline else {
            return self;
        };
        let spare = deadline.saturating_duration_since(Instant::now()) / TIME_SHARE_DIVISOR;
        self.at_most((spare.div_duration_f64(run_time) as u32).saturating_add(1))
    }

    /// Returns whether another run may follow the `runs` made since `start`.
    pub fn allow(self, runs: u32, start: Instant) -> bool {
        // A busy machine must not cut the repeats of a quick program down to nothing.
        const MIN_QUICK_RUNS: u32 = 6;
        let elapsed = start.elapsed();
        let is_quick = elapsed < Duration::from_millis(200) * runs.max(1);
        runs < self.max_runs && (elapsed < self.time || runs < MIN_QUICK_RUNS && is_quick)
    }
}

/// How often the same input gave the same crash, in fresh processes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reproduction {
    pub crashes: u32,
    pub runs: u32,
}

impl Reproduction {
    pub fn is_flaky(self) -> bool {
        self.crashes < self.runs
    }

    pub fn rate(self) -> f64 {
        f64::from(self.crashes) / f64::from(self.runs.max(1))
    }

    /// Returns how often to repeat a passing run, so that at most one crashing input in a hundred
    /// is taken to pass.
    pub(in crate::engine::exec) fn retries(self) -> u32 {
        const MAX_RETRIES: u32 = 20;
        if !self.is_flaky() {
            return 0;
        }
        let runs = 0.01f64.ln() / (1.0 - self.rate()).ln();
        (runs.ceil() as u32).saturating_sub(1).clamp(1, MAX_RETRIES)
    }

    /// Adds runs, which take about `run_time` each, until there are enough or `deadline` is near.
    /// `crashes` makes one run, and returns whether it crashed, or `None` if it was inconclusive.
    pub(in crate::engine::exec) fn measure(
        mut self,
        deadline: Option<Instant>,
        run_time: Duration,
        mut crashes: impl FnMut() -> Result<Option<bool>, Error>,
    ) -> Result<Self, Error> {
        let (start, mut attempts) = (Instant::now(), self.runs);
        let [checking, measuring] = [RepeatLimit::CHECKING, RepeatLimit::MEASURING]
            .map(|repeats| repeats.within(deadline, run_time));
        while if self.is_flaky() { measuring } else { checking }.allow(attempts, start) {
            attempts += 1;
            if let Some(has_crashed) = crashes()? {
                self.crashes += u32::from(has_crashed);
                self.runs += 1;
            }
        }
        Ok(self)
    }
}

/// Returns a crashing run of the seed and the number of attempts that it took. If none crashes,
/// returns the first run. `launcher` is changed if that is what makes the input crash.
pub fn find_crashing_run(
    subject: &Subject,
    launcher: &mut Launcher,
) -> Result<(PlainRun, u32), Error> {
    let (start, input) = (Instant::now(), subject.seed());
    let usual = run(&with_time_left_to_explain(launcher), input)?;
    if usual.is_oversized() {
        let allocating = launcher.with(|launcher| launcher.tuning.allows_any_allocation = true);
        let run = run(&allocating, input)?;
        if run
            .outcome
            .crash()
            .is_some_and(|crash| crash.kind.is_crash())
        {
            subject.warn(
                "the crash follows an allocation past --memory-limit, which now limits only \
                 resident memory",
            );
            *launcher = allocating;
            return Ok((run, 1));
        }
    }
    if !matches!(usual.outcome, Outcome::Pass(_)) {
        return Ok((usual, 1));
    }
    let is_undefined = usual.reports_undefined();
    let repeats = RepeatLimit::REPRODUCING.within(launcher.options.deadline, usual.elapsed);
    let (random, mut runs) = (launcher.with_random_addresses(), 1);
    while !is_undefined && repeats.allow(runs, start) {
        runs += 1;
        let again = repeat(subject, &random, input, 20 * usual.elapsed)?;
        if let Some(again) = again.filter(|again| matches!(again.outcome, Outcome::Crash(_))) {
            return Ok((again, runs));
        }
    }
    for (changed, warning) in alternatives(subject, launcher, is_undefined) {
        let run = run(&changed, input)?;
        if let Outcome::Crash(_) = run.outcome {
            warning.inspect(|warning| subject.warn(warning));
            *launcher = changed;
            return Ok((run, 1));
        }
    }
    Ok((usual, runs))
}

/// Returns a launcher whose run ends early enough for a hang to be explained. A crash that comes any
/// later could not be run again in time.
fn with_time_left_to_explain(launcher: &Launcher) -> Launcher {
    const WAITING_SHARE: f64 = 0.45;
    let is_fitted = launcher.options.timeout.is_none();
    launcher.with(|launcher| {
        let now = Instant::now();
        if let Some(end) = launcher.options.deadline.as_mut().filter(|_| is_fitted) {
            *end = now + end.saturating_duration_since(now).mul_f64(WAITING_SHARE);
        }
    })
}

/// Makes a further run of an input that is known to end within `timeout`. Returns `None` if the run
/// is inconclusive: it was lost, the deadline has passed, or a sanitizer failed to start.
pub fn repeat(
    subject: &Subject,
    launcher: &Launcher,
    input: &[u8],
    timeout: Duration,
) -> Result<Option<PlainRun>, Error> {
    let mut launcher = launcher.clone();
    launcher.options.timeout.get_or_insert(timeout);
    let run = match run(&launcher, input) {
        Err(Error::FailsToStart(_)) => return Ok(None),
        run => run?,
    };
    // Older sanitizers sometimes fail to start under high-entropy ASLR, and then fault or hang
    // without a report.
    let elf = &subject.program().modules()[0].elf;
    let may_fail_to_start =
        launcher.random_addresses && (elf.has_asan || elf.has_symbol("__msan_init"));
    let is_inconclusive = match &run.outcome {
        Outcome::Pass(_) => false,
        Outcome::Lost => true,
        Outcome::Crash(crash) => {
            may_fail_to_start && crash.kind == FailureKind::SEGV && run.report().is_none()
        }
        _ => may_fail_to_start || has_passed(launcher.options.deadline),
    };
    Ok((!is_inconclusive).then_some(run))
}

/// Returns other launch settings that may bring out a crash, each with its warning, if it needs
/// one.
fn alternatives(
    subject: &Subject,
    usual: &Launcher,
    is_undefined: bool,
) -> Vec<(Launcher, Option<&'static str>)> {
    let mut all = Vec::new();
    if VARIABLES.iter().any(|name| usual.variable(name).is_some()) {
        let warning =
            "your ASAN_OPTIONS, or another sanitizer's options, hide the crash and are left out";
        let launcher = usual.with(|launcher| launcher.tuning.drops_users_options = true);
        all.push((launcher, Some(warning)));
    }
    if is_undefined {
        let warning = "UndefinedBehaviorSanitizer reports and goes on, so its first report is taken as the crash";
        let launcher = usual.with(|launcher| launcher.tuning.halts_on_undefined = true);
        all.push((launcher, Some(warning)));
    }
    if usual.shared_entries != usual.used_entries {
        all.push((usual.sharing_all_used(), None));
    }
    if subject.program().modules()[0].elf.has_asan {
        let warning = "the crash shows only with stricter options that fuzzers set, so the program \
            is run with ASAN_OPTIONS=detect_stack_use_after_return=1:redzone=128";
        // The user's own options come last, and so still win.
        let mut options = OsString::from("detect_stack_use_after_return=1:redzone=128:");
        options.push(usual.variable("ASAN_OPTIONS").unwrap_or_default());
        let launcher =
            usual.with(|launcher| launcher.command.env.push(("ASAN_OPTIONS".into(), options)));
        all.push((launcher, Some(warning)));
    }
    if usual.options.harness == Harness::Libfuzzer && usual.runs_asked().is_none() {
        let warning = "the input fails only when one process runs it twice, as with -runs=2, so the \
                       target keeps state from one input to the next";
        let twice = Watch {
            repeats: 2,
            ..Watch::default()
        };
        all.push((
            usual.with(|launcher| launcher.add_watch(twice)),
            Some(warning),
        ));
    }
    all
}

fn run(launcher: &Launcher, input: &[u8]) -> Result<PlainRun, Error> {
    let run = launcher.run_plain(input)?;
    match launcher.options.monitor.is_cancelled() {
        true => Err(Error::Interrupted),
        false => Ok(run),
    }
}
