//! Formats the lines and lists that the text reports of `explain`, `triage` and `check-fix` share.

use super::sources::Sources;
use super::{caller, printable};
use crate::session::{CrashSummary, RankedLine};

/// Joins the lines of a report, blanking control characters to prevent terminal escapes.
pub fn join(lines: &[String]) -> String {
    lines.iter().map(|line| printable(line) + "\n").collect()
}

/// Returns a paragraph with a title, a count and the first few `rows`, or nothing without items.
pub fn list(title: &str, rows: &[String], shown: usize) -> Vec<String> {
    if rows.is_empty() {
        return Vec::new();
    }
    let heading = vec![String::new(), format!("{title} ({}):", rows.len())];
    [heading, first_few(rows, shown)].concat()
}

/// Indents the first `shown` rows and counts the rest. A single further row is shown instead.
pub fn first_few(rows: &[String], shown: usize) -> Vec<String> {
    let indented = rows.iter().map(|row| format!("  {row}"));
    if rows.len() <= shown + 1 {
        return indented.collect();
    }
    let rest = rows.len() - shown;
    let rest = format!("  and {rest} more, which --format json lists");
    indented.take(shown).chain([rest]).collect()
}

/// Describes a crash by its kind, place and caller.
pub fn headline(crash: &CrashSummary, sources: &Sources) -> String {
    let Some(place) = crash.place() else {
        return format!("{} at an unknown place", crash.kind);
    };
    let caller = caller(crash).map(|caller| format!(", from {}", sources.describe(caller)));
    let other = crash
        .races_with
        .iter()
        .find(|line| !line.in_system_header());
    let caller = other
        .map(|other| format!(", with {}", sources.describe(other)))
        .or(caller);
    let (place, caller) = (sources.describe(&place), caller.unwrap_or_default());
    format!("{} at {place}{caller}", crash.kind)
}

pub fn ranked_line(RankedLine { rank, suspect }: &RankedLine, sources: &Sources) -> String {
    let line = sources.describe(&suspect.line);
    format!("{rank:>2}. {line}  (score {:.2})", suspect.score)
}

/// Says where the report's short paths start, unless that is the current folder.
pub fn root_note(sources: &Sources) -> Option<String> {
    (sources.root()).map(|root| format!("Source paths start from {}", root.display()))
}
