//! Whether a rebuilt program is free of the crash that a run analysed.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::base::digest::sha256;
use crate::base::disk;
use crate::base::pool::Deadline;
use crate::engine::exec::{Options, Runner};
use crate::methods::augment::Budget;
use crate::report::check_fix::{FixReport, FixReportInput};
use crate::report::count;
use crate::report::triage::path_text;
use crate::triage::Error;
use crate::triage::check_fix::history::{History, InputRole};
use crate::triage::check_fix::{CheckRequest, FixCheck, NewCrash, old_build};

/// The rest of the time is for ending the last runs and for the report.
const WORKING_SHARE: f64 = 0.98;
/// With fewer runs, exploring shows next to nothing.
const FEW_RUNS: u64 = 200;
/// How many digits of an input's hash name its file.
const NAME_DIGITS: usize = 12;

pub struct Job<'a> {
    /// The folder of an earlier analysis or triage.
    pub run: &'a Path,
    /// The rebuilt program and its arguments.
    pub command: &'a [OsString],
    pub options: Options,
    /// Its time covers the whole job.
    pub budget: Budget,
    /// The program before the repair.
    pub before: Option<&'a Path>,
    /// Where new crashing inputs go, if not to a new temporary folder.
    pub out: Option<&'a Path>,
}

impl Job<'_> {
    /// Also says whether the new inputs were kept: a full disk must not cost the user the verdict.
    pub fn run(&self) -> Result<(FixReport, Result<(), Error>), Error> {
        let start = Instant::now();
        let deadline =
            Deadline::after(self.budget.time, &self.options.monitor).share(WORKING_SHARE);
        let mut history = History::load(self.run)?;
        let _lock = disk::lock(self.out.map(Path::to_owned).as_slice())?;
        let runner = self.open(&self.command[0], &history, deadline)?;
        let old = (self.before).map(|old| self.open(old.as_ref(), &history, deadline));
        let mut old = old.transpose()?;
        let mut before = None;
        if let Some(old) = &mut old {
            old.set_deadline(deadline.share(0.3).end(Duration::ZERO));
            let crashes = old_build::record(old, &mut history, deadline.share(0.25))?;
            old.set_deadline(deadline.end(Duration::ZERO));
            before = Some((&*old, crashes));
        }
        let check = FixCheck::run(&CheckRequest {
            runner: &runner,
            arguments: &self.command[1..],
            history: &history,
            before,
            budget: Budget {
                time: deadline.left(),
                ..self.budget
            },
        })?;
        let (found_paths, kept) = match keep(&check.found, self.out) {
            Ok(paths) => (paths, Ok(())),
            Err(error) => (
                vec!["(not saved)".to_owned(); check.found.len()],
                Err(error),
            ),
        };
        let mut report = FixReport::new(FixReportInput {
            program: runner.program(),
            history: &history,
            check: &check,
            found_paths,
            rng_seed: self.budget.rng_seed,
            seconds: start.elapsed().as_secs_f64(),
            interrupted: self.options.monitor.is_cancelled(),
        });
        self.warn(&history, &check, report.passed);
        report.warnings = self.options.monitor.warnings();
        Ok((report, kept))
    }

    fn open(
        &self,
        program: &OsStr,
        history: &History,
        deadline: Deadline,
    ) -> Result<Runner, Error> {
        let sample = &history.inputs[0];
        let mut command = super::command(self.command, sample.name.clone());
        command.program = program.into();
        let options = Options {
            deadline: deadline.end(Duration::ZERO),
            ..self.options.clone()
        };
        Ok(Runner::reopen(command, sample.bytes.to_vec(), options)?)
    }

    /// Says what the check has left out that no verdict depends on.
    fn warn(&self, history: &History, check: &FixCheck, passed: bool) {
        let inputs = |number: usize| count(number as u64, "input");
        let all = history.count(&[InputRole::Analysed, InputRole::Crashing, InputRole::Passing]);
        if check.replayed < all {
            let left = inputs(all - check.replayed);
            self.options
                .monitor
                .warn(&format!("there was no time to replay {left}; raise --time"));
        }
        let mut analyses = history.analyses.iter();
        if history.count(&[InputRole::Passing]) > 0
            && analyses.all(|analysis| analysis.baseline.inputs.is_empty())
        {
            self.options.monitor.warn(
                "the run has no record of what its passing inputs did, so results are not compared; \
                 name the old program with --before",
            );
        } else if history
            .analyses
            .iter()
            .any(|analysis| analysis.record().is_none())
        {
            self.options.monitor.warn(
                "the run has no record of the code that its inputs ran, so only the place of the \
                 crash is checked for that; name the old program with --before",
            );
        }
        if check.changes.nondeterministic > 0 {
            self.options.monitor.warn(&format!(
                "the results of {} differ from run to run, so they are not compared",
                inputs(check.changes.nondeterministic)
            ));
        }
        let runs = check.search.executions;
        if passed && self.budget.executions.is_none() && runs < FEW_RUNS {
            self.options.monitor.warn(&format!(
                "exploring had time for only {}; raise --time to try more inputs like the old ones",
                count(runs, "run")
            ));
        }
    }
}

/// Writes the new crashing inputs, and gives their paths.
fn keep(found: &[NewCrash], out: Option<&Path>) -> Result<Vec<String>, Error> {
    let folder = match out {
        _ if found.is_empty() => return Ok(Vec::new()),
        Some(out) => out.to_owned(),
        None => (tempfile::Builder::new()
            .prefix("rcabench-crashes-")
            .tempdir())
        .map_err(Error::NoTemporaryFolder)?
        .keep(),
    };
    let write = |found: &NewCrash| {
        let path = folder.join(format!("crash-{}", &sha256(&found.input)[..NAME_DIGITS]));
        disk::write_atomically(&path, &found.input)?;
        Ok(path_text(&path))
    };
    found.iter().map(write).collect()
}
