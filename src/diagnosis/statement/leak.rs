//! The diagnosis of a leak: the allocation, and where the last pointer to the block was lost.

use std::collections::HashSet;
use std::ops::Range;

use iced_x86::Register;

use super::{DiagnosisKind, Event, Examiner, Share};
use crate::diagnosis::value_slice::{call_stack, callers, is_bulk_copy, is_user_code};
use crate::program::shorten_name;
use crate::trace::Node;

/// Only the latest stores of the pointer are followed to their end, since each takes a search.
const MAX_STORES: usize = 24;
/// Of the functions that had the pointer, so many of the latest are suspected of leaving too early.
const MAX_FUNCTIONS: usize = 60;
/// The end of such a function is looked for within this many nodes.
const MAX_NODES_TO_EXIT: usize = 400_000;
/// A pointer is often stored by a helper, so the fault may lie with one of this many callers.
const MAX_CALLERS: usize = 2;

impl Examiner<'_> {
    pub(super) fn leak(&mut self) -> Option<DiagnosisKind> {
        let (trace, call) = (self.trace, self.trace.end.node);
        let block = trace.block_allocated_by(call)?;
        let site = self.allocation_site(call);
        let object = self.heap_object(block, call);
        let object = object.map_or("a heap block".to_owned(), |object| object.describe());
        let text = format!("Leaks {object}, which is allocated{}.", self.at(site));
        self.state(Event::Allocated, site, text);
        let carriers = self.pointers_into(&block.bytes, call);
        let last_use = *carriers.last()?;
        let stores = carriers.iter().rev().filter(|&&node| trace.stores(node));
        let holders = stores
            .take(MAX_STORES)
            .filter_map(|&store| Some((self.end_of_holder(store, &carriers)?, store)));
        match holders.max() {
            _ if self.tell_references_left(&block.bytes) => {}
            Some((end, store)) if end > last_use => self.lost_with_holder(store, end),
            _ => self.lost_with_frame(&carriers),
        }
        let mut functions = HashSet::new();
        let function =
            |node: Node| (trace.frame(node) != 0).then(|| trace.address(trace.frame(node)));
        let holders = carriers
            .iter()
            .rev()
            .filter(|&&node| functions.insert(function(node)));
        for &node in holders.take(MAX_FUNCTIONS) {
            self.involve(Share::Carries, node);
            if let Some(exit) = self.early_exit(node) {
                self.involve(Share::Key, exit);
                self.accomplices.push(exit);
            }
        }
        Some(DiagnosisKind::MemoryLeak)
    }

    /// Returns the nodes from the allocating `call` on that hold a pointer into its `bytes`, in the
    /// order of time. The block is never freed, so no other has had those addresses since.
    fn pointers_into(&self, bytes: &Range<u64>, call: Node) -> Vec<Node> {
        let (trace, mut carriers) = (self.trace, vec![call]);
        let mut holds = vec![false; (self.history.end() - call) as usize];
        holds[0] = true;
        for node in call + 1..self.history.end() {
            let is_pointer = self
                .history
                .first_output(node)
                .is_some_and(|bits| (bytes.start..=bytes.end).contains(&bits));
            let mut sources = trace
                .operands(node)
                .filter_map(|from| from.checked_sub(call));
            let is_copied = sources.any(|from| holds[from as usize]) && is_bulk_copy(trace, node);
            if is_pointer || is_copied {
                holds[(node - call) as usize] = true;
                carriers.push(node);
            }
        }
        carriers
    }

    /// Returns the node that destroys the pointer which `store` has put in an object.
    fn end_of_holder(&self, store: Node, carriers: &[Node]) -> Option<Node> {
        let bytes = self.history.accessed_bytes(store)?;
        let end = self.history.end_of_stored_value(store, bytes.clone())?;
        // A variable on the stack ends with its frame, and a later write there is to another.
        let [then, now] = [store, end].map(|moment| self.history.frame_start(bytes.start, moment));
        (then == now && carriers.binary_search(&end).is_err()).then_some(end)
    }

    /// Says so if the last write to the block counts something down, and not to zero. Returns
    /// whether it does.
    fn tell_references_left(&mut self, bytes: &Range<u64>) -> bool {
        let history = self.history;
        let counted = || {
            let write = history
                .last_writer(bytes.clone(), history.end())
                .filter(|&write| history.is_store(write))?;
            let (field, left) = (
                history.accessed_bytes(write)?,
                history.result(write)?.signed(),
            );
            let before =
                history.contents(field.start..field.start + 1, write, 1..history.end())[0]?;
            let tested = self.tests_of(&[write], (write + 32).min(history.end()));
            let is_count = left > 0 && before == (left + 1) as u8 && field.end - field.start >= 2;
            (is_count && (!tested.is_empty() || self.is_helper_call(self.trace.frame(write))))
                .then_some((write, left))
        };
        let Some((write, left)) = counted() else {
            return false;
        };
        let name = self
            .name_of(write)
            .map_or("a number in it".to_owned(), |named| {
                format!("`{}`", named.expression)
            });
        let text = format!(
            "Its last write counts {name} down to {left}{}, as if a reference is never given back.",
            self.at(write)
        );
        self.state(Event::Counted, write, text);
        true
    }

    /// Tells how `end` destroys the pointer that `store` has put in an object.
    fn lost_with_holder(&mut self, store: Node, end: Node) {
        let trace = self.trace;
        let holder = self
            .name_of(store)
            .map(|named| format!(" in `{}`", named.expression));
        let text = format!(
            "Its address is stored{}{}.",
            holder.unwrap_or_default(),
            self.at(store)
        );
        self.state(Event::Stored, store, text);
        for node in call_stack(trace, store).take(1 + MAX_CALLERS) {
            self.involve(Share::Key, node);
            self.accomplices.push(node);
        }
        if let Some("free" | "delete" | "realloc") = trace.library_callee(end) {
            let release = self.outside_wrappers(end, Register::RDI);
            let text = format!(
                "The block that holds this last pointer is freed{}.",
                self.at(release)
            );
            self.state(Event::Lost, release, text);
            self.involve(Share::Key, release);
            return self.culprits.push(release);
        }
        let again = if trace.address(end) == trace.address(store) {
            ", when that line runs again"
        } else {
            ""
        };
        let caller = callers(trace, end)
            .next()
            .map(|call| format!(", in the call{}", self.at(call)));
        let text = format!(
            "This last pointer is overwritten{}{again}{}.",
            self.at(end),
            caller.unwrap_or_default()
        );
        self.state(Event::Lost, end, text);
        // A check that the pointer is still unset would go before any of these calls, or at the
        // start of its function.
        for node in call_stack(trace, end).take(1 + MAX_CALLERS) {
            let entry = trace.frame(node) + 1;
            self.involve(Share::Key, node);
            self.culprits.push(node);
            if trace.frame(node) > store {
                self.involve(Share::Receives, entry);
                self.accomplices.push(entry);
            }
        }
    }

    /// Tells how the outermost function that has had the pointer leaves without freeing it.
    fn lost_with_frame(&mut self, carriers: &[Node]) {
        let (trace, history) = (self.trace, self.history);
        let Some(owner) = self.last_owner(carriers) else {
            return;
        };
        let frame = trace.frame(owner);
        let kept = carriers
            .iter()
            .rev()
            .filter(|&&node| trace.frame(node) == frame && history.is_store(node));
        let variable = kept
            .into_iter()
            .find_map(|&store| Some((store, self.name_of(store)?.expression)));
        if variable.is_none() && trace.is_call(owner) && owner != carriers[0] {
            let returning = callers(trace, carriers[0])
                .find(|&call| trace.frame(call) == frame)
                .unwrap_or(owner);
            return self.lose_at(
                returning,
                format!(
                    "A call returns it{}, and no variable keeps that result.",
                    self.at(returning)
                ),
            );
        }
        let own = self.rest_of_frame(owner);
        let overwritten = variable.as_ref().and_then(|&(store, _)| {
            let end = history.end_of_stored_value(store, history.accessed_bytes(store)?)?;
            (end > owner && own.last().is_some_and(|&last| end <= last)).then_some(end)
        });
        let holder = variable.map_or(String::new(), |(_, name)| format!(", in `{name}`,"));
        if let Some(end) = overwritten {
            return self.lose_at(
                end,
                format!(
                    "The last pointer to it{holder} is overwritten{}.",
                    self.at(end)
                ),
            );
        }
        // The last line is the closing brace, so without a test the one before it is the exit.
        let mut lines = HashSet::new();
        let before_brace = || {
            own.iter()
                .rev()
                .copied()
                .find(|&node| lines.insert(self.line(node)) && lines.len() == 2)
        };
        let thrown = own.last().copied().filter(|&last| trace.is_call(last));
        let exit = thrown
            .or(self.early_exit(owner))
            .or_else(before_brace)
            .unwrap_or(owner);
        let function = self.line(owner).map_or("its function".into(), |line| {
            shorten_name(&line.function).to_string()
        });
        self.lose_at(exit, format!("The last pointer to it{holder} is lost when {function} leaves{} without freeing it.", self.at(exit)));
        let copies = carriers.iter().filter(|&&node| trace.frame(node) == frame);
        copies.for_each(|&node| self.involve(Share::Carries, node));
    }

    /// Returns the last node that has to do with the pointer in the innermost function whose one
    /// call holds all `carriers`. That is a carrier, or a call within which there is one.
    fn last_owner(&self, carriers: &[Node]) -> Option<Node> {
        let (trace, first, last) = (self.trace, *carriers.first()?, *carriers.last()?);
        // A call that was under way at the first and at the last was so in between.
        let early = HashSet::<Node>::from_iter(trace.callers(first).chain([0]));
        let mut late = std::iter::once(last).chain(trace.callers(last));
        late.find(|&node| early.contains(&trace.frame(node)) && is_user_code(trace, node))
    }

    /// Returns the nodes of the frame of `node` from there on, or none if it does not end soon.
    fn rest_of_frame(&self, node: Node) -> Vec<Node> {
        let (trace, frame) = (self.trace, self.trace.frame(node));
        let (mut later, end) = (node..self.history.end(), self.history.end());
        let last = later
            .clone()
            .take(MAX_NODES_TO_EXIT)
            .find(|&later| later + 1 == end || trace.frame(later + 1) < frame);
        later.end = last.map_or(node, |last| last + 1);
        later.filter(|&later| trace.frame(later) == frame).collect()
    }

    /// Returns the last statement after `node` in its frame that a test has led to.
    fn early_exit(&self, node: Node) -> Option<Node> {
        let is_chosen =
            |&node: &Node| self.trace.controller(node).is_some() && !self.trace.is_branch(node);
        self.rest_of_frame(node).into_iter().rfind(is_chosen)
    }

    fn lose_at(&mut self, node: Node, text: String) {
        self.state(Event::Lost, node, text);
        self.involve(Share::Releases, node);
        self.involve(Share::Key, node);
        self.culprits.push(node);
        let branch = self
            .trace
            .controller(node)
            .and_then(|branch| self.comparison(branch));
        if let Some((test, condition)) = branch.and_then(|test| self.telling_comparison(test)) {
            let text = format!("That follows from {condition}{}.", self.at(test.decision));
            self.state(Event::Decided, test.decision, text);
        }
    }
}
