//! Resolves a path such as `p->rows[2].size` against the types of the debug information, into the
//! steps by which a trace can read it.

use std::ops::Range;

use super::dwarf::{DebugInfo, DieRef};
use super::in_scope::{Scalar, VariableStorage, scalars_of, static_piece, visible_variables};
use super::query::NameQuery;
use super::types::{Member, Type, members};
use super::value_kind::ValueKind;
use crate::program::{Address, Program, demangle};

const SYNTAX: &str = "an expression is a variable with any of . -> [] after it, and * before it";
const ANONYMOUS: &str = "(anonymous namespace)::";
/// Anonymous members and base classes are searched to this depth.
const MAX_NESTING: u32 = 8;
/// No index is further from zero, so that no offset in bits overflows.
const MAX_INDEX: i64 = 1 << 20;

/// The way from a variable to one of its parts, or to what it points to.
pub struct ObjectPath {
    /// Where the variable is.
    pub pieces: Vec<(Range<u64>, VariableStorage)>,
    /// The offset of each pointer that is followed, in the object that the last one led to.
    pub pointers: Vec<i64>,
    /// The offset of the part in the last object.
    pub offset: i64,
    pub members: Vec<Scalar>,
    /// Whether the part is a pointer to characters or bytes.
    pub points_to_text: bool,
}

/// A path that has been resolved up to some step.
struct PathWalk<'a> {
    info: &'a DebugInfo,
    pointers: Vec<i64>,
    first_bit: i64,
    /// The width of a bit-field.
    bits: Option<i64>,
    ty: Type,
}

impl Program {
    /// Resolves `path` in the scope of the instruction at `address`. It has a variable, then any of
    /// `.name`, `->name` and `[number]`, and may start with `*`. The error says what is wrong.
    pub fn resolve_path(&self, address: Address, path: &str) -> Result<ObjectPath, String> {
        let resolved = self.with_query(address, |query| Some(resolve(query, address, path)));
        resolved.unwrap_or_else(|| Err("this function has no debug information".to_owned()))
    }
}

fn resolve(query: &NameQuery, address: Address, path: &str) -> Result<ObjectPath, String> {
    let steps = path.trim_start_matches('*');
    let (name, mut rest) = split_name(steps);
    let locals = visible_variables(query, address.offset);
    let local = |name: &str| {
        locals
            .iter()
            .find(|variable| variable.name == name)
            .map(|variable| (variable.pieces.clone(), variable.ty.clone()))
    };
    let start = |(pieces, ty): (Pieces, Type)| {
        (
            pieces,
            PathWalk {
                info: query.info,
                pointers: Vec::new(),
                first_bit: 0,
                bits: None,
                ty,
            },
        )
    };
    let member = || {
        local("this")
            .map(start)
            .and_then(|(pieces, mut walk)| walk.select("this", name).ok().map(|()| (pieces, walk)))
    };
    let found = local(name)
        .map(start)
        .or_else(member)
        .or_else(|| find_global(query, address, name).map(start));
    let (pieces, mut walk) = found.ok_or_else(|| match name {
        "" => SYNTAX.to_owned(),
        _ => format!("no variable `{name}` is in scope there"),
    })?;
    walk.follow_reference(name)?;
    while !rest.is_empty() {
        let done = &steps[..steps.len() - rest.len()];
        let member = rest.strip_prefix("->").or(rest.strip_prefix('.'));
        let index = rest.strip_prefix('[').and_then(|rest| rest.split_once(']'));
        rest = match (member.map(split_name), index) {
            (Some((name, rest)), _) => walk.select(done, name).map(|()| rest)?,
            (_, Some((index, rest))) if let Ok(index) = index.parse() => {
                walk.index(done, index).map(|()| rest)?
            }
            _ => return Err(SYNTAX.to_owned()),
        };
        walk.follow_reference(done)?;
    }
    for _ in steps.len()..path.len() {
        walk.index(steps, 0)?;
    }
    let is_byte = |ty: &Type| ty.size() == Some(1) && ty.kind() != ValueKind::Boolean;
    let is_record = matches!(walk.ty, Type::Record { .. });
    let name = match path.strip_prefix('*') {
        Some(pointer) if is_record => format!("{pointer}->"),
        _ => path.to_owned(),
    };
    let mut members = scalars_of(
        query.info,
        &name,
        &walk.ty,
        (walk.first_bit.rem_euclid(8), walk.bits),
    );
    for member in &mut members {
        member.name = member.name.replace("->.", "->");
    }
    Ok(ObjectPath {
        pieces,
        offset: walk.first_bit.div_euclid(8),
        points_to_text: matches!(&walk.ty, Type::Pointer(target) if is_byte(target)),
        pointers: walk.pointers,
        members,
    })
}

