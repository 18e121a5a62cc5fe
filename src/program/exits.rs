//! Where control goes when an instruction does not say: the cases of indirect jumps, and code
//! that we do not have.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use rayon::prelude::*;

use super::code::{Disassembly, Function, names_a_part};
use super::elf::Elf;
use super::instruction::{callee, constant_address, instruction_at};
use super::registers::Registers;
use super::summary::{Flow, InstructionSummary};

/// What is learnt of a function.
#[derive(Default)]
struct Findings {
    cases: Vec<u32>,
    dispatches: bool,
    strays: bool,
    /// Each with the index of its instruction.
    needs: Vec<(usize, Registers)>,
}

/// Completes the functions and steps of `code`, whose direct jumps are linked.
pub fn follow(elf: &Elf, code: &mut Disassembly) {
    let kin = kin(code);
    let examine = |number: usize| {
        let others = kin.get(&number).into_iter().flatten();
        let parts = others.chain([&number]).map(|&n| &code.functions[n]);
        let parts = parts.collect();
        Whole { elf, code, parts }.examine(&code.functions[number])
    };
    let numbers = (0..code.functions.len()).into_par_iter();
    let all: Vec<Findings> = numbers.map(examine).collect();
    for (function, found) in code.functions.iter_mut().zip(all) {
        for &case in &found.cases {
            code.instructions[case as usize].is_case = true;
        }
        for (index, needs) in found.needs {
            code.instructions[index].needs |= needs;
        }
        (function.dispatches, function.strays) = (found.dispatches, found.strays);
        function.cases = found.cases;
    }
}

/// For each function that a compiler has split, its other parts.
fn kin(code: &Disassembly) -> BTreeMap<usize, BTreeSet<usize>> {
    let mut kin = BTreeMap::<usize, BTreeSet<usize>>::new();
    for (number, function) in code.functions.iter().enumerate() {
        let targets = function
            .indices
            .clone()
            .filter_map(|at| code.jump_target(at));
        for target in targets.filter(|target| !function.indices.contains(target)) {
            let other = code.function_index(target);
            kin.entry(number).or_default().insert(other);
            kin.entry(other).or_default().insert(number);
        }
    }
    kin
}

/// All parts of one function of the source.
struct Whole<'a> {
    elf: &'a Elf,
    code: &'a Disassembly,
    parts: Vec<&'a Function>,
}

impl Whole<'_> {
    fn steps(&self) -> impl Iterator<Item = (usize, &InstructionSummary)> {
        let indices = self.parts.iter().flat_map(|part| part.indices.clone());
        indices.map(|index| (index, &self.code[index]))
    }

    fn has(&self, index: usize) -> bool {
        self.parts.iter().any(|part| part.indices.contains(&index))
    }

    fn examine(&self, part: &Function) -> Findings {
        let (mut found, mut has_lost_cases) = (Findings::default(), false);
        if self.steps().any(|(_, it)| it.flow == Flow::IndirectJump) {
            found.cases = self.cases();
            has_lost_cases = self.has_unreached_code(&found.cases);
            found.dispatches = has_lost_cases || !found.cases.is_empty();
        }
        let written = (self.steps()).fold(Registers::NONE, |all, (_, it)| all | it.writes);
        let temporaries = written & Registers::TEMPORARY;
        for (index, step) in self.steps().filter(|(_, step)| step.target.is_none()) {
            let callee = || callee(self.elf, &instruction_at(self.elf, step.address));
            let needs = match step.flow {
                Flow::IndirectJump if has_lost_cases => temporaries,
                Flow::Call if callee().is_some_and(takes_temporaries) => temporaries,
                Flow::Jump | Flow::Branch | Flow::Loop
                    if callee().is_none_or(|it| names_a_part(it) || takes_temporaries(it)) =>
                {
                    found.strays = true;
                    temporaries | Registers::FLAGS
                }
                _ => continue,
            };
            if part.indices.contains(&index) {
                found.needs.push((index, needs));
            }
        }
        found
    }

    /// Reads every constant address in the function as a label, a table of labels and a table of
    /// offsets, for as long as the entries land on its instructions.
    fn cases(&self) -> Vec<u32> {
        let (elf, code) = (self.elf, self.code);
        let own = |address: u64| {
            let index = code.index_of(address).filter(|&it| !code[it].is_entry)?;
            (self.has(index) || code.function_of(index).is_cold).then_some(index as u32)
        };
        // Cases that cannot occur may point just past the function.
        let can_occur = |address: &u64| {
            let mut ends = self.parts.iter().map(|part| code.span_of(part).end);
            !ends.any(|end| end == *address) || own(*address).is_some()
        };
        let constants = (self.steps())
            .filter_map(|(_, step)| constant_address(&instruction_at(elf, step.address)))
            .filter(|address| elf.span.contains(address));
        let constants = Vec::from_iter(constants.collect::<BTreeSet<u64>>());
        let mut cases = BTreeSet::new();
        for (n, &table) in constants.iter().enumerate() {
            // Offsets read on into the next table would be taken from the wrong base.
            let room = constants
                .get(n + 1)
                .map_or(usize::MAX, |next| (next - table) as usize);
            let offsets = elf.bytes_at(table).as_chunks().0.iter().take(room / 4);
            let from_table = |offset: &[u8; 4]| i64::from(i32::from_le_bytes(*offset));
            let offsets = offsets.map(|offset| table.wrapping_add_signed(from_table(offset)));
            let pointers = (table..).step_by(8).map_while(|at| elf.pointer_at(at));
            cases.extend(offsets.filter(can_occur).map_while(own));
            cases.extend(pointers.filter(can_occur).map_while(own));
            cases.extend(own(table));
        }
        cases.into_iter().collect()
    }

    /// Whether it has more than padding that nothing is known to lead to. That is a landing pad,
    /// dead code, or a case from a table that we could not read.
    fn has_unreached_code(&self, cases: &[u32]) -> bool {
        let entries = self.parts.iter().map(|part| part.indices.start);
        let entries = entries.filter(|&index| self.code[index].is_entry);
        let mut pending = Vec::from_iter(entries.chain(cases.iter().map(|&it| it as usize)));
        let mut reached = HashSet::new();
        while let Some(index) = pending.pop() {
            if self.has(index) && reached.insert(index) {
                pending.extend(self.code.successors(index));
            }
        }
        let is_padding =
            |it: &InstructionSummary| it.flow == Flow::Next && it.writes == Registers::NONE;
        (self.steps()).any(|(index, step)| !reached.contains(&index) && !is_padding(step))
    }
}

/// Whether a function is one of the compilers' helpers that take an argument in r10 or r11.
fn takes_temporaries(name: &str) -> bool {
    const HELPERS: [&str; 4] = [
        "__x86_indirect_thunk",
        "__llvm_retpoline",
        "__morestack",
        "__asan_check_",
    ];
    HELPERS.iter().any(|prefix| name.starts_with(prefix))
}
