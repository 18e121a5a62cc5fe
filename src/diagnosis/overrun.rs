//! The origins of accesses outside an object.

use super::clue::{Clue, Object, Use};
use super::decision::{Act, Decision, is_arithmetic};
use super::responsible::{MOST_HELPERS, Target};
use super::trail::{
    Birth, Trail, callers, immediate, is_load, is_ordering, is_users, named_global,
};
use super::{Evidence, Inquiry};
use crate::failure::Region;
use crate::program::ASAN_FRAME_MAGIC;
use crate::trace::dependences::{Link, Node};

/// Limits that test a value's sign or type, as for the end of a file or for ASCII, and so say
/// nothing of any object's size.
const TYPE_LIMITS: [i32; 11] = [-1, 0, 1, 126, 127, 128, 254, 255, 256, 65535, 65536];

impl<'a> Inquiry<'a> {
    pub(super) fn overrun(&self, address: &Trail<'_>) -> Evidence {
        let run = self.run;
        let object = self.object(address);
        let is_indexed = address.born(Birth::Input).next().is_some();
        let bound = if is_indexed { None } else { self.loop_bound() };
        let (own, extent) = match &bound {
            Some((branch, limit)) => (Some(*branch), limit),
            None => (None, address),
        };
        let decision = Decision::last(run, extent, own);

        let size = (object.as_ref())
            .filter(|(_, object)| matches!(object, Object::Heap(_)))
            .map(|(made, _)| Trail::of_operands(run, *made));
        let sized_by = Vec::from_iter(size.iter().flat_map(|size| size.born(Birth::Input)));
        let too_small = !sized_by.is_empty()
            && match decision {
                Some(_) => extent
                    .born(Birth::Input)
                    .any(|read| sized_by.contains(&read)),
                None => self.is_write(),
            };
        // Every parser reads the input's buffer, and each can overrun it in its own way.
        let is_length =
            |(_, birth): &(Node, Birth)| matches!(birth, Birth::Length | Birth::Cleared(0));
        let holds_input = sized_by.is_empty()
            && (size.as_ref()).is_some_and(|size| size.births.iter().any(is_length));

        let mut evidence = Evidence::default();
        let named = object.as_ref().map(|(made, _)| address.landing(*made));
        let object = object.map(|(_, object)| object);
        if let Some(Object::Heap(at)) = object.as_ref().filter(|_| too_small) {
            // If the size is just what the input says, each use may be to blame for itself.
            let mut tainted = size.iter().flat_map(Trail::tainted);
            let list = match tainted.any(|node| is_arithmetic(run, node)) {
                true => &mut evidence.clues,
                false => &mut evidence.hints,
            };
            list.push(Clue::TooSmall(at.clone()));
        }
        let nearer = Decision::last_before_line(run, extent, own);
        for decision in decision.iter().chain(&nearer) {
            evidence.hints.push(self.value(decision, Use::Index));
            let Some(object) = object.as_ref().filter(|_| !holds_input) else {
                continue;
            };
            let is_to_blame = match (decision.act, decision.limit) {
                (Act::Read, _) => false,
                // Every user of a cursor moves it on, and none of those steps need be the bad one.
                (Act::Computed, _) => !extent.pointers().contains(&decision.nodes[0]),
                (Act::Checked, Some(limit)) => !TYPE_LIMITS.contains(&limit),
                (Act::Checked, None) => (size.as_ref())
                    .is_some_and(|size| self.compares_with(decision.top(), extent, size)),
            };
            if is_to_blame {
                let table = self.table_checked(decision, object).filter(|_| is_indexed);
                let uses = [Some(Use::Within(object.clone())), table.map(Use::Tables)];
                (evidence.clues).extend(
                    uses.into_iter()
                        .flatten()
                        .map(|used| self.value(decision, used)),
                );
            }
        }
        evidence.clues.extend(self.scan(address, object.clone()));
        let target = Target {
            named: named.and_then(|nodes| nodes.last().copied()),
            is_too_small: too_small,
            object,
        };
        (evidence.clues).extend(self.responsible(extent, decision.as_ref(), target));
        evidence
    }

    /// Whether the branch `check` compares a value on `extent` with what `size` was made from.
    fn compares_with(&self, check: Node, extent: &Trail<'_>, size: &Trail<'_>) -> bool {
        let compared = Trail::of_operands(self.run, check);
        let mut limit = compared.nodes().filter(|&node| !extent.contains(node));
        limit.any(|node| size.contains(node))
    }

    /// The number of entries of a global table, if the limit of the check is within one of it.
    /// Any other limit may be meant for something else, and leave each table to its own check.
    fn table_checked(&self, decision: &Decision, object: &Object) -> Option<u64> {
        let Object::Global(address) = object else {
            return None;
        };
        let elf = &self.run.program.modules()[address.module as usize].elf;
        let symbols = goblin::elf::Elf::parse(elf.bytes()).ok()?.syms;
        let symbol = (symbols.iter())
            .find(|symbol| symbol.st_value == address.offset && symbol.st_size > 0)?;
        let width = self.run.instruction(self.start).memory_size().size();
        let entries = symbol.st_size.checked_div(width as u64)?;
        let limit = u64::try_from(decision.limit?).ok()?;
        (limit.abs_diff(entries) <= 1).then_some(entries)
    }

