//! The executions of a source line, and the values there under the source's names.

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};

use iced_x86::Register;

use super::ValueHistory;
use crate::engine::probe::InstructionOutput;
use crate::program::{
    NamedValue, Scalar, Site, SiteKind, SourceLine, SourceVariable, VariableStorage, zero_extend,
};
use crate::trace::Node;

/// Arguments that are passed on the stack are assumed to lie this close above the return address.
const STACK_ARGUMENT_BYTES: u64 = 4096;
/// One execution of a line can have any number of nodes. Only this many are searched for values.
const MAX_EXPRESSIONS: usize = 256;

/// A variable, a member of one, or an expression, with its value at some moment.
#[derive(Clone, Debug)]
pub struct ObservedValue {
    pub name: String,
    /// The value's bits and its text as the source would write it, if the trace shows them.
    pub value: Option<(u64, String)>,
    pub source: ValueSource,
}

/// Where a value was, which is what a question about its origin starts from.
#[derive(Clone, Debug)]
pub enum ValueSource {
    /// This node produced it.
    Node(Node),
    /// It was in these bytes just before this node.
    Memory(Range<u64>, Node),
    Unknown,
}

impl ValueHistory<'_> {
    /// Returns the first and last node of each execution of the lines that `is_wanted` accepts, in
    /// the order in which they began. An execution ends when control moves back within the line or
    /// leaves the stack frame for good, so each iteration of a loop is one.
    pub fn executions(self, is_wanted: impl Fn(&SourceLine) -> bool) -> Vec<RangeInclusive<Node>> {
        let (trace, mut wanted_lines) = (self.trace, HashMap::new());
        let on_line = Vec::from_iter(trace.instructions.iter().map(|facts| {
            let line = || trace.program.line(facts.address);
            *(wanted_lines.entry(facts.class.line))
                .or_insert_with(|| line().is_some_and(|line| is_wanted(&line)))
        }));
        let mut executions: Vec<RangeInclusive<Node>> = Vec::new();
        // For each stack frame that may be live, the index of its latest execution.
        let mut open: Vec<(Node, usize)> = Vec::new();
        for node in (1..self.end()).filter(|&node| on_line[trace.graph.instruction(node) as usize])
        {
            let frame = trace.frame(node);
            while open.pop_if(|(other, _)| *other > frame).is_some() {}
            let current = open.pop_if(|(other, _)| *other == frame);
            let continues = |&index: &usize| {
                let last = *executions[index].end();
                let (from, to) = (trace.address(last), trace.address(node));
                // One call has several nodes: in a row, or around those of its callbacks.
                from < to || from == to && (last + 1 == node || self.is_result_of_call(node))
            };
            let index = current.map(|(_, index)| index).filter(continues);
            let index = index.unwrap_or(executions.len());
            match executions.get_mut(index) {
                Some(execution) => *execution = *execution.start()..=node,
                None => executions.push(node..=node),
            }
            open.push((frame, index));
        }
        executions
    }

    fn is_result_of_call(self, node: Node) -> bool {
        let is_after_callee = self.trace.frame(node - 1) > self.trace.frame(node);
        self.layout(node).leaves && is_after_callee && self.output(node, 0).is_some()
    }

    /// Returns the nodes of one execution of a line, without those of other lines in between.
    pub fn nodes_on_line(self, execution: RangeInclusive<Node>) -> impl Iterator<Item = Node> {
        let (trace, first) = (self.trace, *execution.start());
        execution.filter(move |&node| {
            trace.frame(node) == trace.frame(first) && trace.same_line(node, first)
        })
    }

    /// Returns the moment at which an execution of a line really begins. An optimiser moves some of
    /// its instructions up among those of earlier lines, so that is the start of the unbroken
    /// stretch in which it first stores, calls or branches. For a function's opening line it is the
    /// end of the prologue, when the parameters are in their places.
    pub fn start_of(self, execution: RangeInclusive<Node>) -> Node {
        let (trace, first) = (self.trace, *execution.start());
        let facts = trace.facts(first);
        if facts.in_prologue && facts.address == facts.function && first < *execution.end() {
            let body = (first..self.end()).find(|&node| !trace.same_line(node, first));
            if let Some(body) = body.filter(|&body| trace.frame(body) == trace.frame(first)) {
                return body;
            }
        }
        let (mut start, mut previous) = (first, first);
        for node in self.nodes_on_line(execution) {
            if node > previous + 1 {
                start = node;
            }
            let class = trace.facts(node).class;
            if class.is_call || class.is_branch || self.layout(node).stores {
                break;
            }
            previous = node;
        }
        start
    }

    /// Returns the parameters and local variables in scope just before `node`. A structure or an
    /// array is listed by its members.
    pub fn variables(self, node: Node) -> Vec<ObservedValue> {
        let variables = self.trace.program.variables_at(self.trace.address(node));
        let values = |variable: &SourceVariable| {
            let referred = || {
                self.read_pointer(&variable.pieces, node)
                    .map(|start| (0..u64::MAX, VariableStorage::Absolute(start)))
            };
            match variable.is_reference {
                true => self.read_object(referred().as_slice(), &variable.members, node),
                false => self.read_object(&variable.pieces, &variable.members, node),
            }
        };
        variables.iter().flat_map(values).collect()
    }

    /// Returns the values of the `members` of an object whose bytes are kept in these `pieces`.
    pub(super) fn read_object(
        self,
        pieces: &[(Range<u64>, VariableStorage)],
        members: &[Scalar],
        node: Node,
    ) -> Vec<ObservedValue> {
        let ends = members.iter().map(|member| member.bytes().end);
        let listed = ends.max().unwrap_or(0);
        let mut contents = vec![None; listed as usize];
        let mut sources = Vec::new();
        for (piece, storage) in pieces {
            let size = piece.end.min(listed).saturating_sub(piece.start);
            if let Some((bytes, source)) = self.read_piece(*storage, size, node) {
                for (byte, read) in contents.iter_mut().skip(piece.start as usize).zip(bytes) {
                    *byte = byte.or(read);
                }
                sources.push((piece, source));
            }
        }
        let values = members.iter().map(|member| {
            let bytes = member.bytes();
            let member_bytes = &contents[bytes.start as usize..bytes.end as usize];
            let known: Option<Vec<u8>> = member_bytes.iter().copied().collect();
            let mut pieces = sources.iter();
            let source = match pieces.find(|(piece, _)| piece.contains(&bytes.start)) {
                Some((piece, ValueSource::Memory(place, _))) => {
                    let start = place.start + (bytes.start - piece.start);
                    ValueSource::Memory(start..start.saturating_add(bytes.end - bytes.start), node)
                }
                Some((_, source)) => source.clone(),
                None => ValueSource::Unknown,
            };
            ObservedValue {
                name: member.name.clone(),
                value: known.map(|bytes| member.decode(&bytes)),
                source,
            }
        });
        values.collect()
    }

    /// Returns the first `size` bytes of a piece of a variable, and where they are.
    pub(super) fn read_piece(
        self,
        storage: VariableStorage,
        size: u64,
        node: Node,
    ) -> Option<(Vec<Option<u8>>, ValueSource)> {
        let read = |start: u64, size: u64| {
            let bytes = start..start.checked_add(size).filter(|_| size > 0)?;
            let contents = self.contents(bytes.clone(), node, self.lifetime(start, node));
            Some((contents, bytes))
        };
        let read_anywhere = |start: u64| {
            let bytes = start..start.checked_add(size).filter(|_| size > 0)?;
            Some((self.contents(bytes.clone(), node, 1..self.end()), bytes))
        };
        let (contents, bytes) = match storage {
            VariableStorage::Absolute(start) => read_anywhere(start)?,
            VariableStorage::Static(start, offset) => {
                let bias = self.log.load_biases[start.module as usize]?;
                read_anywhere(start.offset.wrapping_add(bias).wrapping_add_signed(offset))?
            }
            VariableStorage::Register(register) => {
                let bytes = self.register(register, node)?.to_le_bytes().map(Some);
                let writer = self.register_writer(register, node);
                let source = writer.map_or(ValueSource::Unknown, ValueSource::Node);
                return Some((bytes.into_iter().take(size as usize).collect(), source));
            }
            VariableStorage::Memory(base, offset) => {
                read(self.register(base, node)?.wrapping_add_signed(offset), size)?
            }
            VariableStorage::Indirect(base, slot, offset) => {
                let (pointer, _) = read(self.register(base, node)?.wrapping_add_signed(slot), 8)?;
                let pointer: Vec<u8> = pointer.into_iter().collect::<Option<_>>()?;
                let pointer = u64::from_le_bytes(pointer.try_into().ok()?);
                read(pointer.wrapping_add_signed(offset), size)?
            }
        };
        Some((contents, ValueSource::Memory(bytes, node)))
    }

    /// Returns the range of nodes during which `address` belongs to the variable that is there at
    /// `node`. Outside the life of its stack frame, library code may reuse the address unseen.
    fn lifetime(self, address: u64, node: Node) -> Range<Node> {
        let (entries, frame) = (&self.log.entries, self.trace.frame(node));
        let (earlier, later) =
            entries.split_at(entries.partition_point(|entry| entry.first <= node));
        let own_entry = earlier.iter().rfind(|entry| entry.frame == frame);
        let Some(own_entry) =
            own_entry.filter(|entry| entry.function == self.trace.facts(node).function)
        else {
            return 1..self.end();
        };
        let is_argument = address.wrapping_sub(own_entry.stack_pointer) < STACK_ARGUMENT_BYTES;
        let first = if is_argument { 1 } else { own_entry.first };
        let successor = (later.iter()).find(|entry| entry.stack_pointer >= own_entry.stack_pointer);
        first..successor.map_or(self.end(), |entry| entry.first)
    }

    /// Returns the values that one execution of a line loads, computes and stores, in that order,
    /// as far as they have names in the source.
    pub fn expressions(self, execution: RangeInclusive<Node>) -> Vec<ObservedValue> {
        let trace = self.trace;
        let sites = trace.program.sites();
        let mut values: Vec<ObservedValue> = Vec::new();
        for node in self.nodes_on_line(execution).take(MAX_EXPRESSIONS) {
            let address = trace.address(node);
            let later = &sites[sites.partition_point(|site| site.address < address)..];
            for &site in later.iter().take_while(|site| site.address == address) {
                if let Some(new) = self.expression(site, node)
                    && !(values.iter()).any(|old| old.name == new.name && old.text() == new.text())
                {
                    values.push(new);
                }
            }
        }
        values
    }

    /// Returns the source's name for the value that `node` loads, computes or stores.
    pub fn name_of(self, node: Node) -> Option<NamedValue> {
        let program = &self.trace.program;
        program.name_value(program.value_site(self.trace.address(node))?)
    }

    fn expression(self, site: Site, node: Node) -> Option<ObservedValue> {
        let value = match site.kind {
            SiteKind::Register(register) => {
                self.written_value(node, Register::full_register(register))?
            }
            SiteKind::Store | SiteKind::Compared if self.layout(node).shown > 0 => {
                self.output(node, 0)?
            }
            _ => return None,
        };
        let named = self.trace.program.name_value(site)?;
        let value = zero_extend(value, site.width);
        // The origin of a loaded value is that of the bytes, which also have a last writer.
        let layout = self.layout(node);
        // A division by an operand in memory shows that operand, but its result is in a register.
        let shows_operand = matches!(layout.outputs[..], [InstructionOutput::Memory { .. }, ..]);
        let is_computed = shows_operand && matches!(site.kind, SiteKind::Register(_));
        let source = match self.log.addresses.get(node) {
            Some(start) if layout.shown > 0 && !is_computed => {
                let moment = node + Node::from(layout.stores);
                ValueSource::Memory(start..start.saturating_add(layout.size), moment)
            }
            _ => ValueSource::Node(node),
        };
        Some(ObservedValue {
            value: Some((value, named.show(value, site.width))),
            name: named.expression,
            source,
        })
    }
}

impl ObservedValue {
    pub fn text(&self) -> Option<&str> {
        self.value.as_ref().map(|(_, text)| &text[..])
    }
}
