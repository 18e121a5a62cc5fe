//! The corpus while an augmentation adds to it, within limits that keep memory bounded however long
//! the exploration runs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::base::monitor::Monitor;
use crate::base::sync::lock;
use crate::methods::corpus::{Corpus, Label};

// Each label has its own allowance, so that a flood of one cannot crowd out the other.
const MAX_INPUTS: usize = 50_000;
const MAX_BYTES: usize = 128 << 20;

/// A corpus that several workers add to.
pub struct CorpusBuilder {
    /// The corpus, and for each label the number of its inputs and of their bytes.
    contents: Mutex<(Corpus, [(usize, usize); 2])>,
    is_full: [AtomicBool; 2],
    monitor: Monitor,
}

/// Pairs a corpus with its sizes. The seed counts as an input, but its bytes do not count.
fn with_sizes(corpus: Corpus) -> (Corpus, [(usize, usize); 2]) {
    let sizes = [Label::Crash, Label::Pass].map(|label| {
        let seeds = usize::from(label == Label::Crash);
        let bytes = corpus.inputs(label).skip(seeds).map(<[u8]>::len);
        (corpus.count(label), bytes.sum())
    });
    (corpus, sizes)
}

/// Converts a time to seconds in whole microseconds, which keeps the stored numbers short.
fn seconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e6
}

impl CorpusBuilder {
    pub fn new(seed: &[u8], monitor: Monitor) -> Self {
        Self {
            contents: Mutex::new(with_sizes(Corpus::from_seed(seed))),
            is_full: Default::default(),
            monitor,
        }
    }

    pub fn has_room(&self, label: Label) -> bool {
        !self.is_full[label as usize].load(Relaxed)
    }

    pub fn count(&self, label: Label) -> usize {
        let (_, sizes) = *lock(&self.contents);
        sizes[label as usize].0
    }

    /// Adds an input if its label has room, and returns the stored copy. `clock` is read under the
    /// lock, so that times never decrease along the corpus.
    pub fn keep(
        &self,
        input: &[u8],
        label: Label,
        clock: impl FnOnce() -> Duration,
    ) -> Option<Arc<[u8]>> {
        let kept: Arc<[u8]> = input.into();
        let (corpus, sizes) = &mut *lock(&self.contents);
        let (inputs, bytes) = &mut sizes[label as usize];
        if *inputs >= MAX_INPUTS || *bytes >= MAX_BYTES {
            self.is_full[label as usize].store(true, Relaxed);
            let (kind, mib) = (["crashing", "passing"][label as usize], MAX_BYTES >> 20);
            self.monitor.warn(&format!(
                "keeping no more {kind} inputs: the limit is {MAX_INPUTS} or {mib} MiB"
            ));
            return None;
        }
        (*inputs, *bytes) = (*inputs + 1, *bytes + input.len());
        corpus.add(kept.clone(), label, seconds(clock()));
        Some(kept)
    }

    /// Drops the inputs that were found at `time` or later.
    pub fn drop_since(&self, time: Duration) {
        let earlier = self.corpus().filter(|entry| entry.time < seconds(time));
        *lock(&self.contents) = with_sizes(earlier);
        (self.is_full.iter()).for_each(|is_full| is_full.store(false, Relaxed));
    }

    /// Returns the corpus so far. The copy shares the inputs' bytes.
    pub fn corpus(&self) -> Corpus {
        lock(&self.contents).0.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_one_label_leaves_room_for_the_other() {
        for (input, limit) in [(vec![0], MAX_INPUTS), (vec![0; MAX_BYTES / 8], 8)] {
            let builder = CorpusBuilder::new(b"seed", Monitor::default());
            let keep = |input, label| builder.keep(input, label, Duration::default);
            while keep(&input, Label::Pass).is_some() {}
            assert!(!builder.has_room(Label::Pass));
            assert!(keep(b"", Label::Crash).is_some());
            assert_eq!(builder.corpus().count(Label::Pass), limit);
        }
    }

    #[test]
    fn later_inputs_are_dropped_and_the_seed_stays() {
        let builder = CorpusBuilder::new(b"seed", Monitor::default());
        for second in [1, 2, 3] {
            builder.keep(b"", Label::Pass, || Duration::from_secs(second));
        }
        builder.drop_since(Duration::from_secs(2));
        assert_eq!(builder.count(Label::Pass), 1);
        builder.drop_since(Duration::ZERO);
        assert_eq!(builder.corpus(), Corpus::from_seed(b"seed"));
    }
}
