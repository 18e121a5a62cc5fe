//! Tells the history of one operand: how it was computed, where it was born, and its last test.

use iced_x86::{ConditionCode, Mnemonic};

use super::arithmetic::Distortion;
use super::lineage::{Birth, Lineage};
use super::terms::{Term, list_values};
use super::{Event, Examiner, Fact, Operand, Role, Share};
use crate::diagnosis::value_slice::callers;
use crate::program::SourceLine;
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
        let is_read = (lineage.nodes.last()).is_some_and(|&last| self.birth(last) == Birth::Input);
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
            // An index may have been added long before the access, and have changed since.
            let is_elsewhere = |line: &SourceLine| {
                self.facts
                    .first()
                    .is_some_and(|fault| fault.line.as_ref() != Some(line))
                    && matches!(role, Role::Index | Role::Offset)
            };
            self.operands.push(Operand {
                role,
                name,
                value,
                used_at: self.line(term.user).filter(is_elsewhere),
                input_bytes,
                facts,
            });
        }
        test
    }

    /// Returns the fact of the computation that says most about a value.
    fn computation(&mut self, role: Role, term: &Term, lineage: &Lineage) -> Option<Fact> {
        let (node, event, text) = match lineage.distortion {
            Some((node, distortion)) => {
                let (event, text) = self.describe_distortion(node, distortion);
                (node, event, text)
            }
            None => {
                let computations = self.computations(term, &lineage.nodes);
                let last = *computations.first()?;
                match self.describe_counter(term, &computations, *lineage.nodes.last()?) {
                    Some((node, text)) => (node, Event::Counted, text),
                    None => (last, Event::Computed, self.describe_arithmetic(term, last)?),
                }
            }
        };
        Some(self.fact(Some(role), event, node, text))
    }

    /// Returns the arithmetic among the `nodes` of a lineage, without that of a helper that reads
    /// the input, which is part of the reading.
    fn computations(&self, term: &Term, nodes: &[Node]) -> Vec<Node> {
        let trace = self.trace;
        let read = nodes.last().filter(|&&last| self.history.reads_input(last));
        let reading = read.and_then(|_| self.reading_call(&self.returning_calls(nodes)));
        let is_arithmetic = |&node: &Node| {
            let instruction = trace.instruction(node);
            trace.computes(node)
                && node != term.user
                && !trace.is_call(node)
                && !matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test)
                && instruction.condition_code() == ConditionCode::None
                && instruction.op_count() > 0
                && reading.is_none_or(|call| !callers(trace, node).any(|own| own == call))
        };
        nodes.iter().copied().filter(is_arithmetic).collect()
    }

    /// Describes the instruction that has changed a value again and again since its `birth`.
    fn describe_counter(
        &self,
        term: &Term,
        computations: &[Node],
        birth: Node,
    ) -> Option<(Node, String)> {
        /// A counter may be used with so many operations on the line of its use, as in `2 * i + 1`.
        const MAX_OPERATIONS_AT_USE: usize = 2;
        let trace = self.trace;
        let at_use =
            usize::from(trace.same_line(computations[0], term.user)) * MAX_OPERATIONS_AT_USE;
        let repeats = |(index, &node): (usize, &Node)| {
            let same = computations[index..]
                .iter()
                .filter(|&&other| trace.address(other) == trace.address(node));
            Some((index, node, same.count())).filter(|&(.., times)| times > 1)
        };
        let (index, node, times) = computations
            .iter()
            .enumerate()
            .take(1 + at_use)
            .find_map(repeats)?;
        let counter = if index == 0 {
            "It"
        } else {
            "What it comes from"
        };
        let bound = if self.birth(birth) == Birth::Unknown {
            "at least "
        } else {
            ""
        };
        Some((
            node,
            format!(
                "{counter} is changed {bound}{times} times{}.",
                self.at(node)
            ),
        ))
    }

    fn describe_arithmetic(&self, term: &Term, node: Node) -> Option<String> {
        let (terms, at) = (self.input_terms(node), self.at(node));
        let name = self.name_of(node).map(|named| named.expression);
        let name = name.filter(|name| terms.iter().all(|term| term.name() != Some(name)));
        let (result, values) = (self.result_term(node, node).value()?, list_values(&terms));
        Some(match name {
            Some(name) if Some(&name[..]) == term.name() => format!("It is computed{at}{values}."),
            Some(name) => format!("It is made from `{name}`, which is {result}{at}{values}."),
            None if self.trace.same_line(node, term.user) => return None,
            None => {
                let values: Vec<String> = terms.iter().map(Term::value).collect::<Option<_>>()?;
                let values = values.join(" and ");
                format!("It is made from {result}, which is computed{at} from {values}.")
            }
        })
    }

    fn describe_distortion(&self, node: Node, distortion: Distortion) -> (Event, String) {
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
