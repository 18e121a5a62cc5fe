//! Says where a value was born: in the input, as a constant, in a library, or in memory that
//! nothing had written.

use std::ops::Range;

use iced_x86::{Mnemonic, Register};

use super::lineage::Birth;
use super::{Event, Examiner, Fact, Role, Share};
use crate::base::text::count;
use crate::program::{demangle, shorten_name};
use crate::trace::Node;

const MAX_RANGES_SHOWN: usize = 3;

impl Examiner<'_> {
    /// Returns the facts of where the value was born that `nodes` carried to `user`.
    pub(super) fn origin(
        &mut self,
        role: Role,
        user: Node,
        nodes: &[Node],
        input_bytes: &[Range<usize>],
    ) -> Vec<Fact> {
        let Some(&node) = nodes.last() else {
            return Vec::new();
        };
        let calls = self.returning_calls(&[&[user], nodes].concat());
        let receiver = calls.last().copied();
        for &call in calls.iter().filter(|_| role != Role::Size) {
            self.involve(
                if Some(call) == receiver {
                    Share::Receives
                } else {
                    Share::Carries
                },
                call,
            );
        }
        let is_copy = role == Role::Pointer
            || nodes.iter().all(|&node| {
                !self.trace.computes(node)
                    || Some(&node) == nodes.last()
                    || self.trace.instruction(node).mnemonic() == Mnemonic::Cmp
            });
        let name = self.name_of(node).map(|named| named.expression);
        let value = self.born_value(role, nodes);
        let verb = if is_copy { "read" } else { "made" };
        let holder = |what: &str| {
            name.as_ref()
                .map_or_else(|| what.to_owned(), |name| format!("`{name}`"))
        };
        let (event, place, text) = match self.birth(node) {
            Birth::Input => {
                // The line that asks a helper for a number is where a reader would say it is read.
                let place = self
                    .field_read(node)
                    .or(self.reading_call(&calls))
                    .unwrap_or(node);
                let bytes = describe_ranges(input_bytes);
                (
                    Event::Read,
                    place,
                    format!("It comes from {bytes}, read{}.", self.at(place)),
                )
            }
            Birth::Constant => return self.constant_origin(role, nodes, receiver, is_copy),
            // The allocation of a pointer says nothing about a distance that is computed from it.
            Birth::Library(call)
                if role != Role::Pointer
                    && self
                        .trace
                        .block_allocated_by(self.history.first_node_of(call))
                        .is_some()
                    && call == node
                    && !is_copy =>
            {
                return Vec::new();
            }
            Birth::Library(call) => {
                let (callee, at) = (self.callee_name(call), self.at(call));
                let text = match value.filter(|_| call == node) {
                    Some(value) => format!("It comes from {callee}, which returns {value}{at}."),
                    None => format!("It comes from {callee}{at}."),
                };
                (Event::Returned, call, text)
            }
            // A counter or a word of bit-fields is written again and again after that start.
            Birth::Cleared(writer) if self.is_written_back(nodes) => {
                let writer = self.allocation_site(writer);
                (
                    Event::Unwritten,
                    writer,
                    format!("It starts from memory that is cleared{}.", self.at(writer)),
                )
            }
            Birth::Cleared(writer) => {
                let writer = self.allocation_site(writer);
                let (holder, at) = (holder("its memory"), self.at(writer));
                (
                    Event::Unwritten,
                    writer,
                    format!("Nothing has written {holder} since it was cleared{at}."),
                )
            }
            Birth::UnsetInBlock(call) => {
                let call = self.allocation_site(call);
                let (holder, at) = (holder("it"), self.at(call));
                (
                    Event::Unwritten,
                    call,
                    format!("Nothing has written {holder} since its block was allocated{at}."),
                )
            }
            Birth::UnsetLocal => {
                let (holder, at) = (holder("a local variable"), self.at(node));
                (
                    Event::Unwritten,
                    node,
                    format!("It is {verb} from {holder}{at}, which has not been set."),
                )
            }
            Birth::Initial => {
                let (holder, at) = (holder("a global variable"), self.at(node));
                (
                    Event::Unwritten,
                    node,
                    format!("It is {verb} from {holder}{at}, which has its initial value."),
                )
            }
            Birth::NeverWritten => {
                let (holder, at) = (holder("memory"), self.at(node));
                (
                    Event::Unwritten,
                    node,
                    format!(
                        "It is {verb} from {holder}{at}, which the program's code has never written."
                    ),
                )
            }
            Birth::Unknown => return Vec::new(),
        };
        vec![self.fact(Some(role), event, place, text)]
    }

    /// Returns whether any of `nodes` stores to the bytes that the last of them loads.
    fn is_written_back(&self, nodes: &[Node]) -> bool {
        let start = |node: &Node| self.history.accessed_bytes(*node).map(|bytes| bytes.start);
        let first = nodes.last().and_then(start);
        nodes
            .iter()
            .any(|node| self.history.is_store(*node) && start(node) == first)
    }

    /// Returns the name of the library function that `call` calls, as the source has it.
    pub(super) fn callee_name(&self, call: Node) -> String {
        let symbol = self
            .trace
            .program
            .callee(self.trace.address(call))
            .unwrap_or_default();
        let name = self.trace.library_callee(call).unwrap_or_default();
        match demangle(symbol, None) {
            demangled if demangled != symbol && symbol.ends_with(name) => {
                shorten_name(&demangled).to_string()
            }
            _ => name
                .trim_start_matches("isoc99_")
                .trim_start_matches("isoc23_")
                .to_owned(),
        }
    }

    /// Returns the value with which a lineage began, in the notation of its first named holder.
    fn born_value(&self, role: Role, nodes: &[Node]) -> Option<String> {
        const MAX_COPIES: usize = 6;
        let (&birth, later) = nodes.split_last()?;
        let mut term = self.result_term(birth, birth);
        let is_copy = |node: &&Node| !self.trace.computes(**node);
        let copies = Vec::from_iter(later.iter().rev().take_while(is_copy).take(MAX_COPIES));
        if self.is_library_result(birth) && role != Role::Pointer {
            // The width of a call's result shows only in its first use.
            term.number = self.history.result(**copies.first()?);
        }
        if role == Role::Pointer && term.number?.bits == 0 {
            return Some("NULL".to_owned());
        }
        term.named = std::iter::once(&birth)
            .chain(copies)
            .find_map(|&node| self.name_of(node));
        term.value()
    }

    /// Returns the call, such as that of `fread`, that read a field or a header into what `load` reads.
    /// A call that fills a whole buffer says nothing about any one value.
    fn field_read(&self, load: Node) -> Option<Node> {
        const MAX_HEADER_BYTES: u64 = 128;
        let call = self
            .history
            .last_writer(self.history.accessed_bytes(load)?, load)?;
        let callee = self.trace.library_callee(call)?;
        let is_field = |bytes: Range<u64>| {
            let wanted = [Register::RSI, Register::RDX]
                .map(|register| self.history.register_input(register, call).number);
            let (size, count) = (
                wanted[0].map_or(1, |size| size.bits),
                wanted[1].map_or(0, |count| count.bits),
            );
            let asked = if callee == "read" {
                count
            } else {
                size.saturating_mul(count)
            };
            asked == bytes.end - bytes.start && asked <= MAX_HEADER_BYTES
        };
        match callee {
            "fread" | "read" if self.history.written_by_call(call).is_some_and(is_field) => {
                Some(self.outside_wrappers(
                    call,
                    if callee == "read" {
                        Register::RSI
                    } else {
                        Register::RDI
                    },
                ))
            }
            _ => callee.contains("scanf").then_some(call),
        }
    }

    /// Of the `calls` that return a value from the input, returns the outermost of a mere helper.
    pub(super) fn reading_call(&self, calls: &[Node]) -> Option<Node> {
        calls
            .iter()
            .copied()
            .take_while(|&call| self.is_helper_call(call))
            .last()
    }

    /// Returns where a constant was set, what decided that, and which call took it as a result.
    fn constant_origin(
        &mut self,
        role: Role,
        nodes: &[Node],
        receiver: Option<Node>,
        is_copy: bool,
    ) -> Vec<Fact> {
        let (node, value) = (nodes[nodes.len() - 1], self.born_value(role, nodes));
        let (trace, at) = (self.trace, self.at(node));
        let value = value.unwrap_or_else(|| "a constant".to_owned());
        let holder = self.name_of(node).filter(|_| self.history.is_store(node));
        let function = self
            .line(node)
            .map(|line| shorten_name(&line.function).to_string());
        let (event, text) = match (holder, receiver.zip(function)) {
            (None, Some((call, function))) if self.is_returned(nodes, call) => (
                Event::Returned,
                format!(
                    "{function} returns {value}{at}, to the call{}.",
                    self.at(call)
                ),
            ),
            (Some(holder), _) if is_copy => (
                Event::Set,
                format!("`{}` is set to {value}{at}.", holder.expression),
            ),
            _ if is_copy => (Event::Set, format!("It is set to {value}{at}.")),
            _ => (Event::Set, format!("It starts from {value}{at}.")),
        };
        let mut facts = vec![self.fact(Some(role), event, node, text)];
        let decision = trace.controller(node).filter(|_| is_copy);
        if let Some(decision) = decision.filter(|_| role != Role::Size) {
            self.involve(Share::Key, decision);
        }
        let reason = decision.filter(|_| event == Event::Returned);
        if let Some(test) = reason.and_then(|branch| self.comparison(branch))
            && let Some(condition) = self.describe_comparison(&test)
        {
            let text = format!("That follows from {condition}{}.", self.at(test.decision));
            facts.push(self.fact(Some(role), Event::Decided, test.decision, text));
        }
        facts
    }

    /// Returns whether the value that begins at the last of `nodes` is the result of `call`.
    fn is_returned(&self, nodes: &[Node], call: Node) -> bool {
        let mut inside = nodes
            .iter()
            .rev()
            .take_while(|&&node| self.trace.frame(node) >= call);
        inside.all(|&node| !self.trace.stores(node))
    }
}

/// Returns "input byte 8" or "input bytes 8-9 and 12".
pub fn describe_ranges(ranges: &[Range<usize>]) -> String {
    let show = |range: &Range<usize>| match range.len() {
        1 => range.start.to_string(),
        _ => format!("{}-{}", range.start, range.end - 1),
    };
    let mut parts = Vec::from_iter(ranges.iter().take(MAX_RANGES_SHOWN).map(show));
    let rest: usize = ranges.iter().skip(MAX_RANGES_SHOWN).map(Range::len).sum();
    parts.extend((rest > 0).then(|| count(rest, "other")));
    match &parts[..] {
        [] => "the input".to_owned(),
        [only] if ranges[0].len() == 1 => format!("input byte {only}"),
        [only] => format!("input bytes {only}"),
        [first @ .., last] => format!("input bytes {} and {last}", first.join(", ")),
    }
}
