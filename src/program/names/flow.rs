//! Which instruction of a function wrote each register and each temporary on the stack.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::clobbers::Clobbers;
use crate::program::sanitizer::ASAN_FRAME_MAGIC;
use crate::program::{Module, Registers, UnwindTable};

/// The general registers by number, then the flags.
const TRACKED: usize = 17;
const FLAGS: usize = 16;
/// In place of an instruction's index, for what a register held when the function was entered.
const ENTRY: u32 = u32::MAX - 1;

/// The lowest and highest index of the instructions whose write may be the latest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Writers(u32, u32);

impl Writers {
    const NONE: Self = Self(u32::MAX, 0);

    pub fn only(self) -> Option<usize> {
        (self.0 == self.1 && self.0 != ENTRY).then_some(self.0 as usize)
    }
}

/// A value that we do not know, but can recognise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Root {
    /// The canonical frame address.
    Frame,
    /// The module's link-time address 0.
    Module,
    Written(Register, Writers),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    pub root: Root,
    pub offset: i64,
}

impl Position {
    pub fn plus(self, offset: i64) -> Self {
        Self {
            offset: self.offset.wrapping_add(offset),
            ..self
        }
    }
}

/// One function's flow of data. Instructions go by their index in the module.
pub struct DataFlow {
    steps: Vec<usize>,
    /// Before each of `steps`.
    writers: Vec<[Writers; TRACKED]>,
    written: Vec<Registers>,
    predecessors: Vec<Vec<usize>>,
    /// The register and offset that give the canonical frame address, sorted by code.
    frame: Vec<(Range<u64>, gimli::Register, i64)>,
    /// What writes to each place on the stack.
    stores: HashMap<Position, Vec<usize>>,
    /// The places on the stack whose address is taken.
    escaped: HashSet<Position>,
}

impl DataFlow {
    pub fn new(module: &Module, unwind: &UnwindTable, code: &[Range<u64>]) -> Self {
        let all = &module.code.instructions;
        let index = |address| all.partition_point(|step| step.address < address);
        let steps = code.iter().flat_map(|r| index(r.start)..index(r.end));
        let steps = Vec::from_iter(steps.collect::<BTreeSet<usize>>());
        let rules = |range: &Range<u64>| unwind.frame_address_rules(range.start);
        let mut frame: Vec<_> = code.iter().filter_map(rules).flatten().collect();
        frame.sort_by_key(|(code, ..)| code.start);
        let mut flow = Self {
            writers: vec![[Writers::NONE; TRACKED]; steps.len()],
            predecessors: vec![Vec::new(); steps.len()],
            written: Vec::new(),
            steps,
            frame,
            stores: HashMap::new(),
            escaped: HashSet::new(),
        };
        flow.find_writers(module);
        flow.find_stores(module);
        flow
    }

    pub fn len(&self) -> usize {
        self.steps.len()
    }

    fn node(&self, at: usize) -> Option<usize> {
        self.steps.binary_search(&at).ok()
    }

