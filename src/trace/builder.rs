//! Builds the dependence graph from a run's operations. It keeps the node that last wrote each
//! register and each byte of memory, and the branches that control the code that is running.

use std::collections::HashMap;
use std::ops::Range;

use iced_x86::{Mnemonic, Register};

use super::graph::{Graph, Link, Node};
use super::heap::{Allocation, Heap};
use super::instructions::{
    FLAGS_SLOT_SET, InstructionFacts, InstructionTable, SLOTS, SlotSet, slot_set, slots,
};
use super::library::TracedCall;
use super::shadow::ShadowMemory;
use super::values::{FunctionEntry, ValueRecorder};
use crate::engine::probe::{FlowVisitor, Operation, Recorded};
use crate::program::{Address, Flow};

const CALLEE_SAVED: [Register; 6] = {
    use Register::{R12, R13, R14, R15, RBP, RBX};
    [RBP, RBX, R12, R13, R14, R15]
};

/// The registers that may point at the stack frame. clang uses rbx beside a sanitizer's own frame.
const FRAME_BASES: [Register; 3] = [Register::RBP, Register::RSP, Register::RBX];

/// Stack smashing: a write over a frame's return address, or over the register saved next to it.
#[derive(Clone, Copy)]
pub struct Smash {
    pub writer: Node,
    /// The call that made the frame.
    pub frame: Node,
}

/// A call that is under way.
#[derive(Default)]
struct StackFrame {
    call: Node,
    /// Whether that call is a jump, so that the caller's frame ends with this one.
    is_tail_call: bool,
    /// An address in the frame, once one is known. After a longjmp it tells which frames are gone.
    address: Option<u64>,
    /// The stack slot of the first saved register (usually rbp), and the saved value's node.
    saved: Option<(u64, Node)>,
    /// The values of the [`FRAME_BASES`], as last seen.
    bases: [u64; FRAME_BASES.len()],
    /// The branches that control the running code, each with the address of its post-dominator.
    open_branches: Vec<(Option<u64>, Node)>,
}

impl StackFrame {
    fn smash(&self, writers: &mut ShadowMemory) -> Option<Smash> {
        let (address, value) = self.saved?;
        let (writer, frame) = (writers.get(address), self.call);
        (writer != value && writer > frame).then_some(Smash { writer, frame })
    }
}

pub struct GraphBuilder<'a> {
    pub graph: Graph,
    pub instructions: InstructionTable<'a>,
    pub heap: Heap,
    /// The recorder of values, if the run was recorded with them.
    pub values: Option<ValueRecorder<'a>>,
    /// The node that last wrote each register slot.
    pub registers: [Node; SLOTS],
    /// For each register slot, the latest value that a branch has left in place, and that branch.
    left_by_branch: [(Node, Node); SLOTS],
    /// The functions that a call through a pointer is recognised as, by their run-time addresses.
    pub allocators: Vec<(u64, &'static str)>,
    /// The node that last wrote each byte.
    pub writers: ShadowMemory,
    /// The latest call that may leave the user's code, until it returns or enters the user's code.
    pub library_call: Option<TracedCall<'a>>,
    /// The registers written since the last call, which alone can hold the next one's arguments.
    pub written_since_call: SlotSet,
    /// The number of nodes that `memcpy` and the like have added, which is capped.
    pub copy_nodes: u32,
    /// The first use of a freed block or write beside a block, and that block as it then was.
    pub first_bad_access: Option<(Node, Allocation)>,
    /// Whether a library function without a model is taken to use what its arguments point to. A
    /// result depends on that, but the address of a bad access seldom does.
    pub follows_pointers: bool,
    /// The node that gave the result of `main`, once that has returned.
    pub main_result: Node,
    /// The latest node on which others can depend.
    pub last: Node,
    frame: StackFrame,
    callers: Vec<StackFrame>,
    /// The latest node that was a call or a jump.
    last_transfer: Node,
    is_last_transfer_a_jump: bool,
    /// The addressing register that the latest operation overwrote, and its previous writer.
    overwritten_base: Option<(usize, Node)>,
    /// What overwrote the address that the latest return took, or 0 if nothing did.
    return_address_writer: Node,
    /// The first smash among the frames that have returned.
    smash: Option<Smash>,
}

