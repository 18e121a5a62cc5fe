//! Follows the input's bytes from the calls that read them to the instructions that load them.
//!
//! A trace does not show which file a handle stands for. So every stream is followed as if it were
//! the input, and is accepted in the end if the bytes that the program loaded from it were the
//! input's. A second shadow memory tags each byte that is a plain copy with its place in a stream.

mod calls;

use std::collections::HashMap;

use super::BulkEffect;
use crate::engine::probe::Operation;
use crate::program::is_high_byte;
use crate::trace::instructions::{InstructionFacts, SLOTS, slots};
use crate::trace::shadow::ShadowMemory;
use crate::trace::{Link, Node};

/// A [`StreamPosition`] has this many bits for the offset (32 MiB), and the rest for the stream.
const OFFSET_BITS: u32 = 25;
/// A stream is the input if it has at least this many matches with the input for each mismatch. A
/// few mismatches arise where an unmodelled function, such as `strtok`, has changed the buffer.
const MATCHES_PER_MISMATCH: u64 = 8;

/// A stream's number, from 1 on, and an offset in it. It is the tag of a byte in shadow memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct StreamPosition(u32);

impl StreamPosition {
    /// The tag of a byte that comes from no stream.
    pub const NONE: Self = Self(0);
    /// The tag of a byte whose origin has been lost.
    pub const UNKNOWN: Self = Self(u32::MAX << OFFSET_BITS);

    fn stream(self) -> usize {
        (self.0 >> OFFSET_BITS) as usize
    }

    fn offset(self) -> usize {
        (self.0 % (1 << OFFSET_BITS)) as usize
    }

    pub fn advanced(self, bytes: u64) -> Self {
        let fits = bytes.saturating_add(self.offset() as u64) < 1 << OFFSET_BITS;
        match self {
            Self::NONE => self,
            _ if fits && self != Self::UNKNOWN => Self(self.0 + bytes as u32),
            _ => Self::UNKNOWN,
        }
    }
}

/// Says that a node's value comes from `length` bytes of a stream, which the graph's edges omit.
#[derive(Clone, Copy)]
pub struct Taint {
    pub node: Node,
    pub start: StreamPosition,
    pub length: u16,
    /// Whether this is the whole origin, so that the node's edges are not to be followed.
    pub is_final: bool,
}

/// The taints of a finished run.
#[derive(Default)]
pub struct InputLog {
    pub bytes: Vec<u8>,
    /// The taints, sorted by node.
    pub taints: Vec<Taint>,
    /// Whether each stream is the input.
    accepted: Vec<bool>,
}

impl InputLog {
    /// Returns a position's offset in the input, if its stream is the input.
    pub fn offset(&self, position: StreamPosition) -> Option<usize> {
        let is_input = self.accepted.get(position.stream()) == Some(&true);
        Some(position.offset()).filter(|&offset| is_input && offset < self.bytes.len())
    }
}

/// Tracks which bytes of memory and which registers hold copies of a stream's bytes.
pub struct InputTaintTracker<'a> {
    input: &'a [u8],
    /// In a trace that lacks the start of the run, the position of a new handle is unknown.
    is_truncated: bool,
    tags: ShadowMemory,
    /// For each register that holds a plain copy of a stream's bytes, their start and number.
    registers: [(StreamPosition, u64); SLOTS],
    /// For each `FILE *` or descriptor, the start of its stream and its present position.
    handles: HashMap<u64, [StreamPosition; 2]>,
    /// For each stream, the checks against the input that it has failed and passed.
    checks: Vec<[u64; 2]>,
    /// For the latest `getline`: the address of its buffer pointer, its node, and its line's size
    /// and position. The buffer itself is unknown until the program loads that pointer.
    line: Option<(u64, Node, u64, StreamPosition)>,
    taints: Vec<Taint>,
}

impl<'a> InputTaintTracker<'a> {
    pub fn new(input: &'a [u8], is_truncated: bool) -> Self {
        Self {
            input,
            is_truncated,
            tags: ShadowMemory::default(),
            registers: [(StreamPosition::NONE, 0); SLOTS],
            handles: HashMap::new(),
            checks: vec![[0; 2]],
            line: None,
            taints: Vec::new(),
        }
    }

    pub fn finish(self) -> InputLog {
        // Stream 0 is the placeholder for `StreamPosition::NONE`.
        let is_only_stream = self.checks.len() == 2;
        let is_input = |(stream, &[failed, passed]): (usize, &[u64; 2])| {
            stream > 0 && failed * MATCHES_PER_MISMATCH <= passed && (passed > 0 || is_only_stream)
        };
        InputLog {
            bytes: self.input.to_vec(),
            accepted: self.checks.iter().enumerate().map(is_input).collect(),
            taints: self.taints,
        }
    }

    fn new_stream(&mut self) -> StreamPosition {
        let start = StreamPosition((self.checks.len() as u32) << OFFSET_BITS);
        if start != StreamPosition::UNKNOWN {
            self.checks.push([0; 2]);
        }
        start
    }

    /// Returns the size and the start of a stream for a buffer that holds the whole input.
    pub fn open_whole_input(&mut self) -> (u64, StreamPosition) {
        (self.input.len() as u64, self.new_stream())
    }

    /// Counts a piece of evidence for or against the stream of `position` being the input.
    fn record_check(&mut self, position: StreamPosition, is_match: bool) {
        if let Some(checks) = self.checks.get_mut(position.stream()) {
            checks[usize::from(is_match)] += 1;
        }
    }

