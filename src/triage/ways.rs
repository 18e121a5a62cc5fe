//! The ways of running a program that its crashes need.
//!
//! Some crashes show only under settings of their own, such as halting at undefined behaviour.
//! Those settings could put another fault in the place of an ordinary crash, so each is used only
//! for the findings that pass without it.

use std::collections::{BTreeMap, BTreeSet};

use super::findings::{Claim, Finding};
use super::reproduce::{self, Run};
use crate::exec::{Error, Needs, Outcome, Runner};
use crate::pool::{Deadline, Pool};

/// How many findings are asked how the program must be run, while none is known to crash.
const MOST_ASKED: usize = 256;
/// How many of those that pass are asked for a further way.
const MOST_ASKED_AGAIN: usize = 32;

/// Never empty. Every finding is run in the first.
pub struct Ways(Vec<Runner>);

/// Unless `runner` knows how to run the program, learns that from one of `findings` that crashes.
/// The first is taken to have been its sample.
pub fn adapt(runner: &mut Runner, findings: &[Finding], deadline: Deadline) {
    let mut order: Vec<usize> = (1..findings.len()).collect();
    order.retain(|&it| findings[it].claim != Claim::Hang);
    // Neighbours by name tend to be alike.
    order.sort_by_key(|&it| (findings[it].claim, it.reverse_bits()));
    for (asked, index) in order.into_iter().take(MOST_ASKED).enumerate() {
        if runner.is_adapted() || asked > 0 && deadline.has_passed() {
            return;
        }
        if let Ok(input) = findings[index].read() {
            runner.adapt_to(&input);
        }
    }
}

impl Ways {
    pub fn new(runner: Runner) -> Self {
        Self(Vec::from_iter(
            runner.tolerating_undefined().into_iter().chain([runner]),
        ))
    }

    pub fn usual(&self) -> &Runner {
        &self.0[0]
    }

    pub fn get(&self, way: usize) -> &Runner {
        &self.0[way]
    }

    pub fn all(&self) -> &[Runner] {
        &self.0
    }

    /// What it takes to repeat all of `runs`.
    pub fn needs<'a>(&self, runs: impl Iterator<Item = &'a Run>) -> Option<Needs> {
        let ways = BTreeSet::from_iter(runs.map(|it| it.way));
        let needs = ways.into_iter().map(|way| self.0[way].sample().needs());
        needs.reduce(Needs::and)
    }

    /// One run for each finding, in the first way that makes it crash if one does.
    pub fn reproduce(
        &mut self,
        findings: &[Finding],
        deadline: Deadline,
    ) -> Result<Vec<Option<Run>>, Error> {
        let mut runs = reproduce::all(self.usual(), findings, deadline.share(0.85))?;
        for way in 1..self.0.len() {
            let which = passing(findings, &runs);
            self.retry(way, findings, &which, &mut runs, deadline)?;
        }
        self.seek_outlived(findings, &mut runs, deadline.share(0.3))?;
        self.seek_more(findings, &mut runs, deadline.share(0.5))?;

        let (passing, runner) = (passing(findings, &runs), self.usual());
        let leaks = |&it: &usize| Ok(findings[it].read().is_ok_and(|it| runner.leaks(&it)));
        let pool = Pool::new("Looking for leaks", &passing, deadline.share(0.2));
        for (&index, leaks) in pool.on_threads(runner.options().jobs, leaks)? {
            runs[index].iter_mut().for_each(|it| it.leaks = leaks);
        }
        Ok(runs)
    }

    /// Our engine sees a fault under the program's own handler, which the exit status hides. Such a
    /// crash needs a way of its own to be traced and to be checked after a repair.
    fn seek_outlived(
        &mut self,
        findings: &[Finding],
        runs: &mut [Option<Run>],
        deadline: Deadline,
    ) -> Result<(), Error> {
        let mut alike: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, run) in runs.iter().enumerate() {
            if let Some(run) = run.as_ref().filter(|it| it.way == 0 && !it.is_unreliable)
                && let Outcome::Crash(crash) = &run.outcome
            {
                let look = (crash.kind.clone(), crash.place.clone());
                alike.entry(look).or_default().push(index);
            }
        }
        for which in alike.into_values() {
            if self.usual().outlives_faults() || deadline.has_passed() {
                break;
            }
            let Ok(input) = findings[which[0]].read() else {
                continue;
            };
            if !matches!(self.usual().run_plain(&input)?.outcome, Outcome::Pass(_)) {
                continue;
            }
            if !self.0.iter().any(Runner::outlives_faults) {
                let found = self.usual().adapted_to(&input);
                self.0.extend(found.filter(Runner::outlives_faults));
            }
            if let Some(way) = self.0.iter().position(Runner::outlives_faults) {
                self.retry(way, findings, &which, runs, deadline)?;
            }
        }
        Ok(())
    }

    fn seek_more(
        &mut self,
        findings: &[Finding],
        runs: &mut [Option<Run>],
        deadline: Deadline,
    ) -> Result<(), Error> {
        let mut order = passing(findings, runs);
        let keen = reproduce::some(
            &self.usual().hiding_least(),
            findings,
            &order,
            deadline.share(0.4),
        )?;
        let is_suspect = |index: usize| keen[index].as_ref().is_some_and(Run::crashed);
        // The others can only lack a file of the working folder, which is seldom worth waiting for.
        let soon = deadline.share(0.2);
        order.sort_by_key(|&it| (!is_suspect(it), it.reverse_bits()));
        let mut asked = 0;
        for index in order {
            if !runs[index].as_ref().is_some_and(Run::passed) {
                continue;
            }
            let limit = if is_suspect(index) { deadline } else { soon };
            if asked == MOST_ASKED_AGAIN || limit.has_passed() {
                break;
            }
            asked += 1;
            let input = findings[index].read().ok();
            if let Some(runner) = input.and_then(|it| self.usual().adapted_to(&it)) {
                self.0.push(runner);
                let which = passing(findings, runs);
                self.retry(self.0.len() - 1, findings, &which, runs, deadline)?;
            }
        }
        Ok(())
    }

    /// Runs the findings `which` in this way, and keeps the crashes.
    fn retry(
        &self,
        way: usize,
        findings: &[Finding],
        which: &[usize],
        runs: &mut [Option<Run>],
        deadline: Deadline,
    ) -> Result<(), Error> {
        let again = reproduce::some(&self.0[way], findings, which, deadline)?;
        for (run, again) in runs.iter_mut().zip(again) {
            if let Some(again) = again.filter(Run::crashed) {
                *run = Some(Run { way, ..again });
            }
        }
        Ok(())
    }
}

/// The findings that were said to crash, and have not.
fn passing(findings: &[Finding], runs: &[Option<Run>]) -> Vec<usize> {
    let counts = |&index: &usize| {
        findings[index].claim == Claim::Crash && runs[index].as_ref().is_some_and(Run::passed)
    };
    (0..runs.len()).filter(counts).collect()
}
