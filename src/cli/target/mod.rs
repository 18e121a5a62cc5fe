//! `rcabench target`, which lists, builds, checks and makes benchmark targets.

mod mine;

use std::collections::BTreeMap;
use std::iter::once;
use std::path::{Path, PathBuf};
use std::slice;
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;

use super::flags::ExecutionFlags;
use super::print;
use crate::base::pool::{Deadline, Pool};
use crate::base::{disk, sync::lock};
use crate::bench::target::{self, BuildOptions, Catalog, StepStatus, Target, TargetDraft};
use crate::console;
use crate::engine::exec;

#[derive(clap::Subcommand)]
pub enum TargetCommand {
    /// Print one target a line, its id first
    List(TargetIds),
    /// Fetch and build targets, and print the command that runs each
    Build {
        #[command(flatten)]
        ids: TargetIds,
        /// Take a source archive from this file and do not download it
        #[arg(long, value_name = "FILE")]
        archive: Vec<PathBuf>,
        /// Build each with its repair, as `check` does
        #[arg(long)]
        repaired: bool,
        /// Cores to use, on several targets at once [default: all]
        #[arg(short, long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
        jobs: Option<u16>,
    },
    /// Prove that targets build, crash, and have real root-cause lines and working repairs
    Check {
        #[command(flatten)]
        ids: TargetIds,
        #[command(flatten)]
        execution: ExecutionFlags,
    },
    /// Make a target from your program, crash and fix, in --targets-dir or else ./targets
    New(NewTargetArgs),
    /// Make targets from the crashes that a project's git history fixes, in --targets-dir
    Mine(Box<mine::MineArgs>),
}

#[derive(clap::Args)]
pub struct NewTargetArgs {
    /// The name of the new target's folder
    id: String,
    /// The source before the fix: a folder, or a .tar, .tar.gz, .tar.bz2 or .tar.xz file
    #[arg(long, value_name = "PATH")]
    source: PathBuf,
    /// Store this file or folder of the source, although git ignores it or it looks secret; may be repeated
    #[arg(long, value_name = "PATH")]
    include: Vec<PathBuf>,
    /// The shell command that builds the program in the source, with $CC and $CFLAGS
    #[arg(long, value_name = "COMMAND")]
    build: String,
    /// The input that crashes the program
    #[arg(short, long, value_name = "CRASH")]
    input: PathBuf,
    /// The fix, as a unified diff
    #[arg(long, value_name = "DIFF")]
    fix: PathBuf,
    /// The program, relative to the source, and its arguments; @@ stands for the input file
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    command: Vec<String>,
    #[command(flatten)]
    execution: ExecutionFlags,
}

#[derive(clap::Args)]
pub struct TargetIds {
    /// The targets; all of them if none is named
    #[arg(value_name = "ID")]
    ids: Vec<String>,
}

pub fn run(command: TargetCommand, targets_dirs: &[PathBuf]) -> Result<()> {
    match command {
        TargetCommand::List(ids) => list(&ids, &Catalog::open(targets_dirs)?),
        TargetCommand::Build {
            ids,
            archive,
            repaired,
            jobs,
        } => {
            let catalog = Catalog::open(targets_dirs)?;
            let targets = ids.targets(&catalog)?;
            for path in &archive {
                target::import_archive(path, &targets)?;
            }
            let jobs = jobs.map_or(BuildOptions::default().jobs, usize::from);
            for_each(&targets, jobs, |target, jobs, text| {
                let options = BuildOptions {
                    jobs,
                    ..BuildOptions::default()
                };
                let no_repair = "it has no repair; add one to its target.toml";
                let command = match repaired {
                    true => target.build_repaired(&options)?.context(no_repair)?,
                    false => target.build_with(&options)?,
                };
                *text = format!("{}\n", command_line(&command)?);
                Ok(())
            })
        }
        TargetCommand::Check { ids, execution } => {
            let catalog = Catalog::open(targets_dirs)?;
            let options = execution.options(None);
            check_all(&ids.targets(&catalog)?, &options)
        }
        TargetCommand::New(args) => {
            let parent = targets_dirs.last().map(PathBuf::as_path);
            new(args, parent.unwrap_or(Path::new("targets")))
        }
        TargetCommand::Mine(args) => mine::run(*args, targets_dirs.last()),
    }
}

fn check_all(targets: &[&Target], options: &exec::Options) -> Result<()> {
    for_each(targets, options.jobs, |target, jobs, text| {
        let options = exec::Options {
            jobs,
            ..options.clone()
        };
        check(target, &options, text)
    })
}

/// Checks a target, and writes the steps to `text`.
fn check(target: &Target, options: &exec::Options, text: &mut String) -> Result<()> {
    let steps = target.check(options)?;
    *text = format!("{}\n", target.id);
    for (status, description) in &steps {
        let status = match status {
            StepStatus::Ok => "ok",
            StepStatus::Warning => "warning",
            StepStatus::Failed => "FAILED",
        };
        let indented = description.replace('\n', "\n          ");
        *text += &format!("  {status:8}{indented}\n");
    }
    let has_failed = (steps.iter()).any(|(status, _)| *status == StepStatus::Failed);
    ensure!(!has_failed, "{} failed its check", target.id);
    Ok(())
}

