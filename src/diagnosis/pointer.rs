//! Finds the origin of a null pointer, a zero divisor or a dangling pointer.

use iced_x86::Register;

use super::clue::{CallPath, Clue};
use super::value_slice::{ValueOrigin, ValueSlice, call_stack, field_of, is_load};
use super::{CauseEvidence, Diagnoser};
use crate::program::Operands;
use crate::trace::{Link, Node, Trace};

/// Returns whether `node` accesses a static variable.
fn is_static(trace: &Trace, node: Node) -> bool {
    trace.instruction(node).is_ip_rel_memory_operand()
}

impl Diagnoser<'_> {
    /// Finds where a zero was made. A null pointer may be a valid result or state that every
    /// receiver must test for, so crashes have one cause only if the same line took it from a call
    /// or memory.
    pub(super) fn zero(&self, slice: &ValueSlice<'_>, is_pointer: bool) -> Option<CauseEvidence> {
        let trace = self.trace;
        let is_zero = |(_, origin): &&(Node, ValueOrigin)| {
            matches!(origin, ValueOrigin::Zero | ValueOrigin::Cleared(_))
        };
        let &(node, origin) = slice.origins.iter().find(is_zero)?;
        // Beside a real pointer, a zero is an offset, and the address is merely a wild one.
        let is_object = |(_, origin): &(Node, ValueOrigin)| {
            matches!(origin, ValueOrigin::Heap | ValueOrigin::Global(_))
        };
        if trace.library_callee(self.start).is_none()
            && slice.origins.first().is_some_and(is_object)
        {
            return None;
        }
        let (writer, field) = match origin {
            ValueOrigin::Cleared(writer) => {
                let mut onward = slice.path_from(node);
                let load = onward.find(|&next| is_load(&trace.instruction(next)));
                (writer, load.map(|load| field_of(trace, load)))
            }
            _ => (node, None),
        };
        let fetches = Vec::from_iter(slice.path_from(node).filter(|&next| self.is_fetch(next)));
        let returned =
            slice.return_path_before(node, fetches.first().copied().unwrap_or(trace.end.node + 1));
        let at = match writer {
            0 => None,
            // The innermost of inlined functions made it, and the others were handed it.
            _ if origin == ValueOrigin::Zero && fetches.is_empty() && returned.len() == 1 => {
                trace.lines(writer).into_iter().next()
            }
            // Name a line, as optimisers duplicate code, and skip shared `calloc` wrappers.
            _ => self.call_path(&self.with_wrappers(writer)).pop(),
        };
        let clue = |taken| Clue::Zero {
            instruction: (at.is_none() && !is_static(trace, node)).then(|| trace.address(node)),
            at: at.clone(),
            field,
            is_pointer,
            taken,
        };
        let taker = |return_path: Vec<Node>| self.call_path(&return_path[return_path.len() - 1..]);
        let mut clues = Vec::new();
        if origin == ValueOrigin::Zero && returned.len() > 1 {
            let call = taker(returned);
            clues.push(clue(call.clone()));
            // One null check after the call would repair every reason for that result.
            clues.extend((is_pointer && fetches.is_empty()).then_some(Clue::NullResult(call)));
        } else if let Some(&fetch) = fetches.last() {
            let mut taken = taker(slice.return_path(fetch));
            // A cleared member breaks the same assumption on any line (line 0) of the function.
            if origin == ValueOrigin::Zero && fetches.len() == 1 && !is_static(trace, fetch) {
                taken.iter_mut().take(1).for_each(|line| line.line = 0);
            }
            clues.push(clue(taken));
        } else {
            clues.push(clue(taker(returned)));
        }
        Some(CauseEvidence::new(clues, vec![clue(CallPath::new())]))
    }

    /// Recognises a null pointer that the optimiser knew of, and replaced by an access to a fixed
    /// address. No value leads there, so only the inlined calls tell who took the pointer.
    pub(super) fn known_null(&self) -> Option<CauseEvidence> {
        let access = self.trace.instruction(self.start);
        let is_fixed = access.has_memory_operand()
            && [access.memory_base(), access.memory_index()] == [Register::None; 2];
        let clue = || Clue::KnownNull(self.trace.lines(self.start));
        is_fixed.then(|| CauseEvidence::new(vec![clue()], Vec::new()))
    }

    /// Finds the call that freed the block. Returns `None` if the pointer was never to the freed
    /// block, which a wild index merely hit.
    pub(super) fn freed(&self, slice: &ValueSlice<'_>) -> Option<CauseEvidence> {
        let trace = self.trace;
        let blamed = self.heap_call().filter(|(_, link)| *link == Link::Freed);
        let blamed = blamed.map(|(free, _)| free);
        let blocks: Vec<Node> = slice.originating(ValueOrigin::Heap).collect();
        let shared = |free: Node| {
            let freed = ValueSlice::from_operands(trace, free);
            let freed = Vec::from_iter(freed.originating(ValueOrigin::Heap));
            Some((free, *blocks.iter().find(|block| freed.contains(block))?))
        };
        let is_free = |&node: &Node| {
            let callee = trace.library_callee(node);
            matches!(callee, Some("free" | "delete" | "realloc" | "reallocarray"))
        };
        let (free, holder) = match blocks.iter().min() {
            Some(&oldest) => {
                let frees = (oldest + 1..self.start).filter(is_free);
                let (free, made) = blamed.into_iter().chain(frees).find_map(shared)?;
                let stored = slice.path_from(made).take_while(|&node| node < free).last();
                (free, self.with_wrappers(stored.unwrap_or(made)))
            }
            // The allocation is not in the slice, so identify the pointer by where it was used.
            None => (blamed?, call_stack(trace, self.start).take(2).collect()),
        };
        // A destructor that frees a member may be called too early, so its caller counts too.
        let wrappers = self.with_wrappers(free);
        let freed = ValueSlice::from_operands(trace, free);
        let frame = trace.frame(wrappers[wrappers.len() - 1]);
        let mut own = freed.nodes().filter(|&node| trace.frame(node) == frame);
        let frees_a_member = own.any(|node| self.is_fetch(node) && !is_static(trace, node));
        let calls = self.with_returned_callers(wrappers.clone(), usize::from(frees_a_member));
        let clue = Clue::Freed {
            at: self.call_path(&calls),
            pointer: self.call_path(&holder),
            released: self.releases(free),
        };
        let hint = Clue::Freed {
            at: self.call_path(&wrappers),
            pointer: CallPath::new(),
            released: CallPath::new(),
        };
        Some(CauseEvidence::new(vec![clue], vec![hint]))
    }

    /// Returns whether `node` loads a value that another call has left in memory.
    pub(super) fn is_fetch(&self, node: Node) -> bool {
        let trace = self.trace;
        let writer = trace.operands(node).last();
        node != self.start
            && trace.fetches(node)
            && writer.is_none_or(|writer| trace.frame(writer) != trace.frame(node))
    }
}
