//! The diagnosis of an exhausted stack: the cycle of calls, and the test of its depth, if it has one.

use std::collections::BTreeMap;

use super::comparison::Comparison;
use super::object::is_address;
use super::{DiagnosisKind, Event, Examiner, Fact, Share};
use crate::base::text::count;
use crate::program::{Address, shorten_name};
use crate::trace::Node;

const MAX_CALLS_NAMED: usize = 6;
/// Only this many nodes at the start and the end of a round are searched for a test of the depth.
const MAX_ROUND_NODES: usize = 20_000;

impl Examiner<'_> {
    pub(super) fn recursion(&mut self) -> Option<DiagnosisKind> {
        let (trace, calls) = (self.trace, &self.trace.end.recursive_calls);
        // The last calls may be those of a helper that happened to be running.
        let anchor = trace.address(*calls.get(calls.len() * 3 / 4)?);
        let starts =
            Vec::from_iter((0..calls.len()).filter(|&index| trace.address(calls[index]) == anchor));
        let &[.., first, second, third, fourth] = &starts[..] else {
            return None;
        };
        let cycle = &calls[third..fourth];
        let name = |&call: &Node| {
            let line = self.line(call)?;
            Some(format!(
                "{} ({})",
                shorten_name(&line.function),
                line.short_name()
            ))
        };
        let mut names = Vec::from_iter(cycle.iter().filter_map(name).take(MAX_CALLS_NAMED));
        names.extend(
            (cycle.len() > MAX_CALLS_NAMED)
                .then(|| count(cycle.len() - MAX_CALLS_NAMED, "more call")),
        );
        // The trace may lack its start, or have had a smaller stack than the program's own.
        let depth = format!("at least {}", count(starts.len(), "round"));
        let text = format!(
            "The stack is exhausted by {depth} of a recursion through {}.",
            names.join(", ")
        );
        self.state(Event::Fault, cycle[0], text);
        for &call in cycle {
            self.involve(Share::Leaves, call);
        }
        let rounds = [(first, second), (second, third), (third, fourth)];
        let rounds = rounds.map(|(start, end)| self.compared_values(calls[start], calls[end]));
        let counts_rounds = |(address, (_, latest)): &(&Address, &(Node, Vec<i64>))| {
            let values = |round: usize| rounds[round].get(address).map(|(_, values)| values);
            let Some((first, second)) = values(0).zip(values(1)) else {
                return false;
            };
            (first.iter().zip(second).zip(latest)).any(|((&first, &second), &third)| {
                let step = second.wrapping_sub(first);
                step != 0 && third.wrapping_sub(second) == step
            })
        };
        let tests = rounds[2]
            .iter()
            .filter(counts_rounds)
            .filter_map(|(_, &(branch, _))| self.comparison(branch));
        let is_limit = |test: &Comparison| test.terms.iter().any(|term| term.is_constant());
        let tests = Vec::from_iter(tests.filter(|test| {
            test.terms.iter().all(|term| {
                !term
                    .number
                    .is_some_and(|number| number.width == 8 && is_address(number.bits))
                    || term.is_constant()
            })
        }));
        match tests.iter().find(|test| is_limit(test)).or(tests.first()) {
            Some(test) => {
                let condition = self
                    .describe_comparison(test)
                    .or_else(|| test.describe_values())?;
                let text = format!(
                    "A number that changes with each round passes its test{}: {condition}.",
                    self.at(test.decision)
                );
                self.state(Event::Tested, test.decision, text);
            }
            None => self.facts.push(Fact {
                event: Event::Untested,
                line: None,
                text: "Nothing in the cycle tests a count of its rounds.".to_owned(),
            }),
        }
        Some(DiagnosisKind::StackExhaustion)
    }

    /// Returns the last execution of each branch between two calls, with the numbers that it compared.
    fn compared_values(&self, start: Node, end: Node) -> BTreeMap<Address, (Node, Vec<i64>)> {
        let (trace, history) = (self.trace, self.history);
        let early = (start..end).take(MAX_ROUND_NODES);
        let late = (start..end)
            .skip(MAX_ROUND_NODES)
            .rev()
            .take(MAX_ROUND_NODES)
            .rev();
        let branches = early.chain(late).filter(|&node| trace.is_branch(node));
        let last: BTreeMap<Address, Node> = branches
            .map(|branch| (trace.address(branch), branch))
            .collect();
        let compared = |(address, branch): (Address, Node)| {
            let setter = trace.flags_setter(branch)?;
            let operands = 0..trace.instruction(setter).op_count().min(2);
            let values = operands.filter_map(|index| history.input(setter, index).number);
            Some((
                address,
                (branch, values.map(|number| number.signed()).collect()),
            ))
        };
        last.into_iter().filter_map(compared).collect()
    }
}
