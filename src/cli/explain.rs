//! `rcabench explain`: one crash, from the input to the ranked lines.

use std::env;
use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, value_parser};

use super::{WrongUsage, flags, print};
use crate::base::disk::{self, Staging};
use crate::base::monitor::Verbosity;
use crate::base::pool::Deadline;
use crate::base::sync::lock;
use crate::base::{interrupt, progress};
use crate::bench::builds::Programs;
use crate::bench::target::{Catalog, DEFAULT_SEED};
use crate::engine::exec::{self, Command, MAX_INPUT, Options, Subject};
use crate::methods::augment;
use crate::methods::rank::GroundTruth;
use crate::methods::{Augmenter, Extractor};
use crate::report::text::TextReport;
use crate::report::{html, json, sarif};
use crate::session::exploration::{self, Exploration};
use crate::session::provenance::Provenance;
use crate::session::{DEFAULT_TIME, Explanation, Explored, KeptRun, Request};
use crate::triage::behaviour::RecordedBehaviour;
use crate::{bench, triage};

#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("crash").required(true).multiple(true),
    override_usage = "rcabench explain [OPTIONS] -i CRASH -- PROGRAM [ARGS]...\n       \
                      rcabench explain [OPTIONS] --target ID"
)]
pub struct Args {
    /// An input that crashes the program
    #[arg(short, long, value_name = "CRASH", group = "crash")]
    input: Option<PathBuf>,
    /// A bundled bug to fetch, build and analyse (see `rcabench target list`)
    #[arg(long, value_name = "ID", group = "crash", conflicts_with = "command")]
    target: Option<String>,
    /// Which of the target's crashing inputs to start from
    #[arg(long, value_name = "NAME", conflicts_with_all = ["input", "corpus", "command"])]
    seed: Option<String>,
    /// Rank from the inputs of an earlier run instead of exploring
    #[arg(
        long,
        value_name = "DIR",
        group = "crash",
        conflicts_with_all = ["input", "da", "execs", "rng_seed"]
    )]
    corpus: Option<PathBuf>,
    /// The limit on the whole analysis [default: 60, or none with --execs]
    #[arg(long, value_name = "SECONDS", value_parser = flags::seconds)]
    time: Option<Duration>,
    /// Explore for this many runs; with --rng-seed and --jobs 1, the result repeats exactly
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
    /// What goes to standard output
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: Format,
    /// How many lines are explained, in every format but JSON
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u32).range(1..))]
    top: u32,
    /// Score the ranking against known root causes, one file:line a line
    #[arg(long, value_name = "FILE")]
    truth: Option<PathBuf>,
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
    execution: flags::Execution,
    #[command(flatten)]
    external: flags::External,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
    /// SARIF 2.1.0, for code hosts and editors
    Sarif,
    /// One page that needs no other file
    Html,
}

/// What is to be analysed, wherever it came from.
struct Case {
    command: Command,
    seed: Vec<u8>,
    truth: Option<GroundTruth>,
    stored: Option<Exploration>,
    /// Those of the target and its seed.
    names: (Option<String>, Option<String>),
    methods: (Augmenter, Option<Extractor>),
    target: Option<Programs>,
}

