//! Reads a function's parameters and local variables from DWARF, with where each is stored at each
//! instruction, and fills the gaps that compilers leave in those locations.

use std::ops::Range;

use gimli::{Expression, Operation, UnitRef};
use iced_x86::Register;

use super::data_flow::{DataFlow, Symbolic, dwarf_register};
use super::dwarf::{DebugEntry, DebugInfo, DieRef, fixed_address};
use super::types::Type;
use crate::program::Module;
use crate::program::debug_sections::Bytes;

const MAX_SCOPE_DEPTH: usize = 64;
/// The code range of a location that is valid throughout its variable's scope.
const EVERYWHERE: Range<u64> = 0..u64::MAX;

/// Where a variable's bytes are kept.
#[derive(Clone, Copy, Debug)]
pub enum Storage {
    Register(Register),
    /// Memory at an offset from a register or, for `None`, from the canonical frame address.
    Memory(Option<Register>, i64),
    /// `Indirect(base, slot, offset)` is memory at `*(base + slot) + offset`, with a base as above.
    Indirect(Option<Register>, i64, i64),
    /// Memory at an address that we have inferred, because DWARF does not give it.
    Fixed(Symbolic),
}

/// An entry of a location list: where a variable, or a piece of it, is during a range of code.
pub struct Placement {
    pub code: Range<u64>,
    pub storage: Storage,
    /// The bytes of the variable that are stored there.
    pub bytes: Range<i64>,
}

pub struct Variable {
    pub name: String,
    pub ty: Type,
    pub placements: Vec<Placement>,
    /// The address of a static variable, which has no placements.
    pub fixed_address: Option<u64>,
    pub scope: Scope,
}

/// The lexical block or the function in which a variable is declared.
#[derive(Clone)]
pub struct Scope {
    /// The number of blocks and inlined calls around the scope.
    pub depth: usize,
    pub code: Vec<Range<u64>>,
    /// The code of the function that contains the scope, which may be an inlined one.
    pub function: Vec<Range<u64>>,
}

pub fn covers(code: &[Range<u64>], address: u64) -> bool {
    code.iter().any(|range| range.contains(&address))
}

/// Returns the variables of the function that occupies `code`, and of those inlined into it.
pub fn read(info: &DebugInfo, function: DieRef, code: &[Range<u64>]) -> Vec<Variable> {
    let (Some(unit), Some(entry)) = (info.unit(function.unit), info.entry(function)) else {
        return Vec::new();
    };
    let first_operation = || {
        let expression = entry.attr(gimli::DW_AT_frame_base)?.exprloc_value()?;
        expression.operations(unit.encoding()).next().ok()?
    };
    let frame_base = match first_operation() {
        Some(Operation::CallFrameCFA) => Some(None),
        Some(Operation::Register { register }) => dwarf_register(register).map(Some),
        _ => None,
    };
    let mut collector = VariableCollector {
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
    collector.collect(function, &scope);
    collector.variables
}

struct VariableCollector<'a> {
    info: &'a DebugInfo,
    unit: UnitRef<'a, Bytes>,
    /// The base of `DW_OP_fbreg`, as in [`Storage::Memory`], or `None` if it is unknown.
    frame_base: Option<Option<Register>>,
    variables: Vec<Variable>,
}

