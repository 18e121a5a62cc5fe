//! Following the input and its length through a run, for as long as they are only copied.
//!
//! Anything that is not understood ends the search, so the point found is always a sound one.

use iced_x86::{Mnemonic, OpKind, Register};

use super::calls::{Call, File};
use super::{LatePoint, Place, Room};
use crate::engine::probe::{Follower, Operation, Recorded};
use crate::program::{Address, Flow, Program, Registers};

/// No stack is deeper, so an address this far below the stack pointer is in a dead frame.
const STACK_SIZE: u64 = 1 << 30;

/// A value that is the input's length plus something else.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Length {
    Plus(i64),
    /// Plus a value that we do not know, such as a buffer's address.
    PlusUnknown,
}

/// The search is over: the program does something with its input that cannot be written in later.
pub struct Used;

pub struct Tracker<'a> {
    pub(super) length: u64,
    pub(super) has_asan: bool,
    pub(super) file: File,
    pub(super) registers: [Option<Length>; 16],
    /// Words and copies.
    pub(super) memory: Vec<Place>,
    /// The addresses of words that hold the length plus something unknown.
    pub(super) unknown: Vec<u64>,
    /// Heap blocks made since the input was opened, each with what follows a copy put there.
    pub(super) blocks: Vec<(u64, u64, Room)>,
    /// Memory written between the opening of the input and its reading.
    pub(super) written: Vec<(u64, u64)>,
    /// The registers set since the last call, which alone can be its arguments.
    pub(super) set: Registers,
    /// A call whose result has not come yet.
    pub(super) call: Option<Call<'a>>,
    /// Copies in a block from malloc whose last byte has not been written yet.
    pub(super) unterminated: Vec<u64>,
    /// The last operation, if it was an indirect jump, which may be a call to a library.
    jump: Option<Address>,
    program: &'a Program,
    dependent: Registers,
    shortest: i64,
    entered: Vec<bool>,
    executed: u64,
    point: Option<LatePoint>,
    finished: bool,
}

