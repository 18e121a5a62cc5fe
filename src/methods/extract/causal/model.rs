//! Causal's score: a pure function of [`Features`] and [`Weights`].
//!
//! A line's score is the product of its [`TERMS`], which reports group into [`Factors`]. A line may
//! play several [`Part`]s (roles) in the crash; it is scored in each, and the highest score counts.

use std::collections::BTreeMap;

use super::features::Features;
use super::terms::{LineInPart, PerTerm, TERMS};
use super::weights::{Constants, Weights};
use crate::methods::rank::evidence::Factors;
use crate::trace::Part;

/// The number of top lines that are tested by forcing.
const FORCED_LINES: usize = 80;

/// The costs of a crash's lines. They do not depend on the terms' weights, so fitting computes
/// them once.
pub struct CrashCosts {
    /// One entry for each part of each line, in the order of the lines.
    rows: Vec<(usize, Option<Part>, PerTerm)>,
    executed_lines: usize,
}

/// A line with the factors of its score.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ScoredLine {
    /// The line's index in [`Features::lines`].
    pub index: usize,
    /// The part in which the line scores highest, or `None` if the fault does not depend on it.
    pub part: Option<Part>,
    /// The cost of each term in that part.
    pub costs: PerTerm,
    pub factors: Factors,
}

impl ScoredLine {
    pub fn score(&self) -> f64 {
        self.factors.product()
    }

    /// Returns the score that the line would have if no line of its part were ahead of it.
    pub fn score_without_variety(&self) -> f64 {
        self.score() / self.factors.variety
    }
}

impl CrashCosts {
    pub fn new(crash: &Features, constants: Constants) -> Self {
        let mut rows = Vec::new();
        for (index, features) in crash.lines.iter().enumerate() {
            let parts = (features.parts.iter()).map(|&(part, distance)| (Some(part), distance));
            let unconnected = features.parts.is_empty().then_some((None, f64::INFINITY));
            for (part, distance) in parts.chain(unconnected) {
                let line = LineInPart {
                    features,
                    part,
                    distance,
                    runs: crash.runs,
                    constants,
                };
                let costs = std::array::from_fn(|term| (TERMS[term].cost)(&line));
                rows.push((index, part, costs));
            }
        }
        Self {
            rows,
            executed_lines: crash.executed_lines,
        }
    }

    /// Scores every line with these weights of the terms, and returns the lines best first.
    pub fn rank(&self, weights: &PerTerm) -> Vec<ScoredLine> {
        let mut by_part: BTreeMap<Option<Part>, Vec<ScoredLine>> = BTreeMap::new();
        for &(index, part, costs) in &self.rows {
            let mut factors = Factors::NEUTRAL;
            for ((term, weight), cost) in TERMS.iter().zip(weights).zip(costs) {
                *(term.factor)(&mut factors) *= (-weight * cost).exp();
            }
            by_part.entry(part).or_default().push(ScoredLine {
                index,
                part,
                costs,
                factors,
            });
        }
        // Lines of one part score alike, yet only one of them can be to blame. Dividing each score
        // by its place in the part makes the first few lines offer different explanations.
        let line_count = self.rows.last().map_or(0, |&(index, ..)| index + 1);
        let mut best_by_line: Vec<Option<ScoredLine>> = vec![None; line_count];
        for (part, mut rivals) in by_part {
            rivals.sort_by(|a, b| b.score().total_cmp(&a.score()));
            for (place, mut rival) in (1..).zip(rivals) {
                let place = part.map_or(self.executed_lines, |_| place);
                rival.factors.variety = (place as f64).recip();
                let best = &mut best_by_line[rival.index];
                if best.is_none_or(|best| rival.score() > best.score()) {
                    *best = Some(rival);
                }
            }
        }
        let mut ranked = Vec::from_iter(best_by_line.into_iter().flatten());
        ranked.sort_by(|a, b| b.score().total_cmp(&a.score()));
        ranked
    }
}

impl Weights {
    /// Scores every line, and returns them best first.
    pub fn rank(&self, features: &Features) -> Vec<ScoredLine> {
        CrashCosts::new(features, self.constants).rank(&self.terms)
    }

    /// Returns the indices of the lines to force, given features that have no forced runs yet.
    pub fn lines_to_force(&self, features: &Features) -> Vec<usize> {
        let top = self.rank(features).into_iter().take(FORCED_LINES);
        top.map(|line| line.index).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The line steers from 2 steps away and has 4 callers, and forcing it changes nothing. Its
    /// condition separates the labels by 0.8, and reaching it by 0.5.
    const FEATURES: &str = r#"{"runs": {"crashing": 10, "passing": 10}, "executed_lines": 1,
        "lines": [{"parts": [["Steers", 2]], "callers": 4,
        "reached": {"crashing": 10, "passing": 5}, "held": {"crashing": 9, "passing": 1},
        "forced_runs": [{"change": "FlipBranch", "effect": "SameCrash"}]}]}"#;

    #[test]
    fn each_weight_changes_the_score_as_documented() {
        let features: Features = serde_json::from_str(FEATURES).unwrap();
        let neutral = Weights {
            terms: [0.0; TERMS.len()],
            constants: Constants {
                max_distance: 20.0,
                base_separation: 0.1,
            },
        };
        let check = |changes: &[(&str, f64)], expected: f64| {
            let mut numbers: BTreeMap<String, f64> = toml::from_str(&neutral.to_toml()).unwrap();
            numbers.extend(changes.iter().map(|&(name, value)| (name.into(), value)));
            let weights = Weights::parse(&toml::to_string(&numbers).unwrap()).unwrap();
            let found = weights.rank(&features)[0].score();
            assert!((found - expected).abs() < 1e-9, "{changes:?}: {found}");
        };
        check(&[], 1.0);
        check(&[("decay", 1.0)], (-2.0_f64).exp());
        check(&[("decay", 1.0), ("max_distance", 1.0)], (-1.0_f64).exp());
        check(&[("condition_power", 1.0)], 0.9 / 1.1);
        check(&[("reach_power", 1.0)], 0.6 / 1.1);
        check(&[("reach_power", 1.0), ("base_separation", 1.0)], 0.75);
        check(&[("callers_power", 0.5)], 0.5);
        check(&[("release_odds", 5.0)], 0.2);
        check(&[("forcing_odds", 2.5)], 0.16);
    }
}
