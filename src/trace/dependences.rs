//! The dependence graph of one crashing run, for those who ask their own questions of it.

use iced_x86::Instruction;

pub use super::builder::Smash;
use super::fault::run_to_fault;
use super::graph::Graph;
pub use super::graph::{Link, Node};
use super::recording::Recording;
use super::shape::Shape;
use crate::engine::exec::{Error, Executor};
use crate::engine::probe::undecorated;
use crate::failure::{Crash, Outcome};
use crate::program::{Address, Program, SourceLine};

/// Less than Causal follows, since every worker holds a graph of its own.
const MOST_WORDS: usize = 12 << 20;

pub struct Dependences<'a> {
    pub program: &'a Program,
    pub crash: Crash,
    /// The last node.
    pub fault: Node,
    pub fault_address: u64,
    /// The call that freed the block at the fault's address, or made the block beside it.
    pub heap_call: Option<(Node, Link)>,
    /// The first frame whose return address or saved register was overwritten.
    pub smash: Option<Smash>,
    graph: Graph,
    shapes: Vec<Shape>,
}

impl<'a> Dependences<'a> {
    /// `executor` must have the flow probes. `None` if `input` does not crash this time, or its run
    /// cannot be followed. A run that has smashed its stack is followed though it passes, since
    /// where it then goes depends on the layout, which the probes change. Its crash has no kind.
    pub fn trace(
        program: &'a Program,
        executor: &mut Executor<'_>,
        input: &[u8],
    ) -> Result<Option<Self>, Error> {
        let (outcome, recording) = Recording::of(executor, input, MOST_WORDS)?;
        if !matches!(outcome, Outcome::Crash(_) | Outcome::Pass(_)) {
            return Ok(None);
        }
        let Some(built) = recording.build(program, || false) else {
            return Ok(None);
        };
        let (mut walker, mut builder) = (built.walker, built.builder);
        if builder.last == 0 || outcome.crash().is_none() && builder.first_smash().is_none() {
            return Ok(None);
        }
        let crash = outcome.crash().cloned().unwrap_or_default();
        let fault = run_to_fault(program, &crash, &mut walker, &mut builder);
        let pointer = builder.graph.sources(fault).next().unwrap_or(0);
        let block = builder.heap.blame(pointer, executor.fault_address());
        Ok(Some(Self {
            heap_call: block
                .filter(|it| it.made != 0 || it.freed.is_some())
                .map(|it| {
                    it.freed
                        .map_or((it.made, Link::Allocated), |at| (at, Link::Freed))
                }),
            fault_address: executor.fault_address(),
            smash: builder.first_smash(),
            graph: builder.graph,
            shapes: builder.shapes.all,
            program,
            crash,
            fault,
        }))
    }

    /// The earlier nodes that `node` depends on.
    pub fn edges(&self, node: Node) -> impl Iterator<Item = (Node, Link)> {
        let edges = self.graph.edges(node).iter();
        edges.map(|edge| (edge.node(), edge.link()))
    }

    /// Those that gave it a value.
    pub fn operands(&self, node: Node) -> impl Iterator<Item = (Node, Link)> {
        let is_value = |(_, link): &(Node, Link)| link.carries_value();
        self.edges(node).filter(is_value)
    }

    /// The call within which `node` ran, which thus names its frame; 0 in the outermost.
    pub fn call(&self, node: Node) -> Node {
        self.graph.call(node)
    }

    pub fn address(&self, node: Node) -> Address {
        self.shape(node).address
    }

    /// The user's lines of a node: its own, then the calls through which it was inlined.
    pub fn lines(&self, node: Node) -> Vec<SourceLine> {
        // An optimiser may let several lines share an access, but not the sanitizer's report.
        let reported = self.crash.stack.first().filter(|_| node == self.fault);
        let mut lines = self
            .program
            .frames(reported.map_or(self.address(node), |at| *at));
        lines.retain(|line| !line.in_system_header());
        lines
    }

    pub fn instruction(&self, node: Node) -> Instruction {
        let instruction = self.program.instruction(self.address(node));
        instruction.unwrap_or_default()
    }

    /// The function outside the user's code that `node` calls, without decoration.
    pub fn library_callee(&self, node: Node) -> Option<&'a str> {
        let (module, index) = self.program.locate(self.address(node))?;
        let leaves = module.code[index].target.is_none();
        let name = leaves.then(|| self.program.callee(self.address(node)))?;
        name.map(undecorated)
    }

    pub fn same_line(&self, a: Node, b: Node) -> bool {
        self.shape(a).origin.line == self.shape(b).origin.line
    }

    /// Whether `node` loads from memory outside its own frame.
    pub fn fetches(&self, node: Node) -> bool {
        self.shape(node).origin.fetches
    }

    pub fn is_branch(&self, node: Node) -> bool {
        self.shape(node).origin.is_branch
    }

    fn shape(&self, node: Node) -> &Shape {
        &self.shapes[self.graph.instruction(node) as usize]
    }
}
