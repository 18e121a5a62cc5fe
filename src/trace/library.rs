//! What the C library's functions do to values, since we do not see inside them.

use iced_x86::{OpKind, Register};

use super::builder::Builder;
use super::graph::{Link, Node};
use super::shape::{Shape, slot};
use crate::engine::probe::Operation;
use crate::program::Flow;

const ARGUMENTS: [Register; 6] = [
    Register::RDI,
    Register::RSI,
    Register::RDX,
    Register::RCX,
    Register::R8,
    Register::R9,
];
const FREES: [&str; 4] = ["free", "ZdlPv", "ZdaPv", "ZdlPvm"];
/// How much of a string its length or a comparison is taken to depend on.
const EXAMINED: u64 = 8;
/// How much of a new block is marked as the allocation's own.
const FRESH: u64 = 16 << 10;

pub struct Call<'a> {
    name: &'a str,
    arguments: [u64; 4],
    /// What gave each argument.
    sources: [Node; 4],
    instruction: u32,
    node: Node,
}

fn arity(name: &str) -> usize {
    match name {
        "malloc" | "free" | "strlen" | "strdup" | "Znwm" | "Znam" | "ZdlPv" | "ZdaPv"
        | "ZdlPvm" => 1,
        "calloc" | "realloc" | "strcmp" | "strcpy" | "strcat" | "strchr" => 2,
        "memcpy" | "memmove" | "memset" | "memcmp" | "memchr" | "strncmp" | "strncpy" | "read" => 3,
        "abort" | "assert_fail" | "stack_chk_fail" => 0,
        _ => ARGUMENTS.len(),
    }
}

impl<'a> Builder<'a> {
    /// For a call that may leave the user's code, or a string instruction, which is much the same.
    pub(super) fn begin_call(
        &mut self,
        operation: &Operation<'a>,
        shape: &Shape,
        values: &[u64],
    ) -> Node {
        // The fortified functions take the same first arguments, but for `fread`.
        let name = match operation.callee.unwrap_or_default() {
            "fread_chk" => "",
            name => name.trim_end_matches("_chk"),
        };
        let slot_of = |register: Register| slot(register).unwrap_or_default();
        // Through a pointer we more often reach the user's code, which takes its own arguments.
        let taken = operation.callee.map_or(0, |_| arity(name));
        let slots = ARGUMENTS[..taken].iter().map(|&it| 1 << slot_of(it));
        let mut given = slots.fold(0, |set, slot| set | slot);
        if taken == ARGUMENTS.len() {
            given &= self.fresh;
        }
        self.link_slots(given, Link::Copied);
        self.link_slots(shape.values, Link::Copied);
        self.link_slots(shape.addressing, Link::Addressed);
        let node = self.close(operation.id);
        self.heap.points_nowhere(node);
        let mut call = Call {
            name,
            arguments: std::array::from_fn(|n| values[n]),
            sources: std::array::from_fn(|n| self.registers[slot_of(ARGUMENTS[n])]),
            instruction: operation.id,
            node,
        };
        self.fresh = 0;
        match operation.step.flow {
            Flow::Call => self.call = Some(call),
            Flow::Jump => self.end_call(&call, 0, 0),
            _ => {
                let instruction = &operation.instruction;
                let count = if instruction.has_rep_prefix() {
                    values[3]
                } else {
                    1
                };
                call.arguments[2] = count.saturating_mul(instruction.memory_size().size() as u64);
                match (instruction.op0_kind(), instruction.op1_kind()) {
                    (OpKind::MemoryESRDI, OpKind::MemorySegRSI) => {
                        self.copy(&call, values[0], values[1], call.arguments[2])
                    }
                    (OpKind::MemoryESRDI, _) => {
                        self.memory.write(values[0], call.arguments[2], node)
                    }
                    _ => {}
                }
            }
        }
        node
    }

