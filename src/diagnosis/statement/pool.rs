//! Recognises a block of the program's own allocator, by what the call that returned it did: it
//! moved a cursor on by the size that it was given, and returned what the cursor had been.

use iced_x86::{Mnemonic, Register};

use super::Examiner;
use super::object::{Home, Object, PointerPath, is_address};
use crate::diagnosis::value_slice::{ValueSlice, callers};
use crate::program::Operands;
use crate::trace::{Node, ValueSource};

/// A call that runs more nodes than this does more than allocate.
const MAX_ALLOCATOR_NODES: Node = 600;
/// An allocator adds less than this to a size, for a header and for alignment.
const MAX_OVERHEAD_BYTES: u64 = 48;
const MAX_CALLS_EXAMINED: usize = 16;

impl Examiner<'_> {
    /// Returns the block of a pool that the pointer of `path` was made for, if it was.
    pub(super) fn pool_block(&self, path: &PointerPath) -> Option<Object> {
        let trace = self.trace;
        let returns = path.nodes.windows(2).filter_map(|pair| {
            let (later, result) = (pair[0], pair[1]);
            let is_finished = |&call: &Node| trace.frame(call) == trace.frame(later);
            let call = (trace.frame(result) > trace.frame(later))
                .then(|| callers(trace, result).find(is_finished))??;
            (later - call <= MAX_ALLOCATOR_NODES).then_some((call, result, later))
        });
        // The innermost call comes first, since a wrapper may ask for more than it was asked for.
        returns
            .rev()
            .take(MAX_CALLS_EXAMINED)
            .find_map(|(call, result, end)| self.allocation(call, result, end))
    }

    /// Returns the block, if the `call` that gave `result` before `end` was one of an allocator.
    fn allocation(&self, call: Node, result: Node, end: Node) -> Option<Object> {
        let (trace, history) = (self.trace, self.history);
        let start = Some(history.result(result)?.bits).filter(|&start| is_address(start))?;
        // A function that steps through a buffer of data is a reader.
        let is_reader = || {
            history
                .input_taint(&ValueSource::Memory(start..start + 1, call))
                .offsets
                .len()
                == 1
        };
        let returned = ValueSlice::new(trace, end, vec![result]);
        (call + 1..end)
            .filter(|&store| trace.stores(store))
            .find_map(|store| {
                let place = history.accessed_bytes(store)?;
                let reads_cursor = |&load: &Node| {
                    trace.fetches(load)
                        && history.accessed_bytes(load).as_ref() == Some(&place)
                        && returned.contains(load)
                };
                let old = (call + 1..store).find(reads_cursor)?;
                // A cursor that counts elements does not say how many bytes a block has.
                let is_scaling = |node: Node| {
                    let instruction = trace.instruction(node);
                    node != end
                        && (instruction.memory_index_scale() > 1
                            || instruction.has_one_register_twice() && trace.computes(node)
                            || matches!(instruction.mnemonic(), Mnemonic::Shl | Mnemonic::Imul))
                };
                (!returned.path_from(old).any(is_scaling)).then_some(())?;
                let old = history
                    .input(old, u32::from(!history.is_store(old)))
                    .number?;
                let moved = history
                    .result(store)?
                    .signed()
                    .wrapping_sub(old.signed())
                    .unsigned_abs();
                let stored = ValueSlice::from_operands(trace, store);
                [Register::RDI, Register::RSI, Register::RDX]
                    .into_iter()
                    .find_map(|register| {
                        let argument = history.register_input(register, call);
                        let size = argument.number?.bits;
                        let fits = size > 0 && moved.checked_sub(size)? < MAX_OVERHEAD_BYTES;
                        let home = Home::Pool {
                            call,
                            size: register,
                            reserved: moved,
                        };
                        (fits && stored.contains(argument.source?) && !is_reader())
                            .then_some(Object { start, size, home })
                    })
            })
    }
}
