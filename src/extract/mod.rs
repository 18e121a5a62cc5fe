//! Feature extraction: comparing crashing and passing runs to rank source lines.

use std::time::Instant;

use crate::corpus::Corpus;
use crate::exec::{Error, Subject};
use crate::rank::Ranking;

pub struct Extraction {
    pub name: &'static str,
    pub summary: &'static str,
    /// `false` for the baselines, which look at the seed alone.
    pub needs_corpus: bool,
}

pub const METHODS: &[Extraction] = &[];

impl Extraction {
    /// Ranks, showing progress. At `deadline` it ranks from the inputs that it has run so far.
    pub fn run(
        &self,
        subject: &Subject,
        corpus: &Corpus,
        deadline: Option<Instant>,
    ) -> Result<Ranking, Error> {
        todo!()
    }
}

/// The method of that name, whatever its case.
pub fn find(name: &str) -> Option<&'static Extraction> {
    METHODS.iter().find(|it| it.name.eq_ignore_ascii_case(name))
}
