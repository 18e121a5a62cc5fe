//! Tries to make the findings that pass crash after all: with another extension, more files, other
//! settings or more attempts. Any that still pass are checked for sandbox denials.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{FindingRun, ReproducedFindings, batch};
use crate::base::pool::{Deadline, Pool};
use crate::engine::exec::Error;
use crate::failure::Outcome;
use crate::triage::findings::FindingKind::Crash;
use crate::triage::group_by;

/// How often a finding must pass before it is said not to crash. `explain` tries as often.
const MIN_TRIES: usize = 40;
/// A quick program gets up to this many tries, for as long as [`EXTRA_TRIES_TIME`].
const MAX_TRIES: usize = 400;
const EXTRA_TRIES_TIME: Duration = Duration::from_millis(1500);
/// The time for retries when the job has no limit.
const UNLIMITED_TRIES_TIME: Duration = Duration::from_secs(60);
/// How often we try to reproduce under the probes a crash that a run without them has had.
const CONFIRMATIONS: usize = 3;

impl ReproducedFindings {
    /// Reruns passing findings with their file extension, or with the majority's if they have none.
    pub(super) fn try_other_extensions(&mut self, deadline: Deadline<'_>) -> Result<(), Error> {
        let commonest = self.findings.input_name();
        for (own, mut batch) in self.by_input_name(self.select(|_, run| run.passed())) {
            if deadline.has_passed() || !self.default_runner().name_may_vary() {
                break;
            }
            let (name, is_own) = (own.as_deref().or(commonest.as_deref()), own.is_some());
            batch.retain(|&index| self.runner_of(index).input_name() != name);
            if !batch.is_empty() {
                let config = self.config_for_input_name(name);
                self.run_batch(config, &batch, deadline, |_, run| is_own || run.crashed())?;
            }
        }
        Ok(())
    }

    /// Runs passing findings with the entries of the working folder that they use.
    pub(super) fn try_with_files(&mut self, deadline: Deadline<'_>) -> Result<(), Error> {
        let mut passing = self.select(|_, run| run.passed());
        // Time may run out, so use bit-reversal order, which spreads similar neighbours apart.
        passing.sort_by_key(|&index| (self.kind(index), index.reverse_bits()));
        let usage = |&index: &usize| self.file_usage(index);
        let usages = self.in_parallel("Checking", &passing, deadline.share(0.7), usage);
        let alike = group_by(&usages, |&(index, usage)| {
            let crashes = usage.outcome.crash().is_some();
            (self.config(**index), crashes, &usage.used, &usage.libraries)
        });
        for alike in alike.into_values() {
            let (batch, usage) = (alike.iter().map(|(index, _)| **index), &alike[0].1);
            if !usage.used.is_empty() && !deadline.has_passed() {
                self.provide_files(&Vec::from_iter(batch), usage, deadline)?;
            }
        }
        Ok(())
    }

    /// Finds the passing findings that crash under the strictest settings or without extra files,
    /// and then the fewest settings that each of them needs.
    pub(super) fn try_other_settings(&mut self, deadline: Deadline<'_>) -> Result<(), Error> {
        let passing = self.select(|_, run| run.passed());
        for (config, batch) in group_by(passing, |&index| self.config(index)) {
            let (runner, findings) = (&self.runners[config], &self.findings.inputs);
            let mut crashed: BTreeSet<usize> = BTreeSet::new();
            let strictest = std::iter::once(runner.with_strictest_detection());
            for other in strictest.chain(runner.sharing_no_files()) {
                let runs = batch::run_briefly(&other, findings, &batch, deadline.share(0.4))?;
                crashed.extend(runs.keys().copied().filter(|index| runs[index].crashed()));
            }
            for &index in &crashed {
                self.try_to_confirm(index, crashed.iter().copied(), deadline)?;
            }
        }
        Ok(())
    }

    /// Repeats passing findings without probes, since a crash may depend on chance or on ASLR.
    pub(super) fn retry_passing(&mut self, deadline: Deadline<'_>) -> Result<(), Error> {
        let deadline = deadline.with_time(deadline.left().or(Some(UNLIMITED_TRIES_TIME)));
        let trying = deadline.share(0.7);
        let extra = deadline.with_time(Some(EXTRA_TRIES_TIME));
        let mut passing = self.select(|kind, run| kind == Crash && run.passed());
        let (mut crashed, mut tries) = (Vec::new(), 0);
        while !passing.is_empty() && (tries < MIN_TRIES || tries < MAX_TRIES && !extra.has_passed())
        {
            let run = |&index: &usize| match self.read(index) {
                Some(input) => (self.runner_of(index).run_plain(&input)).map(|run| run.outcome),
                None => Ok(Outcome::Pass(0)),
            };
            let jobs = self.default_runner().options().jobs;
            let mut outcomes = Pool::new("Retrying", &passing, trying).on_threads(jobs, run)?;
            let is_complete = outcomes.len() == passing.len();
            outcomes.retain(|(_, outcome)| outcome.crash().is_some());
            crashed.extend(outcomes.into_iter().map(|(&index, crash)| (index, crash)));
            passing.retain(|index| crashed.iter().all(|(other, _)| other != index));
            if !is_complete {
                break;
            }
            tries += 1;
        }
        if !passing.is_empty() && tries < MIN_TRIES {
            deadline.monitor.warn(&format!(
                "inputs that pass were tried again {tries} times and not {MIN_TRIES}, so a crash \
                 that comes only sometimes may be missed; raise --time"
            ));
        }
        for (index, crash) in &crashed {
            for _ in 0..CONFIRMATIONS {
                self.try_to_confirm(*index, crashed.iter().map(|&(other, _)| other), deadline)?;
            }
            self.update(&[*index], |run| {
                run.is_unreliable = true;
                if !run.crashed() {
                    run.outcome = crash.clone();
                }
            });
        }
        Ok(())
    }

    /// If a finding still passes, looks for a runner under which it crashes, and tries that on the
    /// `others` that pass in the same configuration. There may rightly be none: the finding may
    /// have crashed only under settings that nobody would run the program with.
    fn try_to_confirm(
        &mut self,
        index: usize,
        others: impl Iterator<Item = usize>,
        deadline: Deadline<'_>,
    ) -> Result<(), Error> {
        let config = self.config(index);
        let passes = |run: &FindingRun| run.passed() && run.config == config;
        if self.run_is(index, passes)
            && !deadline.has_passed()
            && let Ok(runner) = self.adapt_runner(index)
        {
            let batch = Vec::from_iter(others.filter(|&other| self.run_is(other, passes)));
            self.confirm(index, runner, &batch, deadline)?;
        }
        Ok(())
    }

    /// Skips the passing findings to which the sandbox denies a call, since they might have crashed
    /// had it succeeded. One finding is checked on behalf of all with the same coverage.
    pub(super) fn skip_denied_by_sandbox(&mut self, deadline: Deadline<'_>) {
        let passing = self.select(|kind, run| kind == Crash && run.passed());
        let key = |&index: &usize| (self.runs[index].as_ref()).map(|run| (run.config, &run.sketch));
        let batches = Vec::from_iter(group_by(passing, key).into_values());
        let denials = |batch: &Vec<usize>| self.denials(batch[0]);
        for (batch, denials) in self.in_parallel("Looking for denials", &batches, deadline, denials)
        {
            let reason = format!(
                "the program is denied {denials}, and then ends normally. It may crash outside \
                 rcabench's confinement"
            );
            self.skip(batch, &reason, deadline);
        }
    }
}
