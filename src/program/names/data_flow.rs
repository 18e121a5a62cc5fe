//! The data flow within one function: which instruction last wrote each register (its reaching
//! definition), and what was spilled to each stack slot.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::clobbers::Clobbers;
use crate::program::sanitizer::ASAN_FRAME_MAGIC;
use crate::program::{Module, Registers, UnwindTable};

/// The number of tracked locations: the general registers by number, then the flags.
const TRACKED_LOCATIONS: usize = 17;
const FLAGS_LOCATION: usize = 16;
/// The stand-in for an instruction's index when a register was last written by the caller.
const CALLER_WRITER: u32 = u32::MAX - 1;

/// The lowest and the highest index of the instructions that may have last written a register. Two
/// bounds stand in for the whole set, because they are enough to tell whether it has one member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Writers(u32, u32);

impl Writers {
    const NONE: Self = Self(u32::MAX, 0);
    /// The writers of a register that still holds what the caller left in it.
    pub const CALLER: Self = Self(CALLER_WRITER, CALLER_WRITER);

    /// Returns the writer if there is exactly one, and it is in the function.
    pub fn only(self) -> Option<usize> {
        (self.0 == self.1 && self.0 != CALLER_WRITER).then_some(self.0 as usize)
    }
}

/// A value that is unknown before the program runs, but can be recognised wherever it recurs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    /// The canonical frame address: the stack pointer before the call that entered the function.
    Frame,
    /// The address at which the module's link-time address 0 is loaded.
    Module,
    /// Whatever these instructions left in the register.
    Written(Register, Writers),
}

/// A base plus a constant. Two registers with equal symbolic values hold the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Symbolic {
    pub base: Base,
    pub offset: i64,
}

impl Base {
    pub fn plus(self, offset: i64) -> Symbolic {
        Symbolic { base: self, offset }
    }
}

impl Symbolic {
    pub fn plus(self, offset: i64) -> Self {
        self.base.plus(self.offset.wrapping_add(offset))
    }
}

/// One function's data flow. A "node" is a position in `indices`, and indexes the other lists.
pub struct DataFlow {
    /// The indices of the function's instructions in the module, in ascending order.
    indices: Vec<usize>,
    /// The last writers of each register, before each node.
    writers: Vec<[Writers; TRACKED_LOCATIONS]>,
    /// The registers that each node changes.
    written: Vec<Registers>,
    predecessors: Vec<Vec<usize>>,
    /// For each range of code in order, the register and offset that give the frame address.
    frame: Vec<(Range<u64>, gimli::Register, i64)>,
    /// The instructions that write to each stack slot.
    stores: HashMap<Symbolic, Vec<usize>>,
    /// The stack slots whose address is taken, and which may therefore be written unseen.
    escaped: HashSet<Symbolic>,
}

impl DataFlow {
    /// Analyses the function whose instructions lie in the address ranges `code`.
    pub fn new(module: &Module, unwind: &UnwindTable, code: &[Range<u64>]) -> Self {
        let all = &module.code.instructions;
        let index = |address| all.partition_point(|summary| summary.address < address);
        let indices = (code.iter()).flat_map(|range| index(range.start)..index(range.end));
        let indices = Vec::from_iter(indices.collect::<BTreeSet<usize>>());
        let rules = |range: &Range<u64>| unwind.frame_address_rules(range.start);
        let mut frame: Vec<_> = code.iter().filter_map(rules).flatten().collect();
        frame.sort_by_key(|(code, ..)| code.start);
        let mut flow = Self {
            writers: vec![[Writers::NONE; TRACKED_LOCATIONS]; indices.len()],
            predecessors: vec![Vec::new(); indices.len()],
            written: Vec::new(),
            indices,
            frame,
            stores: HashMap::new(),
            escaped: HashSet::new(),
        };
        flow.find_writers(module);
        flow.find_stores(module);
        flow
    }

    pub fn len(&self) -> usize {
        self.indices.len()
    }

    fn node(&self, at: usize) -> Option<usize> {
        self.indices.binary_search(&at).ok()
    }

