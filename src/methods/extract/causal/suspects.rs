//! Scored lines as a ranking, with the reasons for each and the reasons to doubt them all.

use super::inquiry::Inquiry;
use super::intervene::Verdict;
use super::observations::Observations;
use super::score::{Leader, separation};
use crate::methods::extract::predicates::{self, Finding, Predicate, Seen};
use crate::methods::extract::tally::Tally;
use crate::methods::rank::Suspect;
use crate::methods::rank::evidence::{Bin, Condition};

/// So many lines get names from the debug information, their values and their chains.
const EXPLAINED: usize = 50;
/// A predicate that separates the labels less than this is not worth a reader's time.
const WORTH_SAYING: f64 = 0.2;
/// The evidence is weak if none of the first few lines separates the labels this well,
const FIRST_FEW: usize = 3;
const CONVINCING: f64 = 0.5;
/// or if so many lines score almost as much as the first.
const CROWD: usize = 10;
const ALMOST: f64 = 0.85;

impl Inquiry<'_> {
    pub(super) fn suspects(
        &self,
        leaders: &[Leader],
        verdicts: &[Verdict],
        seen: &Observations,
    ) -> Vec<Suspect> {
        let best = leaders.first().map_or(1.0, Leader::score);
        let suspect = |(index, leader): (usize, &Leader)| {
            let mut suspect = self.suspect(leader, seen, index < EXPLAINED)?;
            suspect.score = (suspect.score / best).sqrt();
            let own: Vec<&Verdict> = verdicts
                .iter()
                .filter(|it| it.trial.line == leader.id)
                .collect();
            suspect.why.extend(self.outcome(&own));
            Some(suspect)
        };
        leaders.iter().enumerate().filter_map(suspect).collect()
    }

    fn suspect(&self, leader: &Leader, seen: &Observations, in_full: bool) -> Option<Suspect> {
        let (program, line, all) = (self.subject.program(), &self.lines[leader.id], seen.runs());
        let involvement = leader
            .part
            .map(|it| self.involvement(it))
            .map(|(at, it)| (at.address, it));
        let (at, role) = match involvement {
            Some((at, involvement)) => (at, self.role(at, involvement)),
            None => (
                self.slice.executed[line.executed[0]].address,
                "it ran before the crash, which does not depend on it directly".to_owned(),
            ),
        };
        let mut suspect = Suspect::at(program, at, leader.score(), role)?;
        suspect.factors = Some(leader.factors);
        if all.passing > 0 && separation(leader.held(), all) >= WORTH_SAYING {
            let condition = in_full.then(|| self.condition(leader, seen));
            let (text, held) = match (&condition, leader.finding) {
                (Some(it), _) => (
                    it.text.clone(),
                    Tally::new(it.held.crashing, it.held.passing),
                ),
                (None, Some((predicate, held))) => {
                    let pointers = self.focus.pointers();
                    (predicates::describe(predicate, program, pointers), held)
                }
                (None, None) => (predicates::REACHED.to_owned(), leader.reached),
            };
            suspect.why.push(format!("{text} {}", held.out_of(all)));
            suspect.condition = condition;
        }
        if let Some((at, involvement)) = involvement.filter(|_| in_full) {
            suspect.chain = self.chain(at, involvement);
        }
        Some(suspect)
    }

    /// Of the line's predicates that are about as good as its best, the plainest that has names.
    fn condition(&self, leader: &Leader, seen: &Observations) -> Condition {
        let all = seen.runs();
        let Some(best) = leader.finding else {
            return reaching(leader.reached, all);
        };
        let worded = |finding: Finding| {
            let position = |ids: &[u32], id: u32| ids.partition_point(|&it| it < id);
            let seen = match finding.0 {
                Predicate::Value { site, .. } => {
                    Seen::Values(&seen.sites[position(&self.focus.sites, site)])
                }
                Predicate::Branch { branch, .. } => {
                    Seen::Ways(&seen.branches[position(&self.focus.branches, branch)])
                }
            };
            let pointers = self.focus.pointers();
            predicates::condition(finding, seen, all, self.subject.program(), pointers)
        };
        let good = self.good_findings(leader, seen).into_iter();
        let named = good.map(|it| (it.1, worded(it))).filter(|(_, it)| it.1);
        let mistakes = |held: Tally| all.crashing - held.crashing + held.passing;
        let plainest = named.min_by_key(|(held, (it, _))| (mistakes(*held), it.text.len()));
        plainest.map_or_else(|| worded(best), |(_, it)| it).0
    }

    /// `leaders` are sorted.
    pub(super) fn doubts(&self, leaders: &[Leader], all: Tally) -> Vec<String> {
        let mut doubts = Vec::new();
        if self.slice.is_cut && !self.subject.crash().is_stack_overflow() {
            doubts.push(
                "the crashing run is too long to follow whole, so only its last part is analysed. \
                 A cause before that is missed; a shorter input, or more --time, may bring it in",
            );
        }
        let convinces = |leader: &Leader| separation(leader.held(), all) >= CONVINCING;
        let crowd = leaders
            .iter()
            .filter(|it| it.merit() >= ALMOST * leaders[0].merit());
        if all.passing > 0 && !leaders.iter().take(FIRST_FEW).any(convinces) {
            doubts.push(
                "the evidence is weak: no condition on the first lines tells the crashing runs \
                 from the passing ones. They lead only because the crash depends on them closely",
            );
        } else if all.passing > 0 && crowd.count() >= CROWD {
            doubts.push(
                "the evidence is weak: ten lines or more are about equally suspect, so their order \
                 says little. Read them as a group",
            );
        }
        doubts.into_iter().map(str::to_owned).collect()
    }
}

fn reaching(reached: Tally, all: Tally) -> Condition {
    let bin = |label: &str, holds: bool, runs: Tally| Bin {
        label: label.to_owned(),
        holds,
        runs: runs.into(),
    };
    Condition {
        text: predicates::REACHED.to_owned(),
        held: reached.into(),
        total: all.into(),
        values: vec![
            bin("ran", true, reached),
            bin("did not run", false, all - reached),
        ],
    }
}