    pub(super) fn end_call(&mut self, call: &Call, result: u64, length: u64) {
        let ([a, b, c, _], mut node) = (call.arguments, call.node);
        let string = length.saturating_add(1);
        let printed = u64::try_from(result as i32).map_or(0, |length| length + 1);
        match call.name {
            "malloc" | "Znwm" | "Znam" => {
                self.heap.allocate(result, Some(a), node);
                // What is read before it is written comes from here.
                self.memory.write(result, a.min(FRESH), node);
            }
            // It has failed, or was jumped to and so left no record of its result.
            "strdup" | "strndup" | "realloc" | "fgets" | "strcpy" | "strcat" | "strncat"
                if result == 0 && (call.name != "realloc" || b != 0) => {}
            "strdup" | "strndup" => {
                self.heap.allocate(result, Some(string), node);
                self.copy(call, result, a, string);
            }
            "malloc_usable_size" => self.heap.resize(a, result, None),
            "realloc" if result == a => self.heap.resize(a, b, Some(node)),
            "calloc" => {
                self.heap.allocate(result, Some(a.saturating_mul(b)), node);
                self.memory.write(result, a.saturating_mul(b), node);
            }
            "realloc" => {
                let size = self.heap.free(a, node).min(b);
                self.heap.allocate(result, Some(b), node);
                let writers = self.memory.writers(a, size);
                self.memory.write_each(result, &writers);
            }
            name if FREES.contains(&name) => drop(self.heap.free(a, node)),
            "memcpy" | "memmove" | "strncpy" | "strcpy" => {
                let size = if call.name == "strcpy" { string } else { c };
                self.check_destination(call, size);
                self.copy(call, a, b, size);
                node = call.sources[0];
            }
            "memset" => self.fill(call, c),
            "strcat" | "strncat" | "fgets" => self.fill(call, string),
            "sprintf" | "vsprintf" => self.fill(call, printed),
            "snprintf" | "vsnprintf" => self.fill(call, printed.min(b)),
            "fread" => self.memory.write(a, b.saturating_mul(result), node),
            "read" if result <= c => self.memory.write(b, result, node),
            "strlen" | "strchr" | "memchr" | "strcmp" | "strncmp" | "memcmp" | "strtol"
            | "strtoul" | "strtod" | "atoi" => {
                self.graph.link(node, Link::Copied);
                self.link_memory(a, EXAMINED, Link::Computed);
                if call.name.ends_with("cmp") {
                    self.link_memory(b, EXAMINED, Link::Computed);
                }
                node = self.close(call.instruction);
            }
            _ => {}
        }
        for register in [Register::RAX, Register::XMM0] {
            self.registers[slot(register).unwrap_or_default()] = node;
        }
    }

    /// The block that the call under way is to free, if that has been freed before.
    pub(super) fn freed_again(&self) -> Option<u64> {
        let frees = |call: &&Call| FREES.contains(&call.name) || call.name == "realloc";
        let start = self.call.as_ref().filter(frees)?.arguments[0];
        self.heap.blame(0, start)?.freed.map(|_| start)
    }

    fn check_destination(&mut self, call: &Call, size: u64) {
        let (start, pointer) = (call.arguments[0], call.sources[0]);
        self.check(
            call.instruction,
            pointer,
            start..start.saturating_add(size),
            true,
        );
    }

    /// For a call that writes at its first argument.
    fn fill(&mut self, call: &Call, size: u64) {
        self.check_destination(call, size);
        self.memory.write(call.arguments[0], size, call.node);
    }

    /// Each stretch that one execution wrote stays apart from the others.
    fn copy(&mut self, call: &Call, to: u64, from: u64, size: u64) {
        /// Beyond this many, stretches keep their writers and the copying goes unnoticed.
        const MOST_STRETCHES: usize = 64;
        /// After so many in the whole run, that holds for all but the first of a copy.
        const MOST_IN_ALL: u32 = 2 << 20;
        let most = if self.copied < MOST_IN_ALL {
            MOST_STRETCHES
        } else {
            1
        };
        let mut writers = self.memory.writers(from, size);
        for (count, stretch) in writers.chunk_by_mut(|a, b| a == b).enumerate() {
            if count < most {
                self.copied += 1;
                self.graph.link(stretch[0], Link::Copied);
                self.graph.link(call.node, Link::Addressed);
                self.close(call.instruction);
                stretch.fill(self.last);
            }
        }
        self.memory.write_each(to, &writers);
    }
}
