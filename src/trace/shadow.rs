//! Shadow memory: one number for each byte of the program's memory, such as the node that last
//! wrote the byte. Every number starts as 0.

use std::collections::HashMap;

const PAGE: u64 = 4096;
/// A longer range is cut to this many bytes, since such a length is probably itself the bug.
pub const LONGEST_RANGE: u64 = 1 << 20;
/// This bounds the time spent on long ranges. Once those over `SHORT_RANGE_BYTES` have covered this
/// many bytes in all, each further one is cut to `SHORT_RANGE_BYTES`.
const MAX_BULK_BYTES: usize = 256 << 20;
const SHORT_RANGE_BYTES: usize = 1 << 10;
/// Past 64 MB of the program's memory, the oldest pages are forgotten and reused.
const MAX_PAGES: usize = 16 << 10;

#[derive(Default)]
pub struct ShadowMemory {
    /// The index in `pages` for each page number.
    indices: HashMap<u64, usize>,
    pages: Vec<(u64, Box<[u32]>)>,
    pages_made: usize,
    bulk_bytes: usize,
    /// A direct-mapped cache of `indices`, which also remembers that a page is absent.
    recent: [(u64, Option<usize>); 32],
}

impl ShadowMemory {
    fn find_page(&mut self, number: u64) -> Option<usize> {
        let cached = &mut self.recent[number as usize % self.recent.len()];
        if cached.0 != number {
            *cached = (number, self.indices.get(&number).copied());
        }
        cached.1
    }

    /// Returns the numbers from `address` to the end of its page.
    fn page(&mut self, address: u64) -> &mut [u32] {
        let (number, offset) = (address / PAGE, (address % PAGE) as usize);
        let index = (self.find_page(number)).unwrap_or_else(|| self.add_page(number));
        &mut self.pages[index].1[offset..]
    }

    /// Returns whether any byte of a range may have a number other than 0. Unlike the other
    /// methods, it allocates no page.
    pub fn is_used(&mut self, address: u64, size: u64) -> bool {
        let last = address.saturating_add(size.clamp(1, LONGEST_RANGE) - 1);
        (address / PAGE..=last / PAGE).any(|number| self.find_page(number).is_some())
    }

    fn add_page(&mut self, number: u64) -> usize {
        let (index, page) = (self.pages_made % MAX_PAGES, vec![0; PAGE as usize].into());
        self.pages_made += 1;
        match self.pages.get_mut(index) {
            Some(oldest) => {
                self.indices.remove(&oldest.0);
                self.recent.fill((u64::MAX, None));
                *oldest = (number, page);
            }
            None => self.pages.push((number, page)),
        }
        self.indices.insert(number, index);
        self.recent[number as usize % self.recent.len()] = (number, Some(index));
        index
    }

    /// Calls `visit` with the numbers of a range, a page at a time.
    pub fn visit(&mut self, mut address: u64, size: u64, mut visit: impl FnMut(&mut [u32])) {
        let mut left = size.min(LONGEST_RANGE) as usize;
        if left > SHORT_RANGE_BYTES {
            self.bulk_bytes += left;
            if self.bulk_bytes > MAX_BULK_BYTES {
                left = SHORT_RANGE_BYTES;
            }
        }
        while left > 0 {
            let page = self.page(address);
            let count = page.len().min(left);
            visit(&mut page[..count]);
            (address, left) = (address.wrapping_add(count as u64), left - count);
        }
    }

    pub fn fill(&mut self, address: u64, size: u64, number: u32) {
        self.visit(address, size, |numbers| numbers.fill(number));
    }

    pub fn get(&mut self, address: u64) -> u32 {
        self.page(address)[0]
    }

    pub fn read(&mut self, address: u64, size: u64) -> Vec<u32> {
        let mut all = Vec::new();
        self.visit(address, size, |numbers| all.extend_from_slice(numbers));
        all
    }

    pub fn write(&mut self, address: u64, mut rest: &[u32]) {
        self.visit(address, rest.len() as u64, |numbers| {
            let (now, later) = rest.split_at(numbers.len());
            numbers.copy_from_slice(now);
            rest = later;
        });
    }
}
