//! One executable or shared library, analysed.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use iced_x86::Instruction;

use super::code::{self, Code};
use super::elf::{Elf, Symbol, Unreadable};
use super::lines::{Lines, SourceLine};
use super::names::Names;
use super::registers::Registers;
use super::{Error, control, liveness, sanitizer};

/// Every part of a module must be within 2 GB of its copy.
const LARGEST_SPAN: u64 = 1 << 30;

/// A module's code, with what is known of each instruction.
pub struct Analysis {
    pub elf: Elf,
    pub code: Code,
    /// What is live before each instruction.
    pub live: Vec<Registers>,
}

impl Analysis {
    /// Analyses the functions for which `is_users` holds.
    pub fn new(elf: Elf, is_users: impl Fn(&Range<u64>) -> bool) -> Self {
        let wanted =
            |symbol: &&Symbol| !sanitizer::is_constructor(&symbol.name) && is_users(&symbol.range);
        let mut code = Code::decode(&elf, elf.functions.iter().filter(wanted));
        sanitizer::mark(&elf, &mut code);
        let live = liveness::for_probes(&code);
        Self { elf, code, live }
    }

    pub fn instruction(&self, index: usize) -> Instruction {
        code::instruction_at(&self.elf, self.code.steps[index].address)
    }

    pub fn live_after(&self, index: usize) -> Registers {
        liveness::live_after(&self.code, &self.live, index)
    }

    /// Where the ways of each branch meet again, in the function that holds this instruction.
    pub fn joins_around(&self, index: usize) -> HashMap<usize, usize> {
        control::joins(&self.code, self.code.function_of(index))
    }

    /// The name of the function that the instruction calls or jumps to.
    pub fn callee(&self, instruction: &Instruction) -> Option<&str> {
        code::callee(&self.elf, instruction)
    }
}

pub struct Module {
    pub path: PathBuf,
    pub analysis: Analysis,
    lines: Mutex<Lines>,
    pub(super) names: Names,
}

impl Module {
    pub fn new(path: &Path, elf: Elf) -> Result<Self, Error> {
        if !elf.has_dwarf {
            return Err(Error::NoDebugInfo(path.into()));
        }
        if elf.span.end - elf.span.start > LARGEST_SPAN {
            return Err(Error::TooLarge(path.into()));
        }
        let damaged = |why: String| Error::Unreadable(path.into(), Unreadable::Damaged(why));
        let lines = Lines::open(path).map_err(damaged)?;
        let analysis = Analysis::new(elf, |range| lines.covers(range));
        if analysis.code.steps.is_empty() {
            return Err(Error::NoDebugInfo(path.into()));
        }
        Ok(Self {
            path: path.into(),
            analysis,
            lines: Mutex::new(lines),
            names: Names::default(),
        })
    }

    pub fn frames(&self, address: u64) -> Vec<SourceLine> {
        self.lines
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .frames(address)
    }
}

pub fn read_elf(path: &Path) -> Result<Elf, Error> {
    let bytes = std::fs::read(path).map_err(|error| Error::Read(path.into(), error))?;
    Elf::parse(bytes).map_err(|why| Error::Unreadable(path.into(), why))
}
