//! Testing a suspect: force its branch or its value once, and see whether the crash goes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::inquiry::Inquiry;
use super::observations::Observations;
use super::score::Leader;
use crate::engine::exec::{Error, Forcer};
use crate::engine::probe::{SwitchSetting, Switches};
use crate::failure::{Crash, Outcome};
use crate::methods::extract::predicates::Predicate;
use crate::methods::extract::replay::Replay;
use crate::program::{Address, SiteKind};
use crate::trace::Executed;

/// A macro can put dozens of branches on one line.
const MOST_BRANCHES: usize = 4;
const SHORTEST_LIMIT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    OtherWay,
    /// A value that passing runs have at this site.
    Value {
        site: u32,
        value: u64,
    },
}

/// One change, at the execution that is nearest to the fault.
#[derive(Clone, Copy)]
pub struct Trial {
    /// The line's position in the inquiry.
    pub line: usize,
    pub address: Address,
    pub change: Change,
    /// How many executions follow the one to change. Counting from the end suits a trace that
    /// has lost its start.
    later: u64,
}

pub struct Verdict {
    pub trial: Trial,
    pub outcome: Outcome,
}

impl Verdict {
    pub fn changes_nothing(&self, seeds: &Crash) -> bool {
        self.outcome.reproduces(seeds)
    }

    pub fn cures(&self) -> bool {
        matches!(self.outcome, Outcome::Pass(_))
    }
}

impl Inquiry<'_> {
    /// Tries `leaders` in order on the seed, for as long as there is time.
    pub(super) fn intervene(
        &self,
        replay: &Replay<'_>,
        leaders: &[Leader],
        observations: &Observations,
    ) -> Result<Vec<Verdict>, Error> {
        let trials = leaders.iter().flat_map(|it| self.trials(it, observations));
        let trials: Vec<Trial> = trials.collect();
        // A crash that comes and goes by itself would seem to be cured by anything.
        if trials.is_empty() || replay.is_late() || self.subject.seed_profile().is_nondeterministic
        {
            return Ok(Vec::new());
        }
        let mut addresses: Vec<Address> = trials.iter().map(|it| it.address).collect();
        addresses.sort_unstable();
        addresses.dedup();
        let switches = Arc::new(Switches(addresses));
        let mut forcer = Forcer::new(self.subject, switches.clone(), replay.deadline())?;
        let start = Instant::now();
        let unforced = forcer.run(replay.seed(), None, self.subject.generous_timeout())?;
        if !unforced.reproduces(self.subject.crash()) {
            let options = self.subject.options();
            let may_need_more = !options.confine || !options.allow_write.is_empty();
            return match may_need_more && !replay.is_late() {
                true => Err(Error::NotForced("the crash does not show there")),
                false => Ok(Vec::new()),
            };
        }
        let limit = match self.subject.options().repeatable {
            true => self.subject.generous_timeout(),
            false => SHORTEST_LIMIT.max(4 * start.elapsed()),
        };
        let executions = forcer.executions();
        let mut verdicts = Vec::new();
        for trial in trials.into_iter().take_while(|_| !replay.is_late()) {
            let switch = switches.0.partition_point(|&it| it < trial.address);
            let setting = SwitchSetting {
                switch,
                execution: executions[switch].saturating_sub(trial.later),
                value: match trial.change {
                    Change::OtherWay => 0,
                    Change::Value { value, .. } => value,
                },
            };
            // It ran before the input was opened, and so is the same for every input.
            if setting.execution == 0 {
                continue;
            }
            let outcome = forcer.run(replay.seed(), Some(setting), limit)?;
            if outcome != Outcome::Lost {
                verdicts.push(Verdict { trial, outcome });
            }
        }
        Ok(verdicts)
    }

    fn trials(&self, leader: &Leader, observations: &Observations) -> Vec<Trial> {
        let program = self.subject.program();
        let executed = self.lines[leader.id].executed.iter();
        let mut executed: Vec<_> = executed.map(|&it| &self.slice.executed[it]).collect();
        let steps = |it: &Executed| it.nearest.map_or(f64::INFINITY, |it| it.steps);
        executed.sort_by(|a, b| steps(a).total_cmp(&steps(b)));
        let is_branch = |address: &Address| program.branches().binary_search(address).is_ok();
        let branches = executed.iter().filter(|it| is_branch(&it.address));
        let branches = branches
            .take(MOST_BRANCHES)
            .map(|it| (it, Change::OtherWay));

        let findings = self.good_findings(leader, observations).into_iter();
        let value = findings.rev().find_map(|(predicate, _)| {
            let Predicate::Value { site, test } = predicate else {
                return None;
            };
            let seen = &observations.sites[self.focus.sites.binary_search(&site).ok()?];
            let value = test.usual_in_passes(seen)?;
            let at = program.sites()[site as usize];
            // Addresses are recorded without their digits, and another run's would be no good here.
            let can_force =
                matches!(at.kind, SiteKind::Register(_)) && !self.focus.pointers().contains(value);
            let instruction = executed.iter().find(|it| it.address == at.address)?;
            can_force.then_some((instruction, Change::Value { site, value }))
        });
        let trials = branches.chain(value).map(|(instruction, change)| Trial {
            line: leader.id,
            address: instruction.address,
            change,
            later: instruction.nearest.map_or(0, |it| it.later),
        });
        trials.collect()
    }
}
