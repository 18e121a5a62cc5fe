//! What a binary holds: functions, blocks, branches and their source lines. Bytes in, facts out.

mod binary;
mod blocks;
mod code;
mod control;
mod debug_sections;
mod elf;
mod exits;
mod fingerprint;
mod instruction;
mod lines;
mod liveness;
mod module;
mod names;
mod registers;
mod sanitizer;
mod short_name;
mod sites;
mod summary;
mod tools;
mod unwind;

use crate::base::disk::IoError;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use iced_x86::Instruction;
use rayon::prelude::*;

pub use binary::{Binary, SearchPaths, read_elf};
pub use code::Function;
pub use elf::Elf;
pub use fingerprint::Fingerprints;
pub use instruction::Operands;
pub use lines::SourceLine;
pub use module::Module;
pub use names::NamedValue;
#[cfg(test)]
pub use names::ValueKind;
pub use registers::Registers;
pub use sanitizer::{ASAN_FRAME_MAGIC, is_sanitizer_destructor, reported_access_size};
pub use short_name::shorten_name;
pub use sites::{Site, SiteKind};
pub use summary::{Flow, InstructionSummary};
pub use unwind::{FrameRegisters, UnwindTable};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}. Check the path after `--`")]
    Io(#[from] IoError),
    #[error("{path} {1}", path = .0.display())]
    Unreadable(PathBuf, elf::Unreadable),
    #[error("{} has no debug information. Rebuild it with -g, and do not strip it", .0.display())]
    NoDebugInfo(PathBuf),
    #[error(
        "{} keeps its debug information in {}, which was not found. Put that file beside it, \
         name its folder with --debug-dir, or rebuild with -g",
        .0.display(), .1.display()
    )]
    NoDebugFile(PathBuf, PathBuf),
    #[error(
        "{} has no debug information, and {} does not belong to this build. Make it again, or \
         rebuild with -g",
        .0.display(), .1.display()
    )]
    StaleDebugFile(PathBuf, PathBuf),
    #[error("{} takes more than 1 GB once loaded, which is past our limit", .0.display())]
    TooLarge(PathBuf),
}

/// A link-time address in one module: 0 is the executable, the rest are its shared libraries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    pub module: u32,
    pub offset: u64,
}

/// Straight-line code without the sanitizer's checks. A call ends a block.
pub struct Block {
    /// Its instructions in the order in which they run.
    pub instructions: Vec<Address>,
}

/// The user's code: the executable, and those of its libraries that have debug information.
///
/// Branches, blocks and sites are each sorted by address.
pub struct Program {
    modules: Vec<Module>,
    branches: Vec<Address>,
    panic_entry: Option<Address>,
    blocks: OnceLock<Vec<Block>>,
    sites: OnceLock<Vec<Site>>,
}

impl Program {
    /// Analyses an executable and the `libraries` that it loads.
    pub fn new(
        executable: Binary,
        libraries: &[PathBuf],
        lookup: &SearchPaths,
    ) -> Result<Self, Error> {
        let lack = executable.lack(lookup);
        let mut modules = vec![Module::new(0, executable, lookup)?];
        for path in libraries.iter().filter(|it| !tools::is_runtime_library(it)) {
            let library = Binary::read(path, lookup)?;
            if library.dwarf.is_some() {
                let module = Module::new(modules.len() as u32, library, lookup)?;
                modules.extend(Some(module).filter(Module::has_code));
            }
        }
        if !modules.iter().any(Module::has_code) {
            return Err(lack);
        }
        Ok(Self::of(modules))
    }

    /// Reads and analyses the executable at `path` alone, with the default search paths.
    #[cfg(test)]
    pub fn load(path: &Path) -> Result<Self, Error> {
        let paths = SearchPaths::default();
        Self::new(Binary::read(path, &paths)?, &[], &paths)
    }

