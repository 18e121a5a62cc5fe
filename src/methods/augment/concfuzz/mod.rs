//! ConcFuzz, the concentrated fuzzing of the VulnLoc paper, looks for inputs that diverge from a
//! crashing path at each of its branches in turn.
//!
//! All workers share one parent input and mutate different units (one or two bytes) of it.

mod sensitivity;
mod trace;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use rand::RngExt;

use super::Rng;
use super::budget::Stop;
use super::campaign::{Campaign, Classification, Worker};
use crate::base::sync::lock;
use crate::engine::exec::Error;
use crate::engine::probe::Probes;
use crate::methods::corpus::Label;
use sensitivity::{Sensitivity, Unit};
use trace::BranchTrace;

const MUTANTS_PER_UNIT: usize = 200;

/// A unit is dropped after this many unfinished runs, or one that hangs would cost 200 timeouts.
const UNFINISHED_PER_UNIT: u32 = 4;

/// The hashes of the branch traces that have been seen, each with its run's label.
type SeenTraces = HashSet<(u64, Label)>;

/// The crashing input that is being mutated.
struct Parent {
    bytes: Arc<[u8]>,
    trace: BranchTrace,
}

/// The state that all workers share.
struct Schedule {
    current: Option<(Arc<Parent>, Sensitivity)>,
    /// Crashing inputs that have not been a parent yet.
    waiting: Vec<Arc<[u8]>>,
    seen: SeenTraces,
}

pub fn explore(campaign: &Campaign<'_>) -> Result<(), Error> {
    let schedule = Mutex::new(Schedule {
        current: None,
        waiting: vec![campaign.subject.seed().into()],
        seen: SeenTraces::new(),
    });
    campaign.on_workers(&Probes::BranchTrace, |worker| {
        let mut seen = SeenTraces::new();
        loop {
            let Some((parent, unit)) = lock(&schedule).next(worker)? else {
                return Ok(());
            };
            let departures = try_unit(campaign, &schedule, &mut seen, worker, &parent, &unit)?;
            if let Some((current, sensitivity)) = &mut lock(&schedule).current
                && Arc::ptr_eq(current, &parent)
            {
                sensitivity.record(&unit, &departures);
            }
        }
    })
}

impl Schedule {
    /// Returns the next unit to try, moving on to a new parent when the current one is exhausted.
    /// Returns `None` when no parent is left.
    fn next(&mut self, worker: &mut Worker<'_, '_>) -> Result<Option<(Arc<Parent>, Unit)>, Stop> {
        loop {
            if let Some((parent, sensitivity)) = &mut self.current {
                if let Some(unit) = sensitivity.next_unit(&mut worker.rng) {
                    return Ok(Some((parent.clone(), unit)));
                }
                if self.waiting.is_empty() && sensitivity.sweep_again() {
                    continue;
                }
            }
            if self.waiting.is_empty() {
                return Ok(None);
            }
            let chosen = worker.rng.random_range(0..self.waiting.len());
            let bytes = self.waiting.swap_remove(chosen);
            let mut trace = BranchTrace::default();
            worker.trace(&bytes, &mut |words| trace.extend(words))?;
            self.seen.insert((trace.hash(), Label::Crash));
            let sensitivity = Sensitivity::new(bytes.len(), trace.len(), &mut worker.rng);
            self.current = Some((Arc::new(Parent { bytes, trace }), sensitivity));
        }
    }
}

/// Runs a unit's mutants, keeps those with new traces, and returns where they diverged from the
/// parent's trace. `seen` is the worker's cache of `Schedule::seen`, which avoids most locking.
fn try_unit(
    campaign: &Campaign<'_>,
    schedule: &Mutex<Schedule>,
    seen: &mut SeenTraces,
    worker: &mut Worker<'_, '_>,
    parent: &Parent,
    unit: &[usize],
) -> Result<Vec<usize>, Stop> {
    let mut mutant = parent.bytes.to_vec();
    let mut departures = Vec::with_capacity(MUTANTS_PER_UNIT);
    let mut unfinished = 0;
    for value in distinct_values(unit, &mut worker.rng) {
        for (&offset, byte) in unit.iter().zip(value.to_le_bytes()) {
            mutant[offset] = byte;
        }
        let mut comparison = parent.trace.compare();
        let class = worker.trace(&mutant, &mut |words| comparison.extend(words))?;
        let (departure, hash) = comparison.finish();
        departures.extend(departure);
        unfinished += u32::from(class == Classification::Unfinished);
        if unfinished == UNFINISHED_PER_UNIT {
            break;
        }
        if let Classification::Labelled(label) = class
            && campaign.has_room(label)
            && seen.insert((hash, label))
        {
            let mut schedule = lock(schedule);
            if schedule.seen.insert((hash, label))
                && let Some(bytes) = campaign.keep(&mutant, label)
                && label == Label::Crash
            {
                schedule.waiting.push(bytes);
            }
        }
    }
    Ok(departures)
}

/// Draws the different values that a unit's mutants give its bytes.
fn distinct_values(unit: &[usize], rng: &mut Rng) -> Vec<u16> {
    let max = u16::MAX >> (16 - 8 * unit.len());
    let mut values = Vec::with_capacity(MUTANTS_PER_UNIT);
    while values.len() < MUTANTS_PER_UNIT {
        let value = rng.random_range(0..=max);
        if !values.contains(&value) {
            values.push(value);
        }
    }
    values
}
