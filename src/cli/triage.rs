//! `rcabench triage`: turns the flags into a job on a fuzzer's findings, and prints its report.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;

use super::flags::{self, ReportFormat};
use super::print;
use crate::console;
use crate::engine::exec;
use crate::methods::augment;
use crate::report::baseline::Baseline;
use crate::report::{count, html, markdown, sarif};
use crate::session::Config;
use crate::workflow::triage::{DEFAULT_TIME, TriageJob};

#[derive(clap::Args)]
#[command(override_usage = "rcabench triage [OPTIONS] DIR -- PROGRAM [ARGS]...")]
pub struct TriageArgs {
    /// The output of AFL, AFL++, libFuzzer or honggfuzz, or any folder of inputs
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The limit on the whole job [default: 50, or none with --execs]
    #[arg(long, value_name = "SECONDS", value_parser = flags::seconds)]
    time: Option<Duration>,
    /// Explore for at most this many runs in each group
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
    format: ReportFormat,
    #[command(flatten)]
    json: flags::JsonFlags,
    /// Fail if a group is not in this earlier triage: its JSON, its folder, or an empty file
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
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
    failure: flags::RuleFlags,
    #[command(flatten)]
    execution: flags::ExecutionFlags,
    #[command(flatten)]
    external: flags::ExternalFlags,
}

pub fn run(args: TriageArgs) -> Result<()> {
    let top = args.top as usize;
    let job = TriageJob {
        folder: &args.folder,
        command: &args.command,
        rules: args.failure.rules()?,
        baseline: (args.baseline.as_deref().map(Baseline::read).transpose())
            .map_err(anyhow::Error::msg)?,
        options: args.execution.options(args.execs),
        config: Config {
            time: flags::time_limit(args.time, args.execs, DEFAULT_TIME),
            executions: args.execs,
            rng_seed: args.rng_seed,
            ..args.external.choose(&args.da, args.fe.as_deref())?
        },
        explains: !args.no_explain,
        out: args.out.as_deref(),
        overwrite: args.overwrite,
        top,
    };
    let (triage, saved) = job.run()?;
    print(&match args.format {
        ReportFormat::Text => triage.text(top),
        ReportFormat::Json => args.json.json(&triage, top),
        ReportFormat::Markdown => markdown::triage(&triage, top),
        ReportFormat::Sarif => sarif::triage(&triage, top),
        ReportFormat::Html => html::crash::triage(&triage, top, html::crash::PageHome::Unknown),
    })?;
    console::monitor().warn_all(&triage.warnings);
    saved?;
    ensure!(!triage.interrupted, exec::Error::Interrupted);
    let (new, unjudged) = (
        count(triage.new_groups(), "group"),
        count(triage.unjudged, "input"),
    );
    ensure!(
        triage.new_groups() == 0,
        "the baseline lacks {new}; repair that, or make this triage the baseline"
    );
    ensure!(
        args.baseline.is_none() || triage.unjudged == 0,
        "there was no time to compare {unjudged} with the baseline; raise --time"
    );
    Ok(())
}
