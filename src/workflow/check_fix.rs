//! Checks whether a rebuilt program is free of the crash that a stored run analysed.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::base::digest::sha256;
use crate::base::disk;
use crate::base::pool::Deadline;
use crate::engine::exec::{Options, Runner};
use crate::failure::Rule;
use crate::methods::augment::Budget;
use crate::report::check_fix::{FixReport, FixReportInput};
use crate::report::count;
use crate::report::triage::path_text;
use crate::triage::Error;
use crate::triage::check_fix::history::{History, InputRole};
use crate::triage::check_fix::{CheckRequest, FixCheck, NewCrash, old_build};

pub const DEFAULT_TIME: Duration = Duration::from_secs(20);
/// The share of the time for work. The rest is for ending the last runs and for the report.
const WORKING_SHARE: f64 = 0.98;
/// The number of runs below which exploring shows next to nothing.
const MIN_USEFUL_RUNS: u64 = 200;
const HASH_DIGITS: usize = 12;

pub struct CheckFixJob<'a> {
    /// The folder of an earlier analysis or triage.
    pub run: &'a Path,
    /// The rebuilt program and its arguments.
    pub command: &'a [OsString],
    pub options: Options,
    /// The limits on exploring, except that the time covers the whole job.
    pub budget: Budget,
    /// The rules that replace those of the run, if there are any.
    pub rules: Vec<Rule>,
    /// The program before the repair.
    pub before: Option<&'a Path>,
    /// The folder for new crashing inputs, or `None` for a new temporary one.
    pub out: Option<&'a Path>,
}

impl CheckFixJob<'_> {
    /// Returns the report, and whether the new crashing inputs were stored: a full disk must not
    /// cost the user the verdict.
    pub fn run(&self) -> Result<(FixReport, Result<(), Error>), Error> {
        let (start, monitor) = (Instant::now(), &self.options.monitor);
        let out = self.out.map_or_else(std::env::temp_dir, Path::to_owned);
        let _privacy = disk::keep_as_private_as(self.run, &out);
        let deadline = Deadline::after(self.budget.time, monitor).share(WORKING_SHARE);
        let mut history = History::load(self.run)?;
        let provenances = history
            .analyses
            .iter()
            .filter_map(|analysis| analysis.provenance.as_ref());
        for needs in provenances
            .filter_map(|provenance| provenance.needs.as_ref())
            .filter(|_| self.rules.is_empty())
        {
            needs.check_rules(self.run)?;
        }
        let _lock = disk::lock(self.out.map(Path::to_owned).as_slice())?;
        let command = super::command(self.command, None);
        let runner = self.open(command.program.as_ref(), &history, deadline)?;
        let old = (self.before).map(|old| self.open(old.as_ref(), &history, deadline));
        let mut old = old.transpose()?;
        let mut before = None;
        if let Some(old) = &mut old {
            // The old build gets a quarter of the time, and a little more to end its last runs.
            old.set_deadline(deadline.share(0.3).end(Duration::ZERO));
            let crashes = old_build::record(old, &mut history, deadline.share(0.25))?;
            old.set_deadline(deadline.end(Duration::ZERO));
            before = Some((&*old, crashes));
        }
        let check = FixCheck::run(&CheckRequest {
            runner: &runner,
            arguments: &command.args,
            history: &history,
            before,
            budget: Budget {
                time: deadline.left(),
                ..self.budget
            },
        })?;
        let mut found_paths = vec!["(not saved)".to_owned(); check.found.len()];
        let saved = save_crashes(&check.found, self.out).map(|paths| found_paths = paths);
        let mut report = FixReport::new(FixReportInput {
            program: runner.program(),
            history: &history,
            check: &check,
            found_paths,
            rng_seed: self.budget.rng_seed,
            seconds: start.elapsed().as_secs_f64(),
            interrupted: monitor.is_cancelled(),
        });
        self.warn_of_gaps(&history, &check, report.passed);
        monitor.merge_warnings(&mut report.warnings);
        Ok((report, saved))
    }

    /// Opens `program`, the old build or the new, with the arguments of the job.
    fn open(
        &self,
        program: &OsStr,
        history: &History,
        deadline: Deadline<'_>,
    ) -> Result<Runner, Error> {
        let sample = &history.inputs[0];
        let mut command = super::command(self.command, sample.name.clone());
        (command.program, command.fail_if) = (program.into(), self.rules.clone());
        let options = Options {
            deadline: deadline.end(Duration::ZERO),
            ..self.options.clone()
        };
        Ok(Runner::reopen(command, sample.bytes.to_vec(), options)?)
    }

    /// Warns of the parts of the check that were skipped without affecting the verdict.
    fn warn_of_gaps(&self, history: &History, check: &FixCheck, passed: bool) {
        let warn = |message: &str| self.options.monitor.warn(message);
        let inputs = |number: usize| count(number, "input");
        let all = history.count(&[InputRole::Analysed, InputRole::Crashing, InputRole::Passing]);
        if check.replayed < all {
            let left = inputs(all - check.replayed);
            warn(&format!("there was no time to replay {left}; raise --time"));
        }
        let analyses = || history.analyses.iter();
        if history.count(&[InputRole::Passing]) > 0
            && analyses().all(|analysis| analysis.behaviour.inputs.is_empty())
        {
            warn(
                "the run has no record of what its passing inputs did, so results are not compared; \
                 name the old program with --before",
            );
        } else if analyses().any(|analysis| analysis.record().is_none()) {
            warn(
                "the run has no record of the code that its inputs ran, so only the place of the \
                 crash is checked for that; name the old program with --before",
            );
        }
        if check.changes.nondeterministic > 0 {
            warn(&format!(
                "the results of {} differ from run to run, so they are not compared",
                inputs(check.changes.nondeterministic)
            ));
        }
        let runs = check.search.executions;
        if passed && self.budget.executions.is_none() && runs < MIN_USEFUL_RUNS {
            warn(&format!(
                "exploring had time for only {}; raise --time to try more inputs like the old ones",
                count(runs, "run")
            ));
        }
    }
}

/// Writes the new crashing inputs, and returns their paths.
fn save_crashes(found: &[NewCrash], out: Option<&Path>) -> Result<Vec<String>, Error> {
    let folder = match out {
        _ if found.is_empty() => return Ok(Vec::new()),
        Some(out) => out.to_owned(),
        None => (TempDir::with_prefix("rcabench-crashes-").map(TempDir::keep))
            .map_err(Error::NoTemporaryFolder)?,
    };
    let write = |found: &NewCrash| {
        let path = folder.join(format!("crash-{}", &sha256(&found.input)[..HASH_DIGITS]));
        disk::write_atomically(&path, &found.input)?;
        Ok(path_text(&path))
    };
    found.iter().map(write).collect()
}
