//! What every augmentation needs: workers, a budget, counts, progress and a place for its finds.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rand::SeedableRng;

use super::Rng;
use super::store::Store;
use crate::corpus::{Corpus, Label};
use crate::exec::{Error, Executor, Outcome, Subject};
use crate::interrupt;
use crate::probe::Probes;
use crate::progress::Progress;

/// Workers draw on the budget this many runs at a time, so as not to fight over one cache line.
const RUNS_PER_CLAIM: u64 = 32;
const REPORT_INTERVAL: Duration = Duration::from_millis(250);
const PROGRESS_STEPS: u64 = 1000;

/// Exploration ends at the first limit reached, or at Ctrl-C.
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

/// Why a worker cannot go on. As an error, it ends a method's nested loops through `?`.
pub enum Stop {
    /// The budget is used up, or the campaign has been interrupted or halted.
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

/// How a run ended, as a method sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The seed's bug, or no crash at all.
    Labelled(Label),
    OtherCrash,
    /// It ran out of time or memory.
    Unfinished,
}

/// Takes a lock whose holder may have panicked: joining that worker raises the panic anyway.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One augmentation under way.
pub struct Campaign<'a> {
    pub subject: &'a Subject,
    budget: Budget,
    started: Instant,
    claimed: AtomicU64,
    /// Set when a worker has failed, or results have been called into doubt.
    halted: AtomicBool,
    doubted_since: Mutex<Option<Instant>>,
    stats: Mutex<Stats>,
    store: Store,
    progress: Progress,
}

impl<'a> Campaign<'a> {
    pub(super) fn start(name: &str, subject: &'a Subject, budget: Budget) -> Self {
        let bounded = budget.time.is_some() || budget.executions.is_some();
        Self {
            subject,
            budget,
            started: Instant::now(),
            claimed: AtomicU64::new(0),
            halted: AtomicBool::new(false),
            doubted_since: Mutex::default(),
            stats: Mutex::default(),
            store: Store::new(subject.seed()),
            progress: Progress::start(name, bounded.then_some(PROGRESS_STEPS)),
        }
    }

    /// Runs `work` on every core, each with a random stream of its own.
    pub fn on_workers(
        &self,
        probes: &Probes,
        work: impl Fn(&mut Worker<'_, '_>) -> Result<(), Stop> + Sync,
    ) -> Result<(), Error> {
        if self.is_out_of_time() {
            return Ok(());
        }
        let each = |number, executor: &mut Executor<'_>| {
            executor.end_by(self.deadline());
            executor.fit_timeout()?;
            let mut rng = Rng::seed_from_u64(self.budget.rng_seed);
            (0..number).for_each(|_| rng.jump());
            let mut worker = Worker {
                campaign: self,
                executor,
                rng,
                minds_caller: false,
                claimed: 0,
                unreported: Stats::default(),
                next_report: Duration::ZERO,
            };
            let result = work(&mut worker);
            worker.report();
            match result {
                Ok(()) | Err(Stop::Spent) => Ok(()),
                Err(Stop::Failed(error)) => {
                    self.halted.store(true, Relaxed);
                    Err(error)
                }
            }
        };
        self.subject.on_workers(probes, each).map(drop)
    }

    pub fn deadline(&self) -> Option<Instant> {
        (self.budget.time).map(|time| self.started + time)
    }

    fn is_out_of_time(&self) -> bool {
        self.deadline().is_some_and(|end| Instant::now() >= end)
    }

    /// The share of the time or of the runs that has been used, whichever is greater.
    pub fn share_spent(&self) -> f64 {
        let seconds = self.started.elapsed().as_secs_f64();
        let of_time = (self.budget.time).map_or(0.0, |limit| seconds / limit.as_secs_f64());
        let claimed = self.claimed.load(Relaxed) as f64;
        of_time.max((self.budget.executions).map_or(0.0, |all| claimed / all as f64))
    }

    /// Whether inputs with this label are still being kept. Takes no lock.
    pub fn has_room(&self, label: Label) -> bool {
        self.store.has_room(label)
    }

    /// Adds an input to the corpus, if there is room, and returns the stored copy.
    pub fn keep(&self, input: &[u8], label: Label) -> Option<Arc<[u8]>> {
        self.store.keep(input, label, || {
            // A run that began within the budget belongs to it, though it ended just after.
            let limit = self.budget.time.unwrap_or(Duration::MAX);
            self.started.elapsed().min(limit)
        })
    }

    /// Drops what was found while snapshots may have given wrong results. If that happened, the
    /// method has been stopped and should start again, since what it has learned is suspect too.
    pub(super) fn drop_doubtful(&self) -> bool {
        self.look_for_doubt();
        let Some(since) = lock(&self.doubted_since).take() else {
            return false;
        };
        self.store
            .drop_since(since.saturating_duration_since(self.started));
        self.halted.store(false, Relaxed);
        true
    }

    fn look_for_doubt(&self) {
        if let Some(since) = self.subject.take_doubt() {
            let mut earliest = lock(&self.doubted_since);
            *earliest = Some(earliest.map_or(since, |it| it.min(since)));
            self.halted.store(true, Relaxed);
        }
    }

    pub(super) fn finish(self) -> (Corpus, Stats) {
        let stats = Stats {
            seconds: self.started.elapsed().as_secs_f64(),
            ..*lock(&self.stats)
        };
        (self.store.into_corpus(), stats)
    }

    /// Takes some runs out of the budget; none once it is spent.
    fn claim(&self) -> u64 {
        let Some(limit) = self.budget.executions else {
            return u64::MAX;
        };
        let before = self.claimed.fetch_add(RUNS_PER_CLAIM, Relaxed);
        limit.saturating_sub(before).min(RUNS_PER_CLAIM)
    }

    fn show(&self, executions: u64) {
        let seconds = self.started.elapsed().as_secs_f64();
        let message = format!(
            "{executions} runs ({:.0} a second), {} crashing and {} passing inputs kept",
            executions as f64 / seconds,
            self.store.count(Label::Crash),
            self.store.count(Label::Pass),
        );
        let done = self.share_spent() * PROGRESS_STEPS as f64;
        self.progress.set(done as u64, &message);
    }
}

