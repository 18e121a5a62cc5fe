//! How runs end, and what makes two crashes the same bug.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use nix::libc;
use nix::sys::signal::Signal;

use super::process::sanitizers::{OTHER_SANITIZER, Report};
use crate::program::{Address, Program, SourceLine};

pub const STACK_OVERFLOW: &str = "stack-overflow";
pub const PANIC: &str = "panic";
/// The most frames that a crash records.
pub const MAX_FRAMES: usize = 256;

/// How a run ended. Timeouts and exhausted memory are neither crashes nor passes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// With its exit status.
    Pass(i32),
    Crash(Crash),
    Timeout,
    OutOfMemory,
}

/// What went wrong and where.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Crash {
    /// Such as `heap-use-after-free`, `SEGV` or `stack-overflow`.
    pub kind: Cow<'static, str>,
    /// The innermost line of the user's code. For stack exhaustion, where the last access is
    /// arbitrary, it is a call in the cycle.
    pub place: Option<SourceLine>,
    /// The user's frames, innermost first: the faulting instruction, then the calls.
    /// Whole in [`super::Subject::crash`]; executors may stop after the place.
    pub stack: Vec<Address>,
    /// How many of `stack` another crash must share to be this bug, if its place is not enough.
    pub telling_frames: usize,
}

impl Crash {
    /// The telling frames of a crash whose function must also have been called from the same place.
    pub const WITH_CALLER: usize = 2;

    /// A frame that one of the two has not recorded tells nothing, and nor do the innermost frames
    /// of an exhausted stack.
    pub fn same_bug(&self, other: &Crash) -> bool {
        let frames = self.stack.iter().zip(&other.stack);
        let mut callers = frames
            .take(self.telling_frames.max(other.telling_frames))
            .skip(1);
        self.kind == other.kind
            && self.place == other.place
            && (self.is_stack_overflow() || callers.all(|(own, other)| own == other))
    }

    /// This crash, with at least so many telling frames.
    pub fn told_by(&self, frames: usize) -> Self {
        Self {
            telling_frames: self.telling_frames.max(frames),
            ..self.clone()
        }
    }

    pub fn is_stack_overflow(&self) -> bool {
        self.kind == STACK_OVERFLOW
    }
}

impl Outcome {
    pub fn crash(&self) -> Option<&Crash> {
        match self {
            Self::Crash(crash) => Some(crash),
            _ => None,
        }
    }

    /// From a status as wait(2) gives it, when nothing more is known.
    pub(super) fn of_status(status: i32) -> Self {
        match libc::WTERMSIG(status) {
            0 => Self::Pass(libc::WEXITSTATUS(status)),
            // Our limit on file size, or the kernel's killer of processes.
            libc::SIGXFSZ | libc::SIGKILL => Self::OutOfMemory,
            libc::SIGALRM | libc::SIGXCPU => Self::Timeout,
            signal => Self::of_kind(signal_kind(signal)),
        }
    }

    /// A crash with no place, unless `kind` is a sanitizer's way of saying that memory ran out.
    pub(super) fn of_kind(kind: Cow<'static, str>) -> Self {
        match &*kind {
            "allocation-size-too-big" | "out-of-memory" | "rss-limit-exceeded" => Self::OutOfMemory,
            _ => Self::Crash(Crash {
                kind,
                ..Crash::default()
            }),
        }
    }
}

/// A signal's name as AddressSanitizer gives it.
pub fn signal_kind(signal: i32) -> Cow<'static, str> {
    Signal::try_from(signal).map_or_else(
        |_| format!("signal-{signal}").into(),
        |s| s.as_str()[3..].into(),
    )
}

/// AddressSanitizer's name for an access to memory with this shadow byte.
pub fn access_kind(shadow: u8) -> &'static str {
    match shadow {
        0xfa | 0xac => "heap-buffer-overflow",
        0xfd => "heap-use-after-free",
        0xf1 => "stack-buffer-underflow",
        0xf2 | 0xf3 => "stack-buffer-overflow",
        0xf5 => "stack-use-after-return",
        0xf6 => "initialization-order-fiasco",
        0xf7 => "use-after-poison",
        0xf8 => "stack-use-after-scope",
        0xf9 => "global-buffer-overflow",
        0xfc => "container-overflow",
        0xbb => "intra-object-overflow",
        0xca | 0xcb => "dynamic-stack-buffer-overflow",
        _ => "unknown-crash",
    }
}

