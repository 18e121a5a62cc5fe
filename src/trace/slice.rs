//! What is kept of the graph: each instruction's part in the crash, and the crash's landmarks.

use std::collections::{HashMap, HashSet};

use super::builder::Builder;
use super::distance::{Distances, Nearest, Origin, Part, Parts};
use super::graph::{Graph, Link, Node};
use super::heap::Misuse;
use super::shape::Shapes;
use crate::failure;
use crate::program::Address;

/// How many steps the crash counts for when it only follows from an earlier bad access.
const AFTER_A_MISUSE: u16 = 2;
/// Nobody reads a longer chain, and few lines so far off are ever shown.
const LONGEST_CHAIN: usize = 40;
const FARTHEST_CHAINED: f64 = 12.0;

pub enum Ending {
    /// With the address that it tried to reach, if it is a bad access.
    Fault { node: Node, address: Option<u64> },
    /// A return, or the check before it, has found its frame overwritten.
    Smashed(Node),
    /// The calls under way that exhaust the stack.
    Recursion(Vec<Node>),
}

pub struct Slice {
    /// In the order in which they first ran.
    pub executed: Vec<Executed>,
    /// In the order of time.
    pub landmarks: Vec<Landmark>,
    /// Whether the fault is through a null pointer.
    pub is_null: bool,
    /// Whether only the last part of the run was followed.
    pub is_cut: bool,
}

pub struct Landmark {
    pub event: Event,
    /// The instruction, then the calls under way.
    pub stack: Vec<Address>,
}

/// An instruction that the crashing run executed.
pub struct Executed {
    pub address: Address,
    /// Whether it is on the opening line of a function that has other lines.
    pub is_opening: bool,
    /// From how many places its function was called.
    pub callers: u32,
    /// Empty unless its result leaves its line on the way to the fault.
    pub involvements: Vec<Involvement>,
    /// `None` if the fault does not depend on it, nor on a value that it tests.
    pub nearest: Option<Execution>,
}

#[derive(Clone, Copy)]
pub struct Execution {
    pub steps: f64,
    /// How many executions of the instruction followed.
    pub later: u64,
}

pub struct Involvement {
    pub part: Part,
    pub steps: f64,
    /// The next lines on the way to the fault, each with how it depends on the one before.
    pub chain: Vec<(Link, Address)>,
    /// Whether the chain goes all the way.
    pub is_whole: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    MadeNull,
    StoredNull,
    Allocated {
        size: Option<u64>,
    },
    Freed,
    /// A bad access before the crash, which nothing reported.
    UsedFreed,
    Overran,
    Smashed,
}

impl Slice {
    pub fn of(builder: Builder<'_>, ending: &Ending, is_cut: bool) -> Self {
        let misuse = first_misuse(&builder, ending);
        let (graph, shapes) = (builder.graph, builder.shapes);
        drop((builder.memory, builder.heap));
        let origins: Vec<Origin> = shapes.all.iter().map(|shape| shape.origin).collect();
        let address = |node: Node| shapes.all[graph.instruction(node) as usize].address;
        let mut distances = Distances::new(&graph, &origins);
        let (mut events, mut is_null) = (Vec::new(), false);
        match *ending {
            Ending::Recursion(ref calls) => calls.iter().for_each(|&it| distances.start_at(it, 0)),
            Ending::Smashed(node) => {
                let write = smashing_write(&graph, &shapes, node);
                distances.start_at(node, write.map_or(0, |_| AFTER_A_MISUSE));
                write.into_iter().for_each(|it| distances.start_at(it, 0));
                events.extend(write.map(|it| (Event::Smashed, it)));
            }
            Ending::Fault { node, address } => {
                let earlier = misuse.filter(|&(access, _)| access != node);
                distances.start_at(node, earlier.map_or(0, |_| AFTER_A_MISUSE));
                events.extend(earlier.map(|(access, block)| {
                    (
                        block.freed.map_or(Event::Overran, |_| Event::UsedFreed),
                        access,
                    )
                }));
                is_null = address.is_some_and(failure::is_null);
                if is_null {
                    events.extend(null_history(&graph, &origins, node));
                }
            }
        }
        if let Some((access, block)) = misuse {
            distances.start_at(access, 0);
            events.push((Event::Allocated { size: block.size }, block.made));
            events.extend(block.freed.map(|freed| (Event::Freed, freed)));
            match block.freed {
                None => distances.blame(access, block.made, Link::Allocated),
                Some(freed) => {
                    distances.blame(access, freed, Link::Freed);
                    distances.blame_release(access, parting(&graph, freed, access));
                }
            }
        }
        events.retain(|&(_, node)| node != 0);
        events.sort_by_key(|&(_, node)| node);

        let nearest = distances.measure();
        let involvement = |it: &Nearest| {
            let mut chain = distances
                .chain(it)
                .map(|(link, node)| (link, address(node)));
            let longest = if it.steps <= FARTHEST_CHAINED {
                LONGEST_CHAIN
            } else {
                1
            };
            Involvement {
                part: it.part,
                steps: it.steps,
                chain: chain.by_ref().take(longest).collect(),
                is_whole: chain.next().is_none(),
            }
        };
        let callers = count_callers(&graph, &shapes);
        let executions = nearest_executions(&graph, &distances, &nearest);
        let with_body = shapes.all.iter().filter(|it| !it.in_prologue);
        let with_body: HashSet<_> = with_body.map(|it| shapes.entry(it.address)).collect();
        let executed = (shapes.all.iter().zip(&nearest).zip(executions))
            .filter(|((shape, _), _)| shape.has_run)
            .map(|((shape, parts), nearest)| {
                let function = shapes.entry(shape.address);
                Executed {
                    address: shape.address,
                    is_opening: shape.in_prologue && with_body.contains(&function),
                    callers: callers.get(&function).map_or(1, |&it| it),
                    involvements: parts.iter().flatten().map(involvement).collect(),
                    nearest,
                }
            });
        let landmark = |&(event, node): &(Event, Node)| {
            let calls = std::iter::once(node).chain(graph.stack(node));
            let stack = calls.take(LONGEST_CHAIN).map(address).collect();
            Landmark { event, stack }
        };
        Self {
            executed: executed.collect(),
            landmarks: events.iter().map(landmark).collect(),
            is_null,
            is_cut,
        }
    }
}

