//! Finds the ways in which the code that follows each instruction can end: by returning, or by an
//! abort, an exception or an exit. This shows which calls never return, whatever they are called.

use std::collections::{BTreeSet, HashMap};

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::code::Disassembly;
use super::elf::Elf;
use super::instruction::{callee, instruction_at};
use super::{Flow, Registers};

bitflags::bitflags! {
    /// A set of ways to leave a function. It is empty in an endless loop, and in the report of a
    /// check that the compiler added.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Endings: u8 {
        const RETURN = 1;
        /// An abort, a trap or a panic.
        const ABORT = 2;
        /// A store to a constant address in the first page, which some programs use for an abort.
        const NULL_STORE = 4;
        const THROW = 8;
        /// An exit with a constant status other than 0.
        const FAILED_EXIT = 16;
        /// Any other exit.
        const EXIT = 32;
        /// A `longjmp`, or a call of which we know only that it does not return.
        const ESCAPE = 64;
    }
}

impl Endings {
    /// Returns whether these are all ways to give up, as opposed to finishing the work.
    pub fn is_failure(self) -> bool {
        !self.intersects(Self::RETURN | Self::EXIT)
    }
}

/// The endings of one module's instructions, and the edges that lead to each instruction.
#[derive(Default)]
pub struct EndingTable {
    endings: Vec<Endings>,
    /// Whether control never goes on from the instruction, though it is no jump or return.
    stops: Vec<bool>,
    /// The target and the source of each jump and each direct call, sorted.
    incoming: Vec<(u32, u32)>,
}

/// What an instruction hands control to, other than its successors.
#[derive(Clone, Copy)]
enum Transfer {
    None,
    /// The decoded function that starts at this index.
    Function(u32),
    Known(Endings),
}

impl EndingTable {
    /// Analyses `code`. `imported` has the endings of the functions of the libraries that it uses.
    pub fn new(elf: &Elf, code: &Disassembly, imported: &HashMap<String, Endings>) -> Self {
        let mut finder = TransferFinder::new(elf, code, imported);
        let transfers = Vec::from_iter((0..code.len()).map(|index| finder.find(index)));
        let mut incoming = Vec::new();
        for (index, transfer) in transfers.iter().enumerate() {
            let jumps = (code.successors(index))
                .filter(|&next| next != index + 1 || !code[index].falls_through);
            incoming.extend(jumps.map(|next| (next as u32, index as u32)));
            if let Transfer::Function(entry) = *transfer {
                incoming.push((entry, index as u32));
            }
        }
        incoming.sort_unstable();
        let mut table = Self {
            endings: vec![Endings::empty(); code.len()],
            stops: vec![false; code.len()],
            incoming,
        };
        // No edge leads to a `catch` block, from which a function may return whatever it throws.
        for entry in finder.catching {
            table.endings[entry as usize] = Endings::RETURN;
        }
        // A callee's other endings count only if it cannot return, so that is settled first.
        for wanted in [Endings::RETURN, Endings::all()] {
            table.solve(code, &transfers, wanted);
        }
        for (index, &transfer) in transfers.iter().enumerate() {
            let cannot_return = !table.of_transfer(transfer).contains(Endings::RETURN);
            table.stops[index] = cannot_return
                && !matches!(transfer, Transfer::None)
                && matches!(code[index].flow, Flow::Next | Flow::Call | Flow::Trap);
        }
        table
    }

    /// Returns the ways in which a run can leave the function from the instruction at `index`.
    pub fn at(&self, index: usize) -> Endings {
        self.endings[index]
    }

    /// Returns whether the instruction is a trap, or a call that never returns.
    pub fn stops(&self, index: usize) -> bool {
        self.stops[index]
    }

    /// Returns the instructions that can run just before `index` in the same stack frame.
    pub fn predecessors(&self, code: &Disassembly, index: usize) -> impl Iterator<Item = usize> {
        let before = index.checked_sub(1);
        let before = before.filter(|&before| code[before].falls_through && !self.stops[before]);
        let is_entry = code[index].is_entry;
        (before.into_iter()).chain(self.sources(index).filter(move |_| !is_entry))
    }

    /// Returns the instructions that jump to `index`, or that call it.
    pub fn sources(&self, index: usize) -> impl Iterator<Item = usize> {
        let first = (self.incoming).partition_point(|&(target, _)| (target as usize) < index);
        let edges = self.incoming[first..].iter();
        (edges.take_while(move |&&(target, _)| target as usize == index))
            .map(|&(_, source)| source as usize)
    }

