//! The probes that add values to a trace: what each instruction has produced, and the stack
//! pointer with which each function is entered.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use super::assembler::{Assembler, RipTarget, stack};
use super::flow::{ENTRY, OUTPUTS, Recorded};
use super::record::{append, zero_extending_load};
use crate::program::{Flow, InstructionSummary, Module, Operands, Registers};

const MAX_OUTPUTS: usize = 4;

/// One value that is recorded after an instruction has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstructionOutput {
    /// Up to eight of the bytes that it has stored, pushed or compared, from `offset` on.
    Memory { offset: u8, width: u8 },
    /// A whole general register, or the low eight bytes of a vector register.
    Register(Register),
}

/// Lists what is recorded after an instruction: first memory, and then registers.
pub fn outputs(summary: &InstructionSummary, instruction: &Instruction) -> Vec<InstructionOutput> {
    let recorded = Recorded::before(summary, instruction);
    if summary.ignored || summary.flow != Flow::Next || recorded == Recorded::Arguments {
        return Vec::new();
    }
    let size = match recorded {
        Recorded::Address => recorded_memory_size(summary, instruction),
        _ => 0,
    };
    let width = size.min(8);
    let memory = (0..size).step_by(8);
    let memory = memory.map(|offset| InstructionOutput::Memory { offset, width });
    // The recorded address of a push or a pop is its stack slot, which gives the stack pointer.
    let mut written = summary.writes;
    if instruction.is_stack_instruction() && !instruction.has_memory_operand() {
        written -= Registers::STACK_POINTER;
    }
    let vector = Some(instruction.op0_register())
        .filter(|register| register.is_vector_register() && register.number() < 16)
        .map(|register| Register::XMM0 + register.number() as u32);
    let registers = written.general().chain(vector);
    let all = memory.chain(registers.map(InstructionOutput::Register));
    all.take(MAX_OUTPUTS).collect()
}

/// Returns how many bytes of memory a probe reads after the instruction.
fn recorded_memory_size(summary: &InstructionSummary, instruction: &Instruction) -> u8 {
    use Mnemonic as M;
    let may_be_partial = match instruction.mnemonic() {
        M::Push if instruction.stack_pointer_increment() == -8 => return 8,
        // A masked store skips some bytes, and reading those could fault where the store did not.
        M::Vmaskmovps | M::Vmaskmovpd | M::Vpmaskmovd | M::Vpmaskmovq => true,
        _ => instruction.op_mask() != Register::None,
    };
    if may_be_partial || instruction.op0_kind() != OpKind::Memory {
        return 0;
    }
    let access = InstructionInfoFactory::new().info(instruction).op0_access();
    let size = instruction.memory_size().size();
    let is_readable = access != OpAccess::NoMemAccess
        && matches!(size, 1 | 2 | 4 | 8 | 16 | 32)
        && (instruction.memory_displacement32() as i32)
            .checked_add(size as i32)
            .is_some()
        && !summary.writes.intersects(instruction.address_registers());
    if is_readable { size as u8 } else { 0 }
}

/// Returns the header of an instruction's outputs, without their count. It holds the low 16 bits of
/// the address to identify the instruction, since those before it may have left no record.
pub fn outputs_header(summary: &InstructionSummary) -> u32 {
    OUTPUTS | u32::from(summary.address as u16) << 3
}

/// Emits the probe that records the stack pointer and the first argument, if a function starts at
/// this instruction.
pub fn before(asm: &mut Assembler, module: &Module, index: usize) {
    if module.code[index].is_entry && !module.code[index].ignored {
        let keep = Registers::ARGUMENTS;
        asm.probe(module.live[index], keep, |asm, [top, cursor]| {
            load_stack_pointer(asm, top);
            append(asm, cursor, ENTRY | 2, &[top, Register::RDI]);
        });
    }
}

/// Emits the probe that records an instruction's outputs.
pub fn after(asm: &mut Assembler, module: &Module, index: usize) {
    let (summary, instruction) = (&module.code[index], module.instruction(index));
    let outputs = outputs(summary, &instruction);
    let record = |asm: &mut Assembler, cursor: Register, scratch: &[Register]| {
        let loads = outputs.iter().zip(scratch);
        let values = loads.map(|(&output, &scratch)| load(asm, &instruction, output, scratch));
        let values = Vec::from_iter(values);
        let header = outputs_header(summary) | values.len() as u32;
        append(asm, cursor, header, &values);
    };
    let live = module.live_after(index);
    let keep = summary.writes | instruction.address_registers();
    match outputs.len() {
        0 => {}
        1 => asm.probe(live, keep, |asm, [cursor, value]| {
            record(asm, cursor, &[value])
        }),
        _ => asm.probe::<{ 1 + MAX_OUTPUTS }>(live, keep, |asm, [cursor, values @ ..]| {
            record(asm, cursor, &values)
        }),
    }
}

/// Returns a general register that holds `output`, after loading it into `scratch` if need be.
fn load(
    asm: &mut Assembler,
    instruction: &Instruction,
    output: InstructionOutput,
    scratch: Register,
) -> Register {
    match output {
        InstructionOutput::Register(Register::RSP) => load_stack_pointer(asm, scratch),
        InstructionOutput::Register(register) if register.is_gpr() => return register,
        InstructionOutput::Register(vector) => emit!(asm, Movq_rm64_xmm, scratch, vector),
        InstructionOutput::Memory { .. } if instruction.mnemonic() == Mnemonic::Push => {
            asm.load(scratch, stack(asm.lowered()))
        }
        InstructionOutput::Memory { offset, width } => {
            let mut moved = *instruction;
            let displacement = moved.memory_displacement64();
            moved.set_memory_displacement64(displacement.wrapping_add(offset.into()));
            let (operand, target) = asm.operand_of(&moved);
            let (load, register) = zero_extending_load(scratch, width);
            asm.emit_to(Instruction::with2(load, register, operand), target);
        }
    }
    scratch
}

/// Loads the program's own stack pointer, which the probe may have lowered.
fn load_stack_pointer(asm: &mut Assembler, register: Register) {
    emit!(asm, Lea_r64_m, register, stack(asm.lowered()));
}
