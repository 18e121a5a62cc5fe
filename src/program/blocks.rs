//! Splits a module into basic blocks of the program's own instructions. A sanitizer's check does
//! not end a block, though it branches.

use super::code::Disassembly;
use super::{Address, Flow, Module};

/// A basic block of the program's own instructions. A call ends a block.
pub struct Block {
    /// The instructions, in the order in which they run.
    pub instructions: Vec<Address>,
}

/// Returns the module's blocks, in the order of their first addresses.
pub fn find(module: &Module) -> Vec<Block> {
    let (code, mut walk) = (&module.code, OwnInstructionWalk::default());
    let mut only_successor: Vec<Option<u32>> = vec![None; code.len()];
    let mut predecessors = vec![0u8; code.len()];
    for (index, summary) in code.iter().enumerate() {
        if summary.is_entry || summary.is_case {
            // Its predecessors are unknown, so it counts as having several.
            for &first in walk.first_own(code, [index]) {
                predecessors[first] = 2;
            }
        }
        if !summary.ignored {
            let successors = walk.first_own(code, code.successors(index));
            for &next in successors {
                predecessors[next] = predecessors[next].saturating_add(1);
            }
            if let (Flow::Next, &[next]) = (summary.flow, successors) {
                only_successor[index] = Some(next as u32);
            }
        }
    }
    let next_in_block = |&index: &usize| {
        let next = only_successor[index]? as usize;
        (predecessors[next] == 1).then_some(next)
    };
    let mut starts_block = Vec::from_iter(code.iter().map(|summary| !summary.ignored));
    for next in (0..code.len()).filter_map(|index| next_in_block(&index)) {
        starts_block[next] = false;
    }
    let block = |first| {
        let indices = std::iter::successors(Some(first), next_in_block);
        let instructions = indices.map(|index| module.address_of(index)).collect();
        Block { instructions }
    };
    let starts = (0..code.len()).filter(|&index| starts_block[index]);
    starts.map(block).collect()
}

/// A walk through ignored instructions to the program's own. It keeps its buffers between uses.
#[derive(Default)]
pub struct OwnInstructionWalk {
    pending: Vec<usize>,
    /// Only jumps are remembered, since only they can lead to an instruction twice.
    jumps_seen: Vec<usize>,
    found: Vec<usize>,
}

impl OwnInstructionWalk {
    /// Returns the first own instruction on each path from `starts`, in ascending order.
    pub fn first_own(
        &mut self,
        code: &Disassembly,
        starts: impl IntoIterator<Item = usize>,
    ) -> &[usize] {
        self.pending.extend(starts);
        self.jumps_seen.clear();
        self.found.clear();
        while let Some(index) = self.pending.pop() {
            let summary = &code[index];
            if !summary.ignored {
                self.found.push(index);
            } else if summary.flow == Flow::Next {
                self.pending
                    .extend(summary.falls_through.then_some(index + 1));
            } else if !self.jumps_seen.contains(&index) {
                self.jumps_seen.push(index);
                self.pending.extend(code.successors(index));
            }
        }
        self.found.sort_unstable();
        self.found.dedup();
        &self.found
    }
}
