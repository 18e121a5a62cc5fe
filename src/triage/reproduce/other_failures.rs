//! Places the failures of findings that do not crash: hangs, exhausted memory, leaks and a fuzzer's
//! own verdicts. Each kind is looked for only in the findings that show it.

use super::{FindingRun, ReproducedFindings, batch};
use crate::base::pool::Deadline;
use crate::engine::exec::{Engine, Error, Runner};
use crate::failure::Outcome;
use crate::triage::findings::FindingKind;
use crate::triage::group_by;

impl ReproducedFindings {
    pub(super) fn find_other_failures(&mut self, deadline: Deadline<'_>) -> Result<(), Error> {
        let passing = self.select(|kind, run| kind == FindingKind::Crash && run.passed());
        for (config, batch) in group_by(passing, |&index| self.config(index)) {
            for runner in self.runners[config].watching_passing_inputs() {
                let fails = |&index: &usize| {
                    let input = self
                        .read(index)
                        .filter(|_| self.run_is(index, FindingRun::passed))?;
                    runner.run_plain(&input).ok()?.outcome.crash().cloned()
                };
                let failing = self.in_parallel(
                    "Looking for other failures",
                    &batch,
                    deadline.share(0.3),
                    fails,
                );
                let failing = Vec::from_iter(
                    failing
                        .into_iter()
                        .map(|(&index, failure)| (index, failure)),
                );
                let config = self.place(
                    runner,
                    &Vec::from_iter(failing.iter().map(|&(index, _)| index)),
                    deadline.share(0.5),
                )?;
                // The untouched program has failed, even where the probes do not show a place.
                for (index, failure) in failing {
                    self.update(&[index], |run| {
                        if run.passed() {
                            (run.outcome, run.config) = (Outcome::Crash(failure.clone()), config);
                        }
                    });
                }
            }
        }
        for exceeded in [Outcome::OutOfMemory, Outcome::Timeout] {
            let is_finding = |kind: FindingKind, run: &FindingRun| {
                kind == FindingKind::Hang || kind == FindingKind::Crash && !run.was_cut_short
            };
            let stopped = self.select(|kind, run| run.outcome == exceeded && is_finding(kind, run));
            for (config, batch) in group_by(stopped, |&index| self.config(index)) {
                self.place(
                    self.runners[config].watching_limits(&exceeded),
                    &batch,
                    deadline,
                )?;
            }
        }
        Ok(())
    }

    /// Runs `batch` under `runner`, and keeps the runs that fail. Returns the runner's configuration.
    fn place(
        &mut self,
        runner: Runner,
        batch: &[usize],
        deadline: Deadline<'_>,
    ) -> Result<usize, Error> {
        if batch.is_empty() || runner.options().engine == Engine::Ptrace {
            return Ok(0);
        }
        let config = self.add_config(runner);
        for (index, run) in batch::run_generously(
            &self.runners[config],
            &self.findings.inputs,
            batch,
            deadline,
        )? {
            if run.crashed() {
                self.runs[index] = Some(FindingRun { config, ..run });
            }
        }
        Ok(config)
    }
}
