//! A module's functions, decoded into one list of instructions with the edges between them.

use std::ops::Range;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use rayon::prelude::*;

use super::elf::{Elf, Symbol};
use super::registers::Registers;

/// Where an instruction sends control.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// A jump on the flags.
    Branch,
    /// `loop` and `jrcxz`, which have only a short form.
    Loop,
    Jump,
    IndirectJump,
    Call,
    Return,
    /// `ud2` and the like.
    Trap,
}

/// What we keep of an instruction. The rest is decoded again when needed.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub address: u64,
    pub length: u8,
    pub flow: Flow,
    /// Where its bytes hold a displacement from rip; 0 if they do not.
    pub displacement_at: u8,
    /// Whether the next in the list can run right after it.
    pub falls_through: bool,
    /// The start of a function that can be called.
    pub is_entry: bool,
    /// A likely target of an indirect jump.
    pub is_case: bool,
    /// Padding, or the sanitizer's: copied, but neither probed nor ranked.
    pub ignored: bool,
    /// Whether it does nothing but compute registers, from registers or the stack.
    pub pure: bool,
    /// The index of a direct jump's or call's target, if that is in the list.
    pub target: Option<u32>,
    pub reads: Registers,
    pub writes: Registers,
    /// The writes that leave nothing of the old value.
    pub kills: Registers,
}

pub struct Function {
    pub steps: Range<usize>,
    /// A `.cold` part: jumped into, never called.
    pub is_cold: bool,
    /// Whether it has an indirect jump.
    pub dispatches: bool,
    /// Where its indirect jumps are likely to go.
    pub cases: Vec<u32>,
}

/// Sorted by address.
#[derive(Default)]
pub struct Code {
    pub steps: Vec<Step>,
    pub functions: Vec<Function>,
}

impl Code {
    /// Decodes `symbols`, which are sorted. One that overlaps another or holds data is left out,
    /// and so runs without probes.
    pub fn decode<'a>(elf: &Elf, symbols: impl Iterator<Item = &'a Symbol>) -> Self {
        let mut end = 0;
        let apart = |symbol: &&Symbol| {
            let fits = symbol.range.start >= end;
            end = if fits { symbol.range.end } else { end };
            fits
        };
        let symbols: Vec<&Symbol> = symbols.filter(apart).collect();
        // A batch at a time, or a large program's instructions would all be in memory twice.
        const BATCH: usize = 2048;
        let decoded = symbols.chunks(BATCH).flat_map(|batch| {
            let decode = |symbol: &&Symbol| decode_function(elf, &symbol.range);
            batch.par_iter().map(decode).collect::<Vec<_>>()
        });
        let mut code = Self::default();
        for (symbol, steps) in symbols.iter().zip(decoded) {
            let Some(mut steps) = steps else { continue };
            let is_cold = symbol.name.split('.').skip(1).any(|part| part == "cold");
            steps[0].is_entry = !is_cold;
            code.functions.push(Function {
                steps: code.steps.len()..code.steps.len() + steps.len(),
                is_cold,
                dispatches: steps.iter().any(|step| step.flow == Flow::IndirectJump),
                cases: Vec::new(),
            });
            code.steps.append(&mut steps);
        }
        code.link(elf);
        code
    }

    /// Fills in the targets of direct jumps and calls, then those of indirect jumps.
    fn link(&mut self, elf: &Elf) {
        let target = |step: &Step| {
            matches!(
                step.flow,
                Flow::Branch | Flow::Loop | Flow::Jump | Flow::Call
            )
            .then(|| self.index_of(instruction_at(elf, step.address).near_branch_target()))?
            .map(|index| index as u32)
        };
        let targets: Vec<Option<u32>> = self.steps.par_iter().map(target).collect();
        for (step, target) in self.steps.iter_mut().zip(targets) {
            step.target = target;
        }
        for function in 0..self.functions.len() {
            if self.functions[function].dispatches {
                let cases = self.find_cases(elf, &self.functions[function]);
                cases
                    .iter()
                    .for_each(|&case| self.steps[case as usize].is_case = true);
                self.functions[function].cases = cases;
            }
        }
    }

    /// Reads every constant address in the function as a label, a table of labels and a table of
    /// offsets, for as long as the entries land on its instructions.
    fn find_cases(&self, elf: &Elf, function: &Function) -> Vec<u32> {
        let own = |address: u64| {
            let index = self
                .index_of(address)
                .filter(|&index| !self.steps[index].is_entry)?;
            (function.steps.contains(&index) || self.function_of(index).is_cold)
                .then_some(index as u32)
        };
        let mut constants: Vec<u64> = self.steps[function.steps.clone()]
            .iter()
            .filter_map(|step| constant_address(&instruction_at(elf, step.address)))
            .filter(|address| elf.span.contains(address))
            .collect();
        constants.sort_unstable();
        constants.dedup();
        let last = &self.steps[function.steps.end - 1];
        let (mut cases, end) = (Vec::new(), last.address + u64::from(last.length));
        for (n, &table) in constants.iter().enumerate() {
            // Offsets read on into the next table would be taken from the wrong base.
            let room = constants
                .get(n + 1)
                .map_or(usize::MAX, |next| (next - table) as usize);
            let offsets = elf.bytes_at(table).as_chunks().0.iter().take(room / 4);
            let from_table = |offset: &[u8; 4]| i64::from(i32::from_le_bytes(*offset));
            let offsets = offsets.map(|offset| table.wrapping_add_signed(from_table(offset)));
            let pointers = (table..).step_by(8).map_while(|at| elf.pointer_at(at));
            // Cases that cannot occur may point just past the function.
            cases.extend(offsets.filter(|&address| address != end).map_while(own));
            cases.extend(pointers.filter(|&address| address != end).map_while(own));
            cases.extend(own(table));
        }
        cases.sort_unstable();
        cases.dedup();
        cases
    }

    pub fn index_of(&self, address: u64) -> Option<usize> {
        self.steps
            .binary_search_by_key(&address, |step| step.address)
            .ok()
    }

    /// The instruction of which `address` is any byte.
    pub fn index_around(&self, address: u64) -> Option<usize> {
        let index = self
            .steps
            .partition_point(|step| step.address <= address)
            .checked_sub(1)?;
        (address - self.steps[index].address < self.steps[index].length.into()).then_some(index)
    }

    pub fn function_of(&self, index: usize) -> &Function {
        &self.functions[self
            .functions
            .partition_point(|function| function.steps.end <= index)]
    }

    /// A jump's target, unless it is a call in tail position.
    pub fn jump_target(&self, index: usize) -> Option<usize> {
        let step = &self.steps[index];
        let target = step.target.filter(|_| step.flow != Flow::Call)? as usize;
        (!self.steps[target].is_entry).then_some(target)
    }

    /// What can run next in the same frame.
    pub fn successors(&self, index: usize) -> impl Iterator<Item = usize> {
        let step = &self.steps[index];
        let cases = match step.flow {
            Flow::IndirectJump => &self.function_of(index).cases[..],
            _ => &[],
        };
        let next = step.falls_through.then_some(index + 1);
        next.into_iter()
            .chain(self.jump_target(index))
            .chain(cases.iter().map(|&c| c as usize))
    }

    /// How many ways lead to each instruction, a call counting as one.
    pub fn count_predecessors(&self) -> Vec<u8> {
        let mut counts: Vec<u8> = self.steps.iter().map(|step| step.is_entry.into()).collect();
        for next in (0..self.steps.len()).flat_map(|index| self.successors(index)) {
            counts[next] = counts[next].saturating_add(1);
        }
        counts
    }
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

