//! The probes behind a trace. They write a stream with every block that is entered, the addresses
//! that its instructions use and, if asked, the values that they produce.
//!
//! A record is a 32-bit header, followed by two 32-bit words for each of its 64-bit values.
//! [`super::FlowReader`] reads the stream back.

use iced_x86::{ConditionCode, Instruction, MemoryOperand, Mnemonic, Register};

use super::assembler::{Assembler, RipTarget, rip_relative, stack};
use super::indirect::load_target;
use super::layout::ARGUMENT_OFFSET;
use super::record::append;
use crate::program::{Flow, InstructionSummary, Module, Operands, Registers};

/// A header below `OPERANDS` is a block's id. Any other has the kind of its record in the top three
/// bits, and the number of its values in the bottom three. `OPERANDS` precedes an instruction,
/// `OUTPUTS` follows one, `RESULT` follows a library call, and `ENTRY` starts a function.
pub const OPERANDS: u32 = 0b100 << 29;
pub const OUTPUTS: u32 = 0b101 << 29;
pub const RESULT: u32 = 0b110 << 29;
pub const ENTRY: u32 = 0b111 << 29;
pub const KIND_MASK: u32 = 0b111 << 29;
pub const COUNT_MASK: u32 = 0b111;
/// The number of values in the longest record.
pub const MAX_VALUES: usize = 5;

/// Returns whether a function returns the string that it has written, whose length is recorded too.
pub fn returns_string(name: &str) -> bool {
    ["strcpy", "strcat", "strncat", "strdup", "strndup", "fgets"].contains(&name)
}

/// What is recorded before an instruction runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recorded {
    Nothing,
    /// The address of its memory operand, or of the stack slot that it pushes or pops.
    Address,
    /// rdi, rsi, rdx and rcx: for a call that may leave the user's code, or a string instruction.
    /// A call through a pointer adds its target.
    Arguments,
    /// For a conditional move between registers, [`Recorded::MOVES`] or [`Recorded::KEEPS`].
    Condition,
}

impl Recorded {
    pub const KEEPS: u64 = 1;
    pub const MOVES: u64 = 2;

    pub fn before(summary: &InstructionSummary, instruction: &Instruction) -> Self {
        let has_operand = instruction.has_memory_operand();
        match summary.flow {
            _ if summary.ignored => Self::Nothing,
            Flow::Call | Flow::Jump if summary.target.is_none() => Self::Arguments,
            Flow::Call | Flow::Jump => Self::Nothing,
            _ if summary.is_indirect_tail_call => Self::Arguments,
            Flow::Next if is_conditional_move(instruction) && !has_operand => Self::Condition,
            _ if instruction.is_string_instruction() => Self::Arguments,
            _ if matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop) => Self::Nothing,
            _ if has_operand && !instruction.has_ordinary_address() => Self::Nothing,
            _ if has_operand || instruction.is_stack_instruction() => Self::Address,
            _ => Self::Nothing,
        }
    }
}

fn is_conditional_move(instruction: &Instruction) -> bool {
    instruction.condition_code() != ConditionCode::None && instruction.op_count() == 2
}

/// Emits the probe that stands before an instruction.
pub fn before(asm: &mut Assembler, module: &Module, index: usize) {
    let (summary, live) = (&module.code[index], module.live[index]);
    use Register::{RCX, RDI, RDX, RSI};
    let instruction = module.instruction(index);
    match Recorded::before(summary, &instruction) {
        Recorded::Nothing => {}
        Recorded::Address => asm.probe(live, summary.reads, |asm, [address, cursor]| {
            let pushed = i64::from(instruction.stack_pointer_increment().min(0));
            let (mut operand, target) = match instruction.mnemonic() {
                _ if instruction.has_memory_operand() => asm.operand_of(&instruction),
                Mnemonic::Leave => (MemoryOperand::with_base(Register::RBP), None),
                _ => (stack(asm.lowered() + pushed), None),
            };
            operand.segment_prefix = Register::None;
            emit!(asm, Lea_r64_m, address, operand => target);
            append(asm, cursor, OPERANDS | 1, &[address]);
        }),
        Recorded::Arguments if is_through_pointer(module, summary, &instruction) => {
            let keep = Registers::ARGUMENTS | summary.reads;
            asm.probe(live, keep, |asm, [target, cursor]| {
                load_target(asm, &instruction, target);
                append(asm, cursor, OPERANDS | 5, &[RDI, RSI, RDX, RCX, target]);
            })
        }
        Recorded::Arguments => asm.probe(live, Registers::ARGUMENTS, |asm, [cursor]| {
            if module.callee(&instruction).map(undecorated) == Some("posix_memalign") {
                emit!(asm, Mov_rm64_r64, rip_relative(), RDI => RipTarget::Data(ARGUMENT_OFFSET));
            }
            append(asm, cursor, OPERANDS | 4, &[RDI, RSI, RDX, RCX]);
        }),
        Recorded::Condition => asm.probe(live, Registers::NONE, |asm, [choice, cursor]| {
            let chosen = asm.label();
            emit!(
                asm,
                Mov_r32_imm32,
                choice.full_register32(),
                Recorded::MOVES as u32
            );
            asm.branch(instruction.condition_code(), chosen);
            emit!(
                asm,
                Mov_r32_imm32,
                choice.full_register32(),
                Recorded::KEEPS as u32
            );
            asm.bind(chosen);
            append(asm, cursor, OPERANDS | 1, &[choice]);
        }),
    }
}

