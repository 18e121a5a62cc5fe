//! `rcabench check-fix`: whether a rebuilt program is free of the crash that a run analysed.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;

use super::{flags, print};
use crate::augment::Budget;
use crate::augment::search::Found;
use crate::bench::provenance::{self, sha256};
use crate::exec::{self, Command, Outcome, Runner};
use crate::report::count;
use crate::report::fix::{Checked, Verdict};
use crate::report::triage::path_text;
use crate::triage::behaviour::Baseline;
use crate::triage::fix::Check;
use crate::triage::history::History;
use crate::triage::{Deadline, reproduce};
use crate::{disk, interrupt, progress};

const DEFAULT_TIME: Duration = Duration::from_secs(20);
/// How many digits of an input's hash name its file.
const NAME_DIGITS: usize = 12;

#[derive(clap::Args)]
#[command(override_usage = "rcabench check-fix [OPTIONS] RUN_DIR -- FIXED_PROGRAM [ARGS]...")]
pub struct Args {
    /// What --out of `explain` or `triage` wrote, or one group's folder in the latter
    #[arg(value_name = "RUN_DIR")]
    run: PathBuf,
    /// The limit on the whole check [default: 20, or none with --execs]
    #[arg(long, value_name = "SECONDS", value_parser = flags::seconds)]
    time: Option<Duration>,
    /// Explore for this many runs
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    execs: Option<u64>,
    /// The seed of every random choice [default: a fresh one, which the report names]
    #[arg(long, value_name = "N")]
    rng_seed: Option<u64>,
    /// The program before the repair, to compare results with in the place of those recorded
    #[arg(long, value_name = "PROGRAM")]
    before: Option<PathBuf>,
    /// What goes to standard output
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: Format,
    /// Write new crashing inputs here [default: a new temporary folder]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The rebuilt program and its arguments; @@ stands for the input file, else it is standard input
    #[arg(last = true, required = true, value_name = "FIXED_PROGRAM ARGS")]
    command: Vec<OsString>,
    #[command(flatten)]
    execution: flags::Execution,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn run(args: Args) -> Result<()> {
    let start = Instant::now();
    let deadline = Deadline::after(args.time.or(args.execs.is_none().then_some(DEFAULT_TIME)));
    let mut history = History::load(&args.run)?;
    let _lock = disk::lock(args.out.as_slice())?;

    let command = Command {
        program: args.command[0].clone().into(),
        args: args.command[1..].to_vec(),
        input_name: history.input_name.clone(),
        ..Command::default()
    };
    let options = args.execution.options(args.execs);
    let sample = history.contents[0].to_vec();
    let mut runner = match &history.needs {
        Some(needs) => Runner::reopen(command, sample, options.clone(), needs)?,
        None => Runner::open(command, sample, options.clone())?,
    };
    let crashing = &history.inputs[..history.crashing()];
    reproduce::adapt(&mut runner, crashing, deadline.share(0.15));
    if let Some(before) = &args.before {
        let passing = &history.contents[history.crashing()..];
        let passing: Vec<&[u8]> = passing.iter().map(|it| &**it).collect();
        let run = |input: &[u8]| runner.run_other_build(before, input);
        history.baseline = Baseline::record(&passing, options.jobs, deadline.share(0.2), run)?;
    }
    let budget = Budget {
        time: deadline.left(),
        executions: args.execs,
        rng_seed: args.rng_seed.unwrap_or_else(provenance::fresh_rng_seed),
    };
    let check = Check::run(&runner, &history, budget)?;

    let mut warnings = mismatches(&args, &runner, &history);
    warnings.extend(gaps(&history, &check));
    // A full disk must not cost the user the verdict.
    let (paths, kept) = match keep(&check.found, args.out.as_deref()) {
        Ok(paths) => (paths, Ok(())),
        Err(error) => (
            vec!["(not saved)".to_owned(); check.found.len()],
            Err(error),
        ),
    };
    let passed_before = |found: &Found| {
        let run = runner.run_other_build(args.before.as_ref()?, &found.input);
        match run.ok()?.outcome {
            Outcome::Pass(_) if !runner.outlives_faults() => Some(true),
            Outcome::Crash(_) => Some(false),
            _ => None,
        }
    };
    let verdict = Verdict::of(Checked {
        program: runner.program(),
        history: &history,
        check: &check,
        found: paths
            .into_iter()
            .zip(check.found.iter().map(passed_before))
            .collect(),
        rng_seed: budget.rng_seed,
        seconds: start.elapsed().as_secs_f64(),
        interrupted: interrupt::requested(),
        warnings,
    });
    print(&match args.format {
        Format::Text => verdict.text(),
        Format::Json => verdict.json(),
    })?;
    verdict.warnings.iter().for_each(|it| progress::warn(it));
    kept?;
    ensure!(!verdict.interrupted, exec::Error::Interrupted);
    if check.has_crashes() {
        bail!("the check failed: the program crashes");
    }
    ensure!(verdict.passed, "the check is unfinished; raise --time");
    Ok(())
}

/// Differences from the analysed command that could pass for a repair, or hide one.
fn mismatches(args: &Args, runner: &Runner, history: &History) -> Vec<String> {
    let mut warnings = Vec::new();
    let needs_asan = |kind: &str| {
        ["buffer", "use-after", "double-free"]
            .iter()
            .any(|it| kind.contains(it))
    };
    let has_asan = runner
        .program()
        .modules()
        .iter()
        .any(|it| it.analysis.elf.has_asan);
    if let Some(original) = history
        .originals
        .iter()
        .find(|it| needs_asan(&it.kind) && !has_asan)
    {
        warnings.push(format!(
            "this build would not notice a {}, so passing shows nothing; rebuild with -fsanitize=address",
            original.kind
        ));
    }
    let Some(provenance) = &history.provenance else {
        return warnings;
    };
    let given = args.command[1..].iter().map(|it| it.to_string_lossy());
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
fn keep(found: &[Found], out: Option<&Path>) -> Result<Vec<String>> {
    let folder = match out {
        _ if found.is_empty() => return Ok(Vec::new()),
        Some(out) => out.to_owned(),
        None => (tempfile::Builder::new()
            .prefix("rcabench-crashes-")
            .tempdir())
        .context("cannot keep the new crashing inputs; name a folder with --out")?
        .keep(),
    };
    let write = |found: &Found| {
        let path = folder.join(format!("crash-{}", &sha256(&found.input)[..NAME_DIGITS]));
        disk::write_atomically(&path, &found.input)?;
        Ok(path_text(&path))
    };
    found.iter().map(write).collect()
}
