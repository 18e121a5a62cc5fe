//! The second engine: a breakpoint on every conditional branch.
//!
//! It is slow, but simple, and it puts nothing into the program. So it serves static binaries,
//! and is the reference against which the probes are tested.

mod backtrace;
#[cfg(test)]
pub mod stepping;
mod tracee;

use std::borrow::Cow;
use std::fs;
use std::io;
use std::time::Duration;

use iced_x86::ConditionCode;
use nix::libc::{self, user_regs_struct};
use nix::sys::ptrace;
use nix::unistd::Pid;

use self::backtrace::Unwinder;
use self::tracee::{Stop, Tracee, fault_address, resume};
use super::confine::Extras;
use super::crash::{Locator, STACK_OVERFLOW, reported_kind, signal_kind};
use super::launch::{Capture, Launcher, Signals, set_input};
use super::limits::Limits;
use super::scratch::Scratch;
use super::{Doing, Error, Outcome, Sink};
use crate::probe::{Probes, extend_path};
use crate::program::{Address, Program};

const BREAKPOINT: u8 = 0xcc;
const FATAL: [i32; 6] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGABRT,
    libc::SIGTRAP,
];

pub struct Tracer<'a> {
    launcher: &'a Launcher,
    program: &'a Program,
    probes: Probes,
    scratch: Scratch,
    locator: Locator<'a>,
    unwinder: Unwinder,
    counters: Vec<u8>,
    hash: u64,
}

/// The last fatal signal that a thread was sent. The program may yet handle it.
struct Fault {
    kind: Cow<'static, str>,
    stack: Vec<Address>,
}

impl<'a> Tracer<'a> {
    pub fn new(
        launcher: &'a Launcher,
        program: &'a Program,
        probes: &Probes,
    ) -> Result<Self, Error> {
        if !matches!(
            probes,
            Probes::Coverage | Probes::Path | Probes::BranchTrace
        ) {
            return Err(Error::NeedsProbes);
        }
        Ok(Self {
            launcher,
            program,
            probes: probes.clone(),
            scratch: launcher.scratch(&[])?,
            locator: Locator::new(program),
            unwinder: Unwinder::default(),
            counters: vec![0; (2 * program.branches().len()).next_multiple_of(64)],
            hash: 0,
        })
    }

    pub fn counters(&self) -> &[u8] {
        &self.counters
    }

    pub fn path_hash(&self) -> u64 {
        self.hash
    }

    pub fn run(&mut self, input: &[u8], time: Duration, sink: Sink) -> Result<Outcome, Error> {
        self.counters.fill(0);
        self.hash = 0;
        set_input(&mut self.scratch, input)?;
        let stderr = Capture::new()?;
        let mut tracee = launch(self.launcher, &self.scratch, &stderr)?;
        let limits = Limits {
            time,
            memory_mb: self.launcher.options.memory_limit_mb,
        };
        let (followed, stopped) = limits.enforce(tracee.id, || self.follow(&mut tracee, sink));
        drop(tracee);
        let said = [stderr.read()?, self.scratch.reports()].concat();
        self.scratch.restore().doing("clean the scratch folder")?;
        if let Some(outcome) = stopped {
            return Ok(outcome);
        }
        let (status, fault) = followed.doing("trace the program")?;
        Ok(match (Outcome::of_status(status), fault) {
            (Outcome::Crash(_), Some(Fault { kind, stack })) => {
                // A sanitizer reports, and then aborts.
                let reported = reported_kind(&said).filter(|_| kind == "ABRT");
                self.locator
                    .locate(reported.unwrap_or(kind), stack.into_iter())
            }
            (outcome, _) => outcome,
        })
    }

    fn follow(&mut self, tracee: &mut Tracee, sink: Sink) -> io::Result<(i32, Option<Fault>)> {
        let loaded = match run_to_entry(tracee, self.program)? {
            Ok(loaded) => loaded,
            Err(status) => return Ok((status, None)),
        };
        loaded.set_breakpoints(tracee, self.program.branches())?;
        resume(tracee.id, 0);
        let mut fault = None;
        loop {
            let (thread, signal) = match tracee.next_stop()? {
                Stop::Ended(status) => return Ok((status, fault)),
                Stop::Signal(thread, signal) => (thread, signal),
            };
            let Ok(mut registers) = ptrace::getregs(thread) else {
                continue;
            };
            if signal == libc::SIGTRAP && self.take_branch(&loaded, &mut registers, sink) {
                let _ = ptrace::setregs(thread, registers);
                resume(thread, 0);
                continue;
            }
            if FATAL.contains(&signal) {
                let near_stack = |at: u64| {
                    at.saturating_add(4096) > registers.rsp
                        && at < registers.rsp.saturating_add(0xffff)
                };
                let overflow = fault_address(thread).is_some_and(near_stack);
                let stack = self.unwinder.backtrace(tracee, &registers);
                fault = Some(Fault {
                    kind: if overflow {
                        STACK_OVERFLOW.into()
                    } else {
                        signal_kind(signal)
                    },
                    stack: stack
                        .into_iter()
                        .filter_map(|pc| loaded.link_time(pc))
                        .collect(),
                });
            }
            resume(thread, signal);
        }
    }

