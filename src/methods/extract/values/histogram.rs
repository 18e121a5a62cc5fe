//! Counts the runs of each label in which a site had each value, in bounded memory.

use crate::methods::corpus::Tally;

/// This must be at least 65, since a precision of one bit leaves 64 powers of two and zero.
const MAX_BUCKETS: usize = 128;

/// The runs whose values lay in `low..=high`. Both bounds were observed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bucket {
    pub low: u64,
    pub high: u64,
    pub runs: Tally,
}

/// A histogram that is exact while there are few distinct values. Beyond that, values that agree in
/// their leading significant bits share a bucket, so small numbers stay exact the longest.
///
/// The precision is the highest at which the values fit. It depends on the set of values alone,
/// and so the result does not depend on the order in which they were added.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Histogram {
    buckets: Vec<Bucket>,
    precision: u32,
}

impl Default for Histogram {
    fn default() -> Self {
        Self {
            // Most sites only ever have one value.
            buckets: Vec::with_capacity(1),
            precision: u64::BITS,
        }
    }
}

/// Returns `value` with all but its first `precision` significant bits cleared.
pub fn leading_bits(value: u64, precision: u32) -> u64 {
    let dropped = (u64::BITS - value.leading_zeros()).saturating_sub(precision);
    value >> dropped << dropped
}

impl Histogram {
    /// Returns the buckets in ascending order.
    pub fn buckets(&self) -> &[Bucket] {
        &self.buckets
    }

    pub fn runs(&self) -> Tally {
        self.buckets.iter().map(|bucket| bucket.runs).sum()
    }

    pub fn add(&mut self, value: u64, runs: Tally) {
        let key = leading_bits(value, self.precision);
        let index = self.buckets.partition_point(|bucket| bucket.high < key);
        let (low, high) = (value, value);
        let new = Bucket { low, high, runs };
        match self.buckets.get_mut(index) {
            Some(bucket) if leading_bits(bucket.low, self.precision) == key => bucket.merge(&new),
            _ => {
                // Buckets are about to be merged, so do not let the `Vec` double its capacity.
                if self.buckets.len() == MAX_BUCKETS {
                    self.buckets.reserve_exact(1);
                }
                self.buckets.insert(index, new);
            }
        }
        while self.buckets.len() > MAX_BUCKETS {
            self.precision -= 1;
            let precision = self.precision;
            self.buckets.dedup_by(|next, kept| {
                let alike = leading_bits(next.low, precision) == leading_bits(kept.low, precision);
                if alike {
                    kept.merge(next);
                }
                alike
            });
        }
    }
}

impl Bucket {
    fn merge(&mut self, other: &Self) {
        self.low = self.low.min(other.low);
        self.high = self.high.max(other.high);
        self.runs += other.runs;
    }
}

#[cfg(test)]
mod tests {
    use rand::seq::SliceRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn histogram_of(values: &[u64]) -> Histogram {
        let mut histogram = Histogram::default();
        for &value in values {
            histogram.add(value, Tally::new(1, 0));
        }
        histogram
    }

    #[test]
    fn few_values_are_counted_exactly() {
        let histogram = histogram_of(&[u64::MAX, 7, u64::MAX - 1, 7, 0]);
        let counts = histogram.buckets().iter();
        let counts = Vec::from_iter(counts.map(|bucket| (bucket.low, bucket.runs.crashing)));
        assert_eq!(counts, [(0, 1), (7, 2), (u64::MAX - 1, 1), (u64::MAX, 1)]);
    }

    #[test]
    fn many_values_fit_in_true_buckets_whatever_their_order() {
        let mut rng = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1);
        for min_shift in [0, 30, 52] {
            let mut values: Vec<u64> = (0..2000)
                .map(|_| rng.random::<u64>() >> rng.random_range(min_shift..64))
                .collect();
            let histogram = histogram_of(&values);
            assert!((MAX_BUCKETS / 2..=MAX_BUCKETS).contains(&histogram.buckets().len()));
            assert_eq!(histogram.runs().crashing, 2000);
            for Bucket { low, high, runs } in histogram.buckets() {
                let inside = values.iter().filter(|&value| (low..=high).contains(&value));
                assert_eq!(inside.count(), runs.crashing as usize);
            }
            values.shuffle(&mut rng);
            assert_eq!(histogram_of(&values), histogram);
        }
    }
}
