//! Typed C expressions, and their text.

use std::rc::Rc;

use super::flow::Position;
use super::kind::{ValueKind, zero_extend};
use super::types::Type;

/// Longer text explains less than the source line does.
const LONGEST: usize = 64;
const POSTFIX: u8 = 12;
const PREFIX: u8 = 11;

#[derive(Clone, Debug, PartialEq)]
pub struct Expression {
    pub node: Rc<Node>,
    pub of_type: Type,
}

#[derive(Debug, PartialEq)]
pub enum Node {
    Constant(i64),
    Name(String),
    Member(Expression, String),
    Index(Expression, Expression),
    Call(Expression),
    /// An operator or a cast.
    Prefix(&'static str, Expression),
    Binary(Expression, &'static str, Expression),
    /// Some bits of an object, on their way to being a bit-field or a flag. It has no text.
    Bits(Expression, Window),
    /// A value without a name. It has no text, but an index may be left out for it.
    Unknown(Position),
}

/// `count` bits from `first` on, shifted left by `shift`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    pub first: i64,
    pub count: i64,
    pub shift: i64,
}

impl Expression {
    pub fn new(node: Node, of_type: Type) -> Self {
        let node = node.into();
        Self { node, of_type }
    }

    pub fn name(name: &str, of_type: Type) -> Self {
        Self::new(Node::Name(name.into()), of_type)
    }

    pub fn number(value: i64) -> Self {
        Self::new(Node::Constant(value), Type::integer(8, true))
    }

    pub fn constant(&self) -> Option<i64> {
        match *self.node {
            Node::Constant(value) => Some(value),
            _ => None,
        }
    }

    pub fn with_type(&self, of_type: Type) -> Self {
        let node = self.node.clone();
        Self { node, of_type }
    }

    pub fn binary(self, operator: &'static str, right: Self, of_type: Type) -> Self {
        Self::new(Node::Binary(self, operator, right), of_type)
    }

    /// What it points to, if it is a pointer.
    pub fn target(&self) -> Option<&Type> {
        match &self.of_type {
            Type::Pointer(target) => Some(target),
            _ => None,
        }
    }

    pub fn dereference(&self) -> Option<Self> {
        let target = self.target()?.clone();
        Some(match &*self.node {
            Node::Prefix("&", object) => object.with_type(target),
            _ => Self::new(Node::Prefix("*", self.clone()), target),
        })
    }

    pub fn address(self) -> Self {
        let pointer = Type::Pointer(self.of_type.clone().into());
        match (&*self.node, &self.of_type) {
            (Node::Prefix("*", inner), _) => inner.with_type(pointer),
            (_, Type::Array(element, _)) => self.with_type(Type::Pointer(element.clone())),
            _ => Self::new(Node::Prefix("&", self), pointer),
        }
    }

    /// What the machine holds for it: for a reference, that is an address.
    pub fn stored(self) -> Self {
        match &self.of_type {
            Type::Reference(target) => self.with_type(Type::clone(target)).address(),
            _ => self,
        }
    }

    pub fn cast(self, size: u8, signed: bool) -> Self {
        let cast = match (size, signed) {
            (1, true) => "(int8_t)",
            (1, false) => "(uint8_t)",
            (2, true) => "(short)",
            (2, false) => "(uint16_t)",
            (4, true) => "(int)",
            (4, false) => "(unsigned)",
            (_, true) => "(long)",
            (_, false) => "(size_t)",
        };
        let inner = self.uncast(size).clone();
        Self::new(Node::Prefix(cast, inner), Type::integer(size, signed))
    }

    /// Without a cast that leaves the low `size` bytes as they are.
    pub fn uncast(&self, size: u8) -> &Self {
        match &*self.node {
            Node::Prefix(cast, inner)
                if cast.starts_with('(') && self.of_type.size() >= Some(size.into()) =>
            {
                inner
            }
            _ => self,
        }
    }

