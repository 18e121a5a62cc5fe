//! Telling a sanitizer's or a fuzzer's inline code from the program's own.
//!
//! A mistake here costs a probe too many or too few; every instruction is copied either way.

use std::collections::HashSet;

use iced_x86::{Instruction, Mnemonic};
use rayon::prelude::*;

use super::code::Disassembly;
use super::elf::Elf;
use super::instruction::{Operands, callee, constant_address, instruction_at};
use super::liveness;
use super::registers::Registers;
use super::summary::Flow;
use super::tools::{self, ToolData};

/// AddressSanitizer keeps the state of address `a` at `(a >> 3) + SHADOW_OFFSET`.
const SHADOW_OFFSET: u64 = 0x7fff_8000;
/// Stored at the base of a frame with poisoned variables, on entry and on return.
pub const ASAN_FRAME_MAGIC: u64 = 0x41b5_8ab3;
const RETIRED_FRAME: u64 = 0x45e0_360e;

/// Whether a function is the one that AddressSanitizer adds to each file, to run at exit. 99 is
/// its priority in gcc.
pub fn is_sanitizer_destructor(name: &str) -> bool {
    name.starts_with("asan.module_dtor") || name.starts_with("_sub_D_00099_")
}

/// The size of the access that an `__asan_report_*` function reports, if `name` is one.
/// It is 0 for those that take the size as their second argument.
pub fn reported_access_size(name: &str) -> Option<u32> {
    let access = name.strip_prefix("__asan_report_")?;
    let size = access
        .strip_prefix("load")
        .or(access.strip_prefix("store"))?;
    Some(size.trim_end_matches("_noabort").parse().unwrap_or(0))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sign {
    None,
    /// It computes or touches a shadow address, or a fuzzer's counter.
    Shadow,
    /// A call that reports an error, and whether it may return.
    Report {
        returns: bool,
    },
    /// Any other call to the sanitizer's runtime.
    Helper,
    /// It starts to choose between the real stack and a fake one.
    FrameChoice,
    /// It takes an address's granule, or its place in it, unless the program does the same sum.
    Granule,
    LiveFrame,
    RetiredFrame,
    Nop,
}

/// Marks the sanitizer's instructions, and padding, as ignored.
pub fn mark(elf: &Elf, code: &mut Disassembly) {
    let data = ToolData::of(elf);
    let signs: Vec<Sign> = code
        .instructions
        .par_iter()
        .map(|step| sign(elf, &data, &instruction_at(elf, step.address)))
        .collect();
    for (step, &sign) in code.instructions.iter_mut().zip(&signs) {
        step.ignored = !matches!(sign, Sign::None | Sign::Nop | Sign::Granule);
        step.falls_through &= sign != Sign::Report { returns: false };
    }
    tools::ignore_trampolines(elf, code);
    let predecessors = code.count_predecessors();
    for index in 0..signs.len() {
        let reached = match predecessors[index] {
            0 => false,
            1 if index > 0 => signs[index - 1] != Sign::Nop || !code[index - 1].ignored,
            _ => true,
        };
        code[index].ignored |= signs[index] == Sign::Nop && !reached;
    }
    if signs
        .iter()
        .all(|sign| matches!(sign, Sign::None | Sign::Nop))
    {
        return;
    }
    follow_shadow_values(code, &signs);
    let mut marker = Marker {
        code,
        signs: &signs,
        predecessors: &predecessors,
    };
    for (index, &sign) in signs.iter().enumerate() {
        match sign {
            Sign::FrameChoice => marker.prologue(index),
            Sign::RetiredFrame => marker.epilogue_after(index),
            _ => {}
        }
    }
    for index in 0..signs.len() {
        marker.guard(index);
    }
    for index in 0..signs.len() {
        marker.slow_path(index);
        marker.granule(index);
    }
    liveness::ignore_unused(code);
}

fn sign(elf: &Elf, data: &ToolData, instruction: &Instruction) -> Sign {
    match instruction.mnemonic() {
        Mnemonic::Call => return callee(elf, instruction).map_or(Sign::None, sign_of_call),
        Mnemonic::Nop | Mnemonic::Int3 => return Sign::Nop,
        _ if data.is_named_by(elf, instruction) => return Sign::Shadow,
        _ if !elf.has_asan => return Sign::None,
        _ => {}
    }
    if instruction.is_ip_rel_memory_operand() {
        let variable = elf.data_names.get(&instruction.ip_rel_memory_address());
        let chooses = variable.is_some_and(|v| v == "__asan_option_detect_stack_use_after_return");
        return if chooses {
            Sign::FrameChoice
        } else {
            Sign::None
        };
    }
    // A frame's redzones are poisoned at small distances from the shadow of its base.
    let near_shadow = SHADOW_OFFSET - 0x10..SHADOW_OFFSET + 0x8000;
    if instruction.has_memory_operand()
        && near_shadow.contains(&instruction.memory_displacement64())
    {
        return Sign::Shadow;
    }
    match (instruction.mnemonic(), instruction.try_immediate(1).ok()) {
        (Mnemonic::Mov, Some(ASAN_FRAME_MAGIC)) => Sign::LiveFrame,
        (Mnemonic::Mov, Some(RETIRED_FRAME)) => Sign::RetiredFrame,
        (Mnemonic::Shr, Some(3)) | (Mnemonic::And, Some(7)) => Sign::Granule,
        (Mnemonic::Add, _) if instruction.op0_register().is_gpr64() => {
            let adds_offset = constant_address(instruction) == Some(SHADOW_OFFSET);
            if adds_offset {
                Sign::Shadow
            } else {
                Sign::None
            }
        }
        _ => Sign::None,
    }
}

fn sign_of_call(name: &str) -> Sign {
    const RUNTIMES: [&str; 6] = [
        "__asan_",
        "__ubsan_",
        "__msan_",
        "__sanitizer_",
        "__afl_",
        "__cmplog_",
    ];
    let Some(rest) = RUNTIMES.iter().find_map(|prefix| name.strip_prefix(prefix)) else {
        return Sign::None;
    };
    match rest {
        // clang turns the program's own calls into these.
        "memcpy" | "memmove" | "memset" => Sign::None,
        _ if reported_access_size(name).is_some() => Sign::Report {
            returns: name.ends_with("_noabort"),
        },
        _ if name.starts_with("__ubsan_handle") => Sign::Report {
            // These two finish the check, and return if it passes.
            returns: !name.ends_with("_abort")
                || name.contains("cache_miss")
                || name.contains("function_type_mismatch_v1"),
        },
        _ if name.starts_with("__msan_warning") => Sign::Report {
            returns: !name.ends_with("_noreturn"),
        },
        // The program's loop turns on its result.
        "persistent_loop" => Sign::None,
        _ if rest.starts_with("stack_malloc") => Sign::FrameChoice,
        _ => Sign::Helper,
    }
}

/// Marks every instruction that reads a value derived from shadow memory.
fn follow_shadow_values(code: &mut Disassembly, signs: &[Sign]) {
    let mut tainted = vec![Registers::NONE; signs.len()];
    let mut pending: Vec<usize> = (0..signs.len())
        .filter(|&i| signs[i] == Sign::Shadow)
        .collect();
    while let Some(index) = pending.pop() {
        let step = &mut code[index];
        let derived = signs[index] == Sign::Shadow || step.reads.intersects(tainted[index]);
        step.ignored |= derived && matches!(step.flow, Flow::Next | Flow::Branch);
        let after = match step.flow {
            Flow::Call => tainted[index] & Registers::PRESERVED,
            _ if derived => (tainted[index] | step.writes) - Registers::STACK_POINTER,
            _ => tainted[index] - step.writes,
        };
        for next in code.successors(index) {
            if after - tainted[next] != Registers::NONE {
                tainted[next] |= after;
                pending.push(next);
            }
        }
    }
}

struct Marker<'a> {
    code: &'a mut Disassembly,
    signs: &'a [Sign],
    predecessors: &'a [u8],
}

