//! Data augmentation: making inputs like the seed, some that crash and some that pass.
//!
//! A method is a function from a [`Campaign`] and a line in [`METHODS`].

mod aflcem;
mod campaign;
mod concfuzz;
mod contrast;
mod coverage;
mod labels;
mod meter;
mod mutate;
pub mod search;
mod store;
#[cfg(test)]
mod tests;

pub use campaign::{Campaign, Verdict};
pub use coverage::{Classes, Novelty};
pub use meter::{Budget, Stats, Stop};

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::corpus::Corpus;
use crate::engine::exec::{Error, Subject};

/// A named generator, so that a recorded seed means the same in every release.
type Rng = rand_xoshiro::Xoshiro256PlusPlus;

/// Saves the inputs that have been found so far, while the search goes on.
pub type Checkpoint<'a> = &'a (dyn Fn(Corpus) + Sync);

const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(500);
/// A large corpus is saved less often, so that saving takes one part in this many of one core.
const CHECKPOINT_ONE_IN: u32 = 10;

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
        self.run_with(subject, budget, None)
    }

    /// As [`run`](Self::run), calling `checkpoint` now and then from another thread.
    pub fn run_with(
        &self,
        subject: &Subject,
        budget: Budget,
        checkpoint: Option<Checkpoint<'_>>,
    ) -> Result<(Corpus, Stats), Error> {
        let campaign = Campaign::start(self.name, subject, budget);
        thread::scope(|scope| {
            let (_exploring, ended) = mpsc::channel::<()>();
            if let Some(checkpoint) = checkpoint {
                let campaign = &campaign;
                scope.spawn(move || {
                    let mut pause = CHECKPOINT_INTERVAL;
                    while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                        let start = Instant::now();
                        checkpoint(campaign.found_so_far());
                        pause = CHECKPOINT_INTERVAL.max(CHECKPOINT_ONE_IN * start.elapsed());
                    }
                });
            }
            self.explore_until_sound(&campaign)
        })?;
        Ok(campaign.finish())
    }

    /// Starts the method again whenever its results have been called into doubt.
    fn explore_until_sound(&self, campaign: &Campaign<'_>) -> Result<(), Error> {
        loop {
            match (self.explore)(campaign) {
                Ok(()) | Err(Error::Interrupted) => {}
                Err(error) => return Err(error),
            }
            if !campaign.drop_doubtful() {
                return campaign.check_last_labels();
            }
        }
    }
}
