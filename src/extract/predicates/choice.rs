//! The predicates considered at an instruction, and the choice among them.

use super::Finding;
use crate::exec::{Executor, Extremes};
use crate::extract::tally::Tally;
use crate::extract::values::{self, Accuracy, Extreme, Pointers, Side, SiteValues, Threshold};
use crate::program::SiteKind;

/// A status flag, as its bit in RFLAGS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flag {
    Carry = 0,
    Parity = 2,
    Adjust = 4,
    Zero = 6,
    Sign = 7,
    Overflow = 11,
}

impl Flag {
    /// A tie goes to the last, so those that mean most to a reader come last.
    const ALL: [Self; 6] = [
        Self::Adjust,
        Self::Parity,
        Self::Overflow,
        Self::Sign,
        Self::Carry,
        Self::Zero,
    ];

    fn is_set(self, flags: u64) -> bool {
        flags >> self as u32 & 1 != 0
    }
}

/// A claim about a whole run. It is false in a run that never reaches its instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Predicate {
    Value { site: u32, test: ValueTest },
    Branch { branch: u32, test: BranchTest },
}

impl Predicate {
    /// The values of its site in the last run, if it has one and that was reached.
    pub fn extremes(self, run: &Executor<'_>, pointers: Pointers<'_>) -> Option<Extremes> {
        let Self::Value { site, .. } = self else {
            return None;
        };
        let index = run.values().binary_search_by_key(&site, |it| it.site);
        let seen = run.values()[index.ok()?];
        let [min, max] = [seen.min, seen.max].map(|it| pointers.fold(it));
        Some(Extremes { site, min, max })
    }

    /// Whether it held in the last run.
    pub fn holds(self, run: &Executor<'_>, pointers: Pointers<'_>) -> bool {
        match self {
            Self::Value { test, .. } => self.extremes(run, pointers).is_some_and(|seen| {
                test.is_met_by(match test.extreme() {
                    Extreme::Least => seen.min,
                    Extreme::Greatest => seen.max,
                })
            }),
            Self::Branch { branch, test } => {
                let went = |taken: usize| run.counters()[2 * branch as usize + taken] != 0;
                test.holds(went(0), went(1))
            }
        }
    }

    /// Whether it says only that its instruction ran.
    pub fn is_reached(self) -> bool {
        matches!(
            self,
            Self::Value {
                test: ValueTest::Reached,
                ..
            } | Self::Branch {
                test: BranchTest::Reached,
                ..
            }
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueTest {
    Reached,
    Threshold(Extreme, Threshold),
    /// Only where each run has one value.
    Equal(u64),
    Flag(Flag),
}

impl ValueTest {
    /// Whether one execution, with this value, bears the claim out.
    pub fn is_met_by(self, value: u64) -> bool {
        match self {
            Self::Reached => true,
            Self::Threshold(_, threshold) => threshold.holds(value),
            Self::Equal(only) => value == only,
            Self::Flag(flag) => flag.is_set(value),
        }
    }

    /// Which of a run's values it is about.
    pub fn extreme(self) -> Extreme {
        match self {
            Self::Threshold(extreme, _) => extreme,
            Self::Reached | Self::Equal(_) | Self::Flag(_) => Extreme::Greatest,
        }
    }

    /// The value that is commonest among the passing runs in which it fails.
    pub fn usual_in_passes(self, seen: &SiteValues) -> Option<u64> {
        let buckets = seen.of(self.extreme()).buckets().iter();
        let failing = buckets.filter(|it| it.runs.passing > 0 && !self.is_met_by(it.low));
        failing.max_by_key(|it| it.runs.passing).map(|it| it.low)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BranchTest {
    Reached,
    OneWay,
    BothWays,
    Went { taken: bool },
    WentOnly { taken: bool },
}

impl BranchTest {
    /// Whether it holds in a run in which the branch went these ways.
    pub fn holds(self, fell: bool, jumped: bool) -> bool {
        match self {
            Self::Reached => fell || jumped,
            Self::OneWay => fell != jumped,
            Self::BothWays => fell && jumped,
            Self::Went { taken } => {
                if taken {
                    jumped
                } else {
                    fell
                }
            }
            Self::WentOnly { taken } => (fell, jumped) == (!taken, taken),
        }
    }

    /// Whether one execution, going this way, bears the claim out. None can for a count of ways.
    pub fn is_met_by(self, way: bool) -> bool {
        match self {
            Self::Reached => true,
            Self::OneWay | Self::BothWays => false,
            Self::Went { taken } | Self::WentOnly { taken } => taken == way,
        }
    }
}

/// The runs in which a branch only fell through, only jumped, or did both.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ways {
    fell: Tally,
    jumped: Tally,
    both: Tally,
}

impl Ways {
    pub fn add(&mut self, fell: bool, jumped: bool, runs: Tally) {
        match (fell, jumped) {
            (false, false) => {}
            (true, false) => self.fell += runs,
            (false, true) => self.jumped += runs,
            (true, true) => self.both += runs,
        }
    }

    /// Whether it fell through and whether it jumped, with the runs in which it did just that.
    pub fn each(&self) -> [((bool, bool), Tally); 3] {
        [
            ((true, false), self.fell),
            ((false, true), self.jumped),
            ((true, true), self.both),
        ]
    }

    pub fn absorb(&mut self, other: &Self) {
        self.fell += other.fell;
        self.jumped += other.jumped;
        self.both += other.both;
    }
}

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
    let Ways { fell, jumped, both } = *ways;
    let tests = [
        (BranchTest::Reached, fell + jumped + both),
        (BranchTest::Went { taken: false }, fell + both),
        (BranchTest::Went { taken: true }, jumped + both),
    ];
    let (test, held) = best(&tests, all)?;
    Some((Predicate::Branch { branch, test }, held))
}

pub fn best_for_branch(branch: u32, ways: &Ways, all: Tally) -> Option<Finding> {
    let Ways { fell, jumped, both } = *ways;
    let tests = [
        (BranchTest::Reached, fell + jumped + both),
        (BranchTest::OneWay, fell + jumped),
        (BranchTest::BothWays, both),
        (BranchTest::Went { taken: false }, fell + both),
        (BranchTest::Went { taken: true }, jumped + both),
        (BranchTest::WentOnly { taken: false }, fell),
        (BranchTest::WentOnly { taken: true }, jumped),
    ];
    let (test, held) = best(&tests, all)?;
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
