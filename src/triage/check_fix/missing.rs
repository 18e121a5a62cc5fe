//! Lists the evidence that a verdict lacks for reasons other than the new build's code: the program
//! was started differently, or some runs were not made.

use super::history::InputRole;
use super::replay::FixReplay;
use super::{CheckRequest, environment};
use crate::base::pool::Deadline;
use crate::engine::exec::Error;
use crate::failure::Outcome;

impl CheckRequest<'_> {
    /// Returns what is wrong with the way in which the program is started for one analysis.
    pub(super) fn check_setup(
        &self,
        number: usize,
        replay: &FixReplay<'_>,
        deadline: Deadline,
    ) -> Result<Vec<String>, Error> {
        let analysis = &self.history.analyses[number];
        let runner = replay.runner(analysis.seed);
        let old_crashes = self.before.as_ref().map(|(_, crashes)| crashes[number]);
        let mut missing = Vec::new();
        if replay.unread.contains(&number) {
            missing.push(
                "the program does not read its input; write @@ where it takes the file's name, and \
                 check its other arguments and the files that it needs"
                    .to_owned(),
            );
        }
        // An old build that crashes here proves that nothing in the set-up is missing.
        if old_crashes != Some(true) {
            missing.extend(environment::differences(analysis, runner, self.arguments));
            if missing.is_empty() {
                missing = environment::check_values(self.history, number, runner, deadline)?;
            }
        }
        if old_crashes == Some(false) {
            missing.push(
                "the program given to --before does not crash either, as it is run here; check \
                 that it is the old build, and the arguments and variables"
                    .to_owned(),
            );
        }
        if environment::is_unchanged(analysis, runner.program()) {
            missing.push(
                "this is the very program that was analysed; rebuild it with the repair".to_owned(),
            );
        }
        Ok(missing)
    }
}

/// Names the runs that a verdict needs, and that were not made or did not end.
pub fn missing_runs(replay: &FixReplay<'_>) -> Vec<String> {
    let history = replay.history;
    let inputs = || history.inputs.iter().zip(&replay.outcomes);
    let analysed_ends = |ending: Outcome| {
        inputs().any(|(input, outcome)| {
            input.role == InputRole::Analysed && outcome.as_ref() == Some(&ending)
        })
    };
    let is_untried =
        inputs().any(|(input, outcome)| input.role.used_to_crash() && outcome.is_none());
    let mut seeds = history.analyses.iter().map(|analysis| analysis.seed);
    let is_untraced = seeds.any(|seed| replay.passes(seed) && !replay.analysed.contains_key(&seed));
    let is_cut_short =
        (replay.cut_short.iter()).any(|&index| history.inputs[index].role != InputRole::Neighbour);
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
            is_cut_short,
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
