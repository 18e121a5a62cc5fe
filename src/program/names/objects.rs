//! Which member, element or bit-field lies at an offset in an object.

use super::dwarf::DebugInfo;
use super::expression::{Expression, Node, Window, arithmetic_type};
use super::kind::ValueKind;
use super::sum::Sum;
use super::types::{Member, Type, members};

/// Records nest less deeply than this, unless damaged DWARF has one contain itself.
const MOST_PARTS: u32 = 256;

/// A search for what an access of `size` bytes touches or, without a size, for the outermost
/// object that starts at an address.
pub struct Search<'a> {
    info: &'a DebugInfo,
    size: Option<i64>,
    parts_left: u32,
}

impl<'a> Search<'a> {
    pub fn new(info: &'a DebugInfo, size: Option<u8>) -> Self {
        Self {
            info,
            size: size.map(i64::from),
            parts_left: MOST_PARTS,
        }
    }

    /// What is `offset` bytes from where `pointer` points.
    pub fn behind(&mut self, pointer: &Expression, offset: &Sum) -> Option<Expression> {
        let object = pointer.dereference()?;
        let (index, rest) = offset.divide(object.of_type.size()?);
        if let Type::Record { .. } = object.of_type {
            if let Some(part) = self.within(object.clone(), offset) {
                return Some(part);
            }
            // Past the end of one record is more often the rest of a larger one than the next.
            if index.as_constant().is_some_and(|index| index >= 0) {
                return None;
            }
        }
        if index.as_constant() == Some(0) {
            return self.within(object, &rest);
        }
        let node = Node::Index(pointer.clone(), index.integer(8, 1)?);
        self.within(Expression::new(node, object.of_type), &rest)
    }

    /// What is `offset` bytes into `object`.
    pub fn within(&mut self, object: Expression, offset: &Sum) -> Option<Expression> {
        self.parts_left = self.parts_left.checked_sub(1)?;
        if self.size.is_none() && offset.as_constant() == Some(0) {
            return Some(object);
        }
        match &object.of_type {
            Type::Array(element, count) => {
                let (index, rest) = offset.divide(element.size()?);
                let count = count.filter(|&count| count > 1).unwrap_or(i64::MAX);
                // With a variable index, the far end may be `next[i - 1]` of the next array.
                let end = match index.terms.is_empty() {
                    true => count,
                    false => count / 2,
                };
                let element = Type::clone(element);
                let node = Node::Index(object, index.integer(8, 1)?);
                (0..end).contains(&index.constant).then_some(())?;
                self.within(Expression::new(node, element), &rest)
            }
            Type::Record { .. } => self.in_record(object, offset),
            scalar => {
                let (offset, size, whole) = (offset.as_constant()?, self.size?, scalar.size()?);
                match scalar {
                    _ if offset == 0 && size == whole => Some(object),
                    Type::Integer { .. } if (0..=whole - size).contains(&offset) => {
                        bits(self.info, &object, Window::of_bytes(offset, size))
                    }
                    _ => None,
                }
            }
        }
    }

    fn in_record(&mut self, object: Expression, offset: &Sum) -> Option<Expression> {
        let Type::Record {
            die,
            size,
            is_union,
        } = object.of_type
        else {
            return None;
        };
        let members = members(self.info, die);
        let mut found = Vec::new();
        for (n, member) in members.iter().enumerate().filter(|(_, m)| m.bits.is_none()) {
            let inner = offset.clone().plus((-member.first_bit / 8).into())?;
            let is_open = n + 1 == members.len()
                && matches!(member.of_type, Type::Array(_, None | Some(..=1)));
            let end = match is_open {
                true => i64::MAX,
                false => member.of_type.size().unwrap_or(0),
            };
            if (0..end).contains(&inner.constant) {
                found.extend(self.within(select(&object, member), &inner));
            }
        }
        if is_union {
            found.retain(|part| !matches!(*part.node, Node::Bits(..)));
        }
        if found.len() == 1 {
            return found.pop();
        }
        let (offset, wanted) = (offset.as_constant()?, self.size?);
        if is_union {
            // Nothing tells which member is meant, but the value is that of the whole.
            let is_named = !matches!(*object.node, Node::Prefix(..));
            return (offset == 0 && wanted == size && is_named && !found.is_empty())
                .then(|| object.with_type(Type::Unknown));
        }
        let has_fields = members.iter().any(|member| member.bits.is_some());
        (has_fields && (0..size).contains(&offset))
            .then(|| bits(self.info, &object, Window::of_bytes(offset, wanted)))?
    }
}

