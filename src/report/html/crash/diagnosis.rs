//! Renders a diagnosis: the broken relation, the access beside its object, and a chain for each
//! operand that leads down to the input's bytes.

use std::ops::Range;

use maud::{Markup, html};

use super::files::PageSources;
use crate::diagnosis::{Access, Diagnosis, DiagnosisKind, Event, Fact};
use crate::report::count;

const MAX_BYTES_DRAWN: usize = 16;

/// Renders the diagnosis of the run of `input`.
pub fn diagnosis(diagnosis: &Diagnosis, input: &[u8], files: &PageSources<'_>) -> Markup {
    let sentence = |fact: &Fact| files.prose(&fact.text, fact.line.as_ref());
    let quote = |fact: &Fact| {
        fact.line
            .as_ref()
            .map(|line| files.quote(line))
            .unwrap_or_default()
    };
    let steps = |facts: &[Fact], offsets: &[Range<usize>]| {
        html! {
            ol.steps { @for fact in facts {
                li.test[matches!(fact.event, Event::Tested | Event::Untested)] {
                    (sentence(fact)) (quote(fact))
                    @if fact.event == Event::Read { (input_bytes(input, offsets)) }
                }
            } }
        }
    };
    let is_freed = diagnosis.kind == DiagnosisKind::UseAfterFree;
    let picture = (diagnosis.access.as_ref()).and_then(|access| access_picture(access, is_freed));
    html! {
        div.card.diagnosis {
            @if let Some((summary, others)) = diagnosis.facts.split_first() {
                p { strong { (sentence(summary)) } (quote(summary)) }
                (picture.unwrap_or_default())
                @if !others.is_empty() { (steps(others, &[])) }
            }
            div.operands { @for operand in &diagnosis.operands {
                div {
                    h3 { (files.prose(&operand.heading(), operand.used_at.as_ref())) }
                    (steps(&operand.facts, &operand.input_bytes))
                }
            } }
        }
    }
}

/// Draws the first few bytes at `offsets`, each under its offset.
fn input_bytes(input: &[u8], offsets: &[Range<usize>]) -> Markup {
    let mut bytes = (offsets.iter().cloned().flatten()).filter_map(|at| Some((at, input.get(at)?)));
    html! {
        span.bytes {
            @for (offset, byte) in bytes.by_ref().take(MAX_BYTES_DRAWN) {
                span { small { (offset) } b { (format!("{byte:02x}")) } }
            }
            @if bytes.next().is_some() { "…" }
        }
    }
}

/// Draws an access above its object, if the run shows where both lie.
///
/// Their four edges divide the width into three stretches. Each grows with the logarithm of its
/// bytes, so that one byte stays visible beside a megabyte.
fn access_picture(access: &Access, is_freed: bool) -> Option<Markup> {
    let (offset, object_size) = (i128::from(access.offset?), i128::from(access.object_size?));
    // An access of unknown length that starts inside would look harmless.
    let size = access
        .size
        .or((is_freed || !(0..object_size).contains(&offset)).then_some(1))?;
    let edges = [0, object_size, offset, offset + i128::from(size)];
    let mut sorted = edges;
    sorted.sort_unstable();
    let widths = sorted.array_windows().map(|[from, to]| match to - from {
        0 => "0".to_owned(),
        bytes => format!("minmax(4.2rem,{}fr)", bytes.ilog2() + 1),
    });
    let grid = format!("grid-template-columns:{}", Vec::from_iter(widths).join(" "));
    let columns = |from: i128, to: i128| {
        let line = |edge| sorted.partition_point(|&other| other < edge) + 1;
        format!(
            "grid-column:{}/{}",
            line(from),
            line(to).max(line(from) + 1)
        )
    };
    let verb = match access.is_write {
        Some(true) => "write",
        Some(false) => "read",
        None => "access",
    };
    let mut ticks = sorted.to_vec();
    ticks.dedup();
    Some(html! {
        figure.access style=(grid) {
            div.touched style=(columns(edges[2], edges[3])) {
                (verb) @if let Some(size) = access.size { " of " (count(size, "byte")) }
            }
            div.object.freed[is_freed].empty[object_size == 0] style=(columns(0, object_size)) {
                @if is_freed { "freed " }
                @match &access.object_name { Some(name) => code { (name) }, None => "block" }
                ", " (count(object_size, "byte"))
            }
            @for &[from, to] in ticks.array_windows() {
                div.stretch style=(columns(from, to)) {
                    span { (from) }
                    @if to == sorted[3] && access.size.is_some() { span { (to) } }
                }
            }
            figcaption.note { "Offsets in bytes, not to scale." }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_access_is_drawn_where_it_lies() {
        let columns = |offset, size| {
            let access = Access {
                offset: Some(offset),
                size,
                object_size: Some(16),
                ..Access::default()
            };
            let picture = access_picture(&access, false)?.into_string();
            let spans = picture.split("grid-column:").skip(1).take(2);
            Some(Vec::from_iter(spans.map(|rest| &rest[..3])).join(" over "))
        };
        assert_eq!(columns(48, Some(4)).unwrap(), "3/4 over 1/2");
        assert_eq!(columns(16, Some(4)).unwrap(), "2/4 over 1/2");
        assert_eq!(columns(12, Some(8)).unwrap(), "2/4 over 1/3");
        assert_eq!(columns(i64::MIN, Some(1)).unwrap(), "1/2 over 3/4");
        assert_eq!(columns(0, Some(u64::MAX)).unwrap(), "1/4 over 1/3");
        assert_eq!(columns(3, None), None);
    }
}
