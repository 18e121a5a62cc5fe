//! `rcabench ask`: puts one question about a stored run, and prints a page of the answer.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::value_parser;

use super::flags::{self, PlainFormat};
use super::{WrongUsage, print};
use crate::questions::{Execution, Inquiry, USAGES, Usage};
use crate::workflow;

#[derive(clap::Args)]
#[command(
    override_usage = "rcabench ask [OPTIONS] RUN_DIR QUESTION [FILE:LINE] [EXPR]... -- PROGRAM [ARGS]..."
)]
pub struct AskArgs {
    /// What --out of `explain` wrote, or one group's folder of a triage
    #[arg(value_name = "RUN_DIR")]
    run: PathBuf,
    /// What to ask
    #[arg(value_parser = questions(), ignore_case = true)]
    question: String,
    /// A line, by the end of its file's path
    #[arg(value_name = "FILE:LINE")]
    line: Option<String>,
    /// A variable with any of . -> [] and *, or an expression of that line as `values` lists it
    #[arg(value_name = "EXPR")]
    expressions: Vec<String>,
    /// Which execution of the line: 1 is the first and -1 the last; `values` takes `all` too
    #[arg(
        long,
        value_name = "N",
        default_value = "-1",
        allow_negative_numbers = true
    )]
    execution: Execution,
    /// Ask about the smallest failing input, and not the one that was given to `explain`
    #[arg(long)]
    minimised: bool,
    /// Which page of a long answer; each is under 8 KB
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    page: u32,
    /// What goes to standard output
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: PlainFormat,
    /// The program and its arguments, as `explain` had them
    #[arg(last = true, required = true, value_name = "PROGRAM ARGS")]
    command: Vec<OsString>,
    #[command(flatten)]
    running: flags::ExecutionFlags,
}

fn questions() -> PossibleValuesParser {
    let value = |usage: &Usage| {
        PossibleValue::new(usage.name).help(format!("{}: {}", usage.purpose, usage.synopsis()))
    };
    PossibleValuesParser::new(USAGES.iter().map(value))
}

pub fn run(args: AskArgs) -> Result<()> {
    let usage = USAGES
        .iter()
        .find(|usage| usage.name.eq_ignore_ascii_case(&args.question));
    let usage = usage.expect("clap takes only these names");
    let question = usage
        .question(args.line.as_deref(), args.expressions, args.execution)
        .map_err(WrongUsage)?;
    let command = workflow::command(&args.command, None);
    let inquiry = Inquiry::open(
        &args.run,
        command,
        args.running.options(None),
        args.minimised,
    )?;
    let is_json = matches!(args.format, PlainFormat::Json);
    let page = inquiry
        .answer(&question)?
        .page(args.page as usize, is_json)?;
    print(&match is_json {
        true => serde_json::to_string(&page)? + "\n",
        false => page.text("--page"),
    })
}
