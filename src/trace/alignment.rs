//! Walks two runs of one program side by side, to find the branches at which they part.

use super::{Node, Trace};

/// A branch or a call that both runs reach alike, and leave in different ways.
#[derive(Clone, Copy)]
pub struct Parting {
    /// Its execution in each run.
    pub nodes: [Node; 2],
}

pub struct Alignment {
    /// The partings after which the runs meet again, earliest first.
    pub passing: Vec<Parting>,
    /// The parting after which the first run ends, without meeting the other again.
    pub lasting: Option<Parting>,
}

impl Alignment {
    /// Aligns the whole of two runs, up to the node `last` of the first.
    pub fn new(runs: [&Trace; 2], last: Node) -> Self {
        let (mut at, mut passing) = ([1; 2], Vec::new());
        let ends = [last + 1, runs[1].graph.end()];
        let meet = |nodes: [Node; 2]| {
            let is_within = nodes[0] < ends[0] && nodes[1] < ends[1];
            is_within && runs[0].address(nodes[0]) == runs[1].address(nodes[1])
        };
        let lasting = loop {
            let mut next = [0, 1].map(|run| runs[run].next_instruction(at[run]));
            if next[0] >= ends[0] {
                break None;
            } else if !meet(next) {
                let (parting, mut around) = (Parting { nodes: at }, at);
                next = [0, 1].map(|run| runs[run].end_of_region(at[run], at[run]));
                // A jump out of the function, as by an exception, leaves the calls around it too.
                while !meet(next) && next[0] < ends[0] && around[0] != 0 {
                    around = [0, 1].map(|run| runs[run].enclosing(around[run]));
                    next = [0, 1].map(|run| runs[run].end_of_region(around[run], next[run] - 1));
                }
                if !meet(next) {
                    break Some(parting);
                }
                passing.push(parting);
            }
            at = next;
        };
        Self { passing, lasting }
    }
}

impl Trace {
    /// Returns the first node after `node` that is of another instruction.
    fn next_instruction(&self, node: Node) -> Node {
        let (end, own) = (self.graph.end(), self.graph.instruction(node));
        (node + 1..end)
            .find(|&later| self.graph.instruction(later) != own)
            .unwrap_or(end)
    }

    /// Returns the branch that let `node` run, or else the call of its function, or 0.
    fn enclosing(&self, node: Node) -> Node {
        match node {
            0 => 0,
            _ => self.controller(node).unwrap_or(self.frame(node)),
        }
    }

    /// Returns the first node after `from` that would have run whatever the branch or the call
    /// `decision` had done.
    fn end_of_region(&self, decision: Node, from: Node) -> Node {
        let (end, frame) = (self.graph.end(), self.frame(decision));
        let is_outside = |&node: &Node| {
            let is_free = || self.controller(node).is_none_or(|branch| branch < decision);
            let is_own = self.frame(node) == frame && self.address(node) != self.address(decision);
            self.frame(node) < frame || is_own && is_free()
        };
        (from + 1..end)
            .find(|node| decision != 0 && is_outside(node))
            .unwrap_or(end)
    }
}
