//! Finds the values of a run by single-stepping, as the reference that the value probes are tested
//! against.

use iced_x86::{OpKind, Register, RflagsBits};
use nix::libc::{self, user_regs_struct};
use nix::sys::ptrace;

use super::launch;
use super::loaded::{BREAKPOINT, run_to_entry};
use super::tracee::{TraceeMemory, TraceeStop};
use crate::engine::exec::process::launch::Launcher;
use crate::engine::exec::process::memory_file::Capture;
use crate::program::{Program, SiteKind, zero_extend};

fn register(regs: &user_regs_struct, register: Register) -> u64 {
    let all = [
        regs.rax, regs.rcx, regs.rdx, regs.rbx, regs.rsp, regs.rbp, regs.rsi, regs.rdi, regs.r8,
        regs.r9, regs.r10, regs.r11, regs.r12, regs.r13, regs.r14, regs.r15,
    ];
    match register {
        Register::FS => regs.fs_base,
        _ if register.is_segment_register() => 0,
        _ => all[register.full_register().number()],
    }
}

/// Returns each execution of a site, in order, with its value. The run must have one thread, and
/// pass.
pub fn values(launcher: &Launcher, program: &Program, input: &[u8]) -> Vec<(u32, u64)> {
    let scratch = launcher.scratch(input).unwrap();
    let mut tracee = launch(launcher, &scratch, &Capture::new().unwrap()).unwrap();
    let loaded = run_to_entry(&mut tracee, program).unwrap();
    let loaded = loaded.continue_value().unwrap();
    let memory = TraceeMemory::open(tracee.id).unwrap();
    let sites = program.sites();
    let addresses = Vec::from_iter(sites.iter().map(|site| site.address));
    loaded.set_breakpoints(&memory, &addresses).unwrap();
    let mut found = Vec::new();
    tracee.resume(tracee.id, 0);
    while let TraceeStop::Signal(thread, signal) = tracee.next_stop().unwrap() {
        assert_eq!(signal, libc::SIGTRAP);
        let mut before = ptrace::getregs(thread).unwrap();
        before.rip -= 1;
        let address = loaded.link_time(before.rip).unwrap();
        let elf = &program.modules()[address.module as usize].elf;
        let original = &elf.bytes_at(address.offset)[..1];
        memory.write(before.rip, original).unwrap();
        ptrace::setregs(thread, before).unwrap();
        ptrace::step(thread, None).unwrap();
        let stop = tracee.next_stop().unwrap();
        assert_eq!(stop, TraceeStop::Signal(thread, libc::SIGTRAP));
        let after = ptrace::getregs(thread).unwrap();
        let instruction = program.instruction(address).unwrap();
        let first = sites.partition_point(|site| site.address < address);
        let rest = (first as u32..).zip(&sites[first..]);
        for (id, site) in rest.take_while(|(_, site)| site.address == address) {
            let value = match site.kind {
                SiteKind::Register(written) => register(&after, written),
                SiteKind::Flags => {
                    use RflagsBits as F;
                    let defined = instruction.rflags_modified() & !instruction.rflags_undefined();
                    let flags = [F::CF, F::PF, F::AF, F::ZF, F::SF, F::OF];
                    let bits = flags.into_iter().zip([1, 4, 0x10, 0x40, 0x80, 0x800]);
                    let bits = bits.filter(|(flag, _)| defined & flag != 0);
                    bits.map(|(_, bit)| after.eflags & bit).sum()
                }
                SiteKind::Store | SiteKind::Compared => {
                    let mut kinds = instruction.op_kinds();
                    let operand = kinds.position(|kind| kind == OpKind::Memory).unwrap() as u32;
                    let value_of = |name, _, _| Some(register(&before, name));
                    let at = instruction.virtual_address(operand, 0, value_of).unwrap();
                    let is_relative = instruction.is_ip_rel_memory_operand();
                    let bias = u64::from(is_relative) * (before.rip - address.offset);
                    let mut bytes = [0; 8];
                    let value = &mut bytes[..site.width.into()];
                    memory.read(at + bias, value).unwrap();
                    u64::from_le_bytes(bytes)
                }
            };
            found.push((id, zero_extend(value, site.width)));
        }
        memory.write(before.rip, &[BREAKPOINT]).unwrap();
        tracee.resume(thread, 0);
    }
    found
}
