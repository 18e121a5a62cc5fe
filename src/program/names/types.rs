//! Reads the source's types from DWARF, dropping typedefs and qualifiers.

use std::sync::Arc;

use gimli::AttributeValue;

use super::dwarf::{DebugEntry, DebugInfo, DieRef};
use super::value_kind::ValueKind;

/// The limit on the nesting of types. Only damaged DWARF, with a cycle of types, reaches it.
const MAX_DEPTH: u32 = 24;
/// Sizes and offsets stay below this, so that sums of them, even in bits, cannot overflow.
const MAX_SIZE_BYTES: u64 = 1 << 40;

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Void,
    Unknown,
    Integer {
        size: u8,
        kind: ValueKind,
    },
    /// A floating-point number of this many bytes.
    Float(u8),
    Pointer(Arc<Type>),
    Reference(Arc<Type>),
    /// An array, with its element type and its length if that is fixed.
    Array(Arc<Type>, Option<i64>),
    /// A structure, class or union.
    Record {
        die: DieRef,
        size: i64,
        is_union: bool,
    },
    /// A function, with the type of its result.
    Function(Arc<Type>),
}

/// A data member or a base class of a record.
pub struct Member {
    /// The name, which a base class and an anonymous structure or union lack.
    pub name: Option<String>,
    pub ty: Type,
    /// The offset from the start of the record, in bits.
    pub first_bit: i64,
    /// The width of a bit-field.
    pub bits: Option<i64>,
}

impl Type {
    pub const BOOLEAN: Self = Self::Integer {
        size: 1,
        kind: ValueKind::Boolean,
    };

    pub fn integer(size: u8, signed: bool) -> Self {
        let kind = match signed {
            true => ValueKind::Signed { bytes: size },
            false => ValueKind::Unsigned,
        };
        Self::Integer { size, kind }
    }

    /// Returns the size in bytes, which is never 0.
    pub fn size(&self) -> Option<i64> {
        let size = match self {
            Self::Integer { size, .. } | Self::Float(size) => i64::from(*size),
            Self::Pointer(_) | Self::Reference(_) => 8,
            Self::Array(element, count) => element.size()?.checked_mul((*count)?)?,
            Self::Record { size, .. } => *size,
            Self::Void | Self::Unknown | Self::Function(_) => return None,
        };
        (1..MAX_SIZE_BYTES as i64).contains(&size).then_some(size)
    }

    pub fn kind(&self) -> ValueKind {
        match self {
            Self::Integer { kind, .. } => kind.clone(),
            Self::Pointer(_) => ValueKind::Pointer,
            _ => ValueKind::Unknown,
        }
    }

    pub fn is_integer_of(&self, size: u8, signed: bool) -> bool {
        self.size() == Some(size.into()) && self.kind().is_signed() == Some(signed)
    }

    /// Returns the type of a variable or a member, or of a function's result.
    pub fn declared(info: &DebugInfo, die: DieRef) -> Self {
        Self::read_referenced(info, die, MAX_DEPTH)
    }

    /// Reads the type that the `DW_AT_type` of `die` refers to, to at most `depth` levels.
    fn read_referenced(info: &DebugInfo, die: DieRef, depth: u32) -> Self {
        let Some((unit, value)) = info.attribute(die, gimli::DW_AT_type) else {
            return Self::Void;
        };
        info.follow(unit, value)
            .and_then(|die| Self::read(info, die, depth))
            .unwrap_or(Self::Unknown)
    }

    /// Reads the type that `die` itself describes, to at most `depth` levels.
    fn read(info: &DebugInfo, die: DieRef, depth: u32) -> Option<Self> {
        let (entry, depth) = (info.entry(die)?, depth.checked_sub(1)?);
        if let Some(signature) = entry.attr_value(gimli::DW_AT_signature) {
            return Self::read(info, info.follow(die.unit, signature)?, depth);
        }
        let inner = || Self::read_referenced(info, die, depth);
        let size = bounded(&entry, gimli::DW_AT_byte_size);
        Some(match entry.tag() {
            gimli::DW_TAG_base_type => base_type(&entry, size?.try_into().ok()?)?,
            gimli::DW_TAG_typedef => apply_typedef(inner(), &info.name(die)?),
            gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type
            | gimli::DW_TAG_atomic_type => inner(),
            gimli::DW_TAG_pointer_type => Self::Pointer(inner().into()),
            gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type => {
                Self::Reference(inner().into())
            }
            gimli::DW_TAG_subroutine_type => Self::Function(inner().into()),
            gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type => {
                Self::Record {
                    die,
                    size: size?,
                    is_union: entry.tag() == gimli::DW_TAG_union_type,
                }
            }
            gimli::DW_TAG_enumeration_type => Self::Integer {
                size: size?.try_into().ok()?,
                kind: ValueKind::Enum(enumerators(info, die)),
            },
            gimli::DW_TAG_array_type => {
                let dimensions = info.children(die);
                let dimensions = dimensions.iter().take(MAX_DEPTH as usize).rev();
                dimensions.fold(inner(), |element, (_, range)| {
                    let last = bounded(range, gimli::DW_AT_upper_bound);
                    let count = bounded(range, gimli::DW_AT_count).or(last.map(|last| last + 1));
                    Self::Array(element.into(), count)
                })
            }
            _ => return None,
        })
    }
}

