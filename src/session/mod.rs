//! The pipeline from a crashing input to its explanation: confirm the crash, explore or adopt a
//! stored corpus, rank the lines, score the ranking, and store the analysis.
//!
//! `explain`, `triage`, the library, the benchmark's trials and scenario marking all go through a
//! [`Session`]. Its monitor comes with its options, so several sessions can run side by side.

mod changes;
mod error;
mod explanation;
pub mod exploration;
pub mod import;
mod labels;
pub mod provenance;
pub mod run_record;
mod store;
pub mod target;
#[cfg(test)]
mod tests;
mod warnings;

use std::path::Path;
use std::time::{Duration, Instant};

pub use changes::ChangedLines;
pub use error::Error;
pub use explanation::{AnalysisStats, CrashSummary, Explanation, MethodsUsed, RankedLine};
pub use store::{CorpusSource, Destination, RunWriter};

use crate::base::monitor::Monitor;
use crate::engine::exec::{Command, Options, Subject};
use crate::engine::probe::Probes;
use crate::failure::Outcome;
use crate::methods::augment::{self, Budget, Checkpoint};
use crate::methods::corpus::{Corpus, Label};
use crate::methods::external::ExternalMethod;
use crate::methods::extract::causal::Handover;
use crate::methods::rank::{GroundTruth, Ranking, TruthScore};
use crate::methods::{Augmenter, Extractor, MethodContext, extract, labelling};
use crate::program::Program;
#[cfg(any(test, feature = "fuzzing"))]
pub use changes::parse_diff;
use exploration::{CorpusOrigin, Exploration};
use provenance::Provenance;
use target::TargetBuilds;

/// The time limit of an analysis that is given no limit.
pub const DEFAULT_TIME: Duration = Duration::from_secs(60);
/// The share of the remaining time that goes to exploring. Ranking needs less, because it reruns
/// only the inputs that were kept.
const EXPLORATION_SHARE: f64 = 0.8;
/// The share for exploring if nothing is ranked. The rest is for checking labels and saving.
const UNRANKED_EXPLORATION_SHARE: f64 = 0.95;
/// The share of the whole time after which ranking must end. The rest is for scoring and printing.
const RANKING_END_SHARE: f64 = 0.97;
/// The share of the remaining time in which a program's other unit tests are run, and their limit.
const UNIT_TEST_SHARE: f64 = 0.3;
const MAX_UNIT_TESTS: usize = 1000;
/// A race is ranked mostly by its report, so few runs are spent on it.
const RACE_EXECUTIONS: u64 = 1000;
const RANKING_TIME_AFTER_CANCEL: Duration = Duration::from_millis(1500);

/// The methods and the limits of one analysis.
#[derive(Clone, Copy)]
pub struct Config {
    /// The limit on the whole analysis.
    pub time: Option<Duration>,
    /// The limit on the number of runs while exploring.
    pub executions: Option<u64>,
    /// The seed of every random choice, or `None` for a fresh one.
    pub rng_seed: Option<u64>,
    pub augmentation: Augmenter,
    /// The method that ranks, or `None` for the engine's default.
    pub extraction: Option<Extractor>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            time: None,
            executions: None,
            rng_seed: None,
            augmentation: Augmenter::BuiltIn(augment::DEFAULT),
            extraction: None,
        }
    }
}

/// A program and an input that is said to crash it.
#[derive(Default)]
pub struct Case {
    pub command: Command,
    pub seed: Vec<u8>,
    /// The builds of the benchmark target, if the program is one.
    pub target: Option<TargetBuilds>,
    /// The name that the target gives to `seed`, if that is one of its own inputs.
    pub seed_name: Option<String>,
}

