//! The operands of an access outside its object: what took it there, and the object's size.

use std::collections::HashSet;

use iced_x86::{Mnemonic, Register};

use super::lineage::Birth;
use super::object::{Addition, Home, Object};
use super::target::Target;
use super::terms::Term;
use super::{Event, Examiner, Operand, Role};
use crate::base::text::count;
use crate::diagnosis::value_slice::{ValueSlice, is_load};
use crate::program::{Operands, ValueKind};
use crate::trace::Node;

impl Examiner<'_> {
    /// Follows what has taken an access to `offset` in an object of `size` bytes: a length, an index
    /// or a loop.
    pub(super) fn follow_offset(&mut self, target: &Target<'_>, offset: i64, size: u64) {
        let (path, end) = (&target.path, self.history.first_node_of(target.node));
        self.involve_lineage(&path.nodes, end);
        let length = (target.length.as_ref()).filter(|length| length.source.is_some());
        if let Some(length) = length {
            self.follow(Role::Length, length, end);
            self.tell_element_size(target, length);
        }
        let additions = path.main_additions(self.trace, offset >= 0, size);
        let Some((&last, first)) = additions.first().zip(additions.last()) else {
            return;
        };
        let total = (additions.iter()).fold(0, |sum: i64, added| sum.wrapping_add(added.bytes));
        if length.is_some() && total == 0 {
            return;
        }
        let moved = path.nodes.iter().take_while(|&&node| node >= first.node);
        let moved = Vec::from_iter(moved.copied());
        let is_single =
            additions.len() == 1 || last.bytes.unsigned_abs() > total.unsigned_abs() / 2;
        let test = match last.source.filter(|_| is_single) {
            Some(source) => {
                let index = self.index_term(last, source);
                let is_in_bytes = index
                    .number
                    .is_some_and(|index| index.signed() == last.bytes && last.bytes != 0);
                let has_elements = target.callee.is_none() && target.size > Some(1);
                let role = if is_in_bytes && has_elements {
                    Role::Offset
                } else {
                    Role::Index
                };
                self.follow_into(role, &index, &moved, end)
            }
            None => self.follow_steps(target, &additions, &moved, total),
        };
        let mut facts = self
            .operands
            .last()
            .into_iter()
            .flat_map(|index| &index.facts);
        if facts.any(|fact| fact.event == Event::Counted) {
            self.follow_bound(test, end);
        } else if self.is_driven_by_loop(last, end) {
            self.follow_bound(None, end);
        }
    }

    /// Says by what a function such as `fread` multiplies its `length`, if by more than 1.
    fn tell_element_size(&mut self, target: &Target<'_>, length: &Term) -> Option<()> {
        let callee = target
            .callee
            .filter(|callee| matches!(*callee, "fread" | "fwrite"))?;
        let factor = |register: Register| {
            Some(
                self.history
                    .register_input(register, target.node)
                    .number?
                    .bits,
            )
        };
        let size = factor(Register::RSI)?.min(factor(Register::RDX)?);
        (size > 1 && length.number.is_some()).then_some(())?;
        let text = format!("{callee} multiplies it by {size}.");
        let fact = self.fact(Some(Role::Length), Event::Computed, target.node, text);
        self.operands.last_mut()?.facts.insert(0, fact);
        Some(())
    }

    /// Returns whether an addition is a step of the loop around `access`, or made from its counter.
    fn is_driven_by_loop(&self, Addition { node, source, .. }: Addition, access: Node) -> bool {
        let (trace, Some(test)) = (self.trace, self.loop_test(access)) else {
            return false;
        };
        let Some(source) = source else {
            let mut branches = trace.controllers(node);
            return node < test
                && branches.any(|branch| trace.address(branch) == trace.address(test));
        };
        let slice = ValueSlice::new(trace, node, vec![source]);
        let is_near = |&earlier: &Node| earlier != node && slice.distance(earlier) <= 1;
        let near = Vec::from_iter(slice.nodes().filter(is_near));
        self.tests_of(&near, access).contains(&test)
    }

    /// Returns an index as the source has it, before it is widened and multiplied by a size.
    fn index_term(&self, addition: Addition, source: Node) -> Term {
        use Mnemonic::{Add, Cdqe, Imul, Lea, Mov, Movsxd, Shl};
        let trace = self.trace;
        let unscaled = |&node: &Node| {
            let (instruction, mut operands) = (trace.instruction(node), trace.operands(node));
            let is_scaling = match instruction.mnemonic() {
                Lea => instruction.memory_displacement64() == 0,
                Add => instruction.has_one_register_twice(),
                Cdqe | Shl | Imul | Mov | Movsxd => !is_load(&instruction),
                _ => false,
            };
            let only = operands
                .next()
                .filter(|_| operands.next().is_none() && is_scaling)?;
            trace.same_line(only, node).then_some(only)
        };
        let index = std::iter::successors(Some(source), unscaled)
            .last()
            .unwrap_or(source);
        Term {
            named: self.name_of(index),
            ..self.result_term(addition.node, index)
        }
    }

    /// Describes a pointer that constants or a loop have moved, and returns its last test.
    fn follow_steps(
        &mut self,
        target: &Target<'_>,
        additions: &[Addition],
        moved: &[Node],
        total: i64,
    ) -> Option<Node> {
        let (node, end) = (additions[0].node, self.history.first_node_of(target.node));
        let (at, bytes) = (self.at(node), count(total.unsigned_abs(), "byte"));
        let direction = if total < 0 { "back" } else { "on" };
        let bound = if target.path.is_cut_short {
            "at least "
        } else {
            ""
        };
        let (event, text) = match additions.len() {
            1 => (
                Event::Computed,
                format!("It is moved {direction} by a fixed {bytes}{at}."),
            ),
            times => (
                Event::Counted,
                format!(
                    "It is moved {direction} {bound}{times} times{at}, by {bound}{bytes} in all."
                ),
            ),
        };
        let mut facts = vec![self.fact(Some(Role::Index), event, node, text)];
        let test = self.last_test(Role::Index, moved, &[], end, &mut facts);
        self.operands.push(Operand {
            role: Role::Pointer,
            name: target.pointer.clone(),
            value: self.pointer_value(target),
            used_at: None,
            input_bytes: Vec::new(),
            facts,
        });
        test
    }

    /// Follows what ends the loop of a counted index: the other side of its `test`, if it has one.
    fn follow_bound(&mut self, test: Option<Node>, end: Node) -> Option<()> {
        let comparison = self.comparison(test.or_else(|| self.loop_test(end))?)?;
        if test.is_none() {
            let (condition, at) = (
                self.describe_comparison(&comparison)?,
                self.at(comparison.decision),
            );
            let text = format!("The loop goes on{at} after {condition}.");
            let fact = self.fact(Some(Role::Bound), Event::Tested, comparison.decision, text);
            self.operands.last_mut()?.facts.push(fact);
        }
        let is_no_counter = |term: &&Term| {
            let (mut seen, nodes) = (HashSet::new(), self.lineage(term).nodes.into_iter());
            let mut computations = nodes.filter(|&node| self.trace.computes(node));
            computations.all(|node| seen.insert(self.trace.address(node)))
        };
        // A character that a scan looks at is no bound.
        let is_number = |term: &&Term| {
            !term.is_constant()
                && !matches!(
                    term.kind(),
                    ValueKind::Pointer | ValueKind::Character { signed: true }
                )
        };
        let mut numbers = comparison.terms.iter().filter(is_number);
        // A loop that counts down has its bound at the start of the counter.
        let counter = numbers.clone().next().filter(|_| test.is_none());
        let bound = numbers.rfind(is_no_counter).or(counter)?;
        self.follow(Role::Bound, bound, comparison.setter);
        Some(())
    }

    /// Says where a block was allocated, and follows its size unless that is written there.
    pub(super) fn follow_size(&mut self, object: &Object) -> Option<()> {
        let (call, register) = match object.home {
            Home::Heap { allocated, .. } if allocated != 0 => {
                (allocated, self.size_argument(allocated, object.size))
            }
            Home::Pool { call, size, .. } => (call, Some(size)),
            _ => return None,
        };
        let (trace, site) = (self.trace, self.state_allocation(call));
        let mut size = self.register_term(call, register?);
        let nodes = self.lineage(&size).nodes;
        let mut given = nodes.iter().copied().filter(|&node| node < site);
        if site != call {
            // A wrapper's name for the size is the same for every block.
            let is_whole =
                |&node: &Node| self.history.result(node).map(|size| size.bits) == Some(object.size);
            let first = given.clone().next().filter(is_whole);
            size.named = first.and_then(|node| self.name_of(node));
        }
        let is_literal =
            |&birth: &Node| trace.same_line(birth, site) && self.birth(birth) == Birth::Constant;
        if !nodes.last().is_some_and(is_literal) || given.any(|node| !trace.same_line(node, site)) {
            self.follow(Role::Size, &size, call);
        }
        Some(())
    }

    /// Returns the register of the argument that decided on a block's size.
    fn size_argument(&self, call: Node, size: u64) -> Option<Register> {
        let value =
            |register: Register| Some(self.history.register_input(register, call).number?.bits);
        match self.trace.library_callee(call)? {
            "malloc" | "new" | "valloc" => Some(Register::RDI),
            "realloc" | "aligned_alloc" | "memalign" => Some(Register::RSI),
            "posix_memalign" => Some(Register::RDX),
            "calloc" => [Register::RSI, Register::RDI]
                .into_iter()
                .find(|&register| value(register) == Some(size)),
            _ => None,
        }
    }
}
