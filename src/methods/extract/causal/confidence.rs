//! Estimates the chance that the first line of a ranking is right, by a logistic model whose weights
//! `rcabench train fit` finds from the rankings of bugs that the score has not seen.

use super::features::Features;
use super::model::ScoredLine;

/// The keys of the weights in `weights.toml`, in the order of [`signs`].
pub const SIGN_NAMES: [&str; 4] = [
    "confidence_base",
    "confidence_lead",
    "confidence_bad_operand",
    "confidence_entered",
];

/// A number for each sign of a right first line.
pub type PerSign = [f64; SIGN_NAMES.len()];

/// Returns 1; the logarithm of the first line's odds against the others; whether the crash is of a
/// bad operand; and how well entering that line's function tells the runs apart.
pub fn signs(features: &Features, ranked: &[ScoredLine]) -> Option<PerSign> {
    /// A table for training lacks the lines far down, so they never count.
    const LINES_COUNTED: usize = 50;
    /// A line without rivals has no better odds than these.
    const MAX_ODDS: f64 = 50.0;
    let (first, others) = ranked[..ranked.len().min(LINES_COUNTED)].split_first()?;
    let rivals: f64 = others.iter().map(ScoredLine::score_without_variety).sum();
    let (entered, runs) = (features.lines[first.index].function.entered, features.runs);
    Some([
        1.0,
        (first.score_without_variety() / rivals).min(MAX_ODDS).ln(),
        f64::from(features.is_bad_operand),
        if runs.passing == 0 {
            0.0
        } else {
            entered.separation(runs)
        },
    ])
}

pub fn chance(weights: &PerSign, signs: &PerSign) -> f64 {
    let log_odds: f64 = weights
        .iter()
        .zip(signs)
        .map(|(weight, sign)| weight * sign)
        .sum();
    (1.0 + (-log_odds).exp()).recip()
}
