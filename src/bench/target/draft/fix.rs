//! Turns a fix, given as a diff, into a target's edits and its accepted root-cause lines.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use diffy::patch_set::{FileOperation, ParseOptions, PatchSet};
use diffy::{Hunk, Line};

use super::effect::{self, EditEffect};
use crate::bench::target::{coverage::LineCoverage, edit::SourceEdit, folder};
use crate::console;
use crate::methods::rank::AcceptedLine;

/// Turns a unified diff into edits of the buggy tree at `root`. The error says what is wrong.
pub fn edits(diff: &str, root: &Path) -> Result<Vec<SourceEdit>, String> {
    let not_a_diff = |why: &dyn std::fmt::Display| {
        format!("it is not a unified diff ({why}); make one with `git diff` or `diff -u`")
    };
    let mut edits = Vec::new();
    for file in PatchSet::parse(diff, ParseOptions::unidiff()) {
        let file = file.map_err(|error| not_a_diff(&error))?;
        let (FileOperation::Modify { original, modified }, Some(patch)) =
            (file.operation(), file.patch().as_text())
        else {
            console::warn("files that the fix adds or removes are left out of the repair");
            continue;
        };
        let Some(name) = find_file(root, modified).or_else(|| find_file(root, original)) else {
            console::warn(&format!(
                "{original} is not in the source; its changes are left out"
            ));
            continue;
        };
        let bytes = fs::read(root.join(&name)).map_err(|error| error.to_string())?;
        let text = String::from_utf8_lossy(&bytes);
        let source: Vec<&str> = text.split_inclusive('\n').collect();
        for hunk in patch.hunks() {
            let start =
                locate_hunk(hunk, &source).ok_or_else(|| describe_misfit(hunk, &source, &name))?;
            edits.extend(changes(hunk, &source, start, &name));
        }
    }
    if edits.is_empty() {
        return Err("it changes no file of the source".into());
    }
    Ok(edits)
}

/// Drops leading folders, such as git's `a/`, until the path names a file of the source.
fn find_file(root: &Path, path: &str) -> Option<PathBuf> {
    let parts: Vec<&str> = path.split('/').collect();
    (0..parts.len())
        .map(|skip| parts[skip..].iter().collect::<PathBuf>())
        .find(|name| folder::stays_inside(name) && root.join(name).is_file())
}

/// Returns the index of the line at which the hunk fits, as near as possible to the one it states.
fn locate_hunk(hunk: &Hunk<'_, str>, source: &[&str]) -> Option<usize> {
    let old: Vec<&str> = (hunk.lines().iter())
        .filter_map(|line| match line {
            Line::Context(text) | Line::Delete(text) => Some(text.trim_end()),
            Line::Insert(_) => None,
        })
        .collect();
    // Unified diffs count lines from 1, but an empty range names the line before the insertion.
    let stated = hunk.old_range().start();
    let stated = stated.saturating_sub(usize::from(!old.is_empty()));
    (0..=source.len().checked_sub(old.len())?)
        .filter(|&at| (old.iter().zip(&source[at..])).all(|(old, line)| *old == line.trim_end()))
        .min_by_key(|at| at.abs_diff(stated))
}

fn describe_misfit(hunk: &Hunk<'_, str>, source: &[&str], file: &Path) -> String {
    let (file, line) = (file.display(), hunk.old_range().start());
    match locate_hunk(&hunk.reverse(), source) {
        Some(_) => {
            format!("{file} already has the change at line {line}; give the source before the fix")
        }
        None => format!(
            "the change at line {line} does not fit {file}; make the diff against this source"
        ),
    }
}

/// Returns one edit for each group of adjacent changed lines in a hunk that fits at `start`.
fn changes(hunk: &Hunk<'_, str>, source: &[&str], start: usize, file: &Path) -> Vec<SourceEdit> {
    let is_context = |line: &Line<'_, str>| matches!(line, Line::Context(_));
    let mut at = start;
    let mut edits = Vec::new();
    for group in hunk.lines().chunk_by(|a, b| is_context(a) == is_context(b)) {
        if is_context(&group[0]) {
            at += group.len();
            continue;
        }
        let added: Vec<&str> = (group.iter())
            .filter_map(|line| match line {
                Line::Insert(text) => Some(*text),
                _ => None,
            })
            .collect();
        let end = at + group.len() - added.len();
        let (old, new) = (source[at..end].concat(), added.concat());
        edits.push(SourceEdit::new(file, at + 1, &old, &new));
        at = end;
    }
    edits
}

