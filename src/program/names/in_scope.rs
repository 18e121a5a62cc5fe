//! The variables in scope at an instruction, in the form that a trace needs to read their values:
//! where each is, relative to the registers of that moment, and the scalars that it consists of.

use std::ops::Range;

use iced_x86::Register;

use super::data_flow::{Base, Symbolic, Writers};
use super::dwarf::DebugInfo;
use super::query::NameQuery;
use super::types::{Type, members};
use super::value_kind::sign_extend;
use super::variables::{Placement, Storage, Variable, covers};
use crate::program::{Address, Program, Registers};

/// The limits on what is listed of one variable.
const MAX_SCALARS: usize = 64;
const MAX_ELEMENTS: i64 = 16;
const MAX_DEPTH: u32 = 6;
const MAX_BIT_OFFSET: i64 = 8 << 16;

/// A parameter or a local variable.
pub struct SourceVariable {
    pub(super) name: String,
    pub(super) ty: Type,
    /// Whether `pieces` hold the address of the object that `members` describe.
    pub is_reference: bool,
    /// Ranges of the variable's bytes, each with its location. An optimised-out variable has none.
    pub pieces: Vec<(Range<u64>, VariableStorage)>,
    /// The variable itself if it is a scalar, or else its first members and elements.
    pub members: Vec<Scalar>,
}

#[derive(Clone, Copy)]
pub enum VariableStorage {
    Register(Register),
    /// In memory, at an offset from a register.
    Memory(Register, i64),
    /// `Indirect(base, slot, offset)` is in memory at `*(base + slot) + offset`.
    Indirect(Register, i64, i64),
    /// In a module's image, at an offset from this address.
    Static(Address, i64),
    /// In memory at this address of the run.
    Absolute(u64),
}

impl VariableStorage {
    /// Returns the storage of the byte that lies `distance` further on, if that is known.
    pub fn advanced(self, distance: i64) -> Option<Self> {
        Some(match self {
            Self::Register(_) => (distance == 0).then_some(self)?,
            Self::Memory(base, offset) => Self::Memory(base, offset.wrapping_add(distance)),
            Self::Indirect(base, slot, offset) => {
                Self::Indirect(base, slot, offset.wrapping_add(distance))
            }
            Self::Static(start, offset) => Self::Static(start, offset.wrapping_add(distance)),
            Self::Absolute(address) => Self::Absolute(address.wrapping_add_signed(distance)),
        })
    }
}

/// A number or a pointer within a variable.
pub struct Scalar {
    /// Its name, such as `header.sizes[2]`.
    pub name: String,
    bits: Range<u64>,
    ty: Type,
}

impl Scalar {
    /// Returns the bytes of the variable that hold it.
    pub fn bytes(&self) -> Range<u64> {
        self.bits.start / 8..self.bits.end.div_ceil(8)
    }

    /// Returns the bits of its value and their text, given the contents of [`Self::bytes`].
    pub fn decode(&self, bytes: &[u8]) -> (u64, String) {
        let word = (bytes.iter().rev()).fold(0u128, |word, &byte| word << 8 | u128::from(byte));
        let spare = 64 - (self.bits.end - self.bits.start);
        let value = ((word >> (self.bits.start % 8)) as u64) << spare >> spare;
        let (kind, size) = (self.ty.kind(), self.ty.size().unwrap_or(8) as u8);
        let text = match self.ty {
            Type::Float(4) => f32::from_bits(value as u32).to_string(),
            Type::Float(8) => f64::from_bits(value).to_string(),
            // A bit-field has its sign in its own top bit.
            _ if kind.is_signed() == Some(true) => {
                kind.show((sign_extend(value << spare, 8) >> spare) as u64, size)
            }
            _ => kind.show(value, size),
        };
        (value, text)
    }
}

impl Program {
    /// Returns the variables of the innermost function, which may be an inlined one, that are in
    /// scope just before the instruction at `address`.
    pub fn variables_at(&self, address: Address) -> Vec<SourceVariable> {
        let list = |query: &NameQuery| Some(visible_variables(query, address.offset));
        self.with_query(address, list).unwrap_or_default()
    }
}

pub(super) fn visible_variables(query: &NameQuery, address: u64) -> Vec<SourceVariable> {
    let all = query.function.variables.iter();
    let mut visible = Vec::from_iter(all.filter(|variable| covers(&variable.scope.code, address)));
    let Some(innermost) = visible.iter().max_by_key(|variable| variable.scope.depth) else {
        return Vec::new();
    };
    let function = innermost.scope.function.clone();
    visible.retain(|variable| variable.scope.function == function);
    let is_compilers =
        |variable: &Variable| variable.name.starts_with("__") && variable.fixed_address.is_some();
    let is_shadowed = |variable: &Variable| {
        let mut namesakes = visible.iter().filter(|other| other.name == variable.name);
        namesakes.any(|other| other.scope.depth > variable.scope.depth)
    };
    let shown = visible
        .iter()
        .filter(|variable| !is_shadowed(variable) && !is_compilers(variable));
    let described = shown.map(|variable| describe(query, variable, address));
    described.collect()
}

