//! The numbers that one executed instruction read and produced.

use std::ops::Range;

use iced_x86::{Mnemonic, OpKind, Register};

use super::ValueHistory;
use crate::engine::probe::InstructionOutput;
use crate::program::{Operands, is_high_byte, sign_extend, width, zero_extend};
use crate::trace::Node;

/// A value as the machine held it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Number {
    /// The value, zero-extended.
    pub bits: u64,
    /// Its size in bytes.
    pub width: u8,
}

impl Number {
    pub fn new(bits: u64, width: u8) -> Self {
        let bits = zero_extend(bits, width);
        Self { bits, width }
    }

    pub fn signed(self) -> i64 {
        sign_extend(self.bits, self.width)
    }
}

/// One input of an executed instruction.
#[derive(Clone, Copy)]
pub struct InputValue {
    pub number: Option<Number>,
    /// The node that produced it. A constant has none.
    pub source: Option<Node>,
}

impl ValueHistory<'_> {
    /// Returns the value that `node` loaded, computed, stored or got from a library.
    pub fn result(self, node: Node) -> Option<Number> {
        self.recorded_result(node)
            .or_else(|| self.replayed_result(node))
    }

    /// Returns the bits that were recorded first for `node`. Unlike [`Self::result`], it is quick
    /// enough to ask of every node.
    pub fn first_output(self, node: Node) -> Option<u64> {
        self.output(node, 0)
    }

    /// Works out a result that was not recorded. A sanitizer stops the program at its check, and the
    /// few instructions from there to the access never run.
    fn replayed_result(self, node: Node) -> Option<Number> {
        /// No more instructions than this lie between a check and its access.
        const MAX_UNRECORDED: Node = 64;
        (self.end() - node <= MAX_UNRECORDED).then_some(())?;
        let instruction = self.trace.instruction(node);
        let input = |index: u32| self.input(node, index).number;
        let last = || input(instruction.op_count() - 1);
        let other = || Some(input(instruction.op_count().checked_sub(2)?)?.bits);
        let bits = match instruction.mnemonic() {
            Mnemonic::Cdqe => {
                let low = self.register_input(Register::EAX, node).number?;
                return Some(Number::new(low.signed() as u64, 8));
            }
            Mnemonic::Mov | Mnemonic::Movzx => last()?.bits,
            Mnemonic::Movsx | Mnemonic::Movsxd => last()?.signed() as u64,
            Mnemonic::Lea => self.computed_address(node)?,
            Mnemonic::Add => other()?.wrapping_add(last()?.bits),
            Mnemonic::Sub => other()?.wrapping_sub(last()?.bits),
            Mnemonic::Imul => other()?.wrapping_mul(last()?.bits),
            Mnemonic::Shl => other()? << (last()?.bits & 63),
            _ => return None,
        };
        Some(Number::new(bits, width(&instruction)))
    }

    /// Returns the address of the memory operand of `node`, from the registers that make it.
    pub fn computed_address(self, node: Node) -> Option<u64> {
        let instruction = self.trace.instruction(node);
        if instruction.is_ip_rel_memory_operand() {
            let bias = self.log.load_biases[self.trace.address(node).module as usize]?;
            return Some(instruction.ip_rel_memory_address().wrapping_add(bias));
        }
        let part = |register: Register| match register {
            Register::None => Some(0),
            _ => Some(self.register_input(register, node).number?.bits),
        };
        let index =
            part(instruction.memory_index())?.wrapping_mul(instruction.memory_index_scale().into());
        let start =
            part(instruction.memory_base())?.wrapping_add(instruction.memory_displacement64());
        instruction
            .has_ordinary_address()
            .then(|| start.wrapping_add(index))
    }

    fn recorded_result(self, node: Node) -> Option<Number> {
        let layout = self.layout(node);
        if layout.leaves {
            return Some(Number::new(self.written_value(node, Register::RAX)?, 8));
        }
        if let (true, Some(&InstructionOutput::Memory { width, .. })) =
            (layout.stores, layout.outputs.first())
        {
            return Some(Number::new(self.output(node, 0)?, width));
        }
        let is_register =
            |output: &InstructionOutput| matches!(output, InstructionOutput::Register(_));
        let value = self.output(node, layout.outputs.iter().position(is_register)?)?;
        let instruction = self.trace.instruction(node);
        let width = match instruction.mnemonic() {
            Mnemonic::Cwde | Mnemonic::Cdq => 4,
            _ if instruction.op_count() == 0 => 8,
            _ => width(&instruction).clamp(1, 8),
        };
        Some(Number::new(value, width))
    }

    /// Returns the bytes that `node` loaded or stored.
    pub fn accessed_bytes(self, node: Node) -> Option<Range<u64>> {
        let start = self.log.addresses.get(node)?;
        Some(start..start.saturating_add(self.layout(node).size))
    }

    /// Returns whether `node` writes memory, on the stack or elsewhere.
    pub fn is_store(self, node: Node) -> bool {
        self.layout(node).stores
    }

    /// Returns what `register` held when `node` ran.
    pub fn register_input(self, register: Register, node: Node) -> InputValue {
        let (full, moment) = (register.full_register(), self.first_node_of(node));
        let source = self.register_writer(full, moment);
        let copied = || Some(self.result(source?)?.bits);
        let bits = self.register(full, moment).or_else(copied);
        let shift = if is_high_byte(register) { 8 } else { 0 };
        let number = bits.map(|bits| Number::new(bits >> shift, register.size().min(8) as u8));
        InputValue { number, source }
    }

    /// Returns what operand `index` of the instruction of `node` held before it ran.
    pub fn input(self, node: Node, index: u32) -> InputValue {
        let instruction = self.trace.instruction(node);
        match instruction.op_kind(index) {
            OpKind::Register if instruction.op_register(index).is_gpr() => {
                self.register_input(instruction.op_register(index), node)
            }
            OpKind::Memory => self.memory_input(self.first_node_of(node)),
            _ => InputValue {
                number: (instruction.try_immediate(index).ok())
                    .map(|value| Number::new(value, width(&instruction))),
                source: None,
            },
        }
    }

    /// Returns what the memory operand of `node` held before it ran.
    pub fn memory_input(self, node: Node) -> InputValue {
        let (trace, layout) = (self.trace, self.layout(node));
        // The graph lists an instruction's registers before its memory.
        let registers = trace.facts(node).operands.count_ones() as usize;
        let is_writer = |&last: &Node| {
            let is_past_registers = trace.operands(node).count() > registers;
            is_past_registers || self.layout(last).stores || trace.facts(last).class.is_call
        };
        let source = trace.operands(node).last().filter(is_writer);
        let loaded = self
            .output(node, 0)
            .filter(|_| layout.shown > 0 && !layout.stores);
        let stored = || {
            let own = self.accessed_bytes(node).or_else(|| {
                Some(self.computed_address(node)?)
                    .map(|start| start..start.saturating_add(layout.size))
            });
            let (writer, own) = (source?, own?);
            let is_same_place =
                |bytes: Range<u64>| bytes.start == own.start && bytes.end >= own.end;
            let is_whole = !trace.facts(writer).class.is_call
                && (!self.is_store(writer)
                    || self.accessed_bytes(writer).is_some_and(is_same_place));
            Some(self.result(writer).filter(|_| is_whole)?.bits)
        };
        let width = layout.size.clamp(1, 8) as u8;
        let number = loaded.or_else(stored).map(|bits| Number::new(bits, width));
        InputValue { number, source }
    }

    /// Returns the first of the nodes that stand for the same execution as `node`. A fault and a
    /// library call have several in a row.
    pub fn first_node_of(self, node: Node) -> Node {
        let graph = &self.trace.graph;
        let is_same = |&earlier: &Node| graph.instruction(earlier) == graph.instruction(node);
        (1..=node).rev().take_while(is_same).last().unwrap_or(node)
    }

    /// Returns the start of the live function in whose stack frame `address` lies at `node`.
    pub fn frame_start(self, address: u64, node: Node) -> Option<Node> {
        /// A function may use this many bytes below the stack pointer.
        const RED_ZONE_BYTES: u64 = 128;
        let lowest = self
            .register(Register::RSP, node)?
            .saturating_sub(RED_ZONE_BYTES);
        let entries = &self.log.entries;
        let entry = |call: Node| entries.get(entries.partition_point(|entry| entry.first <= call));
        let mut live = self.trace.callers(node).chain([0]).filter_map(entry);
        let owner = live.find(|entry| address < entry.stack_pointer)?;
        (address >= lowest).then_some(owner.first)
    }
}
