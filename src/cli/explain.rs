//! `rcabench explain`: turns the flags into a job that explains one crash, and prints its report.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;

use super::flags::{self, ReportFormat};
use super::{WrongUsage, print};
use crate::base::monitor::Verbosity;
use crate::bench::builds::build_target;
use crate::bench::target::{Catalog, DEFAULT_SEED};
use crate::console;
use crate::engine::exec;
use crate::methods::rank::GroundTruth;
use crate::methods::{Extractor, augment};
use crate::program::PathFilter;
use crate::report::corpus::CorpusReport;
use crate::report::{DEFAULT_TOP, html, json, markdown, sarif};
use crate::session::exploration::{Exploration, INPUTS_FOLDER, is_stored_run};
use crate::session::{Case, Config, DEFAULT_TIME, Destination};
use crate::triage::{self, corpus::InputFolders};
use crate::workflow;
use crate::workflow::explain::{ExplainJob, GivenInputs};
use crate::workflow::read_input;

#[derive(clap::Args)]
#[command(
    override_usage = "rcabench explain [OPTIONS] -i INPUT -- PROGRAM [ARGS]...\n       \
                      rcabench explain [OPTIONS] -- TEST [ARGS]...\n       \
                      rcabench explain [OPTIONS] --corpus DIR -- PROGRAM [ARGS]...\n       \
                      rcabench explain [OPTIONS] --target ID"
)]
pub struct ExplainArgs {
    /// The failing input. Repeat it for inputs that one process must be given in turn, the failing
    /// one last [default with --corpus: one with the commonest crash]
    #[arg(short, long = "input", value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// A bundled bug to fetch, build and analyse (see `rcabench target list`)
    #[arg(long, value_name = "ID", conflicts_with = "command")]
    target: Option<String>,
    /// Which of the target's crashing inputs to start from
    #[arg(long, value_name = "NAME", conflicts_with_all = ["inputs", "command"])]
    seed: Option<String>,
    /// Rank from these inputs instead of exploring: the output of AFL++, libFuzzer or honggfuzz, an
    /// earlier run, or any folder. Repeatable
    #[arg(long, value_name = "DIR")]
    #[arg(conflicts_with_all = ["da", "execs", "rng_seed"])]
    corpus: Vec<PathBuf>,
    /// The limit on the whole analysis [default: 60, or none with --execs]
    #[arg(long, value_name = "SECONDS", value_parser = flags::seconds)]
    time: Option<Duration>,
    /// Explore for at most this many runs; with --rng-seed and --jobs 1, the result repeats exactly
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
    /// Only make the inputs and keep them in --out, for a later --corpus with any --fe
    #[arg(long, requires = "out", conflicts_with_all = ["fe", "top", "truth"])]
    no_rank: bool,
    /// What goes to standard output
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: ReportFormat,
    #[command(flatten)]
    json: flags::JsonFlags,
    /// How many lines are explained, in every format but JSON [default: 10, or as many of those as
    /// fit in 50 lines of text]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    top: Option<u32>,
    /// Score the ranking against known root causes, one file:line a line
    #[arg(long, value_name = "FILE")]
    truth: Option<PathBuf>,
    /// Favour and mark the lines that have changed since this revision of git, for a regression
    #[arg(long, value_name = "REV")]
    since: Option<String>,
    /// Rank only the lines of these files or folders, such as src/ext or '*.cc'. Repeatable
    #[arg(long, value_name = "GLOB")]
    only: Vec<String>,
    /// Rank no line of these files or folders. Repeatable
    #[arg(long, value_name = "GLOB")]
    leave_out: Vec<String>,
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
    failure: flags::RuleFlags,
    #[command(flatten)]
    execution: flags::ExecutionFlags,
    #[command(flatten)]
    external: flags::ExternalFlags,
}

