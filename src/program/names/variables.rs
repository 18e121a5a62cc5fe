//! A function's parameters and local variables, and where each is at each instruction.

use std::ops::Range;

use gimli::{Expression, Operation, UnitRef};
use iced_x86::Register;

use super::dwarf::{DebugInfo, Die, Entry};
use super::flow::{DataFlow, Position, dwarf_register};
use super::types::Type;
use crate::program::Module;
use crate::program::debug_sections::Bytes;

const DEEPEST_SCOPE: usize = 64;
const EVERYWHERE: Range<u64> = 0..u64::MAX;

#[derive(Clone, Copy, Debug)]
pub enum Location {
    Register(Register),
    /// In memory, at an offset from a register or, for `None`, from the canonical frame address.
    Memory(Option<Register>, i64),
    /// In memory, at the last offset from where such a place points.
    Indirect(Option<Register>, i64, i64),
    /// In memory, at a place that we found and DWARF does not give.
    Fixed(Position),
}

/// Where a variable, or a piece of it, is during a stretch of code.
pub struct Home {
    pub code: Range<u64>,
    pub location: Location,
    /// Which of the variable's bytes are there.
    pub bytes: Range<i64>,
}

pub struct Variable {
    pub name: String,
    pub of_type: Type,
    pub homes: Vec<Home>,
    pub scope: Scope,
}

#[derive(Clone)]
pub struct Scope {
    pub depth: usize,
    pub code: Vec<Range<u64>>,
    /// The code of the function that it is in, which may be an inlined one.
    pub function: Vec<Range<u64>>,
}

pub fn covers(code: &[Range<u64>], address: u64) -> bool {
    code.iter().any(|range| range.contains(&address))
}

/// The variables of a function whose instructions are in `code`, and of those inlined into it.
pub fn of_function(info: &DebugInfo, function: Die, code: &[Range<u64>]) -> Vec<Variable> {
    let (Some(unit), Some(entry)) = (info.unit(function.unit), info.entry(function)) else {
        return Vec::new();
    };
    let base = entry.attr(gimli::DW_AT_frame_base);
    let base = base.and_then(|base| {
        base.exprloc_value()?
            .operations(unit.encoding())
            .next()
            .ok()?
    });
    let frame_base = match base {
        Some(Operation::CallFrameCFA) => Some(None),
        Some(Operation::Register { register }) => dwarf_register(register).map(Some),
        _ => None,
    };
    let mut collector = Collector {
        info,
        unit,
        frame_base,
        variables: Vec::new(),
    };
    let scope = Scope {
        depth: 0,
        code: code.to_vec(),
        function: code.to_vec(),
    };
    collector.scope(function, &scope);
    collector.variables
}

struct Collector<'a> {
    info: &'a DebugInfo,
    unit: UnitRef<'a, Bytes>,
    /// As in [`Location::Memory`], if known.
    frame_base: Option<Option<Register>>,
    variables: Vec<Variable>,
}

