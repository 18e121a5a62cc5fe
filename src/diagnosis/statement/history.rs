//! Tells the history of one operand: how it was computed, where it was born, and its last test.

use iced_x86::{ConditionCode, Mnemonic};

use super::arithmetic::Distortion;
use super::lineage::{Birth, Lineage};
use super::terms::{Term, list_values};
use super::{Event, Examiner, Fact, Operand, Role, Share};
use crate::diagnosis::value_slice::{callers, is_ordering};
use crate::trace::{Node, ValueSource};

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
