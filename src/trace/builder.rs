//! Building the dependence graph from a run's operations.

use std::collections::HashMap;
use std::ops::Range;

use iced_x86::{Mnemonic, Register};

use super::graph::{Graph, Link, Node};
use super::heap::{Heap, Misuse};
use super::library::Call;
use super::memory::Memory;
use super::shape::{SLOTS, Shape, Shapes, slots};
use crate::engine::probe::{Follower, Operation, Recorded};
use crate::program::{Flow, Program, Registers};

/// The registers that a function must restore.
const CALLEE_SAVED: [Register; 6] = [
    Register::RBP,
    Register::RBX,
    Register::R12,
    Register::R13,
    Register::R14,
    Register::R15,
];

/// A write over a frame's return address, or over the register that is saved next to it.
#[derive(Clone, Copy)]
pub struct Smash {
    pub writer: Node,
    /// The call that made the frame.
    pub frame: Node,
}

/// A call under way.
#[derive(Default)]
struct Frame {
    call: Node,
    /// An address in the frame, once one is known. After a longjmp it tells which frames are gone.
    stack: Option<u64>,
    /// Where the first register is saved, mostly the frame pointer, and what gave its value.
    saved: Option<(u64, Node)>,
    /// The values of rbp and rsp, as last seen.
    bases: [u64; 2],
    /// The branches whose ways have not met again, each with the place where they will.
    branches: Vec<(Option<u64>, Node)>,
}

impl Frame {
    fn smash(&self, memory: &mut Memory) -> Option<Smash> {
        let (address, value) = self.saved?;
        let (writer, frame) = (memory.writer(address), self.call);
        (writer != value && writer > frame).then_some(Smash { writer, frame })
    }
}

pub struct Builder<'a> {
    pub graph: Graph,
    pub shapes: Shapes<'a>,
    pub(super) registers: [Node; SLOTS],
    pub(super) memory: Memory,
    pub(super) heap: Heap,
    /// A call that has not yet returned or turned out to be to the user's code.
    pub(super) call: Option<Call<'a>>,
    /// The slots written since the last call, which alone can hold its arguments.
    pub(super) fresh: u64,
    frame: Frame,
    callers: Vec<Frame>,
    /// The latest node, and the latest that was a call or a jump.
    pub last: Node,
    transfer: Node,
    /// The addressing register that the latest operation overwrote, and what it held.
    replaced: Option<(usize, Node)>,
    /// What overwrote the address that the latest return took, if anything did.
    pub(super) return_address: Node,
    /// The first among the frames that have been left.
    smash: Option<Smash>,
    /// How many nodes the copies of memory have made.
    pub(super) copied: u32,
    /// The first access through a pointer to a freed block, or write beside a pointer's block.
    pub misuse: Option<(Node, Misuse)>,
    most_nodes: Node,
}

impl<'a> Builder<'a> {
    /// It follows no further once it has made `most_nodes`.
    pub fn new(program: &'a Program, most_nodes: Node) -> Self {
        Self {
            graph: Graph::new(),
            shapes: Shapes::new(program),
            registers: [0; SLOTS],
            memory: Memory::default(),
            heap: Heap::default(),
            call: None,
            fresh: 0,
            frame: Frame::default(),
            callers: Vec::new(),
            last: 0,
            transfer: 0,
            replaced: None,
            return_address: 0,
            smash: None,
            copied: 0,
            misuse: None,
            most_nodes,
        }
    }

    pub(super) fn link_slots(&mut self, set: u64, link: Link) {
        slots(set).for_each(|slot| self.graph.link(self.registers[slot], link));
    }

    pub(super) fn link_memory(&mut self, address: u64, size: u64, link: Link) {
        self.memory.range(address, size, |writers| {
            writers
                .iter()
                .for_each(|&writer| self.graph.link(writer, link))
        });
    }

    /// Makes a node, which also depends on whatever made its code run.
    pub(super) fn close(&mut self, instruction: u32) -> Node {
        if let Some(&(_, branch)) = self.frame.branches.last() {
            self.graph.link(branch, Link::Controlled);
        }
        self.heap.derive(self.graph.pending());
        self.last = self.graph.close(instruction, self.frame.call);
        self.last
    }

