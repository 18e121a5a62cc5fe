//! Recognises the inline code of sanitizers and fuzzers, and marks it as ignored.
//!
//! Some instructions are recognisable alone, such as a read of shadow memory or a call that reports
//! an error. From these the mark spreads along data and control flow. A mistake costs only a probe
//! too many or too few, because every instruction is copied either way.

use std::collections::{HashMap, HashSet};

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use rayon::prelude::*;

use super::blocks::OwnInstructionWalk;
use super::code::Disassembly;
use super::elf::Elf;
use super::instruction::{Operands, callee, constant_address, instruction_at};
use super::liveness;
use super::registers::Registers;
use super::summary::{Flow, InstructionSummary};
use super::tools::{self, ToolData};

/// AddressSanitizer keeps the state of address `a` at `(a >> 3) + SHADOW_OFFSET`.
const SHADOW_OFFSET: u64 = 0x7fff_8000;
/// The words that AddressSanitizer stores at the base of a stack frame, on entry and on return.
pub const ASAN_FRAME_MAGIC: u64 = 0x41b5_8ab3;
const RETIRED_FRAME_MAGIC: u64 = 0x45e0_360e;

/// The number of instructions that are searched on each side of a check's branch.
const MAX_PATH_INSTRUCTIONS: usize = 48;

/// Returns whether a function is the destructor that AddressSanitizer adds to each file. In gcc's
/// name, 99 is the priority.
pub fn is_sanitizer_destructor(name: &str) -> bool {
    name.starts_with("asan.module_dtor") || name.starts_with("_sub_D_00099_")
}

/// Returns the size of the access that `name` reports, if it is an `__asan_report_*` function. The
/// size is 0 for those that take it as their second argument.
pub fn reported_access_size(name: &str) -> Option<u32> {
    let access = name.strip_prefix("__asan_report_")?;
    let size = (access.strip_prefix("load")).or(access.strip_prefix("store"))?;
    Some(size.trim_end_matches("_noabort").parse().unwrap_or(0))
}

/// The evidence, in one instruction alone, that it belongs to a sanitizer or a fuzzer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hint {
    None,
    /// The instruction computes or touches a shadow address, or a fuzzer's counter.
    Shadow,
    /// The instruction calls a function that reports an error, and that may or may not return.
    Report {
        returns: bool,
    },
    /// The instruction calls any other function of the sanitizer's runtime.
    Helper,
    /// The instruction starts the choice between the real stack and AddressSanitizer's fake stack,
    /// which serves to detect use after return.
    FrameChoice,
    /// The instruction is `>> 3` or `& 7`, which finds an address's 8-byte granule or its offset in
    /// it. The user's code may do the same, so this is weak evidence.
    Granule,
    /// The instruction stores [`ASAN_FRAME_MAGIC`].
    LiveFrame,
    /// The instruction stores [`RETIRED_FRAME_MAGIC`].
    RetiredFrame,
    Nop,
}

