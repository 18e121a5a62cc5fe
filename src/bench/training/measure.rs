//! Measures one bug in this process. All methods share one session, so the program is read and the
//! crash is confirmed only once.

use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use super::measurement::{
    CAUSAL, FEATURES, MeasureSettings, Measurement, MethodResult, PROGRESS, RUN, STACK,
};
use super::selection::BugIdentity;
use crate::base::{disk, stored};
use crate::bench::Error;
use crate::bench::builds::build_target;
use crate::bench::target::{DEFAULT_SEED, Target};
use crate::console;
use crate::engine::exec::{self, Options};
use crate::methods::corpus::Corpus;
use crate::methods::rank::{GroundTruth, Metrics, Ranking};
use crate::methods::{Extractor, MethodCatalog};
use crate::session::exploration::Exploration;
use crate::session::{self, Case, Config, CorpusSource, Destination, Session};

/// The state of one bug's measurement.
struct BugRun<'a> {
    measurement: Measurement,
    folder: &'a Path,
    start: Instant,
}

/// Measures a bug, and keeps the result in `folder` as [`PROGRESS`]. The failure of a method is
/// part of that result, so only an interruption or a fault of the disk is an error.
pub fn measure(
    target: &Target,
    bug: BugIdentity,
    settings: &MeasureSettings,
    methods: &MethodCatalog,
    folder: &Path,
) -> Result<(), Error> {
    let mut run = BugRun {
        measurement: Measurement::new(bug, target, settings),
        folder,
        start: Instant::now(),
    };
    let result = run.run_methods(target, settings, methods);
    run.save("start", result)
}

impl BugRun<'_> {
    fn run_methods(
        &mut self,
        target: &Target,
        settings: &MeasureSettings,
        methods: &MethodCatalog,
    ) -> Result<(), Error> {
        let time = Duration::from_secs_f64(settings.seconds);
        let config = Config {
            time: Some(time),
            executions: settings.executions,
            rng_seed: Some(settings.rng_seed),
            augmentation: methods.augmentation(&settings.augmentation)?,
            extraction: Some(methods.extraction(CAUSAL)?),
        };
        let others =
            (settings.extractions.iter()).filter(|name| ![CAUSAL, STACK].contains(&&***name));
        let others: Vec<_> = Result::from_iter(others.map(|name| methods.extraction(name)))?;
        let externals = others.iter().filter_map(|method| method.external());
        let builds = build_target(target, externals.chain(config.augmentation.external()))?;
        let case = Case {
            command: builds.usual.clone(),
            seed: target.seed(None)?,
            target: Some(builds),
            seed_name: Some(DEFAULT_SEED.to_owned()),
        };
        let options = Options {
            jobs: settings.cores,
            repeatable: settings.repeatable,
            monitor: console::monitor().clone(),
            ..Options::default()
        };
        let mut session = Session::start(case, config, options)?;
        self.measurement.kind = Some(session.subject.crash().kind.to_string());
        let mut truth = target.truth()?;
        session::locate_truth(&mut truth, session.subject.program(), console::monitor());

        // The stack comes first, so that no other method's failure can take its rank away.
        let seed_alone = Corpus::from_seed(session.subject.seed());
        self.rank(&session, methods.extraction(STACK)?, &seed_alone, &truth)?;
        let mut corpus = None;
        let result = self.explain(&mut session, &truth);
        self.save(CAUSAL, result.map(|explored| corpus = Some(explored)))?;
        for method in others {
            if corpus.is_some() || !method.needs_corpus() {
                session.restart_clock();
                let corpus = corpus.as_ref().unwrap_or(&seed_alone);
                self.rank(&session, method, corpus, &truth)?;
            }
        }
        Ok(())
    }

    /// Runs the default analysis as `explain` does, and keeps its inputs and features.
    fn explain(&mut self, session: &mut Session, truth: &GroundTruth) -> Result<Corpus, Error> {
        let Measurement { bug, settings, .. } = &self.measurement;
        let earlier = (settings.inputs_from.as_ref()).map(|work| work.join(&bug.id).join(RUN));
        let stored = earlier.as_deref().map(Exploration::load).transpose()?;
        let destination = Destination::claim(Some(self.folder.join(RUN)), false, Vec::new())?;
        let source = match stored.zip(earlier.as_deref()) {
            Some((stored, folder)) => CorpusSource::Stored(stored, folder),
            None => CorpusSource::Explore,
        };
        let (exploration, explanation, writer) = session.run(source, None, &destination)?;
        writer.map_or(Ok(()), |writer| writer?.commit())?;
        if let Some(features) = &explanation.evidence.features {
            let path = self.folder.join(FEATURES);
            disk::write_atomically(&path, stored::to_compact_json(features))?;
        }
        let (stats, usage) = (&explanation.stats, &mut self.measurement.usage);
        usage.executions = stats.executions;
        (usage.crashing, usage.passing) = (stats.crashing, stats.passing);
        self.measurement.warnings = explanation.warnings;
        self.measurement.diagnosis = explanation.evidence.diagnosis;
        self.measurement.confidence = explanation.evidence.confidence;
        let ranking =
            Ranking::from_iter(explanation.locations.into_iter().map(|line| line.suspect));
        let result = MethodResult::new(&ranking, Metrics::new(&ranking, truth), stats.seconds);
        self.measurement.methods.insert(CAUSAL.to_owned(), result);
        Ok(exploration.corpus)
    }

    fn rank(
        &mut self,
        session: &Session,
        method: Extractor,
        corpus: &Corpus,
        truth: &GroundTruth,
    ) -> Result<(), Error> {
        let start = Instant::now();
        let result = session.rank(method, corpus, None).map(|ranking| {
            let seconds = start.elapsed().as_secs_f64();
            let result = MethodResult::new(&ranking, Metrics::new(&ranking, truth), seconds);
            (self.measurement.methods).insert(method.name().to_owned(), result);
        });
        self.save(method.name(), result.map_err(Error::from))
    }

    /// Notes how a step has ended, and stores the measurement so far.
    fn save(&mut self, step: &str, result: Result<(), Error>) -> Result<(), Error> {
        let measurement = &mut self.measurement;
        match result {
            _ if console::is_interrupted() => return Err(exec::Error::Interrupted.into()),
            Err(error) if error.is_disk_fault() => return Err(error),
            Err(error) => measurement.errors.push(format!("{step}: {error}")),
            Ok(()) => {}
        }
        console::monitor().merge_warnings(&mut measurement.warnings);
        measurement.usage.seconds = self.start.elapsed().as_secs_f64();
        let usages = [UsageWho::RUSAGE_SELF, UsageWho::RUSAGE_CHILDREN].map(getrusage);
        if let [Ok(own), Ok(children)] = usages {
            let times = [own, children].map(|usage| usage.user_time() + usage.system_time());
            measurement.usage.cpu_seconds = (times[0] + times[1]).num_milliseconds() as f64 / 1e3;
            measurement.usage.peak_mb = own.max_rss() as u64 >> 10;
        }
        measurement.write(&self.folder.join(PROGRESS))
    }
}
