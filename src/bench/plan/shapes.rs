//! The two shapes of an experiment, single and matrix, and the trials and folders of each.

use std::path::{Path, PathBuf};

use super::{PlannedRanking, Trial, case_name};
use crate::bench::target::Target;
use crate::methods::{Augmenter, Extractor, NO_CORPUS};
use crate::session::exploration;

/// One augmentation and one extraction on one target, in folders of the user's choice.
pub struct SingleExperiment<'a> {
    pub target: &'a Target,
    pub seed: Option<String>,
    pub augmentation: Option<Augmenter>,
    pub corpus: Option<PathBuf>,
    pub extraction: Option<(Extractor, PathBuf)>,
    pub times: Vec<u64>,
}

/// Every augmentation with every extraction, on every target from each of its chosen seeds.
pub struct MatrixExperiment<'a> {
    pub targets: Vec<(&'a Target, Vec<String>)>,
    /// Whether the folders' names must include the seed.
    pub varies_seeds: bool,
    /// The augmentations, or a single `None` if the extractions need no corpus.
    pub augmentations: Vec<Option<Augmenter>>,
    pub extractions: Vec<Extractor>,
    pub times: Vec<u64>,
    pub repeats: u32,
    pub output: PathBuf,
}

/// Plans one ranking for each distinct time, in the folder `<base>/<seconds>`.
fn plan_rankings(method: Extractor, base: &Path, times: &[u64]) -> Vec<PlannedRanking> {
    let mut times = times.to_vec();
    times.sort_unstable();
    times.dedup();
    let at = |seconds: u64| PlannedRanking {
        method,
        seconds,
        folder: base.join(seconds.to_string()),
    };
    times.into_iter().map(at).collect()
}

impl<'a> SingleExperiment<'a> {
    /// Returns one trial. With `repeat`, the names of its folders end in `_` and that number.
    pub fn trial(&self, repeat: Option<u32>) -> Trial<'a> {
        let numbered = |path: &Path| {
            // Collecting the components drops a final slash.
            let mut path = path.components().collect::<PathBuf>().into_os_string();
            path.push(repeat.map_or_else(String::new, |repeat| format!("_{repeat}")));
            PathBuf::from(path)
        };
        let extraction = self.extraction.iter();
        // The original RCABench's flags always name a corpus, even for a method that needs none.
        let is_unneeded = |corpus: &PathBuf| {
            let mut methods = self.extraction.iter().map(|(method, _)| method);
            self.augmentation.is_none()
                && methods.any(|method| method.external().is_some() && !method.needs_corpus())
                && !exploration::LAYOUT.at(corpus).is_complete()
        };
        let corpus = self.corpus.as_deref().map(numbered);
        Trial {
            target: self.target,
            seed: self.seed.clone(),
            repeat: repeat.unwrap_or(0),
            da: self.augmentation,
            augmentation: self.augmentation,
            seconds: self.times.iter().copied().max().unwrap_or(0),
            corpus: corpus.filter(|corpus| !is_unneeded(corpus)),
            rankings: extraction
                .flat_map(|(method, base)| plan_rankings(*method, &numbered(base), &self.times))
                .collect(),
        }
    }
}

impl<'a> MatrixExperiment<'a> {
    /// Lists the trials repeat by repeat, so that an experiment that stops halfway is still
    /// balanced.
    pub fn trials(&self) -> Vec<Trial<'a>> {
        let mut trials = Vec::new();
        for repeat in 0..self.repeats {
            for (target, seeds) in &self.targets {
                for seed in seeds {
                    let methods = self.augmentations.iter();
                    trials.extend(methods.map(|&method| self.trial(target, seed, method, repeat)));
                }
            }
        }
        trials
    }

    fn trial(
        &self,
        target: &'a Target,
        seed: &str,
        method: Option<Augmenter>,
        repeat: u32,
    ) -> Trial<'a> {
        let case = match self.varies_seeds {
            true => case_name(&target.id, seed),
            false => target.id.clone(),
        };
        let place = Path::new(method.map_or(NO_CORPUS, Augmenter::name))
            .join(case)
            .join(repeat.to_string());
        let base =
            |extraction: Extractor| self.output.join("FE").join(extraction.name()).join(&place);
        Trial {
            target,
            seed: Some(seed.to_owned()),
            repeat,
            da: method,
            augmentation: method,
            seconds: self.times.iter().copied().max().unwrap_or(0),
            corpus: method.map(|_| self.output.join("DA").join(&place)),
            rankings: (self.extractions.iter())
                .flat_map(|&extraction| plan_rankings(extraction, &base(extraction), &self.times))
                .collect(),
        }
    }
}
