//! What some bytes of memory held at a moment, and who had written them.

use std::ops::Range;

use super::{BulkEffect, MemoryAccess, ValueHistory};
use crate::trace::Node;

/// No instruction accesses more bytes than this, apart from those that save the processor's state.
const MAX_ACCESS_BYTES: u64 = 64;
/// A search scans this many nodes at a time, so that it can stop soon after finding its answer.
const WINDOW_NODES: Node = 1 << 16;
/// Bytes are followed back through at most this many calls such as `memcpy`.
const MAX_COPIES: u32 = 32;
/// An unmodelled library function is assumed to write at most this far past a pointer argument.
const LIBRARY_REACH_BYTES: u64 = 4096;
/// Each such function costs two searches, so only the latest few are tried as a last writer.
const MAX_CALLS_COMPARED: usize = 2;

/// Returns the bytes that two ranges share.
pub fn overlap(first: &Range<u64>, second: &Range<u64>) -> Range<u64> {
    first.start.max(second.start)..first.end.min(second.end)
}

impl<'t> ValueHistory<'t> {
    /// Returns the accesses by `nodes` that touch any of `bytes`, in the order of time.
    pub(super) fn accesses(
        self,
        bytes: Range<u64>,
        nodes: Range<Node>,
    ) -> impl DoubleEndedIterator<Item = MemoryAccess> {
        let starts = bytes.start.saturating_sub(MAX_ACCESS_BYTES)..bytes.end;
        (nodes.start / WINDOW_NODES..nodes.end.div_ceil(WINDOW_NODES)).flat_map(move |window| {
            let nodes =
                nodes.start.max(window * WINDOW_NODES)..nodes.end.min((window + 1) * WINDOW_NODES);
            let by_instructions = self.log.addresses.find(nodes.clone(), &starts);
            let mut found = Vec::from_iter(by_instructions.into_iter().map(|(node, start)| {
                let bytes = start..start.saturating_add(self.layout(node).size);
                MemoryAccess {
                    node,
                    bytes,
                    bulk: None,
                }
            }));
            let touches = |access: &MemoryAccess| !overlap(&access.bytes, &bytes).is_empty();
            found.retain(touches);
            let all = &self.log.bulk_accesses;
            let later = &all[all.partition_point(|access| access.node < nodes.start)..];
            let bulk = later.iter().take_while(|access| access.node < nodes.end);
            found.extend(bulk.filter(|access| touches(access)).cloned());
            found.sort_by_key(|access| access.node);
            found
        })
    }

    pub(super) fn is_write(self, access: &MemoryAccess) -> bool {
        match access.bulk {
            None => self.layout(access.node).stores,
            Some(effect) => effect != BulkEffect::Read,
        }
    }

    /// Returns the byte at `address` just after an access to it, if the log shows it directly.
    fn byte_after(self, access: &MemoryAccess, address: u64) -> Option<u8> {
        let index = address.checked_sub(access.bytes.start)?;
        match access.bulk {
            None if index < self.layout(access.node).shown => {
                let output = self.output(access.node, index as usize / 8)?;
                Some(output.to_le_bytes()[index as usize % 8])
            }
            Some(BulkEffect::Fill(byte)) => Some(byte),
            Some(BulkEffect::ReadFromStream(start)) => {
                Some(self.log.input.bytes[self.log.input.offset(start.advanced(index))?])
            }
            _ => None,
        }
    }

