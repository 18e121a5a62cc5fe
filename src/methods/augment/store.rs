//! The corpus while it grows, within bounds that keep memory flat however long the run.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::base::monitor::Monitor;
use crate::base::sync::{into_inner, lock};
use crate::methods::corpus::{Corpus, Entry, Label};

// Each label has its own allowance, so that a flood of one cannot crowd out the other.
const MAX_INPUTS: usize = 50_000;
const MAX_BYTES: usize = 128 << 20;

pub struct Store {
    contents: Mutex<Contents>,
    full: [AtomicBool; 2],
    monitor: Monitor,
}

struct Contents {
    corpus: Corpus,
    inputs: [usize; 2],
    bytes: [usize; 2],
}

impl Contents {
    fn new(seed: &[u8]) -> Self {
        let mut inputs = [0; 2];
        inputs[Label::Crash as usize] = 1;
        Self {
            corpus: Corpus::from_seed(seed),
            inputs,
            bytes: [0; 2],
        }
    }

    fn push(&mut self, entry: Entry) {
        self.inputs[entry.label as usize] += 1;
        self.bytes[entry.label as usize] += entry.bytes.len();
        self.corpus.push(entry);
    }
}

/// Whole microseconds, which keeps the stored numbers short.
fn seconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e6
}

impl Store {
    pub fn new(seed: &[u8], monitor: Monitor) -> Self {
        Self {
            contents: Mutex::new(Contents::new(seed)),
            full: Default::default(),
            monitor,
        }
    }

    pub fn has_room(&self, label: Label) -> bool {
        !self.full[label as usize].load(Relaxed)
    }

    pub fn count(&self, label: Label) -> usize {
        lock(&self.contents).inputs[label as usize]
    }

    /// `clock` is read under the lock, so that times never decrease along the corpus.
    pub fn keep(
        &self,
        input: &[u8],
        label: Label,
        clock: impl FnOnce() -> Duration,
    ) -> Option<Arc<[u8]>> {
        let bytes: Arc<[u8]> = input.into();
        let mut contents = lock(&self.contents);
        let side = label as usize;
        if contents.inputs[side] >= MAX_INPUTS || contents.bytes[side] >= MAX_BYTES {
            self.full[side].store(true, Relaxed);
            let kind = match label {
                Label::Crash => "crashing",
                Label::Pass => "passing",
            };
            self.monitor.warn(&format!(
                "keeping no more {kind} inputs: the limit is {MAX_INPUTS} or {} MiB",
                MAX_BYTES >> 20
            ));
            return None;
        }
        contents.push(Entry {
            bytes: bytes.clone(),
            label,
            time: seconds(clock()),
        });
        Some(bytes)
    }

    /// Forgets the inputs found at `time` or later.
    pub fn drop_since(&self, time: Duration) {
        let mut contents = lock(&self.contents);
        let old = contents.corpus.clone();
        let (seed, found) = old.entries().split_at(1);
        *contents = Contents::new(&seed[0].bytes);
        let sound = found.iter().filter(|entry| entry.time < seconds(time));
        sound.for_each(|entry| contents.push(entry.clone()));
        self.full.iter().for_each(|it| it.store(false, Relaxed));
    }

    pub fn so_far(&self) -> Corpus {
        lock(&self.contents).corpus.clone()
    }

    pub fn into_corpus(self) -> Corpus {
        into_inner(self.contents).corpus
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_one_label_leaves_room_for_the_other() {
        for (input, limit) in [(vec![0], MAX_INPUTS), (vec![0; MAX_BYTES / 8], 8)] {
            let store = Store::new(b"seed", Monitor::default());
            while store.keep(&input, Label::Pass, Duration::default).is_some() {}
            assert!(!store.has_room(Label::Pass));
            assert!(store.keep(b"", Label::Crash, Duration::default).is_some());
            assert_eq!(store.into_corpus().count(Label::Pass), limit);
        }
    }

    #[test]
    fn doubted_inputs_go_and_the_seed_stays() {
        let store = Store::new(b"seed", Monitor::default());
        for second in [1, 2, 3] {
            store.keep(b"", Label::Pass, || Duration::from_secs(second));
        }
        store.drop_since(Duration::from_secs(2));
        assert_eq!(store.count(Label::Pass), 1);
        store.drop_since(Duration::ZERO);
        assert_eq!(store.into_corpus(), Corpus::from_seed(b"seed"));
    }
}