    /// The same program, with only the functions that start at these addresses. The others run
    /// unprobed, as a library without debug information does.
    pub fn restricted_to(self, kept: &HashSet<Address>) -> Self {
        let restrict = |whole: Module| {
            let module = whole.id;
            whole.restricted_to(|offset| kept.contains(&Address { module, offset }))
        };
        Self::of(self.modules.into_iter().map(restrict).collect())
    }

    fn of(modules: Vec<Module>) -> Self {
        let branches = (modules.iter().flat_map(Module::summaries))
            .filter(|(_, step)| step.flow == Flow::Branch && !step.ignored)
            .map(|(address, _)| address)
            .collect();
        let panic_entry = tools::panic_entry(&modules[0].elf);
        Self {
            panic_entry: panic_entry.map(|offset| Address { module: 0, offset }),
            modules,
            branches,
            blocks: OnceLock::new(),
            sites: OnceLock::new(),
        }
    }

    /// The executable's path.
    pub fn path(&self) -> &Path {
        &self.modules[0].path
    }

    pub fn modules(&self) -> &[Module] {
        &self.modules
    }

    /// Where every panic of a Rust program goes.
    pub fn panic_entry(&self) -> Option<Address> {
        self.panic_entry
    }

    /// The source lines of an instruction: its own, then the calls through which it was inlined.
    pub fn frames(&self, address: Address) -> Vec<SourceLine> {
        let module = self.modules.get(address.module as usize);
        module.map_or_else(Vec::new, |module| module.frames(address.offset))
    }

    /// The first of `frames` that is not in a system header.
    pub fn line(&self, address: Address) -> Option<SourceLine> {
        self.frames(address)
            .into_iter()
            .find(|line| !line.in_system_header())
    }

    /// The program's own conditional branches, without the sanitizer's. The index is the id.
    pub fn branches(&self) -> &[Address] {
        &self.branches
    }

    /// The index is the block's id.
    pub fn blocks(&self) -> &[Block] {
        self.blocks.get_or_init(|| {
            let mut all = Vec::new();
            for module in &self.modules {
                all.extend(blocks::find(&module.code).into_iter().map(|indices| Block {
                    instructions: indices.iter().map(|&at| module.address_of(at)).collect(),
                }));
            }
            all
        })
    }

    /// What value probes can record. The index is the site's id.
    pub fn sites(&self) -> &[Site] {
        self.sites.get_or_init(|| {
            let mut all = Vec::new();
            for module in &self.modules {
                let indices = (0..module.code.len()).into_par_iter();
                all.par_extend(indices.flat_map_iter(|index| sites::find(module, index)));
            }
            all
        })
    }

    /// The start of the user's instruction of which `address` is any byte.
    pub fn instruction_start(&self, address: Address) -> Option<Address> {
        let code = &self.modules.get(address.module as usize)?.code;
        let offset = code[code.index_containing(address.offset)?].address;
        Some(Address { offset, ..address })
    }

    /// The instruction at an address.
    pub fn instruction(&self, address: Address) -> Option<Instruction> {
        let (module, index) = self.locate(address)?;
        Some(module.instruction(index))
    }

    /// The name of the function that the instruction at `address` calls, if it is a fixed one.
    pub fn callee(&self, address: Address) -> Option<&str> {
        let (module, index) = self.locate(address)?;
        let leaves = matches!(
            module.code[index].flow,
            Flow::Call | Flow::Jump | Flow::IndirectJump
        );
        module.callee(&module.instruction(index)).filter(|_| leaves)
    }

    /// If `address` is in a sanitizer's check, the user's instruction that follows the check.
    pub fn after_sanitizer_check(&self, address: Address) -> Option<Address> {
        let (module, index) = self.locate(address)?;
        let code = &module.code;
        let next = code[index]
            .ignored
            .then(|| control::after_check(code, index))??;
        Some(Address {
            offset: code[next].address,
            ..address
        })
    }

    /// The module's code, and the instruction's index in it.
    pub fn locate(&self, address: Address) -> Option<(&Module, usize)> {
        let module = self.modules.get(address.module as usize)?;
        Some((module, module.code.index_of(address.offset)?))
    }
}
