//! The raw measurements from which Causal scores lines.
//!
//! They are plain data with no weight mixed in, so they can be stored, and scored again with other
//! weights when the program is no longer at hand.

use serde::{Deserialize, Serialize};

use crate::failure::{Crash, Outcome};
use crate::methods::corpus::Tally;
use crate::program::SourceLine;
use crate::trace::Part;

/// The measurements of one crash.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Features {
    /// The runs of the corpus that were observed.
    pub runs: Tally,
    /// The lines that the crashing run executed, nearest to the fault first.
    pub lines: Vec<LineFeatures>,
}

/// The measurements of one source line.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct LineFeatures {
    pub source: SourceLine,
    /// Each part that the line plays in the crash, with its least distance from the fault in that
    /// part. The list is empty if the fault does not depend on the line.
    pub parts: Vec<(Part, f64)>,
    /// The number of places that called the line's function.
    pub callers: u32,
    /// The runs that reached the line.
    pub reached: Tally,
    /// The runs in which the line's best condition held. That condition may be just that it ran.
    pub held: Tally,
    /// The forced runs of the line. Only the lines that rank high without them get any.
    pub forced_runs: Vec<ForcedRun>,
}

/// One run of the seed in which a branch or a value was forced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForcedRun {
    pub change: Intervention,
    pub effect: Effect,
}

/// The change that a forced run makes, at the execution nearest to the fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Intervention {
    /// The branch was sent the other way.
    FlipBranch,
    /// The site with this id was given a value that passing runs have there.
    SetValue { site: u32, value: u64 },
}

/// How a forced run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    SameCrash,
    Pass,
    /// The run crashed in another way, ran out of time or memory, or lost its result.
    Other,
}

impl Effect {
    pub fn from_outcome(outcome: &Outcome, seed_crash: &Crash) -> Self {
        match outcome {
            Outcome::Pass(_) => Self::Pass,
            _ if outcome.reproduces(seed_crash) => Self::SameCrash,
            _ => Self::Other,
        }
    }
}

impl LineFeatures {
    /// Returns whether the line was forced, and the same crash came every time.
    pub fn forcing_changed_nothing(&self) -> bool {
        let same_crash = |forced: &ForcedRun| forced.effect == Effect::SameCrash;
        !self.forced_runs.is_empty() && self.forced_runs.iter().all(same_crash)
    }
}
