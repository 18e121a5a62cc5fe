//! One question about one instruction: which variables its registers and addresses stand for.

use std::cell::Cell;

use iced_x86::{Instruction, Register};

use super::dwarf::{DebugInfo, Die};
use super::expression::Expression;
use super::flow::{DataFlow, Position, Root, is_store};
use super::objects::Search;
use super::sum::Sum;
use super::types::Type;
use super::variables::{Home, Location, Variable, covers};
use crate::program::Module;

/// How many values one question may look into. No name short enough to show takes more.
const MOST_STEPS: u32 = 100;

/// What is kept of a function between questions.
pub struct Function {
    pub die: Die,
    pub variables: Vec<Variable>,
    pub flow: DataFlow,
}

/// Just before or just after an instruction.
#[derive(Clone, Copy)]
pub enum Moment {
    Before(usize),
    After(usize),
}

pub struct Query<'a> {
    pub module: &'a Module,
    pub info: &'a DebugInfo,
    pub function: &'a Function,
    /// The instruction asked about.
    pub subject: usize,
    /// What the addresses of variables in memory are counted from.
    frames: Vec<Root>,
    steps_left: Cell<u32>,
    /// Whether the walk is in one of several ways, and so must not fork again.
    pub has_forked: Cell<bool>,
}

impl<'a> Query<'a> {
    pub fn new(
        module: &'a Module,
        info: &'a DebugInfo,
        function: &'a Function,
        subject: usize,
    ) -> Self {
        let mut query = Self {
            module,

            info,
            function,
            subject,
            frames: Vec::new(),
            steps_left: Cell::new(MOST_STEPS),
            has_forked: Cell::new(false),
        };
        let homes = query.homes(Moment::Before(subject));
        let roots = homes.filter_map(|(_, home)| Some(query.start(home, subject)?.root));
        query.frames = roots.chain([Root::Frame, Root::Module]).collect();
        query
    }

    /// `None` once the question has taken too long.
    pub fn spend(&self) -> Option<()> {
        self.steps_left.set(self.steps_left.get().checked_sub(1)?);
        Some(())
    }

    pub fn instruction(&self, at: usize) -> Instruction {
        self.module.instruction(at)
    }

    pub fn trace(&self, register: Register, at: usize) -> Option<Position> {
        self.function.flow.trace(self.module, register, at)
    }

    /// Whether it is an address among variables.
    pub fn is_anchored(&self, position: Position) -> bool {
        self.frames.contains(&position.root)
            || matches!(position.root, Root::Written(Register::RSP, _))
    }

    fn code_address(&self, at: usize) -> u64 {
        self.module.code[at].address
    }

