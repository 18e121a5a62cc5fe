//! Runs the old inputs on the new build, each with the settings that its crash needed.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::history::{History, InputRole};
use crate::base::digest::sha256;
use crate::base::pool::{Deadline, Pool};
use crate::base::sync::lock;
use crate::engine::exec::{Error, Executor, RunRequirements, Runner};
use crate::engine::probe::Probes;
use crate::failure::{Crash, Outcome};
use crate::triage::timeout::{MIN_TIMEOUT, SlowestRun, brief_timeout};

/// The shortest timeout of an analysed input, which may now run long past its old crash.
const MIN_ANALYSED_TIMEOUT: Duration = Duration::from_secs(5);
/// The accepted probability that a flaky crash is still there but shows in none of its repeats.
const MISS_CHANCE: f64 = 0.001;
const MAX_REPEATS: f64 = 10_000.0;
/// How many other crashing inputs are also run without probes, as time allows.
const MAX_PLAIN_RUNS: usize = 100;
/// How often an input that crashes without probes is run with them, to learn the crash's place.
const LOCATING_TRIES: usize = 50;

/// The inputs that are run with the same settings and file name.
pub struct Batch {
    pub runner: Runner,
    /// The inputs' indices in the history, ascending.
    pub inputs: Vec<usize>,
}

impl Batch {
    /// Sorts the history's inputs into batches, with runners derived from `program`.
    fn all(program: &Runner, history: &History, deadline: Deadline<'_>) -> Vec<Self> {
        let analyses = history.analyses.iter();
        let needs = Vec::from_iter(analyses.map(|analysis| analysis.needs(program.program())));
        let mut configs: Vec<(&RunRequirements, &Option<OsString>, Vec<usize>)> = Vec::new();
        for (index, input) in history.inputs.iter().enumerate() {
            let (needs, name) = (&needs[input.analysis], &input.name);
            let same = (configs.iter_mut()).find(|known| (known.0, known.1) == (needs, name));
            match same {
                Some((.., inputs)) => inputs.push(index),
                None => configs.push((needs, name, vec![index])),
            }
        }
        let batch = |(needs, name, inputs): (&RunRequirements, &Option<OsString>, Vec<usize>)| {
            let own = inputs.iter().map(|&index| &history.inputs[index]);
            // If an analysis has no recorded requirements, run its crashes to find their files.
            let unrecorded = own.filter(|input| !history.analyses[input.analysis].has_needs());
            let crashing = unrecorded.filter(|input| input.role.used_to_crash());
            let mut runner = program.with_requirements(needs, name.clone());
            runner.set_deadline(deadline.end(Duration::ZERO));
            let runner = runner.sharing_files_used_by(crashing.map(|input| &*input.bytes));
            Self { runner, inputs }
        };
        configs.into_iter().map(batch).collect()
    }
}

/// Returns how many passing runs in a row show that a crash with this probability is gone. The rate
/// was measured on few runs, so it is halved to be safe.
pub fn repeats(rate: f64) -> usize {
    let runs = MISS_CHANCE.ln() / (1.0 - rate.clamp(0.0, 1.0) / 2.0).ln();
    runs.abs().ceil().min(MAX_REPEATS) as usize
}

/// The coverage counters that any of several runs has set. Threads can add to it.
#[derive(Default)]
pub struct CounterUnion(Mutex<Vec<u8>>);

impl CounterUnion {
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

/// The results of the old inputs on the new build, and the runners that gave them.
pub struct FixReplay<'a> {
    pub history: &'a History,
    pub batches: Vec<Batch>,
    /// The outcome of each input, unless there was no time for it.
    pub outcomes: Vec<Option<Outcome>>,
    /// The inputs that timed out with less than their full time.
    pub cut_short: BTreeSet<usize>,
    /// The unreliable inputs that were not repeated often enough.
    pub unrepeated: BTreeSet<usize>,
    /// The indices of the analyses in which the new build was not seen to read its input.
    pub unread: BTreeSet<usize>,
    /// The coverage counters of each analysed input, by its index in the history.
    pub analysed: BTreeMap<usize, Vec<u8>>,
    /// The coverage of the inputs that used to pass, and still do.
    pub still_passing: CounterUnion,
    /// The coverage of all the inputs that pass.
    pub passing: CounterUnion,
    /// The times of the runs that did not time out.
    times: Vec<Duration>,
    /// The timeout that the slowest analysed input calls for.
    slow_timeout: Duration,
}

impl<'a> FixReplay<'a> {
    fn new(history: &'a History) -> Self {
        Self {
            history,
            batches: Vec::new(),
            outcomes: vec![None; history.inputs.len()],
            cut_short: BTreeSet::new(),
            unrepeated: BTreeSet::new(),
            unread: BTreeSet::new(),
            analysed: BTreeMap::new(),
            still_passing: CounterUnion::default(),
            passing: CounterUnion::default(),
            times: Vec::new(),
            slow_timeout: Duration::ZERO,
        }
    }

