//! Doing independent jobs side by side.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crate::interrupt;
use crate::progress::Progress;

/// The results of the jobs that ended before any Ctrl-C, in the order of the jobs.
///
/// These are plain threads because a job uses rayon itself, whose workers would start another job
/// in the middle of a timed one.
pub fn run<'a, J: Sync, T: Send>(
    label: &str,
    jobs: &'a [J],
    lanes: usize,
    work: impl Fn(&'a J) -> T + Sync,
) -> Vec<(&'a J, T)> {
    let progress = Progress::start(label, Some(jobs.len() as u64));
    let (next, ended) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let lane = || {
        let mut results = Vec::new();
        loop {
            let number = next.fetch_add(1, Ordering::Relaxed);
            let Some(job) = jobs.get(number).filter(|_| !interrupt::requested()) else {
                return results;
            };
            let result = work(job);
            if !interrupt::requested() {
                results.push((number, result));
            }
            let ended = ended.fetch_add(1, Ordering::Relaxed) + 1;
            progress.set(ended as u64, &format!("{ended} of {}", jobs.len()));
        }
    };
    let mut results: Vec<(usize, T)> = thread::scope(|scope| {
        let lanes = (0..lanes.min(jobs.len())).map(|_| scope.spawn(lane));
        let lanes = lanes.collect::<Vec<_>>().into_iter();
        lanes
            .flat_map(|it| {
                it.join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
            .collect()
    });
    results.sort_by_key(|&(number, _)| number);
    let with_job = |(number, result)| (&jobs[number], result);
    results.into_iter().map(with_job).collect()
}
