//! A module's functions, decoded into one list of instructions with the edges between them.

use std::ops::{Index, IndexMut, Range};

use rayon::prelude::*;

use super::elf::{Elf, Symbol};
use super::exits;
use super::instruction::instruction_at;
use super::summary::{Flow, InstructionSummary, decode_function};

pub struct Function {
    pub indices: Range<usize>,
    /// A `.cold` part: jumped into, never called.
    pub is_cold: bool,
    /// Whether an indirect jump may lead to another of its instructions.
    pub dispatches: bool,
    /// Whether it jumps to a part of itself that we do not have, from where its original may run.
    pub strays: bool,
    /// Where its indirect jumps are likely to go.
    pub cases: Vec<u32>,
}

/// Sorted by address.
#[derive(Default)]
pub struct Disassembly {
    pub instructions: Vec<InstructionSummary>,
    pub functions: Vec<Function>,
    /// Whether a function that was asked for is left out.
    pub has_gaps: bool,
}

impl Index<usize> for Disassembly {
    type Output = InstructionSummary;
    fn index(&self, index: usize) -> &InstructionSummary {
        &self.instructions[index]
    }
}

impl IndexMut<usize> for Disassembly {
    fn index_mut(&mut self, index: usize) -> &mut InstructionSummary {
        &mut self.instructions[index]
    }
}

impl Disassembly {
    /// Returns the number of instructions.
    pub fn len(&self) -> usize {
        self.instructions.len()
    }

    /// Decodes `symbols`, which are sorted. One that overlaps another or cannot be moved is left
    /// out, and so runs without probes.
    pub fn decode<'a>(elf: &Elf, symbols: impl Iterator<Item = &'a Symbol>) -> Self {
        let mut end = 0;
        let apart = |symbol: &&Symbol| {
            let fits = symbol.range.start >= end;
            end = if fits { symbol.range.end } else { end };
            fits
        };
        let symbols: Vec<&Symbol> = symbols.filter(apart).collect();
        // A batch at a time, or a large program's instructions would all be in memory twice.
        const BATCH: usize = 2048;
        let decoded = symbols.chunks(BATCH).flat_map(|batch| {
            let decode = |symbol: &&Symbol| decode_function(elf, &symbol.range);
            batch.par_iter().map(decode).collect::<Vec<_>>()
        });
        let mut code = Self::default();
        for (symbol, steps) in symbols.iter().zip(decoded) {
            let Some(mut steps) = steps else { continue };
            let is_cold = names_a_part(&symbol.name);
            steps[0].is_entry = !is_cold;
            code.functions.push(Function {
                indices: code.len()..code.len() + steps.len(),
                is_cold,
                dispatches: false,
                strays: false,
                cases: Vec::new(),
            });
            code.instructions.append(&mut steps);
        }
        code.has_gaps = code.functions.len() < symbols.len();
        code.link(elf);
        exits::follow(elf, &mut code);
        code
    }

    /// Fills in the targets of direct jumps and calls.
    fn link(&mut self, elf: &Elf) {
        let target = |step: &InstructionSummary| {
            matches!(
                step.flow,
                Flow::Branch | Flow::Loop | Flow::Jump | Flow::Call
            )
            .then(|| self.index_of(instruction_at(elf, step.address).near_branch_target()))?
            .map(|index| index as u32)
        };
        let targets: Vec<Option<u32>> = self.instructions.par_iter().map(target).collect();
        for (step, target) in self.instructions.iter_mut().zip(targets) {
            step.target = target;
        }
    }

    pub fn index_of(&self, address: u64) -> Option<usize> {
        self.instructions
            .binary_search_by_key(&address, |step| step.address)
            .ok()
    }

    /// The instruction of which `address` is any byte.
    pub fn index_containing(&self, address: u64) -> Option<usize> {
        let index = self
            .instructions
            .partition_point(|step| step.address <= address)
            .checked_sub(1)?;
        (address - self[index].address < self[index].length.into()).then_some(index)
    }

    pub fn function_of(&self, index: usize) -> &Function {
        &self.functions[self.function_index(index)]
    }

    /// Which of `functions` holds an instruction.
    pub fn function_index(&self, index: usize) -> usize {
        (self.functions).partition_point(|function| function.indices.end <= index)
    }

    /// The addresses that a function takes.
    pub fn span_of(&self, function: &Function) -> Range<u64> {
        self[function.indices.start].address..self[function.indices.end - 1].end()
    }

    /// A jump's target, unless it is a call in tail position.
    pub fn jump_target(&self, index: usize) -> Option<usize> {
        let step = &self[index];
        let target = step.target.filter(|_| step.flow != Flow::Call)? as usize;
        (!self[target].is_entry).then_some(target)
    }

    /// What can run next in the same frame.
    pub fn successors(&self, index: usize) -> impl Iterator<Item = usize> {
        let step = &self[index];
        let cases = match step.flow {
            Flow::IndirectJump => &self.function_of(index).cases[..],
            _ => &[],
        };
        let next = step.falls_through.then_some(index + 1);
        next.into_iter()
            .chain(self.jump_target(index))
            .chain(cases.iter().map(|&c| c as usize))
    }

    /// How many ways lead to each instruction, a call counting as one.
    pub fn count_predecessors(&self) -> Vec<u8> {
        let mut counts: Vec<u8> = self
            .instructions
            .iter()
            .map(|step| step.is_entry.into())
            .collect();
        for next in (0..self.instructions.len()).flat_map(|index| self.successors(index)) {
            counts[next] = counts[next].saturating_add(1);
        }
        counts
    }
}

/// gcc's `.cold`, and the parts that clang makes with `-fbasic-block-sections`.
pub fn names_a_part(symbol: &str) -> bool {
    let mut suffixes = symbol.split('.').skip(1);
    suffixes.any(|suffix| matches!(suffix, "cold" | "__part" | "eh"))
}