fn decode_function(elf: &Elf, range: &Range<u64>) -> Option<Vec<Step>> {
    let bytes = elf
        .bytes_at(range.start)
        .get(..usize::try_from(range.end - range.start).ok()?)?;
    let mut decoder = Decoder::with_ip(64, bytes, range.start, DecoderOptions::NONE);
    let mut factory = InstructionInfoFactory::new();
    let mut steps = Vec::new();
    while decoder.can_decode() {
        let instruction = decoder.decode();
        let mut step = describe(&instruction, &mut factory)?;
        if instruction.is_ip_rel_memory_operand() {
            let offsets = decoder.get_constant_offsets(&instruction);
            step.displacement_at = offsets.displacement_offset() as u8;
        }
        steps.push(step);
    }
    steps.last_mut()?.falls_through = false;
    Some(steps)
}

/// `None` for what cannot be moved elsewhere.
fn describe(instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Option<Step> {
    let flow = match instruction.flow_control() {
        _ if instruction.is_invalid() || instruction.memory_base() == Register::EIP => return None,
        FlowControl::XbeginXabortXend => return None,
        FlowControl::ConditionalBranch if instruction.is_jcc_short_or_near() => Flow::Branch,
        FlowControl::ConditionalBranch => Flow::Loop,
        FlowControl::UnconditionalBranch => Flow::Jump,
        FlowControl::IndirectBranch if instruction.is_jmp_near_indirect() => Flow::IndirectJump,
        FlowControl::IndirectBranch => return None,
        FlowControl::Call | FlowControl::IndirectCall => Flow::Call,
        FlowControl::Return => Flow::Return,
        FlowControl::Exception => Flow::Trap,
        FlowControl::Next | FlowControl::Interrupt => Flow::Next,
    };
    let info = factory.info(instruction);
    let mut reads = Registers::flags(instruction.rflags_read());
    let mut writes = Registers::flags(instruction.rflags_modified());
    // A shift by cl, or a repeated comparison, leaves the flags alone when the count is zero.
    let by_count = instruction.is_string_instruction()
        || instruction.op_count() > 1
            && instruction.op_register(instruction.op_count() - 1) == Register::CL
            && !matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test);
    let mut kills = if by_count { Registers::NONE } else { writes };
    if instruction.mnemonic() == Mnemonic::Syscall {
        reads |= Registers::of(Register::R10);
    }
    let mut pure = flow == Flow::Next;
    for used in info.used_registers() {
        let register = Registers::of(used.register());
        if !matches!(used.access(), OpAccess::Write | OpAccess::CondWrite) {
            reads |= register;
        }
        if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
            writes |= register;
            pure &= used.register().is_gpr();
        }
        if used.access() == OpAccess::Write && used.register().size() >= 4 {
            kills |= register;
        }
    }
    pure &= writes != Registers::NONE
        && info.used_memory().iter().all(|memory| {
            memory.access() == OpAccess::Read
                && matches!(memory.base(), Register::RBP | Register::RSP)
                && memory.index() == Register::None
        });
    Some(Step {
        address: instruction.ip(),
        length: instruction.len() as u8,
        flow,
        displacement_at: 0,
        falls_through: matches!(flow, Flow::Next | Flow::Branch | Flow::Loop | Flow::Call),
        is_entry: false,
        is_case: false,
        ignored: false,
        pure,
        target: None,
        reads,
        writes,
        kills,
    })
}