/// Marks the sanitizer's instructions, and padding, as ignored.
pub fn mark_ignored(elf: &Elf, code: &mut Disassembly) {
    let data = ToolData::find(elf);
    let decode = |summary: &InstructionSummary| instruction_at(elf, summary.address);
    let instructions = code.par_iter().map(decode);
    let mut hints: Vec<Hint> =
        (instructions.map(|decoded| find_hint(elf, &data, &decoded))).collect();
    for (summary, &hint) in code.iter_mut().zip(&hints) {
        summary.ignored = !matches!(hint, Hint::None | Hint::Nop | Hint::Granule);
        summary.falls_through &= hint != Hint::Report { returns: false };
    }
    tools::ignore_trampolines(elf, code);
    let predecessors = code.count_predecessors();
    // A nop that nothing leads to is padding.
    for index in 0..hints.len() {
        let reached = match predecessors[index] {
            0 => false,
            1 if index > 0 => hints[index - 1] != Hint::Nop || !code[index - 1].ignored,
            _ => true,
        };
        code[index].ignored |= hints[index] == Hint::Nop && !reached;
    }
    let is_plain = |hint: &Hint| matches!(hint, Hint::None | Hint::Nop);
    if hints.iter().all(is_plain) {
        return;
    }
    follow_shadow_values(code, &hints);
    // MemorySanitizer keeps a shadow for each value, which is spilled as often as the value is.
    while data.has_msan && hint_reloaded_shadows(elf, code, &mut hints) {
        follow_shadow_values(code, &hints);
    }
    let mut marker = CheckMarker {
        code,
        hints: &hints,
        predecessors: &predecessors,
    };
    for (index, &hint) in hints.iter().enumerate() {
        match hint {
            Hint::FrameChoice => marker.mark_prologue(index),
            Hint::RetiredFrame => marker.mark_epilogue_after(index),
            _ => {}
        }
    }
    for index in 0..hints.len() {
        marker.mark_guard(index);
    }
    for index in 0..hints.len() {
        marker.mark_slow_path(index);
        marker.mark_granule(index);
    }
    liveness::ignore_unused(code);
}

/// Returns the own instruction that would have run next, had the check around `index` passed.
pub fn after_check(code: &Disassembly, index: usize) -> Option<usize> {
    const MAX_REPORT_INSTRUCTIONS: usize = 16;
    let leads_here =
        |side| (code.straight_line(side).take(MAX_REPORT_INSTRUCTIONS)).any(|at| at == index);
    let is_guard = |&at: &usize| {
        code[at].ignored && code[at].flow == Flow::Branch && code.successors(at).any(leads_here)
    };
    let start = match code[index].flow {
        _ if !code[index].ignored => return None,
        Flow::Call => code.function_of(index).indices.clone().find(is_guard)?,
        _ => index,
    };
    OwnInstructionWalk::default()
        .first_own(code, [start])
        .first()
        .copied()
}

fn find_hint(elf: &Elf, data: &ToolData, instruction: &Instruction) -> Hint {
    match instruction.mnemonic() {
        Mnemonic::Call => return callee(elf, instruction).map_or(Hint::None, hint_from_call),
        Mnemonic::Nop | Mnemonic::Int3 => return Hint::Nop,
        _ if data.is_referenced_by(elf, instruction) => return Hint::Shadow,
        _ if !elf.has_asan => return Hint::None,
        _ => {}
    }
    if instruction.is_ip_rel_memory_operand() {
        let variable = elf.data_names.get(&instruction.ip_rel_memory_address());
        return match variable.map(String::as_str) {
            Some("__asan_option_detect_stack_use_after_return") => Hint::FrameChoice,
            _ => Hint::None,
        };
    }
    // A frame's redzones are poisoned at small distances from the shadow of its base.
    let near_shadow = SHADOW_OFFSET - 0x10..SHADOW_OFFSET + 0x8000;
    if instruction.has_memory_operand()
        && near_shadow.contains(&instruction.memory_displacement64())
    {
        return Hint::Shadow;
    }
    let adds_offset = || {
        instruction.op0_register().is_gpr64()
            && constant_address(instruction) == Some(SHADOW_OFFSET)
    };
    match (instruction.mnemonic(), instruction.try_immediate(1).ok()) {
        (Mnemonic::Mov, Some(ASAN_FRAME_MAGIC)) => Hint::LiveFrame,
        (Mnemonic::Mov, Some(RETIRED_FRAME_MAGIC)) => Hint::RetiredFrame,
        (Mnemonic::Shr, Some(3)) | (Mnemonic::And, Some(7)) => Hint::Granule,
        (Mnemonic::Add, _) if adds_offset() => Hint::Shadow,
        _ => Hint::None,
    }
}

