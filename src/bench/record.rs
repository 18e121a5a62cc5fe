//! Reads and writes the folder of one ranking: RCABench's files, and our fuller record beside them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Error;
use super::scoring::{self, RecordedTruth, ScoringData};
use super::stored_ranking::StoredRanking;
use super::target::BuildIdentity;
use crate::base::disk::{self, ResultLayout};
use crate::base::stored;
use crate::methods::external::ReleaseStamp;
use crate::methods::rank::{Metrics, Ranking};
use crate::session::exploration::{CorpusOrigin, is_runners_output};
use crate::session::provenance::Provenance;

const RECORD: &str = "trial.json";
const RANKING: &str = "ranking.json";
/// The file that a failed trial leaves in the place of the record, the ranking and the ranks.
pub const FAILURE: &str = "failure.json";
/// RCABench's files for the seconds spent on preparing, extracting and scoring.
const TIMES: [&str; 3] = ["abs_time", "fe_time", "check_time"];

pub const LAYOUT: ResultLayout = ResultLayout::new(
    "fe_result.txt",
    &[RECORD, RANKING, TIMES[0], TIMES[1], TIMES[2]],
)
.also_replacing(|path| {
    path.ends_with(FAILURE) || path.ends_with(scoring::FILE) || is_runners_output(path)
});

/// The name recorded for the augmentation or the seed of a corpus that does not name its own.
pub const UNNAMED: &str = "stored";

/// The result of one extraction on one corpus at one time, as stored in `trial.json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TrialRecord {
    pub exp_name: String,
    pub target: String,
    pub seed: String,
    pub repeat: u32,
    /// The augmentation, which RCABench calls data augmentation (DA).
    pub da: String,
    /// The extraction, which RCABench calls feature extraction (FE).
    pub fe: String,
    /// The release of the augmentation, if that is an external method.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub da_release: Option<ReleaseStamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fe_release: Option<ReleaseStamp>,
    pub time: u64,
    /// One of `success`, `error` and `timeout`.
    pub result: Option<String>,
    /// The reason why there is no ranking.
    pub error: Option<String>,
    /// The build that was run, or that failed. Older releases did not record it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build: Option<BuildIdentity>,
    /// The lines that `metrics` and the baselines were scored against. Older releases lack them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted: Option<RecordedTruth>,
    pub metrics: Metrics,
    /// The results of the methods that need only the seed. They run with every trial, so that no
    /// report lacks them.
    pub baselines: BTreeMap<String, BaselineResult>,
    pub rng_seed: Option<u64>,
    /// The numbers of crashing and passing inputs that the extraction was given.
    pub crashing: Option<usize>,
    pub passing: Option<usize>,
    /// The augmentation time that the whole corpus represents.
    pub corpus_seconds: Option<f64>,
    /// The augmentation's time, up to `time`.
    pub augment_seconds: Option<f64>,
    pub extract_seconds: Option<f64>,
    pub augmentation: Option<CorpusOrigin>,
    pub provenance: Option<Provenance>,
    /// The folder that the record was read from.
    #[serde(skip)]
    pub folder: Option<PathBuf>,
    /// The digest of its target's source, where that could be found out.
    #[serde(skip)]
    pub source: Option<String>,
    /// The mark that distinguishes its build from others of the target in the same report.
    #[serde(skip)]
    pub build_mark: Option<String>,
}

/// The result of one baseline method in a trial.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BaselineResult {
    pub metrics: Metrics,
    pub seconds: Option<f64>,
    pub error: Option<String>,
}

impl TrialRecord {
    /// Returns whether the folder holds a result or a failure.
    pub fn exists(folder: &Path) -> bool {
        LAYOUT.at(folder).is_complete() || folder.join(FAILURE).exists()
    }

    /// Reads a result or a failure of ours, if the folder holds one.
    pub fn read(folder: &Path) -> Result<Option<Self>, Error> {
        let place = LAYOUT.at(folder);
        let record = place.read(|| {
            let path = folder.join(if place.is_complete() { RECORD } else { FAILURE });
            path.exists().then(|| stored::read(&path)).transpose()
        })?;
        Ok(record.map(|record| Self {
            folder: Some(folder.to_owned()),
            ..record
        }))
    }

