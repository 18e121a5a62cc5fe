//! `rcabench scenario mark`, which chooses the markers from its flags and runs them.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::value_parser;

use super::{
    BuildArgs, OutputFormat, SuiteArgs, ensure_candidates, report_failures, show, split_words,
};
use crate::base::MAX_SECONDS;
use crate::cli::{WrongUsage, flags};
use crate::console;
use crate::engine::exec::Options;
use crate::report::count;
use crate::scenario::collate::Collation;
use crate::scenario::mark::{self, Analyser, ExecutionMarker, Marker};
use crate::scenario::{Language, Suite};

const DEFAULT_SEARCH_TIME: Duration = Duration::from_secs(3);
const AUTHORS: &str = "authors";

#[derive(clap::Args)]
pub struct MarkArgs {
    #[command(flatten)]
    suite: SuiteArgs,
    /// The markers [default: codeql where there is a check_ql, execution where there are inputs]
    #[arg(long, ignore_case = true, value_delimiter = ',', value_name = "MARKER")]
    by: Vec<MarkerName>,
    /// Mark by a command that writes SARIF: {file}, {files} or {dir} is what it reads, and {sarif}
    /// what it writes, else standard output
    #[arg(long, value_name = "COMMAND")]
    analyser: Option<String>,
    /// What the tables call the analyser [default: its program's name]
    #[arg(long, requires = "analyser")]
    name: Option<String>,
    /// The limit on one call of an analyser [default: 300]
    #[arg(long, value_name = "SECONDS", value_parser = flags::seconds)]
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
    format: OutputFormat,
    #[command(flatten)]
    build: BuildArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
enum MarkerName {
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

pub fn run(args: &MarkArgs) -> Result<()> {
    let mut suite = args.suite.open()?;
    let settings = mark::MarkSettings {
        markers: args.markers(&suite)?,
        markers_are_named: !args.by.is_empty(),
        overwrite: args.overwrite,
        jobs: args.build.jobs(),
    };
    let marked = count(mark::run(&mut suite, &settings), "mark");
    console::note(&format!("made {marked}; any others were stored"));
    let collation = Collation::gather(&mut suite, &[], None)?;
    show(&collation, &suite, args.format)?;
    report_failures(&suite)?;
    ensure_candidates(&collation)?;
    let mut scenarios = collation.scenarios.iter();
    ensure!(
        scenarios.any(|scenario| !scenario.markings.is_empty()),
        "no marker applies to any scenario; add sample inputs or a list of vulnerable files, or \
         choose an analyser with --by or --analyser"
    );
    Ok(())
}

impl MarkArgs {
    fn markers(&self, suite: &Suite) -> Result<Vec<Marker>> {
        let mut chosen: BTreeSet<MarkerName> = self.by.iter().copied().collect();
        if chosen.is_empty() && self.analyser.is_none() {
            chosen.extend([MarkerName::Execution, MarkerName::Codeql]);
        }
        let time = self.analyser_time.unwrap_or(mark::ANALYSER_TIME);
        let mut markers = Vec::new();
        for by in chosen {
            markers.push(match by {
                MarkerName::Execution => Marker::Execution(Box::new(self.execution()?)),
                MarkerName::Codeql => Marker::CodeQl,
                MarkerName::Clang => Marker::Analyser(Analyser::clang(time)),
                MarkerName::Bandit => Marker::Analyser(Analyser::bandit(time)),
                MarkerName::Authors => continue,
            });
        }
        if let Some(command) = &self.analyser {
            let analyser = self.custom_analyser(command, suite, time)?;
            let name = analyser.name.as_str();
            let is_taken = [mark::EXECUTION, mark::CODEQL, AUTHORS].contains(&name)
                || markers.iter().any(|marker| marker.name() == name);
            let problem = format!("`{name}` is another marker's name; choose one with --name");
            ensure!(!is_taken, WrongUsage(problem));
            markers.push(Marker::Analyser(analyser));
        }
        for marker in markers.iter().filter(|_| !self.by.is_empty()) {
            if !(suite.scenarios.iter()).any(|scenario| marker.suits(scenario, true)) {
                let name = marker.name();
                console::warn(&format!("no scenario here can be marked by {name}"));
            }
        }
        Ok(markers)
    }

    fn execution(&self) -> Result<ExecutionMarker> {
        Ok(ExecutionMarker {
            compiler: self.build.compiler()?,
            options: Options {
                jobs: 1,
                timeout: self.timeout.map(Duration::from_millis),
                repeatable: self.execs.is_some(),
                monitor: console::monitor().clone(),
                ..Options::default()
            },
            time: flags::time_limit(self.time, self.execs, DEFAULT_SEARCH_TIME),
            executions: self.execs,
            rng_seed: self.rng_seed,
        })
    }

    /// Returns the analyser that `--analyser` describes.
    fn custom_analyser(&self, command: &str, suite: &Suite, time: Duration) -> Result<Analyser> {
        let command = split_words("--analyser", command)?;
        let program = command.first().map(Path::new).and_then(Path::file_stem);
        let program = program.context(WrongUsage("give --analyser a command".to_owned()))?;
        let name = self.name.clone().unwrap_or(program.display().to_string());
        // The name becomes part of file names, in which an underscore would end a variant's key.
        let name = (name.to_lowercase()).replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        ensure!(!name.is_empty(), WrongUsage("--name is empty".to_owned()));
        // An analyser finds nothing in a language that it cannot read, which would look safe.
        let languages = suite.scenarios.iter().map(|scenario| scenario.language);
        let mut languages = BTreeSet::from_iter(languages);
        let language = languages.pop_first().unwrap_or(Language::C);
        let problem = "the suite has several languages; name the analyser's with --language";
        ensure!(languages.is_empty(), WrongUsage(problem.to_owned()));
        Ok(Analyser::new(&name, language, &command, time))
    }
}
