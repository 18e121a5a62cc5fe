//! Labelled inputs and their files.

use std::path::Path;
use std::sync::Arc;

#[derive(Debug, thiserror::Error)]
pub enum Error {}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Label {
    Crash,
    Pass,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub bytes: Arc<[u8]>,
    pub label: Label,
    /// Seconds from the start of the augmentation.
    pub time: f64,
}

/// The seed first, then the inputs in the order in which they were found.
#[derive(Clone, Debug)]
pub struct Corpus {
    entries: Vec<Entry>,
}

impl Corpus {
    pub fn from_seed(seed: &[u8]) -> Self {
        todo!()
    }
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }
    pub fn count(&self, label: Label) -> usize {
        todo!()
    }
    /// The seed and what was found within `seconds`.
    pub fn until(&self, seconds: f64) -> Self {
        todo!()
    }
    /// Writes `inputs/`, then `result.json` atomically, with `extra` as further keys.
    pub fn save(
        &self,
        folder: &Path,
        max_timeout: u64,
        extra: &serde_json::Map<String, serde_json::Value>,
    ) -> Result<(), Error> {
        todo!()
    }
    /// Reads a folder that we or RCABench wrote; also gives `max_timeout` and the further keys.
    pub fn load(folder: &Path) -> Result<Stored, Error> {
        todo!()
    }
}

pub struct Stored {
    pub corpus: Corpus,
    pub max_timeout: f64,
    pub extra: serde_json::Map<String, serde_json::Value>,
}
