//! Turns the regression files that a commit adds or edits into inputs to try.

use std::collections::HashSet;
use std::fs::{self, File};
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use super::candidate::split_lines;
use super::git::{FileChange, Repository};
use crate::base::disk::IoContext;
use crate::base::monitor::Verbosity;
use crate::base::text;
use crate::bench::target::{Error, script};
use crate::console;
use crate::engine::exec::{self, MAX_INPUT, ToolEnd};

/// The most inputs that are tried for one commit, and the most places of one edited file.
const MAX_INPUTS: usize = 32;
const MAX_PLACES: usize = 4;

const EXTRACT_TIME_LIMIT: Duration = Duration::from_secs(20);

pub struct RegressionInput {
    /// The file of the repository from which it comes.
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

/// Returns the inputs to try, in order. `extract` is the user's command that decodes each.
pub fn collect(
    files: &[FileChange],
    repository: &Repository,
    extract: Option<&str>,
) -> Result<Vec<RegressionInput>, Error> {
    let (mut inputs, mut seen) = (Vec::new(), HashSet::new());
    for file in files.iter().take(MAX_INPUTS) {
        for piece in pieces(file, repository)? {
            let bytes = match extract {
                Some(command) => run_extract(command, &piece)?,
                None => Some(piece),
            };
            let bytes =
                bytes.filter(|bytes| bytes.len() <= MAX_INPUT && seen.insert(bytes.clone()));
            let path = file.path.clone();
            inputs.extend(bytes.map(|bytes| RegressionInput { path, bytes }));
        }
    }
    inputs.truncate(MAX_INPUTS);
    Ok(inputs)
}

/// Returns a new file whole. Of an edited text it returns the smaller pieces first, since they make
/// better seeds: each run of added lines, the paragraph around it, all added lines, and the whole.
fn pieces(file: &FileChange, repository: &Repository) -> Result<Vec<Vec<u8>>, Error> {
    let new = file.new.as_deref().unwrap_or_default();
    let Some(whole) = repository.blob(new)? else {
        return Ok(Vec::new());
    };
    let mut pieces = Vec::new();
    if let Some(old) = &file.old
        && repository.blob(old)?.is_some()
    {
        let lines = split_lines(&whole);
        let changes = repository.changed_lines(old, new)?.into_iter();
        let added = Vec::from_iter(
            changes
                .map(|change| change.new)
                .filter(|new| !new.is_empty()),
        );
        let text = |range: &Range<usize>| lines[range.clone()].concat();
        for range in added.iter().take(MAX_PLACES) {
            let blank = lines[range.clone()]
                .iter()
                .take_while(|line| is_blank(line));
            let start = (range.start + blank.count()).min(range.end - 1);
            let range = start..range.end;
            pieces.extend([text(&range), text(&paragraph(&lines, &range))]);
        }
        pieces.extend((added.len() > 1).then(|| added.iter().flat_map(text).collect()));
    }
    pieces.push(whole);
    Ok(pieces)
}

fn is_blank(line: &[u8]) -> bool {
    line.trim_ascii().is_empty()
}

/// Widens a range of lines up to the blank lines around it.
fn paragraph(lines: &[&[u8]], range: &Range<usize>) -> Range<usize> {
    let above = (lines[..=range.start].iter()).rposition(|line| is_blank(line));
    let below = (lines[range.end - 1..].iter()).position(|line| is_blank(line));
    let start = above.map_or(0, |blank| (blank + 1).min(range.start));
    start..below.map_or(lines.len(), |distance| range.end + distance)
}

/// Passes `encoded` through the user's command, and returns `None` if that fails or prints nothing.
fn run_extract(command: &str, encoded: &[u8]) -> Result<Option<Vec<u8>>, Error> {
    let scratch = tempfile::tempdir().io_context("create a folder in", &std::env::temp_dir())?;
    let [input, output, log] = ["input", "output", "log"].map(|name| scratch.path().join(name));
    let stdin = fs::write(&input, encoded).and_then(|()| File::open(&input));
    let mut shell = std::process::Command::new(script::find("sh", "--extract needs a shell")?);
    shell
        .args(["-c", "sh -c \"$1\" > \"$2\"", "sh", command])
        .arg(&output);
    shell.stdin(stdin.io_context("write", &input)?);
    let monitor = console::monitor().with_verbosity(Verbosity::Silent);
    match exec::run_logged(&mut shell, &log, EXTRACT_TIME_LIMIT, "extracting", &monitor)? {
        ToolEnd::Interrupted => Err(Error::Interrupted),
        // The shell's status for a command that it cannot find.
        ToolEnd::Exited(status) if status.code() == Some(127) => Err(Error::Invalid(format!(
            "--extract cannot run; correct its command\n{}",
            script::log_tail(&log)
        ))),
        ToolEnd::Exited(status) if status.success() => {
            let decoded = text::read_bytes(&output, MAX_INPUT as u64 >> 20).ok();
            Ok(decoded.filter(|decoded| !decoded.is_empty()))
        }
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_paragraph_ends_with_the_blank_line_after_it() {
        let lines = split_lines(b"a\n\nb\nc\nd\n\ne\n");
        assert_eq!(paragraph(&lines, &(3..4)), 2..6);
        assert_eq!(paragraph(&lines, &(1..3)), 1..6);
        assert_eq!(paragraph(&lines, &(2..6)), 2..6);
        assert_eq!(paragraph(&lines, &(6..7)), 6..7);
    }
}
