//! Copies out of shared memory what the probes recorded, and resets it for the next run.
//!
//! Each run resumes after the program's start-up, so what start-up recorded is added to every run.

use std::ops::{Range, RangeInclusive};

use super::protocol::{Field, INTACT};
use super::shared::{CACHE_LINE, SharedMemory};
use crate::engine::probe::{
    GUARD_OFFSET, PATH_HASH_OFFSET, ProbeLayout, ROUNDS_OFFSET, SWITCH_SIZE, SwitchSetting,
};
use crate::program::{Program, SiteKind};

/// The least and greatest value of a site in one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extremes {
    pub site: u32,
    pub min: u64,
    pub max: u64,
}

/// The minimum and maximum of a site that has not run. Any value replaces both.
const UNREACHED: [u64; 2] = [u64::MAX, 0];
/// The number of slots that are cleared after each run, in turn, whether or not it reached them.
const SLOTS_CLEARED_PER_RUN: usize = 128;

/// The addresses of AddressSanitizer's shadow of the heap, the libraries and the stack, with or
/// without its offset. An optimiser moves their computation too far from the checks to be ignored.
pub const ASAN_SHADOW: Range<u64> = 0x0a00_0000_0000..0x1000_8000_0000;

pub const UNLIMITED_ROUNDS: u64 = i64::MAX as u64;

type Slot = [Field; 2];

/// Our private copy of what the probes recorded in the last run, and before the server started.
pub struct ProbeData {
    layout: ProbeLayout,
    /// The values that only a sanitizer computes. A site that has no others is left out.
    hidden_values: Range<u64>,
    start_counters: Vec<[u8; CACHE_LINE]>,
    /// Whether each cache line of `start_counters` is all zeros. Most are, and need not be read.
    starts_blank: Vec<bool>,
    start_hash: u64,
    start_values: Vec<Extremes>,
    /// The entries of `start_values` that depend on the input's length: each index, with the values
    /// for the shortest input and for the longest.
    start_lengths: Vec<(usize, [Extremes; 2])>,
    counters: Vec<[u8; CACHE_LINE]>,
    /// The indices of the cache lines in which `counters` differs from `start_counters`.
    changed: Vec<usize>,
    pub path_hash: u64,
    values: Vec<Extremes>,
    next_to_clear: usize,
    chunk: Vec<u32>,
}

impl ProbeData {
    pub fn new(layout: &ProbeLayout, shared: &SharedMemory, has_asan: bool) -> Self {
        slots(layout, shared).iter().for_each(clear);
        header(shared, GUARD_OFFSET).set(INTACT);
        rounds_left(shared).set(UNLIMITED_ROUNDS);
        let zeros = vec![[0; CACHE_LINE]; layout.counters.len() / CACHE_LINE];
        Self {
            layout: layout.clone(),
            hidden_values: if has_asan { ASAN_SHADOW } else { 0..0 },
            start_counters: zeros.clone(),
            starts_blank: vec![true; zeros.len()],
            start_hash: 0,
            start_values: Vec::new(),
            start_lengths: Vec::new(),
            counters: zeros,
            changed: Vec::new(),
            path_hash: 0,
            values: Vec::new(),
            next_to_clear: 0,
            chunk: Vec::new(),
        }
    }

    /// Keeps what start-up has recorded as the baseline of every run.
    pub fn keep_as_start(&mut self, shared: &SharedMemory) {
        let lines = shared.lines(&self.layout.counters);
        self.start_counters = lines.iter().map(|line| line.get()).collect();
        let is_blank = |line: &[u8; CACHE_LINE]| *line == [0; CACHE_LINE];
        self.starts_blank = self.start_counters.iter().map(is_blank).collect();
        self.counters.clone_from(&self.start_counters);
        self.start_hash = header(shared, PATH_HASH_OFFSET).get();
        self.collect(shared);
        self.start_values = std::mem::take(&mut self.values);
    }

