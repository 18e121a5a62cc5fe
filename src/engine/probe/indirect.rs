//! Copies indirect jumps. The program's jump tables still hold original addresses, so each target
//! is translated to its copy at run time.

use std::ops::Range;

use iced_x86::{ConditionCode, Instruction, MemoryOperand, OpKind, Register};

use super::assembler::{
    AssembledCode, Assembler, CodeLabel, RED_ZONE, RipTarget, rip_relative, stack,
};
use crate::program::{InstructionSummary, Module, Registers};

/// The translation table: for each byte of original code, the offset of its copy, or 0.
pub struct TranslationTable {
    pub entries: usize,
    /// The only parts of the table that may be non-zero, each with the index of its first entry.
    pub runs: Vec<(usize, Vec<u32>)>,
}

/// Returns the link-time addresses that the table covers.
fn covered(module: &Module) -> Range<u64> {
    let address = |end: Option<&InstructionSummary>| end.map_or(0, |summary| summary.address);
    address(module.code.first())..address(module.code.last()) + 1
}

impl TranslationTable {
    /// Builds the table. Function entries are left out: they are patched, and a function's address
    /// must stay what it is.
    pub fn new(module: &Module, assembled: &AssembledCode) -> Self {
        let (code, covered) = (&module.code, covered(module));
        let position = |index: usize| (code[index].address - covered.start) as usize;
        let functions = code.functions.iter();
        let functions = functions.filter(|function| function.has_jump_table || function.is_cold);
        let runs = functions.map(|function| {
            let first = position(function.indices.start);
            let mut run = vec![0; position(function.indices.end - 1) - first + 1];
            for index in (function.indices.clone()).filter(|&index| !code[index].is_entry) {
                run[position(index) - first] = assembled.offset_of(CodeLabel(index as u32));
            }
            (first, run)
        });
        Self {
            entries: (covered.end - covered.start) as usize,
            runs: runs.collect(),
        }
    }
}

/// Emits the copy of the indirect jump at `index`.
///
/// The target is never left below the red zone, where a signal handler could overwrite it.
pub fn jump(asm: &mut Assembler, module: &Module, index: usize) {
    let instruction = module.instruction(index);
    let (live, live_at_cases) = (module.live[index], module.live_after(index));
    let operand = instruction.op0_register();
    let is_dead = operand.is_gpr64() && !live_at_cases.intersects(Registers::containing(operand));
    let dead_operand = is_dead.then_some(operand);
    let free = dead_operand.or_else(|| (Registers::TEMPORARY - live).general().next());
    let fetch = |asm: &mut Assembler, to: Register| load_target(asm, &instruction, to);
    if let Some(target) = free {
        if dead_operand.is_none() {
            fetch(asm, target);
        }
        asm.probe(live, Registers::containing(target), |asm, scratch| {
            translate(asm, module, target, scratch)
        });
        return emit!(asm, Jmp_rm64, target);
    }
    // With no register to spare, push the target and `ret` to it, which is always mispredicted.
    let frame = RED_ZONE + 8;
    asm.lower_stack(frame);
    let outer = asm.lowered();
    let reads = module.code[index].reads;
    asm.probe(live, reads, |asm, [target, offset, table]| {
        fetch(asm, target);
        translate(asm, module, target, [offset, table]);
        asm.store(stack(asm.lowered() - outer), target);
    });
    emit!(asm, Retnq_imm16, RED_ZONE as u32);
    asm.note_lowered(-frame);
}

/// Emits code that loads the target of an indirect jump or call into `to`.
pub fn load_target(asm: &mut Assembler, instruction: &Instruction, to: Register) {
    match instruction.op0_kind() {
        OpKind::Register => emit!(asm, Mov_r64_rm64, to, instruction.op0_register()),
        _ => {
            let (operand, target) = asm.operand_of(instruction);
            emit!(asm, Mov_r64_rm64, to, operand => target);
        }
    }
}

/// Emits code that replaces the address in `target` by that of its copy, if it has one.
fn translate(
    asm: &mut Assembler,
    module: &Module,
    target: Register,
    [offset, table]: [Register; 2],
) {
    let (covered, done) = (covered(module), asm.label());
    emit!(asm, Lea_r64_m, offset, rip_relative() => RipTarget::Module(covered.start));
    emit!(asm, Neg_rm64, offset);
    emit!(asm, Add_r64_rm64, offset, target);
    let size = (covered.end - covered.start) as i32;
    emit!(asm, Cmp_rm64_imm32, offset, size);
    asm.branch(ConditionCode::ae, done);
    emit!(asm, Lea_r64_m, table, rip_relative() => RipTarget::Table);
    let entry = MemoryOperand::with_base_index_scale(table, offset, 4);
    emit!(asm, Mov_r32_rm32, offset.full_register32(), entry);
    emit!(asm, Test_rm64_r64, offset, offset);
    asm.branch(ConditionCode::e, done);
    emit!(asm, Lea_r64_m, target, rip_relative() => RipTarget::Code(0));
    emit!(asm, Add_r64_rm64, target, offset);
    asm.bind(done);
}
