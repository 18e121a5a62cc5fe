//! The lines accepted as a bug's root cause.

mod list;
mod spans;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Suspect;
use crate::base::disk::{IoContext, IoError};
use crate::base::text;
use crate::program::{Program, SourceLine};
pub use spans::FunctionSpan;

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
    #[error("it lists more than the limit of {} locations", list::MOST_LOCATIONS)]
    TooMany,
    #[error("{path}: {cause}")]
    InFile { path: PathBuf, cause: Box<Error> },
}

/// One accepted line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AcceptedLine {
    /// A file name, after as many of its folders as were given.
    pub file: String,
    pub line: u32,
}

impl AcceptedLine {
    pub fn matches(&self, line: &SourceLine) -> bool {
        self.line == line.line && self.is_in(&line.file)
    }

    /// Whether `path` ends in our folders and name, whatever their case.
    pub fn is_in(&self, path: &str) -> bool {
        let mut parts = parts_from_end(path);
        let mut wanted = self.file.rsplit('/');
        wanted.all(|want| parts.next().is_some_and(|it| it.eq_ignore_ascii_case(want)))
    }
}

impl fmt::Display for AcceptedLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// The name and folders of a path, innermost first, with `.` and `..` resolved.
fn parts_from_end(path: &str) -> impl Iterator<Item = &str> {
    let mut ups = 0;
    path.rsplit(['/', '\\']).filter(move |&part| match part {
        "" | "." => false,
        ".." => {
            ups += 1;
            false
        }
        _ if ups > 0 => {
            ups -= 1;
            false
        }
        _ => true,
    })
}

/// A function, as its file and name: static functions of different files may share a name.
pub(super) type Function = (Arc<str>, Arc<str>);

pub(super) fn function_of(line: &SourceLine) -> Function {
    (line.file.clone(), line.function.clone())
}

/// The accepted lines of one bug. Ranking any of them finds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroundTruth {
    locations: Vec<AcceptedLine>,
    pub(super) functions: BTreeSet<Function>,
}

impl GroundTruth {
    /// Reads one location a line, or a table with a header. `#` starts a comment.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let locations = list::parse(text)?;
        if locations.is_empty() {
            return Err(Error::Empty);
        }
        Ok(Self {
            locations,
            functions: BTreeSet::new(),
        })
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = text::read(path, text::HANDWRITTEN_MIB).io_context("read", path)?;
        Self::parse(&text).map_err(|cause| Error::InFile {
            path: path.to_owned(),
            cause: Box::new(cause),
        })
    }

    pub fn locations(&self) -> &[AcceptedLine] {
        &self.locations
    }

    pub fn accepts(&self, line: &SourceLine) -> bool {
        self.locations.iter().any(|it| it.matches(line))
    }

    /// By its line or, if it stands for a whole function, by file and function.
    pub fn is_found_by(&self, suspect: &Suspect) -> bool {
        match suspect.whole_function {
            true => self.functions.contains(&function_of(&suspect.line)),
            false => self.accepts(&suspect.line),
        }
    }

    /// Finds the functions that hold the accepted lines, so that a method can rank the right
    /// function without ranking the line. Returns the locations that have no code.
    pub fn locate(&mut self, program: &Program) -> Vec<AcceptedLine> {
        let instructions = program.blocks().iter().flat_map(|it| &it.instructions);
        self.locate_among(instructions.flat_map(|&address| program.frames(address)))
    }

    pub(super) fn locate_among(
        &mut self,
        code: impl Iterator<Item = SourceLine>,
    ) -> Vec<AcceptedLine> {
        let mut files: BTreeMap<Arc<str>, BTreeMap<u32, Arc<str>>> = BTreeMap::new();
        let mut is_named = HashMap::new();
        for line in code.filter(|line| {
            let is_in = |file: &Arc<str>| self.locations.iter().any(|it| it.is_in(file));
            *is_named.entry(line.file.clone()).or_insert_with_key(is_in)
        }) {
            let lines = files.entry(line.file).or_default();
            lines.entry(line.line).or_insert(line.function);
        }
        let mut without_code = Vec::new();
        for location in &self.locations {
            let mut has_code = false;
            for (file, lines) in files.iter().filter(|(file, _)| location.is_in(file)) {
                has_code |= lines.contains_key(&location.line);
                // A declaration or comment belongs to the function whose code surrounds it.
                if let Some((_, above)) = lines.range(..=location.line).next_back()
                    && let Some((_, below)) = lines.range(location.line..).next()
                    && above == below
                {
                    self.functions.insert((file.clone(), above.clone()));
                }
            }
            if !has_code {
                without_code.push(location.clone());
            }
        }
        without_code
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