    /// Finds the values of a late server's start-up that depend on the input's length, by comparing
    /// them with those of a start-up on the shortest input, which has taken the same path.
    pub fn compare_start_with_shortest(&mut self, shortest: &Self, program: &Program) {
        let pairs = shortest
            .start_values
            .iter()
            .zip(&self.start_values)
            .enumerate();
        let varying = pairs.filter(|(_, (short, long))| {
            let is_number = program.sites()[long.site as usize].kind != SiteKind::Flags;
            short.site == long.site && short != long && is_number
        });
        self.start_lengths = varying
            .map(|(index, (&short, &long))| (index, [short, long]))
            .collect();
    }

    /// Sets the start-up's values to those of an input of `length` bytes. Each value there is a
    /// constant or the length plus one, so the extremes at both ends of `lengths` decide all others.
    pub fn set_input_length(&mut self, length: usize, lengths: &RangeInclusive<usize>) {
        let (more, fewer) = (
            (length - lengths.start()) as u64,
            (lengths.end() - length) as u64,
        );
        for (index, [short, long]) in &self.start_lengths {
            let values = &mut self.start_values[*index];
            values.min = long.min.min(short.min.saturating_add(more));
            values.max = short.max.max(long.max.saturating_sub(fewer));
        }
    }

    /// Returns whether the data shows no sign of a wild write.
    pub fn is_intact(&self, shared: &SharedMemory) -> bool {
        header(shared, GUARD_OFFSET).get() == INTACT && self.chunk_size(shared).is_some()
    }

    /// Returns the index of the way by which the merged site with this id was last approached.
    pub fn way_taken(&self, shared: &SharedMemory, site: usize) -> Option<usize> {
        (shared.fields(&self.layout.ways)[site].get() as usize).checked_sub(1)
    }

    /// Turns all switches off but for `setting`'s.
    pub fn set_switches(&self, shared: &SharedMemory, setting: Option<SwitchSetting>) {
        let switches = shared.fields(&self.layout.switches);
        switches.iter().for_each(|field| field.set(0));
        if let Some(setting) = setting {
            let [countdown, value] = &switches.as_chunks::<{ SWITCH_SIZE / 8 }>().0[setting.switch];
            countdown.set(setting.execution);
            value.set(setting.value);
        }
    }

    /// Returns how often the last run passed each switch that was off.
    pub fn executions(&self, shared: &SharedMemory) -> Vec<u64> {
        let fields = shared.fields(&self.layout.switches);
        let countdowns = fields.iter().step_by(SWITCH_SIZE / 8);
        // A switch that is off counts down from 0.
        Vec::from_iter(countdowns.map(|countdown| countdown.get().wrapping_neg()))
    }

    /// Copies out what the last run recorded, and resets the shared memory to the baseline.
    pub fn collect(&mut self, shared: &SharedMemory) {
        self.collect_counters(shared);
        self.path_hash = header(shared, PATH_HASH_OFFSET).get();
        header(shared, PATH_HASH_OFFSET).set(self.start_hash);
        self.collect_values(shared);
        self.clear_next_slots(shared);
    }

    fn collect_counters(&mut self, shared: &SharedMemory) {
        for index in self.changed.drain(..) {
            self.counters[index] = self.start_counters[index];
        }
        let lines = shared.lines(&self.layout.counters).iter();
        let starts = self.start_counters.iter().zip(&self.starts_blank);
        for (index, (line, (start, &is_blank))) in lines.zip(starts).enumerate() {
            let is_unchanged = match is_blank {
                true => line.holds(&[0; CACHE_LINE]),
                false => line.holds(start),
            };
            if !is_unchanged {
                self.counters[index] = line.get();
                self.changed.push(index);
                line.set(start);
            }
        }
    }

