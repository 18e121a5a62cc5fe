//! What an instruction reads and writes, as the dependence graph sees it.

use std::collections::HashMap;

use iced_x86::{InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use super::distance::Origin;
use super::graph::Link;
use crate::engine::probe::Operation;
use crate::program::{Address, Flow, Program, SourceLine};

/// The general registers by number, then 32 vector registers, then the flags.
pub const SLOTS: usize = 49;
const FLAGS: u64 = 1 << 48;

pub fn slot(register: Register) -> Option<usize> {
    match register {
        // It only ever locates the frame.
        Register::RSP | Register::ESP => None,
        _ if register.is_gpr() => Some(register.full_register().number()),
        _ if register.is_vector_register() => Some(16 + register.number()),
        _ => None,
    }
}

fn bit(register: Register) -> u64 {
    slot(register).map_or(0, |slot| 1 << slot)
}

fn only_if(condition: bool, set: u64) -> u64 {
    if condition { set } else { 0 }
}

pub fn slots(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let slot = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(slot)
    })
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub address: Address,
    pub origin: Origin,
    /// Sets of slots.
    pub values: u64,
    pub addressing: u64,
    pub writes: u64,
    /// How its result comes from its values.
    pub link: Link,
    /// Whether it only saves or restores a register or spills an argument, which no line means.
    pub transparent: bool,
    /// For a branch, where its ways meet again.
    pub join: Option<u64>,
    /// Whether it belongs to a function's opening line.
    pub in_prologue: bool,
    /// False for what follows the fault in its block.
    pub has_run: bool,
}

/// The shapes of a walker's operations, by their ids.
pub struct Shapes<'a> {
    program: &'a Program,
    pub all: Vec<Shape>,
    /// Each line that has been met, with its number.
    lines: HashMap<Option<SourceLine>, u32>,
    /// By the start of a function.
    joins: HashMap<Address, HashMap<usize, usize>>,
    factory: InstructionInfoFactory,
}

impl<'a> Shapes<'a> {
    pub fn new(program: &'a Program) -> Self {
        Self {
            program,
            all: Vec::new(),
            lines: HashMap::new(),
            joins: HashMap::new(),
            factory: InstructionInfoFactory::new(),
        }
    }

    /// Takes in a block that is entered for the first time.
    pub fn learn(&mut self, block: &[Operation]) {
        let entry = block.first().and_then(|first| self.entry(first.address));
        // An optimised function that needs no frame starts with its first statement.
        let makes_frame = |entry: &Address| {
            self.program
                .instruction(*entry)
                .is_some_and(|it| match it.mnemonic() {
                    Mnemonic::Push | Mnemonic::Endbr64 => true,
                    Mnemonic::Sub => it.op0_register() == Register::RSP,
                    _ => false,
                })
        };
        let entry_line = entry.filter(makes_frame).map(|entry| self.line(entry));
        for operation in block {
            let mut shape = self.shape(operation);
            shape.in_prologue = entry_line == Some(shape.origin.line);
            shape.transparent |= shape.in_prologue
                && shape.link == Link::Copied
                && shape.values.count_ones() == 1
                && operation.loads == 0;
            self.all.push(shape);
        }
    }

    /// The start of an instruction's function.
    pub fn entry(&self, address: Address) -> Option<Address> {
        let (module, index) = self.program.locate(address)?;
        let code = &module.code;
        let offset = code[code.function_of(index).indices.start].address;
        Some(Address { offset, ..address })
    }

    fn line(&mut self, address: Address) -> u32 {
        let next = self.lines.len() as u32;
        *self.lines.entry(self.program.line(address)).or_insert(next)
    }

    fn shape(&mut self, operation: &Operation) -> Shape {
        let Operation {
            instruction,
            step,
            address,
            ..
        } = operation;
        let mnemonic = instruction.mnemonic();
        let in_memory = operation.loads + operation.stores > 0 || step.flow == Flow::Call;
        let locating = bit(instruction.memory_base()) | bit(instruction.memory_index());
        let addressing = only_if(in_memory, locating);
        let mut values = only_if(instruction.rflags_read() != 0, FLAGS);
        let mut writes = only_if(instruction.rflags_modified() != 0, FLAGS);
        for used in self.factory.info(instruction).used_registers() {
            let only_reads = matches!(used.access(), OpAccess::Read | OpAccess::CondRead);
            values |= only_if(used.access() != OpAccess::Write, bit(used.register()));
            writes |= only_if(!only_reads, bit(used.register()));
        }
        let operands =
            (0..instruction.op_count()).filter(|&n| instruction.op_kind(n) == OpKind::Register);
        let named = operands.fold(0, |set, n| set | bit(instruction.op_register(n)));
        let is_load = is_move(mnemonic) && operation.loads > 0;
        values &= !addressing | only_if(!is_load, named);
        if mnemonic == Mnemonic::Leave {
            values = 0;
        }
        let beyond_frame =
            addressing & !bit(Register::RBP) != 0 || instruction.is_ip_rel_memory_operand();
        let is_branch = matches!(step.flow, Flow::Branch | Flow::Loop | Flow::IndirectJump);
        Shape {
            address: *address,
            origin: Origin {
                line: self.line(*address),
                is_branch,
                is_call: step.flow == Flow::Call,
                fetches: beyond_frame && operation.loads > 0,
                stores: beyond_frame && operation.stores > 0,
            },
            values,
            addressing,
            writes,
            link: if is_move(mnemonic) || is_branch {
                Link::Copied
            } else {
                Link::Computed
            },
            transparent: matches!(mnemonic, Mnemonic::Pop | Mnemonic::Leave)
                || mnemonic == Mnemonic::Push && named != 0,
            in_prologue: false,
            has_run: false,
            join: is_branch.then(|| self.join(*address)).flatten(),
        }
    }

    fn join(&mut self, address: Address) -> Option<u64> {
        let (module, index) = self.program.locate(address)?;
        let steps = &module.code.instructions;
        let start = self.entry(address)?;
        let joins = self
            .joins
            .entry(start)
            .or_insert_with(|| module.post_dominators(index));
        joins.get(&index).map(|&join| steps[join].address)
    }
}

fn is_move(mnemonic: Mnemonic) -> bool {
    use Mnemonic as M;
    matches!(
        mnemonic,
        M::Mov
            | M::Movzx
            | M::Movsx
            | M::Movsxd
            | M::Cdqe
            | M::Cwde
            | M::Push
            | M::Pop
            | M::Movd
            | M::Movq
            | M::Movss
            | M::Movsd
            | M::Movaps
            | M::Movapd
            | M::Movups
            | M::Movupd
            | M::Movdqa
            | M::Movdqu
            | M::Vmovdqa
            | M::Vmovdqu
            | M::Vmovaps
            | M::Vmovups
    )
}
