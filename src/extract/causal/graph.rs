//! The dynamic dependence graph of one run, and each instruction's distance from the fault in it.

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
    /// It freed the block that the fault is in.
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

    /// In quarters of a step. A line takes many instructions at -O0 and few at -O2, so within a
    /// line values cost less.
    fn cost(self, same_line: bool) -> Quarters {
        match (self, same_line) {
            (Self::Copied, true) => 0,
            (Self::Copied, false) => 1,
            (Self::Computed | Self::Addressed, true) => 2,
            (Self::Controlled, _) => 8,
            _ => 4,
        }
    }
}

type Quarters = u16;
const FAR: Quarters = Quarters::MAX;
const LINK_BITS: u32 = 3;

/// What the graph knows of an instruction.
#[derive(Clone, Copy)]
pub struct Origin {
    /// Equal for instructions of one source line.
    pub line: u32,
    pub is_branch: bool,
}

/// The nearest execution of an instruction to the fault.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Nearest {
    pub steps: f64,
    pub node: Node,
    /// How the next line on the way to the fault depends on it, and that line's instruction.
    /// The fault's own line has none.
    pub onward: Option<(Link, u32)>,
}

pub struct Graph {
    /// For each node, its instruction and where its edges end.
    nodes: Vec<(u32, u32)>,
    /// Each is an earlier node, and a link in the low bits.
    edges: Vec<u32>,
}

impl Graph {
    pub fn new() -> Self {
        Self {
            nodes: vec![(0, 0)],
            edges: Vec::new(),
        }
    }

    /// Adds an edge to the node that the next call of `close` makes.
    pub fn link(&mut self, from: Node, link: Link) {
        let edge = from << LINK_BITS | link as u32;
        if from != 0 && self.pending().last() != Some(&edge) {
            self.edges.push(edge);
        }
    }

    fn pending(&self) -> &[u32] {
        &self.edges[self.nodes[self.nodes.len() - 1].1 as usize..]
    }

    pub fn close(&mut self, instruction: u32) -> Node {
        self.nodes.push((instruction, self.edges.len() as u32));
        self.nodes.len() as Node - 1
    }

    pub fn instruction(&self, node: Node) -> u32 {
        self.nodes[node as usize].0
    }

    pub fn edges_of(&self, node: usize) -> impl Iterator<Item = (usize, Link)> {
        let edges = &self.edges[self.nodes[node - 1].1 as usize..self.nodes[node].1 as usize];
        edges.iter().map(|&edge| {
            (
                (edge >> LINK_BITS) as usize,
                Link::ALL[edge as usize % Link::ALL.len()],
            )
        })
    }

    /// For each of `origins`, how near it comes to any of `faults`, if they depend on it at all.
    pub fn nearest(&self, faults: &[Node], origins: &[Origin]) -> Vec<Option<Nearest>> {
        let origin = |node: usize| origins[self.nodes[node].0 as usize];
        let mut distance = vec![FAR; self.nodes.len()];
        // The edge by which each node's way to the fault leaves its line.
        let mut onward = vec![0u32; self.nodes.len()];
        faults
            .iter()
            .for_each(|&fault| distance[fault as usize] = 0);
        // Every edge leads to an earlier node, so one sweep finds all the shortest paths.
        for node in (1..self.nodes.len()).rev() {
            for (from, link) in
                self.edges_of(node)
                    .take(if distance[node] == FAR { 0 } else { usize::MAX })
            {
                let same_line = origin(from).line == origin(node).line;
                let through = distance[node].saturating_add(link.cost(same_line));
                if through < distance[from] {
                    distance[from] = through;
                    onward[from] = if same_line {
                        onward[node]
                    } else {
                        (node as u32) << LINK_BITS | link as u32
                    };
                }
            }
        }
        let mut nearest: Vec<Option<Nearest>> = vec![None; origins.len()];
        // A missing or incomplete check shows as a branch that tests a value on the way to the
        // fault and yet lets it pass. This is the nearest such value that each node draws on.
        let mut drawn = vec![0; self.nodes.len()];
        for node in 1..self.nodes.len() {
            let values = self
                .edges_of(node)
                .filter(|(_, link)| matches!(link, Link::Copied | Link::Computed));
            let sources = values.map(|(from, _)| {
                if origin(from).line == origin(node).line {
                    drawn[from]
                } else {
                    from as Node
                }
            });
            let source = sources
                .chain([node as Node])
                .min_by_key(|&source| distance[source as usize])
                .unwrap_or(0);
            drawn[node] = source;
            let tested = distance[source as usize].saturating_add(Link::Tested.cost(false));
            let (quarters, edge) = match origin(node).is_branch && tested < distance[node] {
                true => (tested, source << LINK_BITS | Link::Tested as u32),
                false => (distance[node], onward[node]),
            };
            let (steps, best) = (
                f64::from(quarters) / 4.0,
                &mut nearest[self.nodes[node].0 as usize],
            );
            if quarters != FAR && best.is_none_or(|best| steps <= best.steps) {
                let onward = (edge != 0).then(|| {
                    (
                        Link::ALL[edge as usize % Link::ALL.len()],
                        self.instruction(edge >> LINK_BITS),
                    )
                });
                *best = Some(Nearest {
                    steps,
                    node: node as Node,
                    onward,
                });
            }
        }
        nearest
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distances_follow_the_cheapest_way_and_reach_checks_of_the_value() {
        // 0: p = f();  1: q = p;  2: if (p) log();  3: other = 1;  4: *q
        let origins: Vec<Origin> = (0..5)
            .map(|line| Origin {
                line,
                is_branch: line == 2,
            })
            .collect();
        let mut graph = Graph::new();
        let born = graph.close(0);
        graph.link(born, Link::Copied);
        let copied = graph.close(1);
        graph.link(born, Link::Computed);
        graph.close(2);
        graph.close(3);
        graph.link(copied, Link::Addressed);
        let fault = graph.close(4);
        let found: Vec<_> = graph
            .nearest(&[fault], &origins)
            .iter()
            .map(|it| it.map(|it| (it.steps, it.onward)))
            .collect();
        let expected = [
            Some((1.25, Some((Link::Copied, 1)))),
            Some((1.0, Some((Link::Addressed, 4)))),
            Some((2.25, Some((Link::Tested, 0)))),
            None,
            Some((0.0, None)),
        ];
        assert_eq!(found, expected);
    }
}
