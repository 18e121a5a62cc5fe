//! Decides where the original code is overwritten with a jump to its copy: at the entries of
//! functions, and where calls to the dynamic loader return.

use std::collections::{BTreeSet, HashSet};

use iced_x86::{Instruction, Register};

use super::assembler::{Assembler, CodeLabel, RipTarget, rip_relative};
use crate::program::{Flow, Function, InstructionSummary, Module, Registers};

/// The length of a `jmp rel32`, in bytes.
pub const PATCH_SIZE: u64 = 5;

/// A link-time address, and the target of the jump that is written there.
pub type Patch = (u64, CodeLabel);

/// Returns whether a function's first bytes can be overwritten. If not, only direct calls from
/// other copies reach its copy.
pub fn can_patch_entry(module: &Module, function: &Function) -> bool {
    let (code, span) = (&module.code, module.code.span_of(function));
    let patched = span.start + 1..span.start + PATCH_SIZE;
    let jumps_into_patch = |index| {
        let target = code.jump_target(index);
        target.is_some_and(|target| patched.contains(&code[target].address))
    };
    code[function.indices.start].is_entry
        && patched.end <= span.end
        && module.elf.patchable_bytes(span.start) >= PATCH_SIZE
        && !(function.jumps_to_undecoded && function.indices.clone().any(jumps_into_patch))
}

/// Returns the calls that must return to the original code, where a patch leads back to the copy.
///
/// The dynamic loader picks the symbol scope and the library path by the module that holds the
/// return address (dlopen(3), dlsym(3)), and the probed copy belongs to no module.
pub fn calls_to_loader(module: &Module) -> BTreeSet<usize> {
    const LOADER_FUNCTIONS: [&str; 4] = ["dlopen", "dlmopen", "dlsym", "dlvsym"];
    let Module { elf, code, .. } = module;
    if !LOADER_FUNCTIONS.iter().any(|name| elf.has_symbol(name)) {
        return BTreeSet::new();
    }
    let calls_loader = |&index: &usize| {
        let summary = &code[index];
        let callee = || module.callee(&module.instruction(index));
        summary.flow != Flow::Next
            && summary.target.is_none()
            && callee().is_some_and(|name| LOADER_FUNCTIONS.contains(&name))
    };
    let is_call = |index: &usize| code[*index].flow == Flow::Call;
    let to_loader = (0..code.len()).filter(calls_loader);
    let (mut calls, jumps): (BTreeSet<usize>, _) = to_loader.partition(is_call);
    // A tail call passes on its function's return address, so calls to such a wrapper count too. A
    // wrapper that may throw is left out: the byte before its call is outside the caller's `try`.
    let cannot_throw = |function: &&Function| {
        let is_inside = |target: u32| function.indices.contains(&(target as usize));
        let mut body = code[function.indices.clone()].iter();
        body.all(|summary| summary.flow != Flow::Call && summary.target.is_none_or(is_inside))
    };
    let wrappers = jumps.into_iter().map(|index| code.function_of(index));
    let entry = |function: &Function| function.indices.start as u32;
    let wrappers: HashSet<u32> = wrappers.filter(cannot_throw).map(entry).collect();
    let is_wrapped = |&index: &usize| {
        let target = code[index].target;
        target.is_some_and(|target| wrappers.contains(&target))
    };
    calls.extend((0..code.len()).filter(is_call).filter(is_wrapped));

    calls.retain(|&index| {
        let function = code.function_of(index);
        // An unwinder looks up the byte before a return address, so the frame must be the same.
        let keeps_frame = |before: &InstructionSummary| {
            before.flow == Flow::Next && !before.writes.intersects(Registers::STACK_POINTER)
        };
        code[index].address >= code.span_of(function).start + PATCH_SIZE
            && keeps_frame(&code[index - 1])
            && !function.jumps_to_undecoded
    });
    calls
}

/// Emits one of the [`calls_to_loader`], with the original call's address as its return address.
pub fn call_loader(asm: &mut Assembler, call: &Instruction, target: RipTarget) -> Patch {
    emit!(asm, Lea_r64_m, Register::R11, rip_relative() => RipTarget::Module(call.ip()));
    emit!(asm, Push_r64, Register::R11);
    asm.note_lowered(8);
    if call.is_call_near() {
        asm.jump(target);
    } else {
        let slot = RipTarget::Module(call.ip_rel_memory_address());
        emit!(asm, Jmp_rm64, rip_relative() => slot);
    }
    asm.note_lowered(-8);
    let back = asm.label();
    asm.bind(back);
    (call.ip(), back)
}
