//! Causal's score: a pure function of [`Features`] and [`Weights`].
//!
//! A line's score is the product of six [`Factors`]. A line may play several [`Part`]s (roles) in
//! the crash; it is scored in each, and the highest score counts.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::features::{Effect, Features, ForcedRun, Intervention, LineFeatures};
use crate::methods::corpus::Tally;
use crate::methods::rank::evidence::Factors;
use crate::trace::Part;

pub static WEIGHTS: LazyLock<Weights> =
    LazyLock::new(|| toml::from_str(include_str!("weights.toml")).expect("the weights are valid"));

/// The fitted numbers in the score.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Weights {
    /// `nearness` is `exp(-decay × distance)`.
    pub decay: f64,
    /// The cap on distances. A line that the fault does not depend on gets this distance rather
    /// than no score, because the bug may be that the fault should have depended on it.
    pub max_distance: f64,
    /// The amount added to each separation in `contrast`, so that none makes the score zero.
    pub base_separation: f64,
    /// The power in `contrast` of how well the line's best condition separates the labels.
    pub condition_power: f64,
    /// The power in `contrast` of how well reaching the line separates the labels.
    pub reach_power: f64,
    /// `specificity` is the number of callers to the power of minus this.
    pub callers_power: f64,
    /// `part` is 1 for [`Part::Releases`], and the reciprocal of this for every other part.
    pub release_odds: f64,
    /// The multiplier of `forcing` if a flip stops the crash, and its divisor if nothing changes.
    pub forcing_odds: f64,
}

/// A line with the factors of its score.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ScoredLine {
    /// The line's index in [`Features::lines`].
    pub index: usize,
    /// The part in which the line scores highest, or `None` if the fault does not depend on it.
    pub part: Option<Part>,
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

impl Weights {
    /// Scores every line, and returns them best first.
    pub fn rank(&self, features: &Features) -> Vec<ScoredLine> {
        let mut ranked = Vec::new();
        let mut by_part: BTreeMap<Part, Vec<ScoredLine>> = BTreeMap::new();
        for (index, line) in features.lines.iter().enumerate() {
            let unconnected = self.unconnected_factors(line, features);
            let scored = |part, factors| ScoredLine {
                index,
                part,
                factors,
            };
            ranked.push(scored(None, unconnected));
            for &(part, distance) in &line.parts {
                let factors = self.factors_in_part(line, part, distance, unconnected);
                let rivals = by_part.entry(part).or_default();
                rivals.push(scored(Some(part), factors));
            }
        }
        // Lines of one part score alike, yet only one of them can be to blame. Dividing each score
        // by its place in the part makes the first few lines offer different explanations.
        for mut rivals in by_part.into_values() {
            rivals.sort_by(|a, b| b.score().total_cmp(&a.score()));
            for (place, mut rival) in (1..).zip(rivals) {
                rival.factors.variety = f64::from(place).recip();
                let best = &mut ranked[rival.index];
                if best.part.is_none() || rival.score() > best.score() {
                    *best = rival;
                }
            }
        }
        ranked.sort_by(|a, b| b.score().total_cmp(&a.score()));
        ranked
    }

    /// Returns the factors that the line has if the fault does not depend on it.
    fn unconnected_factors(&self, line: &LineFeatures, features: &Features) -> Factors {
        let base = self.base_separation;
        let contrast = |held: Tally| (held.separation(features.runs) + base) / (1.0 + base);
        Factors {
            nearness: (-self.decay * self.max_distance).exp(),
            contrast: contrast(line.held).powf(self.condition_power)
                * contrast(line.reached).powf(self.reach_power),
            specificity: f64::from(line.callers).powf(-self.callers_power),
            part: self.release_odds.recip(),
            forcing: self.forcing_odds.recip(),
            variety: (features.lines.len() as f64).recip(),
        }
    }

    /// Returns the factors that the line has as the best one of `part`.
    fn factors_in_part(
        &self,
        line: &LineFeatures,
        part: Part,
        distance: f64,
        unconnected: Factors,
    ) -> Factors {
        let flip_stops_crash = line.forced_runs.contains(&ForcedRun {
            change: Intervention::FlipBranch,
            effect: Effect::Pass,
        });
        // The exponents are shifted from 1, 0 and -1 so that the factor is at most 1.
        let forcing_power = match part {
            _ if line.forcing_changed_nothing() => -2,
            // Flipping a guard of the fault stops any crash, so only a steering branch counts.
            Part::Steers if flip_stops_crash => 0,
            _ => -1,
        };
        Factors {
            nearness: (-self.decay * distance.min(self.max_distance)).exp(),
            part: match part {
                Part::Releases => 1.0,
                _ => unconnected.part,
            },
            forcing: self.forcing_odds.powi(forcing_power),
            variety: 1.0,
            ..unconnected
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The line steers from 2 steps away and has 4 callers, and forcing it changes nothing. Its
    /// condition separates the labels by 0.8, and reaching it by 0.5.
    const FEATURES: &str = r#"{"runs": {"crashing": 10, "passing": 10}, "lines": [{
        "source": {"file": "a.c", "line": 1, "function": "f"}, "parts": [["Steers", 2]],
        "reached": {"crashing": 10, "passing": 5}, "held": {"crashing": 9, "passing": 1},
        "callers": 4, "forced_runs": [{"change": "FlipBranch", "effect": "SameCrash"}]}]}"#;

    #[test]
    fn each_weight_changes_the_score_as_documented() {
        let features: Features = serde_json::from_str(FEATURES).unwrap();
        let (condition, reach) = (0.9_f64 / 1.1, 0.6_f64 / 1.1);
        let contrast = condition.powf(1.5) * reach.sqrt();
        let usual = (-0.9_f64).exp() * contrast * 0.5 * 0.2 * 0.16;
        let check = |change: fn(&mut Weights), ratio: f64| {
            let mut weights = *WEIGHTS;
            change(&mut weights);
            let found = weights.rank(&features)[0].score() / usual;
            assert!((found - ratio).abs() < 1e-9, "{found} is not {ratio}");
        };
        check(|_| {}, 1.0);
        check(|weights| weights.decay += 1.0, (-2.0_f64).exp());
        check(|weights| weights.max_distance = 1.0, 0.45_f64.exp());
        let without_base = 0.8_f64.powf(1.5) * 0.5_f64.sqrt() / contrast;
        check(|weights| weights.base_separation = 0.0, without_base);
        check(|weights| weights.condition_power += 1.0, condition);
        check(|weights| weights.reach_power += 1.0, reach);
        check(|weights| weights.callers_power += 1.0, 0.25);
        check(|weights| weights.release_odds *= 2.0, 0.5);
        check(|weights| weights.forcing_odds *= 2.0, 0.25);
    }
}
