//! The probes themselves: short sequences that record one thing each.
//!
//! Each takes what is `live` where it stands, and leaves all of that as it was.

use iced_x86::{Code, ConditionCode, Instruction, MemoryOperand, Register, RflagsBits};

use super::assembler::{Assembler, RED_ZONE, RipTarget, SAVED_FLAGS, rip_relative, stack};
use super::hooks::Hook;
use super::layout::{CURSOR, LIMIT, PATH_HASH_OFFSET};
use crate::program::{InstructionSummary, Registers, Site, SiteKind};

const PATH_FACTOR: i32 = 0x5bd1_e995;

fn path_term(counter: u32) -> i32 {
    (counter + 1).wrapping_mul(0x9e37_79b1).rotate_left(15) as i32
}

/// The hash of a path after one more edge, as the probes compute it. The empty path has 0.
pub fn extend_path_hash(hash: u64, counter: u32) -> u64 {
    hash.wrapping_mul(PATH_FACTOR as u64)
        .wrapping_add(path_term(counter) as u64)
}

pub fn count(code: &mut Assembler, live: Registers, offset: usize) {
    let counter = RipTarget::Data(offset);
    if !live.intersects(Registers::FLAGS) {
        return code.emit_to(Instruction::with1(Code::Inc_rm8, rip_relative()), counter);
    }
    // `lea` adds without touching the flags, which is cheaper than saving them.
    code.probe(live - Registers::FLAGS, Registers::NONE, |code, [sum]| {
        code.emit_to(
            Instruction::with2(Code::Movzx_r32_rm8, sum.full_register32(), rip_relative()),
            counter,
        );
        code.emit(Instruction::with2(
            Code::Lea_r64_m,
            sum,
            MemoryOperand::with_base_displ(sum, 1),
        ));
        code.emit_to(
            Instruction::with2(Code::Mov_rm8_r8, rip_relative(), low_byte(sum)),
            counter,
        );
    });
}

pub fn set(code: &mut Assembler, offset: usize) {
    code.emit_to(
        Instruction::with2(Code::Mov_rm8_imm8, rip_relative(), 1),
        RipTarget::Data(offset),
    );
}

pub fn hash(code: &mut Assembler, live: Registers, counter: u32) {
    code.probe(live, Registers::NONE, |code, [hash]| {
        code.emit_to(
            Instruction::with3(Code::Imul_r64_rm64_imm32, hash, rip_relative(), PATH_FACTOR),
            RipTarget::Data(PATH_HASH_OFFSET),
        );
        code.emit(Instruction::with2(
            Code::Add_rm64_imm32,
            hash,
            path_term(counter),
        ));
        code.emit_to(
            Instruction::with2(Code::Mov_rm64_r64, rip_relative(), hash),
            RipTarget::Data(PATH_HASH_OFFSET),
        );
    });
}

/// Appends one word to the stream.
pub fn word(code: &mut Assembler, live: Registers, word: u32) {
    code.probe(live, Registers::NONE, |code, [cursor]| {
        append(code, cursor, word, &[])
    });
}

/// Appends a word, then two for each register, and has the stream emptied if it is full.
pub fn append(code: &mut Assembler, cursor: Register, word: u32, values: &[Register]) {
    let at = |offset: i64| MemoryOperand::with_base_displ(cursor, offset);
    code.emit_to(
        Instruction::with2(Code::Mov_r64_rm64, cursor, rip_relative()),
        RipTarget::Data(CURSOR),
    );
    code.emit(Instruction::with2(Code::Mov_rm32_imm32, at(0), word));
    let mut size = 4;
    for &value in values {
        code.store(at(size), value);
        size += 8;
    }
    code.emit(Instruction::with2(Code::Lea_r64_m, cursor, at(size)));
    code.emit_to(
        Instruction::with2(Code::Mov_rm64_r64, rip_relative(), cursor),
        RipTarget::Data(CURSOR),
    );
    code.emit_to(
        Instruction::with2(Code::Cmp_r64_rm64, cursor, rip_relative()),
        RipTarget::Data(LIMIT),
    );
    let back = code.label();
    let full = code.out_of_line(|code| {
        code.lower_stack(RED_ZONE);
        Hook::Flush.call(code);
        code.lower_stack(-RED_ZONE);
        code.jump(RipTarget::Label(back));
    });
    code.branch(ConditionCode::ae, RipTarget::Label(full));
    code.bind(back);
}

/// The instruction that a value probe follows.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub site: &'a Site,
    pub step: &'a InstructionSummary,
    pub instruction: &'a Instruction,
}

