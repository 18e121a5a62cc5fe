//! Renders an explanation, a triage or the check of a fix as text, JSON, HTML or SARIF. It also has
//! the tables and page parts from which the benchmark and scenarios build their reports.

pub mod check_fix;
pub mod corpus;
pub mod html;
mod input;
pub mod sarif;
pub mod sources;
pub mod table;
mod terminal;
pub mod text;
pub mod triage;

use std::fmt::Display;

use crate::program::SourceLine;
use crate::session::{CrashSummary, Explanation, RankedLine};

pub fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("reports have no maps with unusual keys") + "\n"
}

/// Replaces control characters with spaces, so that `text` is one line and has no terminal escapes.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Returns a number with its noun: "1 run", "2 runs".
pub fn count(number: impl Display, noun: &str) -> String {
    format!("{number} {}", inflect(&number, noun))
}

fn inflect(number: &impl Display, noun: &str) -> String {
    format!("{noun}{}", if number.to_string() == "1" { "" } else { "s" })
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
