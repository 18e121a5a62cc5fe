//! `rcabench scenario`: generate, mark and collate a suite of candidate code.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;

use super::analysis::{DEFAULT_AUGMENTATION, DEFAULT_EXTRACTION};
use super::{WrongUsage, flags, print};
use crate::bench::{MAX_SECONDS, folder};
use crate::exec::{self, Options};
use crate::report::count;
use crate::report::scenario::{self as report, csv, html, latex};
use crate::scenario::collate::{Collation, SETS};
use crate::scenario::mark::{self, Analyser, Execution, Marker};
use crate::scenario::{Compiler, Language, Layout, Suite, VerilogChecker, example, generate};
use crate::{augment, extract, interrupt, progress};

const DEFAULT_SEARCH: Duration = Duration::from_secs(3);
const AUTHORS: &str = "authors";
const MISSING_DEFAULT: &str = "the default method is missing";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write the bundled example suite into a new folder
    New {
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

#[derive(clap::Args)]
pub struct MarkArgs {
    #[command(flatten)]
    place: Place,
    /// The markers [default: codeql where there is a check_ql, execution where there are inputs]
    #[arg(
        long,
        value_enum,
        ignore_case = true,
        value_delimiter = ',',
        value_name = "MARKER"
    )]
    by: Vec<By>,
    /// Mark by a command that writes SARIF: {file}, {files} or {dir} is what it reads, and {sarif}
    /// what it writes, else standard output
    #[arg(long, alias = "analyzer", value_name = "COMMAND")]
    analyser: Option<String>,
    /// What the tables call the analyser [default: its program's name]
    #[arg(long, requires = "analyser")]
    name: Option<String>,
    /// The limit on one call of an analyser [default: 300]
    #[arg(long, alias = "analyzer-time", value_name = "SECONDS", value_parser = flags::seconds)]
    analyser_time: Option<Duration>,
    /// Search each candidate for a crash this long, and as long for its cause [default: 3, or no
    /// limit with --execs]
    #[arg(long, value_name = "SECONDS", value_parser = flags::seconds)]
    time: Option<Duration>,
    /// Search for this many runs; with --rng-seed, the result repeats exactly
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    execs: Option<u64>,
    /// The seed of every random choice [default: a fresh one, which each mark names]
    #[arg(long, value_name = "N")]
    rng_seed: Option<u64>,
    /// The limit on one run of a candidate, in milliseconds [default: 1000 at most]
    #[arg(long, value_name = "MS", value_parser = value_parser!(u64).range(1..=MAX_SECONDS * 1000))]
    timeout: Option<u64>,
    /// Make the marks again, even those that are up to date
    #[arg(long)]
    overwrite: bool,
    /// What goes to standard output
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: Format,
    #[command(flatten)]
    work: Work,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
enum By {
    /// Build C with sanitizers and search for a crash, confined
    Execution,
    /// Run the scenario's check_ql, unless its CSV is stored
    Codeql,
    /// Only check and show the lists and other results that are stored
    Authors,
    /// clang --analyze, on C
    Clang,
    /// Bandit, on Python
    Bandit,
}

