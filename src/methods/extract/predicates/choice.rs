//! Chooses the most accurate predicate at one site or branch.
//!
//! AuroraFE chooses among all predicates. Causal chooses among the *witnessed* ones, which a single
//! execution can prove. A crash cuts its run short, so a claim about all executions, such as that a
//! loop never ended, can mark the crashes and yet explain nothing.

use super::predicate::{BranchCounts, BranchTest, Fitted, Flag, Predicate, ValueTest};
use crate::methods::corpus::Tally;
use crate::methods::extract::values::{self, Extreme, Side, SiteValues};
use crate::program::SiteKind;

pub fn best_for_site(site: u32, kind: SiteKind, seen: &SiteValues, all: Tally) -> Option<Fitted> {
    let mut tests = vec![(ValueTest::Reached, seen.reached())];
    for extreme in [Extreme::Greatest, Extreme::Least] {
        if kind == SiteKind::Flags {
            // Six flags have at most 64 combinations, so the histogram counts each exactly.
            tests.extend(Flag::ALL.map(|flag| {
                let buckets = seen.histogram(extreme).buckets().iter();
                let set = buckets.filter(|bucket| flag.is_set(bucket.low));
                (ValueTest::Flag(flag), set.map(|bucket| bucket.runs).sum())
            }));
        } else {
            tests.extend(fit_threshold(seen, extreme, Side::Below, all));
            tests.extend(fit_threshold(seen, extreme, Side::Above, all));
        }
    }
    best(&tests, all, |test| Predicate::Value { site, test })
}

pub fn best_witnessed_value(site: u32, seen: &SiteValues, all: Tally) -> Option<Fitted> {
    let mut tests = vec![(ValueTest::Reached, seen.reached())];
    if seen.is_single_valued() {
        let buckets = seen.histogram(Extreme::Least).buckets().iter();
        let exact = buckets.filter(|bucket| bucket.low == bucket.high);
        tests.extend(exact.map(|bucket| (ValueTest::Equal(bucket.low), bucket.runs)));
    }
    tests.extend(fit_threshold(seen, Extreme::Greatest, Side::Above, all));
    tests.extend(fit_threshold(seen, Extreme::Least, Side::Below, all));
    best(&tests, all, |test| Predicate::Value { site, test })
}

pub fn best_for_branch(branch: u32, counts: &BranchCounts, all: Tally) -> Option<Fitted> {
    let tests = [
        BranchTest::Reached,
        BranchTest::OneWay,
        BranchTest::BothWays,
        BranchTest::Went { taken: false },
        BranchTest::Went { taken: true },
        BranchTest::WentOnly { taken: false },
        BranchTest::WentOnly { taken: true },
    ];
    let tests = tests.map(|test| (test, counts.held(test)));
    best(&tests, all, |test| Predicate::Branch { branch, test })
}

pub fn best_witnessed_branch(branch: u32, counts: &BranchCounts, all: Tally) -> Option<Fitted> {
    let [fell, jumped] = [false, true].map(|taken| BranchTest::Went { taken });
    let tests = [BranchTest::Reached, fell, jumped].map(|test| (test, counts.held(test)));
    best(&tests, all, |test| Predicate::Branch { branch, test })
}

fn fit_threshold(
    seen: &SiteValues,
    extreme: Extreme,
    side: Side,
    all: Tally,
) -> Option<(ValueTest, Tally)> {
    let (threshold, held) = values::fit(seen.histogram(extreme), side, all)?;
    Some((ValueTest::Threshold(extreme, threshold), held))
}

/// Returns the most accurate test as a predicate; a tie goes to the last. The first test must be
/// that the instruction was reached. Returns `None` if no crashing run reached it.
fn best<T: Copy>(
    tests: &[(T, Tally)],
    all: Tally,
    wrap: impl Fn(T) -> Predicate,
) -> Option<Fitted> {
    let (_, reached) = tests[0];
    // A test that holds wherever the instruction is reached says no more than that it was.
    let informative = tests[1..].iter().filter(|&&(_, held)| held != reached);
    let &(test, held) = (tests[..1].iter().chain(informative))
        .filter(|(_, held)| held.crashing > 0)
        .max_by_key(|(_, held)| held.accuracy(all))?;
    let predicate = wrap(test);
    Some(Fitted { predicate, held })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::methods::extract::values::Threshold;

    const ALL: Tally = Tally::new(10, 10);
    const CRASHES: Tally = Tally::new(10, 0);
    const PASSES: Tally = Tally::new(0, 10);

    fn site_test(kind: SiteKind, runs: &[([u64; 2], Tally)]) -> Option<(ValueTest, Tally)> {
        let mut values = SiteValues::default();
        runs.iter().for_each(|&(seen, runs)| values.add(seen, runs));
        let Fitted { predicate, held } = best_for_site(0, kind, &values, ALL)?;
        match predicate {
            Predicate::Value { test, .. } => Some((test, held)),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn the_extreme_that_separates_the_labels_is_chosen() {
        let runs = [([0, 17], Tally::new(10, 1)), ([0, 16], Tally::new(0, 9))];
        let (side, below, above) = (Side::Above, 16, 17);
        let threshold = Threshold { side, below, above };
        let expected = ValueTest::Threshold(Extreme::Greatest, threshold);
        let found = site_test(SiteKind::Store, &runs);
        assert_eq!(found, Some((expected, runs[0].1)));
    }

    #[test]
    fn flags_are_tested_by_bit_and_never_negated() {
        let (zero, clear) = ([0x44; 2], [0x04; 2]);
        let when_set = site_test(SiteKind::Flags, &[(zero, CRASHES), (clear, PASSES)]);
        assert_eq!(when_set, Some((ValueTest::Flag(Flag::Zero), CRASHES)));
        let when_clear = site_test(SiteKind::Flags, &[(clear, CRASHES), (zero, PASSES)]);
        assert_eq!(when_clear, Some((ValueTest::Reached, ALL)));
    }

    #[test]
    fn a_site_needs_a_crash_and_without_a_pass_is_only_reached() {
        assert_eq!(site_test(SiteKind::Store, &[([1, 1], PASSES)]), None);
        let found = site_test(SiteKind::Store, &[([1, 1], CRASHES)]);
        assert_eq!(found, Some((ValueTest::Reached, CRASHES)));
    }

    #[test]
    fn an_edge_counts_whether_or_not_the_other_was_taken_too() {
        let mut counts = BranchCounts::default();
        counts.add((true, true), Tally::new(6, 0));
        counts.add((false, true), Tally::new(4, 1));
        counts.add((true, false), Tally::new(0, 9));
        let test = BranchTest::Went { taken: true };
        let best = best_for_branch(3, &counts, ALL).unwrap();
        assert_eq!(best.predicate, Predicate::Branch { branch: 3, test });
        assert_eq!(best.held, Tally::new(10, 1));
    }
}
