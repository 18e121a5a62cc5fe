//! How a traced run ended. The stream of a crash stops at its last record, so the steps from there
//! to the fault are worked out from the code.

use super::builder::{GraphBuilder, Smash};
use super::graph::{Link, Node};
use super::heap::Allocation;
use super::pool;
use crate::engine::exec::RunAddresses;
use crate::engine::probe::{FlowReader, FlowVisitor, Recorded};
use crate::failure::{Attribution, Crash, FailureKind};
use crate::program::Address;

/// At most this many nodes are searched back from a failed check for the operation that it checks.
const MAX_NODES_AFTER_CHECKED: usize = 32;

/// The end of a run, and the damage that it had done to its memory by then.
pub struct TraceEnd {
    /// The fault of a crash, or else the last node. It is 0 if none of the user's code ran.
    pub node: Node,
    /// The branch that decided on the crash, if the program failed on purpose.
    pub failed_test: Option<Node>,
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
        addresses: &RunAddresses,
        reader: &mut FlowReader<'a>,
        builder: &mut GraphBuilder<'a>,
    ) -> Self {
        let has_faulted = |kind: &FailureKind| {
            !(kind.is_runaway() || kind.is_wrong_result() || *kind == FailureKind::MemoryLeak)
        };
        if let Some(failure) = crash.filter(|crash| !has_faulted(&crash.kind) && builder.last != 0)
        {
            return Self::without_fault(failure, addresses, reader, builder);
        }
        let freed_again = crash.and_then(|_| builder.free_again());
        let accessed = crash.and_then(|crash| crash.kind.accessed_address(addresses.fault));
        let address = accessed.or(freed_again);
        let recursive_calls = match crash {
            Some(crash) if crash.is_stack_overflow() => builder.recursive_calls(),
            _ => Vec::new(),
        };
        let node = match crash {
            Some(crash) if builder.last != 0 => add_fault(crash, accessed, reader, builder),
            _ => builder.last,
        };
        let find_block = |(address, crash)| find_block(crash, node, address, addresses, builder);
        let block = address
            .zip(crash)
            .filter(|_| node != 0)
            .and_then(find_block);
        let attribution = crash
            .filter(|_| node != 0)
            .and_then(|crash| crash.attribution.as_deref());
        let node = attribution
            .and_then(|attribution| move_fault(attribution, builder))
            .unwrap_or(node);
        let program = builder.instructions.program;
        let faulting = crash
            .and_then(Crash::faulting_instruction)
            .filter(|_| node != 0);
        let is_deliberate = faulting.is_some_and(|faulting| program.fails_on_purpose(faulting));
        Self {
            failed_test: is_deliberate
                .then(|| builder.graph.controller(node))
                .flatten(),
            node,
            address,
            block,
            first_bad_access: builder.first_bad_access.take(),
            smash: builder.first_smash(),
            recursive_calls,
        }
    }
}

impl TraceEnd {
    /// Completes the graph of a run whose failure is no fault of one instruction. It ends at the
    /// last round of a hang, at a leaked block's allocation, or where a wrong result shows.
    fn without_fault<'a>(
        failure: &Crash,
        addresses: &RunAddresses,
        reader: &mut FlowReader<'a>,
        builder: &mut GraphBuilder<'a>,
    ) -> Self {
        let kind = &failure.kind;
        let node = match kind {
            FailureKind::MemoryLeak => builder
                .heap
                .block_at(addresses.fault)
                .map_or(0, |block| block.allocated),
            _ if kind.is_wrong_result() => add_symptom(failure, addresses.fault, builder),
            _ if builder.library_call.is_some() => builder.last,
            _ => {
                reader.skip_to_next_record(builder);
                builder.last
            }
        };
        let node = if node == 0 { builder.last } else { node };
        Self {
            node,
            failed_test: builder
                .graph
                .controller(node)
                .filter(|_| kind.is_wrong_result()),
            address: Some(addresses.fault).filter(|&address| address != 0),
            block: None,
            first_bad_access: None,
            smash: None,
            recursive_calls: Vec::new(),
        }
    }
}

/// Returns the node at which a wrong result shows: a write, an exit, or the result of `main`. A
/// write was stopped at the byte at the address `written`.
fn add_symptom(failure: &Crash, written: u64, builder: &mut GraphBuilder<'_>) -> Node {
    /// A byte this far past an argument lies in the library's own buffer, and not the caller's.
    const MAX_BUFFER_BYTES: u64 = 1 << 20;
    let Some(shown) = failure.faulting_instruction() else {
        return builder.main_result;
    };
    if let Some(node) =
        (failure.attribution.as_deref()).and_then(|moved| move_fault(moved, builder))
    {
        return node;
    }
    let is_shown_by = |node: Node| {
        builder.instructions.all[builder.graph.instruction(node) as usize].address == shown
    };
    let Some(call) = builder
        .library_call
        .take()
        .filter(|call| is_shown_by(call.node))
    else {
        return last_run(builder, shown).unwrap_or(0);
    };
    let is_in_buffer =
        |&start: &u64| written != 0 && written.wrapping_sub(start) < MAX_BUFFER_BYTES;
    if !call.arguments.iter().any(is_in_buffer) || builder.writers.get(written) == 0 {
        return call.node;
    }
    builder.depend_on_memory(written, 1, Link::Copied);
    builder.graph.add_edge(call.node, Link::Addressed);
    builder.add_node(call.instruction)
}

