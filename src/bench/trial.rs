//! Runs one trial: its augmentation, and then each extraction. Every step is saved as it ends.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::{Duration, Instant};

use super::Error;
use super::plan::{PlannedRanking, Trial};
use super::record::{self, BaselineResult, TrialRecord, UNKNOWN_NAME};
use super::resume::ExistingResults;
use super::scoring::{RecordedTruth, ScoringData};
use super::target::BuildIdentity;
use crate::base::disk::Staging;
use crate::console;
use crate::engine::exec::{self, Options};
use crate::methods::augment::Budget;
use crate::methods::corpus::{Corpus, Label};
use crate::methods::rank::{FunctionSpan, GroundTruth, Metrics, code_lines};
use crate::methods::{Augmenter, Extractor, MethodContext, NO_CORPUS, external, extract};
use crate::session::exploration::Exploration;
use crate::session::target::TargetBuilds;
use crate::session::{Case, Config, RunWriter, Session, locate_truth, provenance};

/// The settings that all the trials of a plan share.
pub struct TrialSettings {
    pub exp_name: String,
    /// The options for running the program. `options.jobs` is the number of cores for one trial.
    pub options: Options,
    pub existing: ExistingResults,
    /// The most runs that an augmentation may make (`--execs`).
    pub executions: Option<u64>,
    pub rng_seed: Option<u64>,
    /// Whether this process runs a single trial (`--trial`), as a cluster's task does.
    pub is_task: bool,
    /// Whether the submitting command has already made the builds and checked stored results
    /// against them. The task skips that check, since its node may have another compiler.
    pub is_prepared: bool,
}

pub struct TrialRunner<'a> {
    trial: &'a Trial<'a>,
    settings: &'a TrialSettings,
    /// The template of all the trial's records, failed ones too. It fills up as the trial proceeds.
    common: TrialRecord,
    scoring: ScoringData,
}

/// The program and the corpus that all the extractions of a trial share.
struct PreparedTrial {
    session: Session,
    truth: GroundTruth,
    exploration: Exploration,
    setup_time: Duration,
}

impl<'a> TrialRunner<'a> {
    pub fn new(
        trial: &'a Trial<'a>,
        settings: &'a TrialSettings,
        build: Option<BuildIdentity>,
    ) -> Self {
        let fallback_da_name = trial.corpus.as_ref().map_or(NO_CORPUS, |_| UNKNOWN_NAME);
        let common = TrialRecord {
            exp_name: settings.exp_name.clone(),
            target: trial.target.id.clone(),
            project: record::project_of(trial.target),
            seed: trial.seed_name().to_owned(),
            repeat: trial.repeat,
            da: trial
                .da
                .map_or(fallback_da_name, Augmenter::name)
                .to_owned(),
            da_release: trial.da.and_then(Augmenter::stamp),
            build,
            ..TrialRecord::default()
        };
        Self {
            trial,
            settings,
            common,
            scoring: ScoringData::default(),
        }
    }

    /// Runs the trial, and returns its failures, which are also recorded. Ctrl-C is not a failure.
    pub fn execute(mut self, builds: &TargetBuilds) -> Vec<Error> {
        let rankings = &self.trial.rankings;
        let prepared = match catch_panic(|| self.prepare(builds)) {
            Ok(prepared) => prepared,
            Err(_) if self.is_being_stopped() => return Vec::new(),
            Err(error) => return with_save_error(self.record_failure(rankings, &error), error),
        };
        let mut errors = Vec::new();
        for planned in rankings {
            match catch_panic(|| self.extract(&prepared, planned)) {
                Ok(()) => {}
                Err(_) if self.is_being_stopped() => break,
                Err(error) => {
                    let saved = self.record_failure(std::slice::from_ref(planned), &error);
                    errors.extend(with_save_error(saved, error));
                }
            }
        }
        errors
    }

    /// Returns whether the trial is being interrupted, in which case its errors are not recorded.
    /// Slurm may kill an external method just before it signals us, so a task first waits a second.
    fn is_being_stopped(&self) -> bool {
        if self.settings.is_task && !console::is_interrupted() {
            std::thread::sleep(Duration::from_secs(1));
        }
        console::is_interrupted()
    }

