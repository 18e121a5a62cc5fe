//! Finding a frame's caller from the `.eh_frame` tables, for a process that has no runtime of ours.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, EvaluationResult,
    FrameDescriptionEntry, LittleEndian, Location, Register, RegisterRule, UnwindContext,
    UnwindExpression, UnwindSection, Value,
};

use super::Elf;

type Section<'a> = EhFrame<EndianSlice<'a, LittleEndian>>;
type Entry<'a> = FrameDescriptionEntry<EndianSlice<'a, LittleEndian>>;

/// The general registers in DWARF's order, then the instruction pointer.
#[derive(Clone, Copy)]
pub struct FrameRegisters(pub [u64; 17]);

impl FrameRegisters {
    pub const SP: usize = 7;
    pub const PC: usize = 16;
}

pub struct UnwindTable {
    bytes: Vec<u8>,
    bases: BaseAddresses,
    /// The link-time address of the module's first page.
    pub first_page: u64,
    /// Each function's start and the offset of its entry, sorted.
    index: Vec<(u64, usize)>,
}

impl UnwindTable {
    pub fn new(elf: &Elf) -> Self {
        let size = (elf.eh_frame.end - elf.eh_frame.start) as usize;
        let bytes = elf
            .bytes_at(elf.eh_frame.start)
            .get(..size)
            .unwrap_or_default()
            .to_vec();
        let bases = BaseAddresses::default().set_eh_frame(elf.eh_frame.start);
        let section = EhFrame::new(&bytes, LittleEndian);
        let mut index = Vec::new();
        let mut entries = section.entries(&bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(entry) = entry
                && let Ok(entry) = entry.parse(EhFrame::cie_from_offset)
            {
                index.push((entry.initial_address(), entry.offset()));
            }
        }
        index.sort_unstable();
        Self {
            first_page: elf.span.start & !0xfff,
            bytes,
            bases,
            index,
        }
    }

    fn entry(&self, address: u64) -> Option<(Section<'_>, Entry<'_>)> {
        let section = EhFrame::new(&self.bytes, LittleEndian);
        let found = self
            .index
            .partition_point(|&(start, _)| start <= address)
            .checked_sub(1)?;
        let offset = EhFrameOffset(self.index[found].1);
        let entry = section
            .fde_from_offset(&self.bases, offset, EhFrame::cie_from_offset)
            .ok()?;
        entry.contains(address).then_some((section, entry))
    }

    /// In the function around `address`, each stretch of code in which the canonical frame address
    /// is a register plus an offset.
    pub fn frame_address_rules(&self, address: u64) -> Option<Vec<(Range<u64>, Register, i64)>> {
        let (section, entry) = self.entry(address)?;
        let mut context = UnwindContext::new();
        let mut rows = entry.rows(&section, &self.bases, &mut context).ok()?;
        let mut rules = Vec::new();
        while let Some(row) = rows.next_row().ok()? {
            if let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() {
                rules.push((row.start_address()..row.end_address(), register, offset));
            }
        }
        Some(rules)
    }

    /// The caller of `frame`, which is at the link-time `address`. `read` gives a word of memory.
    pub fn caller(
        &self,
        address: u64,
        frame: &FrameRegisters,
        read: &impl Fn(u64) -> Option<u64>,
    ) -> Option<FrameRegisters> {
        let (section, entry) = self.entry(address)?;
        let mut context = UnwindContext::new();
        let row = entry
            .unwind_info_for_address(&section, &self.bases, &mut context, address)
            .ok()?;
        let base = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => frame
                .0
                .get(usize::from(register.0))?
                .wrapping_add_signed(*offset),
            CfaRule::Expression(expression) => evaluate(&section, expression, None, frame, read)?,
        };
        let mut caller = *frame;
        (caller.0[FrameRegisters::SP], caller.0[FrameRegisters::PC]) = (base, 0);
        for (register, rule) in row.registers() {
            let Some(value) = caller.0.get_mut(usize::from(register.0)) else {
                continue;
            };
            let computed = |expression| evaluate(&section, expression, Some(base), frame, read);
            *value = match rule {
                RegisterRule::Offset(offset) => read(base.wrapping_add_signed(*offset))?,
                RegisterRule::ValOffset(offset) => base.wrapping_add_signed(*offset),
                RegisterRule::Register(other) => *frame.0.get(usize::from(other.0))?,
                RegisterRule::Expression(expression) => read(computed(expression)?)?,
                RegisterRule::ValExpression(expression) => computed(expression)?,
                _ => continue,
            };
        }
        (caller.0[FrameRegisters::PC] != 0).then_some(caller)
    }
}

/// Frames that realign the stack, and signal frames, are described by small programs. One for a
/// register starts with the canonical frame address on its stack (DWARF 5, 6.4.2.3).
fn evaluate(
    section: &Section,
    expression: &UnwindExpression<usize>,
    frame_address: Option<u64>,
    frame: &FrameRegisters,
    read: &impl Fn(u64) -> Option<u64>,
) -> Option<u64> {
    let encoding = gimli::Encoding {
        address_size: 8,
        format: gimli::Format::Dwarf32,
        version: 4,
    };
    let mut evaluation = expression.get(section).ok()?.evaluation(encoding);
    evaluation.set_max_iterations(64);
    if let Some(address) = frame_address {
        evaluation.set_initial_value(address);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresMemory { address, .. } => {
                evaluation.resume_with_memory(Value::Generic(read(address)?))
            }
            EvaluationResult::RequiresRegister { register, .. } => evaluation
                .resume_with_register(Value::Generic(*frame.0.get(usize::from(register.0))?)),
            _ => return None,
        };
    }
    match evaluation.result().first()?.location {
        Location::Address { address } => Some(address),
        _ => None,
    }
}
