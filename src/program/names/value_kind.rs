//! Formats a recorded number as the source would write it: `-1`, `'a'`, `NULL` or `TOKEN_END`.

use std::sync::Arc;

/// The part of a value's type that decides how the value is formatted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ValueKind {
    /// A signed integer of `bytes` bytes, which may be fewer than the register that holds it has.
    Signed {
        bytes: u8,
    },
    Unsigned,
    Boolean,
    Character {
        signed: bool,
    },
    Pointer,
    /// An enumeration, with its enumerators in the order of their declaration.
    Enum(Arc<[(i64, String)]>),
    Unknown,
}

impl ValueKind {
    /// Formats the low `width` bytes of `value`.
    pub fn show(&self, value: u64, width: u8) -> String {
        let unsigned = zero_extend(value, width);
        match self {
            Self::Signed { bytes } => sign_extend(value, width.min(*bytes)).to_string(),
            Self::Boolean if unsigned <= 1 => (unsigned == 1).to_string(),
            Self::Pointer if unsigned == 0 => "NULL".into(),
            Self::Pointer => format!("{unsigned:#x}"),
            Self::Character { signed } => match sign_extend(value, width) {
                0 => r"'\0'".into(),
                0x22 => "'\"'".into(),
                code @ (9 | 10 | 13 | 0x20..=0x7e) => format!("{:?}", char::from(code as u8)),
                0x80..0x100 if *signed => sign_extend(value, 1).to_string(),
                _ if !signed && width == 1 => unsigned.to_string(),
                code => code.to_string(),
            },
            Self::Enum(enumerators) => {
                let signed = sign_extend(value, width);
                let matches =
                    |(number, _): &&(i64, String)| *number == signed || *number as u64 == unsigned;
                match enumerators.iter().find(matches) {
                    Some((_, name)) => name.clone(),
                    None if width < 4 => unsigned.to_string(),
                    None => signed.to_string(),
                }
            }
            // Small numbers read best in decimal. Larger ones are likely addresses or masks.
            Self::Unknown if width >= 4 && sign_extend(value, width).unsigned_abs() < 1 << 24 => {
                sign_extend(value, width).to_string()
            }
            _ if unsigned >= 1 << 24 => format!("{unsigned:#x}"),
            _ => unsigned.to_string(),
        }
    }

    pub fn is_pointer(&self) -> bool {
        *self == Self::Pointer
    }

    /// Returns whether the type is signed, or `None` if the source does not say.
    pub fn is_signed(&self) -> Option<bool> {
        match self {
            Self::Signed { .. } => Some(true),
            Self::Unsigned | Self::Boolean | Self::Pointer => Some(false),
            Self::Character { signed } => Some(*signed),
            Self::Enum(_) | Self::Unknown => None,
        }
    }
}

pub fn zero_extend(value: u64, width: u8) -> u64 {
    value & u64::MAX >> spare_bits(width)
}

pub fn sign_extend(value: u64, width: u8) -> i64 {
    (value << spare_bits(width)) as i64 >> spare_bits(width)
}

fn spare_bits(width: u8) -> u8 {
    64 - 8 * width.clamp(1, 8)
}