impl<'a> GraphBuilder<'a> {
    pub fn new(
        instructions: InstructionTable<'a>,
        allocators: Vec<(u64, &'static str)>,
        values: Option<ValueRecorder<'a>>,
    ) -> Self {
        Self {
            graph: Graph::new(),
            instructions,
            allocators,
            left_by_branch: [(0, 0); SLOTS],
            is_last_transfer_a_jump: false,
            heap: Heap::new(),
            values,
            registers: [0; SLOTS],
            writers: ShadowMemory::default(),
            library_call: None,
            written_since_call: 0,
            copy_nodes: 0,
            first_bad_access: None,
            follows_pointers: false,
            main_result: 0,
            last: 0,
            frame: StackFrame::default(),
            callers: Vec::new(),
            last_transfer: 0,
            overwritten_base: None,
            return_address_writer: 0,
            smash: None,
        }
    }

    /// Makes the next node depend on the writers of these registers.
    pub fn depend_on_registers(&mut self, set: SlotSet, link: Link) {
        for slot in slots(set) {
            let (writer, (kept, branch)) = (self.registers[slot], self.left_by_branch[slot]);
            self.graph.add_edge(writer, link);
            if kept == writer && writer != 0 {
                self.graph.add_edge(branch, Link::Chosen);
            }
        }
    }

    /// Makes the next node depend on the writers of these bytes.
    pub fn depend_on_memory(&mut self, address: u64, size: u64, link: Link) {
        self.writers.visit(address, size, |writers| {
            for &mut writer in writers {
                self.graph.add_edge(writer, link);
            }
        });
    }

    /// Adds a node, which also depends on the branch that made its code run.
    pub fn add_node(&mut self, instruction: u32) -> Node {
        if let Some(&(_, branch)) = self.frame.open_branches.last() {
            self.graph.add_edge(branch, Link::Controlled);
        }
        self.heap.add_node(self.graph.pending_edges());
        self.last = self.graph.add_node(instruction, self.frame.call);
        self.last
    }

    /// Adds a node on which no other will depend, for an operation that only moves the value of
    /// `source` or manages the stack. It gives the operation's values a place in the history.
    fn add_bookkeeping_node(&mut self, instruction: u32, source: Node) -> Node {
        self.graph.add_edge(source, Link::Copied);
        self.heap.add_node(&[]);
        self.graph.add_node(instruction, self.frame.call)
    }

    /// Records an access through `pointer` if it is the first bad one of the run.
    pub fn check_access(
        &mut self,
        instruction: u32,
        pointer: Node,
        bytes: Range<u64>,
        writes: bool,
    ) {
        if self.first_bad_access.is_none()
            && let Some(block) = self.heap.check(pointer, bytes, writes).cloned()
        {
            self.graph.add_edge(pointer, Link::Copied);
            self.first_bad_access = Some((self.add_node(instruction), block));
        }
    }

    /// Returns the node whose value a transparent operation passes on.
    fn pass_through(
        &mut self,
        facts: &InstructionFacts,
        operation: &Operation,
        address: u64,
    ) -> Node {
        let value = match operation.loads {
            0 => (slots(facts.operands).next()).map_or(0, |slot| self.registers[slot]),
            _ => self.writers.get(address),
        };
        let instruction = &operation.instruction;
        if instruction.is_stack_instruction() {
            self.frame.address.get_or_insert(address);
        }
        let is_saved_here = self.frame.saved.is_some_and(|(slot, _)| slot == address);
        match instruction.mnemonic() {
            Mnemonic::Push if CALLEE_SAVED.contains(&instruction.op0_register()) => {
                self.frame.saved.get_or_insert((address, value));
            }
            Mnemonic::Pop | Mnemonic::Leave if is_saved_here => {
                self.smash = self.smash.or(self.frame.smash(&mut self.writers));
                self.frame.saved = None;
            }
            _ => {}
        }
        value
    }

    /// Adds the node of an ordinary operation.
    fn add_operation(
        &mut self,
        facts: &InstructionFacts,
        operation: &Operation,
        address: u64,
    ) -> Node {
        if facts.class.fetches || facts.class.stores {
            let bytes = address..address.saturating_add(operation.loads.max(operation.stores));
            for slot in slots(facts.addressing) {
                let pointer = self.registers[slot];
                self.check_access(operation.id, pointer, bytes.clone(), facts.class.stores);
            }
        }
        // Link every test of a loop's condition directly to the branch that controls the loop, so
        // that later iterations are no further from that branch than the first.
        if let Some(previous @ 1..) = self.previous_iteration(facts) {
            let (_, outer) = self.frame.open_branches[previous - 1];
            self.graph.add_edge(outer, Link::Controlled);
        }
        if operation.recorded == Recorded::Condition && facts.link == Link::Copied {
            self.depend_on_registers(FLAGS_SLOT_SET, Link::Chosen);
        }
        self.depend_on_registers(facts.operands, facts.link);
        self.depend_on_registers(facts.addressing, Link::Addressed);
        self.depend_on_memory(address, operation.loads, facts.link);
        self.add_node(operation.id)
    }

    /// For a branch, returns the index of an open branch with the same post-dominator. In a loop,
    /// that is the test of the previous iteration.
    fn previous_iteration(&self, facts: &InstructionFacts) -> Option<usize> {
        let mut branches = self.frame.open_branches.iter();
        let same_join = || branches.position(|&(join, _)| join == facts.post_dominator);
        facts.class.is_branch.then(same_join).flatten()
    }

    /// Handles a `ret` that pops the stack address `slot`. After a longjmp, it ends several frames.
    fn return_from(&mut self, slot: u64) {
        let (writer, frame) = (self.writers.get(slot), self.frame.call);
        // Nodes are numbered in time, so a writer later than the call has overwritten the slot.
        self.return_address_writer = if writer > frame { writer } else { 0 };
        if writer > frame {
            self.smash.get_or_insert(Smash { writer, frame });
        }
        let mut is_innermost = true;
        while (self.frame.address).map_or(is_innermost, |address| address <= slot)
            && self.leave_function()
        {
            is_innermost = false;
        }
    }

    /// Ends the innermost frame, and those that have jumped to it. Returns whether a caller is known.
    pub fn leave_function(&mut self) -> bool {
        loop {
            let Some(caller) = self.callers.pop() else {
                self.frame = StackFrame::default();
                return false;
            };
            let ended = std::mem::replace(&mut self.frame, caller);
            // If a library called this function, its next callback is within the same call.
            self.is_last_transfer_a_jump = false;
            if self.values.is_some() {
                self.last_transfer = ended.call;
            }
            if !ended.is_tail_call {
                return true;
            }
        }
    }

    /// Closes the branches whose paths join at `address`. Each has decided what the registers hold
    /// that its other path would have written.
    fn close_branches(&mut self, address: u64) {
        let branches = &mut self.frame.open_branches;
        let Some(joined) = branches.iter().position(|&(join, _)| join == Some(address)) else {
            return;
        };
        for (_, branch) in branches.drain(joined..) {
            let facts = &self.instructions.all[self.graph.instruction(branch) as usize];
            for slot in
                slots(facts.written_before_join).filter(|&slot| self.registers[slot] < branch)
            {
                self.left_by_branch[slot] = (self.registers[slot], branch);
            }
        }
    }

    /// Returns the first smash of a frame that has returned, or else the innermost of a live one.
    pub fn first_smash(&mut self) -> Option<Smash> {
        let mut highest = 0;
        // The stack grows down, so a frame that is not above all later ones was left by a longjmp.
        let is_live = |frame: &&StackFrame| {
            let slot = frame.saved.map_or(0, |(slot, _)| slot);
            let is_above = slot > highest;
            highest = highest.max(slot);
            is_above
        };
        let frames = std::iter::once(&self.frame).chain(self.callers.iter().rev());
        let live = (frames.filter(is_live)).find_map(|frame| frame.smash(&mut self.writers));
        self.smash.or(live)
    }

    /// Returns the address of an operand on the stack, for an operation that never recorded it.
    pub fn stack_address(&self, operation: &Operation) -> Option<u64> {
        let base = self.frame.bases[stack_base(operation)?];
        (base != 0).then(|| base.wrapping_add(operation.instruction.memory_displacement64()))
    }

    /// Adds the node for a fault in this operation. A bad access depends on its address alone.
    pub fn add_fault(&mut self, operation: &Operation, is_access: bool) -> Node {
        let facts = self.mark_as_run(operation);
        // An operation such as `mov rax, [rax]` has overwritten its address register, so undo that.
        if let Some((slot, before)) = self.overwritten_base
            && self.graph.instruction(self.last) == operation.id
        {
            self.registers[slot] = before;
        }
        match is_access {
            _ if operation.summary.flow == Flow::Return => {
                (self.graph).add_edge(self.return_address_writer, Link::Copied)
            }
            true => self.depend_on_registers(facts.addressing, Link::Copied),
            false => self.graph.add_edge(self.last, Link::Copied),
        }
        self.add_node(operation.id)
    }

    /// Adds a node that stands for the earlier `call` as the fault, and depends on the `test` by
    /// which the handler that it called has decided to fail.
    pub fn add_failed_check(&mut self, call: Node, test: Node) -> Node {
        self.graph.add_edge(test, Link::Controlled);
        for edge in self.graph.edges(call).to_vec() {
            self.graph.add_edge(edge.node(), edge.link());
        }
        self.heap.add_node(&[]);
        (self.graph).add_node(self.graph.instruction(call), self.graph.frame(call))
    }

    fn mark_as_run(&mut self, operation: &Operation) -> InstructionFacts {
        let facts = &mut self.instructions.all[operation.id as usize];
        facts.first_run.get_or_insert(self.graph.end());
        *facts
    }

    /// Returns the calls under way whose instruction is on the stack many times over.
    pub fn recursive_calls(&self) -> Vec<Node> {
        const MIN_REPEATS: usize = 8;
        let calls = self.callers.iter().map(|frame| frame.call);
        let mut calls = Vec::from_iter(calls.filter(|&call| call != 0));
        let mut counts: HashMap<u32, usize> = HashMap::new();
        for &call in &calls {
            *counts.entry(self.graph.instruction(call)).or_default() += 1;
        }
        calls.retain(|&call| counts[&self.graph.instruction(call)] >= MIN_REPEATS);
        calls
    }
}

/// Returns the index in [`StackFrame::bases`] of an operand's base, if it has no index register.
fn stack_base(operation: &Operation) -> Option<usize> {
    let instruction = &operation.instruction;
    let mut bases = FRAME_BASES.into_iter();
    let base = bases.position(|base| base == instruction.memory_base());
    base.filter(|_| instruction.memory_index() == Register::None)
}

impl<'a> FlowVisitor<'a> for GraphBuilder<'a> {
    fn enter(&mut self, _: u32, block: &[Operation<'a>]) {
        let first = &block[0];
        if first.id as usize == self.instructions.all.len() {
            self.instructions.add_block(block);
            if let Some(values) = &mut self.values {
                values.add_block(block, &self.instructions.all[first.id as usize..]);
            }
        }
        match (self.library_call.take(), &mut self.values) {
            // The function that jumped to it was a library's callback, so no result is recorded.
            (Some(call), _) if call.is_tail_call && call.has_model() => {
                self.end_call(&call, None, 0)
            }
            (Some(call), Some(values)) if !call.is_tail_call => {
                values.suspend_call(self.callers.len(), call)
            }
            _ => {}
        }
        if first.summary.is_entry {
            let frame = StackFrame {
                call: self.last_transfer,
                is_tail_call: std::mem::take(&mut self.is_last_transfer_a_jump),
                ..StackFrame::default()
            };
            self.callers.push(std::mem::replace(&mut self.frame, frame));
        }
        self.close_branches(first.address.offset);
    }

    fn execute(&mut self, operation: &Operation<'a>, values: &[u64]) {
        let (mut facts, address) = (self.mark_as_run(operation), values[0]);
        if operation.summary.flow != Flow::Next {
            self.is_last_transfer_a_jump =
                !matches!(operation.summary.flow, Flow::Call | Flow::Return);
        }
        if operation.recorded == Recorded::Arguments {
            self.last_transfer = self.begin_call(operation, &facts, values);
            return;
        }
        // A conditional move copies one of its two registers. At a fault, the choice is unknown.
        if let (Recorded::Condition, Recorded::KEEPS | Recorded::MOVES) =
            (operation.recorded, values[0])
        {
            let source = operation
                .instruction
                .op_register(u32::from(values[0] == Recorded::MOVES));
            (facts.operands, facts.link) = (slot_set(source), Link::Copied);
        }
        if let Some(base) = stack_base(operation)
            && operation.recorded == Recorded::Address
        {
            let displacement = operation.instruction.memory_displacement64();
            self.frame.bases[base] = address.wrapping_sub(displacement);
        }
        let node = match operation.summary.flow {
            Flow::Return => {
                let elf = &self.instructions.program.modules()[0].elf;
                if self.callers.len() <= 1
                    && elf.function_containing(facts.function.offset) == Some("main")
                {
                    self.main_result = self.registers[Register::RAX.number()];
                }
                return self.return_from(address);
            }
            _ if facts.is_transparent => self.pass_through(&facts, operation, address),
            _ if facts.only_locates_frame => 0,
            _ => self.add_operation(&facts, operation, address),
        };
        if self.values.is_some() && (facts.is_transparent || facts.only_locates_frame) {
            self.add_bookkeeping_node(operation.id, node);
        }
        if let Some(values) = &mut self.values {
            values.executed(self.graph.end() - 1, operation, &facts, address);
        }
        if facts.writes & slot_set(Register::RBX) != 0 {
            self.frame.bases[FRAME_BASES.len() - 1] = 0;
        }
        let overwritten = slots(facts.writes & facts.addressing).next();
        self.overwritten_base = overwritten.map(|slot| (slot, self.registers[slot]));
        slots(facts.writes).for_each(|slot| self.registers[slot] = node);
        self.writers.fill(address, operation.stores, node);
        self.written_since_call |= facts.writes;
        if operation.summary.flow != Flow::Next {
            self.last_transfer = node;
        }
        if facts.class.is_branch {
            // A loop's test replaces that of the previous iteration, to which it has an edge.
            if let Some(previous) = self.previous_iteration(&facts) {
                self.frame.open_branches.truncate(previous);
            }
            self.frame.open_branches.push((facts.post_dominator, node));
        }
    }

    fn returned(&mut self, result: u64, length: u64) {
        let depth = self.callers.len();
        if let Some(call) = self.library_call.take() {
            self.end_call(&call, Some(result), length);
        } else if let Some(call) =
            (self.values.as_mut()).and_then(|values| values.resume_call(depth))
        {
            // The user's code has run within the call, so its result needs a later node.
            let source = self.registers[Register::RAX.number()];
            let node = self.add_bookkeeping_node(call.instruction, source);
            if let Some(values) = &mut self.values {
                values.returned(node, &call, Some(result), length);
            }
        }
    }

    fn produced(&mut self, operation: &Operation<'a>, outputs: &[u64]) {
        if let Some(values) = &mut self.values {
            values.produced(operation, outputs);
        }
        // For a push from memory, the destination is known only from the second output, rsp.
        if operation.instruction.mnemonic() == Mnemonic::Push && operation.loads > 0 {
            self.writers.fill(outputs[1], operation.loads, self.last);
        }
    }

    fn function_started(&mut self, start: Address, stack_pointer: u64, first_argument: u64) {
        if let Some(values) = &mut self.values {
            let entry = FunctionEntry {
                first: self.graph.end(),
                frame: self.frame.call,
                function: start,
                stack_pointer,
            };
            values.function_started(entry, first_argument);
        }
    }
}