    pub fn run(base: &Runner, history: &'a History, deadline: Deadline<'_>) -> Result<Self, Error> {
        let mut batches = Batch::all(base, history, deadline.share(0.15));
        let (deadline, count) = (deadline.share(0.75), batches.len());
        let mut replay = Self::new(history);
        for (number, batch) in batches.iter_mut().enumerate() {
            replay.run_batch(batch, deadline.share(1.0 / (count - number) as f64))?;
        }
        Ok(Self { batches, ..replay })
    }

    /// Returns the runner of the batch that holds an input.
    pub fn runner(&self, input: usize) -> &Runner {
        let holds = |batch: &&Batch| batch.inputs.binary_search(&input).is_ok();
        &(self.batches.iter().find(holds).unwrap_or(&self.batches[0])).runner
    }

    pub fn set_deadline(&mut self, deadline: Deadline<'_>) {
        let end = deadline.end(Duration::ZERO);
        (self.batches.iter_mut()).for_each(|batch| batch.runner.set_deadline(end));
    }

    pub fn passes(&self, input: usize) -> bool {
        matches!(self.outcomes[input], Some(Outcome::Pass(_)))
    }

    /// Returns whether an input's run was killed from outside, and so shows nothing.
    pub fn is_lost(&self, input: usize) -> bool {
        self.outcomes[input] == Some(Outcome::Lost)
    }

    pub fn median_time(&self) -> Duration {
        let mut times = self.times.clone();
        times.sort_unstable();
        times.get(times.len() / 2).copied().unwrap_or_default()
    }

    fn run_batch(&mut self, batch: &mut Batch, deadline: Deadline<'_>) -> Result<(), Error> {
        let Batch { runner, inputs } = batch;
        let history = self.history;
        let role = |index: &usize| history.inputs[*index].role;
        let is_seed = |index: &&usize| role(index) == InputRole::Analysed;
        for &seed in inputs.iter().filter(is_seed) {
            runner.set_deadline(deadline.share(0.4).end(MIN_TIMEOUT));
            self.run_analysed(runner, seed, inputs)?;
        }
        runner.set_deadline(deadline.end(Duration::ZERO));
        let has_ended = |&index: &usize| {
            self.outcomes[index].is_none() || self.passes(index) || self.has_crashed(index)
        };
        let ended = inputs.iter().copied().filter(has_ended);
        let (mut crashing, mut passing): (Vec<usize>, Vec<usize>) =
            ended.partition(|index| role(index).used_to_crash());
        crashing.sort_by_key(role);
        // Witnesses (see `LineInfo::witnesses`) go first, in case time runs out.
        let witnesses = witnesses(history);
        let is_witness = |index: usize| witnesses.contains(&*sha256(&history.inputs[index].bytes));
        passing.sort_by_cached_key(|&index| !is_witness(index));

        let runner = &*runner;
        self.run_probed(runner, &crashing, false, deadline.share(0.7))?;
        self.repeat(runner, &crashing, deadline)?;
        self.run_probed(runner, &passing, false, deadline.share(0.7))?;
        let mut slow = [crashing, passing].concat();
        slow.retain(|&index| self.cut_short.contains(&index) || self.is_lost(index));
        self.run_probed(runner, &slow, true, deadline)
    }

    /// Runs an analysed input without probes, and checks that the program reads it.
    fn run_analysed(&mut self, runner: &Runner, seed: usize, batch: &[usize]) -> Result<(), Error> {
        let inputs = &self.history.inputs;
        let limit = runner.generous_timeout().max(MIN_ANALYSED_TIMEOUT);
        let check = |index: usize| runner.run_checking_input_is_read(&inputs[index].bytes, limit);
        let (run, mut is_read) = check(seed)?;
        if let Outcome::Pass(_) = run.outcome {
            self.slow_timeout = self.slow_timeout.max(10 * run.elapsed);
            // A repair may reject a file for its size alone, so a few passing inputs are tried too.
            let passing = (batch.iter()).filter(|&&index| !inputs[index].role.used_to_crash());
            for &index in passing.take(3) {
                is_read = is_read || check(index)?.1;
            }
            (self.unread).extend((!is_read).then_some(inputs[seed].analysis));
        }
        self.outcomes[seed] = Some(run.outcome);
        Ok(())
    }

