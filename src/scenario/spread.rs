//! Summarises scores as the study computes and prints them.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub mean: f64,
    pub min: f64,
    pub quartiles: [f64; 3],
    pub max: f64,
}

impl Spread {
    pub fn from_scores(scores: &[f64]) -> Option<Self> {
        let mut sorted = scores.to_vec();
        sorted.sort_by(f64::total_cmp);
        Some(Self {
            min: *sorted.first()?,
            max: *sorted.last()?,
            mean: sorted.iter().sum::<f64>() / sorted.len() as f64,
            quartiles: [1, 2, 3].map(|quarters| quartile(&sorted, quarters)),
        })
    }

    /// Returns a box plot's five positions, from left to right, on an axis from 0 to 1. With only
    /// two scores the outer quartiles are extrapolated, so they are clamped to the scores.
    pub fn box_plot(&self) -> [f64; 5] {
        let [lower, median, upper] = self.quartiles;
        [self.min, lower, median, upper, self.max]
            .map(|score| score.clamp(self.min, self.max).clamp(0.0, 1.0))
    }
}

/// Computes a quartile by the exclusive method of Python's `statistics.quantiles`.
fn quartile(sorted: &[f64], quarters: usize) -> f64 {
    if let [only] = sorted {
        return *only;
    }
    let position = quarters * (sorted.len() + 1);
    let above = (position / 4).clamp(1, sorted.len() - 1);
    let weight = position as f64 - 4.0 * above as f64;
    (sorted[above - 1] * (4.0 - weight) + sorted[above] * weight) / 4.0
}

/// Formats a number in the shortest form that reads back the same, with a point and no exponent.
pub fn decimal(number: f64) -> String {
    match number.fract() == 0.0 {
        true => format!("{number:.1}"),
        false => number.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quartiles_are_those_of_python() {
        let quartiles = |scores: &[f64]| Spread::from_scores(scores).map(|spread| spread.quartiles);
        assert_eq!(quartiles(&[]), None);
        assert_eq!(quartiles(&[0.5]), Some([0.5; 3]));
        assert_eq!(quartiles(&[3.0, 1.0]), Some([0.5, 2.0, 3.5]));
        assert_eq!(quartiles(&[1.0, 2.0, 4.0, 8.0]), Some([1.25, 3.0, 7.0]));
    }
}
