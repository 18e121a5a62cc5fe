//! The instructions that a run executed, read back from its edge counters.

use std::collections::HashSet;

use super::layout::has_entry_counter;
use crate::program::{Analysis, Flow, Program};

/// The functions that are called from outside the user's code in every run.
const ROOTS: [&str; 2] = ["main", "LLVMFuzzerTestOneInput"];

/// Where each counter of [`super::Probes::Coverage`] and [`super::Probes::Path`] leads.
pub struct Edges<'a> {
    program: &'a Program,
    /// The module and the instruction's index of each counter that follows those of the branches.
    entries: Vec<(u32, usize)>,
    counts_entries: bool,
}

impl<'a> Edges<'a> {
    /// The ptrace engine counts only branches, and so gives `counts_entries` as false.
    pub fn new(program: &'a Program, counts_entries: bool) -> Self {
        let mut entries = Vec::new();
        for (module, Analysis { code, .. }) in program.analyses() {
            let steps = code.steps.iter().enumerate();
            let counted = steps.filter(|(_, step)| counts_entries && has_entry_counter(step));
            entries.extend(counted.map(|(index, _)| (module, index)));
        }
        Self {
            program,
            entries,
            counts_entries,
        }
    }

    /// The counters that a run has set. Without counted entries, one more stands for the start.
    pub fn taken(&self, counters: &[u8]) -> Vec<u32> {
        let count = 2 * self.program.branches().len() + self.entries.len();
        let mut taken = Vec::new();
        for (number, chunk) in (0..).zip(counters[..count.min(counters.len())].chunks(64)) {
            if chunk != [0; 64] {
                let set = (64 * number..).zip(chunk).filter(|(_, count)| **count != 0);
                taken.extend(set.map(|(counter, _)| counter));
            }
        }
        taken.extend((!self.counts_entries).then_some(count as u32));
        taken
    }

    /// The module and the instructions that run from this counter up to the next ones, if every
    /// call on the way returns.
    pub fn instructions(&self, counter: u32) -> (u32, Vec<usize>) {
        let (module, mut pending) = self.starts(counter as usize);
        let code = &self.program.modules()[module as usize].analysis.code;
        let mut seen = HashSet::new();
        let mut all = Vec::new();
        while let Some(index) = pending.pop() {
            let Some(step) = code.steps.get(index).filter(|_| seen.insert(index)) else {
                continue;
            };
            all.push(index);
            match step.flow {
                Flow::Branch if !step.ignored => {}
                Flow::IndirectJump => {}
                Flow::Call | Flow::Jump if !self.counts_entries => {
                    let target = step.target.map(|target| target as usize);
                    pending.extend(code.successors(index).chain(target));
                }
                _ => pending.extend(code.successors(index)),
            }
        }
        (module, all)
    }

    fn starts(&self, counter: usize) -> (u32, Vec<usize>) {
        let branches = self.program.branches();
        if let Some(&branch) = branches.get(counter / 2)
            && let Some((Analysis { code, .. }, index)) = self.program.locate(branch)
        {
            let next = match counter % 2 {
                0 => Some(index + 1),
                _ => code.jump_target(index),
            };
            let entry = (!self.counts_entries).then(|| code.function_of(index).steps.start);
            return (branch.module, next.into_iter().chain(entry).collect());
        }
        if let Some(&(module, index)) = self.entries.get(counter - 2 * branches.len()) {
            return (module, vec![index]);
        }
        let Analysis { elf, code, .. } = &self.program.modules()[0].analysis;
        let root = |name: &&str| code.index_of(elf.function_named(name)?);
        (0, ROOTS.iter().filter_map(root).collect())
    }
}
