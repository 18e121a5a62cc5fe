//! Hashes source text, so that a line can be recognised after edits have moved it.

use std::ops::RangeInclusive;
use std::path::Path;

use flate2::Crc;
use serde::{Deserialize, Serialize};

use crate::base::text;

/// The words that show that a preprocessor condition switches checks on or off.
const CHECKING_WORDS: [&str; 4] = ["DEBUG", "ASSERT", "CHECK", "SANITIZ"];

/// A file's lines without their comments and spacing.
pub struct SourceText(Vec<String>);

/// Identifies a range of lines by the hash of its first line, its length and the hash of them all.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SpanHash {
    first: u32,
    length: usize,
    all: u32,
}

impl SourceText {
    /// Returns `None` if the file cannot be read, or has changed since `binary` was built from it.
    pub fn read(file: &Path, binary: &Path) -> Option<Self> {
        let file = &*crate::base::paths::from_lossy(&file.to_string_lossy());
        let modified = |path: &Path| path.metadata().ok()?.modified().ok();
        (file.is_file() && modified(file)? <= modified(binary)?).then_some(())?;
        Some(Self::parse(&text::read(file, text::GENERATED_MIB).ok()?))
    }

    pub fn parse(text: &str) -> Self {
        let mut in_comment = false;
        let strip = |line: &str| {
            let (mut kept, mut quote) = (String::new(), None);
            let mut characters = line.chars().peekable();
            while let Some(character) = characters.next() {
                // `next()` consumes the second character of a comment delimiter or an escape.
                match (character, characters.peek()) {
                    ('*', Some('/')) if in_comment => in_comment = characters.next().is_none(),
                    _ if in_comment => {}
                    ('\\', _) => kept.extend([character].into_iter().chain(characters.next())),
                    _ if quote.is_some() => {
                        kept.push(character);
                        quote = quote.filter(|&opening| opening != character);
                    }
                    ('/', Some('/')) => break,
                    ('/', Some('*')) => in_comment = characters.next().is_some(),
                    _ if character.is_whitespace() => {}
                    _ => {
                        kept.push(character);
                        quote = matches!(character, '"' | '\'').then_some(character);
                    }
                }
            }
            kept
        };
        Self(text.lines().map(strip).collect())
    }

    /// Returns the hash of a line's text. Line numbers count from 1.
    pub fn text(&self, number: u32) -> Option<u32> {
        let index = number.checked_sub(1)? as usize;
        self.0.get(index..=index).map(hash)
    }

    /// Hashes a range of lines. Returns `None` if the preprocessor chooses among them, since their
    /// code may then change with no edit.
    pub fn span(&self, numbers: RangeInclusive<u32>) -> Option<SpanHash> {
        let lines =
            (self.0).get(numbers.start().checked_sub(1)? as usize..*numbers.end() as usize)?;
        (!lines.iter().any(|line| line.starts_with("#if"))).then_some(SpanHash {
            first: self.text(*numbers.start())?,
            length: lines.len(),
            all: hash(lines),
        })
    }

    pub fn has_span(&self, span: SpanHash) -> bool {
        let mut windows = self.0.windows(span.length.max(1));
        windows.any(|lines| hash(&lines[..1]) == span.first && hash(lines) == span.all)
    }

    /// Returns the numbers of the lines that call `assert`.
    pub fn assertions(&self) -> impl Iterator<Item = u32> {
        let asserts = |line: &str| line.replace("tatic_assert(", "").contains("assert(");
        let lines = (1..).zip(&self.0);
        lines.filter_map(move |(number, line)| asserts(line).then_some(number))
    }

    /// Returns whether a line is in an `#if` branch that was not compiled, and whose condition has
    /// nothing to do with checks. Such a line is as good as deleted.
    pub fn is_excluded(&self, number: u32, has_code: impl Fn(u32) -> bool) -> bool {
        // For each open `#if`, its condition and where its current branch starts.
        let mut open: Vec<(&str, u32)> = Vec::new();
        for (at, line) in (1..).zip(&self.0).filter(|(_, line)| line.starts_with('#')) {
            if line.starts_with("#if") {
                open.push((line, at));
            } else if (line.starts_with("#el") || line.starts_with("#endif"))
                && let Some((condition, start)) = open.pop()
            {
                if (start..at).contains(&number) {
                    let upper = condition.to_uppercase();
                    let is_about_checks = CHECKING_WORDS.iter().any(|word| upper.contains(word));
                    return !is_about_checks && !(start..at).any(has_code);
                }
                open.extend(line.starts_with("#el").then_some((condition, at)));
            }
        }
        false
    }
}

fn hash(lines: &[String]) -> u32 {
    let mut hash = Crc::new();
    lines.iter().for_each(|line| hash.update(line.as_bytes()));
    hash.sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_spacing_are_no_part_of_a_line() {
        let source = SourceText::parse("a = b; // c\n/* d\n e */ f(\"/* \\\" g\", '\"'); /**/ h\n");
        assert_eq!(source.0, ["a=b;", "", "f(\"/* \\\" g\",'\"');h"]);
    }

    #[test]
    fn only_a_branch_without_code_that_is_not_about_checks_is_excluded() {
        let source =
            SourceText::parse("#if NEW\na\n#else\nb\n#endif\n#ifndef NDEBUG\nc\n#endif\nd\n");
        let excluded = [2, 4, 7, 9].map(|number| source.is_excluded(number, |line| line == 2));
        assert_eq!(excluded, [false, true, false, false]);
    }
}