fn hint_from_call(name: &str) -> Hint {
    const RUNTIMES: [&str; 6] = [
        "__asan_",
        "__ubsan_",
        "__msan_",
        "__sanitizer_",
        "__afl_",
        "__cmplog_",
    ];
    let Some(rest) = RUNTIMES.iter().find_map(|prefix| name.strip_prefix(prefix)) else {
        return Hint::None;
    };
    match rest {
        // clang turns the program's own calls into these.
        "memcpy" | "memmove" | "memset" => Hint::None,
        // A program calls these itself, to tell the sanitizer about its own allocator.
        "poison_memory_region" | "unpoison_memory_region" => Hint::None,
        _ if reported_access_size(name).is_some() => Hint::Report {
            returns: name.ends_with("_noabort"),
        },
        _ if name.starts_with("__ubsan_handle") => Hint::Report {
            // These two finish the check, and return if it passes.
            returns: !name.ends_with("_abort")
                || name.contains("cache_miss")
                || name.contains("function_type_mismatch_v1"),
        },
        _ if name.starts_with("__msan_warning") => Hint::Report {
            returns: !name.ends_with("_noreturn"),
        },
        // The program's own loop tests this function's result.
        "persistent_loop" => Hint::None,
        _ if rest.starts_with("stack_malloc") => Hint::FrameChoice,
        _ => Hint::Helper,
    }
}

/// Marks every instruction that reads a value derived from shadow memory.
fn follow_shadow_values(code: &mut Disassembly, hints: &[Hint]) {
    let mut tainted = vec![Registers::NONE; hints.len()];
    let mut pending = Vec::from_iter((0..hints.len()).filter(|&at| hints[at] == Hint::Shadow));
    while let Some(index) = pending.pop() {
        let summary = &mut code[index];
        let derived = hints[index] == Hint::Shadow || summary.reads.intersects(tainted[index]);
        summary.ignored |= derived && matches!(summary.flow, Flow::Next | Flow::Branch);
        let after = match summary.flow {
            Flow::Call => tainted[index] & Registers::PRESERVED,
            _ if derived => (tainted[index] | summary.writes) - Registers::STACK_POINTER,
            _ => tainted[index] - summary.writes,
        };
        for next in code.successors(index) {
            if !tainted[next].contains(after) {
                tainted[next] |= after;
                pending.push(next);
            }
        }
    }
}

/// Gives [`Hint::Shadow`] to the loads from stack slots that only ignored instructions write, and
/// returns whether there were any new ones.
fn hint_reloaded_shadows(elf: &Elf, code: &Disassembly, hints: &mut [Hint]) -> bool {
    let mut found = false;
    for function in &code.functions {
        // For each slot, whether any own instruction writes it or takes its address.
        let (mut is_own, mut loads) = (HashMap::new(), Vec::new());
        for index in function.indices.clone() {
            let instruction = instruction_at(elf, code[index].address);
            let slot = (
                instruction.memory_base(),
                instruction.memory_displacement64(),
            );
            if !matches!(slot.0, Register::RBP | Register::RSP) {
                continue;
            }
            if instruction.op0_kind() == OpKind::Memory || instruction.mnemonic() == Mnemonic::Lea {
                *is_own.entry(slot).or_insert(false) |= !code[index].ignored;
            } else if !code[index].ignored && hints[index] == Hint::None && code[index].pure {
                loads.push((index, slot));
            }
        }
        for (index, _) in loads
            .iter()
            .filter(|(_, slot)| is_own.get(slot) == Some(&false))
        {
            (hints[*index], found) = (Hint::Shadow, true);
        }
    }
    found
}

/// Spreads the mark from the instructions with a [`Hint`] to the code around them.
struct CheckMarker<'a> {
    code: &'a mut Disassembly,
    hints: &'a [Hint],
    predecessors: &'a [u8],
}

