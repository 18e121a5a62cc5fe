//! Which execution last wrote each byte.

use std::collections::HashMap;

use super::graph::Node;

const PAGE: u64 = 4096;
/// Of a longer range only the start is followed: its length is more likely the bug than its end.
const LONGEST_RANGE: u64 = 1 << 20;
/// One call can touch a megabyte. Once so many bytes have been followed, every range is cut short.
const MOST_BULK: usize = 256 << 20;
const SHORT_RANGE: usize = 1 << 10;
/// Past 64 MB of the program's memory, pages are forgotten and taken for others in turn.
const MOST_PAGES: usize = 16 << 10;

#[derive(Default)]
pub struct Memory {
    numbers: HashMap<u64, usize>,
    pages: Vec<(u64, Box<[Node]>)>,
    taken: usize,
    /// The bytes of all ranges so far that were not short.
    bulk: usize,
    /// A few recent pages, by the low bits of their addresses.
    recent: [Option<(u64, usize)>; 32],
}

impl Memory {
    fn page(&mut self, address: u64) -> &mut [Node] {
        let (key, offset) = (address / PAGE, (address % PAGE) as usize);
        let slot = key as usize % self.recent.len();
        let number = match self.recent[slot] {
            Some((known, number)) if known == key => number,
            _ => match self.numbers.get(&key) {
                Some(&number) => number,
                None => self.take_page(key),
            },
        };
        self.recent[slot] = Some((key, number));
        &mut self.pages[number].1[offset..]
    }

    fn take_page(&mut self, key: u64) -> usize {
        let (number, page) = (self.taken % MOST_PAGES, vec![0; PAGE as usize].into());
        self.taken += 1;
        match self.pages.get_mut(number) {
            Some(old) => {
                self.numbers.remove(&old.0);
                self.recent = Default::default();
                *old = (key, page);
            }
            None => self.pages.push((key, page)),
        }
        self.numbers.insert(key, number);
        number
    }

    /// Calls `visit` with the writers of a range, a page at a time.
    pub fn range(&mut self, mut address: u64, size: u64, mut visit: impl FnMut(&mut [Node])) {
        let mut left = size.min(LONGEST_RANGE) as usize;
        if left > SHORT_RANGE {
            self.bulk += left;
            left = if self.bulk > MOST_BULK {
                SHORT_RANGE
            } else {
                left
            };
        }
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

    pub fn writer(&mut self, address: u64) -> Node {
        self.page(address)[0]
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
