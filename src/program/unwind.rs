//! Unwinds stack frames with the `.eh_frame` tables. The ptrace engine needs this, since it loads
//! no rcabench runtime into the program that could take a backtrace.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, EvaluationResult,
    FrameDescriptionEntry, LittleEndian, Location, Register, RegisterRule, UnwindContext,
    UnwindExpression, UnwindSection, Value,
};

use super::Elf;

type FrameSection<'a> = EhFrame<EndianSlice<'a, LittleEndian>>;
type Fde<'a> = FrameDescriptionEntry<EndianSlice<'a, LittleEndian>>;

/// One frame's general registers in DWARF's order, then its instruction pointer.
#[derive(Clone, Copy)]
pub struct FrameRegisters(pub [u64; 17]);

impl FrameRegisters {
    pub const SP: usize = 7;
    pub const PC: usize = 16;

    fn get(&self, register: Register) -> Option<u64> {
        self.0.get(usize::from(register.0)).copied()
    }
}

/// A copy of one module's `.eh_frame`, indexed by address.
pub struct UnwindTable {
    bytes: Vec<u8>,
    bases: BaseAddresses,
    /// The link-time address of the module's first page.
    pub first_page: u64,
    /// The start of each function and the offset of its entry, sorted.
    index: Vec<(u64, usize)>,
}

impl UnwindTable {
    pub fn new(elf: &Elf) -> Self {
        let size = (elf.eh_frame.end - elf.eh_frame.start) as usize;
        let bytes = elf.bytes_at(elf.eh_frame.start).get(..size);
        let bytes = bytes.unwrap_or_default().to_vec();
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

    fn entry(&self, address: u64) -> Option<(FrameSection<'_>, Fde<'_>)> {
        let section = EhFrame::new(&self.bytes, LittleEndian);
        let after = self.index.partition_point(|&(start, _)| start <= address);
        let offset = EhFrameOffset(self.index[..after].last()?.1);
        let entry = section.fde_from_offset(&self.bases, offset, EhFrame::cie_from_offset);
        let entry = entry.ok()?;
        entry.contains(address).then_some((section, entry))
    }

    /// Returns the ranges of the function around `address` in which the canonical frame address is
    /// a register plus an offset, each with that register and offset.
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

    /// Returns the caller of `frame`, given its link-time `address` and a way to `read` the stack.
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
            CfaRule::RegisterAndOffset { register, offset } => {
                frame.get(*register)?.wrapping_add_signed(*offset)
            }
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
                RegisterRule::Register(other) => frame.get(*other)?,
                RegisterRule::Expression(expression) => read(computed(expression)?)?,
                RegisterRule::ValExpression(expression) => computed(expression)?,
                _ => continue,
            };
        }
        (caller.0[FrameRegisters::PC] != 0).then_some(caller)
    }
}

/// Evaluates a DWARF expression, which signal frames and realigned frames use. For a register's
/// rule, `frame_address` is pushed on the evaluation stack first (DWARF 5, 6.4.2.3).
fn evaluate(
    section: &FrameSection,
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
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic(frame.get(register)?))
            }
            _ => return None,
        };
    }
    match evaluation.result().first()?.location {
        Location::Address { address } => Some(address),
        _ => None,
    }
}
