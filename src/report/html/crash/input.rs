//! Renders the smallest failing input beside the nearest passing one, and marks where they differ.

use std::collections::BTreeSet;
use std::ops::Range;

use maud::{Markup, html};

use crate::methods::rank::evidence::{InputEdit, InputEvidence};
use crate::report::count;
use crate::report::html::data_link;
use crate::report::input::{nearly_all_matter, too_large};
use crate::session::Explanation;

const BYTES_PER_ROW: usize = 16;
const MAX_ROWS: usize = 48;
const MAX_TEXT_BYTES: usize = 4 << 10;

/// The ranges of an input that stand out. Each list is in ascending order.
#[derive(Default)]
struct Marks<'a> {
    /// Where it differs from the other input. An empty range is where it lacks something.
    differing: Vec<Range<usize>>,
    /// Where flipping bits stopped the failure.
    tested: &'a [Range<usize>],
}

/// Renders the inputs, if the program has any. The names of their files begin with `prefix`.
pub fn inputs(explanation: &Explanation, prefix: &str) -> Option<Markup> {
    let seed = explanation.seed.as_ref()?;
    let file_name = |kind: &str| format!("{prefix}{kind}{}", seed.suffix);
    let shown = match (&explanation.evidence.input, too_large(explanation)) {
        (Some(evidence), _) => compared(evidence, file_name),
        (None, Some(why)) => html! { p { (why) } },
        (None, None) => html! {
            div {
                (heading("Failing input", &file_name("failing"), &seed.bytes))
                (bytes(&seed.bytes, &Marks::default(), is_text(&seed.bytes)))
            }
        },
    };
    Some(html! {
        div.card {
            div.columns { (shown) }
            @if explanation.evidence.input.as_ref().is_some_and(|input| input.smallest_crashing != seed.bytes) {
                p.note { "The diagnosis counts offsets in the input that was given, of " (count(seed.bytes.len(), "byte")) "." }
            }
        }
    })
}

