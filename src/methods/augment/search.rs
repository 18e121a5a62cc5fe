//! A coverage-guided search for any crash, from inputs that need not crash.

use std::sync::{Arc, Mutex};

use rand::{RngExt, SeedableRng};

use super::coverage::{Classes, Novelty};
use super::meter::{Meter, Stop, Tab};
use super::mutate::{self, Limits};
use super::{Budget, Rng, Stats};
use crate::base::sync::lock;
use crate::engine::exec::{Error, Executor, Runner};
use crate::engine::probe::Probes;
use crate::failure::{Crash, Outcome};

const RUNS_PER_TURN: u32 = 32;
/// How many inputs of one crash may fail to crash the untouched program before it is ignored.
const CONFIRMATIONS: u32 = 5;
/// Bounds the memory that the queue takes.
const MAX_QUEUED_BYTES: usize = 256 << 20;

pub struct Search<'a> {
    /// What the progress bar is called.
    pub name: &'a str,
    /// Each is run once, in order. Those that reach new code are then mutated.
    pub inputs: &'a [Arc<[u8]>],
    /// So many of the first inputs are thought to be near a crash, and get half of all mutations.
    pub focus: usize,
    pub budget: Budget,
    pub stop_at_first: bool,
}

/// A crash that the untouched program has too, with the shortest input found for it.
pub struct Found {
    pub crash: Crash,
    pub input: Arc<[u8]>,
}

impl Search<'_> {
    /// Gives one find for each kind and place of crash, in the order in which they were found.
    /// After Ctrl-C it returns what it has found.
    pub fn run(&self, runner: &Runner) -> Result<(Vec<Found>, Stats), Error> {
        self.watched(runner, None, &|_| {})
    }

    /// As `run`, showing `watch` the counters of each passing input that reaches new code. For
    /// crashes that come only by chance, `confirmations` says how often each may fail to repeat.
    pub fn watched(
        &self,
        runner: &Runner,
        confirmations: Option<u32>,
        watch: &(dyn Fn(&[u8]) + Sync),
    ) -> Result<(Vec<Found>, Stats), Error> {
        let longest = self.inputs.iter().map(|input| input.len()).max();
        let shared = Shared {
            search: self,
            runner,
            confirmations: confirmations.unwrap_or(CONFIRMATIONS),
            watch,
            length: mutate::longest_mutant(longest.unwrap_or(0)),
            meter: Meter::start(self.name, self.budget, &runner.options().monitor),
            seen: Mutex::default(),
            queue: Mutex::default(),
            crashes: Mutex::default(),
        };
        match runner.on_workers(&Probes::Coverage, |n, it| shared.work(n, it)) {
            Ok(_) | Err(Error::Interrupted) => {}
            Err(error) => return Err(error),
        }
        let crashes = std::mem::take(&mut *lock(&shared.crashes));
        let found = crashes.into_iter().filter_map(|it| it.found);
        Ok((found.collect(), shared.meter.stats()))
    }
}

/// So many inputs that are each one edit away from `input`, the same ones every time.
pub fn neighbours(input: &[u8], count: usize) -> Vec<Vec<u8>> {
    let mut rng = Rng::seed_from_u64(0);
    let limits = Limits {
        length: mutate::longest_mutant(input.len()),
        block_sizes: 1,
    };
    let neighbour = |_| {
        let mut mutant = input.to_vec();
        mutate::single_edit(&mut mutant, &mut rng, limits);
        mutant
    };
    let affordable = MAX_QUEUED_BYTES / 8 / input.len().max(1);
    (0..count.min(affordable)).map(neighbour).collect()
}

struct Shared<'a> {
    search: &'a Search<'a>,
    runner: &'a Runner,
    confirmations: u32,
    watch: &'a (dyn Fn(&[u8]) + Sync),
    /// The longest mutant.
    length: usize,
    meter: Meter,
    seen: Mutex<Classes>,
    queue: Mutex<Queue>,
    crashes: Mutex<Vec<Sighted>>,
}

#[derive(Default)]
struct Queue {
    inputs: Vec<Arc<[u8]>>,
    bytes: usize,
}

/// A crash under the probes.
struct Sighted {
    crash: Crash,
    found: Option<Found>,
    refuted: u32,
}

impl Shared<'_> {
    fn work(&self, number: usize, executor: &mut Executor<'_>) -> Result<(), Error> {
        executor.set_deadline(self.meter.deadline());
        let mut worker = Worker {
            shared: self,
            executor,
            novelty: Novelty::new(&self.seen),
            rng: self.meter.rng(number),
            tab: Tab::open(&self.meter),
        };
        self.meter.settle(worker.explore(number))
    }

    /// Keeps `input` if it is the shortest for its crash and crashes the untouched program too.
    fn sight(&self, crash: Crash, input: &[u8]) -> Result<(), Error> {
        let mut crashes = lock(&self.crashes);
        let known = crashes.iter().position(|it| it.crash.same_failure(&crash));
        let index = known.unwrap_or(crashes.len());
        if known.is_none() {
            crashes.push(Sighted {
                crash: crash.clone(),
                found: None,
                refuted: 0,
            });
        }
        let sighted = &mut crashes[index];
        let no_better = |found: &Found| found.input.len() <= input.len();
        if sighted.refuted >= self.confirmations || sighted.found.as_ref().is_some_and(no_better) {
            return Ok(());
        }
        // A crash that comes by chance may not be seen again, so this input gets all its tries.
        let mut is_confirmed = self.runner.confirms_crash(input)?;
        while !is_confirmed
            && sighted.refuted + CONFIRMATIONS < self.confirmations
            && !self.meter.is_out_of_time()
        {
            sighted.refuted += 1;
            is_confirmed = self.runner.confirms_crash(input)?;
        }
        if is_confirmed {
            let input = input.into();
            sighted.found = Some(Found { crash, input });
            if self.search.stop_at_first {
                self.meter.set_halted(true);
            }
        } else {
            sighted.refuted += 1;
        }
        Ok(())
    }

    fn show(&self) {
        let crashes = lock(&self.crashes);
        let found = crashes.iter().filter(|it| it.found.is_some()).count();
        let runs = self.meter.stats().executions;
        (self.meter).show(&format!("{runs} runs, different crashes found: {found}"));
    }
}

