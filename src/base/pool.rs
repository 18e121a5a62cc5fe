//! A list of work that several threads take from, in order, until a deadline.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::monitor::Monitor;
use super::terminal::Progress;
use crate::engine::exec::{Error, Executor, Runner};
use crate::engine::probe::Probes;

/// The time at which a piece of work must end, if any, and the monitor that can end it sooner.
#[derive(Clone, Copy)]
pub struct Deadline<'a> {
    end: Option<Instant>,
    pub monitor: &'a Monitor,
}

impl<'a> Deadline<'a> {
    pub fn after(time: Option<Duration>, monitor: &'a Monitor) -> Self {
        let end = time.map(|time| Instant::now() + time);
        Self { end, monitor }
    }

    /// Returns a deadline of the same work that is `time` from now.
    pub fn with_time(self, time: Option<Duration>) -> Self {
        Self::after(time, self.monitor)
    }

    pub fn left(self) -> Option<Duration> {
        (self.end).map(|end| end.saturating_duration_since(Instant::now()))
    }

    /// An earlier one, which leaves the rest of the time to later work.
    pub fn share(self, share: f64) -> Self {
        self.with_time(self.left().map(|left| left.mul_f64(share)))
    }

    /// An earlier one, which leaves `time` to later work.
    pub fn less(self, time: Duration) -> Self {
        self.with_time(self.left().map(|left| left.saturating_sub(time)))
    }

    /// The moment, put off if less than `least` is left.
    pub fn end(self, least: Duration) -> Option<Instant> {
        self.left().map(|left| Instant::now() + left.max(least))
    }

    /// Returns whether the time is up or the work has been cancelled.
    pub fn has_passed(self) -> bool {
        self.monitor.is_cancelled() || self.left() == Some(Duration::ZERO)
    }
}

pub struct Pool<'a, T> {
    items: &'a [T],
    next: AtomicUsize,
    deadline: Deadline<'a>,
    /// How many items are done however late it is.
    least: usize,
    progress: Progress,
}

impl<'a, T: Sync> Pool<'a, T> {
    pub fn new(name: &str, items: &'a [T], deadline: Deadline<'a>) -> Self {
        Self {
            progress: deadline.monitor.progress(name, Some(items.len() as u64)),
            next: AtomicUsize::new(0),
            least: 0,
            items,
            deadline,
        }
    }

    /// Does the first item however late it is.
    pub fn with_first(self) -> Self {
        Self { least: 1, ..self }
    }

    fn is_over(&self) -> bool {
        self.deadline.monitor.is_cancelled()
            || self.deadline.has_passed() && self.next.load(Relaxed) >= self.least
    }

    /// Gives the items that were reached in time, in order, each with its result.
    pub fn on_executors<R: Send>(
        &self,
        runner: &Runner,
        probes: &Probes,
        work: impl Fn(&T, &mut Executor<'_>) -> Result<R, Error> + Sync,
    ) -> Result<Vec<(&'a T, R)>, Error> {
        if self.items.is_empty() || self.is_over() {
            return Ok(Vec::new());
        }
        match runner.on_workers(probes, |_, it| self.drain(|item| work(item, it))) {
            Err(Error::Interrupted) => Ok(Vec::new()),
            shares => Ok(self.gather(shares?)),
        }
    }

    /// As `on_executors`, for work that needs none.
    ///
    /// These are plain threads because an item's work may use rayon, whose workers would start
    /// another item in the middle of a timed one.
    pub fn on_threads<R: Send>(
        &self,
        jobs: usize,
        work: impl Fn(&'a T) -> Result<R, Error> + Sync,
    ) -> Result<Vec<(&'a T, R)>, Error> {
        let shares = std::thread::scope(|scope| {
            let spawn = |_| scope.spawn(|| self.drain(&work));
            let threads: Vec<_> = (0..jobs.min(self.items.len()).max(1)).map(spawn).collect();
            let results = threads.into_iter().map(|thread| thread.join());
            results
                .map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect::<Result<_, _>>()
        });
        Ok(self.gather(shares?))
    }

    /// As `on_threads`, for work of which one item's failure does not stop the others.
    pub fn map<R: Send>(&self, jobs: usize, work: impl Fn(&'a T) -> R + Sync) -> Vec<(&'a T, R)> {
        // Only `work` could give an error.
        (self.on_threads(jobs, |item| Ok(work(item)))).unwrap_or_default()
    }

    fn drain<R>(
        &self,
        mut work: impl FnMut(&'a T) -> Result<R, Error>,
    ) -> Result<Vec<(usize, R)>, Error> {
        let (mut results, count) = (Vec::new(), self.items.len());
        while !self.is_over() {
            let index = self.next.fetch_add(1, Relaxed);
            let Some(item) = self.items.get(index) else {
                break;
            };
            (self.progress).set(index as u64, &format!("{index} of {count}"));
            match work(item) {
                // Ctrl-C cuts runs short, which then look as if they hung.
                _ if self.deadline.monitor.is_cancelled() => break,
                Ok(result) => results.push((index, result)),
                Err(error) => {
                    self.next.store(count, Relaxed);
                    return Err(error);
                }
            }
        }
        Ok(results)
    }

    fn gather<R>(&self, shares: Vec<Vec<(usize, R)>>) -> Vec<(&'a T, R)> {
        let mut results: Vec<_> = shares.into_iter().flatten().collect();
        results.sort_by_key(|it| it.0);
        let with_item = |(index, result)| (&self.items[index], result);
        results.into_iter().map(with_item).collect()
    }
}
