//! Checking a repair: the old inputs again, new ones made from them, and the evidence that the
//! fault would still have shown.

pub mod before;
mod changes;
mod detector;
mod evidence;
pub mod history;
mod matching;
mod outline;
mod reach;
pub mod record;
mod replay;
mod source;
mod surroundings;

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

pub use self::changes::Change;
use self::changes::Changes;
use self::evidence::{Comparison, Observations};
use self::history::{History, Original, Role};
use self::outline::{Outline, edges_of};
use self::replay::{Batch, Replay, repeats};
use super::Error;
use crate::augment::search::Search;
use crate::augment::{Budget, Stats};
use crate::exec::{Crash, Outcome, Runner};
use crate::pool::Deadline;
use crate::probe::Probes;

/// Of each label, so that rerunning a large corpus leaves time for new inputs.
const MOST_STARTS: usize = 300;

pub struct Request<'a> {
    /// The new build.
    pub runner: &'a Runner,
    pub arguments: &'a [OsString],
    pub history: &'a History,
    /// The old build, and for each analysis whether that crashes as it is run here.
    pub before: Option<(&'a Runner, Vec<bool>)>,
    /// Its time covers the whole check.
    pub budget: Budget,
}

/// Old inputs, as indices into the history's, that crash alike.
pub struct Crashing {
    pub crash: Crash,
    pub inputs: Vec<usize>,
    pub is_analysed: bool,
}

/// A new input that crashes as no old one does.
pub struct NewCrash {
    pub crash: Crash,
    pub input: Arc<[u8]>,
    pub is_analysed: bool,
    /// Whether the old build passes it, if that is known.
    pub passed_before: Option<bool>,
}

#[derive(Default)]
pub struct Check {
    pub still_crashing: Vec<Crashing>,
    /// Of inputs that used to pass.
    pub regressions: Vec<Crashing>,
    pub found: Vec<NewCrash>,
    /// Inputs that now run out of time or memory.
    pub unfinished: Vec<usize>,
    /// The evidence that is missing, each piece with the next step.
    pub missing: Vec<String>,
    pub changes: Changes,
    pub replayed: usize,
    pub search: Stats,
}

impl Check {
    pub fn run(request: &Request<'_>) -> Result<Self, Error> {
        let Request {
            runner, history, ..
        } = *request;
        let deadline = Deadline::after(request.budget.time);
        let mut batches = Batch::all(runner, history, deadline.share(0.15));
        let mut replay = Replay::run(&mut batches, history, deadline.share(0.75))?;
        (batches.iter_mut()).for_each(|batch| batch.runner.end_by(deadline.end(Duration::ZERO)));

        let edges = edges_of(runner.sample());
        let taken = |seed: usize| Some(edges.taken(replay.analysed.get(&seed)?));
        let seeds = history
            .analyses
            .iter()
            .filter_map(|analysis| taken(analysis.seed));
        let all: BTreeSet<u32> = seeds
            .flatten()
            .chain(edges.taken(&replay.passing.counters()))
            .collect();
        let outline = Outline::new(
            runner.program(),
            &edges,
            &all,
            &functions_named(history),
            true,
        );
        let comparisons: Vec<Comparison> = (history.analyses.iter())
            .map(|analysis| Comparison::new(analysis, &outline, taken(analysis.seed)))
            .collect();
        let symbols = outline.symbols();
        let is_analysed = |crash: &Crash, input: Option<usize>| {
            let crash = Original::of(crash, runner.program());
            let input = input.map(|index| &history.inputs[index]);
            let own = input
                .filter(|input| input.role.used_to_crash())
                .map(|input| input.analysis);
            (comparisons.iter().enumerate())
                .any(|(number, one)| one.is_analysed(&crash, own == Some(number)))
        };

        for analysis in &history.analyses {
            let seed = analysis.seed;
            if matches!(replay.outcomes[seed], Some(Outcome::Pass(_))) && !deadline.has_passed() {
                let masked = masked_crash(&batches, history, seed, deadline.share(0.1));
                if let Some(crash) = masked.filter(|crash| is_analysed(crash, None)) {
                    replay.outcomes[seed] = Some(Outcome::Crash(crash));
                }
            }
        }
        let mut check = Self {
            changes: Changes::find(&batches, history, &replay, deadline.share(0.3))?,
            ..Self::default()
        };
        check.sort_out(history, &replay, is_analysed);
        let share = if check.changes.all.is_empty() {
            0.97
        } else {
            0.85
        };
        check.explore(request, &mut batches, &replay, deadline.share(share))?;
        (check.found.iter_mut())
            .for_each(|found| found.is_analysed = is_analysed(&found.crash, None));
        (batches.iter_mut()).for_each(|batch| batch.runner.end_by(deadline.end(Duration::ZERO)));
        check
            .changes
            .drop_unsteady(&batches, history, deadline.share(0.7))?;

        let seen = Observations {
            replayed: outline.masks(edges.taken(&replay.still_passing.counters())),
            passing: outline.masks(edges.taken(&replay.passing.counters())),
            changes: &check.changes.all,
            replay: &replay,
            symbols: &symbols,
            history,
        };
        let mut missing = Vec::new();
        for (number, comparison) in comparisons.iter().enumerate() {
            let own = request.missing_around(number, &batches, &replay);
            missing.extend(if own.is_empty() {
                comparison.doubts(&seen)
            } else {
                own
            });
        }
        missing.extend(missing_runs(history, &replay));
        let mut listed = HashSet::new();
        missing.retain(|reason| listed.insert(reason.clone()));
        check.missing = missing;
        Ok(check)
    }