    /// Runs inputs under the probes. A first try has a brief timeout, so that hangs leave time for
    /// the others. Retries have the full timeout, and stop once one input has used that up.
    fn run_probed(
        &mut self,
        runner: &Runner,
        indices: &[usize],
        is_retry: bool,
        deadline: Deadline<'_>,
    ) -> Result<(), Error> {
        let given = runner.options().timeout;
        let full = given.unwrap_or(runner.generous_timeout().max(self.slow_timeout));
        let (slowest, has_hung) = (SlowestRun::default(), AtomicBool::new(false));
        let run = |&index: &usize, executor: &mut Executor<'_>| {
            let input = &self.history.inputs[index];
            if is_retry && has_hung.load(Relaxed) {
                return Ok((Outcome::Timeout, false, Duration::ZERO, None));
            }
            let is_analysed = input.role == InputRole::Analysed;
            let limit = match is_retry || given.is_some() || is_analysed {
                true => full,
                false => brief_timeout(slowest.time(), full),
            };
            executor.set_timeout(limit);
            let (outcome, took) = (slowest.run(executor, &input.bytes)?, executor.elapsed());
            let is_cut_short = outcome == Outcome::Timeout && (limit < full || took < full);
            has_hung.fetch_or(outcome == Outcome::Timeout && !is_cut_short, Relaxed);
            if let Outcome::Pass(_) = outcome {
                self.passing.add(executor.counters());
                if !input.role.used_to_crash() {
                    self.still_passing.add(executor.counters());
                }
            }
            let counters = is_analysed.then(|| executor.counters().to_vec());
            Ok((outcome, is_cut_short, took, counters))
        };
        let pool = || Pool::new("Replaying", indices, deadline);
        let mut runs = pool().on_executors(runner, &Probes::Path, run)?;
        if runner.sample().take_unreliable_since().is_some() {
            // A snapshot gave a wrong result, so only the fork server's runs count.
            runs = pool().on_executors(runner, &Probes::Path, run)?;
        }
        for (&index, (outcome, is_cut_short, took, counters)) in runs {
            (self.analysed).extend(counters.map(|counters| (index, counters)));
            (self.times).extend((outcome != Outcome::Timeout).then_some(took));
            match is_cut_short {
                true => self.cut_short.insert(index),
                false => self.cut_short.remove(&index),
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

    /// Reruns in fresh processes the crashing inputs that now pass, since a crash may depend on
    /// chance or on the memory layout. Those known to be unreliable must have all their repeats.
    fn repeat(
        &mut self,
        runner: &Runner,
        crashing: &[usize],
        deadline: Deadline<'_>,
    ) -> Result<(), Error> {
        let inputs = &self.history.inputs;
        let passing = crashing.iter().filter(|&&index| self.passes(index));
        let (unreliable, reliable): (Vec<usize>, Vec<usize>) =
            passing.partition(|&&index| inputs[index].rate < 1.0);
        for index in unreliable {
            let tries = vec![index; repeats(inputs[index].rate)];
            if !self.run_plain(runner, &tries, deadline.share(0.8))? {
                self.unrepeated.insert(index);
            }
        }
        let seeds = (reliable.iter()).filter(|&&index| inputs[index].role == InputRole::Analysed);
        let mut tries = seeds.copied().collect::<Vec<_>>().repeat(repeats(1.0));
        let step = reliable.len().div_ceil(MAX_PLAIN_RUNS).max(1);
        tries.extend(reliable.iter().step_by(step));
        self.run_plain(runner, &tries, deadline.share(0.15))?;
        Ok(())
    }

    /// Runs each of `tries` without probes. Returns whether all were run, or one crashed.
    fn run_plain(
        &mut self,
        runner: &Runner,
        tries: &[usize],
        deadline: Deadline<'_>,
    ) -> Result<bool, Error> {
        let has_crashed = AtomicBool::new(false);
        let limit = runner.generous_timeout().max(self.slow_timeout);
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
        let passes = (runs.iter()).filter(|(_, outcome)| matches!(outcome, Some(Outcome::Pass(_))));
        // A sanitizer fails to start in some ASLR layouts, so it is enough that most runs pass.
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

/// Returns the crash of `input` under the probes, which know its place.
fn locate(runner: &Runner, input: &[u8], deadline: Deadline<'_>) -> Result<Option<Crash>, Error> {
    let mut executor = runner.sample().executor(&Probes::Path)?;
    for _ in (0..LOCATING_TRIES).take_while(|_| !deadline.has_passed()) {
        if let Outcome::Crash(crash) = executor.run(input)? {
            return Ok(Some(crash));
        }
    }
    Ok(None)
}

/// Returns the SHA-256 of each input that a coverage record names as having reached some line.
fn witnesses(history: &History) -> HashSet<&str> {
    let mut all = HashSet::new();
    for record in history.records() {
        let lines = record.functions.iter().flat_map(|function| &function.lines);
        let indices = lines.flat_map(|line| &line.witnesses);
        let hashes = indices.filter_map(|&index| record.inputs.get(index as usize));
        all.extend(hashes.map(String::as_str));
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

    #[test]
    fn the_lost_run_of_any_old_input_is_missing_evidence() {
        let mut history = History::default();
        history.inputs.push(super::super::history::OldInput {
            path: "other".into(),
            bytes: Vec::new().into(),
            role: InputRole::Crashing,
            analysis: 0,
            name: None,
            rate: 1.0,
        });
        let mut replay = FixReplay::new(&history);
        replay.outcomes[0] = Some(Outcome::Lost);
        let missing = super::super::evidence::missing_runs(&replay);
        assert!(missing.concat().contains("killed from outside"));
    }
}