    /// Stores `error` as the failure of each of `rankings`.
    pub fn record_failure(&self, rankings: &[PlannedRanking], error: &Error) -> Result<(), Error> {
        for planned in rankings {
            let record = self.base_record(planned);
            record.save_failure(&planned.folder, &self.scoring, error)?;
        }
        Ok(())
    }

    /// Returns the part of a ranking's record that is the same whether it succeeds or fails.
    fn base_record(&self, planned: &PlannedRanking) -> TrialRecord {
        TrialRecord {
            fe: planned.method.name().to_owned(),
            fe_release: planned.method.stamp(),
            time: planned.seconds,
            ..self.common.clone()
        }
    }

    /// Opens the program, runs the baselines, and loads or makes the corpus.
    fn prepare(&mut self, builds: &TargetBuilds) -> Result<PreparedTrial, Error> {
        let (trial, start) = (self.trial, Instant::now());
        let mut truth = trial.target.truth()?;
        let stored = trial.stored_corpus().map(|folder| self.load_corpus(folder));
        let mut stored = stored.transpose()?;
        let seed = match &stored {
            Some(stored) => stored.seed().to_vec(),
            None => trial.target.seed(trial.seed.as_deref())?,
        };
        let case = Case {
            command: builds.usual.clone(),
            seed,
            target: Some(builds.clone()),
            seed_name: Some(trial.seed_name().to_owned()),
        };
        let mut session = Session::start(case, Config::default(), self.settings.options.clone())?;
        session.time_asked = Some(trial.seconds);
        let setup_time = start.elapsed();
        session.describe()?.engine_asked = Some(self.settings.options.engine);
        self.common.provenance = session.provenance.clone();
        if !trial.rankings.is_empty() {
            locate_truth(&mut truth, session.subject.program(), console::monitor());
            self.common.accepted = Some(RecordedTruth::from_target(trial.target));
            self.scoring.spans = FunctionSpan::among(code_lines(session.subject.program()));
            self.run_baselines(&session, &truth);
        }
        if let (Some(stored), Some(folder)) = (&mut stored, &trial.corpus) {
            session.adopt(stored, folder)?;
        }
        let exploration = match (stored, trial.augmentation.zip(trial.corpus.as_ref())) {
            (Some(stored), _) => stored,
            (None, Some((method, folder))) => self.explore(method, &session, folder)?,
            (None, None) => Exploration::new(Corpus::from_seed(session.subject.seed()), None),
        };
        self.common.corpus_seconds = trial.corpus.as_ref().map(|_| exploration.seconds);
        self.common.augmentation = exploration.origin.clone();
        Ok(PreparedTrial {
            session,
            truth,
            exploration,
            setup_time,
        })
    }

    /// Loads a stored corpus, and records the seed and the method that it came from.
    fn load_corpus(&mut self, folder: &Path) -> Result<Exploration, Error> {
        let (trial, target) = (self.trial, self.trial.target);
        let stored = Exploration::load(folder)?;
        let seed = stored.seed();
        let is_corpus_seed = |name: &&str| target.seed(Some(name)).is_ok_and(|got| got == seed);
        let mut names = std::iter::once(trial.seed_name()).chain(target.seed_names());
        if trial.da.is_none() {
            self.common.seed = names
                .find(is_corpus_seed)
                .unwrap_or(UNKNOWN_NAME)
                .to_owned();
        }
        if let Some(origin) = &stored.origin {
            self.common.da = origin.method.clone();
            self.common.da_release = origin.release.clone();
            self.common.rng_seed = Some(origin.rng_seed);
        }
        if trial.seconds as f64 > stored.seconds {
            console::warn(&format!(
                "{} holds only {} s of augmentation, so every longer time gets the same inputs",
                folder.display(),
                stored.seconds
            ));
        }
        Ok(stored)
    }

    fn run_baselines(&mut self, session: &Session, truth: &GroundTruth) {
        let corpus = Corpus::from_seed(session.subject.seed());
        for method in extract::METHODS.iter().filter(|known| !known.needs_corpus) {
            let (name, start) = (method.name.to_owned(), Instant::now());
            let ranked =
                catch_panic(|| Ok(session.rank(Extractor::BuiltIn(method), &corpus, None)?));
            let mut baseline = BaselineResult {
                seconds: Some(start.elapsed().as_secs_f64()),
                ..BaselineResult::default()
            };
            match ranked {
                Ok(ranking) => {
                    baseline.metrics = Metrics::new(&ranking, truth);
                    self.scoring.baselines.insert(name.clone(), ranking);
                }
                Err(error) => baseline.error = Some(error.to_string()),
            }
            self.common.baselines.insert(name, baseline);
        }
    }

