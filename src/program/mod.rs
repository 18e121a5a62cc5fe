//! What a binary holds: functions, blocks, branches and their source lines. Bytes in, facts out.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} has no debug information")]
    NoDebugInfo(PathBuf),
}

/// A link-time address in one module: 0 is the executable, the rest are its shared libraries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    pub module: u32,
    pub offset: u64,
}

/// A line of the user's source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SourceLine {
    /// The path that DWARF records, joined to its compilation folder.
    pub file: Arc<str>,
    pub line: u32,
    /// The demangled name of the innermost function, which may be an inlined one.
    pub function: Arc<str>,
}

/// Straight-line code without the sanitizer's checks. A call ends a block.
pub struct Block {
    /// Its instructions in the order in which they run.
    pub instructions: Vec<Address>,
}

/// The user's code: the executable, and those of its libraries that have debug information.
pub struct Program {}

impl Program {
    /// The executable's path.
    pub fn path(&self) -> &std::path::Path {
        todo!()
    }
    /// The source lines of an instruction: its own, then the calls through which it was inlined.
    pub fn frames(&self, address: Address) -> Vec<SourceLine> {
        todo!()
    }
    /// The first of `frames` that is not in a system header.
    pub fn line(&self, address: Address) -> Option<SourceLine> {
        todo!()
    }
    /// The program's own conditional branches, without the sanitizer's. The index is the branch's id.
    pub fn branches(&self) -> &[Address] {
        todo!()
    }
    /// The index is the block's id.
    pub fn blocks(&self) -> &[Block] {
        todo!()
    }
    /// What value probes can record. The index is the site's id.
    pub fn sites(&self) -> &[Site] {
        todo!()
    }
    /// The instruction at an address.
    pub fn instruction(&self, address: Address) -> Option<iced_x86::Instruction> {
        todo!()
    }
}

/// A value that one instruction produces or tests.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub address: Address,
    pub kind: SiteKind,
    /// The value's width in bytes; it is recorded zero-extended.
    pub width: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteKind {
    /// The general register written, after the instruction.
    Register(iced_x86::Register),
    /// The value written to memory, after the instruction.
    Store,
    /// The memory operand of a comparison.
    Compared,
    /// The six status flags in their RFLAGS positions, where a later instruction reads them.
    Flags,
}
