//! Running every finding, without letting those that hang take the time of the others.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::findings::{Claim, Finding};
use crate::base::pool::{Deadline, Pool};
use crate::engine::exec::{Error, Executor, Runner};
use crate::engine::probe::Probes;
use crate::failure::Outcome;

/// The limit of the first try is ten times the slowest run so far, within these bounds.
/// The limits of both tries are higher where a crash is known to be slow.
const FIRST_LIMITS: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];
/// The limit of the second try is what there is time for, within these.
const SECOND_LIMITS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(20)];
/// A run that times out sooner than this may only have been slow.
const DUE_WAIT: Duration = Duration::from_secs(4);
const SKETCH_WORDS: usize = 128;

/// The edges that a run took, folded into a fixed number of bits.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sketch(Box<[u64; SKETCH_WORDS]>);

impl Sketch {
    fn of(counters: &[u8]) -> Self {
        let mut words = Box::new([0; SKETCH_WORDS]);
        for (edge, _) in counters.iter().enumerate().filter(|it| *it.1 != 0) {
            words[edge / 64 % SKETCH_WORDS] |= 1 << (edge % 64);
        }
        Self(words)
    }

    pub fn distance(&self, other: &Self) -> u32 {
        let words = self.0.iter().zip(other.0.iter());
        words.map(|(a, b)| (a ^ b).count_ones()).sum()
    }
}

pub struct Run {
    pub outcome: Outcome,
    pub sketch: Sketch,
    /// Whether it has both crashed and passed.
    pub is_unreliable: bool,
    /// Whether it timed out before the user's limit, or without one before [`DUE_WAIT`].
    pub was_hurried: bool,
    pub took: Duration,
    /// Which of the [`Ways`](super::ways::Ways) it was made in.
    pub way: usize,
    /// Whether it is known to pass with a leak.
    pub leaks: bool,
    /// Why its outcome does not count, if our confinement may have caused it.
    pub refusal: Option<String>,
}

impl Run {
    pub fn crashed(&self) -> bool {
        matches!(self.outcome, Outcome::Crash(_))
    }

    pub fn passed(&self) -> bool {
        matches!(self.outcome, Outcome::Pass(_))
    }
}

/// One brief run for each of the findings `which`, as far as there is time.
pub(super) fn briefly(
    runner: &Runner,
    findings: &[Finding],
    which: &[usize],
    deadline: Deadline,
) -> Result<Vec<(usize, Run)>, Error> {
    let mut reproduction = Reproduction::new(runner, findings);
    reproduction.try_briefly(which, deadline)?;
    Ok(reproduction.made())
}

/// A longer run for each of the findings `which`, unless the user has set the limit.
pub(super) fn patiently(
    runner: &Runner,
    findings: &[Finding],
    which: &[usize],
    deadline: Deadline,
) -> Result<Vec<(usize, Run)>, Error> {
    let mut reproduction = Reproduction::new(runner, findings);
    if runner.options().timeout.is_none() {
        reproduction.try_patiently(which, deadline)?;
    }
    Ok(reproduction.made())
}

struct Reproduction<'a> {
    runner: &'a Runner,
    findings: &'a [Finding],
    runs: Vec<Option<Run>>,
}

impl<'a> Reproduction<'a> {
    fn new(runner: &'a Runner, findings: &'a [Finding]) -> Self {
        Self {
            runs: findings.iter().map(|_| None).collect(),
            runner,
            findings,
        }
    }

    fn made(self) -> Vec<(usize, Run)> {
        let runs = self.runs.into_iter().enumerate();
        runs.filter_map(|(index, run)| Some((index, run?)))
            .collect()
    }

