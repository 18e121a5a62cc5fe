//! Reads and writes the folder of one ranking. It holds the original RCABench's files, for
//! compatibility, and our fuller record beside them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Error;
use super::metric::Metric;
use super::plan::case_name;
use super::results::ExplainedRun;
use super::scoring::{self, RecordedTruth, ScoringData};
use super::target::{BuildIdentity, Target};
use crate::base::disk::{self, ResultLayout};
use crate::base::stored;
use crate::methods::external::ReleaseStamp;
use crate::methods::rank::{Metrics, Ranking, StoredRanking};
use crate::session::exploration::{CorpusOrigin, is_runners_output};
use crate::session::provenance::Provenance;

const RECORD_FILE: &str = "trial.json";
const RANKING_FILE: &str = "ranking.json";
/// The file that a failed trial leaves in the place of the record, the ranking and the ranks.
pub const FAILURE_FILE: &str = "failure.json";
/// The original RCABench's files for the seconds spent on preparing, extracting and scoring.
const TIME_FILES: [&str; 3] = ["abs_time", "fe_time", "check_time"];

pub const LAYOUT: ResultLayout = ResultLayout::new(
    "fe_result.txt",
    &[
        RECORD_FILE,
        RANKING_FILE,
        TIME_FILES[0],
        TIME_FILES[1],
        TIME_FILES[2],
    ],
)
.also_replacing(|path| {
    path.ends_with(FAILURE_FILE) || path.ends_with(scoring::FILE) || is_runners_output(path)
});

/// The placeholder for an augmentation or a seed whose name a stored corpus does not reveal.
pub const UNKNOWN_NAME: &str = "stored";

/// The result of one extraction on one corpus at one cutoff time, as stored in `trial.json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TrialRecord {
    pub exp_name: String,
    pub target: String,
    /// The name of the target's program. Older versions did not record it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    pub seed: String,
    pub repeat: u32,
    /// The name of the augmentation (DA, for data augmentation).
    pub da: String,
    /// The name of the extraction (FE, for feature extraction).
    pub fe: String,
    /// The release of the augmentation, if that is an external method.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub da_release: Option<ReleaseStamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fe_release: Option<ReleaseStamp>,
    /// The cutoff in seconds. The extraction gets only the inputs that were found by then.
    pub time: u64,
    /// One of `success`, `error` and `timeout`.
    pub result: Option<String>,
    pub error: Option<String>,
    /// The build that was run, or that failed. Older versions did not record it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build: Option<BuildIdentity>,
    /// The lines that `metrics` and the baselines were scored against. Older versions lack them.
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
    /// The augmentation time of the whole corpus, before the cutoff is applied.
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
    /// A hash that tells its build from the target's other builds in the same report.
    #[serde(skip)]
    pub build_mark: Option<String>,
    /// The `metrics` that the stored files do not give for the present accepted lines.
    #[serde(skip)]
    pub unknown: Vec<Metric>,
    /// The run of `explain` that the record stands for. It then has no `folder`.
    #[serde(skip)]
    pub run: Option<Arc<ExplainedRun>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BaselineResult {
    pub metrics: Metrics,
    #[serde(skip)]
    pub unknown: Vec<Metric>,
    pub seconds: Option<f64>,
    pub error: Option<String>,
}

impl BaselineResult {
    /// Returns the result of a baseline that has not been scored.
    pub fn unknown() -> Self {
        Self {
            unknown: Metric::all().to_vec(),
            ..Self::default()
        }
    }
}

impl TrialRecord {
    /// Returns the target's id, with the mark of its build if it has one.
    pub fn marked_target(&self) -> String {
        match &self.build_mark {
            Some(mark) => format!("{}#{mark}", self.target),
            None => self.target.clone(),
        }
    }

    /// Returns the name that tables give to its target and seed.
    pub fn case(&self) -> String {
        case_name(&self.marked_target(), &self.seed)
    }

    /// Returns the folder of the trial or of the run.
    pub fn stored_in(&self) -> Option<&Path> {
        (self.folder.as_deref()).or(self.run.as_ref().map(|run| &*run.folder))
    }