fn new(mut args: NewTargetArgs, parent: &Path) -> Result<()> {
    disk::keep_all_as_private_as(&args.input, parent);
    let options = args.execution.options(None);
    let draft = TargetDraft {
        id: args.id,
        source: args.source,
        included: args.include,
        build: args.build,
        crash: args.input,
        fix: args.fix,
        program: args.command.remove(0).into(),
        args: args.command,
    };
    let home = match draft.create(parent, &options) {
        // Unwrap the engine's error, so that an input that does not crash gives exit status 3.
        Err(target::Error::Exec(error)) => return Err(error.into()),
        created => created?,
    };
    console::note(&format!(
        "made {}; review the root-cause lines in its target.toml",
        home.display()
    ));
    let catalog = Catalog::open(slice::from_ref(&home))?;
    check_all(&[catalog.get(&draft.id)?], &options)
}

impl TargetIds {
    fn targets<'a>(&self, catalog: &'a Catalog) -> Result<Vec<&'a Target>, target::Error> {
        match self.ids.as_slice() {
            [] => catalog.ids().iter().map(|id| catalog.get(id)).collect(),
            ids => ids.iter().map(|id| catalog.get(id)).collect(),
        }
    }
}

/// Does `work` for every target, even if some fail, on `jobs` cores in all. `work` gets its share
/// of the cores, and a text to fill. The texts are printed in the order of the targets.
fn for_each(
    targets: &[&Target],
    jobs: usize,
    work: impl Fn(&Target, usize, &mut String) -> Result<()> + Sync,
) -> Result<()> {
    let share = (jobs / targets.len().max(1)).max(1);
    // The number of texts that have been printed, and those that wait for their turn.
    let output = Mutex::new((0, BTreeMap::new()));
    let order = interleave_programs(targets);
    let pool = Pool::without_progress(&order, Deadline::after(None, console::monitor()));
    let results = pool.on_threads(jobs, |&index| {
        let mut text = String::new();
        let result = work(targets[index], share, &mut text);
        let (printed, waiting) = &mut *lock(&output);
        waiting.insert(index, text);
        while let Some(text) = waiting.remove(printed) {
            print(&text)?;
            *printed += 1;
        }
        match result {
            Err(error) if targets.len() == 1 || console::is_interrupted() => Err(error),
            Err(error) => {
                console::note(&format!("error: {error}"));
                Ok(false)
            }
            Ok(()) => Ok(true),
        }
    })?;
    ensure!(!console::is_interrupted(), target::Error::Interrupted);
    let failed = results.iter().filter(|(_, has_passed)| !has_passed);
    let mut failed = Vec::from_iter(failed.map(|&(&index, _)| targets[index].id.as_str()));
    failed.sort_unstable();
    if !failed.is_empty() {
        let (count, total) = (failed.len(), targets.len());
        bail!("{count} of {total} targets failed: {}", failed.join(", "));
    }
    Ok(())
}

/// Returns the targets' indices, with the first bug of each program's version before the others.
/// Those can reuse its build or its objects, but would only wait for it if they started beside it.
fn interleave_programs(targets: &[&Target]) -> Vec<usize> {
    let version = |index: usize| (&targets[index].bug.program, &targets[index].bug.version);
    let mut order = Vec::from_iter(0..targets.len());
    order.sort_by_key(|&index| index > 0 && version(index) == version(index - 1));
    order
}

fn list(ids: &TargetIds, catalog: &Catalog) -> Result<()> {
    let warn = |error: target::Error| console::warn(&error.to_string());
    let targets = match ids.ids.as_slice() {
        // One broken folder should not hide the others.
        [] => (catalog.ids().iter())
            .flat_map(|id| catalog.get(id).map_err(warn))
            .collect(),
        _ => ids.targets(catalog)?,
    };
    let rows: Vec<[String; 4]> = targets.into_iter().map(row).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let [id_width, program_width, kind_width] = [0, 1, 2].map(width);
    let lines = rows.iter().map(|[id, program, kind, notes]| {
        let line = format!("{id:id_width$}  {program:program_width$}  {kind:kind_width$}  {notes}");
        format!("{}\n", line.trim_end())
    });
    print(&lines.collect::<String>())
}

fn row(target: &Target) -> [String; 4] {
    let bug = &target.bug;
    let seeds = target.seed_names();
    let notes = [
        bug.reintroduced.then(|| "re-introduced".to_owned()),
        bug.held_out.then(|| "held out".to_owned()),
        (!bug.doubts.is_empty()).then(|| "doubtful label".to_owned()),
        (seeds.len() > 1).then(|| format!("seeds: {}", seeds.join(" "))),
    ];
    [
        target.id.clone(),
        format!("{} {}", bug.program, bug.version),
        bug.kind.clone(),
        notes.into_iter().flatten().collect::<Vec<_>>().join(", "),
    ]
}

/// Quotes a command for a shell.
fn command_line(command: &exec::Command) -> Result<String> {
    let words = once(command.program.as_os_str()).chain(command.args.iter().map(AsRef::as_ref));
    let words: Option<Vec<&str>> = words.map(|word| word.to_str()).collect();
    let problem = "the cache's path is not UTF-8; set RCABENCH_CACHE to one that is";
    Ok(shlex::try_join(words.context(problem)?)?)
}
