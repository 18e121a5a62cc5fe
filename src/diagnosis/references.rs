//! The changes to a count of references, where its last one has freed a block.

use std::collections::BTreeSet;
use std::iter::{once, successors};

use iced_x86::{Mnemonic, Register};

use super::Inquiry;
use super::clue::Site;
use super::responsible::MOST_HELPERS;
use super::trail::{Trail, callers, immediate};
use crate::trace::dependences::Node;

/// How many branches in one function may stand between the test of the count and the free.
const MOST_NESTED: usize = 2;

/// A step of one, up or down.
struct Change {
    node: Node,
    is_release: bool,
}

impl Inquiry<'_> {
    /// The lines that released a reference which their function had not taken itself. Any of
    /// them may be the one too many. Empty unless `free` depends on a count.
    pub(super) fn releases(&self, free: Node) -> Site {
        let run = self.run;
        let frames = once(free).chain(callers(run, free)).take(1 + MOST_HELPERS);
        let mut branches = frames.flat_map(|node| {
            successors(self.controller(node), |&branch| self.controller(branch)).take(MOST_NESTED)
        });
        let changes = branches.find_map(|branch| {
            let tested = Trail::of_operands(run, branch);
            let changes = Vec::from_iter(tested.nodes().filter_map(|node| self.change(node)));
            let last = changes.last()?;
            (last.is_release && last.node > run.call(branch)).then_some(changes)
        });
        let changes = changes.unwrap_or_default();
        let Some(helper) =
            (changes.last()).and_then(|last| run.lines(last.node).into_iter().next())
        else {
            return Site::new();
        };

        let (mut takers, mut released) = (Vec::<Site>::new(), BTreeSet::new());
        for change in changes {
            let nodes = Vec::from_iter(once(change.node).chain(callers(run, change.node)).take(2));
            let mut lines = self.site(&nodes);
            lines.truncate(2);
            if !change.is_release {
                takers.push(lines);
                continue;
            }
            let Some(holder) = (lines.into_iter()).find(|line| line.function != helper.function)
            else {
                continue;
            };
            let is_holder =
                |taker: &Site| taker.iter().any(|line| line.function == holder.function);
            match takers.iter().rposition(is_holder) {
                Some(taken) => drop(takers.remove(taken)),
                None => drop(released.insert(holder)),
            }
        }
        Site::from_iter(released)
    }

    /// `None` unless `node` adds one to a number from outside its frame, or takes one from it.
    fn change(&self, node: Node) -> Option<Change> {
        let (run, instruction) = (self.run, self.run.instruction(node));
        let constant = |node: Node| immediate(&run.instruction(node)).map(|value| value as i32);
        let step = match instruction.mnemonic() {
            Mnemonic::Inc => 1,
            Mnemonic::Dec => -1,
            Mnemonic::Add => constant(node)?,
            Mnemonic::Sub => constant(node)?.wrapping_neg(),
            Mnemonic::Xadd => constant(run.operands(node).next()?.0)?,
            Mnemonic::Lea if instruction.memory_index() == Register::None => {
                instruction.memory_displacement32() as i32
            }
            _ => return None,
        };
        let is_shared = run.fetches(node) || run.operands(node).any(|(from, _)| run.fetches(from));
        (is_shared && matches!(step, -1 | 1)).then_some(Change {
            is_release: step < 0,
            node,
        })
    }
}
