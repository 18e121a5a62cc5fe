//! The comparisons of a run: what one compared, how it came out, and which ends a loop.

use iced_x86::{ConditionCode, FlowControl, Mnemonic};

use super::Examiner;
use super::terms::{Term, is_users_name, list_values};
use crate::trace::Node;

/// One execution of a condition.
pub struct Comparison {
    /// The branch, or the instruction that turned the condition into a number.
    pub decision: Node,
    /// The instruction that set the flags.
    pub setter: Node,
    pub terms: Vec<Term>,
}

impl Comparison {
    /// Returns what is compared without saying how, such as "a test of n (3) and 9".
    pub fn describe_values(&self) -> Option<String> {
        let show = |term: &Term| match term.name() {
            Some(name) => Some(format!("{name} ({})", term.value()?)),
            None => term.value(),
        };
        let values: Vec<String> = self.terms.iter().map(show).collect::<Option<_>>()?;
        (!values.is_empty()).then(|| format!("a test of {}", values.join(" and ")))
    }
}

impl Examiner<'_> {
    /// Returns the comparison behind a conditional branch, a `setcc` or a conditional move.
    pub(super) fn comparison(&self, decision: Node) -> Option<Comparison> {
        let trace = self.trace;
        (trace.instruction(decision).condition_code() != ConditionCode::None).then_some(())?;
        let setter = trace.flags_setter(decision)?;
        let mut terms = self.input_terms(setter);
        // Unoptimised code may turn a condition into a number, only to test that at once.
        let mut variables = terms.iter().filter(|term| !term.is_constant());
        if let (
            Some(Term {
                source: Some(source),
                ..
            }),
            None,
        ) = (variables.next(), variables.next())
        {
            let maker = self.verdict_maker(*source);
            let is_inline =
                trace.same_line(maker, decision) && trace.frame(maker) == trace.frame(decision);
            if is_inline
                && trace.instruction(maker).op_count() == 1
                && let Some(inner) = self.comparison(maker)
            {
                return Some(inner);
            }
        }
        // The count of a shift, or the mask of an `and`, is not what anything is compared with.
        let compares = matches!(
            trace.instruction(setter).mnemonic(),
            Mnemonic::Cmp | Mnemonic::Sub
        );
        terms.retain(|term| {
            term.source.is_some() || term.number.is_some() && (compares || term.is_in_memory)
        });
        Some(Comparison {
            decision,
            setter,
            terms,
        })
    }

    /// Returns the node that made a truth value, before it was copied, widened or negated.
    pub(super) fn verdict_maker(&self, node: Node) -> Node {
        const MAX_STEPS: usize = 8;
        let trace = self.trace;
        let source = |&node: &Node| {
            let is_logic = matches!(
                trace.instruction(node).mnemonic(),
                Mnemonic::And | Mnemonic::Xor
            );
            let mut operands = trace.operands(node);
            let only = operands
                .next()
                .filter(|_| is_logic && operands.next().is_none())?;
            Some(self.copied_from(only))
        };
        std::iter::successors(Some(self.copied_from(node)), source)
            .take(MAX_STEPS)
            .last()
            .unwrap_or(node)
    }

    /// Returns the condition as it held, with its values, such as `i < n (i is 3, n is 9)`.
    pub(super) fn describe_comparison(&self, comparison: &Comparison) -> Option<String> {
        let (program, address) = (&self.trace.program, self.trace.address(comparison.decision));
        let held = self.outcome_of(comparison.decision);
        let condition = held.and_then(|held| program.name_condition(address, held));
        if let Some(condition) = condition.filter(|condition| is_users_name(condition)) {
            let is_told = |term: &&Term| {
                let said = term.name().zip(term.value());
                said.is_none_or(|(name, value)| {
                    condition != name && condition != format!("{name} == {value}")
                })
            };
            let terms = Vec::from_iter(comparison.terms.iter().filter(is_told).cloned());
            return Some(format!("`{condition}`{}", list_values(&terms)));
        }
        let clause = program
            .quote_clause(address)
            .map(|clause| format!(" in `{clause}`"));
        let has_names = comparison.terms.iter().any(|term| term.name().is_some());
        (has_names || clause.is_some()).then_some(())?;
        Some(comparison.describe_values()? + &clause.unwrap_or_default())
    }

    /// Returns whether a branch was taken, or a `setcc` gave 1.
    fn outcome_of(&self, decision: Node) -> Option<bool> {
        let (trace, instruction) = (self.trace, self.trace.instruction(decision));
        if instruction.flow_control() != FlowControl::ConditionalBranch {
            let is_setcc = instruction.op_count() == 1;
            return Some(self.history.result(decision).filter(|_| is_setcc)?.bits == 1);
        }
        trace.is_taken(decision)
    }

    /// Returns the test of the innermost loop around `node`, in its function or in a caller.
    pub(super) fn loop_test(&self, node: Node) -> Option<Node> {
        const MAX_BRANCHES: usize = 8;
        const MAX_CALLERS: usize = 2;
        /// The previous round of the loop is looked for among this many nodes.
        const MAX_ROUND_NODES: usize = 100_000;
        let trace = self.trace;
        let repeats = |&branch: &Node| {
            let earlier = (trace.frame(branch) + 1..branch)
                .rev()
                .take(MAX_ROUND_NODES);
            let mut own = earlier.filter(|&other| trace.frame(other) == trace.frame(branch));
            own.any(|other| trace.address(other) == trace.address(branch))
        };
        let calls = std::iter::once(node).chain(trace.callers(node).take(MAX_CALLERS));
        calls.into_iter().find_map(|call| {
            // The outermost branch that repeats is the loop's own test, and its latest execution counts.
            let branches = || trace.controllers(call).take(MAX_BRANCHES);
            let test = trace.address(branches().filter(repeats).last()?);
            branches().find(|&branch| trace.address(branch) == test)
        })
    }
}
