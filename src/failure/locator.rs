//! Turns a raw fault into a crash with its final kind and its place in the source.

use std::collections::{BTreeMap, HashMap};

use super::attribution::Attributor;
use super::{FailureKind, FaultHistory, Outcome, SanitizerReport};
use crate::program::{Address, Program, SourceLine};

/// Finds the places of crashes in one program, and caches the lines that it has looked up.
pub struct Locator<'a> {
    program: &'a Program,
    attributor: Attributor<'a>,
    lines: HashMap<Address, Option<SourceLine>>,
    /// Whether running out of memory is a failure, and not only a limit of ours.
    pub counts_memory: bool,
}

impl<'a> Locator<'a> {
    pub fn new(program: &'a Program) -> Self {
        Self {
            program,
            attributor: Attributor::new(program),
            lines: HashMap::new(),
            counts_memory: false,
        }
    }

    /// Returns the outcome of a run that had a fault of this `kind`.
    ///
    /// `frames` are addresses anywhere inside instructions, innermost first, in any module.
    /// `read_reports` returns the sanitizers' output, and is called only if that may give the kind.
    pub fn locate(
        &mut self,
        kind: FailureKind,
        frames: impl Iterator<Item = Address>,
        history: FaultHistory<'_>,
        read_reports: impl FnOnce() -> Vec<u8>,
    ) -> Outcome {
        let (program, mut frames) = (self.program, frames.peekable());
        let panics = frames.peek().is_some() && frames.peek().copied() == program.panic_entry();
        let stack = Vec::from_iter(frames.filter_map(|frame| program.instruction_start(frame)));
        let callee = || stack.first().and_then(|&call| program.callee(call));
        let reported = |by_ubsan| SanitizerReport::last_in(&read_reports())?.kind(by_ubsan);
        let refined = match kind {
            _ if panics => Some(FailureKind::Panic),
            FailureKind::ABRT => match callee().unwrap_or_default() {
                "__assert_fail" | "__assert_perror_fail" => Some(FailureKind::AssertionFailure),
                "__stack_chk_fail" => Some(FailureKind::StackSmashing),
                // A sanitizer reports, and then aborts.
                name => reported(name.starts_with("__ubsan_handle")),
            },
            FailureKind::UnnamedSanitizerError => reported(true),
            _ => None,
        };
        let mut outcome = match refined.unwrap_or(kind) {
            kind if self.counts_memory => Outcome::unplaced(kind),
            kind => Outcome::from_kind(kind),
        };
        let Outcome::Crash(crash) = &mut outcome else {
            return outcome;
        };
        crash.stack = stack;
        let cycle = crash.is_stack_overflow().then(|| cycle(&crash.stack));
        if let (true, Some(head)) = (crash.kind.is_runaway(), crash.stack.first_mut()) {
            *head = program.loop_jump(*head).unwrap_or(*head);
        } else if cycle.is_none() && !crash.stack.is_empty() {
            self.attributor.attribute(crash, history);
        }
        let line = |&address: &Address| {
            let cached = self.lines.entry(address);
            cached
                .or_insert_with(|| program.users_frames(address).into_iter().next())
                .clone()
        };
        let place = match crash.attribution {
            Some(_) => crash.lines(program).find(|line| !line.in_system_header()),
            None => cycle.iter().flatten().chain(&crash.stack).find_map(line),
        };
        crash.place = place;
        outcome
    }
}

/// Returns the calls that recur in an exhausted stack, in the order of their addresses. The
/// innermost half is left out: it holds whatever happened to be running.
fn cycle(stack: &[Address]) -> Vec<Address> {
    let mut counts: BTreeMap<Address, usize> = BTreeMap::new();
    for &call in &stack[stack.len() / 2..] {
        *counts.entry(call).or_default() += 1;
    }
    counts.retain(|_, count| *count > 1);
    counts.into_keys().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cycle_is_the_same_wherever_the_stack_ran_out() {
        let at = |offset| Address { module: 0, offset };
        let stack = |top: &[u64], skip| {
            let offsets = top.iter().chain([30, 10, 20].iter().cycle().skip(skip));
            Vec::from_iter(offsets.take(256).copied().map(at))
        };
        assert_eq!(cycle(&stack(&[1, 1, 2], 0)), [at(10), at(20), at(30)]);
        assert_eq!(cycle(&stack(&[7], 2)), [at(10), at(20), at(30)]);
    }
}
