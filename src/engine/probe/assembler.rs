//! Emits position-independent x86-64 code, and saves the program's registers around a probe.

use iced_x86::{ConditionCode, Encoder, IcedError, Instruction, MemoryOperand, Register};

use super::layout::PAGE;
use crate::program::Registers;

/// Emits one instruction, given iced's name for its form and its operands. With `=> target`, its
/// [`rip_relative`] operand refers to that [`RipTarget`].
macro_rules! emit {
    ($asm:expr, $form:ident, $first:expr $(=> $target:expr)?) => {
        emit!(@ $asm, with1, $form, [$first] $($target)?)
    };
    ($asm:expr, $form:ident, $first:expr, $second:expr $(=> $target:expr)?) => {
        emit!(@ $asm, with2, $form, [$first, $second] $($target)?)
    };
    (@ $asm:expr, $with:ident, $form:ident, [$($operand:expr),*] $($target:expr)?) => {{
        let instruction = iced_x86::Instruction::$with(iced_x86::Code::$form, $($operand),*);
        $asm.emit_to(instruction, None::<RipTarget> $(.or($target.into()))?)
    }};
}

/// The number of bytes below the stack pointer in which a leaf function may keep data.
pub const RED_ZONE: i64 = 128;
/// The stack offset at which [`Assembler::probe`] saves the flags: OF, then the byte from `lahf`.
pub const SAVED_FLAGS: i64 = 8;

/// A position in the emitted code, which may be referred to before it is bound.
#[derive(Clone, Copy)]
pub struct CodeLabel(pub u32);

/// What a 32-bit displacement from rip refers to.
#[derive(Clone, Copy)]
pub enum RipTarget {
    Label(CodeLabel),
    /// A link-time address in the module.
    Module(u64),
    /// An offset in the probes' data, which is mapped just before the code.
    Data(usize),
    /// An offset in the code.
    Code(usize),
    /// The table for indirect jumps, which is mapped just after the code.
    Table,
}

impl From<CodeLabel> for RipTarget {
    fn from(label: CodeLabel) -> Self {
        Self::Label(label)
    }
}

/// An entry of the map by which a fault in the probed copy is traced to the original instruction.
/// The code from the offset `copy` up to the next entry stands for the module offset `original`.
#[derive(Clone, Copy)]
pub struct MapEntry {
    pub copy: u32,
    pub original: u32,
    /// The number of bytes by which a probe has lowered the stack pointer.
    pub lowered: u32,
}

/// A displacement that is filled in once the layout is known.
struct Fixup {
    at: u32,
    /// The distance from the displacement to the end of its instruction.
    to_end: u8,
    target: RipTarget,
}

#[derive(Default)]
struct CodeSection {
    bytes: Vec<u8>,
    fixups: Vec<Fixup>,
    map: Vec<MapEntry>,
}

/// One module's finished code.
pub struct AssembledCode {
    /// The code, padded to a whole number of pages.
    pub code: Vec<u8>,
    /// The offsets of the rel32 displacements that lead into the module. The runtime adds the
    /// distance from the copy to the module once it has mapped the copy.
    pub relocations: Vec<u32>,
    pub map: Vec<MapEntry>,
    /// The number of entries at the start of the map that are also sorted by original address.
    pub ordered: usize,
    labels: Vec<u32>,
}

impl AssembledCode {
    pub fn offset_of(&self, label: CodeLabel) -> u32 {
        self.labels[label.0 as usize]
    }
}

/// An assembler with two sections: the program's instructions in order, and out-of-line code.
pub struct Assembler {
    encoder: Encoder,
    sections: [CodeSection; 2],
    section_index: usize,
    /// The section and the offset of each label.
    labels: Vec<(u8, u32)>,
    module_start: u64,
    /// The offset in the module of the instruction that is being copied.
    original: u32,
    lowered: i64,
}

impl Assembler {
    /// Creates an assembler with `labels` unbound labels, numbered from 0, for the instructions.
    pub fn new(module_start: u64, labels: usize) -> Self {
        Self {
            encoder: Encoder::new(64),
            sections: Default::default(),
            section_index: 0,
            labels: vec![(0, 0); labels],
            module_start,
            original: 0,
            lowered: 0,
        }
    }

    fn section(&mut self) -> &mut CodeSection {
        &mut self.sections[self.section_index]
    }

    pub fn label(&mut self) -> CodeLabel {
        self.labels.push((0, 0));
        CodeLabel(self.labels.len() as u32 - 1)
    }

    pub fn bind(&mut self, label: CodeLabel) {
        self.labels[label.0 as usize] =
            (self.section_index as u8, self.section().bytes.len() as u32);
    }

