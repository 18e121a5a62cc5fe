//! A corpus together with the record of how it was made, and the files of a stored run.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Error;
use super::import::CorpusImport;
use super::provenance::Provenance;
use crate::base::disk::{self, ResultLayout};
use crate::base::stored;
use crate::methods::augment::Stats;
use crate::methods::corpus::{Corpus, Entry};
use crate::methods::external::{self, ReleaseStamp};

pub const INPUTS_FOLDER: &str = "inputs";
/// The folder that holds the smallest crashing input, as a file that the program can be given.
pub const MINIMISED_FOLDER: &str = "minimised";
pub const JSON_REPORT: &str = "report.json";
pub const HTML_REPORT: &str = "report.html";
pub const TEXT_REPORT: &str = "report.txt";
/// The file that holds a [`RunRecord`](super::run_record::RunRecord).
pub const RUN_RECORD: &str = "analysis.json";
/// The file that records what the passing inputs did, for checking a repair.
pub const BEHAVIOUR: &str = "behaviour.json";
/// The file in which the original RCABench records the seconds that exploring took.
const TIME_TAKEN_FILE: &str = "da_time_external.txt";
/// The key of `result.json` that holds [`Exploration::origin`].
const ORIGIN_KEY: &str = "augmentation";
/// The key of `result.json` that holds the provenance of a corpus with no origin.
const PROVENANCE_KEY: &str = "provenance";

/// The files of a stored run. The reports are among them because a new corpus makes them stale.
pub const LAYOUT: ResultLayout = ResultLayout::new(
    "result.json",
    &[
        INPUTS_FOLDER,
        MINIMISED_FOLDER,
        TIME_TAKEN_FILE,
        JSON_REPORT,
        HTML_REPORT,
        TEXT_REPORT,
        RUN_RECORD,
        BEHAVIOUR,
    ],
)
.also_replacing(is_runners_output);

/// Returns whether `path` holds an external method's files, and is not just a folder of that name.
pub fn is_runners_output(path: &Path) -> bool {
    path.ends_with(external::OUTPUT_FOLDER) && path.join(external::LOG_FILE).exists()
}

/// Returns `folder` or, if it holds no stored run, that of a killed analysis's last checkpoint.
pub fn readable_run(folder: &Path) -> PathBuf {
    let place = LAYOUT.at(folder);
    let unfinished = place.unfinished().filter(|_| !place.is_complete());
    unfinished.unwrap_or_else(|| folder.to_owned())
}

/// Returns whether `folder` holds a stored run or a checkpoint. The marker alone does not show
/// that, since a folder of JSON inputs may have a file of its name.
pub fn is_stored_run(folder: &Path) -> bool {
    let run = readable_run(folder);
    let has = |name: &str| run.join(name).exists();
    let has_index = || has(INPUTS_FOLDER) && CorpusHeader::read(&run).is_ok();
    (LAYOUT.at(&run)).read(|| has(LAYOUT.marker) && has(TIME_TAKEN_FILE)) || has_index()
}

/// The inputs that a ranking is made from.
pub struct Exploration {
    pub corpus: Corpus,
    /// The time budget of exploring, or the time used if there was none or it was interrupted. The
    /// original RCABench calls it `max_timeout`.
    pub seconds: f64,
    /// The augmentation that made the corpus. A checkpoint and another tool's corpus have none.
    pub origin: Option<CorpusOrigin>,
    /// The account of the folders whose files this session labelled, if it did.
    pub import: Option<CorpusImport>,
    /// Whether this session explored for the corpus, and did not load it.
    pub(super) is_fresh: bool,
    /// The provenance, if there is no `origin` to hold it.
    pub(super) bare_provenance: Option<Provenance>,
}

/// The record of the augmentation that made a corpus.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CorpusOrigin {
    pub method: String,
    /// The method's release, if it is external.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<ReleaseStamp>,
    pub target: Option<String>,
    /// The name of the target's crashing input.
    pub seed: Option<String>,
    pub rng_seed: u64,
    pub max_executions: Option<u64>,
    /// The seconds that `explain` or a trial was given. Older releases did not record them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_limit: Option<u64>,
    pub interrupted: bool,
    /// The number of crashing inputs that were kept, the seed among them.
    pub crashing: usize,
    pub passing: usize,
    pub stats: Stats,
    pub provenance: Option<Provenance>,
}

