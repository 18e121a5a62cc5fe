//! Fits the weights by maximum likelihood: the chance that a line is the accepted one is taken to
//! be its share of all lines' scores, as Causal itself computes them (a conditional logit model).
//!
//! The fit starts from zero and is pulled only towards zero, so it knows nothing but the bugs that
//! it is given. The confidence is fitted afterwards, by logistic regression.

use std::collections::BTreeMap;

use super::table::{LabelledLines, TableBug};
use crate::methods::extract::causal::confidence::{self, PerSign};
use crate::methods::extract::causal::{CrashCosts, PerTerm, TERMS, Weights};

/// The terms' weights are followed by that of "the line was not chosen for forcing". Such a line
/// lacks its forced runs, and this weight takes up the difference, which would otherwise be credited
/// to forcing. It is dropped after the fit.
const SIZE: usize = TERMS.len() + 1;
const UNFORCED: usize = TERMS.len();
type Vector = [f64; SIZE];

/// The precision of the normal prior on each weight, which keeps a rare term's weight finite.
const PRIOR_PRECISION: f64 = 1.0;
const MAX_STEPS: usize = 25;
/// The fit ends when a step changes no weight by more than this.
const TOLERANCE: f64 = 0.001;
/// The rounds of coordinate descent that solve one step's quadratic problem.
const SWEEPS: usize = 200;

/// A bug that weights can be fitted to.
pub struct TrainingBug<'a> {
    pub project: &'a str,
    lines: &'a LabelledLines,
    costs: CrashCosts,
}

impl<'a> TrainingBug<'a> {
    /// Returns `None` for a bug that is held out, or has no accepted line among its features.
    pub fn new(bug: &'a TableBug) -> Option<Self> {
        let (identity, lines) = (&bug.facts.identity, bug.lines.as_ref()?);
        (!identity.held_out && !lines.accepted.is_empty()).then(|| Self {
            project: &identity.project,
            costs: CrashCosts::new(&lines.features),
            lines,
        })
    }
}

/// The gradient of the negative log-likelihood, and the covariance of the costs. That stands in for
/// the second derivatives, which it equals if one line is accepted.
struct Derivatives {
    gradient: Vector,
    curvature: [Vector; SIZE],
}

impl Derivatives {
    /// Adds one bug, which counts `importance` times.
    fn add(&mut self, bug: &TrainingBug<'_>, weights: &Vector, importance: f64) {
        let describe = |(index, (_, own)): (usize, &(usize, PerTerm))| {
            let is_forced = bug.lines.features.lines[index].is_chosen_for_forcing;
            let mut costs = [f64::from(!is_forced); SIZE];
            costs[..UNFORCED].copy_from_slice(own);
            (
                bug.lines.accepted.contains(&index),
                (-dot(weights, &costs)).exp(),
                costs,
            )
        };
        let lines = Vec::from_iter(bug.costs.0.iter().enumerate().map(describe));
        let mean_costs = |accepted_only: bool| {
            let (mut total, mut sums) = (f64::MIN_POSITIVE, [0.0; SIZE]);
            for (_, score, costs) in lines.iter().filter(|line| line.0 || !accepted_only) {
                total += score;
                (0..SIZE).for_each(|term| sums[term] += score * costs[term]);
            }
            (total, sums.map(|sum| sum / total))
        };
        let ((total, expected), (_, observed)) = (mean_costs(false), mean_costs(true));
        for term in 0..SIZE {
            self.gradient[term] += importance * (observed[term] - expected[term]);
        }
        for (_, score, costs) in &lines {
            let deviations: Vector = std::array::from_fn(|term| costs[term] - expected[term]);
            for (row, deviation) in self.curvature.iter_mut().zip(deviations) {
                let scale = importance * score / total * deviation;
                (0..SIZE).for_each(|term| row[term] += scale * deviations[term]);
            }
        }
    }

    /// Returns the step from `weights` that minimises the quadratic model, and leaves no term's
    /// weight negative.
    fn newton_step(&self, weights: &Vector) -> Vector {
        let mut step = [0.0; SIZE];
        for term in (0..SWEEPS).flat_map(|_| 0..SIZE) {
            let slope = self.gradient[term] + dot(&self.curvature[term], &step);
            step[term] -= slope / self.curvature[term][term];
            if term != UNFORCED {
                step[term] = step[term].max(-weights[term]);
            }
        }
        step
    }
}

fn dot(a: &Vector, b: &Vector) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Returns how much each bug counts, given the projects of all. A project counts as the square root
/// of its number of bugs, since those are alike but not the same.
fn importances(projects: &[&str]) -> Vec<f64> {
    let mut sizes: BTreeMap<&str, f64> = BTreeMap::new();
    (projects.iter()).for_each(|project| *sizes.entry(project).or_default() += 1.0);
    let scale = projects.len() as f64 / sizes.values().map(|size| size.sqrt()).sum::<f64>();
    projects
        .iter()
        .map(|project| scale / sizes[project].sqrt())
        .collect()
}

/// A ranking by weights that have not seen the bug's project.
pub struct RankedBug<'a> {
    pub project: &'a str,
    pub signs: PerSign,
    pub is_first_right: bool,
}

/// Fits the weights of the confidence, by coordinate descent.
pub fn fit_confidence(bugs: &[&RankedBug<'_>]) -> PerSign {
    let importances = importances(&Vec::from_iter(bugs.iter().map(|bug| bug.project)));
    let mut weights = PerSign::default();
    for sign in (0..SWEEPS).flat_map(|_| 0..PerSign::default().len()) {
        let (mut slope, mut curvature) = (PRIOR_PRECISION * weights[sign], PRIOR_PRECISION);
        for (bug, importance) in bugs.iter().zip(&importances) {
            let (chance, value) = (confidence::chance(&weights, &bug.signs), bug.signs[sign]);
            slope += importance * (chance - f64::from(bug.is_first_right)) * value;
            // A quarter is the highest that the curvature of one bug can be, so no step overshoots.
            curvature += importance * 0.25 * value * value;
        }
        weights[sign] -= slope / curvature;
    }
    weights
}

/// Fits the weights of the score to `bugs`, and leaves those of the confidence at 0.
pub fn fit(bugs: &[&TrainingBug<'_>]) -> Weights {
    let importances = importances(&Vec::from_iter(bugs.iter().map(|bug| bug.project)));
    let mut weights = [0.0; SIZE];
    for _ in 0..MAX_STEPS {
        let mut derivatives = Derivatives {
            gradient: weights.map(|weight| PRIOR_PRECISION * weight),
            curvature: [[0.0; SIZE]; SIZE],
        };
        (0..SIZE).for_each(|term| derivatives.curvature[term][term] = PRIOR_PRECISION);
        for (bug, &importance) in bugs.iter().zip(&importances) {
            derivatives.add(bug, &weights, importance);
        }
        let step = derivatives.newton_step(&weights);
        // Far from the optimum a whole step may overshoot, so it shrinks with the gain it promises.
        let gain = -dot(&derivatives.gradient, &step) / bugs.len().max(1) as f64;
        let damping = (1.0 + gain.max(0.0).sqrt()).recip();
        (0..SIZE).for_each(|term| weights[term] += damping * step[term]);
        if step.iter().all(|change| change.abs() < TOLERANCE) {
            break;
        }
    }
    let terms = std::array::from_fn(|term| weights[term]);
    Weights {
        terms,
        signs: PerSign::default(),
    }
    .rounded()
}