    fn collect_values(&mut self, shared: &SharedMemory) {
        let slots = slots(&self.layout, shared);
        let mut at_start = self.start_values.iter().copied().peekable();
        self.values.clear();
        take_reached(&self.layout, shared, |site| {
            let Some(slot) = slots.get(site as usize) else {
                return;
            };
            let (mut min, mut max) = (slot[0].get(), slot[1].get());
            clear(slot);
            while let Some(earlier) = at_start.next_if(|earlier| earlier.site <= site) {
                match earlier.site == site {
                    true => (min, max) = (min.min(earlier.min), max.max(earlier.max)),
                    false => self.values.push(earlier),
                }
            }
            if !(self.hidden_values.contains(&min) && self.hidden_values.contains(&max)) {
                self.values.push(Extremes { site, min, max });
            }
        });
        self.values.extend(at_start);
    }

    /// Clears the next few slots. A site is marked as reached only by a value beyond those in its
    /// slot, so without this a wild write to a slot could hide the site for good.
    fn clear_next_slots(&mut self, shared: &SharedMemory) {
        let rest = &slots(&self.layout, shared)[self.next_to_clear..];
        rest.iter().take(SLOTS_CLEARED_PER_RUN).for_each(clear);
        self.next_to_clear = match rest.len() > SLOTS_CLEARED_PER_RUN {
            true => self.next_to_clear + SLOTS_CLEARED_PER_RUN,
            false => 0,
        };
    }

    pub fn counters(&self) -> &[u8] {
        self.counters.as_flattened()
    }

    pub fn values(&self) -> &[Extremes] {
        &self.values
    }

    pub fn has_stream(&self) -> bool {
        !self.layout.stream.is_empty()
    }

    /// Returns the chunk of the stream that the runtime has just handed over.
    pub fn chunk(&mut self, shared: &SharedMemory) -> &[u32] {
        let words = self.chunk_size(shared).unwrap_or(0) / 4;
        if words == 0 {
            return &[];
        }
        self.chunk.resize(words.max(self.chunk.len()), 0);
        shared.copy_out(self.layout.stream.start, &mut self.chunk[..words]);
        &self.chunk[..words]
    }

    /// Returns the size of that chunk in bytes, or `None` if a wild write has moved the stream's
    /// cursor out of its buffer.
    fn chunk_size(&self, shared: &SharedMemory) -> Option<usize> {
        let max_size = match self.has_stream() {
            true => self.layout.size - self.layout.stream.start - CACHE_LINE,
            false => 0,
        };
        Some(shared.control().stream_bytes.get() as usize).filter(|&size| size <= max_size)
    }
}

/// Returns the signed number of rounds that the run may still make.
pub fn rounds_left(shared: &SharedMemory) -> &Field {
    header(shared, ROUNDS_OFFSET)
}

fn header(shared: &SharedMemory, offset: usize) -> &Field {
    &shared.fields(&(0..CACHE_LINE))[offset / 8]
}

fn slots<'a>(layout: &ProbeLayout, shared: &'a SharedMemory) -> &'a [Slot] {
    shared.fields(&layout.extremes).as_chunks().0
}

fn clear(slot: &Slot) {
    slot[0].set(UNREACHED[0]);
    slot[1].set(UNREACHED[1]);
}

/// Calls `visit` with each site that is marked as reached, in order, and takes the marks away.
fn take_reached(layout: &ProbeLayout, shared: &SharedMemory, mut visit: impl FnMut(u32)) {
    for (index, line) in shared.lines(&layout.reached).iter().enumerate() {
        if line.holds(&[0; CACHE_LINE]) {
            continue;
        }
        let marks = line.get();
        line.set(&[0; CACHE_LINE]);
        for (group, marks) in marks.as_chunks().0.iter().enumerate() {
            // Each site has a byte, whose low bit is its mark. Test eight at a time.
            let mut reached = u64::from_le_bytes(*marks) & 0x0101_0101_0101_0101;
            while reached != 0 {
                visit((CACHE_LINE * index + 8 * group) as u32 + reached.trailing_zeros() / 8);
                reached &= reached - 1;
            }
        }
    }
}
