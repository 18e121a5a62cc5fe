//! Runs a batch of findings once under the coverage probes, with timeouts that fit the time left.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::base::pool::{Deadline, Pool};
use crate::engine::exec::{Error, Executor, HANG_TIME, Runner};
use crate::engine::probe::Probes;
use crate::failure::Outcome;
use crate::triage::findings::{Finding, FindingKind};
use crate::triage::timeout::{MIN_TIMEOUT, SlowestRun, brief_timeout};

/// The upper bound on a first try's timeout and the lower on a retry's, unless the program is slow.
const USUAL_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_TIMEOUT: Duration = Duration::from_secs(20);
const SKETCH_WORDS: usize = 128;

/// The edges that a run took, hashed into a fixed-size bitmap.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct CoverageSketch(Box<[u64; SKETCH_WORDS]>);

impl CoverageSketch {
    pub fn new(counters: &[u8]) -> Self {
        let mut words = Box::new([0; SKETCH_WORDS]);
        for edge in (0..counters.len()).filter(|&edge| counters[edge] != 0) {
            words[edge / 64 % SKETCH_WORDS] |= 1 << (edge % 64);
        }
        Self(words)
    }

    /// Adds the edges of `other`, and returns whether any was new.
    pub fn absorb(&mut self, other: &Self) -> bool {
        let mut is_new = false;
        for (own, others) in self.0.iter_mut().zip(other.0.iter()) {
            is_new |= others & !*own != 0;
            *own |= others;
        }
        is_new
    }

    /// Returns the Hamming distance between two sketches.
    pub fn distance(&self, other: &Self) -> u32 {
        let words = self.0.iter().zip(other.0.iter());
        words.map(|(own, others)| (own ^ others).count_ones()).sum()
    }
}

pub struct FindingRun {
    pub outcome: Outcome,
    pub sketch: CoverageSketch,
    /// Whether it has both crashed and passed.
    pub is_unreliable: bool,
    /// Whether it timed out sooner than `--timeout`, or than [`HANG_TIME`] if that is not given.
    pub was_cut_short: bool,
    pub took: Duration,
    /// The index of the runner that made the run.
    pub config: usize,
    /// The reason why the outcome does not count, if our sandbox may have caused it.
    pub skip_reason: Option<String>,
}

impl FindingRun {
    pub fn crashed(&self) -> bool {
        matches!(self.outcome, Outcome::Crash(_))
    }

    pub fn passed(&self) -> bool {
        matches!(self.outcome, Outcome::Pass(_))
    }
}

/// Runs each finding of `batch` with a short timeout, as far as there is time.
pub fn run_briefly(
    runner: &Runner,
    findings: &[Finding],
    batch: &[usize],
    deadline: Deadline<'_>,
) -> Result<BTreeMap<usize, FindingRun>, Error> {
    let bounded = |limit: Duration| limit.clamp(MIN_TIMEOUT, USUAL_TIMEOUT);
    let max = match (batch.iter()).all(|&index| findings[index].kind == FindingKind::Hang) {
        true => bounded(affordable_timeout(runner, batch, deadline.share(0.5))),
        // A few hanging inputs must not use up a short time limit before the others have run.
        false => bounded(deadline.share(1.0 / 16.0).left().unwrap_or(USUAL_TIMEOUT))
            .max(runner.generous_timeout() / 10),
    };
    let adapts = runner.options().timeout.is_none() && deadline.left().is_some();
    run(runner, findings, batch, deadline, |executor, slowest| {
        if adapts {
            executor.set_timeout(brief_timeout(slowest, max));
        }
    })
}

