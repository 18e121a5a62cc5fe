//! A shortest-path search backwards from the fault. It finds how near each instruction comes to the
//! fault, and what part it plays there. src/methods/README.md lists the cost of each kind of step.

use crate::trace::graph::{Edge, Graph, Link, Node};
use crate::trace::instructions::InstructionClass;

/// The role of a line: what it does with the value or decision that it passes towards the fault.
/// The order matters, since a line with several data roles takes the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// It is the bad access itself, or a call of a runaway recursion.
    Faults,
    /// It computes the value, or it is a constant there.
    Makes,
    /// It copies the value into an object.
    Stores,
    /// It copies the value out of an object, or between variables, arguments and results.
    Carries,
    /// It calls the code that leads to the fault, or that frees its block.
    Calls,
    /// It calls what frees the block, in the function that then goes on to the fault.
    Releases,
    /// Its branch lets code run that leads to the fault, or that gives it a value.
    Decides,
    /// It tests a value on the way to the fault, and lets it pass.
    Tests,
}

const PARTS: usize = Part::Tests as usize + 1;

/// An instruction's nearest execution in each part.
pub type NearestByPart = [Option<NearestInPart>; PARTS];

/// A distance in quarters of a step.
type Quarters = u16;
const FAR: Quarters = Quarters::MAX;
const STEP: Quarters = 4;

/// The shortest path known from a node to the fault.
#[derive(Clone, Copy)]
struct ShortestPath {
    quarters: Quarters,
    /// Whether the node's own result leaves its line.
    leaves_line: bool,
    /// Whether the path has already been charged for computing on this line. That is charged once
    /// however many instructions it takes, so neither the optimiser nor a loop changes a distance.
    has_paid: bool,
    /// The edge by which the path leaves the line.
    onward: Edge,
}

/// The execution of an instruction that is nearest to the fault in one part.
#[derive(Clone, Copy)]
pub struct NearestInPart {
    pub part: Part,
    pub steps: f64,
    pub node: Node,
    onward: Edge,
}

pub struct Distances<'a> {
    graph: &'a Graph,
    classes: &'a [InstructionClass],
    paths: Vec<ShortestPath>,
    releases: Vec<Node>,
    /// The branch that decided on a deliberate failure, and so is as good as the fault itself.
    pub failed_test: Option<Node>,
}

impl<'a> Distances<'a> {
    pub fn new(graph: &'a Graph, classes: &'a [InstructionClass]) -> Self {
        let none = ShortestPath {
            quarters: FAR,
            leaves_line: false,
            has_paid: false,
            onward: Edge::default(),
        };
        Self {
            paths: vec![none; graph.end() as usize],
            releases: Vec::new(),
            failed_test: None,
            graph,
            classes,
        }
    }

    fn class(&self, node: Node) -> InstructionClass {
        self.classes[self.graph.instruction(node) as usize]
    }

    /// Makes `fault` a start of the search, which lies `steps` from what is to be explained.
    pub fn start_at(&mut self, fault: Node, steps: u16) {
        let path = &mut self.paths[fault as usize];
        (path.quarters, path.leaves_line, path.onward) = (steps * STEP, true, Edge::default());
    }

    /// Makes `fault` depend on the call that made or freed its block.
    pub fn add_cause(&mut self, fault: Node, call: Node, link: Link) {
        if call != 0 {
            self.relax(fault, call, link);
        }
    }

    /// Makes `fault` depend on the call that led to the freeing of its block, from a function that
    /// is still under way at the fault.
    pub fn add_release(&mut self, fault: Node, call: Node) {
        self.relax(fault, call, Link::Freed);
        self.releases.push(call);
    }

    /// Relaxes an edge: `node` depends on `from`, whose path is replaced if this one is shorter.
    fn relax(&mut self, node: Node, from: Node, link: Link) {
        let path = self.paths[node as usize];
        let is_value = matches!(link, Link::Copied | Link::Computed | Link::Addressed);
        let stays_on_line = is_value && self.class(from).line == self.class(node).line;
        let computes = link != Link::Copied && !path.has_paid;
        let cost = match link {
            Link::Controlled if Some(from) == self.failed_test => 1,
            Link::Controlled | Link::Chosen => 2 * STEP,
            _ if !is_value => STEP,
            // Computing costs three quarters of a step, and moving to another line one quarter.
            _ => Quarters::from(computes) * (STEP - 1) + Quarters::from(!stays_on_line),
        };
        let quarters = path.quarters.saturating_add(cost);
        let best = &mut self.paths[from as usize];
        if quarters < best.quarters {
            let edge = Edge::new(node, link);
            *best = ShortestPath {
                quarters,
                leaves_line: !stays_on_line,
                has_paid: stays_on_line && (path.has_paid || computes),
                onward: if stays_on_line { path.onward } else { edge },
            };
        }
    }

