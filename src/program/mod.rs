//! Static analysis of the program under test: its instructions, functions, blocks and branches,
//! their source lines, and the names of the values that they compute. Nothing here runs the
//! program.
//!
//! A [`Program`] has a [`Module`] for the executable and for each shared library with debug
//! information. An instruction in one is *ignored* if it is padding or an inline check of a
//! sanitizer or fuzzer. Any other is an *own* instruction, and only those are probed and ranked.

mod arguments;
mod binary;
mod blocks;
mod clause;
mod code;
mod debug_sections;
mod elf;
mod endings;
mod fingerprint;
mod handlers;
mod hidden_edges;
mod instruction;
mod lines;
mod liveness;
mod loops;
mod merges;
mod module;
mod names;
mod path_filter;
mod post_dominators;
mod registers;
mod sanitizer;
mod short_name;
mod sites;
mod summary;
mod tools;
mod unwind;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use iced_x86::Instruction;
use rayon::prelude::*;

use crate::base::disk::IoError;
pub use binary::{Binary, SearchPaths, read_elf};
pub use blocks::Block;
#[cfg(any(test, feature = "fuzzing"))]
pub use clause::clause_around;
pub use code::Function;
pub use elf::Elf;
use endings::EndingTable;
pub use fingerprint::Fingerprints;
pub use handlers::HandlerStyle;
pub use instruction::{Operands, is_high_byte, width};
pub use lines::{SourceLine, demangle};
pub use merges::MergedSite;
pub use module::Module;
pub use names::{
    NamedValue, Scalar, SourceVariable, ValueKind, VariableStorage, sign_extend, zero_extend,
};
pub use path_filter::PathFilter;
pub use registers::Registers;
pub use sanitizer::{ASAN_FRAME_MAGIC, is_sanitizer_destructor, reported_access_size};
pub use short_name::shorten_name;
pub use sites::{Site, SiteKind};
pub use summary::{Flow, InstructionSummary};
pub use tools::is_other_unwinder;
use tools::is_runtime_library;
pub use unwind::{FrameRegisters, UnwindTable};

/// Why a program cannot be analysed.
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

/// A location in the program. Module 0 is the executable, and the rest are its libraries. `offset`
/// is the link-time virtual address, as `objdump` prints it, and not a file offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    pub module: u32,
    pub offset: u64,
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
    merged_sites: OnceLock<Vec<MergedSite>>,
    inlined_calls: OnceLock<handlers::InlinedCalls>,
}

impl Program {
    /// Analyses an executable and the `libraries` that it loads.
    pub fn new(
        executable: Binary,
        libraries: &[PathBuf],
        paths: &SearchPaths,
    ) -> Result<Self, Error> {
        let missing_info = executable.missing_debug_info(paths);
        let mut modules = vec![Module::new(0, executable, paths)?];
        for path in libraries.iter().filter(|path| !is_runtime_library(path)) {
            let library = Binary::read(path, paths)?;
            if library.dwarf.is_some() {
                let module = Module::new(modules.len() as u32, library, paths)?;
                modules.extend(Some(module).filter(Module::has_code));
            }
        }
        if !modules.iter().any(Module::has_code) {
            return Err(missing_info);
        }
        Ok(Self::from_modules(modules))
    }

    /// Reads and analyses the executable at `path` alone, with the default search paths.
    #[cfg(test)]
    pub fn load(path: &Path) -> Result<Self, Error> {
        let paths = SearchPaths::default();
        Self::new(Binary::read(path, &paths)?, &[], &paths)
    }

    /// Keeps only the functions that start at these addresses, which must be analysed ones. The
    /// others will run without probes, as a library without debug information does.
    pub fn restricted_to(self, kept: &HashSet<Address>) -> Self {
        let restrict = |whole: Module| {
            let module = whole.id;
            whole.restricted_to(|offset| kept.contains(&Address { module, offset }))
        };
        Self::from_modules(self.modules.into_iter().map(restrict).collect())
    }

