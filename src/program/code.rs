//! Decodes a module's functions into one list of instructions, with the control flow between them.

use std::ops::{Deref, DerefMut, Range};

use rayon::prelude::*;

use super::elf::{Elf, Symbol};
use super::hidden_edges;
use super::instruction::{fixed_target, instruction_at};
use super::summary::{Flow, InstructionSummary, decode_function};

/// The code of one function symbol. A compiler may split a source function into several parts.
#[derive(Default)]
pub struct Function {
    /// The indices of the function's instructions in the [`Disassembly`].
    pub indices: Range<usize>,
    /// Whether this is a split-off part such as `f.cold`, which is jumped into and never called.
    pub is_cold: bool,
    /// Whether an indirect jump may land inside the function, as that of a `switch` does.
    pub has_jump_table: bool,
    /// Whether it jumps to an undecoded part of itself, which may jump back into the original code.
    pub jumps_to_undecoded: bool,
    /// Whether it may leave by a jump to another function, which then returns in its place.
    pub has_tail_call: bool,
    /// The indices of the instructions that its indirect jumps are likely to lead to.
    pub cases: Vec<u32>,
}

/// A module's decoded functions, sorted by address. It dereferences to the instructions.
#[derive(Default)]
pub struct Disassembly {
    pub instructions: Vec<InstructionSummary>,
    pub functions: Vec<Function>,
    /// Whether some of the user's functions were not decoded, so that their calls are unknown.
    pub omits_user_functions: bool,
}

impl Deref for Disassembly {
    type Target = [InstructionSummary];
    fn deref(&self) -> &Self::Target {
        &self.instructions
    }
}

impl DerefMut for Disassembly {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.instructions
    }
}

impl Disassembly {
    /// Decodes `symbols`, which are sorted. A function that overlaps an earlier one or cannot be
    /// relocated is left out, and so runs without probes.
    pub fn decode<'a>(elf: &Elf, symbols: impl Iterator<Item = &'a Symbol>) -> Self {
        let mut end = 0;
        let is_disjoint = |symbol: &&Symbol| {
            let fits = symbol.range.start >= end;
            end = if fits { symbol.range.end } else { end };
            fits
        };
        let symbols: Vec<&Symbol> = symbols.filter(is_disjoint).collect();
        // Decoding in batches keeps a large program's instructions from being in memory twice.
        const BATCH: usize = 2048;
        let decoded = symbols.chunks(BATCH).flat_map(|batch| {
            let decode = |symbol: &&Symbol| decode_function(elf, &symbol.range);
            batch.par_iter().map(decode).collect::<Vec<_>>()
        });
        let mut code = Self::default();
        for (symbol, summaries) in symbols.iter().zip(decoded) {
            let Some(mut summaries) = summaries else {
                continue;
            };
            let is_cold = is_split_part(&symbol.name);
            summaries[0].is_entry = !is_cold;
            code.functions.push(Function {
                indices: code.len()..code.len() + summaries.len(),
                is_cold,
                ..Function::default()
            });
            code.instructions.append(&mut summaries);
        }
        code.omits_user_functions = code.functions.len() < symbols.len();
        code.link(elf);
        hidden_edges::find(elf, &mut code);
        code.mark_tail_calls();
        code
    }

    fn mark_tail_calls(&mut self) {
        for part in 0..self.functions.len() {
            let (indices, has_table) = (
                self.functions[part].indices.clone(),
                self.functions[part].has_jump_table,
            );
            for index in indices {
                let summary = &mut self[index];
                // A jump table is never reached from rip alone.
                summary.is_indirect_tail_call = summary.flow == Flow::IndirectJump
                    && (!has_table || summary.displacement_at != 0);
                let leaves = summary.is_indirect_tail_call
                    || summary.flow == Flow::Jump && self.jump_target(index).is_none();
                self.functions[part].has_tail_call |= leaves;
            }
        }
    }

    /// Fills in the targets of direct jumps and calls.
    fn link(&mut self, elf: &Elf) {
        let target = |summary: &InstructionSummary| {
            (summary.flow.is_direct_jump() || summary.flow == Flow::Call).then_some(())?;
            let address = fixed_target(elf, &instruction_at(elf, summary.address))?;
            Some(self.index_of(address)? as u32)
        };
        let targets: Vec<Option<u32>> = self.par_iter().map(target).collect();
        for (summary, target) in self.iter_mut().zip(targets) {
            summary.target = target;
        }
    }

    pub fn index_of(&self, address: u64) -> Option<usize> {
        let found = self.binary_search_by_key(&address, |summary| summary.address);
        found.ok()
    }

    pub fn index_containing(&self, address: u64) -> Option<usize> {
        let after = self.partition_point(|summary| summary.address <= address);
        let index = after.checked_sub(1)?;
        (address - self[index].address < self[index].length.into()).then_some(index)
    }

    pub fn function_of(&self, index: usize) -> &Function {
        &self.functions[self.function_index(index)]
    }

    /// Returns the position in `functions` of the one that holds the instruction at `index`.
    pub fn function_index(&self, index: usize) -> usize {
        (self.functions).partition_point(|function| function.indices.end <= index)
    }

    pub fn span_of(&self, function: &Function) -> Range<u64> {
        self[function.indices.start].address..self[function.indices.end - 1].end()
    }

    /// Returns the target of a direct jump, unless the jump is a tail call.
    pub fn jump_target(&self, index: usize) -> Option<usize> {
        let summary = &self[index];
        let target = summary.target.filter(|_| summary.flow != Flow::Call)? as usize;
        (!self[target].is_entry).then_some(target)
    }

    /// Returns the instructions that can run next in the same stack frame.
    pub fn successors(&self, index: usize) -> impl Iterator<Item = usize> {
        let summary = &self[index];
        let cases = match summary.flow {
            Flow::IndirectJump => &self.function_of(index).cases[..],
            _ => &[],
        };
        let next = summary.falls_through.then_some(index + 1);
        let direct = next.into_iter().chain(self.jump_target(index));
        direct.chain(cases.iter().map(|&case| case as usize))
    }

    /// Follows control from `start`, up to and including the first branch, call or return.
    /// The sequence is endless in a loop without any.
    pub fn straight_line(&self, start: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(start), |&index| match self[index].flow {
            Flow::Next | Flow::Jump => self.successors(index).next(),
            _ => None,
        })
    }

    /// Returns the number of edges into each instruction. Being a function's entry counts as one.
    pub fn count_predecessors(&self) -> Vec<u8> {
        let mut counts = Vec::from_iter(self.iter().map(|summary| u8::from(summary.is_entry)));
        for next in (0..self.len()).flat_map(|index| self.successors(index)) {
            counts[next] = counts[next].saturating_add(1);
        }
        counts
    }
}

/// Returns whether a symbol is a split-off part: gcc's `.cold`, or a clang basic-block section.
pub fn is_split_part(symbol: &str) -> bool {
    let mut suffixes = symbol.split('.').skip(1);
    suffixes.any(|suffix| matches!(suffix, "cold" | "__part" | "eh"))
}
