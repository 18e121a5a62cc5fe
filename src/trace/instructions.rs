//! What each instruction reads and writes, as the dependence graph sees it. This is worked out once
//! for an instruction, however often it runs.

use std::collections::HashMap;

use iced_x86::{InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use super::graph::{Link, Node};
use crate::engine::probe::{Operation, Recorded};
use crate::failure::Crash;
use crate::program::{Address, Flow, Program, Registers, SourceLine};

/// Registers are tracked in slots: the general ones by number, 32 vector ones, and the flags.
pub const SLOTS: usize = 49;
pub const FLAGS_SLOT_SET: SlotSet = 1 << 48;

/// A bit for each slot.
pub type SlotSet = u64;

pub fn slot(register: Register) -> Option<usize> {
    match register {
        // The stack pointer only ever locates the frame, so nothing depends on it.
        Register::RSP | Register::ESP => None,
        _ if register.is_gpr() => Some(register.full_register().number()),
        _ if register.is_vector_register() => Some(16 + register.number()),
        _ => None,
    }
}

pub fn slot_set(register: Register) -> SlotSet {
    slot(register).map_or(0, |slot| 1 << slot)
}

fn only_if(condition: bool, set: SlotSet) -> SlotSet {
    if condition { set } else { 0 }
}

pub fn slots(mut set: SlotSet) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let slot = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(slot)
    })
}

/// The few facts about an instruction that slicing looks up for every node.
#[derive(Clone, Copy, Default)]
pub struct InstructionClass {
    /// A number that is equal for the instructions of one source line.
    pub line: u32,
    pub is_branch: bool,
    pub is_call: bool,
    /// Whether it reads memory outside its own stack frame.
    pub fetches: bool,
    /// Whether it writes memory outside its own stack frame.
    pub stores: bool,
}

#[derive(Clone, Copy)]
pub struct InstructionFacts {
    pub address: Address,
    /// The start of the instruction's function.
    pub function: Address,
    pub class: InstructionClass,
    /// The registers from which it makes its result.
    pub operands: SlotSet,
    /// The registers from which it makes the address of its memory operand.
    pub addressing: SlotSet,
    pub writes: SlotSet,
    /// How its result depends on its operands.
    pub link: Link,
    /// Whether it only saves or restores a register or spills an argument. The source has no such
    /// step, so later nodes depend directly on the node that made the value.
    pub is_transparent: bool,
    /// Whether it only makes room on the stack, takes the frame's address or the like.
    pub only_locates_frame: bool,
    /// For a branch, the address of its immediate post-dominator.
    pub post_dominator: Option<u64>,
    /// For a branch, the registers that the code up to its post-dominator may write.
    pub written_before_join: SlotSet,
    /// The C library's function that it last called through a pointer, if it called one.
    pub called_by_pointer: Option<&'static str>,
    /// Whether it belongs to a function's opening line.
    pub in_prologue: bool,
    /// The node from which on it has run. There is none if it follows the fault in its block.
    pub first_run: Option<Node>,
}

/// The facts about every operation that a run has reached.
pub struct InstructionTable<'a> {
    pub program: &'a Program,
    /// The run's crash, which decides the line of a merged or inlined instruction.
    crash: Crash,
    /// The index is the operation's id.
    pub all: Vec<InstructionFacts>,
    line_ids: HashMap<Option<SourceLine>, u32>,
    /// The post-dominators of the branches in each function, by the function's start.
    post_dominators: HashMap<Address, HashMap<usize, usize>>,
    factory: InstructionInfoFactory,
}

impl<'a> InstructionTable<'a> {
    pub fn new(program: &'a Program, crash: Crash) -> Self {
        Self {
            program,
            crash,
            all: Vec::new(),
            line_ids: HashMap::new(),
            post_dominators: HashMap::new(),
            factory: InstructionInfoFactory::new(),
        }
    }

    /// Adds the operations of a block that is entered for the first time.
    pub fn add_block(&mut self, block: &[Operation]) {
        let Some((module, index)) = self.program.locate(block[0].address) else {
            return;
        };
        let entry = module.code.function_of(index).indices.start;
        let (function, first) = (module.address_of(entry), module.instruction(entry));
        // An optimised function that needs no frame starts with its first statement.
        let has_prologue = match first.mnemonic() {
            Mnemonic::Push | Mnemonic::Endbr64 => true,
            Mnemonic::Sub => first.op0_register() == Register::RSP,
            _ => false,
        };
        let opening_line = has_prologue.then(|| self.line_id(function));
        let mut written_in_block = 0;
        for operation in block {
            let mut facts = self.describe(operation, function);
            // clang gives line 0 to the moves by which it spills a value and reloads it.
            let is_spill = operation.stores > 0 && facts.operands & written_in_block != 0;
            facts.is_transparent |= (is_spill || operation.loads > 0)
                && facts.link == Link::Copied
                && operation.summary.flow == Flow::Next
                && matches!(
                    operation.instruction.memory_base(),
                    Register::RBP | Register::RSP
                )
                && operation.instruction.memory_index() == Register::None
                && operation.loads.max(operation.stores) <= 8
                && self.program.has_line_zero(operation.address);
            written_in_block |= facts.writes;
            facts.in_prologue = opening_line == Some(facts.class.line);
            facts.is_transparent |= facts.in_prologue
                && operation.summary.flow == Flow::Next
                && facts.link == Link::Copied
                && facts.operands.count_ones() == 1
                && operation.loads == 0;
            self.all.push(facts);
        }
    }

