//! Tells the history of one operand: how it was computed, where it was born, and its last test.

use std::ops::Range;

use iced_x86::{ConditionCode, Mnemonic};

use super::arithmetic::Distortion;
use super::lineage::{Birth, Lineage};
use super::terms::{Term, list_values};
use super::{Event, Examiner, Fact, Operand, Role, Share};
use crate::base::text::count;
use crate::diagnosis::value_slice::{callers, is_ordering};
use crate::program::shorten_name;
use crate::trace::{Node, ValueSource};

const MAX_RANGES_SHOWN: usize = 3;
/// Only this many nodes of a lineage are marked for ranking, since a loop makes thousands.
const MAX_NODES_INVOLVED: usize = 400;

impl Examiner<'_> {
    /// Adds a number as an operand, with its history up to `end`. Returns its last test.
    pub(super) fn follow(&mut self, role: Role, term: &Term, end: Node) -> Option<Node> {
        self.follow_into(role, term, &[], end)
    }

    /// Does the same for a number that lives on in `later` nodes, as an index does in a pointer.
    pub(super) fn follow_into(
        &mut self,
        role: Role,
        term: &Term,
        later: &[Node],
        end: Node,
    ) -> Option<Node> {
        let lineage = self.lineage(term);
        let source = match self.history.accessed_bytes(term.user) {
            Some(bytes) if term.is_in_memory => ValueSource::Memory(bytes, term.user),
            _ => term.source.map_or(ValueSource::Unknown, ValueSource::Node),
        };
        // A library function's result is not made of the few bytes that the graph links it to.
        let is_read = lineage
            .nodes
            .last()
            .is_some_and(|&last| self.history.reads_input(last));
        let input_bytes = match is_read {
            true => self.history.input_taint(&source).offsets,
            false => Vec::new(),
        };
        let mut facts = Vec::from_iter(self.computation(role, term, &lineage));
        facts.extend(self.origin(role, term.user, &lineage.nodes, &input_bytes));
        let is_fixed = !is_read && facts.iter().all(|fact| fact.event == Event::Set);
        let test = match is_fixed && matches!(role, Role::Size | Role::Bound) {
            true => None,
            false => self.last_test(role, &lineage.nodes, later, end, &mut facts),
        };
        if role != Role::Size {
            self.involve_lineage(&lineage.nodes, end);
        }
        if term.name().is_some() || !facts.is_empty() {
            let (name, value) = (term.name().map(str::to_owned), term.value()?);
            self.operands.push(Operand {
                role,
                name,
                value,
                input_bytes,
                facts,
            });
        }
        test
    }

    /// Adds the fact of a value's last test before `end`, or that it has none. Returns the test.
    pub(super) fn last_test(
        &mut self,
        role: Role,
        nodes: &[Node],
        later: &[Node],
        end: Node,
        facts: &mut Vec<Fact>,
    ) -> Option<Node> {
        let mut tests = self.tests_of(&[later, nodes].concat(), end);
        tests.retain(|&test| self.line(test).is_some());
        // A number that is too large has got past a test of its range, whatever else was asked of it.
        let is_range_test = |&test: &Node| {
            self.comparison(test)
                .is_some_and(|test| is_ordering(&self.trace.instruction(test.decision)))
        };
        let is_amount = matches!(role, Role::Index | Role::Length | Role::Size);
        let range_test = tests
            .iter()
            .position(is_range_test)
            .filter(|&index| is_amount && index > 0);
        if let Some(index) = range_test {
            tests[..=index].rotate_right(1);
        }
        for &test in tests.iter().filter(|_| role != Role::Size) {
            self.involve(Share::Carries, test);
        }
        let Some(&last) = tests.first() else {
            let is_whole = nodes
                .last()
                .is_some_and(|&last| self.birth(last) != Birth::Unknown);
            // A bound is itself part of a test, and a failed check is the first that counts.
            if is_whole && role != Role::Bound && (role != Role::Size || self.is_tainted(nodes[0]))
            {
                let before = if role == Role::Value { " before" } else { "" };
                facts.push(Fact {
                    event: Event::Untested,
                    line: None,
                    text: format!("No branch tests it{before}."),
                });
            }
            return None;
        };
        if role == Role::Bound {
            return Some(last);
        }
        let condition = self
            .comparison(last)
            .and_then(|test| self.describe_comparison(&test));
        let condition = condition.map_or(String::new(), |condition| format!(": {condition}"));
        let is_computation = |&node: &Node| {
            self.trace.computes(node) && self.trace.instruction(node).op_count() > 0 && node != end
        };
        let own = &nodes[..nodes
            .iter()
            .position(is_computation)
            .map_or(nodes.len(), |index| index + 1)];
        let (at, of_range) = (
            self.at(last),
            if range_test.is_some() {
                " of range"
            } else {
                ""
            },
        );
        let text = match own.len() == nodes.len()
            || self.tests_of(&[later, own].concat(), end).contains(&last)
        {
            true => format!("Its last test{of_range} is{at}{condition}."),
            false if role == Role::Size => return Some(last),
            false => format!("The last test{of_range} of what it comes from is{at}{condition}."),
        };
        facts.push(self.fact(Some(role), Event::Tested, last, text));
        Some(last)
    }

    /// Returns the fact of the computation that says most about a value.
    fn computation(&mut self, role: Role, term: &Term, lineage: &Lineage) -> Option<Fact> {
        if let Some((node, distortion)) = lineage.distortion {
            let (event, text) = self.describe_distortion(node, distortion);
            return Some(self.fact(Some(role), event, node, text));
        }
        let (trace, nodes) = (self.trace, &lineage.nodes);
        let is_arithmetic = |&node: &Node| {
            let instruction = trace.instruction(node);
            trace.computes(node)
                && node != term.user
                && !trace.is_call(node)
                && !matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test)
                && instruction.condition_code() == ConditionCode::None
                && instruction.op_count() > 0
        };
        // What the helper does that reads the input is part of the reading.
        let read = nodes.last().filter(|&&last| self.history.reads_input(last));
        let reading = read.and_then(|_| self.reading_call(&self.returning_calls(nodes)));
        let is_own =
            |node: &Node| reading.is_none_or(|call| !callers(trace, *node).any(|own| own == call));
        let mut computations = nodes.iter().copied().filter(is_arithmetic).filter(is_own);
        let node = computations.next()?;
        // A counter may be used with an offset, as in `i + 1`.
        const MAX_COMPUTATIONS_TO_COUNTER: usize = 3;
        let repeats_of = |counter: Node| {
            nodes
                .iter()
                .filter(|&&other| {
                    other <= counter && trace.address(other) == trace.address(counter)
                })
                .count()
        };
        let candidates =
            std::iter::once(node)
                .chain(computations)
                .take(if trace.same_line(node, term.user) {
                    MAX_COMPUTATIONS_TO_COUNTER
                } else {
                    1
                });
        let counter = candidates
            .map(|node| (node, repeats_of(node)))
            .find(|&(_, repeats)| repeats > 1);
        let (node, repeats) = counter.unwrap_or((node, 1));
        if repeats > 1 {
            let is_whole = nodes
                .last()
                .is_some_and(|&last| self.birth(last) != Birth::Unknown);
            let is_own = nodes.iter().copied().find(is_arithmetic) == Some(node);
            let counter = if is_own { "It" } else { "What it comes from" };
            let bound = if is_whole { "" } else { "at least " };
            let text = format!(
                "{counter} is changed {bound}{repeats} times{}.",
                self.at(node)
            );
            return Some(self.fact(Some(role), Event::Counted, node, text));
        }
        let (terms, at) = (self.input_terms(node), self.at(node));
        let name = self.name_of(node).map(|named| named.expression);
        let name = name.filter(|name| terms.iter().all(|term| term.name() != Some(name)));
        let result = self.result_term(node, node).value()?;
        let text = match name {
            Some(name) if Some(&name[..]) == term.name() => {
                format!("It is computed{at}{}.", list_values(&terms))
            }
            Some(name) => format!(
                "It is made from `{name}`, which is {result}{at}{}.",
                list_values(&terms)
            ),
            None if trace.same_line(node, term.user) => return None,
            None => {
                let values: Vec<String> = terms.iter().map(Term::value).collect::<Option<_>>()?;
                format!(
                    "It is made from {result}, which is computed{at} from {}.",
                    values.join(" and ")
                )
            }
        };
        Some(self.fact(Some(role), Event::Computed, node, text))
    }

    pub(super) fn describe_distortion(
        &self,
        node: Node,
        distortion: Distortion,
    ) -> (Event, String) {
        let Distortion { exact, actual, .. } = distortion;
        let (at, name) = (self.at(node), self.name_of(node));
        let name = name.map(|named| named.expression);
        if distortion.is_narrowing {
            let target = name.filter(|_| self.history.is_store(node));
            let target = target.map_or(String::new(), |name| format!(", to fit `{name}`"));
            return (
                Event::Narrowed,
                format!("It is cut from {exact} to {actual}{at}{target}."),
            );
        }
        let terms = self.input_terms(node);
        let values = match list_values(&terms) {
            named if !named.is_empty() => named,
            _ => format!(
                " (from {})",
                Vec::from_iter(terms.iter().filter_map(Term::value)).join(" and ")
            ),
        };
        let name = name.map_or_else(|| "A computation".to_owned(), |name| format!("`{name}`"));
        (
            Event::Wrapped,
            format!("{name} wraps from {exact} to {actual}{at}{values}."),
        )
    }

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
        let is_copy = role == Role::Pointer || nodes.iter().all(|&node| {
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
                let place = self.reading_call(&calls).unwrap_or(node);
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

    /// Returns the name of the library function that `call` calls, as the source has it.
    fn callee_name(&self, call: Node) -> String {
        let symbol = self
            .trace
            .program
            .callee(self.trace.address(call))
            .unwrap_or_default();
        let name = self.trace.library_callee(call).unwrap_or_default();
        match addr2line::demangle_auto(symbol.into(), None) {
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
        if self.is_library_result(birth) {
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

    /// Of the `calls` that return a value from the input, returns the outermost of a mere helper.
    fn reading_call(&self, calls: &[Node]) -> Option<Node> {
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
            (None, Some((call, function)))
                if self.is_returned(nodes, call) =>
            {
                (
                    Event::Returned,
                    format!(
                        "{function} returns {value}{at}, to the call{}.",
                        self.at(call)
                    ),
                )
            }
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

    /// Records the instructions that carried a value, and the calls under way that were handed it.
    pub(super) fn involve_lineage(&mut self, nodes: &[Node], end: Node) {
        let trace = self.trace;
        let skipped = nodes.len().saturating_sub(MAX_NODES_INVOLVED);
        let (late, early) = nodes.split_at(nodes.len().min(MAX_NODES_INVOLVED) / 2);
        for &node in late.iter().chain(&early[skipped..]) {
            self.involve(Share::Carries, node);
        }
        for call in callers(trace, end) {
            let is_argument = |&node: &Node| {
                node < call && trace.frame(node) == trace.frame(call) && trace.same_line(node, call)
            };
            if nodes.iter().any(is_argument) {
                self.involve(Share::Key, call);
            }
        }
    }
}

/// Returns "input byte 8" or "input bytes 8-9 and 12".
fn describe_ranges(ranges: &[Range<usize>]) -> String {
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
