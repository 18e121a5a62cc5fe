//! One analysed executable or shared library: its decoded code, liveness and debug information.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use iced_x86::Instruction;

use super::binary::{Binary, SearchPaths};
use super::code::Disassembly;
use super::debug_sections::DebugSections;
use super::elf::{Elf, Symbol, Unreadable};
use super::endings::EndingTable;
use super::lines::{LineTable, SourceLine};
use super::names::NameCache;
use super::registers::Registers;
use super::{
    Address, Error, InstructionSummary, instruction, liveness, post_dominators, sanitizer, tools,
};
use crate::base::sync::lock;

/// A module and its probed copy must reach each other with rel32 displacements, which span 2 GiB.
/// This limit leaves half of that for the copy.
const MAX_SPAN_BYTES: u64 = 1 << 30;

/// An executable or shared library. Its methods identify an instruction by its index in `code`.
pub struct Module {
    /// The module's index in [`super::Program::modules`].
    pub id: u32,
    pub path: PathBuf,
    pub elf: Elf,
    pub code: Disassembly,
    /// The registers that are live before each instruction.
    pub live: Vec<Registers>,
    /// The table is filled in by the [`super::Program`], since it depends on the other modules.
    pub(super) endings: EndingTable,
    pub(super) dwarf: Option<DebugSections>,
    pub(super) name_cache: NameCache,
    /// The line table. An executable may lack one, if its libraries have debug information.
    lines: Option<Mutex<LineTable>>,
    /// The addresses of the code that has line 0, sorted.
    line_zero: Vec<Range<u64>>,
    is_optimised_by_gcc: OnceLock<bool>,
}

impl Module {
    /// Decodes and analyses the functions that have source lines, except for those of a sanitizer,
    /// fuzzer or language runtime that is linked in.
    pub fn new(id: u32, binary: Binary, paths: &SearchPaths) -> Result<Self, Error> {
        let Binary { path, elf, dwarf } = binary;
        if elf.span.end - elf.span.start > MAX_SPAN_BYTES {
            return Err(Error::TooLarge(path));
        }
        let damaged = |why: String| Error::Unreadable(path.clone(), Unreadable::Damaged(why));
        let dwarf = dwarf.as_ref().map(DebugSections::open);
        let dwarf = dwarf.transpose().map_err(damaged)?;
        let lines = (dwarf.clone()).map(|sections| LineTable::new(sections, paths));
        let lines = lines.transpose().map_err(damaged)?;
        let is_user_code = |function: &&Symbol| {
            let file = (lines.as_ref()).and_then(|lines| lines.first_file(&function.range));
            file.is_some_and(|file| !tools::is_runtime_function(&function.name, file))
        };
        let mut code = Disassembly::decode(&elf, elf.functions.iter().filter(is_user_code));
        sanitizer::mark_ignored(&elf, &mut code);
        let spans = code.functions.iter().map(|function| code.span_of(function));
        let line_zero = spans.flat_map(|span| {
            lines
                .iter()
                .flat_map(move |lines| lines.line_zero(span.clone()))
        });
        Ok(Self {
            line_zero: line_zero.collect(),
            is_optimised_by_gcc: OnceLock::new(),
            endings: EndingTable::default(),
            id,
            path,
            live: liveness::live_before_each(&code),
            elf,
            code,
            dwarf,
            name_cache: NameCache::default(),
            lines: lines.map(Mutex::new),
        })
    }

    /// Analyses the module again, with only the functions whose start address `is_kept` accepts. It
    /// must accept only functions that `new` kept, since that filter is not applied again.
    pub fn restricted_to(mut self, is_kept: impl Fn(u64) -> bool) -> Self {
        let functions = self.elf.functions.iter();
        let kept = functions.filter(|function| is_kept(function.range.start));
        self.code = Disassembly::decode(&self.elf, kept);
        self.code.omits_user_functions = true;
        sanitizer::mark_ignored(&self.elf, &mut self.code);
        self.live = liveness::live_before_each(&self.code);
        self.name_cache = NameCache::default();
        self
    }

