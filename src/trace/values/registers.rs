//! What a general register held at a moment, and who had written it.

use iced_x86::Register;

use super::ValueHistory;
use crate::engine::probe::InstructionOutput;
use crate::program::Registers;
use crate::trace::Node;

impl ValueHistory<'_> {
    /// Returns the value that `node` left in `register`, which it writes.
    pub(super) fn written_value(self, node: Node, register: Register) -> Option<u64> {
        let layout = self.layout(node);
        if layout.leaves {
            // A call has several nodes in a row, of which one has its result.
            let instruction = self.trace.graph.instruction(node);
            let is_same_call = |&node: &Node| self.trace.graph.instruction(node) == instruction;
            let mut nodes = (1..=node).rev().take_while(is_same_call);
            let result = nodes.find_map(|node| self.output(node, 0));
            return result.filter(|_| register == Register::RAX);
        }
        let wanted = InstructionOutput::Register(register);
        let index = layout.outputs.iter().position(|&output| output == wanted);
        index.map_or_else(
            || self.base_value(node, register),
            |index| self.output(node, index),
        )
    }

    /// Returns the value of `register` after `node`, if the address that the node used shows it.
    fn base_value(self, node: Node, register: Register) -> Option<u64> {
        let (_, distance) = (self.layout(node).base).filter(|&(base, _)| base == register)?;
        Some(self.log.addresses.get(node)?.wrapping_add(distance))
    }

    /// Returns the value of `register` just before `moment`, which must be a node.
    pub(super) fn register(self, register: Register, moment: Node) -> Option<u64> {
        let shows = |node| self.base_value(node, register).is_some();
        match self.search_register(register, moment, shows)? {
            RegisterSource::Node(node) => self.written_value(node, register),
            RegisterSource::StackAtEntry(value) => Some(value),
        }
    }

    /// Returns the node that last wrote `register` before `moment`.
    pub(super) fn register_writer(self, register: Register, moment: Node) -> Option<Node> {
        match self.search_register(register, moment, |_| false)? {
            RegisterSource::Node(node) => Some(node),
            RegisterSource::StackAtEntry(_) => None,
        }
    }

    /// Searches backwards for a node that writes `register` or that `shows` accepts. It gives up
    /// where library code has run in between and may have changed the register.
    fn search_register(
        self,
        register: Register,
        moment: Node,
        shows: impl Fn(Node) -> bool,
    ) -> Option<RegisterSource> {
        let (trace, set) = (self.trace, Registers::containing(register));
        let is_preserved = Registers::PRESERVED.intersects(set);
        let (mut frame, mut function) = (trace.frame(moment), trace.facts(moment).function);
        let started = (self.log.entries).partition_point(|entry| entry.first <= moment);
        let mut entries = &self.log.entries[..started];
        let mut node = moment;
        loop {
            node = node.checked_sub(1)?;
            let mut own_entry = None;
            while let Some((entry, earlier)) =
                entries.split_last().filter(|(entry, _)| entry.first > node)
            {
                own_entry = own_entry.or((entry.frame == frame).then_some(entry));
                entries = earlier;
            }
            if let Some(entry) = own_entry {
                // After a longjmp, the frame on record is that of the function that jumped, so give
                // up.
                (entry.function == function).then_some(())?;
                if register == Register::RSP {
                    return Some(RegisterSource::StackAtEntry(entry.stack_pointer));
                }
                // The caller's registers count only if it called this function directly. Then rsp
                // has moved by 8 for a call, or by 0 for a tail call.
                (node == frame && node != 0).then_some(())?;
                let before_call = self.register(Register::RSP, node)?;
                matches!(before_call.wrapping_sub(entry.stack_pointer), 0 | 8).then_some(())?;
                (frame, function) = (trace.frame(node), trace.facts(node).function);
                continue;
            }
            (node != 0).then_some(())?;
            if is_preserved && trace.frame(node) > frame {
                // A call that has returned has restored the register, so its nodes are skipped.
                node = trace.frame(node) + 1;
                continue;
            }
            let (facts, layout) = (trace.facts(node), self.layout(node));
            let writes = match layout.leaves || facts.class.is_call {
                true => layout.leaves && !is_preserved,
                false => layout.writes.intersects(set),
            };
            if (!is_preserved || facts.function == function) && (writes || shows(node)) {
                return Some(RegisterSource::Node(node));
            }
        }
    }
}

/// Where the value of a register can be read.
enum RegisterSource {
    Node(Node),
    /// The stack pointer has not changed since its function was entered with this value.
    StackAtEntry(u64),
}
