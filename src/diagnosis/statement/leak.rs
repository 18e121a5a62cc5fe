//! The diagnosis of a leak: the allocation, and where the last pointer to the block was lost.

use std::collections::HashSet;

use super::{DiagnosisKind, Event, Examiner, Share};
use crate::diagnosis::value_slice::{callers, is_bulk_copy};
use crate::program::shorten_name;
use crate::trace::{Node, Trace};

/// Only the latest stores of the pointer are followed to their end, since each takes a search.
const MAX_STORES: usize = 24;

impl Examiner<'_> {
    pub(super) fn leak(&mut self) -> Option<DiagnosisKind> {
        let (trace, call) = (self.trace, self.trace.end.node);
        let block = trace.block_allocated_by(call)?;
        let site = self.allocation_site(call);
        let object = self
            .heap_object(block, call)
            .map_or("a heap block".to_owned(), |object| object.describe());
        self.state(
            Event::Allocated,
            site,
            format!("Leaks {object}, which is allocated{}.", self.at(site)),
        );
        let carriers = self.copies_of_result(call);
        let stores = carriers
            .iter()
            .rev()
            .copied()
            .filter(|&node| trace.stores(node) && self.is_in_object(node));
        let ended = |store: Node| {
            Some((
                self.history
                    .end_of_stored_value(store, self.history.accessed_bytes(store)?)?,
                store,
            ))
        };
        let last_holder = stores.take(MAX_STORES).filter_map(ended).max();
        let last_use = *carriers.last()?;
        match last_holder {
            Some((end, store)) if end > last_use || trace.frame(last_use) != trace.frame(end) => {
                self.lost_with_holder(store, end)
            }
            _ => self.lost_with_frame(&carriers),
        }
        Some(DiagnosisKind::MemoryLeak)
    }

    /// Returns the nodes that hold the result of `call` unchanged, in the order of time.
    fn copies_of_result(&self, call: Node) -> Vec<Node> {
        let (trace, pointer) = (self.trace, self.history.result(call));
        let (mut holds, mut copies) = (
            vec![false; (self.history.end() - call) as usize],
            vec![call],
        );
        holds[0] = true;
        for node in call + 1..self.history.end() {
            let is_copy = trace
                .operands(node)
                .any(|from| from >= call && holds[(from - call) as usize])
                && (is_bulk_copy(trace, node)
                    || !trace.is_call(node) && self.history.result(node) == pointer);
            holds[(node - call) as usize] = is_copy;
            copies.extend(is_copy.then_some(node));
        }
        copies
    }

    /// Returns whether `store` writes to the heap or to a global variable, and not to a local one.
    fn is_in_object(&self, store: Node) -> bool {
        let bytes = self.history.accessed_bytes(store);
        bytes.is_some_and(|bytes| self.history.frame_start(bytes.start, store).is_none())
    }

    /// Tells how `end` destroys the pointer that `store` has put in an object.
    fn lost_with_holder(&mut self, store: Node, end: Node) {
        let holder = self
            .name_of(store)
            .map_or(String::new(), |named| format!(" in `{}`", named.expression));
        self.state(
            Event::Stored,
            store,
            format!("Its address is stored{holder}{}.", self.at(store)),
        );
        let (end, text) = match self.trace.library_callee(end) {
            Some("free" | "delete" | "realloc") => {
                let release = self.outside_wrappers(end, iced_x86::Register::RDI);
                (
                    release,
                    format!(
                        "The block that holds this last pointer is freed{}.",
                        self.at(release)
                    ),
                )
            }
            _ => (
                end,
                format!("This last pointer is overwritten{}.", self.at(end)),
            ),
        };
        self.lose_at(end, text);
    }

    /// Tells how the outermost function that has had the pointer returns without freeing it.
    fn lost_with_frame(&mut self, carriers: &[Node]) {
        let (trace, history) = (self.trace, self.history);
        let Some(owner) = self.last_owner(carriers) else {
            return;
        };
        let frame = trace.frame(owner);
        let within = (owner..history.end()).take_while(|&node| trace.frame(node) >= frame);
        let own = Vec::from_iter(within.filter(|&node| trace.frame(node) == frame));
        let mut kept = carriers
            .iter()
            .rev()
            .copied()
            .filter(|&node| trace.frame(node) == frame && history.is_store(node));
        let variable = kept.find_map(|store| Some((store, self.name_of(store)?.expression)));
        let overwritten = variable.as_ref().and_then(|&(store, _)| {
            let end = history.end_of_stored_value(store, history.accessed_bytes(store)?)?;
            (end > owner && own.last().is_some_and(|&last| end <= last)).then_some(end)
        });
        if variable.is_none() && trace.is_call(owner) && owner != carriers[0] {
            let returning = owner_call(trace, carriers[0], frame).unwrap_or(owner);
            let text = format!(
                "A call returns it{}, and that result is not kept.",
                self.at(returning)
            );
            return self.lose_at(returning, text);
        }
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
        // The last line is the closing brace, so the last one that a test has led to is the exit.
        let mut lines = HashSet::new();
        let exit = own
            .iter()
            .rev()
            .copied()
            .find(|&node| trace.controller(node).is_some() && !trace.is_branch(node));
        let exit = exit
            .or(own
                .iter()
                .rev()
                .copied()
                .find(|&node| lines.insert(self.line(node)) && lines.len() == 2))
            .unwrap_or(owner);
        let function = self.line(owner).map_or("its function".to_owned(), |line| {
            shorten_name(&line.function).to_string()
        });
        let text = format!(
            "The last pointer to it{holder} is lost when {function} leaves{} without freeing it.",
            self.at(exit)
        );
        self.lose_at(exit, text);
        carriers
            .iter()
            .filter(|&&node| trace.frame(node) == frame)
            .for_each(|&node| self.involve(Share::Carries, node));
    }

    /// Returns the last node that has to do with the pointer in the innermost function whose one
    /// call holds all `carriers`. That is a carrier, or a call within which there is one.
    fn last_owner(&self, carriers: &[Node]) -> Option<Node> {
        let trace = self.trace;
        let is_users = |node: &Node| !trace.lines(*node).is_empty();
        let (first, last) = (*carriers.first()?, *carriers.last()?);
        // A call that was under way at the first and at the last was so in between.
        let early = HashSet::<Node>::from_iter(trace.callers(first).chain([0]));
        let mut late = std::iter::once(last).chain(trace.callers(last));
        late.find(|node| early.contains(&trace.frame(*node)) && is_users(node))
    }

    fn lose_at(&mut self, node: Node, text: String) {
        self.state(Event::Lost, node, text);
        self.involve(Share::Releases, node);
        self.culprits.push(node);
        callers(self.trace, node)
            .take(1)
            .for_each(|call| self.involve(Share::Carries, call));
        if let Some((test, condition)) = self.deciding_test(node) {
            self.state(
                Event::Decided,
                test.decision,
                format!("That follows from {condition}{}.", self.at(test.decision)),
            );
        }
    }
}

/// Returns the call in `frame` within which `node` ran.
fn owner_call(trace: &Trace, node: Node, frame: Node) -> Option<Node> {
    trace.callers(node).find(|&call| trace.frame(call) == frame)
}
