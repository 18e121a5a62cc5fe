//! Searching for crashes of the new build that no old input has.

use std::time::Duration;

use super::replay::{Batch, Replay, repeats};
use super::{CheckRequest, FixCheck, NewCrash};
use crate::base::pool::Deadline;
use crate::engine::exec::Error;
use crate::failure::Outcome;
use crate::methods::augment::Budget;
use crate::methods::augment::search::Search;

/// Of each label, so that rerunning a large corpus leaves time for new inputs.
const MOST_STARTS: usize = 300;

impl FixCheck {
    /// Searches for new crashes from the inputs of each batch.
    pub(super) fn explore(
        &mut self,
        request: &CheckRequest<'_>,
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
            runner.set_deadline(deadline.end(Duration::ZERO));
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
                if !known.any(|known| known.same_failure(&found.crash)) {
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

impl CheckRequest<'_> {
    /// Whether the old build passes `input`, run as the old input `like` is.
    fn passed_before(&self, like: usize, input: &[u8]) -> Option<bool> {
        let (old, like) = (self.before.as_ref()?.0, &self.history.inputs[like]);
        let needs = self.history.analyses[like.analysis].needs(old.program());
        let old = old.with_requirements(&needs, like.name.clone());
        match old.run_again(input, old.generous_timeout()).ok()?? {
            Outcome::Pass(_) => Some(true),
            Outcome::Crash(_) => Some(false),
            Outcome::Timeout | Outcome::OutOfMemory | Outcome::Lost => None,
        }
    }
}

/// So many inputs of each label can be run again and leave most of the time to new ones.
fn affordable_starts(deadline: Deadline, pace: Duration, jobs: usize) -> usize {
    let runs = |left: Duration| left.div_duration_f64(pace) * jobs as f64;
    let starts = deadline.left().map(|left| (runs(left) / 8.0) as usize);
    starts.map_or(MOST_STARTS, |starts| starts.clamp(1, MOST_STARTS))
}