    /// The opposite of a truth value.
    pub fn negated(&self) -> Self {
        const OPPOSITES: [(&str, &str); 3] = [("==", "!="), ("<", ">="), (">", "<=")];
        let opposite = |operator: &str| {
            let mut both_ways = OPPOSITES.iter().flat_map(|&(a, b)| [(a, b), (b, a)]);
            Some(both_ways.find(|&(a, _)| a == operator)?.1)
        };
        let node = match &*self.node {
            Node::Prefix("!", inner) => return inner.clone(),
            Node::Binary(left, "&&", right) => Node::Binary(left.negated(), "||", right.negated()),
            Node::Binary(left, "||", right) => Node::Binary(left.negated(), "&&", right.negated()),
            Node::Binary(left, operator, right) if let Some(opposite) = opposite(operator) => {
                Node::Binary(left.clone(), opposite, right.clone())
            }
            _ => Node::Prefix("!", self.clone()),
        };
        Self::new(node, Type::BOOLEAN)
    }

    /// `None` if a part has no name, or the whole is too long.
    pub fn text(&self) -> Option<String> {
        self.written(0).filter(|text| text.len() <= LONGEST)
    }

    /// In parentheses, if it binds less tightly than `context`.
    fn written(&self, context: u8) -> Option<String> {
        let (text, binding) = match &*self.node {
            Node::Constant(value) => {
                let size = self.of_type.size().unwrap_or(8) as u8;
                (self.of_type.kind().show(*value as u64, size), POSTFIX)
            }
            Node::Name(name) => (name.clone(), POSTFIX),
            Node::Member(object, name) => match &*object.node {
                Node::Prefix("*", pointer) => {
                    (format!("{}->{name}", pointer.written(POSTFIX)?), POSTFIX)
                }
                _ => (format!("{}.{name}", object.written(POSTFIX)?), POSTFIX),
            },
            Node::Index(array, index) => {
                let index = index.written(0).filter(|text| text.len() <= LONGEST / 2);
                let index = index.as_deref().unwrap_or("...");
                (format!("{}[{index}]", array.written(POSTFIX)?), POSTFIX)
            }
            Node::Call(function) => (format!("{}()", function.written(POSTFIX)?), POSTFIX),
            Node::Prefix(operator, inner) => {
                (format!("{operator}{}", inner.written(PREFIX)?), PREFIX)
            }
            Node::Binary(left, operator, right) => {
                let binding = binding(operator);
                let is_bitwise = matches!(*operator, "&" | "|" | "^");
                // Few readers know how these bind.
                let sides = match is_bitwise || matches!(*operator, "<<" | ">>") {
                    true => (PREFIX, PREFIX),
                    false => (binding, binding + 1),
                };
                let right = match right.constant() {
                    Some(mask) if is_bitwise => mask_text(mask, &self.of_type),
                    _ => right.written(sides.1)?,
                };
                let left = left.written(sides.0)?;
                (format!("{left} {operator} {right}"), binding)
            }
            Node::Bits(..) | Node::Unknown(_) => return None,
        };
        Some(match binding < context {
            true => format!("({text})"),
            false => text,
        })
    }
}

fn binding(operator: &str) -> u8 {
    match operator {
        "*" | "/" | "%" => 10,
        "+" | "-" => 9,
        "<" | "<=" | ">" | ">=" | "==" | "!=" => 6,
        "&&" | "||" => 1,
        _ => 3,
    }
}

fn mask_text(mask: i64, of_type: &Type) -> String {
    match mask {
        0..10 => mask.to_string(),
        -10..0 => format!("~{}", !mask),
        -0x10000..0 => format!("~{:#x}", !mask),
        _ => {
            let size = of_type.size().unwrap_or(8) as u8;
            format!("{:#x}", zero_extend(mask as u64, size))
        }
    }
}

/// The type of arithmetic on `operands` that the machine does in `width` bytes.
pub fn arithmetic_type<'a>(operands: impl IntoIterator<Item = &'a Expression>, width: u8) -> Type {
    let variable = operands.into_iter().filter(|o| o.constant().is_none());
    let rank = |operand: &Expression| {
        let size = operand.of_type.size().unwrap_or(0);
        (size, operand.of_type.kind() == ValueKind::Unsigned)
    };
    let (size, unsigned) = variable.map(rank).max().unwrap_or_default();
    // In a narrow register, nothing is promoted to int.
    Type::integer(
        width,
        !(unsigned && size >= width.min(4).into()) && width >= 4,
    )
}
