//! Typed C expressions: how they are built and simplified, and how they are printed.

use std::rc::Rc;

use super::data_flow::Symbolic;
use super::types::Type;
use super::value_kind::{ValueKind, zero_extend};

/// The longest text that is shown. A longer one explains less than the source line does.
const MAX_LENGTH: usize = 64;
/// The precedences of C's postfix and prefix operators. A higher one binds more tightly.
const POSTFIX: u8 = 12;
const PREFIX: u8 = 11;

/// A C expression with its type. Cloning one shares its syntax tree.
#[derive(Clone, Debug, PartialEq)]
pub struct Expression {
    pub syntax: Rc<Syntax>,
    pub ty: Type,
}

/// The outermost construct of an expression.
#[derive(Debug, PartialEq)]
pub enum Syntax {
    Constant(i64),
    Name(String),
    Member(Expression, String),
    Index(Expression, Expression),
    /// A call of this function. Its arguments are not tracked.
    Call(Expression),
    /// A unary operator or a cast.
    Prefix(&'static str, Expression),
    Binary(Expression, &'static str, Expression),
    /// Some bits of an object, which later masks and shifts may narrow to a bit-field or a flag.
    /// They cannot be printed.
    Bits(Expression, BitRange),
    /// A value without a name. It cannot be printed, except as the index in `array[...]`.
    Unknown(Symbolic),
}

/// The `count` bits of an object from bit `first` on, shifted left by `shift`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BitRange {
    pub first: i64,
    pub count: i64,
    pub shift: i64,
}

impl Expression {
    pub fn new(syntax: Syntax, ty: Type) -> Self {
        let syntax = syntax.into();
        Self { syntax, ty }
    }

    pub fn name(name: &str, ty: Type) -> Self {
        Self::new(Syntax::Name(name.into()), ty)
    }

    pub fn number(value: i64) -> Self {
        Self::new(Syntax::Constant(value), Type::integer(8, true))
    }

    pub fn constant(&self) -> Option<i64> {
        match *self.syntax {
            Syntax::Constant(value) => Some(value),
            _ => None,
        }
    }

    pub fn with_type(&self, ty: Type) -> Self {
        let syntax = self.syntax.clone();
        Self { syntax, ty }
    }

    pub fn binary(self, operator: &'static str, right: Self, ty: Type) -> Self {
        Self::new(Syntax::Binary(self, operator, right), ty)
    }

    pub fn compare(self, operator: &'static str, right: Self) -> Self {
        self.binary(operator, right, Type::BOOLEAN)
    }

    pub fn pointee(&self) -> Option<&Type> {
        match &self.ty {
            Type::Pointer(pointee) => Some(pointee),
            _ => None,
        }
    }

    /// Builds `*self`, simplifying `*&x` to `x`.
    pub fn dereference(&self) -> Option<Self> {
        let pointee = self.pointee()?.clone();
        Some(match &*self.syntax {
            Syntax::Prefix("&", object) => object.with_type(pointee),
            _ => Self::new(Syntax::Prefix("*", self.clone()), pointee),
        })
    }

    /// Builds `&self`, simplifying `&*p` to `p`. An array decays to a pointer to its first element.
    pub fn address(self) -> Self {
        let pointer = Type::Pointer(self.ty.clone().into());
        match (&*self.syntax, &self.ty) {
            (Syntax::Prefix("*", inner), _) => inner.with_type(pointer),
            (_, Type::Array(element, _)) => self.with_type(Type::Pointer(element.clone())),
            _ => Self::new(Syntax::Prefix("&", self), pointer),
        }
    }

    /// Returns the value that the machine holds for the expression: for a reference, an address.
    pub fn machine_value(self) -> Self {
        match &self.ty {
            Type::Reference(pointee) => self.with_type(Type::clone(pointee)).address(),
            _ => self,
        }
    }

    /// Casts the expression to an integer of `size` bytes, dropping a cast that becomes redundant.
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
        Self::new(Syntax::Prefix(cast, inner), Type::integer(size, signed))
    }

    /// Removes an outer cast if it leaves the low `size` bytes as they are.
    pub fn uncast(&self, size: u8) -> &Self {
        match &*self.syntax {
            Syntax::Prefix(cast, inner)
                if cast.starts_with('(') && self.ty.size() >= Some(size.into()) =>
            {
                inner
            }
            _ => self,
        }
    }

