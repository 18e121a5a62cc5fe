//! Runs a plan's trials in parallel on this machine. `cluster` runs them on other machines.

use std::fmt::Display;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Error;
use super::builds::PreparedBuilds;
use super::plan::Trial;
use super::trial::{TrialRunner, TrialSettings};
use crate::base::disk;
use crate::base::pool::{Deadline, Pool, run_workers};
use crate::console;

/// An error, with the name of the trial or the target that it happened to.
pub struct TrialFailure {
    pub name: String,
    pub error: Error,
}

impl TrialFailure {
    pub fn each(name: impl Display, errors: Vec<Error>) -> impl Iterator<Item = Self> {
        errors.into_iter().map(move |error| Self {
            name: name.to_string(),
            error,
        })
    }

    pub fn report(&self) {
        let Self { name, error } = self;
        console::note(&disk::with_advice(format!("error: {name}: {error}"), error));
    }
}

/// Prints that `trial` was the `number`th of `total` to end.
pub fn note_ended(number: usize, total: usize, trial: &Trial<'_>, errors: &[Error]) {
    let outcome = if errors.is_empty() { "done" } else { "failed" };
    console::note(&format!("[{number}/{total}] {trial}: {outcome}"));
}

/// Runs `concurrency` trials at a time, until all have ended or the user interrupts. The trials of
/// a target that has no build are skipped.
pub fn run_locally(
    trials: &[Trial<'_>],
    builds: &PreparedBuilds,
    settings: &TrialSettings,
    concurrency: usize,
) -> Vec<TrialFailure> {
    let ready: Vec<_> = (trials.iter())
        .filter_map(|trial| Some((trial, builds.targets.get(&trial.target.id)?)))
        .collect();
    let pool = Pool::without_progress(&ready, Deadline::after(None, console::monitor()));
    let ended = AtomicUsize::new(0);
    let work = || {
        let mut failures = Vec::new();
        for (_, (trial, built)) in pool.take() {
            let errors = TrialRunner::new(trial, settings, built.build.clone()).execute(built);
            // On a full disk, further trials would only spend their time and then be lost too.
            if errors.iter().any(|error| disk::is_full(error)) && pool.close() {
                console::warn("a disk is full, so no further trial is started");
            }
            if ready.len() > 1 && !console::is_interrupted() {
                let number = ended.fetch_add(1, Ordering::Relaxed) + 1;
                note_ended(number, ready.len(), trial, &errors);
            }
            failures.extend(TrialFailure::each(trial, errors));
        }
        failures
    };
    let workers = concurrency.min(ready.len());
    let by_worker = run_workers(workers, |_| in_trial_thread_pool(settings, work));
    let mut failures = Vec::from_iter(by_worker.into_iter().flatten());
    failures.sort_by(|a, b| a.name.cmp(&b.name));
    failures
}

/// Builds the targets of `trials`, and then runs those as [`run_locally`] does.
pub fn build_and_run(
    trials: &[Trial<'_>],
    settings: &TrialSettings,
    concurrency: usize,
) -> Vec<TrialFailure> {
    let (builds, mut failures) = PreparedBuilds::make(trials, settings);
    failures.extend(run_locally(trials, &builds, settings, concurrency));
    failures
}

/// Limits a trial's parallel loops to its share of the cores. Rayon's global pool would use all.
fn in_trial_thread_pool<T: Send>(settings: &TrialSettings, work: impl FnOnce() -> T + Send) -> T {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(settings.options.jobs);
    match pool.build() {
        Ok(pool) => pool.install(work),
        Err(_) => work(),
    }
}
