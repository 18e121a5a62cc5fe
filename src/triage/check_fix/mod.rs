//! Checks whether a rebuilt program is free of a crash that an earlier run analysed.
//!
//! The check replays the old inputs, compares the results of passing ones, and explores for new
//! crashes. A crash can also vanish without a repair, as when a sanitizer is left out, so the check
//! then looks for evidence that the fault would still have shown.

mod changes;
mod detector;
mod environment;
mod evidence;
mod explore;
mod flags;
pub mod history;
pub mod leaks;
mod matching;
pub mod old_build;
mod outline;
mod reach;
pub mod record;
mod replay;
mod source;

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use self::changes::Changes;
pub use self::changes::ResultChange;
use self::evidence::{BuildComparison, missing_runs};
use self::history::{History, InputRole};
use self::outline::{BuildOutline, edges_of};
use self::reach::Observations;
use self::replay::FixReplay;
use super::Error;
use crate::base::pool::Deadline;
use crate::engine::exec::Runner;
use crate::engine::probe::Probes;
use crate::failure::{Crash, Outcome};
use crate::methods::augment::{Budget, Stats};
use crate::session::CrashSummary;
#[cfg(any(test, feature = "fuzzing"))]
pub use source::SourceText;

pub struct CheckRequest<'a> {
    /// The new build.
    pub runner: &'a Runner,
    pub arguments: &'a [OsString],
    pub history: &'a History,
    /// The old build (`--before`), and for each analysis whether its input crashes that build here.
    pub before: Option<(&'a Runner, Vec<bool>)>,
    /// The budget, whose time covers the whole check.
    pub budget: Budget,
}

/// One crash of the new build, with the indices in the history of the inputs that cause it.
pub struct Crashing {
    pub crash: Crash,
    pub inputs: Vec<usize>,
    /// Whether it is a crash that was analysed, and not another bug.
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

/// The results of a check, from which the report derives its verdict.
#[derive(Default)]
pub struct FixCheck {
    pub still_crashing: Vec<Crashing>,
    /// The crashes of inputs that used to pass.
    pub regressions: Vec<Crashing>,
    pub found: Vec<NewCrash>,
    /// The inputs that now run out of time or memory.
    pub unfinished: Vec<usize>,
    /// Messages that each name a piece of missing evidence, and what the user can do about it.
    pub missing: Vec<String>,
    pub changes: Changes,
    pub replayed: usize,
    pub search: Stats,
}

impl FixCheck {
    pub fn run(request: &CheckRequest<'_>) -> Result<Self, Error> {
        let (runner, history) = (request.runner, request.history);
        let deadline = Deadline::after(request.budget.time, &request.runner.options().monitor);
        let mut replay = FixReplay::run(runner, history, deadline)?;
        replay.set_deadline(deadline);

        // Match the new build's lines with each analysis's. A "seed" is an analysed input.
        let edges = edges_of(runner.sample());
        let taken = |seed: usize| Some(edges.taken(replay.analysed.get(&seed)?));
        let seeds = (history.analyses.iter()).filter_map(|analysis| taken(analysis.seed));
        let mut covered: BTreeSet<u32> = seeds.flatten().collect();
        covered.extend(edges.taken(&replay.passing.counters()));
        let (named, reads_sources) = (recorded_functions(history), true);
        let outline = BuildOutline::new(runner.program(), &edges, &covered, &named, reads_sources);
        let comparisons: Vec<BuildComparison> = (history.analyses.iter())
            .map(|analysis| BuildComparison::new(analysis, &outline, taken(analysis.seed)))
            .collect();
        let is_analysed = |crash: &Crash, input: Option<usize>| {
            let crash = CrashSummary::new(crash, runner.program());
            let input = input.map(|index| &history.inputs[index]);
            comparisons.iter().enumerate().any(|(number, comparison)| {
                let own = input.filter(|input| input.analysis == number);
                comparison.is_analysed(&crash, own.map(|input| input.role))
            })
        };

        for seed in history.analyses.iter().map(|analysis| analysis.seed) {
            if replay.passes(seed)
                && !deadline.has_passed()
                && let Some(crash) = hidden_crash(&replay, seed, deadline.share(0.1))
                && is_analysed(&crash, Some(seed))
            {
                replay.outcomes[seed] = Some(Outcome::Crash(crash));
            }
        }
        let check_setup =
            |number| environment::check_setup(request, number, &replay, deadline.share(0.2));
        let setup_problems = (0..comparisons.len()).map(check_setup);
        let setup_problems = setup_problems.collect::<Result<Vec<_>, _>>()?;
        let mut check = Self {
            changes: Changes::find(&replay, deadline.share(0.3))?,
            ..Self::default()
        };
        check.classify(&replay, |crash, input| is_analysed(crash, Some(input)));
        for leak in leaks::find_new(&replay, deadline.share(0.2))? {
            match history.inputs[leak.inputs[0]].role.used_to_crash() {
                true => check.still_crashing.push(leak),
                false => check.regressions.push(leak),
            }
        }
        // Changed inputs are run again afterwards, which needs time too.
        let has_changes = !check.changes.all.is_empty();
        let exploring = deadline.share(if has_changes { 0.85 } else { 0.97 });
        check.explore(request, &mut replay, exploring)?;
        for found in &mut check.found {
            found.is_analysed = is_analysed(&found.crash, None);
        }
        // Some mutant hangs, leaks or is refused in any build, which says nothing about the repair.
        check.found.retain(|found| {
            found.is_analysed || found.crash.kind.is_crash() || found.crash.race.is_some()
        });
        replay.set_deadline(deadline);
        (check.changes).drop_nondeterministic(&replay, deadline.share(0.7))?;

        let seen = Observations {
            replayed: outline.masks(edges.taken(&replay.still_passing.counters())),
            passing: outline.masks(edges.taken(&replay.passing.counters())),
            changes: &check.changes,
            replay: &replay,
            symbols: &outline.symbols(),
        };
        let mut missing = Vec::new();
        for (comparison, problems) in comparisons.iter().zip(setup_problems) {
            missing.extend(match problems.is_empty() {
                true => comparison.missing_evidence(&seen),
                false => problems,
            });
        }
        if !check.changes.all.is_empty() && request.before.is_none() {
            missing.extend(environment::values_that_may_differ(history));
        }
        missing.extend(missing_runs(&replay));
        let mut listed = HashSet::new();
        missing.retain(|reason| listed.insert(reason.clone()));
        check.missing = missing;
        Ok(check)
    }

