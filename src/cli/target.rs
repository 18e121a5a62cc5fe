//! `rcabench target`: listing, building, proving and making benchmark targets.

use std::iter::once;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::print;
use crate::bench::target::{self, Catalog, Target};
use crate::{exec, progress};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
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
    },
}

#[derive(Debug, clap::Args)]
struct Choice {
    /// The targets; all of them if none is named
    #[arg(value_name = "ID")]
    ids: Vec<String>,
}

pub fn run(args: Args, targets_dirs: &[PathBuf]) -> Result<()> {
    match args.action {
        Action::List(choice) => list(&choice, &Catalog::open(targets_dirs)?),
        Action::Build { choice, archive } => {
            let catalog = Catalog::open(targets_dirs)?;
            let targets = choice.targets(&catalog)?;
            for path in &archive {
                target::import_archive(path, &targets)?;
            }
            for_each(&targets, |target| {
                print(&format!("{}\n", command_line(&target.build()?.command)?))
            })
        }
    }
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
            Err(error) if crate::interrupt::requested() => return Err(error),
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
