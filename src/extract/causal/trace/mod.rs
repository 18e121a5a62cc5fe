//! Tracing one crash, and building the graph of what depends on what in it.

mod builder;
pub mod dependences;
mod distance;
mod graph;
mod heap;
mod library;
mod memory;
mod shape;
mod slice;

use std::collections::VecDeque;
use std::time::Instant;

use iced_x86::FlowControl;

pub use distance::Part;
pub use graph::Link;
pub use slice::{Event, Executed, Involvement, Landmark, Slice};

use crate::exec::{Crash, Error, Executor, Outcome, Subject};
use crate::interrupt;
use crate::probe::{Follower, Probes, Recorded, Walker};
use crate::program::Program;
use builder::Builder;
use graph::Node;

/// About 15 million of the program's instructions, whose graph takes some 700 MB.
const MOST_WORDS: usize = 40 << 20;
/// A runaway recursion only repeats itself.
const MOST_WORDS_OF_RECURSION: usize = 8 << 20;
/// These take a tenth of a second.
const WORDS_WHEN_LATE: usize = 1 << 20;
const NODES_PAST_A_CHECK: usize = 32;
/// Tracing can slow a program past the limit that suits other probes.
const PATIENCE: u32 = 5;

/// Why there is no slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Untraced {
    NoCrash,
    TooSlow,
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
    executor.set_timeout(PATIENCE * subject.patient_timeout());
    executor.end_by(deadline);
    let is_late = || interrupt::requested() || deadline.is_some_and(|end| Instant::now() >= end);
    let (outcome, mut pieces, mut is_cut) = record(&mut executor, subject.seed(), most)?;
    let mut words: usize = pieces.iter().map(Vec::len).sum();
    let crash = match outcome {
        Outcome::Crash(crash) if crash.same_bug(subject.crash()) => crash,
        Outcome::Timeout => return Ok(Err(Untraced::TooSlow)),
        _ => return Ok(Err(Untraced::NoCrash)),
    };
    // With other signals the kernel gives the instruction's address, or the sender's id.
    let is_access = match &*crash.kind {
        "SEGV" => true,
        "FPE" | "ILL" | "TRAP" | "ABRT" | "assertion-failure" | "stack-smashing" => false,
        _ => executor.fault_address() != 0,
    };
    let fault_address = is_access.then(|| executor.fault_address());
    drop(executor);
    let program = subject.program();
    let afresh = || (Walker::new(program), Builder::new(program));
    let (mut walker, mut builder) = afresh();
    while let Some(piece) = pieces.pop_front() {
        words -= piece.len();
        walker.feed(&piece, &mut builder);
        if words > 2 * WORDS_WHEN_LATE && is_late() {
            while words > WORDS_WHEN_LATE {
                words -= pieces.pop_front().map_or(words, |piece| piece.len());
            }
            ((walker, builder), is_cut) = (afresh(), true);
        }
    }
    let address = fault_address.or_else(|| builder.freed_again());
    let recursion = crash.is_stack_overflow().then(|| builder.recursion());
    let ending = match recursion.filter(|calls| !calls.is_empty()) {
        Some(calls) => slice::Ending::Recursion(calls),
        None if builder.last == 0 => return Ok(Err(Untraced::NoCrash)),
        None => {
            let node = run_to_fault(program, &crash, &mut walker, &mut builder);
            let at = crash.stack.first().and_then(|&at| program.instruction(at));
            let returns = at.is_some_and(|it| it.flow_control() == FlowControl::Return);
            match returns || crash.kind == "stack-smashing" {
                true => slice::Ending::Smashed(node),
                false => slice::Ending::Fault { node, address },
            }
        }
    };
    Ok(Ok(Slice::of(builder, &ending, is_cut)))
}

/// Gives the stream's last `most_words` or fewer, and whether any went before them.
fn record(
    executor: &mut Executor<'_>,
    input: &[u8],
    most_words: usize,
) -> Result<(Outcome, VecDeque<Vec<u32>>, bool), Error> {
    let (mut pieces, mut words, mut is_cut) = (VecDeque::<Vec<u32>>::new(), 0, false);
    let mut spare = Vec::new();
    let outcome = executor.trace(input, &mut |piece| {
        piece.clone_into(&mut spare);
        pieces.push_back(std::mem::take(&mut spare));
        words += piece.len();
        while words > most_words {
            spare = pieces.pop_front().unwrap_or_default();
            words -= spare.len();
            is_cut = true;
        }
    })?;
    Ok((outcome, pieces, is_cut))
}

/// Makes the fault's node, which is then the last.
fn run_to_fault<'a>(
    program: &'a Program,
    crash: &Crash,
    walker: &mut Walker<'a>,
    builder: &mut Builder<'a>,
) -> Node {
    let fault = run_to_access(program, crash, walker, builder);
    // UBSan checks an operation after it has run, so what follows the check is of another line.
    let line = crash.stack.first().and_then(|&at| program.line(at));
    let instruction = |node: Node| builder.graph.instruction(node);
    let is_there =
        |&node: &Node| program.line(builder.shapes.all[instruction(node) as usize].address) == line;
    match (1..=fault).rev().take(NODES_PAST_A_CHECK).find(is_there) {
        Some(checked) if checked != fault => {
            let instruction = instruction(checked);
            builder.graph.link(checked, Link::Copied);
            builder.close(instruction)
        }
        _ => fault,
    }
}

/// The stream ends at its last record, which may be before the fault or the fault itself.
fn run_to_access<'a>(
    program: &'a Program,
    crash: &Crash,
    walker: &mut Walker<'a>,
    builder: &mut Builder<'a>,
) -> Node {
    let Some(&at) = crash.stack.first() else {
        return builder.last;
    };
    if let Some(operation) = walker.last().filter(|operation| operation.address == at) {
        let is_access = operation.recorded == Recorded::Address && crash.kind != "FPE";
        return builder.fault(operation, is_access);
    }
    // A failed check stands before its access, perhaps with some loads from the stack between.
    if let Some(next) = program.after_check(at) {
        walker.go_on_at(next, builder);
    }
    for operation in walker.rest() {
        match (operation.recorded, builder.stack_address(operation)) {
            _ if operation.address == at => {
                builder.execute(operation, &[0; 4]);
                break;
            }
            (Recorded::Nothing, _) => builder.execute(operation, &[0; 4]),
            (Recorded::Address, Some(address)) => builder.execute(operation, &[address, 0, 0, 0]),
            (Recorded::Address, None) => return builder.fault(operation, true),
            (Recorded::Arguments, _) => break,
        }
    }
    builder.last
}
