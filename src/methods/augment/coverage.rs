//! AFL's coverage feedback: which edges ran, and roughly how often.
//!
//! The counters are scanned after every run. The loops go over fixed-size chunks without branching,
//! which lets the compiler turn them into vector instructions.

use std::sync::Mutex;

use crate::base::sync::lock;

const CHUNK_BYTES: usize = 64;

/// Returns a hit count's class (AFL's bucket) as one bit: 1, 2, 3, 4-7, 8-15, 16-31, 32-127, 128+.
#[inline(always)]
fn class(count: u8) -> u8 {
    // Each step clears the bit of the class below and sets its own. A table would not vectorise.
    let from = |min: u8, bits: u8| if count >= min { bits } else { 0 };
    from(1, 0x01)
        ^ from(2, 0x03)
        ^ from(3, 0x06)
        ^ from(4, 0x0c)
        ^ from(8, 0x18)
        ^ from(16, 0x30)
        ^ from(32, 0x60)
        ^ from(128, 0xc0)
}

#[inline(always)]
fn is_zero(chunk: &[u8; CHUNK_BYTES]) -> bool {
    let words = chunk.as_chunks().0.iter();
    words.fold(0, |any, word| any | u64::from_ne_bytes(*word)) == 0
}

#[inline(always)]
fn has_new_class(run: &[u8; CHUNK_BYTES], seen: &[u8; CHUNK_BYTES]) -> bool {
    let mut new_classes = 0;
    for index in 0..CHUNK_BYTES {
        new_classes |= class(run[index]) & !seen[index];
    }
    new_classes != 0
}

/// The classes of hit count in which each edge has been seen.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HitClasses(Vec<u8>);

impl HitClasses {
    /// Returns the classes of a single run.
    pub fn from_run(counters: &[u8]) -> Self {
        Self(counters.iter().map(|&count| class(count)).collect())
    }

    /// Returns whether a run shows an edge in a class that is not here.
    fn lacks(&self, counters: &[u8]) -> bool {
        let chunks = counters.as_chunks::<CHUNK_BYTES>().0.iter();
        let mut pairs = chunks.zip(self.0.as_chunks::<CHUNK_BYTES>().0);
        self.0.len() < counters.len()
            || pairs.any(|(run, seen)| !is_zero(run) && has_new_class(run, seen))
    }

    /// Returns whether a run shows exactly these classes.
    pub fn matches(&self, counters: &[u8]) -> bool {
        let pairs = counters.iter().zip(&self.0);
        pairs.fold(0, |any, (&count, seen)| any | (class(count) ^ seen)) == 0
    }

    fn add(&mut self, counters: &[u8]) {
        self.0.resize(counters.len(), 0);
        for (seen, &count) in self.0.iter_mut().zip(counters) {
            *seen |= class(count);
        }
    }
}

/// One worker's view of the coverage that all workers have seen.
///
/// Its local copy may lag, which costs only a needless lock.
pub struct Novelty<'a> {
    shared: &'a Mutex<HitClasses>,
    local: HitClasses,
}

impl<'a> Novelty<'a> {
    pub fn new(shared: &'a Mutex<HitClasses>) -> Self {
        let local = HitClasses::default();
        Self { shared, local }
    }

    /// Adds a run's coverage, and returns whether any of it was new to all workers.
    pub fn insert(&mut self, counters: &[u8]) -> bool {
        if !self.local.lacks(counters) {
            return false;
        }
        let mut shared = lock(self.shared);
        let novel = shared.lacks(counters);
        shared.add(counters);
        self.local.0.clone_from(&shared.0);
        novel
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(hits: &[(usize, u8)]) -> Vec<u8> {
        let mut counters = vec![0; 4 * CHUNK_BYTES];
        for &(edge, count) in hits {
            counters[edge] = count;
        }
        counters
    }

    #[test]
    fn counts_fall_in_afls_classes() {
        let least = [1, 2, 3, 4, 8, 16, 32, 128];
        for count in 0..=255 {
            let index = least.iter().rposition(|&least| count >= least);
            assert_eq!(class(count), index.map_or(0, |index| 1 << index), "{count}");
        }
    }

    #[test]
    fn a_run_is_novel_once_among_all_workers() {
        let shared = Mutex::default();
        let (mut first, mut second) = (Novelty::new(&shared), Novelty::new(&shared));
        assert!(first.insert(&run(&[(3, 4)])));
        assert!(!second.insert(&run(&[(3, 7)])));
        assert!(second.insert(&run(&[(3, 8)])));
        assert!(!first.insert(&run(&[(3, 9)])));
        assert!(!first.insert(&run(&[])));
        for edge in 0..4 * CHUNK_BYTES {
            assert!(first.insert(&run(&[(edge, 1)])), "{edge}");
        }
    }

    #[test]
    fn a_lost_edge_is_a_different_run_but_a_near_count_is_not() {
        let classes = HitClasses::from_run(&run(&[(1, 5), (200, 1)]));
        assert!(classes.matches(&run(&[(1, 6), (200, 1)])));
        assert!(!classes.matches(&run(&[(1, 5)])));
    }
}
