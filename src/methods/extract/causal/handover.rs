//! Hands what Contrast has learnt to one run of Causal, which then need not trace the seed or run
//! the corpus again.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Mutex;
use std::time::Duration;

use super::measuring::RunCounts;
use crate::base::sync::lock;
use crate::diagnosis::SeedAnalysis;
use crate::methods::corpus::{Corpus, Label};
use crate::trace::SliceError;

#[derive(Default)]
pub struct Handover {
    analysis: Mutex<Option<Result<SeedAnalysis, SliceError>>>,
    counts: Mutex<Option<(InputsDigest, RunCounts)>>,
}

/// The identity of a set of labelled inputs, whatever their order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct InputsDigest(u64);

impl InputsDigest {
    pub fn add(&mut self, input: &[u8], label: Label) {
        let mut hasher = DefaultHasher::new();
        (input, label).hash(&mut hasher);
        self.0 = self.0.wrapping_add(hasher.finish());
    }
}

impl Handover {
    /// Keeps the seed's analysis or its error, and what the runs of some inputs did on its lines.
    pub fn put(
        &self,
        analysis: Result<SeedAnalysis, SliceError>,
        counts: Option<(InputsDigest, RunCounts)>,
    ) {
        *lock(&self.analysis) = Some(analysis);
        *lock(&self.counts) = counts;
    }

    /// Returns how long the analysis that waits here took.
    pub fn tracing_time(&self) -> Duration {
        lock(&self.analysis)
            .iter()
            .flatten()
            .map(|analysis| analysis.took)
            .sum()
    }

    pub(super) fn take_analysis(&self) -> Option<Result<SeedAnalysis, SliceError>> {
        lock(&self.analysis).take()
    }

    /// Takes the counts, and returns them if they are of exactly the inputs of `corpus`.
    pub(super) fn take_counts(&self, corpus: &Corpus) -> Option<RunCounts> {
        let (counted, counts) = lock(&self.counts).take()?;
        let mut wanted = InputsDigest::default();
        corpus
            .entries()
            .iter()
            .for_each(|entry| wanted.add(&entry.bytes, entry.label));
        (counted == wanted).then_some(counts)
    }
}