struct Worker<'a, 'e> {
    shared: &'a Shared<'a>,
    executor: &'a mut Executor<'e>,
    novelty: Novelty<'a>,
    rng: Rng,
    tab: Tab<'a>,
}

impl Worker<'_, '_> {
    fn explore(&mut self, number: usize) -> Result<(), Stop> {
        let Shared { search, runner, .. } = self.shared;
        let own = search.inputs.iter().skip(number);
        for input in own.step_by(runner.options().jobs.max(1)) {
            self.run(input)?;
        }
        self.executor.fit_timeout()?;
        let mut mutant = Vec::new();
        loop {
            let (parent, other) = (self.pick(), self.pick());
            for _ in 0..RUNS_PER_TURN {
                self.mutate(&parent, &other, &mut mutant);
                self.run(&mutant)?;
            }
        }
    }

    fn pick(&mut self) -> Arc<[u8]> {
        let Search { inputs, focus, .. } = *self.shared.search;
        let queue = lock(&self.shared.queue);
        let (pool, from_end) = match &inputs[..focus.min(inputs.len())] {
            near if !near.is_empty() && self.rng.random() => (near, false),
            _ if queue.inputs.is_empty() => (inputs, false),
            _ => (&queue.inputs[..], true),
        };
        if pool.is_empty() {
            return Arc::default();
        }
        // Squaring favours the first of the focus, and the latest of the queue.
        let index = (self.rng.random::<f64>().powi(2) * pool.len() as f64) as usize;
        let last = pool.len() - 1;
        pool[if from_end { last - index } else { index }].clone()
    }

    fn mutate(&mut self, parent: &[u8], other: &[u8], mutant: &mut Vec<u8>) {
        let rng = &mut self.rng;
        let limits = Limits {
            length: self.shared.length,
            block_sizes: rng.random_range(1..=6_u32).saturating_sub(3).max(1),
        };
        if !(rng.random_ratio(1, 8) && mutate::splice(parent, other, rng, mutant)) {
            parent.clone_into(mutant);
        }
        let edits = match rng.random_range(0..8) {
            0..4 => 1,
            4..6 => rng.random_range(2..=4),
            _ => return mutate::havoc(mutant, rng, limits),
        };
        for _ in 0..edits {
            mutate::single_edit(mutant, rng, limits);
        }
    }

    fn run(&mut self, input: &[u8]) -> Result<(), Stop> {
        self.tab.spend(|| self.shared.show())?;
        let outcome = self.executor.run(input)?;
        let stats = &mut self.tab.unreported;
        stats.executions += 1;
        match outcome {
            Outcome::Lost => {}
            Outcome::Timeout => stats.timeouts += 1,
            Outcome::OutOfMemory => stats.out_of_memory += 1,
            Outcome::Crash(crash) => {
                stats.other_crashes += 1;
                self.shared.sight(crash, input)?;
            }
            Outcome::Pass(_) if self.novelty.admit(self.executor.counters()) => {
                (self.shared.watch)(self.executor.counters());
                let mut queue = lock(&self.shared.queue);
                if queue.bytes < MAX_QUEUED_BYTES {
                    queue.bytes += input.len();
                    queue.inputs.push(input.into());
                }
            }
            Outcome::Pass(_) => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::exec::Options;
    use crate::engine::exec::testing::compile;

    fn crashes(runner: &Runner, stop_at_first: bool) -> (Vec<Found>, Stats) {
        let search = Search {
            name: "search",
            inputs: &[b"R\x00\x01ab"[..].into()],
            focus: 0,
            budget: Budget {
                time: None,
                executions: Some(3000),
                rng_seed: 1,
            },
            stop_at_first,
        };
        search.run(runner).unwrap()
    }

    #[test]
    fn a_passing_input_leads_to_both_bugs_each_of_which_can_be_analysed() {
        let program = compile("missing_slot", &[]);
        let options = Options {
            jobs: 1,
            repeatable: true,
            ..Options::default()
        };
        let runner = Runner::open(program.command(), Vec::new(), options).unwrap();
        let (found, stats) = crashes(&runner, false);
        assert_eq!(stats.executions, 3000);
        let mut kinds: Vec<String> = found.iter().map(|it| it.crash.kind.to_string()).collect();
        kinds.sort_unstable();
        assert_eq!(kinds, ["ABRT", "SEGV"]);
        for Found { crash, input } in &found {
            assert_eq!(runner.subject(input.to_vec()).unwrap().crash(), crash);
        }
        assert!(matches!(runner.subject(Vec::new()), Err(Error::NoCrash(_))));

        let (first, stats) = crashes(&runner, true);
        assert!(first.len() == 1 && stats.executions < 3000);
    }
}
