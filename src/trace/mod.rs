//! One recorded run of the program, with any outcome, and the questions that it answers.
//!
//! A [`Recording`] holds the raw stream of the probes, and builds a [`Trace`] from it. That is a
//! dynamic dependence graph: a [`Node`] for each execution of an instruction, with an edge to each
//! earlier execution on which it depends. The Causal and Contrast methods take a [`Slice`] of it,
//! and `diagnosis` walks it. A trace that was recorded with values also has a [`ValueHistory`].

mod alignment;
mod builder;
mod ending;
mod graph;
mod heap;
mod instructions;
mod library;
mod pool;
mod recording;
mod shadow;
mod slice;
mod values;

use std::sync::Arc;

use iced_x86::Instruction;

pub use alignment::{Alignment, Parting};
pub use builder::Smash;
pub use graph::{Link, Node};
pub use heap::Allocation;
pub use recording::{Recording, TraceSettings};
pub use slice::{Landmark, LandmarkKind, Part, PathToFault, Slice, SliceError, SlicedInstruction};
pub use values::{BlockEventKind, InputValue, Number, ObservedValue, ValueHistory, ValueSource};

use crate::engine::probe::undecorated;
use crate::failure::Outcome;
use crate::program::{Address, Program, SourceLine};
use ending::TraceEnd;
use graph::Graph;
use heap::Heap;
use instructions::InstructionFacts;
use values::{ValueLog, ValueRecorder};

/// The dependence graph of one run, with what is known of its heap and its end.
pub struct Trace {
    pub program: Arc<Program>,
    pub outcome: Outcome,
    /// Whether the run was too long, so that the trace lacks its start.
    pub is_truncated: bool,
    pub end: TraceEnd,
    graph: Graph,
    /// The instructions that the graph's nodes are executions of, by their ids.
    instructions: Vec<InstructionFacts>,
    heap: Heap,
    values: Option<ValueLog>,
}

impl Trace {
    /// Returns the earlier nodes on which `node` depends.
    pub fn edges(&self, node: Node) -> impl Iterator<Item = (Node, Link)> {
        let edges = self.graph.edges(node).iter();
        edges.map(|edge| (edge.node(), edge.link()))
    }

    /// Returns the nodes from whose values that of `node` is copied or computed. Registers come
    /// before memory.
    pub fn operands(&self, node: Node) -> impl Iterator<Item = Node> {
        self.graph.operands(node)
    }

    /// Returns whether `node` computes its value from others, instead of copying it.
    pub fn computes(&self, node: Node) -> bool {
        self.edges(node).any(|(_, link)| link == Link::Computed)
    }

    /// Returns the branch that decided that `node` would run, if its function has one.
    pub fn controller(&self, node: Node) -> Option<Node> {
        self.graph.controller(node)
    }

    /// Returns the controller of `node`, then that branch's controller, and so on.
    pub fn controllers(&self, node: Node) -> impl Iterator<Item = Node> {
        std::iter::successors(self.controller(node), |&branch| self.controller(branch))
    }

    /// Returns the call within which `node` ran, which identifies its stack frame. That is 0 for
    /// the outermost frame.
    pub fn frame(&self, node: Node) -> Node {
        self.graph.frame(node)
    }

    /// Returns the calls that were under way when `node` ran, innermost first.
    pub fn callers(&self, node: Node) -> impl Iterator<Item = Node> {
        self.graph.callers(node)
    }

    pub fn address(&self, node: Node) -> Address {
        self.facts(node).address
    }

    /// Returns the user's lines of a node: its own, then the calls through which it was inlined.
    pub fn lines(&self, node: Node) -> Vec<SourceLine> {
        // An optimiser may merge several lines' accesses, but not their sanitizer reports.
        let (crash, address) = (self.outcome.crash(), self.address(node));
        let reported = crash.filter(|_| node == self.end.node).and_then(|crash| {
            let sites = crash
                .attribution
                .as_ref()
                .map_or(&crash.stack, |attribution| &attribution.sites);
            sites.first().copied()
        });
        let address = reported.unwrap_or(address);
        let attributed = crash.and_then(|crash| crash.frames_of_site(&self.program, address));
        let mut lines = attributed.unwrap_or_else(|| self.program.frames(address));
        lines.retain(|line| !line.in_system_header());
        lines
    }

    pub fn instruction(&self, node: Node) -> Instruction {
        let instruction = self.program.instruction(self.address(node));
        instruction.unwrap_or_default()
    }

    /// Returns the undecorated name of the function outside the user's code that `node` calls.
    pub fn library_callee(&self, node: Node) -> Option<&str> {
        let (module, index) = self.program.locate(self.address(node))?;
        let leaves = module.code[index].target.is_none();
        let name = leaves.then(|| self.program.callee(self.address(node)))?;
        name.map(undecorated).or(self.facts(node).called_by_pointer)
    }

    pub fn same_line(&self, first: Node, second: Node) -> bool {
        self.facts(first).class.line == self.facts(second).class.line
    }

    /// Returns whether `node` loads from memory outside its own stack frame.
    pub fn fetches(&self, node: Node) -> bool {
        self.facts(node).class.fetches
    }

    /// Returns whether `node` stores to memory outside its own stack frame.
    pub fn stores(&self, node: Node) -> bool {
        self.facts(node).class.stores
    }

    /// Returns whether a conditional branch was taken, if the node that follows it shows that.
    pub fn is_taken(&self, branch: Node) -> Option<bool> {
        let next = self.address(Some(branch + 1).filter(|&next| next < self.graph.end())?);
        let leads_there = |offset: u64| {
            let start = Address {
                offset,
                ..self.address(branch)
            };
            self.program.first_own_from(start) == Some(next)
        };
        let instruction = self.instruction(branch);
        let is_taken = leads_there(instruction.near_branch_target());
        (is_taken != leads_there(instruction.next_ip())).then_some(is_taken)
    }

    pub fn reads_flags(&self, node: Node) -> bool {
        self.facts(node).operands & instructions::FLAGS_SLOT_SET != 0
    }

    /// Returns the node that set the flags which a branch, a `setcc` or a conditional move reads.
    pub fn flags_setter(&self, node: Node) -> Option<Node> {
        let sets_flags = |&from: &Node| self.facts(from).writes & instructions::FLAGS_SLOT_SET != 0;
        let inputs = self
            .edges(node)
            .filter(|&(_, link)| link.carries_value() || link == Link::Chosen);
        inputs.map(|(from, _)| from).filter(sets_flags).max()
    }

    pub fn is_call(&self, node: Node) -> bool {
        self.facts(node).class.is_call
    }

    /// Returns the block that the library call `call` allocated, if it did.
    pub fn block_allocated_by(&self, call: Node) -> Option<&Allocation> {
        let all = &self.heap.allocations;
        all.iter()
            .rfind(|block| block.allocated == call && call != 0)
    }

    /// Returns each instruction that ran, with its last execution.
    pub fn last_executions(&self) -> impl Iterator<Item = (Address, Node)> {
        let mut last = vec![0; self.instructions.len()];
        (1..self.graph.end()).for_each(|node| last[self.graph.instruction(node) as usize] = node);
        let addresses = self.instructions.iter().map(|facts| facts.address);
        addresses.zip(last).filter(|&(_, node)| node != 0)
    }

    pub fn is_branch(&self, node: Node) -> bool {
        self.facts(node).class.is_branch
    }

    fn facts(&self, node: Node) -> &InstructionFacts {
        &self.instructions[self.graph.instruction(node) as usize]
    }
}
