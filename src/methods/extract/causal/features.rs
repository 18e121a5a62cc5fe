//! The raw measurements from which Causal scores lines.
//!
//! They are plain data with no weight mixed in, so they can be stored, and scored again with other
//! weights when the program is no longer at hand. A new field needs `#[serde(default)]` if older
//! measurements are to stay readable. A line's fields must hold nothing of the program's text or
//! input, because the repository keeps a table of them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::failure::{Crash, Outcome};
use crate::methods::corpus::Tally;
use crate::program::SourceLine;

/// The measurements of one crash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Features {
    /// The runs of the corpus that were observed.
    pub runs: Tally,
    /// The number of passing ones that came near the fault.
    pub near_passing: u32,
    /// Whether one operation was given a value that it cannot take: a null pointer, a zero divisor,
    /// or a number that overflows it.
    pub is_bad_operand: bool,
    /// Whether the failure is a result that breaks a rule, on an input that can be varied.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_wrong_result: bool,
    /// The lines that the crashing run executed, nearest to the fault first. A table for training
    /// keeps only some.
    pub lines: Vec<LineFeatures>,
    /// Where each of `lines` is. The score does not depend on that, and a table leaves it out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<SourceLine>,
}

/// The measurements of one source line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LineFeatures {
    /// Its least distance from the fault, or `None` if the fault does not depend on it.
    pub distance: Option<f64>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub cues: BTreeSet<Cue>,
    pub function: FunctionFeatures,
    /// If it is a call on the crash's stack, the number of places that called its callee.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub callee_callers: Option<u32>,
    /// The runs that reached the line.
    pub reached: Tally,
    /// The runs in which the line's best condition held. That condition may be just that it ran.
    pub held: Tally,
    /// The same for the condition that best tells the crashes from the passing runs near the fault.
    pub held_near: Tally,
    /// Whether the line ranked high enough, without any forced runs, to be forced.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_chosen_for_forcing: bool,
    /// The forced runs of the line. Even a chosen line has none if it has nothing to force.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub forced_runs: Vec<ForcedRun>,
}

/// The measurements of a line's function.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct FunctionFeatures {
    /// A number that is the same for all the lines of one function.
    pub id: usize,
    /// The number of its lines that the crashing run executed.
    pub lines: usize,
    /// The number of places that called it.
    pub callers: u32,
    /// The runs that reached the first of those lines.
    pub entered: Tally,
}

/// Something that the crashing run alone shows of a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cue {
    /// The program fails on it.
    Fails,
    /// It is the check that the program fails on purpose.
    FailedCheck,
    /// It has a share in the diagnosis.
    Involved,
    /// It frees the block, or calls what does, in a function that goes on to the fault.
    Releases,
    /// It leaves an unset field or a frame of the recursion behind.
    Leaves,
    /// The next line that ran is a turn in a bad value's history, and a check would go in between.
    BeforeKeyLine,
    /// The line before it received a bad value, and a check would go in between.
    AfterReceiving,
    RanOnce,
}

/// One run of the seed in which a branch or a value was forced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForcedRun {
    pub change: Intervention,
    pub effect: Effect,
    /// Of the other instructions that were to be forced, the percentage that still ran as often as
    /// in the crash. It is low if the run merely turned away from its work.
    pub work_kept: u8,
}

/// The change that a forced run makes, from the execution nearest to the fault on.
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
    /// Returns the most work that was kept, from 0 to 1, by a flipped branch that stopped the crash.
    /// Flipping a failed check stops any crash, and so does not count.
    pub fn work_kept_by_flipping(&self) -> f64 {
        let stops_crash = |forced: &&ForcedRun| {
            (forced.change, forced.effect) == (Intervention::FlipBranch, Effect::Pass)
                && !self.cues.contains(&Cue::FailedCheck)
        };
        let kept = self
            .forced_runs
            .iter()
            .filter(stops_crash)
            .map(|forced| forced.work_kept);
        f64::from(kept.max().unwrap_or(0)) / 100.0
    }

    /// Returns whether the line was forced, and the same crash came every time.
    pub fn forcing_changed_nothing(&self) -> bool {
        let same_crash = |forced: &ForcedRun| forced.effect == Effect::SameCrash;
        !self.forced_runs.is_empty() && self.forced_runs.iter().all(same_crash)
    }
}