    /// Takes note of an access through `pointer`, if it is the run's first bad one.
    pub(super) fn check(
        &mut self,
        instruction: u32,
        pointer: Node,
        bytes: Range<u64>,
        writes: bool,
    ) {
        if self.misuse.is_none()
            && let Some(misuse) = self.heap.check(pointer, bytes, writes)
        {
            self.graph.link(pointer, Link::Copied);
            self.misuse = Some((self.close(instruction), misuse));
        }
    }

    /// The node that an operation which means nothing by itself hands on.
    fn hand_on(&mut self, shape: &Shape, operation: &Operation, address: u64) -> Node {
        let mut node = slots(shape.values)
            .next()
            .map_or(0, |slot| self.registers[slot]);
        self.memory
            .range(address, operation.loads.min(1), |writers| node = writers[0]);
        node
    }

    /// For a branch, the place among those under way of one whose ways meet where its own do.
    /// What led to that one is as near as if this were the loop's first round.
    fn last_round(&self, shape: &Shape) -> Option<usize> {
        let mut branches = self.frame.branches.iter();
        let same_join = || branches.position(|&(join, _)| join == shape.join);
        shape.origin.is_branch.then(same_join).flatten()
    }

    /// Takes note of a push or a pop of `value` at `address`.
    fn save_or_restore(&mut self, operation: &Operation, address: u64, value: Node) {
        let instruction = &operation.instruction;
        let is_saved_here = self.frame.saved.is_some_and(|(slot, _)| slot == address);
        match instruction.mnemonic() {
            Mnemonic::Push if CALLEE_SAVED.contains(&instruction.op0_register()) => {
                self.frame.saved.get_or_insert((address, value));
            }
            Mnemonic::Pop | Mnemonic::Leave if is_saved_here => {
                self.smash = self.smash.or(self.frame.smash(&mut self.memory));
                self.frame.saved = None;
            }
            _ => {}
        }
    }

    /// The first frame to be left that was overwritten, or else the innermost such one under way.
    pub fn first_smash(&mut self) -> Option<Smash> {
        let mut inner = 0;
        // A frame that a longjmp has abandoned lies no higher than one that was made later.
        let is_live = |frame: &&Frame| {
            let slot = frame.saved.map_or(0, |(slot, _)| slot);
            let is_above = slot > inner;
            inner = inner.max(slot);
            is_above
        };
        let frames = std::iter::once(&self.frame).chain(self.callers.iter().rev());
        let live = (frames.filter(is_live)).find_map(|frame| frame.smash(&mut self.memory));
        self.smash.or(live)
    }

    fn leave(&mut self, return_slot: u64) {
        let mut first = true;
        while self.frame.stack.map_or(first, |stack| stack <= return_slot) {
            let Some(caller) = self.callers.pop() else {
                self.frame = Frame::default();
                return;
            };
            (self.frame, first) = (caller, false);
        }
    }

    /// The address of an operand on the stack, for an operation that never got to record it.
    pub fn stack_address(&self, operation: &Operation) -> Option<u64> {
        let base = self.frame.bases[base_of(operation)?];
        (base != 0).then(|| base.wrapping_add(operation.instruction.memory_displacement64()))
    }

    /// A node for a fault in this operation. A bad access is the fault of its address alone.
    pub fn fault(&mut self, operation: &Operation, is_access: bool) -> Node {
        let shape = self.shapes.all[operation.id as usize];
        self.shapes.all[operation.id as usize].has_run = true;
        let mut registers = self.registers;
        // If the operation has been executed, it may have replaced the register with its address.
        if let Some((slot, before)) = self
            .replaced
            .filter(|_| self.graph.instruction(self.last) == operation.id)
        {
            registers[slot] = before;
        }
        match is_access {
            _ if operation.step.flow == Flow::Return => {
                self.graph.link(self.return_address, Link::Copied)
            }
            true => slots(shape.addressing)
                .for_each(|slot| self.graph.link(registers[slot], Link::Copied)),
            false => self.graph.link(self.last, Link::Copied),
        }
        self.close(operation.id)
    }