pub fn run(args: ExplainArgs, targets_dirs: &[PathBuf]) -> Result<()> {
    args.check().map_err(WrongUsage)?;
    let sources = Vec::from_iter(args.inputs.iter().chain(&args.corpus).cloned());
    let destination = Destination::claim(args.out.clone(), args.overwrite, sources)?;
    // The exit status depends on the inner error.
    let result = match args.job(targets_dirs)?.run(&destination) {
        Err(triage::Error::Session(error)) => return Err(error.into()),
        Err(triage::Error::Exec(error)) => return Err(error.into()),
        result => result?,
    };
    let (explanation, top) = (
        &result.explanation,
        args.top.map_or(DEFAULT_TOP, |top| top as usize),
    );
    print(&match args.format {
        ReportFormat::Text => result.text,
        ReportFormat::Json if args.no_rank => json(&CorpusReport::new(explanation)),
        ReportFormat::Json => args.json.json(explanation, top),
        ReportFormat::Markdown => markdown::explanation(explanation, top),
        ReportFormat::Sarif => sarif::explanation(explanation, top),
        ReportFormat::Html => html::crash::explanation(explanation, top),
    })?;
    console::monitor().warn_all(&explanation.warnings);
    result.saved?;
    ensure!(!explanation.interrupted, exec::Error::Interrupted);
    Ok(())
}

impl ExplainArgs {
    /// Refuses the combinations of flags that clap cannot.
    fn check(&self) -> Result<(), String> {
        if self.target.is_none() && self.command.is_empty() {
            let example = "rcabench explain -i crash -- ./program @@";
            return Err(format!("name the program after `--`, as in: {example}"));
        }
        let has_mark = self
            .command
            .iter()
            .any(|word| word.to_string_lossy().contains("@@"));
        if self.has_no_input() && has_mark {
            return Err(
                "@@ stands for an input; name that with -i, or a folder of them with --corpus"
                    .to_owned(),
            );
        }
        if self.target.is_some() && self.inputs.len() > 1 {
            return Err("a target takes one input; give -i once".to_owned());
        }
        if self.no_rank && !matches!(self.format, ReportFormat::Text | ReportFormat::Json) {
            return Err("with --no-rank, the formats are text and json".to_owned());
        }
        let Some(out) = self.out.as_ref().and_then(|out| out.canonicalize().ok()) else {
            return Ok(());
        };
        // Labelling keeps only some files, so the result must not replace any that it reads.
        let is_replaced = |folder: &&PathBuf| {
            folder.canonicalize().is_ok_and(|folder| {
                let holds_inputs = !is_stored_run(&out)
                    && out.read_dir().is_ok_and(|mut all| all.next().is_some());
                folder == out
                    || folder.starts_with(out.join(INPUTS_FOLDER))
                    || out.starts_with(folder) && holds_inputs
            })
        };
        match self.corpus.iter().find(is_replaced) {
            Some(folder) if self.stored_run().is_none() => Err(format!(
                "{} is a folder of inputs, which is never changed; give --out another",
                folder.display()
            )),
            _ => Ok(()),
        }
    }

    /// Returns the stored run whose seed and labels are kept: one that is alone in `--corpus`,
    /// unless a flag picks the crash.
    fn stored_run(&self) -> Option<&PathBuf> {
        match &self.corpus[..] {
            [run] if self.inputs.is_empty() && self.seed.is_none() && is_stored_run(run) => {
                Some(run)
            }
            _ => None,
        }
    }

