//! `rcabench check-fix`: checks a repair, and turns the verdict into an exit status.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::value_parser;

use super::flags::{self, CheckFormat};
use super::print;
use crate::engine::exec;
use crate::failure::Rule;
use crate::methods::augment::Budget;
use crate::report::check_fix::FixVerdict;
use crate::session::provenance;
use crate::workflow::check_fix::{CheckFixJob, DEFAULT_TIME};

#[derive(clap::Args)]
#[command(override_usage = "rcabench check-fix [OPTIONS] RUN_DIR -- FIXED_PROGRAM [ARGS]...")]
pub struct CheckFixArgs {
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
    /// The program before the repair: it must still crash, and results are compared with its own
    #[arg(long, value_name = "PROGRAM")]
    before: Option<PathBuf>,
    /// Apply this rule instead of those that the run has kept; `differs=PATH` names the right build
    #[arg(long, value_name = "RULE")]
    fail_if: Vec<Rule>,
    /// What goes to standard output
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: CheckFormat,
    #[command(flatten)]
    json: flags::JsonFlags,
    /// Write new crashing inputs here [default: a new temporary folder]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The rebuilt program and its arguments; @@ stands for the input file, else it is standard input
    #[arg(last = true, required = true, value_name = "FIXED_PROGRAM ARGS")]
    command: Vec<OsString>,
    #[command(flatten)]
    execution: flags::ExecutionFlags,
}

pub fn run(args: CheckFixArgs) -> Result<()> {
    let job = CheckFixJob {
        run: &args.run,
        command: &args.command,
        options: args.execution.options(args.execs),
        budget: Budget {
            time: flags::time_limit(args.time, args.execs, DEFAULT_TIME),
            executions: args.execs,
            rng_seed: args.rng_seed.unwrap_or_else(provenance::fresh_rng_seed),
        },
        rules: args.fail_if.clone(),
        before: args.before.as_deref(),
        out: args.out.as_deref(),
    };
    let (report, saved) = job.run()?;
    print(&match args.format {
        CheckFormat::Text => report.text(),
        CheckFormat::Json => args.json.json(&report, 0),
        CheckFormat::Markdown => crate::report::markdown::check_fix(&report),
    })?;
    saved?;
    ensure!(!report.interrupted, exec::Error::Interrupted);
    match report.verdict {
        FixVerdict::Fixed => Ok(()),
        FixVerdict::CannotTell => bail!(
            "{}: {}",
            report.reword("cannot tell whether the crash is fixed"),
            report.missing_evidence[0]
        ),
        _ if report.has_crashes() => {
            bail!(report.reword("the check failed: the program crashes on some input"))
        }
        _ => bail!("the check failed: the program runs out of time or memory"),
    }
}
