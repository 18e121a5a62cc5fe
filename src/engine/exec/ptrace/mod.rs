//! The ptrace engine, which sets a breakpoint on every conditional branch.
//!
//! It is slow, but simple, and it loads no code into the program. So it works on static binaries,
//! and is the reference against which the probes are tested.

mod backtrace;
mod denials;
mod loaded;
mod simulation;
#[cfg(test)]
pub mod stepping;
mod substitutes;
mod tracee;

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

use iced_x86::ConditionCode;
use nix::libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP, user_regs_struct};
use nix::sys::ptrace;
use nix::unistd::Pid;

pub use self::denials::Denial;
pub use self::simulation::Simulation;

use self::backtrace::Unwinder;
use self::denials::DenialDetector;
use self::loaded::{LoadedModules, run_to_entry};
use self::tracee::{Tracee, TraceeMemory, TraceeStop, fault_address};
use super::process::confine::Cleanup;
use super::process::launch::{Launcher, SurvivedFault};
use super::process::limits::{RunLimits, kill_process_group};
use super::process::memory_file::Capture;
use super::process::sanitizers::SignalOwner;
use super::process::scratch::Scratch;
use super::timeout::latest_end;
use super::{Context, Error, Sink};
use crate::engine::probe::{Probes, extend_path_hash};
use crate::failure::{FailureKind, FaultHistory, Locator, Outcome};
use crate::program::{Address, Program};

/// An opcode that raises SIGILL and, unlike a breakpoint, leaves the instruction pointer where it
/// is.
const INVALID_INSTRUCTION: u8 = 0x06;
const FATAL_SIGNALS: [i32; 6] = [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP];

/// Runs inputs under ptrace, each in a fresh process.
pub struct Tracer<'a> {
    launcher: &'a Launcher,
    program: &'a Program,
    probes: Probes,
    /// The branches that get a breakpoint.
    branches: &'a [Address],
    scratch: Scratch,
    locator: Locator<'a>,
    unwinder: Unwinder,
    /// For each branch of the last run and each place that one led to, when it was last there.
    last_entered: HashMap<Address, u64>,
    places_entered: u64,
    pub counters: Vec<u8>,
    pub path_hash: u64,
    /// Whether the last run went on after its fault.
    pub survived_fault: bool,
    /// Whether the last run got to the program's entry point.
    has_started: bool,
    /// The executable of the process that had the last run's fault.
    faulted_in: Option<PathBuf>,
    denials: Option<DenialDetector>,
    /// The time at which a run that is still going times out.
    pub deadline: Option<Instant>,
}

/// A run of the untouched program, seen from outside.
pub struct ObservedRun {
    /// How the run ended. Unlike in a plain run, a crash has its place.
    pub outcome: Outcome,
    /// Whether the program went on after its fault.
    pub survived_fault: bool,
    /// Whether the loader and any sanitizer got as far as the program's entry point.
    pub has_started: bool,
    /// The executable that had the fault, if the program has started another one.
    pub crashed_in: Option<PathBuf>,
    pub denials: Vec<Denial>,
}

/// The last fatal signal that a thread was sent. The program may yet handle it.
struct Fault {
    kind: FailureKind,
    stack: Vec<Address>,
    /// The run-time address of the faulting instruction.
    address: u64,
    thread: Pid,
}

impl<'a> Tracer<'a> {
    pub fn new(
        launcher: &'a Launcher,
        program: &'a Program,
        probes: &Probes,
    ) -> Result<Self, Error> {
        let (Probes::Coverage | Probes::Path | Probes::BranchTrace) = probes else {
            return Err(Error::NeedsProbes);
        };
        Ok(Self {
            launcher,
            program,
            probes: probes.clone(),
            scratch: launcher.scratch(&[])?,
            locator: Locator::new(program),
            unwinder: Unwinder::default(),
            counters: vec![0; (2 * program.branches().len()).next_multiple_of(64)],
            last_entered: HashMap::new(),
            places_entered: 0,
            path_hash: 0,
            branches: program.branches(),
            survived_fault: false,
            has_started: false,
            faulted_in: None,
            denials: None,
            deadline: None,
        })
    }

    /// Runs `input` with no breakpoint on any branch, and finds the calls that we deny.
    pub fn observe(
        launcher: &'a Launcher,
        program: &'a Program,
        input: &[u8],
        time: Duration,
        simulation: Simulation,
    ) -> Result<ObservedRun, Error> {
        let mut tracer = Self::new(launcher, program, &Probes::Coverage)?;
        let (scratch, is_confined) = (tracer.scratch.path(), launcher.options.confine);
        tracer.denials = Some(DenialDetector::new(scratch, is_confined, simulation));
        tracer.branches = &[];
        let outcome = tracer.run(input, time, &mut |_| {})?;
        let is_other =
            |path: &PathBuf| (launcher.program.canonicalize()).is_ok_and(|own| own != *path);
        Ok(ObservedRun {
            outcome,
            survived_fault: tracer.survived_fault,
            has_started: tracer.has_started,
            crashed_in: tracer.faulted_in.filter(is_other),
            denials: Vec::from_iter(tracer.denials.into_iter().flat_map(|denials| denials.found)),
        })
    }

