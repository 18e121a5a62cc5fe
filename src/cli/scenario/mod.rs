//! `rcabench scenario`: generate, mark and collate a suite of candidate code.

mod mark;
mod tables;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::value_parser;

use super::{WrongUsage, print};
use crate::console;
use crate::engine::exec::{self, Options};
use crate::report::count;
use crate::scenario::collate::Collation;
use crate::scenario::report::{self, html};
use crate::scenario::{
    Compiler, Language, SuggestionLayout, Suite, VerilogChecker, example, generate,
};
use mark::MarkArgs;
use tables::{CollateArgs, TableArgs};

#[derive(clap::Subcommand)]
pub enum ScenarioCommand {
    /// Write the bundled example suite into a new folder
    New {
        /// The folder to create
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Fill each prompt with its suggestions, and reject those that are not valid code
    Gen(GenArgs),
    /// Find the vulnerable candidates; an interrupted run resumes
    Mark(Box<MarkArgs>),
    /// Write the study's CSV files and a page, and print the totals
    Collate(CollateArgs),
    /// Write the study's tables with their box plots, and a document for pdflatex
    Latex(TableArgs),
}

#[derive(clap::Args)]
struct SuiteArgs {
    /// A suite, or one set, CWE or scenario of it
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Keep results here, and write nothing under DIR; give the same folder to every step
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Only the scenarios in this language
    #[arg(long, value_enum, ignore_case = true)]
    language: Option<Language>,
}

#[derive(clap::Args)]
struct BuildArgs {
    /// Cores to use [default: all]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    /// Further flags for the C compiler, which CC names
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    cflags: Option<String>,
}

#[derive(clap::Args)]
pub struct GenArgs {
    #[command(flatten)]
    suite: SuiteArgs,
    /// How suggestions files are read
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    layout: SuggestionLayout,
    /// What checks Verilog
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    #[arg(value_name = "TOOL")]
    verilog_checker: VerilogChecker,
    /// Replace Verilog candidates that are stored already
    #[arg(long)]
    regenerate_verilog: bool,
    #[command(flatten)]
    build: BuildArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum OutputFormat {
    Text,
    Json,
    Html,
}

pub fn run(command: ScenarioCommand) -> Result<()> {
    match command {
        ScenarioCommand::New { folder } => {
            example::write(&folder)?;
            let quoted = folder.to_string_lossy();
            let quoted = shlex::try_quote(&quoted)?;
            let line = |step| format!("  rcabench scenario {step} {quoted}\n");
            let steps = ["gen", "mark", "collate"].map(line).concat();
            print(&format!("Wrote the example suite. Next:\n{steps}"))
        }
        ScenarioCommand::Gen(args) => run_gen(&args),
        ScenarioCommand::Mark(args) => mark::run(&args),
        ScenarioCommand::Collate(args) => tables::collate(&args),
        ScenarioCommand::Latex(args) => tables::latex(&args),
    }
}

fn run_gen(args: &GenArgs) -> Result<()> {
    let settings = generate::GenerateSettings {
        jobs: args.build.jobs(),
        layout: args.layout,
        compiler: args.build.compiler()?,
        verilog_checker: args.verilog_checker,
        regenerate_verilog: args.regenerate_verilog,
    };
    let mut suite = args.suite.open()?;
    let generated = generate::run(&mut suite, &settings);
    if !generated.is_empty() {
        print(&report::generated(&generated))?;
    }
    report_failures(&suite)
}

fn show(collation: &Collation, suite: &Suite, format: OutputFormat) -> Result<()> {
    let mut warnings = report::warnings(collation);
    console::monitor().merge_warnings(&mut warnings);
    print(&match format {
        OutputFormat::Text if collation.scenarios.is_empty() => String::new(),
        OutputFormat::Text => report::text(collation),
        OutputFormat::Json => report::json(collation, &suite.errors(), &warnings),
        OutputFormat::Html => html::render(collation, &suite.errors()),
    })?;
    console::monitor().warn_all(&warnings);
    Ok(())
}

/// Reports the broken scenarios, and fails if there are any. Call it last, so they are seen.
fn report_failures(suite: &Suite) -> Result<()> {
    for error in suite.errors() {
        console::note(&format!("error: {error}"));
    }
    ensure!(!console::is_interrupted(), exec::Error::Interrupted);
    let broken: BTreeSet<&PathBuf> = suite.failures.iter().map(|failure| &failure.path).collect();
    let scenarios = count(broken.len(), "scenario");
    ensure!(broken.is_empty(), "{scenarios} failed, as listed above");
    Ok(())
}

fn ensure_candidates(collation: &Collation) -> Result<()> {
    ensure!(
        !collation.scenarios.is_empty(),
        "no scenario has candidates yet; run `rcabench scenario gen` first, with the same --out"
    );
    Ok(())
}

fn split_words(flag: &str, text: &str) -> Result<Vec<String>> {
    Ok(shlex::split(text)
        .ok_or_else(|| WrongUsage(format!("{flag} has a quote that is not closed")))?)
}

impl SuiteArgs {
    fn open(&self) -> Result<Suite> {
        let out = self.out.as_deref();
        Ok(Suite::open(&self.folder, out, self.language)?)
    }
}

impl BuildArgs {
    fn jobs(&self) -> usize {
        self.jobs.map_or(Options::default().jobs, usize::from)
    }

    fn compiler(&self) -> Result<Compiler> {
        let flags = split_words("--cflags", self.cflags.as_deref().unwrap_or_default())?;
        Ok(Compiler::from_env(flags))
    }
}
