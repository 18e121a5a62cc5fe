//! Checking a repair: the old inputs again, new ones made from them, and the evidence that the
//! fault would still have shown.

mod changes;
mod detector;
mod evidence;
mod explore;
mod flags;
pub mod history;
mod matching;
mod missing;
pub mod old_build;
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
use self::history::{History, InputRole};
use self::missing::missing_runs;
use self::outline::{Outline, edges_of};
use self::replay::{Batch, Replay};
use super::Error;
use crate::base::pool::Deadline;
use crate::engine::exec::Runner;
use crate::engine::probe::Probes;
use crate::failure::{Crash, Outcome};
use crate::methods::augment::{Budget, Stats};
use crate::session::CrashSummary;

pub struct CheckRequest<'a> {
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
pub struct FixCheck {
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

impl FixCheck {
    pub fn run(request: &CheckRequest<'_>) -> Result<Self, Error> {
        let CheckRequest {
            runner, history, ..
        } = *request;
        let deadline = Deadline::after(request.budget.time, &request.runner.options().monitor);
        let mut batches = Batch::all(runner, history, deadline.share(0.15));
        let mut replay = Replay::run(&mut batches, history, deadline.share(0.75))?;
        (batches.iter_mut())
            .for_each(|batch| batch.runner.set_deadline(deadline.end(Duration::ZERO)));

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
            let crash = CrashSummary::new(crash, runner.program());
            let input = input.map(|index| &history.inputs[index]);
            comparisons.iter().enumerate().any(|(number, comparison)| {
                let own = input.filter(|input| input.analysis == number);
                comparison.is_analysed(&crash, own.map(|input| input.role))
            })
        };

        for analysis in &history.analyses {
            let seed = analysis.seed;
            if matches!(replay.outcomes[seed], Some(Outcome::Pass(_))) && !deadline.has_passed() {
                let masked = masked_crash(&batches, history, seed, deadline.share(0.1));
                if let Some(crash) = masked.filter(|crash| is_analysed(crash, Some(seed))) {
                    replay.outcomes[seed] = Some(Outcome::Crash(crash));
                }
            }
        }
        let around =
            |number| request.missing_around(number, &batches, &replay, deadline.share(0.2));
        let around = (0..comparisons.len())
            .map(around)
            .collect::<Result<Vec<_>, _>>()?;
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
        (batches.iter_mut())
            .for_each(|batch| batch.runner.set_deadline(deadline.end(Duration::ZERO)));
        check
            .changes
            .drop_unsteady(&batches, history, deadline.share(0.7))?;

        let seen = Observations {
            replayed: outline.masks(edges.taken(&replay.still_passing.counters())),
            passing: outline.masks(edges.taken(&replay.passing.counters())),
            changes: &check.changes,
            replay: &replay,
            symbols: &symbols,
            history,
        };
        let mut missing = Vec::new();
        for (comparison, own) in comparisons.iter().zip(around) {
            missing.extend(if own.is_empty() {
                comparison.doubts(&seen)
            } else {
                own
            });
        }
        if !check.changes.all.is_empty() && request.before.is_none() {
            missing.extend(surroundings::values_that_may_differ(history));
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
        order.retain(|&index| history.inputs[index].role != InputRole::Neighbour);
        order.sort_by_key(|&index| history.inputs[index].role);
        for index in order {
            self.replayed += usize::from(replay.outcomes[index].is_some());
            match &replay.outcomes[index] {
                None | Some(Outcome::Pass(_)) => {}
                Some(Outcome::Timeout | Outcome::OutOfMemory | Outcome::Lost) => {
                    self.unfinished.push(index)
                }
                Some(Outcome::Crash(crash)) => {
                    let list = match history.inputs[index].role.used_to_crash() {
                        true => &mut self.still_crashing,
                        false => &mut self.regressions,
                    };
                    let known = list
                        .iter()
                        .position(|known| known.crash.same_failure(crash));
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
                    alike.is_analysed = alike.is_analysed || is_analysed(crash, Some(index));
                }
            }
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
    let mut runner = Batch::of(batches, seed).runner.with_faults_unmasked(needed);
    runner.set_deadline(deadline.end(Duration::ZERO));
    let mut executor = runner.sample().executor(&Probes::Path).ok()?;
    match executor.run(&history.inputs[seed].bytes).ok()? {
        Outcome::Crash(crash) => Some(crash),
        _ => None,
    }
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