    /// If a breakpoint of ours has been hit, does what the branch would have. The breakpoint can
    /// then stay, which halves the stops and leaves no gap for another thread to slip through.
    fn take_branch(
        &mut self,
        loaded: &Loaded,
        registers: &mut user_regs_struct,
        sink: Sink,
    ) -> bool {
        let at = registers.rip.wrapping_sub(1);
        let Some(address) = loaded.link_time(at) else {
            return false;
        };
        let Ok(branch) = self.program.branches().binary_search(&address) else {
            return false;
        };
        let Some(instruction) = self.program.instruction(address) else {
            return false;
        };
        let taken = holds(instruction.condition_code(), registers.eflags);
        let next = if taken {
            instruction.near_branch_target()
        } else {
            instruction.next_ip()
        };
        registers.rip = at.wrapping_add(next.wrapping_sub(address.offset));
        let counter = 2 * branch + usize::from(taken);
        match self.probes {
            Probes::Coverage => self.counters[counter] = self.counters[counter].wrapping_add(1),
            Probes::Path => {
                (self.counters[counter], self.hash) = (1, extend_path(self.hash, counter as u32))
            }
            _ => sink(&[counter as u32]),
        }
        true
    }
}

fn launch(launcher: &Launcher, scratch: &Scratch, stderr: &Capture) -> Result<Tracee, Error> {
    let mut command = launcher.command(scratch, Signals::Us)?;
    command.stderr(stderr.stdio()?);
    let child = launcher.spawn(
        command,
        scratch,
        Extras {
            traced: true,
            ..Extras::default()
        },
    )?;
    Tracee::attach(Pid::from_raw(child.id() as i32)).doing("trace the program")
}

/// Runs until the libraries are loaded. If the program ends first, gives its status instead.
fn run_to_entry<'a>(
    tracee: &mut Tracee,
    program: &'a Program,
) -> io::Result<Result<Loaded<'a>, i32>> {
    let entry = Address {
        module: 0,
        offset: program.modules()[0].analysis.elf.entry,
    };
    let entry = Loaded::find(tracee, program)?
        .run_time(entry)
        .ok_or(io::ErrorKind::NotFound)?;
    let mut original = [0];
    tracee.read(entry, &mut original)?;
    tracee.write(entry, &[BREAKPOINT])?;
    resume(tracee.id, 0);
    loop {
        match tracee.next_stop()? {
            Stop::Ended(status) => return Ok(Err(status)),
            Stop::Signal(thread, libc::SIGTRAP) if thread == tracee.id => break,
            Stop::Signal(thread, signal) => resume(thread, signal),
        }
    }
    tracee.write(entry, &original)?;
    ptrace::setregs(
        tracee.id,
        user_regs_struct {
            rip: entry,
            ..ptrace::getregs(tracee.id)?
        },
    )?;
    Loaded::find(tracee, program).map(Ok)
}

/// Where the program's modules are in one process.
struct Loaded<'a> {
    program: &'a Program,
    /// For each module, what to add to a link-time address.
    biases: Vec<Option<u64>>,
}

impl<'a> Loaded<'a> {
    fn find(tracee: &Tracee, program: &'a Program) -> io::Result<Self> {
        let mappings = tracee.mappings()?;
        let biases = program.modules().iter().map(|module| {
            let path = fs::canonicalize(&module.path).ok()?;
            let mapping = mappings.iter().find(|mapping| mapping.path == path)?;
            Some(
                mapping
                    .range
                    .start
                    .wrapping_sub(module.analysis.elf.span.start & !0xfff),
            )
        });
        Ok(Self {
            program,
            biases: biases.collect(),
        })
    }

    fn run_time(&self, address: Address) -> Option<u64> {
        Some(
            address
                .offset
                .wrapping_add(self.biases[address.module as usize]?),
        )
    }

    fn link_time(&self, address: u64) -> Option<Address> {
        (0..)
            .zip(self.program.modules())
            .zip(&self.biases)
            .find_map(|((number, module), bias)| {
                let offset = address.wrapping_sub((*bias)?);
                module
                    .analysis
                    .elf
                    .span
                    .contains(&offset)
                    .then_some(Address {
                        module: number,
                        offset,
                    })
            })
    }

    /// `addresses` are sorted. Each run of neighbours takes one read and one write.
    fn set_breakpoints(&self, tracee: &Tracee, addresses: &[Address]) -> io::Result<()> {
        for run in addresses.chunk_by(|a, b| a.module == b.module && b.offset - a.offset < 4096) {
            let Some(start) = self.run_time(run[0]) else {
                continue;
            };
            let position = |address: &Address| (address.offset - run[0].offset) as usize;
            let mut text = vec![0; position(&run[run.len() - 1]) + 1];
            tracee.read(start, &mut text)?;
            run.iter()
                .for_each(|address| text[position(address)] = BREAKPOINT);
            tracee.write(start, &text)?;
        }
        Ok(())
    }
}

fn holds(condition: ConditionCode, flags: u64) -> bool {
    let [carry, parity, zero, sign, overflow] = [0, 2, 6, 7, 11].map(|bit| flags >> bit & 1 == 1);
    // The processor numbers the conditions in pairs, each followed by its opposite; iced from 1.
    let number = condition as usize - 1;
    let less = sign != overflow;
    [
        overflow,
        carry,
        zero,
        carry || zero,
        sign,
        parity,
        less,
        less || zero,
    ][number / 2]
        != (number % 2 == 1)
}
