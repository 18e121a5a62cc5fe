//! Sums as the machine computes them, with pointers counted in bytes.

use super::expression::{Expression, Node, arithmetic_type};
use super::flow::{Position, Root};
use super::kind::sign_extend;

/// A larger factor is a compiler's way to divide.
const LARGEST_FACTOR: u64 = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sum {
    /// The frame or module in which it is an address.
    pub anchor: Option<Root>,
    /// Each with its factor.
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

impl From<Position> for Sum {
    fn from(position: Position) -> Self {
        Self {
            anchor: Some(position.root),
            ..position.offset.into()
        }
    }
}

impl Sum {
    pub fn as_constant(&self) -> Option<i64> {
        (self.anchor.is_none() && self.terms.is_empty()).then_some(self.constant)
    }

    /// The term to which only a constant is added.
    pub fn only_term(&self) -> Option<&Expression> {
        match &self.terms[..] {
            [(term, 1)] if self.anchor.is_none() => Some(term),
            _ => None,
        }
    }

    pub fn plus(mut self, other: Self) -> Option<Self> {
        if self.anchor.is_some() && other.anchor.is_some() {
            return None;
        }
        self.anchor = self.anchor.or(other.anchor);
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
        if by == 0 || self.anchor.is_some() && by != 1 {
            return None;
        }
        self.constant = self.constant.wrapping_mul(by);
        for (_, factor) in &mut self.terms {
            *factor = factor.checked_mul(by)?;
        }
        Some(self)
    }

    /// The pointer that it starts from, and what is added to that.
    pub fn split_pointer(&self) -> Option<(Expression, Self)> {
        let (pointers, terms): (Vec<_>, _) =
            (self.terms.iter().cloned()).partition(|(term, _)| term.target().is_some());
        match &pointers[..] {
            [(pointer, 1)] if self.anchor.is_none() => {
                let constant = self.constant;
                let anchor = None;
                let rest = Self {
                    anchor,
                    terms,
                    constant,
                };
                Some((pointer.clone(), rest))
            }
            _ => None,
        }
    }

    /// Parts it into a number of elements of `size` bytes, and a place within one.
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

    /// It as an integer of `width` bytes. Any pointers in it must be subtracted from each other,
    /// and point to elements of `stride` bytes.
    pub fn integer(&self, width: u8, stride: i64) -> Option<Expression> {
        let mut balance = 0;
        for (term, factor) in &self.terms {
            let fits = term
                .target()
                .is_none_or(|t| t.size().unwrap_or(1) == stride);
            if !fits || factor.unsigned_abs() > LARGEST_FACTOR {
                return None;
            }
            balance += term.target().map_or(0, |_| *factor);
        }
        if balance != 0 || self.anchor.is_some() {
            return None;
        }
        let constant = sign_extend(self.constant as u64, width);
        let of_type = arithmetic_type(self.terms.iter().map(|(term, _)| term), width);
        let scaled = |(term, factor): &(Expression, i64)| match factor.abs() {
            1 => (term.clone(), *factor < 0),
            by => {
                let product = (term.clone()).binary("*", Expression::number(by), of_type.clone());
                (product, *factor < 0)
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
            total = Expression::new(Node::Prefix("-", total), of_type.clone());
        }
        Some(parts.into_iter().fold(total, |total, (part, subtracted)| {
            total.binary(if subtracted { "-" } else { "+" }, part, of_type.clone())
        }))
    }
}