    /// For a loop that has read its way out of an object, because no byte in it made it stop.
    /// Who called it matters less than what it scanned, and who wrote the last byte there.
    fn scan(&self, address: &Trail<'_>, object: Option<Object>) -> Option<Clue> {
        /// How far back the last round of the loop is sought.
        const MOST_NODES: usize = 200;
        let run = self.run;
        let is_own = |node: &Node| run.call(*node) == run.call(self.start);
        if self.is_write() || run.library_callee(self.start).is_some() {
            return None;
        }
        let branch = self.controller(self.start)?;
        let is_step = |&node: &Node| {
            self.controller(node).is_some()
                && run.operands(node).any(|(_, link)| link == Link::Computed)
        };
        let reads_cursor = |&node: &Node| {
            let load = run.instruction(node);
            is_load(&load) && load.memory_size().size() == 1 && run.same_line(node, self.start)
        };
        let earlier = (1..branch).rev().take(MOST_NODES).filter(is_own);
        let last_read = earlier.into_iter().find(reads_cursor)?;
        let steps = address.nodes().rev().take_while(|&node| node > last_read);
        let has_stepped = steps
            .filter(is_own)
            .any(|node| node != self.start && is_step(&node));
        let tested = Trail::of_operands(run, branch);
        let seeks = tested.nodes().any(|node| {
            node == last_read || node > last_read && run.library_callee(node).is_some()
        });
        let writer = run.operands(last_read).last().map(|(writer, _)| writer);
        // A cursor that a library's search has found no longer leads back to its block.
        let beside = run.heap_call.filter(|(_, link)| *link == Link::Allocated);
        let block = |(made, _)| Object::Heap(self.site(&self.context(vec![made], MOST_HELPERS)));
        let object = beside.map(block).or(object);
        (has_stepped && seeks).then(|| Clue::Scan {
            at: run.lines(self.start).into_iter().take(1).collect(),
            last_written: self.site(writer.as_slice()),
            object,
        })
    }

    /// What the access was meant for, with the node that made or named it.
    fn object(&self, trail: &Trail<'_>) -> Option<(Node, Object)> {
        let (run, region) = (self.run, self.run.crash.kind.region());
        let own =
            named_global(run, self.start).filter(|_| run.library_callee(self.start).is_none());
        let own = own.map(|address| (self.start, Birth::Global(address)));
        let blamed = run.heap_call.map(|it| (it.0, Birth::Heap));
        let blamed = blamed.filter(|it| trail.births.contains(it));
        let mut births: Vec<_> = blamed.into_iter().chain(own).collect();
        births.extend(&trail.births);
        births.retain(|it| matches!(it.1, Birth::Heap | Birth::Global(_) | Birth::Local));
        // A library's function has several pointers, and the sanitizer says where the bad one is.
        let fits = |it: &&(Node, Birth)| match it.1 {
            Birth::Heap => region == Some(Region::Heap),
            Birth::Global(_) => region == Some(Region::Global),
            _ => region == Some(Region::Stack),
        };
        let guarded = self
            .guarded_frame()
            .filter(|_| region == Some(Region::Stack));
        let guarded = guarded.map(|it| (it, Birth::Local));
        let &(node, birth) = (births.iter().find(fits).or(guarded.as_ref())).or(births.first())?;
        let object = match birth {
            Birth::Heap => {
                Object::Heap(self.site(&self.context(trail.landing(node), MOST_HELPERS)))
            }
            Birth::Global(address) => Object::Global(address),
            _ => Object::Local(self.site(&[node]).pop()?.function.to_string()),
        };
        Some((node, object))
    }

    /// A node in the innermost frame whose variables AddressSanitizer guards. Their addresses
    /// may be made by the sanitizer's code, which leaves no trail.
    fn guarded_frame(&self) -> Option<Node> {
        let run = self.run;
        let is_guarded = |&node: &Node| {
            (run.program.locate(run.address(node))).is_some_and(|(module, index)| {
                let mut steps = module.code.function_of(index).indices.clone();
                steps.any(|it| immediate(&module.instruction(it)) == Some(ASAN_FRAME_MAGIC))
            })
        };
        let mut frames = std::iter::once(self.start).chain(callers(run, self.start));
        frames.find(|it| is_users(run, *it) && is_guarded(it))
    }

    /// The branch of a loop around the fault, if the input sets its limit.
    fn loop_bound(&self) -> Option<(Node, Trail<'a>)> {
        const NESTED: usize = 3;
        let run = self.run;
        let branches =
            std::iter::successors(self.controller(self.start), |&it| self.controller(it));
        branches.take(NESTED).find_map(|branch| {
            let trail = Trail::of_operands(run, branch);
            let read = trail.born(Birth::Input).max()?;
            // A loop that looks for a string's end has no limit.
            let seeks =
                !is_ordering(&run.instruction(branch)) && run.call(read) == run.call(branch);
            let repeats = std::iter::successors(self.controller(branch), |&it| self.controller(it))
                .take(NESTED)
                .any(|it| run.address(it) == run.address(branch));
            (repeats && !seeks).then_some((branch, trail))
        })
    }
}
