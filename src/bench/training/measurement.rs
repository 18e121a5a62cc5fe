//! What is kept of each bug in a work folder, which has a subfolder for each.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::selection::BugIdentity;
use crate::base::digest::sha256;
use crate::base::disk::{self, IoContext};
use crate::base::stored;
use crate::bench::Error;
pub use crate::bench::results::STACK;
use crate::bench::target::Target;
use crate::diagnosis::Diagnosis;
use crate::methods::extract;
use crate::methods::extract::causal::Features;
use crate::methods::rank::{Metrics, Ranking};
use crate::program::SourceLine;
use crate::session::provenance::RCABENCH_HASH;

/// The file whose presence means that the bug is finished.
pub const MEASUREMENT: &str = "measurement.json";
/// The measurement so far, which saves the finished methods' ranks if a later one kills the process.
pub const PROGRESS: &str = "progress.json";
pub const FEATURES: &str = "features.json";
/// The stored run with the inputs.
pub const RUN: &str = "run";

pub const CAUSAL: &str = extract::DEFAULT.name;
/// The extractions that are always measured, because they cost little.
pub const USUAL_METHODS: [&str; 5] = [CAUSAL, STACK, "CrashLine", "Recency", "Ochiai"];

/// The number of each ranking's lines that are kept for reading.
const KEPT_LINES: usize = 50;

/// Everything besides the binary and the target that decides a measurement.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MeasureSettings {
    pub augmentation: String,
    pub extractions: Vec<String>,
    pub executions: Option<u64>,
    /// The limit on the default analysis of a bug, and again on each further extraction.
    pub seconds: f64,
    pub rng_seed: u64,
    pub cores: usize,
    pub repeatable: bool,
    /// The work folder whose inputs are ranked, in the place of exploring.
    pub inputs_from: Option<PathBuf>,
}

impl MeasureSettings {
    /// Returns the flags that give these settings.
    pub fn describe(&self) -> String {
        let mut flags = vec![match (&self.inputs_from, self.executions) {
            (Some(folder), _) => format!("--inputs-from {}", folder.display()),
            (None, Some(executions)) => format!("--execs {executions}"),
            (None, None) => "--until-stable".to_owned(),
        }];
        flags.push(format!(
            "--time {} --rng-seed {} --cores {} --da {}",
            self.seconds, self.rng_seed, self.cores, self.augmentation
        ));
        let further = self.extractions.iter().skip(USUAL_METHODS.len());
        flags.extend(further.map(|name| format!("--fe {name}")));
        flags.extend(self.repeatable.then(|| "--repeatable".to_owned()));
        flags.join(" ")
    }
}

/// The result of measuring one bug.
#[derive(Serialize, Deserialize)]
pub struct Measurement {
    pub bug: BugIdentity,
    pub settings: MeasureSettings,
    pub accepted_lines: Vec<String>,
    /// A digest of the target's build and seed.
    pub target_digest: String,
    /// The hash of the rcabench that measured.
    pub rcabench: Option<String>,
    /// The kind of the crash, or `None` if it could not be confirmed.
    pub kind: Option<String>,
    /// Causal's diagnosis, and its estimate of the chance that its first line is right.
    pub diagnosis: Option<Diagnosis>,
    pub confidence: Option<f64>,
    /// The results by the extraction's name. An extraction that failed or never ran has none.
    pub methods: BTreeMap<String, MethodResult>,
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    pub usage: BugUsage,
}

#[derive(Serialize, Deserialize)]
pub struct MethodResult {
    pub metrics: Metrics,
    /// The time of the ranking. Causal's includes confirming the crash and exploring.
    pub seconds: f64,
    pub top: Vec<SourceLine>,
}

/// What the measurement of a bug took, without its build.
#[derive(Default, Serialize, Deserialize)]
pub struct BugUsage {
    pub executions: u64,
    pub crashing: usize,
    pub passing: usize,
    pub seconds: f64,
    /// The processor time of rcabench, and of the program's processes that it has waited for.
    pub cpu_seconds: f64,
    /// The peak memory of rcabench's own process.
    pub peak_mb: u64,
}

impl MethodResult {
    pub fn new(ranking: &Ranking, metrics: Metrics, seconds: f64) -> Self {
        let top = ranking.lines().into_iter().take(KEPT_LINES);
        Self {
            metrics,
            seconds,
            top: top.map(|suspect| suspect.line).collect(),
        }
    }
}

impl Measurement {
    /// Creates a measurement in which every method misses.
    pub fn new(bug: BugIdentity, target: &Target, settings: &MeasureSettings) -> Self {
        Self {
            bug,
            settings: settings.clone(),
            accepted_lines: target.accepted_lines.clone(),
            target_digest: digest_of(target),
            rcabench: RCABENCH_HASH.clone(),
            kind: None,
            diagnosis: None,
            confidence: None,
            methods: BTreeMap::new(),
            errors: Vec::new(),
            warnings: Vec::new(),
            usage: BugUsage::default(),
        }
    }

    /// Returns whether the target is now as it was when this was measured.
    pub fn is_of(&self, bug: &BugIdentity, target: &Target) -> bool {
        self.bug == *bug
            && self.accepted_lines == target.accepted_lines
            && self.target_digest == digest_of(target)
    }

    /// Returns the metrics of a method, which are all misses if it failed.
    pub fn metrics(&self, method: &str) -> Metrics {
        (self.methods.get(method)).map_or_else(Metrics::default, |result| result.metrics)
    }

    pub fn write(&self, path: &Path) -> Result<(), Error> {
        Ok(disk::write_atomically(path, stored::to_json(self))?)
    }
}

/// A target that cannot be read gets a digest too, since its failure is a result.
fn digest_of(target: &Target) -> String {
    let build = target.cache_key().unwrap_or_default();
    sha256(&[build.into_bytes(), target.seed(None).unwrap_or_default()].concat())
}

/// A finished measurement with its folder.
pub struct StoredMeasurement {
    pub measurement: Measurement,
    folder: PathBuf,
}

impl StoredMeasurement {
    /// Reads the finished bugs of work folders, in the order of their ids. Of two measurements of a
    /// bug, the one in the later folder counts.
    pub fn read_all(work_folders: &[PathBuf]) -> Result<Vec<Self>, Error> {
        let mut by_id = BTreeMap::new();
        for work in work_folders {
            let entries = fs::read_dir(work).io_context("read the work folder", work)?;
            let mut folders = Vec::from_iter(entries.flatten().map(|entry| entry.path()));
            folders.retain(|folder| folder.join(MEASUREMENT).exists());
            if folders.is_empty() {
                return Err(Error::NotMeasured(work.clone()));
            }
            for folder in folders {
                let measurement: Measurement = stored::read(&folder.join(MEASUREMENT))?;
                let id = measurement.bug.id.clone();
                by_id.insert(
                    id,
                    Self {
                        measurement,
                        folder,
                    },
                );
            }
        }
        Ok(by_id.into_values().collect())
    }

    /// Reads Causal's features, unless it failed or could not trace the crash.
    pub fn features(&self) -> Result<Option<Features>, Error> {
        let path = self.folder.join(FEATURES);
        let is_measured = self.measurement.methods.contains_key(CAUSAL) && path.exists();
        Ok(is_measured.then(|| stored::read(&path)).transpose()?)
    }
}
