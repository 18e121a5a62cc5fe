//! The diagnosis of a bad access to memory: outside its object, after a free, or through a pointer
//! that is null or leads nowhere.

use std::cmp::Reverse;

use iced_x86::Register;

use super::object::{Home, Object, PointerPath, is_address};
use super::target::Target;
use super::{Access, DiagnosisKind, Event, Examiner, Role, Share};
use crate::diagnosis::value_slice::{ValueSlice, callers, is_bulk_copy};
use crate::failure::{FailureKind, is_null};
use crate::trace::Node;

/// This many of the latest stores that a failure's values went through are checked for an overrun.
const MAX_STORES_CHECKED: usize = 24;
/// A write further than this past an object was not meant for it.
const MAX_OVERRUN_BYTES: u64 = 4096;

impl<'t> Examiner<'t> {
    /// Examines the access at which the program failed.
    pub(super) fn fault(&mut self) -> Option<DiagnosisKind> {
        let end = &self.trace.end;
        // A function that jumps to a library has left the stack, so the crash is at the call of it.
        let is_library_call = |node: Node| self.trace.library_callee(node).is_some();
        let has_jumped = self.trace.is_call(end.node)
            && end.node > 1
            && !is_library_call(end.node)
            && is_library_call(end.node - 1)
            && self.history.result(end.node - 1).is_none();
        let mut target = self.target(end.node - Node::from(has_jumped), end.address)?;
        target.is_write = self.remarks.is_write.or(target.is_write);
        // What `strcat` writes does not start at its argument.
        let appends = target.callee.is_some_and(|callee| callee.contains("cat"));
        target.size = (self.remarks.access_size.filter(|_| !appends)).or(target.size);
        let is_missed =
            |&reported: &u64| reported.wrapping_sub(target.address) >= target.size.unwrap_or(1);
        let is_checked =
            target.callee.is_none() && !target.is_jump && self.remarks.access_size.is_some();
        if let Some(reported) = end.address.filter(|_| is_checked).filter(is_missed) {
            // The trace has ended at another instruction than the one that the sanitizer checked.
            (target.address, target.pointer, target.path) =
                (reported, None, PointerPath::default());
        }
        let at_fault = (end.block.as_ref()).and_then(|block| self.heap_object(block, end.node));
        let reported = self.reported_object(&target.path, target.pointer.as_deref());
        let is_right = |own: &Object| match own.home {
            Home::Heap { .. } => true,
            _ if own.is_overrun_by(target.address, target.size.unwrap_or(1)) => true,
            Home::Variable { .. } => reported.is_none(),
            Home::Pool { .. } => false,
        };
        let own = self.object_of(&target.path, end.node, target.address);
        let object = own.filter(is_right).or(at_fault).or(reported);
        Some(self.describe_access(target, object))
    }

    /// Examines an access before the crash that nothing noticed, if the run has one: the first bad
    /// use of a heap block, or a write outside its object that changed what the failure depends on.
    pub(super) fn earlier_damage(&mut self) -> Option<DiagnosisKind> {
        let (target, object) = self.first_bad_access().or_else(|| self.stray_write())?;
        let (kind, end) = (
            self.describe_access(target, Some(object)),
            self.trace.end.node,
        );
        let text = format!(
            "Nothing notices that. The program fails later{}.",
            self.at(end)
        );
        let noticed = self.fact(None, Event::Noticed, end, text);
        self.facts.insert(1, noticed);
        Some(kind)
    }

    fn first_bad_access(&self) -> Option<(Target<'t>, Object)> {
        let (trace, end) = (self.trace, &self.trace.end);
        let (mark, block) = end.first_bad_access.as_ref()?;
        (trace.address(*mark) != trace.address(end.node)).then_some(())?;
        // The node that marks an instruction's bad access comes just before its execution.
        let node = mark + Node::from(!trace.is_call(*mark));
        let target = self.target(node, Some(block.bytes.start))?;
        Some((target, self.heap_object(block, node)?))
    }

    /// Returns a write outside its object from which the failure has one of its values.
    fn stray_write(&self) -> Option<(Target<'t>, Object)> {
        let (trace, end) = (self.trace, &self.trace.end);
        let start = (end.failed_test).unwrap_or_else(|| self.history.first_node_of(end.node));
        let is_earlier = |&node: &Node| node < start;
        let used = trace.operands(start).chain(trace.operands(end.node));
        let slice = ValueSlice::new(trace, start, used.filter(is_earlier).collect());
        let is_write = |&node: &Node| {
            let is_writing_call =
                || trace.is_call(node) && self.history.written_by_call(node).is_some();
            trace.stores(node) || is_bulk_copy(trace, node) || is_writing_call()
        };
        let fills = (slice.origins.iter()).flat_map(|&(load, _)| trace.operands(load));
        let writes = slice.nodes().chain(fills).filter(is_earlier);
        let mut writes = Vec::from_iter(writes.filter(is_write));
        writes.sort_unstable_by_key(|&node| Reverse(node));
        writes.dedup_by_key(|node| trace.address(*node));
        let smash = end.smash.map(|smash| smash.writer);
        (smash.into_iter().chain(writes).take(MAX_STORES_CHECKED)).find_map(|write| {
            let target = self.target(write, None)?;
            let object = self.object_of(&target.path, write, target.address)?;
            let is_outside = object.is_overrun_by(target.address, target.size?);
            let reach = object.size.saturating_add(MAX_OVERRUN_BYTES);
            let is_near = target.address.wrapping_sub(object.start) < reach;
            // The trace has checked every write to a heap block already.
            let is_checked = matches!(object.home, Home::Heap { .. });
            (is_outside && is_near && !is_checked).then_some((target, object))
        })
    }