/// The analysis of one confirmed crash.
pub struct Session {
    pub subject: Subject,
    /// The provenance that explored corpora record. Computing it hashes the program, so it is
    /// `None` until [`describe`](Self::describe) is called or the caller sets it.
    pub provenance: Option<Provenance>,
    /// The seconds that the user asked for, which explored corpora record. The config has less if
    /// the caller keeps some for work of its own.
    pub time_asked: Option<u64>,
    /// Whether [`run`](Self::run) goes on to rank lines, once it has a corpus.
    pub ranks: bool,
    /// The lines that the ranking favours, if the failure is a regression.
    pub changes: Option<ChangedLines>,
    /// The command as it was given. Confirming the crash may have changed the subject's.
    command: Command,
    target: Option<TargetBuilds>,
    seed_name: Option<String>,
    config: Config,
    /// The moment from which the time limit counts.
    start: Instant,
    ranking_deadline: Option<Instant>,
    handover: Handover,
}

impl Session {
    /// Starts the clock, reads the program and confirms that the seed crashes it.
    pub fn start(case: Case, config: Config, options: Options) -> Result<Self, Error> {
        Self::start_at(Instant::now(), case, config, options)
    }

    /// Works as [`start`](Self::start) does, with a clock that has run since `start`.
    pub fn start_at(
        start: Instant,
        case: Case,
        config: Config,
        mut options: Options,
    ) -> Result<Self, Error> {
        options.deadline = config.time.map(|time| start + time);
        let (command, is_default) = (case.command.clone(), config.extraction.is_none());
        let subject = match is_default {
            // The default methods begin with a trace.
            true => Subject::prepare_for(&Probes::FlowWithValues, command, case.seed, options)?,
            false => Subject::prepare(command, case.seed, options)?,
        };
        Ok(Self {
            command: case.command,
            target: case.target,
            seed_name: case.seed_name,
            ..Self::from_subject(subject, config, start)
        })
    }

    /// Creates the session of a crash that the caller has confirmed since `start`.
    pub fn from_subject(subject: Subject, config: Config, start: Instant) -> Self {
        let ranking_end = config.time.map(|time| time.mul_f64(RANKING_END_SHARE));
        Self {
            command: subject.command().clone(),
            ranking_deadline: ranking_end.map(|time| start + time),
            provenance: None,
            ranks: true,
            changes: None,
            time_asked: None,
            target: None,
            seed_name: None,
            handover: Handover::default(),
            subject,
            config,
            start,
        }
    }

    /// Gives the whole time limit again, for a further ranking.
    pub fn restart_clock(&mut self) {
        let now = Instant::now();
        self.ranking_deadline = self.ranking_deadline.map(|end| now + (end - self.start));
        self.start = now;
        if let Some(time) = self.config.time {
            self.subject.extend_deadline(time);
        }
    }

