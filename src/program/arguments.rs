//! Follows a function's arguments through the registers and stack slots to which it copies them.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::instruction::Operands;
use super::{Flow, Module, Registers};

/// What the processor's flags say about the arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ArgumentTest {
    /// Whether one is zero.
    Truth,
    /// How one compares with another constant.
    WithConstant,
    WithEachOther,
}

/// The places that hold one of the arguments, unchanged but for being negated.
#[derive(Clone)]
pub struct Arguments {
    registers: Registers,
    /// The base and the displacement of each stack slot.
    slots: Vec<(Register, u64)>,
    pub test: Option<ArgumentTest>,
}

impl Arguments {
    /// Starts to follow the arguments that a function is given in `registers`.
    pub fn new(registers: Registers) -> Self {
        Self {
            registers,
            slots: Vec::new(),
            test: None,
        }
    }

    fn holds(&self, instruction: &Instruction, operand: u32) -> bool {
        let register = || Registers::containing(instruction.op_register(operand));
        match instruction.op_kind(operand) {
            _ if operand >= instruction.op_count() => false,
            OpKind::Register => self.registers.intersects(register()),
            OpKind::Memory => self.slots.contains(&slot(instruction)),
            _ => false,
        }
    }

    /// Follows one instruction, and returns whether it does more with an argument than copy or
    /// compare it.
    pub fn step(&mut self, module: &Module, index: usize) -> bool {
        use ArgumentTest::{Truth, WithConstant, WithEachOther};
        use Mnemonic as M;
        let (summary, instruction) = (&module.code[index], module.instruction(index));
        let [first, second] = [0, 1].map(|operand| self.holds(&instruction, operand));
        let constant = instruction.try_immediate(1).ok();
        let keeps_truth = constant.is_some_and(|bits| bits == 1 || bits as u8 == 0xff);
        let (mut is_copy, mut test, mut computes) = (false, None, false);
        match instruction.mnemonic() {
            _ if summary.flow != Flow::Next => {}
            _ if self.registers.intersects(instruction.address_registers()) => computes = true,
            M::Mov | M::Movzx | M::Movsx | M::Movsxd => is_copy = second,
            M::And | M::Xor if keeps_truth => (is_copy, test) = (first, Some(Truth)),
            M::Xor if instruction.has_one_register_twice() => {}
            M::Test if second || keeps_truth => test = Some(Truth),
            M::Cmp if second => test = Some(WithEachOther),
            M::Cmp if constant == Some(0) => test = Some(Truth),
            M::Cmp | M::Test => test = constant.map(|_| WithConstant),
            M::Push | M::Pop | M::Nop => {}
            _ => computes = first || second || self.registers.intersects(summary.reads),
        }
        if summary.writes.intersects(Registers::FLAGS) {
            self.test = test.filter(|_| first);
        }
        self.registers -= summary.writes;
        match instruction.op0_kind() {
            _ if summary.flow == Flow::Call => self.registers &= Registers::PRESERVED,
            OpKind::Register if is_copy => {
                self.registers |= Registers::containing(instruction.op0_register())
            }
            OpKind::Memory if is_copy => self.slots.push(slot(&instruction)),
            OpKind::Memory if test.is_none() && instruction.mnemonic() != M::Cmp => {
                self.slots.retain(|&own| own != slot(&instruction))
            }
            _ => {}
        }
        computes
    }
}

fn slot(instruction: &Instruction) -> (Register, u64) {
    (
        instruction.memory_base(),
        instruction.memory_displacement64(),
    )
}

/// Returns the argument registers that are set to constants just before the call at `call`.
pub fn constant_arguments(module: &Module, call: usize) -> Registers {
    let (code, mut constants, mut written) = (&module.code, Registers::NONE, Registers::NONE);
    let mut index = call;
    // The search stays on the one path that leads to the call.
    while let [before] = Vec::from_iter(module.endings.predecessors(code, index))[..]
        && (code[before].flow == Flow::Next || code[before].ignored)
        && before < index
    {
        let instruction = module.instruction(before);
        let is_constant = match instruction.mnemonic() {
            Mnemonic::Mov => instruction.try_immediate(1).is_ok(),
            Mnemonic::Xor => instruction.has_one_register_twice(),
            _ => false,
        };
        if is_constant {
            constants |= code[before].kills - written;
        }
        (written, index) = (written | code[before].writes, before);
    }
    constants & Registers::PARAMETERS
}
