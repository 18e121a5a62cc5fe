//! Contrast makes inputs just on either side of the crash, and keeps those that challenge the lines
//! that Causal ranks highest so far.
//!
//! One worker first shortens the seed and learns which of its bytes matter, while the others
//! start from the seed as it is.

mod edit;
mod minimise;
mod selection;
mod tokens;
mod top_lines;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rand::RngExt;

use super::budget::Stop;
use super::campaign::{Campaign, Classification, Worker};
use super::coverage::{HitClasses, Novelty};
use super::mutate::{self, EditLimits};
use crate::base::sync::lock;
use crate::engine::exec::{Engine, Error, MAX_INPUT};
use crate::engine::probe::Probes;
use crate::methods::corpus::{Label, is_text, survey};
use crate::methods::extract::causal::TracedCrash;
use crate::trace::SliceError;
use edit::MarkedInput;
use selection::Selection;
use top_lines::{Interest, TopLines};

/// The shares of the budget by which minimising and the survey of needed bytes must have ended.
const MINIMISED_BY: f64 = 0.5;
const SURVEYED_BY: f64 = 0.7;
const MAX_MINIMISING_RUNS: u32 = 6000;
/// Only one in this many uninteresting runs is considered for keeping.
const ORDINARY_ONE_IN: u32 = 64;
const RUNS_PER_PARENT: u32 = 8;

pub fn explore(campaign: &Campaign<'_>) -> Result<(), Error> {
    let subject = campaign.subject;
    if subject.options().engine == Engine::Ptrace {
        return explore_with(campaign, None);
    }
    let crash = match TracedCrash::open(subject, campaign.seed_cache, campaign.meter.deadline()) {
        Err(SliceError::Exec(error)) => return Err(error),
        crash => crash,
    };
    let result = explore_with(campaign, crash.as_ref().ok());
    if let Some(cache) = campaign.seed_cache {
        cache.put(crash.map(|crash| crash.analysis));
    }
    result
}

fn explore_with(campaign: &Campaign<'_>, crash: Option<&TracedCrash<'_>>) -> Result<(), Error> {
    let seed = campaign.subject.seed();
    let shared = ContrastState {
        campaign,
        top_lines: crash.map(TopLines::new).map(Mutex::new),
        coverage: Default::default(),
        selection: Mutex::new(Selection::new(seed)),
        is_text: is_text(seed),
        limits: EditLimits {
            length: (2 * seed.len()).clamp(4 << 10, MAX_INPUT),
            block_sizes: 1,
        },
        is_preparation_claimed: AtomicBool::new(false),
    };
    let probes = crash.map_or(Probes::Coverage, TracedCrash::probes);
    campaign.on_workers(&probes, |worker| {
        worker.compare_callers();
        let mut explorer = ContrastWorker {
            shared: &shared,
            novelty: shared.coverage.each_ref().map(Novelty::new),
            worker,
        };
        if !shared.is_preparation_claimed.swap(true, Relaxed) {
            explorer.prepare()?;
        }
        loop {
            explorer.mutate_parent()?;
        }
    })
}

/// The state that all workers share.
struct ContrastState<'a> {
    campaign: &'a Campaign<'a>,
    /// This is `None` if the seed cannot be traced. Then only new coverage counts.
    top_lines: Option<Mutex<TopLines<'a>>>,
    /// The coverage of all runs with each label.
    coverage: [Mutex<HitClasses>; 2],
    selection: Mutex<Selection>,
    is_text: bool,
    limits: EditLimits,
    /// Whether a worker has claimed the task of minimising the seed.
    is_preparation_claimed: AtomicBool,
}