    /// Propagates the writers of each register along the function's edges, to a fixed point.
    fn find_writers(&mut self, module: &Module) {
        let code = &module.code;
        let successors = |&at: &usize| code.successors(at).filter_map(|n| self.node(n)).collect();
        let successors: Vec<Vec<usize>> = self.indices.iter().map(successors).collect();
        for (node, next) in successors.iter().enumerate() {
            next.iter().for_each(|&n| self.predecessors[n].push(node));
        }
        let mut clobbers = Clobbers::default();
        self.written = Vec::from_iter(self.indices.iter().map(|&at| clobbers.written(code, at)));
        let mut pending = BTreeSet::new();
        for (node, &at) in self.indices.iter().enumerate() {
            let summary = &code[at];
            if summary.is_entry || self.predecessors[node].is_empty() && !summary.ignored {
                // A node without predecessors may be an exception's landing pad, where the
                // callee-saved registers keep the function's values and not the caller's.
                for (n, writers) in self.writers[node].iter_mut().enumerate() {
                    if summary.is_entry || !Registers::PRESERVED.intersects(tracked(n)) {
                        *writers = Writers::CALLER;
                    }
                }
                pending.insert(node);
            }
        }
        while let Some(node) = pending.pop_first() {
            let (at, mut after) = (self.indices[node], self.writers[node]);
            let written = self.written[node];
            for n in (0..TRACKED_LOCATIONS).filter(|&n| written.intersects(tracked(n))) {
                after[n] = Writers(at as u32, at as u32);
            }
            for &next in &successors[node] {
                let before = self.writers[next];
                for (known, new) in self.writers[next].iter_mut().zip(after) {
                    *known = Writers(known.0.min(new.0), known.1.max(new.1));
                }
                if before != self.writers[next] {
                    pending.insert(next);
                }
            }
        }
    }

    fn find_stores(&mut self, module: &Module) {
        for node in 0..self.indices.len() {
            let (at, instruction) = (self.indices[node], module.instruction(self.indices[node]));
            let is_lea = instruction.mnemonic() == Mnemonic::Lea;
            let stores = is_store(&instruction);
            let slot = (is_lea || stores).then(|| self.stack_slot(module, at));
            match slot.flatten() {
                Some(slot) if is_lea => drop(self.escaped.insert(slot)),
                Some(slot) => self.stores.entry(slot).or_default().push(at),
                None => {}
            }
        }
    }

    /// Returns the instruction that last wrote `register` before `at`, if only one can have.
    pub fn writer(&self, register: Register, at: usize) -> Option<usize> {
        self.writers(register, at)?.only()
    }

    pub fn flags_writer(&self, at: usize) -> Option<usize> {
        self.writers[self.node(at)?][FLAGS_LOCATION].only()
    }

    fn writers(&self, register: Register, at: usize) -> Option<Writers> {
        register.is_gpr().then_some(())?;
        Some(self.writers[self.node(at)?][register.full_register().number()])
    }

    /// Returns what `register` holds before `at`, looking through copies and added constants.
    pub fn resolve(&self, module: &Module, register: Register, at: usize) -> Option<Symbolic> {
        const MAX_COPIES: usize = 32;
        let (mut register, mut at, mut offset) = (register.full_register(), at, 0i64);
        for _ in 0..MAX_COPIES {
            let address = module.code[at].address;
            let rule = self.frame.partition_point(|(code, ..)| code.end <= address);
            if let Some((code, base, distance)) = self.frame.get(rule)
                && code.contains(&address)
                && dwarf_register(*base) == Some(register)
            {
                return Some(Base::Frame.plus(offset.wrapping_sub(*distance)));
            }
            let writers = self.writers(register, at)?;
            let copy = |at| Some((at, copied(&module.instruction(at), register)?));
            let Some((writer, (source, added))) = writers.only().and_then(copy) else {
                return Some(Base::Written(register, writers).plus(offset));
            };
            (register, at, offset) = (source, writer, offset.wrapping_add(added));
            if register == Register::RIP {
                return Some(Base::Module.plus(offset));
            }
        }
        None
    }

    /// Returns the address of the memory operand at `at`, if it is a fixed slot on the real stack,
    /// as opposed to AddressSanitizer's fake one.
    pub fn stack_slot(&self, module: &Module, at: usize) -> Option<Symbolic> {
        let instruction = module.instruction(at);
        if instruction.memory_index() != Register::None {
            return None;
        }
        let base = self.resolve(module, instruction.memory_base(), at)?;
        matches!(base.base, Base::Frame | Base::Written(Register::RSP, _))
            .then(|| base.plus(instruction.memory_displacement64() as i64))
    }

    /// Returns the register that was last spilled to `slot` before `at`, and the spill's index.
    pub fn spilled(&self, module: &Module, slot: Symbolic, at: usize) -> Option<(Register, usize)> {
        let store = match &self.stores.get(&slot)?[..] {
            _ if self.escaped.contains(&slot) => return None,
            &[only] => only,
            stores => {
                let is_store = |node: usize| stores.binary_search(&self.indices[node]).is_ok();
                self.last_matching(is_store, at, 1)?.pop()?
            }
        };
        let instruction = module.instruction(store);
        (instruction.mnemonic() == Mnemonic::Mov && instruction.op1_register().is_gpr())
            .then(|| (instruction.op1_register(), store))
    }

