//! What an experiment consists of: trials that do not depend on one another, and their folders.

pub mod config;
mod shapes;

use std::fmt;
use std::path::{Path, PathBuf};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

pub use shapes::Single;

use super::Error;
use super::record::Record;
use super::resume::{Existing, Survey};
use super::target::{DEFAULT_SEED, Target};
use super::trial::Settings;
use crate::base::names::UnknownName;
use crate::base::{disk, progress, stored};
use crate::methods::NO_CORPUS;
use crate::methods::external::ExternalMethod;
use crate::methods::{Augmenter, Extractor};
use crate::session::exploration;

pub struct Plan<'a> {
    pub name: String,
    pub trials: Vec<Trial<'a>>,
    /// Repeat `r` uses this plus `r`; without it, every trial draws its own.
    pub rng_seed: Option<u64>,
    /// The folder that holds all of a matrix.
    pub root: Option<PathBuf>,
}

/// One corpus and the rankings drawn from it.
pub struct Trial<'a> {
    pub target: &'a Target,
    /// `None` stands for the default seed, or for whichever a stored corpus has.
    pub seed: Option<String>,
    pub repeat: u32,
    /// The augmentation that was asked for, even if it has already run.
    pub da: Option<Augmenter>,
    /// `None` if the corpus is already stored.
    pub augmentation: Option<Augmenter>,
    pub seconds: u64,
    /// `None` if the extractions are given only the target.
    pub corpus: Option<PathBuf>,
    pub rankings: Vec<Wanted>,
}

/// One extraction from the inputs found within `seconds`.
pub struct Wanted {
    pub method: Extractor,
    pub seconds: u64,
    pub folder: PathBuf,
}

/// The list of a matrix's result folders, from which a report learns what has yet to run.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub exp_name: String,
    pub results: Vec<PathBuf>,
}

pub const MANIFEST: &str = "plan.json";
pub const MAX_REPEATS: u32 = 10_000;
const MAX_RESULTS: usize = 1_000_000;

/// Refuses a plan of too many results, before it is made. They are the product of `factors`.
pub fn check_size(factors: &[usize]) -> Result<(), String> {
    match factors
        .iter()
        .fold(1, |all: usize, it| all.saturating_mul(*it))
    {
        ..=MAX_RESULTS => Ok(()),
        results => Err(format!(
            "this asks for {results} results, and the limit is {MAX_RESULTS}; split the experiment"
        )),
    }
}

/// A target with its seed, as folders and tables name it.
pub fn case_name(target: &str, seed: &str) -> String {
    match seed {
        DEFAULT_SEED => target.to_owned(),
        _ => format!("{target}@{seed}"),
    }
}

/// Each locked folder stays open, and `--num` can name more than the usual limit of 1,024 files.
fn allow_open_files(locked: usize) {
    const FOR_THE_WORK: u64 = 512;
    let wanted = locked as u64 + FOR_THE_WORK;
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE)
        && soft < wanted
    {
        // If this fails, locking says that too many files are open.
        setrlimit(Resource::RLIMIT_NOFILE, wanted.min(hard), hard).ok();
    }
}

