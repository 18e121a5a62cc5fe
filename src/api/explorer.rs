//! The view of an exploration that the caller's own augmentation gets.

use std::fmt;
use std::sync::Mutex;

use rand::RngExt;

use crate::engine::exec::Error;
use crate::engine::probe::Probes;
use crate::methods::augment::{Campaign, Classification, HitClasses, Novelty, Stop};
use crate::methods::corpus::Label;

/// A function that runs an input, and returns how it ended and whether its coverage is new.
type RunInput<'a> = dyn FnMut(&[u8]) -> Result<(Classification, bool), Stop> + 'a;

/// One core's share of an [augmentation](super::Method::augmentation).
pub struct Explorer<'a> {
    campaign: &'a Campaign<'a>,
    run_input: &'a mut RunInput<'a>,
    rng_seed: u64,
    /// The reason why exploration is over, once it is.
    stopped: Option<Stop>,
}

/// One run that an [`Explorer`] has made.
pub struct Attempt<'a> {
    campaign: &'a Campaign<'a>,
    input: &'a [u8],
    classification: Classification,
    is_novel: bool,
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// It crashed with the bug that is to be explained.
    Crash,
    /// It exited, with any status.
    Pass,
    /// It crashed in another way or place.
    OtherCrash,
    /// It ran out of time or memory.
    Unfinished,
}

impl<'a> Explorer<'a> {
    /// Returns the crashing input to start from. It is kept already.
    pub fn seed(&self) -> &'a [u8] {
        self.campaign.subject.seed()
    }

    /// Returns a seed for this core's random choices, which follows from that of the analysis.
    pub fn rng_seed(&self) -> u64 {
        self.rng_seed
    }

    /// Runs the program on `input`, of up to 16 MiB. `None` means that exploration is over: its
    /// budget is spent or no more inputs can be kept, or it has been interrupted, or has failed
    /// with an error that the analysis will report.
    #[must_use = "an input is kept only by `Attempt::keep`, and `None` means that it is time to return"]
    pub fn run<'b>(&mut self, input: &'b [u8]) -> Option<Attempt<'b>>
    where
        'a: 'b,
    {
        if self.stopped.is_some() {
            return None;
        }
        let tried = (self.run_input)(input).map_err(|stop| self.stopped = Some(stop));
        tried.ok().map(|(classification, is_novel)| Attempt {
            campaign: self.campaign,
            input,
            classification,
            is_novel,
        })
    }
}

impl Attempt<'_> {
    /// Returns how the run ended.
    pub fn outcome(&self) -> Outcome {
        match self.classification {
            Classification::Labelled(Label::Crash) => Outcome::Crash,
            Classification::Labelled(Label::Pass) => Outcome::Pass,
            Classification::OtherCrash => Outcome::OtherCrash,
            Classification::Unfinished => Outcome::Unfinished,
        }
    }

    /// Returns whether the run crashed or passed, and took a branch, or took one a number of times,
    /// that no earlier run with its outcome did on any core.
    pub fn is_novel(&self) -> bool {
        self.is_novel
    }

    /// Keeps the input for the extraction, and says whether it could. Only one that crashed or
    /// passed is kept, and of each kind up to 50,000 inputs or 128 MiB. An input that is kept twice
    /// counts twice.
    pub fn keep(self) -> bool {
        match self.classification {
            Classification::Labelled(label) => self.campaign.keep(self.input, label).is_some(),
            Classification::OtherCrash | Classification::Unfinished => false,
        }
    }
}

impl fmt::Debug for Explorer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Explorer"))
            .field("rng_seed", &self.rng_seed)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Attempt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Attempt"))
            .field("outcome", &self.outcome())
            .field("is_novel", &self.is_novel)
            .finish_non_exhaustive()
    }
}

/// Calls the caller's `explore` on every core, each time with an [`Explorer`] of its own.
pub(super) fn on_workers(
    campaign: &Campaign<'_>,
    explore: impl Fn(&mut Explorer<'_>) -> Result<(), Error> + Sync,
) -> Result<(), Error> {
    let coverage: [Mutex<HitClasses>; 2] = Default::default();
    campaign.on_workers(&Probes::Coverage, |worker| {
        let rng_seed = worker.rng.random();
        let mut novelty = coverage.each_ref().map(Novelty::new);
        let mut run_input = |input: &[u8]| {
            let classification = worker.run(input)?;
            let is_novel = matches!(classification, Classification::Labelled(label)
                if novelty[label as usize].insert(worker.last().counters()));
            Ok((classification, is_novel))
        };
        let mut explorer = Explorer {
            campaign,
            run_input: &mut run_input,
            rng_seed,
            stopped: None,
        };
        let result = explore(&mut explorer);
        match explorer.stopped {
            // Whatever the method made of being stopped, this is the cause.
            Some(failure @ Stop::Failed(_)) => Err(failure),
            Some(Stop::Spent) | None => Ok(result?),
        }
    })
}
