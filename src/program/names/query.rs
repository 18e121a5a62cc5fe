//! The state of one query about one instruction, and the lookup of the variables that registers and
//! addresses stand for. `values`, `conditions`, `calls` and `pointers` add the other methods.

use std::cell::Cell;

use iced_x86::{Instruction, Register};

use super::data_flow::{Base, DataFlow, Symbolic, is_store};
use super::dwarf::{DebugInfo, DieRef};
use super::expression::Expression;
use super::objects::MemberSearch;
use super::sum::Sum;
use super::types::Type;
use super::variables::{Placement, Storage, Variable, covers};
use crate::program::Module;

/// The number of registers that one query may read. No name short enough to show needs more.
const MAX_STEPS: u32 = 100;

/// The analysis of a function, which is cached between queries.
pub struct FunctionInfo {
    pub die: DieRef,
    pub variables: Vec<Variable>,
    pub flow: DataFlow,
}

/// The point just before or just after the instruction with this index.
#[derive(Clone, Copy)]
pub enum Point {
    Before(usize),
    After(usize),
}

impl Point {
    pub fn index(self) -> usize {
        let (Self::Before(index) | Self::After(index)) = self;
        index
    }
}

pub struct NameQuery<'a> {
    pub module: &'a Module,
    pub info: &'a DebugInfo,
    pub function: &'a FunctionInfo,
    /// The instruction that the query is about. A name must be valid there, though the walk visits
    /// earlier instructions.
    pub queried: usize,
    /// The bases from which the addresses of variables in memory are counted.
    variable_bases: Vec<Base>,
    steps_left: Cell<u32>,
    /// Whether the walk is following one of several paths, and so must not fork again.
    pub has_forked: Cell<bool>,
}

impl<'a> NameQuery<'a> {
    pub fn new(
        module: &'a Module,
        info: &'a DebugInfo,
        function: &'a FunctionInfo,
        queried: usize,
    ) -> Self {
        let mut query = Self {
            module,
            info,
            function,
            queried,
            variable_bases: Vec::new(),
            steps_left: Cell::new(MAX_STEPS),
            has_forked: Cell::new(false),
        };
        let placements = query.placements(Point::Before(queried));
        let bases = placements
            .filter_map(|(_, placement)| Some(query.storage_address(placement, queried)?.base));
        query.variable_bases = bases.chain([Base::Frame, Base::Module]).collect();
        query
    }

    /// Counts one step of the walk, and returns `None` once none is left.
    pub fn take_step(&self) -> Option<()> {
        self.steps_left.set(self.steps_left.get().checked_sub(1)?);
        Some(())
    }

    pub fn instruction(&self, at: usize) -> Instruction {
        self.module.instruction(at)
    }

    pub fn resolve(&self, register: Register, at: usize) -> Option<Symbolic> {
        self.function.flow.resolve(self.module, register, at)
    }

    /// Returns whether a value is an address in the stack frame or among the module's variables.
    pub fn is_variable_address(&self, symbolic: Symbolic) -> bool {
        self.variable_bases.contains(&symbolic.base)
            || matches!(symbolic.base, Base::Written(Register::RSP, _))
    }

    fn code_address(&self, at: usize) -> u64 {
        self.module.code[at].address
    }