    fn line_id(&mut self, address: Address) -> u32 {
        let (line, next) = (
            self.crash.line_of(self.program, address),
            self.line_ids.len() as u32,
        );
        *self.line_ids.entry(line).or_insert(next)
    }

    fn describe(&mut self, operation: &Operation, function: Address) -> InstructionFacts {
        let (instruction, flow) = (&operation.instruction, operation.summary.flow);
        let mnemonic = instruction.mnemonic();
        let is_call = flow == Flow::Call || operation.summary.is_indirect_tail_call;
        let uses_memory = operation.loads + operation.stores > 0 || is_call;
        let locating = slot_set(instruction.memory_base()) | slot_set(instruction.memory_index());
        let addressing = only_if(uses_memory, locating);
        let mut operands = only_if(instruction.rflags_read() != 0, FLAGS_SLOT_SET);
        let mut writes = only_if(instruction.rflags_modified() != 0, FLAGS_SLOT_SET);
        for used in self.factory.info(instruction).used_registers() {
            let only_reads = matches!(used.access(), OpAccess::Read | OpAccess::CondRead);
            operands |= only_if(used.access() != OpAccess::Write, slot_set(used.register()));
            writes |= only_if(!only_reads, slot_set(used.register()));
        }
        let explicit_registers = (0..instruction.op_count())
            .filter(|&operand| instruction.op_kind(operand) == OpKind::Register)
            .map(|operand| slot_set(instruction.op_register(operand)))
            .fold(0, |set, register| set | register);
        let is_load = is_move(mnemonic) && operation.loads > 0;
        // An address register is an operand only if it is also one itself, as in `add rax, [rax]`.
        operands &= !addressing | only_if(!is_load, explicit_registers);
        if mnemonic == Mnemonic::Leave {
            operands = 0;
        }
        let is_beyond_frame =
            addressing & !slot_set(Register::RBP) != 0 || instruction.is_ip_rel_memory_operand();
        let is_branch = matches!(flow, Flow::Branch | Flow::Loop | Flow::IndirectJump) && !is_call;
        let join = is_branch
            .then(|| self.join(operation.address, function))
            .flatten();
        InstructionFacts {
            address: operation.address,
            function,
            class: InstructionClass {
                line: self.line_id(operation.address),
                is_branch,
                is_call,
                fetches: is_beyond_frame && operation.loads > 0,
                stores: is_beyond_frame && operation.stores > 0,
            },
            operands,
            addressing,
            writes,
            link: match is_move(mnemonic) || is_branch {
                true => Link::Copied,
                false => Link::Computed,
            },
            is_transparent: matches!(mnemonic, Mnemonic::Pop | Mnemonic::Leave)
                || mnemonic == Mnemonic::Push && explicit_registers != 0,
            only_locates_frame: flow == Flow::Next
                && operands | addressing == 0
                && operation.summary.reads == Registers::STACK_POINTER
                && operation.recorded == Recorded::Nothing,
            post_dominator: join.map(|(address, _)| address),
            written_before_join: join.map_or(0, |(_, written)| written.bits().into()),
            called_by_pointer: None,
            in_prologue: false,
            first_run: None,
        }
    }

    /// Returns the address of a branch's post-dominator, and what the code up to that may write.
    fn join(&mut self, branch: Address, function: Address) -> Option<(u64, Registers)> {
        let (module, index) = self.program.locate(branch)?;
        let all = self.post_dominators.entry(function);
        let all = all.or_insert_with(|| module.post_dominators(index));
        let &join = all.get(&index)?;
        Some((module.code[join].address, module.written_until(index, join)))
    }
}

fn is_move(mnemonic: Mnemonic) -> bool {
    use iced_x86::Mnemonic::*;
    let general = [Mov, Movzx, Movsx, Movsxd, Cdqe, Cwde, Push, Pop];
    let scalar = [Movd, Movq, Movss, Movsd];
    let packed = [Movaps, Movapd, Movups, Movupd, Movdqa, Movdqu];
    let wide = [Vmovdqa, Vmovdqu, Vmovaps, Vmovups];
    let lists: [&[Mnemonic]; 4] = [&general, &scalar, &packed, &wide];
    lists.iter().any(|list| list.contains(&mnemonic))
}
