//! A corpus together with how it was made, in memory and in its folder.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::provenance::Provenance;
use crate::base::disk::{self, ResultLayout};
use crate::base::stored;
use crate::bench::Error;
use crate::engine::exec::Subject;
use crate::methods::augment::{Budget, Stats};
use crate::methods::corpus::{Corpus, Entry, Label};
use crate::methods::external::{self, ReleaseStamp};
use crate::methods::{Augmenter, MethodContext};

pub const JSON_REPORT: &str = "report.json";
pub const HTML_REPORT: &str = "report.html";
pub const TEXT_REPORT: &str = "report.txt";
/// What the passing inputs did, for checking a repair.
pub const BEHAVIOUR: &str = "behaviour.json";
const TIME_TAKEN: &str = "da_time_external.txt";
/// The key of `result.json` under which the [`Origin`] stands.
const ORIGIN: &str = "augmentation";
const PROVENANCE: &str = "provenance";

/// The reports belong here because a new corpus makes them untrue.
pub const LAYOUT: ResultLayout = ResultLayout::new(
    "result.json",
    &[
        "inputs",
        TIME_TAKEN,
        JSON_REPORT,
        HTML_REPORT,
        TEXT_REPORT,
        BEHAVIOUR,
    ],
)
.also_replacing(is_runners_output);

/// Whether an external method left it, rather than somebody else a folder of that name.
pub fn is_runners_output(path: &Path) -> bool {
    path.ends_with(external::OUTPUT_FOLDER) && path.join(external::LOG_FILE).exists()
}

pub struct Exploration {
    pub corpus: Corpus,
    /// The time that the corpus stands for: RCABench's `max_timeout`.
    pub seconds: f64,
    /// `None` unless rcabench made the corpus.
    pub origin: Option<Origin>,
    /// That of a corpus with no origin, since nothing was explored.
    pub unexplored: Option<Provenance>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub method: String,
    /// That of an external method.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<ReleaseStamp>,
    pub target: Option<String>,
    /// The name of the target's crashing input.
    pub seed: Option<String>,
    pub rng_seed: u64,
    pub max_executions: Option<u64>,
    pub interrupted: bool,
    /// The inputs kept, the seed among them.
    pub crashing: usize,
    pub passing: usize,
    pub stats: Stats,
    pub provenance: Option<Provenance>,
}

/// What `result.json` says of a corpus, without its inputs.
#[derive(Deserialize)]
pub struct Header {
    max_timeout: serde_json::Value,
    #[serde(rename = "augmentation")]
    pub origin: Option<Origin>,
    provenance: Option<Provenance>,
}

impl Header {
    pub fn into_provenance(self) -> Option<Provenance> {
        self.origin.and_then(|it| it.provenance).or(self.provenance)
    }

    pub fn read(folder: &Path) -> Result<Self, Error> {
        (LAYOUT.at(folder)).read(|| Ok(stored::read(&folder.join(LAYOUT.marker))?))
    }

    /// Whether the augmentation ran to its end.
    pub fn is_whole(&self) -> bool {
        !self.origin.as_ref().is_some_and(|it| it.interrupted)
    }

    pub fn seconds(&self) -> Option<f64> {
        let text = self.max_timeout.as_str();
        text.map_or(self.max_timeout.as_f64(), |text| text.trim().parse().ok())
    }
}

impl Exploration {
    pub fn of(corpus: Corpus) -> Self {
        Self {
            corpus,
            seconds: 0.0,
            origin: None,
            unexplored: None,
        }
    }

    pub fn run(
        method: Augmenter,
        subject: &Subject,
        budget: Budget,
        context: MethodContext<'_>,
    ) -> Result<Self, Error> {
        let (corpus, stats) = method.run(subject, budget, context)?;
        let interrupted = subject.monitor().is_cancelled();
        let given = budget.time.filter(|_| !interrupted);
        Ok(Self {
            seconds: given.map_or(stats.seconds, |time| time.as_secs_f64()),
            origin: Some(Origin {
                method: method.name().to_owned(),
                release: method.stamp(),
                target: None,
                seed: None,
                rng_seed: budget.rng_seed,
                max_executions: budget.executions,
                interrupted,
                crashing: corpus.count(Label::Crash),
                passing: corpus.count(Label::Pass),
                stats,
                provenance: None,
            }),
            unexplored: None,
            corpus,
        })
    }

    /// As [`load`](Self::load) or, from a folder without a result, what a killed run had found.
    pub fn load_even_unfinished(folder: &Path) -> Result<Self, Error> {
        let place = LAYOUT.at(folder);
        match place.unfinished().filter(|_| !place.is_complete()) {
            Some(unfinished) => Self::load(&unfinished),
            None => Self::load(folder),
        }
    }

    pub fn load(folder: &Path) -> Result<Self, Error> {
        let mut stored = LAYOUT.at(folder).read(|| Corpus::load(folder))?;
        let origin = stored.extra.remove(ORIGIN).map(serde_json::from_value);
        let unexplored = stored.extra.remove(PROVENANCE).map(serde_json::from_value);
        Ok(Self {
            unexplored: unexplored
                .transpose()
                .map_err(stored::damaged(&folder.join(LAYOUT.marker)))?,
            corpus: stored.corpus,
            seconds: stored.max_timeout,
            origin: origin
                .transpose()
                .map_err(stored::damaged(&folder.join(LAYOUT.marker)))?,
        })
    }

    /// Fills a folder that does not count yet.
    pub fn write(&self, folder: &Path) -> Result<(), Error> {
        self.write_after(&[], folder)
    }

    /// As [`write`](Self::write), in a folder that holds the inputs `saved`.
    pub fn write_after(&self, saved: &[Entry], folder: &Path) -> Result<(), Error> {
        let origin = self.origin.iter();
        let extra = origin
            .map(|it| (ORIGIN.to_owned(), serde_json::json!(it)))
            .chain(
                (self.unexplored.iter()).map(|it| (PROVENANCE.to_owned(), serde_json::json!(it))),
            )
            .collect();
        (self.corpus).save_after(saved, folder, self.seconds.ceil() as u64, &extra)?;
        let taken = format!("{}\n", self.seconds_taken() as u64);
        Ok(disk::write(&folder.join(TIME_TAKEN), taken)?)
    }

    pub fn provenance(&self) -> Option<&Provenance> {
        let explored = self.origin.as_ref().and_then(|it| it.provenance.as_ref());
        explored.or(self.unexplored.as_ref())
    }

    pub fn seed(&self) -> &[u8] {
        &self.corpus.entries()[0].bytes
    }

    /// Less than `seconds` if the method ran out of things to try.
    pub fn seconds_taken(&self) -> f64 {
        self.origin
            .as_ref()
            .map_or(self.seconds, |it| it.stats.seconds)
    }
}
