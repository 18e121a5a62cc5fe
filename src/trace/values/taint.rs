//! Which bytes of the input a value is made from: a backward slice over copies and computations.
//! A byte that only chose a branch or an address on the way does not count.

use std::collections::HashSet;
use std::ops::Range;

use super::input::{StreamPosition, Taint};
use super::memory::overlap;
use super::{BulkEffect, ValueHistory, ValueSource};
use crate::program::zero_extend;
use crate::trace::Node;

/// Bytes are followed back through at most this many calls such as `memcpy`.
const MAX_COPIES: u32 = 256;

/// The bytes of the input from which a value is made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InputTaint {
    /// Sorted ranges of offsets that neither overlap nor touch.
    pub offsets: Vec<Range<usize>>,
    /// Whether `offsets` is the whole origin. It is not if the value also comes from an unmodelled
    /// library function, another file, or the part of a long run that was not kept.
    pub is_complete: bool,
}

struct TaintSearch<'t> {
    history: ValueHistory<'t>,
    /// A bit for each node that the value is made from and that has not been visited.
    pending: Vec<u64>,
    /// Whether each byte of the input has been reached.
    is_reached: Vec<bool>,
    is_complete: bool,
    copies_left: u32,
}

impl<'t> ValueHistory<'t> {
    pub fn input_taint(self, source: &ValueSource) -> InputTaint {
        let mut search = TaintSearch {
            history: self,
            pending: vec![0; (self.end() as usize).div_ceil(64)],
            is_reached: vec![false; self.log.input.bytes.len()],
            is_complete: !self.trace.is_truncated,
            copies_left: MAX_COPIES,
        };
        match source {
            ValueSource::Node(node) => search.add_node(*node),
            ValueSource::Memory(bytes, moment) => match self.is_written_unseen(bytes, *moment) {
                true => search.is_complete = false,
                false => search.add_memory(bytes.clone(), *moment),
            },
            ValueSource::Unknown => search.is_complete = false,
        }
        search.visit_pending();
        let (mut offsets, mut start) = (Vec::new(), 0);
        for run in search.is_reached.chunk_by(|a, b| a == b) {
            offsets.extend(run[0].then_some(start..start + run.len()));
            start += run.len();
        }
        InputTaint {
            offsets,
            is_complete: search.is_complete,
        }
    }

    /// Returns whether `node` loads bytes of the input, or is a library call that parses some.
    pub fn reads_input(self, node: Node) -> bool {
        let is_input = |taint: &Taint| self.log.input.offset(taint.start).is_some();
        !self.layout(node).stores && self.taints_of(node).iter().any(is_input)
    }

    /// Returns the loads before `end` of the same bytes of the input as any of `nodes` loads. The
    /// graph does not link those, since the program's code has not written the bytes.
    pub fn loads_of_same_input(self, nodes: &[Node], end: Node) -> Vec<Node> {
        let bytes_of = |taint: &Taint| {
            let start = self
                .log
                .input
                .offset(taint.start)
                .filter(|_| !self.layout(taint.node).leaves)?;
            Some(start..start + usize::from(taint.length))
        };
        let own = nodes.iter().flat_map(|&node| self.taints_of(node));
        let own = HashSet::<Range<usize>>::from_iter(own.filter_map(bytes_of));
        let earlier = self
            .log
            .input
            .taints
            .iter()
            .take_while(|taint| taint.node < end && !own.is_empty());
        let same =
            earlier.filter(|taint| bytes_of(taint).is_some_and(|bytes| own.contains(&bytes)));
        same.map(|taint| taint.node).collect()
    }

    /// Returns, for each node, whether its value is copied or computed from the input. The result
    /// of a library call is so only if the call parses the input.
    pub fn tainted_nodes(self) -> Vec<bool> {
        let (trace, mut tainted) = (self.trace, vec![false; self.end() as usize]);
        for taint in &self.log.input.taints {
            tainted[taint.node as usize] |= self.log.input.offset(taint.start).is_some();
        }
        for node in 1..self.end() {
            let is_copy = || {
                trace
                    .edges(node)
                    .any(|(from, _)| trace.address(from) == trace.address(node))
            };
            if !trace.is_call(node) || is_copy() || trace.library_callee(node).is_none() {
                tainted[node as usize] |= trace.operands(node).any(|from| tainted[from as usize]);
            }
        }
        tainted
    }

