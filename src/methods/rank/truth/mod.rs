//! The ground truth of a bug: the lines that are accepted as its root cause. Rankings are scored
//! against it, and no method may see it.

mod list;
mod spans;

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Suspect;
use crate::base::disk::{IoContext, IoError};
use crate::base::text;
use crate::program::{Program, SourceLine};
pub use spans::{FunctionSpan, FunctionsByLine, code_lines, functions_by_line};

/// A reason why a list of accepted lines could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] IoError),
    #[error(
        "line {number}: {text:?} is not a location; write one a line, in plain digits, such as src/lapi.c:1292"
    )]
    Malformed { number: usize, text: String },
    #[error("no location is listed; write one a line, such as src/lapi.c:1292")]
    Empty,
    #[error("it lists more than the limit of {} locations", list::MAX_LOCATIONS)]
    TooMany,
    #[error("it lists several targets, of which none is {0}; keep only the rows for this crash")]
    OtherTargets(String),
    #[error("{0}: {1}")]
    InFile(PathBuf, Box<Error>),
}

/// One accepted line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AcceptedLine {
    /// A path suffix: the file name, with any parent folders that were given.
    pub file: String,
    pub line: u32,
}

impl AcceptedLine {
    pub fn matches(&self, line: &SourceLine) -> bool {
        self.line == line.line && self.is_in(&line.file)
    }

    /// Returns whether `path` ends in this line's folders and file name, in any letter case.
    pub fn is_in(&self, path: &str) -> bool {
        let mut parts = parts_from_end(path);
        let is_next = |wanted| (parts.next()).is_some_and(|part| part.eq_ignore_ascii_case(wanted));
        self.file.rsplit('/').all(is_next)
    }
}

impl fmt::Display for AcceptedLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// Returns the name and folders of a path, innermost first, with `.` and `..` resolved.
fn parts_from_end(path: &str) -> impl Iterator<Item = &str> {
    let mut folders_to_skip = 0;
    path.rsplit(['/', '\\']).filter(move |&part| match part {
        "" | "." => false,
        ".." => {
            folders_to_skip += 1;
            false
        }
        _ if folders_to_skip > 0 => {
            folders_to_skip -= 1;
            false
        }
        _ => true,
    })
}

fn read_with<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T, Error>) -> Result<T, Error> {
    let text = text::read(path, text::HANDWRITTEN_MIB).io_context("read", path)?;
    parse(&text).map_err(|cause| Error::InFile(path.to_owned(), Box::new(cause)))
}

/// A function, as its file and name: static functions of different files may share a name.
pub(super) type FunctionKey = (Arc<str>, Arc<str>);

pub(super) fn function_of(line: &SourceLine) -> FunctionKey {
    (line.file.clone(), line.function.clone())
}

/// The accepted lines of one bug, also called its locations. Ranking any of them finds the bug.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroundTruth {
    locations: Vec<AcceptedLine>,
    /// The functions that hold the lines. The set is empty until the lines have been located.
    pub(super) functions: BTreeSet<FunctionKey>,
}

impl GroundTruth {
    /// Reads one location a line, or a table with a header. `#` starts a comment.
    pub fn parse(text: &str) -> Result<Self, Error> {
        Ok(Self {
            locations: list::parse(text)?,
            functions: BTreeSet::new(),
        })
    }

    /// Reads the lines for the target or program `name`, since a table may list several targets.
    pub fn read(path: &Path, name: &str) -> Result<Self, Error> {
        read_with(path, |text| {
            let mut rows = list::parse_rows(text)?;
            let targets = rows.iter().filter_map(|(target, _)| target.as_ref());
            if BTreeSet::from_iter(targets.map(|target| target.to_lowercase())).len() > 1 {
                let is_named = |target: &String| target.eq_ignore_ascii_case(name);
                rows.retain(|(target, _)| target.as_ref().is_some_and(is_named));
            }
            match rows.is_empty() {
                true => Err(Error::OtherTargets(name.to_owned())),
                false => Ok(Self {
                    locations: rows.into_iter().map(|(_, line)| line).collect(),
                    functions: BTreeSet::new(),
                }),
            }
        })
    }

    /// Reads all rows of a file, and keeps the `target` column of a table.
    pub fn read_rows(path: &Path) -> Result<Vec<list::TruthRow>, Error> {
        read_with(path, list::parse_rows)
    }

    pub fn locations(&self) -> &[AcceptedLine] {
        &self.locations
    }

    pub fn accepts(&self, line: &SourceLine) -> bool {
        self.locations.iter().any(|accepted| accepted.matches(line))
    }

    /// Returns whether `line` is at most `distance` lines from an accepted line of its file.
    pub fn is_within(&self, distance: u32, line: &SourceLine) -> bool {
        (self.locations.iter())
            .any(|place| place.line.abs_diff(line.line) <= distance && place.is_in(&line.file))
    }

    /// Returns whether `suspect` is a hit: by its line or, if it stands for a whole function, by
    /// its file and function.
    pub fn is_found_by(&self, suspect: &Suspect) -> bool {
        match suspect.whole_function {
            true => self.functions.contains(&function_of(&suspect.line)),
            false => self.accepts(&suspect.line),
        }
    }

    /// Finds the functions that hold the accepted lines, so that a method can rank the right
    /// function without ranking the line. Returns the locations that have no code.
    pub fn locate(&mut self, program: &Program) -> Vec<AcceptedLine> {
        self.locate_among(code_lines(program))
    }

    pub(super) fn locate_among(
        &mut self,
        code: impl Iterator<Item = SourceLine>,
    ) -> Vec<AcceptedLine> {
        // Comparing paths is slow, so the answer is cached for each file.
        let mut is_named = HashMap::new();
        let code = Vec::from_iter(code.filter(|line| {
            let is_in = |file: &Arc<str>| self.locations.iter().any(|place| place.is_in(file));
            *is_named.entry(line.file.clone()).or_insert_with_key(is_in)
        }));
        self.locate_in(&FunctionSpan::among(code.iter().cloned()));
        let files = functions_by_line(code);
        let lacks_code = |accepted: &&AcceptedLine| {
            !(files.iter())
                .any(|(file, lines)| lines.contains_key(&accepted.line) && accepted.is_in(file))
        };
        self.locations.iter().filter(lacks_code).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::methods::rank::ranking::tests::suspect;

    #[test]
    fn folders_match_as_a_suffix_of_whole_names() {
        let truth = GroundTruth::parse("lib/IO.c:5").unwrap();
        let accepts = |file, line| truth.accepts(&suspect(file, line, "f", 0.0).line);
        assert!(accepts("/x/lib/io.c", 5));
        assert!(accepts("/x/lib/build/.././io.c", 5));
        assert!(!accepts("/x/zlib/io.c", 5));
        assert!(!accepts("io.c", 5));
        assert!(!accepts("/x/lib/io.c", 6));
    }
}
