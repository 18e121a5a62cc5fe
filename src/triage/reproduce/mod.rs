//! Tries to reproduce a crash with each finding, the same one that it has without our probes.
//!
//! A crash may need a certain configuration: a file extension, files or libraries shared with the
//! sandbox, or settings such as halting at undefined behaviour. Those settings could mask an
//! ordinary crash with an earlier fault, so each is used only for the findings that need it.
//! Throughout, `index` points into `findings.inputs` and `runs`, and `config` into `runners`.

mod batch;
mod crashing;
mod labelling;
mod other_failures;
mod passing;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::time::{Duration, Instant};

use super::findings::{Finding, FindingKind, Findings};
use super::group_by;
use crate::base::pool::{Deadline, Pool};
use crate::engine::exec::{Command, Error, FileUsage, RunRequirements, Runner};
use crate::failure::Crash;
use crate::failure::Outcome::{Lost, Timeout};
pub use batch::FindingRun;

/// The first pass uses only this many of the commonest file extensions, since each costs a start of
/// the program. A finding with a rarer one gets it only if it passes without it.
const MAX_FIRST_EXTENSIONS: usize = 16;
/// A run gets at least this long, even past the deadline.
const MIN_RUN_TIME: Duration = Duration::from_millis(200);

/// The findings of a triage, each with the run that counts for it and the runner that made it.
pub struct ReproducedFindings {
    pub findings: Findings,
    /// The run of each finding, unless there was no time for it or its file has gone.
    pub runs: Vec<Option<FindingRun>>,
    /// The runner for each [`FindingRun::config`]. The first has the default configuration.
    pub runners: Vec<Runner>,
    /// The command as the user gave it.
    command: Command,
}

impl ReproducedFindings {
    /// Returns findings of which none has been run. `runner` was opened with `command`.
    pub fn new(runner: Runner, command: Command, findings: Findings) -> Self {
        Self {
            runs: findings.inputs.iter().map(|_| None).collect(),
            runners: vec![runner],
            findings,
            command,
        }
    }

    /// Reproduces all findings. `runner` was opened with `command`.
    pub fn run(
        mut runner: Runner,
        command: Command,
        findings: Findings,
        deadline: Deadline<'_>,
    ) -> Result<Self, Error> {
        runner.set_deadline(deadline.end(MIN_RUN_TIME));
        let mut all = Self::new(runner, command, findings);
        // Each share is of the time that remains. A later phase may replace a finding's run.
        all.run_first_pass(deadline.share(0.8))?;
        all.try_other_extensions(deadline.share(0.3))?;
        all.check_crashes(deadline.share(0.3))?;
        all.try_with_files(deadline.share(0.2))?;
        all.try_other_settings(deadline.share(0.4))?;
        all.retry_passing(deadline.share(0.6))?;
        all.find_other_failures(deadline.share(0.7))?;
        all.skip_denied_by_sandbox(deadline.share(0.5));
        Ok(all)
    }

    pub fn default_runner(&self) -> &Runner {
        &self.runners[0]
    }

    pub fn runner_of(&self, index: usize) -> &Runner {
        &self.runners[self.config(index)]
    }

    /// Returns a finding's crash, if it has been run and had one.
    pub fn crash(&self, index: usize) -> Option<&Crash> {
        self.runs[index].as_ref()?.outcome.crash()
    }

    /// Returns a finding's bytes, unless a fuzzer that is still running has moved its file.
    pub fn read(&self, index: usize) -> Option<Vec<u8>> {
        self.findings.inputs[index].read().ok()
    }

    /// Returns the merged settings that are needed to repeat the runs of these findings.
    pub fn requirements(&self, indices: impl Iterator<Item = usize>) -> Option<RunRequirements> {
        let runs = indices.filter_map(|index| self.runs[index].as_ref());
        let needs = |(config, runs): (usize, Vec<&FindingRun>)| {
            Some(self.runners[config].requirements(runs.iter().map(|run| run.took).max()?))
        };
        let by_config = group_by(runs, |run| run.config).into_iter();
        by_config.filter_map(needs).reduce(RunRequirements::merge)
    }

    /// Makes any later run time out at `end`.
    pub fn set_deadline(&mut self, end: Option<Instant>) {
        (self.runners.iter_mut()).for_each(|runner| runner.set_deadline(end));
    }