    /// Returns where each variable is at `point`, if it is in scope at the queried instruction.
    fn placements(
        &self,
        point: Point,
    ) -> impl Iterator<Item = (&'a Variable, &'a Placement)> + use<'a> {
        let (at, address) = match point {
            Point::Before(at) => (self.code_address(at), self.code_address(at)),
            Point::After(at) => (self.code_address(at), self.instruction(at).next_ip()),
        };
        let queried = self.code_address(self.queried);
        let visible = move |variable: &&Variable| {
            let scope = &variable.scope;
            covers(&scope.code, queried)
                || covers(&scope.code, at) && covers(&scope.function, queried)
        };
        let variables = self.function.variables.iter().filter(visible);
        variables.flat_map(move |variable| {
            // A start of 0 marks a location without a code range, valid within the scope only.
            let is_valid = move |placement: &&Placement| {
                placement.code.contains(&address)
                    && (placement.code.start != 0 || covers(&variable.scope.code, at))
            };
            let placements = variable.placements.iter().filter(is_valid);
            placements.map(move |placement| (variable, placement))
        })
    }

    /// Returns the address at which a variable is stored at `at`, or `None` if it is in a register.
    fn storage_address(&self, placement: &Placement, at: usize) -> Option<Symbolic> {
        let from = |base: Option<Register>, offset: i64| match base {
            Some(register) => Some(self.resolve(register, at)?.plus(offset)),
            None => Some(Base::Frame.plus(offset)),
        };
        match placement.storage {
            Storage::Register(_) => None,
            Storage::Memory(base, offset) => from(base, offset),
            Storage::Indirect(base, slot, offset) => {
                let flow = &self.function.flow;
                let (register, store) = flow.spilled(self.module, from(base, slot)?, at)?;
                Some(self.resolve(register, store)?.plus(offset))
            }
            Storage::Fixed(symbolic) => Some(symbolic),
        }
    }

    /// Returns the variable that a register holds. Ties go to the innermost scope, then to a
    /// variable in this very register over one in a copy, then to the one placed there last.
    pub fn variable_in(&self, register: Register, point: Point) -> Option<Expression> {
        let value = match point {
            Point::Before(at) => self.resolve(register, at).map(|value| (value, at)),
            Point::After(_) => None,
        };
        let candidate = |(variable, placement): (&'a Variable, &'a Placement)| {
            let Storage::Register(held_in) = placement.storage else {
                return None;
            };
            let size = placement.bytes.end - placement.bytes.start;
            let is_same = held_in == register.full_register();
            let is_copy = |(value, at)| {
                size >= register.size() as i64 && self.resolve(held_in, at) == Some(value)
            };
            if !is_same && !value.is_some_and(is_copy)
                || value.is_some_and(|(value, at)| self.has_changed(variable, placement, value, at))
            {
                return None;
            }
            let whole = Expression::name(&variable.name, variable.ty.clone());
            let size = match variable.ty {
                Type::Record { .. } | Type::Array(..) => size.min(register.size() as i64),
                _ => size,
            };
            let mut search = MemberSearch::new(self.info, Some(size.try_into().ok()?));
            let part = search.at_offset(whole, &placement.bytes.start.into())?;
            Some(((variable.scope.depth, is_same, placement.code.start), part))
        };
        let candidates = self.placements(point).filter_map(candidate);
        Some(candidates.max_by_key(|(rank, _)| *rank)?.1.machine_value())
    }

    /// Returns whether a variable that had `value` at `at` has another at the queried instruction.
    /// A change within one line does not count, since `*p` is a good enough name for `*p++`.
    fn has_changed(
        &self,
        variable: &Variable,
        then: &Placement,
        value: Symbolic,
        at: usize,
    ) -> bool {
        let queried = self.code_address(self.queried);
        let differs = |now: &Placement| match now.storage {
            Storage::Register(register)
                if now.code.contains(&queried) && now.bytes == then.bytes =>
            {
                self.resolve(register, self.queried) != Some(value)
            }
            _ => false,
        };
        variable.placements.iter().any(differs) && self.line_distance(at) != Some(0)
    }

    /// Returns how many lines `at` is from the queried instruction, in the innermost function,
    /// inlined or not, that contains both.
    fn line_distance(&self, at: usize) -> Option<u32> {
        let frames = |at| self.module.frames(self.code_address(at)).into_iter().rev();
        let shared = frames(at).zip(frames(self.queried));
        let mut distances = shared.map(|(a, b)| a.line.abs_diff(b.line)).peekable();
        distances.peek()?;
        Some(distances.find(|&distance| distance != 0).unwrap_or(0))
    }

    /// Returns whether `at` is close enough to the queried line for a reader to connect the two.
    pub fn is_near(&self, at: usize) -> bool {
        const MAX_LINES: u32 = 10;
        self.line_distance(at)
            .is_none_or(|lines| lines <= MAX_LINES)
    }

    /// Returns whether memory loaded at `at`, on another line, is written before the queried one.
    pub fn is_overwritten(&self, at: usize) -> bool {
        const MAX_SCANNED: usize = 500;
        let address = |at| {
            let instruction = self.instruction(at);
            let offset = instruction.memory_displacement64() as i64;
            match instruction.memory_base() {
                Register::RIP => Some(Base::Module.plus(offset)),
                base => Some(self.resolve(base, at)?.plus(offset)),
            }
        };
        let loaded = address(at);
        let overwrites = |next| is_store(&self.instruction(next)) && address(next) == loaded;
        loaded.is_some()
            && (at + 1..self.queried).take(MAX_SCANNED).any(overwrites)
            && self.line_distance(at) != Some(0)
    }

    /// Returns the object of `size` bytes at `address` or, without a size, the one starting there.
    pub fn object(&self, address: &Sum, size: Option<u8>, point: Point) -> Option<Expression> {
        let mut search = MemberSearch::new(self.info, size);
        if let Some((pointer, offset)) = address.split_pointer() {
            return search.through_pointer(&pointer, &offset);
        }
        let (variable, offset) = self.variable_at(address, point)?;
        if size.is_none() && offset.as_constant() == Some(0) {
            // This address may really be the one-past-the-end pointer of the preceding array.
            let before = self.variable_at(&address.clone().plus((-1).into())?, point);
            if before.is_some_and(|(before, _)| matches!(before.ty, Type::Array(..))) {
                return None;
            }
        }
        search.at_offset(variable, &offset)
    }

    /// Returns the variable that an address points into, and the offset within it.
    pub fn variable_at(&self, address: &Sum, point: Point) -> Option<(Expression, Sum)> {
        let (variable, constant) = match address.base {
            // Code that is not position-independent has addresses as plain numbers.
            None if self.module.elf.span.start == 0 => return None,
            None | Some(Base::Module) => self.static_at(address.constant as u64)?,
            Some(base) => self.local_at(base, address.constant, point)?,
        };
        let offset = Sum {
            terms: address.terms.clone(),
            ..constant.into()
        };
        Some((variable, offset))
    }

    /// Returns the innermost local variable that covers `base + offset`, and the offset within it.
    fn local_at(&self, base: Base, offset: i64, point: Point) -> Option<(Expression, i64)> {
        let candidates = self.placements(point).filter_map(|(variable, placement)| {
            let start = self.storage_address(placement, point.index())?;
            (start.base == base).then_some(())?;
            let inner = (offset.checked_sub(start.offset)?).checked_add(placement.bytes.start)?;
            (placement.bytes.contains(&inner)).then_some((variable, inner))
        });
        let (variable, inner) = candidates.max_by_key(|(variable, _)| variable.scope.depth)?;
        Some((Expression::name(&variable.name, variable.ty.clone()), inner))
    }

    /// Returns the global or static variable that covers `address`, and the offset within it.
    fn static_at(&self, address: u64) -> Option<(Expression, i64)> {
        let elf = &self.module.elf;
        // Data may lie after the code (GNU ld) or before it (lld), so only the code is excluded.
        let code = elf.functions.first()?.range.start..elf.functions.last()?.range.end;
        if !elf.span.contains(&address) || code.contains(&address) {
            return None;
        }
        let unit = self.function.die.unit;
        let declared = || Some((self.external(elf.data_names.get(&address)?)?, 0));
        let defined = self.info.unit_indexes(unit).find_map(|index| {
            let statics = &index.statics;
            let next = statics.partition_point(|&(start, _)| start <= address);
            let (start, die) = statics[next.checked_sub(1)?];
            let inner = (address - start) as i64;
            let ty = Type::declared(self.info, die);
            (inner < ty.size()?).then_some((die, inner))
        });
        match defined {
            Some((die, inner)) => Some((self.global(die)?, inner)),
            None if elf.is_import_slot(address) => None,
            None => declared(),
        }
    }

    /// Returns the variable that the linker knows as `symbol`.
    pub fn external(&self, symbol: &str) -> Option<Expression> {
        let mut indexes = self.info.unit_indexes(self.function.die.unit);
        let &die = indexes.find_map(|index| index.externals.get(symbol))?;
        (self.info.entry(die)?.tag() == gimli::DW_TAG_variable).then_some(())?;
        self.global(die)
    }

    /// Returns the variable at `die`, unless its name marks it as a fuzzer's or a sanitizer's.
    fn global(&self, die: DieRef) -> Option<Expression> {
        let name = self.info.name(die).filter(|name| !name.starts_with("__"))?;
        Some(Expression::name(&name, Type::declared(self.info, die)))
    }
}
