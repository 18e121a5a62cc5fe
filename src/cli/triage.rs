//! `rcabench triage`: a fuzzer's findings, grouped by root cause and explained.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;

use super::explain::Format;
use super::{flags, print};
use crate::base::{disk, progress};
use crate::engine::exec;
use crate::methods::augment;
use crate::report::{html, sarif};
use crate::workflow::triage::{Done, Explaining, Job};

/// Short of a minute by enough for a last slow run.
const DEFAULT_TIME: Duration = Duration::from_secs(50);

#[derive(clap::Args)]
#[command(override_usage = "rcabench triage [OPTIONS] DIR -- PROGRAM [ARGS]...")]
pub struct Args {
    /// The output of AFL, AFL++, libFuzzer or honggfuzz, or any folder of inputs
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The limit on the whole job [default: 50, or none with --execs]
    #[arg(long, value_name = "SECONDS", value_parser = flags::seconds)]
    time: Option<Duration>,
    /// Explore for this many runs in each group
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    execs: Option<u64>,
    /// The seed of every random choice [default: a fresh one for each group]
    #[arg(long, value_name = "N")]
    rng_seed: Option<u64>,
    /// Only group the inputs
    #[arg(long, conflicts_with_all = ["execs", "rng_seed", "da", "fe", "top"])]
    no_explain: bool,
    /// How inputs are made (see `rcabench method list`)
    #[arg(long, value_name = "METHOD", default_value = augment::DEFAULT.name)]
    da: String,
    /// How lines are ranked [default: Causal, or VulnLocFE under ptrace]
    #[arg(long, value_name = "METHOD")]
    fe: Option<String>,
    /// What goes to standard output
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: Format,
    /// How many lines of each group are explained, in every format but JSON
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    top: u32,
    /// Keep the report here, and for each group a run that `check-fix` reads
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace the results that --out already holds
    #[arg(long, requires = "out")]
    overwrite: bool,
    /// The program and its arguments; @@ stands for the input file, else it is standard input
    #[arg(last = true, required = true, value_name = "PROGRAM ARGS")]
    command: Vec<OsString>,
    #[command(flatten)]
    execution: flags::Execution,
    #[command(flatten)]
    external: flags::External,
}

pub fn run(args: Args) -> Result<()> {
    disk::keep_as_private_as(&args.folder, args.out.as_ref().unwrap_or(&args.folder));
    let offered = args.external.methods()?;
    let extraction = args.fe.as_ref().map(|name| offered.extraction(name));
    let explaining = Explaining {
        augmentation: offered.augmentation(&args.da)?,
        extraction: extraction.transpose()?,
        executions: args.execs,
        rng_seed: args.rng_seed,
    };
    let top = args.top as usize;
    let job = Job {
        folder: &args.folder,
        command: &args.command,
        options: args.execution.options(args.execs),
        time: args.time.or(args.execs.is_none().then_some(DEFAULT_TIME)),
        explaining: (!args.no_explain).then_some(explaining),
        out: args.out.as_deref(),
        overwrite: args.overwrite,
        top,
    };
    let Done { triage, kept } = job.run()?;
    print(&match args.format {
        Format::Text => triage.text(top),
        Format::Json => triage.json(),
        Format::Sarif => sarif::triage(&triage, top),
        Format::Html => html::crash::triage(&triage, top),
    })?;
    triage.warnings.iter().for_each(|it| progress::warn(it));
    kept?;
    ensure!(!triage.interrupted, exec::Error::Interrupted);
    Ok(())
}
