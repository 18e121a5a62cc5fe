//! The diagnosis of a run that does not end: its loop, the tests that could end that, and whether
//! anything that they look at still changes.

use std::collections::HashSet;
use std::ops::Range;

use iced_x86::{ConditionCode, Mnemonic};

use super::comparison::Comparison;
use super::terms::Term;
use super::{DiagnosisKind, Event, Examiner, Role, Share};
use crate::base::text::count;
use crate::diagnosis::value_slice::call_stack;
use crate::failure::FailureKind;
use crate::trace::{Link, Node, Number};

/// The last rounds are compared, as far as they lie within this many nodes.
const MAX_ROUNDS: usize = 1000;
const MAX_NODES: Node = 4 << 20;
/// A cycle of rounds must have been seen this often to count as one.
const MIN_CYCLES: usize = 3;
const MAX_TESTS_TOLD: usize = 2;

/// The last rounds of the loop in which a run was stopped.
pub(super) struct Loop {
    /// The nodes of each whole round, the latest first.
    pub rounds: Vec<Range<Node>>,
    /// The branches of the latest of those that let the loop go on, the loop's own test first.
    exits: Vec<Node>,
}

impl Examiner<'_> {
    pub(super) fn hang(&mut self) -> Option<DiagnosisKind> {
        let (end, at) = (self.trace.end.node, self.at(self.trace.end.node));
        if self.trace.library_callee(end).is_some() {
            return self.endless_call(end);
        }
        let Some(found) = self.last_loop() else {
            let text = match self.trace.is_branch(end)
                || self.trace.instruction(end).is_jmp_short_or_near()
            {
                true => format!(
                    "The program {}, in long rounds of the loop{at}.",
                    self.symptom()
                ),
                false => format!(
                    "The program {}, in calls that branch out{at}.",
                    self.symptom()
                ),
            };
            self.state(Event::Fault, end, text);
            return Some(DiagnosisKind::SlowLoop);
        };
        let (is_endless, evidence) = self.judge_loop(&found);
        let text = match is_endless {
            true => format!("The loop{at} does not end: {evidence}."),
            false => format!(
                "The loop{at} is slow, and may not be endless: {evidence}. The program {}.",
                self.symptom()
            ),
        };
        self.state(Event::Fault, end, text);
        self.tell_exits(&found);
        Some(if is_endless {
            DiagnosisKind::EndlessLoop
        } else {
            DiagnosisKind::SlowLoop
        })
    }

    /// Examines a run that was stopped inside a library function.
    fn endless_call(&mut self, call: Node) -> Option<DiagnosisKind> {
        let (callee, at) = (self.callee_name(call), self.at(call));
        let (kind, text) = match self.crash.kind {
            FailureKind::Blocked => (
                DiagnosisKind::BlockedCall,
                format!("The call of {callee}{at} waits, and uses no processor time."),
            ),
            _ => (
                DiagnosisKind::SlowLoop,
                format!(
                    "The call of {callee}{at} is still computing, outside the program's own code."
                ),
            ),
        };
        self.state(Event::Fault, call, text);
        let first = self
            .history
            .register_input(iced_x86::Register::RDI, call)
            .number;
        let is_same_object = |&earlier: &Node| {
            self.trace.library_callee(earlier) == self.trace.library_callee(call)
                && self
                    .trace
                    .library_callee(call)
                    .is_some_and(|name| name.contains("lock"))
                && self
                    .history
                    .register_input(iced_x86::Register::RDI, earlier)
                    .number
                    == first
        };
        if let Some(earlier) = (1..call)
            .rev()
            .take(MAX_NODES as usize)
            .filter(|&node| self.trace.is_call(node))
            .find(is_same_object)
        {
            self.state(
                Event::Set,
                earlier,
                format!("The same lock was last taken{}.", self.at(earlier)),
            );
            self.culprits.push(earlier);
        }
        self.tell_decision(call);
        Some(kind)
    }

    /// Returns the loop at whose jump back the trace ends, if it has gone round a few times.
    pub(super) fn last_loop(&self) -> Option<Loop> {
        let (trace, end) = (self.trace, self.trace.end.node);
        let is_in_frame = |node: Node| trace.frame(node) == trace.frame(end);
        let earlier = (end.saturating_sub(MAX_NODES).max(trace.frame(end)) + 1..=end).rev();
        let jumps =
            earlier.filter(|&node| is_in_frame(node) && trace.address(node) == trace.address(end));
        let jumps = Vec::from_iter(jumps.take(MAX_ROUNDS));
        // The very last round is left out, since nothing shows which way its last branch went.
        let rounds = Vec::from_iter(
            jumps
                .windows(2)
                .skip(1)
                .map(|pair| pair[1] + 1..pair[0] + 1),
        );
        let latest = rounds.first().filter(|_| rounds.len() >= MIN_CYCLES)?;
        let controller = |&node: &Node| {
            let edges = trace
                .edges(node)
                .filter(|&(_, link)| link == Link::Controlled);
            edges.map(|(branch, _)| branch).max()
        };
        let next = (latest.end..end).find(|node| is_in_frame(*node) && controller(node).is_some());
        let deciding = std::iter::successors(next.as_ref().and_then(controller), controller);
        let mut exits = Vec::from_iter(deciding.take_while(|branch| latest.contains(branch)));
        let mut seen = HashSet::new();
        exits.retain(|&branch| {
            seen.insert(trace.address(branch)) && self.comparison(branch).is_some()
        });
        exits.sort_by_key(|&branch| (!trace.same_line(branch, end), branch));
        Some(Loop { rounds, exits })
    }

    /// Returns whether the loop cannot end, and a clause on what shows that or the opposite.
    fn judge_loop(&self, found: &Loop) -> (bool, String) {
        let (trace, history) = (self.trace, self.history);
        let is_same_round = |one: &Range<Node>, other: &Range<Node>| {
            let state = |node: Node| {
                (
                    trace.address(node),
                    history.result(node),
                    history.accessed_bytes(node),
                )
            };
            one.len() == other.len()
                && one
                    .clone()
                    .zip(other.clone())
                    .all(|(one, other)| state(one) == state(other))
        };
        if let Some(period) = period(&found.rounds, is_same_round) {
            let rounds = if period == 1 {
                "each round".to_owned()
            } else {
                format!("every cycle of {period} rounds")
            };
            return (true, format!("{rounds} does the same with the same values"));
        } else if found.exits.is_empty() {
            return (true, "no test in its rounds leads out of it".to_owned());
        }
        let tests = Vec::from_iter(found.exits.iter().map(|&exit| self.comparison(exit)));
        let compared = |round: &Range<Node>| {
            Vec::from_iter(
                tests
                    .iter()
                    .map(|test| self.compared_in(round, test.as_ref()?)),
            )
        };
        let values = Vec::from_iter(found.rounds.iter().map(compared));
        let rounds = count(values.len(), "round");
        match period(&values, |one, other| one == other) {
            Some(1) => {
                return (
                    true,
                    format!("its tests have seen no new value in the last {rounds}"),
                );
            }
            Some(period) => {
                return (
                    true,
                    format!("its tests see the same values again every {period} rounds"),
                );
            }
            None => {}
        }
        let estimates = (0..found.exits.len()).filter_map(|exit| {
            let gaps: Vec<i128> = values
                .iter()
                .map(|round| round[exit].as_ref()?.gap())
                .collect::<Option<_>>()?;
            let step = gaps[0] - gaps[1];
            (step != 0 && gaps.windows(2).all(|pair| pair[0] - pair[1] == step))
                .then(|| (found.exits[exit], -gaps[0] / step, gaps[0] % step == 0))
        });
        let estimates = Vec::from_iter(estimates);
        let is_equality = |exit: Node| {
            matches!(
                trace.instruction(exit).condition_code(),
                ConditionCode::e | ConditionCode::ne
            )
        };
        let reachable = estimates
            .iter()
            .filter(|&&(exit, left, is_exact)| left > 0 && (is_exact || !is_equality(exit)));
        match (reachable.map(|&(_, left, _)| left).min(), estimates.first()) {
            (Some(left), _) => (
                false,
                format!(
                    "at this pace it needs about {} more rounds",
                    indicatif::HumanCount(left as u64)
                ),
            ),
            (None, Some(&(_, 1.., _))) => (
                true,
                "what it tests will step over the value that ends it".to_owned(),
            ),
            (None, Some(_)) => (
                true,
                "what it tests moves away from the value that ends it, unless that wraps around"
                    .to_owned(),
            ),
            (None, None) => (false, "the values that it tests still change".to_owned()),
        }
    }

    /// Returns what the instruction of `test` compared when it last ran in `round`. Each value is
    /// found by the graph's edges, since a search for a register may go through the whole run.
    fn compared_in(&self, round: &Range<Node>, test: &Comparison) -> Option<Compared> {
        let trace = self.trace;
        let is_same = |&node: &Node| {
            trace.address(node) == trace.address(test.setter)
                && trace.frame(node) == trace.frame(test.setter)
        };
        let setter = round.clone().rev().find(is_same)?;
        let number = |term: &Term| {
            let own = trace
                .operands(test.setter)
                .position(|source| Some(source) == term.source);
            let source = own.and_then(|own| trace.operands(setter).nth(own));
            let bits = match source {
                _ if term.is_in_memory => self.history.memory_input(setter).number?.bits,
                Some(source) if Some(source) != term.source => self.history.result(source)?.bits,
                _ => return term.number,
            };
            Some(Number::new(bits, term.number?.width))
        };
        let is_unsigned = matches!(
            trace.instruction(test.decision).condition_code(),
            ConditionCode::a | ConditionCode::ae | ConditionCode::b | ConditionCode::be
        );
        let value = |term: &Term| {
            number(term).map(|number| {
                if is_unsigned {
                    number.bits.into()
                } else {
                    number.signed().into()
                }
            })
        };
        Some(Compared(test.terms.iter().map(value).collect()))
    }

    /// Tells of the tests that let the loop go on, and of what should have changed their values.
    pub(super) fn tell_exits(&mut self, found: &Loop) {
        let (trace, round) = (self.trace, found.rounds[0].clone());
        let mut own = HashSet::new();
        for node in round
            .clone()
            .filter(|&node| trace.frame(node) == trace.frame(trace.end.node))
        {
            if own.insert(trace.address(node)) {
                self.involve(Share::Carries, node);
                self.accomplices
                    .extend(trace.is_branch(node).then_some(node));
            }
        }
        self.tell_failed_read(found);
        self.culprits.extend(&found.exits);
        let tests = found
            .exits
            .iter()
            .filter_map(|&exit| self.telling_comparison(self.comparison(exit)?));
        let tests: Vec<(Comparison, String)> = tests.take(MAX_TESTS_TOLD).collect();
        for (test, condition) in &tests {
            let text = format!("It goes on{} after {condition}.", self.at(test.decision));
            self.state(Event::Tested, test.decision, text);
        }
        let Some((test, _)) = tests.into_iter().next() else {
            return;
        };
        let variables = Vec::from_iter(test.terms.iter().filter(|term| !term.is_constant()));
        match variables
            .iter()
            .find_map(|term| Some((term, self.zero_step(term, found)?)))
        {
            Some((term, (sum, step))) => {
                let name = term
                    .name()
                    .map_or("it".to_owned(), |name| format!("`{name}`"));
                self.state(
                    Event::Computed,
                    sum,
                    format!("Each round changes {name} by 0{}.", self.at(sum)),
                );
                self.culprits.push(sum);
                self.follow(Role::Step, &step, sum);
            }
            None => {
                let compared = found
                    .rounds
                    .iter()
                    .take(MIN_CYCLES)
                    .filter_map(|round| self.compared_in(round, &test));
                let compared = Vec::from_iter(compared);
                for (index, term) in test
                    .terms
                    .iter()
                    .enumerate()
                    .filter(|(_, term)| !term.is_constant())
                {
                    if compared
                        .windows(2)
                        .all(|pair| pair[0].0[index] == pair[1].0[index])
                    {
                        self.tell_if_untouched(term, found);
                    }
                }
                self.follow_verdict(test);
            }
        }
    }

    /// Says so if the latest rounds go on reading at the end of a file.
    fn tell_failed_read(&mut self, found: &Loop) {
        let (trace, frame) = (self.trace, self.trace.frame(self.trace.end.node));
        let has_failed = |&node: &Node| {
            let result = || self.history.result(node).map(|number| number.bits as i32);
            let name = trace
                .is_call(node)
                .then(|| trace.library_callee(node))
                .flatten();
            match name.map(|name| name.trim_end_matches("_unlocked")) {
                Some("getc" | "fgetc" | "getchar" | "getline" | "getdelim") => result() == Some(-1),
                Some("read" | "fread" | "fgets") => result() == Some(0),
                _ => false,
            }
        };
        let reads = found
            .rounds
            .iter()
            .take(MIN_CYCLES)
            .map(|round| round.clone().find(has_failed));
        let Some(read) = reads.collect::<Option<Vec<Node>>>().map(|reads| reads[0]) else {
            return;
        };
        let call = call_stack(trace, read)
            .find(|&call| trace.frame(call) == frame)
            .unwrap_or(read);
        let text = format!(
            "Each round reads{}, where {} finds the end of the file.",
            self.at(call),
            self.callee_name(read)
        );
        self.state(Event::Read, call, text);
        self.culprits.push(call);
    }

    /// Returns the addition by which a round should advance `term`, if that adds a variable zero.
    fn zero_step(&self, term: &Term, found: &Loop) -> Option<(Node, Term)> {
        let (trace, since) = (self.trace, found.rounds[1].start);
        let recent = self
            .lineage(term)
            .nodes
            .into_iter()
            .take_while(|&node| node >= since);
        let is_sum = |&node: &Node| {
            matches!(
                trace.instruction(node).mnemonic(),
                Mnemonic::Add | Mnemonic::Sub | Mnemonic::Lea
            )
        };
        recent.filter(is_sum).find_map(|sum| {
            // The term that a round carries over from the one before is not its step.
            let is_carried = |term: &Term| {
                self.lineage(term)
                    .nodes
                    .iter()
                    .any(|&node| trace.address(node) == trace.address(sum))
            };
            let (carried, others): (Vec<Term>, _) =
                self.input_terms(sum).into_iter().partition(is_carried);
            let is_zero = |step: &Term| {
                step.source.is_some() && step.number.is_some_and(|number| number.bits == 0)
            };
            Some((
                sum,
                others
                    .into_iter()
                    .find(is_zero)
                    .filter(|_| !carried.is_empty())?,
            ))
        })
    }

    /// Says where a tested variable was last written, if the last rounds do not write it.
    fn tell_if_untouched(&mut self, term: &Term, found: &Loop) {
        let earliest = found.rounds[found.rounds.len() - 1].start;
        let is_change = |&node: &Node| {
            self.trace.computes(node) || self.history.is_store(node) || self.trace.is_call(node)
        };
        let change = self
            .lineage(term)
            .nodes
            .into_iter()
            .filter(|&node| node != term.user)
            .find(is_change);
        if let Some((name, change)) = term.name().zip(change.filter(|&change| change < earliest)) {
            self.state(
                Event::Unwritten,
                change,
                format!(
                    "No round writes `{name}`, which was last set{}.",
                    self.at(change)
                ),
            );
        }
    }
}

/// The values of one execution of a test.
#[derive(PartialEq)]
struct Compared(Vec<Option<i128>>);

impl Compared {
    /// Returns the first value less the second, which is 0 if there is none.
    fn gap(&self) -> Option<i128> {
        Some((*self.0.first()?)? - self.0.get(1).copied().unwrap_or(Some(0))?)
    }
}

/// Returns after how many `rounds` they repeat, if all of them do.
fn period<T>(rounds: &[T], is_same: impl Fn(&T, &T) -> bool) -> Option<usize> {
    let repeats = |&period: &usize| {
        rounds
            .iter()
            .zip(&rounds[period..])
            .all(|(one, other)| is_same(one, other))
    };
    (1..=rounds.len() / MIN_CYCLES).find(repeats)
}
