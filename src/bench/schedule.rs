//! Running a plan's trials side by side on this machine.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::Error;
use super::builds::Builds;
use super::plan::Trial;
use super::trial::{Run, Settings};
use crate::base::pool::{Deadline, Pool, run_workers};
use crate::base::{disk, interrupt, progress};

/// Something that went wrong, with the trial or target that it befell.
pub struct Failure {
    pub what: String,
    pub error: Error,
}

impl Failure {
    pub fn report(&self) {
        let Self { what, error } = self;
        progress::note(&disk::with_advice(format!("error: {what}: {error}"), error));
    }
}

/// Runs `lanes` trials at a time until all have ended or the user interrupts. Those of a target
/// that has no build are passed over.
pub fn run_locally(
    trials: &[Trial<'_>],
    builds: &Builds,
    settings: &Settings,
    lanes: usize,
) -> Vec<Failure> {
    let ready: Vec<_> = (trials.iter())
        .filter_map(|trial| Some((trial, builds.targets.get(&trial.target.id)?)))
        .collect();
    let pool = Pool::without_progress(&ready, Deadline::after(None, progress::monitor()));
    let ended = AtomicUsize::new(0);
    let work = || {
        let mut failures = Vec::new();
        for (_, (trial, programs)) in pool.take() {
            let errors = Run::new(trial, settings, programs.build.clone()).execute(programs);
            // On a full disk the others would only spend their time and then be lost too.
            if errors.iter().any(|error| disk::is_full(error)) && pool.close() {
                progress::warn("a disk is full, so no further trial is started");
            }
            if ready.len() > 1 && !interrupt::requested() {
                let number = ended.fetch_add(1, Ordering::Relaxed) + 1;
                let outcome = if errors.is_empty() { "done" } else { "failed" };
                progress::note(&format!("[{number}/{}] {trial}: {outcome}", ready.len()));
            }
            failures.extend(errors.into_iter().map(|error| Failure {
                what: trial.to_string(),
                error,
            }));
        }
        failures
    };
    let lanes = run_workers(lanes.min(ready.len()), |_| on_own_pool(settings, work));
    let mut failures = Vec::from_iter(lanes.into_iter().flatten());
    failures.sort_by(|a, b| a.what.cmp(&b.what));
    failures
}

/// Keeps a trial's parallel loops to its own cores, where the shared pool would take them all.
fn on_own_pool<T: Send>(settings: &Settings, work: impl FnOnce() -> T + Send) -> T {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(settings.options.jobs);
    match pool.build() {
        Ok(pool) => pool.install(work),
        Err(_) => work(),
    }
}
