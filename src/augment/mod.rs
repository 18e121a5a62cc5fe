//! Data augmentation: making inputs like the seed, some that crash and some that pass.
//!
//! A method is a function from a [`Campaign`] and a line in [`METHODS`].

mod aflcem;
mod campaign;
mod concfuzz;
mod contrast;
mod coverage;
mod meter;
mod mutate;
pub mod search;
mod store;
#[cfg(test)]
mod tests;

pub use campaign::{Campaign, Verdict};
pub use coverage::{Classes, Novelty};
pub use meter::{Budget, Stats, Stop};

use crate::corpus::Corpus;
use crate::exec::{Error, Subject};

/// A named generator, so that a recorded seed means the same in every release.
type Rng = rand_xoshiro::Xoshiro256PlusPlus;

pub struct Augmentation {
    pub name: &'static str,
    pub summary: &'static str,
    pub explore: &'static (dyn Fn(&Campaign<'_>) -> Result<(), Error> + Sync),
}

pub const DEFAULT: &Augmentation = &METHODS[0];

pub const METHODS: &[Augmentation] = &[
    Augmentation {
        name: "Contrast",
        summary: "inputs just on either side of the crash, chosen to refute the leading lines",
        explore: &contrast::explore,
    },
    Augmentation {
        name: "AFLcem",
        summary: "AFL's crash exploration, keeping passing inputs too",
        explore: &aflcem::explore,
    },
    Augmentation {
        name: "ConcFuzz",
        summary: "changes one or two bytes at a time, staying close to the seed's path",
        explore: &concfuzz::explore,
    },
];

impl Augmentation {
    /// Explores, showing progress. After Ctrl-C it returns what it has found.
    pub fn run(&self, subject: &Subject, budget: Budget) -> Result<(Corpus, Stats), Error> {
        let campaign = Campaign::start(self.name, subject, budget);
        loop {
            match (self.explore)(&campaign) {
                Ok(()) | Err(Error::Interrupted) => {}
                Err(error) => return Err(error),
            }
            if !campaign.drop_doubtful() {
                return Ok(campaign.finish());
            }
        }
    }
}
