//! Linear sums, the form in which the machine computes addresses and integers.
//!
//! The backward walk collects `base + factor * term + ... + constant`, with pointers counted in
//! bytes. The sum becomes a C expression only where it is used, since only there is it known
//! whether `p + 4 * i` means `p[i]`, `&p[i]` or a number.

use super::data_flow::{Base, Symbolic};
use super::expression::{Expression, Syntax, arithmetic_type};
use super::types::Type;
use super::value_kind::sign_extend;

/// A larger factor is a compiler's reciprocal for a division, which the source does not show.
const MAX_FACTOR: u64 = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sum {
    /// The stack frame or the module, if the sum is an address in one.
    pub base: Option<Base>,
    /// The named values, each with its factor.
    pub terms: Vec<(Expression, i64)>,
    pub constant: i64,
}

impl From<i64> for Sum {
    fn from(constant: i64) -> Self {
        Self {
            constant,
            ..Self::default()
        }
    }
}

impl From<Expression> for Sum {
    fn from(expression: Expression) -> Self {
        match expression.constant() {
            Some(constant) => constant.into(),
            None => Self {
                terms: vec![(expression, 1)],
                ..Self::default()
            },
        }
    }
}

impl From<Symbolic> for Sum {
    fn from(symbolic: Symbolic) -> Self {
        Self {
            base: Some(symbolic.base),
            ..symbolic.offset.into()
        }
    }
}

impl Sum {
    pub fn as_constant(&self) -> Option<i64> {
        (self.base.is_none() && self.terms.is_empty()).then_some(self.constant)
    }

    /// Returns the term, if the sum is just one term plus a constant.
    pub fn only_term(&self) -> Option<&Expression> {
        match &self.terms[..] {
            [(term, 1)] if self.base.is_none() => Some(term),
            _ => None,
        }
    }

    /// Adds two sums. Returns `None` if the source could not have written the result.
    pub fn plus(mut self, other: Self) -> Option<Self> {
        if self.base.is_some() && other.base.is_some() {
            return None;
        }
        self.base = self.base.or(other.base);
        self.constant = self.constant.wrapping_add(other.constant);
        for (term, factor) in other.terms {
            match self.terms.iter_mut().find(|(known, _)| *known == term) {
                Some((_, known)) => *known = known.checked_add(factor)?,
                None => self.terms.push((term, factor)),
            }
        }
        // Two calls of one function, or two reads of `*p++`, look alike but do not cancel.
        (self.terms.iter().all(|&(_, factor)| factor != 0)).then_some(self)
    }

    pub fn times(mut self, by: i64) -> Option<Self> {
        if by == 0 || self.base.is_some() && by != 1 {
            return None;
        }
        self.constant = self.constant.wrapping_mul(by);
        for (_, factor) in &mut self.terms {
            *factor = factor.checked_mul(by)?;
        }
        Some(self)
    }

    /// Splits the sum into its only pointer and the byte offset that is added to it.
    pub fn split_pointer(&self) -> Option<(Expression, Self)> {
        let (pointers, terms): (Vec<_>, _) =
            (self.terms.iter().cloned()).partition(|(term, _)| term.pointee().is_some());
        let ([(pointer, 1)], None) = (&pointers[..], self.base) else {
            return None;
        };
        let mut offset = Self::from(self.constant);
        offset.terms = terms;
        Some((pointer.clone(), offset))
    }

    /// Splits a byte offset into a number of elements of `size` bytes, and an offset within one.
    pub fn divide(&self, size: i64) -> (Self, Self) {
        let mut whole = Self::from(self.constant.div_euclid(size));
        let mut rest = Self::from(self.constant.rem_euclid(size));
        for (term, factor) in self.terms.iter().cloned() {
            match factor % size {
                0 => whole.terms.push((term, factor / size)),
                _ => rest.terms.push((term, factor)),
            }
        }
        (whole, rest)
    }

    /// Returns the sum as an integer expression of `width` bytes. Any pointers in it must be
    /// subtracted from each other, and point to elements of `stride` bytes.
    pub fn integer(&self, width: u8, stride: i64) -> Option<Expression> {
        let mut net_pointer_count = 0;
        for (term, factor) in &self.terms {
            let has_stride = |pointee: &Type| pointee.size().unwrap_or(1) == stride;
            let fits = term.pointee().is_none_or(has_stride);
            if !fits || factor.unsigned_abs() > MAX_FACTOR {
                return None;
            }
            net_pointer_count += term.pointee().map_or(0, |_| *factor);
        }
        if net_pointer_count != 0 || self.base.is_some() {
            return None;
        }
        let constant = sign_extend(self.constant as u64, width);
        let ty = arithmetic_type(self.terms.iter().map(|(term, _)| term), width);
        // Each part is a magnitude, and whether it is subtracted.
        let scaled = |(term, factor): &(Expression, i64)| {
            let times = |by| (term.clone()).binary("*", Expression::number(by), ty.clone());
            match factor.abs() {
                1 => (term.clone(), *factor < 0),
                by => (times(by), *factor < 0),
            }
        };
        let mut parts: Vec<(Expression, bool)> = self.terms.iter().map(scaled).collect();
        if parts.is_empty() {
            return Some(Expression::number(constant));
        }
        if constant != 0 {
            parts.push((Expression::number(constant.checked_abs()?), constant < 0));
        }
        let first = parts.iter().position(|&(_, subtracted)| !subtracted);
        let (mut total, negative) = parts.remove(first.unwrap_or(0));
        if negative {
            total = Expression::new(Syntax::Prefix("-", total), ty.clone());
        }
        Some(parts.into_iter().fold(total, |total, (part, subtracted)| {
            total.binary(if subtracted { "-" } else { "+" }, part, ty.clone())
        }))
    }
}
