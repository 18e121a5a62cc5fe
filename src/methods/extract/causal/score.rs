//! A line's score, from its part in the traced crash and from what the other runs did there.
//!
//! docs/causal.md says how the constants were chosen.

use std::collections::BTreeMap;

use super::focus::Line;
use super::inquiry::Inquiry;
use super::intervene::{Change, Verdict};
use super::observations::Observations;
use crate::methods::extract::predicates::{self, Finding};
use crate::methods::extract::tally::Tally;
use crate::methods::extract::values::Accuracy;
use crate::methods::rank::evidence::Factors;
use crate::trace::{Executed, Involvement, Part};

/// By how much the score falls with each step from the fault.
const DECAY: f64 = 0.45;
/// The distance given to a line that the fault does not depend on. It may be what should have.
const UNCONNECTED: f64 = 20.0;
/// What a condition that tells nothing scores, against 1 more for a perfect one.
const BASE: f64 = 0.1;
/// The powers of the line's best condition, and of the mere fact that it ran.
const CONDITION: f64 = 1.5;
const REACH: f64 = 0.5;
/// The score falls by this power of the number of places that call the line's function.
const SHARING: f64 = 0.5;
/// The call across which a pointer was kept is so many times likelier than any other part.
const RELEASE: f64 = 5.0;
/// Forcing multiplies the score by this if it stops the crash, and divides it if nothing changes.
const FORCING: f64 = 2.5;
/// Predicates that separate the labels this much less than the best are as good to show or force.
const AS_GOOD: f64 = 0.03;

/// A line with its score.
#[derive(Clone)]
pub struct Leader {
    /// The line's position in the inquiry.
    pub id: usize,
    pub(super) factors: Factors,
    /// The part that speaks most against it: positions among the executed, and their involvements.
    pub(super) part: Option<(usize, usize)>,
    /// The runs that reached it.
    pub(super) reached: Tally,
    /// Its best predicate, if that says more than that it ran.
    pub(super) finding: Option<Finding>,
}

impl Leader {
    pub fn score(&self) -> f64 {
        self.factors.product()
    }

    /// The score that it would have with no other line ahead of it in its part.
    pub fn merit(&self) -> f64 {
        self.score() / self.factors.variety
    }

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

impl Inquiry<'_> {
    /// Every line, the best first.
    pub fn leaders(&self, observations: &Observations) -> Vec<Leader> {
        self.leaders_after(&[], observations)
    }

    /// Only one line of a part can be to blame, and lines of one part tend to score alike. So each
    /// gives way to those ahead of it, and the first few lines offer different explanations.
    pub(super) fn leaders_after(&self, verdicts: &[Verdict], seen: &Observations) -> Vec<Leader> {
        let mut leaders: Vec<Leader> = Vec::new();
        let mut parts: BTreeMap<Part, Vec<Leader>> = BTreeMap::new();
        for (id, line) in self.lines.iter().enumerate() {
            let unconnected = self.unconnected(id, line, seen);
            let verdicts: Vec<&Verdict> =
                verdicts.iter().filter(|it| it.trial.line == id).collect();
            for (part, position) in self.nearest_in_each_part(line) {
                let leader = self.playing(&unconnected, position, &verdicts);
                parts.entry(part).or_default().push(leader);
            }
            leaders.push(unconnected);
        }
        for mut rivals in parts.into_values() {
            rivals.sort_by(|a, b| b.score().total_cmp(&a.score()));
            for (place, mut rival) in (1..).zip(rivals) {
                rival.factors.variety = f64::from(place).recip();
                let best = &mut leaders[rival.id];
                if best.part.is_none() || rival.score() > best.score() {
                    *best = rival;
                }
            }
        }
        leaders.sort_by(|a, b| b.score().total_cmp(&a.score()));
        leaders
    }