    /// Lists the old inputs by how they end now.
    fn sort_out(
        &mut self,
        history: &History,
        replay: &Replay<'_>,
        is_analysed: impl Fn(&Crash, Option<usize>) -> bool,
    ) {
        let mut order: Vec<usize> = (0..history.inputs.len()).collect();
        order.retain(|&index| history.inputs[index].role != Role::Neighbour);
        order.sort_by_key(|&index| history.inputs[index].role);
        for index in order {
            self.replayed += usize::from(replay.outcomes[index].is_some());
            match &replay.outcomes[index] {
                None | Some(Outcome::Pass(_)) => {}
                Some(Outcome::Timeout | Outcome::OutOfMemory) => self.unfinished.push(index),
                Some(Outcome::Crash(crash)) => {
                    let list = match history.inputs[index].role.used_to_crash() {
                        true => &mut self.still_crashing,
                        false => &mut self.regressions,
                    };
                    let known = list.iter().position(|known| known.crash.same_bug(crash));
                    if known.is_none() {
                        list.push(Crashing {
                            crash: crash.clone(),
                            inputs: Vec::new(),
                            is_analysed: false,
                        });
                    }
                    let last = list.len() - 1;
                    let alike = &mut list[known.unwrap_or(last)];
                    alike.inputs.push(index);
                    let is_first = known.is_none() || history.inputs[index].role == Role::Analysed;
                    alike.is_analysed |= is_first && is_analysed(crash, Some(index));
                }
            }
        }
    }

    /// Searches for new crashes from the inputs of each batch.
    fn explore(
        &mut self,
        request: &Request<'_>,
        batches: &mut [Batch],
        replay: &Replay<'_>,
        deadline: Deadline,
    ) -> Result<(), Error> {
        let (inputs, pace, count) = (&request.history.inputs, replay.pace(), batches.len());
        for (
            number,
            Batch {
                runner,
                inputs: own,
            },
        ) in batches.iter_mut().enumerate()
        {
            let deadline = deadline.share(1.0 / (count - number) as f64);
            runner.end_by(deadline.end(Duration::ZERO));
            // A crash that is found at the last moment has yet to be confirmed.
            let searching = deadline.less(2 * pace).share(0.98);
            if searching.has_passed() {
                continue;
            }
            let ending = own.iter().filter(|index| !self.unfinished.contains(index));
            let (mut crashing, passing): (Vec<_>, Vec<_>) =
                (ending.map(|&index| &inputs[index])).partition(|input| input.role.used_to_crash());
            let most = affordable_starts(searching, pace, runner.options().jobs);
            crashing.sort_by_key(|input| input.role);
            crashing.truncate(most);
            let spread = passing.iter().step_by(passing.len().div_ceil(most).max(1));
            let starts: Vec<_> = crashing
                .iter()
                .chain(spread)
                .map(|input| input.bytes.clone())
                .collect();
            let search = Search {
                name: "Exploring",
                inputs: &starts,
                focus: crashing.len(),
                budget: Budget {
                    time: searching.left(),
                    executions: (request.budget.executions).map(|all| all.div_ceil(count as u64)),
                    ..request.budget
                },
                stop_at_first: false,
            };
            let rate = crashing.iter().map(|input| input.rate).fold(1.0, f64::min);
            let confirmations = (rate < 1.0).then(|| repeats(rate) as u32);
            let (found, stats) = search.watched(runner, confirmations, &|counters| {
                replay.passing.add(counters)
            })?;
            self.search.executions += stats.executions;
            self.search.seconds += stats.seconds;
            for found in found {
                let old = self
                    .still_crashing
                    .iter()
                    .chain(&self.regressions)
                    .map(|known| &known.crash);
                let mut known = old.chain(self.found.iter().map(|known| &known.crash));
                if !known.any(|known| known.same_bug(&found.crash)) {
                    self.found.push(NewCrash {
                        passed_before: request.passed_before(own[0], &found.input),
                        is_analysed: false,
                        crash: found.crash,
                        input: found.input,
                    });
                }
            }
        }
        Ok(())
    }
}