impl Plan<'_> {
    /// Claims the output folders, and settles what is left to do.
    pub fn claim(&mut self, existing: Existing, settings: &Settings) -> Result<disk::Lock, Error> {
        self.check_corpora()?;
        let outputs = self.outputs();
        allow_open_files(outputs.len());
        let lock = disk::lock(&outputs)?;
        self.settle(existing, settings)?;
        Ok(lock)
    }

    /// Keeps a local run out of a matrix's folder, while its trials run in processes of their own.
    pub fn share(&self) -> Result<disk::Lock, Error> {
        self.check_corpora()?;
        Ok(disk::share(self.root.as_slice())?)
    }

    /// The first folder that the plan writes to.
    pub fn home(&self) -> PathBuf {
        self.outputs().swap_remove(0)
    }

    /// Narrows the plan to one trial, which then claims only its own folders.
    pub fn narrow_to(&mut self, key: &str) -> Result<(), UnknownName> {
        let Some(index) = self.trials.iter().position(|it| it.key() == key) else {
            let keys: Vec<String> = self.trials.iter().map(Trial::key).collect();
            return Err(UnknownName::new("trial", key, &keys));
        };
        self.trials = vec![self.trials.swap_remove(index)];
        self.root = None;
        Ok(())
    }

    /// Drops from the plan what is already done, and sets aside what has gone stale.
    pub fn settle(&mut self, existing: Existing, settings: &Settings) -> Result<(), Error> {
        self.check_corpora()?;
        let manifest = (self.root.as_ref()).map(|root| (root.join(MANIFEST), self.manifest(root)));
        let mut survey = Survey::new(existing, settings);
        for trial in &mut self.trials {
            survey.trim(trial)?;
        }
        self.trials
            .retain(|it| it.augmentation.is_some() || !it.rankings.is_empty());
        if let Some(drift) = &survey.drift {
            progress::warn(&format!(
                "{drift}; for trials that can be compared, give the same flags or another output"
            ));
        }
        survey.set_aside()?;
        survey.rescore()?;
        if let Some((path, manifest)) = manifest {
            disk::write_atomically(&path, stored::to_json(&manifest))?;
        }
        Ok(())
    }

    fn check_corpora(&self) -> Result<(), Error> {
        let stored = self.trials.iter().filter(|it| it.augmentation.is_none());
        let mut stored = stored.filter_map(|it| it.corpus.as_ref());
        match stored.find(|it| !exploration::LAYOUT.at(it).is_complete()) {
            Some(absent) => Err(Error::Session(
                crate::methods::corpus::Error::Missing(absent.clone()).into(),
            )),
            None => Ok(()),
        }
    }

    pub fn result_folders(&self) -> Vec<PathBuf> {
        let rankings = self.trials.iter().flat_map(|trial| &trial.rankings);
        rankings.map(|wanted| wanted.folder.clone()).collect()
    }

    fn outputs(&self) -> Vec<PathBuf> {
        if let Some(root) = &self.root {
            return vec![root.clone()];
        }
        let mut outputs = Vec::new();
        for trial in &self.trials {
            outputs.extend(trial.augmentation.and(trial.corpus.clone()));
            let base = trial.rankings.first().and_then(|it| it.folder.parent());
            outputs.extend(base.map(Path::to_owned));
        }
        outputs
    }

    fn manifest(&self, root: &Path) -> Manifest {
        let inside = |folder: PathBuf| Some(folder.strip_prefix(root).ok()?.to_owned());
        Manifest {
            exp_name: self.name.clone(),
            results: self
                .result_folders()
                .into_iter()
                .filter_map(inside)
                .collect(),
        }
    }
}

impl Trial<'_> {
    pub fn seed_name(&self) -> &str {
        self.seed.as_deref().unwrap_or(DEFAULT_SEED)
    }

    /// What tells it from the others of its plan, however that plan grows.
    pub fn key(&self) -> String {
        let da = self.da.map_or(NO_CORPUS, Augmenter::name);
        let case = case_name(&self.target.id, self.seed_name());
        format!("{da}/{case}/{}", self.repeat)
    }

    /// The failures that its folders record; `None` while they lack something.
    pub fn outcome(&self) -> Result<Option<Vec<Error>>, Error> {
        let mut failures = Vec::new();
        for wanted in &self.rankings {
            match Record::read(&wanted.folder)? {
                Some(record) => failures.extend(record.error),
                None => return Ok(None),
            }
        }
        if let (Some(corpus), []) = (&self.corpus, &self.rankings[..]) {
            let is_there = exploration::LAYOUT.at(corpus).is_complete();
            if !is_there || !exploration::CorpusHeader::read(corpus)?.is_whole() {
                return Ok(None);
            }
        }
        failures.dedup();
        Ok(Some(
            failures
                .into_iter()
                .map(disk::ToolOutput)
                .map(Error::Recorded)
                .collect(),
        ))
    }

    /// The external methods that it has yet to run.
    pub fn externals(&self) -> impl Iterator<Item = &'static ExternalMethod> {
        let extractions = self.rankings.iter().filter_map(|it| it.method.external());
        extractions.chain(self.augmentation.and_then(Augmenter::external))
    }
}

impl fmt::Display for Trial<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(method) = self.da {
            write!(f, "{} on ", method.name())?;
        }
        let case = case_name(&self.target.id, self.seed_name());
        write!(f, "{case}, repeat {}", self.repeat)
    }
}
