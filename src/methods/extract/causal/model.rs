//! Causal's score: a pure function of [`Features`] and [`Weights`].
//!
//! A line's score is the product of its [`TERMS`], which reports group into [`Factors`].

use std::collections::HashMap;

use super::confidence;
use super::features::Features;
use super::terms::{PerTerm, TERMS};
use super::weights::Weights;
use crate::methods::rank::evidence::Factors;

/// The number of top lines that are tested by forcing.
const FORCED_LINES: usize = 80;
/// A score is divided by its place among its function's lines, raised to this power.
const VARIETY_POWER: f64 = 0.4;

/// The costs of a crash's lines, each with the id of its function. They do not depend on the terms'
/// weights, so fitting computes them once.
pub struct CrashCosts(pub Vec<(usize, PerTerm)>);

/// A line with the factors of its score.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ScoredLine {
    /// The line's index in [`Features::lines`].
    pub index: usize,
    pub factors: Factors,
}

impl ScoredLine {
    pub fn score(&self) -> f64 {
        self.factors.product()
    }

    /// Returns the score that the line would have if no line of its function were ahead of it.
    pub fn score_without_variety(&self) -> f64 {
        self.score() / self.factors.variety
    }
}

impl CrashCosts {
    pub fn new(crash: &Features) -> Self {
        let lines = crash.lines.iter();
        Self(Vec::from_iter(lines.map(|line| {
            (
                line.function.id,
                std::array::from_fn(|term| (TERMS[term].cost)(line, crash)),
            )
        })))
    }

    /// Scores every line with these weights of the terms, and returns the lines best first.
    pub fn rank(&self, weights: &PerTerm) -> Vec<ScoredLine> {
        let score = |(index, (_, costs)): (usize, &(usize, PerTerm))| {
            let mut factors = Factors::NEUTRAL;
            for ((term, weight), cost) in TERMS.iter().zip(weights).zip(costs) {
                *(term.factor)(&mut factors) *= (-weight * cost).exp();
            }
            ScoredLine { index, factors }
        };
        let mut ranked = Vec::from_iter(self.0.iter().enumerate().map(score));
        ranked.sort_by(|a, b| b.score().total_cmp(&a.score()));
        // The lines of one function score alike, and are right or wrong together. Lowering all but
        // the first makes the top lines offer different explanations.
        let mut places: HashMap<usize, f64> = HashMap::new();
        for line in &mut ranked {
            let place = places.entry(self.0[line.index].0).or_default();
            *place += 1.0;
            line.factors.variety = place.powf(-VARIETY_POWER);
        }
        ranked.sort_by(|a, b| b.score().total_cmp(&a.score()));
        ranked
    }
}

impl Weights {
    /// Scores every line, and returns them best first.
    pub fn rank(&self, features: &Features) -> Vec<ScoredLine> {
        CrashCosts::new(features).rank(&self.terms)
    }

    /// Returns the indices of the lines to force, given features that have no forced runs yet.
    pub fn lines_to_force(&self, features: &Features) -> Vec<usize> {
        let top = self.rank(features).into_iter().take(FORCED_LINES);
        top.map(|line| line.index).collect()
    }

    /// Returns the chance that the first of the `ranked` lines is right.
    pub fn confidence(&self, features: &Features, ranked: &[ScoredLine]) -> Option<f64> {
        Some(confidence::chance(
            &self.signs,
            &confidence::signs(features, ranked)?,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The line is 2 steps away, in a function of 5 lines and 4 callers, and flipping it stops the
    /// crash. Reaching it separates the labels by 0.5, and its condition the near ones by 0.78.
    const FEATURES: &str = r#"{"runs": {"crashing": 10, "passing": 10}, "near_passing": 8,
        "is_bad_operand": true, "lines": [{"distance": 2, "cues": ["Involved"], "callee_callers": 10,
        "function": {"id": 0, "lines": 5, "callers": 4, "entered": {"crashing": 10, "passing": 5}},
        "reached": {"crashing": 10, "passing": 5}, "held": {"crashing": 9, "passing": 1},
        "held_near": {"crashing": 9, "passing": 1},
        "forced_runs": [{"change": "FlipBranch", "effect": "Pass", "work_kept": 50}]}]}"#;

    #[test]
    fn each_weight_changes_the_score_as_documented() {
        let features: Features = serde_json::from_str(FEATURES).unwrap();
        for (name, expected) in [
            ("distance_power", 1.0 / 9.0),
            ("involved_odds", 1.0),
            ("leaving_odds", 0.5),
            ("bad_operand_odds", 0.5),
            ("reach_odds", 0.5_f64.powf(0.5)),
            ("condition_odds", 0.5_f64.powf(0.22)),
            ("flip_odds", 0.5_f64.powf(63.0 / 64.0)),
            ("no_effect_odds", 1.0),
            ("callers_power", 1.0 / 16.0),
            ("callee_power", 0.25),
            ("size_power", 1.0 / 16.0),
        ] {
            let weight = |term: usize| match &TERMS[term] {
                term if term.name == name => term.weight(2.0),
                _ => 0.0,
            };
            let found = CrashCosts::new(&features).rank(&std::array::from_fn(weight))[0].score();
            assert!((found - expected).abs() < 1e-9, "{name}: {found}");
        }
    }
}
