//! Unwinds the stack of a thread that is stopped under ptrace.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use nix::libc::user_regs_struct;

use super::tracee::TraceeMemory;
use crate::failure::MAX_FRAMES;
use crate::program::{FrameRegisters, Program, UnwindTable, read_elf};

#[derive(Default)]
pub struct Unwinder {
    tables: HashMap<PathBuf, Option<UnwindTable>>,
}

impl Unwinder {
    /// Returns a run-time address within the current instruction of each frame, innermost first.
    pub fn backtrace(
        &mut self,
        program: &Program,
        memory: &TraceeMemory,
        regs: &user_regs_struct,
    ) -> Vec<u64> {
        let mappings = memory.mappings().unwrap_or_default();
        let read = |address: u64| memory.read_word(address);
        let mut frame = FrameRegisters([
            regs.rax, regs.rdx, regs.rcx, regs.rbx, regs.rsi, regs.rdi, regs.rbp, regs.rsp,
            regs.r8, regs.r9, regs.r10, regs.r11, regs.r12, regs.r13, regs.r14, regs.r15, regs.rip,
        ]);
        let mut stack = Vec::new();
        while stack.len() < MAX_FRAMES {
            // Subtract 1 from a return address, which may belong to the next line or function.
            let pc = frame.0[FrameRegisters::PC].wrapping_sub(u64::from(!stack.is_empty()));
            stack.push(pc);
            let caller = match mappings.iter().find(|mapping| mapping.range.contains(&pc)) {
                Some(mapping) => {
                    let load = || load(program, &mapping.path);
                    let table = self.tables.entry(mapping.path.clone()).or_insert_with(load);
                    table.as_ref().and_then(|table| {
                        table.caller(pc - mapping.file_start + table.first_page, &frame, &read)
                    })
                }
                // A call through a bad pointer has only pushed its return address.
                None if stack.len() == 1 => read(regs.rsp).map(|return_address| {
                    (frame.0[FrameRegisters::PC], frame.0[FrameRegisters::SP]) =
                        (return_address, regs.rsp + 8);
                    frame
                }),
                None => None,
            };
            let Some(caller) = caller else { break };
            frame = caller;
        }
        stack
    }
}

/// Returns the unwind table of a file. A module of the program may be large, so it is not read
/// again.
fn load(program: &Program, path: &Path) -> Option<UnwindTable> {
    let mut modules = program.modules().iter();
    match modules.find(|module| module.path.canonicalize().is_ok_and(|real| real == path)) {
        Some(module) => Some(UnwindTable::new(&module.elf)),
        None => read_elf(path).ok().map(|elf| UnwindTable::new(&elf)),
    }
}
