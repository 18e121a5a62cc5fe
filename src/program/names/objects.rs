//! Finds the member, element or bit-field that lies at a byte offset in an object, and so turns
//! `p + 8` into `p->next`.

use super::dwarf::{DebugInfo, DieRef};
use super::expression::{BitRange, Expression, Syntax, arithmetic_type};
use super::sum::Sum;
use super::types::{Member, Type, members};
use super::value_kind::ValueKind;

/// The limit on one search's steps. Only damaged DWARF, in which a record contains itself, hits it.
const MAX_STEPS: u32 = 256;

/// A search for what an access of `size` bytes touches or, without a size, for the outermost
/// object that starts at an address.
pub struct MemberSearch<'a> {
    info: &'a DebugInfo,
    size: Option<i64>,
    steps_left: u32,
}

impl<'a> MemberSearch<'a> {
    pub fn new(info: &'a DebugInfo, size: Option<u8>) -> Self {
        Self {
            info,
            size: size.map(i64::from),
            steps_left: MAX_STEPS,
        }
    }

    /// Returns the object `offset` bytes from where `pointer` points, such as `p->x` or `p[i].x`.
    pub fn through_pointer(&mut self, pointer: &Expression, offset: &Sum) -> Option<Expression> {
        let object = pointer.dereference()?;
        let (index, rest) = offset.divide(object.ty.size()?);
        if let Type::Record { .. } = object.ty {
            if let Some(part) = self.at_offset(object.clone(), offset) {
                return Some(part);
            }
            // An offset past the record's end is more often in a larger record that embeds this one
            // first than in the next element of an array, so it gets no name.
            if index.as_constant().is_some_and(|index| index >= 0) {
                return None;
            }
        }
        if index.as_constant() == Some(0) {
            return self.at_offset(object, &rest);
        }
        let node = Syntax::Index(pointer.clone(), index.integer(8, 1)?);
        self.at_offset(Expression::new(node, object.ty), &rest)
    }

    /// Returns the part of `object` that is `offset` bytes into it.
    pub fn at_offset(&mut self, object: Expression, offset: &Sum) -> Option<Expression> {
        self.steps_left = self.steps_left.checked_sub(1)?;
        if self.size.is_none() && offset.as_constant() == Some(0) {
            return Some(object);
        }
        match &object.ty {
            Type::Array(element, count) => {
                let (index, rest) = offset.divide(element.size()?);
                let count = count.filter(|&count| count > 1).unwrap_or(i64::MAX);
                // With a variable index, an offset in the far half may really be `next[i - 1]`, in
                // the array that follows this one.
                let end = match index.terms.is_empty() {
                    true => count,
                    false => count / 2,
                };
                let element = Type::clone(element);
                let node = Syntax::Index(object, index.integer(8, 1)?);
                (0..end).contains(&index.constant).then_some(())?;
                self.at_offset(Expression::new(node, element), &rest)
            }
            Type::Record { die, is_union, .. } => self.in_record(&object, *die, *is_union, offset),
            scalar => {
                let (offset, size, whole) = (offset.as_constant()?, self.size?, scalar.size()?);
                match scalar {
                    _ if offset == 0 && size == whole => Some(object),
                    Type::Integer { .. } if (0..=whole - size).contains(&offset) => {
                        bits(self.info, &object, BitRange::from_bytes(offset, size))
                    }
                    _ => None,
                }
            }
        }
    }