    fn from_modules(mut modules: Vec<Module>) -> Self {
        // The loader lists a library after the modules that use it.
        let mut imported = HashMap::new();
        for Module {
            elf, code, endings, ..
        } in modules.iter_mut().rev()
        {
            *endings = EndingTable::new(elf, code, &imported);
            imported.extend(endings.never_returning(elf, code));
        }
        let branches = (modules.iter().flat_map(Module::summaries))
            .filter(|(_, summary)| summary.is_own_branch())
            .map(|(address, _)| address)
            .collect();
        let panic_entry = tools::panic_entry(&modules[0].elf);
        Self {
            panic_entry: panic_entry.map(|offset| Address { module: 0, offset }),
            modules,
            branches,
            blocks: OnceLock::new(),
            sites: OnceLock::new(),
            merged_sites: OnceLock::new(),
            inlined_calls: OnceLock::new(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.modules[0].path
    }

    pub fn instruction_count(&self) -> usize {
        self.modules().iter().map(|module| module.code.len()).sum()
    }

    pub fn modules(&self) -> &[Module] {
        &self.modules
    }

    /// Returns the function that every panic enters, if the program is written in Rust.
    pub fn panic_entry(&self) -> Option<Address> {
        self.panic_entry
    }

    /// Returns an instruction's source line, then those of the calls through which it was inlined.
    pub fn frames(&self, address: Address) -> Vec<SourceLine> {
        let module = self.modules.get(address.module as usize);
        module.map_or_else(Vec::new, |module| module.frames(address.offset))
    }

    /// Returns those of an instruction's [`Self::frames`] that are not in a system header.
    pub fn users_frames(&self, address: Address) -> Vec<SourceLine> {
        let mut frames = self.frames(address);
        frames.retain(|line| !line.in_system_header());
        frames
    }

    /// Returns an instruction's innermost line that is not in a system header. It has none if that
    /// is line 0, which the compiler gives to code that it has made from several lines.
    pub fn line(&self, address: Address) -> Option<SourceLine> {
        let module = self.modules.get(address.module as usize)?;
        let mut frames = module.all_frames(address.offset).into_iter();
        frames
            .find(|line| !line.in_system_header())
            .filter(|line| line.line != 0)
    }

    /// Returns whether the compiler has given an instruction line 0, and so no line.
    pub fn has_line_zero(&self, address: Address) -> bool {
        (self.locate(address)).is_some_and(|(module, index)| module.has_line_zero(index))
    }

    /// Returns the program's own conditional branches. A branch's index is its id.
    pub fn branches(&self) -> &[Address] {
        &self.branches
    }

    /// Returns the basic blocks, which are found on first use. A block's index is its id.
    pub fn blocks(&self) -> &[Block] {
        self.blocks
            .get_or_init(|| self.modules.iter().flat_map(blocks::find).collect())
    }

    /// Returns the values that probes can record, found on first use. A site's index is its id.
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

    /// Returns the site of the value that an instruction produces or compares, if it has one.
    pub fn value_site(&self, address: Address) -> Option<Site> {
        let (module, index) = self.locate(address)?;
        sites::find(module, index).find(|site| site.kind != SiteKind::Flags)
    }

    /// Returns the start of the instruction that contains `address`.
    pub fn instruction_start(&self, address: Address) -> Option<Address> {
        let module = self.modules.get(address.module as usize)?;
        Some(module.address_of(module.code.index_containing(address.offset)?))
    }

    /// Decodes the instruction that starts at `address`.
    pub fn instruction(&self, address: Address) -> Option<Instruction> {
        let (module, index) = self.locate(address)?;
        Some(module.instruction(index))
    }

    /// Returns the name of the function that the instruction calls or jumps to, if that is fixed.
    pub fn callee(&self, address: Address) -> Option<&str> {
        let (module, index) = self.locate(address)?;
        match module.code[index].flow {
            Flow::Call | Flow::Jump | Flow::IndirectJump => {
                module.callee(&module.instruction(index))
            }
            _ => None,
        }
    }

    /// Returns the first of the program's own instructions to run from `address` on.
    pub fn first_own_from(&self, address: Address) -> Option<Address> {
        let (module, index) = self.locate(address)?;
        let own = || (index..module.code.len()).find(|&later| !module.code[later].ignored);
        (self.after_sanitizer_check(address)).or_else(|| Some(module.address_of(own()?)))
    }

    /// If `address` is in a sanitizer's check, returns the own instruction that follows the check.
    pub fn after_sanitizer_check(&self, address: Address) -> Option<Address> {
        let (module, index) = self.locate(address)?;
        Some(module.address_of(sanitizer::after_check(&module.code, index)?))
    }

    /// Returns the module of the instruction that starts at `address`, and the instruction's index.
    pub fn locate(&self, address: Address) -> Option<(&Module, usize)> {
        let module = self.modules.get(address.module as usize)?;
        Some((module, module.code.index_of(address.offset)?))
    }

    /// Returns the instructions that can run just before the one at `address`, in its function.
    pub fn predecessors(&self, address: Address) -> Vec<Address> {
        let found = self
            .locate(address)
            .into_iter()
            .flat_map(|(module, index)| {
                let before = module.endings.predecessors(&module.code, index);
                before.map(|index| module.address_of(index))
            });
        found.collect()
    }
}