    /// The line as it scores if the fault does not depend on it.
    fn unconnected(&self, id: usize, line: &Line, observations: &Observations) -> Leader {
        let all = observations.runs();
        let accuracy = |&held: &Tally| Accuracy::of(held, all);
        let blocks = line.blocks.iter().map(|&it| observations.blocks[it]);
        let reached = match self.subject.crash().place.as_ref() == Some(&line.source) {
            // A sanitizer's check can fail before the block of its access is entered.
            true => blocks
                .map(|it| Tally::new(all.crashing, it.passing))
                .min_by_key(accuracy),
            false => blocks.max_by_key(|it| (accuracy(it), it.crashing)),
        };
        let reached = reached.unwrap_or_default();
        let finding = self
            .findings(line, observations)
            .max_by_key(|it| accuracy(&it.1));
        let finding = finding.filter(|it| accuracy(&it.1) > accuracy(&reached));
        let held = finding.map_or(reached, |(_, held)| held);
        let contrast = |held: Tally| (separation(held, all) + BASE) / (1.0 + BASE);
        let callers = self.slice.executed[line.executed[0]].callers;
        let factors = Factors {
            nearness: (-DECAY * UNCONNECTED).exp(),
            contrast: contrast(held).powf(CONDITION) * contrast(reached).powf(REACH),
            specificity: f64::from(callers).powf(-SHARING),
            part: RELEASE.recip(),
            forcing: FORCING.recip(),
            variety: (self.lines.len() as f64).recip(),
        };
        Leader {
            id,
            factors,
            part: None,
            reached,
            finding,
        }
    }

    fn playing(&self, line: &Leader, position: (usize, usize), verdicts: &[&Verdict]) -> Leader {
        let (_, involvement) = self.involvement(position);
        let changes_nothing = |it: &&Verdict| it.changes_nothing(self.subject.crash());
        let flip_cures = |it: &&Verdict| it.trial.change == Change::OtherWay && it.cures();
        let forcing = match involvement.part {
            _ if !verdicts.is_empty() && verdicts.iter().all(changes_nothing) => -2,
            // Turning away from the fault cures any crash. Changing its value shows more.
            Part::Steers if verdicts.iter().any(flip_cures) => 0,
            _ => -1,
        };
        let factors = Factors {
            nearness: (-DECAY * involvement.steps.min(UNCONNECTED)).exp(),
            part: if involvement.part == Part::Releases {
                1.0
            } else {
                RELEASE.recip()
            },
            forcing: FORCING.powi(forcing),
            variety: 1.0,
            ..line.factors
        };
        Leader {
            factors,
            part: Some(position),
            ..line.clone()
        }
    }

    /// A function's opening line only receives what the call gives it, and so plays no part.
    fn nearest_in_each_part(&self, line: &Line) -> BTreeMap<Part, (usize, usize)> {
        let mut nearest = BTreeMap::new();
        for &index in &line.executed {
            let instruction = &self.slice.executed[index];
            for (number, it) in instruction.involvements.iter().enumerate() {
                if instruction.is_opening && it.part != Part::Faults {
                    continue;
                }
                let best = nearest.entry(it.part).or_insert((index, number));
                if it.steps < self.involvement(*best).1.steps {
                    *best = (index, number);
                }
            }
        }
        nearest
    }

    pub(super) fn involvement(&self, (index, number): (usize, usize)) -> (&Executed, &Involvement) {
        let instruction = &self.slice.executed[index];
        (instruction, &instruction.involvements[number])
    }

    /// The best predicates of each of the line's instructions.
    pub(super) fn findings(
        &self,
        line: &Line,
        observations: &Observations,
    ) -> impl Iterator<Item = Finding> {
        let (all, focus) = (observations.runs(), &self.focus);
        let values = line.sites.iter().map(move |&index| {
            predicates::best_witnessed_value(focus.sites[index], &observations.sites[index], all)
        });
        let branches = line.branches.iter().map(move |&index| {
            let ways = &observations.branches[index];
            predicates::best_witnessed_way(focus.branches[index], ways, all)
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
}
