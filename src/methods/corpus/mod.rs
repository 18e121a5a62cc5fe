//! A corpus: the inputs, each labelled as crashing or passing, that an augmentation makes and an
//! extraction ranks lines from.

mod files;
pub mod nearest;
pub mod survey;
mod tally;

use std::sync::Arc;

pub use files::{Error, file_name};
pub use tally::Tally;

/// Returns whether at least 80% of an input is ASCII text. A fuzzer leaves stray bytes in text.
pub fn is_text(input: &[u8]) -> bool {
    let plain = |byte: &&u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    input.iter().filter(plain).count() * 5 >= input.len() * 4
}

/// Whether an input crashes with the seed's bug, or does not crash at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
pub enum Label {
    #[serde(rename = "crash")]
    Crash,
    #[serde(rename = "non_crash")]
    Pass,
}

/// One input of a corpus.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub bytes: Arc<[u8]>,
    pub label: Label,
    /// The seconds from the start of the augmentation until the input was found.
    pub time: f64,
}

/// The seed first, then the inputs in the order in which they were found.
#[derive(Clone, Debug, PartialEq)]
pub struct Corpus {
    entries: Vec<Entry>,
}

impl Corpus {
    pub fn from_seed(seed: &[u8]) -> Self {
        let (bytes, label, time) = (seed.into(), Label::Crash, 0.0);
        let entries = vec![Entry { bytes, label, time }];
        Self { entries }
    }

    /// Appends an input that was found `time` seconds into the augmentation.
    pub fn add(&mut self, bytes: Arc<[u8]>, label: Label, time: f64) {
        self.entries.push(Entry { bytes, label, time });
    }

    /// Returns the crashing input from which the corpus was made.
    pub fn seed(&self) -> &[u8] {
        &self.entries[0].bytes
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Returns the inputs with `label`, in order. The seed counts as a crash.
    pub fn inputs(&self, label: Label) -> impl Iterator<Item = &[u8]> {
        let labelled = (self.entries.iter()).filter(move |entry| entry.label == label);
        labelled.map(|entry| &*entry.bytes)
    }

    pub fn count(&self, label: Label) -> usize {
        self.inputs(label).count()
    }

    /// Returns a corpus of the seed and the other entries that `keep` accepts.
    pub fn filter(&self, keep: impl Fn(&Entry) -> bool) -> Self {
        let (seed, found) = self.entries.split_at(1);
        let kept = found.iter().filter(|entry| keep(entry));
        let entries = seed.iter().chain(kept).cloned().collect();
        Self { entries }
    }

    /// Returns a corpus of the seed and what was found within `seconds`.
    pub fn until(&self, seconds: f64) -> Self {
        self.filter(|entry| entry.time <= seconds)
    }
}
