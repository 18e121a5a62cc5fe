//! Reading what the probes recorded, and resetting it for the next run.
//!
//! A run starts where the server stopped, so what was recorded up to there is part of every run.

use super::shared::Shared;
use crate::probe::{HASH, Layout, SWITCH_SIZE, Setting};

/// The least and greatest value of a site in one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extremes {
    pub site: u32,
    pub min: u64,
    pub max: u64,
}

/// A least value that anything is below, and a greatest that anything is above.
const UNREACHED: [u8; 16] = (u64::MAX as u128).to_le_bytes();

pub struct Recording {
    layout: Layout,
    start_counters: Vec<u8>,
    start_hash: [u8; 8],
    start_values: Vec<Extremes>,
    values: Vec<Extremes>,
}

impl Recording {
    /// Readies the data for a program that is about to start.
    pub fn new(layout: &Layout, shared: &mut Shared) -> Self {
        shared.data_mut()[layout.extremes.clone()]
            .as_chunks_mut()
            .0
            .fill(UNREACHED);
        let (start_counters, start_values, values) = Default::default();
        Self {
            layout: layout.clone(),
            start_counters,
            start_hash: [0; 8],
            start_values,
            values,
        }
    }

    /// Takes what has been recorded so far as the start of every run.
    pub fn keep_as_start(&mut self, shared: &mut Shared) {
        self.start_counters = self.counters(shared).to_vec();
        self.start_hash = Self::path_hash(shared).to_le_bytes();
        self.collect(shared);
        self.start_values = std::mem::take(&mut self.values);
    }

    /// Has every run start with nothing recorded.
    pub fn forget_start(&mut self) {
        self.start_counters.fill(0);
        self.start_values.clear();
    }

    pub fn reset(&self, shared: &mut Shared) {
        let data = shared.data_mut();
        data[self.layout.counters.clone()].copy_from_slice(&self.start_counters);
        data[HASH..][..8].copy_from_slice(&self.start_hash);
    }

    /// Turns all switches off but for `setting`'s.
    pub fn set_switches(&self, shared: &mut Shared, setting: Option<Setting>) {
        let switches = &mut shared.data_mut()[self.layout.switches.clone()];
        switches.fill(0);
        if let Some(it) = setting {
            let both = u128::from(it.value) << 64 | u128::from(it.execution);
            switches.as_chunks_mut::<SWITCH_SIZE>().0[it.switch] = both.to_le_bytes();
        }
    }

    /// How often the last run came by each switch, if they were all off.
    pub fn executions(&self, shared: &Shared) -> Vec<u64> {
        let (switches, _) = shared.data()[self.layout.switches.clone()].as_chunks();
        let count = |switch: &[u8; SWITCH_SIZE]| u128::from_le_bytes(*switch) as u64;
        switches.iter().map(|it| count(it).wrapping_neg()).collect()
    }

    /// Gathers the values of the run that has just ended, and clears their slots.
    pub fn collect(&mut self, shared: &mut Shared) {
        let (before, slots) = shared.data_mut().split_at_mut(self.layout.extremes.start);
        let slots = slots[..self.layout.extremes.len()].as_chunks_mut::<16>().0;
        let mut at_start = self.start_values.iter().copied().peekable();
        self.values.clear();
        for (group, flags) in before[self.layout.reached.clone()]
            .as_chunks_mut::<8>()
            .0
            .iter_mut()
            .enumerate()
        {
            let mut reached = u64::from_le_bytes(*flags) & 0x0101_0101_0101_0101;
            if reached == 0 {
                continue;
            }
            *flags = [0; 8];
            while reached != 0 {
                let site = 8 * group as u32 + reached.trailing_zeros() / 8;
                reached &= reached - 1;
                let Some(slot) = slots.get_mut(site as usize) else {
                    break;
                };
                let both = u128::from_le_bytes(std::mem::replace(slot, UNREACHED));
                let mut found = Extremes {
                    site,
                    min: both as u64,
                    max: (both >> 64) as u64,
                };
                while let Some(earlier) = at_start.next_if(|earlier| earlier.site <= site) {
                    match earlier.site == site {
                        true => {
                            (found.min, found.max) =
                                (found.min.min(earlier.min), found.max.max(earlier.max))
                        }
                        false => self.values.push(earlier),
                    }
                }
                self.values.push(found);
            }
        }
        self.values.extend(at_start);
    }

    pub fn counters<'a>(&self, shared: &'a Shared) -> &'a [u8] {
        &shared.data()[self.layout.counters.clone()]
    }

    pub fn path_hash(shared: &Shared) -> u64 {
        shared.data()[HASH..]
            .first_chunk()
            .map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }

    pub fn values(&self) -> &[Extremes] {
        &self.values
    }

    /// The piece of the stream that the runtime has just handed over.
    pub fn stream<'a>(&self, shared: &'a Shared) -> &'a [u32] {
        let start = self.layout.stream.start;
        let size = (shared.control().stream_bytes.get() as usize).min(self.layout.size - start);
        shared.words(start..start + size)
    }
}
