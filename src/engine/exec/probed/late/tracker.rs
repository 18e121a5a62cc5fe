//! Follows the input and its length through a traced run, for as long as they are only copied.
//!
//! Anything that is not understood ends the search, so the point found is always a sound one.

use iced_x86::{Mnemonic, OpKind, Register};

use super::calls::{InputFile, LibraryCall};
use super::{InputSlot, SnapshotPoint, Tail};
use crate::engine::probe::{FlowVisitor, Operation, Recorded};
use crate::program::{Address, Flow, Operands, Program, Registers};

/// A bound on the depth of any stack. An address less far below the stack pointer is in a dead
/// frame.
const MAX_STACK_BYTES: u64 = 1 << 30;

/// A value that is the input's length plus something else.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LengthValue {
    /// The length plus a constant.
    Plus(i64),
    /// The length plus a value that we do not know, such as a buffer's address.
    PlusUnknown,
}

/// Ends the search: the program uses its input in a way that filling in slots cannot reproduce.
pub struct InputUsed;

/// Ends the search unless `condition` holds.
pub fn require(condition: bool) -> Result<(), InputUsed> {
    condition.then_some(()).ok_or(InputUsed)
}

/// Returns whether two ranges of memory, each a start and a size, share a byte.
pub fn overlap((start, size): (u64, u64), (other_start, other_size): (u64, u64)) -> bool {
    start < other_start.saturating_add(other_size) && other_start < start.saturating_add(size)
}

/// A taint tracker for the input's bytes and length, which keeps the latest usable snapshot point.
pub struct InputTracker<'a> {
    /// The length of the reference input.
    pub(super) length: u64,
    pub(super) has_asan: bool,
    pub(super) file: InputFile,
    /// The `FILE *` or the descriptor of the input, while it is open.
    pub(super) handle: u64,
    pub(super) is_at_end: bool,
    pub(super) registers: [Option<LengthValue>; 16],
    /// The words and the copies in memory that depend on the input.
    pub(super) slots: Vec<InputSlot>,
    /// The addresses of words that hold the length plus something unknown.
    pub(super) unknown_words: Vec<u64>,
    /// The start, size and tail of each heap block, allocated since the input was opened, that
    /// could take a copy of it.
    pub(super) blocks: Vec<(u64, u64, Tail)>,
    /// The start and size of each range written between opening the input and reading it.
    pub(super) written: Vec<(u64, u64)>,
    /// The registers written since the last call. Only these can hold the next call's arguments.
    pub(super) argument_registers: Registers,
    /// A call whose result has not come yet.
    pub(super) call: Option<LibraryCall<'a>>,
    /// Copies in a block from malloc whose last byte has not been written yet.
    pub(super) unterminated: Vec<u64>,
    /// The last operation, if it was an indirect jump, which may be a call to a library.
    jump: Option<Address>,
    program: &'a Program,
    /// The registers that hold a length.
    dependent: Registers,
    /// The length of the shortest input that takes the same path so far.
    shortest: i64,
    /// Whether each basic block has run yet. A snapshot point must be a block's first execution.
    entered: Vec<bool>,
    executed: u64,
    point: Option<SnapshotPoint>,
    finished: bool,
}

impl<'a> InputTracker<'a> {
    pub fn new(program: &'a Program, length: u64) -> Self {
        Self {
            length,
            has_asan: program.modules()[0].elf.has_asan,
            file: InputFile::Unopened,
            handle: 0,
            is_at_end: false,
            registers: [None; 16],
            slots: Vec::new(),
            unknown_words: Vec::new(),
            blocks: Vec::new(),
            written: Vec::new(),
            argument_registers: Registers::NONE,
            call: None,
            unterminated: Vec::new(),
            jump: None,
            program,
            dependent: Registers::NONE,
            shortest: 0,
            entered: vec![false; program.blocks().len()],
            executed: 0,
            point: None,
            finished: false,
        }
    }

