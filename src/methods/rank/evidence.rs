//! Defines the optional evidence that a method can attach to its ranking, such as a condition's
//! values or a minimised input. The reports display it, and stored results keep it.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::diagnosis::Diagnosis;
use crate::methods::corpus::Tally;
use crate::methods::extract::causal::Features;
use crate::program::SourceLine;

/// The predicate at a line that best separates crashing runs from passing ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    /// The predicate as source text, such as `count == 4`.
    pub text: String,
    /// The runs in which the predicate was true.
    pub held: Tally,
    #[serde(rename = "of")]
    pub total: Tally,
    /// A histogram of the runs that reached the line: by ascending value, or by branch direction.
    pub values: Vec<Bin>,
}

/// One bar of a condition's histogram.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bin {
    /// The values in this bin, such as `4`, `5 to 90`, `NULL` or `both ways`.
    pub label: String,
    /// Whether the condition holds in these runs.
    pub holds: bool,
    #[serde(flatten)]
    pub runs: Tally,
}

/// The factors whose product is Causal's score for a line, each from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Factors {
    /// How directly the fault depends on the line.
    pub nearness: f64,
    /// How likely its share in the diagnosis is to be the faulty one.
    pub part: f64,
    /// How well its best condition tells crashing runs from passing ones.
    pub contrast: f64,
    /// The effect of forcing the line: high if that stops the crash, low if it changes nothing.
    pub forcing: f64,
    /// The penalty for code that is general: a small function, one with many callers, a loop.
    pub specificity: f64,
    /// The penalty for the lines ranked ahead of this one in the same function.
    pub variety: f64,
}

impl Factors {
    /// The factors of a line that nothing speaks against.
    pub const NEUTRAL: Self = Self {
        nearness: 1.0,
        part: 1.0,
        contrast: 1.0,
        forcing: 1.0,
        specificity: 1.0,
        variety: 1.0,
    };

    pub fn product(self) -> f64 {
        self.nearness * self.part * self.contrast * self.forcing * self.specificity * self.variety
    }
}

/// A line, and the part that it plays in the crash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LineRole {
    #[serde(flatten)]
    pub line: SourceLine,
    /// A clause with the line as its subject, such as `frees the block`.
    pub role: String,
}

/// The evidence about the crash as a whole, as opposed to one suspect line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    /// What went wrong in the seed's run, if that can be said.
    #[serde(default)]
    pub diagnosis: Option<Diagnosis>,
    /// The estimated chance that the first line is right, if the method has one.
    #[serde(default)]
    pub confidence: Option<f64>,
    /// The lines that stored the bad pointer, or allocated and freed the block, in execution order.
    pub landmarks: Vec<LineRole>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<InputEvidence>,
    /// The reasons to trust the ranking less, each with advice on what to do.
    #[serde(skip)]
    pub doubts: Vec<String>,
    /// The measurements from which Causal scored the lines, for fitting its weights.
    #[serde(skip)]
    pub features: Option<Arc<Features>>,
}

/// The smallest known crashing input, and the bytes of it that the crash depends on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputEvidence {
    #[serde(rename = "smallest_crashing_hex", with = "hex::serde")]
    pub smallest_crashing: Vec<u8>,
    /// The ranges of the input in which flipping bits stopped the crash, in ascending order.
    pub bytes_that_matter: Vec<Range<usize>>,
    /// The smallest known edit that makes the input pass.
    pub nearest_passing: Option<InputEdit>,
}

/// The replacement of one range of an input with other bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputEdit {
    pub replace: Range<usize>,
    #[serde(rename = "with_hex", with = "hex::serde")]
    pub with: Vec<u8>,
}

impl InputEdit {
    /// Returns the edit that turns `from` into `to`, keeping their common prefix and suffix.
    pub fn between(from: &[u8], to: &[u8]) -> Self {
        let same = |(a, b): &(&u8, &u8)| a == b;
        let prefix = from.iter().zip(to).take_while(same).count();
        let ends = from[prefix..].iter().rev().zip(to[prefix..].iter().rev());
        let suffix = ends.take_while(same).count();
        Self {
            replace: prefix..from.len() - suffix,
            with: to[prefix..to.len() - suffix].to_vec(),
        }
    }

    pub fn size(&self) -> usize {
        self.replace.len().max(self.with.len())
    }

    /// Returns `input` after the edit, unless that lies outside it.
    pub fn apply(&self, input: &[u8]) -> Option<Vec<u8>> {
        let (before, after) = (
            input.get(..self.replace.start)?,
            input.get(self.replace.end..)?,
        );
        Some([before, &self.with, after].concat())
    }
}

impl InputEvidence {
    /// A report holds the input whole, and nobody reads more than this.
    pub const MAX_BYTES: usize = 64 << 10;

    /// Returns the nearest passing input, by applying its edit to the smallest crashing one.
    pub fn passing(&self) -> Option<Vec<u8>> {
        self.nearest_passing
            .as_ref()?
            .apply(&self.smallest_crashing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_is_the_least_edit_that_gives_the_other_input() {
        for (from, to, expected) in [
            ("abcd", "aXd", 2),
            ("aa", "aaa", 1),
            ("ab", "", 2),
            ("a", "a", 0),
        ] {
            let edit = InputEdit::between(from.as_bytes(), to.as_bytes());
            assert_eq!(edit.size(), expected);
            let evidence = InputEvidence {
                smallest_crashing: from.into(),
                bytes_that_matter: Vec::new(),
                nearest_passing: Some(edit),
            };
            assert_eq!(evidence.passing().unwrap(), to.as_bytes());
        }
    }
}