fn compared(evidence: &InputEvidence, file_name: impl Fn(&str) -> String) -> Markup {
    let failing = &evidence.smallest_crashing;
    let passing = evidence.passing().zip(evidence.nearest_passing.as_ref());
    // Both inputs are shown as text or both as hex, so that they are easy to compare.
    let as_text = is_text(failing)
        && (passing.as_ref()).is_none_or(|(input, _)| input.len() <= MAX_TEXT_BYTES);
    let [removed, added] =
        (passing.as_ref()).map_or_else(Default::default, |(_, edit)| differences(failing, edit));
    let length = |ranges: &[Range<usize>]| ranges.iter().map(Range::len).sum::<usize>();
    let changed = [length(&removed), length(&added)];
    let marks = Marks {
        differing: removed,
        tested: if nearly_all_matter(evidence) {
            &[]
        } else {
            &evidence.bytes_that_matter
        },
    };
    html! {
        div.bad {
            (heading("Smallest failing input", &file_name("failing"), failing))
            (bytes(failing, &marks, as_text))
            p.note {
                @if passing.is_some() { "Marked: where it differs from the passing input. " }
                @if nearly_all_matter(evidence) {
                    "Flipping bits stopped the failure nearly everywhere."
                } @else if !marks.tested.is_empty() {
                    "Underlined: where one of two bit flips stopped the failure. Other changes may \
                     act otherwise, and a long input is flipped several bytes at a time."
                }
            }
        }
        @if let Some((input, edit)) = &passing {
            div.known {
                (heading("Nearest passing input", &file_name("passing"), input))
                (bytes(input, &Marks { differing: added, tested: &[] }, as_text))
                p.note {
                    "From offset " (edit.replace.start) " it "
                    @match changed {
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

/// Returns the ranges that `edit` changes, in the input before and after it.
fn differences(before: &[u8], edit: &InputEdit) -> [Vec<Range<usize>>; 2] {
    let start = edit.replace.start;
    if edit.replace.len() != edit.with.len() {
        return [edit.replace.clone(), start..start + edit.with.len()].map(|range| vec![range]);
    }
    let changed = edit
        .replace
        .clone()
        .filter(|&at| before[at] != edit.with[at - start]);
    let changed = Vec::from_iter(changed.map(|at| at..at + 1));
    [changed.clone(), changed]
}

fn heading(title: &str, file_name: &str, input: &[u8]) -> Markup {
    html! {
        h3 {
            (title) " "
            small.muted {
                (count(input.len(), "byte")) " · "
                a download=(file_name) href=(data_link("application/octet-stream", input)) { "save" }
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

/// Renders the input as text or as a hex dump.
fn bytes(input: &[u8], marks: &Marks<'_>, as_text: bool) -> Markup {
    let covers = |ranges: &[Range<usize>], at: usize| {
        let range = ranges.get(ranges.partition_point(|range| range.end <= at));
        range.is_some_and(|range| range.contains(&at))
    };
    let look = |at: usize| (covers(&marks.differing, at), covers(marks.tested, at));
    let gap = marks
        .differing
        .iter()
        .find(|range| range.is_empty())
        .map(|range| range.start);
    let caret = html! { mark.gap title="The other input has more here" {} };
    let highlighted = |span: Range<usize>, show: &dyn Fn(u8) -> Markup| {
        let offsets = Vec::from_iter(span.clone());
        html! {
            @for stretch in offsets.chunk_by(|&a, &b| look(a) == look(b) && gap != Some(b)) {
                @let shown = html! { @for &at in stretch { (show(input[at])) } };
                @if gap == Some(stretch[0]) { (caret) }
                @match look(stretch[0]) {
                    (true, is_tested) => mark.tested[is_tested] { (shown) },
                    (false, true) => span.tested { (shown) },
                    (false, false) => (shown),
                }
            }
            @if gap == Some(span.end) && span.end == input.len() { (caret) }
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
    let rows = rows_to_show(all, marks);
    html! {
        pre.dump {
            @for (index, &row) in rows.iter().enumerate() {
                @let span = row * BYTES_PER_ROW..input.len().min((row + 1) * BYTES_PER_ROW);
                @if row != index.checked_sub(1).map_or(0, |before| rows[before] + 1) { "⋮\n" }
                span.muted { (format!("{:05x} ", span.start)) }
                span.digits { (highlighted(span.clone(), &digits)) } span.letters { " " (highlighted(span, &letter)) } "\n"
            }
            @if rows.last().is_some_and(|last| last + 1 < all) { "⋮" }
        }
    }
}

/// Chooses among a hex dump's `all` rows: for a long input, the first and those around marks.
fn rows_to_show(all: usize, marks: &Marks<'_>) -> Vec<usize> {
    if all <= MAX_ROWS {
        return (0..all).collect();
    }
    let around = |range: &Range<usize>| {
        (range.start / BYTES_PER_ROW).saturating_sub(1)
            ..all.min(range.end.div_ceil(BYTES_PER_ROW) + 1)
    };
    let mut rows = BTreeSet::from([0]);
    // The difference comes first, so that it is shown if not all marks can be.
    for row in marks.differing.iter().chain(marks.tested).flat_map(around) {
        rows.extend((rows.len() < MAX_ROWS).then_some(row));
    }
    match rows.len() {
        1 => (0..MAX_ROWS).collect(),
        _ => rows.into_iter().collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::input::tests::example;

    fn render(input: &[u8], replace: Range<usize>, with: &[u8]) -> String {
        let mut evidence = example(input, replace, with);
        evidence.bytes_that_matter = Vec::from_iter(Some(0..1));
        let page = compared(&evidence, str::to_owned).into_string();
        page.replace(" class=\"\"", "")
    }

    #[test]
    fn text_is_marked_and_stays_text() {
        let page = render(b"if a<b then\xff", 3..6, b"1");
        assert!(page.contains("<span class=\"tested\">i</span>f <mark>a&lt;b</mark> then<span"));
        assert!(page.contains("if <mark>1</mark> then<span class=\"stray\">\\xff<"));
    }

    #[test]
    fn only_what_differs_is_marked_and_a_deletion_shows_on_both_sides() {
        let page = render(b"abcde", 1..4, b"XcY");
        assert!(page.contains("a<mark>X</mark>c<mark>Y</mark>e") && page.contains("in 2 bytes"));
        let page = render(b"abcde", 3..5, b"");
        assert!(page.contains("bc<mark>de</mark>") && page.contains("abc<mark class=\"gap\""));
    }

    #[test]
    fn a_long_input_is_cut_down_to_its_marks() {
        let mut input = vec![0; 1 << 16];
        input[0x8003] = 0xab;
        let page = render(&input, 0x8003..0x8004, b"");
        assert!(page.contains("08000 ") && page.contains("<mark><i>ab</i></mark>"));
        assert!(page.contains("From offset 32771 it lacks 1 byte."));
        assert!(page.matches("<i>").count() < 200);
    }
}
