//! Finds the tests that a bad value got past, and tells of the last one or that there is none.

use iced_x86::ConditionCode;

use super::lineage::Birth;
use super::{Event, Examiner, Fact, Role, Share};
use crate::diagnosis::value_slice::{ValueSlice, is_ordering};
use crate::trace::{Link, Node};

/// Only the latest tests of a value are kept, and one for each line.
const MAX_TESTS: usize = 6;

/// What a node's result has to do with the value that is being followed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Holds {
    Nothing,
    /// It is computed from the value, and counts only on its own line.
    Derived,
    Value,
}

impl Examiner<'_> {
    /// Adds to `facts` the last test before `end` of the value that `nodes` and then the `later`
    /// ones carried, or that it has none. Returns that test.
    pub(super) fn last_test(
        &mut self,
        role: Role,
        nodes: &[Node],
        later: &[Node],
        end: Node,
        facts: &mut Vec<Fact>,
    ) -> Option<Node> {
        let mut tests = self.tests_of(&[later, nodes].concat(), end);
        if tests.is_empty() && role != Role::Pointer {
            tests = self.tests_of(&self.parts_from_input(*nodes.first()?), end);
        }
        for &test in tests.iter().filter(|_| role != Role::Size) {
            self.involve(Share::Carries, test);
        }
        let Some(&latest) = tests.first() else {
            facts.extend(self.lack_of_test(role, nodes));
            return None;
        };
        // A number that is too large has got past a test of its range, whatever else was asked of it.
        let is_range_test = |&&test: &&Node| {
            let decision = self.comparison(test).map_or(test, |test| test.decision);
            role.is_amount() && is_ordering(&self.trace.instruction(decision))
        };
        let test = *tests.iter().find(is_range_test).unwrap_or(&latest);
        let is_direct = self
            .tests_of(&[later, self.since_computation(nodes, end)].concat(), end)
            .contains(&test);
        // A bound is itself part of a test, and a size is made from many things that are tested.
        if role != Role::Bound && (is_direct || role != Role::Size) {
            let condition = self
                .comparison(test)
                .and_then(|test| self.describe_comparison(&test));
            let condition = condition.map_or(String::new(), |condition| format!(": {condition}"));
            let (at, of_range) = (self.at(test), if test == latest { "" } else { " of range" });
            let text = match is_direct {
                true => format!("Its last test{of_range} is{at}{condition}."),
                false => {
                    format!("The last test{of_range} of what it comes from is{at}{condition}.")
                }
            };
            facts.push(self.fact(Some(role), Event::Tested, test, text));
        }
        Some(test)
    }

    /// Returns the fact that a value has no test, if its whole history is known.
    fn lack_of_test(&self, role: Role, nodes: &[Node]) -> Option<Fact> {
        let birth = self.birth(*nodes.last()?);
        // A constant needs no test, and is often what a test has put in a number's place.
        let is_fixed = birth == Birth::Constant
            && role.is_amount()
            && !nodes.iter().any(|&node| self.trace.computes(node));
        let is_whole = birth != Birth::Unknown && !is_fixed;
        let is_worth_saying =
            role != Role::Bound && (role != Role::Size || self.is_tainted(nodes[0]));
        let before = if matches!(role, Role::Value | Role::Size) {
            " before"
        } else {
            ""
        };
        (is_whole && is_worth_saying).then(|| Fact {
            event: Event::Untested,
            line: None,
            text: format!("Nothing tests it{before}."),
        })
    }

    /// Returns those of a value's `nodes` that hold it as it is used at `end`.
    fn since_computation<'n>(&self, nodes: &'n [Node], end: Node) -> &'n [Node] {
        let is_computation = |&node: &Node| {
            self.trace.computes(node) && self.trace.instruction(node).op_count() > 0 && node != end
        };
        let mut stretches = nodes.split_inclusive(is_computation);
        stretches.next().unwrap_or_default()
    }

    /// Returns all the nodes from which `node` is computed and that come from the input.
    fn parts_from_input(&self, node: Node) -> Vec<Node> {
        let slice = ValueSlice::from_operands(self.trace, node);
        slice
            .nodes()
            .filter(|&part| self.is_tainted(part))
            .collect()
    }

    /// Returns the last conditions before `end` on a result of `nodes` or a copy of one, latest
    /// first. A condition may compute with the value on its own line, as `i + 1 < n` does.
    pub(super) fn tests_of(&self, nodes: &[Node], end: Node) -> Vec<Node> {
        let (trace, mut nodes) = (self.trace, nodes.to_vec());
        let birth = nodes.iter().copied().min();
        nodes.extend(self.history.loads_of_same_input(&nodes, end));
        nodes.extend(
            birth
                .into_iter()
                .flat_map(|birth| self.history.loads_of_same_memory(birth, end)),
        );
        let Some(&first) = nodes.iter().min().filter(|&&first| first < end) else {
            return Vec::new();
        };
        let mut holds = vec![Holds::Nothing; (end - first) as usize];
        for &node in nodes.iter().filter(|&&node| node < end) {
            holds[(node - first) as usize] = Holds::Value;
        }
        let mut tests: Vec<Node> = Vec::new();
        for node in first..end {
            let held_by = |from: Node| {
                from.checked_sub(first)
                    .map_or(Holds::Nothing, |index| holds[index as usize])
            };
            let passed_on = |(from, link): (Node, Link)| match (held_by(from), link) {
                (Holds::Nothing, _) => None,
                // The result of a call is no copy of its arguments.
                _ if trace.is_call(node) && trace.address(from) != trace.address(node) => None,
                (Holds::Value, Link::Copied) => Some(Holds::Value),
                (Holds::Value, Link::Computed) => Some(Holds::Derived),
                (_, Link::Copied | Link::Computed | Link::Chosen) => {
                    trace.same_line(from, node).then_some(Holds::Derived)
                }
                _ => None,
            };
            let held = trace.edges(node).filter_map(passed_on).max();
            let is_test = trace.reads_flags(node)
                && trace
                    .flags_setter(node)
                    .is_some_and(|setter| held_by(setter) != Holds::Nothing)
                && trace.instruction(node).condition_code() != ConditionCode::None;
            let own = &mut holds[(node - first) as usize];
            *own = held.map_or(*own, |held| held.max(*own));
            if is_test {
                tests.retain(|&earlier| !trace.same_line(earlier, node));
                tests.insert(0, node);
                tests.truncate(MAX_TESTS);
            }
        }
        tests.retain(|&test| self.line(test).is_some());
        tests
    }
}
