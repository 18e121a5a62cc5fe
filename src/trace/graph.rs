//! The storage of a dynamic dependence graph, compact enough for tens of millions of nodes.

/// An execution of an instruction. Later ones have higher numbers, and 0 stands for none.
pub type Node = u32;

/// The relation of an earlier execution to a later one that depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// The later one copies the earlier one's value.
    Copied,
    /// The later one computes its value from the earlier one's.
    Computed,
    /// The earlier one gave the address that is read or written.
    Addressed,
    /// The earlier one called the function.
    Called,
    /// The earlier one is the branch that led here.
    Controlled,
    /// The earlier one freed the block that the fault is in, or called what did.
    Freed,
    /// The earlier one allocated the block that the fault is beside.
    Allocated,
    /// A branch tests a value on which the fault depends.
    Tested,
    /// The earlier one is the test that kept or picked the value that the later one reads, by
    /// skipping an assignment to a register or by a conditional move.
    Chosen,
}

impl Link {
    pub fn carries_value(self) -> bool {
        matches!(self, Self::Copied | Self::Computed)
    }
}

const LINK_BITS: u32 = 4;

/// A node and a link in one word. The default stands for no edge.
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
        use Link::*;
        const ALL: [Link; 9] = [
            Copied, Computed, Addressed, Called, Controlled, Freed, Allocated, Tested, Chosen,
        ];
        ALL[self.0 as usize % (1 << LINK_BITS)]
    }
}

#[derive(Clone, Copy, Default)]
struct NodeData {
    instruction: u32,
    /// The node's edges in `Graph::edges` run from the previous node's `edges_end` to this one.
    edges_end: u32,
    frame: Node,
}

/// A graph that grows by one node at a time, and in which every edge leads to an earlier node.
pub struct Graph {
    nodes: Vec<NodeData>,
    edges: Vec<Edge>,
}

impl Graph {
    pub fn new() -> Self {
        Self {
            nodes: vec![NodeData::default()],
            edges: Vec::new(),
        }
    }

    /// Returns the number that the next node will get.
    pub fn end(&self) -> Node {
        self.nodes.len() as Node
    }

    /// Makes the next node that is added depend on `earlier`, unless that is 0.
    pub fn add_edge(&mut self, earlier: Node, link: Link) {
        let edge = Edge::new(earlier, link);
        if earlier != 0 && self.pending_edges().last() != Some(&edge) {
            self.edges.push(edge);
        }
    }

    /// Returns the edges that the next node has so far.
    pub fn pending_edges(&self) -> &[Edge] {
        &self.edges[self.nodes[self.nodes.len() - 1].edges_end as usize..]
    }

    /// Adds a node with the pending edges, which ran within the call `frame`.
    pub fn add_node(&mut self, instruction: u32, frame: Node) -> Node {
        self.nodes.push(NodeData {
            instruction,
            edges_end: self.edges.len() as u32,
            frame,
        });
        self.end() - 1
    }

    /// Returns the id of the instruction that `node` is an execution of.
    pub fn instruction(&self, node: Node) -> u32 {
        self.nodes[node as usize].instruction
    }

    /// Returns the call within which `node` ran.
    pub fn frame(&self, node: Node) -> Node {
        self.nodes[node as usize].frame
    }

    /// Returns the calls that were under way when `node` ran, innermost first.
    pub fn callers(&self, node: Node) -> impl Iterator<Item = Node> {
        let caller = |&node: &Node| Some(self.frame(node)).filter(|&call| call != 0);
        std::iter::successors(caller(&node), caller)
    }

    pub fn edges(&self, node: Node) -> &[Edge] {
        let end = |node: Node| self.nodes[node as usize].edges_end as usize;
        &self.edges[end(node - 1)..end(node)]
    }

    /// Returns the branch that decided that `node` would run, if its function has one.
    pub fn controller(&self, node: Node) -> Option<Node> {
        let mut edges = self.edges(node).iter();
        edges.find_map(|edge| (edge.link() == Link::Controlled).then_some(edge.node()))
    }

    /// Returns the nodes from whose values that of `node` is copied or computed.
    pub fn operands(&self, node: Node) -> impl Iterator<Item = Node> {
        let edges = self.edges(node).iter();
        edges.filter_map(|edge| edge.link().carries_value().then_some(edge.node()))
    }
}
