//! `rcabench triage`: a fuzzer's findings, grouped by root cause and explained.

use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::value_parser;

use super::explain::Format;
use super::{describe, flags, print};
use crate::analysis::Crash;
use crate::analysis::Request;
use crate::bench;
use crate::bench::exploration::{Exploration, HTML_REPORT, JSON_REPORT, TEXT_REPORT};
use crate::bench::method::{Augmenter, Extractor};
use crate::bench::provenance::{Provenance, sha256};
use crate::corpus::Corpus;
use crate::exec::{self, Command, Outcome, Runner, Subject};
use crate::report::count;
use crate::report::text::Text;
use crate::report::triage::{self as report, Triage, path_text};
use crate::report::{html, sarif};
use crate::triage::behaviour::Baseline;
use crate::triage::findings::Findings;
use crate::triage::group::{self, Group};
use crate::triage::reproduce::{self, Run};
use crate::triage::{Deadline, FOUND, GROUPS, HTML_SUMMARY, LAYOUT, TEXT_SUMMARY};
use crate::{disk, interrupt, progress};

/// Short of a minute by enough for a last slow run.
const DEFAULT_TIME: Duration = Duration::from_secs(50);
/// With less, an explanation is not worth starting.
const LEAST_TIME: Duration = Duration::from_millis(500);
/// With many groups, the largest get this much each and the rest go without.
const USEFUL_TIME: Duration = Duration::from_secs(2);
/// Of the time of a group that is kept. The rest records what its passing inputs do.
const ANALYSIS_SHARE: f64 = 0.9;
/// How many of a group's inputs may fail to crash again before it goes unexplained.
const EXAMPLES_TRIED: usize = 3;
/// How many ranked lines the reports of a kept run show.
const KEPT_TOP: usize = 10;

#[derive(clap::Args)]
#[command(override_usage = "rcabench triage [OPTIONS] DIR -- PROGRAM [ARGS]...")]
pub struct Args {
    /// The output of AFL, AFL++, libFuzzer or honggfuzz, or any folder of inputs
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The limit on the whole job [default: 50, or none with --execs]
    #[arg(long, value_name = "SECONDS", value_parser = flags::seconds)]
    time: Option<Duration>,
    /// Explore for this many runs in each group
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    execs: Option<u64>,
    /// The seed of every random choice [default: a fresh one for each group]
    #[arg(long, value_name = "N")]
    rng_seed: Option<u64>,
    /// Only group the inputs
    #[arg(long, conflicts_with_all = ["execs", "rng_seed", "da", "fe", "top"])]
    no_explain: bool,
    /// How inputs are made (see `rcabench method list`)
    #[arg(long, value_name = "METHOD", default_value = crate::augment::DEFAULT.name)]
    da: String,
    /// How lines are ranked [default: Causal, or VulnLocFE under ptrace]
    #[arg(long, value_name = "METHOD")]
    fe: Option<String>,
    /// What goes to standard output
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    format: Format,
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
    execution: flags::Execution,
    #[command(flatten)]
    external: flags::External,
}

struct Job<'a> {
    args: &'a Args,
    methods: (Augmenter, Option<Extractor>),
    command: Command,
    runner: Runner,
    findings: Findings,
    /// Where the groups' runs are written, until the whole result is put in place.
    staging: Option<PathBuf>,
    /// Why they could not be, which must not cost the user the printed report.
    lost: OnceCell<anyhow::Error>,
    /// For the runs of groups that go unexplained.
    provenance: Option<Provenance>,
}

