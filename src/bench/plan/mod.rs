//! The plan of an experiment: trials that do not depend on one another, and their folders.
//!
//! `config` and `shapes` make a plan. Before it runs, it locks its folders and drops what is done.

pub mod config;
mod shapes;

use std::fmt;
use std::path::{Path, PathBuf};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

pub use shapes::SingleExperiment;

use super::Error;
use super::record::TrialRecord;
use super::resume::ResumeCheck;
use super::target::{DEFAULT_SEED, Target};
use super::trial::TrialSettings;
use crate::base::names::UnknownName;
use crate::base::{disk, stored};
use crate::methods::external::ExternalMethod;
use crate::methods::{Augmenter, Extractor, NO_CORPUS};
use crate::session::exploration;

pub struct Plan<'a> {
    pub name: String,
    pub trials: Vec<Trial<'a>>,
    /// The base RNG seed, to which each repeat adds its number. Without it, each trial draws one.
    pub rng_seed: Option<u64>,
    /// The output folder of a matrix (`mode: multiple`). A single experiment has none.
    pub root: Option<PathBuf>,
}

/// One corpus, and the rankings that are made from it.
pub struct Trial<'a> {
    pub target: &'a Target,
    /// The seed's name. `None` stands for the default seed, or for whichever a stored corpus has.
    pub seed: Option<String>,
    pub repeat: u32,
    /// The augmentation that was asked for, even if it has already run.
    pub da: Option<Augmenter>,
    /// The augmentation that has yet to run. It is `None` if the corpus is already stored.
    pub augmentation: Option<Augmenter>,
    /// The time for which the augmentation runs.
    pub seconds: u64,
    /// The corpus's folder. It is `None` if no extraction needs a corpus.
    pub corpus: Option<PathBuf>,
    pub rankings: Vec<PlannedRanking>,
}

/// A ranking to make: one extraction from the inputs that were found within `seconds`.
pub struct PlannedRanking {
    pub method: Extractor,
    pub seconds: u64,
    pub folder: PathBuf,
}

/// The list of a matrix's result folders, from which a report learns what has yet to run.
#[derive(Serialize, Deserialize)]
pub struct PlanManifest {
    pub exp_name: String,
    pub results: Vec<PathBuf>,
}

pub const MANIFEST: &str = "plan.json";
pub const MAX_REPEATS: u32 = 10_000;
const MAX_RESULTS: usize = 1_000_000;

/// Refuses a plan whose number of results, the product of `factors`, is too large to build.
pub fn check_size(factors: &[usize]) -> Result<(), String> {
    match factors.iter().copied().fold(1, usize::saturating_mul) {
        ..=MAX_RESULTS => Ok(()),
        results => Err(format!(
            "this asks for {results} results, and the limit is {MAX_RESULTS}; split the experiment"
        )),
    }
}

/// Returns the name that folders and tables give to a target with one of its seeds.
pub fn case_name(target: &str, seed: &str) -> String {
    match seed {
        DEFAULT_SEED => target.to_owned(),
        _ => format!("{target}@{seed}"),
    }
}

/// Raises the limit on open files. Each locked folder stays open, and `--num` can name more folders
/// than the usual limit of 1,024.
fn allow_open_files(locked: usize) {
    const OTHER_FILES: u64 = 512;
    let wanted = locked as u64 + OTHER_FILES;
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE)
        && soft < wanted
    {
        // If this fails, locking says that too many files are open.
        setrlimit(Resource::RLIMIT_NOFILE, wanted.min(hard), hard).ok();
    }
}