    pub fn input_is_being_opened(&mut self) {
        self.file = InputFile::Opening;
        self.finished = self.call.is_none();
    }

    pub fn into_point(self) -> Option<SnapshotPoint> {
        self.point
    }

    pub(super) fn length_in(&self, register: Register) -> Option<LengthValue> {
        (register.is_gpr()).then(|| self.registers[register.full_register().number()])?
    }

    pub(super) fn set_length(&mut self, register: Register, value: LengthValue) {
        if let LengthValue::Plus(offset) = value {
            // Keep the value non-negative, so that sign or zero extension cannot change it.
            self.shortest = self.shortest.max(-offset);
        }
        self.registers[register.full_register().number()] = Some(value);
        self.dependent |= Registers::containing(register);
    }

    pub(super) fn forget(&mut self, registers: Registers) {
        (registers & self.dependent)
            .general()
            .for_each(|register| self.registers[register.number()] = None);
        self.dependent -= registers;
    }

    pub(super) fn depends(&self, registers: Registers) -> bool {
        self.dependent.intersects(registers)
    }

    /// Returns the index of the first slot that overlaps these bytes.
    pub(super) fn find_slot(&self, start: u64, size: u64) -> Option<usize> {
        self.slots.iter().position(|slot| {
            let (address, extent) = match *slot {
                InputSlot::Word { address, width, .. } => (address, width),
                InputSlot::Copy {
                    address, trailer, ..
                } => (address, self.length + trailer),
                InputSlot::Register { .. } => return false,
            };
            overlap((start, size), (address, extent))
        })
    }

    /// Forgets the heap blocks that a write touches, since their content is no longer known.
    pub(super) fn invalidate_blocks(&mut self, address: u64, size: u64) -> Result<(), InputUsed> {
        let is_written =
            |block: &mut (u64, u64, Tail)| overlap((address, size), (block.0, block.1));
        let written = self.blocks.extract_if(.., is_written);
        require(written.filter(|&(.., tail)| tail == Tail::Fitted).count() == 0)
    }

    pub(super) fn has_unknown(&self, start: u64, size: u64) -> bool {
        (self.unknown_words.iter()).any(|&word| overlap((start, size), (word, 8)))
    }

    /// Narrows the lengths to those for which `length + offset` compares with `constant` as it does
    /// now.
    fn compare(&mut self, offset: i64, constant: i64) -> Result<(), InputUsed> {
        let equal_at = constant.saturating_sub(offset);
        if equal_at < self.length as i64 {
            self.shortest = self.shortest.max(equal_at + 1);
        }
        require(equal_at != self.length as i64)
    }

    /// Returns the length in the word that an instruction loads, if one is there.
    fn load(&self, address: u64, size: u64) -> Result<Option<LengthValue>, InputUsed> {
        match self.find_slot(address, size).map(|index| self.slots[index]) {
            None if self.has_unknown(address, size) => Ok(Some(LengthValue::PlusUnknown)),
            None => Ok(None),
            Some(InputSlot::Word {
                address: at,
                width,
                offset,
            }) if at == address && (4..=width).contains(&size) => {
                Ok(Some(LengthValue::Plus(offset)))
            }
            Some(_) => Err(InputUsed),
        }
    }

    fn store(
        &mut self,
        address: u64,
        width: u64,
        value: Option<LengthValue>,
    ) -> Result<(), InputUsed> {
        self.invalidate_blocks(address, width)?;
        while let Some(index) = self.find_slot(address, width) {
            match self.slots.swap_remove(index) {
                InputSlot::Word {
                    address: at,
                    width: old,
                    ..
                } if at >= address && at - address + old <= width => {}
                _ => return Err(InputUsed),
            }
        }
        self.unknown_words
            .retain(|&word| word != address || width < 8);
        match value {
            Some(LengthValue::PlusUnknown) if width == 8 => self.unknown_words.push(address),
            Some(LengthValue::Plus(offset)) if width >= 4 => self.slots.push(InputSlot::Word {
                address,
                width,
                offset,
            }),
            Some(_) => return Err(InputUsed),
            None if self.file == InputFile::Unread => self.written.push((address, width)),
            None => {}
        }
        Ok(())
    }

