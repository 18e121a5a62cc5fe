//! Data augmentation: making inputs like the seed, some that crash and some that pass.

use std::time::Duration;

use crate::corpus::Corpus;
use crate::exec::{Error, Subject};

/// Exploration ends at the first limit reached, or at Ctrl-C.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub time: Option<Duration>,
    pub executions: Option<u64>,
    pub rng_seed: u64,
}

/// Counts of runs, whether or not their inputs were kept.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Stats {
    pub executions: u64,
    pub other_crashes: u64,
    pub timeouts: u64,
    pub out_of_memory: u64,
    pub seconds: f64,
}

pub struct Augmentation {
    pub name: &'static str,
    pub summary: &'static str,
}

pub const METHODS: &[Augmentation] = &[];

impl Augmentation {
    /// Explores, showing progress. After Ctrl-C it returns what it has found.
    pub fn run(&self, subject: &Subject, budget: Budget) -> Result<(Corpus, Stats), Error> {
        todo!()
    }
}

/// The method of that name, whatever its case.
pub fn find(name: &str) -> Option<&'static Augmentation> {
    METHODS.iter().find(|it| it.name.eq_ignore_ascii_case(name))
}
