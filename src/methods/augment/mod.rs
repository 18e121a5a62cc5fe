//! Data augmentation: making inputs like the seed, some that crash and some that pass.
//!
//! To add a method, write a function that takes a [`Campaign`], and list it in [`METHODS`].

mod aflcem;
mod budget;
mod builder;
mod campaign;
mod concfuzz;
mod contrast;
mod coverage;
mod labels;
mod mutate;
pub mod search;
#[cfg(test)]
mod tests;

pub use budget::{Budget, Stats, Stop};
pub use campaign::{Campaign, Classification};
pub use coverage::{HitClasses, Novelty};
pub use mutate::neighbours;

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::MethodContext;
use super::corpus::Corpus;
use crate::engine::exec::{Error, Subject};

/// The generator is a named one rather than `rand`'s default, so that a recorded seed gives the
/// same numbers in every release.
type Rng = rand_xoshiro::Xoshiro256PlusPlus;

/// A callback that saves the inputs found so far, while the exploration goes on.
pub type Checkpoint<'a> = &'a (dyn Fn(Corpus) + Sync);

const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(500);
/// A large corpus is saved less often, with a pause this many times as long as the last save took.
const PAUSE_TO_SAVE_RATIO: u32 = 10;

/// A method that makes a corpus from the seed.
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
    /// Explores, showing progress and calling the context's checkpoint now and then from another
    /// thread. If it is cancelled, it returns what it has found.
    pub fn run(
        &self,
        subject: &Subject,
        budget: Budget,
        context: MethodContext<'_>,
    ) -> Result<(Corpus, Stats), Error> {
        let campaign = Campaign::start(self.name, subject, budget, context.handover);
        thread::scope(|scope| {
            // Dropping the sender at the end of this scope stops the checkpoint thread.
            let (_exploring, ended) = mpsc::channel::<()>();
            if let Some(checkpoint) = context.checkpoint {
                let campaign = &campaign;
                scope.spawn(move || {
                    let mut pause = CHECKPOINT_INTERVAL;
                    while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                        let start = Instant::now();
                        checkpoint(campaign.found_so_far());
                        pause = CHECKPOINT_INTERVAL.max(PAUSE_TO_SAVE_RATIO * start.elapsed());
                    }
                });
            }
            // The method starts again whenever snapshots turn out to have given wrong results.
            loop {
                match (self.explore)(&campaign) {
                    Ok(()) | Err(Error::Interrupted) => {}
                    Err(error) => return Err(error),
                }
                if !campaign.drop_unreliable() {
                    return campaign.labels.check_rest();
                }
            }
        })?;
        Ok(campaign.finish())
    }
}