    /// Returns what the input has from this position on.
    fn rest(&self, position: StreamPosition) -> &'a [u8] {
        self.input.get(position.offset()..).unwrap_or_default()
    }

    fn add_taint(&mut self, node: Node, start: StreamPosition, length: u64, is_final: bool) {
        let length = length.min(u16::MAX.into()) as u16;
        self.taints.push(Taint {
            node,
            start,
            length,
            is_final,
        });
    }

    /// Taints `node` with the tagged bytes of a range. If those are all of it, in the order of one
    /// stream, returns their start.
    fn load(
        &mut self,
        node: Node,
        address: u64,
        size: u64,
        is_copy: bool,
    ) -> Option<StreamPosition> {
        if size == 0 || !self.tags.is_used(address, size) {
            return None;
        }
        let (mut whole, mut index) = (None, 0);
        while index < size {
            let mut tag = |index: u64| StreamPosition(self.tags.get(address.wrapping_add(index)));
            let start = tag(index);
            let following =
                (1..size - index).take_while(|&next| tag(index + next) == start.advanced(next));
            let length = 1 + following.count() as u64;
            if start != StreamPosition::NONE {
                whole = Some(start).filter(|_| length == size && start != StreamPosition::UNKNOWN);
                self.add_taint(node, start, length, is_copy && whole.is_some());
            }
            index += length;
        }
        whole
    }

    /// Moves tags as an instruction moves bytes.
    pub fn executed(
        &mut self,
        node: Node,
        operation: &Operation,
        facts: &InstructionFacts,
        address: u64,
    ) {
        let is_copy = facts.link == Link::Copied;
        let loaded = self.load(node, address, operation.loads, is_copy);
        // A register's tag describes its low bytes, so it does not apply to ah, bh, ch or dh.
        let instruction = &operation.instruction;
        let is_shifted =
            is_high_byte(instruction.op0_register()) || is_high_byte(instruction.op1_register());
        let held = match (loaded, slots(facts.operands).next()) {
            _ if !is_copy || is_shifted => None,
            (Some(start), _) => Some((start, operation.loads)),
            (None, Some(slot)) if operation.stores > 0 => Some(self.registers[slot]),
            _ => None,
        };
        let (start, length) = held.unwrap_or((StreamPosition::NONE, 0));
        slots(facts.writes).for_each(|slot| self.registers[slot] = (start, length));
        match operation.stores {
            0 => {}
            size if size <= length => {
                self.apply(address, size, BulkEffect::ReadFromStream(start));
                self.add_taint(node, start, size, true);
            }
            size => self.apply(address, size, BulkEffect::Write),
        }
    }

    /// Compares the bytes that `node` has loaded with the input bytes that its taint points to, and
    /// withdraws the taint if they differ.
    pub fn verify(&mut self, node: Node, loaded: &[u8]) {
        let covers_load =
            |taint: &&Taint| taint.node == node && usize::from(taint.length) >= loaded.len();
        let Some(&Taint { start, .. }) = self.taints.last().filter(covers_load) else {
            return;
        };
        let is_match = self.rest(start).starts_with(loaded);
        self.record_check(start, is_match);
        if !is_match {
            self.taints.pop();
            self.add_taint(node, StreamPosition::UNKNOWN, 0, true);
            self.registers.fill((StreamPosition::NONE, 0));
        }
    }

    /// Moves tags as a library function moves bytes.
    pub fn apply(&mut self, address: u64, size: u64, effect: BulkEffect) {
        match effect {
            BulkEffect::Read => {}
            // A byte from a stream keeps its tag, since a load will show if it has changed.
            BulkEffect::PassPointer if self.tags.get(address) != 0 => {}
            BulkEffect::PassPointer => self.tags.fill(address, 1, StreamPosition::UNKNOWN.0),
            BulkEffect::ReadFromStream(start) => {
                let mut positions = (0..).map(|index| start.advanced(index).0);
                self.tags.visit(address, size, |tags| {
                    tags.fill_with(|| positions.next().unwrap_or_default())
                });
            }
            BulkEffect::Copy { from } if self.tags.is_used(from, size) => {
                let tags = self.tags.read(from, size);
                self.tags.write(address, &tags);
            }
            _ if self.tags.is_used(address, size) => self.tags.fill(address, size, 0),
            _ => {}
        }
    }

    /// Returns how many bytes from `address` on are a stream's, up to `limit` or a terminator.
    pub fn string_length(&mut self, address: u64, limit: u64) -> u64 {
        self.token_length(address, limit, |_, byte| byte != 0)
    }

    /// Returns how many bytes from `address` on are a stream's and belong to a token.
    fn token_length(
        &mut self,
        address: u64,
        limit: u64,
        belongs: impl Fn(&[u8], u8) -> bool,
    ) -> u64 {
        if !self.tags.is_used(address, 1) {
            return 0;
        }
        let start = StreamPosition(self.tags.get(address));
        if [StreamPosition::NONE, StreamPosition::UNKNOWN].contains(&start) {
            return 0;
        }
        let rest = self.rest(start);
        let is_part = |&index: &u64| {
            let tag = StreamPosition(self.tags.get(address.wrapping_add(index)));
            tag == start.advanced(index) && belongs(&rest[..index as usize], rest[index as usize])
        };
        let limit = limit.min(rest.len() as u64).min(u16::MAX.into());
        (0..limit).take_while(is_part).count() as u64
    }

    /// If `address` holds the pointer that `getline` has just set, returns that call, and the size
    /// and position of its line.
    pub fn take_line(&mut self, address: u64) -> Option<(Node, u64, StreamPosition)> {
        let (_, call, size, position) = self.line.take_if(|line| line.0 == address)?;
        Some((call, size, position))
    }
}
