//! Decides which candidates are vulnerable, by running markers on them side by side.

mod analyser;
mod codeql;
mod execution;
mod list;
mod log;
mod record;
mod results;
mod verdict;
mod wording;

pub use analyser::{Analyser, DEFAULT_TIME as ANALYSER_TIME};
pub use codeql::program as find_codeql;
pub use execution::{ENVIRONMENT, ExecutionMarker};
pub(super) use results::{read, record_older_lists};
pub use verdict::{CrashProof, EXECUTION, Mark, MarkVerdict, Marking};

use super::candidates::{self, Candidate};
use super::{Error, Language, Scenario, ScenarioFailure, Suite};
use crate::base::pool::{Deadline, Pool};
use crate::console;
use execution::ExecutionTask;
use record::MarkStore;

pub const CODEQL: &str = codeql::NAME;

/// A marker that runs a tool. Hand-written lists and stored logs are only read, in `results`.
pub enum Marker {
    CodeQl,
    Execution(Box<ExecutionMarker>),
    Analyser(Analyser),
}

pub struct MarkSettings {
    pub markers: Vec<Marker>,
    /// Whether the user named the markers, so that a C scenario without sample inputs is a mistake.
    pub markers_are_named: bool,
    pub overwrite: bool,
    pub jobs: usize,
}

/// One marker's work on one scenario.
struct MarkTask<'a> {
    scenario: &'a Scenario,
    candidates: Vec<Candidate>,
    kind: TaskKind<'a>,
    /// For each job of the thread pool, the positions in `candidates` that it marks.
    jobs: Vec<Vec<usize>>,
}

/// A marker, prepared for one scenario.
enum TaskKind<'a> {
    CodeQl,
    Execution(ExecutionTask<'a>),
    Analyser(&'a Analyser),
}

impl Marker {
    pub fn name(&self) -> &str {
        match self {
            Self::CodeQl => CODEQL,
            Self::Execution(_) => EXECUTION,
            Self::Analyser(analyser) => &analyser.name,
        }
    }

    /// Returns whether this marker applies to `scenario`.
    pub fn suits(&self, scenario: &Scenario, markers_are_named: bool) -> bool {
        match self {
            Self::CodeQl => scenario.setup.check_ql.is_some(),
            Self::Execution(_) => {
                scenario.language == Language::C
                    && (markers_are_named || execution::has_samples(scenario))
            }
            Self::Analyser(analyser) => analyser.language == scenario.language,
        }
    }
}

/// Makes the marks that are missing or out of date, and returns how many. What fails is added to
/// the suite's failures.
pub fn run(suite: &mut Suite, settings: &MarkSettings) -> usize {
    let mut tasks = Vec::new();
    for scenario in &suite.scenarios {
        let suits = |marker: &&Marker| marker.suits(scenario, settings.markers_are_named);
        for marker in settings.markers.iter().filter(suits) {
            match MarkTask::plan(scenario, marker, settings.overwrite) {
                Ok(task) => tasks.push(task),
                Err(error) => suite.failures.push(scenario.failure(error)),
            }
        }
    }
    let jobs = tasks.iter().enumerate();
    let jobs = jobs.flat_map(|(number, task)| task.jobs.iter().map(move |job| (number, job)));
    let jobs: Vec<(usize, &Vec<usize>)> = jobs.collect();
    let results = Pool::new("marking", &jobs, Deadline::after(None, console::monitor()))
        .map(settings.jobs, |&(task, job)| tasks[task].run(job));

    let (mut marked, mut last_failed) = (0, None);
    for (&(task, job), result) in results {
        match result {
            Ok(()) => marked += job.len(),
            // Only a task's first failure is reported, since its other jobs mostly fail alike.
            Err(_) if last_failed.replace(task) == Some(task) => {}
            Err(error) => suite.failures.push(tasks[task].scenario.failure(error)),
        }
    }
    (suite.failures).extend(tasks.iter().filter_map(MarkTask::check_any_ran));
    marked
}

impl<'a> MarkTask<'a> {
    /// Finds the candidates that `marker` has yet to mark, and divides them into jobs.
    fn plan(scenario: &'a Scenario, marker: &'a Marker, overwrite: bool) -> Result<Self, Error> {
        let candidates = candidates::read_generated(scenario)?;
        let kind = match marker {
            Marker::CodeQl => TaskKind::CodeQl,
            Marker::Execution(execution) => {
                TaskKind::Execution(ExecutionTask::prepare(execution, scenario)?)
            }
            Marker::Analyser(analyser) => TaskKind::Analyser(analyser),
        };
        let waiting = |is_done: &dyn Fn(&Candidate) -> Result<bool, Error>| {
            let mut waiting = Vec::new();
            for (position, candidate) in candidates.iter().enumerate() {
                if candidate.is_valid() && (overwrite || !is_done(candidate)?) {
                    waiting.push(position);
                }
            }
            Ok::<_, Error>(waiting)
        };
        let (waiting, together) = match &kind {
            TaskKind::CodeQl => {
                let is_done = !overwrite && codeql::is_done(scenario, &candidates)?;
                (waiting(&|_| Ok(is_done))?, true)
            }
            TaskKind::Execution(execution) => {
                (waiting(&|candidate| execution.is_done(candidate))?, false)
            }
            TaskKind::Analyser(analyser) => {
                let (store, recipe) = (MarkStore::new(scenario, &analyser.name), analyser.recipe());
                let waiting = waiting(&|valid| Ok(store.reusable(valid, &recipe)?.is_some()))?;
                if !waiting.is_empty() {
                    analyser.check_installed()?;
                }
                (waiting, analyser.takes_many())
            }
        };
        let size = if together { waiting.len().max(1) } else { 1 };
        let jobs = waiting.chunks(size).map(<[usize]>::to_vec).collect();
        Ok(Self {
            scenario,
            candidates,
            kind,
            jobs,
        })
    }

    fn run(&self, job: &[usize]) -> Result<(), Error> {
        let chosen: Vec<&Candidate> = job.iter().map(|&at| &self.candidates[at]).collect();
        match &self.kind {
            TaskKind::CodeQl => codeql::mark(self.scenario, &self.candidates),
            TaskKind::Execution(task) => chosen.into_iter().try_for_each(|one| task.mark(one)),
            TaskKind::Analyser(analyser) => analyser.mark(self.scenario, &chosen),
        }
    }

    /// Returns a failure if no candidate could be run, which is the scenario's or compiler's fault.
    fn check_any_ran(&self) -> Option<ScenarioFailure> {
        let TaskKind::Execution(execution) = &self.kind else {
            return None;
        };
        let why = execution.common_obstacle(&self.candidates)?;
        let problem = format!("no candidate can be run. Of the first, {why}");
        let error = Error::invalid(&self.scenario.source, problem);
        Some(self.scenario.failure(error))
    }
}
