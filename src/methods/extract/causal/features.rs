//! The raw measurements from which Causal scores lines.
//!
//! They are plain data with no weight mixed in, so they can be stored, and scored again with other
//! weights when the program is no longer at hand. A new field needs `#[serde(default)]` if older
//! measurements are to stay readable. A line's fields must hold nothing of the program's text or
//! input, because the repository keeps a table of them.

use serde::{Deserialize, Serialize};

use crate::failure::{Crash, Outcome};
use crate::methods::corpus::Tally;
use crate::program::SourceLine;
use crate::trace::Part;

/// The measurements of one crash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Features {
    /// The runs of the corpus that were observed.
    pub runs: Tally,
    /// The number of lines that the crashing run executed.
    pub executed_lines: usize,
    /// Those lines, nearest to the fault first. A table for training keeps only some.
    pub lines: Vec<LineFeatures>,
    /// Where each of `lines` is. The score does not depend on that, and a table leaves it out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<SourceLine>,
}

/// The measurements of one source line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LineFeatures {
    /// Each part that the line plays in the crash, with its least distance from the fault in that
    /// part. The list is empty if the fault does not depend on the line.
    pub parts: Vec<(Part, f64)>,
    /// The number of places that called the line's function.
    pub callers: u32,
    /// The runs that reached the line.
    pub reached: Tally,
    /// The runs in which the line's best condition held. That condition may be just that it ran.
    pub held: Tally,
    /// Whether the line ranked high enough, without any forced runs, to be forced.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_chosen_for_forcing: bool,
    /// The forced runs of the line. Even a chosen line has none if it has nothing to force.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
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
    /// The site with this id was given a value that passing runs have there. Neither is stored,
    /// since only the wording needs them.
    SetValue {
        #[serde(skip)]
        site: u32,
        #[serde(skip)]
        value: u64,
    },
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
