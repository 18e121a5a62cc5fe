//! The source's types, without their typedefs and qualifiers.

use std::sync::Arc;

use gimli::AttributeValue;

use super::dwarf::{DebugInfo, Die, Entry, number};
use super::kind::ValueKind;

/// Types nest less deeply than this, unless damaged DWARF has them in a circle.
const DEEPEST: u32 = 24;
/// Sizes and offsets stay below this, so that sums of them, even in bits, cannot overflow.
const LARGEST: u64 = 1 << 40;

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Void,
    Unknown,
    Integer {
        size: u8,
        kind: ValueKind,
    },
    Float(u8),
    Pointer(Arc<Type>),
    Reference(Arc<Type>),
    /// The elements' type, and their number if it is fixed.
    Array(Arc<Type>, Option<i64>),
    /// A structure, class or union.
    Record {
        die: Die,
        size: i64,
        is_union: bool,
    },
    /// With the type of its result.
    Function(Arc<Type>),
}

/// A part of a record.
pub struct Member {
    /// `None` for a base class and for an anonymous structure or union.
    pub name: Option<String>,
    pub of_type: Type,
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

    /// In bytes, and never 0.
    pub fn size(&self) -> Option<i64> {
        let size = match self {
            Self::Integer { size, .. } | Self::Float(size) => i64::from(*size),
            Self::Pointer(_) | Self::Reference(_) => 8,
            Self::Array(element, count) => element.size()?.checked_mul((*count)?)?,
            Self::Record { size, .. } => *size,
            Self::Void | Self::Unknown | Self::Function(_) => return None,
        };
        (1..LARGEST as i64).contains(&size).then_some(size)
    }

    pub fn kind(&self) -> ValueKind {
        match self {
            Self::Integer { kind, .. } => kind.clone(),
            Self::Pointer(_) => ValueKind::Pointer,
            _ => ValueKind::Unknown,
        }
    }

    /// The type of a variable or member, or of a function's result.
    pub fn of(info: &DebugInfo, die: Die) -> Self {
        Self::below(info, die, DEEPEST)
    }

    fn below(info: &DebugInfo, die: Die, depth: u32) -> Self {
        let Some((unit, value)) = info.attribute(die, gimli::DW_AT_type) else {
            return Self::Void;
        };
        info.follow(unit, value)
            .and_then(|die| Self::read(info, die, depth))
            .unwrap_or(Self::Unknown)
    }

    fn read(info: &DebugInfo, die: Die, depth: u32) -> Option<Self> {
        let (entry, depth) = (info.entry(die)?, depth.checked_sub(1)?);
        if let Some(signature) = entry.attr_value(gimli::DW_AT_signature) {
            return Self::read(info, info.follow(die.unit, signature)?, depth);
        }
        let inner = || Self::below(info, die, depth);
        let size = bounded(&entry, gimli::DW_AT_byte_size);
        Some(match entry.tag() {
            gimli::DW_TAG_base_type => base(&entry, size?.try_into().ok()?)?,
            gimli::DW_TAG_typedef => renamed(inner(), &info.name(die)?),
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
                let dimensions = dimensions.iter().take(DEEPEST as usize).rev();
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

/// The parts of a record that are at a fixed place in it.
pub fn members(info: &DebugInfo, record: Die) -> Vec<Member> {
    let member = |(die, entry): (Die, Entry)| {
        let is_part = matches!(
            entry.tag(),
            gimli::DW_TAG_member | gimli::DW_TAG_inheritance
        );
        if !is_part || entry.has_attr(gimli::DW_AT_declaration) {
            return None;
        }
        let offset = match entry.has_attr(gimli::DW_AT_data_member_location) {
            true => bounded(&entry, gimli::DW_AT_data_member_location)?,
            false => 0,
        };
        let of_type = Type::of(info, die);
        let bits = bounded(&entry, gimli::DW_AT_bit_size);
        let within = match bounded(&entry, gimli::DW_AT_bit_offset) {
            // The older attribute counts from the most significant bit of its storage unit.
            Some(from_top) => {
                let unit = bounded(&entry, gimli::DW_AT_byte_size).or(of_type.size())?;
                8 * unit - from_top - bits?
            }
            None if entry.has_attr(gimli::DW_AT_bit_offset) => return None,
            None => bounded(&entry, gimli::DW_AT_data_bit_offset).unwrap_or(0),
        };
        Some(Member {
            name: info.name(die),
            of_type,
            first_bit: 8 * offset + within,
            bits,
        })
    };
    let children = info.children(record).into_iter();
    children.filter_map(member).collect()
}

fn bounded(entry: &Entry, name: gimli::DwAt) -> Option<i64> {
    number(entry, name)
        .filter(|&number| number < LARGEST)
        .map(|number| number as i64)
}

fn base(entry: &Entry, size: u8) -> Option<Type> {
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

/// A `char` that goes by a name such as `uint8_t` or `Byte` holds a number.
fn renamed(inner: Type, name: &str) -> Type {
    let is_number = name.contains('8') || name.to_ascii_lowercase().contains("byte");
    match inner.kind() {
        ValueKind::Character { signed } if is_number => Type::integer(1, signed),
        _ => inner,
    }
}

fn enumerators(info: &DebugInfo, enumeration: Die) -> Arc<[(i64, String)]> {
    let enumerator = |(die, entry): (Die, Entry)| {
        let value = entry.attr(gimli::DW_AT_const_value)?;
        let unsigned = value.udata_value().map(|value| value as i64);
        Some((unsigned.or(value.sdata_value())?, info.name(die)?))
    };
    let children = info.children(enumeration).into_iter();
    children.filter_map(enumerator).collect()
}
