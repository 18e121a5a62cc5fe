//! One executable or shared library, analysed.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Mutex;

use iced_x86::Instruction;

use super::binary::{Binary, SearchPaths};
use super::code::Disassembly;
use super::debug_sections::DebugSections;
use super::elf::{Elf, Symbol, Unreadable};
use super::lines::{Lines, SourceLine};
use super::names::NameCache;
use super::registers::Registers;
use super::{Address, Error, InstructionSummary, control, instruction, liveness, sanitizer, tools};
use crate::base::sync::lock;

/// Every part of a module must be within 2 GB of its copy.
const LARGEST_SPAN: u64 = 1 << 30;

pub struct Module {
    /// The index in [`super::Program::modules`].
    pub id: u32,
    pub path: PathBuf,
    pub elf: Elf,
    pub code: Disassembly,
    /// What is live before each instruction.
    pub live: Vec<Registers>,
    pub(super) dwarf: Option<DebugSections>,
    pub(super) names: NameCache,
    /// `None` for an executable without debug information, whose libraries have it.
    lines: Option<Mutex<Lines>>,
}

impl Module {
    /// Returns the address of the instruction at `index`.
    pub fn address_of(&self, index: usize) -> Address {
        Address {
            module: self.id,
            offset: self.code[index].address,
        }
    }

    /// Returns the address and the summary of each instruction, in ascending order.
    pub fn summaries(&self) -> impl Iterator<Item = (Address, &InstructionSummary)> {
        (0..self.code.len()).map(|index| (self.address_of(index), &self.code[index]))
    }

    pub fn instruction(&self, index: usize) -> Instruction {
        instruction::instruction_at(&self.elf, self.code[index].address)
    }

    pub fn bytes_of(&self, index: usize) -> &[u8] {
        let step = &self.code[index];
        &self.elf.bytes_at(step.address)[..step.length.into()]
    }

    pub fn live_after(&self, index: usize) -> Registers {
        liveness::live_after(&self.code, &self.live, index) | self.code[index].needs
    }

    /// Where the ways of each branch meet again, in the function that holds this instruction.
    pub fn post_dominators(&self, index: usize) -> HashMap<usize, usize> {
        control::joins(&self.code, self.code.function_of(index))
    }

    /// The name of the function that the instruction calls or jumps to.
    pub fn callee(&self, instruction: &Instruction) -> Option<&str> {
        instruction::callee(&self.elf, instruction)
    }

    pub fn new(id: u32, binary: Binary, lookup: &SearchPaths) -> Result<Self, Error> {
        let Binary { path, elf, dwarf } = binary;
        if elf.span.end - elf.span.start > LARGEST_SPAN {
            return Err(Error::TooLarge(path));
        }
        let damaged = |why: String| Error::Unreadable(path.clone(), Unreadable::Damaged(why));
        let dwarf = dwarf.as_ref().map(DebugSections::open);
        let dwarf = dwarf.transpose().map_err(damaged)?;
        let lines = dwarf.clone().map(|sections| Lines::new(sections, lookup));
        let lines = lines.transpose().map_err(damaged)?;
        let is_users = |function: &&Symbol| {
            let file = lines.as_ref().and_then(|it| it.first_file(&function.range));
            file.is_some_and(|file| !tools::is_runtime_function(&function.name, file))
        };
        let mut code = Disassembly::decode(&elf, elf.functions.iter().filter(is_users));
        sanitizer::mark(&elf, &mut code);
        Ok(Self {
            id,
            path,
            live: liveness::for_probes(&code),
            elf,
            code,
            dwarf,
            names: NameCache::default(),
            lines: lines.map(Mutex::new),
        })
    }

    /// With only the functions for whose start `is_kept` holds.
    pub fn restricted_to(self, is_kept: impl Fn(u64) -> bool) -> Self {
        let elf = self.elf;
        let mut code = Disassembly::decode(
            &elf,
            elf.functions.iter().filter(|it| is_kept(it.range.start)),
        );
        code.has_gaps = true;
        sanitizer::mark(&elf, &mut code);
        Self {
            live: liveness::for_probes(&code),
            elf,
            code,
            names: NameCache::default(),
            ..self
        }
    }

    /// The flags that any of its files was compiled with, as far as the compiler recorded them.
    /// gcc does by default, and clang with `-grecord-command-line`.
    pub fn compiler_flags(&self) -> BTreeSet<String> {
        let mut producers = self
            .dwarf
            .as_ref()
            .map(DebugSections::producers)
            .unwrap_or_default();
        // A sanitizer links in a file of its own, which was compiled without it.
        let is_sanitized = |producer: &String| producer.contains("-fsanitize=");
        if producers.iter().any(is_sanitized) {
            producers.retain(is_sanitized);
        }
        let producers = producers.into_iter();
        let words = producers.flat_map(|text| Vec::from_iter(text.split(' ').map(str::to_owned)));
        words.filter(|word| word.starts_with('-')).collect()
    }

    pub fn has_code(&self) -> bool {
        !self.code.instructions.is_empty()
    }

    pub fn frames(&self, address: u64) -> Vec<SourceLine> {
        self.lines.as_ref().map_or_else(Vec::new, |lines| {
            let mut lines = lock(lines);
            lines.frames(&self.elf, address)
        })
    }
}