impl Request<'_> {
    /// What is missing for one analysis, before its code is looked at.
    fn missing_around(&self, number: usize, batches: &[Batch], replay: &Replay<'_>) -> Vec<String> {
        let analysis = &self.history.analyses[number];
        let runner = &Batch::of(batches, analysis.seed).runner;
        let old_crashes = self.before.as_ref().map(|(_, crashes)| crashes[number]);
        let mut missing = Vec::new();
        if replay.unread.contains(&number) {
            missing.push(
                "the program does not read its input; write @@ where it takes the file's name, and \
                 check its other arguments and the files that it needs"
                    .to_owned(),
            );
        }
        // An old build that crashes here proves that nothing around it is missing.
        if old_crashes != Some(true) {
            missing.extend(surroundings::differences(analysis, runner, self.arguments));
        }
        if old_crashes == Some(false) {
            missing.push(
                "the program given to --before does not crash either, as it is run here; check \
                 that it is the old build, and the arguments and variables"
                    .to_owned(),
            );
        }
        if surroundings::is_unchanged(analysis, runner.program()) {
            missing.push(
                "this is the very program that was analysed; rebuild it with the repair".to_owned(),
            );
        }
        missing
    }

    /// Whether the old build passes `input`, run as the old input `like` is.
    fn passed_before(&self, like: usize, input: &[u8]) -> Option<bool> {
        let (old, like) = (self.before.as_ref()?.0, &self.history.inputs[like]);
        let needs = self.history.analyses[like.analysis].needs(old.program());
        let old = old.meeting(&needs, like.name.clone());
        match old.run_again(input, old.patient_timeout()).ok()?? {
            Outcome::Pass(_) => Some(true),
            Outcome::Crash(_) => Some(false),
            Outcome::Timeout | Outcome::OutOfMemory => None,
        }
    }
}

/// The crash that an analysed input has once nothing is allowed to hide it. This run is confined
/// whatever the user asked for, so it may be one that this machine cannot make.
fn masked_crash(
    batches: &[Batch],
    history: &History,
    seed: usize,
    deadline: Deadline,
) -> Option<Crash> {
    let record = history.analyses[history.inputs[seed].analysis].record();
    let needed = record.map_or(&[][..], |record| &record.variables);
    let mut runner = Batch::of(batches, seed).runner.unmasking(needed);
    runner.end_by(deadline.end(Duration::ZERO));
    let mut executor = runner.sample().executor(&Probes::Path).ok()?;
    match executor.run(&history.inputs[seed].bytes).ok()? {
        Outcome::Crash(crash) => Some(crash),
        _ => None,
    }
}

/// The runs that a verdict needs, and that were not made or did not end.
fn missing_runs(history: &History, replay: &Replay<'_>) -> Vec<String> {
    let inputs = || history.inputs.iter().zip(&replay.outcomes);
    let analysed_ends = |ending: Outcome| {
        inputs().any(|(input, outcome)| {
            input.role == Role::Analysed && outcome.as_ref() == Some(&ending)
        })
    };
    let is_untried =
        inputs().any(|(input, outcome)| input.role.used_to_crash() && outcome.is_none());
    let is_untraced = history.analyses.iter().any(|analysis| {
        let seed = analysis.seed;
        matches!(replay.outcomes[seed], Some(Outcome::Pass(_)))
            && !replay.analysed.contains_key(&seed)
    });
    let is_hurried =
        (replay.hurried.iter()).any(|&index| history.inputs[index].role != Role::Neighbour);
    let reasons = [
        (
            analysed_ends(Outcome::Timeout),
            "an analysed input that used to crash ran out of time, and may crash later or hang; if \
             it is only slow, raise --time and --timeout",
        ),
        (
            analysed_ends(Outcome::OutOfMemory),
            "an analysed input that used to crash ran out of memory, and may crash later; if it \
             needs so much, raise --memory-limit",
        ),
        (
            is_untried || is_untraced,
            "there was no time to replay every input that used to crash; raise --time",
        ),
        (
            is_hurried,
            "there was no time to see whether the slowest inputs end; raise --time",
        ),
        (
            !replay.unrepeated.is_empty(),
            "the crash came only in some runs, and there was no time to repeat its input often \
             enough; raise --time",
        ),
    ];
    let holding = reasons.into_iter().filter(|(holds, _)| *holds);
    holding.map(|(_, reason)| reason.to_owned()).collect()
}

/// The functions that the old build is known to have run.
fn functions_named(history: &History) -> HashSet<&str> {
    let mut names = HashSet::new();
    for analysis in &history.analyses {
        let recorded = analysis
            .record()
            .into_iter()
            .flat_map(|record| &record.functions);
        names.extend(recorded.map(|function| &*function.name));
        let frames = analysis.originals().flat_map(|original| &original.stack);
        names.extend(frames.map(|frame| &*frame.function));
    }
    names
}

/// So many inputs of each label can be run again and leave most of the time to new ones.
fn affordable_starts(deadline: Deadline, pace: Duration, jobs: usize) -> usize {
    let runs = |left: Duration| left.div_duration_f64(pace) * jobs as f64;
    let starts = deadline.left().map(|left| (runs(left) / 8.0) as usize);
    starts.map_or(MOST_STARTS, |starts| starts.clamp(1, MOST_STARTS))
}
