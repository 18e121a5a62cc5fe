//! Finds which lines each function covers, so that a ranking can be scored without its program.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{AcceptedLine, GroundTruth};
use crate::program::{Program, SourceLine};

/// For each file, the function of each line that has code.
pub type FunctionsByLine = BTreeMap<Arc<str>, BTreeMap<u32, Arc<str>>>;

/// Returns the source line of each instruction, and of the calls that it is inlined in.
pub fn code_lines(program: &Program) -> impl Iterator<Item = SourceLine> {
    let instructions = (program.blocks().iter()).flat_map(|block| &block.instructions);
    instructions.flat_map(|&address| program.frames(address))
}

/// Indexes lines of code. Of several functions on one line, the first counts.
pub fn functions_by_line(code: impl IntoIterator<Item = SourceLine>) -> FunctionsByLine {
    let mut files = FunctionsByLine::new();
    for line in code {
        let lines = files.entry(line.file).or_default();
        lines.entry(line.line).or_insert(line.function);
    }
    files
}

/// The lines from `first` to `last` of a file, in which all code belongs to one function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionSpan {
    pub file: Arc<str>,
    pub function: Arc<str>,
    pub first: u32,
    pub last: u32,
}

impl FunctionSpan {
    /// Finds the spans that some lines of code form, in order of file and line.
    pub fn among(code: impl Iterator<Item = SourceLine>) -> Vec<Self> {
        let mut spans = Vec::new();
        for (file, lines) in functions_by_line(code) {
            let lines = Vec::from_iter(lines);
            spans.extend(lines.chunk_by(|a, b| a.1 == b.1).map(|run| Self {
                file: file.clone(),
                function: run[0].1.clone(),
                first: run[0].0,
                last: run[run.len() - 1].0,
            }));
        }
        spans
    }

    pub fn holds(&self, place: &AcceptedLine) -> bool {
        (self.first..=self.last).contains(&place.line) && place.is_in(&self.file)
    }
}

impl GroundTruth {
    /// Finds the functions that hold the accepted lines. A declaration or a comment belongs to the
    /// function whose code surrounds it.
    pub fn locate_in(&mut self, spans: &[FunctionSpan]) {
        for span in spans {
            if self.locations.iter().any(|place| span.holds(place)) {
                (self.functions).insert((span.file.clone(), span.function.clone()));
            }
        }
    }
}
