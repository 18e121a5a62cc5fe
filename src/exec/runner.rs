//! A program that is ready to run any input, whether or not one is known to crash it.

use std::time::{Duration, Instant};

use super::process::launch::Outlived;
use super::seed::{confirm, no_crash};
use super::{Command, Error, Executor, Options, Outcome, PlainRun, Subject};
use crate::probe::Probes;
use crate::program::Program;

/// A program, read and rewritten once for all its inputs and all its crashes.
///
/// Its executors give crashes their whole stack, and allow a run its `patient_timeout`.
pub struct Runner {
    subject: Subject,
    is_adapted: bool,
}

impl Runner {
    /// Reads the program. `sample` is a typical input. Time limits are fitted to it, and it shows
    /// which libraries, files and options the program needs.
    pub fn open(command: Command, sample: Vec<u8>, options: Options) -> Result<Self, Error> {
        let mut subject = Subject::read(command, sample, options)?;
        let is_adapted = subject.adapt_to_seed();
        Ok(Self {
            subject,
            is_adapted,
        })
    }

    pub(super) fn unadapted(subject: Subject) -> Self {
        Self {
            subject,
            is_adapted: false,
        }
    }

    /// Whether it is known how to run the program so that a crash shows.
    pub fn is_adapted(&self) -> bool {
        self.is_adapted
    }

    /// Learns that from `input`, if it crashes.
    pub fn adapt_to(&mut self, input: &[u8]) {
        self.is_adapted |= self.subject.adapt_to(input);
    }

    /// Another runner, under which `input` crashes, if it does in any way.
    pub fn adapted_to(&self, input: &[u8]) -> Option<Self> {
        let mut other = self.twin();
        other.subject.adapt_to(input).then_some(other)
    }

    /// Another runner, with the settings that hide the fewest faults.
    pub fn hiding_least(&self) -> Self {
        let mut other = self.twin();
        confirm::hide_least(&mut other.subject);
        other
    }

    /// If this one has learnt to halt at undefined behaviour, another that goes on.
    pub fn tolerating_undefined(&self) -> Option<Self> {
        let mut launcher = self.subject.launcher().clone();
        std::mem::take(&mut launcher.tuning.halts_on_undefined).then(|| {
            let mut other = self.twin();
            other.subject.set_launcher(launcher);
            other
        })
    }

    fn twin(&self) -> Self {
        Self {
            subject: self.subject.twin(),
            is_adapted: self.is_adapted,
        }
    }

    /// From now on, any run that is still going at `end` times out.
    pub fn end_by(&mut self, end: Option<Instant>) {
        let mut launcher = self.subject.launcher().clone();
        launcher.options.ends_by = end;
        self.subject.set_launcher(launcher);
    }

    /// The program with its sample, which need not crash it.
    pub fn sample(&self) -> &Subject {
        &self.subject
    }

    /// The time limit of a run when there is no hurry: a second, or more if a crash is slow.
    pub fn patient_timeout(&self) -> Duration {
        self.subject.patient_timeout()
    }

    /// Whether the program is known to exit normally after a fault.
    pub fn outlives_faults(&self) -> bool {
        self.subject.launcher().outlived != Outlived::Passes
    }

    /// Whether `input` crashes the untouched program or, where the exit status of that would hide
    /// the fault, a fresh process under our engine.
    pub fn confirms_crash(&self, input: &[u8]) -> Result<bool, Error> {
        match self.run_plain(input)?.outcome {
            Outcome::Crash(_) => Ok(true),
            Outcome::Pass(_) if self.outlives_faults() => {
                let subject = self.subject.with_seed(input.to_vec());
                confirm::is_outlived(&subject, self.patient_timeout())
            }
            _ => Ok(false),
        }
    }

    /// As [`Subject::prepare`], without reading or rewriting the program again.
    pub fn subject(&self, seed: Vec<u8>) -> Result<Subject, Error> {
        self.subject.with_seed(seed).confirm()
    }

    pub fn program(&self) -> &Program {
        self.subject.program()
    }

    pub fn options(&self) -> &Options {
        self.subject.options()
    }

    /// Runs the untouched program once.
    pub fn run_plain(&self, input: &[u8]) -> Result<PlainRun, Error> {
        self.subject.run_plain(input)
    }

    /// Whether LeakSanitizer reports a leak at the end of a run of `input`.
    pub fn leaks(&self, input: &[u8]) -> bool {
        no_crash::leaks(&self.subject, input)
    }

    /// Why a `run` of `input` is no crash, and what to try.
    pub fn explain_no_crash(&self, input: &[u8], run: &PlainRun) -> String {
        no_crash::explain(&self.subject, input, run)
    }

    /// See [`Subject::take_doubt`].
    pub fn take_doubt(&self) -> Option<Instant> {
        self.subject.take_doubt()
    }

    /// See [`Subject::on_workers`].
    pub fn on_workers<T: Send>(
        &self,
        probes: &Probes,
        work: impl Fn(usize, &mut Executor<'_>) -> Result<T, Error> + Sync,
    ) -> Result<Vec<T>, Error> {
        self.subject.on_workers(probes, work)
    }
}