    /// The calls under way that are under way many times over.
    pub fn recursion(&self) -> Vec<Node> {
        const MANY: usize = 8;
        let calls = || {
            self.callers
                .iter()
                .map(|frame| frame.call)
                .filter(|&call| call != 0)
        };
        let mut counts: HashMap<u32, usize> = HashMap::new();
        calls().for_each(|call| *counts.entry(self.graph.instruction(call)).or_default() += 1);
        calls()
            .filter(|&call| counts[&self.graph.instruction(call)] >= MANY)
            .collect()
    }
}

fn base_of(operation: &Operation) -> Option<usize> {
    let instruction = &operation.instruction;
    let base = [Register::RBP, Register::RSP]
        .iter()
        .position(|&base| base == instruction.memory_base());
    base.filter(|_| instruction.memory_index() == Register::None)
}

impl<'a> Follower<'a> for Builder<'a> {
    fn enter(&mut self, _: u32, block: &[Operation<'a>]) {
        let first = &block[0];
        if first.id as usize == self.shapes.all.len() {
            self.shapes.learn(block);
        }
        self.call = None;
        if first.step.is_entry {
            let frame = Frame {
                call: self.transfer,
                ..Frame::default()
            };
            self.callers.push(std::mem::replace(&mut self.frame, frame));
        }
        let branches = &mut self.frame.branches;
        if let Some(met) = branches
            .iter()
            .position(|&(join, _)| join == Some(first.address.offset))
        {
            branches.truncate(met);
        }
    }

    fn execute(&mut self, operation: &Operation<'a>, values: &[u64]) {
        let (shape, address) = (self.shapes.all[operation.id as usize], values[0]);
        self.shapes.all[operation.id as usize].has_run = true;
        if operation.recorded == Recorded::Arguments {
            self.transfer = self.begin_call(operation, &shape, values);
            return;
        }
        if let Some(base) = base_of(operation).filter(|_| operation.recorded == Recorded::Address) {
            self.frame.bases[base] =
                address.wrapping_sub(operation.instruction.memory_displacement64());
        }
        let node = match operation.step.flow {
            Flow::Return => {
                let writer = self.memory.writer(address);
                self.return_address = if writer > self.frame.call { writer } else { 0 };
                if self.return_address != 0 {
                    let frame = self.frame.call;
                    self.smash.get_or_insert(Smash { writer, frame });
                }
                return self.leave(address);
            }
            _ if shape.transparent => {
                if operation.instruction.is_stack_instruction() {
                    self.frame.stack.get_or_insert(address);
                }
                let value = self.hand_on(&shape, operation, address);
                self.save_or_restore(operation, address, value);
                value
            }
            // Such as making room on the stack, or taking the frame's address.
            Flow::Next
                if shape.values | shape.addressing == 0
                    && operation.step.reads == Registers::STACK_POINTER
                    && operation.recorded == Recorded::Nothing =>
            {
                0
            }
            _ => {
                if shape.origin.fetches || shape.origin.stores {
                    let size = operation.loads.max(operation.stores);
                    for slot in slots(shape.addressing) {
                        let (pointer, bytes) =
                            (self.registers[slot], address..address.saturating_add(size));
                        self.check(operation.id, pointer, bytes, shape.origin.stores);
                    }
                }
                if let Some(round) = self.last_round(&shape).filter(|&round| round > 0) {
                    self.graph
                        .link(self.frame.branches[round - 1].1, Link::Controlled);
                }
                self.link_slots(shape.values, shape.link);
                self.link_slots(shape.addressing, Link::Addressed);
                self.link_memory(address, operation.loads, shape.link);
                self.close(operation.id)
            }
        };
        self.replaced = slots(shape.writes & shape.addressing)
            .next()
            .map(|slot| (slot, self.registers[slot]));
        slots(shape.writes).for_each(|slot| self.registers[slot] = node);
        self.memory.write(address, operation.stores, node);
        self.fresh |= shape.writes;
        if operation.step.flow != Flow::Next {
            self.transfer = node;
        }
        if shape.origin.is_branch {
            // A loop's test takes the place of its last round's, which it has an edge to.
            if let Some(round) = self.last_round(&shape) {
                self.frame.branches.truncate(round);
            }
            self.frame.branches.push((shape.join, node));
        }
    }

    fn returned(&mut self, result: u64, length: u64) {
        if let Some(call) = self.call.take() {
            self.end_call(&call, result, length);
        }
    }

    fn has_finished(&self) -> bool {
        self.last >= self.most_nodes
    }
}
