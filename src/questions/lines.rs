//! Finds the line that a question names, and its executions.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::inquiry::history;
use super::{Error, Execution, Inquiry};
use crate::base::paths::resolve_dots;
use crate::base::text::count;
use crate::program::{Address, SourceLine};
use crate::trace::{Node, Trace};

/// The nodes of one execution of a line, from its first to its last.
pub type Span = RangeInclusive<Node>;

/// A line as a question names it: by the end of its file's path, and its number.
pub struct LineName {
    file: PathBuf,
    number: u32,
}

/// A line of the program that has code.
pub struct FoundLine {
    pub source: SourceLine,
    /// Its executions in the failing run.
    pub executions: Vec<Span>,
}

impl FromStr for LineName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |(file, number): (&str, &str)| {
            let file = PathBuf::from(file.trim_start_matches("./"));
            let file = match file.starts_with("..") {
                true => resolve_dots(&std::path::absolute(file).ok()?),
                false => file,
            };
            file.file_name()?;
            Some(Self {
                file,
                number: number.parse().ok()?,
            })
        };
        let parsed = text.trim().rsplit_once(':').and_then(parse);
        parsed
            .ok_or_else(|| format!("`{text}` names no line; write FILE:LINE, such as parser.c:120"))
    }
}

impl LineName {
    fn is_in(&self, line: &SourceLine) -> bool {
        let path = Path::new(&*line.file);
        path.file_name() == self.file.file_name() && resolve_dots(path).ends_with(&self.file)
    }
}

impl FoundLine {
    pub fn is(&self, other: &SourceLine) -> bool {
        (other.line, &other.file) == (self.source.line, &self.source.file)
    }

    pub fn executions_in(&self, trace: &Trace) -> Vec<Span> {
        history(trace).executions(|line| self.is(line))
    }

    /// Returns the index of the execution that is meant.
    pub fn choose(&self, execution: Execution) -> Result<usize, Error> {
        let (all, name) = (self.executions.len(), self.source.short_name());
        let index = match execution {
            Execution::Number(number @ 1..) => Some(number as usize - 1),
            Execution::Number(number) => all.checked_sub(number.unsigned_abs() as usize),
            Execution::All => Some(0),
        };
        index.filter(|&index| index < all).ok_or_else(|| {
            Error::Unanswerable(match all {
                0 => format!("{name} does not run in the failing run; `why {name}` says what kept it from running"),
                _ => format!("{name} runs {}; choose an execution from 1 to {all}", count(all, "time")),
            })
        })
    }

    /// Returns a phrase such as "parse.c:12, execution 3 of 7".
    pub fn describe(&self, index: usize) -> String {
        format!(
            "{}, execution {} of {}",
            self.source.short_name(),
            index + 1,
            self.executions.len()
        )
    }
}

impl Inquiry {
    pub(super) fn find_line(&self, name: &LineName) -> Result<FoundLine, Error> {
        let (trace, file) = (&self.failing, name.file.display());
        let executions =
            history(trace).executions(|line| line.line == name.number && name.is_in(line));
        let starts =
            BTreeSet::from_iter(executions.iter().map(|span| trace.address(*span.start())));
        let mut lines = BTreeSet::from_iter(
            starts
                .into_iter()
                .filter_map(|start| trace.program.line(start)),
        );
        if lines.is_empty() {
            lines.extend(
                self.code_of(|line| name.is_in(line))
                    .into_iter()
                    .map(|(line, ..)| line),
            );
        }
        let numbers = BTreeSet::from_iter(lines.iter().map(|line| line.line));
        lines.retain(|line| line.line == name.number);
        let files = Vec::from_iter(BTreeSet::from_iter(lines.iter().map(|line| &*line.file)));
        let why = match lines.first() {
            Some(source) if files.len() == 1 => {
                return Ok(FoundLine {
                    source: source.clone(),
                    executions,
                });
            }
            Some(_) => format!(
                "{file} may be {}; give more of its path",
                files.join(" or ")
            ),
            None if numbers.is_empty() => {
                let example = self
                    .subject
                    .crash()
                    .place
                    .as_ref()
                    .map(|line| format!(", such as {}", line.short_name()));
                format!(
                    "the program has no code from a file {file}; name a line of its own sources{}",
                    example.unwrap_or_default()
                )
            }
            None => {
                let near = [
                    numbers.range(..name.number).next_back(),
                    numbers.range(name.number..).next(),
                ];
                let near = Vec::from_iter(
                    near.into_iter()
                        .flatten()
                        .map(|number| format!("{file}:{number}")),
                );
                format!(
                    "{file}:{} has no code; ask about {}",
                    name.number,
                    near.join(" or ")
                )
            }
        };
        Err(Error::Unanswerable(why))
    }

    /// Returns the line, the block's id and the address of each instruction of the files that
    /// `is_in_file` accepts.
    pub(super) fn code_of(
        &self,
        is_in_file: impl Fn(&SourceLine) -> bool,
    ) -> Vec<(SourceLine, usize, Address)> {
        let (program, mut code) = (self.subject.program(), Vec::new());
        let line = |address: Address| program.line(address).filter(&is_in_file);
        for (id, block) in program.blocks().iter().enumerate() {
            // Looking every instruction of a large program up would take seconds.
            let ends = [block.instructions.first(), block.instructions.last()];
            if ends.into_iter().flatten().any(|&end| line(end).is_some()) {
                code.extend(
                    block
                        .instructions
                        .iter()
                        .filter_map(|&at| Some((line(at)?, id, at))),
                );
            }
        }
        code
    }
}
