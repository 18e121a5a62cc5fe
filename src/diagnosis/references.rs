//! Follows a reference count back from the release that freed a block, to find the release that
//! was one too many.

use std::collections::BTreeSet;

use iced_x86::{Mnemonic, Register};

use super::Diagnoser;
use super::clue::CallPath;
use super::responsible::MAX_HELPERS;
use super::value_slice::{ValueSlice, call_stack, immediate};
use crate::trace::Node;

/// How many nested branches in one function may lie between the test of the count and the free.
const MAX_NESTED: usize = 2;

/// One increment or decrement of a reference count.
struct CountChange {
    node: Node,
    is_release: bool,
}

impl Diagnoser<'_> {
    /// Returns the lines that released a reference which their function had not acquired. Any of
    /// them may be the extra release. There are none unless `free` depends on a reference count.
    pub(super) fn releases(&self, free: Node) -> CallPath {
        let trace = self.trace;
        let frames = call_stack(trace, free).take(1 + MAX_HELPERS);
        let mut branches = frames.flat_map(|node| trace.controllers(node).take(MAX_NESTED));
        let changes = branches.find_map(|branch| {
            let tested = ValueSlice::from_operands(trace, branch);
            let changes = Vec::from_iter(tested.nodes().filter_map(|node| self.count_change(node)));
            let last = changes.last()?;
            (last.is_release && last.node > trace.frame(branch)).then_some(changes)
        });
        let changes = changes.unwrap_or_default();
        let last_lines = changes.last().map(|last| trace.lines(last.node));
        let Some(helper) = last_lines.iter().flatten().next() else {
            return CallPath::new();
        };

        // `helper` holds the final decrement. Pair each release with an acquisition by the same
        // caller.
        let (mut acquirers, mut released) = (Vec::<CallPath>::new(), BTreeSet::new());
        for change in changes {
            let nodes = Vec::from_iter(call_stack(trace, change.node).take(2));
            let mut lines = self.call_path(&nodes);
            lines.truncate(2);
            if !change.is_release {
                acquirers.push(lines);
                continue;
            }
            let Some(holder) = (lines.into_iter()).find(|line| line.function != helper.function)
            else {
                continue;
            };
            let is_holder =
                |acquirer: &CallPath| acquirer.iter().any(|line| line.function == holder.function);
            match acquirers.iter().rposition(is_holder) {
                Some(taken) => drop(acquirers.remove(taken)),
                None => drop(released.insert(holder)),
            }
        }
        CallPath::from_iter(released)
    }

    /// Recognises an increment or decrement of a number that is stored outside the node's frame.
    fn count_change(&self, node: Node) -> Option<CountChange> {
        let (trace, instruction) = (self.trace, self.trace.instruction(node));
        let constant = |node: Node| immediate(&trace.instruction(node)).map(|value| value as i32);
        let step = match instruction.mnemonic() {
            Mnemonic::Inc => 1,
            Mnemonic::Dec => -1,
            Mnemonic::Add => constant(node)?,
            Mnemonic::Sub => constant(node)?.wrapping_neg(),
            Mnemonic::Xadd => constant(trace.operands(node).next()?)?,
            Mnemonic::Lea if instruction.memory_index() == Register::None => {
                instruction.memory_displacement32() as i32
            }
            _ => return None,
        };
        let is_shared = trace.fetches(node) || trace.operands(node).any(|from| trace.fetches(from));
        (is_shared && matches!(step, -1 | 1)).then_some(CountChange {
            is_release: step < 0,
            node,
        })
    }
}
