//! Turns what the runtime reports of a run into an outcome, with the place of its failure.

use super::Server;
use super::plan;
use super::protocol::{self as wire, Field};
use crate::failure::{Crash, FailureKind, FaultHistory, Outcome, ReportedLeak, ReportedRace};
use crate::program::Address;

impl Server<'_> {
    /// Returns the outcome of a run that has ended. `runaway` is its kind if we had it stopped.
    pub(super) fn outcome(&mut self, runaway: Option<FailureKind>) -> Outcome {
        let launcher = self.setup.launcher;
        match self.run_status.crash_kind(launcher.survived_fault) {
            None => Outcome::from_wait_status(self.run_status.status),
            Some(_) if self.run_status.has_filled_file => Outcome::OutOfMemory,
            Some(FailureKind::Hang) => {
                let in_loop = launcher
                    .cutoff
                    .kind
                    .clone()
                    .filter(|_| self.run_status.stopped_loop.is_some());
                self.locate(in_loop.or(runaway).unwrap_or(FailureKind::Hang))
            }
            Some(kind @ (FailureKind::UnnamedSanitizerError | FailureKind::ABRT)) => self
                .reported_elsewhere()
                .unwrap_or_else(|| self.locate(kind)),
            Some(kind) => self.locate(kind),
        }
    }

    /// Returns a failure of this `kind` at the stack that the runtime has recorded.
    pub(super) fn locate(&mut self, kind: FailureKind) -> Outcome {
        let control = self.control();
        let frames = self.decode(&control.frames, &control.frame_count);
        self.locate_at(kind, frames)
    }

    fn locate_at(&mut self, kind: FailureKind, frames: Vec<Address>) -> Outcome {
        let (control, program) = (self.channel.shared.control(), self.setup.program);
        let thrown_at = self
            .decode(&control.thrown_frames, &control.thrown_count)
            .into_iter();
        let history = FaultHistory {
            thrown_at: &Vec::from_iter(
                thrown_at.filter_map(|frame| program.instruction_start(frame)),
            ),
            way_taken: &|site| self.recording.way_taken(&self.channel.shared, site),
        };
        (self.locator).locate(kind, frames.into_iter(), history, || self.scratch.reports())
    }

    fn decode(&self, frames: &[Field], count: &Field) -> Vec<Address> {
        let frames = frames.iter().take(count.get() as usize);
        Vec::from_iter(frames.filter_map(|frame| wire::address(self.setup.program, frame.get())))
    }

    /// Returns the leak or the race that a sanitizer has reported with stacks of its own.
    fn reported_elsewhere(&mut self) -> Option<Outcome> {
        let launcher = self.setup.launcher;
        (launcher.watch.leaks || launcher.has_thread_sanitizer).then_some(())?;
        let reports = self.scratch.reports();
        let translate = |address| plan::translate(&self.plan_file, &self.control().bases, address);
        if let Some(race) = ReportedRace::parse(&reports) {
            return Some(Outcome::Crash(Crash::of_race(
                race,
                self.setup.program,
                translate,
            )));
        }
        let leak = ReportedLeak::parse(&reports)?;
        let frames = leak.frames.into_iter().filter_map(translate).collect();
        self.run_status.fault_address = leak.address.unwrap_or(0);
        Some(self.locate_at(FailureKind::MemoryLeak, frames))
    }
}
