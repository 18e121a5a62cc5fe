//! Taking turns with the server's process, within limits, and ending it.

use std::process::Child;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::protocol as wire;
use super::shared::{SharedMemory, await_value, wake};
use crate::engine::exec::process::limits::{CHECK_INTERVAL, RunLimits, kill_process_group};
use crate::engine::exec::process::reaper;
use crate::failure::Outcome;

/// How long the server has to obey a signal.
const GRACE: Duration = Duration::from_secs(5);

pub enum Wait {
    /// Any number, since the program can overwrite it.
    Event(u64),
    Exceeded(Outcome),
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

    pub fn hand_over(&self) {
        let control = self.shared.control();
        control.event.set(0);
        control.turn.store(wire::TURN_PROGRAM, Ordering::Release);
        wake(&control.turn);
    }

    /// Waits for anything but a piece of the stream. `on_turn` takes each piece, and answers
    /// whether it has seen enough; the time that it takes is not held against the run.
    pub fn await_event(&self, limits: RunLimits, mut on_turn: impl FnMut() -> bool) -> Wait {
        let (control, interval) = (self.shared.control(), limits.time.min(CHECK_INTERVAL));
        let mut start = Instant::now();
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
            let runner = match self.is_serving {
                true => reaper::program_under(self.id()),
                false => Some(self.id()),
            };
            let clock_before = Duration::from_nanos(control.child_cpu_ns.get());
            if let Some(outcome) = limits.exceeded(runner, start.elapsed(), clock_before) {
                return Wait::Exceeded(outcome);
            }
        }
    }

    /// Has the server kill its child, so that the next run gets a fresh one. False if it does not.
    pub fn discard_child(&self) -> bool {
        let cancellations = &self.shared.control().cancellations;
        let (before, start) = (cancellations.load(Ordering::Acquire), Instant::now());
        let after = before.wrapping_add(1);
        let _ = kill(self.id(), Signal::SIGTERM);
        while !await_value(cancellations, after, CHECK_INTERVAL) {
            let is_overwritten = ![before, after].contains(&cancellations.load(Ordering::Acquire));
            if is_overwritten || reaper::has_ended(self.id()) || start.elapsed() > GRACE {
                return false;
            }
        }
        true
    }

    /// Returns once the program has ended, with all that it started.
    pub fn close(&mut self) {
        // Only the server knows its child's process group, so it is asked first.
        if std::mem::take(&mut self.is_serving) && kill(self.id(), Signal::SIGHUP).is_ok() {
            let start = Instant::now();
            while !reaper::has_ended(self.id()) && start.elapsed() < GRACE {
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