pub fn run(args: Args, targets_dirs: &[PathBuf]) -> Result<()> {
    if args.target.is_none() && args.command.is_empty() {
        let example = "rcabench explain -i crash -- ./program @@";
        return Err(WrongUsage(format!("name the program after `--`, as in: {example}")).into());
    }
    let destination = args.out.clone().unwrap_or_else(env::temp_dir);
    for source in args.input.iter().chain(&args.corpus) {
        disk::keep_as_private_as(source, &destination);
    }
    let _lock = match &args.out {
        Some(out) => {
            let lock = disk::lock(std::slice::from_ref(out))?;
            exploration::LAYOUT.at(out).check_writable(args.overwrite)?;
            Some(lock)
        }
        None => None,
    };
    let mut case = Case::gather(&args, targets_dirs)?;
    let time = args.time.or(args.execs.is_none().then_some(DEFAULT_TIME));
    let recording = time
        .filter(|_| args.out.is_some())
        .map_or(Duration::ZERO, RecordedBehaviour::time_share);
    let request = Request {
        start: Instant::now(),
        time: time.map(|time| time - recording),
        executions: args.execs,
        rng_seed: args.rng_seed,
        augmentation: case.methods.0,
        extraction: case.methods.1,
        target: case.target,
    };
    let options = Options {
        deadline: request.ends_by(),
        monitor: progress::monitor().with_verbosity(Verbosity::Details),
        ..args.execution.options(args.execs)
    };
    let mut subject = Subject::prepare(case.command.clone(), case.seed, options)?;
    let describe = |subject: &Subject| match &request.target {
        Some(programs) => programs.provenance(subject),
        None => Provenance::of(subject, &case.command),
    };
    if let (Some(stored), Some(folder)) = (&mut case.stored, &args.corpus) {
        // Ranking needs the greater part of the time.
        let deadline = request.time.map(|time| request.start + time / 3);
        stored.confirm_on(&subject, &describe(&subject)?, folder, deadline)?;
    }
    let is_described = args.out.is_some() && case.stored.is_none();
    let provenance = is_described.then(|| describe(&subject)).transpose()?;

    let rescue;
    let mut out = args.out.as_deref();
    let mut kept = out.map(KeptRun::begin);
    let mut explored = explore(&request, &subject, case.stored, &provenance, kept.as_mut())?;
    if let Some(origin) = explored.found.origin.as_mut().filter(|_| explored.is_fresh) {
        (origin.target, origin.seed) = case.names;
        origin.provenance = provenance;
    } else if provenance.is_some() {
        explored.found.unexplored = provenance;
    }
    kept.iter_mut().for_each(|run| run.save(&explored.found));

    let explained = request.explain(&mut subject, &explored, case.truth);
    if interrupt::requested() && explored.is_fresh && !out.is_some_and(is_vacant) {
        if let Some(origin) = &mut explored.found.origin {
            origin.provenance = describe(&subject).ok();
        }
        match rescue_folder() {
            Ok(folder) => {
                rescue = folder;
                let mut rescued = KeptRun::begin(&rescue);
                rescued.save(&explored.found);
                (out, kept) = (Some(rescue.as_path()), Some(rescued));
            }
            Err(error) => progress::warn(&format!("{error:#}")),
        }
    }
    let mut explanation = match explained {
        Ok(explanation) => explanation,
        Err(error) => {
            // The exploration need not be repeated, unless keeping it would bar a second try.
            if let Some((out, kept)) = out.zip(kept)
                && is_vacant(out)
                && !disk::is_full(&error)
                && kept
                    .into_staging()
                    .is_ok_and(|staging| staging.commit().is_ok())
            {
                note_inputs(out);
            }
            return Err(error.into());
        }
    };
    let staging = kept.map(|kept| -> Result<_> {
        let staging = kept.into_staging()?;
        if !explanation.interrupted {
            let left = time.map(|time| time.saturating_sub(request.start.elapsed()));
            record_behaviour(&mut subject, &explored, &staging, left)?;
        }
        Ok(staging)
    });

    let top = args.top as usize;
    let sources = TextReport::new(&explanation, top).sources;
    explanation
        .warnings
        .extend(sources.warnings(subject.program().path()));
    let mut unsaid = explanation.warnings.clone();
    let said = progress::monitor().warnings();
    unsaid.retain(|warning| !said.contains(warning));
    explanation.warnings = [said, unsaid].concat();
    publish(&args, &explanation, out.zip(staging))
}

/// Explores, and meanwhile saves to `kept` what has been found.
fn explore(
    request: &Request,
    subject: &Subject,
    stored: Option<Exploration>,
    provenance: &Option<Provenance>,
    kept: Option<&mut KeptRun<'_>>,
) -> Result<Explored, bench::Error> {
    let Some(kept) = kept.map(Mutex::new) else {
        return request.explore(subject, stored);
    };
    let checkpoint = |corpus| {
        lock(&kept).save(&Exploration {
            seconds: request.start.elapsed().as_secs_f64(),
            unexplored: provenance.clone(),
            ..Exploration::of(corpus)
        });
    };
    request.explore_with(subject, stored, Some(&checkpoint))
}

/// Records what the passing inputs do, for `check-fix` to compare with.
fn record_behaviour(
    subject: &mut Subject,
    explored: &Explored,
    staging: &Staging<'_>,
    left: Option<Duration>,
) -> Result<(), disk::Error> {
    subject.extend_deadline(
        left.unwrap_or_default()
            .max(RecordedBehaviour::grace_period(subject)),
    );
    let (corpus, deadline) = (
        &explored.found.corpus,
        Deadline::after(left, subject.monitor()),
    );
    match RecordedBehaviour::record(subject, corpus, staging.path(), deadline) {
        Err(triage::Error::Disk(error)) => return Err(error),
        // The ranking is worth more than what a later check would compare with.
        kept => kept.unwrap_or_else(|error| progress::warn(&error.to_string())),
    }
    Ok(())
}

