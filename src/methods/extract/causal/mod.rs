//! Causal ranks the lines that the fault depends on and that tell crashing runs from passing ones.
//! Hundreds of lines correlate with a crash, and half of all lines feed into it, but few do both.
//!
//! The method has three parts, and this file runs them in turn:
//!
//! 1. `traced`, `statistics`, `measuring` and `forcing` measure each line, which gives the `features`.
//! 2. `model` scores the features, by the `terms` and their `weights`, and gives a `confidence`.
//! 3. `wording` and `roles` put the result into sentences, and `input` adds the smallest input.

pub mod confidence;
mod features;
mod forcing;
mod handover;
mod input;
mod measuring;
mod model;
mod race;
mod roles;
mod statistics;
mod terms;
#[cfg(test)]
mod tests;
mod traced;
mod weights;
mod wording;

use std::panic::resume_unwind;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

pub use features::Features;
pub use handover::{Handover, InputsDigest};
pub use measuring::{Observations, RunCounts};
pub use model::{CrashCosts, ScoredLine};
pub use terms::{PerTerm, TERMS};
pub use traced::TracedCrash;
pub use weights::{WEIGHTS, Weights};

use super::baselines;
use super::replay::Replay;
use crate::base::sync::{into_inner, lock};
use crate::engine::exec::Error;
use crate::methods::rank::Ranking;
use crate::methods::rank::evidence::Evidence;
use crate::trace::SliceError;

/// A sample of this size estimates a proportion of runs to within a percent or two.
const MAX_RUNS_PER_LABEL: usize = 1200;
/// The user is warned if there was time for fewer runs than this.
const ENOUGH_RUNS: usize = 100;
/// The share of the time left that tracing, forcing or examining the input may take.
const STEP_SHARE: f64 = 0.8;
/// The share of the time left that running the corpus may take.
const OBSERVING_SHARE: f64 = 0.5;
/// The time limits for forcing and for examining the input. Only a slow program reaches them.
const FORCING_TIME: Duration = Duration::from_secs(4);
const EXAMINING_TIME: Duration = Duration::from_millis(1500);

/// Ranks the lines that the seed executes, or only its call stack if it cannot be traced.
pub fn rank(replay: &Replay<'_>) -> Result<Ranking, Error> {
    let deadline = replay.within_share(STEP_SHARE).deadline();
    let counts = (replay.handover).and_then(|handover| handover.take_counts(replay.corpus));
    match TracedCrash::open(replay.subject, replay.handover, deadline) {
        Ok(crash) => rank_traced(replay, &crash, counts),
        Err(error) => rank_untraced(replay, error),
    }
}

/// Ranks from the `counts` of the corpus's runs, which are made now if there are none.
fn rank_traced(
    replay: &Replay<'_>,
    crash: &TracedCrash<'_>,
    counts: Option<RunCounts>,
) -> Result<Ranking, Error> {
    let observing = replay.at_most(MAX_RUNS_PER_LABEL);
    let observing = observing.within_share(OBSERVING_SHARE);
    let observations = match counts {
        Some(counts) => Observations::new(crash).with_counts(counts),
        None => observe(&observing, crash)?,
    };
    let was_cut_short = observing.is_late() && !replay.is_late();
    let (mut features, statistics) = (observations.features(), &observations.all);

    // The top lines are forced while the input is examined.
    let top = WEIGHTS.lines_to_force(&features);
    for &line in &top {
        features.lines[line].is_chosen_for_forcing = true;
    }
    let within = |time: Duration| replay.within_share(STEP_SHARE).within(time);
    let force = || forcing::force(&within(FORCING_TIME), statistics, top.into_iter());
    let examine = || input::examine(&within(EXAMINING_TIME), &crash.probes());
    let (forced_runs, input) = thread::scope(|scope| {
        if replay.subject.options().jobs <= 1 {
            return (force(), examine());
        }
        let examining = scope.spawn(examine);
        let (forced_runs, joined) = (force(), examining.join());
        let input = joined.unwrap_or_else(|panic| resume_unwind(panic));
        (forced_runs, input)
    });
    let mut omissions = Vec::new();
    for (line, forced) in or_omit(forced_runs, "no line was tested by forcing", &mut omissions) {
        features.lines[line].forced_runs.push(forced);
    }
    let input = or_omit(input, "the input was not examined", &mut omissions);
    let ranked = WEIGHTS.rank(&features);

    let is_partial = crash.analysis.slice.is_truncated
        && !crash.subject.crash().is_stack_overflow()
        && !crash.subject.crash().kind.is_runaway();
    let partial = is_partial.then_some(
        "the crashing run is too long to follow whole, so only its last part is analysed. A cause \
         before that is missed; a shorter input, or more --time, may bring it in",
    );
    let doubts = [
        partial,
        wording::weak_evidence(&features, &ranked),
        wording::lack_of_names(crash, &ranked),
    ];
    let mut doubts = Vec::from_iter(doubts.into_iter().flatten().map(str::to_owned));
    doubts.extend(omissions);
    let runs = features.runs.total() as usize;
    if was_cut_short && runs < ENOUGH_RUNS.min(replay.corpus.entries().len()) {
        doubts.push(format!(
            "there was time to compare only {runs} of the inputs; raise --time"
        ));
    }
    let suspects = wording::suspects(statistics, &features, &ranked);
    let evidence = Evidence {
        diagnosis: crash.analysis.diagnosis.clone(),
        confidence: WEIGHTS
            .confidence(&features, &ranked)
            .map(|chance| (100.0 * chance).round() / 100.0),
        landmarks: roles::landmarks(crash),
        input,
        doubts,
        features: Some(Arc::new(features)),
    };
    Ok(Ranking { suspects, evidence })
}

/// Runs the corpus under the crash's probes. The trace alone gives a ranking, so unlike other
/// methods this one does not run even the first input past the deadline.
fn observe<'a>(replay: &Replay<'_>, crash: &'a TracedCrash<'a>) -> Result<Observations<'a>, Error> {
    let observations = Mutex::new(Observations::new(crash));
    if !replay.is_late() {
        replay.observe_with(
            &crash.probes(),
            || (),
            |(), executor, (_, input)| {
                executor.set_deadline(replay.deadline());
                executor.run(input)
            },
            |(), label, run| lock(&observations).add(label, run),
        )?;
    }
    Ok(into_inner(observations))
}

/// Lets the ranking do without an optional step that was interrupted or failed. A failure is added
/// to `doubts`, prefixed with `loss`, which says what the ranking lacks.
fn or_omit<T: Default>(result: Result<T, Error>, loss: &str, doubts: &mut Vec<String>) -> T {
    result.unwrap_or_else(|error| {
        if !matches!(error, Error::Interrupted) {
            doubts.push(format!("{loss}: {error}"));
        }
        T::default()
    })
}

/// Falls back on the call stack, and says why.
fn rank_untraced(replay: &Replay<'_>, error: SliceError) -> Result<Ranking, Error> {
    let advice = match error {
        SliceError::Exec(error) => return Err(error),
        SliceError::Race => return race::rank(replay),
        SliceError::NoCrash => ". Try --fe Ochiai, or rebuild with -fsanitize=address",
        SliceError::TooSlow => "; raise --time or --timeout",
        SliceError::TooLong => ". Try a shorter input, or --fe Ochiai",
    };
    let mut ranking = baselines::stack(replay)?;
    let doubt = format!("{error}, so the ranking is only the call stack{advice}");
    ranking.evidence.doubts.push(doubt);
    Ok(ranking)
}
