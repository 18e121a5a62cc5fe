//! Running one trial: its augmentation, then each extraction, every step saved as it ends.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::{Duration, Instant};

use super::plan::{Trial, Wanted};
use super::record::{self, Baseline, Record, UNNAMED};
use super::scoring::{Accepted, ScoringData};
use super::target::Build;
use super::{Error, truth};
use crate::base::disk::Staging;
use crate::base::{interrupt, progress};
use crate::engine::exec::{self, Options};
use crate::methods::NO_CORPUS;
use crate::methods::augment::Budget;
use crate::methods::corpus::{Corpus, Label};
use crate::methods::external::{self};
use crate::methods::extract;
use crate::methods::rank::{FunctionSpan, GroundTruth, Metrics};
use crate::methods::{Augmenter, Extractor, MethodContext};
use crate::session::exploration::Exploration;
use crate::session::provenance;
use crate::session::target::TargetBuilds;
use crate::session::{Case, Config, RunWriter, Session, locate_truth};

/// What all the trials of a plan share.
pub struct Settings {
    pub exp_name: String,
    /// `jobs` counts the cores of one trial.
    pub options: Options,
    pub executions: Option<u64>,
    pub rng_seed: Option<u64>,
    /// Whether a scheduler has started this process for one trial.
    pub is_task: bool,
    /// Whether the builds were made, and the stored results compared with them, by the command
    /// that submitted this task. The task's own machine may have another compiler.
    pub is_prepared: bool,
}

/// A trial under way.
pub struct Run<'a> {
    trial: &'a Trial<'a>,
    settings: &'a Settings,
    /// What is known so far of every ranking of this trial, failed ones included.
    common: Record,
    scoring: ScoringData,
}

/// What the extractions of one corpus share.
struct Prepared {
    session: Session,
    truth: GroundTruth,
    found: Exploration,
    time_taken: Duration,
}

impl<'a> Run<'a> {
    pub fn new(trial: &'a Trial<'a>, settings: &'a Settings, build: Option<Build>) -> Self {
        let common = Record {
            exp_name: settings.exp_name.clone(),
            target: trial.target.id.clone(),
            seed: trial.seed_name().to_owned(),
            repeat: trial.repeat,
            da: match (trial.da, &trial.corpus) {
                (Some(method), _) => method.name(),
                (None, Some(_)) => UNNAMED,
                (None, None) => NO_CORPUS,
            }
            .to_owned(),
            da_release: trial.da.and_then(Augmenter::stamp),
            build,
            ..Record::default()
        };
        Self {
            trial,
            settings,
            common,
            scoring: ScoringData::default(),
        }
    }

    /// Returns what went wrong, which is also recorded. Ctrl-C is not among that.
    pub fn execute(mut self, programs: &TargetBuilds) -> Vec<Error> {
        let mut errors = Vec::new();
        match guarded(|| self.prepare(programs)) {
            Ok(prepared) => {
                for wanted in &self.trial.rankings {
                    match guarded(|| self.extract(&prepared, wanted)) {
                        Ok(()) => {}
                        Err(_) if self.is_being_stopped() => break,
                        Err(error) => {
                            errors.extend(
                                self.blank(wanted)
                                    .save_failure(&wanted.folder, &self.scoring, &error)
                                    .err(),
                            );
                            errors.push(error);
                        }
                    }
                }
            }
            Err(_) if self.is_being_stopped() => {}
            Err(error) => {
                errors.extend(self.fail(&error).err());
                errors.push(error);
            }
        }
        errors
    }

    /// A scheduler signals a task's processes one by one, so a method may die of it a moment
    /// before we hear of it. That is not the method's failure.
    fn is_being_stopped(&self) -> bool {
        if self.settings.is_task && !interrupt::requested() {
            std::thread::sleep(Duration::from_secs(1));
        }
        interrupt::requested()
    }

    /// Records that none of the trial's rankings could be made.
    pub fn fail(&self, error: &Error) -> Result<(), Error> {
        let mut rankings = self.trial.rankings.iter();
        rankings.try_for_each(|wanted| {
            self.blank(wanted)
                .save_failure(&wanted.folder, &self.scoring, error)
        })
    }

    fn blank(&self, wanted: &Wanted) -> Record {
        Record {
            fe: wanted.method.name().to_owned(),
            fe_release: wanted.method.stamp(),
            time: wanted.seconds,
            ..self.common.clone()
        }
    }

    fn prepare(&mut self, programs: &TargetBuilds) -> Result<Prepared, Error> {
        let (trial, start) = (self.trial, Instant::now());
        let mut truth = truth(trial.target)?;
        let stored = trial
            .corpus
            .as_ref()
            .filter(|_| trial.augmentation.is_none());
        let mut stored = stored.map(|folder| self.load(folder)).transpose()?;
        let seed = match &stored {
            Some(stored) => stored.seed().to_vec(),
            None => trial.target.seed(trial.seed.as_deref())?,
        };
        let case = Case {
            command: programs.usual.clone(),
            seed,
            target: Some(programs.clone()),
            seed_name: Some(trial.seed_name().to_owned()),
        };
        let mut session = Session::start(case, Config::default(), self.settings.options.clone())?;
        let time_taken = start.elapsed();
        session.describe()?.engine_asked = Some(self.settings.options.engine);
        self.common.provenance = session.provenance.clone();
        if !trial.rankings.is_empty() {
            locate_truth(&mut truth, session.subject.program(), progress::monitor());
            self.common.accepted = Some(Accepted::of(trial.target));
            self.scoring.spans = FunctionSpan::all_in(session.subject.program());
            self.run_baselines(&session, &truth);
        }
        if let (Some(stored), Some(folder)) = (&mut stored, &trial.corpus) {
            session.adopt(stored, folder)?;
        }
        let found = match (stored, trial.augmentation.zip(trial.corpus.as_ref())) {
            (Some(stored), _) => stored,
            (None, Some((method, folder))) => self.explore(method, &session, folder)?,
            (None, None) => Exploration::new(Corpus::from_seed(session.subject.seed()), None),
        };
        self.common.corpus_seconds = trial.corpus.as_ref().map(|_| found.seconds);
        self.common.augmentation = found.origin.clone();
        Ok(Prepared {
            session,
            truth,
            found,
            time_taken,
        })
    }