fn split_name(text: &str) -> (&str, &str) {
    let is_other = |letter: char| !letter.is_alphanumeric() && letter != '_' && letter != ':';
    text.split_at(text.find(is_other).unwrap_or(text.len()))
}

type Pieces = Vec<(Range<u64>, VariableStorage)>;

/// Finds the variable outside any function that `name` means in the queried one. Its symbol tells
/// its namespace or class.
fn find_global(query: &NameQuery, address: Address, name: &str) -> Option<(Pieces, Type)> {
    let (info, own_name) = (query.info, name.rsplit("::").next()?);
    let function = query.module.frames(address.offset).into_iter().next();
    let function = function.map_or(String::new(), |line| line.function.replace(ANONYMOUS, ""));
    let scope_length = |&(offset, _): &(u64, DieRef)| {
        let Some(symbol) = query.module.elf.data_names.get(&offset) else {
            return Some(0);
        };
        let symbol = symbol.split(".lto_priv").next()?;
        let qualified = demangle(symbol, None).replace(ANONYMOUS, "");
        let scope = qualified.strip_suffix(name.trim_start_matches("::"))?;
        (scope.is_empty() || scope.ends_with("::") && function.starts_with(scope))
            .then_some(scope.len())
    };
    let (offset, die) = info
        .unit_indexes(query.function.die.unit)
        .find_map(|index| {
            let namesakes = index
                .statics
                .iter()
                .filter(|(_, die)| info.name(*die).is_some_and(|own| own == own_name));
            let visible =
                namesakes.filter_map(|variable| Some((scope_length(variable)?, *variable)));
            visible
                .max_by_key(|&(length, _)| length)
                .map(|(_, variable)| variable)
        })?;
    Some((vec![static_piece(query, offset)], Type::declared(info, die)))
}

impl PathWalk<'_> {
    fn follow_reference(&mut self, done: &str) -> Result<(), String> {
        match self.ty {
            Type::Reference(_) => self.index(done, 0),
            _ => Ok(()),
        }
    }

    /// Goes on to an element of the array or the pointer that `done` names.
    fn index(&mut self, done: &str, index: i64) -> Result<(), String> {
        let element = match self.ty.clone() {
            Type::Array(element, _) => element,
            Type::Pointer(element) | Type::Reference(element) => {
                self.pointers.push(std::mem::take(&mut self.first_bit) / 8);
                element
            }
            _ => return Err(format!("`{done}` is no pointer and no array")),
        };
        let size = (element.size()).ok_or_else(|| format!("the type of `*{done}` is not known"))?;
        let offset = (8 * size)
            .checked_mul(index)
            .filter(|_| index.abs_diff(0) <= MAX_INDEX as u64);
        let first_bit = offset.and_then(|offset| self.first_bit.checked_add(offset));
        self.first_bit = first_bit.ok_or_else(|| format!("the index {index} is too large"))?;
        self.ty = Type::clone(&element);
        Ok(())
    }

    /// Goes on to a member of what `done` names, or of what that points to.
    fn select(&mut self, done: &str, name: &str) -> Result<(), String> {
        if !matches!(self.ty, Type::Record { .. }) {
            self.index(done, 0)?;
        }
        let all = named_members(self.info, &self.ty, MAX_NESTING);
        let Some(member) = all
            .iter()
            .find(|member| member.name.as_deref() == Some(name))
        else {
            let names = Vec::from_iter(all.iter().filter_map(|member| member.name.as_deref()));
            return Err(match names.is_empty() {
                true => format!("`{done}` has no members"),
                false => format!("`{done}` has no member `{name}`, only {}", names.join(", ")),
            });
        };
        self.first_bit = self.first_bit.saturating_add(member.first_bit);
        (self.bits, self.ty) = (member.bits, member.ty.clone());
        Ok(())
    }
}

/// Returns the members of a record, with those of its anonymous members and base classes.
fn named_members(info: &DebugInfo, ty: &Type, depth: u32) -> Vec<Member> {
    let (Type::Record { die, .. }, 1..) = (ty, depth) else {
        return Vec::new();
    };
    let flatten = |member: Member| match member.name {
        Some(_) => vec![member],
        None => Vec::from_iter(named_members(info, &member.ty, depth - 1).into_iter().map(
            |inner| Member {
                first_bit: member.first_bit + inner.first_bit,
                ..inner
            },
        )),
    };
    // A member hides one of the same name in a base class.
    let mut own = members(info, *die);
    own.sort_by_key(|member| member.name.is_none());
    own.into_iter().flat_map(flatten).collect()
}
