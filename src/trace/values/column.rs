//! A 64-bit number for each node, in five bytes instead of eight.
//!
//! Nearly all of a program's values and addresses have one of a few high halves: that of small
//! numbers, of negative ones, of the stack, of the heap. One byte selects the high half.

use std::ops::Range;

use crate::trace::Node;

/// The selector of a node that has no number.
const ABSENT: u8 = 0;
/// The selector of a node whose high half is in `NodeColumn::listed`.
const LISTED: u8 = u8::MAX;
/// The high halves of user addresses are below this. Any other is likely to be of a hash or a
/// string, and would waste a selector.
const USER_HALVES: usize = 1 << 15;

/// A map from nodes to 64-bit numbers. `low_halves` and `selectors` are indexed by node.
#[derive(Default)]
pub struct NodeColumn {
    low_halves: Vec<u32>,
    selectors: Vec<u8>,
    /// The high half for each selector from 1 on.
    high_halves: Vec<u32>,
    /// The selector of each high half, at the index `high + 1`, so that the half -1 wraps to index
    /// 0.
    selector_of: Vec<u8>,
    /// The high halves that have no selector, sorted by node.
    listed: Vec<(Node, u32)>,
}

impl NodeColumn {
    /// Sets the number of a node that has none yet.
    pub fn set(&mut self, node: Node, number: u64) {
        let (index, high) = (node as usize, (number >> 32) as u32);
        if index >= self.selectors.len() {
            let length = (index + 1).next_multiple_of(4096);
            self.low_halves.resize(length, 0);
            self.selectors.resize(length, ABSENT);
            self.selector_of.resize(USER_HALVES + 1, ABSENT);
        }
        self.low_halves[index] = number as u32;
        self.selectors[index] = self.selector(high).unwrap_or_else(|| {
            let later = self.listed.iter().rev().take_while(|entry| entry.0 > node);
            let place = self.listed.len() - later.count();
            self.listed.insert(place, (node, high));
            LISTED
        });
    }

    /// Returns the selector for a high half, assigning one on first use. Returns `None` for an
    /// unusual half, or once the selectors have run out.
    fn selector(&mut self, high: u32) -> Option<u8> {
        let selector = self.selector_of.get_mut(high.wrapping_add(1) as usize)?;
        if *selector == ABSENT && self.high_halves.len() + 1 < usize::from(LISTED) {
            self.high_halves.push(high);
            *selector = self.high_halves.len() as u8;
        }
        Some(*selector).filter(|&selector| selector != ABSENT)
    }

    pub fn get(&self, node: Node) -> Option<u64> {
        let high = match *self.selectors.get(node as usize)? {
            ABSENT => return None,
            LISTED => self.listed[self.listed.partition_point(|entry| entry.0 < node)].1,
            selector => self.high_halves[usize::from(selector) - 1],
        };
        Some(u64::from(high) << 32 | u64::from(self.low_halves[node as usize]))
    }

    /// Returns those of `nodes` whose numbers lie in `numbers`, with the numbers.
    pub fn find(&self, nodes: Range<Node>, numbers: &Range<u64>) -> Vec<(Node, u64)> {
        const CHUNK: usize = 64;
        let span = u32::try_from(numbers.end - numbers.start).unwrap_or(u32::MAX);
        let may_match = |low: &u32| low.wrapping_sub(numbers.start as u32) <= span;
        let end = self.low_halves.len().min(nodes.end as usize);
        let lows = self.low_halves.get(nodes.start as usize..end);
        let mut found = Vec::new();
        for (first, chunk) in nodes
            .step_by(CHUNK)
            .zip(lows.unwrap_or_default().chunks(CHUNK))
        {
            // Unlike `any`, this has no early exit, which lets the compiler vectorise it.
            if chunk.iter().fold(false, |any, low| any | may_match(low)) {
                let candidates = (first..).zip(chunk).filter(|(_, low)| may_match(low));
                let whole = candidates.filter_map(|(node, _)| Some((node, self.get(node)?)));
                found.extend(whole.filter(|(_, number)| numbers.contains(number)));
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_reads_back_even_when_the_selectors_have_run_out() {
        let number = |node: Node| match node % 3 {
            0 => u64::from(node) << 32 | 7,
            1 => u64::from(node).wrapping_neg(),
            _ => u64::from(node).wrapping_mul(0x9e37_79b9_7f4a_7c15),
        };
        let mut column = NodeColumn::default();
        let nodes = || (1..9000).filter(|node| node % 10 != 0);
        nodes().for_each(|node| column.set(node, number(node)));
        column.set(50, number(50));
        assert!(nodes().all(|node| column.get(node) == Some(number(node))));
        assert_eq!(
            [50, 60, 90_000].map(|node| column.get(node)),
            [Some(number(50)), None, None]
        );
        let wanted = number(6003)..number(6003) + 1;
        assert_eq!(column.find(70..20_000, &wanted), [(6003, wanted.start)]);
        assert_eq!(column.find(1..6003, &wanted), []);
    }
}
