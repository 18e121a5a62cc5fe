//! How near each instruction comes to the fault, and what part it plays there.

use super::graph::{Edge, Graph, Link, Node};

/// What a line does with the value, or the decision, that it passes on towards the fault.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub enum Part {
    /// The bad access itself, or a call of a runaway recursion.
    Faults,
    /// It computes the value, or it is a constant there.
    Makes,
    /// It copies the value out of an object.
    Fetches,
    /// It copies the value into an object.
    Stores,
    /// It copies the value between variables, arguments and results.
    Carries,
    Calls,
    /// It calls what frees the block, in the function that then goes on to the fault.
    Releases,
    /// Its branch lets the fault's own code run.
    Guards,
    /// Its branch lets code run that gives the fault a value.
    Steers,
    /// It tests a value on the way to the fault, and lets it pass.
    Tests,
}

const PARTS: usize = Part::Tests as usize + 1;

/// An instruction's nearest execution in each part.
pub type Parts = [Option<Nearest>; PARTS];

/// What the search knows of an instruction.
#[derive(Clone, Copy, Default)]
pub struct Origin {
    /// Equal for instructions of one source line.
    pub line: u32,
    pub is_branch: bool,
    pub is_call: bool,
    /// Whether it reads, or writes, memory other than its own frame.
    pub fetches: bool,
    pub stores: bool,
}

type Quarters = u16;
const FAR: Quarters = Quarters::MAX;
const STEP: Quarters = 4;

/// The best way known from a node to the fault.
#[derive(Clone, Copy)]
struct Way {
    quarters: Quarters,
    /// Whether the node's own result leaves its line.
    leaves: bool,
    /// Whether the line's computing has been paid for. It costs one step however many
    /// instructions it takes, so neither the optimiser nor a loop changes a distance.
    paid: bool,
    /// Whether it goes from line to line by branches and calls alone.
    is_direct: bool,
    /// The edge by which the way leaves the line.
    onward: Edge,
}

/// The execution of an instruction that is nearest to the fault in one part.
#[derive(Clone, Copy)]
pub struct Nearest {
    pub part: Part,
    pub steps: f64,
    pub node: Node,
    onward: Edge,
}

pub struct Distances<'a> {
    graph: &'a Graph,
    origins: &'a [Origin],
    ways: Vec<Way>,
    releases: Vec<Node>,
}

impl<'a> Distances<'a> {
    pub fn new(graph: &'a Graph, origins: &'a [Origin]) -> Self {
        let none = Way {
            quarters: FAR,
            leaves: false,
            paid: false,
            is_direct: false,
            onward: Edge::default(),
        };
        Self {
            ways: vec![none; graph.end() as usize],
            releases: Vec::new(),
            graph,
            origins,
        }
    }

    fn origin(&self, node: Node) -> Origin {
        self.origins[self.graph.instruction(node) as usize]
    }

    /// Makes `fault` an end of the search, which lies `steps` from what is to be explained.
    pub fn start_at(&mut self, fault: Node, steps: u16) {
        let way = &mut self.ways[fault as usize];
        (way.quarters, way.leaves, way.onward) = (steps * STEP, true, Edge::default());
        way.is_direct = true;
    }

    /// Makes `fault` depend on the call that made or freed its block.
    pub fn blame(&mut self, fault: Node, call: Node, link: Link) {
        if call != 0 {
            self.relax(fault, call, link);
        }
    }

    /// As `blame`, for the call that the freeing of the block and the fault's own calls part at.
    pub fn blame_release(&mut self, fault: Node, call: Node) {
        self.relax(fault, call, Link::Freed);
        self.releases.push(call);
    }

    fn relax(&mut self, node: Node, from: Node, link: Link) {
        let way = self.ways[node as usize];
        let is_value = matches!(link, Link::Copied | Link::Computed | Link::Addressed);
        let stays = is_value && self.origin(from).line == self.origin(node).line;
        let computes = link != Link::Copied && !way.paid;
        let cost = match link {
            Link::Controlled => 2 * STEP,
            _ if !is_value => STEP,
            _ => Quarters::from(computes) * (STEP - 1) + Quarters::from(!stays),
        };
        let quarters = way.quarters.saturating_add(cost);
        let best = &mut self.ways[from as usize];
        if quarters < best.quarters {
            *best = Way {
                quarters,
                leaves: !stays,
                is_direct: way.is_direct
                    && (stays || matches!(link, Link::Controlled | Link::Called)),
                paid: stays && (way.paid || computes),
                onward: if stays {
                    way.onward
                } else {
                    Edge::new(node, link)
                },
            };
        }
    }