    fn load(&mut self, folder: &Path) -> Result<Exploration, Error> {
        let (trial, target) = (self.trial, self.trial.target);
        let stored = Exploration::load(folder)?;
        let is_its_seed = |name: &&str| target.seed(Some(name)).is_ok_and(|it| it == stored.seed());
        let mut names = std::iter::once(trial.seed_name()).chain(target.seed_names());
        self.common.seed = match (names.find(is_its_seed), trial.da) {
            (_, Some(_)) => trial.seed_name(),
            (found, None) => found.unwrap_or(UNNAMED),
        }
        .to_owned();
        if let Some(origin) = &stored.origin {
            self.common.da = origin.method.clone();
            self.common.da_release = origin.release.clone();
            self.common.rng_seed = Some(origin.rng_seed);
        }
        if trial.seconds as f64 > stored.seconds {
            progress::warn(&format!(
                "{} holds only {} s of augmentation, so every longer time gets the same inputs",
                folder.display(),
                stored.seconds
            ));
        }
        Ok(stored)
    }

    fn run_baselines(&mut self, session: &Session, truth: &GroundTruth) {
        let corpus = Corpus::from_seed(session.subject.seed());
        for method in extract::METHODS
            .iter()
            .filter(|method| !method.needs_corpus)
        {
            let start = Instant::now();
            let ranked = guarded(|| Ok(session.rank(Extractor::BuiltIn(method), &corpus, None)?));
            let baseline = Baseline {
                seconds: Some(start.elapsed().as_secs_f64()),
                metrics: ranked
                    .as_ref()
                    .map(|it| Metrics::new(it, truth))
                    .unwrap_or_default(),
                error: ranked.as_ref().err().map(Error::to_string),
            };
            if let Ok(ranking) = ranked {
                (self.scoring.baselines).insert(method.name.to_owned(), ranking);
            }
            self.common
                .baselines
                .insert(method.name.to_owned(), baseline);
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
        let given = self
            .settings
            .rng_seed
            .map(|base| base.wrapping_add(trial.repeat.into()));
        let budget = Budget {
            time: Some(Duration::from_secs(trial.seconds)),
            executions: self.settings.executions,
            rng_seed: given.unwrap_or_else(provenance::fresh_rng_seed),
        };
        self.common.rng_seed = Some(budget.rng_seed);
        let mut writer = RunWriter::begin(folder)?;
        let context = MethodContext {
            keep_in: Some(writer.staging.path()),
            ..MethodContext::default()
        };
        let found = match session.augment(method, budget, context) {
            Ok(found) => found,
            Err(error) => return Err(with_evidence(writer.staging, error.into())),
        };
        writer.save(&found);
        match interrupt::requested() {
            true => drop((writer.checked()?.staging).commit_if_vacant(progress::monitor())?),
            false => writer.commit()?,
        }
        Ok(found)
    }

    fn extract(&self, prepared: &Prepared, wanted: &Wanted) -> Result<(), Error> {
        check_interrupt()?;
        let corpus = prepared.found.corpus.until(wanted.seconds as f64);
        let staging = record::LAYOUT.at(&wanted.folder).stage()?;
        let start = Instant::now();
        let ranking = match prepared
            .session
            .rank(wanted.method, &corpus, Some(staging.path()))
        {
            Ok(ranking) => ranking,
            Err(error) => return Err(with_evidence(staging, error.into())),
        };
        let extracting = start.elapsed();
        // A ranking from half of the corpus would pass for the method's result.
        check_interrupt()?;
        let record = Record {
            result: Some("success".to_owned()),
            metrics: Metrics::new(&ranking, &prepared.truth),
            crashing: Some(corpus.count(Label::Crash)),
            passing: Some(corpus.count(Label::Pass)),
            augment_seconds: Some(prepared.found.seconds_taken().min(wanted.seconds as f64)),
            extract_seconds: Some(extracting.as_secs_f64()),
            ..self.blank(wanted)
        };
        let times = [
            prepared.time_taken,
            extracting,
            start.elapsed() - extracting,
        ];
        let written = record.write(staging.path(), &ranking, &self.scoring, times);
        let saved = written.and_then(|()| Ok(staging.commit()?));
        if let (Err(_), Some(rank)) = (&saved, record.metrics.loc_uniq) {
            let folder = wanted.folder.display();
            progress::note(&format!(
                "{folder}: loc_uniq {rank}, which could not be saved"
            ));
        }
        saved
    }
}

/// Keeps what a failed runner has left, unless that would cost an older result.
fn with_evidence(staging: Staging<'_>, error: Error) -> Error {
    let is_whole = staging.path().join(external::OUTPUT_FOLDER).exists() && !error.is_disk_fault();
    if is_whole && let Err(lost) = staging.commit_if_vacant(progress::monitor()) {
        progress::warn(&lost.to_string());
    }
    error
}

fn check_interrupt() -> Result<(), Error> {
    match interrupt::requested() {
        true => Err(exec::Error::Interrupted.into()),
        false => Ok(()),
    }
}

/// A fault in one method must not end an experiment of many hours.
fn guarded<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied());
        Err(Error::Panicked(text.unwrap_or("no message").to_owned()))
    })
}
