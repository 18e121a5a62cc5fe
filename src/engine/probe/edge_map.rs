//! Finds which instructions a run executed, from the edge counters that it set.

use std::collections::HashSet;

use super::layout::has_entry_counter;
use crate::program::{Flow, Module, Program};

/// The functions that are called from outside the user's code in every run.
const ROOT_FUNCTIONS: [&str; 2] = ["main", "LLVMFuzzerTestOneInput"];

/// Maps each counter of [`super::Probes::Coverage`] or `Path` to the code that it stands for.
pub struct EdgeMap<'a> {
    program: &'a Program,
    /// The module and the instruction's index for each counter that follows those of the branches.
    entries: Vec<(u32, usize)>,
    counts_entries: bool,
}

impl<'a> EdgeMap<'a> {
    /// Builds the map. `counts_entries` is false for the ptrace engine, which counts only branches.
    pub fn new(program: &'a Program, counts_entries: bool) -> Self {
        let mut entries = Vec::new();
        for Module { id, code, .. } in program.modules() {
            let summaries = code.iter().enumerate();
            let counted =
                summaries.filter(|(_, summary)| counts_entries && has_entry_counter(summary));
            entries.extend(counted.map(|(index, _)| (*id, index)));
        }
        Self {
            program,
            entries,
            counts_entries,
        }
    }

    /// Returns the numbers of the counters that a run has set. If entries are not counted, one
    /// extra number stands for the code between the program's start and its first branch.
    pub fn taken(&self, counters: &[u8]) -> Vec<u32> {
        let count = 2 * self.program.branches().len() + self.entries.len();
        let mut taken = Vec::new();
        // Most counters are zero, so they are skipped 64 at a time.
        for (number, chunk) in (0..).zip(counters[..count.min(counters.len())].chunks(64)) {
            if chunk != [0; 64] {
                let set = (64 * number..).zip(chunk).filter(|(_, count)| **count != 0);
                taken.extend(set.map(|(counter, _)| counter));
            }
        }
        taken.extend((!self.counts_entries).then_some(count as u32));
        taken
    }

    /// Returns the module's id and the indices of the instructions that run from this counter's
    /// edge up to the next counted edges, assuming that every call returns.
    pub fn instructions(&self, counter: u32) -> (u32, Vec<usize>) {
        let (module, mut pending) = self.starts(counter as usize);
        let code = &self.program.modules()[module as usize].code;
        let mut seen = HashSet::new();
        let mut all = Vec::new();
        while let Some(index) = pending.pop() {
            let Some(summary) = code.get(index).filter(|_| seen.insert(index)) else {
                continue;
            };
            all.push(index);
            match summary.flow {
                Flow::Branch if !summary.ignored => {}
                Flow::IndirectJump => {}
                Flow::Call | Flow::Jump if !self.counts_entries => {
                    let target = summary.target.map(|target| target as usize);
                    pending.extend(code.successors(index).chain(target));
                }
                _ => pending.extend(code.successors(index)),
            }
        }
        (module, all)
    }

    /// Returns the module and the instructions that must have run if this counter is set.
    fn starts(&self, counter: usize) -> (u32, Vec<usize>) {
        let branches = self.program.branches();
        if let Some(&branch) = branches.get(counter / 2)
            && let Some((Module { code, .. }, index)) = self.program.locate(branch)
        {
            let next = match counter % 2 {
                0 => Some(index + 1),
                _ => code.jump_target(index),
            };
            let entry = (!self.counts_entries).then(|| code.function_of(index).indices.start);
            return (branch.module, next.into_iter().chain(entry).collect());
        }
        if let Some(&(module, index)) = self.entries.get(counter - 2 * branches.len()) {
            return (module, vec![index]);
        }
        let Module { elf, code, .. } = &self.program.modules()[0];
        let root = |name: &&str| code.index_of(elf.function_named(name)?);
        (0, ROOT_FUNCTIONS.iter().filter_map(root).collect())
    }
}