/// Returns the last execution of the instruction at `address`.
fn last_run(builder: &GraphBuilder<'_>, address: Address) -> Option<Node> {
    let id = (builder.instructions.all.iter()).position(|facts| facts.address == address)? as u32;
    (1..builder.graph.end()).rfind(|&node| builder.graph.instruction(node) == id)
}

/// Returns the block that the access at the node `fault` was meant for. A block that merely lies
/// near `address` is never taken, since the one that was meant may have been allocated unseen.
fn find_block(
    crash: &Crash,
    fault: Node,
    address: u64,
    addresses: &RunAddresses,
    builder: &GraphBuilder<'_>,
) -> Option<Allocation> {
    let (graph, heap) = (&builder.graph, &builder.heap);
    if crash.kind == FailureKind::UseAfterPoison {
        return pool::block_for(&heap.pool, address);
    }
    let heap_byte = Some(addresses.nearest_heap_byte).filter(|&byte| byte != 0);
    let nearest = heap.block_at(heap_byte.unwrap_or(address));
    let own = match &builder.library_call {
        // Another argument may have come from a block that is not known, and be the one at fault.
        Some(call) => {
            let own = heap.nearest_block_of(graph.operands(call.node), address);
            own.filter(|own| nearest.is_some() || own.size().is_none())
        }
        None => heap.nearest_block_of(graph.operands(fault), address),
    };
    own.or(nearest).cloned()
}

/// Returns the node at which the source has the failure, and forgets the instructions that ran only
/// after it, such as those of a handler or a `catch` block.
fn move_fault(attribution: &Attribution, builder: &mut GraphBuilder<'_>) -> Option<Node> {
    let (graph, program) = (&builder.graph, builder.instructions.program);
    let site = last_run(builder, attribution.sites[0])?;
    let test = attribution
        .checked_at
        .and_then(|failed| graph.controller(last_run(builder, failed)?));
    // The code between a merged site and the test that led to it has the lines of another test.
    let is_merged = program.fails_on_purpose(attribution.sites[0])
        && !program.stand_ins_for(attribution.sites[0]).is_empty();
    let last_relevant = graph.controller(site).filter(|_| is_merged).unwrap_or(site);
    for facts in &mut builder.instructions.all {
        let is_kept =
            |first: &Node| *first <= last_relevant || facts.address == attribution.sites[0];
        facts.first_run = facts.first_run.filter(is_kept);
    }
    Some(test.map_or(site, |test| builder.add_failed_check(site, test)))
}

fn add_fault<'a>(
    crash: &Crash,
    accessed: Option<u64>,
    reader: &mut FlowReader<'a>,
    builder: &mut GraphBuilder<'a>,
) -> Node {
    let program = builder.instructions.program;
    let faulting = crash.faulting_instruction();
    let fault = faulting.map_or(builder.last, |faulting| {
        run_to(faulting, crash, accessed, reader, builder)
    });
    // UBSan checks an operation after it has run, so the fault's node may be on another line. Then
    // the latest node on the reported line is blamed instead.
    let Some(line) = faulting.and_then(|faulting| crash.line_of(program, faulting)) else {
        return fault;
    };
    let is_on_line = |&node: &Node| {
        let facts = &builder.instructions.all[builder.graph.instruction(node) as usize];
        crash.line_of(program, facts.address).as_ref() == Some(&line)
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
    accessed: Option<u64>,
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
        let size = operation.loads.max(operation.stores);
        let is_other =
            |&start: &u64| accessed.is_none_or(|accessed| accessed.wrapping_sub(start) >= size);
        match (
            operation.recorded,
            builder.stack_address(operation).filter(is_other),
        ) {
            _ if operation.address == faulting => {
                builder.execute(operation, &[0; 4]);
                break;
            }
            (Recorded::Nothing | Recorded::Condition, _) => builder.execute(operation, &[0; 4]),
            (Recorded::Address, Some(address)) => builder.execute(operation, &[address, 0, 0, 0]),
            (Recorded::Address, None) => {
                return builder.add_fault(operation, /* is_access */ true);
            }
            (Recorded::Arguments, _) => break,
        }
    }
    builder.last
}
