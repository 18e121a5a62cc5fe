//! `rcabench experiment`: the trials that a config describes, resumed where they stopped.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::value_parser;

use super::{WrongUsage, flags, print};
use crate::bench::builds::PreparedBuilds;
use crate::bench::cluster::{self, Cluster, CommandLine};
use crate::bench::comparison::MethodComparison;
use crate::bench::metric::Metric;
use crate::bench::plan::{Plan, config};
use crate::bench::report;
use crate::bench::results::ResultSet;
use crate::bench::resume::ExistingResults;
use crate::bench::schedule::{self, TrialFailure};
use crate::bench::target::Catalog;
use crate::bench::trial::TrialSettings;
use crate::console;
use crate::engine::exec;
use crate::report::count;

#[derive(clap::Args)]
#[command(after_help = "Running the same command again resumes the experiment.")]
pub struct ExperimentArgs {
    /// The experiment, in RCABench's YAML
    config: PathBuf,
    /// Where trials run
    #[arg(long, value_enum, ignore_case = true, default_value = "local")]
    backend: TrialBackend,
    /// Cores for each trial; as many trials run at once as fit into --jobs
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    trial_jobs: u16,
    /// Run again the trials that are recorded as failed
    #[arg(long)]
    retry_failed: bool,
    #[command(flatten)]
    repeatability: flags::RepeatabilityFlags,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    execution: flags::ExecutionFlags,
    #[command(flatten)]
    external: flags::ExternalFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Clusters")]
struct ClusterArgs {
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
enum TrialBackend {
    /// This machine
    Local,
    /// Job arrays, on nodes that share the output, the cache and this program
    Slurm,
}

pub fn run(args: ExperimentArgs, targets_dirs: &[PathBuf]) -> Result<()> {
    let remote = &args.cluster;
    let has_slurm_flags = !remote.sbatch.is_empty() || remote.array_size.is_some();
    if has_slurm_flags && args.backend != TrialBackend::Slurm {
        let why = "--sbatch and --array-size need --backend slurm";
        bail!(WrongUsage(why.to_owned()));
    }
    let (catalog, methods) = (Catalog::open(targets_dirs)?, args.external.methods()?);
    let prepared = remote.prepared.as_deref();
    let path = prepared.map_or_else(|| args.config.clone(), cluster::config_in);
    let source = config::read(&path)?;
    let plan = config::plan(&path, &source, &catalog, &methods)?;
    // The command that submits a task has already cleared the failures to be retried.
    let retry_failed = args.retry_failed && prepared.is_none();
    let settings = TrialSettings {
        exp_name: plan.name.clone(),
        options: exec::Options {
            jobs: args.trial_jobs.into(),
            ..args.execution.options(args.repeatability.execs)
        },
        existing: ExistingResults::Resume { retry_failed },
        executions: args.repeatability.execs,
        rng_seed: args.repeatability.rng_seed.or(plan.rng_seed),
        is_task: remote.trial.is_some(),
        is_prepared: prepared.is_some(),
    };

    let folders = plan.result_folders();
    let failures = match (&remote.trial, args.backend) {
        (Some(key), _) => run_one(plan, &settings, key, prepared),
        (None, _) if remote.print_commands => print_commands(plan, &settings),
        (None, TrialBackend::Local) => run_here(plan, &settings, &args),
        (None, TrialBackend::Slurm) => run_on_slurm(plan, &settings, &args, &source),
    };
    failures.iter().flatten().for_each(TrialFailure::report);
    if console::is_interrupted() {
        console::note("finished trials are kept; the same command resumes the rest");
        bail!(exec::Error::Interrupted);
    }
    let failures = failures?;
    if remote.trial.is_none() && !remote.print_commands {
        summarise(folders, &catalog)?;
    }
    ensure!(failures.is_empty(), "the experiment is incomplete");
    Ok(())
}

/// The trials that failed, or the error that stopped the whole experiment.
type Failures = Result<Vec<TrialFailure>>;

fn run_here(mut plan: Plan<'_>, settings: &TrialSettings, args: &ExperimentArgs) -> Failures {
    let jobs = args.execution.options(None).jobs;
    let concurrency = concurrency(jobs, args.trial_jobs.into())?;
    let planned = plan.trials.len();
    let _lock = plan.claim(settings)?;
    announce(&plan, planned, Some(concurrency));
    Ok(schedule::build_and_run(&plan.trials, settings, concurrency))
}

/// Runs the plan through Slurm. `config` is the text of the experiment file.
fn run_on_slurm(
    mut plan: Plan<'_>,
    settings: &TrialSettings,
    args: &ExperimentArgs,
    config: &str,
) -> Failures {
    let options = cluster::SlurmOptions {
        flags: args.cluster.sbatch.clone(),
        array_size: args.cluster.array_size.map(|size| size as usize),
        concurrency: (args.execution.jobs).map(|jobs| usize::from(jobs / args.trial_jobs).max(1)),
        trial_jobs: args.trial_jobs.into(),
    };
    let (concurrency, planned) = (options.concurrency, plan.trials.len());
    let cluster = Cluster::claim(&plan, options)?;
    plan.reconcile(settings)?;
    announce(&plan, planned, concurrency);
    let (builds, mut failures) = PreparedBuilds::make(&plan.trials, settings);
    failures.extend(cluster.run(&plan.trials, config, &builds)?);
    Ok(failures)
}

fn print_commands(mut plan: Plan<'_>, settings: &TrialSettings) -> Failures {
    let (command_line, planned) = (CommandLine::current()?, plan.trials.len());
    let _shared = plan.share()?;
    plan.reconcile(settings)?;
    announce(&plan, planned, None);
    let (builds, failures) = PreparedBuilds::make(&plan.trials, settings);
    ensure!(!console::is_interrupted(), exec::Error::Interrupted);
    for trial in plan.trials.iter().filter(|trial| builds.has(trial)) {
        print(&(command_line.line(trial, None)? + "\n"))?;
    }
    Ok(failures)
}

/// Runs only the trial `key`. A Slurm task takes its builds from the folder `prepared`.
fn run_one(
    mut plan: Plan<'_>,
    settings: &TrialSettings,
    key: &str,
    prepared: Option<&Path>,
) -> Failures {
    let _shared = plan.share()?;
    (plan.select_trial(key)).map_err(|error| WrongUsage(error.to_string()))?;
    let _lock = plan.claim(settings)?;
    let Some(trial) = plan.trials.first() else {
        console::note(&format!("{key} has already run"));
        return Ok(Vec::new());
    };
    let builds = prepared.map(|folder| cluster::builds_in(folder, trial));
    let failures = match builds.transpose()? {
        Some(builds) => schedule::run_locally(&plan.trials, &builds, settings, 1),
        None => schedule::build_and_run(&plan.trials, settings, 1),
    };
    if failures.is_empty() && !console::is_interrupted() {
        console::note(&format!("{trial}: done"));
    }
    Ok(failures)
}

/// Prints the comparison of the results in `folders`, and fails if any ranking has failed.
fn summarise(mut folders: Vec<PathBuf>, catalog: &Catalog) -> Result<()> {
    let planned = count(folders.len(), "ranking");
    folders.retain(|folder| folder.exists());
    let results = ResultSet::read(&folders, catalog)?;
    if !results.rows.is_empty() {
        let comparison = MethodComparison::new(&results, Metric::LocUniq)?;
        let (format, tables) = (report::ComparisonFormat::Text, [report::TableKind::Summary]);
        print(&report::render(&comparison, None, format, &tables))?;
    }
    console::monitor().warn_all(&results.warnings);
    ensure!(
        results.failed == 0,
        "{} of {planned} failed, as recorded in failure.json; once the cause is gone, add --retry-failed",
        results.failed
    );
    Ok(())
}

/// Returns how many trials fit side by side.
fn concurrency(jobs: usize, trial_jobs: usize) -> Result<usize, WrongUsage> {
    let cores = exec::Options::default().jobs;
    if jobs > cores {
        console::warn(&format!(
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

/// Says how many of the `planned` trials are left. `concurrency` is `None` if Slurm or the user
/// decides it.
fn announce(plan: &Plan<'_>, planned: usize, concurrency: Option<usize>) {
    let left = plan.trials.len();
    let mut status = match left {
        0 => "none left to run".to_owned(),
        _ => format!("{left} to run"),
    };
    if let Some(at_once @ 1..) = concurrency.map(|limit| limit.min(left)) {
        let exploring = (plan.trials.iter()).filter(|trial| trial.augmentation.is_some());
        let seconds = exploring.map(|trial| trial.seconds).sum::<u64>() / at_once as u64;
        let time = indicatif::HumanDuration(std::time::Duration::from_secs(seconds));
        status += &format!(", {at_once} at a time; augmentation takes about {time}");
    }
    let planned = count(planned, "trial");
    console::note(&format!("{}: {planned}, {status}", plan.name));
}
