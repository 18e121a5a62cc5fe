//! Finds the last place at which the program read, computed or checked a value from the input,
//! before the use of that value crashed it.

use std::collections::{BTreeMap, BTreeSet};

use iced_x86::Mnemonic;

use super::value_slice::{
    ValueOrigin, ValueSlice, call_stack, immediate, is_ordering, is_user_code,
};
use crate::trace::{Link, Node, Trace};

/// What the program did with a value from the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Handling {
    Read,
    Computed,
    /// It was compared with a limit, and got through.
    Checked,
}

pub struct LastHandling {
    pub act: Handling,
    /// The node that handled the value, then the calls that returned the value from there.
    pub nodes: Vec<Node>,
    /// How many lines lie between it and the crash.
    pub distance: u32,
    /// The constant with which a check compares the value, if it is one.
    pub limit: Option<i32>,
}

impl LastHandling {
    /// Returns `None` if nothing in the slice comes from the input. Arithmetic in the crashing
    /// function, and the branch `at_use` (a loop's or an assertion's test), count as the use
    /// itself.
    pub fn last(trace: &Trace, slice: &ValueSlice<'_>, at_use: Option<Node>) -> Option<Self> {
        let user = faulting_user_node(trace);
        let is_use = |node| trace.frame(node) == trace.frame(user);
        Self::last_outside(trace, slice, at_use, is_use)
    }

    /// Does the same as [`Self::last`], but only the crashing line is the use: a function may
    /// compute a bad value and then use it both itself and through others.
    pub fn last_before_line(
        trace: &Trace,
        slice: &ValueSlice<'_>,
        at_use: Option<Node>,
    ) -> Option<Self> {
        let user = faulting_user_node(trace);
        Self::last_outside(trace, slice, at_use, |node| trace.same_line(node, user))
    }

    fn last_outside(
        trace: &Trace,
        slice: &ValueSlice<'_>,
        at_use: Option<Node>,
        is_use: impl Fn(Node) -> bool,
    ) -> Option<Self> {
        let tainted = slice.tainted();
        let read = slice.originating(ValueOrigin::Input).max()?;
        let use_test = at_use.and_then(|at_use| trace.operands(at_use).next());
        let computed = tainted.range(read..trace.end.node).rev().find(|&&node| {
            node != read && Some(node) != use_test && !is_use(node) && is_arithmetic(trace, node)
        });
        let (act, node) =
            computed.map_or((Handling::Read, read), |&node| (Handling::Computed, node));
        let distance = slice.distance(node);
        let Some(check) = last_check(trace, &tainted, at_use).filter(|&check| check >= node) else {
            return Some(Self {
                nodes: slice.return_path(node),
                limit: None,
                act,
                distance,
            });
        };
        // A branch takes the flags as its operand, and a conditional move is chosen by them.
        let inputs =
            (trace.edges(check)).filter(|(_, link)| link.carries_value() || *link == Link::Chosen);
        let mut compared = inputs.map(|(from, _)| trace.instruction(from));
        Some(Self {
            act: Handling::Checked,
            nodes: vec![check],
            limit: compared.find_map(|test| {
                Some(immediate(&test).filter(|_| test.mnemonic() == Mnemonic::Cmp)? as i32)
            }),
            distance,
        })
    }

    pub fn outermost(&self) -> Node {
        self.nodes[self.nodes.len() - 1]
    }
}

/// Returns the fault, or the call that leads to it from the user's code.
fn faulting_user_node(trace: &Trace) -> Node {
    let user = call_stack(trace, trace.end.node).find(|&node| is_user_code(trace, node));
    user.unwrap_or(trace.end.node)
}

/// Returns whether the user's code makes a new value at `node`.
pub fn is_arithmetic(trace: &Trace, node: Node) -> bool {
    !trace.is_branch(node)
        && trace.computes(node)
        && !is_conversion(trace, node)
        && is_user_code(trace, node)
}

/// Returns whether `node` only changes a value's width, or is part of putting bytes together.
fn is_conversion(trace: &Trace, node: Node) -> bool {
    use Mnemonic as M;
    let instruction = trace.instruction(node);
    match instruction.mnemonic() {
        M::Cbw | M::Cdq | M::Cqo | M::Bswap | M::Or => true,
        M::Shl | M::Sal | M::Rol => immediate(&instruction).is_some_and(|bits| bits % 8 == 0),
        _ => false,
    }
}

/// Returns the last branch that compared one of `values` with a limit, directly or after arithmetic
/// within one line. A branch that does so repeatedly in one call is a loop's, and no check.
fn last_check(trace: &Trace, values: &BTreeSet<Node>, at_use: Option<Node>) -> Option<Node> {
    /// What a node holds: one of `values`, something computed from one, or neither.
    #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    enum Holds {
        Nothing,
        Derived,
        Value,
    }
    let first = *values.first()?;
    let mut holds = vec![Holds::Nothing; (trace.end.node - first) as usize + 1];
    for value in values {
        holds[(value - first) as usize] = Holds::Value;
    }
    let mut tests = BTreeMap::new();
    // An optimiser turns a check that only replaces the value into a conditional move.
    let clamps = values.iter().copied().filter(|&node| {
        let instruction = trace.instruction(node);
        is_ordering(&instruction) && instruction.op_count() == 2
    });
    for node in first..trace.end.node {
        let passed = |(from, link): (Node, Link)| match holds[from.checked_sub(first)? as usize] {
            Holds::Value if link == Link::Copied => Some(Holds::Value),
            Holds::Value => Some(Holds::Derived),
            Holds::Derived if trace.same_line(from, node) => Some(Holds::Derived),
            _ => None,
        };
        let operands = trace.edges(node).filter(|(_, link)| link.carries_value());
        match operands.filter_map(passed).max() {
            None => {}
            Some(_) if trace.is_branch(node) => {
                let key = (trace.address(node), trace.frame(node));
                tests.entry(key).or_insert_with(Vec::new).push(node);
            }
            Some(_) if trace.library_callee(node).is_some() => {}
            Some(held) => {
                let slot = &mut holds[(node - first) as usize];
                *slot = held.max(*slot);
            }
        }
    }
    let single = tests.into_values().filter(|nodes| nodes.len() == 1);
    let is_check = |&node: &Node| {
        Some(node) != at_use && is_ordering(&trace.instruction(node)) && is_user_code(trace, node)
    };
    single.flatten().chain(clamps).filter(is_check).max()
}