    fn find_writers(&mut self, module: &Module) {
        let code = &module.code;
        let successors = |&at: &usize| code.successors(at).filter_map(|n| self.node(n)).collect();
        let successors: Vec<Vec<usize>> = self.steps.iter().map(successors).collect();
        for (node, next) in successors.iter().enumerate() {
            next.iter().for_each(|&n| self.predecessors[n].push(node));
        }
        let mut clobbers = Clobbers::default();
        self.written = Vec::from_iter(self.steps.iter().map(|&at| clobbers.written(code, at)));
        let mut pending = BTreeSet::new();
        for (node, &at) in self.steps.iter().enumerate() {
            let step = &code[at];
            if step.is_entry || self.predecessors[node].is_empty() && !step.ignored {
                // A landing pad finds the preserved registers as the function left them.
                for (n, writers) in self.writers[node].iter_mut().enumerate() {
                    if step.is_entry || !Registers::PRESERVED.intersects(tracked(n)) {
                        *writers = Writers(ENTRY, ENTRY);
                    }
                }
                pending.insert(node);
            }
        }
        while let Some(node) = pending.pop_first() {
            let (at, mut after) = (self.steps[node], self.writers[node]);
            let written = self.written[node];
            for n in (0..TRACKED).filter(|&n| written.intersects(tracked(n))) {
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
        for node in 0..self.steps.len() {
            let (at, instruction) = (self.steps[node], module.instruction(self.steps[node]));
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

    /// The only instruction that can have been the last to write `register` before `at`.
    pub fn writer(&self, register: Register, at: usize) -> Option<usize> {
        self.writers(register, at)?.only()
    }

    pub fn flags_writer(&self, at: usize) -> Option<usize> {
        self.writers[self.node(at)?][FLAGS].only()
    }

    fn writers(&self, register: Register, at: usize) -> Option<Writers> {
        let number = register
            .is_gpr()
            .then(|| register.full_register().number())?;
        Some(self.writers[self.node(at)?][number])
    }

    /// What `register` holds before `at`, seen through copies and the adding of constants.
    pub fn trace(&self, module: &Module, register: Register, at: usize) -> Option<Position> {
        const LONGEST: usize = 32;
        let (mut register, mut at, mut offset) = (register.full_register(), at, 0i64);
        for _ in 0..LONGEST {
            let address = module.code[at].address;
            let rule = self.frame.partition_point(|(code, ..)| code.end <= address);
            if let Some((code, base, distance)) = self.frame.get(rule)
                && code.contains(&address)
                && dwarf_register(*base) == Some(register)
            {
                let root = Root::Frame;
                return Some(Position { root, offset }.plus(distance.wrapping_neg()));
            }
            let writers = self.writers(register, at)?;
            let copy = |at| Some((at, copied(&module.instruction(at), register)?));
            let Some((writer, (source, added))) = writers.only().and_then(copy) else {
                let root = Root::Written(register, writers);
                return Some(Position { root, offset });
            };
            (register, at, offset) = (source, writer, offset.wrapping_add(added));
            if register == Register::RIP {
                let root = Root::Module;
                return Some(Position { root, offset });
            }
        }
        None
    }

    /// The address of the memory operand at `at`, if it is a fixed place on the real stack.
    pub fn stack_slot(&self, module: &Module, at: usize) -> Option<Position> {
        let instruction = module.instruction(at);
        if instruction.memory_index() != Register::None {
            return None;
        }
        let base = self.trace(module, instruction.memory_base(), at)?;
        matches!(base.root, Root::Frame | Root::Written(Register::RSP, _))
            .then(|| base.plus(instruction.memory_displacement64() as i64))
    }

    /// The register that was put aside at `slot` when `at` is reached, and where that was done.
    pub fn spilled(&self, module: &Module, slot: Position, at: usize) -> Option<(Register, usize)> {
        let store = match &self.stores.get(&slot)?[..] {
            _ if self.escaped.contains(&slot) => return None,
            &[only] => only,
            stores => {
                let is_store = |node: usize| stores.binary_search(&self.steps[node]).is_ok();
                self.latest(is_store, at, 1)?.pop()?
            }
        };
        let instruction = module.instruction(store);
        (instruction.mnemonic() == Mnemonic::Mov && instruction.op1_register().is_gpr())
            .then(|| (instruction.op1_register(), store))
    }

    /// Every instruction that can have been the last to write `register`, if they are few.
    pub fn all_writers(&self, register: Register, at: usize) -> Option<Vec<usize>> {
        const MOST: usize = 4;
        let writes = |node: usize| self.written[node].intersects(Registers::containing(register));
        self.latest(writes, at, MOST)
    }

    /// The last instruction of a kind on each way to `at`, if there are at most `most`.
    fn latest(&self, is_it: impl Fn(usize) -> bool, at: usize, most: usize) -> Option<Vec<usize>> {
        const FARTHEST: usize = 2000;
        let (mut seen, mut pending) = (HashSet::new(), vec![self.node(at)?]);
        let mut found = Vec::new();
        while let Some(node) = pending.pop() {
            for &before in self.predecessors[node].iter().filter(|&&n| seen.insert(n)) {
                match is_it(before) {
                    true => found.push(self.steps[before]),
                    false => pending.push(before),
                }
            }
            let is_start =
                self.predecessors[node].is_empty() && self.writers[node][FLAGS] != Writers::NONE;
            if is_start || seen.len() > FARTHEST || found.len() > most {
                return None;
            }
        }
        Some(found)
    }

    pub fn is_escaped(&self, slot: Position) -> bool {
        self.escaped.contains(&slot)
    }

    /// The base of AddressSanitizer's frame, and the address of the text that describes it.
    pub fn guarded_frame(&self, module: &Module) -> Option<(Position, u64)> {
        const PROLOGUE: usize = 256;
        let stores = self.steps.iter().take(PROLOGUE).filter_map(|&at| {
            let store = module.instruction(at);
            let stores = store.mnemonic() == Mnemonic::Mov && store.op0_kind() == OpKind::Memory;
            let base = stores.then(|| self.trace(module, store.memory_base(), at))??;
            Some((base.plus(store.memory_displacement64() as i64), store, at))
        });
        let marks = |store: &Instruction| store.try_immediate(1).ok() == Some(ASAN_FRAME_MAGIC);
        let (base, ..) = stores.clone().find(|(_, store, _)| marks(store))?;
        let (_, store, at) = stores.clone().find(|(place, ..)| *place == base.plus(8))?;
        let in_register = || {
            let text = self.trace(module, store.op1_register(), at)?;
            (text.root == Root::Module).then_some(text.offset as u64)
        };
        Some((base, store.try_immediate(1).ok().or_else(in_register)?))
    }
}

/// If the instruction sets `register` to another plus a constant, those two.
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

pub fn is_store(instruction: &Instruction) -> bool {
    use Mnemonic::{Call, Cmp, Div, Idiv, Jmp, Push, Test};
    instruction.op0_kind() == OpKind::Memory
        && ![Cmp, Test, Push, Call, Jmp, Div, Idiv].contains(&instruction.mnemonic())
}

fn tracked(number: usize) -> Registers {
    match number {
        FLAGS => Registers::FLAGS,
        _ => Registers::containing(Register::RAX + number as u32),
    }
}

/// The general register that DWARF knows by this number.
pub fn dwarf_register(register: gimli::Register) -> Option<Register> {
    use Register::{RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};
    match register.0 {
        number @ 0..8 => Some([RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP][usize::from(number)]),
        number @ 8..16 => Some(RAX + u32::from(number)),
        _ => None,
    }
}
