//! Tells whether a runaway recursion can be studied on a small stack, where it ends much sooner.
//!
//! A deep recursion that would have ended may exhaust a small stack first, at the very same place.
//! The run on the usual stack then takes some branch of the recursion more often: its way out.

use std::collections::HashSet;
use std::time::Instant;

use crate::engine::exec::Subject;
use crate::engine::probe::Probes;
use crate::program::{Address, Program};

pub const SMALL_STACK: u64 = 1 << 20;
/// The difference is no power of two, so that it seldom holds a multiple of 256 frames, which a
/// counter would not show.
const SMALLER_STACK: u64 = SMALL_STACK - 37 * 4096;
/// A recursion of fewer frames would be too short to show its cycle.
const MIN_FRAMES: usize = 100;

/// Returns whether the seed exhausts [`SMALL_STACK`] by the recursion that gave the `usual`
/// counters. Of the branches in its functions, those whose counts are the same on two small stacks
/// do not depend on the depth, and must have those counts on the usual stack too.
pub fn is_enough(subject: &Subject, usual: &[u8], deadline: Option<Instant>) -> bool {
    let counters = |stack_limit: u64| {
        let left = deadline.map(|end| end.saturating_duration_since(Instant::now()));
        let timeout = left.into_iter().fold(subject.generous_timeout(), Ord::min);
        let limited = subject.with_stack_limit(stack_limit);
        let mut server = limited.start_fork_server(&Probes::Coverage).ok()?;
        let outcome = server.run(subject.seed(), timeout).ok()?.into_outcome();
        let crash = outcome.crash()?;
        (crash.same_failure(subject.crash()) && crash.stack.len() >= MIN_FRAMES)
            .then(|| server.recording.counters().to_vec())
    };
    let both = counters(SMALL_STACK).and_then(|small| Some((small, counters(SMALLER_STACK)?)));
    let Some((small, smaller)) = both else {
        return false;
    };
    let program = subject.program();
    let frames = subject.crash().stack.iter();
    let recursion: HashSet<_> = frames
        .map(|&frame| function_start(program, frame))
        .collect();
    let differs = |edge: &usize| small[*edge] == smaller[*edge] && small[*edge] != usual[*edge];
    let mut differing = (0..2 * program.branches().len()).filter(differs);
    !differing
        .any(|edge| recursion.contains(&function_start(program, program.branches()[edge / 2])))
}

fn function_start(program: &Program, address: Address) -> Option<Address> {
    let (module, index) = program.locate(address)?;
    Some(module.address_of(module.code.function_of(index).indices.start))
}
