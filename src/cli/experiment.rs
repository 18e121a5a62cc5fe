//! `rcabench experiment`: the trials that a config describes, resumed where they stopped.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::value_parser;

use super::{WrongUsage, flags, print};
use crate::base::{interrupt, progress};
use crate::bench::builds::Builds;
use crate::bench::cluster::{self, Cluster, CommandLine};
use crate::bench::comparison::{MethodComparison, Metric};
use crate::bench::plan::{Plan, config};
use crate::bench::report::{self, ComparisonFormat, TableKind};
use crate::bench::results::Results;
use crate::bench::resume::ExistingResults;
use crate::bench::schedule::{self, Failure};
use crate::bench::target::Catalog;
use crate::bench::trial::Settings;
use crate::engine::exec;
use crate::report::count;

#[derive(clap::Args)]
#[command(after_help = "Running the same command again resumes the experiment.")]
pub struct ExperimentArgs {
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
    #[command(flatten)]
    repeatability: flags::Repeatability,
    #[command(flatten)]
    elsewhere: Elsewhere,
    #[command(flatten)]
    execution: flags::Execution,
    #[command(flatten)]
    external: flags::External,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Clusters")]
struct Elsewhere {
    /// A flag for sbatch, such as --sbatch=--partition=long; may be repeated
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    sbatch: Vec<String>,
    /// The most tasks in one job array [default: what the cluster allows]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    array_size: Option<u32>,
    /// Build the targets and print a shell command for each trial left, as for GNU parallel
    #[arg(long, conflicts_with = "trial")]
    print_commands: bool,
    /// Run only this trial, here, as the printed commands do
    #[arg(long, value_name = "DA/TARGET/REPEAT")]
    trial: Option<String>,
    /// The folder with the config and the builds that a Slurm task was submitted with
    #[arg(long, value_name = "DIR", requires = "trial", hide = true)]
    prepared: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Backend {
    /// This machine
    Local,
    /// Job arrays, on nodes that share the output, the cache and this program
    Slurm,
}

pub fn run(args: ExperimentArgs, targets_dirs: &[PathBuf]) -> Result<()> {
    let elsewhere = &args.elsewhere;
    let for_slurm = !elsewhere.sbatch.is_empty() || elsewhere.array_size.is_some();
    let wrong = "--sbatch and --array-size need --backend slurm";
    ensure!(
        !for_slurm || args.backend == Backend::Slurm,
        WrongUsage(wrong.to_owned())
    );

    let (catalog, methods) = (Catalog::open(targets_dirs)?, args.external.methods()?);
    let prepared = elsewhere.prepared.as_deref();
    let path = prepared.map_or_else(|| args.config.clone(), cluster::config_in);
    let source = config::read(&path)?;
    let mut plan = config::plan(&path, &source, &catalog, &methods)?;
    let settings = Settings {
        exp_name: plan.name.clone(),
        options: exec::Options {
            jobs: args.trial_jobs.into(),
            ..args.execution.options(args.repeatability.execs)
        },
        executions: args.repeatability.execs,
        rng_seed: args.repeatability.rng_seed.or(plan.rng_seed),
        is_task: elsewhere.trial.is_some(),
        is_prepared: prepared.is_some(),
    };
    // The command that submits a task has already cleared the failures to be retried.
    let retry_failed = args.retry_failed && prepared.is_none();
    let existing = ExistingResults::Resume { retry_failed };

    let folders = plan.result_folders();
    let failures = match (&elsewhere.trial, args.backend) {
        (Some(key), _) => run_one(&mut plan, key, prepared, existing, &settings),
        (None, _) if elsewhere.print_commands => print_commands(&mut plan, existing, &settings),
        (None, Backend::Local) => run_here(&mut plan, &args, existing, &settings),
        (None, Backend::Slurm) => run_on_slurm(&mut plan, &args, &source, existing, &settings),
    };
    failures.iter().flatten().for_each(Failure::report);
    if interrupt::requested() {
        progress::note("finished trials are kept; the same command resumes the rest");
        bail!(exec::Error::Interrupted);
    }
    let failures = failures?;
    if elsewhere.trial.is_none() && !elsewhere.print_commands {
        summarise(&folders, &catalog)?;
    }
    ensure!(failures.is_empty(), "the experiment is incomplete");
    Ok(())
}

fn run_here(
    plan: &mut Plan<'_>,
    args: &ExperimentArgs,
    existing: ExistingResults,
    settings: &Settings,
) -> Result<Vec<Failure>> {
    let jobs = args.execution.options(None).jobs;
    let (concurrency, planned) = (
        concurrency(jobs, args.trial_jobs.into())?,
        plan.trials.len(),
    );
    let _lock = plan.claim(existing, settings)?;
    announce(plan, planned, Some(concurrency));
    let (builds, mut failures) = Builds::make(&plan.trials, settings);
    failures.extend(schedule::run_locally(
        &plan.trials,
        &builds,
        settings,
        concurrency,
    ));
    Ok(failures)
}

fn run_on_slurm(
    plan: &mut Plan<'_>,
    args: &ExperimentArgs,
    source: &str,
    existing: ExistingResults,
    settings: &Settings,
) -> Result<Vec<Failure>> {
    let options = cluster::SlurmOptions {
        flags: args.elsewhere.sbatch.clone(),
        array_size: args.elsewhere.array_size.map(|size| size as usize),
        concurrency: (args.execution.jobs).map(|jobs| usize::from(jobs / args.trial_jobs).max(1)),
        trial_jobs: args.trial_jobs.into(),
    };
    let (command_line, planned) = (CommandLine::current()?, plan.trials.len());
    let cluster = Cluster::claim(plan, &options)?;
    plan.reconcile(existing, settings)?;
    announce(plan, planned, options.concurrency);
    let (builds, mut failures) = Builds::make(&plan.trials, settings);
    failures.extend(cluster.run(&plan.trials, (source, &builds), &command_line, &options)?);
    Ok(failures)
}

fn print_commands(
    plan: &mut Plan<'_>,
    existing: ExistingResults,
    settings: &Settings,
) -> Result<Vec<Failure>> {
    let (command_line, planned) = (CommandLine::current()?, plan.trials.len());
    let _shared = plan.share()?;
    plan.reconcile(existing, settings)?;
    announce(plan, planned, None);
    let (builds, failures) = Builds::make(&plan.trials, settings);
    ensure!(!interrupt::requested(), exec::Error::Interrupted);
    for trial in plan.trials.iter().filter(|trial| builds.has(trial)) {
        print(&(command_line.line(trial, None)? + "\n"))?;
    }
    Ok(failures)
}

fn run_one(
    plan: &mut Plan<'_>,
    key: &str,
    prepared: Option<&Path>,
    existing: ExistingResults,
    settings: &Settings,
) -> Result<Vec<Failure>> {
    let _shared = plan.share()?;
    plan.select_trial(key)
        .map_err(|error| WrongUsage(error.to_string()))?;
    let _lock = plan.claim(existing, settings)?;
    let Some(trial) = plan.trials.first() else {
        progress::note(&format!("{key} has already run"));
        return Ok(Vec::new());
    };
    let (builds, mut failures) = match prepared {
        Some(folder) => (cluster::builds_in(folder, trial)?, Vec::new()),
        None => Builds::make(&plan.trials, settings),
    };
    failures.extend(schedule::run_locally(&plan.trials, &builds, settings, 1));
    if failures.is_empty() && !interrupt::requested() {
        progress::note(&format!("{trial}: done"));
    }
    Ok(failures)
}

/// Prints the comparison, and fails if any ranking did.
fn summarise(folders: &[PathBuf], catalog: &Catalog) -> Result<()> {
    let begun: Vec<PathBuf> = folders
        .iter()
        .filter(|folder| folder.exists())
        .cloned()
        .collect();
    let results = Results::read(&begun, catalog)?;
    if !results.rows.is_empty() {
        let comparison = MethodComparison::new(&results, Metric::LocUniq)?;
        print(&report::render(
            &comparison,
            None,
            ComparisonFormat::Text,
            &[TableKind::Summary],
        ))?;
    }
    (results.warnings.iter()).for_each(|warning| progress::warn(warning));
    ensure!(
        results.failed == 0,
        "{} of {} failed, as recorded in failure.json; once the cause is gone, add --retry-failed",
        results.failed,
        count(folders.len() as u64, "ranking")
    );
    Ok(())
}

/// How many trials fit side by side.
fn concurrency(jobs: usize, trial_jobs: usize) -> Result<usize, WrongUsage> {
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
        concurrency => Ok(concurrency),
    }
}

/// `concurrency` is unknown where a scheduler decides it.
fn announce(plan: &Plan<'_>, planned: usize, concurrency: Option<usize>) {
    let left = plan.trials.len();
    let exploring = plan
        .trials
        .iter()
        .filter(|trial| trial.augmentation.is_some());
    let seconds = exploring.map(|trial| trial.seconds).sum::<u64>();
    let about = |seconds| indicatif::HumanDuration(std::time::Duration::from_secs(seconds));
    let (name, planned) = (&plan.name, count(planned as u64, "trial"));
    progress::note(
        &match (left, concurrency.map(|concurrency| concurrency.min(left))) {
            (0, _) => format!("{name}: {planned}, none left to run"),
            (_, None) => format!("{name}: {planned}, {left} to run"),
            (_, Some(concurrency)) => format!(
                "{name}: {planned}, {left} to run, {concurrency} at a time; augmentation takes about {}",
                about(seconds / concurrency as u64)
            ),
        },
    );
}
