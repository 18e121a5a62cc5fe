//! Finds, for Causal's report, the corpus's smallest crashing input, the bytes in it that matter,
//! and its nearest passing input.

use crate::engine::exec::{Error, Executor};
use crate::engine::probe::Probes;
use crate::failure::{Crash, Outcome};
use crate::methods::corpus::{Label, survey};
use crate::methods::extract::replay::Replay;
use crate::methods::rank::evidence::{InputEdit, InputEvidence};

/// A report holds the input whole, and nobody reads more than this.
const MAX_SHOWN_BYTES: usize = 64 << 10;
const CRASHES_TRIED: usize = 10;
const PASSES_TRIED: usize = 100;
/// One changed byte counts as much in an input's distance as this many skipped edges and blocks.
const DISTANCE_PER_BYTE: usize = 4;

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
    let can_show = |input: &&[u8]| input.len() <= MAX_SHOWN_BYTES;
    for smallest in crashes.into_iter().filter(can_show) {
        if !replay.is_late() && is_seed_crash(replay, &executor.run(smallest)?) {
            let mut passes = Vec::from_iter(replay.corpus.inputs(Label::Pass).filter(can_show));
            passes.sort_by_cached_key(|input| size(&difference(smallest, input)));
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
    let crashing_path = executor.counters().to_vec();
    executor.fit_timeout()?;
    // Edit size alone is a poor distance: one bad byte can make the program reject an input at
    // once. So the distance also counts the edges and blocks of the crashing run that were skipped.
    let mut nearest: Option<(usize, InputEdit)> = None;
    let mut run = |input: &[u8]| -> Result<Option<bool>, Error> {
        if replay.is_late() {
            return Ok(None);
        }
        let outcome = executor.run(input)?;
        if let Outcome::Pass(_) = outcome {
            let both = crashing_path.iter().zip(executor.counters());
            let edit = difference(smallest, input);
            let distance =
                both.filter(|(old, new)| old > new).count() + DISTANCE_PER_BYTE * size(&edit);
            if nearest.as_ref().is_none_or(|(min, _)| distance < *min) {
                nearest = Some((distance, edit));
            }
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
        nearest_passing: nearest.map(|(_, edit)| edit),
    })
}

fn is_seed_crash(replay: &Replay<'_>, outcome: &Outcome) -> bool {
    outcome.reproduces(&replay.subject.crash().comparing_frames(Crash::WITH_CALLER))
}

/// Returns the edit that turns `from` into `to`, keeping their common prefix and suffix.
fn difference(from: &[u8], to: &[u8]) -> InputEdit {
    let same = |(a, b): &(&u8, &u8)| a == b;
    let prefix = from.iter().zip(to).take_while(same).count();
    let ends = from[prefix..].iter().rev().zip(to[prefix..].iter().rev());
    let suffix = ends.take_while(same).count();
    InputEdit {
        replace: prefix..from.len() - suffix,
        with: to[prefix..to.len() - suffix].to_vec(),
    }
}

fn size(edit: &InputEdit) -> usize {
    edit.replace.len().max(edit.with.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_is_the_least_edit_that_gives_the_other_input() {
        for (from, to, expected) in [
            ("abcd", "aXd", 2),
            ("aa", "aaa", 1),
            ("ab", "", 2),
            ("a", "a", 0),
        ] {
            let edit = difference(from.as_bytes(), to.as_bytes());
            assert_eq!(size(&edit), expected);
            let evidence = InputEvidence {
                smallest_crashing: from.into(),
                bytes_that_matter: Vec::new(),
                nearest_passing: Some(edit),
            };
            assert_eq!(evidence.passing().unwrap(), to.as_bytes());
        }
    }
}
