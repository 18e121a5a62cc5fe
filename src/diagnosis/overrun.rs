//! Finds the origin of an access outside an object: a block that is too small, an index or a length
//! that got past its check, or a scan that found no end.

use super::clue::{Clue, MemoryObject, ValueUse};
use super::handling::{Handling, LastHandling, is_arithmetic};
use super::responsible::{AccessTarget, MAX_HELPERS};
use super::value_slice::{
    ValueOrigin, ValueSlice, call_stack, immediate, is_load, is_ordering, is_user_code,
    named_global,
};
use super::{CauseEvidence, Diagnoser};
use crate::failure::Region;
use crate::program::ASAN_FRAME_MAGIC;
use crate::trace::{Link, Node};

/// Constants that test a value's sign or type, as for EOF or ASCII, and not any object's size.
const TYPE_LIMITS: [i32; 11] = [-1, 0, 1, 126, 127, 128, 254, 255, 256, 65535, 65536];

impl<'a> Diagnoser<'a> {
    pub(super) fn overrun(&self, address: &ValueSlice<'_>) -> CauseEvidence {
        let trace = self.trace;
        let object = self.object(address);
        let is_indexed = address.originating(ValueOrigin::Input).next().is_some();
        // `extent` is what decided how far the access went: its address, or else a loop's limit.
        let bound = if is_indexed { None } else { self.loop_bound() };
        let (loop_branch, extent) = match &bound {
            Some((branch, limit)) => (Some(*branch), limit),
            None => (None, address),
        };
        let handling = LastHandling::last(trace, extent, loop_branch);

        let size = (object.as_ref())
            .filter(|(_, object)| matches!(object, MemoryObject::Heap(_)))
            .map(|(made, _)| ValueSlice::from_operands(trace, *made));
        let reads = |slice: &ValueSlice<'_>| Vec::from_iter(slice.originating(ValueOrigin::Input));
        let sized_by = size.as_ref().map_or_else(Vec::new, reads);
        // Blame the block if the input set its size, and the same input set the extent. If the
        // input did not set the extent at all, blame the block only for a write.
        let too_small = !sized_by.is_empty()
            && match handling {
                Some(_) => reads(extent).iter().any(|read| sized_by.contains(read)),
                None => self.is_write(),
            };
        // A buffer that holds the whole input is no clue, since unrelated parsers can overrun it.
        let is_length = |(_, origin): &(Node, ValueOrigin)| {
            matches!(origin, ValueOrigin::Length | ValueOrigin::Cleared(0))
        };
        let holds_input = sized_by.is_empty()
            && (size.as_ref()).is_some_and(|size| size.origins.iter().any(is_length));

        let mut evidence = CauseEvidence::default();
        let named = object.as_ref().map(|(made, _)| address.return_path(*made));
        let object = object.map(|(_, object)| object);
        if let Some(MemoryObject::Heap(at)) = object.as_ref().filter(|_| too_small) {
            // A size taken straight from the input is only a hint: each use may need a check.
            let mut tainted = size.iter().flat_map(ValueSlice::tainted);
            let list = match tainted.any(|node| is_arithmetic(trace, node)) {
                true => &mut evidence.clues,
                false => &mut evidence.hints,
            };
            list.push(Clue::TooSmall(at.clone()));
        }
        let nearer = LastHandling::last_before_line(trace, extent, loop_branch);
        for handling in handling.iter().chain(&nearer) {
            evidence.hints.push(self.value(handling, ValueUse::Index));
            let Some(object) = object.as_ref().filter(|_| !holds_input) else {
                continue;
            };
            let is_to_blame = match (handling.act, handling.limit) {
                (Handling::Read, _) => false,
                // Advancing a pointer is not to blame, since every user of a cursor does that.
                (Handling::Computed, _) => !extent.pointers().contains(&handling.nodes[0]),
                (Handling::Checked, Some(limit)) => !TYPE_LIMITS.contains(&limit),
                (Handling::Checked, None) => (size.as_ref())
                    .is_some_and(|size| self.compares_with(handling.outermost(), extent, size)),
            };
            if is_to_blame {
                let table = self.table_checked(handling, object).filter(|_| is_indexed);
                let mut uses = vec![ValueUse::Within(object.clone())];
                uses.extend(table.map(ValueUse::Tables));
                (evidence.clues).extend(uses.into_iter().map(|used| self.value(handling, used)));
            }
        }
        evidence.clues.extend(self.scan(address, object.clone()));
        let target = AccessTarget {
            named: named.and_then(|nodes| nodes.last().copied()),
            is_too_small: too_small,
            object,
        };
        (evidence.clues).extend(self.responsible(extent, handling.as_ref(), target));
        evidence
    }

    /// Returns whether the branch `check` compares a value in `extent` with a source of `size`.
    fn compares_with(&self, check: Node, extent: &ValueSlice<'_>, size: &ValueSlice<'_>) -> bool {
        let compared = ValueSlice::from_operands(self.trace, check);
        let mut limit = compared.nodes().filter(|&node| !extent.contains(node));
        limit.any(|node| size.contains(node))
    }

    /// Returns a global table's number of entries, if the check's limit is within 1 of that number.
    /// Any other limit may be meant for something else, so that each table needs its own check.
    fn table_checked(&self, handling: &LastHandling, object: &MemoryObject) -> Option<u64> {
        let MemoryObject::Global(address) = object else {
            return None;
        };
        let elf = &self.trace.program.modules()[address.module as usize].elf;
        let symbols = goblin::elf::Elf::parse(elf.bytes()).ok()?.syms;
        let symbol = (symbols.iter())
            .find(|symbol| symbol.st_value == address.offset && symbol.st_size > 0)?;
        let width = self.trace.instruction(self.start).memory_size().size();
        let entries = symbol.st_size.checked_div(width as u64)?;
        let limit = u64::try_from(handling.limit?).ok()?;
        (limit.abs_diff(entries) <= 1).then_some(entries)
    }

