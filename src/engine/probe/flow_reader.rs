//! Decodes the stream that the probes of [`super::flow`] write into the instructions that ran.

use iced_x86::{Instruction, InstructionInfoFactory, OpAccess};

use super::flow::{self, COUNT_MASK, KIND_MASK, MAX_VALUES, Recorded, undecorated};
use super::outputs::outputs_header;
use crate::program::{Address, InstructionSummary, Program, Registers};

/// One of the user's instructions, with what a [`FlowVisitor`] needs to know of it.
pub struct Operation<'a> {
    /// Operations are numbered from 0 as their blocks are first entered.
    pub id: u32,
    pub address: Address,
    pub summary: InstructionSummary,
    pub instruction: Instruction,
    pub recorded: Recorded,
    /// The registers that are live before the instruction, and after it.
    pub live: Registers,
    pub live_after: Registers,
    /// The number of bytes that it reads, and that it writes, at the recorded address.
    pub loads: u64,
    pub stores: u64,
    /// The [`undecorated`] name of the function outside the user's code that it calls directly.
    pub callee: Option<&'a str>,
}

/// Receives everything that a run does in the user's code, in order.
pub trait FlowVisitor<'a> {
    /// Takes the block with this id, which the run has just entered.
    fn enter(&mut self, id: u32, block: &[Operation<'a>]);
    /// Takes an operation with the `values` that `operation.recorded` describes. The last operation
    /// of a crash may not have run.
    fn execute(&mut self, operation: &Operation<'a>, values: &[u64]);
    /// Takes the result of a call whose arguments were recorded. If the function returns a string
    /// that it has written, `length` is that string's. For `posix_memalign` it is the new block.
    fn returned(&mut self, result: u64, length: u64);
    /// Takes the `values` that [`super::outputs()`] lists, in a trace with values.
    fn produced(&mut self, _operation: &Operation<'a>, _values: &[u64]) {}
    /// Takes the registers with which a function starts, in a trace with values.
    fn function_started(&mut self, _start: Address, _stack_pointer: u64, _first_argument: u64) {}
    /// Returns whether the rest of the run is of no interest.
    fn has_finished(&self) -> bool {
        false
    }
}

/// Turns the stream back into operations.
pub struct FlowReader<'a> {
    program: &'a Program,
    /// Each block's operations, once it has been entered. An extra, empty block stands for none.
    blocks: Vec<Vec<Operation<'a>>>,
    block: usize,
    /// The index, in the current block, of the first operation that has not been visited.
    position: usize,
    operation_count: u32,
}

/// Splits the first record off `words`, and returns its header and the 32-bit halves of its values.
/// Returns `None` at the end, and at a record that the program has corrupted.
fn next_record<'w>(words: &mut &'w [u32]) -> Option<(u32, &'w [u32])> {
    let (&header, rest) = words.split_first()?;
    let count = match header {
        ..flow::OPERANDS => 0,
        _ => (header & COUNT_MASK) as usize,
    };
    let (halves, rest) = rest.split_at_checked(2 * count)?;
    *words = rest;
    (count <= MAX_VALUES).then_some((header, halves))
}

/// Returns how many instructions the blocks in a piece of the stream have.
pub fn count_instructions(program: &Program, mut words: &[u32]) -> usize {
    let blocks = program.blocks();
    let records = std::iter::from_fn(|| next_record(&mut words));
    let entered = records.filter_map(|(header, _)| blocks.get(header as usize));
    entered.map(|block| block.instructions.len()).sum()
}

impl<'a> FlowReader<'a> {
    pub fn new(program: &'a Program) -> Self {
        let count = program.blocks().len();
        Self {
            program,
            blocks: (0..=count).map(|_| Vec::new()).collect(),
            block: count,
            position: 0,
            operation_count: 0,
        }
    }

    /// Reads a piece of the stream, which must hold whole records.
    pub fn feed(&mut self, mut words: &[u32], visitor: &mut impl FlowVisitor<'a>) {
        while !visitor.has_finished()
            && let Some((header, halves)) = next_record(&mut words)
        {
            let mut values = [0; MAX_VALUES];
            for (value, &[low, high]) in values.iter_mut().zip(halves.as_chunks().0) {
                *value = u64::from(low) | u64::from(high) << 32;
            }
            match header & KIND_MASK {
                flow::OPERANDS => {
                    self.skip_to_next_record(visitor);
                    if let Some(operation) = self.rest().first() {
                        visitor.execute(operation, &values);
                        self.position += 1;
                    }
                }
                flow::RESULT => {
                    self.skip_to_next_record(visitor);
                    visitor.returned(values[0], values[1]);
                }
                flow::OUTPUTS => self.visit_outputs(header & !COUNT_MASK, &values, visitor),
                flow::ENTRY => {
                    if let Some(first) = self.rest().first() {
                        visitor.function_started(first.address, values[0], values[1]);
                    }
                }
                _ => self.enter(header, visitor),
            }
        }
    }

    /// Returns the latest operation that has been visited, if it is in the current block.
    pub fn last(&self) -> Option<&Operation<'a>> {
        self.blocks[self.block][..self.position].last()
    }

    /// Returns the operations of the current block that have not been visited.
    pub fn rest(&self) -> &[Operation<'a>] {
        &self.blocks[self.block][self.position..]
    }

    /// Continues past the end of the stream into the block that starts at `address`, if one does.
    pub fn continue_at(&mut self, address: Address, visitor: &mut impl FlowVisitor<'a>) {
        let blocks = self.program.blocks();
        if let Ok(id) = blocks.binary_search_by_key(&address, |block| block.instructions[0]) {
            self.enter(id as u32, visitor);
        }
    }

    /// Visits the next operation if nothing is recorded before it, and returns whether it did.
    fn visit_unrecorded(&mut self, visitor: &mut impl FlowVisitor<'a>) -> bool {
        let next = self.rest().first();
        let next = next.filter(|operation| operation.recorded == Recorded::Nothing);
        let is_visited = next.map(|operation| visitor.execute(operation, &[0; MAX_VALUES]));
        self.position += usize::from(is_visited.is_some());
        is_visited.is_some()
    }

    /// Visits the operations that have run since the last record, since they write none.
    pub fn skip_to_next_record(&mut self, visitor: &mut impl FlowVisitor<'a>) {
        while self.visit_unrecorded(visitor) {}
    }

    /// Gives `values` to the operation that `header` names, visiting unrecorded ones on the way.
    fn visit_outputs(&mut self, header: u32, values: &[u64], visitor: &mut impl FlowVisitor<'a>) {
        loop {
            let last = self.last();
            if let Some(last) = last.filter(|last| outputs_header(&last.summary) == header) {
                return visitor.produced(last, values);
            }
            if !self.visit_unrecorded(visitor) {
                return;
            }
        }
    }

    fn enter(&mut self, id: u32, visitor: &mut impl FlowVisitor<'a>) {
        self.skip_to_next_record(visitor);
        let Some(block) = self.program.blocks().get(id as usize) else {
            return;
        };
        (self.block, self.position) = (id as usize, 0);
        let operations = &mut self.blocks[self.block];
        if operations.is_empty() {
            let mut factory = InstructionInfoFactory::new();
            for (id, &address) in (self.operation_count..).zip(&block.instructions) {
                operations.extend(describe(self.program, id, address, &mut factory));
            }
            self.operation_count += operations.len() as u32;
        }
        visitor.enter(id, operations);
    }
}

fn describe<'a>(
    program: &'a Program,
    id: u32,
    address: Address,
    factory: &mut InstructionInfoFactory,
) -> Option<Operation<'a>> {
    let (module, index) = program.locate(address)?;
    let (summary, instruction) = (module.code[index], module.instruction(index));
    let recorded = Recorded::before(&summary, &instruction);
    // The explicit operand comes first, when an instruction also uses the stack.
    let memory = factory.info(&instruction).used_memory().first();
    let memory = memory.filter(|_| recorded == Recorded::Address);
    let size = memory.map_or(0, |memory| memory.memory_size().size().max(1) as u64);
    let (loads, stores) = match memory.map(|memory| memory.access()) {
        Some(OpAccess::Write | OpAccess::CondWrite) => (0, size),
        Some(OpAccess::Read | OpAccess::CondRead) => (size, 0),
        _ => (size, size),
    };
    let callee = program.callee(address).filter(|_| summary.target.is_none());
    Some(Operation {
        id,
        address,
        summary,
        instruction,
        recorded,
        live: module.live[index],
        live_after: module.live_after(index),
        loads,
        stores,
        callee: callee.map(undecorated),
    })
}
