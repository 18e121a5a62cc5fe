//! Which execution last wrote each byte, and which made and freed each heap block.

use std::collections::{BTreeMap, HashMap};

use super::graph::{Link, Node};

const PAGE: u64 = 4096;
/// Of a longer range only the start is followed: its length is more likely the bug than its end.
const LONGEST_RANGE: u64 = 1 << 20;
/// How far from a heap block an access still counts as overrunning it.
const BESIDE: u64 = 4096;

#[derive(Default)]
pub struct Memory {
    numbers: HashMap<u64, usize>,
    pages: Vec<Box<[Node]>>,
    /// A few recent pages, by the low bits of their addresses.
    recent: [Option<(u64, usize)>; 32],
}

impl Memory {
    fn page(&mut self, address: u64) -> &mut [Node] {
        let (key, offset) = (address / PAGE, (address % PAGE) as usize);
        let recent = &mut self.recent[key as usize % 32];
        let number = match *recent {
            Some((known, number)) if known == key => number,
            _ => *self.numbers.entry(key).or_insert_with(|| {
                self.pages.push(vec![0; PAGE as usize].into());
                self.pages.len() - 1
            }),
        };
        *recent = Some((key, number));
        &mut self.pages[number][offset..]
    }

    /// Calls `visit` with the writers of a range, a page at a time.
    pub fn range(&mut self, mut address: u64, size: u64, mut visit: impl FnMut(&mut [Node])) {
        let mut left = size.min(LONGEST_RANGE) as usize;
        while left > 0 {
            let page = self.page(address);
            let count = page.len().min(left);
            visit(&mut page[..count]);
            (address, left) = (address.wrapping_add(count as u64), left - count);
        }
    }

    pub fn write(&mut self, address: u64, size: u64, node: Node) {
        self.range(address, size, |writers| writers.fill(node));
    }

    pub fn writers(&mut self, address: u64, size: u64) -> Vec<Node> {
        let mut all = Vec::new();
        self.range(address, size, |writers| all.extend_from_slice(writers));
        all
    }

    pub fn write_each(&mut self, address: u64, nodes: &[Node]) {
        let mut rest = nodes;
        self.range(address, nodes.len() as u64, |writers| {
            let (now, later) = rest.split_at(writers.len());
            writers.copy_from_slice(now);
            rest = later;
        });
    }
}

struct HeapBlock {
    size: u64,
    made: Node,
    freed: Option<Node>,
}

#[derive(Default)]
pub struct Heap(BTreeMap<u64, HeapBlock>);

impl Heap {
    pub fn allocate(&mut self, start: u64, size: u64, made: Node) {
        self.0.insert(
            start,
            HeapBlock {
                size,
                made,
                freed: None,
            },
        );
    }

    /// Gives the block's size. Of two calls that free it, the first is the one to know.
    pub fn free(&mut self, start: u64, node: Node) -> u64 {
        self.0.get_mut(&start).map_or(0, |block| {
            block.freed.get_or_insert(node);
            block.size
        })
    }

    /// The call that made an access to `address` a bad one, if it is in or beside a block.
    pub fn blame(&self, address: u64) -> Option<(Node, Link)> {
        let gap = |&(&start, block): &(&u64, &HeapBlock)| {
            start
                .saturating_sub(address)
                .max(address.saturating_sub(start.saturating_add(block.size)))
        };
        let neighbours = self
            .0
            .range(..=address)
            .next_back()
            .into_iter()
            .chain(self.0.range(address..).next());
        let (_, block) = neighbours
            .filter(|block| gap(block) < BESIDE)
            .min_by_key(gap)?;
        Some(
            block
                .freed
                .map_or((block.made, Link::Allocated), |freed| (freed, Link::Freed)),
        )
    }
}