impl Collector<'_> {
    fn scope(&mut self, parent: Die, scope: &Scope) {
        for (die, entry) in self.info.children(parent) {
            let inlined = entry.tag() == gimli::DW_TAG_inlined_subroutine;
            match entry.tag() {
                gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter => {
                    self.variables.extend(self.variable(die, &entry, scope));
                }
                _ if scope.depth == DEEPEST_SCOPE || inlined && self.is_library(die) => {}
                gimli::DW_TAG_lexical_block | gimli::DW_TAG_inlined_subroutine => {
                    let code = self.info.ranges(die.unit, &entry);
                    let inner = Scope {
                        depth: scope.depth + 1,
                        function: if inlined { &code } else { &scope.function }.clone(),
                        code,
                    };
                    self.scope(die, &inner);
                }
                _ => {}
            }
        }
    }

    /// Code inlined from the C++ library is reported at the user's line, where the library's
    /// variables would mean nothing.
    fn is_library(&self, function: Die) -> bool {
        let symbol = self.info.symbol(function).unwrap_or_default();
        ["_ZSt", "_ZNS", "_ZNKS", "_ZN9__gnu", "_ZNK9__gnu"]
            .iter()
            .any(|prefix| symbol.starts_with(prefix))
    }

    fn variable(&self, die: Die, entry: &Entry, scope: &Scope) -> Option<Variable> {
        let name = self.info.name(die)?;
        if scope.depth > 0 && name.starts_with("__") {
            return None;
        }
        let of_type = Type::of(self.info, die);
        let size = of_type.size().unwrap_or(1);
        let mut homes = Vec::new();
        if let Some(location) = entry.attr(gimli::DW_AT_location) {
            if let Some(expression) = location.exprloc_value() {
                homes = self.homes(expression, EVERYWHERE, size);
            } else if let Ok(Some(mut list)) = self.unit.attr_locations(location.value()) {
                while let Ok(Some(item)) = list.next() {
                    homes.extend(self.homes(item.data, item.range.begin..item.range.end, size));
                }
            }
        }
        Some(Variable {
            name,
            of_type,
            homes,
            scope: scope.clone(),
        })
    }

    fn homes(&self, expression: Expression<Bytes>, code: Range<u64>, size: i64) -> Vec<Home> {
        let mut operations = expression.operations(self.unit.encoding());
        let (mut homes, mut pending, mut start) = (Vec::new(), Vec::new(), 0);
        let mut add = |operations: &[Operation<Bytes>], bytes: Range<i64>| {
            homes.extend(self.location(operations).map(|location| Home {
                code: code.clone(),
                location,
                bytes,
            }));
        };
        loop {
            match operations.next() {
                Ok(Some(Operation::Piece {
                    size_in_bits,
                    bit_offset: None,
                })) if start < size => {
                    let end = start + (size_in_bits / 8) as i64;
                    add(&std::mem::take(&mut pending), start..end.min(size));
                    start = end;
                }
                // After a piece that is counted in bits, we would lose our place.
                Ok(Some(Operation::Piece { .. })) => break,
                Ok(Some(operation)) => pending.push(operation),
                Ok(None) if start == 0 => break add(&pending, 0..size),
                _ => break,
            }
        }
        homes
    }

    fn location(&self, operations: &[Operation<Bytes>]) -> Option<Location> {
        let (base, mut offset) = match *operations.first()? {
            Operation::Register { register } if operations.len() == 1 => {
                return dwarf_register(register).map(Location::Register);
            }
            Operation::FrameOffset { offset } => (self.frame_base?, offset),
            Operation::RegisterOffset {
                register, offset, ..
            } => (Some(dwarf_register(register)?), offset),
            _ => return None,
        };
        let mut pointer = None;
        for operation in &operations[1..] {
            match *operation {
                Operation::PlusConstant { value } => offset = offset.wrapping_add_unsigned(value),
                Operation::Deref { size: 8, .. } if pointer.is_none() => {
                    pointer = Some(std::mem::take(&mut offset));
                }
                _ => return None,
            }
        }
        Some(match pointer {
            Some(pointer) => Location::Indirect(base, pointer, offset),
            None => Location::Memory(base, offset),
        })
    }
}

/// A variable whose address is taken keeps its place throughout its scope, though clang describes
/// it only in stretches.
pub fn extend_addressed(variables: &mut [Variable], module: &Module, flow: &DataFlow) {
    for variable in variables {
        let lasting = |home: &Home| {
            let Location::Memory(Some(base), offset) = home.location else {
                return None;
            };
            let at = module.code.index_of(home.code.start)?;
            let slot = flow.trace(module, base, at)?.plus(offset);
            let is_whole = home.bytes == (0..variable.of_type.size()?);
            (is_whole && flow.is_escaped(slot)).then(|| Home {
                code: EVERYWHERE,
                location: Location::Fixed(slot),
                bytes: home.bytes.clone(),
            })
        };
        let home = variable.homes.iter().find_map(lasting);
        variable.homes.extend(home);
    }
}

/// Gives a home to the variables that are in AddressSanitizer's `description` of
/// the frame at `base`. Optimising compilers leave them out of DWARF.
///
/// The description is their number, then for each its offset, its size, the length of its label,
/// and the label, which is `name:line`.
pub fn place_guarded(variables: &mut [Variable], base: Position, description: &str) {
    let words: Vec<&str> = description.split(' ').skip(1).collect();
    for [offset, size, _, label] in words.as_chunks().0 {
        let (Ok(offset), Ok(size)) = (offset.parse(), size.parse()) else {
            return;
        };
        let name = label.split(':').next().unwrap_or_default();
        for variable in &mut *variables {
            if variable.name == name && variable.of_type.size() == Some(size) {
                variable.homes.push(Home {
                    code: EVERYWHERE,
                    location: Location::Fixed(base.plus(offset)),
                    bytes: 0..size,
                });
            }
        }
    }
}
