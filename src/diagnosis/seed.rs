//! Traces the seed once, and keeps what the methods need of that trace, which is too large to hold.

use std::time::{Duration, Instant};

use super::statement::{Diagnosis, Share, diagnose};
use crate::engine::exec::Subject;
use crate::program::Address;
use crate::trace::{Slice, SliceError, Trace};

/// The slice and the diagnosis of the seed's crash.
pub struct SeedAnalysis {
    pub slice: Slice,
    pub diagnosis: Option<Diagnosis>,
    /// The instructions that have a share in the diagnosis.
    pub involved: Vec<(Address, Share)>,
    pub took: Duration,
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
