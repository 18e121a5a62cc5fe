//! One recorded run with its values, as the library's callers question it.

use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::path::Path;

use super::{Error, Line};
use crate::engine::exec::Runner;
use crate::failure::Outcome;
use crate::trace::{BlockEventKind, Node, ObservedValue, Trace, ValueHistory, ValueSource};

/// Everything that one run did in the program's own code, from [`super::Analysis::record`]. Its
/// questions are answered from the record, so the program does not run again.
pub struct RecordedRun(Trace);

/// A point in a recorded run: one execution of a line, or of a single instruction.
#[derive(Clone)]
pub struct Moment<'r> {
    history: ValueHistory<'r>,
    nodes: RangeInclusive<Node>,
}

/// A variable, a member of one, or an expression, with its value at some moment. It displays as
/// `name = value`.
#[derive(Clone)]
pub struct Value<'r> {
    history: ValueHistory<'r>,
    observed: ObservedValue,
}

/// The bytes of the input from which a value is copied or computed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InputBytes {
    /// Sorted ranges of offsets. A byte that only chose a branch or an address is not among them.
    pub offsets: Vec<Range<usize>>,
    /// It is false if the value also comes from somewhere that the record does not show, such as
    /// `scanf`, another file, or the part of a long run that was not kept.
    pub is_complete: bool,
}

/// The life of one block of the heap.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HeapBlock<'r> {
    /// Its addresses, at its last size.
    pub bytes: Range<u64>,
    /// What happened to it during the whole run, in order.
    pub events: Vec<(BlockEventKind, Moment<'r>)>,
}

impl RecordedRun {
    pub(super) fn new(runner: &Runner, input: &[u8]) -> Result<Self, Error> {
        Trace::with_values(runner.sample(), input)
            .map(Self)
            .map_err(Error::failed)
    }

    fn history(&self) -> ValueHistory<'_> {
        self.0.history().expect("the run was recorded with values")
    }

    /// Returns the kind of the crash, such as `heap-buffer-overflow`, if the run crashed.
    pub fn crash_kind(&self) -> Option<String> {
        self.0.outcome.crash().map(|crash| crash.kind.to_string())
    }

    /// Returns the exit status, unless the run crashed or was stopped at a limit.
    pub fn exit_status(&self) -> Option<i32> {
        match self.0.outcome {
            Outcome::Pass(status) => Some(status),
            _ => None,
        }
    }

    /// Returns whether the run was too long, so that only its last part is in the record.
    pub fn is_truncated(&self) -> bool {
        self.0.is_truncated
    }

    /// Returns the number of instructions in the record.
    pub fn instruction_count(&self) -> u64 {
        u64::from(self.history().end() - 1)
    }

    /// Returns the fault of a crash, or else the last instruction that was recorded.
    pub fn end(&self) -> Moment<'_> {
        Moment::at(self.history(), self.0.end.node)
    }

    /// Returns each execution of line `number` of the files whose paths end in `file`, in order.
    /// Each iteration of a loop is one.
    pub fn executions(
        &self,
        file: impl AsRef<Path>,
        number: u32,
    ) -> impl DoubleEndedIterator<Item = Moment<'_>> + ExactSizeIterator {
        let history = self.history();
        let executions = history
            .executions(|line| line.line == number && Path::new(&*line.file).ends_with(&file));
        (executions.into_iter()).map(move |nodes| Moment { history, nodes })
    }
}

impl<'r> Moment<'r> {
    fn at(history: ValueHistory<'r>, node: Node) -> Self {
        let nodes = node..=node;
        Self { history, nodes }
    }

    fn start(&self) -> Node {
        self.history.start_of(self.nodes.clone())
    }

    fn values(&self, observed: Vec<ObservedValue>) -> Vec<Value<'r>> {
        let history = self.history;
        let value = |observed| Value { history, observed };
        observed.into_iter().map(value).collect()
    }

    /// Returns the line that was running, and then the lines of the calls that were under way.
    pub fn stack(&self) -> Vec<Line> {
        let (trace, node) = (self.history.trace, *self.nodes.start());
        let calls = std::iter::once(node).chain(trace.callers(node));
        calls.flat_map(|call| trace.lines(call)).map(Line).collect()
    }

    /// Returns the parameters and local variables as they were just before this moment. A structure
    /// or an array is listed by its first members.
    pub fn variables(&self) -> Vec<Value<'r>> {
        self.values(self.history.variables(self.start()))
    }

    /// Returns the values that this execution of a line loaded, computed and stored, such as
    /// `header->size`, in that order.
    pub fn expressions(&self) -> Vec<Value<'r>> {
        self.values(self.history.expressions(self.nodes.clone()))
    }

    /// Returns the instruction that last wrote any of these addresses before this moment. That is a
    /// call if a library function did it, and the allocation for heap memory that was never written.
    pub fn last_writer(&self, bytes: Range<u64>) -> Option<Moment<'r>> {
        let bytes = Some(bytes).filter(|bytes| !bytes.is_empty())?;
        let writer = self.history.last_writer(bytes, self.start())?;
        Some(Self::at(self.history, writer))
    }

    /// Returns the latest heap block that was allocated at `address` before this moment, even if it
    /// had been freed by then.
    pub fn block(&self, address: u64) -> Option<HeapBlock<'r>> {
        let life = self.history.block_life(address, self.start())?;
        let at = |(node, kind)| (kind, Self::at(self.history, node));
        Some(HeapBlock {
            bytes: life.bytes,
            events: life.events.into_iter().map(at).collect(),
        })
    }
}

impl<'r> Value<'r> {
    /// Returns the name, such as `header.sizes[2]`.
    pub fn name(&self) -> &str {
        &self.observed.name
    }

    /// Returns the value as the source would write it. It is `None` if the variable is optimised
    /// out or not yet set, or if a library function may have changed it unseen.
    pub fn text(&self) -> Option<&str> {
        self.observed.text()
    }

    /// Returns the value's bits, extended with zeros.
    pub fn bits(&self) -> Option<u64> {
        self.observed.value.as_ref().map(|&(bits, _)| bits)
    }

    /// Returns the addresses of the value, if it was in memory.
    pub fn addresses(&self) -> Option<Range<u64>> {
        match &self.observed.source {
            ValueSource::Memory(bytes, _) => Some(bytes.clone()),
            _ => None,
        }
    }

    /// Returns the instruction that put the value in its memory or its register.
    pub fn last_writer(&self) -> Option<Moment<'r>> {
        let writer = match &self.observed.source {
            ValueSource::Memory(bytes, moment) => {
                self.history.last_writer(bytes.clone(), *moment)?
            }
            ValueSource::Node(node) => *node,
            ValueSource::Unknown => return None,
        };
        Some(Moment::at(self.history, writer))
    }

    /// Follows the value back to the input.
    pub fn input_bytes(&self) -> InputBytes {
        let taint = self.history.input_taint(&self.observed.source);
        InputBytes {
            offsets: taint.offsets,
            // An unknown value may have been replaced unseen, and its origin with it.
            is_complete: taint.is_complete && self.observed.value.is_some(),
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.text().unwrap_or("<unknown>");
        write!(f, "{} = {text}", self.name())
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Value({self})")
    }
}

impl fmt::Debug for Moment<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Moment")
            .field(&self.stack().first())
            .finish()
    }
}

impl fmt::Debug for RecordedRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("RecordedRun"))
            .field("crash_kind", &self.crash_kind())
            .field("exit_status", &self.exit_status())
            .field("instruction_count", &self.instruction_count())
            .finish_non_exhaustive()
    }
}
