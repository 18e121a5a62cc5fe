//! Checking a repair: the old inputs again, then new ones made from them.

use std::sync::Arc;
use std::time::Duration;

use super::behaviour::Behaviour;
use super::history::History;
use super::{Error, reproduce};
use crate::augment::search::{Found, Search};
use crate::augment::{Budget, Stats};
use crate::bench::provenance::sha256;
use crate::exec::{Crash, Outcome, Runner};
use crate::pool::{Deadline, Pool};

/// Inputs, as indices into the history's, that crash alike.
pub struct Crashing {
    pub crash: Crash,
    pub inputs: Vec<usize>,
}

pub struct Change {
    pub input: usize,
    pub before: Behaviour,
    pub after: Behaviour,
}

#[derive(Default)]
pub struct Check {
    pub still_crashing: Vec<Crashing>,
    /// Of inputs that used to pass.
    pub regressions: Vec<Crashing>,
    /// Of new inputs, where no old one crashes alike.
    pub found: Vec<Found>,
    /// Inputs that now run out of time or memory.
    pub unfinished: Vec<usize>,
    pub changes: Vec<Change>,
    pub replayed: usize,
    /// Crashing inputs that there was no time to replay.
    pub untried: usize,
    /// Crashing inputs that timed out and may yet crash: analysed ones, and any that was hurried.
    pub undecided: usize,
    pub compared: usize,
    /// Inputs whose results differ from run to run, and so cannot be compared.
    pub unsteady: usize,
    pub search: Stats,
    /// The middle time of the replayed runs.
    pace: Duration,
}

impl Check {
    /// The budget's time covers all of it.
    pub fn run(runner: &Runner, history: &History, budget: Budget) -> Result<Self, Error> {
        let deadline = Deadline::after(budget.time);
        let mut check = Self::default();
        check.replay(runner, history, deadline.share(0.6))?;
        let changes = check.compare(runner, history, deadline.share(0.3))?;

        // A crash that is found at the last moment has yet to be confirmed.
        let searching = deadline.less(2 * check.pace);
        let searching = searching.share(if changes.is_empty() { 1.0 } else { 0.85 });
        let starts = check.affordable_starts(searching, runner.options().jobs);
        let search = Search {
            name: "Exploring",
            inputs: &starting_points(history, starts),
            focus: history.crashing().min(starts),
            budget: Budget {
                time: searching.left(),
                ..budget
            },
            stop_at_first: false,
        };
        if !searching.has_passed() {
            (check.found, check.search) = search.run(runner)?;
        }
        let known = check.still_crashing.iter().chain(&check.regressions);
        (check.found).retain(|found| !known.clone().any(|it| it.crash.same_bug(&found.crash)));

        // By now a clock in the output has moved on.
        let again = Pool::new("Comparing again", &changes, deadline);
        let is_steady = |change: &Change| {
            let run = runner.run_plain(&history.contents[change.input])?;
            let is_cut_short = run.outcome == Outcome::Timeout && deadline.has_passed();
            Ok(is_cut_short || Behaviour::of(&run).as_ref() == Some(&change.after))
        };
        let steady = again.on_threads(runner.options().jobs, is_steady)?;
        let unsteady: Vec<usize> =
            (steady.iter().filter(|it| !it.1).map(|it| it.0.input)).collect();
        // Those not run again are taken to be like those that were.
        let trusted = if unsteady.is_empty() {
            changes.len()
        } else {
            steady.len()
        };
        drop(again);
        check.unsteady = unsteady.len() + changes.len() - trusted;
        check.changes = changes.into_iter().take(trusted).collect();
        check.changes.retain(|it| !unsteady.contains(&it.input));
        Ok(check)
    }

    pub fn has_crashes(&self) -> bool {
        !(self.still_crashing.is_empty() && self.regressions.is_empty() && self.found.is_empty())
    }

    /// Whether every input that used to crash has had its chance to.
    pub fn is_finished(&self) -> bool {
        self.untried + self.undecided == 0
    }

    /// So many inputs of each label can be run again and leave most of the time to new ones.
    fn affordable_starts(&self, deadline: Deadline, jobs: usize) -> usize {
        let runs = |left: Duration| left.div_duration_f64(self.pace) * jobs as f64;
        let starts = deadline.left().map(|left| (runs(left) / 8.0) as usize);
        starts.map_or(MOST_STARTS, |it| it.clamp(1, MOST_STARTS))
    }

    fn replay(
        &mut self,
        runner: &Runner,
        history: &History,
        deadline: Deadline,
    ) -> Result<(), Error> {
        let runs = reproduce::all(runner, &history.inputs, deadline)?;
        let mut times: Vec<Duration> = runs.iter().flatten().map(|it| it.took).collect();
        times.sort_unstable();
        self.pace = times.get(times.len() / 2).copied().unwrap_or_default();
        let crashing = history.crashing();
        for (index, run) in runs.into_iter().enumerate() {
            self.replayed += usize::from(run.is_some());
            self.untried += usize::from(run.is_none() && index < crashing);
            if let Some(run) = run.as_ref().filter(|it| it.outcome == Outcome::Timeout) {
                let is_open = index < history.seeds || index < crashing && run.was_hurried;
                self.undecided += usize::from(is_open);
            }
            match run.map(|run| run.outcome) {
                None | Some(Outcome::Pass(_)) => {}
                Some(Outcome::Timeout | Outcome::OutOfMemory) => self.unfinished.push(index),
                Some(Outcome::Crash(crash)) => {
                    let list = match index < crashing {
                        true => &mut self.still_crashing,
                        false => &mut self.regressions,
                    };
                    match list.iter_mut().find(|it| it.crash.same_bug(&crash)) {
                        Some(known) => known.inputs.push(index),
                        None => list.push(Crashing {
                            crash,
                            inputs: vec![index],
                        }),
                    }
                }
            }
        }
        Ok(())
    }

    fn compare(
        &mut self,
        runner: &Runner,
        history: &History,
        deadline: Deadline,
    ) -> Result<Vec<Change>, Error> {
        let recorded = |input: usize| {
            let before = history
                .baseline
                .inputs
                .get(&sha256(&history.contents[input]))?;
            Some((input, before))
        };
        let passing = (history.crashing()..history.inputs.len())
            .filter(|input| self.unfinished.binary_search(input).is_err());
        let mut recorded: Vec<_> = passing.filter_map(recorded).collect();
        recorded.sort_by_key(|it| it.0.reverse_bits());
        let observe =
            |it: &(usize, _)| Ok(Behaviour::of(&runner.run_plain(&history.contents[it.0])?));
        let pool = Pool::new("Comparing", &recorded, deadline);
        let mut changes = Vec::new();
        for (&(input, before), after) in pool.on_threads(runner.options().jobs, observe)? {
            self.compared += usize::from(after.is_some());
            changes.extend(after.filter(|it| it != before).map(|after| Change {
                before: before.clone(),
                input,
                after,
            }));
        }
        changes.sort_by_key(|it| (it.before.status == it.after.status, it.input));
        Ok(changes)
    }
}

/// Of each label, so that rerunning a large corpus leaves time for new inputs.
const MOST_STARTS: usize = 300;

fn starting_points(history: &History, most: usize) -> Vec<Arc<[u8]>> {
    let (crashing, passing) = history.contents.split_at(history.crashing());
    let step = passing.len().div_ceil(most).max(1);
    let starts = crashing.iter().take(most);
    starts
        .chain(passing.iter().step_by(step))
        .cloned()
        .collect()
}
