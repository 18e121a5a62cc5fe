//! A program that is ready to run any input, whether or not one is known to crash it.

use std::path::Path;
use std::time::Instant;

use super::{Command, Error, Executor, Options, PlainRun, Subject, no_crash, plain};
use crate::probe::Probes;
use crate::program::Program;

/// A program, read and rewritten once for all its inputs and all its crashes.
///
/// Its executors give crashes their whole stack, and allow a run one second unless the options
/// say otherwise.
pub struct Runner(Subject);

impl Runner {
    /// Reads the program. `sample` is a typical input. Time limits are fitted to it, and it shows
    /// which libraries, files and options the program needs.
    pub fn open(command: Command, sample: Vec<u8>, options: Options) -> Result<Self, Error> {
        let mut subject = Subject::read(command, sample, options)?;
        subject.adapt_to_seed();
        Ok(Self(subject))
    }

    /// As [`Subject::prepare`], without reading or rewriting the program again.
    pub fn subject(&self, seed: Vec<u8>) -> Result<Subject, Error> {
        self.0.with_seed(seed).confirm()
    }

    pub fn program(&self) -> &Program {
        self.0.program()
    }

    pub fn options(&self) -> &Options {
        self.0.options()
    }

    /// Runs the untouched program once.
    pub fn run_plain(&self, input: &[u8]) -> Result<PlainRun, Error> {
        self.0.run_plain(input)
    }

    /// Runs another build of the program once, in the same way.
    pub fn run_other_build(&self, program: &Path, input: &[u8]) -> Result<PlainRun, Error> {
        let mut launcher = self.0.launcher().clone();
        launcher.set_program(program)?;
        plain::run(&launcher, input, &[])
    }

    /// Why a `run` of `input` is no crash, and what to try.
    pub fn explain_no_crash(&self, input: &[u8], run: &PlainRun) -> String {
        no_crash::explain(&self.0, input, run)
    }

    /// See [`Subject::take_doubt`].
    pub fn take_doubt(&self) -> Option<Instant> {
        self.0.take_doubt()
    }

    /// See [`Subject::on_workers`].
    pub fn on_workers<T: Send>(
        &self,
        probes: &Probes,
        work: impl Fn(usize, &mut Executor<'_>) -> Result<T, Error> + Sync,
    ) -> Result<Vec<T>, Error> {
        self.0.on_workers(probes, work)
    }
}