    /// Returns whether it is a result of the original RCABench, which stores no ranking.
    pub fn has_ranks_only(&self) -> bool {
        self.stored_in().is_none()
    }

    /// Returns [`ExplainedRun::own_digest`], if it is a run on a crash of the user's own.
    pub fn own_digest(&self) -> Option<&String> {
        self.run.as_ref()?.own_digest.as_ref()
    }

    /// Returns `false` for a run of `explain` that has had no accepted lines.
    pub fn is_scored(&self) -> bool {
        self.accepted.is_some() || self.unknown.len() < Metric::all().len()
    }

    /// Returns whether the folder holds a result or a failure.
    pub fn exists(folder: &Path) -> bool {
        LAYOUT.at(folder).is_complete() || folder.join(FAILURE_FILE).exists()
    }

    /// Reads the folder's result or failure. The original RCABench's results have no record.
    pub fn read(folder: &Path) -> Result<Option<Self>, Error> {
        let place = LAYOUT.at(folder);
        let record = place.read(|| {
            let path = folder.join(if place.is_complete() {
                RECORD_FILE
            } else {
                FAILURE_FILE
            });
            path.exists().then(|| stored::read(&path)).transpose()
        })?;
        Ok(record.map(|record| Self {
            folder: Some(folder.to_owned()),
            ..record
        }))
    }

    /// Returns the text of `fe_result.txt`, in the original RCABench's format. A miss is empty.
    fn ranks(&self) -> String {
        let shown = |rank: Option<usize>| rank.map_or_else(String::new, |rank| rank.to_string());
        let (unique, repeated) = (shown(self.metrics.loc_uniq), shown(self.metrics.loc_dup));
        format!("loc_uniq: {unique}\nloc_dup: {repeated}\n")
    }

    /// Writes a result into the staging folder `folder`. `times` are in the order of `TIME_FILES`.
    pub fn write(
        &self,
        folder: &Path,
        ranking: &Ranking,
        scoring: &ScoringData,
        times: [Duration; 3],
    ) -> Result<(), Error> {
        let write = |name: &str, text: String| disk::write(&folder.join(name), text);
        for (name, time) in TIME_FILES.iter().zip(times) {
            write(name, format!("{}\n", time.as_secs()))?;
        }
        let packed = StoredRanking::pack(ranking);
        write(RANKING_FILE, stored::to_compact_json(&packed))?;
        write(scoring::FILE, scoring.to_json(Some(ranking)))?;
        write(RECORD_FILE, stored::to_json(self))?;
        Ok(write(LAYOUT.marker, self.ranks())?)
    }

    /// Records `error` in the folder `path`. A disk fault is not recorded, so that resuming retries
    /// the trial. Nor is a failure to overwrite a complete result, which is kept.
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
        self.save_as(&path.join(FAILURE_FILE))
    }

    /// Saves the ranks of a result that was scored again, in the folder that it was read from.
    pub fn save_ranks(&self) -> Result<(), Error> {
        let Some(folder) = &self.folder else {
            return Ok(());
        };
        if self.error.is_some() {
            return self.save_as(&folder.join(FAILURE_FILE));
        }
        // The record goes last. If we are killed before that, the result is scored again.
        disk::write_atomically(&folder.join(LAYOUT.marker), self.ranks())?;
        self.save_as(&folder.join(RECORD_FILE))
    }

    fn save_as(&self, path: &Path) -> Result<(), Error> {
        Ok(disk::write_atomically(path, stored::to_json(self))?)
    }
}

/// Returns the project that a target belongs to, unless it names no program.
pub fn project_of(target: &Target) -> Option<String> {
    Some(target.bug.program.trim().to_owned()).filter(|name| !name.is_empty())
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

pub fn read_ranking(folder: &Path) -> Result<Ranking, Error> {
    let path = folder.join(RANKING_FILE);
    Ok(stored::read::<StoredRanking>(&path)?.unpack(&path)?)
}
