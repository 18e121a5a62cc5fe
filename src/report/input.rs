//! Renders the smallest crashing input for a terminal, with marks under the bytes that matter.

use std::ops::Range;

use super::count;
use crate::methods::corpus;
use crate::methods::rank::evidence::{InputEdit, InputEvidence};
use crate::session::Explanation;

const BYTES_PER_HEX_ROW: usize = 16;
const BYTES_PER_TEXT_ROW: usize = 72;
const ALWAYS_MARKED_BYTES: usize = 16;
const MAX_QUOTED_BYTES: usize = 24;

/// Returns the paragraph that shows the input, as up to `max_rows` of text or of a hex dump.
pub fn lines(input: &InputEvidence, max_rows: usize) -> Vec<String> {
    let bytes = &input.smallest_crashing;
    let is_text = corpus::is_text(bytes);
    let nearly_all = nearly_all_matter(input);
    let marked = Some(&input.bytes_that_matter[..]).filter(|_| !nearly_all);
    let marked = marked.unwrap_or_default();
    let matters = |at: usize| marked.iter().any(|range| range.contains(&at));
    let size = count(bytes.len(), "byte");
    let note = match marked.is_empty() {
        true if nearly_all => "; flipping bits in nearly any stopped this crash",
        true => "",
        false => "; flipping bits at ^ stopped this crash",
    };
    let mut lines = vec![format!("Smallest crashing input ({size}{note}):")];
    let all = rows(bytes, is_text);
    let mut shown = all.clone();
    if shown.len() > max_rows && !marked.is_empty() {
        shown.retain(|row| row.clone().any(matters));
    }
    shown.truncate(max_rows);
    for row in &shown {
        let mut text = match is_text {
            true => String::new(),
            false => format!("{:04x}  ", row.start),
        };
        let mut marks = " ".repeat(text.len());
        for at in row.clone() {
            let (cell, gap) = match bytes[at] {
                byte if !is_text => (format!("{byte:02x}"), " "),
                b'\n' if !matters(at) => continue,
                byte @ b' '..=b'~' => (char::from(byte).to_string(), ""),
                byte => (byte.escape_ascii().to_string(), ""),
            };
            marks += &(if matters(at) { "^" } else { " " }.repeat(cell.len()) + gap);
            text += &(cell + gap);
        }
        lines.push(format!("    | {text}").trim_end().to_owned());
        if marks.contains('^') {
            lines.push(format!("      {}", marks.trim_end()));
        }
    }
    let left_out = all.len() - shown.len();
    lines.extend((left_out > 0).then(|| format!("    and {}", count(left_out, "more row"))));
    let edit = (input.nearest_passing.as_ref()).map(|edit| describe_edit(bytes, edit));
    lines.extend(edit.map(|edit| format!("Nearest passing input: {edit}.")));
    lines
}

/// Returns whether marks would underline almost everything, as in a minimised script.
pub(super) fn nearly_all_matter(input: &InputEvidence) -> bool {
    let mattering: usize = input.bytes_that_matter.iter().map(Range::len).sum();
    let all = input.smallest_crashing.len();
    all > ALWAYS_MARKED_BYTES && mattering * 8 >= all * 7
}

/// Returns the sentence that stands for the input, if that is too large to be shown.
pub(super) fn too_large(explanation: &Explanation) -> Option<String> {
    let size = explanation.seed.as_ref()?.bytes.len();
    (explanation.evidence.input.is_none() && size > InputEvidence::MAX_BYTES).then(|| {
        format!(
            "The input has {size} bytes and is not shown, as it is over {} KiB.",
            InputEvidence::MAX_BYTES >> 10
        )
    })
}

/// Splits the input into the ranges that are shown on one row each.
fn rows(bytes: &[u8], is_text: bool) -> Vec<Range<usize>> {
    let pieces: Vec<&[u8]> = match is_text {
        true => (bytes.split_inclusive(|&byte| byte == b'\n'))
            .flat_map(|line| line.chunks(BYTES_PER_TEXT_ROW))
            .collect(),
        false => bytes.chunks(BYTES_PER_HEX_ROW).collect(),
    };
    let mut end = 0;
    let range = |piece: &&[u8]| {
        end += piece.len();
        end - piece.len()..end
    };
    pieces.iter().map(range).collect()
}

/// Returns a clause such as `change "64" to "7" at line 2, column 5`.
pub fn describe_edit(bytes: &[u8], InputEdit { replace, with }: &InputEdit) -> String {
    let is_text = corpus::is_text(bytes);
    let quote = |bytes: &[u8]| match bytes.len() {
        long if long > MAX_QUOTED_BYTES => count(long, "byte"),
        _ if is_text => format!("\"{}\"", bytes.escape_ascii()),
        _ => format!("0x{}", hex::encode(bytes)),
    };
    let before = &bytes[..replace.start];
    let place = match is_text {
        true => {
            let rows = || before.split(|&byte| byte == b'\n');
            let column = rows().next_back().map_or(0, <[u8]>::len) + 1;
            format!("line {}, column {column}", rows().count())
        }
        false => format!("offset {:#x}", replace.start),
    };
    match &bytes[replace.clone()] {
        [] => format!("insert {} at {place}", quote(with)),
        old if with.is_empty() => format!("delete {} at {place}", quote(old)),
        old => format!("change {} to {} at {place}", quote(old), quote(with)),
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Returns evidence that one range of `bytes` matters, and passes when replaced `with` others.
    pub fn example(bytes: &[u8], replace: Range<usize>, with: &[u8]) -> InputEvidence {
        let with = with.to_vec();
        InputEvidence {
            smallest_crashing: bytes.to_vec(),
            bytes_that_matter: vec![replace.clone()],
            nearest_passing: Some(InputEdit { replace, with }),
        }
    }

    #[test]
    fn marks_stand_under_their_bytes_in_text_and_in_hex() {
        let shown = |bytes, matter, with| lines(&example(bytes, matter, with), 8);
        let text = [
            "    | let a",
            "    | \\x1b = 64;",
            "             ^^",
            "Nearest passing input: change \"64\" to \"7\" at line 2, column 5.",
        ];
        assert_eq!(shown(b"let a\n\x1b = 64;", 10..12, b"7")[1..], text);
        let hex = [
            "    | 0000  00 01 ff",
            "               ^^",
            "Nearest passing input: delete 0x01 at offset 0x1.",
        ];
        assert_eq!(shown(b"\0\x01\xff", 1..2, b"")[1..], hex);
        let line_break = ["    | a\\n", "       ^^", "    | b"];
        assert_eq!(shown(b"a\nb", 1..2, b" ")[1..4], line_break);
        let script = shown(b"print(1 + 2 + 3 + 4)", 0..19, b"");
        assert!(script[0].contains("nearly any") && !script.concat().contains('^'));
    }
}
