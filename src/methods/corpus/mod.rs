//! Labelled inputs and their files.

mod files;
pub mod survey;

use std::sync::Arc;

pub use files::Error;

/// A fuzzer leaves stray bytes in text, so a few do not count against it.
pub fn is_text(input: &[u8]) -> bool {
    let plain = |byte: &&u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    input.iter().filter(plain).count() * 5 >= input.len() * 4
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Label {
    Crash,
    Pass,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub bytes: Arc<[u8]>,
    pub label: Label,
    /// Seconds from the start of the augmentation.
    pub time: f64,
}

/// The seed first, then the inputs in the order in which they were found.
#[derive(Clone, Debug, PartialEq)]
pub struct Corpus {
    entries: Vec<Entry>,
}

impl Corpus {
    pub fn from_seed(seed: &[u8]) -> Self {
        let seed = Entry {
            bytes: seed.into(),
            label: Label::Crash,
            time: 0.0,
        };
        Self {
            entries: vec![seed],
        }
    }

    pub fn push(&mut self, entry: Entry) {
        self.entries.push(entry);
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// How many inputs have `label`. The seed counts as a crash.
    pub fn count(&self, label: Label) -> usize {
        let labelled = self.entries.iter().filter(|entry| entry.label == label);
        labelled.count()
    }

    /// The seed and what was found within `seconds`.
    pub fn until(&self, seconds: f64) -> Self {
        let (seed, found) = self.entries.split_at(1);
        let in_time = found.iter().filter(|entry| entry.time <= seconds);
        Self {
            entries: seed.iter().chain(in_time).cloned().collect(),
        }
    }
}
