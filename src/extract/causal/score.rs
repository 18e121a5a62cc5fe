//! A line's score, from its part in the traced crash and from what the other runs did there.

use super::inquiry::{Inquiry, Line};
use super::intervene::{Change, Verdict};
use super::observations::Observations;
use super::trace::{Executed, Involvement, Part};
use crate::extract::predicates::{self, Finding};
use crate::extract::tally::Tally;
use crate::extract::values::Accuracy;
use crate::rank::evidence::Factors;

/// By how much the score falls with each step from the fault.
const DECAY: f64 = 0.3;
/// The distance given to a line that the fault does not depend on. It may be what should have.
const UNCONNECTED: f64 = 20.0;
/// What a line scores by nearness alone, against 1 more for a perfect condition.
const BASE: f64 = 0.1;
/// A branch that stops the crash and leaves the rest of the run as it was scores this many times
/// more than an untested line. The gain halves with so many blocks of the run left out.
const CURE: f64 = 4.0;
const HALF_CURE: f64 = 4.0;
/// The score falls by this power of the number of places that call the line's function.
const SHARING: f64 = 0.2;

/// Predicates that separate the labels this much less than the best are as good to show or force.
const AS_GOOD: f64 = 0.03;

/// A line with its score.
#[derive(Clone)]
pub struct Leader {
    /// The line's position in the inquiry.
    pub id: usize,
    pub score: f64,
    pub(super) factors: Factors,
    /// The runs that reached it.
    pub(super) reached: Tally,
    /// Its best predicate, if that says more than that it ran.
    pub(super) finding: Option<Finding>,
    /// The forced run that speaks most against it.
    pub(super) verdict: Option<Verdict>,
}

impl Leader {
    pub(super) fn held(&self) -> Tally {
        self.finding.map_or(self.reached, |(_, held)| held)
    }
}

/// The share of crashes less the share of passes in which something held. With no pass to compare
/// with, all that ran is as likely as any other.
pub fn separation(held: Tally, all: Tally) -> f64 {
    match all.passing {
        0 => f64::from(held.crashing) / f64::from(all.crashing.max(1)),
        _ => (2.0 * Accuracy::of(held, all).value() - 1.0).max(0.0),
    }
}

/// In steps. The crash shows at the fault, but is seldom mended there.
fn handicap(instruction: &Executed, part: Part) -> f64 {
    match part {
        _ if instruction.in_prologue => 6.0,
        Part::Releases => 0.0,
        Part::Faults => 4.0,
        _ => 3.0,
    }
}

/// From 0 to 1.
fn cleanness(verdict: &Verdict) -> f64 {
    match verdict.trial.change {
        Change::OtherWay if verdict.cures() => HALF_CURE / (HALF_CURE + verdict.skipped as f64),
        _ => 0.0,
    }
}

impl Inquiry<'_> {
    /// Every line, the best first.
    pub fn leaders(&self, observations: &Observations) -> Vec<Leader> {
        let lines = self.lines.iter().enumerate();
        let leader = |(id, line): (usize, &Line)| self.leader(id, line, observations);
        let mut leaders: Vec<Leader> = lines.map(leader).collect();
        leaders.sort_by(|a, b| b.score.total_cmp(&a.score));
        leaders
    }

    fn leader(&self, id: usize, line: &Line, observations: &Observations) -> Leader {
        let all = observations.runs();
        let accuracy = |&held: &Tally| Accuracy::of(held, all);
        let blocks = line.blocks.iter().map(|&it| observations.blocks[it]);
        let reached = blocks.max_by_key(|it| (accuracy(it), it.crashing));
        let reached = reached.unwrap_or_default();
        let finding = self
            .findings(line, observations)
            .max_by_key(|it| accuracy(&it.1));
        let finding = finding.filter(|it| accuracy(&it.1) > accuracy(&reached));
        let held = finding.map_or(reached, |(_, held)| held);
        let first = &self.slice.executed[line.executed[0]];
        let (steps, handicap) = match self.involvement(line) {
            Some((at, it)) => (it.steps.min(UNCONNECTED), handicap(at, it.part)),
            None => (UNCONNECTED, handicap(first, Part::Carries)),
        };
        let factors = Factors {
            nearness: (-DECAY * steps).exp(),
            part: (-DECAY * handicap).exp(),
            contrast: (separation(held, all) + BASE) / (1.0 + BASE),
            forcing: CURE.recip(),
            specificity: f64::from(first.callers).powf(-SHARING),
        };
        Leader {
            id,
            score: factors.product(),
            factors,
            reached,
            finding,
            verdict: None,
        }
    }

    /// The best predicates of each of the line's instructions.
    pub(super) fn findings(
        &self,
        line: &Line,
        observations: &Observations,
    ) -> impl Iterator<Item = Finding> {
        let (all, focus) = (observations.runs(), &self.focus);
        let values = line.sites.iter().flat_map(move |&index| {
            let (site, seen) = (focus.sites[index], &observations.sites[index]);
            let kind = self.subject.program().sites()[site as usize].kind;
            [
                predicates::best_equality(site, seen, all),
                predicates::best_for_site(site, kind, seen, all),
            ]
        });
        let branches = line.branches.iter().map(move |&index| {
            predicates::best_for_branch(focus.branches[index], &observations.branches[index], all)
        });
        let found = values.chain(branches).flatten();
        found.filter(|(predicate, _)| !predicate.is_reached())
    }

    /// A leader's predicates that are about as good as its best, if that says more than that it ran.
    pub(super) fn good_findings(&self, leader: &Leader, seen: &Observations) -> Vec<Finding> {
        let of = |finding: &Finding| separation(finding.1, seen.runs());
        let least = leader
            .finding
            .map_or(f64::INFINITY, |best| of(&best) - AS_GOOD);
        let findings = self.findings(&self.lines[leader.id], seen);
        findings.filter(|it| of(it) >= least).collect()
    }

    /// The part that speaks most against a line, and the instruction that plays it.
    pub(super) fn involvement(&self, line: &Line) -> Option<(&Executed, &Involvement)> {
        let executed = line.executed.iter().map(|&it| &self.slice.executed[it]);
        let all = executed.flat_map(|at| at.involvements.iter().map(move |it| (at, it)));
        let steps = |(at, it): &(&Executed, &Involvement)| it.steps + handicap(at, it.part);
        all.min_by(|a, b| steps(a).total_cmp(&steps(b)))
    }
}

/// Scores the lines again in the light of the forced runs.
pub fn weigh(leaders: &mut [Leader], verdicts: &[Verdict]) {
    for leader in leaders.iter_mut() {
        let own = verdicts.iter().filter(|it| it.trial.line == leader.id);
        let weight = |it: &Verdict| cleanness(it) + f64::from(u8::from(it.cures()));
        leader.verdict = own.max_by(|a, b| weight(a).total_cmp(&weight(b))).cloned();
        let cleanness = leader.verdict.as_ref().map_or(0.0, cleanness);
        leader.factors.forcing = CURE.powf(cleanness - 1.0);
        leader.score = leader.factors.product();
    }
    leaders.sort_by(|a, b| b.score.total_cmp(&a.score));
}
