//! `rcabench scenario`: generate, mark and collate a suite of candidate code.

mod mark;
mod tables;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::value_parser;

use super::{WrongUsage, print};
use crate::base::{interrupt, progress};
use crate::engine::exec::{self, Options};
use crate::report::count;
use crate::scenario::collate::Collation;
use crate::scenario::report::{self as report, html};
use crate::scenario::{Compiler, Language, Layout, Suite, VerilogChecker, example, generate};
use mark::MarkArgs;
use tables::{CollateArgs, Tables};

#[derive(clap::Subcommand)]
pub enum Command {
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
    Latex(Tables),
}

#[derive(clap::Args)]
struct Place {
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
struct Work {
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
    place: Place,
    /// How suggestions files are read
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    layout: Layout,
    /// What checks Verilog
    #[arg(
        long,
        value_enum,
        ignore_case = true,
        default_value_t,
        value_name = "TOOL"
    )]
    verilog_checker: VerilogChecker,
    /// Replace Verilog candidates that are stored already
    #[arg(long)]
    regenerate_verilog: bool,
    #[command(flatten)]
    work: Work,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Html,
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::New { folder } => {
            example::write(&folder)?;
            let quoted = folder.to_string_lossy();
            let quoted = shlex::try_quote(&quoted)?;
            let steps = ["gen", "mark", "collate"]
                .map(|step| format!("  rcabench scenario {step} {quoted}\n"));
            print(&format!(
                "Wrote the example suite. Next:\n{}",
                steps.concat()
            ))
        }
        Command::Gen(args) => run_gen(&args),
        Command::Mark(args) => mark::run(&args),
        Command::Collate(args) => tables::collate(&args),
        Command::Latex(args) => tables::latex(&args),
    }
}

fn run_gen(args: &GenArgs) -> Result<()> {
    let settings = generate::Settings {
        jobs: args.work.jobs(),
        layout: args.layout,
        compiler: args.work.compiler()?,
        verilog_checker: args.verilog_checker,
        regenerate_verilog: args.regenerate_verilog,
    };
    let mut suite = args.place.open()?;
    let generated = generate::run(&mut suite, &settings);
    if !generated.is_empty() {
        print(&report::generated(&generated))?;
    }
    conclude(&suite)
}

fn show(collation: &Collation, suite: &Suite, format: Format) -> Result<()> {
    let mut warnings = report::warnings(collation);
    progress::monitor().merge_warnings(&mut warnings);
    print(&match format {
        Format::Text if collation.scenarios.is_empty() => String::new(),
        Format::Text => report::text(collation),
        Format::Json => report::json(collation, &suite.errors(), &warnings),
        Format::Html => html::render(collation, &suite.errors()),
    })?;
    progress::monitor().warn_all(&warnings);
    Ok(())
}

/// Reports the broken scenarios last, where they are seen.
fn conclude(suite: &Suite) -> Result<()> {
    suite
        .errors()
        .iter()
        .for_each(|it| progress::note(&format!("error: {it}")));
    ensure!(!interrupt::requested(), exec::Error::Interrupted);
    let broken: BTreeSet<&PathBuf> = suite.failures.iter().map(|it| &it.path).collect();
    ensure!(
        broken.is_empty(),
        "{} failed, as listed above",
        count(broken.len() as u64, "scenario")
    );
    Ok(())
}

fn ensure_candidates(collation: &Collation) -> Result<()> {
    ensure!(
        !collation.scenarios.is_empty(),
        "no scenario has candidates yet; run `rcabench scenario gen` first, with the same --out"
    );
    Ok(())
}

fn words(flag: &str, text: &str) -> Result<Vec<String>> {
    Ok(shlex::split(text)
        .ok_or_else(|| WrongUsage(format!("{flag} has a quote that is not closed")))?)
}

impl Place {
    fn open(&self) -> Result<Suite> {
        Ok(Suite::open(
            &self.folder,
            self.out.as_deref(),
            self.language,
        )?)
    }
}

impl Work {
    fn jobs(&self) -> usize {
        self.jobs.map_or(Options::default().jobs, usize::from)
    }

    fn compiler(&self) -> Result<Compiler> {
        let flags = words("--cflags", self.cflags.as_deref().unwrap_or_default())?;
        Ok(Compiler::from_env(flags))
    }
}
