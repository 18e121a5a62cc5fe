//! Describes to the runtime a point, after the input has been read, at which the server can start.
//!
//! `probed::late` finds such points, and `harness/late.c` uses them.

use std::ops::RangeInclusive;

use iced_x86::Register;

use super::protocol::{Control, frame};
use crate::program::{Address, Program};

/// A register or some memory whose content depends on the input. A register or a word holds the
/// input's length plus `offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputSlot {
    Register {
        register: Register,
        offset: i64,
    },
    Word {
        address: u64,
        width: u64,
        offset: i64,
    },
    /// A copy of the input, followed by `trailer` bytes that do not depend on it.
    Copy {
        address: u64,
        trailer: u64,
        tail: Tail,
    },
}

/// What lies after a copy of the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tail {
    /// The end of a heap block, which AddressSanitizer guards.
    Fitted,
    /// Zeros, from calloc.
    Zeroed,
    /// Zeros, if the runtime finds nothing else there when the input is opened.
    Unchecked,
}

/// The point of a late snapshot, and the slots that must be filled in there for each input.
#[derive(Clone, Debug)]
pub struct SnapshotPoint {
    /// An instruction that runs here for the first time.
    pub address: Address,
    /// The lengths of the inputs that take the same path up to here. The reference is the longest.
    pub lengths: RangeInclusive<usize>,
    pub slots: Vec<InputSlot>,
    /// How many instructions lie between the opening of the input and here.
    pub skipped: u64,
}

/// Returns the reference input: a dummy whose bytes are unlikely to be in memory by chance.
/// `harness/late.c` checks for the same bytes.
pub fn reference(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251 + 1) as u8).collect()
}

impl SnapshotPoint {
    /// Writes this point to the control block. Each slot becomes a `struct place` of
    /// `harness/protocol.h`: its kind, address, size and offset.
    pub fn describe(&self, program: &Program, control: &Control) {
        control.late_point.set(frame(program, self.address));
        control.input_size.set(*self.lengths.end() as u64);
        control.place_count.set(self.slots.len() as u64);
        for (slot, fields) in self.slots.iter().zip(&control.places) {
            let values = match *slot {
                InputSlot::Register { register, offset } => {
                    [0, register.number() as u64, 8, offset as u64]
                }
                InputSlot::Word {
                    address,
                    width,
                    offset,
                } => [1, address, width, offset as u64],
                InputSlot::Copy {
                    address,
                    trailer,
                    tail,
                } => [2 + tail as u64, address, trailer, 0],
            };
            (fields.iter().zip(values)).for_each(|(field, value)| field.set(value));
        }
    }
}
