//! AFLcem: AFL's crash exploration mode, also keeping the passing inputs that show new coverage.

mod queue;

use std::sync::{Arc, Mutex};

use super::budget::Stop;
use super::campaign::{Campaign, Classification, Worker};
use super::coverage::{HitClasses, Novelty};
use super::mutate::{self, EditLimits};
use crate::base::sync::lock;
use crate::engine::exec::Error;
use crate::engine::probe::Probes;
use crate::methods::corpus::Label;
use queue::{Edges, MAX_ENERGY, Queue, Turn};

// These are AFL's constants. The numbers of runs are for an entry with an energy of 100%.
const HAVOC_RUNS: u64 = 256;
const SPLICES: u32 = 15;
const RUNS_PER_SPLICE: u64 = 32;
const MIN_RUNS: u64 = 16;
const MIN_TRIM_BYTES: usize = 4;

pub fn explore(campaign: &Campaign<'_>) -> Result<(), Error> {
    let seed = campaign.subject.seed();
    let seen = Mutex::default();
    let queue = Mutex::default();
    let max_length = mutate::longest_mutant(seed.len());
    campaign.on_workers(&Probes::Coverage, |worker| {
        let mut fuzzer = Fuzzer {
            campaign,
            worker,
            queue: &queue,
            novelty: Novelty::new(&seen),
            max_length,
            mutant: Vec::with_capacity(max_length),
        };
        fuzzer.start(seed)?;
        loop {
            fuzzer.fuzz_next()?;
        }
    })
}

/// One worker. All of them share the queue and the coverage.
struct Fuzzer<'a, 'w, 'e> {
    campaign: &'a Campaign<'a>,
    worker: &'a mut Worker<'w, 'e>,
    queue: &'a Mutex<Queue>,
    novelty: Novelty<'a>,
    max_length: usize,
    mutant: Vec<u8>,
}

impl Fuzzer<'_, '_, '_> {
    /// Queues the seed, unless another worker has done so.
    fn start(&mut self, seed: &[u8]) -> Result<(), Stop> {
        let mut queue = lock(self.queue);
        if queue.is_empty() {
            self.worker.run(seed)?;
            let counters = self.worker.last().counters();
            self.novelty.insert(counters);
            let edges = Edges::from_run(counters);
            queue.add(seed.into(), edges, self.measure_effort(seed)?, 0);
        }
        Ok(())
    }

    /// Fuzzes the queue's next entry: trims it if it is new, then applies havoc and splicing.
    fn fuzz_next(&mut self) -> Result<(), Stop> {
        let mut turn = lock(self.queue).next(&mut self.worker.rng);
        if turn.is_first {
            turn.bytes = self.trim(&turn.bytes)?;
            lock(self.queue).shorten(turn.index, turn.bytes.clone());
        }
        self.havoc(&turn.bytes, HAVOC_RUNS, &turn)?;
        let mut spliced = Vec::new();
        for _ in 0..SPLICES {
            let other = lock(self.queue).random_input(&mut self.worker.rng);
            if mutate::splice(&turn.bytes, &other, &mut self.worker.rng, &mut spliced) {
                self.havoc(&spliced, RUNS_PER_SPLICE, &turn)?;
            }
        }
        Ok(())
    }

    /// Runs mutants of `parent`. As in AFL, the number of runs doubles whenever a mutant is queued.
    fn havoc(&mut self, parent: &[u8], base_runs: u64, turn: &Turn) -> Result<(), Stop> {
        let limits = EditLimits {
            length: self.max_length,
            block_sizes: turn.cycle.min(3),
        };
        let mut energy = turn.energy;
        let mut done = 0;
        while done < (base_runs * energy / 100).max(MIN_RUNS) {
            done += 1;
            parent.clone_into(&mut self.mutant);
            mutate::havoc(&mut self.mutant, &mut self.worker.rng, limits);
            if self.try_mutant(turn.depth + 1)? && energy <= MAX_ENERGY {
                energy *= 2;
            }
        }
        Ok(())
    }

    /// Runs the mutant, keeps it if its coverage is new, and returns whether it joined the queue.
    fn try_mutant(&mut self, depth: u32) -> Result<bool, Stop> {
        let Classification::Labelled(label) = self.worker.run(&self.mutant)? else {
            return Ok(false);
        };
        let counters = self.worker.last().counters();
        if !self.campaign.has_room(label) || !self.novelty.insert(counters) {
            return Ok(false);
        }
        let (Some(bytes), Label::Crash) = (self.campaign.keep(&self.mutant, label), label) else {
            return Ok(false);
        };
        let edges = Edges::from_run(counters);
        let effort = self.measure_effort(&bytes)?;
        lock(self.queue).add(bytes, edges, effort, depth);
        Ok(true)
    }

    /// Returns the effort of the input that has just run: microseconds, or edge hits if repeatable.
    fn measure_effort(&mut self, input: &[u8]) -> Result<u64, Stop> {
        if self.campaign.subject.options().repeatable {
            let counters = self.worker.last().counters().iter();
            return Ok(counters.map(|&count| u64::from(count)).sum());
        }
        // The first run of new code is slowed by page faults, so take the faster of two runs.
        let first = self.worker.last().elapsed();
        self.worker.run(input)?;
        Ok(first.min(self.worker.last().elapsed()).as_micros() as u64)
    }

    /// Removes ever smaller blocks, for as long as the crash and its coverage stay the same.
    fn trim(&mut self, input: &Arc<[u8]>) -> Result<Arc<[u8]>, Stop> {
        self.worker.run(input)?;
        let classes = HitClasses::from_run(self.worker.last().counters());
        let mut kept = input.to_vec();
        let fraction =
            |length: usize, parts: usize| (length.next_power_of_two() / parts).max(MIN_TRIM_BYTES);
        // As in AFL, blocks shrink from 1/16 to 1/1024 of the input's length.
        let mut block = fraction(kept.len(), 16);
        while block >= fraction(kept.len(), 1024) {
            let mut at = block;
            while at < kept.len() {
                kept.clone_into(&mut self.mutant);
                self.mutant.drain(at..kept.len().min(at + block));
                if self.worker.run(&self.mutant)? == Classification::Labelled(Label::Crash)
                    && classes.matches(self.worker.last().counters())
                {
                    kept.clone_from(&self.mutant);
                } else {
                    at += block;
                }
            }
            block /= 2;
        }
        let shorter = kept.len() < input.len();
        Ok(if shorter { kept.into() } else { input.clone() })
    }
}