    /// Where the variables are that are in scope, and that mean something at the subject.
    fn homes(&self, moment: Moment) -> impl Iterator<Item = (&'a Variable, &'a Home)> + use<'a> {
        let (at, address) = match moment {
            Moment::Before(at) => (self.code_address(at), self.code_address(at)),
            Moment::After(at) => (self.code_address(at), self.instruction(at).next_ip()),
        };
        let subject = self.code_address(self.subject);
        let visible = move |variable: &&Variable| {
            let scope = &variable.scope;
            covers(&scope.code, subject)
                || covers(&scope.code, at) && covers(&scope.function, subject)
        };
        let variables = self.function.variables.iter().filter(visible);
        variables.flat_map(move |variable| {
            // A location without a range of its own holds only within the scope.
            let holds = move |home: &&Home| {
                home.code.contains(&address)
                    && (home.code.start != 0 || covers(&variable.scope.code, at))
            };
            let homes = variable.homes.iter().filter(holds);
            homes.map(move |home| (variable, home))
        })
    }

    /// The address of a home in memory.
    fn start(&self, home: &Home, at: usize) -> Option<Position> {
        let from = |base: Option<Register>, offset: i64| match base {
            Some(register) => Some(self.trace(register, at)?.plus(offset)),
            None => Some(Position {
                root: Root::Frame,
                offset,
            }),
        };
        match home.location {
            Location::Register(_) => None,
            Location::Memory(base, offset) => from(base, offset),
            Location::Indirect(base, slot, offset) => {
                let flow = &self.function.flow;
                let (register, store) = flow.spilled(self.module, from(base, slot)?, at)?;
                Some(self.trace(register, store)?.plus(offset))
            }
            Location::Fixed(position) => Some(position),
        }
    }

    /// The variable that a register holds: the innermost, and then the latest to arrive.
    pub fn variable_in(&self, register: Register, moment: Moment) -> Option<Expression> {
        let value = match moment {
            Moment::Before(at) => self.trace(register, at).map(|value| (value, at)),
            Moment::After(_) => None,
        };
        let candidate = |(variable, home): (&'a Variable, &'a Home)| {
            let Location::Register(held_in) = home.location else {
                return None;
            };
            let size = home.bytes.end - home.bytes.start;
            let is_same = held_in == register.full_register();
            let is_copy = |(value, at)| {
                size >= register.size() as i64 && self.trace(held_in, at) == Some(value)
            };
            if !is_same && !value.is_some_and(is_copy)
                || value.is_some_and(|(value, at)| self.has_changed(variable, home, value, at))
            {
                return None;
            }
            let whole = Expression::name(&variable.name, variable.of_type.clone());
            let size = match variable.of_type {
                Type::Record { .. } | Type::Array(..) => size.min(register.size() as i64),
                _ => size,
            };
            let mut search = Search::new(self.info, Some(size.try_into().ok()?));
            let part = search.within(whole, &home.bytes.start.into())?;
            Some(((variable.scope.depth, is_same, home.code.start), part))
        };
        let candidates = self.homes(moment).filter_map(candidate);
        Some(candidates.max_by_key(|(rank, _)| *rank)?.1.stored())
    }

    /// Whether a variable that had `value` at `at`, on another line, has another by the subject.
    /// Within a line, `*p++` is well enough called `*p`.
    fn has_changed(&self, variable: &Variable, then: &Home, value: Position, at: usize) -> bool {
        let subject = self.code_address(self.subject);
        let differs = |now: &Home| match now.location {
            Location::Register(register) => {
                now.code.contains(&subject)
                    && now.bytes == then.bytes
                    && self.trace(register, self.subject) != Some(value)
            }
            _ => false,
        };
        variable.homes.iter().any(differs) && self.lines_from_subject(at) != Some(0)
    }

    /// How many lines apart it is from the subject, in the innermost function that has both.
    fn lines_from_subject(&self, at: usize) -> Option<u32> {
        let frames = |at| self.module.frames(self.code_address(at)).into_iter().rev();
        let shared = frames(at).zip(frames(self.subject));
        let mut distances = shared.map(|(a, b)| a.line.abs_diff(b.line)).peekable();
        distances.peek()?;
        Some(distances.find(|&distance| distance != 0).unwrap_or(0))
    }

    /// Whether a reader at the subject's line would connect it with what was done at `at`.
    pub fn is_near(&self, at: usize) -> bool {
        const NEAR: u32 = 10;
        self.lines_from_subject(at)
            .is_none_or(|lines| lines <= NEAR)
    }

    /// Whether what was loaded at `at`, on another line, is written again before the subject.
    pub fn is_overwritten(&self, at: usize) -> bool {
        const FARTHEST: usize = 500;
        let place = |at| {
            let instruction = self.instruction(at);
            let offset = instruction.memory_displacement64() as i64;
            match instruction.memory_base() {
                Register::RIP => Some((Root::Module, offset)),
                base => self
                    .trace(base, at)
                    .map(|base| (base.root, base.plus(offset).offset)),
            }
        };
        let loaded = place(at);
        let overwrites = |next| is_store(&self.instruction(next)) && place(next) == loaded;
        loaded.is_some()
            && (at + 1..self.subject).take(FARTHEST).any(overwrites)
            && self.lines_from_subject(at) != Some(0)
    }

    /// What an access of `size` bytes at `address` touches or, without a size, what starts there.
    pub fn object(&self, address: &Sum, size: Option<u8>, moment: Moment) -> Option<Expression> {
        let mut search = Search::new(self.info, size);
        if let Some((pointer, offset)) = address.split_pointer() {
            return search.behind(&pointer, &offset);
        }
        let (variable, offset) = self.variable_at(address, moment)?;
        if size.is_none() && offset.as_constant() == Some(0) {
            // The start of one variable is also the end of the one before.
            let before = self.variable_at(&address.clone().plus((-1).into())?, moment);
            if before.is_some_and(|(before, _)| matches!(before.of_type, Type::Array(..))) {
                return None;
            }
        }
        search.within(variable, &offset)
    }

    /// The variable into which an address points, and how far.
    pub fn variable_at(&self, address: &Sum, moment: Moment) -> Option<(Expression, Sum)> {
        let (variable, constant) = match address.anchor {
            // Code that is not position-independent has addresses as plain numbers.
            None if self.module.elf.span.start == 0 => return None,
            None | Some(Root::Module) => self.static_at(address.constant as u64)?,
            Some(root) => self.local_at(root, address.constant, moment)?,
        };
        let offset = Sum {
            terms: address.terms.clone(),
            ..constant.into()
        };
        Some((variable, offset))
    }

    fn local_at(&self, root: Root, offset: i64, moment: Moment) -> Option<(Expression, i64)> {
        let (Moment::Before(at) | Moment::After(at)) = moment;
        let candidates = self.homes(moment).filter_map(|(variable, home)| {
            let start = self.start(home, at).filter(|start| start.root == root)?;
            let inner = (offset.checked_sub(start.offset)?).checked_add(home.bytes.start)?;
            home.bytes.contains(&inner).then_some((variable, inner))
        });
        let (variable, inner) = candidates.max_by_key(|(variable, _)| variable.scope.depth)?;
        let name = Expression::name(&variable.name, variable.of_type.clone());
        Some((name, inner))
    }

    fn static_at(&self, address: u64) -> Option<(Expression, i64)> {
        let elf = &self.module.elf;
        // GNU ld puts constants after the code, and lld before it.
        let code = elf.functions.first()?.range.start..elf.functions.last()?.range.end;
        if !elf.span.contains(&address) || code.contains(&address) {
            return None;
        }
        let unit = self.function.die.unit;
        let declared = || Some((self.external(elf.data_names.get(&address)?)?, 0));
        let defined = self.info.outlines(unit).find_map(|outline| {
            let statics = &outline.statics;
            let next = statics.partition_point(|&(start, _)| start <= address);
            let (start, die) = statics[next.checked_sub(1)?];
            let inner = (address - start) as i64;
            let of_type = Type::of(self.info, die);
            (inner < of_type.size()?).then_some((die, inner))
        });
        match defined {
            Some((die, inner)) => Some((self.global(die)?, inner)),
            None if elf.is_import_slot(address) => None,
            None => declared(),
        }
    }

    /// The variable that the linker knows as `symbol`.
    pub fn external(&self, symbol: &str) -> Option<Expression> {
        let mut outlines = self.info.outlines(self.function.die.unit);
        let &die = outlines.find_map(|outline| outline.externals.get(symbol))?;
        (self.info.entry(die)?.tag() == gimli::DW_TAG_variable).then_some(())?;
        self.global(die)
    }

    /// A fuzzer's instrumentation has variables too, which mean nothing in the source.
    fn global(&self, die: Die) -> Option<Expression> {
        let name = self.info.name(die).filter(|name| !name.starts_with("__"))?;
        Some(Expression::name(&name, Type::of(self.info, die)))
    }
}
