//! Maps the blocks that a run entered to source lines, for external and library methods.

use std::collections::BTreeMap;

use crate::program::{Program, SourceLine};

/// The blocks that hold code of each line.
pub struct LineBlocks(Vec<(SourceLine, Vec<usize>)>);

impl LineBlocks {
    pub fn new(program: &Program) -> Self {
        let mut by_line: BTreeMap<SourceLine, Vec<usize>> = BTreeMap::new();
        for (id, block) in program.blocks().iter().enumerate() {
            for line in block.instructions.iter().filter_map(|&at| program.line(at)) {
                let blocks = by_line.entry(line).or_default();
                if blocks.last() != Some(&id) {
                    blocks.push(id);
                }
            }
        }
        Self(by_line.into_iter().collect())
    }

    /// Returns every line that has code, in sorted order.
    pub fn lines(&self) -> impl ExactSizeIterator<Item = &SourceLine> {
        self.0.iter().map(|(line, _)| line)
    }

    /// Returns the `lines()` index of each line that ran, given the counters of `Probes::Blocks`.
    pub fn entered(&self, counters: &[u8]) -> impl Iterator<Item = usize> {
        let ran = |index: &usize| self.0[*index].1.iter().any(|&block| counters[block] != 0);
        (0..self.0.len()).filter(ran)
    }
}
