//! The flags that several commands share, and the parsers of their values.

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;

use super::WrongUsage;
use crate::base::MAX_SECONDS;
use crate::base::paths::is_valid_suffix;
use crate::console;
use crate::engine::exec::{Engine, ExecutorKind, Harness, Options};
use crate::failure::Rule;
use crate::methods::external::DetectorMode;
use crate::methods::{CatalogError, MethodCatalog, MethodOptions};
use crate::program::{PathFilter, SearchPaths};
use crate::report::{brief::brief, json};
use crate::session::Config;

/// The formats of the reports of `explain` and `triage`.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ReportFormat {
    Text,
    Json,
    /// A short form for a pull request or a prompt
    Markdown,
    /// SARIF 2.1.0, for code hosts and editors
    Sarif,
    /// One page that needs no other file
    Html,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum CheckFormat {
    Text,
    Json,
    /// A short form for a pull request or a prompt
    Markdown,
}

/// How much of a report its JSON has.
#[derive(clap::Args)]
pub struct JsonFlags {
    /// Bound the JSON to the lines that the text shows, and the first ten of any other long list
    #[arg(long)]
    brief: bool,
}

impl JsonFlags {
    pub fn json(&self, report: &impl serde::Serialize, top: usize) -> String {
        match self.brief {
            true => json(&brief(report, top)),
            false => json(report),
        }
    }
}

/// The formats of `ask` and `doctor`.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum PlainFormat {
    Text,
    Json,
}

/// How the program under test is run.
#[derive(clap::Args)]
#[command(next_help_heading = "Running the program")]
pub struct ExecutionFlags {
    /// How runs are observed
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    engine: Engine,
    /// How the program is reset between inputs
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    executor: ExecutorKind,
    /// Cores to use [default: all]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub jobs: Option<u16>,
    /// The limit on one run, in milliseconds [default: fitted to the crashing input]
    #[arg(long, value_name = "MS", value_parser = value_parser!(u64).range(1..=MAX_SECONDS * 1000))]
    timeout: Option<u64>,
    /// The limit on one run's memory, its children's included, in megabytes
    #[arg(long, value_name = "MB", value_parser = value_parser!(u64).range(1..=1 << 30))]
    #[arg(default_value_t = Options::default().memory_limit_mb)]
    memory_limit: u64,
    /// Let the program write here too, beside its scratch folder
    #[arg(long, value_name = "PATH", value_parser = existing_path)]
    allow_write: Vec<PathBuf>,
    /// Let the program write anywhere and use the network, on mutated inputs too
    #[arg(long)]
    unconfined: bool,
    /// The kind of build, which decides how it is given the input
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    #[arg(value_name = "KIND")]
    harness: Harness,
    /// How the name of the input file must end, such as .png [default: as the crashing input's]
    #[arg(long, value_name = "EXT", value_parser = suffix)]
    suffix: Option<String>,
    /// Sources that were built in the folder OLD are now in NEW
    #[arg(long, value_name = "OLD=NEW", value_parser = moved_folder)]
    source_map: Vec<(PathBuf, PathBuf)>,
    /// Look here too for separate debug files, by name and by build id
    #[arg(long, value_name = "DIR", value_parser = existing_folder)]
    debug_dir: Vec<PathBuf>,
}

impl ExecutionFlags {
    /// Returns the options, which are repeatable if the work is bounded by a number of `executions`.
    pub fn options(&self, executions: Option<u64>) -> Options {
        Options {
            engine: self.engine,
            executor: self.executor,
            jobs: self.jobs.map_or(Options::default().jobs, usize::from),
            timeout: self.timeout.map(Duration::from_millis),
            deadline: None,
            monitor: console::monitor().clone(),
            repeatable: executions.is_some(),
            memory_limit_mb: self.memory_limit,
            confine: !self.unconfined,
            allow_write: self.allow_write.clone(),
            harness: self.harness,
            suffix: self.suffix.clone(),
            ranked_paths: PathFilter::default(),
            lookup: SearchPaths {
                debug_folders: self.debug_dir.clone(),
                source_map: self.source_map.clone(),
            },
        }
    }
}

/// What counts as a failure beside a crash.
#[derive(clap::Args)]
#[command(next_help_heading = "What counts as a failure")]
pub struct RuleFlags {
    /// A run also fails by this rule: exit, exit=STATUS, output=REGEX, differs or script=PATH.
    /// Repeatable [default: a crash, or else the input's hang, memory, leak or race]
    #[arg(long, value_name = "RULE")]
    pub fail_if: Vec<Rule>,
    /// The build whose results are right, for --fail-if differs
    #[arg(long, value_name = "OLD_PROGRAM")]
    pub before: Option<PathBuf>,
}

