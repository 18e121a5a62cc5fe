//! `rcabench train`, which measures the default method on many bugs and fits its weights.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;

use super::{added, flags, print};
use crate::base::disk;
use crate::bench::target::Catalog;
use crate::bench::training::campaign::MeasureJob;
use crate::bench::training::measurement::{
    MEASUREMENT, MeasureSettings, StoredMeasurement, USUAL_METHODS,
};
use crate::bench::training::selection::{BugIdentity, BugSelection, BugSet};
use crate::bench::training::table::{EXACT_RANKS, FeatureTable};
use crate::bench::training::validation::{self, CrossValidation};
use crate::bench::training::{measure, summary};
use crate::console;
use crate::engine::exec::Options;
use crate::methods::{MethodCatalog, augment};
use crate::report::count;
use crate::report::table::Table;
use crate::session::DEFAULT_TIME;

#[derive(clap::Subcommand)]
pub enum TrainCommand {
    /// Run the default method and the baselines on many bugs, or resume that
    Measure(MeasureArgs),
    /// Print the ranks that work folders hold, as Markdown
    Report {
        /// Work folders of `train measure`; of two results for a bug, the later one counts
        #[arg(value_name = "DIR", required = true)]
        work: Vec<PathBuf>,
        /// Also print every bug's ranks
        #[arg(long)]
        each_bug: bool,
        #[command(flatten)]
        bugs: BugSelection,
    },
    /// Reduce work folders to a table of numbers, without source text or inputs
    Export {
        /// Work folders of `train measure`; of two results for a bug, the later one counts
        #[arg(value_name = "DIR", required = true)]
        work: Vec<PathBuf>,
        /// The table to write or replace
        #[arg(short, long, value_name = "FILE")]
        out: PathBuf,
        #[command(flatten)]
        bugs: BugSelection,
    },
    /// Fit Causal's weights to a table, and print ranks with each project left out in turn
    Fit {
        /// A table from `train export`
        #[arg(value_name = "FILE")]
        table: PathBuf,
        /// The weights file to write or replace
        #[arg(short, long, value_name = "FILE")]
        out: Option<PathBuf>,
        /// Also print every bug's ranks
        #[arg(long)]
        each_bug: bool,
        #[command(flatten)]
        bugs: BugSelection,
    },
}

#[derive(clap::Args)]
pub struct MeasureArgs {
    /// The work folder, which keeps each bug's ranks, features and inputs
    #[arg(value_name = "DIR")]
    work: PathBuf,
    /// Explore each bug for this many runs
    #[arg(long, value_name = "N", default_value_t = 3000, value_parser = value_parser!(u64).range(1..))]
    execs: u64,
    /// Explore as `explain` does by default, until the ranking is stable or the time is up
    #[arg(long, conflicts_with = "execs")]
    until_stable: bool,
    /// Rank the inputs that this work folder keeps, instead of exploring
    #[arg(long, value_name = "DIR", conflicts_with_all = ["execs", "until_stable", "da"])]
    inputs_from: Option<PathBuf>,
    /// The limit on a bug's analysis, and again on each further extraction [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = flags::seconds)]
    time: Option<Duration>,
    /// The seed of every random choice
    #[arg(long, value_name = "N", default_value_t = 1)]
    rng_seed: u64,
    /// Keep timing out of every decision, as `explain --execs` does; it takes several times as long
    #[arg(long, conflicts_with = "until_stable")]
    repeatable: bool,
    /// How inputs are made
    #[arg(long, value_name = "METHOD", default_value = augment::DEFAULT.name)]
    da: String,
    /// Extractions to measure beside Causal, Stack, CrashLine, Recency and Ochiai
    #[arg(long, value_name = "METHOD", value_delimiter = ',')]
    fe: Vec<String>,
    /// Bugs to measure at a time [default: as many as the cores allow]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    /// Cores for each bug
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=1024))]
    cores: u16,
    /// Measure again the bugs on which something failed
    #[arg(long)]
    retry: bool,
    /// Be the process that measures this one bug
    #[arg(long, value_name = "NAME", hide = true)]
    worker: Option<String>,
    #[arg(from_global)]
    methods_dir: Vec<PathBuf>,
    #[command(flatten)]
    bugs: BugSelection,
}

pub fn run(command: TrainCommand, targets_dirs: &[PathBuf]) -> Result<()> {
    match command {
        TrainCommand::Measure(args) => args.run(targets_dirs),
        TrainCommand::Report {
            work,
            each_bug,
            bugs,
        } => report(&read(&work, &bugs)?, each_bug),
        TrainCommand::Export { work, out, bugs } => {
            let (table, inexact) = validation::export(&read(&work, &bugs)?)?;
            let kilobytes = table.write(&out)?.div_ceil(1000);
            let bugs = count(table.bugs.len(), "bug");
            console::note(&format!(
                "wrote {bugs} to {} ({kilobytes} kB)",
                out.display()
            ));
            if !inexact.is_empty() {
                console::warn(&format!(
                    "the lines that the table drops change a rank of up to {EXACT_RANKS} for {}; \
                     export again with a binary that has the fitted weights",
                    inexact.join(", ")
                ));
            }
            Ok(())
        }
        TrainCommand::Fit {
            table,
            out,
            each_bug,
            bugs,
        } => {
            let mut table = FeatureTable::read(&table)?;
            bugs.apply(&mut table.bugs, |bug| &bug.facts.identity)?;
            let validation = CrossValidation::new(&table)?;
            if validation.training_projects == 1 {
                console::warn(
                    "with its only project left out, every weight is nothing; add others",
                );
            }
            ensure!(!console::is_interrupted(), "interrupted");
            if let Some(out) = out {
                disk::write_atomically(&out, validation.fitted.to_toml())?;
            }
            print_tables(&validation.tables(each_bug))
        }
    }
}