    /// Handles `buffer[length] = 0`, the one use of a length in an address that can be replayed.
    fn terminate(&mut self, end: u64, operation: &Operation) -> Result<(), InputUsed> {
        let constant = operation.instruction.mnemonic() == Mnemonic::Mov
            && operation.instruction.op1_kind() == OpKind::Immediate8;
        let length = self.length;
        self.unterminated
            .retain(|&copy| copy.wrapping_add(length) != end);
        let trailer = self.slots.iter_mut().find_map(|slot| match slot {
            InputSlot::Copy {
                address, trailer, ..
            } if address.wrapping_add(length) == end && constant => Some(trailer),
            _ => None,
        });
        (trailer.map(|trailer| *trailer = (*trailer).max(1))).ok_or(InputUsed)
    }

    fn step(&mut self, operation: &Operation<'a>, values: &[u64]) -> Result<(), InputUsed> {
        let (step, instruction) = (&operation.summary, &operation.instruction);
        let (loads, stores) = (operation.loads, operation.stores);
        if operation.recorded == Recorded::Arguments {
            return self.before_call(operation, values);
        }
        require(step.flow != Flow::Branch || step.target.is_some())?;
        self.jump = (step.flow == Flow::IndirectJump).then_some(operation.address);
        let address = values[0];
        if step.flow == Flow::Return {
            let dead = address.saturating_sub(MAX_STACK_BYTES)..address;
            self.unknown_words.retain(|word| !dead.contains(word));
            self.slots.retain(
                |slot| !matches!(slot, InputSlot::Word { address, .. } if dead.contains(address)),
            );
        }
        let loaded = match loads {
            0 => None,
            _ => self.load(address, loads)?,
        };
        let result = if loaded.is_some() || self.depends(step.reads) {
            let addressing = instruction.address_registers();
            if operation.recorded == Recorded::Address && self.depends(addressing) {
                return self.terminate(address, operation);
            }
            self.compute(operation, loaded)?
        } else {
            None
        };
        self.forget(step.writes);
        self.argument_registers |= step.writes;
        let target = instruction.op0_register();
        match result {
            _ if stores > 0 => self.store(address, stores, result)?,
            Some(value) if instruction.mnemonic() == Mnemonic::Cdqe => {
                self.set_length(Register::RAX, value)
            }
            Some(value) if target.is_gpr() && target.size() >= 4 => self.set_length(target, value),
            Some(_) => return Err(InputUsed),
            None => {}
        }
        Ok(())
    }