impl RuleFlags {
    /// Returns the rules, each with the program that it needs.
    pub fn rules(&self) -> Result<Vec<Rule>, WrongUsage> {
        let complete = |rule: &Rule| match (rule, &self.before) {
            (Rule::Differs(None), None) => Err(
                "--fail-if differs compares with an old build; name that with --before".to_owned(),
            ),
            (Rule::Differs(None), Some(old)) => match std::path::absolute(old) {
                Ok(old) if old.is_file() => Ok(Rule::Differs(Some(old))),
                _ => Err(format!(
                    "there is no file {}; give --before the path of a program",
                    old.display()
                )),
            },
            (Rule::Script(script), _) if !script.is_file() => Err(format!(
                "there is no script {}; give script= the path of a program",
                script.display()
            )),
            _ => Ok(rule.clone()),
        };
        if self.before.is_some() && !self.fail_if.contains(&Rule::Differs(None)) {
            return Err(WrongUsage("--before needs --fail-if differs".to_owned()));
        }
        self.fail_if
            .iter()
            .map(complete)
            .collect::<Result<_, _>>()
            .map_err(WrongUsage)
    }
}

/// Which release of an external method is run, and how.
#[derive(clap::Args)]
#[command(next_help_heading = "External methods")]
pub struct ExternalFlags {
    #[arg(from_global)]
    methods_dir: Vec<PathBuf>,
    /// The release of every external method that is not named as METHOD@TAG [default: latest]
    #[arg(long, value_name = "TAG")]
    tag: Option<String>,
    /// What an extraction is given [default: its release's mode, or detect_only]
    #[arg(long, value_enum, value_name = "MODE", ignore_case = true)]
    detector_mode: Option<DetectorMode>,
    /// Examples of correct use, which an extraction gets in the place of the corpus
    #[arg(long, value_name = "DIR", value_parser = existing_path)]
    examples: Option<PathBuf>,
    /// The limit on an extraction [default: 600], or on an augmentation's overrun [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    method_timeout: Option<Duration>,
}

impl ExternalFlags {
    /// Returns a session's config with the methods of these names, and no limits.
    pub fn choose(
        &self,
        augmentation: &str,
        extraction: Option<&str>,
    ) -> Result<Config, CatalogError> {
        let methods = self.methods()?;
        let extraction = extraction.map(|name| methods.extraction(name));
        Ok(Config {
            augmentation: methods.augmentation(augmentation)?,
            extraction: extraction.transpose()?,
            ..Config::default()
        })
    }

    /// Opens the catalog of the built-in, added and external methods.
    pub fn methods(&self) -> Result<MethodCatalog, CatalogError> {
        let choices = MethodOptions {
            tag: self.tag.clone(),
            mode: self.detector_mode,
            examples: self.examples.clone(),
            timeout: self.method_timeout,
            ..super::added::choices()
        };
        MethodCatalog::open(&self.methods_dir, choices)
    }
}

/// Returns the value of `--time`. Without it, `--execs` lifts the `default` limit.
pub fn time_limit(
    time: Option<Duration>,
    execs: Option<u64>,
    default: Duration,
) -> Option<Duration> {
    time.or(execs.is_none().then_some(default))
}

/// Parses a path and makes it absolute, because the program runs in a scratch folder.
fn existing_path(text: &str) -> Result<PathBuf, String> {
    std::fs::canonicalize(text).map_err(|error| format!("{error}; create it first"))
}

fn existing_folder(text: &str) -> Result<PathBuf, String> {
    let folder = existing_path(text).ok().filter(|path| path.is_dir());
    folder.ok_or_else(|| format!("there is no folder {text}"))
}

/// Parses `OLD=NEW`.
fn moved_folder(text: &str) -> Result<(PathBuf, PathBuf), String> {
    let mistake = "give the two folders as OLD=NEW, such as /build/src=.";
    let (old, new) = text.split_once('=').ok_or(mistake)?;
    Ok((old.into(), existing_folder(new)?))
}

/// Parses a file name's extension, and returns it without its dot.
fn suffix(text: &str) -> Result<String, String> {
    let suffix = text.strip_prefix('.').unwrap_or(text);
    match is_valid_suffix(suffix) {
        true => Ok(suffix.into()),
        false => Err("give the end of a file's name, such as .png".into()),
    }
}

/// Parses a positive number of seconds, whole or not.
pub fn seconds(text: &str) -> Result<Duration, String> {
    match text.parse::<f64>() {
        Ok(seconds) if seconds > 0.0 && seconds <= MAX_SECONDS as f64 => {
            Ok(Duration::from_secs_f64(seconds))
        }
        _ => Err(format!(
            "give a number of seconds above 0 and up to {MAX_SECONDS}, without a unit"
        )),
    }
}

/// What makes the trials of `run` and `experiment` repeatable.
#[derive(clap::Args)]
pub struct RepeatabilityFlags {
    /// End each augmentation after this many runs, if its time has not ended it
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub execs: Option<u64>,
    /// The random seed of repeat 0; repeat R gets N + R [default: a fresh one for each trial]
    #[arg(long, value_name = "N")]
    pub rng_seed: Option<u64>,
}