    /// Returns the clue for a loop that read past an object's end because it found no terminator.
    /// Its caller matters less than what it scanned, and who wrote the last byte there.
    fn scan(&self, address: &ValueSlice<'_>, object: Option<MemoryObject>) -> Option<Clue> {
        /// How many nodes back to look for the loop's previous iteration.
        const MAX_NODES: usize = 200;
        let trace = self.trace;
        let is_own = |node: &Node| trace.frame(*node) == trace.frame(self.start);
        if self.is_write() || trace.library_callee(self.start).is_some() {
            return None;
        }
        let branch = self.trace.controller(self.start)?;
        let is_step = |&node: &Node| self.trace.controller(node).is_some() && trace.computes(node);
        let reads_cursor = |&node: &Node| {
            let load = trace.instruction(node);
            is_load(&load) && load.memory_size().size() == 1 && trace.same_line(node, self.start)
        };
        let earlier = (1..branch).rev().take(MAX_NODES);
        let last_read = earlier.filter(is_own).find(reads_cursor)?;
        let steps = address.nodes().rev().take_while(|&node| node > last_read);
        let has_stepped = (steps.filter(is_own)).any(|node| node != self.start && is_step(&node));
        let tested = ValueSlice::from_operands(trace, branch);
        let searches = tested.nodes().any(|node| {
            node == last_read || node > last_read && trace.library_callee(node).is_some()
        });
        let writer = trace.operands(last_read).last();
        // A result of `strchr` has no data flow from its block, so go by the fault's address.
        let object = match self.heap_call() {
            Some((made, Link::Allocated)) => Some(self.heap_object(vec![made])),
            _ => object,
        };
        (has_stepped && searches).then(|| Clue::Scan {
            at: trace.lines(self.start).into_iter().take(1).collect(),
            last_written: self.call_path(writer.as_slice()),
            object,
        })
    }

    /// Returns the block that the first of `nodes` allocated, and that the others handed back.
    fn heap_object(&self, nodes: Vec<Node>) -> MemoryObject {
        MemoryObject::Heap(self.call_path(&self.with_returned_callers(nodes, MAX_HELPERS)))
    }

    /// Returns the object that the access was meant for, with the node that produced its address.
    fn object(&self, slice: &ValueSlice<'_>) -> Option<(Node, MemoryObject)> {
        let (trace, region) = (self.trace, self.crash.kind.region());
        let own =
            named_global(trace, self.start).filter(|_| trace.library_callee(self.start).is_none());
        let own = own.map(|address| (self.start, ValueOrigin::Global(address)));
        let blamed = self.heap_call().map(|(call, _)| (call, ValueOrigin::Heap));
        let blamed = blamed.filter(|origin| slice.origins.contains(origin));
        let mut origins: Vec<_> = blamed.into_iter().chain(own).collect();
        origins.extend(&slice.origins);
        origins.retain(|(_, origin)| origin.is_address());
        // A library call may take several pointers, so prefer one in the crash's region.
        let fits = |(_, origin): &&(Node, ValueOrigin)| match origin {
            ValueOrigin::Heap => region == Some(Region::Heap),
            ValueOrigin::Global(_) => region == Some(Region::Global),
            _ => region == Some(Region::Stack),
        };
        let guarded = (self.guarded_frame()).filter(|_| region == Some(Region::Stack));
        let guarded = guarded.map(|node| (node, ValueOrigin::Local));
        let &(node, origin) =
            (origins.iter().find(fits).or(guarded.as_ref())).or(origins.first())?;
        let object = match origin {
            ValueOrigin::Heap => self.heap_object(slice.return_path(node)),
            ValueOrigin::Global(address) => MemoryObject::Global(address),
            _ => MemoryObject::Local(self.call_path(&[node]).pop()?.function.to_string()),
        };
        Some((node, object))
    }

    /// Returns a node in the innermost frame whose variables AddressSanitizer guards. The slice may
    /// miss their addresses, since the sanitizer's code computes them and is not traced.
    fn guarded_frame(&self) -> Option<Node> {
        let trace = self.trace;
        let is_guarded = |&node: &Node| {
            (trace.program.locate(trace.address(node))).is_some_and(|(module, index)| {
                let mut indices = module.code.function_of(index).indices.clone();
                indices.any(|index| immediate(&module.instruction(index)) == Some(ASAN_FRAME_MAGIC))
            })
        };
        call_stack(trace, self.start).find(|node| is_user_code(trace, *node) && is_guarded(node))
    }

    /// Returns the branch of a loop around the fault and its limit's slice, if the input sets the
    /// limit.
    fn loop_bound(&self) -> Option<(Node, ValueSlice<'a>)> {
        const MAX_NESTED: usize = 3;
        let trace = self.trace;
        let branches = |node| trace.controllers(node).take(MAX_NESTED);
        branches(self.start).find_map(|branch| {
            let slice = ValueSlice::from_operands(trace, branch);
            let read = slice.originating(ValueOrigin::Input).max()?;
            // A loop that looks for a string's end has no limit.
            let searches = !is_ordering(&trace.instruction(branch))
                && trace.frame(read) == trace.frame(branch);
            let repeats =
                branches(branch).any(|outer| trace.address(outer) == trace.address(branch));
            (repeats && !searches).then_some((branch, slice))
        })
    }
}
