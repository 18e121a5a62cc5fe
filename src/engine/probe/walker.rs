//! Reading the stream of [`super::Probes::Flow`] back as the instructions that ran.

use iced_x86::{Instruction, InstructionInfoFactory, OpAccess};

use super::flow::{MOST_VALUES, OPERANDS, RESULT, Recorded, recorded, undecorated};
use crate::program::{Address, InstructionSummary, Program, Registers};

/// One of the user's instructions, with what a follower needs to know of it.
pub struct Operation<'a> {
    /// Operations are numbered from 0 as their blocks are first entered.
    pub id: u32,
    pub address: Address,
    pub step: InstructionSummary,
    pub instruction: Instruction,
    pub recorded: Recorded,
    /// What is live before and after it.
    pub live: Registers,
    pub live_after: Registers,
    /// How many bytes it reads and writes at the recorded address.
    pub loads: u64,
    pub stores: u64,
    /// The name of the function outside the user's code that it calls, if that is fixed,
    /// [`undecorated`].
    pub callee: Option<&'a str>,
}

/// Hears of everything that a run does in the user's code, in order.
pub trait Follower<'a> {
    fn enter(&mut self, id: u32, block: &[Operation<'a>]);
    /// `values` are as `operation.recorded` says. The last operation of a crash may not have run.
    fn execute(&mut self, operation: &Operation<'a>, values: &[u64]);
    /// A call with recorded arguments has returned this. If it is one of those that return a
    /// string that they have written, `length` is that string's.
    fn returned(&mut self, result: u64, length: u64);
    /// Whether the rest of the run is of no interest.
    fn has_finished(&self) -> bool;
}

/// Turns the stream back into operations.
pub struct Walker<'a> {
    program: &'a Program,
    /// Each block's operations, once it has been entered.
    blocks: Vec<Vec<Operation<'a>>>,
    block: usize,
    position: usize,
    described: u32,
}

impl<'a> Walker<'a> {
    pub fn new(program: &'a Program) -> Self {
        // The extra, empty block stands for none.
        let count = program.blocks().len();
        Self {
            program,
            blocks: (0..=count).map(|_| Vec::new()).collect(),
            block: count,
            position: 0,
            described: 0,
        }
    }

    pub fn feed(&mut self, mut words: &[u32], follower: &mut impl Follower<'a>) {
        while let Some((&first, rest)) = words.split_first().filter(|_| !follower.has_finished()) {
            let count = if first < OPERANDS {
                0
            } else {
                (first & !RESULT) as usize
            };
            let Some((halves, rest)) = rest
                .split_at_checked(2 * count)
                .filter(|_| count <= MOST_VALUES)
            else {
                return;
            };
            words = rest;
            let mut values = [0; MOST_VALUES];
            for (value, &[low, high]) in values.iter_mut().zip(halves.as_chunks().0) {
                *value = u64::from(low) | u64::from(high) << 32;
            }
            self.catch_up(follower);
            if first < OPERANDS {
                self.enter(first, follower);
            } else if first >= RESULT {
                follower.returned(values[0], values[1]);
            } else if let Some(operation) = self.blocks[self.block].get(self.position) {
                follower.execute(operation, &values);
                self.position += 1;
            }
        }
    }

    /// The latest operation that the follower has heard of, if it is in the current block.
    pub fn last(&self) -> Option<&Operation<'a>> {
        self.blocks[self.block][..self.position].last()
    }

    /// The operations of the current block that the follower has not heard of.
    pub fn rest(&self) -> &[Operation<'a>] {
        &self.blocks[self.block][self.position..]
    }

    /// Carries on past the stream's end into the block that starts at `address`, if one does.
    pub fn go_on_at(&mut self, address: Address, follower: &mut impl Follower<'a>) {
        let blocks = self.program.blocks();
        if let Ok(id) = blocks.binary_search_by_key(&address, |block| block.instructions[0]) {
            self.catch_up(follower);
            self.enter(id as u32, follower);
        }
    }

    /// Goes through the operations that leave no record, up to the next that does.
    fn catch_up(&mut self, follower: &mut impl Follower<'a>) {
        let rest = self.blocks[self.block][self.position..].iter();
        for operation in rest.take_while(|operation| operation.recorded == Recorded::Nothing) {
            follower.execute(operation, &[0; MOST_VALUES]);
            self.position += 1;
        }
    }

    fn enter(&mut self, id: u32, follower: &mut impl Follower<'a>) {
        let Some(block) = self.program.blocks().get(id as usize) else {
            return;
        };
        (self.block, self.position) = (id as usize, 0);
        let operations = &mut self.blocks[self.block];
        if operations.is_empty() {
            let mut factory = InstructionInfoFactory::new();
            let numbered = (self.described..).zip(&block.instructions);
            operations.extend(
                numbered.filter_map(|(id, &at)| describe(self.program, id, at, &mut factory)),
            );
            self.described += operations.len() as u32;
        }
        follower.enter(id, operations);
    }
}

fn describe<'a>(
    program: &'a Program,
    id: u32,
    address: Address,
    factory: &mut InstructionInfoFactory,
) -> Option<Operation<'a>> {
    let (module, index) = program.locate(address)?;
    let (step, instruction) = (module.code[index], module.instruction(index));
    let recorded = recorded(&step, &instruction);
    // The explicit operand comes first, when an instruction also uses the stack.
    let memory = factory
        .info(&instruction)
        .used_memory()
        .first()
        .filter(|_| recorded == Recorded::Address);
    let size = memory.map_or(0, |memory| memory.memory_size().size().max(1) as u64);
    let access = memory.map_or(OpAccess::None, |memory| memory.access());
    let loads = if matches!(access, OpAccess::Write | OpAccess::CondWrite) {
        0
    } else {
        size
    };
    let stores = if matches!(access, OpAccess::Read | OpAccess::CondRead) {
        0
    } else {
        size
    };
    let callee = program
        .callee(address)
        .filter(|_| step.target.is_none())
        .map(undecorated);
    Some(Operation {
        id,
        address,
        step,
        instruction,
        recorded,
        live: module.live[index],
        live_after: module.live_after(index),
        loads,
        stores,
        callee,
    })
}
