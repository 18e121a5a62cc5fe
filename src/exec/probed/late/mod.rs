//! Snapshots taken after the input has been read, so that an interpreter's start-up is not
//! repeated.
//!
//! Until a program looks at its input, all that depends on it is some copies of its bytes and
//! some numbers that are its length plus a constant. One traced run on a long reference input
//! finds them, and the last point up to which nothing else depends on it. The server stops there,
//! and each run begins by writing the real input and its length into those places.

mod calls;
mod tracker;

use std::ops::RangeInclusive;

use iced_x86::Register;

use crate::exec::server::protocol::{Control, LATE_INPUT_SIZE, MAX_PLACES, frame};
use crate::exec::server::{Server, Setup};
use crate::exec::{Error, Harness, Subject};
use crate::probe::{Probes, Walker};
use crate::program::{Address, Program};
use tracker::Tracker;

/// Skipping fewer instructions than this does not pay for writing the input in.
const WORTHWHILE: u64 = 5000;
const SHORTEST_REFERENCE: usize = 8 << 10;

/// Something that depends on the input. `offset` is a number less the input's length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Register {
        register: Register,
        offset: i64,
    },
    Word {
        address: u64,
        width: u64,
        offset: i64,
    },
    /// The input, then `trailer` bytes that do not depend on it.
    Copy {
        address: u64,
        trailer: u64,
        room: Room,
    },
}

/// What lies after a copy of the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    /// The end of a heap block, which AddressSanitizer guards.
    Fitted,
    /// Zeros, from calloc.
    Zeroed,
    /// Zeros, if the runtime finds nothing else there when the input is opened.
    Unchecked,
}

#[derive(Clone, Debug)]
pub struct LatePoint {
    /// An instruction that runs here for the first time.
    pub address: Address,
    /// The inputs that take the same path up to here. The longest is the reference.
    pub lengths: RangeInclusive<usize>,
    pub places: Vec<Place>,
    /// How many instructions lie between the opening of the input and here.
    pub skipped: u64,
}

/// Bytes that memory is unlikely to hold by chance. `harness/late.c` checks for the same.
pub fn reference(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251 + 1) as u8).collect()
}

/// The latest sound point, if there is one worth having.
pub fn find(subject: &Subject) -> Result<Option<LatePoint>, Error> {
    let length = SHORTEST_REFERENCE
        .max(4 * subject.seed().len())
        .min(LATE_INPUT_SIZE);
    let program = subject.program();
    // A fuzzer's harness is handed its input, and so starts up first.
    let opens_input =
        subject.launcher().input_is_named() && subject.options().harness == Harness::Plain;
    if subject.seed().len() > length || !opens_input {
        return Ok(None);
    }
    // The heap must lie as it will under snapshots, but what the run maps must really be mapped.
    let setup = Setup {
        warm: true,
        ..subject.setup(false)
    };
    let mut server = Server::start(setup, &*subject.plan(&Probes::Flow)?)?;
    let (mut walker, mut tracker) = (Walker::new(program), Tracker::new(program, length as u64));
    // Start-up ends in the call that opens the input.
    walker.feed(&server.take_start_up(), &mut tracker);
    tracker.input_is_being_opened();
    server.run_until(
        &reference(length),
        subject.patient_timeout(),
        &mut |words| {
            walker.feed(words, &mut tracker);
            tracker.has_finished()
        },
    )?;
    Ok(tracker
        .into_point()
        .filter(|point| point.skipped >= WORTHWHILE && point.places.len() <= MAX_PLACES))
}

impl LatePoint {
    /// Tells the runtime of it.
    pub fn describe(&self, program: &Program, control: &Control) {
        control.late_point.set(frame(program, self.address));
        control.input_size.set(*self.lengths.end() as u64);
        control.place_count.set(self.places.len() as u64);
        for (place, fields) in self.places.iter().zip(&control.places) {
            let values = match *place {
                Place::Register { register, offset } => {
                    [0, register.number() as u64, 8, offset as u64]
                }
                Place::Word {
                    address,
                    width,
                    offset,
                } => [1, address, width, offset as u64],
                Place::Copy {
                    address,
                    trailer,
                    room,
                } => [2 + room as u64, address, trailer, 0],
            };
            fields
                .iter()
                .zip(values)
                .for_each(|(field, value)| field.set(value));
        }
    }
}