    /// For each instruction, its nearest execution in each part that it plays.
    pub fn measure(&mut self) -> Vec<Parts> {
        let graph = self.graph;
        // Every edge leads to an earlier node, so one sweep finds all the shortest paths.
        for node in (1..graph.end()).rev() {
            if self.ways[node as usize].quarters != FAR {
                for edge in graph.edges(node) {
                    self.relax(node, edge.node(), edge.link());
                }
                if graph.call(node) != 0 {
                    self.relax(node, graph.call(node), Link::Called);
                }
            }
        }
        let mut nearest = vec![[None; PARTS]; self.origins.len()];
        // For each node, its part, and the value nearest to the fault that its line drew on.
        let mut drawn: Vec<(Part, Node)> = vec![(Part::Makes, 0); graph.end() as usize];
        for node in 1..graph.end() {
            let (part, source) = self.draw(node, &drawn);
            drawn[node as usize] = (part, source);
            let mut offer = |part: Part, quarters: Quarters, onward: Edge| {
                let best: &mut Option<Nearest> =
                    &mut nearest[graph.instruction(node) as usize][part as usize];
                let steps = f64::from(quarters) / f64::from(STEP);
                if quarters != FAR && best.is_none_or(|best| steps <= best.steps) {
                    *best = Some(Nearest {
                        part,
                        steps,
                        node,
                        onward,
                    });
                }
            };
            let (way, origin) = (self.ways[node as usize], self.origin(node));
            if way.leaves {
                let part = match way.onward.link() {
                    _ if way.onward == Edge::default() => Part::Faults,
                    _ if self.releases.contains(&node) => Part::Releases,
                    Link::Called | Link::Freed => Part::Calls,
                    _ if origin.is_branch && way.is_direct => Part::Guards,
                    _ if origin.is_branch => Part::Steers,
                    _ => part,
                };
                offer(part, way.quarters, way.onward);
            }
            // A value that matters only because this branch tests it is no find.
            let tested = self.ways[source as usize];
            let leads_here = graph.instruction(tested.onward.node());
            let is_own = tested.onward != Edge::default()
                && self.origins[leads_here as usize].line == origin.line;
            if origin.is_branch && source != 0 && !(is_own && tested.quarters >= way.quarters) {
                let quarters = tested.quarters.saturating_add(STEP);
                offer(Part::Tests, quarters, Edge::new(source, Link::Tested));
            }
        }
        nearest
    }

    fn draw(&self, node: Node, drawn: &[(Part, Node)]) -> (Part, Node) {
        let origin = self.origin(node);
        let (mut part, mut nearest) = (None, 0);
        for edge in self.graph.edges(node) {
            if edge.link().carries_value() {
                let (before, source) = match self.origin(edge.node()).line == origin.line {
                    true => drawn[edge.node() as usize],
                    false => (Part::Carries, edge.node()),
                };
                let own = match edge.link() {
                    Link::Computed => Part::Makes,
                    _ if origin.is_call => Part::Makes,
                    _ if origin.fetches => Part::Fetches,
                    _ if origin.stores => before.min(Part::Stores),
                    _ => before,
                };
                part = Some(own.min(part.unwrap_or(own)));
                if self.ways[source as usize].quarters < self.ways[nearest as usize].quarters {
                    nearest = source;
                }
            }
        }
        (part.unwrap_or(Part::Makes), nearest)
    }

    /// `None` if the fault does not depend on the node.
    pub fn steps(&self, node: Node) -> Option<f64> {
        let quarters = self.ways[node as usize].quarters;
        (quarters != FAR).then(|| f64::from(quarters) / f64::from(STEP))
    }

    /// The nodes by which an execution leads to the fault, each with how it depends on the last.
    pub fn chain(&self, from: &Nearest) -> impl Iterator<Item = (Link, Node)> {
        let onward = |edge: &Edge| Some(self.ways[edge.node() as usize].onward);
        std::iter::successors(Some(from.onward), onward)
            .take_while(|edge| edge.node() != 0)
            .map(|edge| (edge.link(), edge.node()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measure(graph: &Graph, origins: &[Origin]) -> Vec<Vec<(Part, f64)>> {
        let mut distances = Distances::new(graph, origins);
        distances.start_at(graph.end() - 1, 0);
        let parts = |all: &Parts| all.iter().flatten().map(|it| (it.part, it.steps)).collect();
        distances.measure().iter().map(parts).collect()
    }

    fn lines(count: u32) -> Vec<Origin> {
        let origin = |line| Origin {
            line,
            ..Origin::default()
        };
        (0..count).map(origin).collect()
    }

    #[test]
    fn distances_follow_the_cheapest_way_and_reach_checks_of_the_value() {
        // 0: p = 0;  1: q = p;  2: if (p) log();  3: other = 1;  4: *q
        let mut origins = lines(5);
        origins[2].is_branch = true;
        let mut graph = Graph::new();
        let born = graph.close(0, 0);
        graph.link(born, Link::Copied);
        let copied = graph.close(1, 0);
        graph.link(born, Link::Computed);
        graph.close(2, 0);
        graph.close(3, 0);
        graph.link(copied, Link::Addressed);
        graph.close(4, 0);
        let expected = [
            vec![(Part::Makes, 1.25)],
            vec![(Part::Carries, 1.0)],
            vec![(Part::Tests, 2.25)],
            vec![],
            vec![(Part::Faults, 0.0)],
        ];
        assert_eq!(measure(&graph, &origins), expected);
    }

    #[test]
    fn the_rounds_of_a_loop_add_no_distance() {
        // 0: p = start;  1: while (...) p++;  2: *p
        let found = [1, 100].map(|rounds| {
            let mut graph = Graph::new();
            let mut value = graph.close(0, 0);
            for _ in 0..rounds {
                graph.link(value, Link::Computed);
                value = graph.close(1, 0);
            }
            graph.link(value, Link::Copied);
            graph.close(2, 0);
            measure(&graph, &lines(3))
        });
        assert_eq!(found[0], found[1]);
        assert_eq!(found[0][0], [(Part::Makes, 1.25)]);
    }
}
