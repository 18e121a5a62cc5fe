//! What a reviewer judges by: a finding's source, the methods' words and the known cause.

use maud::{Markup, html};

use super::known::Known;
use crate::bench::review::{Finding, Mention};
use crate::program::SourceLine;
use crate::report::html::code::{HighlightedFile, LineMark};
use crate::report::html::reasons;
use crate::report::sources::Sources;

/// The lines shown on either side of a finding, and of an accepted line.
const AROUND_FINDING: u32 = 8;
const AROUND_CAUSE: u32 = 4;
const WIDER: u32 = 80;

pub fn cause_badge() -> Markup {
    html! { span.badge.known { "known cause" } }
}

pub fn mention(it: &Mention) -> Markup {
    html! {
        p {
            b { (it.method) }
            span.muted {
                " rank " (it.rank) ", score " (format!("{:.2}", it.suspect.score))
                @if it.rankings > 1 { "; its best of " (it.rankings) " rankings" }
            }
        }
        (reasons(&it.suspect))
    }
}

pub fn source(known: &Known, finding: &Finding) -> Markup {
    let line = known.here(finding);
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
                class: None,
            }),
            false => is_known.then(cause_mark),
        }
    };
    let listing = |context| code.as_ref()?.listing([line.line], context, mark);
    html! {
        @if let (Some(near), Some(wider)) = (listing(AROUND_FINDING), listing(WIDER)) {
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

pub fn cause(known: &Known, findings: &[Finding]) -> Markup {
    let Some(truth) = &known.truth else {
        return html! { p.note { "This target is not in the catalogue; give its --targets-dir." } };
    };
    let mut lines = known.accepted_lines(findings);
    lines.sort();
    let sources = Sources::read(&lines);
    let listing = |lines: &[SourceLine]| {
        let numbers: Vec<u32> = lines.iter().map(|it| it.line).collect();
        let mark = |number| numbers.contains(&number).then(cause_mark);
        HighlightedFile::new(sources.file_text(&lines[0].file)?).listing(
            numbers.clone(),
            AROUND_CAUSE,
            mark,
        )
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
        @for of_file in lines.chunk_by(|a, b| a.file == b.file) {
            @if let Some(listing) = listing(of_file) {
                p.note { (of_file[0].file.rsplit('/').next().unwrap_or_default()) }
                (listing)
            }
        }
        dl.fields {
            @for (name, text) in facts { @if !text.is_empty() { dt { (name) } dd { (text) } } }
        }
    }
}
