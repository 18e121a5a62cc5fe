//! Enforces the limits on one run's time and memory from outside the program.
//!
//! Memory is polled instead of limited with an rlimit, because a sanitizer reserves terabytes of
//! addresses.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::time::{clock_getcpuclockid, clock_gettime};
use nix::unistd::Pid;

use super::tree::{ProcessStatus, exceeds_memory};
use crate::base::monitor::Monitor;
use crate::engine::exec::Options;
use crate::engine::exec::timeout::has_passed;
use crate::failure::Outcome;

/// The interval at which a long run is checked against its limits.
pub const CHECK_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct RunLimits<'a> {
    pub time: Duration,
    pub memory_mb: u64,
    pub deadline: Option<Instant>,
    /// How long a run under a server may sleep without a break, if that has a limit of its own.
    pub max_idle: Option<Duration>,
    monitor: &'a Monitor,
}

/// Measures for how long a process has been asleep, by looking at it now and then.
#[derive(Default)]
pub struct IdleClock(Option<(Duration, Instant)>);

impl IdleClock {
    pub fn read(&mut self, process: Option<Pid>) -> Duration {
        let (used, status) = (cpu_time(process), process.and_then(ProcessStatus::read));
        let is_asleep = status.is_some_and(|status| !status.is_runnable);
        self.0.take_if(|(before, _)| *before != used || !is_asleep);
        self.0.get_or_insert((used, Instant::now())).1.elapsed()
    }
}

fn cpu_time(process: Option<Pid>) -> Duration {
    process
        .and_then(|id| clock_getcpuclockid(id).and_then(clock_gettime).ok())
        .map_or(Duration::ZERO, Duration::from)
}

impl<'a> RunLimits<'a> {
    pub fn new(time: Duration, options: &'a Options) -> Self {
        Self {
            time,
            memory_mb: options.memory_limit_mb,
            deadline: options.deadline,
            max_idle: None,
            monitor: &options.monitor,
        }
    }

    /// Returns limits that end a wait after `time` on the clock.
    pub fn with_time(self, time: Duration) -> Self {
        let deadline = Some(Instant::now() + time);
        Self {
            time,
            deadline,
            max_idle: None,
            ..self
        }
    }

    /// Returns the outcome with which a run must be stopped, if it has passed a limit. The run
    /// began `elapsed` ago, when its process had used `cpu_time_at_start`. The time limit applies
    /// to CPU time, so that waiting for a busy core does not count.
    pub fn exceeded(
        &self,
        process: Option<Pid>,
        elapsed: Duration,
        cpu_time_at_start: Duration,
    ) -> Option<Outcome> {
        if cpu_time(process)
            .saturating_sub(cpu_time_at_start)
            .min(elapsed)
            >= self.time
        {
            return Some(Outcome::Timeout);
        }
        let status = process.and_then(ProcessStatus::read);
        if let Some((process, status)) = process.zip(status)
            && exceeds_memory(process, status, self.memory_mb)
        {
            return Some(Outcome::OutOfMemory);
        }
        // This catches a blocked run. A runnable one may be waiting for a core, so it gets
        // longer.
        let wall_clock_limit = if status.is_none_or(|status| status.is_runnable) {
            self.time * 10 + Duration::from_secs(2)
        } else {
            self.time * 3
        };
        // After Ctrl-C, nobody wants to wait for a slow run.
        let unwanted = self.monitor.is_cancelled() && elapsed >= Duration::from_millis(200);
        (elapsed >= wall_clock_limit || unwanted || has_passed(self.deadline))
            .then_some(Outcome::Timeout)
    }

    /// Calls `wait` while a watchdog thread checks `child`, and calls `kill` if it passes a limit.
    /// Returns the result of `wait`, and the outcome if the child was killed.
    ///
    /// `wait` must return once `child` has ended, and must not reap the process that `kill`
    /// signals.
    pub fn enforce<T>(
        &self,
        child: Option<Pid>,
        kill: impl Fn() + Send,
        wait: impl FnOnce() -> T,
    ) -> (T, Option<Outcome>) {
        let start = Instant::now();
        let (done, waiting) = mpsc::channel::<()>();
        thread::scope(|scope| {
            let watchdog = scope.spawn(move || {
                while waiting.recv_timeout(CHECK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    if let Some(outcome) = self.exceeded(child, start.elapsed(), Duration::ZERO) {
                        kill();
                        return Some(outcome);
                    }
                }
                None
            });
            let result = wait();
            drop(done);
            (result, watchdog.join().unwrap_or(None))
        })
    }
}

/// Waits until a child has ended. It is left unreaped, so that no other process gets its id.
pub fn await_end(child: Pid) {
    let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
    while waitid(Id::Pid(child), flags) == Err(nix::Error::EINTR) {}
}

/// Kills a child that has not been reaped, and its process group.
pub fn kill_process_group(child: Pid) {
    // It fails only if they have all ended already.
    let _ = kill(Pid::from_raw(-child.as_raw()), Signal::SIGKILL);
}
