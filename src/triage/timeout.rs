//! Fits timeouts to the runs so far, so that inputs that hang do not use up the time of the others.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::engine::exec::{Error, Executor};
use crate::failure::Outcome;

pub const MIN_TIMEOUT: Duration = Duration::from_millis(100);

/// Returns ten times the `slowest` run, from [`MIN_TIMEOUT`] to `max`, or `max` before any run.
pub fn brief_timeout(slowest: Duration, max: Duration) -> Duration {
    match slowest {
        Duration::ZERO => max,
        _ => (10 * slowest).max(MIN_TIMEOUT).min(max),
    }
}

/// The longest time, in microseconds, of any run that did not time out. Threads can share it.
#[derive(Default)]
pub struct SlowestRun(AtomicU64);

impl SlowestRun {
    pub fn time(&self) -> Duration {
        Duration::from_micros(self.0.load(Relaxed))
    }

    /// Runs an input, and records its time if it is the slowest so far.
    pub fn run(&self, executor: &mut Executor<'_>, input: &[u8]) -> Result<Outcome, Error> {
        let outcome = executor.run(input)?;
        if outcome != Outcome::Timeout {
            (self.0).fetch_max(executor.elapsed().as_micros() as u64, Relaxed);
        }
        Ok(outcome)
    }
}
