//! Finds, for Causal's report, the corpus's smallest crashing input, the bytes in it that matter,
//! and its nearest passing input.

use crate::engine::exec::{Error, Executor};
use crate::engine::probe::Probes;
use crate::failure::{Crash, Outcome};
use crate::methods::corpus::nearest::NearestPassing;
use crate::methods::corpus::{Label, survey};
use crate::methods::extract::replay::Replay;
use crate::methods::rank::evidence::{InputEdit, InputEvidence};

const CRASHES_TRIED: usize = 10;
const PASSES_TRIED: usize = 100;

/// Finds the evidence, unless time has run out or no crashing input is short enough to show.
pub fn examine(replay: &Replay<'_>, probes: &Probes) -> Result<Option<InputEvidence>, Error> {
    if replay.is_late() || replay.subject.command().has_no_input {
        return Ok(None);
    }
    let mut executor = replay.subject.executor(probes)?;
    executor.set_deadline(replay.deadline());
    let mut crashes = Vec::from_iter(replay.corpus.inputs(Label::Crash));
    crashes.sort_by_key(|input| input.len());
    crashes.truncate(CRASHES_TRIED);
    crashes.push(replay.corpus.seed());
    let can_show = |input: &&[u8]| input.len() <= InputEvidence::MAX_BYTES;
    for smallest in crashes.into_iter().filter(can_show) {
        if !replay.is_late() && is_seed_crash(replay, &executor.run(smallest)?) {
            let mut passes = Vec::from_iter(replay.corpus.inputs(Label::Pass).filter(can_show));
            passes.sort_by_cached_key(|input| InputEdit::between(smallest, input).size());
            passes.truncate(PASSES_TRIED);
            return compare(replay, &mut executor, smallest, &passes).map(Some);
        }
    }
    Ok(None)
}

/// Compares `smallest`, which the executor has just run, with `passes` and with its own mutants.
fn compare(
    replay: &Replay<'_>,
    executor: &mut Executor<'_>,
    smallest: &[u8],
    passes: &[&[u8]],
) -> Result<InputEvidence, Error> {
    let mut nearest = NearestPassing::new(smallest, executor);
    executor.fit_timeout()?;
    let mut run = |input: &[u8]| -> Result<Option<bool>, Error> {
        if replay.is_late() {
            return Ok(None);
        }
        let outcome = executor.run(input)?;
        if let Outcome::Pass(_) = outcome {
            nearest.offer(input, executor);
        }
        Ok((!replay.is_late()).then(|| is_seed_crash(replay, &outcome)))
    };
    for input in passes {
        run(input)?;
    }
    let matter = survey::bytes_that_matter(smallest, run)?;
    Ok(InputEvidence {
        smallest_crashing: smallest.to_vec(),
        bytes_that_matter: matter.unwrap_or_default(),
        nearest_passing: nearest.into_edit(),
    })
}

fn is_seed_crash(replay: &Replay<'_>, outcome: &Outcome) -> bool {
    outcome.reproduces(&replay.subject.crash().comparing_frames(Crash::WITH_CALLER))
}
