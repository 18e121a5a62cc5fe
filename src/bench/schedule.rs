//! Running a plan's trials side by side on this machine.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use super::Error;
use super::plan::Trial;
use super::trial::{Run, Settings};
use crate::exec::Command;
use crate::{interrupt, progress};

/// Something that went wrong, with the trial or target that it befell.
pub struct Failure {
    pub what: String,
    pub error: Error,
}

/// Runs `lanes` trials at a time until all have ended or the user interrupts.
pub fn run_locally(trials: &[Trial<'_>], settings: &Settings, lanes: usize) -> Vec<Failure> {
    let (commands, mut failures) = build_targets(trials, settings);
    let ready: Vec<_> = (trials.iter())
        .filter_map(|trial| Some((trial, commands.get(trial.target.id.as_str())?.as_ref()?)))
        .collect();
    let (next, ended) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let work = || {
        let mut failures = Vec::new();
        while !interrupt::requested()
            && let Some((trial, command)) = ready.get(next.fetch_add(1, Ordering::Relaxed))
        {
            let errors = Run::new(trial, settings).execute(command);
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
    thread::scope(|scope| {
        let lanes =
            (0..lanes.min(ready.len())).map(|_| scope.spawn(|| on_own_pool(settings, work)));
        for lane in lanes.collect::<Vec<_>>() {
            failures.extend(lane.join().expect("trials catch their own panics"));
        }
    });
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

/// Builds before any trial starts, since a compiler would take cores from timed work.
/// A target that fails to build has no command, and its trials are recorded as failed.
fn build_targets<'a>(
    trials: &[Trial<'a>],
    settings: &Settings,
) -> (BTreeMap<&'a str, Option<Command>>, Vec<Failure>) {
    let (mut commands, mut failures) = (BTreeMap::new(), Vec::new());
    for &Trial { target, .. } in trials {
        if commands.contains_key(target.id.as_str()) {
            continue;
        }
        let built = target.build().map_err(Error::from);
        if interrupt::requested() {
            break;
        }
        commands.insert(
            target.id.as_str(),
            built.as_ref().ok().map(|it| it.command.clone()),
        );
        if let Err(error) = built {
            let mut affected = trials.iter().filter(|trial| trial.target.id == target.id);
            let recorded = affected.try_for_each(|trial| Run::new(trial, settings).fail(&error));
            let errors = recorded.err().into_iter().chain([error]);
            failures.extend(errors.map(|error| Failure {
                what: target.id.clone(),
                error,
            }));
        }
    }
    (commands, failures)
}
