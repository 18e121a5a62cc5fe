//! Tracing one crash, and finding how near to its fault each instruction comes.

use std::collections::VecDeque;

use super::builder::Builder;
use super::graph::{Link, Node, Origin};
use crate::exec::{Crash, Error, Executor, Outcome, Subject};
use crate::probe::{Follower, Probes, Recorded, Walker};
use crate::program::{Address, Program};
use crate::progress;

/// About 20 million of the program's instructions, whose graph takes some 600 MB.
const MOST_WORDS: usize = 40 << 20;

/// An instruction that the crashing run executed.
pub struct Executed {
    pub address: Address,
    /// `None` if the fault does not depend on it.
    pub steps: Option<f64>,
    /// Greater for a later execution.
    pub time: Node,
    /// How the next line on the way to the fault depends on it.
    pub onward: Option<(Link, Address)>,
}

/// `None` if `input` does not crash as the seed does this time.
pub fn of(subject: &Subject, input: &[u8]) -> Result<Option<Vec<Executed>>, Error> {
    let mut executor = subject.executor(&Probes::Flow)?;
    let (outcome, pieces, cut) = record(&mut executor, input, MOST_WORDS)?;
    let Outcome::Crash(crash) = outcome else {
        return Ok(None);
    };
    if !crash.same_bug(subject.crash()) {
        return Ok(None);
    }
    if cut && !crash.is_stack_overflow() {
        progress::warn(
            "the crashing run is too long to follow whole, so only its last part is analysed",
        );
    }
    let fault_address = executor.fault_address();
    drop(executor);
    let (mut walker, mut builder) = (
        Walker::new(subject.program()),
        Builder::new(subject.program()),
    );
    pieces
        .into_iter()
        .for_each(|piece| walker.feed(&piece, &mut builder));
    let mut faults = if crash.is_stack_overflow() {
        builder.recursion()
    } else {
        Vec::new()
    };
    let mut blamed = None;
    if faults.is_empty() && builder.last != 0 {
        let fault = run_to_fault(subject.program(), &crash, &mut walker, &mut builder);
        let heap_call = builder.heap.blame(fault_address);
        faults.push(builder.also_depending(fault, heap_call));
        let instruction = |node: Node| builder.graph.instruction(node);
        blamed = heap_call.map(|(call, link)| (instruction(call), (link, instruction(fault))));
    }
    let origins: Vec<Origin> = builder
        .shapes
        .all
        .iter()
        .map(|shape| shape.origin)
        .collect();
    let address = |instruction: u32| builder.shapes.all[instruction as usize].address;
    // That a line made or freed the block says more than any shorter way from it.
    let heap_role = |instruction: u32| {
        let line = |instruction: u32| origins[instruction as usize].line;
        blamed
            .filter(|&(call, _)| line(call) == line(instruction))
            .map(|(_, role)| role)
    };
    let all = (0..).zip(builder.graph.nearest(&faults, &origins));
    let executed = all
        .filter(|&(instruction, _)| builder.shapes.all[instruction as usize].has_run)
        .map(|(instruction, nearest)| {
            let onward = nearest.and_then(|nearest| nearest.onward);
            Executed {
                address: address(instruction),
                steps: nearest.map(|nearest| nearest.steps),
                time: nearest.map_or(0, |nearest| nearest.node),
                onward: onward
                    .map(|way| heap_role(instruction).unwrap_or(way))
                    .map(|(link, to)| (link, address(to))),
            }
        });
    Ok(Some(executed.collect()))
}

/// Gives the stream's last `most_words` or fewer, and whether any went before them.
pub fn record(
    executor: &mut Executor<'_>,
    input: &[u8],
    most_words: usize,
) -> Result<(Outcome, VecDeque<Vec<u32>>, bool), Error> {
    let (mut pieces, mut words, mut cut) = (VecDeque::<Vec<u32>>::new(), 0, false);
    let outcome = executor.trace(input, &mut |piece| {
        pieces.push_back(piece.to_vec());
        words += piece.len();
        while words > most_words {
            words -= pieces.pop_front().map_or(0, |piece| piece.len());
            cut = true;
        }
    })?;
    Ok((outcome, pieces, cut))
}

/// The stream ends at its last record, which may be before the fault or the fault itself.
pub fn run_to_fault<'a>(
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