struct ContrastWorker<'a, 's, 'w, 'e> {
    shared: &'a ContrastState<'s>,
    worker: &'a mut Worker<'w, 'e>,
    novelty: [Novelty<'a>; 2],
}

impl ContrastWorker<'_, '_, '_, '_> {
    /// Minimises the seed, and marks the bytes of the result that the crash needs.
    fn prepare(&mut self) -> Result<(), Stop> {
        let (campaign, selection) = (self.shared.campaign, &self.shared.selection);
        let seed = campaign.subject.seed();
        if self.worker.run(seed)? == Classification::Labelled(Label::Crash) {
            self.assess(Label::Crash);
            self.add_to_statistics(Label::Crash);
        }
        let mut runs = 0;
        let smallest = minimise::minimise(seed, |input| {
            runs += 1;
            let has_budget =
                runs <= MAX_MINIMISING_RUNS && campaign.meter.share_spent() < MINIMISED_BY;
            has_budget.then(|| self.crashes(input)).transpose()
        })?;
        // Being shorter says nothing new about any line, so the input may not have been kept yet.
        if self.worker.run(&smallest)? == Classification::Labelled(Label::Crash) {
            self.keep(&mut lock(selection), &smallest, Label::Crash);
        }
        lock(selection).smallest = Arc::new(MarkedInput::new(&smallest, &[]));
        let matter = survey::bytes_that_matter(&smallest, |input| {
            let has_budget = campaign.meter.share_spent() < SURVEYED_BY;
            has_budget.then(|| self.crashes(input)).transpose()
        })?;
        lock(selection).smallest =
            Arc::new(MarkedInput::new(&smallest, &matter.unwrap_or_default()));
        Ok(())
    }

    fn crashes(&mut self, input: &[u8]) -> Result<bool, Stop> {
        let class = self.try_input(&MarkedInput::new(input, &[]))?;
        Ok(class == Classification::Labelled(Label::Crash))
    }

    /// Runs a few mutants of one parent, and ends the exploration if the ranking is stable.
    fn mutate_parent(&mut self) -> Result<(), Stop> {
        let (is_text, limits) = (self.shared.is_text, self.shared.limits);
        let (parent, aim) = lock(&self.shared.selection).pick(&mut self.worker.rng);
        for _ in 0..RUNS_PER_PARENT {
            let (mut child, rng) = (MarkedInput::clone(&parent), &mut self.worker.rng);
            // An occasional havoc mutant, far from the crash, shows which lines always run.
            if rng.random_ratio(1, 12) {
                mutate::havoc(&mut child.bytes, rng, limits);
                child = MarkedInput::new(&child.bytes, &[]);
            } else {
                child.edit(aim, is_text, rng);
            }
            if child.bytes.len() <= limits.length {
                self.try_input(&child)?;
            }
        }
        match &self.shared.top_lines {
            Some(top_lines) if lock(top_lines).is_stable => Err(Stop::Spent),
            _ => Ok(()),
        }
    }

    fn try_input(&mut self, input: &MarkedInput) -> Result<Classification, Stop> {
        let class = self.worker.run(&input.bytes)?;
        if let Some(top_lines) = &self.shared.top_lines {
            lock(top_lines).count_run();
        }
        let Classification::Labelled(label) = class else {
            return Ok(class);
        };
        let interest = self.assess(label);
        if interest == Interest::None && !self.worker.rng.random_ratio(1, ORDINARY_ONE_IN) {
            return Ok(class);
        }
        let selection = &mut *lock(&self.shared.selection);
        if selection.wants(label, interest) && self.keep(selection, &input.bytes, label) {
            selection.add_parent(input, label, interest);
        }
        Ok(class)
    }

    /// Returns what the last run adds to the earlier runs of its label.
    fn assess(&mut self, label: Label) -> Interest {
        let run = self.worker.last();
        let top_lines = self.shared.top_lines.as_ref();
        let interest = top_lines.map_or(Interest::None, |top| lock(top).assess(label, run));
        match self.novelty[label as usize].insert(run.counters()) {
            true => interest.max(Interest::Variation),
            false => interest,
        }
    }

    /// Keeps the input of the last run, unless it has been kept before, and returns whether it did.
    fn keep(&self, selection: &mut Selection, input: &[u8], label: Label) -> bool {
        if selection.kept.contains(input) {
            return false;
        }
        let Some(kept) = self.shared.campaign.keep(input, label) else {
            return false;
        };
        selection.record_kept(kept, label);
        self.add_to_statistics(label);
        true
    }

    fn add_to_statistics(&self, label: Label) {
        if let Some(top_lines) = &self.shared.top_lines {
            lock(top_lines).observations.add(label, self.worker.last());
        }
    }
}
