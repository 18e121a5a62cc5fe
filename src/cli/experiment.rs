//! `rcabench experiment`: the trials that a config describes, resumed where they stopped.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::value_parser;

use super::{WrongUsage, flags, print};
use crate::bench::builds::Builds;
use crate::bench::comparison::{Comparison, Metric};
use crate::bench::config;
use crate::bench::plan::Plan;
use crate::bench::results::Results;
use crate::bench::resume::Existing;
use crate::bench::schedule::{self, Failure};
use crate::bench::target::Catalog;
use crate::bench::trial::Settings;
use crate::report::comparison::{self, Format, Part};
use crate::report::count;
use crate::{exec, interrupt, progress};

#[derive(clap::Args)]
#[command(after_help = "Running the same command again resumes the experiment.")]
pub struct Args {
    /// The experiment, in RCABench's YAML
    config: PathBuf,
    /// Where trials run
    #[arg(long, value_enum, ignore_case = true, default_value = "local")]
    backend: Backend,
    /// Cores for each trial; as many trials run at once as fit into --jobs
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    trial_jobs: u16,
    /// Run again the trials that are recorded as failed
    #[arg(long)]
    retry_failed: bool,
    /// Add to results that were made with other execution flags
    #[arg(long)]
    allow_mixed: bool,
    #[command(flatten)]
    repeatability: flags::Repeatability,
    #[command(flatten)]
    execution: flags::Execution,
    #[command(flatten)]
    external: flags::External,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Backend {
    /// This machine
    Local,
}

pub fn run(args: Args, targets_dirs: &[PathBuf]) -> Result<()> {
    let catalog = Catalog::open(targets_dirs)?;
    let mut plan = config::read(&args.config, &catalog, &args.external.methods()?)?;
    let mut options = args.execution.options(args.repeatability.execs);
    let lanes = lanes(options.jobs, args.trial_jobs.into())?;
    options.jobs = args.trial_jobs.into();

    let (planned, folders) = (plan.trials.len(), plan.result_folders());
    let settings = Settings {
        exp_name: plan.name.clone(),
        options,
        executions: args.repeatability.execs,
        rng_seed: args.repeatability.rng_seed.or(plan.rng_seed),
        allow_mixed: args.allow_mixed,
    };
    let retry_failed = args.retry_failed;
    let _lock = plan.claim(Existing::Resume { retry_failed }, &settings)?;
    announce(&plan, planned, lanes);
    let (builds, mut failures) = Builds::make(&plan.trials, &settings);
    failures.extend(match args.backend {
        Backend::Local => schedule::run_locally(&plan.trials, &builds, &settings, lanes),
    });
    for Failure { what, error } in &failures {
        progress::note(&format!("error: {what}: {error}"));
    }
    if interrupt::requested() {
        progress::note("finished trials are kept; the same command resumes the rest");
        bail!(exec::Error::Interrupted);
    }

    let results = Results::read(&folders)?;
    if !results.rows.is_empty() {
        let comparison = Comparison::of(&results, Metric::LocUniq)?;
        print(&comparison::render(
            &comparison,
            None,
            Format::Text,
            &[Part::Summary],
        ))?;
    }
    ensure!(
        results.failed == 0,
        "{} of {} failed, as recorded in failure.json; once the cause is gone, add --retry-failed",
        results.failed,
        count(folders.len() as u64, "ranking")
    );
    ensure!(failures.is_empty(), "the experiment is incomplete");
    Ok(())
}

/// How many trials fit side by side.
fn lanes(jobs: usize, trial_jobs: usize) -> Result<usize, WrongUsage> {
    let cores = exec::Options::default().jobs;
    if jobs > cores {
        progress::warn(&format!(
            "--jobs {jobs} is lowered to {cores}, the cores at hand: trials that share a core get less than their time"
        ));
    }
    let jobs = jobs.min(cores);
    match jobs / trial_jobs {
        0 => Err(WrongUsage(format!(
            "--trial-jobs {trial_jobs} is more than the cores in use, {jobs}"
        ))),
        lanes => Ok(lanes),
    }
}

fn announce(plan: &Plan<'_>, planned: usize, lanes: usize) {
    let left = plan.trials.len();
    let lanes = lanes.min(left).max(1);
    let exploring = plan.trials.iter().filter(|it| it.augmentation.is_some());
    let seconds = exploring.map(|it| it.seconds).sum::<u64>() / lanes as u64;
    let (name, planned) = (&plan.name, count(planned as u64, "trial"));
    progress::note(&match left {
        0 => format!("{name}: {planned}, none left to run"),
        _ => format!(
            "{name}: {planned}, {left} to run, {lanes} at a time; augmentation takes about {}",
            indicatif::HumanDuration(std::time::Duration::from_secs(seconds))
        ),
    });
}