    /// Returns the opposite condition, with the negation pushed into comparisons, `&&` and `||`.
    pub fn negated(&self) -> Self {
        let opposite = |operator: &str| {
            let pairs = [("==", "!="), ("<", ">="), (">", "<=")];
            let mut both_directions = pairs.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]);
            Some(both_directions.find(|&(from, _)| from == operator)?.1)
        };
        let syntax = match &*self.syntax {
            Syntax::Prefix("!", inner) => return inner.clone(),
            Syntax::Binary(left, "&&", right) => {
                Syntax::Binary(left.negated(), "||", right.negated())
            }
            Syntax::Binary(left, "||", right) => {
                Syntax::Binary(left.negated(), "&&", right.negated())
            }
            Syntax::Binary(left, operator, right) if let Some(opposite) = opposite(operator) => {
                Syntax::Binary(left.clone(), opposite, right.clone())
            }
            _ => Syntax::Prefix("!", self.clone()),
        };
        Self::new(syntax, Type::BOOLEAN)
    }

    /// Prints the expression. Returns `None` if a part has no name, or the text is too long.
    pub fn text(&self) -> Option<String> {
        self.print(0).filter(|text| text.len() <= MAX_LENGTH)
    }

    /// Prints the expression, in parentheses if its precedence is below `context`.
    fn print(&self, context: u8) -> Option<String> {
        let (text, precedence) = match &*self.syntax {
            Syntax::Constant(value) => {
                let size = self.ty.size().unwrap_or(8) as u8;
                (self.ty.kind().show(*value as u64, size), POSTFIX)
            }
            Syntax::Name(name) => (name.clone(), POSTFIX),
            Syntax::Member(object, name) => match &*object.syntax {
                Syntax::Prefix("*", pointer) => {
                    (format!("{}->{name}", pointer.print(POSTFIX)?), POSTFIX)
                }
                _ => (format!("{}.{name}", object.print(POSTFIX)?), POSTFIX),
            },
            Syntax::Index(array, index) => {
                let index = index.print(0).filter(|text| text.len() <= MAX_LENGTH / 2);
                let index = index.as_deref().unwrap_or("...");
                (format!("{}[{index}]", array.print(POSTFIX)?), POSTFIX)
            }
            Syntax::Call(function) => (format!("{}()", function.print(POSTFIX)?), POSTFIX),
            Syntax::Prefix(operator, inner) => {
                (format!("{operator}{}", inner.print(PREFIX)?), PREFIX)
            }
            Syntax::Binary(left, operator, right) => {
                let precedence = precedence(operator);
                let is_bitwise = matches!(*operator, "&" | "|" | "^");
                // Few readers know the precedence of these, so their operands get parentheses.
                let sides = match is_bitwise || matches!(*operator, "<<" | ">>") {
                    true => (PREFIX, PREFIX),
                    false => (precedence, precedence + 1),
                };
                let right = match right.constant() {
                    Some(mask) if is_bitwise => mask_text(mask, &self.ty),
                    _ => right.print(sides.1)?,
                };
                let left = left.print(sides.0)?;
                (format!("{left} {operator} {right}"), precedence)
            }
            Syntax::Bits(..) | Syntax::Unknown(_) => return None,
        };
        Some(match precedence < context {
            true => format!("({text})"),
            false => text,
        })
    }
}

fn precedence(operator: &str) -> u8 {
    match operator {
        "*" | "/" | "%" => 10,
        "+" | "-" => 9,
        "<" | "<=" | ">" | ">=" | "==" | "!=" => 6,
        "&&" | "||" => 1,
        _ => 3,
    }
}

/// Prints a bit mask as programmers write one, such as `7`, `0xff` or `~3`.
fn mask_text(mask: i64, ty: &Type) -> String {
    match mask {
        0..10 => mask.to_string(),
        -10..0 => format!("~{}", !mask),
        -0x10000..0 => format!("~{:#x}", !mask),
        _ => {
            let size = ty.size().unwrap_or(8) as u8;
            format!("{:#x}", zero_extend(mask as u64, size))
        }
    }
}

/// Returns the type of arithmetic on `operands` that the machine does in `width` bytes.
pub fn arithmetic_type<'a>(operands: impl IntoIterator<Item = &'a Expression>, width: u8) -> Type {
    let variable = (operands.into_iter()).filter(|operand| operand.constant().is_none());
    let rank = |operand: &Expression| {
        let size = operand.ty.size().unwrap_or(0);
        (size, operand.ty.kind() == ValueKind::Unsigned)
    };
    let (size, unsigned) = variable.map(rank).max().unwrap_or_default();
    // In a narrow register, nothing is promoted to int.
    let signed = width >= 4 && !(unsigned && size >= 4);
    Type::integer(width, signed)
}