/// Returns the executed lines that the edits change, or that surround what they insert.
pub fn root_cause(edits: &[SourceEdit], root: &Path, coverage: &LineCoverage) -> Vec<String> {
    let changes_code = |edit: &&SourceEdit| {
        let source = fs::read(root.join(&edit.file)).unwrap_or_default();
        effect::classify(edit, &String::from_utf8_lossy(&source)) == EditEffect::Code
    };
    let mut accepted = BTreeSet::new();
    for edit in edits.iter().filter(changes_code) {
        let file = edit.file.to_string_lossy().into_owned();
        let code = code_lines(&file, coverage);
        let first = u32::try_from(edit.line).unwrap_or(u32::MAX);
        let end = first.saturating_add(u32::try_from(edit.old.lines().count()).unwrap_or(u32::MAX));
        let mut lines: Vec<_> = code.range(first..end).collect();
        if lines.is_empty()
            && let Some(above) = code.range(..first).next_back()
            && let Some(below) = code.range(end..).next()
            // An insertion between two functions has no surrounding lines.
            && above.1.function == below.1.function
        {
            lines = vec![above, below];
        }
        let executed = lines.into_iter().filter(|(_, code)| code.executed);
        accepted.extend(executed.map(|(&line, _)| (file.clone(), line)));
    }
    Vec::from_iter(accepted.iter().map(|(file, line)| format!("{file}:{line}")))
}

struct LineCode<'a> {
    function: &'a str,
    executed: bool,
}

/// Returns the lines of `file` that have code, by number.
fn code_lines<'a>(file: &str, coverage: &'a LineCoverage) -> BTreeMap<u32, LineCode<'a>> {
    let mut lines = BTreeMap::new();
    for (source, &executed) in coverage {
        let (file, line) = (file.to_owned(), source.line);
        if (AcceptedLine { file, line }).matches(source) {
            let function = &source.function;
            let code = lines.entry(line).or_insert(LineCode { function, executed });
            code.executed |= executed;
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::SourceLine;

    const DIFF: &str = "diff --git a/a.c b/a.c\n--- a/a.c\n+++ b/a.c\n\
                        @@ -1,4 +1,5 @@\n one\n-two\n+2\n three\n+check\n four\n";

    fn edits_of(diff: &str, source: &str) -> Result<Vec<(usize, String, String)>, String> {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("a.c"), source).unwrap();
        let edits = edits(diff, dir.path())?.into_iter();
        Ok(edits.map(|edit| (edit.line, edit.old, edit.new)).collect())
    }

    #[test]
    fn a_diff_applies_at_an_offset_and_with_other_line_ends() {
        let source = "zero\none\ntwo\nthree\nfour\n";
        let wanted = vec![
            (3, "two\n".into(), "2\n".into()),
            (5, "".into(), "check\n".into()),
        ];
        assert_eq!(edits_of(DIFF, source).unwrap(), wanted);
        let saved_on_windows = format!("\u{feff}{}", DIFF.replace('\n', "\r\n"));
        let decoded = crate::base::text::decode(saved_on_windows);
        assert_eq!(edits_of(&decoded, source).unwrap(), wanted);
    }

    #[test]
    fn a_diff_that_does_not_fit_says_why() {
        let why = |diff, source| edits_of(diff, source).unwrap_err();
        assert!(why(DIFF, "one\n2\nthree\ncheck\nfour\n").contains("already has"));
        assert!(why(DIFF, "other\n").contains("does not fit"));
        assert!(why("Fix the crash\n", "one\n").contains("not a unified diff"));
    }

    #[test]
    fn only_executed_code_is_accepted() {
        let at = |line, function: &str| SourceLine {
            file: "/build/src/a.c".into(),
            line,
            function: function.into(),
        };
        let coverage = LineCoverage::from([
            (at(2, "f"), true),
            (at(5, "f"), true),
            (at(6, "f"), false),
            (at(9, "g"), true),
        ]);
        let changed = |line, old: &str, new: &str| {
            let edit = SourceEdit::new("src/a.c", line, old, new);
            root_cause(&[edit], Path::new(""), &coverage).join(" ")
        };
        let accepted = |line, old| changed(line, old, "x\n");
        assert_eq!(changed(4, "// old\n", "// new\n"), "");
        assert_eq!(changed(4, "", "int n;\n"), "");
        assert_eq!(accepted(4, ""), "src/a.c:2 src/a.c:5");
        assert_eq!(accepted(5, "five\nsix\n"), "src/a.c:5");
        assert_eq!(accepted(6, "six\n"), "");
        assert_eq!(accepted(8, ""), "");
    }
}