pub fn run(args: Args) -> Result<()> {
    let start = Instant::now();
    let deadline = Deadline::after(args.time.or(args.execs.is_none().then_some(DEFAULT_TIME)));
    let offered = args.external.methods()?;
    let extraction = args.fe.as_ref().map(|name| offered.extraction(name));
    let methods = (offered.augmentation(&args.da)?, extraction.transpose()?);
    let program = Path::new(&args.command[0]);
    let ours: Vec<&Path> = args.out.as_deref().into_iter().chain([program]).collect();
    let findings = Findings::gather(&args.folder, &ours)?;
    let command = Command {
        program: program.into(),
        args: args.command[1..].to_vec(),
        input_name: findings.input_name(),
        ..Command::default()
    };
    let sample = findings.inputs.first().map(|it| it.read()).transpose()?;
    let options = args.execution.options(args.execs);
    let mut runner = Runner::open(command.clone(), sample.unwrap_or_default(), options)?;
    let out = args
        .out
        .as_deref()
        .map(|out| Out::claim(out, args.overwrite));
    let out = out.transpose()?;
    reproduce::adapt(&mut runner, &findings.inputs, deadline.share(0.15));
    let provenance = (out.as_ref()).map(|_| Provenance::of(runner.sample(), &command));
    let job = Job {
        provenance: provenance.transpose()?,
        staging: out.as_ref().map(|it| it.staging.path().join(GROUPS)),
        lost: OnceCell::new(),
        args: &args,
        methods,
        command,
        runner,
        findings,
    };
    let mut triage = job.run(start, deadline)?;
    if job.lost.get().is_some() {
        triage.groups.iter_mut().for_each(|it| it.run = None);
    }
    let program = job.runner.program().path().to_owned();

    let top = args.top as usize;
    let text = triage.text(top);
    let page = || html::crash::triage(&triage, top);
    // Neither a full disk nor a closed terminal may cost the user the other copy.
    let kept = match (job.lost.into_inner(), out) {
        (Some(error), _) => Err(error),
        (None, out) => out.map_or(Ok(()), |out| out.commit(&triage.json(), &text, &page())),
    };
    print(&match args.format {
        Format::Text => text,
        Format::Json => triage.json(),
        Format::Sarif => sarif::triage(&triage, top),
        Format::Html => page(),
    })?;
    if let Format::Text | Format::Html = args.format {
        let doubts = triage.sources(top).doubts(&program);
        doubts.iter().for_each(|it| progress::warn(it));
    }
    triage.warnings.iter().for_each(|it| progress::warn(it));
    kept?;
    ensure!(!triage.interrupted, exec::Error::Interrupted);
    Ok(())
}

