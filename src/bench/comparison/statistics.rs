//! Statistics over ranks. A miss is infinity: worse than any rank, and equal to another miss.

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use statrs::distribution::{ContinuousCDF, Normal};
use statrs::statistics::{Data, OrderStatistics};

const RESAMPLES: usize = 2000;
/// A sample of at most this many values and without ties gets the exact test, as in SciPy.
const EXACT_UP_TO: usize = 8;

pub fn median(values: Vec<f64>) -> Option<f64> {
    (!values.is_empty()).then(|| OrderStatistics::median(&mut Data::new(values)))
}

/// Returns a 95% percentile bootstrap interval for the median of all the values.
///
/// The bootstrap is hierarchical: it draws targets, and then trials within each. One target's
/// trials are correlated, so pooling them would wrongly narrow the interval with every repeat.
pub fn median_interval(targets: &[&[f64]]) -> Option<[f64; 2]> {
    // The seed is fixed so that the same results always give the same report.
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
    let mut draw = |count: usize| rng.random_range(0..count as u64) as usize;
    let mut medians = Vec::with_capacity(RESAMPLES);
    for _ in 0..RESAMPLES {
        let mut sample = Vec::new();
        for _ in targets {
            let trials = targets[draw(targets.len())];
            sample.extend(trials.iter().map(|_| trials[draw(trials.len())]));
        }
        medians.push(median(sample)?);
    }
    medians.sort_unstable_by(f64::total_cmp);
    let tail = RESAMPLES / 40; // Each tail holds 2.5%.
    Some([medians[tail], medians[RESAMPLES - 1 - tail]])
}

/// A two-sided Mann-Whitney test of two samples.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct MannWhitney {
    /// The number of pairs in which the first sample's value is the greater. A tie counts half.
    pub u: f64,
    pub p: f64,
    /// Vargha and Delaney's effect size: the chance that the first sample's value is the lower,
    /// and so the better, rank.
    pub a12: f64,
}

/// Tests two samples as `scipy.stats.mannwhitneyu` does by default. The test of statrs is not used,
/// because its exact form enumerates every arrangement and takes the wrong tail when `a` is
/// smaller.
pub fn mann_whitney(a: &[f64], b: &[f64]) -> Option<MannWhitney> {
    if a.is_empty() || b.is_empty() {
        return None;
    }
    let mut pooled = Vec::from_iter(a.iter().map(|&value| (value, true)));
    pooled.extend(b.iter().map(|&value| (value, false)));
    pooled.sort_unstable_by(|left, right| left.0.total_cmp(&right.0));
    let (mut u, mut lower_in_b, mut tie_correction) = (0.0, 0.0, 0.0);
    for equal in pooled.chunk_by(|left, right| left.0 == right.0) {
        let size = equal.len() as f64;
        let in_a = equal.iter().filter(|(_, is_in_a)| *is_in_a).count() as f64;
        u += in_a * (lower_in_b + (size - in_a) / 2.0);
        lower_in_b += size - in_a;
        tie_correction += size.powi(3) - size;
    }
    let (pairs, total) = ((a.len() * b.len()) as f64, pooled.len() as f64);
    let (small, large) = (a.len().min(b.len()), a.len().max(b.len()));
    let nearer_end = u.min(pairs - u);
    let variance = pairs / 12.0 * (total + 1.0 - tie_correction / (total * (total - 1.0)));
    let tail = if tie_correction == 0.0 && small <= EXACT_UP_TO {
        exact_tail(nearer_end as usize, small, large)
    } else if variance > 0.0 {
        // This is the normal approximation, with a continuity correction of 0.5.
        Normal::standard().cdf((nearer_end + 0.5 - pairs / 2.0) / variance.sqrt())
    } else {
        1.0
    };
    Some(MannWhitney {
        u,
        p: (2.0 * tail).min(1.0),
        a12: 1.0 - u / pairs,
    })
}

