//! The values that instructions used, under the names that the source gives them.

use iced_x86::{OpKind, Register};

use super::Examiner;
use crate::program::{NamedValue, Operands, ValueKind, width};
use crate::trace::{InputValue, Node, Number};

/// A value at the moment at which `user` read it.
#[derive(Clone)]
pub struct Term {
    pub user: Node,
    /// The node that produced it. A constant has none, and nor has memory that nothing wrote.
    pub source: Option<Node>,
    pub number: Option<Number>,
    pub named: Option<NamedValue>,
    /// Whether `user` itself loads it from memory.
    pub is_in_memory: bool,
}

impl Term {
    pub fn name(&self) -> Option<&str> {
        self.named.as_ref().map(|named| &named.expression[..])
    }

    pub fn kind(&self) -> &ValueKind {
        self.named
            .as_ref()
            .map_or(&ValueKind::Unknown, |named| &named.kind)
    }

    /// Returns the value as the source would write it.
    pub fn value(&self) -> Option<String> {
        let number = self.number?;
        Some(match self.kind() {
            // A size reads best in decimal, however large, and a byte here is seldom a letter.
            ValueKind::Unsigned | ValueKind::Character { signed: false } => number.bits.to_string(),
            ValueKind::Character { signed: true } => number.signed().to_string(),
            ValueKind::Unknown if number.width == 4 => number.signed().to_string(),
            kind => kind.show(number.bits, number.width),
        })
    }

    pub fn is_constant(&self) -> bool {
        self.source.is_none() && !self.is_in_memory
    }
}

/// Returns ` (a is 1, b is 2)` for those of `terms` that have a name and a value.
pub fn list_values(terms: &[Term]) -> String {
    let show = |term: &Term| Some(format!("{} is {}", term.name()?, term.value()?));
    let mut shown = Vec::from_iter(terms.iter().filter_map(show));
    shown.dedup();
    match shown.is_empty() {
        true => String::new(),
        false => format!(" ({})", shown.join(", ")),
    }
}

/// Returns whether an expression is free of the names that a standard library keeps for itself.
pub fn is_users_name(expression: &str) -> bool {
    !expression.contains("__") && !expression.contains("_M_")
}

impl Examiner<'_> {
    /// Returns the user's name for the value that `node` loads, computes or stores.
    pub(super) fn name_of(&self, node: Node) -> Option<NamedValue> {
        self.history
            .name_of(node)
            .filter(|named| is_users_name(&named.expression))
    }

    /// Returns operand `index` of the instruction of `node`.
    pub(super) fn operand_term(&self, node: Node, index: u32) -> Term {
        let named = self
            .trace
            .program
            .name_operand(self.trace.address(node), index);
        Term {
            is_in_memory: self.trace.instruction(node).op_kind(index) == OpKind::Memory,
            ..self.term(node, self.history.input(node, index), named)
        }
    }

    /// Returns what `register` held when `node` ran.
    pub(super) fn register_term(&self, node: Node, register: Register) -> Term {
        let named = self
            .trace
            .program
            .name_register(self.trace.address(node), register);
        self.term(node, self.history.register_input(register, node), named)
    }

    /// Returns the result of `source`, which `user` reads.
    pub(super) fn result_term(&self, user: Node, source: Node) -> Term {
        let input = InputValue {
            number: self.history.result(source),
            source: Some(source),
        };
        self.term(user, input, None)
    }

    /// Returns the distinct operands that an arithmetic instruction or a comparison reads.
    pub(super) fn input_terms(&self, node: Node) -> Vec<Term> {
        use iced_x86::Mnemonic::{Div, Idiv, Imul, Lea, Mul};
        let instruction = self.trace.instruction(node);
        let operand = |index: u32| self.operand_term(node, index);
        let sized = |register: Register| match width(&instruction) {
            8 => register.full_register(),
            _ => register.full_register32(),
        };
        match (instruction.mnemonic(), instruction.op_count()) {
            (Lea, _) => {
                let mut registers = vec![instruction.memory_base(), instruction.memory_index()];
                registers.retain(|register| register.is_gpr());
                registers.dedup();
                Vec::from_iter(
                    registers
                        .into_iter()
                        .map(|register| self.register_term(node, sized(register))),
                )
            }
            (Div | Idiv | Mul | Imul, 1) => {
                vec![self.register_term(node, sized(Register::RAX)), operand(0)]
            }
            (Imul, 3) => vec![operand(1), operand(2)],
            _ if instruction.has_one_register_twice() => vec![operand(0)],
            (_, count) => Vec::from_iter((0..count.min(2)).map(operand)),
        }
    }

    fn term(&self, user: Node, input: InputValue, named: Option<NamedValue>) -> Term {
        // A value that has no name where it is used may have one where it was just loaded.
        let loaded = || {
            let is_beside = |&source: &Node| self.trace.same_line(source, user);
            self.name_of(input.source.filter(is_beside)?)
        };
        Term {
            user,
            source: input.source,
            number: input.number,
            named: named
                .filter(|named| is_users_name(&named.expression))
                .or_else(loaded),
            is_in_memory: false,
        }
    }
}
