//! Whether a rebuilt program is free of the crash that a run analysed.

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::augment::Budget;
use crate::augment::search::Found;
use crate::bench::provenance::sha256;
use crate::exec::{Options, Outcome, Runner};
use crate::pool::Deadline;
use crate::report::count;
use crate::report::fix::{Checked, Verdict};
use crate::report::triage::path_text;
use crate::triage::behaviour::Baseline;
use crate::triage::fix::Check;
use crate::triage::history::History;
use crate::triage::{Error, ways};
use crate::{disk, interrupt};

/// A verdict needs some runs, however long the program took to read.
const LEAST_TIME: Duration = Duration::from_secs(2);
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
    pub fn run(&self) -> Result<(Verdict, Result<(), Error>), Error> {
        let (start, deadline) = (Instant::now(), Deadline::after(self.budget.time));
        let mut history = History::load(self.run)?;
        let _lock = disk::lock(self.out.map(Path::to_owned).as_slice())?;
        let mut runner = self.open(&history, deadline)?;
        if let Some(before) = self.before {
            let passing = &history.contents[history.crashing()..];
            let passing: Vec<&[u8]> = passing.iter().map(|it| &**it).collect();
            let run = |input: &[u8]| runner.run_other_build(before, input);
            history.baseline =
                Baseline::record(&passing, self.options.jobs, deadline.share(0.2), run)?;
        }
        let time = deadline.left();
        let check = Check::run(
            &runner,
            &history,
            Budget {
                time,
                ..self.budget
            },
        )?;

        let mut warnings = mismatches(&self.command[1..], &runner, &history);
        warnings.extend(gaps(&history, &check));
        let runs = check.search.executions;
        let passes = check.is_finished() && !check.has_crashes();
        if passes && self.budget.executions.is_none() && runs < FEW_RUNS {
            warnings.push(format!(
                "exploring had time for {}, so a repair that stops just the old inputs may \
                 pass; raise --time",
                count(runs, "run")
            ));
        }
        let (paths, kept) = match keep(&check.found, self.out) {
            Ok(paths) => (paths, Ok(())),
            Err(error) => (
                vec!["(not saved)".to_owned(); check.found.len()],
                Err(error),
            ),
        };
        runner.end_by(deadline.end(LEAST_TIME));
        let passed_before = |found: &Found| match runner
            .run_other_build(self.before?, &found.input)
            .ok()?
            .outcome
        {
            Outcome::Pass(_) if !runner.outlives_faults() => Some(true),
            Outcome::Crash(_) => Some(false),
            _ => None,
        };
        let verdict = Verdict::of(Checked {
            program: runner.program(),
            history: &history,
            check: &check,
            found: paths
                .into_iter()
                .zip(check.found.iter().map(passed_before))
                .collect(),
            rng_seed: self.budget.rng_seed,
            seconds: start.elapsed().as_secs_f64(),
            interrupted: interrupt::requested(),
            warnings,
        });
        Ok((verdict, kept))
    }

    fn open(&self, history: &History, deadline: Deadline) -> Result<Runner, Error> {
        let command = super::command(self.command, history.input_name.clone());
        let (sample, needs) = (history.contents[0].to_vec(), history.needs_or_assumed());
        let mut runner = Runner::reopen(command, sample, self.options.clone(), &needs)?;
        runner.end_by(deadline.end(LEAST_TIME));
        if history.needs.is_none() {
            let crashing = &history.inputs[..history.crashing()];
            ways::adapt(&mut runner, crashing, deadline.share(0.15));
        }
        Ok(runner)
    }
}

/// Differences from the analysed command that could pass for a repair, or hide one.
fn mismatches(arguments: &[OsString], runner: &Runner, history: &History) -> Vec<String> {
    let mut warnings = Vec::new();
    let has_asan = runner
        .program()
        .modules()
        .iter()
        .any(|it| it.analysis.elf.has_asan);
    if let Some(original) = history
        .originals
        .iter()
        .find(|it| it.needs_asan() && !has_asan)
    {
        warnings.push(format!(
            "this build would not notice a {}, so passing shows nothing; rebuild with -fsanitize=address",
            original.kind
        ));
    }
    let Some(provenance) = &history.provenance else {
        return warnings;
    };
    let given = arguments.iter().map(|it| it.to_string_lossy());
    let analysed = provenance.program.get(1..).unwrap_or_default();
    if !given.eq(analysed.iter().map(String::as_str)) {
        let words = shlex::try_join(analysed.iter().map(String::as_str)).unwrap_or_default();
        warnings.push(format!(
            "the arguments differ from those that were analysed (`{words}`), so the inputs may not \
             reach the same code"
        ));
    }
    let binary = std::fs::read(runner.program().path());
    if runner.program().modules().len() == 1
        && binary.is_ok_and(|it| sha256(&it) == provenance.program_sha256)
    {
        warnings.push("this is the very program that was analysed; has it been rebuilt?".into());
    }
    warnings
}

/// What the check has left out.
fn gaps(history: &History, check: &Check) -> Vec<String> {
    let mut warnings = Vec::new();
    let inputs = |number: usize| count(number as u64, "input");
    if check.replayed < history.inputs.len() {
        let left = inputs(history.inputs.len() - check.replayed);
        warnings.push(format!("there was no time to replay {left}; raise --time"));
    }
    if check.undecided > 0 {
        warnings.push(format!(
            "{} that used to crash ran out of time, and may crash later or hang; raise --time and --timeout",
            inputs(check.undecided)
        ));
    }
    if history.baseline.inputs.is_empty() && history.crashing() < history.inputs.len() {
        warnings.push(
            "the run has no record of what its passing inputs did, so results are not compared; \
             name the old program with --before"
                .into(),
        );
    }
    if check.unsteady > 0 {
        warnings.push(format!(
            "the results of {} differ from run to run, so they are not compared",
            inputs(check.unsteady)
        ));
    }
    warnings
}

/// Writes the new crashing inputs, and gives their paths.
fn keep(found: &[Found], out: Option<&Path>) -> Result<Vec<String>, Error> {
    let folder = match out {
        _ if found.is_empty() => return Ok(Vec::new()),
        Some(out) => out.to_owned(),
        None => (tempfile::Builder::new()
            .prefix("rcabench-crashes-")
            .tempdir())
        .map_err(Error::NoTemporaryFolder)?
        .keep(),
    };
    let write = |found: &Found| {
        let path = folder.join(format!("crash-{}", &sha256(&found.input)[..NAME_DIGITS]));
        disk::write_atomically(&path, &found.input)?;
        Ok(path_text(&path))
    };
    found.iter().map(write).collect()
}