    /// Maps the code that follows to the original instruction at this link-time address.
    pub fn stand_for(&mut self, address: u64) {
        self.original = (address - self.module_start) as u32;
        self.add_map_entry();
    }

    fn add_map_entry(&mut self) {
        let (original, lowered) = (self.original, self.lowered as u32);
        let section = self.section();
        section.map.push(MapEntry {
            copy: section.bytes.len() as u32,
            original,
            lowered,
        });
    }

    /// Emits `body` in the out-of-line section, and returns its label.
    pub fn out_of_line(&mut self, body: impl FnOnce(&mut Self)) -> CodeLabel {
        let label = self.label();
        // Nested out-of-line code lands in the middle of the outer code, which must jump over it.
        let over = (self.section_index == 1).then(|| self.label());
        over.into_iter().for_each(|over| self.jump(over));
        let before = std::mem::replace(&mut self.section_index, 1);
        self.bind(label);
        self.add_map_entry();
        body(self);
        self.section_index = before;
        over.into_iter().for_each(|over| self.bind(over));
        label
    }

    pub fn align(&mut self, boundary: usize) {
        let bytes = &mut self.section().bytes;
        // The padding is `int3`.
        bytes.resize(bytes.len().next_multiple_of(boundary), 0xcc);
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.section().bytes.extend_from_slice(bytes);
    }

    /// Emits an instruction whose bytes hold, at the offset `at`, a displacement to `target`.
    pub fn bytes_to(&mut self, bytes: &[u8], at: usize, target: RipTarget) {
        let section = self.section();
        let fixup = Fixup {
            at: (section.bytes.len() + at) as u32,
            to_end: (bytes.len() - at) as u8,
            target,
        };
        section.fixups.push(fixup);
        self.bytes(bytes);
    }

    pub fn jump(&mut self, target: impl Into<RipTarget>) {
        self.bytes_to(&[0xe9, 0, 0, 0, 0], 1, target.into()); // jmp rel32
    }

    pub fn call(&mut self, target: RipTarget) {
        self.bytes_to(&[0xe8, 0, 0, 0, 0], 1, target); // call rel32
    }

    pub fn branch(&mut self, condition: ConditionCode, target: impl Into<RipTarget>) {
        // iced numbers the conditions as the processor does, but from 1.
        let opcode = 0x80 + condition as u8 - 1;
        self.bytes_to(&[0x0f, opcode, 0, 0, 0, 0], 2, target.into()); // jcc rel32
    }

    pub fn emit(&mut self, instruction: Result<Instruction, IcedError>) {
        self.emit_to(instruction, None);
    }

    /// Emits an instruction whose [`rip_relative`] operand, if it has one, refers to `target`.
    pub fn emit_to(
        &mut self,
        instruction: Result<Instruction, IcedError>,
        target: impl Into<Option<RipTarget>>,
    ) {
        let encoded = instruction.and_then(|instruction| self.encoder.encode(&instruction, 0));
        encoded.expect("probes are built from valid operands");
        let mut bytes = self.encoder.take_buffer();
        match target.into() {
            Some(target) => {
                let at = self.encoder.get_constant_offsets().displacement_offset();
                self.bytes_to(&bytes, at, target);
            }
            None => self.bytes(&bytes),
        }
        bytes.clear();
        self.encoder.set_buffer(bytes);
    }

    /// Returns the memory operand of one of the program's instructions, adjusted for a probe.
    pub fn operand_of(&self, instruction: &Instruction) -> (MemoryOperand, Option<RipTarget>) {
        let mut operand = rip_relative();
        operand.segment_prefix = instruction.segment_prefix();
        if instruction.is_ip_rel_memory_operand() {
            let address = instruction.ip_rel_memory_address();
            return (operand, Some(RipTarget::Module(address)));
        }
        operand.base = instruction.memory_base();
        operand.index = instruction.memory_index();
        operand.scale = instruction.memory_index_scale();
        operand.displacement = instruction.memory_displacement64() as i64;
        operand.displ_size = instruction.memory_displ_size().max(1);
        if operand.base == Register::RSP {
            operand.displacement = i64::from((operand.displacement + self.lowered) as i32);
        }
        (operand, None)
    }

    /// Moves the stack pointer down, or up for a negative distance, leaving the flags alone.
    pub fn lower_stack(&mut self, distance: i64) {
        emit!(self, Lea_r64_m, Register::RSP, stack(-distance));
        self.note_lowered(distance);
    }

    /// Returns how far the stack pointer is below the program's.
    pub fn lowered(&self) -> i64 {
        self.lowered
    }

