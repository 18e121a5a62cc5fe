//! Finds the point for a late snapshot, which is taken after the input has been read, so that an
//! interpreter's start-up is not repeated.
//!
//! Until a program inspects its input, the only state that depends on the input is copies of its
//! bytes, and numbers that are its length plus a constant. We call these *slots*. One traced run on
//! a long dummy input, the *reference*, finds the slots and the last point at which nothing else
//! depends on the input. The server stops there, and each run begins by filling the slots.

mod calls;
mod tracker;

use std::time::{Duration, Instant};

use crate::engine::exec::server::plan::LoadPlan;
use crate::engine::exec::server::protocol::{LATE_INPUT_SIZE, MAX_PLACES};
use crate::engine::exec::server::snapshot_point::{InputSlot, SnapshotPoint, Tail, reference};
use crate::engine::exec::server::{Server, ServerSetup};
use crate::engine::exec::{Error, Harness, Subject};
use crate::engine::probe::{FlowReader, FlowVisitor, Probes};
use tracker::InputTracker;

/// A late snapshot must skip this many instructions to be worth filling the slots in every run.
const MIN_SKIPPED_INSTRUCTIONS: u64 = 5000;
const MIN_REFERENCE_LENGTH: usize = 8 << 10;

pub fn is_wanted(subject: &Subject) -> bool {
    super::wants_snapshots(subject)
        && subject.launcher().watches_only_crashes()
        && !subject.trust().are_late_snapshots_rejected()
}

/// Starts a server at the late point, if there is one and it suits the probes of `plan`. A stream
/// would tell of the reference's start-up, and not of the input's.
pub fn start<'a>(subject: &'a Subject, plan: &LoadPlan) -> Option<Server<'a>> {
    let is_possible = !plan.probes.streams() && is_wanted(subject);
    let point = is_possible.then(|| subject.late_snapshot_point())??;
    let start_at = |point| {
        Server::start(
            ServerSetup {
                late: Some(point),
                ..subject.setup(true)
            },
            plan,
        )
        .ok()
    };
    let mut server = start_at(point)?;
    if plan.probes == Probes::Values {
        let shortest = *point.lengths.start();
        let point = SnapshotPoint {
            lengths: shortest..=shortest,
            slots: Vec::new(),
            ..point.clone()
        };
        let setup = ServerSetup {
            late: Some(&point),
            ..subject.setup(false)
        };
        let other = Server::start(setup, plan).ok()?;
        server
            .recording
            .compare_start_with_shortest(&other.recording, subject.program());
    }
    Some(server)
}

/// Returns the latest sound point, if it skips enough to be worth having.
pub fn find(subject: &Subject) -> Result<Option<SnapshotPoint>, Error> {
    let length = (4 * subject.seed().len()).clamp(MIN_REFERENCE_LENGTH, LATE_INPUT_SIZE);
    let program = subject.program();
    // A fuzzer's harness starts up before it gets its input, so an early snapshot is enough.
    let opens_input =
        subject.launcher().input_is_named() && subject.options().harness == Harness::Plain;
    if subject.seed().len() > length || !opens_input || subject.launcher().serves_before_main {
        return Ok(None);
    }
    // Warm the heap to get the addresses that snapshots will have, but use a fork server, so that
    // the run's mappings are really made.
    let setup = ServerSetup {
        warm: true,
        ..subject.setup(false)
    };
    let mut server = Server::start(setup, &*subject.plan(&Probes::Flow)?)?;
    let mut reader = FlowReader::new(program);
    let mut tracker = InputTracker::new(program, length as u64);
    // Start-up ends in the call that opens the input.
    reader.feed(&server.take_start_up(), &mut tracker);
    tracker.input_is_being_opened();
    server.run_until(&reference(length), time_limit(subject), &mut |words| {
        reader.feed(words, &mut tracker);
        tracker.has_finished()
    })?;
    let point = tracker.into_point();
    Ok(point.filter(|point| {
        point.skipped >= MIN_SKIPPED_INSTRUCTIONS && point.slots.len() <= MAX_PLACES
    }))
}

/// Returns the limit on the traced run. The reference input may hang, and the search must not then
/// use up the time that it is meant to save.
fn time_limit(subject: &Subject) -> Duration {
    const TIME_SHARE_DIVISOR: u32 = 30;
    const MIN_TIMEOUT: Duration = Duration::from_millis(50);
    let left =
        (subject.options().deadline).map(|end| end.saturating_duration_since(Instant::now()));
    let spare = left.map_or(Duration::MAX, |left| {
        MIN_TIMEOUT.max(left / TIME_SHARE_DIVISOR)
    });
    subject.generous_timeout().min(spare)
}
