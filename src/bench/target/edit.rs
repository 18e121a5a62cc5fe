//! Applies a target's edits to its source tree. They put a bug back, or repair it.

use std::cmp::Reverse;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Error;
use crate::base::disk::IoContext;

/// A replacement of the text `old`, which starts in line `line` of `file`, by `new`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourceEdit {
    pub file: PathBuf,
    pub line: usize,
    /// If this is given, the whole lines from `line` to it are replaced, and `old` is empty.
    pub last_line: Option<usize>,
    /// The text to replace. If it is empty, `new` is inserted at the start of the line.
    #[serde(default)]
    pub old: String,
    #[serde(default)]
    pub new: String,
}

/// Applies `edits`, bottom-up so that their line numbers all refer to the unedited files.
pub fn apply(root: &Path, edits: &[SourceEdit]) -> Result<(), Error> {
    let mut bottom_up: Vec<&SourceEdit> = edits.iter().collect();
    bottom_up.sort_by_key(|edit| Reverse(edit.line));
    for edit in bottom_up {
        let path = root.join(&edit.file);
        let text = fs::read(&path).io_context("edit", &path)?;
        let Some(edited) = edit.applied_to(&text) else {
            let (path, old, line) = (path.display(), &edit.old, edit.line);
            let why = match edit.last_line {
                Some(last) => format!("it has no lines {line} to {last}"),
                None => format!("{old:?} does not start in line {line}"),
            };
            return Err(Error::Invalid(format!(
                "cannot edit {path}: {why}; correct the edit in target.toml"
            )));
        };
        fs::write(&path, edited).io_context("edit", &path)?;
    }
    Ok(())
}

impl SourceEdit {
    pub fn new(file: impl Into<PathBuf>, line: usize, old: &str, new: &str) -> Self {
        Self {
            file: file.into(),
            line,
            last_line: None,
            old: old.to_owned(),
            new: new.to_owned(),
        }
    }

    /// Says what is wrong, if the keys of an edit do not fit together.
    pub fn validate(&self) -> Result<(), String> {
        let (file, line) = (self.file.display(), self.line);
        match self.last_line.is_some() && !self.old.is_empty() {
            true => Err(format!(
                "the edit of {file}:{line} has both `old` and `last_line`; keep one"
            )),
            false => Ok(()),
        }
    }

    /// Returns the edited text, or `None` if the text lacks what the edit replaces.
    fn applied_to(&self, text: &[u8]) -> Option<Vec<u8>> {
        if let Some(last) = self.last_line {
            let replaced = line_span(text, self.line, last)?;
            // Whole lines are replaced by whole lines.
            let is_open = !self.new.is_empty() && !self.new.ends_with('\n');
            let new = self.new.clone() + if is_open { "\n" } else { "" };
            return Some(
                [
                    &text[..replaced.start],
                    new.as_bytes(),
                    &text[replaced.end..],
                ]
                .concat(),
            );
        }
        // Bytes that are not UTF-8 cannot be stored, so such lines are compared as they were read.
        if self.old.contains(char::REPLACEMENT_CHARACTER) {
            let span = line_span(text, self.line, self.line + self.old.lines().count() - 1)?;
            return (String::from_utf8_lossy(&text[span.clone()]) == self.old)
                .then(|| [&text[..span.start], self.new.as_bytes(), &text[span.end..]].concat());
        }
        let mut lines = text.split_inclusive(|&byte| byte == b'\n').map(<[u8]>::len);
        let mut start = 0;
        for _ in 0..self.line.checked_sub(1)? {
            start += lines.next()?;
        }
        // Text may be added after the last line.
        let end = start + lines.next().unwrap_or(1);
        let at = (start..end).find(|&at| text[at..].starts_with(self.old.as_bytes()))?;
        let (before, after) = (&text[..at], &text[at + self.old.len()..]);
        Some([before, self.new.as_bytes(), after].concat())
    }
}

/// Returns the bytes of `text` that the lines from `first` to `last` take, if it has them all.
pub fn line_span(text: &[u8], first: usize, last: usize) -> Option<Range<usize>> {
    let lengths = Vec::from_iter(text.split_inclusive(|&byte| byte == b'\n').map(<[u8]>::len));
    let above = first.checked_sub(1).filter(|_| first <= last)?;
    let length: usize = lengths.get(above..last)?.iter().sum();
    let start: usize = lengths[..above].iter().sum();
    Some(start..start + length)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(line: usize, old: &str, new: &str) -> Option<String> {
        let edit = SourceEdit::new("a.c", line, old, new);
        let bytes = edit.applied_to(b"a = 1;\nb = 1;\nc = 2;\n")?;
        String::from_utf8(bytes).ok()
    }

    #[test]
    fn only_the_named_line_changes() {
        assert_eq!(edited(2, "1", "7").unwrap(), "a = 1;\nb = 7;\nc = 2;\n");
        assert_eq!(edited(2, "2", "7"), None);
    }

    #[test]
    fn text_may_span_lines_or_be_inserted() {
        assert_eq!(edited(1, "1;\nb = ", "").unwrap(), "a = 1;\nc = 2;\n");
        assert_eq!(edited(4, "", "d;").unwrap(), "a = 1;\nb = 1;\nc = 2;\nd;");
    }

    #[test]
    fn whole_lines_are_removed_or_replaced_by_number() {
        let replaced = |first, last, new| {
            let mut edit = SourceEdit::new("a.c", first, "", new);
            edit.last_line = Some(last);
            String::from_utf8(edit.applied_to(b"a\r\nb\nc")?).ok()
        };
        assert_eq!(replaced(1, 2, "").unwrap(), "c");
        assert_eq!(replaced(2, 2, "x").unwrap(), "a\r\nx\nc");
        assert_eq!(replaced(3, 3, "").unwrap(), "a\r\nb\n");
        for (first, last) in [(0, 1), (2, 1), (3, 4)] {
            assert_eq!(replaced(first, last, ""), None);
        }
    }

    #[test]
    fn a_line_in_another_encoding_is_replaced() {
        let edit = SourceEdit::new("a.c", 2, "b; // caf\u{fffd}\n", "c;\n");
        let edited = edit.applied_to(b"a; // \xe9\nb; // caf\xe9\n");
        assert_eq!(edited.unwrap(), b"a; // \xe9\nc;\n");
    }

    #[test]
    fn lines_that_do_not_exist_are_refused() {
        assert_eq!(edited(0, "a", "b"), None);
        assert_eq!(edited(5, "", "b"), None);
    }
}
