//! Contrast's choice of the inputs to keep, and of the parents from which to make the next ones.

use std::collections::HashSet;
use std::sync::Arc;

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::edit::MarkedInput;
use super::top_lines::Interest;
use crate::methods::augment::Rng;
use crate::methods::corpus::Label;

/// This many inputs of each label estimate a proportion of runs to within a few percent.
const MAX_KEPT: usize = 1000;
/// A label with over `MIN_QUOTA` inputs may have at most this many times as many as the other
/// label. Counterexamples are exempt.
const MAX_IMBALANCE: usize = 3;
const MIN_QUOTA: usize = 150;
/// A small program soon has no interesting runs. So that its statistics rest on more than a handful
/// of runs, uninteresting inputs fill each label up to this many.
const MAX_ORDINARY: usize = 50;
/// The limits on the bytes of the inputs of one label, and on those of the parents.
const MAX_KEPT_BYTES: usize = 32 << 20;
const MAX_PARENT_BYTES: usize = 16 << 20;

/// The inputs that have been kept, and those among them that serve as parents.
#[derive(Default)]
pub struct Selection {
    seed: Arc<MarkedInput>,
    /// The shortest crashing input, which is the seed until that has been minimised.
    pub smallest: Arc<MarkedInput>,
    crashes: Vec<Arc<MarkedInput>>,
    counterexamples: Vec<Arc<MarkedInput>>,
    parent_bytes: usize,
    pub kept: HashSet<Arc<[u8]>>,
    /// The number of inputs kept with each label, without the seed.
    counts: [usize; 2],
    kept_bytes: [usize; 2],
}

impl Selection {
    pub fn new(seed: &[u8]) -> Self {
        let marked = Arc::new(MarkedInput::new(seed, &[]));
        Self {
            seed: marked.clone(),
            smallest: marked,
            kept: HashSet::from([seed.into()]),
            ..Self::default()
        }
    }

    /// Returns whether another input with this label and interest is worth keeping.
    pub fn wants(&self, label: Label, interest: Interest) -> bool {
        let (own, other) = (self.counts[label as usize], self.counts[1 - label as usize]);
        match interest {
            _ if self.kept_bytes[label as usize] >= MAX_KEPT_BYTES => false,
            Interest::None => own < MAX_ORDINARY,
            Interest::Variation => own < (MAX_IMBALANCE * other).clamp(MIN_QUOTA, MAX_KEPT),
            Interest::Counterexample => own < MAX_KEPT,
        }
    }

    pub fn record_kept(&mut self, input: Arc<[u8]>, label: Label) {
        self.kept_bytes[label as usize] += input.len();
        self.kept.insert(input);
        self.counts[label as usize] += 1;
    }

    /// Makes an input a parent if it is a crash or a counterexample, while there is room.
    pub fn add_parent(&mut self, input: &MarkedInput, label: Label, interest: Interest) {
        if self.parent_bytes + input.bytes.len() > MAX_PARENT_BYTES {
            return;
        }
        self.parent_bytes += input.bytes.len();
        let parent = Arc::new(input.clone());
        if interest == Interest::Counterexample {
            self.counterexamples.push(parent.clone());
        }
        if label == Label::Crash {
            self.crashes.push(parent);
        }
    }

    /// Returns a parent, and the label to aim at, which is more often the one with fewer inputs.
    pub fn pick(&self, rng: &mut Rng) -> (Arc<MarkedInput>, Label) {
        let parent = match rng.random_range(0..10) {
            0 => Some(&self.seed),
            1..4 => Some(&self.smallest),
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