fn describe(query: &NameQuery, variable: &Variable, address: u64) -> SourceVariable {
    let piece = |placement: &Placement| {
        let bytes = placement.bytes.start as u64..placement.bytes.end as u64;
        let is_valid = placement.code.contains(&address);
        Some((bytes, is_valid.then(|| locate(query, placement))??))
    };
    // With AddressSanitizer, gcc's DWARF may name a register that holds the frame's base only in
    // the prologue. So an inferred location is preferred to DWARF's.
    let inferred = |placement: &&Placement| matches!(placement.storage, Storage::Fixed(_));
    let mut pieces = Vec::from_iter(variable.placements.iter().filter(inferred).find_map(piece));
    if pieces.is_empty() {
        pieces.extend(variable.placements.iter().filter_map(piece));
    }
    pieces.extend(
        variable
            .fixed_address
            .map(|offset| static_piece(query, offset)),
    );
    let Variable { name, ty, .. } = variable;
    let object = if let Type::Reference(object) = ty {
        object
    } else {
        ty
    };
    SourceVariable {
        is_reference: object != ty,
        members: scalars_of(query.info, name, object, (0, None)),
        name: name.clone(),
        ty: ty.clone(),
        pieces,
    }
}

/// Returns the one piece of a variable at this `offset` in the module's image.
pub(super) fn static_piece(query: &NameQuery, offset: u64) -> (Range<u64>, VariableStorage) {
    let module = query.module.id;
    (
        0..u64::MAX,
        VariableStorage::Static(Address { module, offset }, 0),
    )
}

/// Returns the scalars of an object whose `place` is its first bit and, for a bit-field, its width.
pub(super) fn scalars_of(
    info: &DebugInfo,
    name: &str,
    ty: &Type,
    place: (i64, Option<i64>),
) -> Vec<Scalar> {
    let mut scalars = Vec::new();
    list_scalars(info, name, ty, place, MAX_DEPTH, &mut scalars);
    scalars
}

/// Expresses a placement in terms of the registers whose values a trace records.
fn locate(query: &NameQuery, placement: &Placement) -> Option<VariableStorage> {
    // The instructions of a sanitizer are not traced, so what they write is unknown.
    let is_traced = |register: &Register| {
        let writers = query.function.flow.all_writers(*register, query.queried);
        let is_ignored = |&writer: &usize| query.module.code[writer].ignored;
        *register == Register::RSP || !writers.iter().flatten().any(is_ignored)
    };
    let by_register = |place: Symbolic| {
        let mut candidates = Registers::PRESERVED.general().filter(is_traced);
        candidates.find_map(|register| {
            let held = query.resolve(register, query.queried)?;
            (held.base == place.base).then(|| (register, place.offset.wrapping_sub(held.offset)))
        })
    };
    let is_preserved = |register| Registers::PRESERVED.intersects(Registers::containing(register));
    let is_unset = |register| {
        let callers_value = Base::Written(register, Writers::CALLER).plus(0);
        query.resolve(register, query.queried) == Some(callers_value)
    };
    let in_memory = |base: Option<Register>, offset: i64| match base {
        // A start of 0 claims the whole scope, for which a caller-saved base cannot be valid.
        Some(register) if placement.code.start == 0 && !is_preserved(register) => None,
        // Until the prologue sets the base, it still has the caller's value.
        Some(register) if placement.code.start == 0 && is_unset(register) => None,
        Some(register) => is_traced(&register).then_some((register, offset)),
        None => by_register(Base::Frame.plus(offset)),
    };
    match placement.storage {
        Storage::Register(register) => {
            is_traced(&register).then_some(VariableStorage::Register(register))
        }
        Storage::Memory(base, offset) => {
            in_memory(base, offset).map(|(base, offset)| VariableStorage::Memory(base, offset))
        }
        Storage::Indirect(base, slot, offset) => {
            in_memory(base, slot).map(|(base, slot)| VariableStorage::Indirect(base, slot, offset))
        }
        Storage::Fixed(place) => {
            by_register(place).map(|(base, offset)| VariableStorage::Memory(base, offset))
        }
    }
}

/// Adds the scalars of an object that starts at `first_bit`, and has a width if it is a bit-field.
fn list_scalars(
    info: &DebugInfo,
    name: &str,
    ty: &Type,
    (first_bit, width): (i64, Option<i64>),
    depth: u32,
    scalars: &mut Vec<Scalar>,
) {
    if scalars.len() == MAX_SCALARS || depth == 0 || !(0..MAX_BIT_OFFSET).contains(&first_bit) {
        return;
    }
    match ty {
        Type::Record { die, .. } => {
            for member in members(info, *die) {
                let name = (member.name).map_or(name.to_owned(), |own| format!("{name}.{own}"));
                let place = (first_bit + member.first_bit, member.bits);
                list_scalars(info, &name, &member.ty, place, depth - 1, scalars);
            }
        }
        Type::Array(element, count) => {
            let size = element.size().unwrap_or(0);
            for index in 0..count.unwrap_or(0).min(MAX_ELEMENTS) {
                let name = format!("{name}[{index}]");
                let place = (first_bit + 8 * size * index, None);
                list_scalars(info, &name, element, place, depth - 1, scalars);
            }
        }
        _ => {
            let width = width.or(ty.size().map(|size| 8 * size));
            if let Some(width @ 1..=64) = width {
                scalars.push(Scalar {
                    name: name.to_owned(),
                    bits: first_bit as u64..(first_bit + width) as u64,
                    ty: ty.clone(),
                });
            }
        }
    }
}
