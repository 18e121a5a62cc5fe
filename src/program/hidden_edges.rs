//! Finds control flow that decoding alone does not show: the targets (*cases*) of indirect jumps,
//! and jumps to undecoded code. Probes must preserve the registers that such code may read.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use rayon::prelude::*;

use super::code::{Disassembly, Function, is_split_part};
use super::elf::Elf;
use super::instruction::{callee, constant_address, instruction_at};
use super::registers::Registers;
use super::summary::{Flow, InstructionSummary};

/// What is found for one [`Function`], whose fields have the same meanings.
#[derive(Default)]
struct HiddenEdges {
    cases: Vec<u32>,
    has_jump_table: bool,
    jumps_to_undecoded: bool,
    /// The additional registers that may be read after each of these instructions.
    hidden_reads: Vec<(usize, Registers)>,
}

/// Completes the functions and instructions of `code`, whose direct jumps are already linked.
pub fn find(elf: &Elf, code: &mut Disassembly) {
    let linked_parts = linked_parts(code);
    let analyse = |part_index: usize| {
        let others = linked_parts.get(&part_index).into_iter().flatten();
        let parts = others.chain([&part_index]).map(|&n| &code.functions[n]);
        let parts = parts.collect();
        SourceFunction { elf, code, parts }.analyse(&code.functions[part_index])
    };
    let part_indices = (0..code.functions.len()).into_par_iter();
    let all: Vec<HiddenEdges> = part_indices.map(analyse).collect();
    for (function, found) in code.functions.iter_mut().zip(all) {
        for &case in &found.cases {
            code.instructions[case as usize].is_case = true;
        }
        for (index, reads) in found.hidden_reads {
            code.instructions[index].hidden_reads |= reads;
        }
        function.has_jump_table = found.has_jump_table;
        function.jumps_to_undecoded = found.jumps_to_undecoded;
        function.cases = found.cases;
    }
}

/// Maps each part of a function that a compiler has split to the parts that it jumps to or from.
fn linked_parts(code: &Disassembly) -> BTreeMap<usize, BTreeSet<usize>> {
    let mut linked_parts = BTreeMap::<usize, BTreeSet<usize>>::new();
    for (part_index, function) in code.functions.iter().enumerate() {
        let targets = (function.indices.clone()).filter_map(|at| code.jump_target(at));
        for target in targets.filter(|target| !function.indices.contains(target)) {
            let other = code.function_index(target);
            linked_parts.entry(part_index).or_default().insert(other);
            linked_parts.entry(other).or_default().insert(part_index);
        }
    }
    linked_parts
}

/// All the parts of one source function.
struct SourceFunction<'a> {
    elf: &'a Elf,
    code: &'a Disassembly,
    parts: Vec<&'a Function>,
}