/// Returns a record's members that have a fixed offset in it.
pub fn members(info: &DebugInfo, record: DieRef) -> Vec<Member> {
    let member = |(die, entry): (DieRef, DebugEntry)| {
        let is_member = [gimli::DW_TAG_member, gimli::DW_TAG_inheritance].contains(&entry.tag());
        if !is_member || entry.has_attr(gimli::DW_AT_declaration) {
            return None;
        }
        let offset = match entry.has_attr(gimli::DW_AT_data_member_location) {
            true => bounded(&entry, gimli::DW_AT_data_member_location)?,
            false => 0,
        };
        let ty = Type::declared(info, die);
        let bits = bounded(&entry, gimli::DW_AT_bit_size);
        let within = match bounded(&entry, gimli::DW_AT_bit_offset) {
            // `DW_AT_bit_offset` counts from the most significant bit of its storage unit.
            Some(from_top) => {
                let unit = bounded(&entry, gimli::DW_AT_byte_size).or(ty.size())?;
                8 * unit - from_top - bits?
            }
            None if entry.has_attr(gimli::DW_AT_bit_offset) => return None,
            None => bounded(&entry, gimli::DW_AT_data_bit_offset).unwrap_or(0),
        };
        Some(Member {
            name: info.name(die),
            ty,
            first_bit: 8 * offset + within,
            bits,
        })
    };
    let children = info.children(record).into_iter();
    children.filter_map(member).collect()
}

/// Returns a numeric attribute, unless it is too large to be a true size or offset.
fn bounded(entry: &DebugEntry, name: gimli::DwAt) -> Option<i64> {
    let number = entry.attr(name)?.udata_value()?;
    (number < MAX_SIZE_BYTES).then_some(number as i64)
}

fn base_type(entry: &DebugEntry, size: u8) -> Option<Type> {
    let AttributeValue::Encoding(encoding) = entry.attr_value(gimli::DW_AT_encoding)? else {
        return None;
    };
    let kind = match encoding {
        gimli::DW_ATE_float => return Some(Type::Float(size)),
        gimli::DW_ATE_boolean => ValueKind::Boolean,
        gimli::DW_ATE_signed => ValueKind::Signed { bytes: size },
        gimli::DW_ATE_unsigned | gimli::DW_ATE_UTF => ValueKind::Unsigned,
        gimli::DW_ATE_signed_char => ValueKind::Character { signed: true },
        gimli::DW_ATE_unsigned_char => ValueKind::Character { signed: false },
        _ => return None,
    };
    (size <= 8).then_some(Type::Integer { size, kind })
}

/// Applies a typedef: a `char` that is called `uint8_t` or `Byte` holds a number, not a letter.
fn apply_typedef(inner: Type, name: &str) -> Type {
    let is_number = name.contains('8') || name.to_ascii_lowercase().contains("byte");
    match inner.kind() {
        ValueKind::Character { signed } if is_number => Type::integer(1, signed),
        _ => inner,
    }
}

fn enumerators(info: &DebugInfo, enumeration: DieRef) -> Arc<[(i64, String)]> {
    let enumerator = |(die, entry): (DieRef, DebugEntry)| {
        let value = entry.attr(gimli::DW_AT_const_value)?;
        let unsigned = value.udata_value().map(|value| value as i64);
        Some((unsigned.or(value.sdata_value())?, info.name(die)?))
    };
    let children = info.children(enumeration).into_iter();
    children.filter_map(enumerator).collect()
}
