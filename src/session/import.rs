//! The account of a corpus that was made by running the files of some folders.

use serde::Serialize;

use super::CrashSummary;
use crate::methods::augment::Stats;

/// Where the inputs came from, and what became of those that are not in the corpus.
#[derive(Clone, Serialize)]
pub struct CorpusImport {
    pub folders: Vec<String>,
    /// The number of input files that were found, including duplicates and those left out.
    pub files: usize,
    pub duplicates: usize,
    /// The number of other entries, such as hidden ones and a fuzzer's own records.
    pub ignored: usize,
    /// The input whose crash is explained.
    pub seed: String,
    /// The crashes that are not the seed's, the commonest first.
    pub other_crashes: Vec<OtherCrash>,
    pub left_out: Vec<LeftOutFiles>,
    #[serde(skip)]
    pub stats: Stats,
}

impl CorpusImport {
    /// Returns the seed's path as one word of a shell command, or `FILE` if it cannot be shown.
    pub fn quoted_seed(&self) -> String {
        let quoted = shlex::try_quote(&self.seed).ok();
        let quoted = quoted.filter(|path| !path.contains(char::REPLACEMENT_CHARACTER));
        quoted.map_or("FILE".to_owned(), Into::into)
    }
}

/// A crash that is not the one explained, with the number of its inputs and one of them.
#[derive(Clone, Serialize)]
pub struct OtherCrash {
    pub crash: CrashSummary,
    pub count: usize,
    pub example: String,
}

/// The files that got no label for one reason. `paths` lists only the first of many.
#[derive(Clone, Serialize)]
pub struct LeftOutFiles {
    pub reason: String,
    pub count: usize,
    pub paths: Vec<String>,
}
