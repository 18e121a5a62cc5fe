//! The heap's blocks, and which of them each value points into.
//!
//! A pointer belongs to the block that it was derived from, whatever lies at its address now. So a
//! bad access shows where it happens, even if no sanitizer watches and the crash comes much later.

use std::collections::BTreeMap;
use std::ops::Range;

use super::graph::{Edge, Node};
use super::pool::PoolEvent;

/// A fault this close to a block counts as overrunning it.
const MAX_FAULT_GAP_BYTES: u64 = 4096;
/// The same for a write that the program survived. Further off, the pointer is likelier to have
/// been moved to another block by arithmetic.
const MAX_SURVIVED_GAP_BYTES: u64 = 16;

/// An index into the allocations, of which the first stands for none.
type AllocationId = u32;

/// One block of the heap.
#[derive(Clone, Default)]
pub struct Allocation {
    pub bytes: Range<u64>,
    /// If false, a library allocated the block unseen, and `bytes` covers only its first byte.
    has_known_size: bool,
    /// The call that allocated the block, or 0 if that is not in the trace.
    pub allocated: Node,
    /// The first call that freed it.
    pub freed: Option<Node>,
}

impl Allocation {
    /// Returns a live block of a known size, which the call `allocated` has made.
    pub fn new(bytes: Range<u64>, allocated: Node) -> Self {
        Self {
            bytes,
            has_known_size: true,
            allocated,
            freed: None,
        }
    }

    pub fn size(&self) -> Option<u64> {
        self.has_known_size
            .then(|| self.bytes.end - self.bytes.start)
    }

    fn distance_to(&self, address: u64) -> u64 {
        let before = self.bytes.start.saturating_sub(address);
        before.max(address.saturating_sub(self.bytes.end))
    }
}

/// A resize or a double free of the block at `start`.
pub struct HeapChange {
    pub start: u64,
    pub node: Node,
    /// The sizes before and after a `realloc` in place, or `None` for a double free.
    pub sizes: Option<(u64, u64)>,
}

/// For each node, the block that its value points into. A node that is no pointer takes one bit.
#[derive(Default)]
struct Pointees {
    /// For each 64 nodes, a bit for each that is a pointer, and the number of pointers before them.
    groups: Vec<(u64, usize)>,
    blocks: Vec<AllocationId>,
    last_node: Node,
}

impl Pointees {
    fn get(&self, node: Node) -> AllocationId {
        let (bits, earlier) = self
            .groups
            .get(node as usize / 64)
            .copied()
            .unwrap_or_default();
        match bits << (63 - node % 64) {
            up_to_node if up_to_node >> 63 == 0 => 0,
            up_to_node => self.blocks[earlier + up_to_node.count_ones() as usize - 1],
        }
    }

    /// Sets the block of the last node or of the next one. Those of earlier nodes are final.
    fn set(&mut self, node: Node, block: AllocationId) {
        if node < self.last_node {
            return;
        }
        self.last_node = node;
        if node as usize / 64 == self.groups.len() {
            self.groups.push((0, self.blocks.len()));
        }
        let (bits, bit) = (&mut self.groups[node as usize / 64].0, 1 << (node % 64));
        if *bits & bit != 0 {
            *bits ^= bit;
            self.blocks.pop();
        }
        if block != 0 {
            *bits |= bit;
            self.blocks.push(block);
        }
    }
}

pub struct Heap {
    /// The blocks in the order of their allocation.
    pub allocations: Vec<Allocation>,
    pub changes: Vec<HeapChange>,
    /// What the program's own allocator has told the sanitizer, earliest first.
    pub pool: Vec<PoolEvent>,
    /// The latest block at each address.
    starts: BTreeMap<u64, AllocationId>,
    pointees: Pointees,
}

impl Heap {
    pub fn new() -> Self {
        Self {
            allocations: vec![Allocation::default()],
            changes: Vec::new(),
            pool: Vec::new(),
            starts: BTreeMap::new(),
            pointees: Pointees::default(),
        }
    }

    /// Drops the table of pointees, which is needed only while the graph grows.
    pub fn without_pointers(mut self) -> Self {
        self.pointees = Pointees::default();
        self
    }

