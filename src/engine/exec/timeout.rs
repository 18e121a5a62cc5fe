//! Time limits for runs: deadlines, and a limit fitted to the seed so that hangs stay cheap.

use std::time::{Duration, Instant};

use crate::failure::Outcome;

const MIN_LIMIT: Duration = Duration::from_millis(4);
/// A run gets at least this long, even past its executor's deadline.
const MIN_LAST_RUN: Duration = Duration::from_millis(100);
/// Timeouts are retried only if over a tenth of runs time out, and for at most a tenth of the time.
const RETRY_SHARE_DIVISOR: u32 = 10;

/// Caps `limit` at the time left until `deadline`, but never shortens it below `MIN_LAST_RUN`.
pub fn limit_to_deadline(limit: Duration, deadline: Option<Instant>) -> Duration {
    let left = deadline.map(|end| end.saturating_duration_since(Instant::now()));
    left.map_or(limit, |left| limit.min(left.max(MIN_LAST_RUN)))
}

/// Returns the wall-clock time at which a run that starts now must end. The executor's `deadline`
/// is extended to allow `MIN_LAST_RUN`, but the `overall` one, of the whole analysis, never is.
pub fn latest_end(overall: Option<Instant>, deadline: Option<Instant>) -> Option<Instant> {
    let deadline = deadline.map(|end| end.max(Instant::now() + MIN_LAST_RUN));
    overall.into_iter().chain(deadline).min()
}

pub fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|end| Instant::now() >= end)
}

/// A time limit that starts short, and grows if many inputs turn out to need longer.
#[derive(Default)]
pub struct AdaptiveTimeout {
    limit: Duration,
    /// The upper bound of `limit`, which is also what a retry gets.
    generous: Duration,
    runs: u32,
    timeouts: u32,
    time_running: Duration,
    time_retrying: Duration,
}

impl AdaptiveTimeout {
    pub fn fixed(limit: Duration) -> Self {
        Self {
            limit,
            generous: limit,
            ..Self::default()
        }
    }

    /// Sets the limit from the seed's time in a fresh (`cold`) process and in a reused (`warm`)
    /// one.
    pub fn fit(&mut self, cold: Duration, warm: Duration) {
        self.limit = MIN_LIMIT.max(2 * cold).max(8 * warm).min(self.generous);
    }

    pub fn limit(&self) -> Duration {
        self.limit
    }

    pub fn generous(&self) -> Duration {
        self.generous
    }

    /// Counts a run, and returns the limit with which to retry it, if that is worth doing. Retries
    /// are needed because a seed that crashes early says little about how long other inputs take.
    pub fn after_run(&mut self, outcome: &Outcome, took: Duration) -> Option<Duration> {
        let timed_out = *outcome == Outcome::Timeout;
        self.runs = self.runs.saturating_add(1);
        self.timeouts += u32::from(timed_out);
        self.time_running += took;
        let common = self.timeouts >= 3 && self.timeouts > self.runs / RETRY_SHARE_DIVISOR;
        let affordable = self.time_retrying <= self.time_running / RETRY_SHARE_DIVISOR;
        (timed_out && common && affordable && self.limit < self.generous).then_some(self.generous)
    }

    /// Counts a retry, and raises the limit if the input finished after all.
    pub fn after_retry(&mut self, outcome: &Outcome, took: Duration) {
        self.time_retrying += took;
        if !matches!(outcome, Outcome::Timeout | Outcome::Lost) {
            self.limit = self.limit.max(2 * took).min(self.generous);
            (self.runs, self.timeouts) = (0, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    fn fitted() -> AdaptiveTimeout {
        let mut timeout = AdaptiveTimeout::fixed(1000 * MS);
        timeout.fit(MS, MS);
        assert_eq!(timeout.limit(), 8 * MS);
        timeout
    }

    #[test]
    fn grows_when_ordinary_inputs_are_slower_than_the_seed() {
        let mut timeout = fitted();
        let retries = [(); 3].map(|()| timeout.after_run(&Outcome::Timeout, 8 * MS));
        assert_eq!(retries, [None, None, Some(1000 * MS)]);
        timeout.after_retry(&Outcome::Pass(0), 50 * MS);
        assert_eq!(timeout.limit(), 100 * MS);
    }

    #[test]
    fn real_hangs_leave_it_alone_and_are_seldom_retried() {
        let mut timeout = fitted();
        let mut retries = 0;
        for _ in 0..1000 {
            if let Some(limit) = timeout.after_run(&Outcome::Timeout, 8 * MS) {
                timeout.after_retry(&Outcome::Timeout, limit);
                retries += 1;
            }
        }
        assert_eq!((retries, timeout.limit()), (1, 8 * MS));
    }
}
