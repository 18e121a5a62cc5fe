//! Applies a target's edits to its source tree. They put a bug back, or repair it.

use std::cmp::Reverse;
use std::fs;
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
    /// The text to replace. If it is empty, `new` is inserted at the start of the line.
    #[serde(default)]
    pub old: String,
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
            return Err(Error::Invalid(format!(
                "cannot edit {path}: {old:?} does not start in line {line}; correct the edit in target.toml"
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
            old: old.to_owned(),
            new: new.to_owned(),
        }
    }

    /// Returns the edited text, or `None` if `old` does not start in the edit's line.
    fn applied_to(&self, text: &[u8]) -> Option<Vec<u8>> {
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
    fn lines_that_do_not_exist_are_refused() {
        assert_eq!(edited(0, "a", "b"), None);
        assert_eq!(edited(5, "", "b"), None);
    }
}
