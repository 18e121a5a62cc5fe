//! The blocks of a program's own allocator, as far as it describes them to AddressSanitizer by
//! poisoning and unpoisoning memory.

use std::ops::Range;

use super::graph::Node;
use super::heap::Allocation;

/// An access further than this from a block is not taken for an overrun of it.
const MAX_OVERRUN_BYTES: u64 = 256;

/// A call of `__asan_poison_memory_region` or of `__asan_unpoison_memory_region`.
pub struct PoolEvent {
    pub bytes: Range<u64>,
    pub is_poisoning: bool,
    pub node: Node,
}

/// Returns the block that an access to the poisoned `address` overruns, or uses after its release.
pub fn block_for(events: &[PoolEvent], address: u64) -> Option<Allocation> {
    let covers = |event: &PoolEvent| event.bytes.contains(&address);
    let last = events
        .iter()
        .rposition(|event| event.is_poisoning && covers(event))?;
    let (poisoning, block) = (&events[last], |event: &PoolEvent| {
        Allocation::new(event.bytes.clone(), event.node)
    });
    // Blocks may have been carved from the poisoned bytes since, on either side of the address.
    let gap = |event: &PoolEvent| {
        (address.saturating_sub(event.bytes.end)).max(event.bytes.start.saturating_sub(address))
    };
    let is_beside = |event: &&PoolEvent| {
        !event.is_poisoning
            && poisoning.bytes.contains(&event.bytes.start)
            && gap(event) < MAX_OVERRUN_BYTES
    };
    let carved = events[last + 1..].iter().rev().filter(is_beside);
    let carved = carved.min_by_key(|event| gap(event)).map(block);
    let before = events[..last].iter().rfind(|event| covers(event));
    let Some(mut earlier) = before.filter(|event| !event.is_poisoning).map(block) else {
        // A pool that starts unpoisoned hands out its first blocks without a call.
        let mut released = Allocation::new(poisoning.bytes.clone(), 0);
        released.freed = Some(poisoning.node);
        return carved.or(Some(released));
    };
    if let Some(carved) = carved.filter(|carved| earlier.bytes.contains(&carved.bytes.start)) {
        return Some(carved);
    }
    match poisoning.bytes.start <= earlier.bytes.start {
        true => earlier.freed = Some(poisoning.node),
        // Only the unused end of the block was poisoned.
        false => earlier.bytes.end = poisoning.bytes.start,
    }
    Some(earlier)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_access_belongs_to_the_block_that_was_last_there() {
        let block = |calls: &[(bool, Range<u64>)], address| {
            let event = |((is_poisoning, bytes), node): (&(bool, Range<u64>), Node)| PoolEvent {
                bytes: bytes.clone(),
                is_poisoning: *is_poisoning,
                node,
            };
            let found = block_for(&Vec::from_iter(calls.iter().zip(1..).map(event)), address)?;
            Some((found.bytes, found.allocated, found.freed))
        };
        let carved = [(true, 0..512), (false, 0..8), (false, 16..24)];
        assert_eq!(block(&carved, 9), Some((0..8, 2, None)));
        assert_eq!(block(&carved, 15), Some((16..24, 3, None)));
        let reset = [&carved[..], &[(true, 0..512), (false, 0..8)]].concat();
        assert_eq!(block(&reset, 17), Some((16..24, 3, Some(4))));
        let reused = [(false, 0..32), (true, 0..32), (false, 0..8)];
        assert_eq!(block(&reused, 12), Some((0..8, 3, None)));
        assert_eq!(
            block(&[(false, 0..32), (true, 8..32)], 8),
            Some((0..8, 1, None))
        );
        assert_eq!(block(&[(true, 0..32)], 8), Some((0..32, 0, Some(1))));
        assert_eq!(block(&carved, 600), None);
    }
}