    /// Runs each finding with its file extension, and retries crashes that timed out or were
    /// killed.
    fn run_first_pass(&mut self, deadline: Deadline<'_>) -> Result<(), Error> {
        use FindingKind::{Crash, Hang, Unlabelled};
        let mut batches = Vec::from_iter(self.by_input_name((0..self.runs.len()).collect()));
        batches.sort_by_key(|(_, batch)| Reverse(batch.len()));
        let mut configs = vec![0; self.runs.len()];
        for (name, batch) in batches.into_iter().take(MAX_FIRST_EXTENSIONS) {
            let config = self.config_for_input_name(name.as_deref());
            batch.into_iter().for_each(|index| configs[index] = config);
        }
        for (kind, share) in [(Crash, 1.0), (Hang, 0.5), (Unlabelled, 0.3)] {
            let deadline = deadline.share(share);
            let of_kind = (0..configs.len()).filter(|&index| self.kind(index) == kind);
            for (config, batch) in group_by(of_kind, |&index| configs[index]) {
                self.run_batch(config, &batch, deadline, |_, _| true)?;
            }
        }
        let slow = self.select(|kind, run| kind == Crash && matches!(run.outcome, Timeout | Lost));
        for (config, batch) in group_by(slow, |&index| self.config(index)) {
            let (runner, findings) = (&self.runners[config], &self.findings.inputs);
            for (index, run) in batch::run_longer(runner, findings, &batch, deadline)? {
                self.runs[index] = Some(FindingRun { config, ..run });
            }
        }
        Ok(())
    }

    /// Runs a batch of findings in one configuration, and keeps the runs that are `wanted`.
    fn run_batch(
        &mut self,
        config: usize,
        batch: &[usize],
        deadline: Deadline<'_>,
        wanted: impl Fn(&Finding, &FindingRun) -> bool,
    ) -> Result<(), Error> {
        let findings = &self.findings.inputs;
        for (index, run) in batch::run_briefly(&self.runners[config], findings, batch, deadline)? {
            if wanted(&findings[index], &run) {
                self.runs[index] = Some(FindingRun { config, ..run });
            }
        }
        Ok(())
    }

    fn add_config(&mut self, runner: Runner) -> usize {
        self.runners.push(runner);
        self.runners.len() - 1
    }

    /// Finds or adds the default configuration with this name for the input file. Matching on the
    /// name suffices, since a runner with other settings follows the one whose name it inherited.
    fn config_for_input_name(&mut self, name: Option<&OsStr>) -> usize {
        let known = (self.runners.iter()).position(|runner| runner.input_name() == name);
        known.unwrap_or_else(|| {
            self.add_config(self.runners[0].with_input_name(name.map(Into::into)))
        })
    }

    /// Groups findings by the input file name that their extensions call for, such as `input.png`.
    fn by_input_name(&self, indices: Vec<usize>) -> BTreeMap<Option<OsString>, Vec<usize>> {
        let runner = self.default_runner();
        group_by(indices, |&index| match runner.name_may_vary() {
            true => self.findings.inputs[index].input_name(),
            false => runner.input_name().map(Into::into),
        })
    }

    /// Returns the findings whose runs are `wanted`, ordered by configuration.
    fn select(&self, wanted: impl Fn(FindingKind, &FindingRun) -> bool) -> Vec<usize> {
        let mut indices = Vec::from_iter(0..self.runs.len());
        indices.retain(|&index| self.run_is(index, |run| wanted(self.kind(index), run)));
        indices.sort_by_key(|&index| self.config(index));
        indices
    }

    /// Does `work` in parallel, and returns the results that it gives before the deadline.
    fn in_parallel<'a, T: Sync, R: Send>(
        &self,
        title: &str,
        items: &'a [T],
        deadline: Deadline<'a>,
        work: impl Fn(&T) -> Option<R> + Sync,
    ) -> Vec<(&'a T, R)> {
        let results = Pool::new(title, items, deadline).map(self.runners[0].options().jobs, work);
        Vec::from_iter((results.into_iter()).filter_map(|(item, result)| Some((item, result?))))
    }

    /// Runs a finding without probes, to learn its outcome and the files and libraries it uses.
    fn file_usage(&self, index: usize) -> Option<FileUsage> {
        self.runner_of(index).file_usage(&self.read(index)?).ok()
    }

    fn update(&mut self, batch: &[usize], change: impl Fn(&mut FindingRun)) {
        for &index in batch {
            self.runs[index].iter_mut().for_each(&change);
        }
    }

    fn run_is(&self, index: usize, test: impl Fn(&FindingRun) -> bool) -> bool {
        self.runs[index].as_ref().is_some_and(test)
    }

    /// Returns the configuration of a finding's run, or the default if it has not run.
    fn config(&self, index: usize) -> usize {
        self.runs[index].as_ref().map_or(0, |run| run.config)
    }

    fn kind(&self, index: usize) -> FindingKind {
        self.findings.inputs[index].kind
    }
}
