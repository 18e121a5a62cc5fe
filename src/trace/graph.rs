//! The dynamic dependence graph of one run.

/// An execution of an instruction. Later ones have higher numbers, and 0 stands for none.
pub type Node = u32;

/// How one execution depends on an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Copied,
    Computed,
    /// It gave the address that was read or written.
    Addressed,
    /// It called the function.
    Called,
    /// It is the branch that led here.
    Controlled,
    /// It freed the block that the fault is in, or called what did.
    Freed,
    /// It allocated the block that the fault is beside.
    Allocated,
    /// It is a branch that tests a value on which the fault depends.
    Tested,
}

impl Link {
    const ALL: [Self; 8] = [
        Self::Copied,
        Self::Computed,
        Self::Addressed,
        Self::Called,
        Self::Controlled,
        Self::Freed,
        Self::Allocated,
        Self::Tested,
    ];

    pub fn carries_value(self) -> bool {
        matches!(self, Self::Copied | Self::Computed)
    }
}

const LINK_BITS: u32 = 3;

/// A node and a link in one word. The default is none.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Edge(u32);

impl Edge {
    pub fn new(node: Node, link: Link) -> Self {
        Self(node << LINK_BITS | link as u32)
    }

    pub fn node(self) -> Node {
        self.0 >> LINK_BITS
    }

    pub fn link(self) -> Link {
        Link::ALL[self.0 as usize % Link::ALL.len()]
    }
}

#[derive(Clone, Copy, Default)]
struct Record {
    instruction: u32,
    edges_end: u32,
    call: Node,
}

pub struct Graph {
    nodes: Vec<Record>,
    /// Each leads to an earlier node.
    edges: Vec<Edge>,
}

impl Graph {
    pub fn new() -> Self {
        Self {
            nodes: vec![Record::default()],
            edges: Vec::new(),
        }
    }

    /// One more than the latest node.
    pub fn end(&self) -> Node {
        self.nodes.len() as Node
    }

    /// Adds an edge to the node that the next call of `close` makes.
    pub fn link(&mut self, from: Node, link: Link) {
        let edge = Edge::new(from, link);
        if from != 0 && self.pending().last() != Some(&edge) {
            self.edges.push(edge);
        }
    }

    pub fn pending(&self) -> &[Edge] {
        &self.edges[self.nodes[self.nodes.len() - 1].edges_end as usize..]
    }

    pub fn close(&mut self, instruction: u32, call: Node) -> Node {
        self.nodes.push(Record {
            instruction,
            edges_end: self.edges.len() as u32,
            call,
        });
        self.end() - 1
    }

    pub fn instruction(&self, node: Node) -> u32 {
        self.nodes[node as usize].instruction
    }

    /// The call within which a node ran.
    pub fn call(&self, node: Node) -> Node {
        self.nodes[node as usize].call
    }

    /// The calls under way when a node ran, innermost first.
    pub fn stack(&self, node: Node) -> impl Iterator<Item = Node> {
        let outer = |&node: &Node| Some(self.call(node)).filter(|&call| call != 0);
        std::iter::successors(outer(&node), outer)
    }

    pub fn edges(&self, node: Node) -> &[Edge] {
        let [start, end] = [node - 1, node].map(|it| self.nodes[it as usize].edges_end as usize);
        &self.edges[start..end]
    }

    /// The nodes from whose values a node's is copied or computed.
    pub fn sources(&self, node: Node) -> impl Iterator<Item = Node> {
        let values = self.edges(node).iter();
        values
            .filter(|edge| edge.link().carries_value())
            .map(|edge| edge.node())
    }
}
