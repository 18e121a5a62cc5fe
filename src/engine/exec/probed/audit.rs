//! Decides whether snapshots can be trusted, by comparing some of their runs with the fork server.
//!
//! Any doubt ends their use, because wrong labels are worse than slow ones.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use nix::libc;

use crate::base::monitor::Monitor;
use crate::base::sync::lock;
use crate::failure::Outcome;

/// Every executor compares this many of its first runs with the fork server.
const INITIAL_CHECKS: u64 = 8;
/// Runs this slow get only one initial check, since a short budget has room for few of them.
const SLOW_RUN: Duration = Duration::from_millis(100);
/// Further comparisons may take one fiftieth of the time spent on runs.
const CHECK_SHARE_DIVISOR: u32 = 50;

/// What all the executors of one program have learnt about its snapshots.
#[derive(Default)]
pub struct SnapshotTrust {
    fork_reason: OnceLock<String>,
    unreliable_since: Mutex<Option<Instant>>,
    /// Whether snapshots, or only late ones, have been caught giving wrong results.
    rejected: AtomicBool,
    rejected_late: AtomicBool,
    monitor: Monitor,
}

impl SnapshotTrust {
    pub fn new(monitor: Monitor) -> Self {
        Self {
            monitor,
            ..Self::default()
        }
    }

    pub fn fork_reason(&self) -> Option<&str> {
        self.fork_reason.get().map(String::as_str)
    }

    /// Switches all executors to the fork server. The results so far remain valid.
    pub fn fall_back(&self, reason: String) {
        if self.fork_reason.set(reason.clone()).is_ok() {
            self.monitor
                .warn(&format!("using the slower fork server, because {reason}"));
        }
    }

    /// Ends the use of snapshots, which have given a wrong result.
    pub fn reject_snapshots(&self, reason: &str) {
        self.rejected.store(true, Relaxed);
        self.fall_back(reason.into());
    }

    pub fn are_snapshots_rejected(&self) -> bool {
        self.rejected.load(Relaxed)
    }

    /// Ends the use of late snapshots, one of which has given a wrong result.
    pub fn reject_late_snapshots(&self) {
        self.rejected_late.store(true, Relaxed);
        self.monitor.warn(
            "starting runs after the input is read changed a result, so they now start before",
        );
    }

    pub fn are_late_snapshots_rejected(&self) -> bool {
        self.rejected_late.load(Relaxed)
    }

    /// Records that results since `time` may be wrong.
    pub fn mark_unreliable_since(&self, time: Instant) {
        let mut since = lock(&self.unreliable_since);
        *since = Some(since.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn take_unreliable_since(&self) -> Option<Instant> {
        lock(&self.unreliable_since).take()
    }
}

/// The counts and times that decide when one executor next compares a run.
pub struct Audit {
    runs: u64,
    discards: u64,
    checks: u64,
    /// The number of mismatches that recur in a fresh process, and so are put down to the layout.
    layout_differences: u64,
    running: Duration,
    checking: Duration,
    pub started: Instant,
    pub last_agreement: Instant,
}

impl Audit {
    pub fn new() -> Self {
        let (now, zero) = (Instant::now(), Duration::ZERO);
        Self {
            runs: 0,
            discards: 0,
            checks: 0,
            layout_differences: 0,
            running: zero,
            checking: zero,
            started: now,
            last_agreement: now,
        }
    }

    /// Counts a run, and returns whether to compare it.
    pub fn after_run(&mut self, took: Duration, discarded: bool) -> bool {
        self.runs += 1;
        self.discards += u64::from(discarded);
        self.running += took;
        let is_first = self.checks == 0 || self.checks < INITIAL_CHECKS && took < SLOW_RUN;
        is_first || self.checking <= self.running / CHECK_SHARE_DIVISOR
    }

    /// Returns whether so many processes have had to be discarded that plain forking is faster.
    pub fn mostly_discards(&self) -> bool {
        self.runs >= 32 && 2 * self.discards > self.runs
    }

    pub fn after_check(&mut self, took: Duration, agreed: bool) {
        self.checks += 1;
        if self.checks > INITIAL_CHECKS || took >= SLOW_RUN {
            self.checking += took;
        }
        if agreed {
            self.last_agreement = Instant::now();
        }
    }

    /// Counts a mismatch that is due to the memory layout, as when a wild pointer lands elsewhere
    /// in each process. Returns whether these are too common: at least 3, and over 1% of checks.
    pub fn count_layout_difference(&mut self) -> bool {
        self.layout_differences += 1;
        self.layout_differences >= 3 && 100 * self.layout_differences > self.checks
    }
}

/// Returns whether two runs of one input contradict each other. An inconclusive run contradicts
/// none.
pub fn conflict(one: &Outcome, other: &Outcome) -> bool {
    match (one, other) {
        (Outcome::Crash(one), Outcome::Crash(other)) => !one.same_failure(other),
        _ => one.is_conclusive() && other.is_conclusive() && one != other,
    }
}

/// Describes what runs do when they make this system call, as the end of "most runs ...".
pub fn describe_call(number: u64) -> String {
    match number as i64 {
        libc::SYS_brk
        | libc::SYS_mmap
        | libc::SYS_munmap
        | libc::SYS_mremap
        | libc::SYS_mprotect => {
            "remap memory that they did not map themselves, or allocate a very large block".into()
        }
        libc::SYS_madvise => "give the kernel lasting advice on their memory".into(),
        libc::SYS_alarm | libc::SYS_setitimer | libc::SYS_timer_create => "set a timer".into(),
        libc::SYS_chdir | libc::SYS_fchdir => "change their working folder".into(),
        _ => format!("make system call {number}"),
    }
}
