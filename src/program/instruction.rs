//! What a single instruction names: operands, constants and callees.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use super::elf::Elf;

/// Questions about operands that iced does not answer.
pub trait Operands {
    fn has_memory_operand(&self) -> bool;
    /// Whether the memory operand can be given to another instruction, such as `lea`.
    fn has_ordinary_address(&self) -> bool;
    /// As in `xor eax, eax`.
    fn has_one_register_twice(&self) -> bool;
}

impl Operands for Instruction {
    fn has_memory_operand(&self) -> bool {
        self.op_kinds().any(|kind| kind == OpKind::Memory)
    }

    fn has_ordinary_address(&self) -> bool {
        let (base, index) = (self.memory_base(), self.memory_index());
        // `movabs` has 64 bits of displacement, `xlat` an index of 8, and a gather a vector.
        let is_far =
            base == Register::None && i32::try_from(self.memory_displacement64() as i64).is_err();
        !is_far && !base.is_gpr32() && (index == Register::None || index.is_gpr64())
    }

    fn has_one_register_twice(&self) -> bool {
        self.op0_kind() == OpKind::Register && self.op0_register() == self.op1_register()
    }
}

pub fn is_high_byte(register: Register) -> bool {
    (Register::AH..=Register::BH).contains(&register)
}

pub fn instruction_at(elf: &Elf, address: u64) -> Instruction {
    let bytes = elf.bytes_at(address);
    Decoder::with_ip(
        64,
        &bytes[..bytes.len().min(15)],
        address,
        DecoderOptions::NONE,
    )
    .decode()
}

/// The name of the function that a call or jump goes to, in this module or through its imports.
pub fn callee<'a>(elf: &'a Elf, instruction: &Instruction) -> Option<&'a str> {
    let through_slot = |jump: &Instruction| {
        let slot = jump
            .is_ip_rel_memory_operand()
            .then(|| jump.ip_rel_memory_address())?;
        elf.data_names.get(&slot).map(String::as_str)
    };
    if instruction.op0_kind() != OpKind::NearBranch64 {
        return through_slot(instruction);
    }
    let target = instruction.near_branch_target();
    // A sanitizer's interceptor also goes by the name of what it replaces, which is the shortest.
    if let Some(symbol) = elf
        .functions_at(target)
        .min_by_key(|symbol| symbol.name.len())
    {
        return Some(&symbol.name);
    }
    let mut stub = instruction_at(elf, target);
    if stub.mnemonic() == Mnemonic::Endbr64 {
        stub = instruction_at(elf, stub.next_ip());
    }
    through_slot(&stub).filter(|_| stub.mnemonic() == Mnemonic::Jmp)
}

/// The fixed address that an instruction names, if it seems to name one.
pub fn constant_address(instruction: &Instruction) -> Option<u64> {
    instruction
        .op_kinds()
        .enumerate()
        .find_map(|(operand, kind)| match kind {
            OpKind::Memory => Some(instruction.memory_displacement64()),
            OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64 => {
                Some(instruction.immediate(operand as u32))
            }
            _ => None,
        })
}
