//! The stream of [`super::Probes::Flow`]: every block, and the addresses that its instructions use.
//!
//! A record is a word, then two for each value. The word is a block's id, or a tag and a count.

use iced_x86::{Code, ConditionCode, Instruction, MemoryOperand, Mnemonic, Register};

use super::assembler::{Assembler, RipTarget, stack};
use super::record::append;
use crate::program::{Flow, InstructionSummary, Module, Operands, Registers};

pub const OPERANDS: u32 = 1 << 31;
pub const RESULT: u32 = 3 << 30;
pub const MOST_VALUES: usize = 4;
/// These return the string that they have just written, whose length is recorded too.
const GIVE_STRINGS: [&str; 6] = ["strcpy", "strcat", "strncat", "strdup", "strndup", "fgets"];

/// What is recorded before an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recorded {
    Nothing,
    /// The address of its memory operand, or of the stack slot that it pushes or pops.
    Address,
    /// rdi, rsi, rdx and rcx: for a call that may leave the user's code, or a string instruction.
    Arguments,
}

pub fn recorded(step: &InstructionSummary, instruction: &Instruction) -> Recorded {
    match step.flow {
        _ if step.ignored => Recorded::Nothing,
        Flow::Call | Flow::Jump if step.target.is_none() => Recorded::Arguments,
        Flow::Call | Flow::Jump => Recorded::Nothing,
        _ if instruction.is_string_instruction() => Recorded::Arguments,
        _ if matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop) => Recorded::Nothing,
        _ if instruction.has_memory_operand() && !instruction.has_ordinary_address() => {
            Recorded::Nothing
        }
        _ if instruction.has_memory_operand() || instruction.is_stack_instruction() => {
            Recorded::Address
        }
        _ => Recorded::Nothing,
    }
}

pub fn before(code: &mut Assembler, module: &Module, index: usize) {
    let (step, live) = (&module.code[index], module.live[index]);
    if step.ignored {
        return;
    }
    let instruction = module.instruction(index);
    match recorded(step, &instruction) {
        Recorded::Nothing => {}
        Recorded::Address => code.probe(live, step.reads, |code, [address, cursor]| {
            let (mut operand, target) = match instruction.mnemonic() {
                _ if instruction.has_memory_operand() => code.operand_of(&instruction),
                Mnemonic::Leave => (MemoryOperand::with_base(Register::RBP), None),
                _ => (
                    stack(code.lowered() + i64::from(instruction.stack_pointer_increment().min(0))),
                    None,
                ),
            };
            operand.segment_prefix = Register::None;
            code.emit_to(
                Instruction::with2(Code::Lea_r64_m, address, operand),
                target,
            );
            append(code, cursor, OPERANDS | 1, &[address]);
        }),
        Recorded::Arguments => code.probe(live, Registers::ARGUMENTS, |code, [cursor]| {
            append(
                code,
                cursor,
                OPERANDS | 4,
                &[Register::RDI, Register::RSI, Register::RDX, Register::RCX],
            );
        }),
    }
}

pub fn after(code: &mut Assembler, module: &Module, index: usize) {
    let step = &module.code[index];
    if step.flow != Flow::Call || step.target.is_some() || step.ignored {
        return;
    }
    let live = module.live_after(index) | Registers::PRESERVED;
    let callee = module.callee(&module.instruction(index));
    let name = undecorated(callee.unwrap_or_default()).trim_end_matches("_chk");
    if GIVE_STRINGS.contains(&name) {
        code.probe(live, Registers::RESULTS, |code, [length, cursor]| {
            measure_string(code, Register::RAX, length);
            append(code, cursor, RESULT | 2, &[Register::RAX, length]);
        });
    } else {
        code.probe(live, Registers::RESULTS, |code, [cursor]| {
            append(code, cursor, RESULT | 1, &[Register::RAX]);
        });
    }
}

/// A null pointer has length 0.
fn measure_string(code: &mut Assembler, string: Register, length: Register) {
    let [again, done] = [code.label(), code.label()];
    code.emit(Instruction::with2(Code::Xor_r64_rm64, length, length));
    code.emit(Instruction::with2(Code::Test_rm64_r64, string, string));
    code.branch(ConditionCode::e, RipTarget::Label(done));
    code.bind(again);
    let next = MemoryOperand::with_base_index(string, length);
    code.emit(Instruction::with2(Code::Cmp_rm8_imm8, next, 0));
    code.branch(ConditionCode::e, RipTarget::Label(done));
    code.emit(Instruction::with1(Code::Inc_rm64, length));
    code.jump(RipTarget::Label(again));
    code.bind(done);
}

/// A function's name without leading underscores or the marks of a sanitizer, of unlocked streams
/// or of large files.
pub fn undecorated(name: &str) -> &str {
    let name = name
        .trim_start_matches("__asan_")
        .trim_start_matches("__interceptor_")
        .trim_start_matches('_');
    name.trim_end_matches("_unlocked").trim_end_matches("64")
}
