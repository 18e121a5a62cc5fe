//! Contrast makes inputs just on either side of the crash, and keeps those that challenge the lines
//! that Causal ranks highest so far.
//!
//! One worker first shortens the seed and learns which of its bytes matter, while the others
//! start from the seed as it is. That worker also decides when all have done enough.

mod edit;
mod effort;
mod minimise;
mod selection;
mod tokens;
mod top_lines;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;

use rand::RngExt;

use super::budget::Stop;
use super::campaign::{Campaign, Classification, Worker};
use super::coverage::{HitClasses, Novelty};
use super::mutate::{self, EditLimits};
use crate::base::sync::{into_inner, lock};
use crate::engine::exec::{Engine, Error, MAX_INPUT};
use crate::engine::probe::Probes;
use crate::methods::corpus::{Label, is_text, survey};
use crate::methods::extract::causal::{InputsDigest, RunCounts, TracedCrash};
use crate::trace::SliceError;
use edit::MarkedInput;
use effort::Effort;
use selection::Selection;
use top_lines::{Interest, TopLines};

/// The shares of the budget or of the planned effort by which minimising and the survey of needed
/// bytes must have ended.
const MINIMISED_BY: f64 = 0.5;
const SURVEYED_BY: f64 = 0.7;
/// Minimising may take this multiple of the planned effort, as long as one in so many runs succeeds.
const FRUITFUL_MINIMISING_LIMIT: f64 = 1.5;
const MAX_FRUITLESS_RUNS: u32 = 100;
/// A label with fewer runs than this is rare.
const FEW_RUNS: u64 = 10;
/// Only one in this many uninteresting runs is considered for keeping.
const ORDINARY_ONE_IN: u32 = 64;
const RUNS_PER_PARENT: u32 = 8;

pub fn explore(campaign: &Campaign<'_>) -> Result<(), Error> {
    let subject = campaign.subject;
    if subject.options().engine == Engine::Ptrace {
        return explore_with(campaign, None, &mut None);
    }
    let crash = thread::scope(|scope| {
        if subject.options().jobs > 1 {
            scope.spawn(|| subject.prepare_late_snapshots());
        }
        TracedCrash::open(subject, campaign.handover, campaign.meter.deadline())
    });
    let crash = match crash {
        Err(SliceError::Exec(error)) => return Err(error),
        crash => crash,
    };
    let mut counts = None;
    let result = explore_with(campaign, crash.as_ref().ok(), &mut counts);
    if let Some(handover) = campaign.handover {
        handover.put(crash.map(|crash| crash.analysis), counts);
    }
    result
}

/// Explores, and leaves in `counts` what the kept inputs did on the lines of `crash`.
fn explore_with(
    campaign: &Campaign<'_>,
    crash: Option<&TracedCrash<'_>>,
    counts: &mut Option<(InputsDigest, RunCounts)>,
) -> Result<(), Error> {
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
        runs_by_label: Default::default(),
        has_leader: AtomicBool::new(false),
        is_finished: AtomicBool::new(false),
    };
    let probes = crash.map_or(Probes::Coverage, TracedCrash::probes);
    let result = campaign.on_workers(&probes, |worker| {
        worker.compare_callers();
        let mut explorer = ContrastWorker {
            shared: &shared,
            novelty: shared.coverage.each_ref().map(Novelty::new),
            effort: Effort::new(&campaign.meter.budget, campaign.subject.options()),
            worker,
        };
        let leads = !shared.has_leader.swap(true, Relaxed);
        if leads {
            explorer.prepare()?;
        }
        while !shared.is_finished.load(Relaxed) {
            explorer.mutate_parent()?;
            if leads && explorer.has_done_enough() {
                shared.is_finished.store(true, Relaxed);
            }
        }
        Ok(())
    });
    let top_lines = shared.top_lines.map(into_inner);
    *counts = top_lines.map(|top| (top.observed_inputs, top.observations.into_counts()));
    result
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
    /// The number of runs with each label, whether their inputs were kept or not.
    runs_by_label: [AtomicU64; 2],
    /// Whether a worker has claimed the tasks of minimising the seed and of ending the exploration.
    has_leader: AtomicBool,
    is_finished: AtomicBool,
}

struct ContrastWorker<'a, 's, 'w, 'e> {
    shared: &'a ContrastState<'s>,
    worker: &'a mut Worker<'w, 'e>,
    novelty: [Novelty<'a>; 2],
    effort: Effort,
}

impl ContrastWorker<'_, '_, '_, '_> {
    /// Minimises the seed, and marks the bytes of the result that the crash needs.
    fn prepare(&mut self) -> Result<(), Stop> {
        let (campaign, selection) = (self.shared.campaign, &self.shared.selection);
        let seed = campaign.subject.seed();
        if self.worker.run(seed)? == Classification::Labelled(Label::Crash) {
            self.assess(Label::Crash);
            self.add_to_statistics(seed, Label::Crash);
        }
        let mut fruitless_runs = 0;
        let smallest = minimise::minimise(seed, |input| {
            let limit = match fruitless_runs < MAX_FRUITLESS_RUNS {
                true => FRUITFUL_MINIMISING_LIMIT,
                false => MINIMISED_BY,
            };
            let may_run =
                self.effort.spent() < limit && campaign.meter.share_spent() < MINIMISED_BY;
            let crashes = may_run.then(|| self.crashes(input)).transpose()?;
            fruitless_runs = if crashes == Some(true) {
                0
            } else {
                fruitless_runs + 1
            };
            Ok::<_, Stop>(crashes)
        })?;
        self.effort.count_as_at_most(MINIMISED_BY);
        // Being shorter says nothing new about any line, so the input may not have been kept yet.
        if self.worker.run(&smallest)? == Classification::Labelled(Label::Crash) {
            self.keep(&mut lock(selection), &smallest, Label::Crash);
        }
        lock(selection).smallest = Arc::new(MarkedInput::new(&smallest, &[]));
        let matter = survey::bytes_that_matter(&smallest, |input| {
            let has_budget = campaign.meter.share_spent().max(self.effort.spent()) < SURVEYED_BY;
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

    fn has_done_enough(&self) -> bool {
        let ContrastState {
            top_lines,
            runs_by_label,
            ..
        } = self.shared;
        let is_stable = top_lines.as_ref().is_some_and(|top| lock(top).is_stable);
        let has_rare_label = runs_by_label
            .iter()
            .any(|runs| runs.load(Relaxed) < FEW_RUNS);
        self.effort.is_enough(is_stable, has_rare_label)
    }

    /// Runs a few mutants of one parent.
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
        Ok(())
    }

    fn try_input(&mut self, input: &MarkedInput) -> Result<Classification, Stop> {
        let class = self.worker.run(&input.bytes)?;
        self.effort.count_run();
        if let Some(top_lines) = &self.shared.top_lines {
            lock(top_lines).count_run();
        }
        let Classification::Labelled(label) = class else {
            return Ok(class);
        };
        self.shared.runs_by_label[label as usize].fetch_add(1, Relaxed);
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
        self.add_to_statistics(input, label);
        true
    }

    fn add_to_statistics(&self, input: &[u8], label: Label) {
        if let Some(top_lines) = &self.shared.top_lines {
            let mut top_lines = lock(top_lines);
            top_lines.observations.add(label, self.worker.last());
            top_lines.observed_inputs.add(input, label);
        }
    }
}
