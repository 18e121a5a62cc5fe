//! `rcabench target`: listing, building, proving and making benchmark targets.

use std::iter::once;
use std::path::{Path, PathBuf};
use std::slice;

use anyhow::{Context, Result, bail};

use super::flags::Execution;
use super::print;
use crate::base::{disk, interrupt, progress};
use crate::bench::target::{self, Catalog, Draft, Target, Verdict};
use crate::engine::exec;

#[derive(clap::Args)]
pub struct TargetArgs {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print one target a line, its id first
    List(Choice),
    /// Fetch and build targets, and print the command that runs each
    Build {
        #[command(flatten)]
        choice: Choice,
        /// Take a source archive from this file and do not download it
        #[arg(long, value_name = "FILE")]
        archive: Vec<PathBuf>,
        /// Build each with its repair, as `check` does
        #[arg(long)]
        repaired: bool,
    },
    /// Prove that targets build, crash, and have real root-cause lines and working repairs
    Check {
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        execution: Execution,
    },
    /// Make a target from your program, crash and fix, in --targets-dir or else ./targets
    New(New),
}

#[derive(clap::Args)]
struct New {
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
    execution: Execution,
}

#[derive(clap::Args)]
struct Choice {
    /// The targets; all of them if none is named
    #[arg(value_name = "ID")]
    ids: Vec<String>,
}

pub fn run(args: TargetArgs, targets_dirs: &[PathBuf]) -> Result<()> {
    match args.action {
        Action::List(choice) => list(&choice, &Catalog::open(targets_dirs)?),
        Action::Build {
            choice,
            archive,
            repaired,
        } => {
            let catalog = Catalog::open(targets_dirs)?;
            let targets = choice.targets(&catalog)?;
            for path in &archive {
                target::import_archive(path, &targets)?;
            }
            for_each(&targets, |target| {
                let built = match repaired {
                    true => target
                        .build_repaired()?
                        .context("it has no repair; add one to its target.toml")?,
                    false => target.build()?,
                };
                print(&format!("{}\n", command_line(&built.command)?))
            })
        }
        Action::Check { choice, execution } => {
            let catalog = Catalog::open(targets_dirs)?;
            let options = execution.options(None);
            for_each(&choice.targets(&catalog)?, |target| check(target, &options))
        }
        Action::New(args) => {
            let parent = targets_dirs
                .last()
                .map_or(Path::new("targets"), PathBuf::as_path);
            new(args, parent)
        }
    }
}

fn check(target: &Target, options: &exec::Options) -> Result<()> {
    let findings = target.check(options)?;
    let mut text = format!("{}\n", target.id);
    for finding in &findings {
        let verdict = match finding.verdict {
            Verdict::Ok => "ok",
            Verdict::Warning => "warning",
            Verdict::Failed => "FAILED",
        };
        text += &format!(
            "  {verdict:8}{}\n",
            finding.text.replace('\n', "\n          ")
        );
    }
    print(&text)?;
    if findings.iter().any(|it| it.verdict == Verdict::Failed) {
        bail!("{} failed its check", target.id);
    }
    Ok(())
}

fn new(mut args: New, parent: &Path) -> Result<()> {
    disk::keep_as_private_as(&args.input, parent);
    let options = args.execution.options(None);
    let draft = Draft {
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
        // Unwrapped, an input that does not crash gets its own exit status.
        Err(target::Error::Exec(error)) => return Err(error.into()),
        created => created?,
    };
    progress::note(&format!(
        "made {}; review the root-cause lines in its target.toml",
        home.display()
    ));
    check(
        Catalog::open(slice::from_ref(&home))?.get(&draft.id)?,
        &options,
    )
}

impl Choice {
    fn targets<'a>(&self, catalog: &'a Catalog) -> Result<Vec<&'a Target>, target::Error> {
        match self.ids.as_slice() {
            [] => catalog.ids().iter().map(|id| catalog.get(id)).collect(),
            ids => ids.iter().map(|id| catalog.get(id)).collect(),
        }
    }
}

/// Does `work` for every target, even if some fail.
fn for_each(targets: &[&Target], work: impl Fn(&Target) -> Result<()>) -> Result<()> {
    if let [target] = targets {
        return work(target);
    }
    let mut failed = Vec::new();
    for target in targets {
        match work(target) {
            Err(error) if interrupt::requested() => return Err(error),
            Err(error) => {
                progress::note(&format!("error: {error}"));
                failed.push(target.id.as_str());
            }
            Ok(()) => {}
        }
    }
    if !failed.is_empty() {
        bail!(
            "{} of {} targets failed: {}",
            failed.len(),
            targets.len(),
            failed.join(", ")
        );
    }
    Ok(())
}

fn list(choice: &Choice, catalog: &Catalog) -> Result<()> {
    let targets = match choice.ids.as_slice() {
        // One broken folder should not hide the others.
        [] => (catalog.ids().iter())
            .filter_map(|id| {
                catalog
                    .get(id)
                    .map_err(|it| progress::warn(&it.to_string()))
                    .ok()
            })
            .collect(),
        _ => choice.targets(catalog)?,
    };
    let rows: Vec<[String; 4]> = targets.into_iter().map(row).collect();
    let [a, b, c] = [0, 1, 2].map(|at| rows.iter().map(|row| row[at].len()).max().unwrap_or(0));
    let lines = rows.iter().map(|[id, program, kind, notes]| {
        format!("{id:a$}  {program:b$}  {kind:c$}  {notes}")
            .trim_end()
            .to_owned()
            + "\n"
    });
    print(&lines.collect::<String>())
}

fn row(target: &Target) -> [String; 4] {
    let bug = &target.bug;
    let seeds = target.seed_names();
    let notes = [
        bug.reintroduced.then(|| "re-introduced".to_owned()),
        bug.held_out.then(|| "held out".to_owned()),
        (seeds.len() > 1).then(|| format!("seeds: {}", seeds.join(" "))),
    ];
    [
        target.id.clone(),
        format!("{} {}", bug.program, bug.version),
        bug.kind.clone(),
        notes.into_iter().flatten().collect::<Vec<_>>().join(", "),
    ]
}

/// The command as a shell reads it.
fn command_line(command: &exec::Command) -> Result<String> {
    let words = once(command.program.as_os_str()).chain(command.args.iter().map(AsRef::as_ref));
    let words: Option<Vec<&str>> = words.map(|word| word.to_str()).collect();
    let words =
        words.context("the cache's path is not UTF-8; set RCABENCH_CACHE to one that is")?;
    Ok(shlex::try_join(words)?)
}