    fn try_briefly(&mut self, which: &[usize], deadline: Deadline) -> Result<(), Error> {
        let [shortest, longest] = FIRST_LIMITS;
        let all_hang = which
            .iter()
            .all(|&it| self.findings[it].claim == Claim::Hang);
        let longest = match all_hang {
            true => self
                .affordable(which, deadline.share(0.5))
                .clamp(shortest, longest),
            // A few that hang must not use up a short job before the others have run.
            false => (deadline.share(1.0 / 16.0).left())
                .map_or(longest, |limit| limit.clamp(shortest, longest))
                .max(self.runner.generous_timeout() / 10),
        };
        let slowest_micros = AtomicU64::new(0);
        let fits = self.runner.options().timeout.is_none() && deadline.left().is_some();
        self.run(which, deadline, |input, executor| {
            let slowest = Duration::from_micros(slowest_micros.load(Relaxed));
            match slowest {
                _ if !fits => {}
                Duration::ZERO => executor.set_timeout(longest),
                _ => executor.set_timeout((10 * slowest).clamp(shortest, longest)),
            }
            let outcome = executor.run(input)?;
            if outcome != Outcome::Timeout {
                slowest_micros.fetch_max(executor.elapsed().as_micros() as u64, Relaxed);
            }
            Ok(outcome)
        })
    }

    /// The first runs get a generous limit. If one of them ends, the program is slow and does not
    /// hang, so the others get a multiple of its time even if there is not enough for all.
    fn try_patiently(&mut self, slow: &[usize], deadline: Deadline) -> Result<(), Error> {
        let [shortest, longest] = SECOND_LIMITS;
        let bounded = |limit: Duration| {
            limit
                .clamp(shortest, longest)
                .max(self.runner.generous_timeout())
        };
        let generous = bounded(deadline.share(0.15).left().unwrap_or(longest));
        let usual = bounded(self.affordable(slow, deadline.share(0.5)).min(generous));
        let (started, slowest_micros) = (AtomicU64::new(0), AtomicU64::new(0));
        let jobs = self.runner.options().jobs as u64;
        self.run(slow, deadline.share(0.8), |input, executor| {
            let limit = match started.fetch_add(1, Relaxed) < jobs {
                true => generous,
                false => usual.max(3 * Duration::from_micros(slowest_micros.load(Relaxed))),
            };
            executor.set_timeout(limit);
            executor.set_deadline(deadline.end(shortest));
            let outcome = executor.run(input)?;
            if outcome != Outcome::Timeout {
                slowest_micros.fetch_max(executor.elapsed().as_micros() as u64, Relaxed);
            }
            Ok(outcome)
        })
    }

    /// The limit with which there is time for all of `which` to hang.
    fn affordable(&self, which: &[usize], deadline: Deadline) -> Duration {
        let rounds = which.len().div_ceil(self.runner.options().jobs.max(1));
        // A program that sleeps is given three times the limit.
        (deadline.left()).map_or(Duration::MAX, |left| left / (3 * rounds.max(1) as u32))
    }

    fn run(
        &mut self,
        which: &[usize],
        deadline: Deadline,
        run: impl Fn(&[u8], &mut Executor<'_>) -> Result<Outcome, Error> + Sync,
    ) -> Result<(), Error> {
        let is_cut = || (self.runner.options().deadline).is_some_and(|end| Instant::now() >= end);
        let one = |&index: &usize, executor: &mut Executor<'_>| {
            // A fuzzer that is still running may have moved it.
            let Ok(input) = self.findings[index].read() else {
                return Ok(None);
            };
            let outcome = run(&input, executor)?;
            // The end of the job may cut a run short before it can show anything.
            if outcome == Outcome::Timeout && executor.elapsed() < FIRST_LIMITS[0] && is_cut() {
                return Ok(None);
            }
            Ok(Some(Run {
                was_hurried: outcome == Outcome::Timeout
                    && executor.elapsed() < (self.runner.options().timeout).unwrap_or(DUE_WAIT),
                outcome,
                sketch: Sketch::of(executor.counters()),
                is_unreliable: false,
                took: executor.elapsed(),
                way: 0,
                leaks: false,
                refusal: None,
            }))
        };
        // A verdict needs at least the first input, however long the program took to read.
        let is_first = self.runs.first().is_some_and(Option::is_none) && which.first() == Some(&0);
        let pool = || {
            let pool = Pool::new("Reproducing", which, deadline);
            if is_first { pool.with_first() } else { pool }
        };
        let mut runs = pool().on_executors(self.runner, &Probes::Coverage, one)?;
        if self.runner.take_unreliable_since().is_some() {
            // Snapshots have been caught out, so this time the fork server makes the runs.
            runs.extend(pool().on_executors(self.runner, &Probes::Coverage, one)?);
        }
        for (&index, run) in runs {
            self.runs[index] = run.or(self.runs[index].take());
        }
        Ok(())
    }
}
