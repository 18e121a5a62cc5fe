//! Rankings of lines, ground truth and metrics.

use crate::program::SourceLine;

/// One suspect instruction, as its source line.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Suspect {
    #[serde(flatten)]
    pub line: SourceLine,
    /// The calls through which the line was inlined, innermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inlined_at: Vec<SourceLine>,
    pub score: f64,
    /// Reasons, in plain words.
    pub why: Vec<String>,
}

/// Suspects, the likeliest first. A line may stand more than once.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Ranking {
    pub suspects: Vec<Suspect>,
}
