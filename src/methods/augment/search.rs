//! A coverage-guided search for any crash, from inputs that need not crash. It shares the
//! augmentations' mutations and budget, and serves `check-fix` and the marking of scenarios.

use std::sync::{Arc, Mutex};

use rand::{RngExt, SeedableRng};

use super::budget::{Lease, Meter, Stop};
use super::coverage::{HitClasses, Novelty};
use super::mutate::{self, EditLimits};
use super::{Budget, Rng, Stats};
use crate::base::sync::lock;
use crate::engine::exec::{Error, Executor, Runner};
use crate::engine::probe::Probes;
use crate::failure::{Crash, Outcome};

const RUNS_PER_PARENT: u32 = 32;
/// By default, a crash is ignored once this many plain runs (without probes) have not shown it.
const MAX_REFUTATIONS: u32 = 5;
/// This bounds the memory that the queue takes.
const MAX_QUEUED_BYTES: usize = 256 << 20;

/// The settings of one search.
pub struct CrashSearch<'a> {
    /// The name of the progress bar.
    pub name: &'a str,
    /// The starting inputs. Each is run once, in order, and those that reach new code are then
    /// mutated.
    pub inputs: &'a [Arc<[u8]>],
    /// This many of the first inputs are thought to be near a crash, and get half of all mutations.
    pub focus: usize,
    pub budget: Budget,
    pub stop_at_first: bool,
}

/// A crash that also occurs without probes, with the shortest input found for it.
pub struct FoundCrash {
    pub crash: Crash,
    pub input: Arc<[u8]>,
}

impl CrashSearch<'_> {
    /// Returns one input for each kind and place of crash, in the order in which they were found.
    /// If it is cancelled, it returns what it has found.
    pub fn run(&self, runner: &Runner) -> Result<(Vec<FoundCrash>, Stats), Error> {
        self.run_watching(runner, None, &|_| {})
    }

    /// Does the same as `run`, and shows `watch` the counters of each passing input that reaches
    /// new code. For flaky crashes, `confirmations` replaces `MAX_REFUTATIONS`.
    pub fn run_watching(
        &self,
        runner: &Runner,
        confirmations: Option<u32>,
        watch: &(dyn Fn(&[u8]) + Sync),
    ) -> Result<(Vec<FoundCrash>, Stats), Error> {
        let longest = self.inputs.iter().map(|input| input.len()).max();
        let shared = SearchState {
            search: self,
            runner,
            confirmations: confirmations.unwrap_or(MAX_REFUTATIONS),
            watch,
            max_length: mutate::longest_mutant(longest.unwrap_or(0)),
            meter: Meter::start(self.name, self.budget, &runner.options().monitor),
            seen: Mutex::default(),
            queue: Mutex::default(),
            crashes: Mutex::default(),
        };
        let work = |number, executor: &mut Executor<'_>| {
            executor.set_deadline(shared.meter.deadline());
            let mut worker = SearchWorker {
                shared: &shared,
                executor,
                novelty: Novelty::new(&shared.seen),
                rng: shared.meter.rng(number),
                lease: Lease::new(&shared.meter),
            };
            shared.meter.finish_worker(worker.explore(number))
        };
        match runner.sample().on_workers(&Probes::Coverage, work) {
            Ok(_) | Err(Error::Interrupted) => {}
            Err(error) => return Err(error),
        }
        let crashes = std::mem::take(&mut *lock(&shared.crashes));
        let found = crashes.into_iter().filter_map(|seen| seen.found);
        Ok((found.collect(), shared.meter.stats()))
    }
}

/// Returns up to `count` inputs one edit away from `input`, the same ones every time.
pub fn neighbours(input: &[u8], count: usize) -> Vec<Vec<u8>> {
    let mut rng = Rng::seed_from_u64(0);
    let limits = EditLimits {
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

/// The state that all workers share.
struct SearchState<'a> {
    search: &'a CrashSearch<'a>,
    runner: &'a Runner,
    confirmations: u32,
    watch: &'a (dyn Fn(&[u8]) + Sync),
    max_length: usize,
    meter: Meter,
    seen: Mutex<HitClasses>,
    queue: Mutex<SearchQueue>,
    crashes: Mutex<Vec<SeenCrash>>,
}

/// The passing inputs that reached new code.
#[derive(Default)]
struct SearchQueue {
    inputs: Vec<Arc<[u8]>>,
    bytes: usize,
}

/// A crash that was seen under the probes, and may or may not be real.
struct SeenCrash {
    crash: Crash,
    found: Option<FoundCrash>,
    /// The number of plain runs that did not crash.
    refuted: u32,
}

impl SearchState<'_> {
    /// Keeps `input` if it is the shortest for its crash and also crashes in a plain run.
    fn record_crash(&self, crash: Crash, input: &[u8]) -> Result<(), Error> {
        let mut crashes = lock(&self.crashes);
        let is_same = |seen: &SeenCrash| seen.crash.same_failure(&crash);
        let index = crashes.iter().position(is_same).unwrap_or(crashes.len());
        if index == crashes.len() {
            crashes.push(SeenCrash {
                crash: crash.clone(),
                found: None,
                refuted: 0,
            });
        }
        let seen = &mut crashes[index];
        let no_better = |found: &FoundCrash| found.input.len() <= input.len();
        if seen.refuted >= self.confirmations || seen.found.as_ref().is_some_and(no_better) {
            return Ok(());
        }
        // A flaky crash may not be found again, so this input gets all the tries above the default.
        let mut is_confirmed = self.runner.confirms_crash(input)?;
        while !is_confirmed
            && seen.refuted + MAX_REFUTATIONS < self.confirmations
            && !self.meter.is_out_of_time()
        {
            seen.refuted += 1;
            is_confirmed = self.runner.confirms_crash(input)?;
        }
        if is_confirmed {
            let input = input.into();
            seen.found = Some(FoundCrash { crash, input });
            if self.search.stop_at_first {
                self.meter.set_halted(true);
            }
        } else {
            seen.refuted += 1;
        }
        Ok(())
    }

    fn show_progress(&self) {
        let crashes = lock(&self.crashes);
        let found = crashes.iter().filter(|seen| seen.found.is_some()).count();
        let runs = self.meter.stats().executions;
        (self.meter).show_progress(&format!("{runs} runs, different crashes found: {found}"));
    }
}

