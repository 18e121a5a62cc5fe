//! The choice of the most accurate predicate at an instruction.

use super::Finding;
use super::claims::{BranchTest, Flag, Predicate, ValueTest, Ways};
use crate::methods::extract::tally::Tally;
use crate::methods::extract::values::{self, Accuracy, Extreme, Side, SiteValues};
use crate::program::SiteKind;

pub fn best_for_site(site: u32, kind: SiteKind, seen: &SiteValues, all: Tally) -> Option<Finding> {
    let mut tests = vec![(ValueTest::Reached, seen.reached())];
    for extreme in [Extreme::Greatest, Extreme::Least] {
        let histogram = seen.of(extreme);
        if kind == SiteKind::Flags {
            // Six flags make at most 64 words, so each has a bucket to itself.
            tests.extend(Flag::ALL.map(|flag| {
                let set = histogram.buckets().iter().filter(|it| flag.is_set(it.low));
                (ValueTest::Flag(flag), set.map(|it| it.runs).sum())
            }));
        } else {
            let fitted = [Side::Below, Side::Above].map(|side| values::fit(histogram, side, all));
            let fitted = fitted.into_iter().flatten();
            tests.extend(fitted.map(|(it, held)| (ValueTest::Threshold(extreme, it), held)));
        }
    }
    let (test, held) = best(&tests, all)?;
    Some((Predicate::Value { site, test }, held))
}

/// The best claim that one execution bears out. A crash cuts its run short, so a claim about all
/// executions, such as that a loop never ended, can mark the crashes and yet explain nothing.
pub fn best_witnessed_value(site: u32, seen: &SiteValues, all: Tally) -> Option<Finding> {
    let mut tests = vec![(ValueTest::Reached, seen.reached())];
    if seen.is_single_valued() {
        let buckets = seen.of(Extreme::Least).buckets().iter();
        let exact = buckets.filter(|it| it.low == it.high);
        tests.extend(exact.map(|it| (ValueTest::Equal(it.low), it.runs)));
    }
    for (extreme, side) in [
        (Extreme::Greatest, Side::Above),
        (Extreme::Least, Side::Below),
    ] {
        let fitted = values::fit(seen.of(extreme), side, all);
        tests.extend(fitted.map(|(it, held)| (ValueTest::Threshold(extreme, it), held)));
    }
    let (test, held) = best(&tests, all)?;
    Some((Predicate::Value { site, test }, held))
}

/// The same for a branch.
pub fn best_witnessed_way(branch: u32, ways: &Ways, all: Tally) -> Option<Finding> {
    let tests = [
        BranchTest::Reached,
        BranchTest::Went { taken: false },
        BranchTest::Went { taken: true },
    ];
    best_way(branch, tests, ways, all)
}

pub fn best_for_branch(branch: u32, ways: &Ways, all: Tally) -> Option<Finding> {
    let tests = [
        BranchTest::Reached,
        BranchTest::OneWay,
        BranchTest::BothWays,
        BranchTest::Went { taken: false },
        BranchTest::Went { taken: true },
        BranchTest::WentOnly { taken: false },
        BranchTest::WentOnly { taken: true },
    ];
    best_way(branch, tests, ways, all)
}

fn best_way<const N: usize>(
    branch: u32,
    tests: [BranchTest; N],
    ways: &Ways,
    all: Tally,
) -> Option<Finding> {
    let (test, held) = best(&tests.map(|test| (test, ways.held(test))), all)?;
    Some((Predicate::Branch { branch, test }, held))
}

/// The most accurate test, the last on ties. The first must be that the instruction was reached.
fn best<T: Copy>(tests: &[(T, Tally)], all: Tally) -> Option<(T, Tally)> {
    let reached = tests[0].1;
    if reached.crashing == 0 {
        return None;
    }
    // A test that holds wherever the instruction is reached says no more than that it was.
    let telling = tests[1..]
        .iter()
        .filter(|it| it.1 != reached && it.1.crashing > 0);
    let candidates = tests[..1].iter().chain(telling).copied();
    candidates.max_by_key(|&(_, held)| Accuracy::of(held, all))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::methods::extract::values::Threshold;

    const ALL: Tally = Tally::new(10, 10);

    fn site_test(kind: SiteKind, runs: &[([u64; 2], Tally)]) -> Option<(ValueTest, Tally)> {
        let mut values = SiteValues::default();
        runs.iter().for_each(|&(it, runs)| values.add(it, runs));
        match best_for_site(0, kind, &values, ALL)? {
            (Predicate::Value { test, .. }, held) => Some((test, held)),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn the_extreme_that_separates_the_labels_is_chosen() {
        let runs = [([0, 17], Tally::new(10, 1)), ([0, 16], Tally::new(0, 9))];
        let threshold = Threshold {
            side: Side::Above,
            below: 16,
            above: 17,
        };
        let expected = ValueTest::Threshold(Extreme::Greatest, threshold);
        assert_eq!(
            site_test(SiteKind::Store, &runs),
            Some((expected, runs[0].1))
        );
    }

    #[test]
    fn flags_are_tested_by_bit_and_never_negated() {
        let (zero, clear) = ([0x44; 2], [0x04; 2]);
        let (crashes, passes) = (Tally::new(10, 0), Tally::new(0, 10));
        assert_eq!(
            site_test(SiteKind::Flags, &[(zero, crashes), (clear, passes)]),
            Some((ValueTest::Flag(Flag::Zero), crashes))
        );
        assert_eq!(
            site_test(SiteKind::Flags, &[(clear, crashes), (zero, passes)]),
            Some((ValueTest::Reached, ALL))
        );
    }

    #[test]
    fn a_site_needs_a_crash_and_without_a_pass_is_only_reached() {
        let (crashes, passes) = (Tally::new(10, 0), Tally::new(0, 10));
        assert_eq!(site_test(SiteKind::Store, &[([1, 1], passes)]), None);
        assert_eq!(
            site_test(SiteKind::Store, &[([1, 1], crashes)]),
            Some((ValueTest::Reached, crashes))
        );
    }

    #[test]
    fn an_edge_counts_whether_or_not_the_other_was_taken_too() {
        let mut ways = Ways::default();
        ways.add(true, true, Tally::new(6, 0));
        ways.add(false, true, Tally::new(4, 1));
        ways.add(true, false, Tally::new(0, 9));
        let test = BranchTest::Went { taken: true };
        let expected = (Predicate::Branch { branch: 3, test }, Tally::new(10, 1));
        assert_eq!(best_for_branch(3, &ways, ALL), Some(expected));
    }
}