impl Source<'_> {
    /// The register that holds the value already zero-extended, if there is one.
    fn at_hand(&self) -> Option<Register> {
        let SiteKind::Register(register) = self.site.kind else {
            return None;
        };
        let whole = register.size() == 8
            || register.size() == 4 && self.step.kills.intersects(Registers::containing(register));
        whole.then(|| register.full_register())
    }

    fn needs(&self) -> Registers {
        match self.site.kind {
            SiteKind::Register(register) => Registers::containing(register),
            SiteKind::Flags => Registers::NONE,
            SiteKind::Store | SiteKind::Compared => {
                Registers::containing(self.instruction.memory_base())
                    | Registers::containing(self.instruction.memory_index())
            }
        }
    }

    fn load(&self, code: &mut Assembler, to: Register) {
        let (load, to) = match self.site.width {
            1 => (Code::Movzx_r32_rm8, to.full_register32()),
            2 => (Code::Movzx_r32_rm16, to.full_register32()),
            4 => (Code::Mov_r32_rm32, to.full_register32()),
            _ => (Code::Mov_r64_rm64, to),
        };
        match self.site.kind {
            SiteKind::Register(register) => code.emit(Instruction::with2(load, to, register)),
            SiteKind::Store | SiteKind::Compared => {
                let (operand, target) = code.operand_of(self.instruction);
                code.emit_to(Instruction::with2(load, to, operand), target);
            }
            // Flags are a site only where they are live, so the probe has saved them.
            SiteKind::Flags => {
                code.emit(Instruction::with2(
                    Code::Movzx_r32_rm8,
                    to,
                    stack(SAVED_FLAGS),
                ));
                code.emit(Instruction::with2(Code::Shl_rm32_imm8, to, 11));
                code.emit(Instruction::with2(
                    Code::Or_r8_rm8,
                    low_byte(to),
                    stack(SAVED_FLAGS + 1),
                ));
                code.emit(Instruction::with2(
                    Code::And_rm32_imm32,
                    to,
                    defined_flags(self.instruction),
                ));
            }
        }
    }
}

/// The status flags that an instruction gives a defined value, in their RFLAGS positions.
pub fn defined_flags(instruction: &Instruction) -> u32 {
    use RflagsBits as F;
    let defined = instruction.rflags_modified() & !instruction.rflags_undefined();
    let positions = [
        (F::CF, 0),
        (F::PF, 2),
        (F::AF, 4),
        (F::ZF, 6),
        (F::SF, 7),
        (F::OF, 11),
    ];
    positions
        .iter()
        .filter(|(flag, _)| defined & flag != 0)
        .map(|(_, bit)| 1 << bit)
        .sum()
}

/// Appends a site's id and its value to the stream.
pub fn value(code: &mut Assembler, live: Registers, source: Source, id: u32) {
    code.probe(live, source.needs(), |code, [value, cursor]| {
        source.load(code, value);
        append(code, cursor, id, &[value]);
    });
}

/// Keeps a site's least and greatest value. Comparing is inline; storing is rare, and aside.
pub fn extremes(
    code: &mut Assembler,
    live: Registers,
    source: Source,
    reached: usize,
    extremes: usize,
) {
    let (least, greatest) = (RipTarget::Data(extremes), RipTarget::Data(extremes + 8));
    let update = |code: &mut Assembler, value: Register| {
        let compare = || Instruction::with2(Code::Cmp_r64_rm64, value, rip_relative());
        let [check_greatest, done] = [code.label(), code.label()];
        for (bound, beyond, next) in [
            (least, ConditionCode::b, check_greatest),
            (greatest, ConditionCode::a, done),
        ] {
            let keep = code.out_of_line(|code| {
                code.emit_to(
                    Instruction::with2(Code::Mov_rm64_r64, rip_relative(), value),
                    bound,
                );
                set(code, reached);
                code.jump(RipTarget::Label(next));
            });
            code.emit_to(compare(), bound);
            code.branch(beyond, RipTarget::Label(keep));
            code.bind(next);
        }
    };
    match source.at_hand() {
        Some(value) => code.probe(live, Registers::NONE, |code, []| update(code, value)),
        None => code.probe(live, source.needs(), |code, [value]| {
            source.load(code, value);
            update(code, value);
        }),
    }
}

fn low_byte(register: Register) -> Register {
    // iced puts ah, ch, dh and bh between bl and spl.
    let number = register.number() as u32;
    Register::AL + if number < 4 { number } else { number + 4 }
}
