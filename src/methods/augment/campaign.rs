//! What every augmentation needs: workers that run inputs within the budget and label them, and a
//! corpus to which the inputs can be added.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::Rng;
use super::budget::{Budget, Lease, Meter, Stats, Stop};
use super::builder::CorpusBuilder;
use super::labels::LabelCheck;
use crate::base::sync::lock;
use crate::engine::exec::{Error, Executor, Subject};
use crate::engine::probe::Probes;
use crate::failure::{Crash, Outcome};
use crate::methods::corpus::{Corpus, Label};
use crate::methods::extract::causal::Handover;

/// How a run ended, as a method sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Classification {
    /// The run crashed with the seed's bug, or did not crash at all.
    Labelled(Label),
    OtherCrash,
    /// The run exceeded a limit of time or memory, or its result was lost.
    Unfinished,
}

/// One augmentation under way.
pub struct Campaign<'a> {
    pub subject: &'a Subject,
    pub(super) handover: Option<&'a Handover>,
    pub(super) meter: Meter,
    /// The time from which snapshots may have given wrong results. The meter is then halted.
    unreliable_since: Mutex<Option<Instant>>,
    builder: CorpusBuilder,
    pub(super) labels: LabelCheck<'a>,
}

impl<'a> Campaign<'a> {
    pub(super) fn start(
        name: &str,
        subject: &'a Subject,
        budget: Budget,
        handover: Option<&'a Handover>,
    ) -> Self {
        let meter = Meter::start(name, budget, subject.monitor());
        Self {
            subject,
            handover,
            labels: LabelCheck::new(subject, meter.deadline(), budget.rng_seed),
            meter,
            unreliable_since: Mutex::default(),
            builder: CorpusBuilder::new(subject.seed(), subject.monitor().clone()),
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
            executor.set_deadline(self.meter.deadline());
            executor.fit_timeout()?;
            let mut worker = Worker {
                campaign: self,
                executor,
                rng: self.meter.rng(number),
                expected: self.subject.crash().clone(),
                lease: Lease::new(&self.meter),
            };
            let result = work(&mut worker);
            self.halt_if_unreliable();
            self.meter.finish_worker(result)
        };
        self.subject.on_workers(probes, each).map(drop)
    }

    /// Returns whether inputs with this label are still being kept. This takes no lock.
    pub fn has_room(&self, label: Label) -> bool {
        self.builder.has_room(label)
    }

    /// Adds an input to the corpus, if there is room, and returns the stored copy.
    pub fn keep(&self, input: &[u8], label: Label) -> Option<Arc<[u8]>> {
        let kept = self.builder.keep(input, label, || {
            // A run that began within the budget belongs to it, though it ended just after.
            let limit = self.meter.budget.time.unwrap_or(Duration::MAX);
            self.meter.started.elapsed().min(limit)
        })?;
        self.labels.add(&kept, label);
        Some(kept)
    }

    /// Drops what was found while snapshots may have given wrong results. Returns whether that
    /// happened, in which case the method should start again, since what it learned is suspect too.
    pub(super) fn drop_unreliable(&self) -> bool {
        self.halt_if_unreliable();
        let Some(since) = lock(&self.unreliable_since).take() else {
            return false;
        };
        let elapsed = since.saturating_duration_since(self.meter.started);
        self.builder.drop_since(elapsed);
        self.labels.forget_since(since);
        self.meter.set_halted(false);
        true
    }

    fn halt_if_unreliable(&self) {
        if let Some(since) = self.subject.take_unreliable_since() {
            let mut earliest = lock(&self.unreliable_since);
            *earliest = Some(earliest.unwrap_or(since).min(since));
            self.meter.set_halted(true);
        }
    }

    /// Returns the inputs found so far whose labels can be trusted.
    pub(super) fn found_so_far(&self) -> Corpus {
        self.labels.keep_trusted(self.builder.corpus())
    }

    pub(super) fn finish(self) -> (Corpus, Stats) {
        self.labels.warn_of_dropped(&self.builder.corpus());
        (self.found_so_far(), self.meter.stats())
    }

    fn show_progress(&self) {
        let stats = self.meter.stats();
        self.meter.show_progress(&format!(
            "{} runs ({:.0} a second), {} failing and {} passing inputs kept",
            stats.executions,
            stats.executions as f64 / stats.seconds,
            self.builder.count(Label::Crash),
            self.builder.count(Label::Pass),
        ));
    }
}

/// One worker thread of a campaign. Every run goes through it, and so is counted and budgeted.
pub struct Worker<'w, 'e> {
    campaign: &'w Campaign<'w>,
    executor: &'w mut Executor<'e>,
    pub rng: Rng,
    /// The crash that a run must reproduce to count as the seed's bug.
    expected: Crash,
    lease: Lease<'w>,
}

impl<'e> Worker<'_, 'e> {
    pub fn run(&mut self, input: &[u8]) -> Result<Classification, Stop> {
        self.spend()?;
        let outcome = self.executor.run(input)?;
        self.classify(&outcome)
    }

    /// Does the same as `run`, for probes that write a stream.
    pub fn trace(
        &mut self,
        input: &[u8],
        sink: &mut dyn FnMut(&[u32]),
    ) -> Result<Classification, Stop> {
        self.spend()?;
        let outcome = self.executor.trace(input, sink)?;
        self.classify(&outcome)
    }

    /// From now on, a crash where the seed crashes counts as another bug if its caller differs.
    pub fn compare_callers(&mut self) {
        self.expected = self.expected.comparing_frames(Crash::WITH_CALLER);
    }

    /// Returns the executor, which holds what the probes recorded in the last run.
    pub fn last(&self) -> &Executor<'e> {
        self.executor
    }

    /// Pays for one run, and now and then does the campaign's periodic work.
    fn spend(&mut self) -> Result<(), Stop> {
        let campaign = self.campaign;
        if !(campaign.has_room(Label::Crash) || campaign.has_room(Label::Pass)) {
            return Err(Stop::Spent);
        }
        let mut checked = Ok(());
        let spent = self.lease.spend(|| {
            campaign.show_progress();
            campaign.halt_if_unreliable();
            checked = campaign.labels.catch_up();
        });
        checked?;
        spent
    }

    fn classify(&mut self, outcome: &Outcome) -> Result<Classification, Stop> {
        // A run that the deadline cut short says nothing about its input.
        if *outcome == Outcome::Timeout && self.campaign.meter.is_out_of_time() {
            return Err(Stop::Spent);
        }
        let is_seed_bug = outcome.reproduces(&self.expected);
        self.lease.unreported.count(outcome, is_seed_bug);
        Ok(match outcome {
            Outcome::Pass(_) => Classification::Labelled(Label::Pass),
            Outcome::Crash(_) if is_seed_bug => Classification::Labelled(Label::Crash),
            Outcome::Crash(_) => Classification::OtherCrash,
            Outcome::Timeout | Outcome::OutOfMemory | Outcome::Lost => Classification::Unfinished,
        })
    }
}