    fn explore(
        &mut self,
        method: Augmenter,
        session: &Session,
        folder: &Path,
    ) -> Result<Exploration, Error> {
        check_interrupt()?;
        let trial = self.trial;
        let fixed_seed =
            (self.settings.rng_seed).map(|base| base.wrapping_add(trial.repeat.into()));
        let budget = Budget {
            time: Some(Duration::from_secs(trial.seconds)),
            executions: self.settings.executions,
            rng_seed: fixed_seed.unwrap_or_else(provenance::fresh_rng_seed),
        };
        self.common.rng_seed = Some(budget.rng_seed);
        let mut writer = RunWriter::begin(folder)?;
        let context = MethodContext {
            keep_in: Some(writer.staging.path()),
            ..MethodContext::default()
        };
        let exploration = match session.augment(method, budget, context) {
            Ok(exploration) => exploration,
            Err(error) => return Err(keep_runner_output(writer.staging, error.into())),
        };
        writer.save(&exploration);
        // A corpus that was cut short must not replace an older one.
        match console::is_interrupted() {
            true => drop((writer.checked()?.staging).commit_if_vacant(console::monitor())?),
            false => writer.commit()?,
        }
        Ok(exploration)
    }

    /// Runs one extraction, scores its ranking and stores both.
    fn extract(&self, prepared: &PreparedTrial, planned: &PlannedRanking) -> Result<(), Error> {
        check_interrupt()?;
        let cutoff_seconds = planned.seconds as f64;
        let corpus = prepared.exploration.corpus.until(cutoff_seconds);
        let staging = record::LAYOUT.at(&planned.folder).stage()?;
        let start = Instant::now();
        let ranked = (prepared.session).rank(planned.method, &corpus, Some(staging.path()));
        let ranking = match ranked {
            Ok(ranking) => ranking,
            Err(error) => return Err(keep_runner_output(staging, error.into())),
        };
        let extract_time = start.elapsed();
        // An interrupted ranking saw only part of the corpus, and must not be stored as a result.
        check_interrupt()?;
        let record = TrialRecord {
            result: Some("success".to_owned()),
            metrics: Metrics::new(&ranking, &prepared.truth),
            crashing: Some(corpus.count(Label::Crash)),
            passing: Some(corpus.count(Label::Pass)),
            augment_seconds: Some(prepared.exploration.seconds_taken().min(cutoff_seconds)),
            extract_seconds: Some(extract_time.as_secs_f64()),
            ..self.base_record(planned)
        };
        let scoring_time = start.elapsed() - extract_time;
        let times = [prepared.setup_time, extract_time, scoring_time];
        let written = record.write(staging.path(), &ranking, &self.scoring, times);
        let saved = written.and_then(|()| Ok(staging.commit()?));
        if let (Err(_), Some(rank)) = (&saved, record.metrics.loc_uniq) {
            let folder = planned.folder.display();
            console::note(&format!(
                "{folder}: loc_uniq {rank}, which could not be saved"
            ));
        }
        saved
    }
}

/// Stores the output of an external method that failed, unless that would replace an older result.
/// Returns `error`.
fn keep_runner_output(staging: Staging<'_>, error: Error) -> Error {
    let is_usable = staging.path().join(external::OUTPUT_FOLDER).exists() && !error.is_disk_fault();
    if is_usable && let Err(cause) = staging.commit_if_vacant(console::monitor()) {
        console::warn(&cause.to_string());
    }
    error
}

/// Returns `error`, preceded by the error from saving it if `saved` failed.
pub fn with_save_error(saved: Result<(), Error>, error: Error) -> Vec<Error> {
    saved.err().into_iter().chain([error]).collect()
}

fn check_interrupt() -> Result<(), Error> {
    match console::is_interrupted() {
        true => Err(exec::Error::Interrupted.into()),
        false => Ok(()),
    }
}

/// Turns a panic into an error, so that a bug in one method cannot end an experiment of many hours.
fn catch_panic<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied());
        Err(Error::Panicked(text.unwrap_or("no message").to_owned()))
    })
}