impl Marker<'_> {
    /// The instructions from `start` up to and including the first that may go two ways or call.
    fn straight(&self, start: usize) -> impl Iterator<Item = usize> {
        const LONGEST: usize = 48;
        let next = |&index: &usize| match self.code[index].flow {
            Flow::Next | Flow::Jump => self.code.successors(index).next(),
            _ => None,
        };
        std::iter::successors(Some(start), next).take(LONGEST)
    }

    fn ignore(&mut self, indices: Vec<usize>) {
        indices
            .into_iter()
            .for_each(|index| self.code[index].ignored = true);
    }

    /// The branches between the start of the choice of a stack and the frame's first use.
    fn prologue(&mut self, start: usize) {
        const LONGEST: usize = 256;
        let (mut seen, mut pending) = (HashSet::from([start]), vec![start]);
        while let Some(index) = pending.pop() {
            if seen.len() > LONGEST {
                return;
            }
            if self.signs[index] != Sign::LiveFrame {
                pending.extend(
                    self.code
                        .successors(index)
                        .filter(|&next| seen.insert(next)),
                );
            }
        }
        self.ignore(
            seen.into_iter()
                .filter(|&i| self.code[i].flow == Flow::Branch)
                .collect(),
        );
    }

    /// clang retires the frame and then asks whether it was a fake one.
    fn epilogue_after(&mut self, start: usize) {
        let unjoined = self
            .straight(start)
            .skip(1)
            .take_while(|&i| self.predecessors[i] == 1);
        let branch = unjoined
            .filter(|&i| self.code[i].flow == Flow::Branch)
            .collect();
        self.ignore(branch);
    }

    /// A branch that leads straight to a report or, as gcc has it, to the retiring of a frame.
    fn guard(&mut self, branch: usize) {
        if self.code[branch].flow != Flow::Branch {
            return;
        }
        let mut marked = Vec::new();
        for way in self.code.successors(branch) {
            let Some(last) = self.straight(way).last() else {
                continue;
            };
            if matches!(self.signs[last], Sign::Report { .. }) {
                marked.extend(self.straight(way).chain([branch]));
            } else if self
                .straight(way)
                .take(4)
                .any(|i| self.signs[i] == Sign::RetiredFrame)
            {
                let end = &self.code[last];
                let asks_afterwards = end.flow == Flow::Branch
                    && end.ignored
                    && self
                        .straight(way)
                        .skip(1)
                        .all(|i| self.predecessors[i] == 1);
                marked.extend((!asks_afterwards).then_some(branch));
            }
        }
        self.ignore(marked);
    }

    /// A granule that goes, at most adjusted, into a check. Liveness alone would keep it whenever
    /// its register could be an argument of the next call.
    fn granule(&mut self, start: usize) {
        let steps = &self.code.instructions;
        if self.signs[start] != Sign::Granule || !steps[start].pure {
            return;
        }
        let register = steps[start].writes & Registers::GENERAL;
        let mut marked = vec![start];
        let touches = |&i: &usize| (steps[i].reads | steps[i].kills).intersects(register);
        let readers: Vec<usize> = self
            .straight(start)
            .skip(1)
            .filter(touches)
            .take(2)
            .collect();
        for reader in readers {
            if steps[reader].ignored && steps[reader].reads.intersects(register) {
                return self.ignore(marked);
            }
            let adjusts = steps[reader].pure
                && steps[reader].reads == register
                && steps[reader].writes.intersects(register);
            if !adjusts {
                return;
            }
            marked.push(reader);
        }
    }

    /// The second half of a check, for a granule that is partly addressable, and the jump back.
    fn slow_path(&mut self, branch: usize) {
        let steps = &self.code.instructions;
        if steps[branch].flow != Flow::Branch || !steps[branch].ignored {
            return;
        }
        let mut marked = Vec::new();
        for way in self.code.successors(branch) {
            let own = self
                .straight(way)
                .take_while(|&i| self.predecessors[i] == 1);
            let path: Vec<usize> = own.collect();
            let Some((&last, body)) = path.split_last() else {
                continue;
            };
            let only_computes = |&i: &usize| steps[i].pure && self.signs[i] != Sign::Shadow;
            let checks = steps[last].flow == Flow::Branch && steps[last].ignored;
            let jumps_back = steps[last].flow == Flow::Jump && body.is_empty();
            if jumps_back || checks && body.iter().all(only_computes) {
                marked.extend(path);
            }
        }
        self.ignore(marked);
    }
}
