//! Running the old inputs on the new build, each in the way that its crash needed.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::history::{History, InputRole};
use crate::base::digest::sha256;
use crate::base::pool::{Deadline, Pool};
use crate::base::sync::lock;
use crate::engine::exec::{Error, Executor, RunRequirements, Runner};
use crate::engine::probe::Probes;
use crate::failure::{Crash, Outcome};

/// A first try has ten times as long as the slowest run so far, and at least this long.
const SHORTEST_LIMIT: Duration = Duration::from_millis(100);
/// An analysed input may now go on long after the place where it used to crash.
const ANALYSED_LIMIT: Duration = Duration::from_secs(5);
/// The accepted chance that an unreliable crash is still there and shows in none of its repeats.
const MISS: f64 = 0.001;
const MOST_REPEATS: f64 = 10_000.0;
/// How many more crashing inputs are given to the untouched program, as time allows.
const MOST_UNTOUCHED: usize = 100;
/// How often an input that crashes the untouched program is given to the probes, to learn where.
const LOCATING_TRIES: usize = 50;

/// Inputs that are run in one way.
pub struct Batch {
    pub runner: Runner,
    /// Indices into the history's inputs.
    pub inputs: Vec<usize>,
}

impl Batch {
    /// One for each way in which the history's inputs are run.
    pub fn all(program: &Runner, history: &History, deadline: Deadline) -> Vec<Self> {
        let analyses = history.analyses.iter();
        let needs: Vec<RunRequirements> = analyses
            .map(|analysis| analysis.needs(program.program()))
            .collect();
        let mut ways: Vec<(&RunRequirements, &Option<OsString>, Vec<usize>)> = Vec::new();
        for (index, input) in history.inputs.iter().enumerate() {
            let (needs, name) = (&needs[input.analysis], &input.name);
            match ways.iter_mut().find(|way| way.0 == needs && way.1 == name) {
                Some((.., inputs)) => inputs.push(index),
                None => ways.push((needs, name, vec![index])),
            }
        }
        let batch = |(needs, name, inputs): (&RunRequirements, &Option<OsString>, Vec<usize>)| {
            let own = inputs.iter().map(|&index| &history.inputs[index]);
            let unrecorded = own.filter(|input| !history.analyses[input.analysis].has_needs());
            let crashing = unrecorded.filter(|input| input.role.used_to_crash());
            let mut runner = program.with_requirements(needs, name.clone());
            runner.set_deadline(deadline.end(Duration::ZERO));
            let runner = runner.sharing_files_used_by(crashing.map(|input| &*input.bytes));
            Self { runner, inputs }
        };
        ways.into_iter().map(batch).collect()
    }

    pub fn of(batches: &[Self], input: usize) -> &Self {
        let holds = |batch: &&Self| batch.inputs.binary_search(&input).is_ok();
        batches.iter().find(holds).unwrap_or(&batches[0])
    }
}

/// So many runs of an input that crashed at this rate show that it no longer does.
/// The rate was measured on few runs, and is halved to allow for that.
pub fn repeats(rate: f64) -> usize {
    let runs = MISS.ln() / (1.0 - rate.clamp(0.0, 1.0) / 2.0).ln();
    runs.abs().ceil().min(MOST_REPEATS) as usize
}

/// The counters that any of some runs has set.
#[derive(Default)]
pub struct Union(Mutex<Vec<u8>>);

impl Union {
    pub fn add(&self, counters: &[u8]) {
        let mut all = lock(&self.0);
        let length = all.len().max(counters.len());
        all.resize(length, 0);
        let chunks = all.chunks_mut(64).zip(counters.chunks(64));
        for (all, own) in chunks.filter(|(all, own)| *own != [0; 64] && all != own) {
            all.iter_mut().zip(own).for_each(|(all, own)| *all |= own);
        }
    }

    pub fn counters(&self) -> Vec<u8> {
        lock(&self.0).clone()
    }
}

/// What the old inputs do now.
pub struct Replay<'a> {
    history: &'a History,
    /// For each input, unless there was no time for it.
    pub outcomes: Vec<Option<Outcome>>,
    /// The inputs that timed out with less than their full time.
    pub hurried: BTreeSet<usize>,
    /// The unreliable inputs that were not repeated often enough.
    pub unrepeated: BTreeSet<usize>,
    /// The analyses whose program was not seen to read its input.
    pub unread: BTreeSet<usize>,
    /// The counters of each analysed input.
    pub analysed: BTreeMap<usize, Vec<u8>>,
    /// Those of the inputs that used to pass, and still do.
    pub still_passing: Union,
    /// Those of all the inputs that pass.
    pub passing: Union,
    /// The times of the runs that ended.
    times: Vec<Duration>,
    /// The limit that the slowest analysed input calls for.
    patience: Duration,
}

