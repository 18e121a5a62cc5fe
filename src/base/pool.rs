//! A work pool: several threads take items from one list, in order, until a deadline.
//!
//! A worker that needs state of its own, such as an executor, makes that state on its thread and
//! then loops over [`Pool::take`].

use std::convert::Infallible;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use super::monitor::Monitor;
use super::terminal::Progress;

/// The time between updates of the progress bar, which would slow down very short items.
const REPORT_INTERVAL: Duration = Duration::from_millis(100);

/// The time at which a piece of work must end, if any, and the monitor that can end it sooner.
#[derive(Clone, Copy)]
pub struct Deadline<'a> {
    pub end: Option<Instant>,
    pub monitor: &'a Monitor,
}

impl<'a> Deadline<'a> {
    pub fn after(time: Option<Duration>, monitor: &'a Monitor) -> Self {
        let end = time.map(|time| Instant::now() + time);
        Self { end, monitor }
    }

    /// Returns a deadline with the same monitor that is `time` from now.
    pub fn with_time(self, time: Option<Duration>) -> Self {
        Self::after(time, self.monitor)
    }

    pub fn left(self) -> Option<Duration> {
        (self.end).map(|end| end.saturating_duration_since(Instant::now()))
    }

    /// Returns a deadline that takes `share` of the time left, and leaves the rest to later work.
    pub fn share(self, share: f64) -> Self {
        self.with_time(self.left().map(|left| left.mul_f64(share)))
    }

    /// Returns a deadline that is earlier by `time`, which leaves that time to later work.
    pub fn less(self, time: Duration) -> Self {
        self.with_time(self.left().map(|left| left.saturating_sub(time)))
    }

    /// Returns the instant of the deadline, but no sooner than `min` from now.
    pub fn end(self, min: Duration) -> Option<Instant> {
        self.left().map(|left| Instant::now() + left.max(min))
    }

    /// Returns whether the time is up or the work has been cancelled.
    pub fn has_passed(self) -> bool {
        self.monitor.is_cancelled() || self.left() == Some(Duration::ZERO)
    }
}

/// Runs `work` on `count` threads, or at least one, and returns the results in the order of the
/// threads' numbers. A worker's panic is raised again here.
///
/// These are plain threads, because the work may itself use rayon. A rayon worker that waits steals
/// other work, and so would start another item in the middle of a timed one.
pub fn run_workers<R: Send>(count: usize, work: impl Fn(usize) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let work = &work;
        let spawn = |number| scope.spawn(move || work(number));
        let threads: Vec<_> = (0..count.max(1)).map(spawn).collect();
        let results = threads.into_iter().map(ScopedJoinHandle::join);
        Vec::from_iter(results.map(|result| result.unwrap_or_else(|panic| resume_unwind(panic))))
    })
}

/// A list of items, each of which is handed to one worker.
pub struct Pool<'a, T> {
    items: &'a [T],
    next: AtomicUsize,
    deadline: Deadline<'a>,
    /// Whether the first item is handed out even after the deadline.
    always_first: bool,
    progress: Option<Progress>,
}

impl<'a, T: Sync> Pool<'a, T> {
    /// Makes a pool that shows a progress bar called `name`.
    pub fn new(name: &str, items: &'a [T], deadline: Deadline<'a>) -> Self {
        Self {
            progress: Some(deadline.monitor.progress(name, Some(items.len() as u64))),
            ..Self::without_progress(items, deadline)
        }
    }

    pub fn without_progress(items: &'a [T], deadline: Deadline<'a>) -> Self {
        Self {
            items,
            next: AtomicUsize::new(0),
            deadline,
            always_first: false,
            progress: None,
        }
    }

    /// Makes the pool hand out its first item even after the deadline.
    pub fn with_first(mut self) -> Self {
        self.always_first = true;
        self
    }

    /// Returns whether the pool is cancelled, empty or out of time, so that no worker need start.
    pub fn is_over(&self) -> bool {
        self.deadline.monitor.is_cancelled() || !self.may_take(self.next.load(Relaxed))
    }

    /// Returns one worker's share of the items, with their indices, taking each when it is needed.
    pub fn take(&self) -> impl Iterator<Item = (usize, &'a T)> {
        let mut next_report = Instant::now();
        std::iter::from_fn(move || {
            let advance = |index| self.may_take(index).then_some(index + 1);
            let index = self.next.try_update(Relaxed, Relaxed, advance).ok()?;
            if let Some(progress) = &self.progress
                && Instant::now() >= next_report
            {
                next_report = Instant::now() + REPORT_INTERVAL;
                progress.set(index as u64, &format!("{index} of {}", self.items.len()));
            }
            Some((index, &self.items[index]))
        })
    }

    /// Stops handing out items, and returns whether any were left.
    pub fn close(&self) -> bool {
        self.next.swap(self.items.len(), Relaxed) < self.items.len()
    }

    /// Does the work on `jobs` threads, and returns the items that were reached in time, in order,
    /// each with its result. The first error stops all threads.
    pub fn on_threads<R: Send, E: Send>(
        &self,
        jobs: usize,
        work: impl Fn(&'a T) -> Result<R, E> + Sync,
    ) -> Result<Vec<(&'a T, R)>, E> {
        let shares = run_workers(jobs.min(self.items.len()), |_| self.work_share(&work));
        Ok(self.merge(shares.into_iter().collect::<Result<_, _>>()?))
    }

    /// Does the same as [`on_threads`](Self::on_threads), for work that cannot fail.
    pub fn map<R: Send>(&self, jobs: usize, work: impl Fn(&'a T) -> R + Sync) -> Vec<(&'a T, R)> {
        let Ok(results) = self.on_threads(jobs, |item| Ok::<_, Infallible>(work(item)));
        results
    }

    /// Does one worker's share on this thread, and returns its results for [`merge`](Self::merge).
    pub fn work_share<R, E>(
        &self,
        mut work: impl FnMut(&'a T) -> Result<R, E>,
    ) -> Result<Vec<(usize, R)>, E> {
        let results = self.take().map(|(index, item)| Ok((index, work(item)?)));
        // A cancelled run looks like a timeout, so its result is dropped.
        let results = results.take_while(|_| !self.deadline.monitor.is_cancelled());
        let share = Result::from_iter(results);
        if share.is_err() {
            self.close();
        }
        share
    }

    /// Puts the results of all workers in the order of their items.
    pub fn merge<R>(&self, shares: Vec<Vec<(usize, R)>>) -> Vec<(&'a T, R)> {
        let mut results: Vec<_> = shares.into_iter().flatten().collect();
        results.sort_by_key(|&(index, _)| index);
        let with_item = |(index, result)| (&self.items[index], result);
        results.into_iter().map(with_item).collect()
    }

    fn may_take(&self, index: usize) -> bool {
        index < self.items.len() && (self.always_first && index == 0 || !self.deadline.has_passed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_are_done_once_and_in_order_until_an_error_or_the_deadline() {
        let (items, monitor) = (Vec::from_iter(0..1000), Monitor::default());
        let pool = |time| Pool::without_progress(&items, Deadline::after(time, &monitor));
        let doubled = Vec::from_iter(items.iter().map(|item| (item, 2 * item)));
        assert_eq!(pool(None).map(4, |item| 2 * item), doubled);

        let late = || pool(Some(Duration::ZERO));
        assert_eq!(late().map(4, |_| ()), []);
        assert_eq!(late().with_first().map(4, |_| ()), [(&0, ())]);

        let failing = pool(None);
        assert_eq!(failing.on_threads(1, Err::<(), _>), Err(&0));
        assert!(failing.is_over());
    }
}
