//! Checks crashes against runs without probes, and finds a configuration in which the two agree.

use std::collections::{BTreeMap, BTreeSet};

use super::{FindingRun, ReproducedFindings};
use crate::base::pool::Deadline;
use crate::engine::exec::{Command, Error, FileUsage, Runner};
use crate::failure::{FailureKind, Outcome};
use crate::program::{Address, SourceLine};
use crate::triage::findings::FindingKind;
use crate::triage::group_by;

/// How often crashes are checked, since supplying one missing file or setting may reveal another.
const MAX_ROUNDS: usize = 4;

/// Findings whose crashes have the same key are checked through one representative.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct CrashKey {
    config: usize,
    kind: FailureKind,
    place: Option<SourceLine>,
    /// One function may abort both for a bug and for a call that we deny, so every caller counts.
    stack: Vec<Address>,
}

impl ReproducedFindings {
    /// Runs one finding of each crash without probes. That shows the files and libraries that it
    /// uses, and a crash that the exit status hides or that comes only sometimes.
    pub(super) fn check_crashes(&mut self, deadline: Deadline<'_>) -> Result<(), Error> {
        let mut checked = BTreeSet::new();
        for _ in 0..MAX_ROUNDS {
            let batches = self.unchecked_crashes(&checked);
            let usage = |(_, batch): &(_, Vec<usize>)| self.file_usage(batch[0]);
            let usages = self.in_parallel("Checking", &batches, deadline.share(0.4), usage);
            for ((key, batch), usage) in usages {
                checked.insert(key.clone());
                if !deadline.has_passed()
                    && !self.provide_files(batch, &usage, deadline)?
                    && let Some(config) = self.reconcile(batch, &usage.outcome, deadline)?
                {
                    // A confirmed configuration needs no second check.
                    let keys = batch.iter().filter_map(|&index| self.crash_key(index));
                    checked.extend(keys.filter(|key| key.config == config));
                }
            }
        }
        Ok(())
    }

    fn crash_key(&self, index: usize) -> Option<CrashKey> {
        let crash = self.crash(index)?;
        Some(CrashKey {
            config: self.config(index),
            kind: crash.kind.clone(),
            place: crash.place.clone(),
            // The innermost frames of an exhausted stack are whatever happened to be running.
            stack: match crash.is_stack_overflow() {
                true => Vec::new(),
                false => crash.stack.clone(),
            },
        })
    }

    /// Returns the findings of each unchecked crash, round-robin by place in case time runs out.
    fn unchecked_crashes(&self, checked: &BTreeSet<CrashKey>) -> Vec<(CrashKey, Vec<usize>)> {
        let (mut batches, mut turns) = (Vec::new(), BTreeMap::new());
        for (key, batch) in group_by(0..self.runs.len(), |&index| self.crash_key(index)) {
            if let Some(key) = key.filter(|key| !checked.contains(key)) {
                let turn = turns.entry(key.place.clone()).or_insert(0_usize);
                *turn += 1;
                batches.push((*turn, (key, batch)));
            }
        }
        batches.sort_by_key(|&(turn, _)| turn);
        batches.into_iter().map(|(_, batch)| batch).collect()
    }

    /// If the first of `batch` ended differently without probes (`plain`), or our sandbox may have
    /// caused its crash, reruns the batch as `explain` would. Returns the new configuration, if
    /// any.
    fn reconcile(
        &mut self,
        batch: &[usize],
        plain: &Outcome,
        deadline: Deadline<'_>,
    ) -> Result<Option<usize>, Error> {
        let first = batch[0];
        if !self.differs(first, plain) && self.denials(first).is_none() {
            return Ok(None);
        }
        match self.adapt_runner(first) {
            Ok(runner) => return self.confirm(first, runner, batch, deadline).map(Some),
            Err(_) if deadline.has_passed() => {}
            Err(reason @ Error::Denied(_)) => self.skip(batch, &reason.to_string(), deadline),
            Err(reason) => {
                deadline.monitor.warn(&format!(
                    "{} crashed under rcabench, but that was not confirmed: {reason}",
                    self.findings.inputs[first].path.display()
                ));
                self.update(batch, |run| run.is_unreliable = true);
            }
        }
        Ok(None)
    }

