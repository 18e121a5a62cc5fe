//! Fits the threshold on a value that best tells crashes from passes.

use super::Histogram;
use crate::methods::corpus::Tally;

/// The side of a threshold on which a predicate holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Below,
    Above,
}

/// One side of a gap between two observed values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Threshold {
    pub side: Side,
    /// The greatest value observed below the gap.
    pub below: u64,
    /// The least value observed above it.
    pub above: u64,
}

impl Threshold {
    /// Returns whether `value` is on this side. Values inside the gap go with the nearer edge.
    pub fn holds(self, value: u64) -> bool {
        let lower = value <= self.below.midpoint(self.above);
        lower == (self.side == Side::Below)
    }
}

/// Returns the most accurate threshold on `side` with the runs in which it holds, or `None` if the
/// value never varied. Of equally accurate ones, that which holds in the most runs wins.
pub fn fit(values: &Histogram, side: Side, all: Tally) -> Option<(Threshold, Tally)> {
    let reached = values.runs();
    let mut lower = Tally::default();
    let candidates = values.buckets().windows(2).map(|pair| {
        lower += pair[0].runs;
        let (below, above) = (pair[0].high, pair[1].low);
        let held = match side {
            Side::Below => lower,
            Side::Above => reached - lower,
        };
        (Threshold { side, below, above }, held)
    });
    candidates.max_by_key(|&(_, held)| (held.accuracy(all), held.total()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn histogram(crashing: &[u64], passing: &[u64]) -> Histogram {
        let mut values = Histogram::default();
        (crashing.iter()).for_each(|&value| values.add(value, Tally::new(1, 0)));
        (passing.iter()).for_each(|&value| values.add(value, Tally::new(0, 1)));
        values
    }

    #[test]
    fn the_fit_matches_a_case_worked_out_here() {
        // Four crashes, and five passes of which one never reached the site. From 20 up lie three
        // crashes and one pass: (3/4 + 4/5) / 2. From 3 up: (4/4 + 2/5) / 2, which is less.
        let values = histogram(&[3, 20, 21, 40], &[1, 5, 8, 30]);
        let all = Tally::new(4, 5);
        let (threshold, held) = fit(&values, Side::Above, all).unwrap();
        assert_eq!((threshold.below, threshold.above), (8, 20));
        assert_eq!(held, Tally::new(3, 1));
        assert_eq!(held.accuracy(all).value(), 0.775);
        assert!(threshold.holds(15) && !threshold.holds(14));
    }

    #[test]
    fn neighbours_at_the_top_of_the_range_are_told_apart() {
        let values = histogram(&[u64::MAX - 1], &[u64::MAX]);
        let (threshold, held) = fit(&values, Side::Below, Tally::new(1, 1)).unwrap();
        assert_eq!(held, Tally::new(1, 0));
        assert!(threshold.holds(u64::MAX - 1) && !threshold.holds(u64::MAX));
    }

    #[test]
    fn a_constant_has_no_threshold() {
        let values = histogram(&[7], &[7]);
        assert_eq!(fit(&values, Side::Below, Tally::new(1, 1)), None);
    }
}
