//! Running every finding, without letting those that hang take the time of the others.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::findings::{Claim, Finding};
use crate::exec::{Error, Executor, Outcome, Runner};
use crate::pool::{Deadline, Pool};
use crate::probe::Probes;

/// The limit of the first try is ten times the slowest run so far, within these bounds.
/// The limits of both tries are higher where a crash is known to be slow.
const FIRST_LIMITS: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];
/// The limit of the second try is what there is time for, within these.
const SECOND_LIMITS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];
/// How often an input that passes is given to the untouched program as well.
const PLAIN_TRIES: usize = 3;
/// How often one that crashes only there is given to the probes again, to learn where.
const PROBED_TRIES: usize = 10;
const SKETCH_WORDS: usize = 128;

/// The edges that a run took, folded into a fixed number of bits.
#[derive(Clone, PartialEq, Eq)]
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
    /// Whether it timed out before a patient run would have.
    pub was_hurried: bool,
    pub took: Duration,
    /// Which of the [`Ways`](super::ways::Ways) it was made in.
    pub way: usize,
    /// Whether it is known to pass with a leak.
    pub leaks: bool,
}

impl Run {
    pub fn crashed(&self) -> bool {
        matches!(self.outcome, Outcome::Crash(_))
    }

    pub fn passed(&self) -> bool {
        matches!(self.outcome, Outcome::Pass(_))
    }
}

/// One run for each finding; `None` where there was no time, or the file has gone.
pub fn all(
    runner: &Runner,
    findings: &[Finding],
    deadline: Deadline,
) -> Result<Vec<Option<Run>>, Error> {
    let mut reproduction = Reproduction::new(runner, findings);
    let claiming = |claim: Claim| -> Vec<usize> {
        (0..findings.len())
            .filter(|&it| findings[it].claim == claim)
            .collect()
    };
    reproduction.try_briefly(&claiming(Claim::Crash), deadline)?;
    reproduction.try_briefly(&claiming(Claim::Pass), deadline.share(0.8))?;
    reproduction.try_briefly(&claiming(Claim::Hang), deadline.share(0.2))?;
    reproduction.try_briefly(&claiming(Claim::Bystander), deadline.share(0.1))?;
    reproduction.try_plainly(deadline.share(0.2))?;
    if runner.options().timeout.is_none() {
        reproduction.try_patiently(deadline)?;
    }
    Ok(reproduction.runs)
}

/// One brief run for each of the findings `which`, as far as there is time.
pub(super) fn some(
    runner: &Runner,
    findings: &[Finding],
    which: &[usize],
    deadline: Deadline,
) -> Result<Vec<Option<Run>>, Error> {
    let mut reproduction = Reproduction::new(runner, findings);
    reproduction.try_briefly(which, deadline)?;
    Ok(reproduction.runs)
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

    fn try_briefly(&mut self, which: &[usize], deadline: Deadline) -> Result<(), Error> {
        let [shortest, longest] = FIRST_LIMITS;
        let all_hang = which
            .iter()
            .all(|&it| self.findings[it].claim == Claim::Hang);
        let longest = match all_hang {
            true => self.affordable(which, deadline).clamp(shortest, longest),
            false => longest.max(self.runner.patient_timeout() / 4),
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

    fn try_patiently(&mut self, deadline: Deadline) -> Result<(), Error> {
        let [shortest, longest] = SECOND_LIMITS;
        let slow = self.ending(|outcome| *outcome == Outcome::Timeout);
        let starting = deadline.share(0.25);
        let each = self.affordable(&slow, starting).clamp(shortest, longest);
        let each = each.max(self.runner.patient_timeout());
        let end = deadline.end(shortest);
        self.run(&slow, starting, |input, executor| {
            executor.set_timeout(each);
            executor.end_by(end);
            executor.run(input)
        })
    }

    /// The limit with which there is time for all of `which` to hang.
    fn affordable(&self, which: &[usize], deadline: Deadline) -> Duration {
        let rounds = which.len().div_ceil(self.runner.options().jobs.max(1));
        // A program that sleeps is given three times the limit.
        (deadline.left()).map_or(Duration::MAX, |left| left / (3 * rounds.max(1) as u32))
    }

    /// A crash may depend on chance, or on where things lie in memory.
    fn try_plainly(&mut self, deadline: Deadline) -> Result<(), Error> {
        let mut passing = self.ending(|outcome| matches!(outcome, Outcome::Pass(_)));
        passing.retain(|&it| self.findings[it].claim == Claim::Crash);
        let tries = passing.repeat(PLAIN_TRIES);
        let run = |&index: &usize| match self.findings[index].read() {
            Ok(input) => Ok(self.runner.run_plain(&input)?.outcome),
            Err(_) => Ok(Outcome::Pass(0)),
        };
        let jobs = self.runner.options().jobs;
        let mut crashed =
            Pool::new("Retrying", &tries, deadline.share(0.7)).on_threads(jobs, run)?;
        crashed.retain(|it| matches!(it.1, Outcome::Crash(_)));
        crashed.sort_by_key(|it| it.0);
        crashed.dedup_by_key(|it| it.0);
        let which: Vec<usize> = crashed.iter().map(|it| *it.0).collect();
        self.run(&which, deadline, |input, executor| {
            let mut outcomes = (0..PROBED_TRIES).map(|_| executor.run(input));
            let other = outcomes.find(|it| !matches!(it, Ok(Outcome::Pass(_))));
            other.unwrap_or(Ok(Outcome::Pass(0)))
        })?;
        for (&index, plain) in crashed {
            if let Some(run) = &mut self.runs[index] {
                run.is_unreliable = true;
                if !run.crashed() {
                    run.outcome = plain;
                }
            }
        }
        Ok(())
    }

    /// The findings whose runs ended so, of those that were expected to end at all.
    fn ending(&self, so: impl Fn(&Outcome) -> bool) -> Vec<usize> {
        let counts = |&index: &usize| {
            matches!(self.findings[index].claim, Claim::Crash | Claim::Pass)
                && self.runs[index].as_ref().is_some_and(|it| so(&it.outcome))
        };
        (0..self.runs.len()).filter(counts).collect()
    }

    fn run(
        &mut self,
        which: &[usize],
        deadline: Deadline,
        run: impl Fn(&[u8], &mut Executor<'_>) -> Result<Outcome, Error> + Sync,
    ) -> Result<(), Error> {
        let one = |&index: &usize, executor: &mut Executor<'_>| {
            // A fuzzer that is still running may have moved it.
            let Ok(input) = self.findings[index].read() else {
                return Ok(None);
            };
            let outcome = run(&input, executor)?;
            Ok(Some(Run {
                was_hurried: outcome == Outcome::Timeout
                    && executor.elapsed() < self.runner.patient_timeout(),
                outcome,
                sketch: Sketch::of(executor.counters()),
                is_unreliable: false,
                took: executor.elapsed(),
                way: 0,
                leaks: false,
            }))
        };
        // A verdict needs at least the first input, however long the program took to read.
        let is_first = self.runs.first().is_some_and(Option::is_none) && which.first() == Some(&0);
        let pool = || {
            let pool = Pool::new("Reproducing", which, deadline);
            if is_first { pool.with_first() } else { pool }
        };
        let mut runs = pool().on_executors(self.runner, &Probes::Coverage, one)?;
        if self.runner.take_doubt().is_some() {
            // Snapshots have been caught out, so this time the fork server makes the runs.
            runs.extend(pool().on_executors(self.runner, &Probes::Coverage, one)?);
        }
        for (&index, run) in runs {
            self.runs[index] = run;
        }
        Ok(())
    }
}
