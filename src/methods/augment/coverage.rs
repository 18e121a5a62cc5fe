//! AFL's feedback: which edges ran, and roughly how often.
//!
//! This is scanned after every run. The loops go over fixed-size chunks without branching, which
//! lets the compiler turn them into vector instructions.

use std::sync::Mutex;

use crate::base::sync::lock;

const CHUNK: usize = 64;

/// One bit for each of the hit counts 1, 2, 3, 4-7, 8-15, 16-31, 32-127 and 128 or more.
#[inline(always)]
fn class(count: u8) -> u8 {
    // Each step clears the bit of the class below and sets its own. A table would not vectorise.
    let from = |least: u8, bits: u8| if count >= least { bits } else { 0 };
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
fn is_zero(chunk: &[u8; CHUNK]) -> bool {
    let words = chunk.as_chunks().0.iter();
    words.fold(0, |any, word| any | u64::from_ne_bytes(*word)) == 0
}

/// The classes in which each edge has been seen.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Classes(Vec<u8>);

impl Classes {
    /// Those of a single run.
    pub fn of(counters: &[u8]) -> Self {
        Self(counters.iter().map(|&count| class(count)).collect())
    }

    /// Whether a run shows an edge in a class that is not here.
    fn lacks(&self, counters: &[u8]) -> bool {
        let chunks = counters.as_chunks::<CHUNK>().0.iter();
        self.0.len() < counters.len()
            || chunks
                .zip(self.0.as_chunks::<CHUNK>().0)
                .any(|(run, seen)| {
                    let fresh = || std::array::from_fn(|i| class(run[i]) & !seen[i]);
                    !is_zero(run) && !is_zero(&fresh())
                })
    }

    /// Whether a run shows exactly these classes.
    pub fn describes(&self, counters: &[u8]) -> bool {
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

/// One worker's view of what all have seen. Its copy may lag, which costs only a needless lock.
pub struct Novelty<'a> {
    shared: &'a Mutex<Classes>,
    local: Classes,
}

impl<'a> Novelty<'a> {
    pub fn new(shared: &'a Mutex<Classes>) -> Self {
        let local = Classes::default();
        Self { shared, local }
    }

    /// Whether no worker has seen all that this run shows. From now on they have.
    pub fn admit(&mut self, counters: &[u8]) -> bool {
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
        let mut counters = vec![0; 4 * CHUNK];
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
        assert!(first.admit(&run(&[(3, 4)])));
        assert!(!second.admit(&run(&[(3, 7)])));
        assert!(second.admit(&run(&[(3, 8)])));
        assert!(!first.admit(&run(&[(3, 9)])));
        assert!(!first.admit(&run(&[])));
        for edge in 0..4 * CHUNK {
            assert!(first.admit(&run(&[(edge, 1)])), "{edge}");
        }
    }

    #[test]
    fn a_lost_edge_is_a_different_run_but_a_near_count_is_not() {
        let classes = Classes::of(&run(&[(1, 5), (200, 1)]));
        assert!(classes.describes(&run(&[(1, 6), (200, 1)])));
        assert!(!classes.describes(&run(&[(1, 5)])));
    }
}
