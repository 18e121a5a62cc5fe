//! Finds where the program's modules lie in a traced process, and sets breakpoints in them.

use std::ops::ControlFlow;
use std::{fs, io};

use nix::libc;
use nix::sys::ptrace;

use super::tracee::{Tracee, TraceeMemory, TraceeStop};
use crate::program::{Address, Program};

pub const BREAKPOINT: u8 = 0xcc;

/// Runs the tracee until its libraries are loaded. If it ends first, breaks with its wait(2)
/// status.
pub fn run_to_entry<'a>(
    tracee: &mut Tracee,
    program: &'a Program,
) -> io::Result<ControlFlow<i32, LoadedModules<'a>>> {
    let memory = TraceeMemory::open(tracee.id)?;
    let offset = program.modules()[0].elf.entry;
    let entry = LoadedModules::find(&memory, program)?.run_time(Address { module: 0, offset });
    let entry = entry.ok_or(io::ErrorKind::NotFound)?;
    let mut original = [0];
    memory.read(entry, &mut original)?;
    memory.write(entry, &[BREAKPOINT])?;
    tracee.resume(tracee.id, 0);
    loop {
        match tracee.next_stop()? {
            TraceeStop::Ended(status) => return Ok(ControlFlow::Break(status)),
            TraceeStop::Signal(thread, libc::SIGTRAP) if thread == tracee.id => break,
            TraceeStop::Signal(thread, signal) => tracee.resume(thread, signal),
        }
    }
    memory.write(entry, &original)?;
    let mut registers = ptrace::getregs(tracee.id)?;
    registers.rip = entry;
    ptrace::setregs(tracee.id, registers)?;
    LoadedModules::find(&memory, program).map(ControlFlow::Continue)
}

/// Where the program's modules are in one process.
pub struct LoadedModules<'a> {
    program: &'a Program,
    /// For each module, what to add to a link-time address.
    biases: Vec<Option<u64>>,
}

impl<'a> LoadedModules<'a> {
    pub fn find(memory: &TraceeMemory, program: &'a Program) -> io::Result<Self> {
        let mappings = memory.mappings()?;
        let biases = program.modules().iter().map(|module| {
            let path = fs::canonicalize(&module.path).ok()?;
            let mapping = mappings.iter().find(|mapping| mapping.path == path)?;
            let first_page = module.elf.span.start & !0xfff;
            Some(mapping.range.start.wrapping_sub(first_page))
        });
        let biases = biases.collect();
        Ok(Self { program, biases })
    }

    /// Returns where a link-time address is in the process, if its module is loaded.
    pub fn run_time(&self, address: Address) -> Option<u64> {
        let bias = self.biases[address.module as usize]?;
        Some(address.offset.wrapping_add(bias))
    }

    /// Returns the link-time address for one in the process, if it lies in a module of the program.
    pub fn link_time(&self, address: u64) -> Option<Address> {
        let mut modules = (0..).zip(self.program.modules()).zip(&self.biases);
        modules.find_map(|((module, binary), bias)| {
            let offset = address.wrapping_sub((*bias)?);
            (binary.elf.span.contains(&offset)).then_some(Address { module, offset })
        })
    }

    pub fn has_all_modules(&self) -> bool {
        self.biases.iter().all(Option::is_some)
    }

    /// Returns the address of `_dl_debug_state`, the empty function that the loader calls for
    /// debuggers whenever it loads or unloads a library.
    pub fn loader_hook(&self, memory: &TraceeMemory) -> Option<u64> {
        const DT_DEBUG: u64 = 21;
        const R_BRK_OFFSET: u64 = 16;
        let sections = &self.program.modules()[0].elf.sections;
        let dynamic = sections.iter().find(|section| section.name == ".dynamic")?;
        // Each entry is an 8-byte tag and an 8-byte value. `DT_DEBUG`'s points to `struct r_debug`.
        let entries = dynamic.addresses.clone().step_by(16);
        let (entry, _) = entries
            .map_while(|offset| self.run_time(Address { module: 0, offset }))
            .map_while(|entry| Some((entry, memory.read_word(entry)?)))
            .find(|&(_, tag)| tag == DT_DEBUG)?;
        memory.read_word(memory.read_word(entry + 8)?.wrapping_add(R_BRK_OFFSET))
    }

    /// Finds the modules again, and sets breakpoints on those `branches` whose modules are new.
    pub fn refresh(&mut self, memory: &TraceeMemory, branches: &[Address]) -> io::Result<()> {
        let old = std::mem::replace(self, Self::find(memory, self.program)?);
        for branches in branches.chunk_by(|one, next| one.module == next.module) {
            let module = branches[0].module as usize;
            if old.biases[module] != self.biases[module] {
                self.set_breakpoints(memory, branches)?;
            }
        }
        Ok(())
    }

    /// Sets a breakpoint at each of the sorted `addresses`, with one read and one write for each
    /// cluster of nearby ones.
    pub fn set_breakpoints(&self, memory: &TraceeMemory, addresses: &[Address]) -> io::Result<()> {
        let are_near = |one: &Address, next: &Address| {
            one.module == next.module && next.offset - one.offset < 4096
        };
        for cluster in addresses.chunk_by(are_near) {
            let Some(start) = self.run_time(cluster[0]) else {
                continue;
            };
            let position = |address: &Address| (address.offset - cluster[0].offset) as usize;
            let mut text = vec![0; position(&cluster[cluster.len() - 1]) + 1];
            memory.read(start, &mut text)?;
            cluster
                .iter()
                .for_each(|address| text[position(address)] = BREAKPOINT);
            memory.write(start, &text)?;
        }
        Ok(())
    }
}
