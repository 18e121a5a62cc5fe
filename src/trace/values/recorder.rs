//! Fills the [`ValueLog`] while the graph is built, since the probes' stream is discarded
//! afterwards.

use iced_x86::{Code, Mnemonic, Register};

use super::input::InputTaintTracker;
use super::{BulkEffect, FunctionEntry, MemoryAccess, OutputLayout, ValueLog};
use crate::engine::probe::{self, InstructionOutput, Operation, Recorded};
use crate::failure::is_null;
use crate::program::{Address, Flow, Module, Operands, Program, Registers, is_high_byte};
use crate::trace::instructions::{InstructionFacts, slot_set};
use crate::trace::library::{ARGUMENTS, TracedCall};
use crate::trace::{Link, Node};

/// The functions that write through none of their arguments, or whose writes have a model.
const NO_UNSEEN_WRITES: &str = "printf fprintf vfprintf sprintf vsprintf snprintf vsnprintf puts \
    fputs putc fputc fwrite write fflush perror fopen open fclose feof ferror fseek ftell rewind \
    getc fgetc ungetc fread fread_chk read pread fgets mmap munmap malloc calloc realloc \
    malloc_usable_size new free delete memcpy memmove memset memcmp bcmp memchr strlen strnlen strdup \
    strndup strcpy strncpy strcat strncat strcmp strncmp strcasecmp strncasecmp strchr strrchr \
    strstr strspn strcspn strpbrk atoi atol atof poison_memory_region unpoison_memory_region";

pub struct ValueRecorder<'a> {
    log: ValueLog,
    pub input: InputTaintTracker<'a>,
    /// The latest value of each general register.
    registers: [u64; 16],
    /// The latest operation's node and address.
    current: (Node, u64),
    /// The library calls that have called back into the user's code, each with its caller's depth.
    suspended_calls: Vec<(usize, TracedCall<'a>)>,
    /// The function to which a fuzzer's driver hands the input.
    fuzz_target: Option<Address>,
}

impl<'a> ValueRecorder<'a> {
    pub fn new(program: &Program, input: &'a [u8], is_truncated: bool) -> Self {
        let executable = &program.modules()[0].elf;
        let fuzz_target = executable.function_named("LLVMFuzzerTestOneInput");
        let fixed_bias = |module: &Module| (module.elf.span.start != 0).then_some(0);
        Self {
            log: ValueLog {
                load_biases: Vec::from_iter(program.modules().iter().map(fixed_bias)),
                ..ValueLog::default()
            },
            input: InputTaintTracker::new(input, is_truncated),
            registers: [0; 16],
            current: (0, 0),
            suspended_calls: Vec::new(),
            fuzz_target: fuzz_target.map(|offset| Address { module: 0, offset }),
        }
    }

    pub fn finish(mut self) -> ValueLog {
        // The buffer of `getline` becomes known only after the call.
        self.log.bulk_accesses.sort_by_key(|access| access.node);
        self.log.input = self.input.finish();
        self.log
    }

    /// Adds the layouts of a block that is entered for the first time.
    pub fn add_block(&mut self, block: &[Operation], facts: &[InstructionFacts]) {
        self.log.layouts.extend(block.iter().zip(facts).map(layout));
    }

    pub fn executed(
        &mut self,
        node: Node,
        operation: &Operation,
        facts: &InstructionFacts,
        address: u64,
    ) {
        self.current = (node, address);
        if operation.recorded == Recorded::Address {
            self.log.addresses.set(node, address);
            self.learn_load_bias(operation, address);
        }
        self.input.executed(node, operation, facts, address);
    }

    /// Takes the run-time `address` of a memory operand, whose link-time one is known if it is
    /// relative to the instruction.
    fn learn_load_bias(&mut self, operation: &Operation, address: u64) {
        let instruction = &operation.instruction;
        if instruction.is_ip_rel_memory_operand() {
            let bias = address.wrapping_sub(instruction.ip_rel_memory_address());
            self.log.load_biases[operation.address.module as usize] = Some(bias);
        }
    }

    /// Takes the outputs of the latest operation.
    pub fn produced(&mut self, operation: &Operation, outputs: &[u64]) {
        let (node, address) = self.current;
        if operation.instruction.code() == Code::Lea_r64_m {
            self.learn_load_bias(operation, outputs[0]);
        }
        let layout = &self.log.layouts[operation.id as usize];
        self.log.values.set(node, outputs[0]);
        if let ([_, _, ..], &[_, a, b, c]) = (&layout.outputs[..], outputs) {
            self.log.further_outputs.push((node, [a, b, c]));
        }
        for (output, &value) in layout.outputs.iter().zip(outputs) {
            match *output {
                InstructionOutput::Register(register) if register.is_gpr() => {
                    self.registers[register.number()] = value
                }
                _ => {}
            }
        }
        let instruction = &operation.instruction;
        if layout.copies_memory {
            let loaded = &outputs[0].to_le_bytes()[..layout.shown.min(8) as usize];
            self.input.verify(node, loaded);
            if let Some((call, size, position)) = self.input.take_line(address) {
                self.add_bulk(call, outputs[0], size, BulkEffect::ReadFromStream(position));
            }
        }
        // The recorded address of a push from memory is its source.
        if instruction.mnemonic() == Mnemonic::Push && operation.loads > 0 {
            let top = self.registers[Register::RSP.number()];
            let effect = BulkEffect::Copy { from: address };
            self.add_bulk(node, top, operation.loads, effect);
        }
    }