    pub fn run(&mut self, input: &[u8], time: Duration, sink: Sink) -> Result<Outcome, Error> {
        self.counters.fill(0);
        self.last_entered.clear();
        (self.path_hash, self.survived_fault, self.has_started) = (0, false, false);
        self.scratch.set_input(input)?;
        let stderr = Capture::new()?;
        let mut tracee = launch(self.launcher, &self.scratch, &stderr)?;
        tracee.denials = self.denials.take();
        let mut limits = RunLimits::new(time, &self.launcher.options);
        limits.deadline = latest_end(limits.deadline, self.deadline);
        let id = tracee.id;
        let kill = || kill_process_group(id);
        let (followed, stopped) = limits.enforce(Some(id), kill, || self.follow(&mut tracee, sink));
        self.denials = tracee.denials.take();
        drop(tracee);
        let output = [stderr.read()?, self.scratch.reports()].concat();
        let mut outcome = match stopped {
            Some(outcome) => outcome,
            None => self.outcome(followed.context("trace the program")?, output),
        };
        self.scratch.end_run(&mut outcome)?;
        Ok(outcome)
    }

    /// Combines the exit status, the last fault and the sanitizers' `output` into an outcome.
    fn outcome(&mut self, (status, fault): (i32, Option<Fault>), output: Vec<u8>) -> Outcome {
        let outcome = Outcome::from_wait_status(status);
        let exited = matches!(outcome, Outcome::Pass(_));
        self.survived_fault |= exited;
        // Returning from a signal handler is `rt_sigreturn`, which we see only if calls are traced.
        let returned = self.denials.as_ref().zip(fault.as_ref());
        let is_recovered =
            returned.is_some_and(|(calls, fault)| calls.returned.contains(&fault.thread));
        let is_crash = matches!(outcome, Outcome::Crash(_))
            || exited && !is_recovered && self.launcher.survived_fault != SurvivedFault::Ignored;
        match fault.filter(|_| is_crash) {
            Some(fault) => {
                let way_taken = |site| self.program.last_way(site, &self.last_entered);
                let history = FaultHistory {
                    thrown_at: &[],
                    way_taken: &way_taken,
                };
                (self.locator).locate(fault.kind, fault.stack.into_iter(), history, || output)
            }
            None => outcome,
        }
    }

    /// Runs the tracee to its end, and returns its wait(2) status and its last fault.
    fn follow(&mut self, tracee: &mut Tracee, sink: Sink) -> io::Result<(i32, Option<Fault>)> {
        let mut loaded = match run_to_entry(tracee, self.program)? {
            ControlFlow::Continue(loaded) => loaded,
            ControlFlow::Break(status) => return Ok((status, None)),
        };
        let loader_hook = self.set_traps(&loaded, &TraceeMemory::open(tracee.id)?)?;
        self.has_started = true;
        tracee.resume(tracee.id, 0);
        let mut fault: Option<Fault> = None;
        loop {
            let (thread, mut signal) = match tracee.next_stop()? {
                TraceeStop::Ended(status) => return Ok((status, fault)),
                TraceeStop::Signal(thread, signal) => (thread, signal),
            };
            let Ok(mut registers) = ptrace::getregs(thread) else {
                continue;
            };
            if signal == SIGTRAP && self.take_branch(&loaded, &mut registers, sink) {
                let _ = ptrace::setregs(thread, registers);
                signal = 0;
            } else if signal == SIGILL && Some(registers.rip) == loader_hook {
                let memory = TraceeMemory::open(thread)?;
                loaded.refresh(&memory, self.branches)?;
                // The hook is an empty function, so emulate its `ret`.
                registers.rip = memory.read_word(registers.rsp).unwrap_or(0);
                registers.rsp = registers.rsp.wrapping_add(8);
                let _ = ptrace::setregs(thread, registers);
                signal = 0;
            } else if FATAL_SIGNALS.contains(&signal)
                && let Ok(memory) = TraceeMemory::open(thread)
            {
                let mut stack = self.unwinder.backtrace(self.program, &memory, &registers);
                // A breakpoint is reported at the instruction that follows it.
                stack[0] = stack[0].wrapping_sub(u64::from(signal == SIGTRAP));
                // If a handler aborts or faults, the first fault is still on the stack and is kept.
                // A backtrace subtracts 1 from each caller's address, so add that back.
                let mut callers = stack.iter().skip(1).map(|pc| pc.wrapping_add(1));
                self.survived_fault =
                    callers.any(|pc| fault.as_ref().is_some_and(|first| first.address == pc));
                if !self.survived_fault {
                    fault = Some(Fault {
                        kind: fault_kind(thread, signal, registers.rsp),
                        stack: stack.iter().flat_map(|&pc| loaded.link_time(pc)).collect(),
                        address: registers.rip,
                        thread,
                    });
                    self.faulted_in = fs::read_link(format!("/proc/{thread}/exe")).ok();
                    (tracee.denials.iter_mut()).for_each(|denials| denials.returned.clear());
                }
                if self.launcher.survived_fault == SurvivedFault::EndsRun {
                    return Ok((signal, fault));
                }
            }
            tracee.resume(thread, signal);
        }
    }