fn is_through_pointer(module: &Module, summary: &InstructionSummary, call: &Instruction) -> bool {
    let is_indirect = call.is_call_near_indirect() || summary.is_indirect_tail_call;
    is_indirect && module.callee(call).is_none()
}

/// Emits the probe that records the result of a call which may leave the user's code, at once or
/// by a tail call.
pub fn after(asm: &mut Assembler, module: &Module, index: usize) {
    let summary = &module.code[index];
    let may_leave = |entry: u32| module.code.function_of(entry as usize).has_tail_call;
    if summary.flow != Flow::Call || summary.ignored || !summary.target.is_none_or(may_leave) {
        return;
    }
    let live = module.live_after(index) | Registers::PRESERVED;
    let callee = module.callee(&module.instruction(index));
    let name = undecorated(callee.unwrap_or_default()).trim_end_matches("_chk");
    if returns_string(name) {
        asm.probe(live, Registers::RESULTS, |asm, [length, cursor]| {
            measure_string(asm, Register::RAX, length);
            append(asm, cursor, RESULT | 2, &[Register::RAX, length]);
        });
    } else if name == "posix_memalign" {
        asm.probe(live, Registers::RESULTS, |asm, [block, cursor]| {
            emit!(asm, Mov_r64_rm64, block, rip_relative() => RipTarget::Data(ARGUMENT_OFFSET));
            asm.load(block, MemoryOperand::with_base(block));
            append(asm, cursor, RESULT | 2, &[Register::RAX, block]);
        });
    } else {
        asm.probe(live, Registers::RESULTS, |asm, [cursor]| {
            append(asm, cursor, RESULT | 1, &[Register::RAX]);
        });
    }
}

/// Emits an inline `strlen`, for which a null pointer has length 0.
fn measure_string(asm: &mut Assembler, string: Register, length: Register) {
    let [again, done] = [asm.label(), asm.label()];
    emit!(asm, Xor_r64_rm64, length, length);
    emit!(asm, Test_rm64_r64, string, string);
    asm.branch(ConditionCode::e, done);
    asm.bind(again);
    let next = MemoryOperand::with_base_index(string, length);
    emit!(asm, Cmp_rm8_imm8, next, 0);
    asm.branch(ConditionCode::e, done);
    emit!(asm, Inc_rm64, length);
    asm.jump(again);
    asm.bind(done);
}

/// Reduces a variant such as `__interceptor_fread`, `getc_unlocked` or `mmap64` to the plain name.
/// Every form of C++'s `operator new` that allocates becomes `new`, and likewise `delete`.
pub fn undecorated(name: &str) -> &str {
    const PREFIXES: [&str; 4] = ["asan_", "msan_", "interceptor_", "trampoline_"];
    let is_reserved = name.starts_with("__");
    let mut name = name.trim_start_matches('_');
    for prefix in PREFIXES.into_iter().filter(|_| is_reserved) {
        name = name.trim_start_matches(prefix);
    }
    // The placement forms take one more pointer, and do not touch the heap.
    match name.split_at_checked(4) {
        Some(("Znwm" | "Znam", rest)) if rest != "Pv" => "new",
        Some(("ZdlP" | "ZdaP", rest)) if rest != "vS_" => "delete",
        _ => name.trim_end_matches("_unlocked").trim_end_matches("64"),
    }
}

#[cfg(test)]
mod tests {
    use super::undecorated;

    #[test]
    fn every_variant_of_a_function_has_its_plain_name() {
        for (name, plain) in [
            ("__interceptor_trampoline_free", "free"),
            ("___interceptor_fopen64", "fopen"),
            ("__msan_memcpy", "memcpy"),
            ("_ZnamSt11align_val_tRKSt9nothrow_t", "new"),
            ("_ZdaPvm", "delete"),
            ("_ZnwmPv", "ZnwmPv"),
            ("_ZdlPvS_", "ZdlPvS_"),
        ] {
            assert_eq!(undecorated(name), plain);
        }
    }
}