impl Job<'_> {
    fn run(&self, start: Instant, deadline: Deadline) -> Result<Triage> {
        let (runner, inputs) = (&self.runner, &self.findings.inputs);
        let runs = reproduce::all(runner, inputs, deadline.share(0.7))?;
        let tracing = deadline.share(if self.args.no_explain { 0.9 } else { 0.4 });
        let (groups, is_partial) = group::all(runner, inputs, &runs, tracing)?;
        let mut triage = Triage::new(&self.findings, &runs);
        triage.stats.group_seconds = start.elapsed().as_secs_f64();
        triage
            .warnings
            .extend(self.doubts(&runs, &groups, is_partial));

        for (index, group) in groups.iter().enumerate() {
            let mut entry = report::Group::new(group, runner.program(), &self.findings);
            let waiting = (groups.len() - index) as u32;
            let time = (deadline.left()).map(|left| (left / waiting).max(USEFUL_TIME).min(left));
            let number = (index + 1).to_string();
            let folder = self.staging.as_ref().map(|it| it.join(&number));
            triage.interrupted |= interrupt::requested();
            entry.unexplained = match time {
                _ if self.args.no_explain => None,
                _ if triage.interrupted => Some("interrupted".to_owned()),
                Some(time) if time < LEAST_TIME => {
                    Some("no time was left; raise --time".to_owned())
                }
                _ => self
                    .explain(group, &mut entry, time, folder.as_deref())
                    .err()
                    .map(|error| describe(&error)),
            };
            triage.interrupted |= entry.explanation.as_ref().is_some_and(|it| it.interrupted);
            if let Some((folder, out)) = folder.zip(self.args.out.as_ref()) {
                self.keep(|| self.keep_inputs(group, &folder));
                entry.run = Some(path_text(&out.join(GROUPS).join(&number)));
            }
            triage.groups.push(entry);
        }
        triage.interrupted |= interrupt::requested();
        triage.stats.seconds = start.elapsed().as_secs_f64();
        Ok(triage)
    }

    fn doubts(&self, runs: &[Option<Run>], groups: &[Group], is_partial: bool) -> Option<String> {
        if interrupt::requested() {
            Some(
                "the triage was interrupted, so some crashes are grouped by their stacks alone"
                    .into(),
            )
        } else if groups.is_empty() {
            // The reason that `explain` would give for the first input mostly holds for all.
            let passes = |run: &Option<Run>| {
                matches!(
                    run,
                    Some(Run {
                        outcome: Outcome::Pass(_),
                        ..
                    })
                )
            };
            let first = &self.findings.inputs[runs.iter().position(passes)?];
            let input = first.read().ok()?;
            let run = self.runner.run_plain(&input).ok()?;
            let reason = self.runner.explain_no_crash(&input, &run);
            Some(format!(
                "nothing crashes. {}: {reason}",
                first.path.display()
            ))
        } else if self.runner.options().engine == exec::Engine::Ptrace {
            Some("under ptrace values are not followed, so crashes are grouped by their stacks alone".into())
        } else {
            is_partial.then(|| {
                "time ran out while tracing, so some crashes are grouped by their stacks alone; raise --time".into()
            })
        }
    }

    fn explain(
        &self,
        group: &Group,
        entry: &mut report::Group,
        time: Option<Duration>,
        folder: Option<&Path>,
    ) -> Result<()> {
        let inputs = count(entry.inputs.len() as u64, "input");
        progress::note(&format!(
            "explaining a group of {inputs} ({})",
            entry.crash.kind
        ));
        let deadline = Deadline::after(time);
        let request = Request {
            start: Instant::now(),
            time: time.map(|time| {
                time.mul_f64(if folder.is_some() {
                    ANALYSIS_SHARE
                } else {
                    1.0
                })
            }),
            executions: self.args.execs,
            rng_seed: self.args.rng_seed,
            augmentation: self.methods.0,
            extraction: self.methods.1,
            target: None,
        };
        let (example, mut subject) = self.example(group)?;
        subject.compare_frames(group.telling_frames);
        entry.example = path_text(&self.findings.inputs[example].path);
        entry.crash = Crash::new(subject.crash(), subject.program());
        let mut explored = request.explore(&subject, None)?;
        let explanation = entry
            .explanation
            .insert(request.explain(&subject, &explored, None)?);
        let Some(folder) = folder else {
            return Ok(());
        };
        let provenance = Some(Provenance::of(&subject, &self.command)?);
        match &mut explored.found.origin {
            Some(origin) => origin.provenance = provenance,
            None => explored.found.unexplored = provenance,
        }
        self.keep(|| {
            explored.found.write(folder)?;
            disk::write(&folder.join(JSON_REPORT), crate::report::json(&explanation))?;
            let page = html::crash::explanation(explanation, KEPT_TOP);
            disk::write(&folder.join(HTML_REPORT), page)?;
            disk::write(
                &folder.join(TEXT_REPORT),
                Text::new(explanation, KEPT_TOP).render(),
            )?;
            if !explanation.interrupted {
                match Baseline::keep(&subject, &explored.found.corpus, folder, deadline) {
                    Err(crate::triage::Error::Disk(error)) => return Err(error.into()),
                    kept => kept.unwrap_or_else(|error| progress::warn(&error.to_string())),
                }
            }
            Ok(())
        });
        Ok(())
    }

    /// Writes a part of what is kept, unless an earlier one has failed.
    fn keep(&self, write: impl FnOnce() -> Result<()>) {
        if self.lost.get().is_none()
            && let Err(error) = write()
        {
            self.lost.get_or_init(|| error);
        }
    }

    /// The first of a group's inputs that crashes the untouched program too.
    fn example(&self, group: &Group) -> Result<(usize, Subject)> {
        let prepare = |index: usize| -> Result<_> {
            Ok((
                index,
                self.runner.subject(self.findings.inputs[index].read()?)?,
            ))
        };
        let mut attempts = group.inputs().take(EXAMPLES_TRIED).map(prepare);
        let first = attempts.next().context("the group is empty")?;
        first.or_else(|error| attempts.find(Result::is_ok).unwrap_or(Err(error)))
    }

    /// Copies a group's inputs to its run, and makes that one if there was no analysis.
    fn keep_inputs(&self, group: &Group, folder: &Path) -> Result<()> {
        let inputs = group
            .inputs()
            .filter_map(|it| self.findings.inputs[it].read().ok());
        // check-fix learns from the copies what the input file must be called.
        let name = Path::new(self.command.input_name.as_deref().unwrap_or_default());
        let given = self.runner.options().suffix.as_deref().map(OsStr::new);
        let suffix = given.or(name.extension()).unwrap_or_default();
        for (number, input) in inputs.enumerate() {
            if number == 0 {
                if !bench::exploration::LAYOUT.at(folder).is_complete() {
                    let mut run = Exploration::of(Corpus::from_seed(&input));
                    run.unexplored = self.provenance.clone().map(|it| Provenance {
                        seed_sha256: sha256(&input),
                        ..it
                    });
                    run.write(folder)?;
                }
                disk::create_folder(&folder.join(FOUND))?;
            }
            let path = folder.join(FOUND).join(format!("{number:06}"));
            disk::write(&path.with_extension(suffix), input)?;
        }
        Ok(())
    }
}

/// The folder that `--out` names.
struct Out<'a> {
    staging: disk::Staging<'a>,
    _lock: disk::Lock,
}

impl<'a> Out<'a> {
    fn claim(path: &'a Path, overwrite: bool) -> Result<Self> {
        let _lock = disk::lock(&[path.to_owned()])?;
        LAYOUT.at(path).check_writable(overwrite)?;
        let staging = LAYOUT.at(path).stage()?;
        disk::create_folder(&staging.path().join(GROUPS))?;
        Ok(Self { staging, _lock })
    }

    fn commit(self, json: &str, text: &str, page: &str) -> Result<()> {
        for (name, text) in [
            (TEXT_SUMMARY, text),
            (HTML_SUMMARY, page),
            (LAYOUT.marker, json),
        ] {
            disk::write(&self.staging.path().join(name), text)?;
        }
        Ok(self.staging.commit()?)
    }
}