/// The first bad access to the heap, which may be the fault itself, and its block.
fn first_misuse(builder: &Builder<'_>, ending: &Ending) -> Option<(Node, Misuse)> {
    let &Ending::Fault { node, address } = ending else {
        return None;
    };
    let graph = &builder.graph;
    let is_elsewhere = |it: &(Node, Misuse)| graph.instruction(it.0) != graph.instruction(node);
    let pointer = graph.sources(node).next().unwrap_or(0);
    let fatal = || Some((node, builder.heap.blame(pointer, address?)?));
    builder.misuse.filter(is_elsewhere).or_else(fatal)
}

/// The latest value from another line that the return at `fault`, or its check, has read.
fn smashing_write(graph: &Graph, shapes: &Shapes<'_>, fault: Node) -> Option<Node> {
    const LONGEST_EPILOGUE: usize = 16;
    let shape = |node: Node| shapes.all[graph.instruction(node) as usize];
    let is_own = |node: &Node| shape(*node).origin.line == shape(fault).origin.line;
    let own = (1..=fault).rev().take(LONGEST_EPILOGUE).take_while(is_own);
    let read = own.flat_map(|node| graph.sources(node));
    // The prologue's write is the canary itself.
    read.filter(|it| !is_own(it) && !shape(*it).in_prologue)
        .max()
}

/// For the start of each function, from how many places it was called.
fn count_callers(graph: &Graph, shapes: &Shapes<'_>) -> HashMap<Option<Address>, u32> {
    let (mut pairs, mut newest) = (HashSet::new(), 0);
    for node in 1..graph.end() {
        let call = graph.call(node);
        if call > newest {
            newest = call;
            pairs.insert((graph.instruction(node), graph.instruction(call)));
        }
    }
    let entry = |first: u32| shapes.entry(shapes.all[first as usize].address);
    let pairs: HashSet<_> = pairs.iter().map(|it| (entry(it.0), it.1)).collect();
    let mut counts = HashMap::new();
    for (function, _) in pairs {
        *counts.entry(function).or_default() += 1;
    }
    counts
}

/// For each instruction. Of executions that are equally near, it takes the last.
fn nearest_executions(
    graph: &Graph,
    distances: &Distances<'_>,
    nearest: &[Parts],
) -> Vec<Option<Execution>> {
    let mut all: Vec<Option<Execution>> = vec![None; nearest.len()];
    for node in 1..graph.end() {
        let instruction = graph.instruction(node) as usize;
        let tested = nearest[instruction][Part::Tests as usize].filter(|it| it.node == node);
        let steps = distances
            .steps(node)
            .into_iter()
            .chain(tested.map(|it| it.steps));
        match (steps.reduce(f64::min), &mut all[instruction]) {
            (Some(steps), best) if best.is_none_or(|it| steps <= it.steps) => {
                *best = Some(Execution { steps, later: 0 })
            }
            (_, Some(best)) => best.later += 1,
            (_, None) => {}
        }
    }
    all
}

/// Of `freed` and the calls that led to it, the one made by a function that is still under way at
/// `access`. That function is the likeliest to have kept the pointer across the call.
fn parting(graph: &Graph, freed: Node, access: Node) -> Node {
    let under_way: HashSet<Node> = graph.stack(access).collect();
    let calls = std::iter::once(freed).chain(graph.stack(freed));
    let finished = calls.take_while(|call| !under_way.contains(call));
    finished.last().unwrap_or(freed)
}

/// Where the fault's pointer began and was last stored, as far as it has one source at each step.
fn null_history(graph: &Graph, origins: &[Origin], fault: Node) -> Vec<(Event, Node)> {
    let origin = |node: Node| origins[graph.instruction(node) as usize];
    let (mut node, mut stored) = (fault, None);
    // An offset is computed from an index, and the pointer to which it is added is copied.
    let is_copy = |node: &Node| {
        graph
            .edges(*node)
            .iter()
            .all(|it| it.link() != Link::Computed)
    };
    while node == fault || !origin(node).is_call {
        let mut sources: Vec<Node> = graph.sources(node).collect();
        if sources.is_empty() {
            break;
        } else if sources.len() > 1 {
            sources.retain(is_copy);
        }
        let [source] = sources[..] else {
            return Vec::new();
        };
        node = source;
        stored = stored.or(origin(node).stores.then_some(node));
    }
    // A load with no source read what was there before we looked.
    if graph.instruction(node) == graph.instruction(fault) || origin(node).fetches {
        return Vec::new();
    }
    let made = Some(node).filter(|&it| stored.is_none_or(|at| origin(at).line != origin(it).line));
    let events = [(Event::MadeNull, made), (Event::StoredNull, stored)];
    events
        .into_iter()
        .filter_map(|(event, node)| Some((event, node?)))
        .collect()
}
