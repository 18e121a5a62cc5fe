//! What the flags say: the comparison behind a branch.

use iced_x86::{ConditionCode as Code, Mnemonic as M, OpKind};

use super::expression::{Expression, Node};
use super::kind::{ValueKind, sign_extend, zero_extend};
use super::objects::tested_bits;
use super::query::Query;
use super::sum::Sum;
use super::types::Type;
use super::values::width;
use crate::program::instruction::{Operands, is_high_byte};

/// The two values whose difference set the flags.
struct Comparison {
    left: Sum,
    right: Sum,
    width: u8,
    /// The instruction that set them.
    at: usize,
}

impl Query<'_> {
    /// When the branch at `at` is taken, or the `setcc` there gives 1.
    pub fn condition(&self, at: usize) -> Option<Expression> {
        let setter = self.function.flow.flags_writer(at)?;
        let code = self.instruction(at).condition_code();
        let mnemonic = self.instruction(setter).mnemonic();
        if mnemonic == M::Bt {
            return self.bit_test(setter, code);
        }
        let subtracts = matches!(mnemonic, M::Cmp | M::Sub);
        let is_logical = matches!(mnemonic, M::Test | M::And | M::Or | M::Xor);
        let (operator, signed) = match code {
            Code::e => ("==", None),
            Code::ne => ("!=", None),
            _ if is_high_byte(self.instruction(setter).op0_register()) => return None,
            Code::s => ("<", Some(true)),
            Code::ns => (">=", Some(true)),
            _ if !subtracts && !is_logical => return None,
            Code::l => ("<", Some(true)),
            Code::le => ("<=", Some(true)),
            Code::g => (">", Some(true)),
            Code::ge => (">=", Some(true)),
            _ if !subtracts => return None,
            Code::b => ("<", Some(false)),
            Code::be => ("<=", Some(false)),
            Code::a => (">", Some(false)),
            Code::ae => (">=", Some(false)),
            _ => return None,
        };
        let mut comparison = self.comparison(setter)?;
        if matches!(code, Code::s | Code::ns) {
            let right = std::mem::take(&mut comparison.right);
            comparison.left = comparison.left.plus(right.times(-1)?)?;
        }
        match signed {
            None => self.equality(comparison, operator),
            Some(false) if let Some(range) = self.range(&comparison, operator) => Some(range),
            Some(signed) => self.order(&comparison, operator, signed),
        }
    }

    fn comparison(&self, at: usize) -> Option<Comparison> {
        let instruction = self.instruction(at);
        let operand = |n| self.operand(n, at);
        let (left, right) = match instruction.mnemonic() {
            M::Cmp | M::Sub => (operand(0)?, operand(1)?),
            M::And if is_high_byte(instruction.op0_register()) => (self.masked(at)?, 0.into()),
            M::Test if instruction.has_one_register_twice() => (operand(0)?, 0.into()),
            M::Test => (self.masked(at)?, 0.into()),
            M::Add | M::Inc | M::Dec | M::Neg | M::And | M::Or | M::Xor => {
                (self.result(at)?, 0.into())
            }
            M::Shl | M::Shr | M::Sar if instruction.op1_kind() != OpKind::Register => {
                (self.result(at)?, 0.into())
            }
            _ => return None,
        };
        Some(Comparison {
            left,
            right,
            width: match is_high_byte(instruction.op0_register()) {
                true => 4,
                false => width(&instruction),
            },
            at,
        })
    }

    /// The `and` of both operands. In `test ah, 4` the mask belongs a byte further up.
    fn masked(&self, at: usize) -> Option<Sum> {
        let instruction = self.instruction(at);
        let register = instruction.op0_register();
        if !is_high_byte(register) {
            return self.binary(self.operand(0, at)?, "&", self.operand(1, at)?, at);
        }
        let mask = Expression::number((instruction.try_immediate(1).ok()? as i64 & 0xff) << 8);
        let whole = self.value(&self.register(register.full_register32(), at)?, 4, at)?;
        Some(whole.binary("&", mask, Type::integer(4, false)).into())
    }

    fn bit_test(&self, at: usize, code: Code) -> Option<Expression> {
        let width = width(&self.instruction(at));
        let side = |n| self.value(&self.operand(n, at)?, width, at);
        let (word, bit) = (side(0)?, side(1)?);
        // A constant word is the compiler's table for a `switch`.
        word.constant().is_none().then_some(())?;
        let of_type = Type::integer(width, false);
        let mask = match bit.constant() {
            Some(bit) => Expression::number(1 << (bit & 63)),
            None => Expression::number(1).binary("<<", bit, of_type.clone()),
        };
        let operator = match code {
            Code::b => "!=",
            Code::ae => "==",
            _ => return None,
        };
        let tested = word.binary("&", mask, of_type);
        Some(tested.binary(operator, Expression::number(0), Type::BOOLEAN))
    }

    /// Both sides, with a constant in the terms of the other side.
    fn operands(&self, comparison: &Comparison) -> Option<(Expression, Expression)> {
        let side = |sum| self.value(sum, comparison.width, comparison.at);
        let (left, right) = (side(&comparison.left)?, side(&comparison.right)?);
        Some(match (left.constant(), right.constant()) {
            (Some(_), Some(_)) => return None,
            (Some(value), _) => (constant_like(value, &right, comparison.width), right),
            (_, Some(value)) => (left.clone(), constant_like(value, &left, comparison.width)),
            _ => (left, right),
        })
    }

    fn equality(&self, mut comparison: Comparison, operator: &'static str) -> Option<Expression> {
        if comparison.left.as_constant().is_some() {
            std::mem::swap(&mut comparison.left, &mut comparison.right);
        }
        if let Some(constant) = comparison.right.as_constant()
            && let Some(term) = comparison.left.only_term().cloned()
            && term.target().is_none()
        {
            let constant = constant.wrapping_sub(comparison.left.constant);
            let is_bits = matches!(*term.node, Node::Bits(..));
            let term = match &*term.node {
                Node::Bits(object, window) if constant == 0 => {
                    tested_bits(self.info, object, *window)?
                }
                _ => term,
            };
            if term.of_type == Type::BOOLEAN && matches!(constant, 0 | 1) {
                let holds = (constant == 1) == (operator == "==");
                return Some(if holds { term } else { term.negated() });
            }
            // A mask leaves nothing for a narrow test to miss.
            if let (Node::Binary(_, "&", mask), 0) = (&*term.node, constant)
                && let Some(mask) = mask.constant()
                && (is_bits || zero_extend(mask as u64, comparison.width) == mask as u64)
            {
                return Some(term.binary(operator, Expression::number(0), Type::BOOLEAN));
            }
            (comparison.left, comparison.right) = (term.into(), constant.into());
        }
        let (left, right) = self.operands(&comparison)?;
        Some(left.binary(operator, right, Type::BOOLEAN))
    }

    /// Compilers test `low <= x && x <= high` as `x - low <= high - low`, without a sign.
    fn range(&self, comparison: &Comparison, operator: &str) -> Option<Expression> {
        let Comparison { left, width, .. } = comparison;
        let start = sign_extend(left.constant.wrapping_neg() as u64, *width);
        let limit = sign_extend(comparison.right.as_constant()? as u64, *width);
        let value = self.value(&left.only_term()?.clone().into(), *width, comparison.at)?;
        let last_below = start
            .checked_add(limit)?
            .checked_sub(matches!(operator, "<" | ">=").into())?;
        // clang prefers to move the range to just below zero.
        let (low, high) = match limit < 0 {
            true => (last_below.checked_add(1)?, start.checked_sub(1)?),
            false => (start, last_below),
        };
        if start <= 0
            || low < 0
            || low > high
            || high >= 1 << (8 * u32::from(*width) - 1).min(62)
            || value.target().is_some()
        {
            return None;
        }
        let bound = |operator, bound| {
            let bound = constant_like(bound, &value, *width);
            value.clone().binary(operator, bound, Type::BOOLEAN)
        };
        let inside = bound(">=", low).binary("&&", bound("<=", high), Type::BOOLEAN);
        Some(match matches!(operator, "<" | "<=") == (limit >= 0) {
            true => inside,
            false => inside.negated(),
        })
    }

    fn order(
        &self,
        comparison: &Comparison,
        operator: &'static str,
        signed: bool,
    ) -> Option<Expression> {
        let width = comparison.width;
        let side = |sum| self.value(sum, width, comparison.at);
        let (mut left, mut right) = (side(&comparison.left)?, side(&comparison.right)?);
        let mut operator = operator;
        if left.constant().is_some() {
            std::mem::swap(&mut left, &mut right);
            operator = match operator {
                "<" => ">",
                "<=" => ">=",
                ">" => "<",
                _ => "<=",
            };
        }
        let sign = |side: &Expression| {
            let fills = side.constant().is_none() && side.of_type.size() >= Some(width.into());
            side.of_type.kind().is_signed().filter(|_| fills)
        };
        // One unsigned side makes the comparison unsigned in C as well.
        let is_implied = !signed && width >= 4 && [&left, &right].map(sign).contains(&Some(false));
        let converted = |side: Expression| match sign(&side) == Some(!signed) && !is_implied {
            true => side.cast(width, signed),
            false => side,
        };
        let (left, mut right) = (converted(left), converted(right));
        if let Some(value) = right.constant() {
            left.constant().is_none().then_some(())?;
            right = constant_like(value, &left, width);
            if !signed && value < 0 {
                right = right.with_type(Type::integer(width, false));
            }
        }
        Some(left.binary(operator, right, Type::BOOLEAN))
    }
}

/// A constant of `width` bytes, to be shown like the values of `other`.
fn constant_like(value: i64, other: &Expression, width: u8) -> Expression {
    let kind = match other.of_type.kind() {
        ValueKind::Signed { .. } => ValueKind::Signed { bytes: width },
        // A `char` that is compared with 200 as an int is not compared with -56.
        ValueKind::Character { .. } if width > 1 => ValueKind::Character { signed: false },
        kind => kind,
    };
    Expression::new(Node::Constant(value), Type::Integer { size: width, kind })
}