    /// Returns the shell command that runs the program on the file `input`, as the user gave it and
    /// with the variables that its crash has proved to need.
    pub fn shell_line(&self, input: &Path) -> String {
        let mut command = Command {
            env: self.subject.needed_variables(),
            ..self.command.clone()
        };
        if !command
            .args
            .iter()
            .any(|word| word.as_encoded_bytes().starts_with(b"-runs="))
        {
            command.args.splice(..0, self.subject.needed_arguments());
        }
        command.shell_line(input, self.subject.options().harness)
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// Returns the provenance of this session's work, which the first call computes.
    pub fn describe(&mut self) -> Result<&mut Provenance, Error> {
        let provenance = match self.provenance.take() {
            Some(known) => known,
            None => Provenance {
                build: self.target.as_ref().and_then(|target| target.build.clone()),
                ..Provenance::new(&self.subject, &self.command)?
            },
        };
        Ok(self.provenance.insert(provenance))
    }

    /// Checks that the labels of a corpus that was loaded from `folder` hold for this program, so
    /// that exploring can be skipped.
    pub fn adopt(&mut self, stored: &mut Exploration, folder: &Path) -> Result<(), Error> {
        // The check may rerun the inputs, and must leave two thirds of the time to ranking.
        let deadline = self.config.time.map(|time| self.start + time / 3);
        let present = self.describe()?.clone();
        labels::verify(stored, &self.subject, present, folder, deadline)
    }

    /// Makes inputs as the config says, unless the extraction needs none. `checkpoint` is called
    /// periodically with the inputs found so far.
    pub fn explore(&self, checkpoint: Option<Checkpoint<'_>>) -> Result<Exploration, Error> {
        if !self.extraction().needs_corpus() {
            return Ok(self.without_origin(Corpus::from_seed(self.subject.seed())));
        }
        let left = (self.config.time).map(|time| time.saturating_sub(self.elapsed()));
        let share = match self.ranks {
            true => EXPLORATION_SHARE,
            false => UNRANKED_EXPLORATION_SHARE,
        };
        if self.command.has_no_input {
            return self
                .run_unit_tests(left.map(|left| Instant::now() + left.mul_f64(UNIT_TEST_SHARE)));
        }
        let is_race = self.subject.crash().race.is_some();
        let budget = Budget {
            time: left.map(|left| left.mul_f64(share)),
            executions: self
                .config
                .executions
                .or(is_race.then_some(RACE_EXECUTIONS)),
            rng_seed: (self.config.rng_seed).unwrap_or_else(provenance::fresh_rng_seed),
        };
        let context = MethodContext {
            deadline: budget.time.map(|time| Instant::now() + time),
            checkpoint,
            ..MethodContext::default()
        };
        self.augment(self.config.augmentation, budget, context)
    }

    /// Makes a corpus of the other unit tests of a program that has no input to change.
    fn run_unit_tests(&self, deadline: Option<Instant>) -> Result<Exploration, Error> {
        let (subject, tests) = (&self.subject, self.subject.unit_tests()?);
        let spread = tests
            .iter()
            .step_by(tests.len().div_ceil(MAX_UNIT_TESTS).max(1));
        let (inputs, mut corpus) = (
            Vec::from_iter(spread.map(Vec::as_slice)),
            Corpus::from_seed(subject.seed()),
        );
        if !inputs.is_empty() {
            for (index, outcome) in labelling::run_all(subject, &inputs, deadline)? {
                if let Outcome::Pass(_) = outcome {
                    corpus.add(inputs[index].into(), Label::Pass, 0.0);
                }
            }
        }
        Ok(self.without_origin(corpus))
    }

    /// Makes inputs with `method` on exactly this budget, whatever the config says.
    pub fn augment(
        &self,
        method: Augmenter,
        budget: Budget,
        context: MethodContext<'_>,
    ) -> Result<Exploration, Error> {
        let context = self.complete_context(context, method.external())?;
        let (corpus, stats) = method.run(&self.subject, budget, context)?;
        let interrupted = self.subject.monitor().is_cancelled();
        let full_time = budget.time.filter(|_| !interrupted);
        Ok(Exploration {
            seconds: full_time.map_or(stats.seconds, |time| time.as_secs_f64()),
            origin: Some(CorpusOrigin {
                method: method.name().to_owned(),
                release: method.stamp(),
                target: self.target.as_ref().map(|target| target.id.clone()),
                seed: self.seed_name.clone(),
                rng_seed: budget.rng_seed,
                max_executions: budget.executions,
                time_limit: self.time_asked,
                interrupted,
                crashing: corpus.count(Label::Crash),
                passing: corpus.count(Label::Pass),
                stats,
                provenance: self.provenance.clone(),
            }),
            is_fresh: true,
            ..Exploration::new(corpus, None)
        })
    }

    /// Ranks lines with `method` in the time that is left. The files that an external method writes
    /// are kept in the folder `keep_in`, if there is one.
    pub fn rank(
        &self,
        method: Extractor,
        corpus: &Corpus,
        keep_in: Option<&Path>,
    ) -> Result<Ranking, Error> {
        let context = MethodContext {
            deadline: self.ranking_deadline,
            keep_in,
            ..MethodContext::default()
        };
        let context = self.complete_context(context, method.external())?;
        let mut ranking = method.run(&self.subject, corpus, context)?;
        let paths = &self.subject.options().ranked_paths;
        ranking
            .suspects
            .retain(|suspect| paths.keeps(&suspect.line.file));
        if ranking.suspects.is_empty() && !paths.keeps_all() {
            return Err(Error::NoPathKept);
        }
        self.changes
            .iter()
            .for_each(|changes| changes.favour(&mut ranking));
        ranking.reword(&self.subject.crash().kind);
        Ok(ranking)
    }

    /// Ranks with the config's extraction, and scores the ranking against `truth`. A session that
    /// was cancelled while it explored still ranks for a moment.
    pub fn explain(
        &mut self,
        exploration: &Exploration,
        truth: Option<GroundTruth>,
    ) -> Result<Explanation, Error> {
        let monitor = self.subject.monitor().clone();
        if monitor.is_cancelled() {
            self.subject.set_monitor(monitor.for_winding_up());
            self.ranking_deadline = Some(Instant::now() + RANKING_TIME_AFTER_CANCEL);
        }
        let (ranking_start, trace_time) = (Instant::now(), self.handover.tracing_time());
        let ranking = self.rank(self.extraction(), &exploration.corpus, None)?;
        let ranking_time = ranking_start.elapsed();
        let mut explanation = Explanation::new(self, exploration, &ranking, ranking_time);
        let out_of_time = (self.ranking_deadline).is_some_and(|end| Instant::now() >= end);
        let stack = Ranking::from_lines(explanation.crash.users_frames());
        explanation.truth = truth.map(|mut truth| {
            locate_truth(&mut truth, self.subject.program(), &monitor);
            TruthScore::new(&ranking, &stack, &truth)
        });
        explanation.ranking = ranking;
        explanation.stats.trace_seconds = trace_time.as_secs_f64();
        explanation.interrupted = monitor.is_cancelled();
        explanation.warnings = warnings::all(self, &explanation, out_of_time);
        explanation.stats.seconds = self.elapsed().as_secs_f64();
        Ok(explanation)
    }

    /// Returns an explanation that describes the crash and the corpus, and ranks no line.
    fn summarise(&self, exploration: &Exploration) -> Explanation {
        let mut summary = Explanation::new(self, exploration, &Ranking::default(), Duration::ZERO);
        summary.interrupted = self.subject.monitor().is_cancelled();
        summary.warnings = warnings::of_corpus(self, &summary);
        summary.stats.seconds = self.elapsed().as_secs_f64();
        summary
    }

    fn extraction(&self) -> Extractor {
        let default = extract::default_for(self.subject.options().engine);
        (self.config.extraction).unwrap_or(Extractor::BuiltIn(default))
    }

    /// Wraps a corpus that no finished augmentation has made: the seed alone, or a checkpoint.
    fn without_origin(&self, corpus: Corpus) -> Exploration {
        Exploration::new(corpus, self.provenance.clone())
    }

    /// Adds to `context` the session's cache, and what an external `method` needs to know of the
    /// benchmark target.
    fn complete_context<'a>(
        &'a self,
        mut context: MethodContext<'a>,
        method: Option<&ExternalMethod>,
    ) -> Result<MethodContext<'a>, Error> {
        if let Some((target, method)) = self.target.as_ref().zip(method) {
            context.own_build = target.own_build(&method.name)?;
            context.examples = Some(&target.id);
        }
        context.handover = Some(&self.handover);
        Ok(context)
    }
}

/// Finds the known root-cause lines in the program, and warns of those that have no code.
pub fn locate_truth(truth: &mut GroundTruth, program: &Program, monitor: &Monitor) {
    let lines = Vec::from_iter(truth.locate(program).iter().map(ToString::to_string));
    let path = program.path().display();
    match &lines[..] {
        [] => {}
        [line] => monitor.warn(&format!("the accepted line {line} has no code in {path}")),
        _ => monitor.warn(&format!(
            "the accepted lines {} have no code in {path}",
            lines.join(", ")
        )),
    }
}
