//! What the caller's own extraction is told of blocks of code, and of the order in which they ran.

use super::Line;
use crate::methods::corpus::Label;
use crate::methods::extract::{RunVisits, SeedLine, VisitedBlock};

/// A stretch of machine code without branches or calls inside it. One line may have code in several
/// blocks, as `a && b` has. [`Runs::block_lines`](super::Runs::block_lines) gives a block's lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeBlock(pub(super) usize);

/// The code of one line in one block, which the crashing input executes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExecutedLine {
    line: Line,
    block: CodeBlock,
    inlined_at: Vec<Line>,
}

/// What one input made the program do, with the order of its blocks.
#[derive(Debug)]
pub struct OrderedRun<'a> {
    input: &'a [u8],
    crashes: bool,
    path: u64,
    visits: Vec<BlockVisits>,
}

/// A run's visits to one block. Time counts the blocks that the run has entered, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockVisits(VisitedBlock);

impl ExecutedLine {
    pub(super) fn new(executed: SeedLine) -> Self {
        Self {
            line: Line(executed.line),
            block: CodeBlock(executed.block),
            inlined_at: executed.inlined_at.into_iter().map(Line).collect(),
        }
    }

    /// Returns the line. For inlined code it is the innermost one outside system headers.
    pub fn line(&self) -> &Line {
        &self.line
    }

    /// Returns the block that holds this code of the line.
    pub fn block(&self) -> CodeBlock {
        self.block
    }

    /// Returns the calls through which the line was inlined here, innermost first.
    pub fn inlined_at(&self) -> &[Line] {
        &self.inlined_at
    }
}

impl<'a> OrderedRun<'a> {
    pub(super) fn new(run: RunVisits, input: &'a [u8]) -> Self {
        Self {
            input,
            crashes: run.label == Label::Crash,
            path: run.path,
            visits: run.blocks.into_iter().map(BlockVisits).collect(),
        }
    }

    /// Returns the input.
    pub fn input(&self) -> &[u8] {
        self.input
    }

    /// Returns whether the input is one of those that crash. Any other passes.
    pub fn crashes(&self) -> bool {
        self.crashes
    }

    /// Returns a hash of the whole sequence of blocks, which tells the paths of one analysis apart.
    pub fn path(&self) -> u64 {
        self.path
    }

    /// Returns the blocks that the run entered, each once, and the one that it entered last first.
    pub fn visits(&self) -> &[BlockVisits] {
        &self.visits
    }
}

impl BlockVisits {
    /// Returns the block.
    pub fn block(&self) -> CodeBlock {
        CodeBlock(self.0.block as usize)
    }

    /// Returns how often the run entered the block.
    pub fn count(&self) -> u64 {
        self.0.count
    }

    /// Returns the time of the first visit.
    pub fn first(&self) -> u64 {
        self.0.first
    }

    /// Returns the time of the last visit.
    pub fn last(&self) -> u64 {
        self.0.last
    }
}
