//! Takes turns with the server's process through futexes, enforces a run's limits, and ends the
//! process.

use std::process::Child;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::protocol as wire;
use super::shared::{SharedMemory, await_value, wake};
use crate::engine::exec::process::limits::{
    CHECK_INTERVAL, IdleClock, RunLimits, kill_process_group,
};
use crate::engine::exec::process::reaper;
use crate::failure::Outcome;

const SIGNAL_TIMEOUT: Duration = Duration::from_secs(5);
/// This is `STOP_SIGNAL` in `harness/protocol.h`.
const STOP_SIGNAL: Signal = Signal::SIGPWR;

/// What ended a wait for the server.
pub enum Wait {
    /// The server posted this event. It may be any number, since the program can overwrite it.
    Event(u64),
    Exceeded(Outcome),
    /// The server's process has ended.
    Gone,
}

pub struct Channel {
    pub shared: SharedMemory,
    process: Child,
    /// Whether the process has become the server, whose child runs the inputs.
    pub is_serving: bool,
}

impl Channel {
    pub fn new(process: Child, shared: SharedMemory) -> Self {
        Self {
            shared,
            process,
            is_serving: false,
        }
    }

    pub fn id(&self) -> Pid {
        reaper::id_of(&self.process)
    }

    /// Gives the turn to the program.
    pub fn hand_over(&self) {
        let control = self.shared.control();
        control.event.set(0);
        control.turn.store(wire::TURN_PROGRAM, Ordering::Release);
        wake(&control.turn);
    }

    /// Waits for an event other than `EVENT_STREAM`. `on_turn` reads each chunk of the stream, and
    /// returns true to stop the run. The time spent in it does not count towards the run's limit.
    pub fn await_event(&self, limits: RunLimits, mut on_turn: impl FnMut() -> bool) -> Wait {
        let (control, interval) = (self.shared.control(), limits.time.min(CHECK_INTERVAL));
        let (mut start, mut idling) = (Instant::now(), IdleClock::default());
        loop {
            if await_value(&control.turn, wire::TURN_RCABENCH, interval) {
                let event = control.event.get();
                if event != wire::EVENT_STREAM {
                    on_turn();
                    return Wait::Event(event);
                }
                let before = Instant::now();
                if on_turn() {
                    return Wait::Exceeded(Outcome::Timeout);
                }
                start += before.elapsed();
                self.hand_over();
            } else if reaper::has_ended(self.id()) {
                return Wait::Gone;
            } else if start.elapsed() < interval {
                continue;
            }
            let running_process = match self.is_serving {
                true => reaper::program_under(self.id()),
                false => Some(self.id()),
            };
            let cpu_time_at_start = Duration::from_nanos(control.child_cpu_ns.get());
            if let Some(outcome) =
                limits.exceeded(running_process, start.elapsed(), cpu_time_at_start)
            {
                return Wait::Exceeded(outcome);
            }
            if limits
                .max_idle
                .is_some_and(|longest| idling.read(running_process) >= longest)
            {
                return Wait::Exceeded(Outcome::Timeout);
            }
        }
    }

    /// Asks the run to end itself, wherever it is.
    pub fn request_stop(&self) {
        self.shared.control().is_stopping.set(1);
        // It fails only if the server has ended, which the next wait shows.
        let _ = kill(self.id(), STOP_SIGNAL);
    }

    /// Has a run that writes no stream end itself, and returns whether it soon did. A process that
    /// restores itself then keeps the pages that it has learned, which a fresh one must find again.
    pub fn stop_in_place(&self) -> bool {
        const PATIENCE: Duration = Duration::from_millis(100);
        let control = self.shared.control();
        self.request_stop();
        await_value(&control.turn, wire::TURN_RCABENCH, PATIENCE)
            && control.event.get() == wire::EVENT_ENDED
    }

    /// Has the server kill its child, so that the next run gets a fresh one. Returns whether it
    /// obeyed.
    pub fn discard_child(&self) -> bool {
        let cancellations = &self.shared.control().cancellations;
        let (before, start) = (cancellations.load(Ordering::Acquire), Instant::now());
        let after = before.wrapping_add(1);
        let _ = kill(self.id(), Signal::SIGTERM);
        while !await_value(cancellations, after, CHECK_INTERVAL) {
            let is_overwritten = ![before, after].contains(&cancellations.load(Ordering::Acquire));
            if is_overwritten || reaper::has_ended(self.id()) || start.elapsed() > SIGNAL_TIMEOUT {
                return false;
            }
        }
        true
    }

    /// Ends the program and all that it started, and waits for that.
    pub fn close(&mut self) {
        // Only the server knows its child's process group, so it is asked first.
        if std::mem::take(&mut self.is_serving) && kill(self.id(), Signal::SIGHUP).is_ok() {
            let start = Instant::now();
            while !reaper::has_ended(self.id()) && start.elapsed() < SIGNAL_TIMEOUT {
                std::thread::sleep(Duration::from_micros(200));
            }
        }
        kill_process_group(self.id());
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.close();
        let _ = self.process.wait();
    }
}
