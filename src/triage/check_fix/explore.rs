//! Mutates the old inputs in search of crashes of the new build that none of them has.

use std::time::Duration;

use super::replay::{FixReplay, repeats};
use super::{CheckRequest, FixCheck, NewCrash};
use crate::base::pool::Deadline;
use crate::engine::exec::Error;
use crate::failure::Outcome;
use crate::methods::augment::Budget;
use crate::methods::augment::search::CrashSearch;

/// The limit on crashing seeds and on passing seeds, so that rerunning them leaves time to mutate.
const MAX_SEEDS: usize = 300;

impl FixCheck {
    /// Searches for new crashes from the inputs of each batch.
    pub(super) fn explore(
        &mut self,
        request: &CheckRequest<'_>,
        replay: &mut FixReplay<'_>,
        deadline: Deadline<'_>,
    ) -> Result<(), Error> {
        let (inputs, median_time) = (&request.history.inputs, replay.median_time());
        let count = replay.batches.len();
        for (number, batch) in replay.batches.iter_mut().enumerate() {
            let (runner, own) = (&mut batch.runner, &batch.inputs);
            let deadline = deadline.share(1.0 / (count - number) as f64);
            runner.set_deadline(deadline.end(Duration::ZERO));
            // Leave time to confirm a crash that is found at the last moment.
            let confirming = runner.hang_after().map_or(median_time, |time| {
                time.min(deadline.left().unwrap_or(time) / 4)
            });
            let (runner, searching) = (
                &runner.suspecting_hangs(),
                deadline.less(2 * confirming).share(0.98),
            );
            if searching.has_passed() {
                continue;
            }
            let ending = own.iter().filter(|index| !self.unfinished.contains(index));
            let (mut crashing, passing): (Vec<_>, Vec<_>) =
                (ending.map(|&index| &inputs[index])).partition(|input| input.role.used_to_crash());
            let limit = affordable_seeds(searching, median_time, runner.options().jobs);
            crashing.sort_by_key(|input| input.role);
            crashing.truncate(limit);
            let spread = passing.iter().step_by(passing.len().div_ceil(limit).max(1));
            let seeds = crashing.iter().chain(spread);
            let seeds: Vec<_> = seeds.map(|input| input.bytes.clone()).collect();
            let search = CrashSearch {
                name: "Exploring",
                inputs: &seeds,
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
            let on_pass = |counters: &[u8]| replay.passing.add(counters);
            let (found, stats) = search.run_watching(runner, confirmations, &on_pass)?;
            self.search.executions += stats.executions;
            self.search.seconds += stats.seconds;
            for found in found {
                let old = self.still_crashing.iter().chain(&self.regressions);
                let old = old.map(|known| &known.crash);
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
    /// Returns whether the old build passes `input`, run with the settings of the old input `like`.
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

/// Returns how many seeds of each kind, crashing and passing, take an eighth of the time to rerun.
fn affordable_seeds(deadline: Deadline<'_>, median_time: Duration, jobs: usize) -> usize {
    let runs = |left: Duration| left.div_duration_f64(median_time) * jobs as f64;
    let seeds = deadline.left().map(|left| (runs(left) / 8.0) as usize);
    seeds.map_or(MAX_SEEDS, |seeds| seeds.clamp(1, MAX_SEEDS))
}