    /// Returns the name and the endings of each function that never returns.
    pub fn never_returning(&self, elf: &Elf, code: &Disassembly) -> Vec<(String, Endings)> {
        let mut found = Vec::new();
        for entry in code.functions.iter().map(|function| function.indices.start) {
            if code[entry].is_entry && !self.at(entry).contains(Endings::RETURN) {
                let symbols = elf.functions_at(code[entry].address);
                found.extend(symbols.map(|symbol| (symbol.name.clone(), self.at(entry))));
            }
        }
        found
    }

    fn of_transfer(&self, transfer: Transfer) -> Endings {
        match transfer {
            Transfer::None => Endings::empty(),
            Transfer::Function(entry) => self.endings[entry as usize],
            Transfer::Known(endings) => endings,
        }
    }

    /// Spreads the `wanted` endings backwards to a fixed point, one function at a time.
    fn solve(&mut self, code: &Disassembly, transfers: &[Transfer], wanted: Endings) {
        let mut pending = BTreeSet::from_iter(0..code.functions.len());
        while let Some(function) = pending.pop_first() {
            for index in code.functions[function].indices.clone().rev() {
                let now =
                    self.endings[index] | self.compute(code, index, transfers[index]) & wanted;
                if now == std::mem::replace(&mut self.endings[index], now) {
                    continue;
                }
                // This sweep has yet to visit the earlier instructions of its own function.
                let to_come = code.functions[function].indices.start..index;
                let sources = self.sources(index).filter(|at| !to_come.contains(at));
                pending.extend(sources.map(|source| code.function_index(source)));
            }
        }
    }

    /// Computes the endings of an instruction from those of what follows it.
    fn compute(&self, code: &Disassembly, index: usize, transfer: Transfer) -> Endings {
        let onward = || Endings::from_iter(code.successors(index).map(|next| self.endings[next]));
        let (summary, transferred) = (&code[index], self.of_transfer(transfer));
        match summary.flow {
            Flow::Return => Endings::RETURN,
            Flow::Call if !transferred.contains(Endings::RETURN) => transferred,
            // The compiler has put nothing after the call, and so knows that it does not return.
            Flow::Call if !summary.falls_through && !summary.ignored => Endings::ESCAPE,
            Flow::Call => onward(),
            Flow::Next if !transferred.is_empty() => transferred,
            _ => transferred | onward(),
        }
    }
}

struct TransferFinder<'a> {
    elf: &'a Elf,
    code: &'a Disassembly,
    imported: &'a HashMap<String, Endings>,
    /// The entries of the decoded functions by name, since a library calls its own through the PLT.
    entries: HashMap<&'a str, u32>,
    /// Whether the linked-in function at each address can return, for those that are not decoded.
    returns: HashMap<u64, bool>,
    /// The entries of the functions that have been found to catch exceptions.
    catching: Vec<u32>,
}

impl<'a> TransferFinder<'a> {
    fn new(elf: &'a Elf, code: &'a Disassembly, imported: &'a HashMap<String, Endings>) -> Self {
        let entries = (elf.functions.iter())
            .filter_map(|symbol| Some((&*symbol.name, code.index_of(symbol.range.start)? as u32)));
        Self {
            entries: entries.collect(),
            returns: HashMap::new(),
            catching: Vec::new(),
            elf,
            code,
            imported,
        }
    }

    fn instruction(&self, index: usize) -> Instruction {
        instruction_at(self.elf, self.code[index].address)
    }

    fn find(&mut self, index: usize) -> Transfer {
        let summary = &self.code[index];
        match (summary.flow, summary.target) {
            (Flow::Trap, _) => Transfer::Known(Endings::ABORT),
            (Flow::Next, _) if summary.ignored || !summary.writes.is_empty() => Transfer::None,
            (Flow::Next, _) if self.stores_to_null(index) => Transfer::Known(Endings::NULL_STORE),
            (Flow::Next, _) if self.instruction(index).mnemonic() == Mnemonic::Int3 => {
                Transfer::Known(Endings::ABORT)
            }
            (Flow::Next | Flow::Return, _) => Transfer::None,
            (Flow::IndirectJump, _) if !summary.is_indirect_tail_call => {
                match self.code.function_of(index).cases.is_empty() {
                    true => Transfer::Known(Endings::RETURN),
                    false => Transfer::None,
                }
            }
            (_, Some(_)) if self.code.jump_target(index).is_some() => Transfer::None,
            (_, Some(entry)) => Transfer::Function(entry),
            _ if summary.ignored => Transfer::Known(Endings::RETURN),
            _ => self.find_outside(index),
        }
    }

