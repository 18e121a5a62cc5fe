//! Recovers the source condition behind a conditional branch or a `setcc`, from the instruction
//! that set the flags.

use iced_x86::{ConditionCode, Mnemonic as M, OpKind};

use super::expression::{Expression, Syntax};
use super::objects::tested_bits;
use super::query::NameQuery;
use super::sum::Sum;
use super::types::Type;
use super::value_kind::{ValueKind, sign_extend, zero_extend};
use crate::program::instruction::{Operands, is_high_byte, width};

/// The two values whose difference set the flags.
struct FlagOperands {
    left: Sum,
    right: Sum,
    /// The size of the operands, in bytes.
    width: u8,
    /// The instruction that set the flags.
    at: usize,
}

impl NameQuery<'_> {
    /// Returns the condition under which the branch at `at` is taken, or the `setcc` there gives 1.
    pub fn condition(&self, at: usize) -> Option<Expression> {
        let setter = self.function.flow.flags_writer(at)?;
        let code = self.instruction(at).condition_code();
        let mnemonic = self.instruction(setter).mnemonic();
        if mnemonic == M::Bt {
            return self.bit_test(setter, code);
        }
        let subtracts = matches!(mnemonic, M::Cmp | M::Sub);
        let is_logical = matches!(mnemonic, M::Test | M::And | M::Or | M::Xor);
        // The order matters: each `_ if` arm rejects the codes below it, which are no comparison
        // after such a `setter`. `signed` is `None` for an equality.
        let (operator, signed) = match code {
            ConditionCode::e => ("==", None),
            ConditionCode::ne => ("!=", None),
            _ if is_high_byte(self.instruction(setter).op0_register()) => return None,
            ConditionCode::s => ("<", Some(true)),
            ConditionCode::ns => (">=", Some(true)),
            _ if !subtracts && !is_logical => return None,
            ConditionCode::l => ("<", Some(true)),
            ConditionCode::le => ("<=", Some(true)),
            ConditionCode::g => (">", Some(true)),
            ConditionCode::ge => (">=", Some(true)),
            _ if !subtracts => return None,
            ConditionCode::b => ("<", Some(false)),
            ConditionCode::be => ("<=", Some(false)),
            ConditionCode::a => (">", Some(false)),
            ConditionCode::ae => (">=", Some(false)),
            _ => return None,
        };
        let mut comparison = self.comparison(setter)?;
        if matches!(code, ConditionCode::s | ConditionCode::ns) {
            let right = std::mem::take(&mut comparison.right);
            comparison.left = comparison.left.plus(right.times(-1)?)?;
        }
        match signed {
            None => self.equality(comparison, operator),
            Some(false) if let Some(range) = self.range(&comparison, operator) => Some(range),
            Some(signed) => self.order(&comparison, operator, signed),
        }
    }

    /// Describes the instruction at `at` as a comparison. Arithmetic compares its result with 0.
    fn comparison(&self, at: usize) -> Option<FlagOperands> {
        let instruction = self.instruction(at);
        let operand = |n| self.operand(n, at);
        let (left, right) = match instruction.mnemonic() {
            M::Cmp | M::Sub => (operand(0)?, operand(1)?),
            M::And if is_high_byte(instruction.op0_register()) => (self.masked(at)?, 0.into()),
            M::Test if instruction.has_one_register_twice() => (operand(0)?, 0.into()),
            M::Test => (self.masked(at)?, 0.into()),
            M::Shl | M::Shr | M::Sar if instruction.op1_kind() == OpKind::Register => return None,
            M::Shl | M::Shr | M::Sar | M::And | M::Or | M::Xor => (self.result(at)?, 0.into()),
            M::Add | M::Inc | M::Dec | M::Neg => (self.result(at)?, 0.into()),
            _ => return None,
        };
        Some(FlagOperands {
            left,
            right,
            width: match is_high_byte(instruction.op0_register()) {
                true => 4,
                false => width(&instruction),
            },
            at,
        })
    }

    /// Returns the bitwise and of both operands. `test ah, 4` is read as `eax & 0x400`.
    fn masked(&self, at: usize) -> Option<Sum> {
        let instruction = self.instruction(at);
        let register = instruction.op0_register();
        if !is_high_byte(register) {
            return self.binary(self.operand(0, at)?, "&", self.operand(1, at)?, at);
        }
        let mask = Expression::number((instruction.try_immediate(1).ok()? as i64 & 0xff) << 8);
        let whole = self.expression(&self.register(register.full_register32(), at)?, 4, at)?;
        Some(whole.binary("&", mask, Type::integer(4, false)).into())
    }

    /// Returns the condition `code` after the `bt` at `at`, as `(word & mask) != 0` or `== 0`.
    fn bit_test(&self, at: usize, code: ConditionCode) -> Option<Expression> {
        let width = width(&self.instruction(at));
        let side = |n| self.expression(&self.operand(n, at)?, width, at);
        let (word, bit) = (side(0)?, side(1)?);
        // A constant word is the compiler's table for a `switch`.
        word.constant().is_none().then_some(())?;
        let ty = Type::integer(width, false);
        let mask = match bit.constant() {
            Some(bit) => Expression::number(1 << (bit & 63)),
            None => Expression::number(1).binary("<<", bit, ty.clone()),
        };
        let operator = match code {
            ConditionCode::b => "!=",
            ConditionCode::ae => "==",
            _ => return None,
        };
        let tested = word.binary("&", mask, ty);
        Some(tested.compare(operator, Expression::number(0)))
    }

    /// Returns both sides, with a constant given the type of the other side.
    fn operands(&self, comparison: &FlagOperands) -> Option<(Expression, Expression)> {
        let side = |sum| self.expression(sum, comparison.width, comparison.at);
        let (left, right) = (side(&comparison.left)?, side(&comparison.right)?);
        Some(match (left.constant(), right.constant()) {
            (Some(_), Some(_)) => return None,
            (Some(value), _) => (constant_like(value, &right, comparison.width), right),
            (_, Some(value)) => (left.clone(), constant_like(value, &left, comparison.width)),
            _ => (left, right),
        })
    }

    /// Builds a test with `==` or `!=`, and simplifies those of booleans, bit-fields and masks.
    fn equality(&self, mut comparison: FlagOperands, operator: &'static str) -> Option<Expression> {
        if comparison.left.as_constant().is_some() {
            std::mem::swap(&mut comparison.left, &mut comparison.right);
        }
        if let Some(constant) = comparison.right.as_constant()
            && let Some(term) = comparison.left.only_term().cloned()
            && term.pointee().is_none()
        {
            let constant = constant.wrapping_sub(comparison.left.constant);
            let is_bits = matches!(*term.syntax, Syntax::Bits(..));
            let term = match &*term.syntax {
                Syntax::Bits(object, range) if constant == 0 => {
                    tested_bits(self.info, object, *range)?
                }
                _ => term,
            };
            if term.ty == Type::BOOLEAN && matches!(constant, 0 | 1) {
                let holds = (constant == 1) == (operator == "==");
                return Some(if holds { term } else { term.negated() });
            }
            // If the mask fits the test's width, no cast is needed to show that the test is narrow.
            if let (Syntax::Binary(_, "&", mask), 0) = (&*term.syntax, constant)
                && let Some(mask) = mask.constant()
                && (is_bits || zero_extend(mask as u64, comparison.width) == mask as u64)
            {
                return Some(term.compare(operator, Expression::number(0)));
            }
            (comparison.left, comparison.right) = (term.into(), constant.into());
        }
        let (left, right) = self.operands(&comparison)?;
        Some(left.compare(operator, right))
    }

    /// Recovers `low <= x && x <= high` from the compiler's unsigned `x - low <= high - low`.
    fn range(&self, comparison: &FlagOperands, operator: &str) -> Option<Expression> {
        let FlagOperands { left, width, .. } = comparison;
        let start = sign_extend(left.constant.wrapping_neg() as u64, *width);
        let limit = sign_extend(comparison.right.as_constant()? as u64, *width);
        let value = self.expression(&left.only_term()?.clone().into(), *width, comparison.at)?;
        let last_below = start
            .checked_add(limit)?
            .checked_sub(matches!(operator, "<" | ">=").into())?;
        // clang instead subtracts `high + 1`, and compares with a negative limit.
        let (low, high) = match limit < 0 {
            true => (last_below.checked_add(1)?, start.checked_sub(1)?),
            false => (start, last_below),
        };
        if start <= 0
            || low < 0
            || low > high
            || high >= 1 << (8 * u32::from(*width) - 1).min(62)
            || value.pointee().is_some()
        {
            return None;
        }
        let bound = |operator, bound| {
            let bound = constant_like(bound, &value, *width);
            value.clone().compare(operator, bound)
        };
        let inside = bound(">=", low).binary("&&", bound("<=", high), Type::BOOLEAN);
        Some(match matches!(operator, "<" | "<=") == (limit >= 0) {
            true => inside,
            false => inside.negated(),
        })
    }

    /// Builds a test with `<`, `<=`, `>` or `>=`. A constant goes on the right, and a side is cast
    /// if the machine compares it with another signedness than its type has.
    fn order(
        &self,
        comparison: &FlagOperands,
        mut operator: &'static str,
        signed: bool,
    ) -> Option<Expression> {
        let width = comparison.width;
        let side = |sum| self.expression(sum, width, comparison.at);
        let (mut left, mut right) = (side(&comparison.left)?, side(&comparison.right)?);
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
            let fills = side.constant().is_none() && side.ty.size() >= Some(width.into());
            side.ty.kind().is_signed().filter(|_| fills)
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
        Some(left.compare(operator, right))
    }
}

/// Returns a constant of `width` bytes that is formatted like the values of `other`.
fn constant_like(value: i64, other: &Expression, width: u8) -> Expression {
    let kind = match other.ty.kind() {
        ValueKind::Signed { .. } => ValueKind::Signed { bytes: width },
        // A `char` that is compared with 200 as an int is not compared with -56.
        ValueKind::Character { .. } if width > 1 => ValueKind::Character { signed: false },
        kind => kind,
    };
    Expression::new(Syntax::Constant(value), Type::Integer { size: width, kind })
}
