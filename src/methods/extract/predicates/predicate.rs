//! The predicates on an instruction's values or directions, and their evaluation on a run.

use crate::engine::exec::Executor;
use crate::methods::corpus::Tally;
use crate::methods::extract::values::{Extreme, Pointers, SiteValues, Threshold};
use crate::program::{Address, Program};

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
    /// Among equally accurate flags the last one wins, so the most meaningful come last.
    pub const ALL: [Self; 6] = [
        Self::Adjust,
        Self::Parity,
        Self::Overflow,
        Self::Sign,
        Self::Carry,
        Self::Zero,
    ];

    pub fn is_set(self, flags: u64) -> bool {
        flags >> self as u32 & 1 != 0
    }
}

/// A claim about a whole run. It is false in a run that never reaches its instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Predicate {
    Value { site: u32, test: ValueTest },
    Branch { branch: u32, test: BranchTest },
}

/// A predicate with the runs of a corpus in which it held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fitted {
    pub predicate: Predicate,
    pub held: Tally,
}

impl Predicate {
    /// Returns the instruction that the predicate is about.
    pub fn address(self, program: &Program) -> Address {
        match self {
            Self::Value { site, .. } => program.sites()[site as usize].address,
            Self::Branch { branch, .. } => program.branches()[branch as usize],
        }
    }

    /// Returns the id of the predicate's site, and its least and greatest value in the last run.
    /// Returns `None` for a branch, or if the site was not reached.
    pub fn extremes(self, run: &Executor<'_>, pointers: Pointers<'_>) -> Option<(u32, [u64; 2])> {
        let Self::Value { site, .. } = self else {
            return None;
        };
        let index = run.values().binary_search_by_key(&site, |seen| seen.site);
        Some((site, pointers.fold_extremes(run.values()[index.ok()?])))
    }

    /// Returns whether the predicate held in the last run.
    pub fn holds(self, run: &Executor<'_>, pointers: Pointers<'_>) -> bool {
        match self {
            Self::Value { test, .. } => (self.extremes(run, pointers))
                .is_some_and(|(_, values)| test.is_met_by(values[test.extreme() as usize])),
            Self::Branch { branch, test } => test.holds(directions(run.counters(), branch)),
        }
    }

    /// Returns whether the predicate says only that its instruction ran.
    pub fn is_reached(self) -> bool {
        match self {
            Self::Value { test, .. } => test == ValueTest::Reached,
            Self::Branch { test, .. } => test == BranchTest::Reached,
        }
    }
}

/// A claim about the values of a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueTest {
    Reached,
    Threshold(Extreme, Threshold),
    /// This is used only at a site that has one value in each run.
    Equal(u64),
    Flag(Flag),
}

impl ValueTest {
    /// Returns whether one execution with this value satisfies the test.
    pub fn is_met_by(self, value: u64) -> bool {
        match self {
            Self::Reached => true,
            Self::Threshold(_, threshold) => threshold.holds(value),
            Self::Equal(only) => value == only,
            Self::Flag(flag) => flag.is_set(value),
        }
    }

    /// Returns which of a run's values the test is about.
    pub fn extreme(self) -> Extreme {
        match self {
            Self::Threshold(extreme, _) => extreme,
            Self::Reached | Self::Equal(_) | Self::Flag(_) => Extreme::Greatest,
        }
    }

    /// Returns the commonest value among the passing runs in which the test fails.
    pub fn commonest_passing_value(self, seen: &SiteValues) -> Option<u64> {
        let buckets = seen.histogram(self.extreme()).buckets().iter();
        let failing = buckets.filter(|seen| seen.runs.passing > 0 && !self.is_met_by(seen.low));
        Some(failing.max_by_key(|seen| seen.runs.passing)?.low)
    }
}

/// A claim about the directions in which a branch went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BranchTest {
    Reached,
    OneWay,
    BothWays,
    Went { taken: bool },
    WentOnly { taken: bool },
}

impl BranchTest {
    /// Returns whether the test holds in a run in which the branch went in these directions.
    pub fn holds(self, (fell, jumped): Directions) -> bool {
        match self {
            Self::Reached => fell || jumped,
            Self::OneWay => fell != jumped,
            Self::BothWays => fell && jumped,
            Self::Went { taken: true } => jumped,
            Self::Went { taken: false } => fell,
            Self::WentOnly { taken } => (fell, jumped) == (!taken, taken),
        }
    }

    /// Returns whether one execution satisfies the test. `OneWay` and `BothWays` need a whole run.
    pub fn is_met_by(self, jumped: bool) -> bool {
        match self {
            Self::Reached => true,
            Self::OneWay | Self::BothWays => false,
            Self::Went { taken } | Self::WentOnly { taken } => taken == jumped,
        }
    }
}

/// Whether a branch fell through in a run, and whether it jumped.
type Directions = (bool, bool);

/// Returns the directions in which a branch went in the run with these counters.
pub fn directions(counters: &[u8], branch: u32) -> Directions {
    let went = |taken: usize| counters[2 * branch as usize + taken] != 0;
    (went(0), went(1))
}

/// The runs in which a branch only fell through, only jumped, or did both.
#[derive(Clone, Copy, Debug, Default)]
pub struct BranchCounts([Tally; 3]);

impl BranchCounts {
    pub fn add(&mut self, directions: Directions, runs: Tally) {
        match directions {
            (false, false) => {}
            (true, false) => self.0[0] += runs,
            (false, true) => self.0[1] += runs,
            (true, true) => self.0[2] += runs,
        }
    }

    /// Returns each combination of directions, with the runs in which the branch did just that.
    pub fn iter(&self) -> impl Iterator<Item = (Directions, Tally)> {
        std::iter::zip([(true, false), (false, true), (true, true)], self.0)
    }

    /// Returns the runs in which `test` holds.
    pub fn held(&self, test: BranchTest) -> Tally {
        let holding = self.iter().filter(|&(went, _)| test.holds(went));
        holding.map(|(_, runs)| runs).sum()
    }
}
