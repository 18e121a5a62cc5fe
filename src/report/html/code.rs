//! Renders numbered lines of C or C++, with syntax colours and marks in the margin.

use std::collections::BTreeSet;

use maud::{Markup, html};

/// Lines are cut off at this length, since generated code has lines of megabytes.
const MAX_LINE_BYTES: usize = 400;
const TAB_COLUMNS: usize = 4;
const MAX_INDENT_COLUMNS: usize = 48;
const KEYWORDS: &str = "auto bool break case catch char class const constexpr continue default \
    delete do double else enum extern false float for goto if inline int long namespace new \
    nullptr operator private protected public register return short signed sizeof static struct \
    switch template this throw true try typedef typename union unsigned using virtual void \
    volatile while";

/// One source file, prepared so that any of its lines can be coloured alone.
pub struct HighlightedFile<'a> {
    /// Each line, and whether it starts inside a comment.
    lines: Vec<(&'a str, bool)>,
}

/// The decoration of one line in a listing.
#[derive(Default)]
pub struct LineMark {
    /// The intensity of the line's background colour, from 0 to 1.
    pub heat: f64,
    /// A CSS class that gives the shade another colour, or the line more weight.
    pub class: Option<&'static str>,
    /// The text in the margin.
    pub label: String,
    /// The markup after the line.
    pub remarks: Markup,
    /// The anchor at which links to the line arrive.
    pub id: Option<String>,
}

impl<'a> HighlightedFile<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut in_comment = false;
        let lines = text.lines().map(|line| {
            let before = in_comment;
            if line.contains('*') {
                in_comment = tokens(line, before).1;
            }
            (line, before)
        });
        let lines = lines.collect();
        Self { lines }
    }

    /// Renders `context` lines around each of `centres`, or `None` if none of those is in the file.
    pub fn listing(
        &self,
        centres: impl IntoIterator<Item = u32>,
        context: u32,
        mark: impl Fn(u32) -> Option<LineMark>,
    ) -> Option<Markup> {
        let last = self.lines.len() as u32;
        let around = |line: u32| line.saturating_sub(context).max(1)..=(line + context).min(last);
        let centres = centres.into_iter().filter(|&line| self.has_line(line));
        let numbers = Vec::from_iter(centres.flat_map(around).collect::<BTreeSet<_>>());
        (!numbers.is_empty()).then(|| {
            html! {
                div.listing { table {
                    @for stretch in numbers.chunk_by(|a, b| a + 1 == *b) {
                        @let margin = stretch.iter().filter_map(|&number| self.indentation(number)).min();
                        tbody { @for &number in stretch { (self.row(number, margin.unwrap_or(0), mark(number))) } }
                    }
                } }
            }
        })
    }

    /// Returns the column in which a line's text starts, unless it is blank.
    fn indentation(&self, number: u32) -> Option<usize> {
        let text = self.lines[number as usize - 1].0;
        let blanks = &text[..text.find(|c| c != ' ' && c != '\t')?];
        Some(blanks.bytes().fold(0, |column, blank| match blank {
            b'\t' => (column / TAB_COLUMNS + 1) * TAB_COLUMNS,
            _ => column + 1,
        }))
    }

    /// Renders a line without the first `margin` columns of its indentation.
    fn row(&self, number: u32, margin: usize, mark: Option<LineMark>) -> Markup {
        let (text, in_comment) = self.lines[number as usize - 1];
        let mark = mark.unwrap_or_default();
        let heat = (mark.heat > 0.0).then(|| format!("--heat:{:.2}", mark.heat));
        // The indentation stands apart, so that a narrow screen can shrink it and wrap the rest.
        let code = text.trim_start_matches([' ', '\t']);
        let columns = self
            .indentation(number)
            .map_or(0, |own| own - margin)
            .min(MAX_INDENT_COLUMNS);
        html! {
            tr id=[mark.id] class=[mark.class] style=[heat] {
                td { (mark.label) }
                td { (number) }
                td style=[(columns > 0).then(|| format!("--indent:{columns}"))] {
                    @if columns > 0 { i { (" ".repeat(columns)) } }
                    (coloured(code, in_comment)) (mark.remarks)
                }
            }
        }
    }

    pub fn has_line(&self, number: u32) -> bool {
        (1..=self.lines.len()).contains(&(number as usize))
    }

    /// Renders one line without its indentation.
    pub fn quote(&self, number: u32) -> Option<Markup> {
        let (text, in_comment) = self.lines.get(number.checked_sub(1)? as usize)?;
        Some(html! { code.quote { (coloured(text.trim(), *in_comment)) } })
    }
}

