//! An exploration's budget of time and runs, which several workers spend together, with their
//! counts and the progress bar.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rand::SeedableRng;

use super::Rng;
use crate::base::monitor::Monitor;
use crate::base::sync::lock;
use crate::base::terminal::Progress;
use crate::engine::exec::Error;
use crate::failure::Outcome;

/// Workers draw on the budget this many runs at a time, to avoid contention on the counter.
const RUNS_PER_CLAIM: u64 = 32;
const REPORT_INTERVAL: Duration = Duration::from_millis(250);
const PROGRESS_STEPS: u64 = 1000;

/// The limits of an exploration, which ends at the first one reached or when it is cancelled.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub time: Option<Duration>,
    pub executions: Option<u64>,
    pub rng_seed: u64,
}

/// Counts of runs, whether or not their inputs were kept.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Stats {
    pub executions: u64,
    pub other_crashes: u64,
    pub timeouts: u64,
    pub out_of_memory: u64,
    pub seconds: f64,
}

/// The reason why a worker cannot go on. As an error, it ends a method's nested loops through `?`.
pub enum Stop {
    /// The budget is used up, or the exploration has been cancelled or halted.
    Spent,
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error {
            Error::Interrupted => Self::Spent,
            error => Self::Failed(error),
        }
    }
}

impl Stats {
    /// Counts a run that has ended. A crash counts as another bug's unless `is_seed_bug`.
    pub fn count(&mut self, outcome: &Outcome, is_seed_bug: bool) {
        self.executions += 1;
        match outcome {
            Outcome::Crash(_) if !is_seed_bug => self.other_crashes += 1,
            Outcome::Timeout => self.timeouts += 1,
            Outcome::OutOfMemory => self.out_of_memory += 1,
            Outcome::Crash(_) | Outcome::Pass(_) | Outcome::Lost => {}
        }
    }
}

/// A budget while it is being spent. All workers share one, and each draws on it through a
/// [`Lease`].
pub struct Meter {
    pub budget: Budget,
    pub started: Instant,
    /// The number of runs that workers have taken out of the budget.
    claimed: AtomicU64,
    halted: AtomicBool,
    stats: Mutex<Stats>,
    progress: Progress,
    monitor: Monitor,
}

impl Meter {
    pub fn start(name: &str, budget: Budget, monitor: &Monitor) -> Self {
        let bounded = budget.time.is_some() || budget.executions.is_some();
        Self {
            budget,
            started: Instant::now(),
            claimed: AtomicU64::new(0),
            halted: AtomicBool::new(false),
            stats: Mutex::default(),
            progress: monitor.progress(name, bounded.then_some(PROGRESS_STEPS)),
            monitor: monitor.clone(),
        }
    }

    /// Returns the random stream of the worker with this number, which overlaps with no other's.
    pub fn rng(&self, number: usize) -> Rng {
        let mut rng = Rng::seed_from_u64(self.budget.rng_seed);
        (0..number).for_each(|_| rng.jump());
        rng
    }

    pub fn deadline(&self) -> Option<Instant> {
        (self.budget.time).map(|time| self.started + time)
    }

    pub fn is_out_of_time(&self) -> bool {
        self.deadline().is_some_and(|end| Instant::now() >= end)
    }

    /// Returns the share of the time or of the runs that has been used, whichever is greater.
    pub fn share_spent(&self) -> f64 {
        let (elapsed, claimed) = (self.started.elapsed(), self.claimed.load(Relaxed) as f64);
        let of_time = (self.budget.time).map_or(0.0, |limit| elapsed.div_duration_f64(limit));
        of_time.max((self.budget.executions).map_or(0.0, |all| claimed / all as f64))
    }

    /// Halts or resumes the spending. A halted meter stops every worker at its next run.
    pub fn set_halted(&self, halted: bool) {
        self.halted.store(halted, Relaxed);
    }

    /// Turns the way that a worker ended into its result. A failure halts the other workers.
    pub fn finish_worker(&self, result: Result<(), Stop>) -> Result<(), Error> {
        match result {
            Ok(()) | Err(Stop::Spent) => Ok(()),
            Err(Stop::Failed(error)) => {
                self.set_halted(true);
                Err(error)
            }
        }
    }

    /// Returns the counts that workers have reported so far.
    pub fn stats(&self) -> Stats {
        Stats {
            seconds: self.started.elapsed().as_secs_f64(),
            ..*lock(&self.stats)
        }
    }

    pub fn show_progress(&self, message: &str) {
        let done = self.share_spent() * PROGRESS_STEPS as f64;
        self.progress.set(done as u64, message);
    }

    /// Takes some runs out of the budget and returns their number, which is 0 once it is spent.
    fn claim(&self) -> u64 {
        let Some(limit) = self.budget.executions else {
            return u64::MAX;
        };
        let before = self.claimed.fetch_add(RUNS_PER_CLAIM, Relaxed);
        limit.saturating_sub(before).min(RUNS_PER_CLAIM)
    }
}

/// One worker's claim on the budget, with the counts that it has not yet reported to the meter.
pub struct Lease<'a> {
    meter: &'a Meter,
    pub unreported: Stats,
    /// The runs that this worker has claimed and not yet made.
    claimed: u64,
    next_report: Duration,
}

impl<'a> Lease<'a> {
    pub fn new(meter: &'a Meter) -> Self {
        Self {
            meter,
            unreported: Stats::default(),
            claimed: 0,
            next_report: Duration::ZERO,
        }
    }

    /// Pays for one run. A few times a second it first reports its counts and calls `on_report`.
    pub fn spend(&mut self, on_report: impl FnOnce()) -> Result<(), Stop> {
        let meter = self.meter;
        let elapsed = meter.started.elapsed();
        if elapsed >= self.next_report {
            self.next_report = elapsed + REPORT_INTERVAL;
            self.report();
            on_report();
        }
        if self.claimed == 0 {
            self.claimed = meter.claim();
        }
        if self.claimed == 0
            || meter.budget.time.is_some_and(|limit| elapsed >= limit)
            || meter.halted.load(Relaxed)
            || meter.monitor.is_cancelled()
        {
            return Err(Stop::Spent);
        }
        self.claimed -= 1;
        Ok(())
    }

    /// Moves this worker's counts to the meter.
    fn report(&mut self) {
        let counts = std::mem::take(&mut self.unreported);
        let mut all = lock(&self.meter.stats);
        all.executions += counts.executions;
        all.other_crashes += counts.other_crashes;
        all.timeouts += counts.timeouts;
        all.out_of_memory += counts.out_of_memory;
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.report();
        // Otherwise the panic would be raised only once the other workers had spent the budget.
        if std::thread::panicking() {
            self.meter.set_halted(true);
        }
    }
}
