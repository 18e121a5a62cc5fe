//! The last steps of a crashing run, from the end of its stream to the fault.

use super::builder::Builder;
use super::graph::{Link, Node};
use crate::engine::probe::{Follower, Recorded, Walker};
use crate::failure::{Crash, FailureKind};
use crate::program::Program;

const NODES_PAST_A_CHECK: usize = 32;

/// Makes the fault's node, which is then the last.
pub fn run_to_fault<'a>(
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
        let is_access = operation.recorded == Recorded::Address && crash.kind != FailureKind::FPE;
        return builder.fault(operation, is_access);
    }
    // A failed check stands before its access, perhaps with some loads from the stack between.
    if let Some(next) = program.after_sanitizer_check(at) {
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