    /// Records in the map that the last instruction lowered the stack pointer by `distance`.
    pub fn note_lowered(&mut self, distance: i64) {
        self.lowered += distance;
        self.add_map_entry();
    }

    /// Emits `body`, which may overwrite the flags and the `N` scratch registers that it is given.
    /// No scratch register is in `keep`. Whatever is `live` is saved and restored around the body.
    pub fn probe<const N: usize>(
        &mut self,
        live: Registers,
        keep: Registers,
        body: impl FnOnce(&mut Self, [Register; N]),
    ) {
        let reserved = keep | Registers::STACK_POINTER | Registers::containing(Register::RBP);
        let allowed = Registers::GENERAL - reserved;
        // Dead registers come first, since they need no saving.
        let (dead, in_use) = ((allowed - live).general(), (allowed & live).general());
        let mut choices = dead.rev().chain(in_use.rev());
        let scratch: [Register; N] =
            std::array::from_fn(|_| choices.next().expect("14 to choose from"));
        let saved = || {
            let slots = (2..).map(|slot| stack(8 * slot)).zip(scratch);
            slots.filter(|&(_, register)| live.intersects(Registers::containing(register)))
        };
        let flags = live.intersects(Registers::FLAGS);
        if !flags && saved().next().is_none() {
            return body(self, scratch);
        }
        // Below the red zone go slots for rax, for the flags, and for each scratch register.
        let frame = RED_ZONE + 8 * (2 + N as i64);
        self.lower_stack(frame);
        saved().for_each(|(slot, register)| self.store(slot, register));
        if flags {
            self.with_rax(|asm| {
                asm.bytes(&[0x0f, 0x90, 0xc0, 0x9f]); // seto al; lahf
                asm.store(stack(SAVED_FLAGS), Register::RAX);
            });
        }
        body(self, scratch);
        if flags {
            self.with_rax(|asm| {
                asm.load(Register::RAX, stack(SAVED_FLAGS));
                asm.bytes(&[0x04, 0x7f, 0x9e]); // add al, 127, which overflows if al is 1; sahf
            });
        }
        saved().for_each(|(slot, register)| self.load(register, slot));
        self.lower_stack(-frame);
    }

    fn with_rax(&mut self, body: impl FnOnce(&mut Self)) {
        self.store(stack(0), Register::RAX);
        body(self);
        self.load(Register::RAX, stack(0));
    }

    pub fn load(&mut self, register: Register, from: MemoryOperand) {
        emit!(self, Mov_r64_rm64, register, from);
    }

    pub fn store(&mut self, to: MemoryOperand, register: Register) {
        emit!(self, Mov_rm64_r64, to, register);
    }

    /// Joins the sections and fills in the displacements, given the size of the probes' data.
    pub fn finish(self, data_size: usize) -> AssembledCode {
        let [main, out_of_line] = self.sections;
        let starts = [0, main.bytes.len() as u32];
        let labels = self.labels.iter();
        let labels = Vec::from_iter(labels.map(|&(section, at)| starts[section as usize] + at));
        let (mut code, mut map) = (main.bytes, main.map);
        let ordered = map.len();
        code.extend(out_of_line.bytes);
        code.resize(code.len().next_multiple_of(PAGE), 0xcc);
        map.extend(out_of_line.map.iter().map(|&entry| MapEntry {
            copy: entry.copy + starts[1],
            ..entry
        }));
        let mut relocations = Vec::new();
        for (fixups, start) in [main.fixups, out_of_line.fixups].into_iter().zip(starts) {
            for Fixup { at, to_end, target } in fixups {
                let at = start + at;
                let offset = match target {
                    RipTarget::Label(label) => labels[label.0 as usize],
                    RipTarget::Data(offset) => (offset as u32).wrapping_sub(data_size as u32),
                    RipTarget::Code(offset) => offset as u32,
                    RipTarget::Table => code.len() as u32,
                    RipTarget::Module(address) => {
                        relocations.push(at);
                        address.wrapping_sub(self.module_start) as u32
                    }
                };
                let displacement = offset.wrapping_sub(at + u32::from(to_end));
                code[at as usize..][..4].copy_from_slice(&displacement.to_le_bytes());
            }
        }
        AssembledCode {
            code,
            relocations,
            map,
            ordered,
            labels,
        }
    }
}

/// Returns an operand relative to rip, whose displacement [`Assembler::emit_to`] fills in.
pub fn rip_relative() -> MemoryOperand {
    MemoryOperand::with_base_displ(Register::RIP, 0)
}

pub fn stack(offset: i64) -> MemoryOperand {
    MemoryOperand::with_base_displ(Register::RSP, offset)
}
