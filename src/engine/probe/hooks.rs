//! Where the copies call the runtime: in place of the unwinder, and of slow parts of
//! AddressSanitizer.

use std::collections::HashMap;

use iced_x86::{Code, ConditionCode, Instruction, Register};

use super::assembler::{Assembler, Label, RipTarget, rip_relative, stack};
use super::patches::{PATCH_SIZE, Patch};
use crate::program::{Elf, is_sanitizer_destructor, reported_access_size};

/// `LONG_COPY` in `harness/protocol.h`.
const LONG_COPY: i32 = 16 << 20;

/// Functions of the runtime. It writes their addresses at the start of the code, in this order.
#[derive(Clone, Copy)]
pub enum Hook {
    Flush,
    Access,
    LongCopy,
    Error,
    FindFde,
    SetIp,
}

impl Hook {
    /// The bytes that their addresses take.
    pub const TABLE_SIZE: usize = 8 * 6;

    pub fn call(self, code: &mut Assembler) {
        self.go(code, Code::Call_rm64);
    }

    fn jump(self, code: &mut Assembler) {
        self.go(code, Code::Jmp_rm64);
    }

    fn go(self, code: &mut Assembler, how: Code) {
        let slot = RipTarget::Code(8 * self as usize);
        code.emit_to(Instruction::with1(how, rip_relative()), slot);
    }
}

/// Replaces the functions that preloading the runtime would, had they not been linked in.
pub fn replace_linked(code: &mut Assembler, elf: &Elf) -> Vec<Patch> {
    const REPLACED: [(&str, Hook); 3] = [
        ("__asan_on_error", Hook::Error),
        ("_Unwind_Find_FDE", Hook::FindFde),
        ("_Unwind_SetIP", Hook::SetIp),
    ];
    let replace = |(name, hook): (&str, Hook)| {
        let start = elf.function_named(name);
        let start = start.filter(|&start| elf.room(start) >= PATCH_SIZE)?;
        let stub = code.label();
        code.bind(stub);
        hook.jump(code);
        Some((start, stub))
    };
    REPLACED.into_iter().filter_map(replace).collect()
}

/// At exit AddressSanitizer takes the redzones off every global, which only costs time.
pub fn skip_unregistering(code: &mut Assembler, elf: &Elf) -> Vec<Patch> {
    let stub = code.label();
    code.bind(stub);
    code.bytes(&[0xc3]); // ret
    let functions = elf.functions.iter();
    functions
        .filter(|function| elf.has_asan && is_sanitizer_destructor(&function.name))
        .map(|function| function.range.start)
        .filter(|&start| elf.room(start) >= PATCH_SIZE)
        .map(|start| (start, stub))
        .collect()
}

/// For each size of access, the stub that has the runtime record a bad one without printing.
#[derive(Default)]
pub struct Reports(HashMap<u32, Label>);

impl Reports {
    /// What to call in place of `callee`, if that is an `__asan_report_*`.
    pub fn stand_in(&mut self, code: &mut Assembler, callee: &str) -> Option<RipTarget> {
        let size = reported_access_size(callee)?;
        let stub = self.0.entry(size).or_insert_with(|| {
            code.out_of_line(|code| {
                if size != 0 {
                    code.emit(Instruction::with2(Code::Mov_r32_imm32, Register::ESI, size));
                }
                Hook::Access.jump(code);
            })
        });
        Some(RipTarget::Label(*stub))
    }
}

/// Before a huge `memcpy`, lets the runtime find the fault sooner than AddressSanitizer would.
pub fn check_long_copy(code: &mut Assembler, callee: &str) {
    use Register::{RDI, RDX, RSI};
    let source = match callee.trim_start_matches("__asan_") {
        "memcpy" | "memmove" => RSI,
        "memset" => RDI,
        _ => return,
    };
    let back = code.label();
    let long = code.out_of_line(|code| {
        let arguments = || (0..).map(|n| stack(8 * n)).zip([RDI, RSI, RDX]);
        code.lower_stack(32);
        arguments().for_each(|(slot, register)| code.store(slot, register));
        code.emit(Instruction::with2(Code::Mov_r64_rm64, RSI, source));
        Hook::LongCopy.call(code);
        arguments().for_each(|(slot, register)| code.load(register, slot));
        code.lower_stack(-32);
        code.jump(RipTarget::Label(back));
    });
    code.emit(Instruction::with2(Code::Cmp_rm64_imm32, RDX, LONG_COPY));
    code.branch(ConditionCode::ae, RipTarget::Label(long));
    code.bind(back);
}