    /// Sorts the old inputs into `still_crashing`, `regressions` and `unfinished`.
    fn classify(&mut self, replay: &FixReplay<'_>, is_analysed: impl Fn(&Crash, usize) -> bool) {
        let role = |index: usize| replay.history.inputs[index].role;
        let mut order: Vec<usize> = (0..replay.outcomes.len()).collect();
        order.sort_by_key(|&index| role(index));
        for index in (order.into_iter()).filter(|&index| role(index) != InputRole::Neighbour) {
            let Some(outcome) = &replay.outcomes[index] else {
                continue;
            };
            self.replayed += 1;
            let Outcome::Crash(crash) = outcome else {
                let has_hit_limit = matches!(outcome, Outcome::Timeout | Outcome::OutOfMemory);
                self.unfinished.extend(has_hit_limit.then_some(index));
                continue;
            };
            let list = match role(index).used_to_crash() {
                true => &mut self.still_crashing,
                false => &mut self.regressions,
            };
            if let Some(known) = (list.iter_mut()).find(|known| known.crash.same_failure(crash)) {
                known.inputs.push(index);
                known.is_analysed = known.is_analysed || is_analysed(crash, index);
            } else {
                list.push(Crashing {
                    crash: crash.clone(),
                    inputs: vec![index],
                    is_analysed: is_analysed(crash, index),
                });
            }
        }
    }
}

/// Returns the crash that an analysed input has once no signal handler or environment variable can
/// hide it. This run always needs the sandbox, so a machine without one gives `None`.
fn hidden_crash(replay: &FixReplay<'_>, seed: usize, deadline: Deadline<'_>) -> Option<Crash> {
    let history = replay.history;
    let needed = history.analyses[history.inputs[seed].analysis].variables();
    let mut runner = replay.runner(seed).with_faults_unmasked(needed);
    runner.set_deadline(deadline.end(Duration::ZERO));
    let mut executor = runner.sample().executor(&Probes::Path).ok()?;
    let outcome = executor.run(&history.inputs[seed].bytes).ok()?;
    outcome.crash().cloned()
}

/// Returns the names of the functions that the old build is known to have run.
fn recorded_functions(history: &History) -> HashSet<&str> {
    let recorded = history.records().flat_map(|record| &record.functions);
    let originals = (history.analyses.iter()).flat_map(|analysis| analysis.originals());
    let frames = originals.flat_map(|original| &original.stack);
    let names = recorded.map(|function| &*function.name);
    names.chain(frames.map(|frame| &*frame.function)).collect()
}
