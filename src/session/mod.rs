//! The analysis of one crash within a limit on time: first exploring, then ranking.

mod explanation;
pub mod exploration;
mod kept_run;
pub mod labels;
pub mod provenance;
mod warnings;

use std::time::{Duration, Instant};

pub use explanation::{Crash, Explanation, Location};
pub use kept_run::KeptRun;

use crate::bench::builds::Programs;
use crate::bench::{self, Error};
use crate::engine::exec::Subject;
use crate::methods::augment::{self, Budget, Checkpoint};
use crate::methods::corpus::Corpus;
use crate::methods::external::ExternalMethod;
use crate::methods::extract;
use crate::methods::rank::{GroundTruth, Metrics};
use crate::methods::{Augmenter, Extractor, MethodContext};
use crate::session::exploration::Exploration;
use explanation::{Methods, Results};

/// The limit on an analysis that is given none.
pub const DEFAULT_TIME: Duration = Duration::from_secs(60);
/// Extraction reruns only the inputs that were kept, a small part of those explored.
const EXPLORATION_SHARE: f64 = 0.8;
/// Scoring and printing come after the extraction's deadline.
const DEADLINE_SHARE: f64 = 0.97;
/// How long ranking may go on after Ctrl-C.
const GRACE: Duration = Duration::from_millis(1500);

pub struct Request {
    /// From when `time` counts.
    pub start: Instant,
    pub time: Option<Duration>,
    pub executions: Option<u64>,
    /// `None` for a fresh one.
    pub rng_seed: Option<u64>,
    pub augmentation: Augmenter,
    /// `None` for the engine's default.
    pub extraction: Option<Extractor>,
    /// The builds of the benchmark target, if the program is one.
    pub target: Option<Programs>,
}

/// The inputs to rank from.
pub struct Explored {
    pub found: Exploration,
    /// Whether this analysis made them.
    pub is_fresh: bool,
}

impl Request {
    /// When every run of the program must be over.
    pub fn ends_by(&self) -> Option<Instant> {
        self.time.map(|time| self.start + time)
    }

    /// Makes inputs, unless there are `stored` ones or the extraction needs none.
    pub fn explore(
        &self,
        subject: &Subject,
        stored: Option<Exploration>,
    ) -> Result<Explored, Error> {
        self.explore_with(subject, stored, None)
    }

    /// As [`explore`](Self::explore), giving `checkpoint` the inputs so far now and then.
    pub fn explore_with(
        &self,
        subject: &Subject,
        stored: Option<Exploration>,
        checkpoint: Option<Checkpoint<'_>>,
    ) -> Result<Explored, Error> {
        let is_fresh = stored.is_none() && self.extraction(subject).needs_corpus();
        let left = |time: Duration| time.saturating_sub(self.start.elapsed());
        let budget = Budget {
            time: self.time.map(|time| left(time).mul_f64(EXPLORATION_SHARE)),
            executions: self.executions,
            rng_seed: self.rng_seed.unwrap_or_else(provenance::fresh_rng_seed),
        };
        let found = match stored {
            Some(stored) => stored,
            None if is_fresh => {
                let deadline = budget.time.map(|time| Instant::now() + time);
                let context = MethodContext {
                    checkpoint,
                    ..self.method_context(self.augmentation.external(), deadline)?
                };
                Exploration::run(self.augmentation, subject, budget, context)?
            }
            None => Exploration::of(Corpus::from_seed(subject.seed())),
        };
        Ok(Explored { found, is_fresh })
    }

    /// Ranks in the time that is left, or for a moment if Ctrl-C has ended the exploration.
    pub fn explain(
        &self,
        subject: &mut Subject,
        explored: &Explored,
        truth: Option<GroundTruth>,
    ) -> Result<Explanation, Error> {
        let mut deadline = (self.time).map(|time| self.start + time.mul_f64(DEADLINE_SHARE));
        let cut_short = subject.monitor().is_cancelled();
        if cut_short {
            subject.set_monitor(subject.monitor().for_winding_up());
            deadline = Some(Instant::now() + GRACE);
        }
        let (extraction, corpus) = (self.extraction(subject), &explored.found.corpus);
        let extraction_start = Instant::now();
        let context = self.method_context(extraction.external(), deadline)?;
        let ranking = extraction.run(subject, corpus, context)?;
        let extraction_time = extraction_start.elapsed();
        let out_of_time = deadline.is_some_and(|deadline| Instant::now() >= deadline);
        let truth = truth.map(|mut truth| {
            bench::locate(&mut truth, subject.program());
            Metrics::new(&ranking, &truth)
        });
        let origin = explored.found.origin.as_ref().filter(|_| explored.is_fresh);
        Ok(Explanation::of(Results {
            subject,
            corpus,
            exploration: origin.map_or_else(augment::Stats::default, |origin| origin.stats),
            ranking: &ranking,
            truth,
            methods: Methods {
                augmentation: origin.map(|_| self.augmentation.name()),
                extraction: extraction.name(),
                rng_seed: origin.map(|origin| origin.rng_seed),
            },
            compares_inputs: extraction.needs_corpus(),
            out_of_time,
            interrupted: cut_short || subject.monitor().is_cancelled(),
            extraction_time,
            total_time: self.start.elapsed(),
        }))
    }

    fn method_context(
        &self,
        method: Option<&ExternalMethod>,
        deadline: Option<Instant>,
    ) -> Result<MethodContext<'_>, Error> {
        let context = self.target.as_ref().map(|it| it.method_context(method));
        Ok(MethodContext {
            deadline,
            ..context.transpose()?.unwrap_or_default()
        })
    }

    fn extraction(&self, subject: &Subject) -> Extractor {
        let default = extract::default_for(subject.options().engine);
        self.extraction.unwrap_or(Extractor::BuiltIn(default))
    }
}