impl<'a> Tracker<'a> {
    pub fn new(program: &'a Program, length: u64) -> Self {
        Self {
            length,
            has_asan: program.modules()[0].elf.has_asan,
            file: File::Unopened,
            registers: [None; 16],
            memory: Vec::new(),
            unknown: Vec::new(),
            blocks: Vec::new(),
            written: Vec::new(),
            set: Registers::NONE,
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
        self.file = File::Opening;
        self.finished = self.call.is_none();
    }

    pub fn has_finished(&self) -> bool {
        self.finished
    }

    pub fn into_point(self) -> Option<LatePoint> {
        self.point
    }

    pub(super) fn get(&self, register: Register) -> Option<Length> {
        register
            .is_gpr()
            .then(|| self.registers[register.full_register().number()])?
    }

    pub(super) fn put(&mut self, register: Register, value: Length) {
        if let Length::Plus(offset) = value {
            // Widening is the identity only for numbers that are not negative.
            self.shortest = self.shortest.max(-offset);
        }
        self.registers[register.full_register().number()] = Some(value);
        self.dependent |= Registers::containing(register);
    }

    pub(super) fn forget(&mut self, registers: Registers) {
        (registers & self.dependent)
            .general()
            .for_each(|register| self.registers[register.number()] = None);
        self.dependent = self.dependent - registers;
    }

    pub(super) fn depends(&self, registers: Registers) -> bool {
        self.dependent.intersects(registers)
    }

    /// The first place that overlaps these bytes.
    pub(super) fn find(&self, start: u64, size: u64) -> Option<usize> {
        self.memory.iter().position(|place| {
            let (address, extent) = match *place {
                Place::Word { address, width, .. } => (address, width),
                Place::Copy {
                    address, trailer, ..
                } => (address, self.length + trailer),
                Place::Register { .. } => return false,
            };
            start < address.saturating_add(extent) && address < start.saturating_add(size)
        })
    }

    /// A block that is written to is no longer known to hold only zeros, or nothing.
    pub(super) fn spoil_blocks(&mut self, address: u64, size: u64) -> Result<(), Used> {
        let meets = |&mut (start, extent, _): &mut (u64, u64, Room)| {
            address < start.saturating_add(extent) && start < address.saturating_add(size)
        };
        let fitted = self
            .blocks
            .extract_if(.., meets)
            .filter(|&(.., room)| room == Room::Fitted)
            .count();
        if fitted == 0 { Ok(()) } else { Err(Used) }
    }

    pub(super) fn has_unknown(&self, start: u64, size: u64) -> bool {
        self.unknown
            .iter()
            .any(|&word| start < word.saturating_add(8) && word < start.saturating_add(size))
    }

    /// Keeps to the lengths for which `length + offset` compares with `constant` as it does now.
    fn compare(&mut self, offset: i64, constant: i64) -> Result<(), Used> {
        let equal_at = constant.saturating_sub(offset);
        if equal_at < self.length as i64 {
            self.shortest = self.shortest.max(equal_at + 1);
        }
        if equal_at == self.length as i64 {
            Err(Used)
        } else {
            Ok(())
        }
    }

    /// The length in the word that an instruction loads, if one is there.
    fn load(&self, address: u64, size: u64) -> Result<Option<Length>, Used> {
        match self.find(address, size).map(|index| self.memory[index]) {
            None if self.has_unknown(address, size) => Ok(Some(Length::PlusUnknown)),
            None => Ok(None),
            Some(Place::Word {
                address: at,
                width,
                offset,
            }) if at == address && (4..=width).contains(&size) => Ok(Some(Length::Plus(offset))),
            Some(_) => Err(Used),
        }
    }

    fn store(&mut self, address: u64, width: u64, value: Option<Length>) -> Result<(), Used> {
        self.spoil_blocks(address, width)?;
        while let Some(index) = self.find(address, width) {
            match self.memory.swap_remove(index) {
                Place::Word {
                    address: at,
                    width: old,
                    ..
                } if at >= address && at - address + old <= width => {}
                _ => return Err(Used),
            }
        }
        self.unknown.retain(|&word| word != address || width < 8);
        match value {
            Some(Length::PlusUnknown) if width == 8 => self.unknown.push(address),
            Some(Length::Plus(offset)) if width >= 4 => self.memory.push(Place::Word {
                address,
                width,
                offset,
            }),
            Some(_) => return Err(Used),
            None if matches!(self.file, File::Open { read: false, .. }) => {
                self.written.push((address, width))
            }
            None => {}
        }
        Ok(())
    }

    /// `buffer[length] = 0`.
    fn terminate(&mut self, end: u64, operation: &Operation) -> Result<(), Used> {
        let constant = operation.instruction.mnemonic() == Mnemonic::Mov
            && operation.instruction.op1_kind() == OpKind::Immediate8;
        let length = self.length;
        self.unterminated
            .retain(|&copy| copy.wrapping_add(length) != end);
        let trailer = self.memory.iter_mut().find_map(|place| match place {
            Place::Copy {
                address, trailer, ..
            } if address.wrapping_add(length) == end && constant => Some(trailer),
            _ => None,
        });
        trailer
            .map(|trailer| *trailer = (*trailer).max(1))
            .ok_or(Used)
    }

    fn step(&mut self, operation: &Operation<'a>, values: &[u64]) -> Result<(), Used> {
        let Operation {
            step,
            instruction,
            loads,
            stores,
            ..
        } = operation;
        if operation.recorded == Recorded::Arguments {
            return self.before_call(operation, values);
        }
        if step.flow == Flow::Branch && step.target.is_none() {
            return Err(Used);
        }
        self.jump = (step.flow == Flow::IndirectJump).then_some(operation.address);
        let address = values[0];
        if step.flow == Flow::Return {
            let dead = address.saturating_sub(STACK_SIZE)..address;
            self.unknown.retain(|word| !dead.contains(word));
            self.memory.retain(
                |place| !matches!(place, Place::Word { address, .. } if dead.contains(address)),
            );
        }
        let loaded = if *loads > 0 {
            self.load(address, *loads)?
        } else {
            None
        };
        let result = if loaded.is_some() || self.depends(step.reads) {
            let addressing = Registers::containing(instruction.memory_base())
                | Registers::containing(instruction.memory_index());
            if operation.recorded == Recorded::Address && self.depends(addressing) {
                return self.terminate(address, operation);
            }
            self.compute(operation, loaded)?
        } else {
            None
        };
        self.forget(step.writes);
        self.set |= step.writes;
        match result {
            _ if *stores > 0 => self.store(address, *stores, result)?,
            Some(value) if instruction.mnemonic() == Mnemonic::Cdqe => {
                self.put(Register::RAX, value)
            }
            Some(value)
                if instruction.op0_register().is_gpr()
                    && instruction.op0_register().size() >= 4 =>
            {
                self.put(instruction.op0_register(), value);
            }
            Some(_) => return Err(Used),
            None => {}
        }
        Ok(())
    }

    /// What an instruction that reads a length produces.
    fn compute(
        &mut self,
        operation: &Operation,
        loaded: Option<Length>,
    ) -> Result<Option<Length>, Used> {
        use Length::{Plus, PlusUnknown};
        let instruction = &operation.instruction;
        let operand = |number: u32| match instruction.op_kind(number) {
            OpKind::Memory => loaded,
            _ => self.get(instruction.op_register(number)),
        };
        let (first, second) = (operand(0), operand(1));
        let constant = instruction
            .try_immediate(1)
            .ok()
            .map(|constant| i64::from(constant as i32));
        let narrow = (0..instruction.op_count())
            .map(|n| instruction.op_register(n))
            .any(|r| r.is_gpr() && r.size() < 4);
        let sum = |value: Length, constant: Option<i64>| match (value, constant) {
            (Plus(offset), Some(constant)) => Plus(offset + constant),
            _ => PlusUnknown,
        };
        let result = match (instruction.mnemonic(), first, second) {
            _ if narrow => return Err(Used),
            (Mnemonic::Mov | Mnemonic::Movsxd, _, value) => value,
            (Mnemonic::Push, value, _) if loaded.is_none() => value,
            (Mnemonic::Pop, ..) if operation.stores == 0 => loaded,
            (Mnemonic::Cdqe, ..) => self.get(Register::RAX),
            (Mnemonic::Cmp, Some(Plus(_)), Some(Plus(_))) => None,
            (Mnemonic::Cmp, Some(Plus(offset)), None) => {
                self.compare(offset, constant.ok_or(Used)?).map(|()| None)?
            }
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
                let value = self.get(base).xor(self.get(index)).ok_or(Used)?;
                Some(sum(
                    value,
                    (index == Register::None)
                        .then(|| instruction.memory_displacement64() as i32 as i64),
                ))
            }
            _ => return Err(Used),
        };
        let flags_matter = result.is_some()
            && operation
                .live_after
                .intersects(operation.step.writes & Registers::FLAGS);
        if flags_matter { Err(Used) } else { Ok(result) }
    }

