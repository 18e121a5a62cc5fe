//! The evidence that is missing whatever the code of the new build is like.

use super::history::{History, InputRole};
use super::replay::{Batch, Replay};
use super::{CheckRequest, surroundings};
use crate::base::pool::Deadline;
use crate::engine::exec::Error;
use crate::failure::Outcome;

impl CheckRequest<'_> {
    /// What is missing for one analysis, before its code is looked at.
    pub(super) fn missing_around(
        &self,
        number: usize,
        batches: &[Batch],
        replay: &Replay<'_>,
        deadline: Deadline,
    ) -> Result<Vec<String>, Error> {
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
            if missing.is_empty() {
                missing.extend(surroundings::doubtful_values(
                    self.history,
                    number,
                    runner,
                    deadline,
                )?);
            }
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
        Ok(missing)
    }
}

/// The runs that a verdict needs, and that were not made or did not end.
pub fn missing_runs(history: &History, replay: &Replay<'_>) -> Vec<String> {
    let inputs = || history.inputs.iter().zip(&replay.outcomes);
    let analysed_ends = |ending: Outcome| {
        inputs().any(|(input, outcome)| {
            input.role == InputRole::Analysed && outcome.as_ref() == Some(&ending)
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
        (replay.hurried.iter()).any(|&index| history.inputs[index].role != InputRole::Neighbour);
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
            analysed_ends(Outcome::Lost),
            "the run of an analysed input was killed from outside, or overwrote the probes' memory; \
             check that the machine has memory to spare, and run that input by itself",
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
