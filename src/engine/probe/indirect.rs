//! Indirect jumps. Their tables still hold original addresses, which are translated on the way.

use std::ops::Range;

use iced_x86::{Code, ConditionCode, Instruction, MemoryOperand, OpKind, Register};

use super::assembler::{Assembled, Assembler, Label, RED_ZONE, RipTarget, rip_relative, stack};
use crate::program::{Module, Registers};

/// For each byte of original code, the offset of its copy or 0. Nearly all of it is 0.
pub struct Table {
    pub entries: usize,
    /// Runs of entries, each with the index of its first.
    pub runs: Vec<(usize, Vec<u32>)>,
}

/// The link-time addresses that the table covers.
fn covered(module: &Module) -> Range<u64> {
    let steps = &module.code.instructions;
    steps.first().map_or(0, |step| step.address)..steps.last().map_or(0, |step| step.address) + 1
}

impl Table {
    /// Entries are left out: they are patched, and a function's address must stay what it is.
    pub fn new(module: &Module, assembled: &Assembled) -> Self {
        let (code, covered) = (&module.code, covered(module));
        let position = |index: usize| (code[index].address - covered.start) as usize;
        let functions = code.functions.iter().filter(|f| f.dispatches || f.is_cold);
        let runs = functions.map(|function| {
            let first = position(function.indices.start);
            let mut run = vec![0; position(function.indices.end - 1) - first + 1];
            for index in function
                .indices
                .clone()
                .filter(|&index| !code[index].is_entry)
            {
                run[position(index) - first] = assembled.offset_of(Label(index as u32));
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
/// The target never passes through memory of ours, where a signal handler could overwrite it.
pub fn jump(code: &mut Assembler, module: &Module, index: usize) {
    let instruction = module.instruction(index);
    let (live, at_cases) = (module.live[index], module.live_after(index));
    let own = Some(instruction.op0_register())
        .filter(|r| r.is_gpr64() && !at_cases.intersects(Registers::containing(*r)));
    let free = own.or_else(|| (Registers::TEMPORARY - live).general().next());
    let fetch = |code: &mut Assembler, to: Register| match instruction.op0_kind() {
        OpKind::Register => code.emit(Instruction::with2(
            Code::Mov_r64_rm64,
            to,
            instruction.op0_register(),
        )),
        _ => {
            let (operand, target) = code.operand_of(&instruction);
            code.emit_to(Instruction::with2(Code::Mov_r64_rm64, to, operand), target);
        }
    };
    if let Some(target) = free {
        if own.is_none() {
            fetch(code, target);
        }
        code.probe(live, Registers::containing(target), |code, scratch| {
            translate(code, module, target, scratch)
        });
        return code.emit(Instruction::with1(Code::Jmp_rm64, target));
    }
    // With no register to spare, return to the target. That is never predicted, so it is slow.
    let frame = RED_ZONE + 8;
    code.lower_stack(frame);
    let outer = code.lowered();
    code.probe(
        live,
        module.code[index].reads,
        |code, [target, offset, table]| {
            fetch(code, target);
            translate(code, module, target, [offset, table]);
            code.store(stack(code.lowered() - outer), target);
        },
    );
    code.emit(Instruction::with1(Code::Retnq_imm16, RED_ZONE as u32));
    code.note_lowered(-frame);
}

/// Replaces the address in `target` by that of its copy, if it has one.
fn translate(
    code: &mut Assembler,
    module: &Module,
    target: Register,
    [offset, table]: [Register; 2],
) {
    let (covered, done) = (covered(module), code.label());
    code.emit_to(
        Instruction::with2(Code::Lea_r64_m, offset, rip_relative()),
        RipTarget::Module(covered.start),
    );
    code.emit(Instruction::with1(Code::Neg_rm64, offset));
    code.emit(Instruction::with2(Code::Add_r64_rm64, offset, target));
    code.emit(Instruction::with2(
        Code::Cmp_rm64_imm32,
        offset,
        (covered.end - covered.start) as i32,
    ));
    code.branch(ConditionCode::ae, RipTarget::Label(done));
    code.emit_to(
        Instruction::with2(Code::Lea_r64_m, table, rip_relative()),
        RipTarget::Table,
    );
    let entry = MemoryOperand::with_base_index_scale(table, offset, 4);
    code.emit(Instruction::with2(
        Code::Mov_r32_rm32,
        offset.full_register32(),
        entry,
    ));
    code.emit(Instruction::with2(Code::Test_rm64_r64, offset, offset));
    code.branch(ConditionCode::e, RipTarget::Label(done));
    code.emit_to(
        Instruction::with2(Code::Lea_r64_m, target, rip_relative()),
        RipTarget::Code(0),
    );
    code.emit(Instruction::with2(Code::Add_r64_rm64, target, offset));
    code.bind(done);
}