/// Gives crashes their place, remembering the lines that it has looked up.
pub struct Locator<'a> {
    program: &'a Program,
    lines: HashMap<Address, Option<SourceLine>>,
}

impl<'a> Locator<'a> {
    pub fn new(program: &'a Program) -> Self {
        Self {
            program,
            lines: HashMap::new(),
        }
    }

    /// `frames` are any bytes of instructions, innermost first, the user's or not. `said` gives
    /// the sanitizers' reports, and is only asked where they could name the crash.
    pub fn locate(
        &mut self,
        kind: Cow<'static, str>,
        frames: impl Iterator<Item = Address>,
        said: impl FnOnce() -> Vec<u8>,
    ) -> Outcome {
        let (program, mut frames) = (self.program, frames.peekable());
        let panics = frames.peek().is_some() && frames.peek().copied() == program.panic_entry();
        let stack: Vec<Address> = frames
            .filter_map(|frame| program.instruction_start(frame))
            .collect();
        let callee = || stack.first().and_then(|&call| program.callee(call));
        let reported = |by_undefined| Report::last_in(&said())?.kind(by_undefined);
        let better = match &*kind {
            _ if panics => Some(PANIC.into()),
            // A sanitizer reports, and then aborts.
            "ABRT" => match callee().unwrap_or_default() {
                "__assert_fail" | "__assert_perror_fail" => Some("assertion-failure".into()),
                "__stack_chk_fail" => Some("stack-smashing".into()),
                name => reported(name.starts_with("__ubsan_handle")),
            },
            OTHER_SANITIZER => reported(true),
            _ => None,
        };
        let mut outcome = Outcome::of_kind(better.unwrap_or(kind));
        let Outcome::Crash(crash) = &mut outcome else {
            return outcome;
        };
        crash.stack = stack;
        let cycle = if crash.is_stack_overflow() {
            cycle(&crash.stack)
        } else {
            Vec::new()
        };
        let line = |&address: &Address| {
            self.lines
                .entry(address)
                .or_insert_with(|| program.line(address))
                .clone()
        };
        crash.place = cycle.iter().chain(&crash.stack).find_map(line);
        outcome
    }
}

/// The calls that recur in an exhausted stack, in the order of their addresses. The innermost
/// half is left out: it holds whatever happened to be running.
fn cycle(stack: &[Address]) -> Vec<Address> {
    let mut counts: BTreeMap<Address, usize> = BTreeMap::new();
    stack[stack.len() / 2..]
        .iter()
        .for_each(|&call| *counts.entry(call).or_default() += 1);
    counts
        .into_iter()
        .filter(|&(_, count)| count > 1)
        .map(|(call, _)| call)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_telling_frames_that_both_record_tell_crashes_apart() {
        let crash = |kind: &'static str, stack: &[u64]| Crash {
            kind: kind.into(),
            stack: stack
                .iter()
                .map(|&offset| Address { module: 0, offset })
                .collect(),
            ..Crash::default()
        };
        let seeds = crash("SEGV", &[1, 2, 3]);
        let same = |stack| [0, 2, 3].map(|n| seeds.told_by(n).same_bug(&crash("SEGV", stack)));
        assert_eq!(same(&[1, 9, 3]), [true, false, false]);
        assert_eq!(same(&[1, 2, 9]), [true, true, false]);
        assert_eq!(same(&[1]), [true; 3]);
        let exhausted = crash(STACK_OVERFLOW, &[1, 2]).told_by(2);
        assert!(exhausted.same_bug(&crash(STACK_OVERFLOW, &[3, 4])));
    }

    #[test]
    fn a_cycle_is_the_same_wherever_the_stack_ran_out() {
        let at = |offset| Address { module: 0, offset };
        let stack = |top: &[u64], skip| {
            top.iter()
                .chain([30, 10, 20].iter().cycle().skip(skip))
                .take(256)
                .map(|&o| at(o))
                .collect::<Vec<_>>()
        };
        assert_eq!(cycle(&stack(&[1, 1, 2], 0)), [at(10), at(20), at(30)]);
        assert_eq!(cycle(&stack(&[7], 2)), [at(10), at(20), at(30)]);
    }
}
