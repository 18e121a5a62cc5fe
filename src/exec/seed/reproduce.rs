//! Making an input crash the untouched program, and measuring how reliably it does.

use std::time::{Duration, Instant};

use crate::exec::process::launch::Launcher;
use crate::exec::process::plain::{self, PlainRun};
use crate::exec::process::sanitizers::{Report, VARIABLES};
use crate::exec::{Error, Outcome};
use crate::{interrupt, progress};

/// How often to repeat a run: up to `most` times, or for about as long as `time`.
#[derive(Clone, Copy)]
pub struct Repeats {
    most: u32,
    time: Duration,
}

impl Repeats {
    /// Before an input is said not to crash.
    pub const SEEKING: Self = Self::new(40, 1500);
    /// Before a crash is said to be reliable.
    const CHECKING: Self = Self::new(12, 500);
    /// Once it is known not to be.
    const MEASURING: Self = Self::new(100, 2000);

    const fn new(most: u32, milliseconds: u64) -> Self {
        Self {
            most,
            time: Duration::from_millis(milliseconds),
        }
    }

    /// Whether another run may follow the `runs` made since `start`.
    pub fn allow(self, runs: u32, start: Instant) -> bool {
        // A busy machine must not cut the repeats of a quick program down to nothing.
        const ASSURED: u32 = 6;
        let elapsed = start.elapsed();
        let is_quick = elapsed < Duration::from_millis(200) * runs.max(1);
        runs < self.most && (elapsed < self.time || runs < ASSURED && is_quick)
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

    /// How often to repeat a passing run, so that at most one crashing input in a hundred passes.
    pub(in crate::exec) fn retries(self) -> u32 {
        const MOST: u32 = 20;
        if !self.is_flaky() {
            return 0;
        }
        let runs = 0.01f64.ln() / (1.0 - self.rate()).ln();
        (runs.ceil() as u32).saturating_sub(1).clamp(1, MOST)
    }

    /// Adds runs until there are enough.
    pub(in crate::exec) fn measure(
        mut self,
        mut crashes: impl FnMut() -> Result<bool, Error>,
    ) -> Result<Self, Error> {
        let start = Instant::now();
        let repeats = |so_far: Self| match so_far.is_flaky() {
            true => Repeats::MEASURING,
            false => Repeats::CHECKING,
        };
        while repeats(self).allow(self.runs, start) {
            self.crashes += u32::from(crashes()?);
            self.runs += 1;
        }
        Ok(self)
    }
}

/// A run that crashes, and how many it took; or else the last under the usual settings.
/// `launcher` is changed if that is what makes the input crash.
pub fn crash(launcher: &mut Launcher, input: &[u8]) -> Result<(PlainRun, u32), Error> {
    let (start, mut runs) = (Instant::now(), 1);
    let mut usual = run(launcher, input)?;
    let is_undefined = matches!(Report::last_in(&usual.stderr), Some(Report::Undefined(_)));
    while matches!(usual.outcome, Outcome::Pass(_))
        && !is_undefined
        && Repeats::SEEKING.allow(runs, start)
    {
        (usual, runs) = (run(launcher, input)?, runs + 1);
    }
    if !matches!(usual.outcome, Outcome::Pass(_)) {
        return Ok((usual, runs));
    }
    for (changed, warning) in alternatives(launcher, is_undefined) {
        let run = run(&changed, input)?;
        if let Outcome::Crash(_) = run.outcome {
            warning.inspect(|it| progress::warn(it));
            *launcher = changed;
            return Ok((run, 1));
        }
    }
    Ok((usual, runs))
}

/// Other ways to run the program, each with what the user should know of it.
fn alternatives(usual: &Launcher, is_undefined: bool) -> Vec<(Launcher, Option<&'static str>)> {
    let mut all = Vec::new();
    let mut add = |warning, change: &dyn Fn(&mut Launcher)| {
        let mut launcher = usual.clone();
        change(&mut launcher);
        all.push((launcher, warning));
    };
    if VARIABLES.iter().any(|it| usual.variable(it).is_some()) {
        let warning =
            "your ASAN_OPTIONS, or another sanitizer's options, hide the crash and are left out";
        add(Some(warning), &|it| it.tuning.drops_users_options = true);
    }
    if is_undefined {
        let warning = "UndefinedBehaviorSanitizer reports and goes on, so its first report is taken as the crash";
        add(Some(warning), &|it| it.tuning.halts_on_undefined = true);
    }
    if usual.lent != usual.lendable {
        add(None, &|it| it.lent = it.lendable.clone());
    }
    if !usual.lent.is_empty() {
        add(None, &|it| it.lent.clear());
    }
    all
}

pub fn run(launcher: &Launcher, input: &[u8]) -> Result<PlainRun, Error> {
    let run = plain::run(launcher, input, &[])?;
    match interrupt::requested() {
        true => Err(Error::Interrupted),
        false => Ok(run),
    }
}
