//! What can be claimed of an instruction, and whether a run bears it out.

use crate::engine::exec::{Executor, Extremes};
use crate::methods::extract::tally::Tally;
use crate::methods::extract::values::{Extreme, Pointers, SiteValues, Threshold};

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
                let (fell, jumped) = ways_taken(run, branch);
                test.holds(fell, jumped)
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
            Self::Went { taken: true } => jumped,
            Self::Went { taken: false } => fell,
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

    /// The runs in which `test` holds.
    pub fn held(&self, test: BranchTest) -> Tally {
        let each = self.each().into_iter();
        let holding = each.filter(|&((fell, jumped), _)| test.holds(fell, jumped));
        holding.map(|(_, runs)| runs).sum()
    }

    pub fn absorb(&mut self, other: &Self) {
        self.fell += other.fell;
        self.jumped += other.jumped;
        self.both += other.both;
    }
}

/// Whether a branch fell through, and whether it jumped, in the last run.
pub fn ways_taken(run: &Executor<'_>, branch: u32) -> (bool, bool) {
    let went = |taken: usize| run.counters()[2 * branch as usize + taken] != 0;
    (went(0), went(1))
}