    /// Returns the text of RCABench's `fe_result.txt`.
    fn ranks(&self) -> String {
        let shown = |rank: Option<usize>| rank.map_or_else(String::new, |rank| rank.to_string());
        let (unique, repeated) = (shown(self.metrics.loc_uniq), shown(self.metrics.loc_dup));
        format!("loc_uniq: {unique}\nloc_dup: {repeated}\n")
    }

    /// Writes all the files of a result into the staging folder `folder`. `times` are as in
    /// `TIMES`.
    pub fn write(
        &self,
        folder: &Path,
        ranking: &Ranking,
        scoring: &ScoringData,
        times: [Duration; 3],
    ) -> Result<(), Error> {
        let write = |name: &str, text: String| disk::write(&folder.join(name), text);
        for (name, time) in TIMES.iter().zip(times) {
            write(name, format!("{}\n", time.as_secs()))?;
        }
        let packed = StoredRanking::pack(ranking);
        write(RANKING, stored::to_compact_json(&packed))?;
        write(scoring::FILE, scoring.to_json(Some(ranking)))?;
        write(RECORD, stored::to_json(self))?;
        Ok(write(LAYOUT.marker, self.ranks())?)
    }

    /// Records `error` in the folder `path`. Nothing is recorded for a fault of the disk, so that
    /// the next run tries again, nor beside a result that was to be overwritten.
    pub fn save_failure(
        mut self,
        path: &Path,
        scoring: &ScoringData,
        error: &Error,
    ) -> Result<(), Error> {
        if error.is_disk_fault() || LAYOUT.at(path).is_complete() {
            return Ok(());
        }
        if self.accepted.is_some() {
            disk::write_atomically(&path.join(scoring::FILE), scoring.to_json(None))?;
        }
        self.error = Some(error.to_string());
        self.result = Some(match error {
            Error::Session(crate::session::Error::Method(failure)) => {
                failure.cause.result_name().to_owned()
            }
            _ => "error".to_owned(),
        });
        self.save_as(&path.join(FAILURE))
    }

    /// Saves the ranks of a result that was scored again, in the folder that it was read from.
    pub fn save_ranks(&self) -> Result<(), Error> {
        let Some(folder) = &self.folder else {
            return Ok(());
        };
        if self.error.is_some() {
            return self.save_as(&folder.join(FAILURE));
        }
        // The record goes last. If we are killed before that, the result is scored again.
        disk::write_atomically(&folder.join(LAYOUT.marker), self.ranks())?;
        self.save_as(&folder.join(RECORD))
    }

    fn save_as(&self, path: &Path) -> Result<(), Error> {
        Ok(disk::write_atomically(path, stored::to_json(self))?)
    }
}

/// Reads the two ranks of an `fe_result.txt`.
pub fn read_ranks(folder: &Path) -> Result<Metrics, Error> {
    let path = folder.join(LAYOUT.marker);
    let text = stored::read_text(&path)?;
    let rank = |key: &str| {
        let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
        let found = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(key));
        match found.map(|(_, value)| value.trim()) {
            None => Err(format!("it has no line `{key}: N`")),
            Some("") => Ok(None),
            Some(value) => match value.parse() {
                Ok(rank) if rank > 0 => Ok(Some(rank)),
                _ => Err(format!("{key} is `{value}`, which is not a rank")),
            },
        }
        .map_err(stored::damaged(&path))
    };
    Ok(Metrics {
        loc_uniq: rank("loc_uniq")?,
        loc_dup: rank("loc_dup")?,
        ..Metrics::default()
    })
}

/// Reads the ranking that [`TrialRecord::write`] wrote.
pub fn read_ranking(folder: &Path) -> Result<Ranking, Error> {
    let path = folder.join(RANKING);
    stored::read::<StoredRanking>(&path)?.unpack(&path)
}