/// Runs findings that timed out again with a longer timeout, unless the user has set one.
///
/// Each worker's first run gets a long timeout. If one of those ends, the program is slow and not
/// hanging, so later runs get three times its time, even if some findings then go unretried.
pub fn run_longer(
    runner: &Runner,
    findings: &[Finding],
    batch: &[usize],
    deadline: Deadline<'_>,
) -> Result<BTreeMap<usize, FindingRun>, Error> {
    if runner.options().timeout.is_some() {
        return Ok(BTreeMap::new());
    }
    let floor = runner.generous_timeout();
    let bounded = |limit: Duration| limit.clamp(USUAL_TIMEOUT, MAX_TIMEOUT).max(floor);
    let generous = bounded(deadline.share(0.15).left().unwrap_or(MAX_TIMEOUT));
    let usual = bounded(affordable_timeout(runner, batch, deadline.share(0.5)).min(generous));
    let (started, starting) = (AtomicUsize::new(0), deadline.share(0.8));
    run(runner, findings, batch, starting, |executor, slowest| {
        let is_early = started.fetch_add(1, Relaxed) < runner.options().jobs;
        let later = usual.max(3 * slowest);
        executor.set_timeout(if is_early { generous } else { later });
        executor.set_deadline(deadline.end(USUAL_TIMEOUT));
    })
}

/// Runs each finding of `batch` with the runner's generous timeout, as far as there is time.
pub fn run_generously(
    runner: &Runner,
    findings: &[Finding],
    batch: &[usize],
    deadline: Deadline<'_>,
) -> Result<BTreeMap<usize, FindingRun>, Error> {
    run(runner, findings, batch, deadline, |_, _| {})
}

/// Returns the longest timeout that meets the deadline even if every finding of `batch` hangs.
fn affordable_timeout(runner: &Runner, batch: &[usize], deadline: Deadline<'_>) -> Duration {
    let rounds = batch.len().div_ceil(runner.options().jobs.max(1));
    // A program that sleeps is given three times the timeout.
    (deadline.left()).map_or(Duration::MAX, |left| left / (3 * rounds.max(1) as u32))
}

/// Runs the batch. `set_limits` is called before each run, with the time of the slowest so far.
fn run(
    runner: &Runner,
    findings: &[Finding],
    batch: &[usize],
    deadline: Deadline<'_>,
    set_limits: impl Fn(&mut Executor<'_>, Duration) + Sync,
) -> Result<BTreeMap<usize, FindingRun>, Error> {
    let (options, slowest) = (runner.options(), SlowestRun::default());
    let is_over = || options.deadline.is_some_and(|end| Instant::now() >= end);
    let run_one = |&index: &usize, executor: &mut Executor<'_>| {
        // A fuzzer that is still running may have moved the file.
        let Ok(input) = findings[index].read() else {
            return Ok(None);
        };
        set_limits(executor, slowest.time());
        let (outcome, took) = (slowest.run(executor, &input)?, executor.elapsed());
        let timed_out = outcome == Outcome::Timeout;
        // A run that the triage's deadline killed almost at once shows nothing.
        if timed_out && took < MIN_TIMEOUT && is_over() {
            return Ok(None);
        }
        Ok(Some(FindingRun {
            was_cut_short: timed_out && took < options.timeout.unwrap_or(HANG_TIME),
            outcome,
            sketch: CoverageSketch::new(executor.counters()),
            is_unreliable: false,
            took,
            config: 0,
            skip_reason: None,
        }))
    };
    let run_all = || {
        let pool = Pool::new("Reproducing", batch, deadline);
        // A report needs at least the first finding, even if loading the program used up the time.
        let is_first = batch.first() == Some(&0);
        let pool = if is_first { pool.with_first() } else { pool };
        pool.on_executors(runner, &Probes::Coverage, run_one)
    };
    let mut runs = run_all()?;
    if runner.sample().take_unreliable_since().is_some() {
        // A snapshot gave a wrong result, so this time the fork server makes the runs.
        runs.extend(run_all()?);
    }
    let made = |(&index, run): (&usize, Option<FindingRun>)| Some((index, run?));
    Ok(runs.into_iter().filter_map(made).collect())
}