impl<'a> Replay<'a> {
    pub fn run(
        batches: &mut [Batch],
        history: &'a History,
        deadline: Deadline,
    ) -> Result<Self, Error> {
        let mut replay = Self {
            history,
            outcomes: vec![None; history.inputs.len()],
            hurried: BTreeSet::new(),
            unrepeated: BTreeSet::new(),
            unread: BTreeSet::new(),
            analysed: BTreeMap::new(),
            still_passing: Union::default(),
            passing: Union::default(),
            times: Vec::new(),
            patience: Duration::ZERO,
        };
        let count = batches.len();
        for (number, batch) in batches.iter_mut().enumerate() {
            replay.run_batch(batch, deadline.share(1.0 / (count - number) as f64))?;
        }
        Ok(replay)
    }

    /// The middle time of a run.
    pub fn pace(&self) -> Duration {
        let mut times = self.times.clone();
        times.sort_unstable();
        times.get(times.len() / 2).copied().unwrap_or_default()
    }

    fn run_batch(&mut self, batch: &mut Batch, deadline: Deadline) -> Result<(), Error> {
        let Batch { runner, inputs } = batch;
        let history = self.history;
        let role = |index: &usize| history.inputs[*index].role;
        for &seed in inputs
            .iter()
            .filter(|index| role(index) == InputRole::Analysed)
        {
            runner.set_deadline(deadline.share(0.4).end(SHORTEST_LIMIT));
            self.run_analysed(runner, seed, inputs)?;
        }
        runner.set_deadline(deadline.end(Duration::ZERO));
        let has_ended = |index: &usize| {
            !matches!(
                self.outcomes[*index],
                Some(Outcome::Timeout | Outcome::OutOfMemory | Outcome::Lost)
            )
        };
        let (mut crashing, mut passing): (Vec<usize>, Vec<usize>) =
            (inputs.iter().copied().filter(has_ended))
                .partition(|index| role(index).used_to_crash());
        crashing.sort_by_key(role);
        let witnesses = witnesses(history);
        passing.sort_by_cached_key(|&index| {
            !witnesses.contains(&*sha256(&history.inputs[index].bytes))
        });

        let runner = &*runner;
        self.run_probed(runner, &crashing, false, deadline.share(0.7))?;
        self.repeat(runner, &crashing, deadline)?;
        self.run_probed(runner, &passing, false, deadline.share(0.7))?;
        let slow = [crashing, passing].concat().into_iter();
        let slow: Vec<usize> = slow.filter(|index| self.hurried.contains(index)).collect();
        self.run_probed(runner, &slow, true, deadline)
    }

    /// Gives an analysed input to the untouched program.
    fn run_analysed(&mut self, runner: &Runner, seed: usize, batch: &[usize]) -> Result<(), Error> {
        let (inputs, limit) = (
            &self.history.inputs,
            runner.generous_timeout().max(ANALYSED_LIMIT),
        );
        let (run, mut is_read) = runner.run_checking_input_is_read(&inputs[seed].bytes, limit)?;
        if let Outcome::Pass(_) = run.outcome {
            self.patience = self.patience.max(10 * run.elapsed);
            // A repair may turn a file away for its size alone.
            let passing = batch
                .iter()
                .filter(|&&index| !inputs[index].role.used_to_crash());
            for &index in passing.take(3) {
                is_read = is_read
                    || runner
                        .run_checking_input_is_read(&inputs[index].bytes, limit)?
                        .1;
            }
            self.unread
                .extend((!is_read).then_some(inputs[seed].analysis));
        }
        self.outcomes[seed] = Some(run.outcome);
        Ok(())
    }