    /// The point before `operation`, unless something there cannot be written in.
    fn point_at(&self, operation: &Operation) -> Option<LatePoint> {
        let mut places = self.memory.clone();
        for register in (self.dependent & operation.live).general() {
            let Length::Plus(offset) = self.get(register)? else {
                return None;
            };
            places.push(Place::Register { register, offset });
        }
        let lengths = self.shortest as usize..=self.length as usize;
        Some(LatePoint {
            address: operation.address,
            lengths,
            places,
            skipped: self.executed,
        })
    }
}

impl<'a> Follower<'a> for Tracker<'a> {
    fn enter(&mut self, id: u32, block: &[Operation<'a>]) {
        // A call that has come here is the user's own, or calls back.
        self.finished |=
            self.call.take().is_some_and(|call| call.name.is_some()) && self.file != File::Unopened;
        let function = |address: Address| {
            let (module, index) = self.program.locate(address)?;
            Some((address.module, module.code.function_of(index).indices.start))
        };
        let left = self
            .jump
            .take()
            .is_some_and(|jump| function(jump) != function(block[0].address));
        self.finished |= left && !block[0].step.is_entry;
        let is_new = !std::mem::replace(&mut self.entered[id as usize], true);
        // A block that is fitted to the input but has not been given it yet cannot be resized.
        let settled = self.unknown.is_empty()
            && self.unterminated.is_empty()
            && self.file == File::Closed
            && self.blocks.iter().all(|&(.., room)| room != Room::Fitted);
        if is_new && settled && !self.finished {
            self.point = self.point_at(&block[0]).or(self.point.take());
        }
    }

    fn execute(&mut self, operation: &Operation<'a>, values: &[u64]) {
        if self.file == File::Unopened {
            self.call = (operation.recorded == Recorded::Arguments)
                .then(|| Call::new(operation, values, self));
        } else if !self.finished {
            self.executed += 1;
            self.finished = self.step(operation, values).is_err();
        }
    }

    fn returned(&mut self, result: u64, _: u64) {
        if let Some(call) = self.call.take().filter(|_| self.file != File::Unopened) {
            self.finished |= self.after_call(&call, result).is_err();
        }
    }

    fn has_finished(&self) -> bool {
        self.finished
    }
}