/// Adds the reports to the run that is kept, and prints one. Neither a full disk nor a closed
/// terminal may cost the user the other copy.
fn publish(
    args: &Args,
    explanation: &Explanation,
    kept: Option<(&Path, Result<Staging<'_>>)>,
) -> Result<()> {
    let top = args.top as usize;
    let text = TextReport::new(explanation, top);
    let page = || html::crash::explanation(explanation, top);
    let stored = kept.map_or(Ok(()), |(out, staging)| -> Result<()> {
        let staging = staging?;
        let write = |name, text| disk::write(&staging.path().join(name), text);
        write(exploration::JSON_REPORT, json(explanation))?;
        write(exploration::HTML_REPORT, page())?;
        write(exploration::TEXT_REPORT, text.render())?;
        if !explanation.interrupted {
            staging.commit()?;
        } else if staging.commit_if_vacant(progress::monitor())? {
            note_inputs(out);
        }
        Ok(())
    });
    print(&match args.format {
        Format::Text => text.render(),
        Format::Json => json(explanation),
        Format::Sarif => sarif::explanation(explanation, top),
        Format::Html => page(),
    })?;
    for warning in &explanation.warnings {
        progress::warn(warning);
    }
    stored?;
    ensure!(!explanation.interrupted, exec::Error::Interrupted);
    Ok(())
}

impl Case {
    /// Reads all that can be wrong before it builds a target.
    fn gather(args: &Args, targets_dirs: &[PathBuf]) -> Result<Self> {
        let offered = args.external.methods()?;
        let extraction = args.fe.as_ref().map(|name| offered.extraction(name));
        let methods = (offered.augmentation(&args.da)?, extraction.transpose()?);
        let truth = args.truth.as_deref().map(GroundTruth::read).transpose()?;
        let stored = args
            .corpus
            .as_deref()
            .map(Exploration::load_even_unfinished)
            .transpose()?;
        let seed = match (&stored, &args.input) {
            (Some(stored), _) => Some(stored.seed().to_vec()),
            (None, input) => input.as_deref().map(read_input).transpose()?,
        };
        let Some(id) = &args.target else {
            let name = args.input.as_deref().and_then(Path::extension);
            let name = name.map(|it| Path::new("input").with_extension(it).into());
            let recorded = || stored.as_ref()?.provenance()?.input_file();
            let command = Command {
                program: args.command[0].clone().into(),
                args: args.command[1..].to_vec(),
                input_name: name.or_else(recorded),
                ..Command::default()
            };
            let seed = seed.context("no crashing input was given")?;
            return Ok(Self {
                command,
                seed,
                truth,
                stored,
                names: (None, None),
                methods,
                target: None,
            });
        };
        let catalog = Catalog::open(targets_dirs)?;
        let target = catalog.get(id)?;
        let (seed, seed_name) = match seed {
            Some(seed) => (seed, None),
            None => {
                let name = target.find_seed_name(args.seed.as_deref().unwrap_or(DEFAULT_SEED))?;
                (target.seed(Some(&name))?, Some(name))
            }
        };
        // A target's accepted lines explain its own crashes, not any that the user brings.
        let truth = match truth {
            None if args.input.is_none() => Some(bench::truth(target)?),
            given => given,
        };
        let externals = [
            methods.0.external(),
            methods.1.and_then(Extractor::external),
        ];
        let programs = Programs::build(target, externals.into_iter().flatten())?;
        let names = (Some(target.id.clone()), seed_name);
        Ok(Self {
            command: programs.usual.clone(),
            seed,
            truth,
            stored,
            names,
            methods,
            target: Some(programs),
        })
    }
}

fn read_input(path: &Path) -> Result<Vec<u8>> {
    let shown = path.display();
    ensure!(
        !path.is_dir(),
        "{shown} is a folder; give -i one crashing input from it"
    );
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_INPUT as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read the crashing input {shown}"))?;
    let limit = MAX_INPUT >> 20;
    ensure!(
        bytes.len() <= MAX_INPUT,
        "{shown} is longer than the limit of {limit} MiB; minimise it first"
    );
    Ok(bytes)
}

fn is_vacant(out: &Path) -> bool {
    !exploration::LAYOUT.at(out).is_complete()
}

fn note_inputs(out: &Path) {
    let out = out.display();
    progress::note(&format!(
        "the inputs found so far are in {out}; --corpus reads them"
    ));
}

/// A place for the inputs of an interrupted run that has no vacant folder.
fn rescue_folder() -> Result<PathBuf> {
    let folder = tempfile::Builder::new()
        .prefix("rcabench-interrupted-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir();
    Ok(folder
        .context("cannot keep the inputs found so far")?
        .keep())
}
