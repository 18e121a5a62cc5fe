//! Feature extraction: comparing crashing and passing runs to rank source lines.
//!
//! To add a method, write a function from a [`Replay`] to a ranking, and list it in [`METHODS`].

mod aurora;
mod baselines;
pub mod causal;
mod history;
mod lines;
mod ochiai;
pub mod predicates;
mod replay;
#[cfg(test)]
pub mod tests;
pub mod values;
mod visits;
mod vulnloc;

use super::MethodContext;
use super::corpus::Corpus;
use super::rank::Ranking;
use crate::engine::exec::{Engine, Error, Subject};
pub use history::{SeedLine, seed_order};
pub use lines::BlockLines;
pub use replay::Replay;
pub use visits::{RunVisits, VisitedBlock, observe_visits};

/// A method that ranks source lines from a corpus.
pub struct Extraction {
    pub name: &'static str,
    pub summary: &'static str,
    /// This is `false` for the baselines, which look at the seed alone.
    pub needs_corpus: bool,
    pub rank: &'static (dyn Fn(&Replay<'_>) -> Result<Ranking, Error> + Sync),
}

pub const DEFAULT: &Extraction = &METHODS[0];
/// The best method among those that the ptrace engine can serve.
const DEFAULT_UNDER_PTRACE: &Extraction = &METHODS[1];

pub const METHODS: &[Extraction] = &[
    Extraction {
        name: "Causal",
        summary: "lines that the fault depends on and whose values tell crashes from passes",
        needs_corpus: true,
        rank: &causal::rank,
    },
    Extraction {
        name: "VulnLocFE",
        summary: "branches that crashing runs need and passing runs avoid",
        needs_corpus: true,
        rank: &vulnloc::rank,
    },
    Extraction {
        name: "AuroraFE",
        summary: "conditions on values and branches that tell crashing runs from passing ones",
        needs_corpus: true,
        rank: &aurora::rank,
    },
    Extraction {
        name: "Ochiai",
        summary: "lines whose execution goes most closely with the crash",
        needs_corpus: true,
        rank: &ochiai::rank,
    },
    Extraction {
        name: "CrashLine",
        summary: "baseline: the line that crashes",
        needs_corpus: false,
        rank: &baselines::crash_line,
    },
    Extraction {
        name: "Stack",
        summary: "baseline: the call stack at the crash, innermost first",
        needs_corpus: false,
        rank: &baselines::stack,
    },
    Extraction {
        name: "Recency",
        summary: "baseline: the lines that ran, latest first",
        needs_corpus: false,
        rank: &baselines::recency,
    },
];

impl Extraction {
    /// Ranks, showing progress. At the deadline or Ctrl-C it ranks from the inputs that it has run
    /// so far; it fails with [`Error::Interrupted`] only if it could not even run the seed.
    pub fn run(
        &self,
        subject: &Subject,
        corpus: &Corpus,
        context: MethodContext<'_>,
    ) -> Result<Ranking, Error> {
        let replay = Replay::new(self.name, subject, corpus, context);
        let rank = || {
            let mut ranking = (self.rank)(&replay)?;
            (ranking.suspects).retain(|suspect| !subject.crash().is_in_handler(&suspect.line));
            Ok::<_, Error>(ranking)
        };
        let ranking = rank()?;
        if subject.take_unreliable_since().is_some() {
            // Snapshots gave wrong results. A method keeps only sums, from which the doubtful runs
            // cannot be taken out, so it starts again. This time the fork server makes every run.
            if !replay.is_late() {
                return rank();
            }
            let warning = "the ranking rests on doubtful runs; repeat it with --executor fork";
            subject.monitor().warn(warning);
        }
        Ok(ranking)
    }
}

/// Returns the method of that name, whatever its case.
pub fn find(name: &str) -> Option<&'static Extraction> {
    (METHODS.iter()).find(|method| method.name.eq_ignore_ascii_case(name))
}

pub fn default_for(engine: Engine) -> &'static Extraction {
    match engine {
        Engine::Probe => DEFAULT,
        Engine::Ptrace => DEFAULT_UNDER_PTRACE,
    }
}
