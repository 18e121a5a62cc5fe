//! `rcabench run`: one method of each kind on one target, compatible with the original RCABench.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{ArgGroup, value_parser};

use super::{WrongUsage, flags, print};
use crate::base::{MAX_SECONDS, disk};
use crate::bench::plan::{MAX_REPEATS, Plan, SingleExperiment, check_size};
use crate::bench::record::TrialRecord;
use crate::bench::resume::ExistingResults;
use crate::bench::schedule::{self, TrialFailure};
use crate::bench::target::Catalog;
use crate::bench::trial::TrialSettings;
use crate::bench::unfinished::UnfinishedMarker;
use crate::console;
use crate::engine::exec;
use crate::session::exploration;

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("method").required(true).multiple(true),
    after_help = "RCABench's spellings, such as --da_output, work too.\n\
                  On a program of your own, `rcabench explain --no-rank` runs an augmentation \
                  alone,\nand `rcabench explain --corpus` an extraction."
)]
pub struct RunArgs {
    /// The augmentation; without it, the corpus in --da-output is used
    #[arg(long, value_name = "METHOD", group = "method")]
    da: Option<String>,
    /// The folder of the corpus, which only an extraction that needs none can do without
    #[arg(long, value_name = "DIR")]
    da_output: Option<PathBuf>,
    /// The extraction
    #[arg(long, value_name = "METHOD", group = "method", requires = "fe_output")]
    fe: Option<String>,
    /// The folder of the rankings, which gets a folder for each time
    #[arg(long, value_name = "DIR", requires = "fe")]
    fe_output: Option<PathBuf>,
    /// A name to record with the results
    #[arg(long, value_name = "NAME", default_value = "unnamed")]
    exp_name: String,
    /// The target (see `rcabench target list`)
    #[arg(long, value_name = "ID")]
    target_id: String,
    /// Augment for the longest of these, and rank from what was found within each
    #[arg(long, value_name = "SECONDS", required = true, num_args = 1..)]
    #[arg(value_delimiter = ',', value_parser = value_parser!(u64).range(1..=MAX_SECONDS))]
    time: Vec<u64>,
    /// Which of the target's crashing inputs to start from
    #[arg(long, value_name = "NAME")]
    seed: Option<String>,
    /// Repeat this often, into folders whose names end in _0, _1 and so on
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_REPEATS)))]
    num: Option<u32>,
    /// Replace the results that the output folders already hold
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    repeatability: flags::RepeatabilityFlags,
    #[command(flatten)]
    execution: flags::ExecutionFlags,
    #[command(flatten)]
    external: flags::ExternalFlags,
}

pub fn run(args: RunArgs, targets_dirs: &[PathBuf]) -> Result<()> {
    if let (Some(corpus), Some(rankings)) = (&args.da_output, &args.fe_output) {
        disk::keep_all_as_private_as(corpus, rankings);
    }
    let methods = args.external.methods()?;
    let augmentation = args.da.map(|name| methods.augmentation(&name));
    let augmentation = augmentation.transpose()?;
    let extraction = args.fe.map(|name| methods.extraction(&name)).transpose()?;
    let needs_corpus =
        augmentation.is_some() || extraction.is_some_and(|method| method.needs_corpus());
    let wrong = "name the folder of the corpus with --da-output";
    let lacks_corpus = needs_corpus && args.da_output.is_none();
    ensure!(!lacks_corpus, WrongUsage(wrong.to_owned()));
    check_size(&[args.time.len(), args.num.unwrap_or(1) as usize]).map_err(WrongUsage)?;
    let catalog = Catalog::open(targets_dirs)?;
    let target = catalog.get(&args.target_id)?;
    let seed = args.seed.map(|name| target.find_seed_name(&name));
    let single = SingleExperiment {
        target,
        seed: seed.transpose()?,
        augmentation,
        corpus: args.da_output,
        extraction: extraction.zip(args.fe_output),
        times: args.time,
    };
    let mut plan = Plan {
        name: args.exp_name,
        trials: match args.num {
            None => vec![single.trial(None)],
            Some(num) => (0..num).map(|repeat| single.trial(Some(repeat))).collect(),
        },
        rng_seed: args.repeatability.rng_seed,
        root: None,
    };
    let marker = UnfinishedMarker::in_folder(&plan.first_output());
    let settings = TrialSettings {
        exp_name: plan.name.clone(),
        options: args.execution.options(args.repeatability.execs),
        existing: match args.overwrite {
            true => ExistingResults::Overwrite,
            false if marker.exists() => ExistingResults::Resume { retry_failed: true },
            false => ExistingResults::Refuse,
        },
        executions: args.repeatability.execs,
        rng_seed: plan.rng_seed,
        is_task: false,
        is_prepared: false,
    };
    let _lock = plan.claim(&settings)?;
    marker.create()?;
    let mut failures = schedule::build_and_run(&plan.trials, &settings, 1);
    if !failures.iter().any(|failure| failure.error.is_disk_fault()) {
        marker.remove()?;
    }
    let last = failures.pop();
    failures.iter().for_each(TrialFailure::report);
    // After a failure or Ctrl-C, old results that --overwrite has yet to replace would look new.
    if !args.overwrite || (last.is_none() && !console::is_interrupted()) {
        print(&summary(&plan)?)?;
    }
    ensure!(!console::is_interrupted(), exec::Error::Interrupted);
    last.map_or(Ok(()), |failure| Err(failure.error.into()))
}

/// Returns a line for each corpus and each ranking that the plan has stored.
fn summary(plan: &Plan<'_>) -> Result<String> {
    let mut text = String::new();
    for trial in &plan.trials {
        if let Some(corpus) = trial.augmentation.and(trial.corpus.as_ref())
            && exploration::LAYOUT.at(corpus).is_complete()
            && let Some(origin) = exploration::CorpusHeader::read(corpus)?.origin
        {
            let (corpus, crashing, passing) = (corpus.display(), origin.crashing, origin.passing);
            let (runs, seconds) = (origin.stats.executions, origin.stats.seconds);
            text += &format!(
                "{corpus}: {crashing} crashing and {passing} passing inputs from {runs} runs in {seconds:.1} s\n"
            );
        }
        for planned in &trial.rankings {
            if let Some(record) = TrialRecord::read(&planned.folder)?
                && record.error.is_none()
            {
                let (folder, metrics) = (planned.folder.display(), record.metrics);
                text += &match metrics.loc_uniq.zip(metrics.loc_dup) {
                    Some((unique, all)) => format!("{folder}: loc_uniq {unique}, loc_dup {all}\n"),
                    None => format!("{folder}: no accepted line is ranked\n"),
                };
            }
        }
    }
    Ok(text)
}