    /// Runs inputs under the probes. A first try is brief, so that those that hang leave time for
    /// the others. Patient tries end once one has shown that such inputs do hang.
    fn run_probed(
        &mut self,
        runner: &Runner,
        which: &[usize],
        is_patient: bool,
        deadline: Deadline,
    ) -> Result<(), Error> {
        let given = runner.options().timeout;
        let full = given.unwrap_or(runner.generous_timeout().max(self.patience));
        let (slowest_micros, has_hung) = (AtomicU64::new(0), AtomicBool::new(false));
        let run = |&index: &usize, executor: &mut Executor<'_>| {
            let input = &self.history.inputs[index];
            if is_patient && has_hung.load(Relaxed) {
                return Ok((Outcome::Timeout, false, Duration::ZERO, None));
            }
            let limit = match Duration::from_micros(slowest_micros.load(Relaxed)) {
                _ if is_patient || given.is_some() || input.role == InputRole::Analysed => full,
                Duration::ZERO => full,
                slowest => (10 * slowest).max(SHORTEST_LIMIT).min(full),
            };
            executor.set_timeout(limit);
            let (outcome, took) = (executor.run(&input.bytes)?, executor.elapsed());
            let is_hurried = outcome == Outcome::Timeout && (limit < full || took < full);
            match outcome {
                Outcome::Timeout => drop(has_hung.fetch_or(!is_hurried, Relaxed)),
                _ => drop(slowest_micros.fetch_max(took.as_micros() as u64, Relaxed)),
            }
            if let Outcome::Pass(_) = outcome {
                self.passing.add(executor.counters());
                if !input.role.used_to_crash() {
                    self.still_passing.add(executor.counters());
                }
            }
            let counters =
                (input.role == InputRole::Analysed).then(|| executor.counters().to_vec());
            Ok((outcome, is_hurried, took, counters))
        };
        let pool = || Pool::new("Replaying", which, deadline);
        let mut runs = pool().on_executors(runner, &Probes::Path, run)?;
        if runner.take_unreliable_since().is_some() {
            // Snapshots have been caught out, so only the fork server's runs count.
            runs = pool().on_executors(runner, &Probes::Path, run)?;
        }
        for (&index, (outcome, is_hurried, took, counters)) in runs {
            self.analysed
                .extend(counters.map(|counters| (index, counters)));
            self.times
                .extend((outcome != Outcome::Timeout).then_some(took));
            match is_hurried {
                true => self.hurried.insert(index),
                false => self.hurried.remove(&index),
            };
            if matches!(outcome, Outcome::Crash(_)) || !self.has_crashed(index) {
                self.outcomes[index] = Some(outcome);
            }
        }
        Ok(())
    }

    fn has_crashed(&self, index: usize) -> bool {
        matches!(self.outcomes[index], Some(Outcome::Crash(_)))
    }

    /// Gives crashing inputs that now pass to fresh processes, since a crash may depend on chance
    /// or on where things lie in memory. Those known to be unreliable must have all their repeats.
    fn repeat(
        &mut self,
        runner: &Runner,
        crashing: &[usize],
        deadline: Deadline,
    ) -> Result<(), Error> {
        let inputs = &self.history.inputs;
        let passes = |index: &usize| matches!(self.outcomes[*index], Some(Outcome::Pass(_)));
        let (unreliable, reliable): (Vec<usize>, Vec<usize>) =
            (crashing.iter().copied().filter(passes)).partition(|&index| inputs[index].rate < 1.0);
        for index in unreliable {
            let tries = vec![index; repeats(inputs[index].rate)];
            if !self.run_untouched(runner, &tries, deadline.share(0.8))? {
                self.unrepeated.insert(index);
            }
        }
        let seeds = reliable
            .iter()
            .filter(|&&index| inputs[index].role == InputRole::Analysed);
        let mut tries = seeds.copied().collect::<Vec<_>>().repeat(repeats(1.0));
        tries.extend(
            reliable
                .iter()
                .step_by(reliable.len().div_ceil(MOST_UNTOUCHED).max(1)),
        );
        self.run_untouched(runner, &tries, deadline.share(0.15))
            .map(drop)
    }

    /// Says whether all of `tries` were made, or one crashed.
    fn run_untouched(
        &mut self,
        runner: &Runner,
        tries: &[usize],
        deadline: Deadline,
    ) -> Result<bool, Error> {
        let has_crashed = AtomicBool::new(false);
        let limit = runner.generous_timeout().max(self.patience);
        let run = |&index: &usize| {
            if has_crashed.load(Relaxed) {
                return Ok(None);
            }
            let outcome = runner.run_again(&self.history.inputs[index].bytes, limit)?;
            has_crashed.fetch_or(matches!(outcome, Some(Outcome::Crash(_))), Relaxed);
            Ok::<_, Error>(outcome)
        };
        let runs =
            Pool::new("Repeating", tries, deadline).on_threads(runner.options().jobs, run)?;
        let passes = runs
            .iter()
            .filter(|(_, outcome)| matches!(outcome, Some(Outcome::Pass(_))));
        // A sanitizer fails to start in some layouts, for which the number of repeats leaves room.
        let is_complete = runs.len() == tries.len() && 2 * passes.count() > tries.len()
            || has_crashed.into_inner();
        for (&index, outcome) in runs {
            if let Some(Outcome::Crash(crash)) = outcome {
                let located = locate(runner, &self.history.inputs[index].bytes, deadline)?;
                self.outcomes[index] = Some(Outcome::Crash(located.unwrap_or(crash)));
            }
        }
        Ok(is_complete)
    }
}

/// The crash of `input` under the probes, which know its place.
fn locate(runner: &Runner, input: &[u8], deadline: Deadline) -> Result<Option<Crash>, Error> {
    let mut executor = runner.sample().executor(&Probes::Path)?;
    for _ in (0..LOCATING_TRIES).take_while(|_| !deadline.has_passed()) {
        if let Outcome::Crash(crash) = executor.run(input)? {
            return Ok(Some(crash));
        }
    }
    Ok(None)
}

/// The SHA-256 of each input by which a record knows that a line used to be reached.
fn witnesses(history: &History) -> HashSet<&str> {
    let mut all = HashSet::new();
    for record in history
        .analyses
        .iter()
        .filter_map(|analysis| analysis.record())
    {
        let lines = record.functions.iter().flat_map(|function| &function.lines);
        let indices = lines.flat_map(|line| &line.witnesses);
        all.extend(
            indices.filter_map(|&index| record.inputs.get(index as usize).map(String::as_str)),
        );
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rarer_crash_is_repeated_more_often() {
        // 0.5^10 and 0.95^135 are the first powers below one in a thousand.
        assert_eq!([1.0, 0.1, 0.0].map(repeats), [10, 135, 10_000]);
    }
}