    /// Returns the contents of `bytes` if they lie among a module's read-only data.
    pub fn constant(self, bytes: &Range<u64>) -> Option<&'t [u8]> {
        let mut modules = (self.trace.program.modules().iter()).zip(&self.log.load_biases);
        modules.find_map(|(module, bias)| {
            let (elf, start) = (&module.elf, bytes.start.wrapping_sub((*bias)?));
            let section = (elf.sections.iter()).find(|section| section.name == ".rodata")?;
            let contents = (elf.bytes_at(start)).get(..(bytes.end - bytes.start) as usize);
            contents.filter(|_| section.addresses.contains(&start))
        })
    }

    /// Returns whether `address` lies in a module's image, as a global variable does.
    pub fn is_static(self, address: u64) -> bool {
        let mut modules = (self.trace.program.modules().iter()).zip(&self.log.load_biases);
        modules.any(|(module, bias)| {
            bias.is_some_and(|bias| module.elf.span.contains(&address.wrapping_sub(bias)))
        })
    }

    /// Returns the loads before `end` that read what `load` reads, with no write in between. The
    /// graph does not link those if a library has written the bytes.
    pub fn loads_of_same_memory(self, load: Node, end: Node) -> Vec<Node> {
        let Some(bytes) = self.accessed_bytes(load).filter(|_| !self.is_store(load)) else {
            return Vec::new();
        };
        let is_read = |access: &MemoryAccess| !self.is_write(access);
        let earlier = self
            .accesses(bytes.clone(), 1..load)
            .rev()
            .take_while(is_read);
        let later = self
            .accesses(bytes.clone(), load..end.max(load))
            .take_while(is_read);
        let same = earlier
            .chain(later)
            .filter(|access| access.bulk.is_none() && access.bytes == bytes);
        same.map(|access| access.node).collect()
    }

    /// Returns the bytes that the library call `call` is known to have written.
    pub fn written_by_call(self, call: Node) -> Option<Range<u64>> {
        let all = &self.log.bulk_accesses;
        let own = all[all.partition_point(|access| access.node < call)..].iter();
        let mut own = own.take_while(|access| access.node == call);
        let is_known = |access: &&MemoryAccess| {
            self.is_write(access) && access.bulk != Some(BulkEffect::PassPointer)
        };
        Some(own.find(is_known)?.bytes.clone())
    }

    /// Returns whether `node` is a call or a string instruction that writes nothing but zeros.
    pub fn fills_with_zeros(self, node: Node) -> bool {
        let all = &self.log.bulk_accesses;
        let first = all.get(all.partition_point(|access| access.node < node));
        first.is_some_and(|access| access.node == node && access.bulk == Some(BulkEffect::Fill(0)))
    }

    /// Returns the contents of one object's `bytes` just before `moment`, which lies in the
    /// object's `lifetime`. A byte that no earlier access shows may be learnt from a later load, or
    /// is `None`.
    pub fn contents(
        self,
        bytes: Range<u64>,
        moment: Node,
        lifetime: Range<Node>,
    ) -> Vec<Option<u8>> {
        let earlier = lifetime.start..moment;
        let mut contents = self.earlier_contents(bytes.clone(), earlier, &mut { MAX_COPIES });
        if contents.contains(&None) {
            let later = self.contents_loaded_by(bytes, moment..lifetime.end);
            for (byte, loaded) in contents.iter_mut().zip(later) {
                *byte = byte.or(loaded);
            }
        }
        contents
    }

    /// Returns what the last access to each byte among `nodes` shows of it.
    fn earlier_contents(
        self,
        bytes: Range<u64>,
        nodes: Range<Node>,
        copies_left: &mut u32,
    ) -> Vec<Option<u8>> {
        if let Some(constant) = self.constant(&bytes) {
            return constant.iter().copied().map(Some).collect();
        }
        let accesses = self.accesses(bytes.clone(), nodes).rev();
        self.first_evidence(&bytes, accesses, |access, touched| match access.bulk {
            Some(BulkEffect::Copy { from }) if *copies_left > 0 => {
                *copies_left -= 1;
                let start = from.wrapping_add(touched.start - access.bytes.start);
                let source = start..start.saturating_add(touched.end - touched.start);
                self.earlier_contents(source, 1..access.node, copies_left)
            }
            _ => touched
                .map(|address| self.byte_after(access, address))
                .collect(),
        })
    }

    /// Returns what loads from `moment` on show of each byte before it is written again.
    fn later_contents(self, bytes: Range<u64>, moment: Node) -> Vec<Option<u8>> {
        self.contents_loaded_by(bytes, moment..self.end())
    }

    /// Returns what the loads among `nodes` show of each byte before it is written again.
    fn contents_loaded_by(self, bytes: Range<u64>, nodes: Range<Node>) -> Vec<Option<u8>> {
        let accesses = self.accesses(bytes.clone(), nodes);
        self.first_evidence(&bytes, accesses, |access, touched| {
            let is_load = !self.is_write(access);
            let loaded = |address| self.byte_after(access, address).filter(|_| is_load);
            touched.map(loaded).collect()
        })
    }

    /// For each of `bytes`, returns what `show` gives for the first of `accesses` that shows the
    /// byte or writes it.
    fn first_evidence(
        self,
        bytes: &Range<u64>,
        accesses: impl Iterator<Item = MemoryAccess>,
        mut show: impl FnMut(&MemoryAccess, Range<u64>) -> Vec<Option<u8>>,
    ) -> Vec<Option<u8>> {
        let size = (bytes.end - bytes.start) as usize;
        let (mut contents, mut is_settled) = (vec![None; size], vec![false; size]);
        let mut unsettled = size;
        for access in accesses {
            let mut touched = overlap(&access.bytes, bytes);
            if access.bulk == Some(BulkEffect::PassPointer) {
                touched.end = bytes.end;
            }
            let indices =
                (touched.start - bytes.start) as usize..(touched.end - bytes.start) as usize;
            if !is_settled[indices.clone()].contains(&false) {
                continue;
            }
            let is_write = self.is_write(&access);
            for (index, byte) in indices.zip(show(&access, touched)) {
                if !is_settled[index] && (is_write || byte.is_some()) {
                    (contents[index], is_settled[index]) = (byte, true);
                    unsettled -= 1;
                }
            }
            if unsettled == 0 {
                break;
            }
        }
        contents
    }

    /// Returns the node that last wrote any of `bytes` before `moment`. That is a call if a library
    /// function did it. For new heap memory it is the allocation.
    pub fn last_writer(self, bytes: Range<u64>, moment: Node) -> Option<Node> {
        let is_seen_write = |access: &MemoryAccess| {
            self.is_write(access) && access.bulk != Some(BulkEffect::PassPointer)
        };
        let seen = self.accesses(bytes.clone(), 1..moment).rfind(is_seen_write);
        let since = seen.as_ref().map_or(1, |access| access.node + 1);
        let bulk = &self.log.bulk_accesses;
        let calls = bulk[..bulk.partition_point(|access| access.node < moment)]
            .iter()
            .rev();
        let reach = bytes.start.saturating_sub(LIBRARY_REACH_BYTES)..bytes.end;
        let calls = calls
            .take_while(|access| access.node >= since)
            .filter(|access| {
                access.bulk == Some(BulkEffect::PassPointer) && reach.contains(&access.bytes.start)
            });
        // An unmodelled function is the writer if the bytes differ before and after its call. If
        // that is unknown, it counts as the writer only if it was given a pointer into `bytes`.
        let compared = bytes.start..bytes.end.min(bytes.start.saturating_add(MAX_ACCESS_BYTES));
        let inside = calls.clone().find(|call| bytes.contains(&call.bytes.start));
        for call in calls.take(MAX_CALLS_COMPARED).chain(inside) {
            let before = self.earlier_contents(compared.clone(), 1..call.node, &mut { MAX_COPIES });
            let after = self.later_contents(compared.clone(), call.node + 1);
            let pairs = Vec::from_iter(before.iter().zip(&after).map(|(a, b)| a.zip(*b)));
            let has_changed = pairs.iter().flatten().any(|(a, b)| a != b);
            let is_first = after.iter().any(Option::is_some) && before.iter().all(Option::is_none);
            let is_unclear = pairs.contains(&None) && bytes.contains(&call.bytes.start);
            if has_changed || is_unclear || is_first && seen.is_none() {
                return Some(call.node);
            }
        }
        seen.map(|access| access.node)
    }
}