impl Plan<'_> {
    /// Locks the output folders, and reduces the plan to what is left to do.
    pub fn claim(&mut self, settings: &TrialSettings) -> Result<disk::Lock, Error> {
        self.check_corpora()?;
        let outputs = self.outputs();
        allow_open_files(outputs.len());
        let lock = disk::lock(&outputs)?;
        self.reconcile(settings)?;
        Ok(lock)
    }

    /// Takes a shared lock on a matrix's folder. Cluster tasks can all hold it, while a local
    /// experiment, which needs the exclusive lock, is kept out.
    pub fn share(&self) -> Result<disk::Lock, Error> {
        self.check_corpora()?;
        Ok(disk::share(self.root.as_slice())?)
    }

    pub fn first_output(&self) -> PathBuf {
        self.outputs().swap_remove(0)
    }

    /// Reduces the plan to the trial with this `key`, which then locks only its own folders.
    pub fn select_trial(&mut self, key: &str) -> Result<(), UnknownName> {
        let Some(index) = self.trials.iter().position(|trial| trial.key() == key) else {
            let keys: Vec<String> = self.trials.iter().map(Trial::key).collect();
            return Err(UnknownName::new("trial", key, &keys));
        };
        self.trials = vec![self.trials.swap_remove(index)];
        self.root = None;
        Ok(())
    }

    /// Drops what is already done from the plan, sets stale results aside, and scores stored
    /// rankings again if the accepted lines have changed.
    pub fn reconcile(&mut self, settings: &TrialSettings) -> Result<(), Error> {
        self.check_corpora()?;
        // The manifest lists the finished results too, so it is made before they are dropped.
        let manifest = (self.root.as_ref()).map(|root| (root.join(MANIFEST), self.manifest(root)));
        let mut check = ResumeCheck::new(settings);
        for trial in &mut self.trials {
            check.drop_finished_steps(trial)?;
        }
        self.trials
            .retain(|trial| trial.augmentation.is_some() || !trial.rankings.is_empty());
        check.apply()?;
        if let Some((path, manifest)) = manifest {
            disk::write_atomically(&path, stored::to_json(&manifest))?;
        }
        Ok(())
    }

    /// Checks that every corpus that the plan reads, and does not make, is there.
    fn check_corpora(&self) -> Result<(), crate::session::Error> {
        for corpus in self.trials.iter().filter_map(Trial::stored_corpus) {
            if !exploration::LAYOUT.at(corpus).is_complete() {
                return Err(crate::methods::corpus::Error::Missing(corpus.to_owned()).into());
            }
        }
        Ok(())
    }

    pub fn result_folders(&self) -> Vec<PathBuf> {
        let rankings = self.trials.iter().flat_map(|trial| &trial.rankings);
        rankings.map(|planned| planned.folder.clone()).collect()
    }

    /// Lists the folders to lock: a matrix's root, or else those of the corpora and the rankings.
    fn outputs(&self) -> Vec<PathBuf> {
        if let Some(root) = &self.root {
            return vec![root.clone()];
        }
        let mut outputs = Vec::new();
        for trial in &self.trials {
            outputs.extend(trial.augmentation.and(trial.corpus.clone()));
            let first = trial.rankings.first();
            outputs.extend(first.and_then(|planned| Some(planned.folder.parent()?.to_owned())));
        }
        outputs
    }

    fn manifest(&self, root: &Path) -> PlanManifest {
        let inside = |folder: PathBuf| Some(folder.strip_prefix(root).ok()?.to_owned());
        let folders = self.result_folders().into_iter();
        PlanManifest {
            exp_name: self.name.clone(),
            results: folders.filter_map(inside).collect(),
        }
    }
}

impl Trial<'_> {
    /// Returns the folder of the corpus, if the trial reads it and does not make it.
    pub fn stored_corpus(&self) -> Option<&Path> {
        (self.corpus.as_deref()).filter(|_| self.augmentation.is_none())
    }

    pub fn seed_name(&self) -> &str {
        self.seed.as_deref().unwrap_or(DEFAULT_SEED)
    }

    /// Returns the name that identifies the trial in its plan, even if that plan grows.
    pub fn key(&self) -> String {
        let da = self.da.map_or(NO_CORPUS, Augmenter::name);
        let case = case_name(&self.target.id, self.seed_name());
        format!("{da}/{case}/{}", self.repeat)
    }

    /// Returns the failures that the trial's folders record, or `None` while a result is missing.
    pub fn outcome(&self) -> Result<Option<Vec<Error>>, Error> {
        let mut failures = Vec::new();
        for planned in &self.rankings {
            match TrialRecord::read(&planned.folder)? {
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
        let recorded = |message| Error::Recorded(disk::ToolOutput(message));
        Ok(Some(failures.into_iter().map(recorded).collect()))
    }

    /// Lists the external methods that the trial has yet to run.
    pub fn externals(&self) -> impl Iterator<Item = &'static ExternalMethod> {
        let extractions = (self.rankings.iter()).filter_map(|ranking| ranking.method.external());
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
