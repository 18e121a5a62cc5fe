//! Where the slice of a crash starts, and the events that a report should point out: where a null
//! pointer was made, and where a block was allocated, freed and first misused.

use std::collections::HashSet;
use std::iter::once;

use iced_x86::FlowControl;

use super::LONGEST_CHAIN;
use super::distance::Distances;
use crate::failure::{self, FailureKind};
use crate::program::Address;
use crate::trace::heap::Allocation;
use crate::trace::{Link, Node, Trace};

/// If an earlier bad access caused the crash, that access is at distance 0 and the crash at this.
const STEPS_AFTER_BAD_ACCESS: u16 = 2;

pub struct Landmark {
    pub kind: LandmarkKind,
    /// The instruction, then the calls that were under way.
    pub stack: Vec<Address>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LandmarkKind {
    MadeNull,
    StoredNull,
    Allocated {
        size: Option<u64>,
    },
    Freed,
    /// This and the following are bad accesses before the crash, which nothing reported.
    UsedFreed,
    Overran,
    Smashed,
}

/// Tells `distances` where to start, and returns the landmarks in the order of time.
pub fn start_search(trace: &Trace, distances: &mut Distances<'_>) -> Vec<Landmark> {
    let end = &trace.end;
    if !end.recursive_calls.is_empty() {
        (end.recursive_calls.iter()).for_each(|&call| distances.start_at(call, 0));
        return Vec::new();
    }
    distances.failed_test = end.failed_test;
    let is_smashed = is_smashed(trace);
    let bad_access = first_bad_access(trace).filter(|_| !is_smashed);
    let first_wrong = match bad_access {
        Some((access, block)) if access != end.node => {
            let kind = (block.freed).map_or(LandmarkKind::Overran, |_| LandmarkKind::UsedFreed);
            Some((kind, access))
        }
        _ if is_smashed => smashing_write(trace).map(|write| (LandmarkKind::Smashed, write)),
        _ => None,
    };
    distances.start_at(end.node, first_wrong.map_or(0, |_| STEPS_AFTER_BAD_ACCESS));
    if let Some((_, node)) = first_wrong {
        distances.start_at(node, 0);
    }
    let mut events = Vec::from_iter(first_wrong);
    if is_null_fault(trace) {
        events.extend(null_history(trace));
    }
    if let Some((access, block)) = bad_access {
        let size = block.size();
        events.push((LandmarkKind::Allocated { size }, block.allocated));
        events.extend(block.freed.map(|freed| (LandmarkKind::Freed, freed)));
        match block.freed {
            None => distances.add_cause(access, block.allocated, Link::Allocated),
            Some(freed) => {
                distances.add_cause(access, freed, Link::Freed);
                distances.add_release(access, outermost_release(trace, freed, access));
            }
        }
    }
    events.retain(|&(_, node)| node != 0);
    events.sort_by_key(|&(_, node)| node);
    let landmark = |(kind, node): (LandmarkKind, Node)| {
        let calls = once(node).chain(trace.callers(node)).take(LONGEST_CHAIN);
        let stack = calls.map(|call| trace.address(call)).collect();
        Landmark { kind, stack }
    };
    events.into_iter().map(landmark).collect()
}

/// Returns whether the crash is an access through a null pointer.
pub fn is_null_fault(trace: &Trace) -> bool {
    let is_plain_fault = trace.end.recursive_calls.is_empty() && !is_smashed(trace);
    is_plain_fault
        && trace
            .outcome
            .crash()
            .is_none_or(|crash| crash.handler().is_empty() && crash.kind.is_crash())
        && trace.end.address.is_some_and(failure::is_null)
}

/// Returns whether the crash is a `ret` or a stack canary check that found its frame overwritten.
fn is_smashed(trace: &Trace) -> bool {
    trace.outcome.crash().is_some_and(|crash| {
        let faulting =
            (crash.faulting_instruction()).and_then(|address| trace.program.instruction(address));
        crash.kind == FailureKind::StackSmashing
            || faulting.is_some_and(|faulting| faulting.flow_control() == FlowControl::Return)
    })
}

/// Returns the first bad access to the heap, which may be the fault itself, and its block.
fn first_bad_access(trace: &Trace) -> Option<(Node, &Allocation)> {
    let end = &trace.end;
    let earlier = (end.first_bad_access.as_ref()).map(|(access, block)| (*access, block));
    let earlier = earlier.filter(|&(access, _)| trace.address(access) != trace.address(end.node));
    earlier.or(end.block.as_ref().map(|block| (end.node, block)))
}

/// Returns the latest value from another line that the faulting return, or its check, has read.
fn smashing_write(trace: &Trace) -> Option<Node> {
    const MAX_EPILOGUE_NODES: usize = 16;
    let is_on_fault_line = |node: &Node| trace.same_line(*node, trace.end.node);
    let recent = (1..=trace.end.node).rev().take(MAX_EPILOGUE_NODES);
    let read = recent
        .take_while(is_on_fault_line)
        .flat_map(|node| trace.operands(node));
    // The prologue's write stores the canary, and so is not the overflow.
    read.filter(|node| !is_on_fault_line(node) && !trace.facts(*node).in_prologue)
        .max()
}

/// Of `freed` and the calls that led to it, returns the one made by a function that is still under
/// way at `access`. That function is the likeliest to have kept the pointer across the call.
fn outermost_release(trace: &Trace, freed: Node, access: Node) -> Node {
    let under_way: HashSet<Node> = trace.callers(access).collect();
    let calls = once(freed).chain(trace.callers(freed));
    let finished = calls.take_while(|call| !under_way.contains(call));
    finished.last().unwrap_or(freed)
}

/// Returns where the fault's null pointer began and where it was last stored, provided that it has
/// one source at each step.
fn null_history(trace: &Trace) -> Vec<(LandmarkKind, Node)> {
    let (fault, class) = (trace.end.node, |node: Node| trace.facts(node).class);
    let (mut node, mut stored) = (fault, None);
    while node == fault || !class(node).is_call {
        let mut sources: Vec<Node> = trace.operands(node).collect();
        if sources.is_empty() {
            break;
        } else if sources.len() > 1 {
            // An offset is computed from an index, and the pointer to which it is added is copied.
            sources.retain(|&source| !trace.computes(source));
        }
        let [source] = sources[..] else {
            return Vec::new();
        };
        node = source;
        stored = stored.or(class(node).stores.then_some(node));
    }
    // A load with no source read what was there before the trace began.
    if trace.address(node) == trace.address(fault) || class(node).fetches {
        return Vec::new();
    }
    let is_elsewhere = stored.is_none_or(|stored| !trace.same_line(stored, node));
    let made = is_elsewhere.then_some((LandmarkKind::MadeNull, node));
    let stored = stored.map(|stored| (LandmarkKind::StoredNull, stored));
    made.into_iter().chain(stored).collect()
}
