//! How a traced run ended. The stream of a crash stops at its last record, so the steps from there
//! to the fault are worked out from the code.

use super::builder::{GraphBuilder, Smash};
use super::graph::{Link, Node};
use super::heap::Allocation;
use crate::engine::probe::{FlowReader, FlowVisitor, Recorded};
use crate::failure::{Crash, FailureKind};
use crate::program::Address;

/// At most this many nodes are searched back from a failed check for the operation that it checks.
const MAX_NODES_AFTER_CHECKED: usize = 32;

/// The end of a run, and the damage that it had done to its memory by then.
pub struct TraceEnd {
    /// The fault of a crash, or else the last node. It is 0 if none of the user's code ran.
    pub node: Node,
    /// The address that a crash failed to access, or that it freed for the second time.
    pub address: Option<u64>,
    /// The heap block that this address is in or beside.
    pub block: Option<Allocation>,
    /// The first use of a freed block or write beside a block, and that block as it then was.
    pub first_bad_access: Option<(Node, Allocation)>,
    /// The first stack frame whose return address or saved register was overwritten.
    pub smash: Option<Smash>,
    /// The calls that have exhausted the stack, if that is the crash.
    pub recursive_calls: Vec<Node>,
}

impl TraceEnd {
    /// Completes the graph, once `reader` has read the whole stream.
    pub(super) fn new<'a>(
        crash: Option<&Crash>,
        reported_address: u64,
        reader: &mut FlowReader<'a>,
        builder: &mut GraphBuilder<'a>,
    ) -> Self {
        let freed_again = crash.and_then(|_| builder.free_again());
        let accessed = crash.and_then(|crash| crash.kind.accessed_address(reported_address));
        let address = accessed.or(freed_again);
        let recursive_calls = match crash {
            Some(crash) if crash.is_stack_overflow() => builder.recursive_calls(),
            _ => Vec::new(),
        };
        let node = match crash {
            Some(crash) if builder.last != 0 => add_fault(crash, reader, builder),
            _ => builder.last,
        };
        let block = address.filter(|_| node != 0).and_then(|address| {
            let pointer = builder.graph.operands(node).next().unwrap_or(0);
            builder.heap.block_near(pointer, address).cloned()
        });
        Self {
            node,
            address,
            block,
            first_bad_access: builder.first_bad_access.take(),
            smash: builder.first_smash(),
            recursive_calls,
        }
    }
}

fn add_fault<'a>(
    crash: &Crash,
    reader: &mut FlowReader<'a>,
    builder: &mut GraphBuilder<'a>,
) -> Node {
    let program = builder.instructions.program;
    let faulting = crash.stack.first().copied();
    let fault = faulting.map_or(builder.last, |faulting| {
        run_to(faulting, crash, reader, builder)
    });
    // UBSan checks an operation after it has run, so the fault's node may be on another line. Then
    // the latest node on the reported line is blamed instead.
    let line = faulting.and_then(|faulting| program.line(faulting));
    let is_on_line = |&node: &Node| {
        let facts = &builder.instructions.all[builder.graph.instruction(node) as usize];
        program.line(facts.address) == line
    };
    let mut recent = (1..=fault).rev().take(MAX_NODES_AFTER_CHECKED);
    match recent.find(is_on_line) {
        Some(checked) if checked != fault => {
            builder.graph.add_edge(checked, Link::Copied);
            builder.add_node(builder.graph.instruction(checked))
        }
        _ => fault,
    }
}

/// Replays the operations from the end of the stream up to the faulting one, and returns the
/// fault's node. The stream's last record may already be that of the faulting operation.
fn run_to<'a>(
    faulting: Address,
    crash: &Crash,
    reader: &mut FlowReader<'a>,
    builder: &mut GraphBuilder<'a>,
) -> Node {
    if let Some(operation) = reader.last().filter(|last| last.address == faulting) {
        let is_access = operation.recorded == Recorded::Address && crash.kind != FailureKind::FPE;
        return builder.add_fault(operation, is_access);
    }
    // A failed check stands before its access, perhaps with some loads from the stack between.
    if let Some(next) = builder.instructions.program.after_sanitizer_check(faulting) {
        reader.continue_at(next, builder);
    }
    for operation in reader.rest() {
        match (operation.recorded, builder.stack_address(operation)) {
            _ if operation.address == faulting => {
                builder.execute(operation, &[0; 4]);
                break;
            }
            (Recorded::Nothing, _) => builder.execute(operation, &[0; 4]),
            (Recorded::Address, Some(address)) => builder.execute(operation, &[address, 0, 0, 0]),
            (Recorded::Address, None) => {
                return builder.add_fault(operation, /* is_access */ true);
            }
            (Recorded::Arguments, _) => break,
        }
    }
    builder.last
}
