//! Which inputs are worth keeping, and which of them to make the next ones from.

use std::collections::HashSet;
use std::sync::Arc;

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::edit::Marked;
use super::standing::News;
use crate::methods::augment::Rng;
use crate::methods::corpus::Label;

/// Of each label. More would move a share of runs by no more than a few percent.
const MOST_KEPT: usize = 1000;
/// Past a first few, neither label may have more than so many times the other's inputs, unless
/// they are counterexamples.
const MOST_LOPSIDED: usize = 3;
const FIRST_FEW: usize = 150;
/// A small program soon has no news. So that its shares rest on more than a handful of runs, some
/// ordinary inputs fill each label up.
const MOST_ORDINARY: usize = 50;
const MOST_PARENT_BYTES: usize = 32 << 20;

pub struct Pool {
    seed: Arc<Marked>,
    pub smallest: Arc<Marked>,
    crashes: Vec<Arc<Marked>>,
    /// Of both labels.
    counterexamples: Vec<Arc<Marked>>,
    parent_bytes: usize,
    /// All that has been kept, and how much of each label.
    kept: HashSet<Arc<[u8]>>,
    counts: [usize; 2],
}

impl Pool {
    pub fn new(seed: &[u8]) -> Self {
        let marked = Arc::new(Marked::new(seed, &[]));
        Self {
            seed: marked.clone(),
            smallest: marked,
            crashes: Vec::new(),
            counterexamples: Vec::new(),
            parent_bytes: 0,
            kept: HashSet::from([seed.into()]),
            counts: [0; 2],
        }
    }

    pub fn wants(&self, label: Label, news: News) -> bool {
        let (own, other) = (self.counts[label as usize], self.counts[1 - label as usize]);
        let balanced = own < FIRST_FEW.max(MOST_LOPSIDED * other);
        match news {
            News::Nothing => own < MOST_ORDINARY,
            News::Variation => own < MOST_KEPT && balanced,
            News::Counterexample => own < MOST_KEPT,
        }
    }

    pub fn has(&self, input: &[u8]) -> bool {
        self.kept.contains(input)
    }

    pub fn note_kept(&mut self, input: Arc<[u8]>, label: Label) {
        self.kept.insert(input);
        self.counts[label as usize] += 1;
    }

    /// Makes a crash or a counterexample a parent, while there is room.
    pub fn adopt(&mut self, input: &Marked, label: Label, news: News) {
        if self.parent_bytes >= MOST_PARENT_BYTES {
            return;
        }
        self.parent_bytes += input.bytes.len();
        let parent = Arc::new(input.clone());
        if news == News::Counterexample {
            self.counterexamples.push(parent.clone());
        }
        if label == Label::Crash {
            self.crashes.push(parent);
        }
    }

    /// A parent, and the label to aim at: more often the one that is short of inputs.
    pub fn pick(&self, rng: &mut Rng) -> (Arc<Marked>, Label) {
        let parent = match rng.random_range(0..10) {
            0 => Some(&self.seed),
            1..4 => None,
            4..7 => self.crashes.choose(rng),
            _ => self.counterexamples.choose(rng),
        };
        let [crashes, passes] = self.counts.map(|count| count as f64 + 1.0);
        let aim = match rng.random_bool((passes / (crashes + passes)).clamp(0.2, 0.8)) {
            true => Label::Crash,
            false => Label::Pass,
        };
        (parent.unwrap_or(&self.smallest).clone(), aim)
    }
}