    /// Returns what an instruction that reads a length produces.
    fn compute(
        &mut self,
        operation: &Operation,
        loaded: Option<LengthValue>,
    ) -> Result<Option<LengthValue>, InputUsed> {
        use LengthValue::{Plus, PlusUnknown};
        let instruction = &operation.instruction;
        let operand = |number: u32| match instruction.op_kind(number) {
            OpKind::Memory => loaded,
            _ => self.length_in(instruction.op_register(number)),
        };
        let (first, second) = (operand(0), operand(1));
        let constant =
            (instruction.try_immediate(1).ok()).map(|constant| i64::from(constant as i32));
        let has_narrow_register = (0..instruction.op_count())
            .map(|operand| instruction.op_register(operand))
            .any(|register| register.is_gpr() && register.size() < 4);
        let sum = |value: LengthValue, constant: Option<i64>| match (value, constant) {
            (Plus(offset), Some(constant)) => Plus(offset + constant),
            _ => PlusUnknown,
        };
        let result = match (instruction.mnemonic(), first, second) {
            _ if has_narrow_register => return Err(InputUsed),
            (Mnemonic::Mov | Mnemonic::Movsxd, _, value) => value,
            (Mnemonic::Push, value, _) if loaded.is_none() => value,
            (Mnemonic::Pop, ..) if operation.stores == 0 => loaded,
            (Mnemonic::Cdqe, ..) => self.length_in(Register::RAX),
            (Mnemonic::Cmp, Some(Plus(_)), Some(Plus(_))) => None,
            (Mnemonic::Cmp, Some(Plus(offset)), None) => self
                .compare(offset, constant.ok_or(InputUsed)?)
                .map(|()| None)?,
            (Mnemonic::Test, Some(Plus(offset)), _)
                if instruction.op0_register() == instruction.op1_register() =>
            {
                self.compare(offset, 0).map(|()| None)?
            }
            (Mnemonic::Add, Some(value), None) | (Mnemonic::Add, None, Some(value)) => {
                Some(sum(value, constant))
            }
            (Mnemonic::Sub, Some(value), None) => {
                Some(sum(value, constant.map(|constant| -constant)))
            }
            (Mnemonic::Lea, ..) if instruction.memory_index_scale() == 1 => {
                let (base, index) = (instruction.memory_base(), instruction.memory_index());
                let value = self.length_in(base).xor(self.length_in(index));
                let displacement = i64::from(instruction.memory_displacement64() as i32);
                let constant = (index == Register::None).then_some(displacement);
                Some(sum(value.ok_or(InputUsed)?, constant))
            }
            _ => return Err(InputUsed),
        };
        let written_flags = operation.summary.writes & Registers::FLAGS;
        let flags_matter = result.is_some() && operation.live_after.intersects(written_flags);
        require(!flags_matter).map(|()| result)
    }

    /// Returns the point before `operation`, or `None` if a live register holds a `PlusUnknown`.
    fn point_at(&self, operation: &Operation) -> Option<SnapshotPoint> {
        let mut slots = self.slots.clone();
        for register in (self.dependent & operation.live).general() {
            let LengthValue::Plus(offset) = self.length_in(register)? else {
                return None;
            };
            slots.push(InputSlot::Register { register, offset });
        }
        let lengths = self.shortest as usize..=self.length as usize;
        Some(SnapshotPoint {
            address: operation.address,
            lengths,
            slots,
            skipped: self.executed,
        })
    }
}

impl<'a> FlowVisitor<'a> for InputTracker<'a> {
    fn enter(&mut self, id: u32, block: &[Operation<'a>]) {
        // A pending call has entered the user's code. That is fine for an indirect call, but a
        // named library function must be making a callback, which we cannot model.
        self.finished |= self.call.take().is_some_and(|call| call.name.is_some())
            && self.file != InputFile::Unopened;
        let function = |address: Address| {
            let (module, index) = self.program.locate(address)?;
            Some((address.module, module.code.function_of(index).indices.start))
        };
        let left_function =
            (self.jump.take()).is_some_and(|jump| function(jump) != function(block[0].address));
        self.finished |= left_function && !block[0].summary.is_entry;
        let is_new = !std::mem::replace(&mut self.entered[id as usize], true);
        // A block that is fitted to the input but has not been given it yet cannot be resized.
        let is_restorable = self.unknown_words.is_empty()
            && self.unterminated.is_empty()
            && self.file == InputFile::Closed
            && self.blocks.iter().all(|&(.., tail)| tail != Tail::Fitted);
        if is_new && is_restorable && !self.finished {
            self.point = self.point_at(&block[0]).or(self.point.take());
        }
    }

    fn execute(&mut self, operation: &Operation<'a>, values: &[u64]) {
        if self.file == InputFile::Unopened {
            self.call = (operation.recorded == Recorded::Arguments)
                .then(|| LibraryCall::new(operation, values, self));
        } else if !self.finished {
            self.executed += 1;
            self.finished = self.step(operation, values).is_err();
        }
    }

    fn returned(&mut self, result: u64, _: u64) {
        let call = self.call.take();
        if let Some(call) = call.filter(|_| self.file != InputFile::Unopened) {
            self.finished |= self.after_call(&call, result).is_err();
        }
    }

    fn has_finished(&self) -> bool {
        self.finished
    }
}