    /// Adds the next node, which has these edges. A value made from two pointers is no pointer.
    pub fn add_node(&mut self, edges: &[Edge]) {
        let operands = edges.iter().filter(|edge| edge.link().carries_value());
        let mut blocks = operands
            .map(|edge| self.pointees.get(edge.node()))
            .filter(|&block| block != 0);
        let only = blocks.next().filter(|_| blocks.next().is_none());
        self.pointees
            .set(self.pointees.last_node + 1, only.unwrap_or(0));
    }

    pub fn mark_as_no_pointer(&mut self, node: Node) {
        self.pointees.set(node, 0);
    }

    pub fn allocate(&mut self, start: u64, size: Option<u64>, call: Node) {
        if start == 0 {
            return;
        }
        let id = self.allocations.len() as AllocationId;
        self.allocations.push(Allocation {
            bytes: start..start.saturating_add(size.unwrap_or(1)),
            has_known_size: size.is_some(),
            allocated: call,
            freed: None,
        });
        self.starts.insert(start, id);
        if call != 0 {
            self.pointees.set(call, id);
        }
    }

    /// Changes a block's size in place. A `realloc` that does so returns a new pointer to it.
    pub fn resize(&mut self, start: u64, size: u64, realloc: Option<Node>) {
        let Some(&id) = self.starts.get(&start) else {
            return;
        };
        let bytes = &mut self.allocations[id as usize].bytes;
        let sizes = Some((bytes.end - start, size));
        bytes.end = start.saturating_add(size);
        if let Some(node) = realloc {
            self.pointees.set(node, id);
            self.changes.push(HeapChange { start, node, sizes });
        }
    }

    /// Marks the block at `start` as freed by `node`, and returns its size.
    pub fn free(&mut self, start: u64, node: Node) -> u64 {
        if !self.starts.contains_key(&start) {
            self.allocate(start, None, 0);
        }
        self.starts.get(&start).map_or(0, |&id| {
            let block = &mut self.allocations[id as usize];
            // A second free is a double free, unless the library may have reallocated it unseen.
            if *block.freed.get_or_insert(node) != node && block.has_known_size {
                let sizes = None;
                self.changes.push(HeapChange { start, node, sizes });
            }
            block.bytes.end - start
        })
    }

    /// Returns the block of `pointer` if an access through it uses the block after it was freed, or
    /// writes just beside it. Reading beside a block is allowed, as string functions that go a word
    /// at a time do that on purpose.
    pub fn check(&self, pointer: Node, bytes: Range<u64>, writes: bool) -> Option<&Allocation> {
        let id = self.pointees.get(pointer);
        let block = &self.allocations[id as usize];
        let is_inside = block.bytes.start <= bytes.start && bytes.end <= block.bytes.end;
        let is_beside = !is_inside && block.distance_to(bytes.start) < MAX_SURVIVED_GAP_BYTES;
        let is_bad = match block.freed {
            _ if id == 0 || bytes.is_empty() => false,
            Some(_) => is_inside,
            None => writes && block.has_known_size && is_beside,
        };
        is_bad.then_some(block)
    }

    /// Returns the block from which `pointer` was derived, if `address` is in or beside it.
    fn block_of(&self, pointer: Node, address: u64) -> Option<&Allocation> {
        let id = Some(self.pointees.get(pointer)).filter(|&id| id != 0)?;
        let block = &self.allocations[id as usize];
        (block.distance_to(address) < MAX_FAULT_GAP_BYTES).then_some(block)
    }

    /// Returns the nearest of the blocks that [`Self::block_of`] gives for `pointers`.
    pub fn nearest_block_of(
        &self,
        pointers: impl Iterator<Item = Node>,
        address: u64,
    ) -> Option<&Allocation> {
        let blocks = pointers.filter_map(|pointer| self.block_of(pointer, address));
        blocks.min_by_key(|block| block.distance_to(address))
    }

    /// Returns the latest block that starts at `address` or contains it.
    pub fn block_at(&self, address: u64) -> Option<&Allocation> {
        let (&start, &id) = self.starts.range(..=address).next_back()?;
        let block = &self.allocations[id as usize];
        (start == address || block.bytes.contains(&address)).then_some(block)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_node_keeps_the_last_block_that_it_was_given() {
        let block = |node: Node| if node.is_multiple_of(3) { node } else { 0 };
        let mut pointees = Pointees::default();
        for node in 1..200 {
            pointees.set(node, node % 2);
            pointees.set(node, block(node));
        }
        assert!((0..200).all(|node| pointees.get(node) == block(node)));
    }
}
