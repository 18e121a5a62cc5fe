//! Models of what the C library's functions do to values, since their code is not traced.

use iced_x86::{OpKind, Register};

use super::builder::GraphBuilder;
use super::graph::{Link, Node};
use super::instructions::{InstructionFacts, slot, slot_set};
use super::pool::PoolEvent;
use super::values::BulkEffect;
use crate::engine::probe::{Operation, returns_string};
use crate::program::Flow;

pub const ARGUMENTS: [Register; 6] = {
    use Register::{R8, R9, RCX, RDI, RDX, RSI};
    [RDI, RSI, RDX, RCX, R8, R9]
};
/// The result of `strlen`, `strcmp` or the like is taken to depend on this many leading bytes.
const EXAMINED_BYTES: u64 = 8;
/// A function without a model is taken to use this many bytes behind a pointer, where that matters.
const POINTEE_BYTES: u64 = 24;
/// The functions whose effect does not depend on the bytes behind their first argument.
const HEAP_FUNCTIONS: [&str; 7] = [
    "free", "delete", "realloc", "memcpy", "memmove", "memset", "strcpy",
];
/// At most this many leading bytes of a new block are marked as written by its allocation.
const MARKED_BYTES: u64 = 16 << 10;

/// A call that may leave the user's code, or a string instruction, which is modelled like one.
pub struct TracedCall<'a> {
    /// The function's undecorated name, which is empty for a call through a pointer.
    pub name: &'a str,
    /// Whether it is the `_chk` form of that function.
    pub is_fortified: bool,
    /// The register arguments, of which the last two are known only in a trace with values.
    pub arguments: [u64; 6],
    /// The arguments that the function is taken to use, as a set of register slots.
    pub used: u64,
    /// The node that gave the first argument.
    destination: Node,
    pub instruction: u32,
    pub node: Node,
    /// Whether it is a jump, so that the function which makes it ends with it.
    pub is_tail_call: bool,
}

impl TracedCall<'_> {
    pub fn has_model(&self) -> bool {
        arity(self.name).is_some()
    }

    /// Restates a call of a rarer allocation function as one of `malloc` or `realloc`.
    fn simplify(&mut self) {
        let [first, second, third, ..] = self.arguments;
        (self.name, self.arguments[0], self.arguments[1]) = match self.name {
            "aligned_alloc" | "memalign" => ("malloc", second, 0),
            "valloc" => ("malloc", first, 0),
            "reallocarray" => ("realloc", first, second.saturating_mul(third)),
            name => (name, first, second),
        };
    }
}

/// Returns the number of arguments of a function that has a model.
fn arity(name: &str) -> Option<usize> {
    Some(match name {
        "malloc" | "new" | "free" | "delete" | "strlen" | "strdup" => 1,
        "aligned_alloc" | "memalign" | "poison_memory_region" | "unpoison_memory_region" => 2,
        "calloc" | "realloc" | "strcmp" | "strcpy" | "strcat" | "strchr" => 2,
        "memcpy" | "memmove" | "memset" | "memcmp" | "memchr" | "strncmp" | "strncpy" | "read" => 3,
        "posix_memalign" => 3,
        "abort" | "assert_fail" | "stack_chk_fail" => 0,
        _ => return None,
    })
}

impl<'a> GraphBuilder<'a> {
    /// Adds the node of an operation whose arguments were recorded.
    pub(super) fn begin_call(
        &mut self,
        operation: &Operation<'a>,
        facts: &InstructionFacts,
        recorded: &[u64],
    ) -> Node {
        let (recorded, target) = (&recorded[..4], recorded.get(4));
        let by_pointer = self
            .allocators
            .iter()
            .find(|(address, _)| Some(address) == target);
        let by_pointer = by_pointer.map(|&(_, name)| name);
        self.instructions.all[operation.id as usize].called_by_pointer = by_pointer;
        let callee = operation.callee.or(by_pointer);
        // The fortified functions take the same first arguments, except for `fread`.
        let name = match callee.unwrap_or_default() {
            name @ "fread_chk" => name,
            name => name.trim_end_matches("_chk"),
        };
        let argument_slots = ARGUMENTS.map(slot_set);
        let first = |count: usize| argument_slots[..count].iter().sum::<u64>();
        let used = match callee.map(|_| arity(name)) {
            // An indirect call usually enters the user's code, whose own reads are traced.
            None => 0,
            Some(Some(count)) => first(count),
            // Without a model, the arguments are the registers written since the last call.
            Some(None) => first(ARGUMENTS.len()) & self.written_since_call,
        };
        self.depend_on_registers(used, Link::Copied);
        // Which allocator a hook points to says nothing about the block.
        self.depend_on_registers(by_pointer.map_or(facts.operands, |_| 0), Link::Copied);
        self.depend_on_registers(facts.addressing, Link::Addressed);
        if self.follows_pointers && callee.is_some() && !HEAP_FUNCTIONS.contains(&name) {
            self.depend_on_pointees(used, recorded);
        }
        let node = self.add_node(operation.id);
        self.heap.mark_as_no_pointer(node);
        self.written_since_call = 0;
        let mut call = TracedCall {
            name,
            is_fortified: operation.callee.is_some_and(|name| name.ends_with("_chk")),
            arguments: std::array::from_fn(|index| recorded.get(index).copied().unwrap_or(0)),
            used,
            destination: self.registers[slot(ARGUMENTS[0]).unwrap_or_default()],
            instruction: operation.id,
            node,
            is_tail_call: operation.summary.flow != Flow::Call
                && operation.summary.flow != Flow::Next,
        };
        call.simplify();
        if let Some(values) = &self.values {
            values.complete_arguments(&mut call);
        }
        match operation.summary.flow {
            Flow::Next => self.run_string_instruction(operation, &call),
            _ => self.library_call = Some(call),
        }
        node
    }