impl CheckMarker<'_> {
    /// Returns a bounded [`Disassembly::straight_line`] from `start`.
    fn straight(&self, start: usize) -> impl Iterator<Item = usize> {
        self.code.straight_line(start).take(MAX_PATH_INSTRUCTIONS)
    }

    fn has_one_predecessor(&self, index: usize) -> bool {
        self.predecessors[index] == 1
    }

    fn ignore(&mut self, indices: Vec<usize>) {
        for index in indices {
            self.code[index].ignored = true;
        }
    }

    fn branches_among(&self, indices: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let is_branch = |&index: &usize| self.code[index].flow == Flow::Branch;
        indices.into_iter().filter(is_branch).collect()
    }

    /// Marks the branches between the start of the choice of a stack and the frame's first use.
    fn mark_prologue(&mut self, start: usize) {
        const MAX_VISITED: usize = 256;
        let (mut seen, mut pending) = (HashSet::from([start]), vec![start]);
        while let Some(index) = pending.pop() {
            if seen.len() > MAX_VISITED {
                return;
            }
            if self.hints[index] != Hint::LiveFrame {
                let successors = self.code.successors(index);
                pending.extend(successors.filter(|&next| seen.insert(next)));
            }
        }
        self.ignore(self.branches_among(seen));
    }

    /// Marks the branch by which clang tests whether the frame it has just retired was fake.
    fn mark_epilogue_after(&mut self, start: usize) {
        let after = self.straight(start).skip(1);
        let unjoined = after.take_while(|&at| self.has_one_predecessor(at));
        self.ignore(self.branches_among(unjoined));
    }

    /// Marks a branch that leads straight to a report or, under gcc, to a [`Hint::RetiredFrame`].
    fn mark_guard(&mut self, branch: usize) {
        if self.code[branch].flow != Flow::Branch {
            return;
        }
        let mut marked = Vec::new();
        for side in self.code.successors(branch) {
            let path = Vec::from_iter(self.straight(side));
            let last = path[path.len() - 1];
            let retires = |&at: &usize| self.hints[at] == Hint::RetiredFrame;
            if matches!(self.hints[last], Hint::Report { .. }) {
                marked.extend(path.into_iter().chain([branch]));
            } else if path.iter().take(4).any(retires) {
                // If clang's fake-stack test follows the store, this branch is the user's.
                let tests_afterwards = self.code[last].flow == Flow::Branch
                    && self.code[last].ignored
                    && path[1..].iter().all(|&at| self.has_one_predecessor(at));
                marked.extend((!tests_afterwards).then_some(branch));
            }
        }
        self.ignore(marked);
    }

    /// Marks a granule computation that feeds a check, directly or after one adjustment. Liveness
    /// alone would miss it whenever its register could be an argument of the next call.
    fn mark_granule(&mut self, start: usize) {
        let code = &*self.code;
        if self.hints[start] != Hint::Granule || !code[start].pure {
            return;
        }
        let register = code[start].writes & Registers::GENERAL;
        let mut marked = vec![start];
        let touches = |&at: &usize| (code[at].reads | code[at].kills).intersects(register);
        let readers = self.straight(start).skip(1).filter(touches).take(2);
        for reader in Vec::from_iter(readers) {
            if code[reader].ignored && code[reader].reads.intersects(register) {
                return self.ignore(marked);
            }
            let adjusts = code[reader].pure
                && code[reader].reads == register
                && code[reader].writes.intersects(register);
            if !adjusts {
                return;
            }
            marked.push(reader);
        }
    }

    /// Marks a check's second half, for a partly addressable granule, and the jump back.
    fn mark_slow_path(&mut self, branch: usize) {
        let code = &*self.code;
        if code[branch].flow != Flow::Branch || !code[branch].ignored {
            return;
        }
        let mut marked = Vec::new();
        for side in self.code.successors(branch) {
            let straight = self.straight(side);
            let path = Vec::from_iter(straight.take_while(|&at| self.has_one_predecessor(at)));
            let Some((&last, body)) = path.split_last() else {
                continue;
            };
            let only_computes = |&at: &usize| code[at].pure && self.hints[at] != Hint::Shadow;
            let checks = code[last].flow == Flow::Branch && code[last].ignored;
            let jumps_back = code[last].flow == Flow::Jump && body.is_empty();
            if jumps_back || checks && body.iter().all(only_computes) {
                marked.extend(path);
            }
        }
        self.ignore(marked);
    }
}
