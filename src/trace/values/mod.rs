//! The values of a run, and the questions that they answer.
//!
//! While the graph is built, a [`ValueRecorder`] logs the address that each node used and the value
//! that it produced. A [`ValueHistory`] answers a question by searching that log backwards, so the
//! program is never run again. A *moment* is the time just before a node.
//!
//! Library code is not traced, and only common functions have a *model* of their effects. Where an
//! unmodelled one may have changed a value, the value is unknown, unless a later load shows it.

mod blocks;
mod column;
mod input;
mod lines;
mod memory;
mod operands;
mod paths;
mod recorder;
mod registers;
mod taint;

use std::ops::Range;

use iced_x86::Register;

pub use blocks::BlockEventKind;
pub use lines::{ObservedValue, ValueSource};
pub use operands::{InputValue, Number};
pub use recorder::ValueRecorder;

use super::{Node, Trace};
use crate::engine::probe::InstructionOutput;
use crate::program::{Address, Registers};
use column::NodeColumn;
use input::{InputLog, StreamPosition};

/// Everything that a trace with values holds beyond its graph.
#[derive(Default)]
pub struct ValueLog {
    /// For each node, its first output. That of a call is its result.
    values: NodeColumn,
    /// The other outputs of the few nodes that have several, sorted by node.
    further_outputs: Vec<(Node, [u64; 3])>,
    /// For each node, the address that it loaded from or stored to.
    addresses: NodeColumn,
    /// For each instruction id, how to read the log.
    layouts: Vec<OutputLayout>,
    /// The function entries, earliest first.
    entries: Vec<FunctionEntry>,
    /// The accesses by library functions and string instructions, earliest first.
    bulk_accesses: Vec<MemoryAccess>,
    input: InputLog,
    /// For each module, its run-time addresses less its link-time ones, once that has been seen.
    load_biases: Vec<Option<u64>>,
}

/// What the recorded address and outputs of one instruction mean.
struct OutputLayout {
    outputs: Vec<InstructionOutput>,
    /// The number of bytes that it accesses, and how many of them its outputs show.
    size: u64,
    shown: u64,
    stores: bool,
    /// Whether its first output is a plain copy of the bytes that it loads.
    copies_memory: bool,
    writes: Registers,
    /// Whether it is a call that may leave the user's code.
    leaves: bool,
    /// A register that the recorded address reveals: afterwards it equals the address plus this
    /// offset.
    base: Option<(Register, u64)>,
}

/// The start of one execution of a function.
pub struct FunctionEntry {
    /// The number of the next node at that time.
    pub first: Node,
    pub frame: Node,
    pub function: Address,
    pub stack_pointer: u64,
}

/// One access to memory, by an instruction or by a library function that has a model.
#[derive(Clone)]
struct MemoryAccess {
    node: Node,
    bytes: Range<u64>,
    /// The effect, or `None` for an ordinary instruction, whose [`OutputLayout`] describes it.
    bulk: Option<BulkEffect>,
}

/// What a library function or a string instruction does to a range of memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BulkEffect {
    Read,
    /// It writes bytes that are not known.
    Write,
    Fill(u8),
    Copy {
        from: u64,
    },
    /// It reads the bytes from a file, which may be the input.
    ReadFromStream(StreamPosition),
    /// A function without a model is given a pointer to the range's one byte, and may write there.
    PassPointer,
}

/// The questions that a trace with values can answer.
#[derive(Clone, Copy)]
pub struct ValueHistory<'t> {
    pub trace: &'t Trace,
    log: &'t ValueLog,
}

impl Trace {
    /// Returns the history of values, if the run was recorded with them.
    pub fn history(&self) -> Option<ValueHistory<'_>> {
        let log = self.values.as_ref()?;
        Some(ValueHistory { trace: self, log })
    }
}

impl<'t> ValueHistory<'t> {
    /// Returns the moment after the last node.
    pub fn end(self) -> Node {
        self.trace.graph.end()
    }

    fn layout(self, node: Node) -> &'t OutputLayout {
        &self.log.layouts[self.trace.graph.instruction(node) as usize]
    }

    /// Returns the output of `node` that has this index in its layout.
    fn output(self, node: Node, index: usize) -> Option<u64> {
        let Some(further) = index.checked_sub(1) else {
            return self.log.values.get(node);
        };
        let all = &self.log.further_outputs;
        let found = all.binary_search_by_key(&node, |&(node, _)| node).ok()?;
        all[found].1.get(further).copied()
    }
}
