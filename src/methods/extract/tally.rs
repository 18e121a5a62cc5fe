//! Counts of crashing and passing runs, and how they are put into words.

use std::ops::{Add, AddAssign, Sub};

use indicatif::HumanCount;

use crate::methods::corpus::Label;
use crate::methods::rank::evidence::RunCounts;

/// In how many runs something held. Being whole numbers, tallies add up alike in any order, which
/// is what makes a ranking independent of how the inputs were shared among workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub crashing: u32,
    pub passing: u32,
}

impl Tally {
    pub const fn new(crashing: u32, passing: u32) -> Self {
        Self { crashing, passing }
    }

    pub fn one(label: Label) -> Self {
        Self::new(
            (label == Label::Crash).into(),
            (label == Label::Pass).into(),
        )
    }

    pub fn runs(self) -> u32 {
        self.crashing + self.passing
    }

    /// Such as "in all 212 crashing runs and in 3 of 1,840 passing".
    pub fn out_of(self, all: Self) -> String {
        let share = |some: u32, all: u32| match (some, HumanCount(all.into())) {
            (0, total) => format!("none of {total}"),
            _ if all == 1 => "the one".to_owned(),
            (_, total) if some == all => format!("all {total}"),
            (_, total) => format!("{} of {total}", HumanCount(some.into())),
        };
        let crashing = share(self.crashing, all.crashing);
        let runs = if crashing == "the one" { "run" } else { "runs" };
        let passing = match all.passing {
            0 => " (no passing run is known)".to_owned(),
            1 if self.passing == 0 => " and not in the one passing".to_owned(),
            _ => format!(" and in {} passing", share(self.passing, all.passing)),
        };
        format!("in {crashing} crashing {runs}{passing}")
    }
}

impl From<Tally> for RunCounts {
    fn from(Tally { crashing, passing }: Tally) -> Self {
        Self { crashing, passing }
    }
}

impl Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::new(self.crashing + other.crashing, self.passing + other.passing)
    }
}

impl Sub for Tally {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self::new(self.crashing - other.crashing, self.passing - other.passing)
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_read_as_plain_words() {
        let words = |some: (u32, u32), all: (u32, u32)| {
            Tally::new(some.0, some.1).out_of(Tally::new(all.0, all.1))
        };
        assert_eq!(
            words((212, 3), (212, 1840)),
            "in all 212 crashing runs and in 3 of 1,840 passing"
        );
        assert_eq!(
            words((2, 0), (3, 4)),
            "in 2 of 3 crashing runs and in none of 4 passing"
        );
        assert_eq!(
            words((1, 0), (1, 0)),
            "in the one crashing run (no passing run is known)"
        );
    }
}
