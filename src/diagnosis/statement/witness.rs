//! Puts any part of any recorded run into the words of a diagnosis, for those who question it.

use std::sync::LazyLock;

use super::terms::Term;
use super::{Examiner, Fact, Role};
use crate::failure::{Crash, SanitizerRemarks};
use crate::program::{SourceLine, shorten_name};
use crate::trace::{Node, Number, ObservedValue, ValueHistory, ValueSource};

static NO_FAILURE: LazyLock<(Crash, SanitizerRemarks)> = LazyLock::new(Default::default);

pub struct Witness<'t>(Examiner<'t>);

/// The way by which a value has come.
#[derive(Default)]
pub struct Origin {
    /// The instructions that carried it, latest first.
    pub nodes: Vec<Node>,
    /// What a diagnosis would say of its computation, its birth and its last test.
    pub facts: Vec<Fact>,
}

impl<'t> Witness<'t> {
    pub fn new(history: ValueHistory<'t>) -> Self {
        let crash = history.trace.outcome.crash().unwrap_or(&NO_FAILURE.0);
        Self(Examiner::new(history, crash, &NO_FAILURE.1))
    }

    pub fn line(&self, node: Node) -> Option<SourceLine> {
        self.0.line(node)
    }

    /// Returns the condition of a branch as it held, with its values.
    pub fn condition(&self, branch: Node) -> Option<String> {
        self.0.describe_comparison(&self.0.comparison(branch)?)
    }

    /// Returns the name of the function that `call` enters.
    pub fn callee(&self, call: Node) -> Option<String> {
        let trace = self.0.trace;
        if trace.library_callee(call).is_some() {
            return Some(self.0.callee_name(call));
        }
        let first = Some(call + 1)
            .filter(|&next| next < self.0.history.end() && trace.frame(next) == call)?;
        Some(shorten_name(&trace.program.frames(trace.address(first)).last()?.function).to_string())
    }

    /// Returns the name, if it has one, and the value of what `node` loads, computes or stores.
    pub fn result(&self, node: Node) -> (Option<String>, Option<String>) {
        let term = Term {
            named: self.0.name_of(node),
            ..self.0.result_term(node, node)
        };
        (term.name().map(str::to_owned), term.value())
    }

    /// Follows a value that was observed just before `moment` back to its birth.
    pub fn origin(&mut self, value: &ObservedValue, moment: Node) -> Origin {
        let (writer, user) = match value.source {
            ValueSource::Memory(ref bytes, moment) => {
                (self.0.history.last_writer(bytes.clone(), moment), moment)
            }
            ValueSource::Node(node) => (Some(node), moment.max(node)),
            ValueSource::Unknown => (None, moment),
        };
        let Some(writer) = writer else {
            return Origin::default();
        };
        let user = user.min(self.0.history.end() - 1);
        let term = Term {
            number: value.value.as_ref().map(|&(bits, _)| Number::new(bits, 8)),
            ..self.0.result_term(user, writer)
        };
        self.0.follow(Role::Value, &term, user);
        Origin {
            nodes: self.0.lineage(&term).nodes,
            facts: self
                .0
                .operands
                .pop()
                .map(|operand| operand.facts)
                .unwrap_or_default(),
        }
    }
}
