//! Renders the smallest crashing input with the bytes that matter, beside the nearest passing one.

use std::collections::BTreeSet;
use std::ops::Range;

use maud::{Markup, html};

use crate::methods::rank::evidence::InputEvidence;
use crate::report::count;
use crate::report::html::data_link;

const BYTES_PER_ROW: usize = 16;
const MAX_ROWS: usize = 48;
const MAX_TEXT_BYTES: usize = 4 << 10;
const MAX_DOWNLOAD_BYTES: usize = 64 << 10;

pub fn inputs(evidence: &InputEvidence) -> Markup {
    let (crashing, matter) = (&evidence.smallest_crashing, &evidence.bytes_that_matter);
    let passing = evidence.passing().zip(evidence.nearest_passing.as_ref());
    // Both inputs are shown as text or both as hex, so that they are easy to compare.
    let as_text = is_text(crashing)
        && (passing.as_ref()).is_none_or(|(input, _)| input.len() <= MAX_TEXT_BYTES);
    let mattering = count(matter.iter().map(Range::len).sum::<usize>(), "byte");
    html! {
        div.card.columns {
            div.bad {
                (heading("Smallest failing input", "crashing-input", crashing))
                (bytes(crashing, matter, as_text))
                p.note {
                    @if matter.is_empty() { "It is not known which of its bytes matter." }
                    @else { "Marked: the " (mattering) " at which a change stops the failure." }
                }
            }
            @if let Some((input, edit)) = &passing {
                @let start = edit.replace.start;
                @let changed = start..start + edit.with.len();
                div.known {
                    (heading("Nearest passing input", "passing-input", input))
                    (bytes(input, std::slice::from_ref(&changed), as_text))
                    p.note {
                        "At offset " (start) " it "
                        @match [edit.replace.len(), edit.with.len()] {
                            [removed, 0] => { "lacks " (count(removed, "byte")) }
                            [0, added] => { "adds " (count(added, "byte")) }
                            [removed, added] if removed == added => { "differs in " (count(added, "byte")) }
                            [removed, added] => { "has " (count(added, "byte")) " in the place of " (removed) }
                        }
                        "."
                    }
                }
            }
        }
    }
}

fn heading(title: &str, file_name: &str, input: &[u8]) -> Markup {
    html! {
        h3 {
            (title) " "
            small.muted {
                (count(input.len(), "byte"))
                @if input.len() <= MAX_DOWNLOAD_BYTES {
                    " · " a download=(file_name) href=(data_link("application/octet-stream", input)) { "save" }
                }
            }
        }
    }
}

fn is_plain(byte: u8) -> bool {
    matches!(byte, b' '..=b'~' | b'\n' | b'\t')
}

/// Returns whether to show the input as text. An eighth may be unprintable, as a fuzzer leaves it.
fn is_text(input: &[u8]) -> bool {
    let stray = input.iter().filter(|&&byte| !is_plain(byte)).count();
    input.len() <= MAX_TEXT_BYTES && stray * 8 <= input.len()
}

/// Renders the input as text or as a hex dump, and highlights the ascending ranges `marked`.
fn bytes(input: &[u8], marked: &[Range<usize>], as_text: bool) -> Markup {
    let is_marked = |at: usize| {
        let range = marked.get(marked.partition_point(|range| range.end <= at));
        range.is_some_and(|range| range.contains(&at))
    };
    let highlighted = |span: Range<usize>, show: &dyn Fn(u8) -> Markup| {
        let offsets = Vec::from_iter(span);
        html! {
            @for stretch in offsets.chunk_by(|&a, &b| is_marked(a) == is_marked(b)) {
                @let shown = html! { @for &at in stretch { (show(input[at])) } };
                @if is_marked(stretch[0]) { mark { (shown) } } @else { (shown) }
            }
        }
    };
    if as_text {
        let letter = |byte: u8| match byte {
            b'\n' => html! { span.muted { "↵" } "\n" },
            _ if is_plain(byte) => html! { (char::from(byte)) },
            _ => html! { span.stray { (format!("\\x{byte:02x}")) } },
        };
        return html! { pre.text { (highlighted(0..input.len(), &letter)) } };
    }
    let digits = |byte: u8| html! { i { (format!("{byte:02x}")) } };
    let letter =
        |byte: u8| html! { (if matches!(byte, b' '..=b'~') { char::from(byte) } else { '·' }) };
    let all = input.len().div_ceil(BYTES_PER_ROW);
    let rows = rows_to_show(all, marked);
    html! {
        pre.dump {
            @for (index, &row) in rows.iter().enumerate() {
                @let span = row * BYTES_PER_ROW..input.len().min((row + 1) * BYTES_PER_ROW);
                @if row != index.checked_sub(1).map_or(0, |before| rows[before] + 1) { "⋮\n" }
                span.muted { (format!("{:05x} ", span.start)) }
                span.digits { (highlighted(span.clone(), &digits)) } " " (highlighted(span, &letter)) "\n"
            }
            @if rows.last().is_some_and(|last| last + 1 < all) { "⋮" }
        }
    }
}

/// Chooses among a hex dump's `all` rows: for a long input, the first and those around marks.
fn rows_to_show(all: usize, marked: &[Range<usize>]) -> Vec<usize> {
    if all <= MAX_ROWS {
        return (0..all).collect();
    }
    let around = |range: &Range<usize>| {
        (range.start / BYTES_PER_ROW).saturating_sub(1)
            ..all.min(range.end.div_ceil(BYTES_PER_ROW) + 1)
    };
    let rows: BTreeSet<_> = marked.iter().flat_map(around).chain([0]).collect();
    rows.into_iter().take(MAX_ROWS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::input::tests::example;

    #[test]
    fn text_is_marked_and_stays_text() {
        let page = inputs(&example(b"if a<b then\xff", 3..6, b"1")).into_string();
        assert!(page.contains("if <mark>a&lt;b</mark> then<span class=\"stray\">\\xff<"));
        assert!(page.contains("if <mark>1</mark> then"));
    }

    #[test]
    fn a_long_input_is_cut_down_to_its_marks() {
        let mut input = vec![0; 1 << 20];
        input[0x8_0003] = 0xab;
        let page = inputs(&example(&input, 0x8_0003..0x8_0004, b"")).into_string();
        assert!(page.contains("80000 ") && page.contains("<mark><i>ab</i></mark>"));
        assert!(page.contains("At offset 524291 it lacks 1 byte."));
        assert!(page.len() < 10_000);
    }
}
