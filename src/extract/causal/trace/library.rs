//! What the C library's functions do to values, since we do not see inside them.

use iced_x86::Register;

use super::builder::Builder;
use super::graph::{Link, Node};
use super::shape::{Shape, slot};
use crate::probe::Operation;
use crate::program::Flow;

const ARGUMENTS: [Register; 6] = [
    Register::RDI,
    Register::RSI,
    Register::RDX,
    Register::RCX,
    Register::R8,
    Register::R9,
];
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
        "calloc" | "realloc" | "strcmp" | "strcpy" | "strchr" => 2,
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
        let name = operation.callee.unwrap_or_default();
        let slot_of = |register: Register| slot(register).unwrap_or_default();
        // Through a pointer we more often reach the user's code, which takes its own arguments.
        let taken = if operation.callee.is_some() {
            arity(name)
        } else {
            0
        };
        let set = ARGUMENTS[..taken]
            .iter()
            .fold(0, |set, &register| set | 1 << slot_of(register));
        self.link_slots(
            if taken == ARGUMENTS.len() {
                set & self.fresh
            } else {
                set
            },
            Link::Copied,
        );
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
            Flow::Jump => self.end_call(&call, 0),
            _ => {
                let instruction = &operation.instruction;
                let count = if instruction.has_rep_prefix() {
                    values[3]
                } else {
                    1
                };
                call.arguments[2] = count.saturating_mul(instruction.memory_size().size() as u64);
                match (instruction.op0_kind(), instruction.op1_kind()) {
                    (iced_x86::OpKind::MemoryESRDI, iced_x86::OpKind::MemorySegRSI) => {
                        self.copy(&call, values[0], values[1], call.arguments[2])
                    }
                    (iced_x86::OpKind::MemoryESRDI, _) => {
                        self.memory.write(values[0], call.arguments[2], node)
                    }
                    _ => {}
                }
            }
        }
        node
    }

    pub(super) fn end_call(&mut self, call: &Call, result: u64) {
        let ([a, b, c, _], mut node) = (call.arguments, call.node);
        match call.name {
            "malloc" | "Znwm" | "Znam" => {
                self.heap.allocate(result, Some(a), node);
                // What is read before it is written comes from here.
                self.memory.write(result, a.min(FRESH), node);
            }
            "strdup" | "strndup" => {
                self.heap.allocate(result, None, node);
                let writers = self.memory.writers(a, EXAMINED);
                self.memory.write_each(result, &writers);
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
            "free" | "ZdlPv" | "ZdaPv" | "ZdlPvm" => drop(self.heap.free(a, node)),
            "memcpy" | "memmove" | "strncpy" => {
                self.check(
                    call.instruction,
                    call.sources[0],
                    a..a.saturating_add(c),
                    true,
                );
                self.copy(call, a, b, c);
                node = call.sources[0];
            }
            "memset" => {
                self.check(
                    call.instruction,
                    call.sources[0],
                    a..a.saturating_add(c),
                    true,
                );
                self.memory.write(a, c, node);
            }
            "fread" => self.memory.write(a, b.saturating_mul(result), node),
            "read" if result <= c => self.memory.write(b, result, node),
            "strlen" | "strchr" | "memchr" | "strcmp" | "strncmp" | "memcmp" | "strtol"
            | "strtoul" | "strtod" | "atoi" => {
                self.graph.link(node, Link::Copied);
                self.link_memory(a, EXAMINED, Link::Computed);
                self.link_memory(
                    b,
                    if call.name.ends_with("cmp") {
                        EXAMINED
                    } else {
                        0
                    },
                    Link::Computed,
                );
                node = self.close(call.instruction);
            }
            _ => {}
        }
        for register in [Register::RAX, Register::XMM0] {
            self.registers[slot(register).unwrap_or_default()] = node;
        }
    }

    /// Each stretch that one execution wrote stays apart from the others.
    fn copy(&mut self, call: &Call, to: u64, from: u64, size: u64) {
        /// Beyond this many, stretches keep their writers and the copying goes unnoticed.
        const MOST_STRETCHES: usize = 64;
        let mut writers = self.memory.writers(from, size);
        for (count, stretch) in writers.chunk_by_mut(|a, b| a == b).enumerate() {
            if count < MOST_STRETCHES {
                self.graph.link(stretch[0], Link::Copied);
                self.graph.link(call.node, Link::Addressed);
                self.close(call.instruction);
                stretch.fill(self.last);
            }
        }
        self.memory.write_each(to, &writers);
    }
}
