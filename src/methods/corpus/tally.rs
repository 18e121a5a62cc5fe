//! Counts of crashing and passing runs, and how well they separate the two labels.

use std::ops::{AddAssign, Sub};

use indicatif::HumanCount;
use serde::{Deserialize, Serialize};

use super::Label;

/// The number of runs of each label in which something held. Tallies are whole numbers and add up
/// alike in any order, so a ranking does not depend on how the inputs were shared among workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub crashing: u32,
    pub passing: u32,
}

impl Tally {
    pub const fn new(crashing: u32, passing: u32) -> Self {
        Self { crashing, passing }
    }

    pub fn one(label: Label) -> Self {
        match label {
            Label::Crash => Self::new(1, 0),
            Label::Pass => Self::new(0, 1),
        }
    }

    pub fn total(self) -> u32 {
        self.crashing + self.passing
    }

    /// Returns the accuracy over `all` runs of a condition that held in the runs of `self`.
    pub fn accuracy(self, all: Self) -> Accuracy {
        let (crashes, passes) = (u64::from(all.crashing), u64::from(all.passing));
        let true_negatives = passes - u64::from(self.passing);
        Accuracy {
            numerator: u64::from(self.crashing) * passes + true_negatives * crashes,
            denominator: (2 * crashes * passes).max(1),
        }
    }

    /// Returns the true positive rate minus the false positive rate (Youden's J), but at least 0.
    pub fn separation(self, all: Self) -> f64 {
        match all.passing {
            0 => f64::from(self.crashing) / f64::from(all.crashing.max(1)),
            _ => (2.0 * self.accuracy(all).value() - 1.0).max(0.0),
        }
    }

    /// Formats the tally, as in "in all 212 crashing runs and in 3 of 1,840 passing".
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

/// Balanced accuracy: the mean of the share of crashes in which a condition held and the share of
/// passes in which it did not. It is kept as a fraction so that ties are exact; compare only
/// accuracies over the same runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Accuracy {
    numerator: u64,
    denominator: u64,
}

impl Accuracy {
    pub fn value(self) -> f64 {
        self.numerator as f64 / self.denominator as f64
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
        self.crashing += other.crashing;
        self.passing += other.passing;
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        let mut sum = Self::default();
        tallies.for_each(|tally| sum += tally);
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_read_as_plain_words() {
        let words = |crashing, passing, all| Tally::new(crashing, passing).out_of(all);
        let many = "in all 212 crashing runs and in 3 of 1,840 passing";
        assert_eq!(words(212, 3, Tally::new(212, 1840)), many);
        let few = "in 2 of 3 crashing runs and in none of 4 passing";
        assert_eq!(words(2, 0, Tally::new(3, 4)), few);
        let seed_alone = "in the one crashing run (no passing run is known)";
        assert_eq!(words(1, 0, Tally::new(1, 0)), seed_alone);
    }
}
