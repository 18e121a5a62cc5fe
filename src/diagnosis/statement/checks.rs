//! The diagnosis of a failure that is about numbers alone: a failed check, a division, undefined
//! arithmetic, or a value that was never set.

use iced_x86::{ConditionCode, Mnemonic, Register};

use super::comparison::Comparison;
use super::lineage::Birth;
use super::terms::{Term, list_values};
use super::{DiagnosisKind, Event, Examiner, Role, Share};
use crate::diagnosis::value_slice::{ValueSlice, call_stack, is_load};
use crate::trace::{Node, ObservedValue, ValueSource};

/// A verdict is followed through this many conditions, such as those of predicate functions.
const MAX_CONDITIONS: usize = 3;
const MAX_OPERANDS: usize = 2;
/// The operands of a failing line are looked for among this many nodes before the fault.
const MAX_LINE_NODES: usize = 48;

impl Examiner<'_> {
    /// Examines an assertion, an abort, a panic or a trap, from the test that led to it.
    pub(super) fn failed_check(&mut self) -> Option<DiagnosisKind> {
        let (trace, end) = (self.trace, &self.trace.end);
        let is_deliberate = !self.crash.kind.is_memory_fault();
        let nearest = || {
            call_stack(trace, end.node)
                .take(MAX_CONDITIONS)
                .find_map(|call| trace.controller(call))
        };
        let branch = end.failed_test.or_else(nearest).filter(|_| is_deliberate)?;
        let Some(test) = self.comparison(branch) else {
            return self.unmatched_switch(branch);
        };
        let has_overflowed = trace.computes(test.setter)
            && !matches!(
                trace.instruction(test.setter).mnemonic(),
                Mnemonic::Cmp | Mnemonic::Test
            )
            && matches!(
                trace.instruction(branch).condition_code(),
                ConditionCode::o | ConditionCode::no
            );
        if has_overflowed {
            let values = Vec::from_iter(test.terms.iter().filter_map(Term::value)).join(" and ");
            let text = format!(
                "Arithmetic on {values} overflows{}{}.",
                self.at(end.node),
                list_values(&test.terms)
            );
            self.state(Event::Fault, end.node, text);
            self.follow_terms(&test.terms, test.setter);
            return Some(DiagnosisKind::IntegerOverflow);
        }
        let (test, condition) = self.telling_comparison(test)?;
        let at = self.at(end.node);
        let tested_at = Some(self.at(test.decision))
            .filter(|own| *own != at)
            .unwrap_or_default();
        self.involve(Share::Key, test.decision);
        self.state(
            Event::Fault,
            end.node,
            format!("A check fails{at}, after {condition}{tested_at}."),
        );
        self.follow_verdict(test);
        Some(DiagnosisKind::FailedAssertion)
    }

    /// Returns the comparison that says most about the outcome of `test`, with its description.
    pub(super) fn telling_comparison(&self, mut test: Comparison) -> Option<(Comparison, String)> {
        // A handler's own test of its argument says only that the caller's condition was false.
        while self.is_mere_verdict(&test)
            && let Some(inner) = self.deciding_comparison(&test)
        {
            test = inner;
        }
        let condition = self
            .describe_comparison(&test)
            .or_else(|| test.describe_values())?;
        Some((test, condition))
    }

    /// Tells of the earlier conditions whose outcome `test` looks at, and follows the last one's values.
    pub(super) fn follow_verdict(&mut self, mut test: Comparison) {
        for _ in 1..MAX_CONDITIONS {
            let Some(inner) = self.deciding_comparison(&test) else {
                break;
            };
            let Some(condition) = self
                .describe_comparison(&inner)
                .or_else(|| inner.describe_values())
            else {
                break;
            };
            let text = format!("That follows from {condition}{}.", self.at(inner.decision));
            self.state(Event::Decided, inner.decision, text);
            test = inner;
        }
        self.follow_terms(&test.terms, test.setter);
    }

    /// Examines a failure in a case of a `switch`, which was reached through a table of jumps.
    fn unmatched_switch(&mut self, jump: Node) -> Option<DiagnosisKind> {
        let range_check = self.comparison(self.trace.controller(jump)?)?;
        let selector = range_check.terms.first()?.clone();
        let (end, value) = (self.trace.end.node, selector.value()?);
        let text = format!(
            "The program gives up{}, in the case for {value} of the switch{}.",
            self.at(end),
            self.at(jump)
        );
        self.state(Event::Fault, end, text);
        self.follow(Role::Value, &selector, range_check.setter);
        Some(DiagnosisKind::FailedAssertion)
    }

    /// Returns whether a comparison only looks at a truth value that has no name in the user's code.
    fn is_mere_verdict(&self, test: &Comparison) -> bool {
        let address = self.trace.address(test.decision);
        let is_in_handler = self
            .trace
            .program
            .line(address)
            .is_some_and(|line| self.crash.is_in_handler(&line));
        is_in_handler || test.terms.iter().all(|term| term.name().is_none())
    }

    /// If `test` looks at the outcome of an earlier condition, returns that condition.
    fn deciding_comparison(&self, test: &Comparison) -> Option<Comparison> {
        let trace = self.trace;
        let mut variables = test.terms.iter().filter(|term| !term.is_constant());
        let verdict = variables.next().filter(|_| variables.next().is_none())?;
        (verdict.number?.signed().abs() <= 1 && !verdict.kind().is_pointer()).then_some(())?;
        let maker = self.verdict_maker(verdict.source?);
        // What a function of the standard library compares inside means nothing to its user.
        let line = trace
            .program
            .frames(trace.address(maker))
            .into_iter()
            .next();
        line.is_none_or(|line| !line.in_system_header() || self.is_mere_verdict(test))
            .then_some(())?;
        match self.birth(maker) {
            // A constant is a verdict if it was made for this test, by a call or on its own line.
            Birth::Constant
                if trace.frame(maker) > trace.frame(test.decision)
                    || trace.same_line(maker, test.decision)
                    || self.is_mere_verdict(test) =>
            {
                let earlier = (trace.frame(maker) + 1..maker).rev().take(MAX_LINE_NODES);
                let mut own = earlier.filter(|&node| trace.frame(node) == trace.frame(maker));
                let last_branch =
                    || own.find(|&node| self.comparison(node).is_some() && trace.is_branch(node));
                self.comparison(trace.controller(maker).or_else(last_branch)?)
            }
            _ => self
                .comparison(maker)
                .filter(|_| trace.instruction(maker).op_count() == 1),
        }
    }

    pub(super) fn follow_terms(&mut self, terms: &[Term], end: Node) {
        let is_variable = |term: &&Term| {
            let is_literal = |source: Node| {
                self.birth(source) == Birth::Constant && self.trace.same_line(source, end)
            };
            !term.is_constant() && !term.source.is_some_and(is_literal)
        };
        for term in Vec::from_iter(terms.iter().filter(is_variable).take(MAX_OPERANDS)) {
            self.follow(Role::Value, term, end);
        }
    }

    /// Examines a call of an allocator whose count and size have a product that does not fit.
    pub(super) fn bad_size(&mut self) -> Option<DiagnosisKind> {
        let fault = self.trace.end.node;
        let (call, callee) = (
            self.history.first_node_of(fault),
            self.trace.library_callee(fault)?,
        );
        let registers = if callee == "calloc" {
            [Register::RDI, Register::RSI]
        } else {
            [Register::RSI, Register::RDX]
        };
        let factors = registers.map(|register| self.register_term(call, register));
        let (first, second) = (factors[0].number?.bits, factors[1].number?.bits);
        let text = format!(
            "{callee} is asked for {first} times {second} bytes{}, which overflows.",
            self.at(fault)
        );
        self.state(Event::Fault, fault, text);
        self.follow(Role::Length, &factors[usize::from(second > first)], call);
        Some(DiagnosisKind::IntegerOverflow)
    }

    pub(super) fn division(&mut self) -> Option<DiagnosisKind> {
        let (fault, at) = (self.trace.end.node, self.at(self.trace.end.node));
        matches!(
            self.trace.instruction(fault).mnemonic(),
            Mnemonic::Div | Mnemonic::Idiv
        )
        .then_some(())?;
        let node = self.history.first_node_of(fault);
        let [dividend, divisor] = &self.input_terms(node)[..] else {
            return None;
        };
        let shown = dividend
            .value()
            .map_or(String::new(), |value| format!(" {value}"));
        let (kind, text) = match divisor.number?.signed() {
            0 => (
                DiagnosisKind::DivisionByZero,
                format!("Divides{shown} by zero{at}."),
            ),
            by => (
                DiagnosisKind::IntegerOverflow,
                format!("Divides{shown} by {by}{at}, and the result does not fit."),
            ),
        };
        self.state(Event::Fault, fault, text);
        self.follow(Role::Divisor, divisor, node);
        if kind == DiagnosisKind::IntegerOverflow {
            self.follow(Role::Value, dividend, node);
        }
        Some(kind)
    }

    /// Examines a finding of UndefinedBehaviorSanitizer, by following the values that it names.
    pub(super) fn undefined_behaviour(&mut self) -> Option<DiagnosisKind> {
        let (trace, fault) = (self.trace, self.trace.end.node);
        let Some(message) = &self.remarks.undefined else {
            return self.failed_check();
        };
        let kind = match message {
            _ if message.contains("division by zero") => DiagnosisKind::DivisionByZero,
            _ if message.contains("null pointer") => DiagnosisKind::NullPointer,
            _ if message.contains("out of bounds") => DiagnosisKind::OutOfBounds,
            _ if message.contains("not point to an object of type") => DiagnosisKind::TypeConfusion,
            _ if message.contains("cannot be represented") => DiagnosisKind::IntegerOverflow,
            _ => DiagnosisKind::UndefinedBehaviour,
        };
        self.state(
            Event::Fault,
            fault,
            format!("Undefined behaviour{}: {message}.", self.at(fault)),
        );
        let (role, is_zero_meant) = match kind {
            DiagnosisKind::DivisionByZero => (Role::Divisor, true),
            DiagnosisKind::NullPointer => (Role::Pointer, true),
            DiagnosisKind::OutOfBounds => (Role::Index, false),
            _ => (Role::Value, false),
        };
        let is_meant = |term: &Term| {
            let Some(number) = term.number else {
                return false;
            };
            let mut words = message.split([' ', ',', ';']);
            let spellings = [
                number.signed().to_string(),
                number.bits.to_string(),
                format!("{:#014x}", number.bits),
            ];
            match is_zero_meant {
                true => number.bits == 0 && (role == Role::Divisor || term.kind().is_pointer()),
                false => words.any(|word| spellings.iter().any(|spelling| spelling == word)),
            }
        };
        let recent = (1..fault)
            .rev()
            .take(MAX_LINE_NODES)
            .filter(|&node| trace.same_line(node, fault));
        let mut terms: Vec<Term> = Vec::new();
        for node in recent {
            let instruction = trace.instruction(node);
            let inputs = match instruction.mnemonic() {
                _ if trace.computes(node) => self.input_terms(node),
                _ if is_load(&instruction) => vec![Term {
                    named: self.name_of(node),
                    ..self.result_term(fault, node)
                }],
                _ => Vec::new(),
            };
            for term in inputs
                .into_iter()
                .filter(|term| !term.is_constant() && is_meant(term))
            {
                match terms.iter_mut().find(|known| {
                    known.number.map(|number| number.signed())
                        == term.number.map(|number| number.signed())
                }) {
                    Some(known) if known.name().is_none() => *known = term,
                    Some(_) => {}
                    None => terms.push(term),
                }
            }
        }
        if terms.is_empty() {
            terms.extend(self.only_variable(fault, is_meant));
        }
        // The sanitizer's own comparisons on the line are no tests of the program's.
        let line_start = (1..=fault)
            .rev()
            .take_while(|&node| trace.same_line(node, fault))
            .last()?;
        for term in terms.iter().take(MAX_OPERANDS) {
            self.follow(role, term, line_start);
        }
        Some(kind)
    }

    /// Returns the variable at `node` whose value `is_meant`, if there is just one. The sanitizer's
    /// check may be all that has read it.
    fn only_variable(&self, node: Node, is_meant: impl Fn(&Term) -> bool) -> Option<Term> {
        let term = |variable: ObservedValue| {
            let store = match variable.source {
                ValueSource::Memory(bytes, moment) => self.history.last_writer(bytes, moment)?,
                ValueSource::Node(source) => source,
                ValueSource::Unknown => return None,
            };
            let named = self
                .name_of(store)
                .filter(|named| named.expression == variable.name);
            Some(Term {
                named: Some(named?),
                ..self.result_term(node, store)
            })
        };
        let variables = self.history.variables(node).into_iter();
        let mut meant = variables.filter_map(term).filter(is_meant);
        meant.next().filter(|_| meant.next().is_none())
    }

    /// Examines a finding of MemorySanitizer, by looking for the memory that nothing had written.
    pub(super) fn uninitialised_value(&mut self) -> Option<DiagnosisKind> {
        const MAX_LOADS: usize = 64;
        let (trace, fault) = (self.trace, self.trace.end.node);
        // The sanitizer stops the program before the use, so its operands are the line's last values.
        let on_line = (1..=fault)
            .rev()
            .take(MAX_LINE_NODES)
            .take_while(|&node| trace.frame(node) == trace.frame(fault));
        let used = on_line
            .filter(|&node| node != fault && trace.same_line(node, fault))
            .chain(trace.operands(fault));
        let slice = ValueSlice::new(trace, fault, used.collect());
        let mut loads = Vec::from_iter(slice.nodes().rev().filter(|&node| node != fault));
        loads.sort_by_key(|&node| slice.distance(node));
        let mut loads = loads
            .into_iter()
            .filter(|&node| is_load(&trace.instruction(node)) || trace.is_call(node))
            .take(MAX_LOADS);
        let unset = loads
            .find(|&node| matches!(self.birth(node), Birth::UnsetLocal | Birth::UnsetInBlock(_)))?;
        self.state(
            Event::Fault,
            fault,
            format!("Uses a value that was never set{}.", self.at(fault)),
        );
        let mut nodes = Vec::from_iter(slice.path_from(unset).filter(|&node| node != fault));
        nodes.reverse();
        let facts = self.origin(Role::Value, fault, &nodes, &[]);
        self.involve_lineage(&nodes, fault);
        self.facts.extend(facts);
        Some(DiagnosisKind::UninitialisedValue)
    }
}
