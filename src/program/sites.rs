//! Chooses the values that probes can record: what each instruction computes, stores or compares.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::instruction::{Operands, is_high_byte, width};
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

/// Which of an instruction's values a site records. All are read just after it has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteKind {
    /// The general register that the instruction writes.
    Register(Register),
    /// The value that the instruction writes to memory.
    Store,
    /// The memory operand of a comparison.
    Compared,
    /// The status flags that the instruction defines, in their RFLAGS positions, if any is live.
    Flags,
}

/// Returns the sites of the instruction at `index`.
pub fn find(module: &Module, index: usize) -> impl Iterator<Item = Site> + use<> {
    let (summary, address) = (&module.code[index], module.address_of(index));
    const FLAGS_BYTES: u8 = 2;
    let mut found = [None, None];
    if !summary.ignored
        && summary.flow == Flow::Next
        && !summary.writes.intersects(Registers::STACK_POINTER)
    {
        let flags_are_read =
            (summary.writes & module.live_after(index)).intersects(Registers::FLAGS);
        let flags = flags_are_read.then_some((SiteKind::Flags, FLAGS_BYTES));
        found = [value(summary, &module.instruction(index)), flags];
    }
    let site = move |(kind, width)| Site {
        address,
        kind,
        width,
    };
    found.into_iter().flatten().map(site)
}

/// Returns the kind and the width of the instruction's result or compared operand.
fn value(summary: &InstructionSummary, instruction: &Instruction) -> Option<(SiteKind, u8)> {
    let register = |register: Register| {
        let written =
            summary.writes.intersects(Registers::containing(register)) && !is_high_byte(register);
        written.then_some((SiteKind::Register(register), register.size() as u8))
    };
    let memory = |kind: SiteKind| {
        let size = instruction.memory_size().size();
        let address = instruction.address_registers();
        let readable = matches!(size, 1 | 2 | 4 | 8) && !summary.writes.intersects(address);
        (readable && instruction.has_ordinary_address()).then_some((kind, size as u8))
    };
    use Mnemonic as M;
    match instruction.mnemonic() {
        M::Cmp | M::Test if instruction.has_memory_operand() => memory(SiteKind::Compared),
        M::Div | M::Idiv | M::Mul | M::Imul if instruction.op_count() == 1 => {
            register(match width(instruction) {
                8 => Register::RAX,
                _ => Register::EAX,
            })
        }
        _ if loads_fixed_value(summary, instruction) => None,
        _ if instruction.op0_kind() == OpKind::Register => register(instruction.op0_register()),
        M::Mov | M::Movd | M::Movq | M::Xadd | M::Xchg => memory(SiteKind::Store),
        M::Add | M::Sub | M::Adc | M::Sbb | M::Inc | M::Dec | M::Neg => memory(SiteKind::Store),
        M::And | M::Or | M::Xor | M::Not => memory(SiteKind::Store),
        M::Shl | M::Shr | M::Sar | M::Rol | M::Ror => memory(SiteKind::Store),
        _ => None,
    }
}

/// Returns whether the instruction loads a register with a constant, or with a variable's address.
fn loads_fixed_value(summary: &InstructionSummary, instruction: &Instruction) -> bool {
    let frame = Registers::STACK_POINTER | Registers::containing(Register::RBP);
    match instruction.mnemonic() {
        _ if instruction.op0_kind() != OpKind::Register => false,
        Mnemonic::Lea => frame.contains(summary.reads),
        Mnemonic::Mov if instruction.op1_kind() == OpKind::Memory => false,
        Mnemonic::Mov | Mnemonic::Xor => {
            summary.pure && Registers::STACK_POINTER.contains(summary.reads)
        }
        _ => false,
    }
}
