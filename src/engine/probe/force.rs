//! Switches: probes that change what an instruction does from one chosen execution on, to test
//! whether the crash depends on it. Forcing only one execution would clear a true cause whose fault
//! simply recurs in the next round of a loop.
//!
//! A switch is a countdown and a value in the probes' data. Every execution decrements the
//! countdown, and the switch acts when that reaches zero, and sets it back to one. A countdown that
//! starts at zero therefore only counts executions.

use iced_x86::{Code, ConditionCode, Instruction, Register};

use super::assembler::{Assembler, RED_ZONE, RipTarget, rip_relative};
use crate::program::Address;

/// The number of bytes that each switch takes in the probes' data.
pub const SWITCH_SIZE: usize = 16;

/// The instructions that can be forced, in ascending order. The index is the switch's id. A forced
/// branch always goes one way. Any other instruction has its result register overwritten.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Switches(pub Vec<Address>);

/// The switch that is set for one run.
#[derive(Clone, Copy, Debug)]
pub struct SwitchSetting {
    pub switch: usize,
    /// The first execution to change, counted from 1.
    pub execution: u64,
    /// The value to put in the register. A branch is taken if this is not 0.
    pub value: u64,
}

/// Emits code that runs `act` once the switch is due. `act` may change the flags, and must then call
/// [`restore`]. `switch` is the offset of the countdown in the probes' data, and the value is 8 bytes
/// further.
fn when_due(asm: &mut Assembler, switch: usize, act: impl FnOnce(&mut Assembler)) {
    let after = asm.label();
    asm.lower_stack(RED_ZONE);
    asm.bytes(&[0x9c]); // pushfq
    asm.note_lowered(8);
    emit!(asm, Dec_rm64, rip_relative() => RipTarget::Data(switch));
    let due = asm.out_of_line(|asm| {
        emit!(asm, Inc_rm64, rip_relative() => RipTarget::Data(switch));
        act(asm);
        asm.jump(after);
    });
    asm.note_lowered(RED_ZONE + 8);
    asm.branch(ConditionCode::e, due);
    restore(asm);
    asm.bind(after);
}

/// Emits code that gives the program its flags and its stack pointer back.
fn restore(asm: &mut Assembler) {
    asm.bytes(&[0x9d]); // popfq
    asm.note_lowered(-8);
    asm.lower_stack(-RED_ZONE);
}

/// Emits a conditional branch that the switch at the data offset `switch` can override.
pub fn branch(asm: &mut Assembler, switch: usize, instruction: Instruction, target: RipTarget) {
    let (not_taken, next) = (asm.label(), asm.label());
    when_due(asm, switch, |asm| {
        emit!(asm, Cmp_rm64_imm8, rip_relative(), 0 => RipTarget::Data(switch + 8));
        asm.branch(ConditionCode::e, not_taken);
        restore(asm);
        asm.jump(target);
        asm.bind(not_taken);
        asm.note_lowered(RED_ZONE + 8);
        restore(asm);
        asm.jump(next);
    });
    asm.branch(instruction.condition_code(), target);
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
        restore(asm);
        asm.emit_to(instruction, RipTarget::Data(switch + 8))
    });
}