    /// Opens the folders of `--corpus`.
    fn given_inputs(&self) -> Result<GivenInputs<'_>> {
        Ok(match &self.corpus[..] {
            [] => GivenInputs::None,
            _ if let Some(run) = self.stored_run() => {
                GivenInputs::Stored(Exploration::load_or_recover(run)?.into(), run)
            }
            folders => {
                let program = self.program();
                let excluded =
                    Vec::from_iter(self.out.iter().chain(&program).map(PathBuf::as_path));
                GivenInputs::Folders {
                    inputs: InputFolders::scan(folders, &excluded, console::monitor())?,
                    seed_path: self.inputs.last().cloned(),
                }
            }
        })
    }

    fn input(&self) -> Option<&Path> {
        self.inputs.last().map(PathBuf::as_path)
    }

    fn has_no_input(&self) -> bool {
        self.inputs.is_empty() && self.corpus.is_empty() && self.target.is_none()
    }

    /// Puts the inputs that come before the failing one among the arguments, where that one goes.
    fn add_earlier_inputs(&self, command: &mut exec::Command) -> Result<()> {
        let mark = command.args.iter().position(|word| word == "@@");
        for path in self.inputs.iter().rev().skip(1) {
            read_input(path)?;
            let position = mark.unwrap_or(command.args.len().min(self.command.len() - 1));
            command
                .args
                .insert(position, std::path::absolute(path)?.into());
        }
        Ok(())
    }

    fn program(&self) -> Option<PathBuf> {
        (!self.command.is_empty()).then(|| workflow::command(&self.command, None).program)
    }

    /// Reads all that the flags name. A target is built last, so that a mistake shows at once.
    fn job(&self, targets_dirs: &[PathBuf]) -> Result<ExplainJob<'_>> {
        let config = Config {
            time: flags::time_limit(self.time, self.execs, DEFAULT_TIME),
            executions: self.execs,
            rng_seed: self.rng_seed,
            ..self.external.choose(&self.da, self.fe.as_deref())?
        };
        let program = self.program().unwrap_or_default();
        let program = program.file_name().unwrap_or_default().to_string_lossy();
        let read_truth = |path| GroundTruth::read(path, self.target.as_deref().unwrap_or(&program));
        let mut truth = self.truth.as_deref().map(read_truth).transpose()?;
        let mut given = self.given_inputs()?;
        let seed = match &given {
            GivenInputs::Stored(stored, _) => Some(stored.seed().to_vec()),
            _ => self.input().map(read_input).transpose()?,
        };
        let rules = self.failure.rules()?;
        let ranked_paths = PathFilter::new(&self.only, &self.leave_out).map_err(WrongUsage)?;
        let mut case = if let Some(id) = &self.target {
            let catalog = Catalog::open(targets_dirs)?;
            let target = catalog.get(id)?;
            let (seed, seed_name) = match seed {
                Some(seed) => (seed, None),
                None => {
                    let name = self.seed.as_deref().unwrap_or(DEFAULT_SEED);
                    let name = target.find_seed_name(name)?;
                    if let GivenInputs::Folders { seed_path, .. } = &mut given {
                        *seed_path = Some(Path::new(id).join("seeds").join(&name));
                    }
                    (target.seed(Some(&name))?, Some(name))
                }
            };
            // A target's known root cause applies to its bundled crashes, not to the user's input.
            if truth.is_none() && self.inputs.is_empty() {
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
            let name = self.input().and_then(workflow::input_name);
            let recorded_name = || match &given {
                GivenInputs::None => None,
                GivenInputs::Stored(stored, _) => stored.provenance()?.input_file(),
                GivenInputs::Folders { inputs, .. } => inputs.recorded_input_name.clone(),
            };
            Case {
                command: workflow::command(&self.command, name.or_else(recorded_name)),
                seed: seed.unwrap_or_default(),
                ..Case::default()
            }
        };
        self.add_earlier_inputs(&mut case.command)?;
        case.command.has_no_input = self.has_no_input();
        match &given {
            _ if !rules.is_empty() => case.command.fail_if = rules,
            GivenInputs::Stored(stored, folder) => {
                if let Some(needs) = stored
                    .provenance()
                    .and_then(|provenance| provenance.needs.as_ref())
                {
                    needs.check_rules(folder)?;
                    (case.command.fail_if, case.command.has_no_input) =
                        (needs.fail_if.clone(), needs.has_no_input);
                }
            }
            _ => {}
        }
        let mut options = self.execution.options(self.execs);
        options.ranked_paths = ranked_paths;
        options.monitor = options.monitor.with_verbosity(Verbosity::Preview);
        Ok(ExplainJob {
            case,
            config,
            options,
            given,
            ranks: !self.no_rank,
            truth,
            top: self.top.map(|top| top as usize),
            since: self.since.as_deref(),
            seed_path: self.inputs.last().cloned(),
        })
    }
}
