//! The diagnosis of a failure that shows only in what the program writes or in how it exits.

use std::collections::HashSet;

use iced_x86::Register;

use super::comparison::Comparison;
use super::object::is_address;
use super::terms::Term;
use super::{DiagnosisKind, Event, Examiner, Role, Share};
use crate::diagnosis::value_slice::{call_stack, is_bulk_copy, is_user_code};
use crate::failure::FailureKind;
use crate::trace::{Node, Number};

/// The parts of the names of library functions that write output.
const WRITERS: [&str; 6] = ["printf", "puts", "putc", "write", "ostream", "ZNSo"];
/// If it is not known which output is wrong, this many of the last writes are followed.
const MAX_WRITES: usize = 16;
/// An expectation's own work is looked for among this many nodes before it fails.
const MAX_EXPECTATION_NODES: usize = 20_000;
const MAX_CALLERS: usize = 3;

impl Examiner<'_> {
    pub(super) fn wrong_result(&mut self) -> Option<DiagnosisKind> {
        let (trace, end) = (self.trace, self.trace.end.node);
        let site = call_stack(trace, end)
            .find(|&node| is_user_code(trace, node))
            .unwrap_or(end);
        let place = self
            .line(end)
            .map_or(String::new(), |line| format!(", at {}", line.short_name()));
        self.state(
            Event::Fault,
            end,
            format!("The program {}{place}.", self.symptom()),
        );
        let is_output = self.is_write(end) && self.crash.kind != FailureKind::ExitStatus;
        match self.crash.kind {
            FailureKind::TestFailure => self.follow_expectation(site),
            FailureKind::RejectedByScript => self.culprits.extend(self.last_writes()),
            FailureKind::DifferentResult if !is_output => {
                self.culprits.extend(self.last_writes().first())
            }
            _ => {}
        }
        if self.crash.kind != FailureKind::TestFailure && !(is_output && self.follow_written(end)) {
            self.follow_status(end, site);
        }
        Some(DiagnosisKind::WrongResult)
    }

    /// Follows the status with which the run ends at `end`, if that is computed. Otherwise tells of
    /// the test that chose it, or that led to `site`.
    fn follow_status(&mut self, end: Node, site: Node) {
        let status = match self.trace.library_callee(end) {
            Some("exit" | "Exit") => self.register_term(end, Register::EDI),
            None if !self.trace.is_call(end) && self.crash.stack.is_empty() => {
                self.result_term(end, end)
            }
            _ => return self.tell_decision(site),
        };
        let nodes = self.lineage(&status).nodes;
        let chosen = nodes
            .last()
            .filter(|&&birth| self.trace.controller(birth).is_some());
        match nodes
            .iter()
            .any(|&node| self.trace.computes(node) && self.trace.operands(node).next().is_some())
        {
            true => _ = self.follow(Role::Value, &status, end),
            false => self.tell_decision(chosen.copied().unwrap_or(site)),
        }
    }

    pub(super) fn overwritten_input(&mut self) -> Option<DiagnosisKind> {
        let end = self.trace.end.node;
        let target = self.target(end, self.trace.end.address)?;
        let pointer = target
            .pointer
            .as_ref()
            .map_or(String::new(), |name| format!(", through `{name}`"));
        let text = format!(
            "{} in the fuzzer's constant input{}{pointer}.",
            target.action(),
            self.at(end)
        );
        self.state(Event::Fault, end, text);
        self.involve_lineage(&target.path.nodes, end);
        Some(DiagnosisKind::OverwrittenInput)
    }

    /// Returns the nearest test that let `node` run, in its function or a caller, and its description.
    pub(super) fn deciding_test(&self, node: Node) -> Option<(Comparison, String)> {
        let mut calls = call_stack(self.trace, node).take(MAX_CALLERS);
        let branch = calls.find_map(|call| self.trace.controller(call))?;
        self.telling_comparison(self.comparison(branch)?)
    }

    /// Tells of the test that let `node` run, and follows its values.
    pub(super) fn tell_decision(&mut self, node: Node) {
        if let Some((test, condition)) = self.deciding_test(node) {
            self.state(
                Event::Decided,
                test.decision,
                format!("That follows from {condition}{}.", self.at(test.decision)),
            );
            self.follow_verdict(test);
        }
    }

    fn is_write(&self, node: Node) -> bool {
        let callee = self
            .trace
            .is_call(node)
            .then(|| self.trace.library_callee(node))
            .flatten();
        callee.is_some_and(|name| {
            !name.contains("sprintf")
                && !name.contains("snprintf")
                && WRITERS.iter().any(|part| name.contains(part))
        })
    }

    /// Returns the last execution of each of the last calls that write output, the latest first.
    fn last_writes(&self) -> Vec<Node> {
        let mut seen = HashSet::new();
        let calls = (1..self.history.end())
            .rev()
            .filter(|&node| self.trace.is_call(node) && seen.insert(self.trace.address(node)));
        calls
            .filter(|&node| self.is_write(node))
            .take(MAX_WRITES)
            .collect()
    }

    /// Follows the byte or the numbers that the call `write` writes. Returns whether it has any that
    /// are not constant.
    fn follow_written(&mut self, write: Node) -> bool {
        use Register::{R8, R9, RCX, RDI, RDX, RSI};
        let (trace, call) = (self.trace, self.history.first_node_of(write));
        let known = self.operands.len() + self.facts.len();
        if is_bulk_copy(trace, write) {
            let is_single =
                |&writer: &Node| self.history.is_store(writer) && !trace.is_call(writer);
            match trace.operands(write).next().filter(is_single) {
                Some(writer) => {
                    let named = self.name_of(writer);
                    let byte = Term {
                        named,
                        ..self.result_term(write, writer)
                    };
                    self.follow(Role::Value, &byte, write);
                }
                None => self.tell_copied_byte(write),
            }
        } else {
            let passed = Vec::from_iter(trace.operands(call));
            // An `int` fills only half of its register.
            let argument = |register: Register| {
                let whole = self.register_term(call, register);
                match whole.source.and_then(|source| self.history.result(source)) {
                    Some(Number { width: 4, .. }) => {
                        self.register_term(call, register.full_register32())
                    }
                    _ => whole,
                }
            };
            let terms = [RDI, RSI, RDX, RCX, R8, R9].map(argument);
            let is_number = |term: &Term| {
                term.source.is_some_and(|source| passed.contains(&source))
                    && term
                        .number
                        .is_some_and(|number| number.width == 4 || !is_address(number.bits))
            };
            self.follow_terms(&Vec::from_iter(terms.into_iter().filter(is_number)), call);
        }
        self.operands.len() + self.facts.len() > known
    }

    /// Says which library call first made the byte that `write` writes, after any copies.
    fn tell_copied_byte(&mut self, write: Node) {
        let trace = self.trace;
        let copied = |&node: &Node| {
            trace
                .operands(node)
                .next()
                .filter(|_| is_bulk_copy(trace, node))
        };
        let copies = Vec::from_iter(std::iter::successors(Some(write), copied).take(MAX_WRITES));
        let maker = copies[copies.len() - 1];
        if maker != write && trace.library_callee(maker).is_some() {
            let (callee, at) = (self.callee_name(maker), self.at(maker));
            let text = format!("The first wrong byte is put in memory by {callee}{at}.");
            self.state(Event::Stored, maker, text);
        }
        self.involve_lineage(&copies, write);
    }

    /// Blames what the expectation that fails in the call `site` has looked at: whatever its own line
    /// and the framework's code have done since the line began.
    fn follow_expectation(&mut self, site: Node) {
        let trace = self.trace;
        let earlier = (trace.frame(site) + 1..site)
            .rev()
            .take(MAX_EXPECTATION_NODES);
        let is_on_line =
            |&node: &Node| trace.frame(node) != trace.frame(site) || trace.same_line(node, site);
        let is_framework = |&node: &Node| trace.same_line(node, site) || !is_user_code(trace, node);
        let own = Vec::from_iter(earlier.take_while(is_on_line).filter(is_framework));
        let given: HashSet<Node> = own
            .iter()
            .flat_map(|&node| trace.operands(node))
            .filter(|node| !is_framework(node))
            .collect();
        let mut given = Vec::from_iter(given);
        given.sort_unstable();
        for &source in given.iter().rev().take(MAX_WRITES) {
            let lineage = self.lineage(&self.result_term(site, source));
            self.involve(Share::Key, source);
            self.involve_lineage(&lineage.nodes, site);
        }
        self.culprits.extend(own);
    }
}