fn read(work: &[PathBuf], bugs: &BugSelection) -> Result<Vec<StoredMeasurement>> {
    let mut measured = StoredMeasurement::read_all(work)?;
    bugs.apply(&mut measured, |stored| &stored.measurement.bug)?;
    Ok(measured)
}

fn report(measured: &[StoredMeasurement], each_bug: bool) -> Result<()> {
    let measurements = Vec::from_iter(measured.iter().map(|stored| &stored.measurement));
    print_tables(&summary::measured_tables(&measurements, each_bug))
}

fn print_tables(tables: &[Table]) -> Result<()> {
    print(&Vec::from_iter(tables.iter().map(Table::markdown)).join("\n"))
}

impl MeasureArgs {
    fn run(&self, targets_dirs: &[PathBuf]) -> Result<()> {
        let methods = MethodCatalog::open(&self.methods_dir, added::choices())?;
        let settings = self.settings(&methods)?;
        let (catalog, bundled) = (Catalog::open(targets_dirs)?, Catalog::open(&[])?);
        let find = |id: &str| -> Result<_> {
            let target = catalog.get(id)?;
            let is_bundled = bundled.ids().contains(&&*target.id);
            let set = if is_bundled {
                BugSet::Bundled
            } else {
                BugSet::Working
            };
            Ok((target, BugIdentity::new(target, set)))
        };
        if let Some(id) = &self.worker {
            let (target, bug) = find(id)?;
            return Ok(measure::measure(
                target,
                bug,
                &settings,
                &methods,
                &self.work.join(id),
            )?);
        }
        // A broken target stops the command only if it may be among those that are wanted.
        let mut ids = catalog.ids();
        let is_wanted = |id: &&str| {
            self.bugs
                .ids
                .iter()
                .any(|wanted| wanted.eq_ignore_ascii_case(id))
        };
        ids.retain(|id| self.bugs.ids.is_empty() || is_wanted(id) || catalog.get(id).is_ok());
        let mut bugs: Vec<_> = Result::from_iter(ids.into_iter().map(find))?;
        self.bugs.apply(&mut bugs, |(_, bug)| bug)?;
        if let Some(earlier) = &self.inputs_from {
            let count = bugs.len();
            bugs.retain(|(_, bug)| earlier.join(&bug.id).join(MEASUREMENT).exists());
            let (earlier, lacking) = (earlier.display(), count - bugs.len());
            ensure!(
                !bugs.is_empty(),
                "{earlier} has none of these bugs; leave out --inputs-from"
            );
            if lacking > 0 {
                console::warn(&format!(
                    "{earlier} lacks {lacking} of the bugs, which are left out"
                ));
            }
        }
        let job = MeasureJob {
            work: &self.work,
            settings: &settings,
            jobs: (self.jobs).map_or(Options::default().jobs / settings.cores, usize::from),
            retry: self.retry,
            worker: &worker_command,
        };
        job.run(&bugs)?;
        let mut measured = StoredMeasurement::read_all(std::slice::from_ref(&self.work))?;
        measured.retain(|stored| {
            bugs.iter()
                .any(|(_, bug)| bug.id == stored.measurement.bug.id)
        });
        report(&measured, false)
    }

    fn settings(&self, methods: &MethodCatalog) -> Result<MeasureSettings> {
        let mut extractions = USUAL_METHODS.map(str::to_owned).to_vec();
        for name in &self.fe {
            let name = methods.extraction(name)?.name().to_owned();
            if !extractions.contains(&name) {
                extractions.push(name);
            }
        }
        if let Some(folder) = &self.inputs_from {
            ensure!(
                folder.is_dir() && folder.canonicalize().ok() != self.work.canonicalize().ok(),
                "--inputs-from {}: name the work folder of an earlier run, which is not this one's",
                folder.display()
            );
        }
        Ok(MeasureSettings {
            augmentation: methods.augmentation(&self.da)?.name().to_owned(),
            extractions,
            executions: (!self.until_stable).then_some(self.execs),
            seconds: self.time.unwrap_or(DEFAULT_TIME).as_secs_f64(),
            rng_seed: self.rng_seed,
            cores: self.cores.into(),
            repeatable: self.repeatable,
            inputs_from: self.inputs_from.clone(),
        })
    }
}

/// Returns this very command, limited to one bug. It still starts if the binary has been replaced.
fn worker_command(id: &str) -> Command {
    let mut arguments = Vec::from_iter(std::env::args_os().skip(1));
    let end_of_flags = arguments.iter().position(|argument| argument == "--");
    let flag = OsString::from(format!("--worker={id}"));
    arguments.insert(end_of_flags.unwrap_or(arguments.len()), flag);
    let mut command = Command::new("/proc/self/exe");
    command.args(arguments);
    command
}