    /// Returns all the possible last writers of `register` before `at`, if they are few.
    pub fn all_writers(&self, register: Register, at: usize) -> Option<Vec<usize>> {
        const MAX_WRITERS: usize = 4;
        let writes = |node: usize| self.written[node].intersects(Registers::containing(register));
        self.last_matching(writes, at, MAX_WRITERS)
    }

    /// Returns the last instruction that `matches` on each path to `at`. Returns `None` if there
    /// are more than `max`, or if a path has none.
    fn last_matching(
        &self,
        matches: impl Fn(usize) -> bool,
        at: usize,
        max: usize,
    ) -> Option<Vec<usize>> {
        const MAX_VISITED: usize = 2000;
        let (mut seen, mut pending) = (HashSet::new(), vec![self.node(at)?]);
        let mut found = Vec::new();
        while let Some(node) = pending.pop() {
            for &before in self.predecessors[node].iter().filter(|&&n| seen.insert(n)) {
                match matches(before) {
                    true => found.push(self.indices[before]),
                    false => pending.push(before),
                }
            }
            let is_start = self.predecessors[node].is_empty()
                && self.writers[node][FLAGS_LOCATION] != Writers::NONE;
            if is_start || seen.len() > MAX_VISITED || found.len() > max {
                return None;
            }
        }
        Some(found)
    }

    pub fn is_escaped(&self, slot: Symbolic) -> bool {
        self.escaped.contains(&slot)
    }

    /// Returns the base of the function's AddressSanitizer frame, and the address of the string
    /// that describes it. The prologue stores a magic number at the base, and that address next.
    pub fn asan_frame(&self, module: &Module) -> Option<(Symbolic, u64)> {
        const MAX_PROLOGUE: usize = 256;
        let stores = self.indices.iter().take(MAX_PROLOGUE).filter_map(|&at| {
            let store = module.instruction(at);
            let stores = store.mnemonic() == Mnemonic::Mov && store.op0_kind() == OpKind::Memory;
            let base = stores.then(|| self.resolve(module, store.memory_base(), at))??;
            Some((base.plus(store.memory_displacement64() as i64), store, at))
        });
        let stores_magic =
            |store: &Instruction| store.try_immediate(1).ok() == Some(ASAN_FRAME_MAGIC);
        let (base, ..) = stores.clone().find(|(_, store, _)| stores_magic(store))?;
        let (_, store, at) = stores.clone().find(|(slot, ..)| *slot == base.plus(8))?;
        let in_register = || {
            let text = self.resolve(module, store.op1_register(), at)?;
            (text.base == Base::Module).then_some(text.offset as u64)
        };
        Some((base, store.try_immediate(1).ok().or_else(in_register)?))
    }
}

/// Returns the source and the constant, if the instruction sets `register` to their sum.
fn copied(instruction: &Instruction, register: Register) -> Option<(Register, i64)> {
    let (target, source) = (instruction.op0_register(), instruction.op1_register());
    if target.full_register() != register || target.size() < 4 {
        return None;
    }
    let constant = || instruction.try_immediate(1).ok().map(|value| value as i64);
    match instruction.mnemonic() {
        Mnemonic::Mov if source.is_gpr() => Some((source.full_register(), 0)),
        _ if target.size() < 8 => None,
        Mnemonic::Add => Some((register, constant()?)),
        Mnemonic::Sub => Some((register, constant()?.wrapping_neg())),
        Mnemonic::Lea if instruction.memory_index() == Register::None => {
            let base = instruction.memory_base();
            (base.is_gpr64() || base == Register::RIP)
                .then(|| (base, instruction.memory_displacement64() as i64))
        }
        _ => None,
    }
}

/// Returns whether the instruction writes to its memory operand.
pub fn is_store(instruction: &Instruction) -> bool {
    use Mnemonic::{Call, Cmp, Div, Idiv, Jmp, Push, Test};
    instruction.op0_kind() == OpKind::Memory
        && ![Cmp, Test, Push, Call, Jmp, Div, Idiv].contains(&instruction.mnemonic())
}

/// Returns the tracked location with this number, as a set.
fn tracked(number: usize) -> Registers {
    match number {
        FLAGS_LOCATION => Registers::FLAGS,
        _ => Registers::containing(Register::RAX + number as u32),
    }
}

/// Returns the general register that has this number in DWARF.
pub fn dwarf_register(register: gimli::Register) -> Option<Register> {
    use Register::{RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};
    match register.0 {
        number @ 0..8 => Some([RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP][usize::from(number)]),
        number @ 8..16 => Some(RAX + u32::from(number)),
        _ => None,
    }
}
