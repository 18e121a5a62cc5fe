//! The heap's blocks, and which of them each value points into.
//!
//! A pointer belongs to the block that it was derived from, whatever lies at its address now. So
//! a misuse shows where it happens, though no sanitizer watches and the crash comes much later.

use std::collections::BTreeMap;
use std::ops::Range;

use super::graph::{Edge, Node};

/// How far from a block a fault still counts as overrunning it.
const BESIDE: u64 = 4096;
/// The same for a write that the program survived. Further off, the pointer is likelier to have
/// been moved to another block by arithmetic.
const JUST_BESIDE: u64 = 16;

/// An index into the blocks, of which the first stands for none.
type BlockId = u32;

#[derive(Default)]
struct Block {
    bytes: Range<u64>,
    /// False for a block that the C library made, of which `bytes` holds only the start.
    is_measured: bool,
    made: Node,
    freed: Option<Node>,
}

impl Block {
    fn gap(&self, address: u64) -> u64 {
        let before = self.bytes.start.saturating_sub(address);
        before.max(address.saturating_sub(self.bytes.end))
    }

    fn misuse(&self) -> Misuse {
        Misuse {
            size: self.is_measured.then(|| self.bytes.end - self.bytes.start),
            made: self.made,
            freed: self.freed,
        }
    }
}

/// The block of a bad access: one that has been freed, or else one that is overrun.
#[derive(Clone, Copy)]
pub struct Misuse {
    pub size: Option<u64>,
    /// 0 if that was not seen.
    pub made: Node,
    pub freed: Option<Node>,
}

pub struct Heap {
    blocks: Vec<Block>,
    /// The latest block at each address.
    starts: BTreeMap<u64, BlockId>,
    /// For each node.
    pointees: Vec<BlockId>,
}

impl Default for Heap {
    fn default() -> Self {
        Self {
            blocks: vec![Block::default()],
            starts: BTreeMap::new(),
            pointees: vec![0],
        }
    }
}

impl Heap {
    /// Takes in the next node, which has these edges. A value made from two pointers is none.
    pub fn derive(&mut self, edges: &[Edge]) {
        let sources = edges.iter().filter(|edge| edge.link().carries_value());
        let mut blocks = sources
            .map(|edge| self.pointees[edge.node() as usize])
            .filter(|&block| block != 0);
        let only = blocks.next().filter(|_| blocks.next().is_none());
        self.pointees.push(only.unwrap_or(0));
    }

    pub fn points_nowhere(&mut self, node: Node) {
        self.pointees[node as usize] = 0;
    }

    pub fn allocate(&mut self, start: u64, size: Option<u64>, made: Node) {
        if start == 0 {
            return;
        }
        let id = self.blocks.len() as BlockId;
        self.blocks.push(Block {
            bytes: start..start.saturating_add(size.unwrap_or(1)),
            is_measured: size.is_some(),
            made,
            freed: None,
        });
        self.starts.insert(start, id);
        if made != 0 {
            self.pointees[made as usize] = id;
        }
    }

    /// Changes a block's size in place. `pointer` is a new value that points to it.
    pub fn resize(&mut self, start: u64, size: u64, pointer: Option<Node>) {
        if let Some(&id) = self.starts.get(&start) {
            self.blocks[id as usize].bytes.end = start.saturating_add(size);
            if let Some(pointer) = pointer {
                self.pointees[pointer as usize] = id;
            }
        }
    }

    /// Gives the block's size. Of two calls that free it, the first is the one to know.
    pub fn free(&mut self, start: u64, node: Node) -> u64 {
        if !self.starts.contains_key(&start) {
            self.allocate(start, None, 0);
        }
        self.starts.get(&start).map_or(0, |&id| {
            let block = &mut self.blocks[id as usize];
            block.freed.get_or_insert(node);
            block.bytes.end - start
        })
    }

    /// What is wrong with an access through `pointer`. Reading beside a block is left alone, as
    /// string functions that go a word at a time do it on purpose.
    pub fn check(&self, pointer: Node, bytes: Range<u64>, writes: bool) -> Option<Misuse> {
        let id = self.pointees[pointer as usize];
        let block = &self.blocks[id as usize];
        let inside = block.bytes.start <= bytes.start && bytes.end <= block.bytes.end;
        let is_bad = match block.freed {
            _ if id == 0 || bytes.is_empty() => false,
            Some(_) => inside,
            None => writes && block.is_measured && !inside && block.gap(bytes.start) < JUST_BESIDE,
        };
        is_bad.then(|| block.misuse())
    }

    /// The block that a fault at `address` is in or beside: that of `pointer`, or the nearest.
    pub fn blame(&self, pointer: Node, address: u64) -> Option<Misuse> {
        let own = Some(self.pointees[pointer as usize]).filter(|&id| id != 0);
        let before = self.starts.range(..=address).next_back();
        let neighbours = before
            .into_iter()
            .chain(self.starts.range(address..).next());
        let block = |id: BlockId| &self.blocks[id as usize];
        let nearest = neighbours.map(|(_, &id)| block(id));
        let nearest = nearest.min_by_key(|block| block.gap(address));
        let mut candidates = own.map(block).into_iter().chain(nearest);
        candidates
            .find(|block| block.gap(address) < BESIDE)
            .map(Block::misuse)
    }
}
