//! Runs findings once each and in one configuration, as the inputs of one corpus must be.

use super::batch::CoverageSketch;
use super::{FindingRun, MIN_RUN_TIME, ReproducedFindings, batch};
use crate::base::pool::Deadline;
use crate::engine::exec::{Error, Runner};
use crate::failure::Outcome;

/// Retrying timeouts stops once this many for each worker have all timed out again.
const HANGS_PER_WORKER: usize = 2;
/// The most findings that are run without probes to see which files they use.
const MAX_FILE_CHECKS: usize = 200;
/// The most crashes that are checked for being caused by the sandbox.
const MAX_DENIAL_CHECKS: usize = 10;

impl ReproducedFindings {
    /// Runs the findings that have no run yet with the newest runner, in order but for the `first`.
    pub fn run_remaining(
        &mut self,
        first: Option<usize>,
        deadline: Deadline<'_>,
    ) -> Result<(), Error> {
        let config = self.runners.len() - 1;
        self.runners[config].set_deadline(deadline.end(MIN_RUN_TIME));
        let mut batch = Vec::from_iter(0..self.runs.len());
        batch.retain(|&index| self.runs[index].is_none());
        batch.sort_by_key(|&index| Some(index) != first);
        self.run_batch(config, &batch, deadline, |_, _| true)?;
        batch.retain(|&index| self.run_is(index, |run| run.outcome == Outcome::Timeout));
        self.retry_slow(config, &batch, deadline)
    }

    /// Gives findings that timed out the generous timeout, until it seems that the rest hang. A
    /// crash is often much quicker than a pass, so a fitted timeout alone would favour crashes.
    fn retry_slow(
        &mut self,
        config: usize,
        mut slow: &[usize],
        deadline: Deadline<'_>,
    ) -> Result<(), Error> {
        let runner = &self.runners[config];
        let mut size = HANGS_PER_WORKER * runner.options().jobs.max(1);
        while !slow.is_empty() && runner.options().timeout.is_none() {
            let (chunk, rest) = slow.split_at(size.min(slow.len()));
            let runs = batch::run_generously(runner, &self.findings.inputs, chunk, deadline)?;
            let ended = runs.values().filter(|run| run.outcome != Outcome::Timeout);
            let ended = ended.count();
            for (index, run) in runs {
                self.runs[index] = Some(FindingRun { config, ..run });
            }
            slow = if ended == 0 { &[] } else { rest };
            // Each chunk starts the program afresh, so they grow while nothing hangs.
            size *= if ended == chunk.len() { 2 } else { 1 };
        }
        Ok(())
    }

    /// Gives the program the entries of the working folder that any finding uses, and runs all again
    /// if it lacked one. Only the findings that add coverage are asked, the crashes first.
    pub fn share_used_files(&mut self, deadline: Deadline<'_>) -> Result<(), Error> {
        let mut covered = CoverageSketch::new(&[]);
        let mut asked = self.select(|_, run| run.outcome.is_conclusive());
        asked.sort_by_key(|&index| self.crash(index).is_none());
        asked.retain(|&index| {
            self.runs[index]
                .iter()
                .any(|run| covered.absorb(&run.sketch))
        });
        asked.truncate(MAX_FILE_CHECKS);
        let usage = |&index: &usize| self.file_usage(index);
        let mut sharing: Option<Runner> = None;
        for (&index, usage) in self.in_parallel("Checking", &asked, deadline.share(0.2), usage) {
            let runner = sharing.as_ref().unwrap_or(self.newest_runner());
            sharing =
                (runner.sharing_files(&usage, self.differs(index, &usage.outcome))).or(sharing);
        }
        let Some(runner) = sharing else {
            return Ok(());
        };
        self.switch_to(runner);
        self.run_remaining(Some(0), deadline)
    }

    /// Skips those of `crashes`, each a list of findings, that only our sandbox causes.
    pub fn skip_denied_crashes(&mut self, crashes: &mut Vec<Vec<usize>>, deadline: Deadline<'_>) {
        for batch in crashes.iter_mut().take(MAX_DENIAL_CHECKS) {
            if !deadline.has_passed()
                && self.denials(batch[0]).is_some()
                && let Err(reason @ Error::Denied(_)) = self.adapt_runner(batch[0])
            {
                self.update(&std::mem::take(batch), |run| {
                    run.skip_reason = Some(reason.to_string())
                });
            }
        }
        crashes.retain(|batch| !batch.is_empty());
    }

    pub fn newest_runner(&self) -> &Runner {
        &self.runners[self.runners.len() - 1]
    }

    /// Tries the passing findings with other file extensions, files and settings.
    pub fn try_other_configs(&mut self, deadline: Deadline<'_>) -> Result<(), Error> {
        self.set_deadline(deadline.end(MIN_RUN_TIME));
        self.try_other_extensions(deadline.share(0.3))?;
        self.try_with_files(deadline.share(0.3))?;
        self.try_other_settings(deadline)
    }

    /// Makes `runner` the newest, and forgets the runs that it might have ended in another way.
    pub fn switch_to(&mut self, runner: Runner) {
        let is_alike = Vec::from_iter(self.runners.iter().map(|old| old.runs_like(&runner)));
        let is_slower = runner.generous_timeout() > self.default_runner().generous_timeout();
        for run in &mut self.runs {
            run.take_if(|run| {
                !is_alike[run.config] || is_slower && run.outcome == Outcome::Timeout
            });
        }
        self.add_config(runner);
    }
}