    /// Sets the breakpoints and the trap for panics. If a library is yet to be loaded, also sets a
    /// trap in the loader and returns its address.
    fn set_traps(&self, loaded: &LoadedModules, memory: &TraceeMemory) -> io::Result<Option<u64>> {
        loaded.set_breakpoints(memory, self.branches)?;
        let loader_hook = (!loaded.has_all_modules())
            .then(|| loaded.loader_hook(memory))
            .flatten();
        let panic_entry = (self.program.panic_entry()).filter(|_| self.launcher.stops_panics);
        let panic_entry = panic_entry.and_then(|entry| loaded.run_time(entry));
        for address in loader_hook.into_iter().chain(panic_entry) {
            memory.write(address, &[INVALID_INSTRUCTION])?;
        }
        Ok(loader_hook)
    }

    /// Emulates the branch at a breakpoint, and returns whether the thread was at one of ours.
    /// Unlike single-stepping, this leaves the breakpoint in place, which halves the stops and
    /// keeps other threads from missing it.
    fn take_branch(
        &mut self,
        loaded: &LoadedModules,
        registers: &mut user_regs_struct,
        sink: Sink,
    ) -> bool {
        let at = registers.rip.wrapping_sub(1);
        let Some(address) = loaded.link_time(at) else {
            return false;
        };
        let branch = self.branches.binary_search(&address).ok();
        let Some((branch, instruction)) = branch.zip(self.program.instruction(address)) else {
            return false;
        };
        let taken = condition_holds(instruction.condition_code(), registers.eflags);
        let next = match taken {
            true => instruction.near_branch_target(),
            false => instruction.next_ip(),
        };
        registers.rip = at.wrapping_add(next.wrapping_sub(address.offset));
        for offset in [address.offset, next] {
            self.places_entered += 1;
            (self.last_entered).insert(Address { offset, ..address }, self.places_entered);
        }
        let counter = 2 * branch + usize::from(taken);
        match self.probes {
            Probes::Coverage => self.counters[counter] = self.counters[counter].wrapping_add(1),
            Probes::Path => {
                (self.counters[counter], self.path_hash) =
                    (1, extend_path_hash(self.path_hash, counter as u32))
            }
            _ => sink(&[counter as u32]),
        }
        true
    }
}

/// Returns the kind of a fault. Stack exhaustion is recognised by AddressSanitizer's rule, so that
/// a plain run gives the crash the same name.
fn fault_kind(thread: Pid, signal: i32, stack_pointer: u64) -> FailureKind {
    let near_stack = |at: u64| {
        at.saturating_add(4096) > stack_pointer && at < stack_pointer.saturating_add(0xffff)
    };
    match fault_address(thread).is_some_and(near_stack) {
        true => FailureKind::StackOverflow,
        false => FailureKind::from_signal(signal),
    }
}

fn launch(launcher: &Launcher, scratch: &Scratch, stderr: &Capture) -> Result<Tracee, Error> {
    let mut command = launcher.command(scratch, SignalOwner::Engine)?;
    command.stderr(stderr.stdio()?);
    let child = launcher.spawn(command, scratch, Cleanup::Tracer.into())?;
    Tracee::attach(Pid::from_raw(child.id() as i32)).context("trace the program")
}

/// Returns whether a conditional branch is taken with these processor `flags`.
fn condition_holds(condition: ConditionCode, flags: u64) -> bool {
    let [carry, parity, zero, sign, overflow] = [0, 2, 6, 7, 11].map(|bit| flags >> bit & 1 == 1);
    // x86 numbers each condition just before its negation. iced uses that order, but counts from 1.
    let number = condition as usize - 1;
    let less = sign != overflow;
    let tests = [
        overflow,
        carry,
        zero,
        carry || zero,
        sign,
        parity,
        less,
        less || zero,
    ];
    tests[number / 2] != (number % 2 == 1)
}
