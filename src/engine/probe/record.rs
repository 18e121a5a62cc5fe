//! The probes themselves: short sequences of instructions that record one thing each.
//!
//! Each function takes the registers that are `live` where its probe goes, and preserves them.

use iced_x86::{Code, ConditionCode, Instruction, MemoryOperand, Register, RflagsBits};

use super::assembler::{Assembler, RED_ZONE, RipTarget, SAVED_FLAGS, rip_relative, stack};
use super::hooks::Hook;
use super::layout::{CURSOR_OFFSET, LIMIT_OFFSET, PATH_HASH_OFFSET, ROUNDS_OFFSET};
use crate::program::{InstructionSummary, Operands, Registers, Site, SiteKind};

/// MurmurHash2's multiplier. It and each term are `i32`, to fit an instruction's immediate.
const PATH_FACTOR: i32 = 0x5bd1_e995;

fn path_term(counter: u32) -> i32 {
    (counter + 1).wrapping_mul(0x9e37_79b1).rotate_left(15) as i32
}

/// Returns the hash of a path after one more edge, as the probes compute it. The empty path's is 0.
pub fn extend_path_hash(hash: u64, counter: u32) -> u64 {
    hash.wrapping_mul(PATH_FACTOR as u64)
        .wrapping_add(path_term(counter) as u64)
}

/// Emits a probe that increments the byte at `offset` in the probes' data.
pub fn count(asm: &mut Assembler, live: Registers, offset: usize) {
    let counter = RipTarget::Data(offset);
    if !live.intersects(Registers::FLAGS) {
        return emit!(asm, Inc_rm8, rip_relative() => counter);
    }
    // `lea` adds without touching the flags, which is cheaper than saving them.
    asm.probe(live - Registers::FLAGS, Registers::NONE, |asm, [sum]| {
        emit!(asm, Movzx_r32_rm8, sum.full_register32(), rip_relative() => counter);
        emit!(asm, Lea_r64_m, sum, MemoryOperand::with_base_displ(sum, 1));
        emit!(asm, Mov_rm8_r8, rip_relative(), low_byte(sum) => counter);
    });
}

/// Emits a probe that sets the byte at `offset` in the probes' data to 1.
pub fn set(asm: &mut Assembler, offset: usize) {
    emit!(asm, Mov_rm8_imm8, rip_relative(), 1 => RipTarget::Data(offset));
}

/// Emits a probe that writes `word` at `offset` in the probes' data.
pub fn store(asm: &mut Assembler, offset: usize, word: u32) {
    emit!(asm, Mov_rm32_imm32, rip_relative(), word => RipTarget::Data(offset));
}

/// Emits a probe that adds an edge to the path's hash, as [`extend_path_hash`] does.
pub fn hash(asm: &mut Assembler, live: Registers, counter: u32) {
    asm.probe(live, Registers::NONE, |asm, [hash]| {
        let product =
            Instruction::with3(Code::Imul_r64_rm64_imm32, hash, rip_relative(), PATH_FACTOR);
        asm.emit_to(product, RipTarget::Data(PATH_HASH_OFFSET));
        emit!(asm, Add_rm64_imm32, hash, path_term(counter));
        emit!(asm, Mov_rm64_r64, rip_relative(), hash => RipTarget::Data(PATH_HASH_OFFSET));
    });
}

/// Emits a probe that spends a round, and asks `harness/rounds.c` whether to trap once none is left.
pub fn round(asm: &mut Assembler, live: Registers) {
    /// The hook compares stack pointers, so each call of it is this far below the program's.
    const HOOK_DEPTH: i64 = 4 * RED_ZONE;
    let left = RipTarget::Data(ROUNDS_OFFSET);
    asm.probe(live, Registers::NONE, |asm, []| {
        let back = asm.label();
        let overdrawn = asm.out_of_line(|asm| {
            let distance = HOOK_DEPTH - asm.lowered();
            asm.lower_stack(distance);
            Hook::Round.call(asm);
            asm.lower_stack(-distance);
            emit!(asm, Cmp_rm64_imm8, rip_relative(), 0 => left);
            asm.branch(ConditionCode::ne, back);
            asm.bytes(&[0x0f, 0x0b]); // ud2
            asm.jump(back);
        });
        emit!(asm, Dec_rm64, rip_relative() => left);
        asm.branch(ConditionCode::s, overdrawn);
        asm.bind(back);
    });
}

/// Emits a probe that appends one word to the stream.
pub fn word(asm: &mut Assembler, live: Registers, word: u32) {
    asm.probe(live, Registers::NONE, |asm, [cursor]| {
        append(asm, cursor, word, &[])
    });
}

/// Emits code that appends `word` and then `values` to the stream, and flushes it if it is full.
pub fn append(asm: &mut Assembler, cursor: Register, word: u32, values: &[Register]) {
    let at = |offset: i64| MemoryOperand::with_base_displ(cursor, offset);
    emit!(asm, Mov_r64_rm64, cursor, rip_relative() => RipTarget::Data(CURSOR_OFFSET));
    emit!(asm, Mov_rm32_imm32, at(0), word);
    let mut size = 4;
    for &value in values {
        asm.store(at(size), value);
        size += 8;
    }
    emit!(asm, Lea_r64_m, cursor, at(size));
    emit!(asm, Mov_rm64_r64, rip_relative(), cursor => RipTarget::Data(CURSOR_OFFSET));
    emit!(asm, Cmp_r64_rm64, cursor, rip_relative() => RipTarget::Data(LIMIT_OFFSET));
    let back = asm.label();
    let full = asm.out_of_line(|asm| {
        asm.lower_stack(RED_ZONE);
        Hook::Flush.call(asm);
        asm.lower_stack(-RED_ZONE);
        asm.jump(back);
    });
    asm.branch(ConditionCode::ae, full);
    asm.bind(back);
}

