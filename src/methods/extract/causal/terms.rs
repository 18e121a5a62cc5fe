//! The terms of Causal's score. Each has one weight, which `rcabench train fit` finds.
//!
//! To add a weight, add an entry to [`TERMS`] and a line to `weights.toml`. Scoring, fitting and
//! the table of what each term earns all follow from this list.

use super::features::{Effect, ForcedRun, Intervention, LineFeatures};
use super::weights::Constants;
use crate::methods::corpus::Tally;
use crate::methods::rank::evidence::Factors;
use crate::trace::Part;

/// One reason to suspect a line less. It multiplies the score by `exp(-weight × cost)`.
pub struct Term {
    /// The key in `weights.toml`.
    pub name: &'static str,
    /// Whether that file holds `exp(weight)`, which is easier to read for a cost of 0 or 1.
    pub is_odds: bool,
    /// The factor under which reports show the term.
    pub factor: fn(&mut Factors) -> &mut f64,
    /// The cost, which is 0 for the most suspect line and never negative.
    pub cost: fn(&LineInPart<'_>) -> f64,
}

/// A number for each of [`TERMS`].
pub type PerTerm = [f64; TERMS.len()];

pub const TERMS: &[Term] = &[
    Term {
        name: "decay",
        is_odds: false,
        factor: |factors| &mut factors.nearness,
        cost: |line| line.distance.min(line.constants.max_distance),
    },
    Term {
        name: "condition_power",
        is_odds: false,
        factor: |factors| &mut factors.contrast,
        cost: |line| line.lack_of_contrast(line.features.held),
    },
    Term {
        name: "reach_power",
        is_odds: false,
        factor: |factors| &mut factors.contrast,
        cost: |line| line.lack_of_contrast(line.features.reached),
    },
    Term {
        name: "callers_power",
        is_odds: false,
        factor: |factors| &mut factors.specificity,
        cost: |line| f64::from(line.features.callers.max(1)).ln(),
    },
    Term {
        name: "release_odds",
        is_odds: true,
        factor: |factors| &mut factors.part,
        cost: |line| f64::from(line.part != Some(Part::Releases)),
    },
    Term {
        name: "forcing_odds",
        is_odds: true,
        factor: |factors| &mut factors.forcing,
        cost: |line| line.forcing_cost(),
    },
];

/// A line in one of the parts that it plays, which is all that a term may look at.
pub struct LineInPart<'a> {
    pub features: &'a LineFeatures,
    /// The part, or `None` if the fault does not depend on the line.
    pub part: Option<Part>,
    /// The distance from the fault in that part, which is infinite if there is none.
    pub distance: f64,
    /// All the runs that were observed.
    pub runs: Tally,
    pub constants: Constants,
}

impl LineInPart<'_> {
    /// Returns 0 if the runs of `held` are just the crashing ones, and more the less they are.
    fn lack_of_contrast(&self, held: Tally) -> f64 {
        let base = self.constants.base_separation;
        ((1.0 + base) / (held.separation(self.runs) + base)).ln()
    }

    /// Returns 0 if forcing confirms the line, 2 if it speaks against the line, and otherwise 1.
    fn forcing_cost(&self) -> f64 {
        let flip_stops_crash = self.features.forced_runs.contains(&ForcedRun {
            change: Intervention::FlipBranch,
            effect: Effect::Pass,
        });
        match self.part {
            Some(_) if self.features.forcing_changed_nothing() => 2.0,
            // Flipping a guard of the fault stops any crash, so only a steering branch counts.
            Some(Part::Steers) if flip_stops_crash => 0.0,
            _ => 1.0,
        }
    }
}
