//! The life of a heap block, from its allocation to any use after it was freed.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{BulkEffect, MemoryAccess, ValueHistory};
use crate::trace::{Allocation, Link, Node};

/// One event in the life of a heap block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BlockEventKind {
    /// The block was allocated.
    Allocated {
        /// Its size in bytes.
        size: u64,
    },
    /// Some of its bytes were written for the first time.
    FirstWritten,
    /// `realloc` changed its size without moving it.
    Resized {
        /// Its new size in bytes.
        size: u64,
    },
    /// It was read or written for the last time before it was freed, or before the run ended.
    LastUsed,
    /// It was freed, or `realloc` moved it.
    Freed,
    /// It was read or written for the first time after it was freed.
    UsedAfterFree,
    /// It was freed once more.
    FreedAgain,
}

/// A heap block's addresses at its final size, and what happened to it.
pub struct BlockLife {
    pub bytes: Range<u64>,
    /// The events, earliest first.
    pub events: Vec<(Node, BlockEventKind)>,
}

impl<'t> ValueHistory<'t> {
    /// Returns the life of the latest block that was allocated at `address` before
    /// `moment`. An address just past the end of a block counts as that block's.
    pub fn block_life(self, address: u64, moment: Node) -> Option<BlockLife> {
        use BlockEventKind::*;
        let (heap, end) = (&self.trace.heap, &self.trace.end);
        let measured = || (heap.allocations.iter()).filter(|block| block.size().is_some());
        let earlier = || measured().filter(|block| block.allocated < moment);
        let block = (earlier().rfind(|block| block.bytes.contains(&address)))
            .or_else(|| earlier().rfind(|block| block.bytes.end == address))?;
        let (bytes, freed) = (block.bytes.clone(), block.freed.unwrap_or(self.end()));
        // Once another block takes its place, what happens there is no longer about this one.
        let replaced = measured().find(|other| {
            other.allocated >= freed
                && other.bytes.start < bytes.end.max(bytes.start.saturating_add(1))
                && bytes.start < other.bytes.end
        });
        let reused_at = replaced.map_or(self.end(), |other| other.allocated);

        let changes = heap.changes.iter();
        let changes = changes.filter(|change| {
            change.start == bytes.start && (block.allocated..reused_at).contains(&change.node)
        });
        // An unmodelled library function, such as `getline`, may have allocated this address again.
        // So an event after the free counts only if its pointer came from this block's allocation.
        let concerns_block =
            |&node: &Node| node <= freed || self.uses_result_of(node, block.allocated);
        let changes = changes.take_while(|change| concerns_block(&change.node));
        let first_size = changes.clone().find_map(|change| change.sizes);
        let size = first_size.map_or(bytes.end - bytes.start, |(before, _)| before);
        let mut events = vec![(block.allocated, Allocated { size })];
        events.extend(changes.map(|change| match change.sizes {
            Some((_, size)) => (change.node, Resized { size }),
            None => (change.node, FreedAgain),
        }));

        let uses = |nodes: Range<Node>| {
            let is_certain = |access: &MemoryAccess| access.bulk != Some(BulkEffect::PassPointer);
            self.accesses(bytes.clone(), nodes).filter(is_certain)
        };
        let live = block.allocated + 1..freed;
        let first_write = uses(live.clone()).find(|access| self.is_write(access));
        events.extend(first_write.map(|access| (access.node, FirstWritten)));
        events.extend(uses(live).next_back().map(|access| (access.node, LastUsed)));
        if block.freed.is_some() {
            events.push((freed, Freed));
            // A sanitizer stops the access of a crash before it is recorded.
            let is_fault_here = end.address.is_some_and(|address| bytes.contains(&address));
            let frees_again = events.iter().any(|&(_, event)| event == FreedAgain);
            let fault = (is_fault_here && !frees_again && end.node < reused_at).then_some(end.node);
            let dangling = uses(freed + 1..reused_at).next().map(|access| access.node);
            events.extend(
                dangling
                    .filter(concerns_block)
                    .or(fault)
                    .map(|node| (node, UsedAfterFree)),
            );
        }
        events.sort_by_key(|&(node, _)| node);
        Some(BlockLife { bytes, events })
    }

    /// Returns the node that ends the life of the pointer which `store` has put in `bytes`: the next
    /// write there, or the call that frees the block around them.
    pub fn end_of_stored_value(self, store: Node, bytes: Range<u64>) -> Option<Node> {
        let is_overwrite = |access: &MemoryAccess| {
            self.is_write(access) && access.bulk != Some(BulkEffect::PassPointer)
        };
        let blocks = self.trace.heap.allocations.iter();
        let holder = blocks
            .rev()
            .find(|block| block.allocated <= store && block.bytes.contains(&bytes.start));
        let freed = holder
            .and_then(|block| block.freed)
            .filter(|&freed| freed > store);
        let overwrite = self
            .accesses(bytes, store + 1..freed.unwrap_or(self.end()))
            .find(is_overwrite);
        overwrite.map(|access| access.node).or(freed)
    }

    /// Returns those of `nodes` that are known to write any of `bytes`, latest first.
    pub fn writes_to(self, bytes: Range<u64>, nodes: Range<Node>) -> impl Iterator<Item = Node> {
        let is_write = move |access: &MemoryAccess| {
            self.is_write(access) && access.bulk != Some(BulkEffect::PassPointer)
        };
        self.accesses(bytes, nodes)
            .rev()
            .filter(is_write)
            .map(|access| access.node)
    }

    /// Returns the blocks that were still allocated when the run ended.
    pub fn live_blocks(self) -> impl Iterator<Item = &'t Allocation> {
        (self.trace.heap.allocations.iter())
            .filter(|block| block.freed.is_none() && block.allocated != 0)
    }

    /// Returns whether an address or an argument of `node` is made from the result of `call`.
    fn uses_result_of(self, node: Node, call: Node) -> bool {
        let is_used = |(_, link): &(Node, Link)| link.carries_value() || *link == Link::Addressed;
        let used = self.trace.edges(node).filter(is_used);
        let mut pending = BTreeSet::from_iter(used.map(|(earlier, _)| earlier));
        while !pending.contains(&call)
            && let Some(latest) = pending.pop_last().filter(|&latest| latest > call)
        {
            pending.extend(self.trace.operands(latest));
        }
        pending.contains(&call)
    }
}