/// Returns the chance that U is at most `u`. The counts of arrangements are the coefficients of the
/// Gaussian binomial, the product of (1 - q^(large + i)) / (1 - q^i) for i up to `small`.
fn exact_tail(u: usize, small: usize, large: usize) -> f64 {
    let mut counts = vec![0.0; u + 1];
    counts[0] = 1.0;
    let mut arrangements = 1.0;
    for i in 1..=small {
        for k in (large + i..=u).rev() {
            counts[k] -= counts[k - large - i];
        }
        for k in i..=u {
            counts[k] += counts[k - i];
        }
        arrangements *= (large + i) as f64 / i as f64;
    }
    counts.iter().sum::<f64>() / arrangements
}

#[cfg(test)]
mod tests {
    use super::*;

    const MISS: f64 = f64::INFINITY;

    /// U and p are those of `scipy.stats.mannwhitneyu(a, b)` in SciPy 1.17.1.
    #[test]
    fn mann_whitney_agrees_with_scipy() {
        #[rustfmt::skip]
        let cases: &[(&[f64], &[f64], f64, f64)] = &[
            (&[1., 2., 3.], &[4., 5., 6.], 0.0, 0.1),
            (&[19., 22., 16., 29., 24.], &[20., 11., 17., 12.], 17.0, 0.1111111111111111),
            (&[20., 11., 17., 12.], &[19., 22., 16., 29., 24.], 3.0, 0.1111111111111111),
            (&[3.], &[7.], 0.0, 1.0),
            (&[2., 9., 30.], &[1., 3., 4., 5., 6., 7., 8., 10., 11., 12., 13., 14.], 20.0, 0.8395604395604395),
            (&[1., 3., 5., 7., 9., 11., 13., 15.], &[6., 8., 10., 12., 14., 16., 17., 18.], 15.0, 0.08298368298368297),
            (&[1., 2., 3., 4., 5., 6., 7., 8., 12.], &[9., 10., 11., 13., 14., 15., 16., 17., 18.], 3.0, 0.0010862466258220339),
            (&[1., 1., 2., 2., 3., MISS], &[2., 3., 3., 9., MISS, MISS, MISS], 8.5, 0.07826242947714618),
            (&[1., 1., 1., 1., 1., 1., 1., 1., 1., 1.], &[MISS, MISS, MISS, MISS, MISS, MISS, MISS, MISS, MISS, MISS], 0.0, 1.5937911688066244e-05),
            (&[1., 2., 5., 6.], &[3., 4.], 4.0, 1.0),
        ];
        for &(a, b, u, p) in cases {
            let test = mann_whitney(a, b).unwrap();
            assert_eq!(test.u, u, "{a:?} {b:?}");
            assert!((test.p / p - 1.0).abs() < 1e-8, "{a:?} {b:?}: {test:?}");
        }
    }

    #[test]
    fn a12_is_the_chance_of_the_better_rank() {
        // Of six pairs, the first sample wins four, loses one and ties one.
        let test = mann_whitney(&[1.0, 3.0], &[2.0, 3.0, MISS]).unwrap();
        assert_eq!(test.a12, 4.5 / 6.0);
        let equal = mann_whitney(&[MISS; 3], &[MISS; 2]).unwrap();
        assert_eq!((equal.a12, equal.p), (0.5, 1.0));
        assert!(mann_whitney(&[], &[1.0]).is_none());
    }

    #[test]
    fn misses_pull_the_median() {
        assert_eq!(median(vec![MISS, 1.0, 4.0]), Some(4.0));
        assert_eq!(median(vec![2.0, 1.0]), Some(1.5));
        assert_eq!(median(vec![1.0, MISS]), Some(MISS));
        assert_eq!(median(Vec::new()), None);
    }

    /// The interval is that of `scipy.stats.bootstrap` with `method="percentile"`.
    #[test]
    fn the_interval_agrees_with_scipy() {
        let ranks = [1., 1., 2., 3., 4., 6., 9., 14., 20., 35., 80.];
        let one_a_target: Vec<&[f64]> = ranks.chunks(1).collect();
        assert_eq!(median_interval(&[&ranks]), Some([2.0, 20.0]));
        assert_eq!(median_interval(&one_a_target), Some([2.0, 20.0]));
    }

    #[test]
    fn repeats_do_not_stand_in_for_targets() {
        let targets: [&[f64]; 3] = [&[1.0; 50], &[5.0; 50], &[MISS; 50]];
        assert_eq!(median_interval(&targets), Some([1.0, MISS]));
    }
}