/// What `result.json` says of a corpus, without its inputs.
#[derive(Deserialize)]
pub struct CorpusHeader {
    /// A number of seconds, which the original RCABench writes as a string.
    max_timeout: serde_json::Value,
    #[serde(rename = "augmentation")]
    pub origin: Option<CorpusOrigin>,
    provenance: Option<Provenance>,
}

impl CorpusHeader {
    pub fn read(folder: &Path) -> Result<Self, stored::Error> {
        (LAYOUT.at(folder)).read(|| stored::read(&folder.join(LAYOUT.marker)))
    }

    pub fn into_provenance(self) -> Option<Provenance> {
        (self.origin.and_then(|origin| origin.provenance)).or(self.provenance)
    }

    /// Returns whether the augmentation ran to its end.
    pub fn is_whole(&self) -> bool {
        (self.origin.as_ref()).is_none_or(|origin| !origin.interrupted)
    }

    /// Returns the value of [`Exploration::seconds`], rounded up.
    pub fn seconds(&self) -> Option<f64> {
        let text = self.max_timeout.as_str();
        text.map_or(self.max_timeout.as_f64(), |text| text.trim().parse().ok())
    }
}

impl Exploration {
    /// Wraps a corpus that has no origin, such as a seed alone.
    pub fn new(corpus: Corpus, provenance: Option<Provenance>) -> Self {
        Self {
            corpus,
            seconds: 0.0,
            origin: None,
            import: None,
            is_fresh: false,
            bare_provenance: provenance,
        }
    }

    /// Wraps a corpus that was made by running the files of some folders.
    pub fn imported(corpus: Corpus, import: CorpusImport) -> Self {
        Self {
            import: Some(import),
            ..Self::new(corpus, None)
        }
    }

    /// Loads the stored run in `folder` or, if it holds none, a killed analysis's last checkpoint.
    pub fn load_or_recover(folder: &Path) -> Result<Self, Error> {
        Self::load(&readable_run(folder))
    }

    pub fn load(folder: &Path) -> Result<Self, Error> {
        let mut loaded = LAYOUT.at(folder).read(|| Corpus::load(folder))?;
        let origin = loaded.extra.remove(ORIGIN_KEY).map(serde_json::from_value);
        let provenance = (loaded.extra.remove(PROVENANCE_KEY)).map(serde_json::from_value);
        let marker = folder.join(LAYOUT.marker);
        let provenance = provenance.transpose().map_err(stored::damaged(&marker))?;
        Ok(Self {
            seconds: loaded.max_timeout,
            origin: origin.transpose().map_err(stored::damaged(&marker))?,
            ..Self::new(loaded.corpus, provenance)
        })
    }

    /// Writes the corpus to a staging folder, which already holds the inputs in `saved`.
    pub fn write(&self, folder: &Path, saved: &[Entry]) -> Result<(), Error> {
        let mut extra = serde_json::Map::new();
        if let Some(origin) = &self.origin {
            extra.insert(ORIGIN_KEY.to_owned(), json!(origin));
        }
        if let Some(provenance) = &self.bare_provenance {
            extra.insert(PROVENANCE_KEY.to_owned(), json!(provenance));
        }
        (self.corpus).save(folder, saved, self.seconds.ceil() as u64, &extra)?;
        let taken = format!("{}\n", self.seconds_taken() as u64);
        Ok(disk::write(&folder.join(TIME_TAKEN_FILE), taken)?)
    }

    pub fn provenance(&self) -> Option<&Provenance> {
        let of_origin = (self.origin.as_ref()).and_then(|origin| origin.provenance.as_ref());
        of_origin.or(self.bare_provenance.as_ref())
    }

    pub(super) fn set_provenance(&mut self, provenance: Provenance) {
        match &mut self.origin {
            Some(origin) => origin.provenance = Some(provenance),
            None => self.bare_provenance = Some(provenance),
        }
    }

    /// Returns the crashing input from which the corpus was made.
    pub fn seed(&self) -> &[u8] {
        &self.corpus.entries()[0].bytes
    }

    /// Returns how long exploring took. That is less than `seconds` if the method ran out of
    /// things to try.
    pub fn seconds_taken(&self) -> f64 {
        (self.origin.as_ref()).map_or(self.seconds, |origin| origin.stats.seconds)
    }
}
