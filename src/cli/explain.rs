//! `rcabench explain`: turns the flags into a job that explains one crash, and prints its report.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgGroup, value_parser};

use super::flags::{self, ReportFormat};
use super::{WrongUsage, print};
use crate::base::monitor::Verbosity;
use crate::bench::builds::build_target;
use crate::bench::target::{Catalog, DEFAULT_SEED};
use crate::console;
use crate::engine::exec::{self, MAX_INPUT};
use crate::methods::rank::GroundTruth;
use crate::methods::{Extractor, augment};
use crate::report::{html, json, sarif};
use crate::session::exploration::Exploration;
use crate::session::{Case, Config, DEFAULT_TIME, Destination};
use crate::workflow;
use crate::workflow::explain::ExplainJob;

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("crash").required(true).multiple(true),
    override_usage = "rcabench explain [OPTIONS] -i CRASH -- PROGRAM [ARGS]...\n       \
                      rcabench explain [OPTIONS] --target ID"
)]
pub struct ExplainArgs {
    /// An input that crashes the program
    #[arg(short, long, value_name = "CRASH", group = "crash")]
    input: Option<PathBuf>,
    /// A bundled bug to fetch, build and analyse (see `rcabench target list`)
    #[arg(long, value_name = "ID", group = "crash", conflicts_with = "command")]
    target: Option<String>,
    /// Which of the target's crashing inputs to start from
    #[arg(long, value_name = "NAME", conflicts_with_all = ["input", "corpus", "command"])]
    seed: Option<String>,
    /// Rank from the inputs of an earlier run instead of exploring
    #[arg(long, value_name = "DIR", group = "crash")]
    #[arg(conflicts_with_all = ["input", "da", "execs", "rng_seed"])]
    corpus: Option<PathBuf>,
    /// The limit on the whole analysis [default: 60, or none with --execs]
    #[arg(long, value_name = "SECONDS", value_parser = flags::seconds)]
    time: Option<Duration>,
    /// Explore for this many runs; with --rng-seed and --jobs 1, the result repeats exactly
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    execs: Option<u64>,
    /// The seed of every random choice [default: a fresh one, which the report names]
    #[arg(long, value_name = "N")]
    rng_seed: Option<u64>,
    /// How inputs are made (see `rcabench method list`)
    #[arg(long, value_name = "METHOD", default_value = augment::DEFAULT.name)]
    da: String,
    /// How lines are ranked [default: Causal, or VulnLocFE under ptrace]
    #[arg(long, value_name = "METHOD")]
    fe: Option<String>,
    /// What goes to standard output
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: ReportFormat,
    /// How many lines are explained, in every format but JSON
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u32).range(1..))]
    top: u32,
    /// Score the ranking against known root causes, one file:line a line
    #[arg(long, value_name = "FILE")]
    truth: Option<PathBuf>,
    /// Keep the report and the inputs here
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace the results that --out already holds
    #[arg(long, requires = "out")]
    overwrite: bool,
    /// The program and its arguments; @@ stands for the input file, else it is standard input
    #[arg(last = true, value_name = "PROGRAM ARGS")]
    command: Vec<OsString>,
    #[command(flatten)]
    execution: flags::ExecutionFlags,
    #[command(flatten)]
    external: flags::ExternalFlags,
}

pub fn run(args: ExplainArgs, targets_dirs: &[PathBuf]) -> Result<()> {
    if args.target.is_none() && args.command.is_empty() {
        let example = "rcabench explain -i crash -- ./program @@";
        return Err(WrongUsage(format!("name the program after `--`, as in: {example}")).into());
    }
    let source = args.input.as_deref().or(args.corpus.as_deref());
    let destination = Destination::claim(args.out.clone(), args.overwrite, source)?;
    let result = args.job(targets_dirs)?.run(&destination)?;
    let (explanation, top) = (&result.explanation, args.top as usize);
    print(&match args.format {
        ReportFormat::Text => result.text,
        ReportFormat::Json => json(explanation),
        ReportFormat::Sarif => sarif::explanation(explanation, top),
        ReportFormat::Html => html::crash::explanation(explanation, top),
    })?;
    console::monitor().warn_all(&explanation.warnings);
    result.saved?;
    ensure!(!explanation.interrupted, exec::Error::Interrupted);
    Ok(())
}

impl ExplainArgs {
    /// Reads all that the flags name. A target is built last, so that a mistake shows at once.
    fn job(&self, targets_dirs: &[PathBuf]) -> Result<ExplainJob<'_>> {
        let config = Config {
            time: flags::time_limit(self.time, self.execs, DEFAULT_TIME),
            executions: self.execs,
            rng_seed: self.rng_seed,
            ..self.external.choose(&self.da, self.fe.as_deref())?
        };
        let mut truth = self.truth.as_deref().map(GroundTruth::read).transpose()?;
        let corpus = self.corpus.as_deref();
        let stored = corpus.map(Exploration::load_or_recover).transpose()?;
        let seed = match &stored {
            Some(stored) => Some(stored.seed().to_vec()),
            None => self.input.as_deref().map(read_input).transpose()?,
        };
        let case = if let Some(id) = &self.target {
            let catalog = Catalog::open(targets_dirs)?;
            let target = catalog.get(id)?;
            let (seed, seed_name) = match seed {
                Some(seed) => (seed, None),
                None => {
                    let name = self.seed.as_deref().unwrap_or(DEFAULT_SEED);
                    let name = target.find_seed_name(name)?;
                    (target.seed(Some(&name))?, Some(name))
                }
            };
            // A target's known root cause applies to its bundled crashes, not to the user's input.
            if truth.is_none() && self.input.is_none() {
                truth = Some(target.truth()?);
            }
            let extraction = config.extraction.and_then(Extractor::external);
            let externals = config.augmentation.external().into_iter().chain(extraction);
            let builds = build_target(target, externals)?;
            Case {
                command: builds.usual.clone(),
                seed,
                target: Some(builds),
                seed_name,
            }
        } else {
            // The program may look at the extension of its input file.
            let extension = self.input.as_deref().and_then(Path::extension);
            let name = extension.map(|suffix| Path::new("input").with_extension(suffix).into());
            let recorded_name = || stored.as_ref()?.provenance()?.input_file();
            Case {
                command: workflow::command(&self.command, name.or_else(recorded_name)),
                seed: seed.context("no crashing input was given")?,
                ..Case::default()
            }
        };
        let mut options = self.execution.options(self.execs);
        options.monitor = options.monitor.with_verbosity(Verbosity::Details);
        Ok(ExplainJob {
            case,
            config,
            options,
            stored: stored.zip(corpus),
            truth,
            top: self.top as usize,
        })
    }
}

fn read_input(path: &Path) -> Result<Vec<u8>> {
    let shown = path.display();
    if path.is_dir() {
        bail!("{shown} is a folder; give -i one crashing input from it");
    }
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_INPUT as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read the crashing input {shown}"))?;
    let limit = MAX_INPUT >> 20;
    if bytes.len() > MAX_INPUT {
        bail!("{shown} is longer than the limit of {limit} MiB; minimise it first");
    }
    Ok(bytes)
}
