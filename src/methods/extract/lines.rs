//! Maps the blocks that a run entered to source lines, for external and library methods.

use std::collections::BTreeSet;

use crate::program::{Block, Program, SourceLine};

/// The lines of each block.
pub struct BlockLines {
    /// Every line that has code, in sorted order.
    pub lines: Vec<SourceLine>,
    /// For each block, the indices of its lines in the order of its instructions, each once.
    pub by_block: Vec<Vec<usize>>,
}

impl BlockLines {
    pub fn new(program: &Program) -> Self {
        let lines_of = |block: &Block| {
            let mut seen = BTreeSet::new();
            let mut lines =
                Vec::from_iter(block.instructions.iter().filter_map(|&at| program.line(at)));
            lines.dedup();
            lines.retain(|line| seen.insert(line.clone()));
            lines
        };
        let by_block = Vec::from_iter(program.blocks().iter().map(lines_of));
        let distinct = BTreeSet::from_iter(by_block.iter().flatten());
        let lines = Vec::from_iter(distinct.into_iter().cloned());
        let index = |line: &SourceLine| lines.partition_point(|other| other < line);
        let indices = |own: &Vec<SourceLine>| own.iter().map(index).collect();
        let by_block = by_block.iter().map(indices).collect();
        Self { lines, by_block }
    }

    /// Returns the ids of the blocks that a run entered, given the counters of `Probes::Blocks`.
    pub fn entered(&self, counters: &[u8]) -> Vec<usize> {
        Vec::from_iter((0..self.by_block.len()).filter(|&block| counters[block] != 0))
    }

    /// Returns the indices of the lines that have code in any of `blocks`, each once and sorted.
    pub fn in_any(&self, blocks: &[usize]) -> Vec<usize> {
        let lines = blocks.iter().flat_map(|&block| &self.by_block[block]);
        let mut lines = Vec::from_iter(lines.copied());
        lines.sort_unstable();
        lines.dedup();
        lines
    }
}
