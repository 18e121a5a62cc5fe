//! The last place at which the program had its say about a value from the input.

use std::collections::{BTreeMap, BTreeSet};

use iced_x86::Mnemonic;

use super::trail::{Birth, Trail, callers, immediate, is_ordering, is_users};
use crate::trace::dependences::{Dependences, Link, Node};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Act {
    Read,
    Computed,
    /// It was compared with a limit, and got through.
    Checked,
}

pub struct Decision {
    pub act: Act,
    /// The node, then the calls that it handed the value back through.
    pub nodes: Vec<Node>,
    /// How many lines lie between it and the crash.
    pub distance: u32,
    /// For a check against a constant, that constant.
    pub limit: Option<i32>,
}

impl Decision {
    /// `None` if nothing on the trail comes from the input. Arithmetic within the crashing
    /// function, and the branch `own`, are part of the use and decide nothing.
    pub fn last(run: &Dependences<'_>, trail: &Trail<'_>, own: Option<Node>) -> Option<Self> {
        let user = user(run);
        Self::last_outside(run, trail, own, |node| run.call(node) == run.call(user))
    }

    /// As `last`, but only the crashing line is the use: a function may compute a bad value and
    /// then use it both itself and through others.
    pub fn last_before_line(
        run: &Dependences<'_>,
        trail: &Trail<'_>,
        own: Option<Node>,
    ) -> Option<Self> {
        let user = user(run);
        Self::last_outside(run, trail, own, |node| run.same_line(node, user))
    }

    fn last_outside(
        run: &Dependences<'_>,
        trail: &Trail<'_>,
        own: Option<Node>,
        is_use: impl Fn(Node) -> bool,
    ) -> Option<Self> {
        let tainted = trail.tainted();
        let read = trail.born(Birth::Input).max()?;
        let own_test = own.and_then(|own| Some(run.operands(own).next()?.0));
        let computed = tainted.range(read..run.fault).rev().find(|&&node| {
            node != read && Some(node) != own_test && !is_use(node) && is_arithmetic(run, node)
        });
        let (act, node) = computed.map_or((Act::Read, read), |&node| (Act::Computed, node));
        let distance = trail.distance(node);
        let Some(check) = last_check(run, &tainted, own).filter(|&check| check >= node) else {
            return Some(Self {
                nodes: trail.landing(node),
                limit: None,
                act,
                distance,
            });
        };
        let mut compared = run.operands(check).map(|(from, _)| run.instruction(from));
        Some(Self {
            act: Act::Checked,
            nodes: vec![check],
            limit: compared.find_map(|test| {
                Some(immediate(&test).filter(|_| test.mnemonic() == Mnemonic::Cmp)? as i32)
            }),
            distance,
        })
    }

    /// The outermost of its nodes.
    pub fn top(&self) -> Node {
        self.nodes[self.nodes.len() - 1]
    }
}

/// The fault, or the call that leads to it from the user's code.
fn user(run: &Dependences<'_>) -> Node {
    let mut frames = std::iter::once(run.fault).chain(callers(run, run.fault));
    frames.find(|&it| is_users(run, it)).unwrap_or(run.fault)
}

/// Whether the user's code makes a new value at `node`.
pub fn is_arithmetic(run: &Dependences<'_>, node: Node) -> bool {
    !run.is_branch(node)
        && run.operands(node).any(|(_, link)| link == Link::Computed)
        && !is_conversion(run, node)
        && is_users(run, node)
}

/// Whether `node` only changes a value's width, or is part of putting bytes together.
fn is_conversion(run: &Dependences<'_>, node: Node) -> bool {
    use Mnemonic as M;
    let instruction = run.instruction(node);
    match instruction.mnemonic() {
        M::Cbw | M::Cdq | M::Cqo | M::Bswap | M::Or => true,
        M::Shl | M::Sal | M::Rol => immediate(&instruction).is_some_and(|bits| bits % 8 == 0),
        _ => false,
    }
}

/// The last branch that compared one of `values`, or a sum made of it on the same line, with a
/// limit. A branch that does so again and again belongs to a loop.
fn last_check(run: &Dependences<'_>, values: &BTreeSet<Node>, own: Option<Node>) -> Option<Node> {
    #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    enum Holds {
        Nothing,
        Sum,
        Value,
    }
    let first = *values.first()?;
    let mut holds = vec![Holds::Nothing; (run.fault - first) as usize + 1];
    for value in values {
        holds[(value - first) as usize] = Holds::Value;
    }
    let mut tests = BTreeMap::new();
    // An optimiser turns a check that only replaces the value into a conditional move.
    let clamps = values.iter().copied().filter(|&node| {
        let instruction = run.instruction(node);
        is_ordering(&instruction) && instruction.op_count() == 2
    });
    for node in first..run.fault {
        let passed = |(from, link): (Node, Link)| match holds[from.checked_sub(first)? as usize] {
            Holds::Value if link == Link::Copied => Some(Holds::Value),
            Holds::Value => Some(Holds::Sum),
            Holds::Sum if run.same_line(from, node) => Some(Holds::Sum),
            _ => None,
        };
        match run.operands(node).filter_map(passed).max() {
            None => {}
            Some(_) if run.is_branch(node) => {
                let key = (run.address(node), run.call(node));
                tests.entry(key).or_insert_with(Vec::new).push(node);
            }
            Some(_) if run.library_callee(node).is_some() => {}
            Some(held) => {
                let slot = &mut holds[(node - first) as usize];
                *slot = held.max(*slot);
            }
        }
    }
    let single = tests.into_values().filter(|nodes| nodes.len() == 1);
    let is_check = |&node: &Node| {
        Some(node) != own && is_ordering(&run.instruction(node)) && is_users(run, node)
    };
    single.flatten().chain(clamps).filter(is_check).max()
}