    fn describe_access(&mut self, mut target: Target<'_>, object: Option<Object>) -> DiagnosisKind {
        let offset_in = |object: &Object| target.address.wrapping_sub(object.start) as i64;
        let offset = object.as_ref().map(offset_in);
        self.access = (!target.is_jump && !target.is_release()).then(|| Access {
            is_write: target.is_write,
            size: target.size,
            offset,
            object_size: object.as_ref().map(|object| object.size),
            object_name: object.as_ref().and_then(Object::name),
        });
        let Some((object, offset)) = object.zip(offset) else {
            return self.without_object(&target);
        };
        self.start_path_at(&mut target.path, &object);
        let (action, at, name) = (target.action(), self.at(target.node), object.describe());
        let access = format!("{action} at offset {offset} of {name}");
        if let Home::Heap {
            allocated,
            freed: Some(freed),
        } = object.home
        {
            let (kind, text) = match target.is_release() {
                true => (
                    DiagnosisKind::DoubleFree,
                    format!("Frees {name} for the second time{at}."),
                ),
                false => (
                    DiagnosisKind::UseAfterFree,
                    format!("{access} that has been freed,{at}."),
                ),
            };
            self.state(Event::Fault, target.node, text);
            self.tell_block_life(&target, allocated, freed);
            return kind;
        }
        // A scan of unknown length has got as far as where it was stopped.
        let is_scan = target.size.is_none() && target.node == self.trace.end.node;
        let reached = self.trace.end.address.filter(|_| is_scan);
        let is_inside = object.holds(reached.unwrap_or(target.address), target.size.unwrap_or(1));
        if is_inside || target.is_release() {
            let text = format!("{access}{at}, which fails with {}.", self.crash.kind);
            self.state(Event::Fault, target.node, text);
            return self.inside_object(&target);
        }
        let side = match offset {
            ..0 => "before its start",
            _ if (offset as u64) < object.size => "running past its end",
            _ => "past its end",
        };
        self.state(Event::Fault, target.node, format!("{access}, {side},{at}."));
        self.follow_offset(&target, offset, object.size);
        self.follow_size(&object);
        DiagnosisKind::OutOfBounds
    }

    /// Examines an access that a sanitizer refused for another reason than the object's bounds.
    fn inside_object(&mut self, target: &Target<'_>) -> DiagnosisKind {
        use FailureKind as Kind;
        if let Some(length) = &target.length {
            self.follow(Role::Length, length, target.node);
        }
        self.follow_pointer(target, None);
        match self.crash.kind {
            Kind::HeapUseAfterFree | Kind::StackUseAfterReturn | Kind::StackUseAfterScope => {
                DiagnosisKind::UseAfterFree
            }
            Kind::ContainerOverflow | Kind::IntraObjectOverflow => DiagnosisKind::OutOfBounds,
            _ => DiagnosisKind::InvalidPointer,
        }
    }

    /// Tells where a block was allocated and freed, and what kept the pointer to it.
    fn tell_block_life(&mut self, target: &Target<'_>, allocated: Node, freed: Node) {
        if target.is_release() {
            let second = self.outside_wrappers(target.node, Register::RDI);
            self.involve(Share::Releases, second);
        }
        if allocated != 0 {
            self.state_allocation(allocated);
        }
        let site = self.outside_wrappers(freed, Register::RDI);
        let how = match self.trace.library_callee(freed) {
            Some("realloc") => "moved by realloc",
            _ => "freed",
        };
        self.state(Event::Freed, site, format!("It is {how}{}.", self.at(site)));
        let live = Vec::from_iter(callers(self.trace, target.node));
        let finished = callers(self.trace, site).take_while(|call| !live.contains(call));
        let release = finished.last();
        self.involve(Share::Releases, release.unwrap_or(site));
        if let Some(release) = release {
            let text = format!("That is within the call{}.", self.at(release));
            self.state(Event::Released, release, text);
        }
        self.follow_pointer(target, Some(freed));
    }

    /// Says where the allocating `call` was made, outside any wrappers, and returns that call.
    pub(super) fn state_allocation(&mut self, call: Node) -> Node {
        let site = self.allocation_site(call);
        let text = format!("The block is allocated{}.", self.at(site));
        self.state(Event::Allocated, site, text);
        site
    }

    /// Examines an access whose pointer leads to no known object.
    fn without_object(&mut self, target: &Target<'_>) -> DiagnosisKind {
        let birth = (target.path.nodes.last()).and_then(|&birth| self.history.result(birth));
        let start = birth.map(|birth| birth.bits);
        let is_null = start.map_or(is_null(target.address), |start| start == 0);
        let (action, at, address) = (target.action(), self.at(target.node), target.address);
        let text = match (is_null, address as i64) {
            (true, 0) => format!("{action} through a NULL pointer{at}."),
            (true, offset) => format!("{action} at offset {offset} from a NULL pointer,{at}."),
            (false, _) if self.crash.kind.is_abort() && !target.is_release() => {
                format!("{action} at {address:#x},{at}, which the C library refuses.")
            }
            (false, _) => format!("{action} at the invalid address {address:#x},{at}."),
        };
        self.state(Event::Fault, target.node, text);
        let moved = start.filter(|&start| is_address(start) && !target.is_jump);
        let moved = moved.map(|start| address.wrapping_sub(start) as i64);
        if let Some(moved) = moved.filter(|&moved| moved != 0 || target.length.is_some()) {
            self.follow_offset(target, moved, u64::MAX);
            return DiagnosisKind::OutOfBounds;
        }
        match (self.follow_pointer(target, None), is_null) {
            (true, _) => DiagnosisKind::TypeConfusion,
            (_, true) => DiagnosisKind::NullPointer,
            _ => DiagnosisKind::InvalidPointer,
        }
    }
}