struct SearchWorker<'a, 'e> {
    shared: &'a SearchState<'a>,
    executor: &'a mut Executor<'e>,
    novelty: Novelty<'a>,
    rng: Rng,
    lease: Lease<'a>,
}

impl SearchWorker<'_, '_> {
    /// Runs this worker's share of the starting inputs, and then mutants until the budget is spent.
    fn explore(&mut self, number: usize) -> Result<(), Stop> {
        let SearchState { search, runner, .. } = self.shared;
        let own_inputs = search.inputs.iter().skip(number);
        for input in own_inputs.step_by(runner.options().jobs.max(1)) {
            self.run(input)?;
        }
        // A run that is cut off early is passed over, and so could not show a hang.
        if runner.hang_after().is_none() {
            self.executor.fit_timeout()?;
        }
        let mut mutant = Vec::new();
        loop {
            let (parent, other) = (self.pick(), self.pick());
            for _ in 0..RUNS_PER_PARENT {
                self.mutate(&parent, &other, &mut mutant);
                self.run(&mutant)?;
            }
        }
    }

    /// Chooses an input to mutate.
    fn pick(&mut self) -> Arc<[u8]> {
        let CrashSearch { inputs, focus, .. } = *self.shared.search;
        let queue = lock(&self.shared.queue);
        let (choices, from_end) = match &inputs[..focus.min(inputs.len())] {
            near if !near.is_empty() && self.rng.random() => (near, false),
            _ if queue.inputs.is_empty() => (inputs, false),
            _ => (&queue.inputs[..], true),
        };
        if choices.is_empty() {
            return Arc::default();
        }
        // Squaring favours low indices: the first starting inputs, or the newest in the queue.
        let index = (self.rng.random::<f64>().powi(2) * choices.len() as f64) as usize;
        let last = choices.len() - 1;
        choices[if from_end { last - index } else { index }].clone()
    }

    fn mutate(&mut self, parent: &[u8], other: &[u8], mutant: &mut Vec<u8>) {
        let rng = &mut self.rng;
        let limits = EditLimits {
            length: self.shared.max_length,
            // This is 1 (small blocks only) four times in six, and otherwise 2 or 3.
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
        self.lease.spend(|| self.shared.show_progress())?;
        let outcome = self.executor.run(input)?;
        self.lease.unreported.count(&outcome, false);
        match outcome {
            Outcome::Crash(crash) => self.shared.record_crash(crash, input)?,
            Outcome::Pass(_) if self.novelty.insert(self.executor.counters()) => {
                (self.shared.watch)(self.executor.counters());
                let mut queue = lock(&self.shared.queue);
                if queue.bytes < MAX_QUEUED_BYTES {
                    queue.bytes += input.len();
                    queue.inputs.push(input.into());
                }
            }
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::exec::testing::compile;
    use crate::methods::augment::tests::{options, runs};

    #[test]
    fn a_passing_input_leads_to_both_bugs_each_of_which_can_be_analysed() {
        let program = compile("missing_slot", &[]);
        let runner = Runner::open(program.command(), Vec::new(), options(1)).unwrap();
        let mut search = CrashSearch {
            name: "search",
            inputs: &[b"R\x00\x01ab"[..].into()],
            focus: 0,
            budget: runs(3000, 1),
            stop_at_first: false,
        };
        let (found, stats) = search.run(&runner).unwrap();
        assert_eq!(stats.executions, 3000);
        let mut kinds = Vec::from_iter(found.iter().map(|found| found.crash.kind.to_string()));
        kinds.sort_unstable();
        assert_eq!(kinds, ["ABRT", "SEGV"]);
        for FoundCrash { crash, input } in &found {
            assert_eq!(runner.subject(input.to_vec()).unwrap().crash(), crash);
        }
        assert!(matches!(runner.subject(Vec::new()), Err(Error::NoCrash(_))));

        search.stop_at_first = true;
        let (first, stats) = search.run(&runner).unwrap();
        assert!(first.len() == 1 && stats.executions < 3000);
    }
}
