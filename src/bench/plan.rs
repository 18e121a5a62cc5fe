//! What an experiment consists of: trials that do not depend on one another, and their folders.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::exploration;
use super::resume::Existing;
use super::target::{DEFAULT_SEED, Target};
use super::{Error, folder, stored};
use crate::augment::Augmentation;
use crate::extract::Extraction;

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
    pub da_name: Option<&'static str>,
    /// `None` if the corpus is already stored.
    pub augmentation: Option<&'static Augmentation>,
    pub seconds: u64,
    pub corpus: PathBuf,
    pub rankings: Vec<Wanted>,
}

/// One extraction from the inputs found within `seconds`.
pub struct Wanted {
    pub method: &'static Extraction,
    pub seconds: u64,
    pub folder: PathBuf,
}

/// One augmentation and one extraction on one target, in folders of the user's choice.
pub struct Single<'a> {
    pub target: &'a Target,
    pub seed: Option<String>,
    pub augmentation: Option<&'static Augmentation>,
    pub corpus: PathBuf,
    pub extraction: Option<(&'static Extraction, PathBuf)>,
    pub times: Vec<u64>,
}

/// Every augmentation with every extraction, on every target from each of its chosen seeds.
pub struct Matrix<'a> {
    pub targets: Vec<(&'a Target, Vec<String>)>,
    /// Whether folder names must tell seeds apart.
    pub varies_seeds: bool,
    pub augmentations: Vec<&'static Augmentation>,
    pub extractions: Vec<&'static Extraction>,
    pub times: Vec<u64>,
    pub repeats: u32,
    pub output: PathBuf,
}

/// The list of a matrix's result folders, from which a report learns what has yet to run.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub exp_name: String,
    pub results: Vec<PathBuf>,
}

pub const MANIFEST: &str = "plan.json";
pub const MAX_REPEATS: u32 = 10_000;

fn wanted(method: &'static Extraction, base: &Path, times: &[u64]) -> Vec<Wanted> {
    let mut times = times.to_vec();
    times.sort_unstable();
    times.dedup();
    let at = |seconds: u64| Wanted {
        method,
        seconds,
        folder: base.join(seconds.to_string()),
    };
    times.into_iter().map(at).collect()
}

impl<'a> Single<'a> {
    /// Repeat `r` goes to folders whose names end in `_r`.
    pub fn trial(&self, repeat: Option<u32>) -> Trial<'a> {
        let numbered = |path: &Path| {
            // Collecting the components drops a final slash.
            let mut path = path.components().collect::<PathBuf>().into_os_string();
            path.push(repeat.map_or_else(String::new, |repeat| format!("_{repeat}")));
            PathBuf::from(path)
        };
        let extraction = self.extraction.iter();
        Trial {
            target: self.target,
            seed: self.seed.clone(),
            repeat: repeat.unwrap_or(0),
            da_name: self.augmentation.map(|method| method.name),
            augmentation: self.augmentation,
            seconds: self.times.iter().copied().max().unwrap_or(0),
            corpus: numbered(&self.corpus),
            rankings: extraction
                .flat_map(|(method, base)| wanted(method, &numbered(base), &self.times))
                .collect(),
        }
    }
}

impl<'a> Matrix<'a> {
    /// Repeat by repeat, so that an experiment stopped half way is still balanced.
    pub fn trials(&self) -> Vec<Trial<'a>> {
        let mut trials = Vec::new();
        for repeat in 0..self.repeats {
            for (target, seeds) in &self.targets {
                for seed in seeds {
                    let methods = self.augmentations.iter();
                    trials.extend(methods.map(|method| self.trial(target, seed, method, repeat)));
                }
            }
        }
        trials
    }

    fn trial(
        &self,
        target: &'a Target,
        seed: &str,
        method: &'static Augmentation,
        repeat: u32,
    ) -> Trial<'a> {
        let case = match self.varies_seeds {
            true => case_name(&target.id, seed),
            false => target.id.clone(),
        };
        let place = Path::new(method.name).join(case).join(repeat.to_string());
        let base =
            |extraction: &Extraction| self.output.join("FE").join(extraction.name).join(&place);
        Trial {
            target,
            seed: Some(seed.to_owned()),
            repeat,
            da_name: Some(method.name),
            augmentation: Some(method),
            seconds: self.times.iter().copied().max().unwrap_or(0),
            corpus: self.output.join("DA").join(&place),
            rankings: (self.extractions.iter())
                .flat_map(|extraction| wanted(extraction, &base(extraction), &self.times))
                .collect(),
        }
    }
}

/// A target with its seed, as folders and tables name it.
pub fn case_name(target: &str, seed: &str) -> String {
    match seed {
        DEFAULT_SEED => target.to_owned(),
        _ => format!("{target}@{seed}"),
    }
}

impl Plan<'_> {
    /// Claims the output folders, and drops from the plan what is already done.
    pub fn claim(&mut self, existing: Existing) -> Result<folder::Lock, Error> {
        let mut absent = self.trials.iter().filter(|it| it.augmentation.is_none());
        if let Some(trial) = absent.find(|it| !exploration::LAYOUT.at(&it.corpus).is_complete()) {
            return Err(crate::corpus::Error::Missing(trial.corpus.clone()).into());
        }
        let lock = folder::lock(&self.outputs())?;
        let manifest = self
            .root
            .as_ref()
            .map(|root| (root.join(MANIFEST), self.manifest(root)));
        for trial in &mut self.trials {
            trial.trim(existing)?;
        }
        self.trials
            .retain(|it| it.augmentation.is_some() || !it.rankings.is_empty());
        if let Some((path, manifest)) = manifest {
            folder::write_atomically(&path, &stored::to_json(&manifest))?;
        }
        Ok(lock)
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
            outputs.extend(trial.augmentation.map(|_| trial.corpus.clone()));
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
}

impl fmt::Display for Trial<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(method) = self.da_name {
            write!(f, "{method} on ")?;
        }
        let case = case_name(&self.target.id, self.seed_name());
        write!(f, "{case}, repeat {}", self.repeat)
    }
}