    pub fn function_started(&mut self, entry: FunctionEntry, first_argument: u64) {
        if Some(entry.function) == self.fuzz_target {
            let (size, position) = self.input.open_whole_input();
            let effect = BulkEffect::ReadFromStream(position);
            self.add_bulk(entry.first, first_argument, size, effect);
        }
        self.log.entries.push(entry);
    }

    /// Fills in the fifth and sixth arguments (r8 and r9), which the probe before a call omits.
    pub fn complete_arguments(&self, call: &mut TracedCall) {
        for index in [4, 5] {
            call.arguments[index] = self.registers[ARGUMENTS[index].number()];
        }
    }

    /// Returns the effect of a `stos` instruction that stores `width` bytes at a time.
    pub fn fill_from_rax(&self, width: usize) -> BulkEffect {
        let bytes = self.registers[Register::RAX.number()].to_le_bytes();
        match bytes.iter().take(width).all(|&byte| byte == bytes[0]) {
            true => BulkEffect::Fill(bytes[0]),
            false => BulkEffect::Write,
        }
    }

    pub fn add_bulk(&mut self, node: Node, address: u64, size: u64, effect: BulkEffect) {
        if size > 0 && !is_null(address) {
            self.input.apply(address, size, effect);
            self.log.bulk_accesses.push(MemoryAccess {
                node,
                bytes: address..address.saturating_add(size),
                bulk: Some(effect),
            });
        }
    }

    /// Keeps a call that has led to the user's code, directly or as a callback, until it returns.
    pub fn suspend_call(&mut self, depth: usize, call: TracedCall<'a>) {
        self.resume_call(depth);
        self.pass_pointers(call.node, &call);
        self.suspended_calls.push((depth, call));
    }

    /// Returns the suspended call that was made at `depth`, and forgets any that were made deeper.
    pub fn resume_call(&mut self, depth: usize) -> Option<TracedCall<'a>> {
        let kept = (self.suspended_calls).partition_point(|&(made_at, _)| made_at < depth);
        let (made_at, call) = self.suspended_calls.drain(kept..).next()?;
        (made_at == depth).then_some(call)
    }

    /// Takes the result of a call, which is the value of `node`.
    pub fn returned(&mut self, node: Node, call: &TracedCall, result: Option<u64>, length: u64) {
        if let Some(result) = result {
            self.log.values.set(node, result);
            self.registers[Register::RAX.number()] = result;
        }
        let has_pointers = self.pass_pointers(node, call);
        let read = (self.input).returned(node, call, result, length, has_pointers);
        if let Some((buffer, size, position)) = read {
            let effect = BulkEffect::ReadFromStream(position);
            self.add_bulk(call.node, buffer, size, effect);
        }
    }

    /// Records the pointers through which a call may write unseen. Returns whether it is given any
    /// pointer at all.
    fn pass_pointers(&mut self, node: Node, call: &TracedCall) -> bool {
        /// A number below this is a size or a code. No program is linked at a lower address.
        const LOWEST_POINTER: u64 = 2 << 20;
        const END_OF_USER_SPACE: u64 = 1 << 47;
        let is_modelled = || NO_UNSEEN_WRITES.split(' ').any(|name| name == call.name);
        let only_reads_first = call.name.contains("scanf") || call.name.contains("strto");
        let (mut has_pointers, mut may_write) = (false, None);
        for (index, (&register, pointer)) in ARGUMENTS.iter().zip(call.arguments).enumerate() {
            if call.used & slot_set(register) != 0
                && (LOWEST_POINTER..END_OF_USER_SPACE).contains(&pointer)
            {
                has_pointers = true;
                if *may_write.get_or_insert_with(|| !is_modelled())
                    && (index > 0 || !only_reads_first)
                {
                    self.add_bulk(node, pointer, 1, BulkEffect::PassPointer);
                }
            }
        }
        has_pointers
    }
}

fn layout((operation, facts): (&Operation, &InstructionFacts)) -> OutputLayout {
    let (instruction, summary) = (&operation.instruction, &operation.summary);
    let size = operation.loads.max(operation.stores);
    let is_shifted = is_high_byte(instruction.op0_register());
    let is_load = facts.link == Link::Copied && operation.loads > 0 && !is_shifted;
    let outputs = probe::outputs(summary, instruction);
    let shown = match outputs.first() {
        Some(InstructionOutput::Memory { .. }) => size,
        Some(InstructionOutput::Register(_)) if is_load => size.min(8),
        _ => 0,
    };
    let base = instruction.memory_base();
    let is_plain_operand = base.is_gpr64()
        && instruction.memory_index() == Register::None
        && !summary.writes.intersects(Registers::containing(base));
    let base = match instruction.has_memory_operand() {
        _ if operation.recorded != Recorded::Address => None,
        true => {
            is_plain_operand.then(|| (base, instruction.memory_displacement64().wrapping_neg()))
        }
        // The address of a push or a pop is its stack slot.
        false => Some((Register::RSP, operation.loads)),
    };
    OutputLayout {
        outputs,
        size,
        shown,
        stores: operation.stores > 0,
        copies_memory: shown > 0 && operation.stores == 0,
        writes: summary.writes,
        leaves: operation.recorded == Recorded::Arguments && summary.flow != Flow::Next,
        base,
    }
}