impl SourceFunction<'_> {
    fn summaries(&self) -> impl Iterator<Item = (usize, &InstructionSummary)> {
        let indices = self.parts.iter().flat_map(|part| part.indices.clone());
        indices.map(|index| (index, &self.code[index]))
    }

    fn contains(&self, index: usize) -> bool {
        self.parts.iter().any(|part| part.indices.contains(&index))
    }

    /// Analyses the whole function, and returns what applies to `part`.
    fn analyse(&self, part: &Function) -> HiddenEdges {
        let (mut found, mut has_lost_cases) = (HiddenEdges::default(), false);
        if (self.summaries()).any(|(_, summary)| summary.flow == Flow::IndirectJump) {
            found.cases = self.cases();
            has_lost_cases = self.has_unreached_code(&found.cases);
            found.has_jump_table = has_lost_cases || !found.cases.is_empty();
        }
        let written: Registers = (self.summaries().map(|(_, summary)| summary.writes)).collect();
        let temporaries = written & Registers::TEMPORARY;
        // Ordinary callees obey the calling convention, but these may read r10 and r11.
        let is_unconventional = |name| is_split_part(name) || takes_temporaries(name);
        for (index, summary) in self.summaries() {
            let callee = || callee(self.elf, &instruction_at(self.elf, summary.address));
            let reads = match summary.flow {
                _ if summary.target.is_some() => continue,
                Flow::IndirectJump if has_lost_cases => temporaries,
                Flow::Call if callee().is_some_and(takes_temporaries) => temporaries,
                flow if flow.is_direct_jump() && callee().is_none_or(is_unconventional) => {
                    found.jumps_to_undecoded = true;
                    temporaries | Registers::FLAGS
                }
                _ => continue,
            };
            if part.indices.contains(&index) {
                found.hidden_reads.push((index, reads));
            }
        }
        found
    }

    /// Returns the likely targets of indirect jumps. Every constant address in the function is
    /// tried as a target, as a jump table of pointers, and as one of 32-bit offsets from the table.
    /// A table is read for as long as its entries land on the function's instructions.
    fn cases(&self) -> Vec<u32> {
        let (elf, code) = (self.elf, self.code);
        let case_at = |address: u64| {
            let index = code.index_of(address)?;
            let is_ours = self.contains(index) || code.function_of(index).is_cold;
            (is_ours && !code[index].is_entry).then_some(index as u32)
        };
        // A table's entries for unreachable cases may point just past the function.
        let can_occur = |address: &u64| {
            let mut ends = self.parts.iter().map(|part| code.span_of(part).end);
            !ends.any(|end| end == *address) || case_at(*address).is_some()
        };
        let constants = (self.summaries())
            .filter_map(|(_, summary)| constant_address(&instruction_at(elf, summary.address)))
            .filter(|address| elf.span.contains(address));
        let constants = Vec::from_iter(constants.collect::<BTreeSet<u64>>());
        let mut cases = BTreeSet::new();
        for (n, &table) in constants.iter().enumerate() {
            // A table of offsets ends at the next constant, whose entries have another base.
            let next = constants.get(n + 1);
            let room = next.map_or(usize::MAX, |next| (next - table) as usize);
            let offsets = elf.bytes_at(table).as_chunks().0.iter().take(room / 4);
            let from_table = |offset: &[u8; 4]| i64::from(i32::from_le_bytes(*offset));
            let offsets = offsets.map(|offset| table.wrapping_add_signed(from_table(offset)));
            let pointers = (table..).step_by(8).map_while(|at| elf.pointer_at(at));
            cases.extend(offsets.filter(can_occur).map_while(case_at));
            cases.extend(pointers.filter(can_occur).map_while(case_at));
            cases.extend(case_at(table));
        }
        cases.into_iter().collect()
    }

    /// Returns whether the function has code, other than padding, that no known edge leads to: a
    /// landing pad, dead code, or a case of a table that could not be read.
    fn has_unreached_code(&self, cases: &[u32]) -> bool {
        let entries = self.parts.iter().map(|part| part.indices.start);
        let entries = entries.filter(|&index| self.code[index].is_entry);
        let mut pending = Vec::from_iter(entries.chain(cases.iter().map(|&case| case as usize)));
        let mut reached = HashSet::new();
        while let Some(index) = pending.pop() {
            if self.contains(index) && reached.insert(index) {
                pending.extend(self.code.successors(index));
            }
        }
        let mut unreached = (self.summaries()).filter(|(index, _)| !reached.contains(index));
        unreached.any(|(_, summary)| summary.flow != Flow::Next || !summary.writes.is_empty())
    }
}

/// Returns whether a function is one of the compilers' helpers that take an argument in r10 or r11.
fn takes_temporaries(name: &str) -> bool {
    const HELPERS: [&str; 4] = [
        "__x86_indirect_thunk",
        "__llvm_retpoline",
        "__morestack",
        "__asan_check_",
    ];
    HELPERS.iter().any(|prefix| name.starts_with(prefix))
}