    /// Finds what is known of a callee that the instruction does not reach directly in `code`.
    fn find_outside(&mut self, index: usize) -> Transfer {
        let instruction = self.instruction(index);
        let Some(name) = callee(self.elf, &instruction) else {
            return Transfer::Known(Endings::RETURN);
        };
        if name == "__cxa_begin_catch" {
            let part = self
                .elf
                .function_containing(instruction.ip())
                .unwrap_or_default();
            self.catching
                .extend(self.entries.get(part.split(".cold").next().unwrap_or(part)));
        }
        if let Some(&entry) = self.entries.get(name) {
            return Transfer::Function(entry);
        }
        let argument = || self.constant_in(Register::RDI, index);
        let known = standard_endings(name, argument).or(self.imported.get(name).copied());
        Transfer::Known(
            known.unwrap_or_else(|| match self.can_return(&instruction) {
                true => Endings::RETURN,
                false => Endings::ABORT | Endings::THROW,
            }),
        )
    }

    /// Returns whether a callee can return. One that is linked in, such as a part of Rust's panic
    /// machinery, cannot if it has no `ret` and never jumps out of itself.
    fn can_return(&mut self, call: &Instruction) -> bool {
        let elf = self.elf;
        let start = super::instruction::fixed_target(elf, call);
        let Some(symbol) = start.and_then(|start| elf.functions_at(start).next()) else {
            return true;
        };
        let range = &symbol.range;
        *self.returns.entry(range.start).or_insert_with(|| {
            let body = Decoder::with_ip(
                64,
                elf.bytes_at(range.start),
                range.start,
                DecoderOptions::NONE,
            );
            let mut body = body.into_iter().take_while(|next| next.ip() < range.end);
            body.any(|next| match next.flow_control() {
                FlowControl::Return | FlowControl::IndirectBranch => true,
                FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                    !range.contains(&next.near_branch_target())
                }
                _ => false,
            })
        })
    }

    fn stores_to_null(&self, index: usize) -> bool {
        const PAGE: u64 = 4096;
        let store = self.instruction(index);
        let base = || match store.memory_base() {
            Register::None => Some(0),
            Register::RIP | Register::RSP | Register::RBP => None,
            register => self.constant_in(register, index),
        };
        store.mnemonic() == Mnemonic::Mov
            && store.op0_kind() == OpKind::Memory
            && store.memory_index() == Register::None
            && store.segment_prefix() == Register::None
            && base().is_some_and(|base| base.wrapping_add(store.memory_displacement64()) < PAGE)
    }

    /// Returns the constant that one of the last few own instructions has put in `register`.
    fn constant_in(&self, register: Register, index: usize) -> Option<u64> {
        const MAX_SEARCHED: usize = 24;
        let (code, register) = (self.code, Registers::containing(register));
        let earlier = (code.function_of(index).indices.start..index).rev();
        let mut own = (earlier.take(MAX_SEARCHED)).filter(|&at| !code[at].ignored);
        let setter = self.instruction(
            own.next()
                .filter(|&at| code[at].flow == Flow::Next && code[at].kills.contains(register))?,
        );
        match setter.mnemonic() {
            Mnemonic::Xor if setter.op0_register() == setter.op1_register() => Some(0),
            Mnemonic::Mov => setter.try_immediate(1).ok(),
            _ => None,
        }
    }
}

/// Returns how a function of the C library or the C++ ABI ends, if it never returns.
fn standard_endings(name: &str, argument: impl Fn() -> Option<u64>) -> Option<Endings> {
    use nix::libc::{SIGABRT, SIGILL, SIGSEGV, SIGTRAP};
    let is_fatal = |signal: u64| [SIGABRT, SIGILL, SIGSEGV, SIGTRAP].contains(&(signal as i32));
    let has_any = |parts: &str| {
        name.starts_with("_Z")
            && name.contains("St")
            && parts.split(' ').any(|part| name.contains(part))
    };
    Some(match name.trim_start_matches('_') {
        "stack_chk_fail" => Endings::empty(),
        "abort"
        | "assert_fail"
        | "assert_perror_fail"
        | "assert"
        | "chk_fail"
        | "ZSt9terminatev"
        | "clang_call_terminate"
        | "cxa_call_terminate" => Endings::ABORT,
        "raise" if argument().is_some_and(is_fatal) => Endings::ABORT,
        "cxa_throw"
        | "cxa_rethrow"
        | "cxa_bad_cast"
        | "cxa_bad_typeid"
        | "Unwind_Resume"
        | "cxa_throw_bad_array_new_length" => Endings::THROW,
        "exit" | "Exit" | "quick_exit" | "err" | "errx" | "verr" | "verrx" => match argument() {
            Some(1..) => Endings::FAILED_EXIT,
            _ => Endings::EXIT,
        },
        "pthread_exit" => Endings::EXIT,
        "longjmp" | "siglongjmp" | "longjmp_chk" => Endings::ESCAPE,
        _ if has_any("__glibcxx_assert_fail __libcpp_verbose_abort") => Endings::ABORT,
        _ if has_any("__throw_ 17rethrow_exception") => Endings::THROW,
        _ => return None,
    })
}
