//! Renders the evidence on a review page: a finding's source, each method's reasons, and the known
//! cause.

use maud::{Markup, html};

use super::known_cause::KnownCause;
use crate::bench::review::{Mention, ReviewFinding};
use crate::program::SourceLine;
use crate::report::html::code::{HighlightedFile, LineMark};
use crate::report::html::{prose, reasons};
use crate::report::sources::Sources;

/// The number of lines shown on either side of a finding, and of an accepted line.
const FINDING_CONTEXT: u32 = 8;
const CAUSE_CONTEXT: u32 = 4;
const EXPANDED_CONTEXT: u32 = 80;

pub fn cause_badge() -> Markup {
    html! { span.badge.known { "known cause" } }
}

/// Renders the rank, the score and the reasons that one method gave a finding.
pub fn mention(mention: &Mention) -> Markup {
    html! {
        p {
            b { (mention.method) }
            span.muted {
                " rank " (mention.rank) ", score " (format!("{:.2}", mention.suspect.score))
                @if mention.rankings > 1 { "; its best of " (mention.rankings) " rankings" }
            }
        }
        (reasons(&mention.suspect, prose))
    }
}

/// Renders the source around a finding, and marks the accepted lines in it.
pub fn source(known: &KnownCause, finding: &ReviewFinding) -> Markup {
    let line = known.local_line(finding);
    let sources = Sources::read([&line]);
    let code = sources.file_text(&line.file).map(HighlightedFile::new);
    let mark = |number: u32| {
        let is_known = known.accepts(&SourceLine {
            line: number,
            ..line.clone()
        });
        match number == line.line {
            true => Some(LineMark {
                heat: 1.0,
                label: "▶".to_owned(),
                remarks: html! { @if known.is_found_by(finding) { (cause_badge()) } },
                ..LineMark::default()
            }),
            false => is_known.then(cause_mark),
        }
    };
    let listing = |context| code.as_ref()?.listing([line.line], context, mark);
    html! {
        @if let (Some(near), Some(wider)) = (listing(FINDING_CONTEXT), listing(EXPANDED_CONTEXT)) {
            (near)
            details { summary.note { "More of the file" } (wider) }
        } @else if line.line == 0 {
            p.note { "The method names no line." }
        } @else {
            p.note { "Cannot read line " (line.line) " of " (line.file) "." }
        }
    }
}

fn cause_mark() -> LineMark {
    LineMark {
        heat: 0.6,
        class: Some("known"),
        label: "●".to_owned(),
        ..LineMark::default()
    }
}

/// Renders the description of the bug, and the source around its accepted lines.
pub fn cause(known: &KnownCause, findings: &[ReviewFinding]) -> Markup {
    let Some(truth) = &known.truth else {
        return html! { p.note { "This target is not in the catalogue; give its --targets-dir." } };
    };
    let mut lines = known.accepted_lines(findings);
    lines.sort();
    let sources = Sources::read(&lines);
    let listing = |lines: &[SourceLine]| {
        let numbers: Vec<u32> = lines.iter().map(|line| line.line).collect();
        let mark = |number| numbers.contains(&number).then(cause_mark);
        let code = HighlightedFile::new(sources.file_text(&lines[0].file)?);
        code.listing(numbers.clone(), CAUSE_CONTEXT, mark)
    };
    let locations: Vec<_> = truth.locations().iter().map(ToString::to_string).collect();
    let bug = &known.bug;
    let facts = [
        ("kind", &bug.kind),
        ("lines", &locations.join(", ")),
        ("why these", &bug.reasoning),
        ("fix", &bug.fix),
    ];
    html! {
        @if !bug.cause.is_empty() { p { (bug.cause) } }
        @for file_lines in lines.chunk_by(|a, b| a.file == b.file) {
            @if let Some(listing) = listing(file_lines) {
                p.note { (file_lines[0].file.rsplit('/').next().unwrap_or_default()) }
                (listing)
            }
        }
        dl.fields {
            @for (name, text) in facts { @if !text.is_empty() { dt { (name) } dd { (text) } } }
        }
    }
}