    /// Returns the part of a structure or union that is `offset` bytes into it.
    fn in_record(
        &mut self,
        object: &Expression,
        die: DieRef,
        is_union: bool,
        offset: &Sum,
    ) -> Option<Expression> {
        let members = members(self.info, die);
        let mut found = Vec::new();
        let indexed = members.iter().enumerate();
        for (n, member) in indexed.filter(|(_, member)| member.bits.is_none()) {
            let inner = offset.clone().plus((-member.first_bit / 8).into())?;
            let is_flexible_array =
                n + 1 == members.len() && matches!(member.ty, Type::Array(_, None | Some(..=1)));
            let end = match is_flexible_array {
                true => i64::MAX,
                false => member.ty.size().unwrap_or(0),
            };
            if (0..end).contains(&inner.constant) {
                found.extend(self.at_offset(select(object, member), &inner));
            }
        }
        if is_union {
            found.retain(|part| !matches!(*part.syntax, Syntax::Bits(..)));
        }
        if found.len() == 1 {
            return found.pop();
        }
        let (offset, wanted, size) = (offset.as_constant()?, self.size?, object.ty.size()?);
        if is_union {
            // Any of the members could be meant, so the union as a whole is named.
            let is_named = !matches!(*object.syntax, Syntax::Prefix(..));
            return (offset == 0 && wanted == size && is_named && !found.is_empty())
                .then(|| object.with_type(Type::Unknown));
        }
        let has_bit_fields = members.iter().any(|member| member.bits.is_some());
        (has_bit_fields && (0..size).contains(&offset))
            .then(|| bits(self.info, object, BitRange::from_bytes(offset, wanted)))?
    }
}

/// Builds `object.member`. A base class or an anonymous member only changes the type.
fn select(object: &Expression, member: &Member) -> Expression {
    let ty = member.ty.clone();
    match &member.name {
        Some(name) => Expression::new(Syntax::Member(object.clone(), name.clone()), ty),
        None => object.with_type(ty),
    }
}

impl BitRange {
    fn from_bytes(offset: i64, size: i64) -> Self {
        Self {
            first: 8 * offset,
            count: 8 * size,
            shift: 0,
        }
    }

    /// Keeps the bits that now stand at positions `low..high` of the value.
    fn keep(self, low: i64, high: i64) -> Self {
        let (low, high) = (low.max(self.shift), high.min(self.shift + self.count));
        Self {
            first: self.first + low - self.shift,
            count: high - low,
            shift: low,
        }
    }

    /// Applies a bitwise and. Returns `None` unless the mask's bits are contiguous.
    pub fn masked(self, mask: u64) -> Option<Self> {
        let (low, high) = (mask.trailing_zeros(), 64 - mask.leading_zeros());
        (low + mask.count_ones() == high).then(|| self.keep(low.into(), high.into()))
    }

    /// Shifts left in a register of `width` bytes, or right if `by` is negative.
    pub fn shifted(self, by: i64, width: u8) -> Self {
        let shift = self.shift + by;
        Self { shift, ..self }.keep(0, 8 * i64::from(width))
    }
}

/// Returns the bit-field that consists of exactly these bits of the object, or else the bare bits.
pub fn bits(info: &DebugInfo, object: &Expression, range: BitRange) -> Option<Expression> {
    if let (Type::Record { die, .. }, 0) = (&object.ty, range.shift) {
        let matches =
            |field: &Member| (field.first_bit, field.bits) == (range.first, Some(range.count));
        if let Some(field) = members(info, *die).into_iter().find(matches) {
            field.name.as_ref()?;
            let mut field = select(object, &field);
            // The machine handles a bit-field in as few bytes as hold it, whatever its type.
            if let Type::Integer { size, kind } = &mut field.ty {
                *size = (range.count as u8).div_ceil(8).next_power_of_two();
                if let ValueKind::Signed { bytes } = kind {
                    *bytes = *size;
                }
            }
            return Some(field);
        }
    }
    (range.count > 0).then(|| Expression::new(Syntax::Bits(object.clone(), range), Type::Unknown))
}

/// Returns an expression that is zero exactly when these bits of the object are.
pub fn tested_bits(info: &DebugInfo, object: &Expression, range: BitRange) -> Option<Expression> {
    match object.ty {
        Type::Integer { size, .. } if range.first + range.count <= 64 => {
            let mask = u64::MAX >> (64 - range.count) << range.first;
            let ty = arithmetic_type([object], size.max(4));
            Some((object.clone()).binary("&", Expression::number(mask as i64), ty))
        }
        _ => bits(info, object, BitRange { shift: 0, ..range }),
    }
}

/// Returns the largest member or base class at the very start of a record.
pub fn first_member(info: &DebugInfo, object: &Expression) -> Option<Expression> {
    let Type::Record { die, .. } = object.ty else {
        return None;
    };
    let mut leading = members(info, die);
    leading.retain(|member| member.first_bit == 0);
    let largest = leading.iter().max_by_key(|member| member.ty.size())?;
    Some(select(object, largest))
}
