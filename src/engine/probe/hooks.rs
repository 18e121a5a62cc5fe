//! The calls from the probed copy into rcabench's runtime (`harness/`), which is loaded into the
//! program and replaces parts of the unwinder and the slow parts of AddressSanitizer.

use std::collections::HashMap;

use iced_x86::{ConditionCode, Register};

use super::assembler::{Assembler, CodeLabel, RipTarget, rip_relative, stack};
use super::patches::{PATCH_SIZE, Patch};
use crate::program::{Elf, is_sanitizer_destructor, reported_access_size};

/// A `memcpy` or the like is huge from this size. It equals `LONG_COPY` in `harness/protocol.h`.
const LONG_COPY_BYTES: i32 = 16 << 20;

/// The runtime's functions. The runtime writes their addresses, in this order, at the copy's start.
#[derive(Clone, Copy)]
pub enum Hook {
    /// Hands over the full stream, and empties it.
    Flush,
    /// Records a bad access that AddressSanitizer's inline check has caught.
    Access,
    /// Checks the ranges of a huge copy.
    LongCopy,
    /// Records any other error that AddressSanitizer finds.
    Error,
    /// Looks for the loop that a run does not leave, once it has spent its rounds.
    Round,
    /// The first of the stand-ins for [`UNWINDER_FUNCTIONS`].
    Unwinder,
}

/// The entry points of an unwinder without their `_Unwind_`, as `harness/protocol.h` lists them.
const UNWINDER_FUNCTIONS: [&str; 17] = [
    "Find_FDE",
    "SetIP",
    "RaiseException",
    "Resume",
    "Resume_or_Rethrow",
    "ForcedUnwind",
    "DeleteException",
    "Backtrace",
    "GetGR",
    "SetGR",
    "GetIP",
    "GetIPInfo",
    "GetCFA",
    "GetLanguageSpecificData",
    "GetRegionStart",
    "GetDataRelBase",
    "GetTextRelBase",
];

impl Hook {
    /// The number of bytes that the addresses take.
    pub const TABLE_SIZE: usize = 8 * (Self::Unwinder as usize + UNWINDER_FUNCTIONS.len());

    pub fn call(self, asm: &mut Assembler) {
        emit!(asm, Call_rm64, rip_relative() => RipTarget::Code(8 * self as usize));
    }
}

fn jump_to_hook(asm: &mut Assembler, slot: usize) {
    emit!(asm, Jmp_rm64, rip_relative() => RipTarget::Code(8 * slot));
}

/// Redirects statically linked functions to the runtime, since `LD_PRELOAD` cannot interpose them.
/// An unwinder is replaced whole, whoever made it, since its functions share their own structures.
pub fn replace_linked(asm: &mut Assembler, elf: &Elf) -> Vec<Patch> {
    let mut replaced = Vec::new();
    if elf.function_named("_Unwind_SetIP").is_some() {
        let start = |name| elf.function_named(&format!("_Unwind_{name}"));
        replaced.extend(
            UNWINDER_FUNCTIONS
                .map(start)
                .into_iter()
                .zip(Hook::Unwinder as usize..),
        );
    }
    // The hook is empty, so a linker may have folded it with every other function that is.
    let is_unshared = |&start: &u64| elf.functions_at(start).count() == 1;
    replaced.push((
        elf.function_named("__asan_on_error").filter(is_unshared),
        Hook::Error as usize,
    ));
    let replace = |(start, slot): (Option<u64>, usize)| {
        let start = start.filter(|&start| elf.patchable_bytes(start) >= PATCH_SIZE)?;
        let stub = asm.label();
        asm.bind(stub);
        jump_to_hook(asm, slot);
        Some((start, stub))
    };
    replaced.into_iter().filter_map(replace).collect()
}

/// Disables the destructors by which AddressSanitizer unpoisons globals, which only cost time.
pub fn skip_unregistering(asm: &mut Assembler, elf: &Elf) -> Vec<Patch> {
    let stub = asm.label();
    asm.bind(stub);
    asm.bytes(&[0xc3]); // ret
    let functions = elf.functions.iter();
    functions
        .filter(|function| elf.has_asan && is_sanitizer_destructor(&function.name))
        .map(|function| function.range.start)
        .filter(|&start| elf.patchable_bytes(start) >= PATCH_SIZE)
        .map(|start| (start, stub))
        .collect()
}

/// A stub for each access size, which makes the runtime record a bad access and print no report.
#[derive(Default)]
pub struct ReportStubs(HashMap<u32, CodeLabel>);

impl ReportStubs {
    /// Returns the stub to call in the place of `callee`, if that is an `__asan_report_*` function.
    pub fn stand_in(&mut self, asm: &mut Assembler, callee: &str) -> Option<RipTarget> {
        let size = reported_access_size(callee)?;
        let stub = self.0.entry(size).or_insert_with(|| {
            asm.out_of_line(|asm| {
                // The hook takes the size as its second argument, where size 0 already has it.
                if size != 0 {
                    emit!(asm, Mov_r32_imm32, Register::ESI, size);
                }
                jump_to_hook(asm, Hook::Access as usize);
            })
        });
        Some(RipTarget::Label(*stub))
    }
}

/// Emits a check before a huge `memcpy`, `memmove` or `memset`, in which the runtime finds the
/// fault sooner than AddressSanitizer would.
pub fn check_long_copy(asm: &mut Assembler, callee: &str) {
    use Register::{RDI, RDX, RSI};
    let source = match callee.trim_start_matches("__asan_") {
        "memcpy" | "memmove" => RSI,
        "memset" => RDI,
        _ => return,
    };
    let back = asm.label();
    let long = asm.out_of_line(|asm| {
        let arguments = || (0..).map(|n| stack(8 * n)).zip([RDI, RSI, RDX]);
        asm.lower_stack(32);
        arguments().for_each(|(slot, register)| asm.store(slot, register));
        emit!(asm, Mov_r64_rm64, RSI, source);
        Hook::LongCopy.call(asm);
        arguments().for_each(|(slot, register)| asm.load(register, slot));
        asm.lower_stack(-32);
        asm.jump(back);
    });
    emit!(asm, Cmp_rm64_imm32, RDX, LONG_COPY_BYTES);
    asm.branch(ConditionCode::ae, long);
    asm.bind(back);
}
