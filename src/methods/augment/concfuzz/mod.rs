//! ConcFuzz: concentrated fuzzing, which looks for inputs that leave a crashing path at each of
//! its branches in turn.
//!
//! All workers share one parent input and take different units of its bytes.

mod sensitivity;
mod trace;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use rand::RngExt;

use super::Rng;
use super::campaign::{Campaign, Verdict, Worker};
use super::meter::Stop;
use crate::base::sync::lock;
use crate::engine::exec::Error;
use crate::engine::probe::Probes;
use crate::methods::corpus::Label;
use sensitivity::{Sensitivity, Unit};
use trace::Trace;

const MUTANTS_PER_UNIT: usize = 200;

/// A unit that makes the program hang would otherwise cost 200 time limits.
const UNFINISHED_PER_UNIT: u32 = 4;

type Seen = HashSet<(u64, Label)>;

/// The crashing input that is being mutated.
struct Parent {
    bytes: Arc<[u8]>,
    trace: Trace,
}

struct Schedule {
    current: Option<(Arc<Parent>, Sensitivity)>,
    /// Crashing inputs that have not been a parent yet.
    pool: Vec<Arc<[u8]>>,
    seen: Seen,
}

pub fn explore(campaign: &Campaign<'_>) -> Result<(), Error> {
    let schedule = Mutex::new(Schedule {
        current: None,
        pool: vec![campaign.subject.seed().into()],
        seen: Seen::new(),
    });
    campaign.on_workers(&Probes::BranchTrace, |worker| {
        let mut seen = Seen::new();
        loop {
            let Some((parent, unit)) = lock(&schedule).next(worker)? else {
                return Ok(());
            };
            let departures = try_unit(campaign, &schedule, &mut seen, worker, &parent, unit)?;
            if let Some((current, map)) = &mut lock(&schedule).current
                && Arc::ptr_eq(current, &parent)
            {
                map.record(unit, &departures);
            }
        }
    })
}

impl Schedule {
    fn next(&mut self, worker: &mut Worker<'_, '_>) -> Result<Option<(Arc<Parent>, Unit)>, Stop> {
        loop {
            if let Some((parent, map)) = &mut self.current {
                if let Some(unit) = map.next_unit(&mut worker.rng) {
                    return Ok(Some((parent.clone(), unit)));
                }
                if self.pool.is_empty() && map.sweep_again() {
                    continue;
                }
            }
            if self.pool.is_empty() {
                return Ok(None);
            }
            let chosen = worker.rng.random_range(0..self.pool.len());
            let bytes = self.pool.swap_remove(chosen);
            let mut trace = Trace::default();
            worker.trace(&bytes, &mut |words| trace.extend(words))?;
            self.seen.insert((trace.hash(), Label::Crash));
            let map = Sensitivity::new(bytes.len(), trace.len(), &mut worker.rng);
            self.current = Some((Arc::new(Parent { bytes, trace }), map));
        }
    }
}

/// Runs a unit's mutants, keeps those with new traces, and returns where they left the parent's.
/// `seen` is the worker's own part of the shared set, which spares it the lock on most runs.
fn try_unit(
    campaign: &Campaign<'_>,
    schedule: &Mutex<Schedule>,
    seen: &mut Seen,
    worker: &mut Worker<'_, '_>,
    parent: &Parent,
    unit: Unit,
) -> Result<Vec<usize>, Stop> {
    let mut mutant = parent.bytes.to_vec();
    let mut departures = Vec::with_capacity(MUTANTS_PER_UNIT);
    let mut unfinished = 0;
    for value in distinct_values(unit, &mut worker.rng) {
        for (&offset, byte) in unit.offsets().iter().zip(value.to_le_bytes()) {
            mutant[offset] = byte;
        }
        let mut comparison = parent.trace.compare();
        let verdict = worker.trace(&mutant, &mut |words| comparison.extend(words))?;
        let (departure, hash) = comparison.finish();
        departures.extend(departure);
        unfinished += u32::from(verdict == Verdict::Unfinished);
        if unfinished == UNFINISHED_PER_UNIT {
            break;
        }
        if let Verdict::Labelled(label) = verdict
            && campaign.has_room(label)
            && seen.insert((hash, label))
        {
            let mut schedule = lock(schedule);
            if schedule.seen.insert((hash, label))
                && let Some(bytes) = campaign.keep(&mutant, label)
                && label == Label::Crash
            {
                schedule.pool.push(bytes);
            }
        }
    }
    Ok(departures)
}

fn distinct_values(unit: Unit, rng: &mut Rng) -> Vec<u16> {
    let greatest = u16::MAX >> (16 - 8 * unit.offsets().len());
    let mut values = Vec::with_capacity(MUTANTS_PER_UNIT);
    while values.len() < MUTANTS_PER_UNIT {
        let value = rng.random_range(0..=greatest);
        if !values.contains(&value) {
            values.push(value);
        }
    }
    values
}