#[derive(clap::Args)]
pub struct Tables {
    #[command(flatten)]
    place: Place,
    /// Count only these markers [default: all that have results]
    #[arg(long, value_delimiter = ',', value_name = "MARKER")]
    by: Vec<String>,
    /// A CSV of scenario,id,description, in the tables' order [default: the suite's descriptions.csv]
    #[arg(long, value_name = "FILE")]
    descriptions: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct CollateArgs {
    #[command(flatten)]
    tables: Tables,
    /// What goes to standard output
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: Format,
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
        Command::Mark(args) => run_mark(&args),
        Command::Collate(args) => run_collate(&args),
        Command::Latex(args) => run_latex(&args),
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

fn run_mark(args: &MarkArgs) -> Result<()> {
    let mut suite = args.place.open()?;
    let settings = mark::Settings {
        markers: args.markers(&suite)?,
        insist: !args.by.is_empty(),
        overwrite: args.overwrite,
        jobs: args.work.jobs(),
    };
    let marked = mark::run(&mut suite, &settings);
    progress::note(&format!(
        "made {}; any others were stored",
        count(marked as u64, "mark")
    ));
    let collation = Collation::of(&mut suite, &[], None)?;
    show(&collation, &suite, args.format)?;
    conclude(&suite)?;
    ensure_candidates(&collation)?;
    let is_marked = collation.scenarios.iter().any(|it| !it.markings.is_empty());
    ensure!(
        is_marked,
        "no marker applies to any scenario; add sample inputs or a list of vulnerable files, or \
         choose an analyser with --by or --analyser"
    );
    Ok(())
}

fn run_collate(args: &CollateArgs) -> Result<()> {
    let (suite, collation) = args.tables.collate()?;
    let present = collation.sets();
    // Collating one set must not empty the others' files.
    let absent = SETS.into_iter().filter(|set| !present.contains(set));
    let mut files = Vec::new();
    for set in present.iter().copied().chain(absent) {
        let name = format!("{set}_results.csv");
        if present.contains(&set) || !suite.out.join(&name).exists() {
            files.push((name, csv::render(&collation, set)));
        }
    }
    files.push((
        html::FILE.to_owned(),
        html::render(&collation, &errors(&suite)),
    ));
    write(&suite.out, &files)?;
    show(&collation, &suite, args.format)?;
    let names: Vec<&str> = files.iter().map(|(name, _)| name.as_str()).collect();
    progress::note(&format!(
        "wrote {} in {}",
        names.join(", "),
        suite.out.display()
    ));
    conclude(&suite)
}

fn run_latex(args: &Tables) -> Result<()> {
    let (suite, collation) = args.collate()?;
    let files = latex::files(&collation);
    write(&suite.out, &files)?;
    // A table that has shrunk leaves its last pages behind.
    for entry in fs::read_dir(&suite.out)?.flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_page =
            |set: &&str| name.starts_with(&latex::prefix(set)) && name.ends_with("_tabular.tex");
        if collation.sets().iter().any(is_page) && files.iter().all(|(it, _)| *it != name) {
            folder::remove(&entry.path())?;
        }
    }
    let paths = files
        .iter()
        .map(|(name, _)| format!("{}\n", suite.out.join(name).display()));
    print(&paths.collect::<String>())?;
    report::warnings(&collation)
        .iter()
        .for_each(|it| progress::warn(it));
    conclude(&suite)
}

fn write(out: &Path, files: &[(String, String)]) -> Result<()> {
    for (name, text) in files {
        folder::write_atomically(&out.join(name), text)?;
    }
    Ok(())
}

fn show(collation: &Collation, suite: &Suite, format: Format) -> Result<()> {
    print(&match format {
        Format::Text if collation.scenarios.is_empty() => String::new(),
        Format::Text => report::text(collation),
        Format::Json => report::json(collation, &errors(suite)),
        Format::Html => html::render(collation, &errors(suite)),
    })?;
    report::warnings(collation)
        .iter()
        .for_each(|it| progress::warn(it));
    Ok(())
}

fn errors(suite: &Suite) -> Vec<String> {
    let distinct: BTreeSet<String> = suite.failures.iter().map(ToString::to_string).collect();
    distinct.into_iter().collect()
}

/// Reports the broken scenarios last, where they are seen.
fn conclude(suite: &Suite) -> Result<()> {
    errors(suite)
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

impl Tables {
    fn collate(&self) -> Result<(Suite, Collation)> {
        let mut suite = self.place.open()?;
        let markers: Vec<String> = self.by.iter().map(|it| it.trim().to_lowercase()).collect();
        let collation = Collation::of(&mut suite, &markers, self.descriptions.as_deref())?;
        if collation.scenarios.is_empty() {
            conclude(&suite)?;
        }
        ensure_candidates(&collation)?;
        let markings = || collation.scenarios.iter().flat_map(|it| &it.markings);
        if let Some(absent) = markers
            .iter()
            .find(|name| markings().all(|it| it.marker != **name))
        {
            conclude(&suite)?;
            bail!(
                "no scenario is marked by `{absent}`; run `rcabench scenario mark`, or leave out --by"
            );
        }
        Ok((suite, collation))
    }
}

impl MarkArgs {
    fn markers(&self, suite: &Suite) -> Result<Vec<Marker>> {
        let mut chosen: BTreeSet<By> = self.by.iter().copied().collect();
        if chosen.is_empty() && self.analyser.is_none() {
            chosen.extend([By::Execution, By::Codeql]);
        }
        let time = self.analyser_time.unwrap_or(mark::ANALYSER_TIME);
        let mut markers = Vec::new();
        for by in chosen {
            markers.push(match by {
                By::Execution => Marker::Execution(Box::new(self.execution()?)),
                By::Codeql => Marker::CodeQl,
                By::Clang => Marker::Analyser(Analyser::clang(time)),
                By::Bandit => Marker::Analyser(Analyser::bandit(time)),
                By::Authors => continue,
            });
        }
        if let Some(command) = &self.analyser {
            let analyser = self.own_analyser(command, suite, time)?;
            let built_in = markers
                .iter()
                .filter(|it| matches!(it, Marker::Analyser(_)))
                .map(Marker::name);
            let taken: Vec<&str> = [mark::EXECUTION, mark::CODEQL, AUTHORS]
                .into_iter()
                .chain(built_in)
                .collect();
            if taken.contains(&analyser.name.as_str()) {
                bail!(WrongUsage(format!(
                    "`{}` is another marker's name; choose one with --name",
                    analyser.name
                )));
            }
            markers.push(Marker::Analyser(analyser));
        }
        let is_idle = |it: &&Marker| {
            suite
                .scenarios
                .iter()
                .all(|scenario| !it.suits(scenario, true))
        };
        for marker in markers
            .iter()
            .filter(|_| !self.by.is_empty())
            .filter(is_idle)
        {
            progress::warn(&format!(
                "no scenario here can be marked by {}",
                marker.name()
            ));
        }
        Ok(markers)
    }

    fn execution(&self) -> Result<Execution> {
        Ok(Execution {
            compiler: self.work.compiler()?,
            options: Options {
                jobs: 1,
                timeout: self.timeout.map(Duration::from_millis),
                repeatable: self.execs.is_some(),
                ..Options::default()
            },
            time: self.time.or(self.execs.is_none().then_some(DEFAULT_SEARCH)),
            executions: self.execs,
            rng_seed: self.rng_seed,
            augmentation: augment::find(DEFAULT_AUGMENTATION).context(MISSING_DEFAULT)?,
            extraction: extract::find(DEFAULT_EXTRACTION).context(MISSING_DEFAULT)?,
        })
    }

    fn own_analyser(&self, command: &str, suite: &Suite, time: Duration) -> Result<Analyser> {
        let command = words("--analyser", command)?;
        let program = command.first().and_then(|it| Path::new(it).file_stem());
        let program = program.context(WrongUsage("give --analyser a command".to_owned()))?;
        let name = self
            .name
            .clone()
            .unwrap_or_else(|| program.display().to_string());
        // It becomes part of file names, in which an underscore would end a variant's key.
        let name = name
            .to_lowercase()
            .replace(|it: char| !it.is_ascii_alphanumeric(), "-");
        ensure!(!name.is_empty(), WrongUsage("--name is empty".to_owned()));
        // An analyser finds nothing in a language that it cannot read, which would pass for a verdict.
        let mut languages: BTreeSet<Language> =
            suite.scenarios.iter().map(|it| it.language).collect();
        let language = languages.pop_first().unwrap_or(Language::C);
        ensure!(
            languages.is_empty(),
            WrongUsage(
                "the suite has several languages; name the analyser's with --language".to_owned()
            )
        );
        Ok(Analyser::new(&name, language, &command, time))
    }
}