    /// Makes the next node depend on floating-point arguments, and on the first bytes behind each
    /// of the `used` arguments that is a pointer.
    fn depend_on_pointees(&mut self, used: u64, arguments: &[u64]) {
        let floats = slot_set(Register::XMM0) | slot_set(Register::XMM1);
        self.depend_on_registers(floats & self.written_since_call, Link::Copied);
        for (&register, &pointer) in ARGUMENTS.iter().zip(arguments) {
            if used & slot_set(register) != 0 && self.writers.is_used(pointer, POINTEE_BYTES) {
                self.depend_on_memory(pointer, POINTEE_BYTES, Link::Computed);
            }
        }
    }

    fn run_string_instruction(&mut self, operation: &Operation, call: &TracedCall) {
        let ([to, from, _, count, ..], instruction) = (call.arguments, &operation.instruction);
        let (width, repeats) = (
            instruction.memory_size().size(),
            instruction.has_rep_prefix(),
        );
        let size = (width as u64).saturating_mul(if repeats { count } else { 1 });
        match (instruction.op0_kind(), instruction.op1_kind()) {
            (OpKind::MemoryESRDI, OpKind::MemorySegRSI) => self.copy(call, to, from, size),
            (OpKind::MemoryESRDI, _) => {
                let fill = |values: &super::ValueRecorder| values.fill_from_rax(width);
                let effect = self.values.as_ref().map_or(BulkEffect::Write, fill);
                self.write(call, to, size, effect)
            }
            _ => {}
        }
    }

    /// Applies the model of a call that has returned. `length` is that of a returned string.
    pub(super) fn end_call(&mut self, call: &TracedCall, recorded: Option<u64>, length: u64) {
        let ([first, second, third, ..], mut node) = (call.arguments, call.node);
        // After a tail call, no probe has measured the string that it returns.
        if let (true, "strdup" | "strndup", Some(block)) = (call.is_tail_call, call.name, recorded)
        {
            self.heap.allocate(block, None, node);
        }
        let recorded = recorded.filter(|_| !(call.is_tail_call && returns_string(call.name)));
        let (result, string_size) = (recorded.unwrap_or(0), length.saturating_add(1));
        let printed_size = u64::try_from(result as i32).map_or(0, |length| length + 1);
        match call.name {
            "malloc" | "new" => {
                self.heap.allocate(result, Some(first), node);
                // A read of uninitialised memory then depends on the allocation.
                self.writers.fill(result, first.min(MARKED_BYTES), node);
                self.log(call, result, first, BulkEffect::Write);
            }
            // These have failed, or their result is unknown.
            "realloc" if result == 0 && second != 0 => {}
            "strdup" | "strndup" | "fgets" | "strcpy" | "strcat" | "strncat" if result == 0 => {}
            "strdup" | "strndup" => {
                self.heap.allocate(result, Some(string_size), node);
                self.copy(call, result, first, string_size);
                self.log(call, result.wrapping_add(length), 1, BulkEffect::Fill(0));
            }
            "posix_memalign" if recorded.is_some_and(|error| error as u32 == 0) => {
                self.heap.allocate(length, Some(third), node);
                self.write(call, first, size_of::<u64>() as u64, BulkEffect::Write);
            }
            "malloc_usable_size" => self.heap.resize(first, result, None),
            "realloc" if result == first => self.heap.resize(first, second, Some(node)),
            "calloc" => {
                let size = first.saturating_mul(second);
                self.heap.allocate(result, Some(size), node);
                self.write(call, result, size, BulkEffect::Fill(0));
            }
            "realloc" => {
                let size = self.heap.free(first, node).min(second);
                self.heap.allocate(result, Some(second), node);
                let writers = self.writers.read(first, size);
                self.writers.write(result, &writers);
                self.log(call, result, second, BulkEffect::Write);
                self.log(call, result, size, BulkEffect::Copy { from: first });
            }
            "free" | "delete" => drop(self.heap.free(first, node)),
            "poison_memory_region" | "unpoison_memory_region" => self.heap.pool.push(PoolEvent {
                bytes: first..first.saturating_add(second),
                is_poisoning: call.name == "poison_memory_region",
                node,
            }),
            "memcpy" | "memmove" | "strncpy" | "strcpy" => {
                let is_bounded = call.name != "strcpy";
                let size = if is_bounded { third } else { string_size };
                self.check_destination(call, size);
                self.copy(call, first, second, size);
                node = call.destination;
            }
            "memset" => self.write_destination(call, third, BulkEffect::Fill(second as u8)),
            "strcat" | "strncat" | "fgets" => {
                self.write_destination(call, string_size, BulkEffect::Write)
            }
            "sprintf" | "vsprintf" => self.write_destination(call, printed_size, BulkEffect::Write),
            "snprintf" | "vsnprintf" => {
                self.write_destination(call, printed_size.min(second), BulkEffect::Write)
            }
            "fread" => {
                let size = second.saturating_mul(result);
                self.write(call, first, size, BulkEffect::Write)
            }
            "read" if result <= third => self.write(call, second, result, BulkEffect::Write),
            "strlen" | "strchr" | "memchr" | "strcmp" | "strncmp" | "memcmp" | "strtol"
            | "strtoul" | "strtod" | "atoi" => {
                self.graph.add_edge(node, Link::Copied);
                self.depend_on_memory(first, EXAMINED_BYTES, Link::Computed);
                if call.name.ends_with("cmp") {
                    self.depend_on_memory(second, EXAMINED_BYTES, Link::Computed);
                }
                node = self.add_node(call.instruction);
            }
            // C++ returns an object through a hidden first argument, which is then the result too.
            name if self.follows_pointers && name.starts_with('Z') && recorded == Some(first) => {
                self.writers.fill(first, EXAMINED_BYTES, node)
            }
            _ => {}
        }
        if let Some(values) = &mut self.values {
            values.returned(node.max(call.node), call, recorded, length);
        }
        for register in [Register::RAX, Register::XMM0] {
            self.registers[slot(register).unwrap_or_default()] = node;
        }
        if call.is_tail_call {
            self.leave_function();
        }
    }

