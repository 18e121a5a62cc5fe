//! Where the program's modules lie in a traced process, as the loader brings them in.

use std::{fs, io};

use nix::libc::{self, user_regs_struct};
use nix::sys::ptrace;

use super::tracee::{Memory, Stop, Tracee};
use crate::program::{Address, Program};

pub const BREAKPOINT: u8 = 0xcc;

/// Runs until the libraries are loaded. If the program ends first, gives its status instead.
pub fn run_to_entry<'a>(
    tracee: &mut Tracee,
    program: &'a Program,
) -> io::Result<Result<Loaded<'a>, i32>> {
    let memory = Memory::of(tracee.id)?;
    let entry = Address {
        module: 0,
        offset: program.modules()[0].elf.entry,
    };
    let entry = Loaded::find(&memory, program)?
        .run_time(entry)
        .ok_or(io::ErrorKind::NotFound)?;
    let mut original = [0];
    memory.read(entry, &mut original)?;
    memory.write(entry, &[BREAKPOINT])?;
    tracee.resume(tracee.id, 0);
    loop {
        match tracee.next_stop()? {
            Stop::Ended(status) => return Ok(Err(status)),
            Stop::Signal(thread, libc::SIGTRAP) if thread == tracee.id => break,
            Stop::Signal(thread, signal) => tracee.resume(thread, signal),
        }
    }
    memory.write(entry, &original)?;
    ptrace::setregs(
        tracee.id,
        user_regs_struct {
            rip: entry,
            ..ptrace::getregs(tracee.id)?
        },
    )?;
    Loaded::find(&memory, program).map(Ok)
}

/// Where the program's modules are in one process.
pub struct Loaded<'a> {
    program: &'a Program,
    /// For each module, what to add to a link-time address.
    biases: Vec<Option<u64>>,
}

impl<'a> Loaded<'a> {
    pub fn find(memory: &Memory, program: &'a Program) -> io::Result<Self> {
        let mappings = memory.mappings()?;
        let biases = program.modules().iter().map(|module| {
            let path = fs::canonicalize(&module.path).ok()?;
            let mapping = mappings.iter().find(|mapping| mapping.path == path)?;
            Some(
                mapping
                    .range
                    .start
                    .wrapping_sub(module.elf.span.start & !0xfff),
            )
        });
        Ok(Self {
            program,
            biases: biases.collect(),
        })
    }

    pub fn run_time(&self, address: Address) -> Option<u64> {
        Some(
            address
                .offset
                .wrapping_add(self.biases[address.module as usize]?),
        )
    }

    pub fn link_time(&self, address: u64) -> Option<Address> {
        (0..)
            .zip(self.program.modules())
            .zip(&self.biases)
            .find_map(|((number, module), bias)| {
                let offset = address.wrapping_sub((*bias)?);
                module.elf.span.contains(&offset).then_some(Address {
                    module: number,
                    offset,
                })
            })
    }

    pub fn is_whole(&self) -> bool {
        self.biases.iter().all(Option::is_some)
    }

    /// The empty function that the loader calls, for debuggers, around every change.
    pub fn loader_hook(&self, memory: &Memory) -> Option<u64> {
        const DT_DEBUG: u64 = 21;
        /// Where `struct r_debug` has `r_brk`.
        const HOOK_AT: u64 = 16;
        let sections = &self.program.modules()[0].elf.sections;
        let dynamic = sections.iter().find(|it| it.name == ".dynamic")?;
        let entries = dynamic.addresses.clone().step_by(16);
        let entry = entries
            .map_while(|offset| self.run_time(Address { module: 0, offset }))
            .map_while(|entry| Some((entry, memory.read_word(entry)?)))
            .find(|&(_, tag)| tag == DT_DEBUG)?
            .0;
        memory.read_word(memory.read_word(entry + 8)?.wrapping_add(HOOK_AT))
    }

    /// Looks again, and sets breakpoints on those `branches` whose modules are new.
    pub fn refresh(&mut self, memory: &Memory, branches: &[Address]) -> io::Result<()> {
        let old = std::mem::replace(self, Self::find(memory, self.program)?);
        for branches in branches.chunk_by(|a, b| a.module == b.module) {
            let module = branches[0].module as usize;
            if old.biases[module] != self.biases[module] {
                self.set_breakpoints(memory, branches)?;
            }
        }
        Ok(())
    }

    /// `addresses` are sorted. Each run of neighbours takes one read and one write.
    pub fn set_breakpoints(&self, memory: &Memory, addresses: &[Address]) -> io::Result<()> {
        for run in addresses.chunk_by(|a, b| a.module == b.module && b.offset - a.offset < 4096) {
            let Some(start) = self.run_time(run[0]) else {
                continue;
            };
            let position = |address: &Address| (address.offset - run[0].offset) as usize;
            let mut text = vec![0; position(&run[run.len() - 1]) + 1];
            memory.read(start, &mut text)?;
            run.iter()
                .for_each(|address| text[position(address)] = BREAKPOINT);
            memory.write(start, &text)?;
        }
        Ok(())
    }
}
