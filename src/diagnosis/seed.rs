//! Traces the seed once, and keeps what the methods need of that trace, which is too large to hold.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::statement::{Diagnosis, Share, diagnose};
use crate::base::sync::lock;
use crate::engine::exec::Subject;
use crate::program::Address;
use crate::trace::{Slice, SliceError, Trace};

/// The slice and the diagnosis of the seed's crash.
pub struct SeedAnalysis {
    pub slice: Slice,
    pub diagnosis: Option<Diagnosis>,
    /// The instructions that have a share in the diagnosis.
    pub involved: Vec<(Address, Share)>,
    took: Duration,
}

impl SeedAnalysis {
    pub fn new(subject: &Subject, deadline: Option<Instant>) -> Result<Self, SliceError> {
        let start = Instant::now();
        let trace = Trace::of_seed(subject, deadline)?;
        let findings = diagnose(&trace, &subject.seed_profile().remarks);
        let slice = Slice::new(
            &trace,
            findings.as_ref().map_or(&[], |findings| &findings.culprits),
        );
        let (diagnosis, involved) = findings
            .map(|findings| (findings.diagnosis, findings.involved))
            .unzip();
        Ok(Self {
            slice,
            involved: involved.unwrap_or_default(),
            diagnosis,
            took: start.elapsed(),
        })
    }
}

/// Hands the seed's analysis, or its error, from the augmentation step to one extraction step,
/// which then need not spend seconds on tracing the seed again.
#[derive(Default)]
pub struct SeedCache(Mutex<Option<Result<SeedAnalysis, SliceError>>>);

impl SeedCache {
    pub fn put(&self, analysis: Result<SeedAnalysis, SliceError>) {
        *lock(&self.0) = Some(analysis);
    }

    /// Returns how long the analysis that waits here took.
    pub fn time_taken(&self) -> Duration {
        let waiting = lock(&self.0);
        waiting.iter().flatten().map(|analysis| analysis.took).sum()
    }

    pub fn take(&self) -> Option<Result<SeedAnalysis, SliceError>> {
        lock(&self.0).take()
    }
}
