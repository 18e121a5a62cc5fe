//! What every augmentation needs: workers that label their runs, and a place for its finds.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::Rng;
use super::labels::LabelCheck;
use super::meter::{Budget, Meter, Stats, Stop, Tab};
use super::store::Store;
use crate::base::sync::lock;
use crate::engine::exec::{Error, Executor, Subject};
use crate::engine::probe::Probes;
use crate::failure::{Crash, Outcome};
use crate::methods::corpus::{Corpus, Label};

/// How a run ended, as a method sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The seed's bug, or no crash at all.
    Labelled(Label),
    OtherCrash,
    /// It ran out of time or memory.
    Unfinished,
}

/// One augmentation under way.
pub struct Campaign<'a> {
    pub subject: &'a Subject,
    /// Halted when a worker has failed, or results have been called into doubt.
    meter: Meter,
    doubted_since: Mutex<Option<Instant>>,
    store: Store,
    labels: LabelCheck<'a>,
}

impl<'a> Campaign<'a> {
    pub(super) fn start(name: &str, subject: &'a Subject, budget: Budget) -> Self {
        let meter = Meter::start(name, budget, subject.monitor());
        Self {
            subject,
            labels: LabelCheck::new(subject, meter.deadline(), budget.rng_seed),
            meter,
            doubted_since: Mutex::default(),
            store: Store::new(subject.seed(), subject.monitor().clone()),
        }
    }

    /// Runs `work` on every core, each with a random stream of its own.
    pub fn on_workers(
        &self,
        probes: &Probes,
        work: impl Fn(&mut Worker<'_, '_>) -> Result<(), Stop> + Sync,
    ) -> Result<(), Error> {
        if self.meter.is_out_of_time() {
            return Ok(());
        }
        let each = |number, executor: &mut Executor<'_>| {
            executor.set_deadline(self.deadline());
            executor.fit_timeout()?;
            let mut worker = Worker {
                campaign: self,
                executor,
                rng: self.meter.rng(number),
                bug: self.subject.crash().clone(),
                tab: Tab::open(&self.meter),
            };
            let result = work(&mut worker);
            self.look_for_doubt();
            self.meter.settle(result)
        };
        self.subject.on_workers(probes, each).map(drop)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.meter.deadline()
    }

    pub fn share_spent(&self) -> f64 {
        self.meter.share_spent()
    }

    /// Whether inputs with this label are still being kept. Takes no lock.
    pub fn has_room(&self, label: Label) -> bool {
        self.store.has_room(label)
    }

    /// Adds an input to the corpus, if there is room, and returns the stored copy.
    pub fn keep(&self, input: &[u8], label: Label) -> Option<Arc<[u8]>> {
        let kept = self.store.keep(input, label, || {
            // A run that began within the budget belongs to it, though it ended just after.
            let limit = self.meter.budget.time.unwrap_or(Duration::MAX);
            self.meter.started.elapsed().min(limit)
        })?;
        self.labels.add(&kept, label);
        Some(kept)
    }

    /// Drops what was found while snapshots may have given wrong results. If that happened, the
    /// method has been stopped and should start again, since what it has learned is suspect too.
    pub(super) fn drop_doubtful(&self) -> bool {
        self.look_for_doubt();
        let Some(since) = lock(&self.doubted_since).take() else {
            return false;
        };
        self.store
            .drop_since(since.saturating_duration_since(self.meter.started));
        self.labels.forget_since(since);
        self.meter.set_halted(false);
        true
    }

    fn look_for_doubt(&self) {
        if let Some(since) = self.subject.take_unreliable_since() {
            let mut earliest = lock(&self.doubted_since);
            *earliest = Some(earliest.map_or(since, |it| it.min(since)));
            self.meter.set_halted(true);
        }
    }

    /// The inputs whose labels stand so far.
    pub(super) fn found_so_far(&self) -> Corpus {
        self.labels.keep_trusted(self.store.so_far())
    }

    /// Call this once the method has ended.
    pub(super) fn check_last_labels(&self) -> Result<(), Error> {
        self.labels.check_rest()
    }

    pub(super) fn finish(self) -> (Corpus, Stats) {
        let found = self.store.into_corpus();
        self.labels.report(&found);
        (self.labels.keep_trusted(found), self.meter.stats())
    }

    fn show(&self) {
        let stats = self.meter.stats();
        self.meter.show(&format!(
            "{} runs ({:.0} a second), {} crashing and {} passing inputs kept",
            stats.executions,
            stats.executions as f64 / stats.seconds,
            self.store.count(Label::Crash),
            self.store.count(Label::Pass),
        ));
    }
}

/// One core's share of a campaign. Every run goes through it, and so is counted and budgeted.
pub struct Worker<'w, 'e> {
    campaign: &'w Campaign<'w>,
    executor: &'w mut Executor<'e>,
    pub rng: Rng,
    /// What a crash must be like to count as the seed's.
    bug: Crash,
    tab: Tab<'w>,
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
        self.bug = self.bug.comparing_frames(Crash::WITH_CALLER);
    }

    /// What the probes recorded in the last run.
    pub fn last(&self) -> &Executor<'e> {
        self.executor
    }

    fn spend(&mut self) -> Result<(), Stop> {
        let campaign = self.campaign;
        if !(campaign.has_room(Label::Crash) || campaign.has_room(Label::Pass)) {
            return Err(Stop::Spent);
        }
        let mut checked = Ok(());
        let spent = self.tab.spend(|| {
            campaign.show();
            campaign.look_for_doubt();
            checked = campaign.labels.catch_up();
        });
        checked?;
        spent
    }

    fn judge(&mut self, outcome: &Outcome) -> Result<Verdict, Stop> {
        if *outcome == Outcome::Timeout && self.campaign.meter.is_out_of_time() {
            return Err(Stop::Spent);
        }
        let stats = &mut self.tab.unreported;
        stats.executions += 1;
        let (count, verdict) = match outcome {
            Outcome::Pass(_) => return Ok(Verdict::Labelled(Label::Pass)),
            Outcome::Crash(crash) if crash.same_failure(&self.bug) => {
                return Ok(Verdict::Labelled(Label::Crash));
            }
            Outcome::Crash(_) => (&mut stats.other_crashes, Verdict::OtherCrash),
            Outcome::Lost => return Ok(Verdict::Unfinished),
            Outcome::Timeout => (&mut stats.timeouts, Verdict::Unfinished),
            Outcome::OutOfMemory => (&mut stats.out_of_memory, Verdict::Unfinished),
        };
        *count += 1;
        Ok(verdict)
    }
}
