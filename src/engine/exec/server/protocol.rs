//! The control block that we share with the runtime. `harness/protocol.h` defines it and documents
//! each field, and this file mirrors that.
//!
//! The program can overwrite the block, so no value read from here is trusted.

use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, Ordering};

use crate::failure::MAX_FRAMES;
use crate::program::{Address, Program};

pub const PLAN_FD: i32 = 187;
pub const SHARED_FD: i32 = 188;
pub const RUNTIME_FD: i32 = 189;
pub const CONTROL_SIZE: usize = 40 << 10;
const MAX_THROWN_FRAMES: usize = 64;
const MAX_PUBLISHED_MODULES: usize = 128;
/// The functions whose addresses the runtime reports, since programs call them through pointers.
pub const ALLOCATORS: [&str; 5] = ["malloc", "calloc", "realloc", "aligned_alloc", "free"];
pub const MAX_PLACES: usize = 32;
pub const LATE_INPUT_SIZE: usize = 32 << 10;

/// The base of the protocol's codes, chosen so that a wild write is unlikely to produce one.
pub const MARK: u64 = 0x5ca1_ab00;
/// The value of a guard word until the program overwrites it.
pub const INTACT: u64 = 0xa55a_c33c_9669_e11e;

pub const TURN_PROGRAM: u32 = 0;
pub const TURN_RCABENCH: u32 = MARK as u32;

pub const EVENT_READY: u64 = MARK + 1;
pub const EVENT_ENDED: u64 = MARK + 2;
pub const EVENT_STREAM: u64 = MARK + 3;
pub const EVENT_NEEDS_FORK: u64 = MARK + 4;
pub const EVENT_FAILED: u64 = MARK + 5;

pub const FAULT_NONE: u64 = 0;
pub const FAULT_SIGNAL: u64 = MARK + 1;
pub const FAULT_STACK_OVERFLOW: u64 = MARK + 2;
pub const FAULT_ACCESS: u64 = MARK + 3;
pub const FAULT_REPORT: u64 = MARK + 4;
pub const FAULT_LOOP: u64 = MARK + 5;
pub const FAULT_STOPPED: u64 = MARK + 6;
pub const FAULT_FILE_FULL: u64 = MARK + 7;
pub const FAULT_TARGET_EXIT: u64 = MARK + 8;
pub const FAULT_INPUT_WRITE: u64 = MARK + 9;

pub const WATCH_LIMITS: u64 = 1;
pub const WATCH_RESULT: u64 = 2;
pub const WATCH_TARGET_EXIT: u64 = 4;
pub const WATCH_INPUT_WRITE: u64 = 8;
pub const WATCH_LEAKS: u64 = 16;

pub const NOTE_FILES: u64 = 1;
pub const NOTE_DISCARDED: u64 = 2;
pub const NOTE_HANDLING: u64 = 4;
pub const NOTE_RECOVERED: u64 = 8;
pub const NOTE_IN_CHILD: u64 = 16;
pub const ALL_NOTES: u64 = 31;

/// Encodes an address as the runtime knows it: the module in the high half, the offset in the low.
pub fn frame(program: &Program, address: Address) -> u64 {
    let span = &program.modules()[address.module as usize].elf.span;
    u64::from(address.module) << 32 | address.offset.wrapping_sub(span.start) & 0xffff_ffff
}

/// Decodes a [`frame`]. Returns `None` if its module does not exist.
pub fn address(program: &Program, frame: u64) -> Option<Address> {
    let module = (frame >> 32) as u32;
    let span = &program.modules().get(module as usize)?.elf.span;
    let offset = span.start.checked_add(frame & 0xffff_ffff)?;
    Some(Address { module, offset })
}

/// A word of shared memory. Relaxed access is enough, since `Control::turn` synchronises the sides.
#[repr(transparent)]
pub struct Field(AtomicU64);

impl Field {
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Ordering::Relaxed);
    }
}

#[repr(C)]
pub struct Control {
    pub turn: AtomicU32,
    pub cancellations: AtomicU32,

    pub snapshots: Field,
    pub warm: Field,
    pub depth: Field,
    pub data_size: Field,
    pub stream_at: Field,
    pub stream_size: Field,
    pub input_device: Field,
    pub input_inode: Field,
    pub fuzz_target: Field,
    pub fuzz_initialize: Field,
    pub fuzz_driver: Field,
    pub panic_entry: Field,
    pub ends_at_fault: Field,
    pub serves_before_main: Field,
    pub watches: Field,
    pub repeats: Field,
    pub wanted_loop: Field,
    pub window: Field,
    pub is_stopping: Field,
    pub late_point: Field,
    pub input_size: Field,
    pub place_count: Field,
    pub places: [[Field; 4]; MAX_PLACES],

    first_guard: Field,

    pub loaded: Field,
    pub allocators: [Field; ALLOCATORS.len()],
    pub event: Field,
    pub status: Field,
    pub notes: Field,
    pub detail_call: Field,
    ending: Field,
    pub child_cpu_ns: Field,
    pub stream_bytes: Field,
    pub fault: Field,
    pub detail: Field,
    pub fault_address: Field,
    pub frame_count: Field,
    pub error_number: Field,
    pub frames: [Field; MAX_FRAMES],
    pub thrown_count: Field,
    pub thrown_frames: [Field; MAX_THROWN_FRAMES],
    pub nearest_heap_byte: Field,
    pub bases: [[Field; 2]; MAX_PUBLISHED_MODULES],
    text: [AtomicU8; 128],

    last_guard: Field,

    input: [Field; LATE_INPUT_SIZE / 8],
}

const _: () = assert!(size_of::<Control>() <= CONTROL_SIZE);

impl Control {
    pub fn set_guards(&self) {
        self.first_guard.set(INTACT);
        self.last_guard.set(INTACT);
    }

    pub fn is_intact(&self) -> bool {
        self.first_guard.get() == INTACT && self.last_guard.get() == INTACT
    }

    /// Stores the next input for a server that started at a late point.
    pub fn set_input(&self, input: &[u8]) {
        let (words, rest) = input.as_chunks::<8>();
        let last = std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0));
        for (field, word) in self.input.iter().zip(words.iter().chain([&last])) {
            field.set(u64::from_le_bytes(*word));
        }
        self.input_size.set(input.len() as u64);
    }

    /// Returns the runtime's message, up to the first byte that is not printable.
    pub fn text(&self) -> String {
        let bytes = self.text.iter().map(|byte| byte.load(Ordering::Relaxed));
        let printable = bytes.take_while(|&byte| byte == b' ' || byte.is_ascii_graphic());
        printable.map(char::from).collect()
    }
}