    /// Returns the flags that any of the module's files was compiled with, as far as the compiler
    /// recorded them. gcc does by default, and clang with `-grecord-command-line`.
    pub fn compiler_flags(&self) -> BTreeSet<String> {
        let mut producers = Vec::from_iter(self.dwarf.iter().flat_map(DebugSections::producers));
        // A sanitizer's runtime adds an unsanitized compilation unit, whose flags do not count.
        let is_sanitized = |producer: &String| producer.contains("-fsanitize=");
        if producers.iter().any(is_sanitized) {
            producers.retain(is_sanitized);
        }
        let words = producers.iter().flat_map(|producer| producer.split(' '));
        let flags = words.filter(|word| word.starts_with('-'));
        flags.map(str::to_owned).collect()
    }

    /// Returns whether any file was compiled with a flag that lets gcc merge code.
    pub(super) fn is_optimised_by_gcc(&self) -> bool {
        let optimises = |flag: &String| flag.starts_with("-O") && flag != "-O0" && flag != "-Og";
        *(self.is_optimised_by_gcc).get_or_init(|| self.compiler_flags().iter().any(optimises))
    }

    pub fn address_of(&self, index: usize) -> Address {
        let (module, offset) = (self.id, self.code[index].address);
        Address { module, offset }
    }

    /// Returns the address and the summary of each instruction, in ascending order.
    pub fn summaries(&self) -> impl Iterator<Item = (Address, &InstructionSummary)> {
        (0..self.code.len()).map(|index| (self.address_of(index), &self.code[index]))
    }

    /// Decodes the instruction at `index` in full.
    pub fn instruction(&self, index: usize) -> Instruction {
        instruction::instruction_at(&self.elf, self.code[index].address)
    }

    pub fn bytes_of(&self, index: usize) -> &[u8] {
        &self.elf.bytes_at(self.code[index].address)[..self.code[index].length.into()]
    }

    /// Returns the registers that are live after an instruction, counting undecoded code's reads.
    pub fn live_after(&self, index: usize) -> Registers {
        liveness::live_after(&self.code, &self.live, index) | self.code[index].hidden_reads
    }

    /// Maps each branch of the function around `index` to its immediate post-dominator.
    pub fn post_dominators(&self, index: usize) -> HashMap<usize, usize> {
        post_dominators::find(self, self.code.function_of(index))
    }

    /// Returns the registers that the few instructions between a branch and its post-dominator
    /// `join` may write. The branch decides what those hold at `join`, whichever way it goes.
    pub fn written_until(&self, branch: usize, join: usize) -> Registers {
        const MAX_INSTRUCTIONS: usize = 48;
        let (mut seen, mut written) = (Vec::new(), Registers::NONE);
        let mut pending = Vec::from_iter(self.code.successors(branch));
        while let Some(index) = pending.pop() {
            let (summary, gives_up) = (&self.code[index], self.endings.at(index).is_failure());
            if index == branch || seen.len() > MAX_INSTRUCTIONS {
                return Registers::NONE;
            }
            if index != join && !gives_up && !seen.contains(&index) {
                seen.push(index);
                written |= if summary.ignored {
                    Registers::NONE
                } else {
                    summary.writes
                };
                pending.extend(self.code.successors(index));
            }
        }
        written & (Registers::GENERAL - Registers::STACK_POINTER)
    }

    /// Returns the name of the function that the instruction calls or jumps to.
    pub fn callee(&self, instruction: &Instruction) -> Option<&str> {
        instruction::callee(&self.elf, instruction)
    }

    pub fn has_code(&self) -> bool {
        !self.code.is_empty()
    }

    /// Returns the source line of a link-time address, then the calls through which it was inlined.
    pub fn frames(&self, address: u64) -> Vec<SourceLine> {
        let mut frames = self.all_frames(address);
        frames.retain(|frame| frame.line != 0);
        frames
    }

    /// Returns the [`Self::frames`] of an address together with those that have line 0.
    pub(super) fn all_frames(&self, address: u64) -> Vec<SourceLine> {
        let lines = self.lines.as_ref();
        lines.map_or_else(Vec::new, |lines| lock(lines).frames(&self.elf, address))
    }

    /// Returns the column of an address's innermost line, which counts from 1.
    pub(super) fn column(&self, address: u64) -> Option<u32> {
        lock(self.lines.as_ref()?).column(address)
    }

    pub(super) fn has_line_zero(&self, index: usize) -> bool {
        let address = self.code[index].address;
        let next = self.line_zero.partition_point(|range| range.end <= address);
        (self.line_zero.get(next)).is_some_and(|range| range.contains(&address))
    }
}
