//! Switches: probes that change what one chosen execution of an instruction does, to test whether
//! the crash depends on it.
//!
//! A switch is a countdown and a value in the probes' data. Every execution decrements the
//! countdown, and the switch acts when that reaches zero. One that starts at zero therefore only
//! counts executions.

use iced_x86::{Code, ConditionCode, Instruction, Register};

use super::assembler::{Assembler, RED_ZONE, RipTarget, rip_relative};
use crate::program::Address;

/// The number of bytes that each switch takes in the probes' data.
pub const SWITCH_SIZE: usize = 16;

/// The instructions that can be forced, in ascending order. The index is the switch's id. A forced
/// branch goes the other way. Any other instruction has its result register overwritten.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Switches(pub Vec<Address>);

/// The switch that is set for one run.
#[derive(Clone, Copy, Debug)]
pub struct SwitchSetting {
    pub switch: usize,
    /// The execution to change, counted from 1.
    pub execution: u64,
    /// The value to put in the register. A branch ignores it.
    pub value: u64,
}

/// Emits code that runs `act` at the chosen execution, with the flags and the stack as they were.
/// `switch` is the offset of the countdown in the probes' data, and the value is 8 bytes further.
fn when_due(asm: &mut Assembler, switch: usize, act: impl FnOnce(&mut Assembler)) {
    let restore = |asm: &mut Assembler| {
        asm.bytes(&[0x9d]); // popfq
        asm.note_lowered(-8);
        asm.lower_stack(-RED_ZONE);
    };
    let after = asm.label();
    asm.lower_stack(RED_ZONE);
    asm.bytes(&[0x9c]); // pushfq
    asm.note_lowered(8);
    emit!(asm, Dec_rm64, rip_relative() => RipTarget::Data(switch));
    let due = asm.out_of_line(|asm| {
        restore(asm);
        act(asm);
        asm.jump(after);
    });
    asm.note_lowered(RED_ZONE + 8);
    asm.branch(ConditionCode::e, due);
    restore(asm);
    asm.bind(after);
}

/// Emits a conditional branch that the switch at the data offset `switch` can invert.
pub fn branch(asm: &mut Assembler, switch: usize, mut instruction: Instruction, target: RipTarget) {
    let (condition, next) = (instruction.condition_code(), asm.label());
    instruction.negate_condition_code();
    when_due(asm, switch, |asm| {
        asm.branch(instruction.condition_code(), target);
        asm.jump(next);
    });
    asm.branch(condition, target);
    asm.bind(next);
}

/// Emits, after an instruction that writes `register`, code that can replace what it wrote.
pub fn value(asm: &mut Assembler, switch: usize, register: Register) {
    let load = match register.size() {
        1 => Code::Mov_r8_rm8,
        2 => Code::Mov_r16_rm16,
        4 => Code::Mov_r32_rm32,
        _ => Code::Mov_r64_rm64,
    };
    let instruction = Instruction::with2(load, register, rip_relative());
    when_due(asm, switch, |asm| {
        asm.emit_to(instruction, RipTarget::Data(switch + 8))
    });
}
