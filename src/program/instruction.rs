//! Decodes single instructions, and finds the operands, constants and callees that they refer to.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use super::{Elf, Registers};

/// The tests on an instruction's operands that iced lacks.
pub trait Operands {
    fn has_memory_operand(&self) -> bool;
    /// Returns whether the memory operand can be given to another instruction, such as `lea`.
    fn has_ordinary_address(&self) -> bool;
    /// Returns whether both operands are the same register, as in `xor eax, eax`.
    fn has_one_register_twice(&self) -> bool;
    /// Returns the base and the index register of the memory operand.
    fn address_registers(&self) -> Registers;
}

impl Operands for Instruction {
    fn has_memory_operand(&self) -> bool {
        self.op_kinds().any(|kind| kind == OpKind::Memory)
    }

    fn has_ordinary_address(&self) -> bool {
        let (base, index) = (self.memory_base(), self.memory_index());
        // Exclude `movabs` (64-bit displacement), `xlat` (8-bit index) and gathers (vector index).
        let is_far =
            base == Register::None && i32::try_from(self.memory_displacement64() as i64).is_err();
        !is_far && !base.is_gpr32() && (index == Register::None || index.is_gpr64())
    }

    fn has_one_register_twice(&self) -> bool {
        self.op0_kind() == OpKind::Register && self.op0_register() == self.op1_register()
    }

    fn address_registers(&self) -> Registers {
        Registers::containing(self.memory_base()) | Registers::containing(self.memory_index())
    }
}

/// Returns the size of an instruction's first operand, in bytes.
pub fn width(instruction: &Instruction) -> u8 {
    match instruction.op0_kind() {
        OpKind::Register => instruction.op0_register().size() as u8,
        _ => instruction.memory_size().size() as u8,
    }
}

/// Returns whether the register is ah, ch, dh or bh.
pub fn is_high_byte(register: Register) -> bool {
    (Register::AH..=Register::BH).contains(&register)
}

pub fn instruction_at(elf: &Elf, address: u64) -> Instruction {
    const MAX_INSTRUCTION_BYTES: usize = 15;
    let bytes = elf.bytes_at(address);
    let bytes = &bytes[..bytes.len().min(MAX_INSTRUCTION_BYTES)];
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode()
}

/// Returns the address to which a call or jump always leads, if that is in the module. Rust calls
/// even its own functions through the GOT, whose slots do not change once they are filled.
pub fn fixed_target(elf: &Elf, instruction: &Instruction) -> Option<u64> {
    if instruction.op0_kind() == OpKind::NearBranch64 {
        return Some(instruction.near_branch_target());
    }
    let slot = instruction.ip_rel_memory_address();
    let is_fixed = instruction.is_ip_rel_memory_operand() && elf.is_fixed_slot(slot);
    is_fixed.then(|| elf.pointer_at(slot))?
}

/// Returns the name of the target of a call or jump, which may go through the PLT or GOT.
pub fn callee<'a>(elf: &'a Elf, instruction: &Instruction) -> Option<&'a str> {
    let through_slot = |jump: &Instruction| {
        let slot = jump.ip_rel_memory_address();
        let is_import = jump.is_ip_rel_memory_operand() && elf.is_import_slot(slot);
        is_import
            .then(|| elf.data_names.get(&slot))?
            .map(String::as_str)
    };
    let Some(target) = fixed_target(elf, instruction) else {
        return through_slot(instruction);
    };
    // A sanitizer's interceptor has aliases, of which the shortest is the intercepted function.
    // The exception is `index`, an old name of `strchr`. mold names its stubs `NAME$plt` and
    // `NAME$pltgot`.
    let aliases = elf
        .functions_at(target)
        .filter(|symbol| !symbol.name.contains("$plt"));
    if let Some(symbol) = aliases.min_by_key(|symbol| (symbol.name == "index", symbol.name.len())) {
        return Some(&symbol.name);
    }
    let mut stub = instruction_at(elf, target);
    if stub.mnemonic() == Mnemonic::Endbr64 {
        stub = instruction_at(elf, stub.next_ip());
    }
    // mold's stubs first load their index.
    if stub.mnemonic() == Mnemonic::Mov && stub.op0_register() == Register::R11D {
        stub = instruction_at(elf, stub.next_ip());
    }
    through_slot(&stub).filter(|_| stub.mnemonic() == Mnemonic::Jmp)
}

/// Returns the instruction's displacement or wide immediate, which may be a fixed address.
pub fn constant_address(instruction: &Instruction) -> Option<u64> {
    let mut operands = (0..).zip(instruction.op_kinds());
    operands.find_map(|(operand, kind)| match kind {
        OpKind::Memory => Some(instruction.memory_displacement64()),
        OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64 => {
            Some(instruction.immediate(operand))
        }
        _ => None,
    })
}
