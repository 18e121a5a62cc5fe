//! Stops a run that has passed a limit in a way that shows where it was, instead of killing it.

use std::time::Duration;

use super::Server;
use super::channel::Wait;
use super::recording::{UNLIMITED_ROUNDS, rounds_left};
use crate::engine::exec::process::limits::RunLimits;
use crate::engine::exec::process::reaper;
use crate::engine::exec::process::tree::ProcessStatus;
use crate::engine::exec::process::watch::RoundBudget;
use crate::engine::exec::timeout::has_passed;
use crate::failure::{FailureKind, Outcome};

const NO_BUDGET: RoundBudget = RoundBudget {
    rounds: UNLIMITED_ROUNDS,
    window: 1 << 18,
};
/// How long a run gets to respond to each way of stopping it.
const PATIENCE: Duration = Duration::from_millis(50);
/// The last way is a signal, which only a busy machine delays.
const SIGNAL_PATIENCE: Duration = Duration::from_secs(1);
/// A run may pass its limit on memory by this much while its loop is looked for, and by twice as
/// much until the signal has arrived.
const MEMORY_MARGIN_MB: u64 = 400;

impl Server<'_> {
    /// Gives the next run its budget of rounds.
    pub(super) fn grant_rounds(&self) {
        let cutoff = &self.setup.launcher.cutoff;
        let traced = cutoff.traced_budget.filter(|_| self.recording.has_stream());
        let budget = traced.or(cutoff.budget).unwrap_or(NO_BUDGET);
        rounds_left(&self.channel.shared).set(budget.rounds);
        self.control().window.set(budget.window);
    }

    /// Has a run end itself that has `exceeded` one of its `limits`, if that is a failure. Returns
    /// the result of waiting for it, and the kind of that failure.
    pub(super) fn stop_runaway(
        &mut self,
        exceeded: Outcome,
        limits: RunLimits,
        sink: &mut dyn FnMut(&[u32]) -> bool,
    ) -> (Wait, Option<FailureKind>) {
        let launcher = self.setup.launcher;
        let process = reaper::program_under(self.channel.id());
        let is_asleep = || {
            process
                .and_then(ProcessStatus::read)
                .is_some_and(|status| !status.is_runnable)
        };
        let is_failure = |hang_after: Duration| match exceeded {
            // A shorter limit only keeps exploring quick, and says nothing about the input.
            Outcome::Timeout => {
                limits.time >= hang_after || limits.max_idle.is_some() && is_asleep()
            }
            _ => true,
        };
        let is_late = has_passed(limits.deadline) || launcher.options.monitor.is_cancelled();
        if is_late || !launcher.watch.hang_after.is_some_and(is_failure) {
            return (Wait::Exceeded(exceeded), None);
        }
        let mut kind = match exceeded {
            Outcome::OutOfMemory => FailureKind::OutOfMemory,
            _ => FailureKind::Hang,
        };
        for attempt in 0..3 {
            let mut brief = limits.with_time(PATIENCE);
            brief.memory_mb = limits.memory_mb.saturating_add(MEMORY_MARGIN_MB);
            let left = rounds_left(&self.channel.shared);
            match (attempt, left.get() as i64) {
                // The probes' subtraction is not atomic, and so may undo one store.
                (0, _) => {
                    while left.get() as i64 > 0 {
                        left.set(0);
                        std::thread::yield_now()
                    }
                }
                // The loop is too slow for its window, so the window ends here.
                (1, overdraft @ ..0) => self.control().window.set(!overdraft as u64),
                (1, _) => continue,
                _ => {
                    if kind == FailureKind::Hang && is_asleep() {
                        kind = FailureKind::Blocked;
                    }
                    self.channel.request_stop();
                    brief = brief.with_time(SIGNAL_PATIENCE);
                    brief.memory_mb = brief.memory_mb.saturating_add(MEMORY_MARGIN_MB);
                }
            }
            match self.await_event(brief, sink) {
                Wait::Exceeded(_) => {}
                ended => return (ended, Some(kind)),
            }
        }
        (Wait::Exceeded(exceeded), None)
    }
}