fn coloured(line: &str, in_comment: bool) -> Markup {
    let shown = &line[..line.floor_char_boundary(MAX_LINE_BYTES)];
    html! {
        @for (class, text) in tokens(shown, in_comment).0 {
            @match class {
                Some(class) => span class=(class) { (text) },
                None => (text),
            }
        }
        @if shown.len() < line.len() { "…" }
    }
}

/// Returns the tokens of a line with their CSS classes, and whether it ends inside a comment.
fn tokens(line: &str, mut in_comment: bool) -> (Vec<(Option<&'static str>, &str)>, bool) {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let (mut tokens, mut rest) = (Vec::new(), line);
    while let Some(first) = rest.chars().next() {
        let (class, length) = if in_comment || rest.starts_with("/*") {
            let from = if in_comment { 0 } else { 2 };
            let end = rest[from..].find("*/").map(|at| from + at + 2);
            in_comment = end.is_none();
            (Some("comment"), end.unwrap_or(rest.len()))
        } else if rest.starts_with("//") {
            (Some("comment"), rest.len())
        } else if matches!(first, '"' | '\'') {
            (Some("literal"), quoted_length(rest))
        } else if is_word(first) || first == '#' {
            let end = rest.char_indices().skip(1).find(|&(_, c)| !is_word(c));
            let word = &rest[..end.map_or(rest.len(), |(at, _)| at)];
            let is_keyword = first == '#' || KEYWORDS.split(' ').any(|keyword| keyword == word);
            let number = first.is_ascii_digit().then_some("literal");
            (number.or(is_keyword.then_some("keyword")), word.len())
        } else {
            (None, first.len_utf8())
        };
        tokens.push((class, &rest[..length]));
        rest = &rest[length..];
    }
    (tokens, in_comment)
}

/// Returns the length of the literal that starts `text`, up to its closing quote or the line's end.
fn quoted_length(text: &str) -> usize {
    let (bytes, mut at) = (text.as_bytes(), 1);
    while at < bytes.len() && bytes[at] != bytes[0] {
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    bytes.len().min(at + 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_comment_is_followed_across_lines_but_not_into_strings() {
        let code = HighlightedFile::new("puts(\"\\\"/*\");\nint a; /* if\nelse\n*/ b < 1;");
        let starts: Vec<bool> = code.lines.iter().map(|line| line.1).collect();
        assert_eq!(starts, [false, false, true, true]);
        assert_eq!(
            code.quote(4).unwrap().into_string(),
            "<code class=\"quote\"><span class=\"comment\">*/</span> b &lt; \
             <span class=\"literal\">1</span>;</code>"
        );
    }

    #[test]
    fn a_listing_joins_what_overlaps_and_stays_inside_the_file() {
        let text = "x\n".repeat(20);
        let code = HighlightedFile::new(&text);
        let listing = code.listing([1, 3, 20], 2, |_| None).unwrap().into_string();
        assert_eq!(listing.matches("<tbody>").count(), 2);
        assert_eq!(listing.matches("<tr>").count(), 5 + 3);
        assert!(code.listing([0, 21, u32::MAX], 2, |_| None).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn colouring_loses_no_text(line in "[a1é#/*\"'\\\\ ]{0,24}", in_comment: bool) {
            let joined: String = tokens(&line, in_comment).0.iter().map(|token| token.1).collect();
            prop_assert_eq!(joined, line);
        }
    }
}