    /// Returns the runner that `explain` would find for a finding, or the reason why there is none.
    pub(super) fn adapt_runner(&self, index: usize) -> Result<Runner, Error> {
        (self.runner_of(index)).adapted_to(&self.read(index).unwrap_or_default())
    }

    /// Adds the `runner` that was adapted to the finding `index`, and keeps the crashes that
    /// `batch` has under it. Returns its configuration.
    pub(super) fn confirm(
        &mut self,
        index: usize,
        runner: Runner,
        batch: &[usize],
        deadline: Deadline<'_>,
    ) -> Result<usize, Error> {
        let crash = runner.sample().crash().clone();
        let is_flaky = runner.sample().reproduction().is_flaky();
        let config = self.add_config(runner);
        self.run_batch(config, batch, deadline, |_, run| run.crashed())?;
        if let Some(run) = &mut self.runs[index] {
            (run.config, run.outcome) = (config, Outcome::Crash(crash));
        }
        self.update(batch, |run| {
            if run.config == config {
                run.is_unreliable = is_flaky;
            }
        });
        Ok(config)
    }

    /// Reruns `batch` with the files and libraries in `usage`, if it lacked any. Returns whether
    /// its first finding has a new run.
    pub(super) fn provide_files(
        &mut self,
        batch: &[usize],
        usage: &FileUsage,
        deadline: Deadline<'_>,
    ) -> Result<bool, Error> {
        let (first, old) = (batch[0], self.runner_of(batch[0]));
        let with_folders = self.differs(first, &usage.outcome);
        let reopened = old.lacks_a_library(usage).then(|| self.reopen(first));
        let Some(runner) = (reopened.flatten()).or_else(|| old.sharing_files(usage, with_folders))
        else {
            return Ok(false);
        };
        // The fuzzer may have lacked these files too, so a pass with them does not cancel a crash.
        let had_crashed = self.run_is(first, FindingRun::crashed);
        let config = self.add_config(runner);
        self.run_batch(config, batch, deadline, |finding, run| {
            run.crashed() || run.passed() && !(had_crashed && finding.kind == FindingKind::Crash)
        })?;
        Ok(self.config(first) == config)
    }

    /// Reloads the program with the libraries that a finding loads, if any of them is new.
    fn reopen(&self, index: usize) -> Option<Runner> {
        let old = self.runner_of(index);
        let command = Command {
            input_name: old.input_name().map(Into::into),
            ..self.command.clone()
        };
        let new = Runner::reopen(command, self.read(index)?, old.options().clone()).ok()?;
        let known = old.program().modules();
        let mut modules = new.program().modules().iter();
        let adds = modules.any(|module| known.iter().all(|other| other.path != module.path));
        adds.then_some(new)
    }

    /// Returns whether a finding's run contradicts `plain`. A timeout or other limit never does.
    pub(super) fn differs(&self, index: usize, plain: &Outcome) -> bool {
        self.run_is(index, |run| match (&run.outcome, plain) {
            (Outcome::Crash(own), Outcome::Crash(plain)) => own.kind != plain.kind,
            (Outcome::Crash(_), Outcome::Pass(_)) | (Outcome::Pass(_), Outcome::Crash(_)) => true,
            _ => false,
        })
    }

    /// Describes the calls that our sandbox denies the program on a finding, if any.
    pub(super) fn denials(&self, index: usize) -> Option<String> {
        (self.runner_of(index)).denials(&self.read(index)?, self.runs[index].as_ref()?.took)
    }

    /// Marks findings as skipped, and warns once for each reason.
    pub(super) fn skip(&mut self, batch: &[usize], reason: &str, deadline: Deadline<'_>) {
        let mut runs = self.runs.iter().flatten();
        if runs.all(|run| run.skip_reason.as_deref() != Some(reason)) {
            (deadline.monitor).warn(&format!("some inputs are skipped: {reason}"));
        }
        self.update(batch, |run| run.skip_reason = Some(reason.to_owned()));
    }
}
