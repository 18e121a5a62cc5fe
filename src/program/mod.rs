//! What a binary holds: functions, blocks, branches and their source lines. Bytes in, facts out.

mod binary;
mod blocks;
mod brief;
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
mod sites;
mod step;
mod tools;
mod unwind;

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use iced_x86::Instruction;
use rayon::prelude::*;

pub use binary::{Binary, Lookup, read_elf};
pub use brief::brief_name;
pub use code::Function;
pub use elf::Elf;
pub use fingerprint::Fingerprints;
pub use instruction::Operands;
pub use lines::SourceLine;
pub use module::{Analysis, Module};
pub use names::Named;
#[cfg(test)]
pub use names::ValueKind;
pub use registers::Registers;
pub use sanitizer::{LIVE_FRAME, is_sanitizer_destructor, reported_size};
pub use sites::{Site, SiteKind};
pub use step::{Flow, Step};
pub use unwind::{Frame, UnwindTable};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the program {path}: {1}. Check the path after `--`", path = .0.display())]
    Read(PathBuf, io::Error),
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
    pub fn new(executable: Binary, libraries: &[PathBuf], lookup: &Lookup) -> Result<Self, Error> {
        let lack = executable.lack(lookup);
        let mut modules = vec![Module::new(executable, lookup)?];
        for path in libraries.iter().filter(|it| !tools::is_runtime_library(it)) {
            let library = Binary::read(path, lookup)?;
            if library.dwarf.is_some() {
                modules.extend(Some(Module::new(library, lookup)?).filter(Module::has_code));
            }
        }
        if !modules.iter().any(Module::has_code) {
            return Err(lack);
        }
        Ok(Self::of(modules))
    }

    /// The same program, with only the functions that start at these addresses. The others run
    /// unprobed, as a library without debug information does.
    pub fn narrowed(self, kept: &HashSet<Address>) -> Self {
        let narrow = |(module, whole): (u32, Module)| {
            whole.narrowed(|offset| kept.contains(&Address { module, offset }))
        };
        Self::of((0..).zip(self.modules).map(narrow).collect())
    }

    fn of(modules: Vec<Module>) -> Self {
        let mut branches = Vec::new();
        for (module, analysis) in numbered(&modules) {
            let own = analysis
                .code
                .steps
                .iter()
                .filter(|s| s.flow == Flow::Branch && !s.ignored);
            branches.extend(own.map(|step| Address {
                module,
                offset: step.address,
            }));
        }
        let panic_entry = tools::panic_entry(&modules[0].analysis.elf);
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

    /// Each module's number and code.
    pub fn analyses(&self) -> impl Iterator<Item = (u32, &Analysis)> {
        numbered(&self.modules)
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
            for (module, analysis) in self.analyses() {
                let address = |&index: &usize| Address {
                    module,
                    offset: analysis.code.steps[index].address,
                };
                let block = |indices: Vec<usize>| Block {
                    instructions: indices.iter().map(address).collect(),
                };
                all.extend(blocks::find(&analysis.code).into_iter().map(block));
            }
            all
        })
    }

    /// What value probes can record. The index is the site's id.
    pub fn sites(&self) -> &[Site] {
        self.sites.get_or_init(|| {
            let mut all = Vec::new();
            for (module, analysis) in self.analyses() {
                let steps = analysis.code.steps.par_iter().enumerate();
                all.par_extend(steps.filter(|(_, step)| !step.ignored).flat_map_iter(
                    |(index, step)| {
                        let address = Address {
                            module,
                            offset: step.address,
                        };
                        sites::of(
                            step,
                            &analysis.instruction(index),
                            analysis.live_after(index),
                        )
                        .map(move |(kind, width)| Site {
                            address,
                            kind,
                            width,
                        })
                    },
                ));
            }
            all
        })
    }

    /// The start of the user's instruction of which `address` is any byte.
    pub fn instruction_start(&self, address: Address) -> Option<Address> {
        let code = &self.modules.get(address.module as usize)?.analysis.code;
        let offset = code.steps[code.index_around(address.offset)?].address;
        Some(Address { offset, ..address })
    }

    /// The instruction at an address.
    pub fn instruction(&self, address: Address) -> Option<Instruction> {
        let (analysis, index) = self.locate(address)?;
        Some(analysis.instruction(index))
    }

    /// The name of the function that the instruction at `address` calls, if it is a fixed one.
    pub fn callee(&self, address: Address) -> Option<&str> {
        let (analysis, index) = self.locate(address)?;
        let leaves = matches!(
            analysis.code.steps[index].flow,
            Flow::Call | Flow::Jump | Flow::IndirectJump
        );
        analysis
            .callee(&analysis.instruction(index))
            .filter(|_| leaves)
    }

    /// If `address` is in a sanitizer's check, the user's instruction that follows the check.
    pub fn after_check(&self, address: Address) -> Option<Address> {
        let (analysis, index) = self.locate(address)?;
        let code = &analysis.code;
        let next = code.steps[index]
            .ignored
            .then(|| control::after_check(code, index))??;
        Some(Address {
            offset: code.steps[next].address,
            ..address
        })
    }

    /// The module's code, and the instruction's index in it.
    pub fn locate(&self, address: Address) -> Option<(&Analysis, usize)> {
        let analysis = &self.modules.get(address.module as usize)?.analysis;
        Some((analysis, analysis.code.index_of(address.offset)?))
    }
}

fn numbered(modules: &[Module]) -> impl Iterator<Item = (u32, &Analysis)> {
    (0..).zip(modules.iter().map(|module| &module.analysis))
}