/// A site and its instruction, from which a probe that follows it reads the value.
#[derive(Clone, Copy)]
pub struct SiteReader<'a> {
    pub site: &'a Site,
    pub summary: &'a InstructionSummary,
    pub instruction: &'a Instruction,
}

impl SiteReader<'_> {
    /// Returns the register that already holds the value zero-extended, if there is one.
    fn whole_register(&self) -> Option<Register> {
        let SiteKind::Register(register) = self.site.kind else {
            return None;
        };
        let is_killed = (self.summary.kills).intersects(Registers::containing(register));
        let whole = register.size() == 8 || register.size() == 4 && is_killed;
        whole.then(|| register.full_register())
    }

    /// Returns the registers from which the value is read, which the probe must not use as scratch.
    fn source_registers(&self) -> Registers {
        match self.site.kind {
            SiteKind::Register(register) => Registers::containing(register),
            SiteKind::Flags => Registers::NONE,
            SiteKind::Store | SiteKind::Compared => self.instruction.address_registers(),
        }
    }

    /// Emits code that loads the value, zero-extended, into `to`.
    fn load(&self, asm: &mut Assembler, to: Register) {
        let (load, to) = zero_extending_load(to, self.site.width);
        match self.site.kind {
            SiteKind::Register(register) => asm.emit(Instruction::with2(load, to, register)),
            SiteKind::Store | SiteKind::Compared => {
                let (operand, target) = asm.operand_of(self.instruction);
                asm.emit_to(Instruction::with2(load, to, operand), target);
            }
            // Flags are a site only where they are live, so the probe has saved them. OF goes to
            // bit 11, its place in RFLAGS, and the byte from `lahf` gives the low eight bits.
            SiteKind::Flags => {
                emit!(asm, Movzx_r32_rm8, to, stack(SAVED_FLAGS));
                emit!(asm, Shl_rm32_imm8, to, 11);
                emit!(asm, Or_r8_rm8, low_byte(to), stack(SAVED_FLAGS + 1));
                emit!(asm, And_rm32_imm32, to, defined_flags(self.instruction));
            }
        }
    }
}

/// Returns the form and the first operand of a load of `width` bytes that fills all of `to`.
pub fn zero_extending_load(to: Register, width: u8) -> (Code, Register) {
    match width {
        1 => (Code::Movzx_r32_rm8, to.full_register32()),
        2 => (Code::Movzx_r32_rm16, to.full_register32()),
        4 => (Code::Mov_r32_rm32, to.full_register32()),
        _ => (Code::Mov_r64_rm64, to),
    }
}

/// Returns the status flags that an instruction defines, in their RFLAGS positions.
fn defined_flags(instruction: &Instruction) -> u32 {
    use RflagsBits as F;
    let defined = instruction.rflags_modified() & !instruction.rflags_undefined();
    let flags = [F::CF, F::PF, F::AF, F::ZF, F::SF, F::OF];
    let positions = flags.into_iter().zip([0, 2, 4, 6, 7, 11]);
    let set = positions.filter(|(flag, _)| defined & flag != 0);
    set.map(|(_, position)| 1 << position).sum()
}

/// Emits a probe that appends a site's id and its value to the stream.
pub fn value(asm: &mut Assembler, live: Registers, reader: SiteReader, id: u32) {
    asm.probe(live, reader.source_registers(), |asm, [value, cursor]| {
        reader.load(asm, value);
        append(asm, cursor, id, &[value]);
    });
}

/// Emits a probe that tracks a site's minimum and maximum. A new bound is rare, so it is stored out
/// of line.
pub fn extremes(
    asm: &mut Assembler,
    live: Registers,
    reader: SiteReader,
    reached: usize,
    extremes: usize,
) {
    let (min, max) = (RipTarget::Data(extremes), RipTarget::Data(extremes + 8));
    let update = |asm: &mut Assembler, value: Register| {
        let [check_max, done] = [asm.label(), asm.label()];
        for (bound, beyond, next) in [
            (min, ConditionCode::b, check_max),
            (max, ConditionCode::a, done),
        ] {
            let keep = asm.out_of_line(|asm| {
                emit!(asm, Mov_rm64_r64, rip_relative(), value => bound);
                set(asm, reached);
                asm.jump(next);
            });
            emit!(asm, Cmp_r64_rm64, value, rip_relative() => bound);
            asm.branch(beyond, keep);
            asm.bind(next);
        }
    };
    match reader.whole_register() {
        Some(value) => asm.probe(live, Registers::NONE, |asm, []| update(asm, value)),
        None => asm.probe(live, reader.source_registers(), |asm, [value]| {
            reader.load(asm, value);
            update(asm, value);
        }),
    }
}

fn low_byte(register: Register) -> Register {
    // iced puts ah, ch, dh and bh between bl and spl.
    let number = register.number() as u32;
    Register::AL + if number < 4 { number } else { number + 4 }
}
