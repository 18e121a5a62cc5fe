//! ConcFuzz's sensitivity map: which bytes steer which branches of a parent's trace, and so which
//! bytes to change next.
//!
//! Every byte is tried alone first. Then a sweep moves along the trace: at each position where no
//! mutant has diverged yet, it tries pairs of the "free" bytes, which steer nothing earlier.

use std::collections::HashSet;

use rand::RngExt;
use rand::seq::SliceRandom;

use crate::methods::augment::Rng;

/// Most branches depend on no byte at all, so the sweep must give up on a position at some point.
const PAIRS_PER_POSITION: u32 = 4;

/// Pairs are drawn rather than listed. If this many in a row were tried before, few can be left.
const MAX_DRAWS: u32 = 64;

/// This bounds the record of tried pairs, at 200 million runs for one parent.
const MAX_PAIRS: usize = 1 << 20;

const NOWHERE: u32 = u32::MAX;

/// The offsets of the one or two bytes that are changed together.
pub type Unit = Vec<usize>;

/// What has been tried on one parent, and what that has shown.
#[derive(Default)]
pub struct Sensitivity {
    untried_bytes: Vec<u32>,
    tried_pairs: HashSet<[usize; 2]>,
    /// For each byte, the earliest position that it steers, or `NOWHERE`.
    steers: Vec<u32>,
    /// For each position of the trace, whether a mutant has diverged there.
    explored: Vec<bool>,
    /// The sweep's position in the trace, and the number of pairs tried there.
    position: usize,
    pairs_here: u32,
    /// The number of pairs that had been tried when the sweep began.
    pairs_before_sweep: usize,
}

impl Sensitivity {
    pub fn new(input_length: usize, trace_length: usize, rng: &mut Rng) -> Self {
        let mut untried_bytes: Vec<u32> = (0..input_length as u32).collect();
        untried_bytes.shuffle(rng);
        Self {
            untried_bytes,
            steers: vec![NOWHERE; input_length],
            explored: vec![false; trace_length],
            ..Self::default()
        }
    }

    /// Returns the next bytes to change, or `None` at the end of a sweep.
    pub fn next_unit(&mut self, rng: &mut Rng) -> Option<Unit> {
        if let Some(offset) = self.untried_bytes.pop() {
            return Some(vec![offset as usize]);
        }
        while self.tried_pairs.len() < MAX_PAIRS {
            let ahead = self.explored.get(self.position..)?;
            self.position += ahead.iter().position(|&explored| !explored)?;
            let free: Vec<usize> = (0..self.steers.len())
                .filter(|&offset| self.steers[offset] as usize >= self.position)
                .collect();
            if self.pairs_here < PAIRS_PER_POSITION
                && let Some(pair) = self.draw_pair(&free, rng)
            {
                self.pairs_here += 1;
                return Some(pair);
            }
            // Skip to where another byte stops being free; until then the pairs stay the same.
            let next = free.iter().map(|&offset| self.steers[offset]).min()?;
            self.position = next as usize + 1;
            self.pairs_here = 0;
        }
        None
    }

    /// Starts another sweep, unless the last one found no pair to try.
    pub fn sweep_again(&mut self) -> bool {
        let tried = self.tried_pairs.len();
        (self.position, self.pairs_here) = (0, 0);
        std::mem::replace(&mut self.pairs_before_sweep, tried) < tried
    }

    /// Records the positions at which a unit's mutants diverged from the trace.
    pub fn record(&mut self, unit: &[usize], departures: &[usize]) {
        for &position in departures {
            let known = std::mem::replace(&mut self.explored[position], true);
            // Where one byte is known to suffice, its partner in a pair is probably innocent.
            if !known || unit.len() == 1 {
                for &offset in unit {
                    self.steers[offset] = self.steers[offset].min(position as u32);
                }
            }
        }
    }

    /// Draws an untried pair from the offsets in `free`.
    fn draw_pair(&mut self, free: &[usize], rng: &mut Rng) -> Option<Unit> {
        if free.len() < 2 {
            return None;
        }
        (0..MAX_DRAWS).find_map(|_| {
            let first = rng.random_range(0..free.len());
            let second = (first + rng.random_range(1..free.len())) % free.len();
            let pair = [free[first.min(second)], free[first.max(second)]];
            self.tried_pairs.insert(pair).then(|| pair.to_vec())
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    /// Makes one sweep over a parent whose first bytes each steer the position of their own offset.
    fn sweep(map: &mut Sensitivity, steering: usize, rng: &mut Rng) -> Vec<Unit> {
        let mut units = Vec::new();
        while let Some(unit) = map.next_unit(rng) {
            let mut departures = unit.clone();
            departures.retain(|&offset| offset < steering);
            map.record(&unit, &departures);
            units.push(unit);
        }
        units
    }

    #[test]
    fn bytes_come_first_and_pairs_leave_the_explored_prefix_alone() {
        let mut rng = Rng::seed_from_u64(1);
        let mut map = Sensitivity::new(6, 10, &mut rng);
        let units = sweep(&mut map, 3, &mut rng);
        let set = |units: &[Unit]| units.iter().cloned().collect::<HashSet<_>>();
        let bytes = [0, 1, 2, 3, 4, 5].map(|offset| vec![offset]);
        assert_eq!(set(&units[..6]), set(&bytes));
        let pairs = [[3, 4], [3, 5], [4, 5]].map(Vec::from);
        assert_eq!(set(&units[6..]), set(&pairs));
    }

    #[test]
    fn further_sweeps_try_each_pair_once_and_then_end() {
        let mut rng = Rng::seed_from_u64(2);
        let mut map = Sensitivity::new(5, 10, &mut rng);
        let mut count = sweep(&mut map, 0, &mut rng).len();
        assert_eq!(count, 5 + PAIRS_PER_POSITION as usize);
        while map.sweep_again() {
            count += sweep(&mut map, 0, &mut rng).len();
        }
        assert_eq!(count, 5 + 10);
    }

    #[test]
    fn a_parent_is_finished_once_every_position_is_explored() {
        let mut rng = Rng::seed_from_u64(3);
        let mut map = Sensitivity::new(6, 2, &mut rng);
        assert_eq!(sweep(&mut map, 2, &mut rng).len(), 6);
        assert!(!map.sweep_again());
    }
}