    /// Returns, for each instruction, its nearest execution in each part that it plays.
    pub fn measure(&mut self) -> Vec<NearestByPart> {
        let graph = self.graph;
        // Every edge leads to an earlier node, so one sweep finds all the shortest paths.
        for node in (1..graph.end()).rev() {
            if self.paths[node as usize].quarters != FAR {
                for edge in graph.edges(node) {
                    self.relax(node, edge.node(), edge.link());
                }
                if graph.frame(node) != 0 {
                    self.relax(node, graph.frame(node), Link::Called);
                }
            }
        }
        let mut nearest = vec![[None; PARTS]; self.classes.len()];
        // This memoises `part_and_source` for each node.
        let mut sources: Vec<(Part, Node)> = vec![(Part::Makes, 0); graph.end() as usize];
        for node in 1..graph.end() {
            let (part, source) = self.part_and_source(node, &sources);
            sources[node as usize] = (part, source);
            let mut offer = |part: Part, quarters: Quarters, onward: Edge| {
                let best: &mut Option<NearestInPart> =
                    &mut nearest[graph.instruction(node) as usize][part as usize];
                let steps = f64::from(quarters) / f64::from(STEP);
                if quarters != FAR && best.is_none_or(|best| steps <= best.steps) {
                    *best = Some(NearestInPart {
                        part,
                        steps,
                        node,
                        onward,
                    });
                }
            };
            let (path, class) = (self.paths[node as usize], self.class(node));
            if path.leaves_line {
                let part = match path.onward.link() {
                    _ if path.onward == Edge::default() => Part::Faults,
                    _ if self.releases.contains(&node) => Part::Releases,
                    Link::Called | Link::Freed => Part::Calls,
                    Link::Chosen => Part::Decides,
                    _ if class.is_branch => Part::Decides,
                    _ => part,
                };
                offer(part, path.quarters, path.onward);
            }
            // A value that matters only because this branch tests it does not count.
            let tested = self.paths[source as usize];
            let leads_here = graph.instruction(tested.onward.node());
            let leads_to_this_line = tested.onward != Edge::default()
                && self.classes[leads_here as usize].line == class.line;
            if class.is_branch
                && source != 0
                && !(leads_to_this_line && tested.quarters >= path.quarters)
            {
                let quarters = tested.quarters.saturating_add(STEP);
                offer(Part::Tests, quarters, Edge::new(source, Link::Tested));
            }
        }
        nearest
    }

    /// Returns the part that a node plays if its value leaves its line. Also returns its source:
    /// among the nodes on other lines that feed it, the one nearest to the fault, or 0.
    fn part_and_source(&self, node: Node, sources: &[(Part, Node)]) -> (Part, Node) {
        let class = self.class(node);
        let (mut part, mut nearest) = (None, 0);
        for edge in self.graph.edges(node) {
            if edge.link().carries_value() {
                let (before, source) = match self.class(edge.node()).line == class.line {
                    true => sources[edge.node() as usize],
                    false => (Part::Carries, edge.node()),
                };
                let own = match edge.link() {
                    Link::Computed => Part::Makes,
                    _ if class.is_call => Part::Makes,
                    _ if class.fetches && !class.stores => Part::Carries,
                    _ if class.stores => before.min(Part::Stores),
                    _ => before,
                };
                part = Some(own.min(part.unwrap_or(own)));
                if self.paths[source as usize].quarters < self.paths[nearest as usize].quarters {
                    nearest = source;
                }
            }
        }
        (part.unwrap_or(Part::Makes), nearest)
    }

    /// Returns the distance of a node, or `None` if the fault does not depend on it.
    pub fn steps(&self, node: Node) -> Option<f64> {
        let quarters = self.paths[node as usize].quarters;
        (quarters != FAR).then(|| f64::from(quarters) / f64::from(STEP))
    }

    /// Returns the nodes from an execution to the fault, each with its link to the one before.
    pub fn chain(&self, from: &NearestInPart) -> impl Iterator<Item = (Link, Node)> {
        let onward = |edge: &Edge| Some(self.paths[edge.node() as usize].onward);
        std::iter::successors(Some(from.onward), onward)
            .take_while(|edge| edge.node() != 0)
            .map(|edge| (edge.link(), edge.node()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measure(graph: &Graph, classes: &[InstructionClass]) -> Vec<Vec<(Part, f64)>> {
        let mut distances = Distances::new(graph, classes);
        distances.start_at(graph.end() - 1, 0);
        let parts = |all: &NearestByPart| {
            let played = all.iter().flatten();
            Vec::from_iter(played.map(|nearest| (nearest.part, nearest.steps)))
        };
        distances.measure().iter().map(parts).collect()
    }

    fn lines(count: u32) -> Vec<InstructionClass> {
        let class = |line| InstructionClass {
            line,
            ..InstructionClass::default()
        };
        (0..count).map(class).collect()
    }

    #[test]
    fn distances_follow_the_cheapest_path_and_reach_checks_of_the_value() {
        // 0: p = 0;  1: q = p;  2: if (p) log();  3: other = 1;  4: *q
        let mut classes = lines(5);
        classes[2].is_branch = true;
        let mut graph = Graph::new();
        let made = graph.add_node(0, 0);
        graph.add_edge(made, Link::Copied);
        let copied = graph.add_node(1, 0);
        graph.add_edge(made, Link::Computed);
        graph.add_node(2, 0);
        graph.add_node(3, 0);
        graph.add_edge(copied, Link::Addressed);
        graph.add_node(4, 0);
        let expected = [
            vec![(Part::Makes, 1.25)],
            vec![(Part::Carries, 1.0)],
            vec![(Part::Tests, 2.25)],
            vec![],
            vec![(Part::Faults, 0.0)],
        ];
        assert_eq!(measure(&graph, &classes), expected);
    }

    #[test]
    fn the_iterations_of_a_loop_add_no_distance() {
        // 0: p = start;  1: while (...) p++;  2: *p
        let found = [1, 100].map(|iterations| {
            let mut graph = Graph::new();
            let mut value = graph.add_node(0, 0);
            for _ in 0..iterations {
                graph.add_edge(value, Link::Computed);
                value = graph.add_node(1, 0);
            }
            graph.add_edge(value, Link::Copied);
            graph.add_node(2, 0);
            measure(&graph, &lines(3))
        });
        assert_eq!(found[0], found[1]);
        assert_eq!(found[0][0], [(Part::Makes, 1.25)]);
    }
}
