//! The terms of Causal's score. Each has one weight, which `rcabench train fit` finds.
//!
//! To add a weight, add an entry to [`TERMS`] and a line to `weights.toml`. Scoring, fitting and
//! the table of what each term earns all follow from this list.

use super::features::{Cue, Features, LineFeatures};
use crate::methods::rank::evidence::Factors;

/// The cap on distances. A line that the fault does not depend on gets this distance rather than no
/// score, because the bug may be that the fault should have depended on it.
const MAX_DISTANCE: f64 = 20.0;
/// A function with this many executed lines, or a callee with this many callers, is as good as any.
const MANY_LINES: f64 = 20.0;
const MANY_CALLERS: f64 = 20.0;
/// The near passing runs are joined by this many that are like all passing ones, so that a few of
/// them do not decide alone.
const PRIOR_RUNS: f64 = 2.0;
/// The work that a forced run kept is raised to this power. Much of it was done before the change,
/// so only a run that keeps nearly all has not turned away.
const WORK_POWER: i32 = 6;

/// One reason to suspect a line less. It multiplies the score by `exp(-weight × cost)`.
pub struct Term {
    /// The key in `weights.toml`.
    pub name: &'static str,
    /// Whether that file holds `exp(weight)`, which is easier to read for a cost of 0 or 1.
    pub is_odds: bool,
    /// The factor under which reports show the term.
    pub factor: fn(&mut Factors) -> &mut f64,
    /// The cost, which is 0 for the most suspect line and never negative.
    pub cost: fn(&LineFeatures, &Features) -> f64,
}

/// A number for each of [`TERMS`].
pub type PerTerm = [f64; TERMS.len()];

pub const TERMS: &[Term] = &[
    Term {
        name: "distance_power",
        is_odds: false,
        factor: |factors| &mut factors.nearness,
        cost: |line, crash| {
            let steps = line
                .distance
                .map_or(MAX_DISTANCE, |steps| steps.min(MAX_DISTANCE));
            locality(crash) * steps.ln_1p()
        },
    },
    Term {
        name: "involved_odds",
        is_odds: true,
        factor: |factors| &mut factors.part,
        cost: |line, crash| locality(crash) * lacks(line, Cue::Involved),
    },
    Term {
        name: "release_odds",
        is_odds: true,
        factor: |factors| &mut factors.part,
        cost: |line, _| lacks(line, Cue::Releases),
    },
    Term {
        name: "leaving_odds",
        is_odds: true,
        factor: |factors| &mut factors.part,
        cost: |line, _| lacks(line, Cue::Leaves),
    },
    Term {
        name: "before_key_odds",
        is_odds: true,
        factor: |factors| &mut factors.part,
        cost: |line, _| lacks(line, Cue::BeforeKeyLine),
    },
    Term {
        name: "after_receiving_odds",
        is_odds: true,
        factor: |factors| &mut factors.part,
        cost: |line, _| lacks(line, Cue::AfterReceiving),
    },
    Term {
        name: "bad_operand_odds",
        is_odds: true,
        factor: |factors| &mut factors.part,
        cost: |line, crash| {
            if crash.is_bad_operand {
                lacks(line, Cue::Fails)
            } else {
                0.0
            }
        },
    },
    Term {
        name: "reach_odds",
        is_odds: true,
        factor: |factors| &mut factors.contrast,
        cost: |line, crash| 1.0 - line.reached.separation(crash.runs),
    },
    Term {
        name: "condition_odds",
        is_odds: true,
        factor: |factors| &mut factors.contrast,
        cost: |line, crash| 1.0 - near_separation(line, crash),
    },
    Term {
        name: "flip_odds",
        is_odds: true,
        factor: |factors| &mut factors.forcing,
        cost: |line, _| 1.0 - line.work_kept_by_flipping().powi(WORK_POWER),
    },
    Term {
        name: "no_effect_odds",
        is_odds: true,
        factor: |factors| &mut factors.forcing,
        cost: |line, _| f64::from(line.forcing_changed_nothing()),
    },
    Term {
        name: "callers_power",
        is_odds: false,
        factor: |factors| &mut factors.specificity,
        cost: |line, crash| locality(crash) * f64::from(line.function.callers.max(1)).ln(),
    },
    Term {
        name: "callee_power",
        is_odds: false,
        factor: |factors| &mut factors.specificity,
        cost: |line, _| shortfall(line.callee_callers.map_or(1.0, f64::from), MANY_CALLERS),
    },
    Term {
        name: "size_power",
        is_odds: false,
        factor: |factors| &mut factors.specificity,
        cost: |line, _| shortfall(line.function.lines as f64, MANY_LINES),
    },
    Term {
        name: "once_odds",
        is_odds: true,
        factor: |factors| &mut factors.specificity,
        cost: |line, _| lacks(line, Cue::RanOnce),
    },
];

/// Returns how much the terms count that expect the cause near the failure. A wrong result shows
/// only when it is printed, which is as far from one cause as from another.
fn locality(crash: &Features) -> f64 {
    if crash.is_wrong_result { 0.25 } else { 1.0 }
}

fn lacks(line: &LineFeatures, cue: Cue) -> f64 {
    f64::from(!line.cues.contains(&cue))
}

/// Returns the logarithm of how many times smaller `count` is than `enough`.
fn shortfall(count: f64, enough: f64) -> f64 {
    (enough / count.clamp(1.0, enough)).ln()
}

/// Returns how well a line's condition tells the crashes from the passing runs near the fault.
fn near_separation(line: &LineFeatures, crash: &Features) -> f64 {
    if crash.runs.passing == 0 {
        return 0.0;
    }
    let share = |part: u32, whole: u32| f64::from(part) / f64::from(whole.max(1));
    let prior = PRIOR_RUNS * share(line.held.passing, crash.runs.passing);
    let passing =
        (f64::from(line.held_near.passing) + prior) / (f64::from(crash.near_passing) + PRIOR_RUNS);
    (share(line.held_near.crashing, crash.runs.crashing) - passing).max(0.0)
}
