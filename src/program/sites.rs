//! The values worth recording: what each instruction computes, stores or compares.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::instruction::{Operands, is_high_byte};
use super::registers::Registers;
use super::summary::{Flow, InstructionSummary};
use super::{Address, Module};

/// A value that one instruction produces or tests.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub address: Address,
    pub kind: SiteKind,
    /// The value's width in bytes; it is recorded zero-extended.
    pub width: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteKind {
    /// The general register written, after the instruction.
    Register(Register),
    /// The value written to memory, after the instruction.
    Store,
    /// The memory operand of a comparison.
    Compared,
    /// The status flags that it defines, in their RFLAGS positions, where a later instruction
    /// reads them.
    Flags,
}

/// Returns the sites of the instruction at `index`.
pub fn find(module: &Module, index: usize) -> impl Iterator<Item = Site> + use<> {
    let (step, address) = (&module.code[index], module.address_of(index));
    let mut found = [None, None];
    if !step.ignored && step.flow == Flow::Next && !step.writes.intersects(Registers::STACK_POINTER)
    {
        let flags_are_read = (step.writes & module.live_after(index)).intersects(Registers::FLAGS);
        let flags = flags_are_read.then_some((SiteKind::Flags, 2));
        found = [value(step, &module.instruction(index)), flags];
    }
    found.into_iter().flatten().map(move |(kind, width)| Site {
        address,
        kind,
        width,
    })
}

fn value(step: &InstructionSummary, instruction: &Instruction) -> Option<(SiteKind, u8)> {
    let register = |register: Register| {
        let written =
            step.writes.intersects(Registers::containing(register)) && !is_high_byte(register);
        written.then_some((SiteKind::Register(register), register.size() as u8))
    };
    let memory = |kind: SiteKind| {
        let size = instruction.memory_size().size();
        let address = Registers::containing(instruction.memory_base())
            | Registers::containing(instruction.memory_index());
        let readable = matches!(size, 1 | 2 | 4 | 8) && !step.writes.intersects(address);
        (readable && instruction.has_ordinary_address()).then_some((kind, size as u8))
    };
    let in_memory = instruction.has_memory_operand();
    use Mnemonic as M;
    match instruction.mnemonic() {
        M::Cmp | M::Test if in_memory => memory(SiteKind::Compared),
        M::Div | M::Idiv | M::Mul | M::Imul if instruction.op_count() == 1 => {
            let size = if in_memory {
                instruction.memory_size().size()
            } else {
                instruction.op0_register().size()
            };
            register(if size == 8 {
                Register::RAX
            } else {
                Register::EAX
            })
        }
        _ if is_fixed(step, instruction) => None,
        _ if instruction.op0_kind() == OpKind::Register => register(instruction.op0_register()),
        M::Mov
        | M::Add
        | M::Sub
        | M::And
        | M::Or
        | M::Xor
        | M::Inc
        | M::Dec
        | M::Neg
        | M::Not
        | M::Adc
        | M::Sbb
        | M::Shl
        | M::Shr
        | M::Sar
        | M::Rol
        | M::Ror
        | M::Xadd
        | M::Xchg
        | M::Movd
        | M::Movq => memory(SiteKind::Store),
        _ => None,
    }
}

/// Whether it loads a register with a constant, or with the address of a variable.
fn is_fixed(step: &InstructionSummary, instruction: &Instruction) -> bool {
    let frame = Registers::STACK_POINTER | Registers::containing(Register::RBP);
    match instruction.mnemonic() {
        _ if instruction.op0_kind() != OpKind::Register => false,
        Mnemonic::Lea => step.reads - frame == Registers::NONE,
        Mnemonic::Mov if instruction.op1_kind() == OpKind::Memory => false,
        Mnemonic::Mov | Mnemonic::Xor => {
            step.pure && step.reads - Registers::STACK_POINTER == Registers::NONE
        }
        _ => false,
    }
}