fn select(object: &Expression, member: &Member) -> Expression {
    let of_type = member.of_type.clone();
    match &member.name {
        Some(name) => Expression::new(Node::Member(object.clone(), name.clone()), of_type),
        None => object.with_type(of_type),
    }
}

impl Window {
    fn of_bytes(offset: i64, size: i64) -> Self {
        Self {
            first: 8 * offset,
            count: 8 * size,
            shift: 0,
        }
    }

    /// Keeps what is from bit `low` up to bit `high` of the value.
    fn keep(self, low: i64, high: i64) -> Self {
        let (low, high) = (low.max(self.shift), high.min(self.shift + self.count));
        Self {
            first: self.first + low - self.shift,
            count: high - low,
            shift: low,
        }
    }

    /// `None` unless the mask's bits are next to each other.
    pub fn masked(self, mask: u64) -> Option<Self> {
        let (low, high) = (mask.trailing_zeros(), 64 - mask.leading_zeros());
        (low + mask.count_ones() == high).then(|| self.keep(low.into(), high.into()))
    }

    /// To the left in a register of `width` bytes or, if `by` is negative, to the right.
    pub fn shifted(self, by: i64, width: u8) -> Self {
        let shift = self.shift + by;
        Self { shift, ..self }.keep(0, 8 * i64::from(width))
    }
}

/// Some bits of an object: a bit-field if they are exactly one.
pub fn bits(info: &DebugInfo, object: &Expression, window: Window) -> Option<Expression> {
    if let (Type::Record { die, .. }, 0) = (&object.of_type, window.shift) {
        let is_it = |m: &Member| m.first_bit == window.first && m.bits == Some(window.count);
        if let Some(field) = members(info, *die).into_iter().find(is_it) {
            field.name.as_ref()?;
            let mut field = select(object, &field);
            // The machine handles it in as few bytes as hold it, whatever its declared type.
            if let Type::Integer { size, kind } = &mut field.of_type {
                *size = (window.count as u8).div_ceil(8).next_power_of_two();
                if let ValueKind::Signed { bytes } = kind {
                    *bytes = *size;
                }
            }
            return Some(field);
        }
    }
    (window.count > 0).then(|| Expression::new(Node::Bits(object.clone(), window), Type::Unknown))
}

/// An expression that is zero exactly when these bits of the object are.
pub fn tested_bits(info: &DebugInfo, object: &Expression, window: Window) -> Option<Expression> {
    match object.of_type {
        Type::Integer { size, .. } if window.first + window.count <= 64 => {
            let mask = u64::MAX >> (64 - window.count) << window.first;
            let of_type = arithmetic_type([object], size.max(4));
            Some((object.clone()).binary("&", Expression::number(mask as i64), of_type))
        }
        _ => bits(info, object, Window { shift: 0, ..window }),
    }
}

/// The largest member or base class at the very start of a record.
pub fn first_member(info: &DebugInfo, object: &Expression) -> Option<Expression> {
    let Type::Record { die, .. } = object.of_type else {
        return None;
    };
    let first = members(info, die).into_iter().filter(|m| m.first_bit == 0);
    Some(select(object, &first.max_by_key(|m| m.of_type.size())?))
}