    /// If the call under way frees a block that has been freed before, records that and returns the
    /// block's address.
    pub(super) fn free_again(&mut self) -> Option<u64> {
        let frees = |call: &&TracedCall| matches!(call.name, "free" | "delete" | "realloc");
        let call = self.library_call.as_ref().filter(frees)?;
        let start = call.arguments[0];
        let block = self.heap.block_at(start)?;
        block.freed?;
        if block.bytes.start == start {
            self.heap.free(start, call.node);
        }
        Some(start)
    }

    fn check_destination(&mut self, call: &TracedCall, size: u64) {
        let bytes = call.arguments[0]..call.arguments[0].saturating_add(size);
        self.check_access(call.instruction, call.destination, bytes, true);
    }

    /// Models a call that writes `size` bytes at its first argument.
    fn write_destination(&mut self, call: &TracedCall, size: u64, effect: BulkEffect) {
        self.check_destination(call, size);
        self.write(call, call.arguments[0], size, effect);
    }

    fn write(&mut self, call: &TracedCall, address: u64, size: u64, effect: BulkEffect) {
        self.writers.fill(address, size, call.node);
        self.log(call, address, size, effect);
    }

    /// Adds an effect to the history, if the trace has values.
    fn log(&mut self, call: &TracedCall, address: u64, size: u64, effect: BulkEffect) {
        if let Some(values) = &mut self.values {
            values.add_bulk(call.node, address, size, effect);
        }
    }

    /// Models a copy of memory. Each stretch of bytes with the same last writer gets its own node,
    /// so that the members of a structure keep their separate origins.
    fn copy(&mut self, call: &TracedCall, to: u64, from: u64, size: u64) {
        /// Further stretches keep their writers, so the graph does not show that they were copied.
        const MAX_STRETCHES: usize = 64;
        /// Once the run has this many copy nodes, only the first stretch of each copy gets one.
        const MAX_COPY_NODES: u32 = 2 << 20;
        let limit = match self.copy_nodes {
            ..MAX_COPY_NODES => MAX_STRETCHES,
            _ => 1,
        };
        let mut writers = self.writers.read(from, size);
        for stretch in writers.chunk_by_mut(|a, b| a == b).take(limit) {
            self.copy_nodes += 1;
            self.graph.add_edge(stretch[0], Link::Copied);
            self.graph.add_edge(call.node, Link::Addressed);
            stretch.fill(self.add_node(call.instruction));
        }
        self.writers.write(to, &writers);
        let mut copied = size;
        if let ("strncpy", Some(values)) = (call.name, &mut self.values) {
            // `strncpy` pads with zeros, but the string's length is known only for input bytes.
            copied = values.input.string_length(from, size);
            values.add_bulk(call.node, to, size, BulkEffect::Write);
        }
        self.log(call, from, copied, BulkEffect::Read);
        self.log(call, to, copied, BulkEffect::Copy { from });
    }
}
