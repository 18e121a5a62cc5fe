//! Renders an explanation, a triage or the check of a fix as text, JSON, HTML or SARIF. It also has
//! the tables and page parts from which the benchmark and scenarios build their reports.

pub mod baseline;
pub mod brief;
pub mod check_fix;
pub mod corpus;
pub mod html;
pub mod input;
pub mod markdown;
mod places;
pub mod sarif;
pub mod sources;
pub mod table;
mod terminal;
pub mod text;
pub mod triage;

pub use crate::base::text::count;
use crate::base::text::inflect;
use crate::failure::FailureKind;
use crate::program::SourceLine;
use crate::session::{CrashSummary, Explanation, RankedLine};

/// The number of ranked lines that a report explains, unless the user asks for another.
pub const DEFAULT_TOP: usize = 10;
/// A report calls itself confident from this chance that its first line is right.
pub const CONFIDENT: f64 = 0.8;

/// Returns the sentence on how likely the first line is to be right.
fn describe_confidence(confidence: f64) -> String {
    let percent = (100.0 * confidence).round();
    match confidence >= CONFIDENT {
        true => format!("Confident: the first line is right with a chance of about {percent}%."),
        false => format!("The first line is right with a chance of about {percent}%, so read on."),
    }
}

/// Returns the word that heads the report of a failure of this `kind`.
fn title(kind: &FailureKind) -> &'static str {
    if kind.is_crash() { "Crash" } else { "Failure" }
}

pub fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("reports have no maps with unusual keys") + "\n"
}

/// Replaces control characters with spaces, so that `text` is one line and has no terminal escapes.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Returns the first `top` ranked lines, or all if there are fewer.
fn top_ranked(explanation: &Explanation, top: usize) -> &[RankedLine] {
    &explanation.locations[..top.min(explanation.locations.len())]
}

/// Returns the frame in the user's code that called the function that crashed.
fn caller(crash: &CrashSummary) -> Option<&SourceLine> {
    let place = crash.place()?;
    let mut frames = crash.users_frames().skip_while(|frame| **frame != place);
    frames.nth(1)
}
