//! Switches that change what one execution of an instruction does.
//!
//! Each has a countdown, which every execution lowers, and then a value. It acts as the countdown
//! reaches zero, so one that starts at zero only counts.

use iced_x86::{Code, ConditionCode, Instruction, Register};

use super::assembler::{Assembler, RED_ZONE, RipTarget, rip_relative};
use crate::program::Address;

/// The bytes of the probes' data that each switch takes.
pub const SWITCH_SIZE: usize = 16;

/// Instructions that can be forced, ascending. A branch is sent the other way; any other
/// instruction has the register of its value site replaced. The index is the switch's id.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Switches(pub Vec<Address>);

/// One switch, set for one run.
#[derive(Clone, Copy, Debug)]
pub struct SwitchSetting {
    pub switch: usize,
    /// Which execution to change, from 1.
    pub execution: u64,
    pub value: u64,
}

/// Runs `act` if this is the chosen execution, with the flags and the stack as they were.
fn when_due(code: &mut Assembler, switch: usize, act: impl FnOnce(&mut Assembler)) {
    let restore = |code: &mut Assembler| {
        code.bytes(&[0x9d]); // popfq
        code.note_lowered(-8);
        code.lower_stack(-RED_ZONE);
    };
    let after = code.label();
    code.lower_stack(RED_ZONE);
    code.bytes(&[0x9c]); // pushfq
    code.note_lowered(8);
    code.emit_to(
        Instruction::with1(Code::Dec_rm64, rip_relative()),
        RipTarget::Data(switch),
    );
    let due = code.out_of_line(|code| {
        restore(code);
        act(code);
        code.jump(RipTarget::Label(after));
    });
    code.note_lowered(RED_ZONE + 8);
    code.branch(ConditionCode::e, RipTarget::Label(due));
    restore(code);
    code.bind(after);
}

/// Takes the place of a conditional branch.
pub fn branch(
    code: &mut Assembler,
    switch: usize,
    mut instruction: Instruction,
    target: RipTarget,
) {
    let (condition, next) = (instruction.condition_code(), code.label());
    instruction.negate_condition_code();
    when_due(code, switch, |code| {
        code.branch(instruction.condition_code(), target);
        code.jump(RipTarget::Label(next));
    });
    code.branch(condition, target);
    code.bind(next);
}

/// Follows an instruction that writes `register`.
pub fn value(code: &mut Assembler, switch: usize, register: Register) {
    let load = match register.size() {
        1 => Code::Mov_r8_rm8,
        2 => Code::Mov_r16_rm16,
        4 => Code::Mov_r32_rm32,
        _ => Code::Mov_r64_rm64,
    };
    when_due(code, switch, |code| {
        code.emit_to(
            Instruction::with2(load, register, rip_relative()),
            RipTarget::Data(switch + 8),
        )
    });
}
