//! The backward slice of a crash, reduced to what ranking needs: how near each instruction comes
//! to the fault, what part it plays there, and the landmarks on the way.

mod distance;
mod landmarks;

use std::collections::{HashMap, HashSet};
use std::time::Instant;

pub use distance::Part;
pub use landmarks::{Landmark, LandmarkKind};

use super::{Link, Node, Recording, Trace, TraceSettings};
use crate::engine::exec::{self, Subject};
use crate::failure::Outcome;
use crate::program::Address;
use distance::{Distances, NearestByPart, NearestInPart};

/// So many instructions take some 700 MB.
const USUAL_SETTINGS: TraceSettings = TraceSettings::values(16 << 20);
/// A runaway recursion only repeats itself, so less of it is enough.
const RECURSION_SETTINGS: TraceSettings = TraceSettings::values(3 << 20);
/// Nobody reads a longer chain of lines.
const LONGEST_CHAIN: usize = 40;
/// Lines further from the fault than this are rarely shown, so their chains keep only one link.
const MAX_STEPS_WITH_CHAIN: f64 = 12.0;

/// The reason why a crash has no slice.
#[derive(Debug, thiserror::Error)]
pub enum SliceError {
    #[error(transparent)]
    Exec(#[from] exec::Error),
    #[error("the input did not crash when it was traced")]
    NoCrash,
    #[error("the crashing run is too slow to trace in this time")]
    TooSlow,
    #[error("the order of threads is not recorded")]
    Race,
    /// Not even the graph of the run's last part fits in memory.
    #[error("the crashing run computes too much to follow")]
    TooLong,
}

pub struct Slice {
    /// Every instruction that ran, in the order of first execution.
    pub instructions: Vec<SlicedInstruction>,
    /// The landmarks, earliest first.
    pub landmarks: Vec<Landmark>,
    /// Whether the fault is through a null pointer.
    pub is_null: bool,
    /// Whether only the last part of the run was traced.
    pub is_truncated: bool,
}

/// An instruction that the crashing run executed.
pub struct SlicedInstruction {
    pub address: Address,
    /// Whether it is on the opening line of a function that has other lines.
    pub is_opening: bool,
    /// The number of places from which its function was called.
    pub callers: u32,
    /// Its shortest path to the fault for each part that it plays. It has none unless its result
    /// leaves its line on the way to the fault.
    pub paths: Vec<PathToFault>,
    pub nearest: NearestExecution,
}

/// The execution of an instruction that is nearest to the fault, or else its last.
#[derive(Clone, Copy)]
pub struct NearestExecution {
    node: Node,
    /// It is infinite if the fault depends neither on it nor on a value that it tests.
    pub steps: f64,
    /// The number of executions of the instruction that followed it.
    pub later: u64,
    /// Whether it is the instruction's only execution.
    pub is_only: bool,
    /// For a conditional branch, whether it was taken.
    pub is_taken: Option<bool>,
}

pub struct PathToFault {
    pub part: Part,
    pub steps: f64,
    /// The next lines on the way to the fault, each with how it depends on the one before.
    pub chain: Vec<(Link, Address)>,
    /// Whether the chain goes all the way.
    pub is_whole: bool,
}

impl Trace {
    /// Traces the seed with its values. If `deadline` passes during the run, this fails. If it
    /// passes while the graph is built, only the end of the run is kept.
    pub fn of_seed(subject: &Subject, deadline: Option<Instant>) -> Result<Self, SliceError> {
        let expected = subject.crash();
        if expected.race.is_some() {
            return Err(SliceError::Race);
        }
        let recurses = expected.is_stack_overflow();
        let settings = if recurses {
            RECURSION_SETTINGS
        } else {
            USUAL_SETTINGS
        };
        let small = subject.with_small_stack(deadline);
        let traced = small.as_ref().unwrap_or(subject);
        let recording = Recording::with_new_executor(traced, subject.seed(), settings, deadline)?;
        match &recording.outcome {
            Outcome::Crash(crash) if crash.same_failure(expected) => {}
            Outcome::Timeout => return Err(SliceError::TooSlow),
            _ => return Err(SliceError::NoCrash),
        }
        let is_late = || {
            subject.monitor().is_cancelled() || deadline.is_some_and(|end| Instant::now() >= end)
        };
        let trace = recording.into_trace(is_late).ok_or(SliceError::TooLong)?;
        (trace.end.node != 0)
            .then_some(trace)
            .ok_or(SliceError::NoCrash)
    }
}

impl Slice {
    /// Slices a trace backwards from its end, and from the `further` nodes that a diagnosis has
    /// found to be at fault.
    pub fn new(trace: &Trace, further: &[(Node, u16)]) -> Self {
        let classes = Vec::from_iter(trace.instructions.iter().map(|facts| facts.class));
        let mut distances = Distances::new(&trace.graph, &classes);
        let landmarks = landmarks::start_search(trace, &mut distances);
        let further = further.iter().filter(|&&(node, _)| node != trace.end.node);
        further.for_each(|&(node, steps)| distances.start_at(node, steps));
        let nearest_by_part = distances.measure();
        let path = |nearest: &NearestInPart| {
            let chain = distances.chain(nearest);
            let mut chain = chain.map(|(link, node)| (link, trace.address(node)));
            let is_near = nearest.steps <= MAX_STEPS_WITH_CHAIN;
            let length = if is_near { LONGEST_CHAIN } else { 1 };
            PathToFault {
                part: nearest.part,
                steps: nearest.steps,
                chain: chain.by_ref().take(length).collect(),
                is_whole: chain.next().is_none(),
            }
        };
        let callers = count_callers(trace);
        let executions = nearest_executions(trace, &distances, &nearest_by_part);
        let in_bodies = trace.instructions.iter().filter(|facts| !facts.in_prologue);
        let with_body: HashSet<Address> = in_bodies.map(|facts| facts.function).collect();
        let all = trace.instructions.iter().zip(&nearest_by_part);
        let instructions = (all.zip(executions))
            .filter(|((facts, _), _)| facts.first_run.is_some())
            .map(|((facts, parts), nearest)| SlicedInstruction {
                address: facts.address,
                is_opening: facts.in_prologue && with_body.contains(&facts.function),
                callers: callers.get(&facts.function).copied().unwrap_or(1),
                paths: parts.iter().flatten().map(path).collect(),
                nearest,
            });
        Self {
            instructions: instructions.collect(),
            landmarks,
            is_null: landmarks::is_null_fault(trace),
            is_truncated: trace.is_truncated,
        }
    }
}

/// Returns the number of places from which each function was called, by the function's start.
fn count_callers(trace: &Trace) -> HashMap<Address, u32> {
    let (mut calls, mut newest_frame) = (HashSet::new(), 0);
    for node in 1..trace.graph.end() {
        let frame = trace.frame(node);
        if frame > newest_frame {
            newest_frame = frame;
            calls.insert((trace.facts(node).function, trace.graph.instruction(frame)));
        }
    }
    let mut counts = HashMap::new();
    for (function, _) in calls {
        *counts.entry(function).or_default() += 1;
    }
    counts
}

/// Returns each instruction's nearest execution. Of those that are equally near, it takes the last.
fn nearest_executions(
    trace: &Trace,
    distances: &Distances<'_>,
    nearest_by_part: &[NearestByPart],
) -> Vec<NearestExecution> {
    let execution = |node: Node, steps: f64| NearestExecution {
        node,
        steps,
        later: 0,
        is_only: true,
        is_taken: None,
    };
    let mut all = vec![execution(0, f64::INFINITY); nearest_by_part.len()];
    for node in 1..trace.graph.end() {
        let instruction = trace.graph.instruction(node) as usize;
        let as_test = nearest_by_part[instruction][Part::Tests as usize];
        let as_test = as_test.filter(|test| test.node == node);
        let steps = (distances.steps(node).into_iter()).chain(as_test.map(|test| test.steps));
        let (steps, best) = (steps.fold(f64::INFINITY, f64::min), &mut all[instruction]);
        let is_only = best.node == 0
            || best.is_only && trace.graph.instruction(node - 1) as usize == instruction;
        match steps <= best.steps {
            true => *best = execution(node, steps),
            false => best.later += 1,
        }
        best.is_only = is_only;
    }
    for nearest in all
        .iter_mut()
        .filter(|nearest| nearest.node != 0 && trace.is_branch(nearest.node))
    {
        nearest.is_taken = trace.is_taken(nearest.node);
    }
    all
}