/// One core's share of a campaign. Every run goes through it, and so is counted and budgeted.
pub struct Worker<'w, 'e> {
    campaign: &'w Campaign<'w>,
    executor: &'w mut Executor<'e>,
    pub rng: Rng,
    minds_caller: bool,
    claimed: u64,
    unreported: Stats,
    next_report: Duration,
}

impl<'e> Worker<'_, 'e> {
    pub fn run(&mut self, input: &[u8]) -> Result<Verdict, Stop> {
        self.spend()?;
        let outcome = self.executor.run(input)?;
        self.judge(&outcome)
    }

    /// As `run`, for probes that write a stream.
    pub fn trace(&mut self, input: &[u8], sink: &mut dyn FnMut(&[u32])) -> Result<Verdict, Stop> {
        self.spend()?;
        let outcome = self.executor.trace(input, sink)?;
        self.judge(&outcome)
    }

    /// From now on, a crash at the seed's place counts as another bug if it has another caller.
    pub fn mind_the_caller(&mut self) {
        self.minds_caller = true;
    }

    /// What the probes recorded in the last run.
    pub fn last(&self) -> &Executor<'e> {
        self.executor
    }

    fn spend(&mut self) -> Result<(), Stop> {
        let campaign = self.campaign;
        let elapsed = campaign.started.elapsed();
        if elapsed >= self.next_report {
            self.next_report = elapsed + REPORT_INTERVAL;
            self.report();
        }
        if self.claimed == 0 {
            self.claimed = campaign.claim();
        }
        if self.claimed == 0
            || campaign.budget.time.is_some_and(|limit| elapsed >= limit)
            || campaign.halted.load(Relaxed)
            || interrupt::requested()
            || !(campaign.has_room(Label::Crash) || campaign.has_room(Label::Pass))
        {
            return Err(Stop::Spent);
        }
        self.claimed -= 1;
        Ok(())
    }

    fn judge(&mut self, outcome: &Outcome) -> Result<Verdict, Stop> {
        if *outcome == Outcome::Timeout && self.campaign.is_out_of_time() {
            return Err(Stop::Spent);
        }
        let stats = &mut self.unreported;
        stats.executions += 1;
        let seeds = self.campaign.subject.crash();
        let (count, verdict) = match outcome {
            Outcome::Pass(_) => return Ok(Verdict::Labelled(Label::Pass)),
            Outcome::Crash(crash)
                if crash.same_bug(seeds) && (!self.minds_caller || crash.same_caller(seeds)) =>
            {
                return Ok(Verdict::Labelled(Label::Crash));
            }
            Outcome::Crash(_) => (&mut stats.other_crashes, Verdict::OtherCrash),
            Outcome::Timeout => (&mut stats.timeouts, Verdict::Unfinished),
            Outcome::OutOfMemory => (&mut stats.out_of_memory, Verdict::Unfinished),
        };
        *count += 1;
        Ok(verdict)
    }

    fn report(&mut self) {
        let new = std::mem::take(&mut self.unreported);
        let mut stats = lock(&self.campaign.stats);
        stats.executions += new.executions;
        stats.other_crashes += new.other_crashes;
        stats.timeouts += new.timeouts;
        stats.out_of_memory += new.out_of_memory;
        let executions = stats.executions;
        drop(stats);
        self.campaign.show(executions);
        self.campaign.look_for_doubt();
    }
}