impl VariableCollector<'_> {
    /// Collects the variables of `parent`, whose scope is `scope`, and of the scopes within it.
    fn collect(&mut self, parent: DieRef, scope: &Scope) {
        for (die, entry) in self.info.children(parent) {
            let inlined = entry.tag() == gimli::DW_TAG_inlined_subroutine;
            match entry.tag() {
                gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter => {
                    self.variables.extend(self.variable(die, &entry, scope));
                }
                _ if scope.depth == MAX_SCOPE_DEPTH || inlined && self.is_library(die) => {}
                gimli::DW_TAG_lexical_block | gimli::DW_TAG_inlined_subroutine => {
                    let code = self.info.ranges(die.unit, &entry);
                    let inner = Scope {
                        depth: scope.depth + 1,
                        function: if inlined { &code } else { &scope.function }.clone(),
                        code,
                    };
                    self.collect(die, &inner);
                }
                _ => {}
            }
        }
    }

    /// Returns whether a function is the C++ library's. Its inlined code is reported at the user's
    /// line, where the library's variables would mean nothing.
    fn is_library(&self, function: DieRef) -> bool {
        let symbol = self.info.symbol(function).unwrap_or_default();
        let prefixes = ["_ZSt", "_ZNS", "_ZNKS", "_ZN9__gnu", "_ZNK9__gnu"];
        prefixes.iter().any(|prefix| symbol.starts_with(prefix))
    }

    fn variable(&self, die: DieRef, entry: &DebugEntry, scope: &Scope) -> Option<Variable> {
        let name = self.info.name(die)?;
        if scope.depth > 0 && name.starts_with("__") {
            return None;
        }
        let ty = Type::declared(self.info, die);
        let size = ty.size().unwrap_or(1);
        let mut placements = Vec::new();
        let location = entry.attr_value(gimli::DW_AT_location);
        if let Some(expression) = location.as_ref().and_then(|value| value.exprloc_value()) {
            placements = self.pieces(expression, EVERYWHERE, size);
        } else if let Some(Ok(Some(list))) = location.map(|value| self.unit.attr_locations(value)) {
            for listed in list.map_while(Result::ok) {
                let code = listed.range.begin..listed.range.end;
                placements.extend(self.pieces(listed.data, code, size));
            }
        }
        Some(Variable {
            name,
            ty,
            placements,
            fixed_address: fixed_address(self.unit, entry),
            scope: scope.clone(),
        })
    }

    /// Splits a location expression into an entry for each piece of a variable of `size` bytes.
    fn pieces(&self, expression: Expression<Bytes>, code: Range<u64>, size: i64) -> Vec<Placement> {
        let mut operations = expression.operations(self.unit.encoding());
        let (mut placements, mut pending, mut start) = (Vec::new(), Vec::new(), 0);
        let mut add = |operations: &[Operation<Bytes>], bytes: Range<i64>| {
            placements.extend(self.storage(operations).map(|storage| Placement {
                code: code.clone(),
                storage,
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
                // A piece with a bit offset, or past the variable's end, cannot be placed.
                Ok(Some(Operation::Piece { .. })) => break,
                Ok(Some(operation)) => pending.push(operation),
                Ok(None) if start == 0 => break add(&pending, 0..size),
                _ => break,
            }
        }
        placements
    }

    /// Interprets the operations of one piece. Only the forms in [`Storage`] are understood.
    fn storage(&self, operations: &[Operation<Bytes>]) -> Option<Storage> {
        let (base, mut offset) = match *operations.first()? {
            Operation::Register { register } if operations.len() == 1 => {
                return dwarf_register(register).map(Storage::Register);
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
            Some(pointer) => Storage::Indirect(base, pointer, offset),
            None => Storage::Memory(base, offset),
        })
    }
}

/// If a variable's address is taken, makes its stack slot valid throughout its scope. Such a
/// variable cannot move, but clang describes its location only in parts of the scope.
pub fn extend_escaped_slots(variables: &mut [Variable], module: &Module, flow: &DataFlow) {
    for variable in variables {
        let permanent = |placement: &Placement| {
            let Storage::Memory(Some(base), offset) = placement.storage else {
                return None;
            };
            let at = module.code.index_of(placement.code.start)?;
            let slot = flow.resolve(module, base, at)?.plus(offset);
            let is_whole = placement.bytes == (0..variable.ty.size()?);
            (is_whole && flow.is_escaped(slot)).then(|| Placement {
                code: EVERYWHERE,
                storage: Storage::Fixed(slot),
                bytes: placement.bytes.clone(),
            })
        };
        let placement = variable.placements.iter().find_map(permanent);
        variable.placements.extend(placement);
    }
}

/// Locates the variables that are in AddressSanitizer's `description` of the frame at `base`.
/// Optimising compilers leave their locations out of DWARF.
///
/// The description is the number of variables, then for each its offset, its size, the length of
/// its label, and the label, which is `name:line`.
pub fn locate_in_asan_frame(variables: &mut [Variable], base: Symbolic, description: &str) {
    let words: Vec<&str> = description.split(' ').skip(1).collect();
    for [offset, size, _, label] in words.as_chunks().0 {
        let (Ok(offset), Ok(size)) = (offset.parse(), size.parse()) else {
            return;
        };
        let name = label.split(':').next().unwrap_or_default();
        for variable in &mut *variables {
            if variable.name == name && variable.ty.size() == Some(size) {
                variable.placements.push(Placement {
                    code: EVERYWHERE,
                    storage: Storage::Fixed(base.plus(offset)),
                    bytes: 0..size,
                });
            }
        }
    }
}