    fn taints_of(self, node: Node) -> &'t [Taint] {
        let all = &self.log.input.taints;
        let later = &all[all.partition_point(|taint| taint.node < node)..];
        &later[..later.partition_point(|taint| taint.node == node)]
    }

    /// Returns whether `node` loads bytes that its edges do not account for: nothing in the trace
    /// has written them, or the last store there had another value.
    pub fn has_unseen_writer(self, node: Node) -> bool {
        let layout = self.layout(node);
        if !layout.copies_memory {
            return false;
        }
        let Some(writer) = self.trace.operands(node).last() else {
            // The slot of a pop, a global variable and a constant need no writer.
            let facts = self.trace.facts(node);
            let constant = |start: u64| self.constant(&(start..start.saturating_add(1)));
            return !facts.is_transparent
                && facts.addressing != 0
                && self.log.addresses.get(node).and_then(constant).is_none();
        };
        let (log, store) = (self.log, self.layout(writer));
        let width = layout.shown.min(8) as u8;
        let values = log.values.get(writer).zip(log.values.get(node));
        store.stores
            && store.shown >= layout.shown
            && log.addresses.get(writer) == log.addresses.get(node)
            && values.is_some_and(|(stored, loaded)| zero_extend(stored ^ loaded, width) != 0)
    }

    /// Returns whether a function without a model last wrote `bytes`. It may have been given a
    /// pointer to the start of the object of which they are a part.
    fn is_written_unseen(self, bytes: &Range<u64>, moment: Node) -> bool {
        self.last_writer(bytes.clone(), moment)
            .is_some_and(|writer| {
                let all = &self.log.bulk_accesses;
                let later = all[all.partition_point(|access| access.node < writer)..].iter();
                let last = later.take_while(|access| access.node == writer).last();
                last.is_some_and(|access| access.bulk == Some(BulkEffect::PassPointer))
            })
    }
}

impl TaintSearch<'_> {
    fn add_node(&mut self, node: Node) {
        self.pending[node as usize / 64] |= 1 << (node % 64);
    }

    fn add_stream(&mut self, start: StreamPosition, length: u64) {
        match self.history.log.input.offset(start) {
            Some(offset) => {
                let end = (offset.saturating_add(length as usize)).min(self.is_reached.len());
                self.is_reached[offset..end].fill(true)
            }
            None => {
                let is_nothing = start == StreamPosition::NONE;
                self.is_complete &= is_nothing || length == 0 && start != StreamPosition::UNKNOWN
            }
        }
    }

    /// Adds whatever last wrote each of `bytes` before `moment`.
    fn add_memory(&mut self, bytes: Range<u64>, moment: Node) {
        let history = self.history;
        if history.constant(&bytes).is_some() {
            return;
        }
        let writes = history.accesses(bytes.clone(), 1..moment).rev();
        let mut writes = writes.filter(|access| history.is_write(access));
        let mut unexplained = Vec::from_iter(Some(bytes));
        while !unexplained.is_empty() {
            let Some(write) = writes.next() else {
                self.is_complete = false;
                return;
            };
            for range in std::mem::take(&mut unexplained) {
                let part = overlap(&range, &write.bytes);
                if part.is_empty() {
                    unexplained.push(range);
                    continue;
                }
                let rest = [range.start..part.start, part.end..range.end];
                unexplained.extend(rest.into_iter().filter(|rest| !rest.is_empty()));
                let (skipped, size) = (part.start - write.bytes.start, part.end - part.start);
                match (write.bulk, history.taints_of(write.node)) {
                    (None, [.., copy]) if copy.is_final => {
                        self.add_stream(copy.start.advanced(skipped), size)
                    }
                    (Some(BulkEffect::ReadFromStream(start)), _) => {
                        self.add_stream(start.advanced(skipped), size)
                    }
                    (Some(BulkEffect::Copy { from }), _) if self.copies_left > 0 => {
                        self.copies_left -= 1;
                        let start = from.wrapping_add(skipped);
                        self.add_memory(start..start.saturating_add(size), write.node);
                    }
                    (Some(BulkEffect::Fill(0)), _) => {}
                    (None | Some(BulkEffect::Fill(_)), _) => self.add_node(write.node),
                    // The call may have overwritten everything from its pointer on, so the search
                    // for earlier writers of those bytes stops.
                    (Some(BulkEffect::PassPointer), _) => {
                        self.is_complete = false;
                        unexplained.retain(|rest| rest.start < part.start);
                    }
                    _ => self.is_complete = false,
                }
            }
        }
    }

    /// Visits the pending nodes from the latest on. Every edge leads to an earlier node, so one
    /// sweep reaches them all.
    fn visit_pending(&mut self) {
        let trace = self.history.trace;
        let mut taints = self.history.log.input.taints.iter().rev().peekable();
        for word in (0..self.pending.len()).rev() {
            while let Some(bit) = self.pending[word].checked_ilog2() {
                self.pending[word] ^= 1 << bit;
                let (node, mut is_final, mut is_tainted) = (64 * word as Node + bit, false, false);
                while let Some(taint) = taints.next_if(|taint| taint.node >= node) {
                    if taint.node == node {
                        self.add_stream(taint.start, taint.length.into());
                        (is_final, is_tainted) = (is_final || taint.is_final, true);
                    }
                }
                if is_final {
                    continue;
                }
                if self.history.has_unseen_writer(node) {
                    self.is_complete &= is_tainted;
                } else {
                    (trace.operands(node)).for_each(|operand| self.add_node(operand));
                }
            }
        }
    }
}
