//! Tracing one crash, and building the graph of what depends on what in it.

mod builder;
pub mod dependences;
mod distance;
mod fault;
mod graph;
mod heap;
mod library;
mod memory;
mod recording;
mod shape;
mod slice;

use std::time::Instant;

use iced_x86::FlowControl;

pub use distance::Part;
pub use graph::Link;
pub use slice::{Event, Executed, Involvement, Landmark, Slice};

use crate::engine::exec::{Error, Subject};
use crate::engine::probe::Probes;
use crate::failure::{FailureKind, Outcome};
use fault::run_to_fault;
use recording::{Built, Recording};

/// About 15 million of the program's instructions, whose graph takes some 700 MB.
const MOST_WORDS: usize = 40 << 20;
/// A runaway recursion only repeats itself.
const MOST_WORDS_OF_RECURSION: usize = 8 << 20;
/// Tracing can slow a program past the limit that suits other probes.
const PATIENCE: u32 = 5;

/// Why there is no slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Untraced {
    NoCrash,
    TooSlow,
    /// Not even the graph of the run's last part fits in memory.
    TooLong,
}

/// Follows the seed. At `deadline` it gives up on the run, or makes do with the end of it.
pub fn follow(
    subject: &Subject,
    deadline: Option<Instant>,
) -> Result<Result<Slice, Untraced>, Error> {
    let most = match subject.crash().is_stack_overflow() {
        true => MOST_WORDS_OF_RECURSION,
        false => MOST_WORDS,
    };
    let mut executor = subject.executor(&Probes::Flow)?;
    executor.set_timeout(PATIENCE * subject.generous_timeout());
    executor.set_deadline(deadline);
    let is_late =
        || subject.monitor().is_cancelled() || deadline.is_some_and(|end| Instant::now() >= end);
    let (outcome, recording) = Recording::of(&mut executor, subject.seed(), most)?;
    let crash = match outcome {
        Outcome::Crash(crash) if crash.same_failure(subject.crash()) => crash,
        Outcome::Timeout => return Ok(Err(Untraced::TooSlow)),
        _ => return Ok(Err(Untraced::NoCrash)),
    };
    let fault_address = crash.kind.accessed_address(executor.fault_address());
    drop(executor);
    let program = subject.program();
    let Some(Built {
        mut walker,
        mut builder,
        is_cut,
    }) = recording.build(program, is_late)
    else {
        return Ok(Err(Untraced::TooLong));
    };
    let address = fault_address.or_else(|| builder.freed_again());
    let recursion = crash.is_stack_overflow().then(|| builder.recursion());
    let ending = match recursion.filter(|calls| !calls.is_empty()) {
        Some(calls) => slice::Ending::Recursion(calls),
        None if builder.last == 0 => return Ok(Err(Untraced::NoCrash)),
        None => {
            let node = run_to_fault(program, &crash, &mut walker, &mut builder);
            let at = crash.stack.first().and_then(|&at| program.instruction(at));
            let returns = at.is_some_and(|it| it.flow_control() == FlowControl::Return);
            match returns || crash.kind == FailureKind::StackSmashing {
                true => slice::Ending::Smashed(node),
                false => slice::Ending::Fault { node, address },
            }
        }
    };
    Ok(Ok(Slice::of(builder, &ending, is_cut)))
}
