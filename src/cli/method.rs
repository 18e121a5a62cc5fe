//! `rcabench method`, which lists the augmentations and extractions and checks a user's own.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::{added, flags, print};
use crate::bench::method_check;
use crate::bench::target::{Catalog, Target};
use crate::console;
use crate::engine::exec;
use crate::methods::{MethodCatalog, MethodSummary, augment, extract};
use crate::report::count;

/// The limit on the sample program. It has twenty lines, so a method that takes longer has hung.
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Subcommand)]
pub enum MethodCommand {
    /// Print one method a line: its name, its kind and what it does
    List {
        /// Only this method
        id: Option<String>,
        #[arg(from_global)]
        methods_dir: Vec<PathBuf>,
    },
    /// Try each release of an external method on a small program, and say what is wrong
    Check(Box<MethodCheckArgs>),
}

#[derive(clap::Args)]
pub struct MethodCheckArgs {
    /// The method [default: all under --methods-dir]
    id: Option<String>,
    /// Try it on this benchmark target instead
    #[arg(long, value_name = "ID")]
    target_id: Option<String>,
    #[command(flatten)]
    external: flags::ExternalFlags,
    #[command(flatten)]
    execution: flags::ExecutionFlags,
}

pub fn run(command: MethodCommand, targets_dirs: &[PathBuf]) -> Result<()> {
    match command {
        MethodCommand::List { id, methods_dir } => {
            let methods = MethodCatalog::open(&methods_dir, added::choices())?;
            print(&format_list(&methods.select(id.as_deref())?))
        }
        MethodCommand::Check(args) => check_all(&args, targets_dirs),
    }
}

fn format_list(methods: &[MethodSummary]) -> String {
    let lengths = methods.iter().map(|method| method.name.len());
    let width = lengths.max().unwrap_or(0);
    let line = |method: &MethodSummary| {
        let (name, kind, summary) = (method.name.as_str(), method.kind, &method.summary);
        let default = [augment::DEFAULT.name, extract::DEFAULT.name].contains(&name);
        let default = if default { " (default)" } else { "" };
        format!("{name:width$}  {kind:12}  {summary}{default}\n")
    };
    methods.iter().map(line).collect()
}

fn check_all(args: &MethodCheckArgs, targets_dirs: &[PathBuf]) -> Result<()> {
    let limit = args.target_id.is_none().then_some(SAMPLE_TIMEOUT);
    let methods = args.external.methods()?.with_default_timeout(limit);
    let names = methods.releases(args.id.as_deref())?;
    if names.is_empty() {
        return print(&match &args.id {
            Some(id) => format!("{id}: ok; it is built in\n"),
            None => "nothing to check: name a method, or a folder with --methods-dir\n".to_owned(),
        });
    }
    let (catalog, sample) = (Catalog::open(targets_dirs)?, Target::sample());
    let target = args.target_id.as_deref().map(|id| catalog.get(id));
    let target = target.transpose()?.unwrap_or(&sample);
    let (options, mut failed) = (args.execution.options(None), 0);
    for name in &names {
        let mut notes = Vec::new();
        let verdict = method_check::check(&methods, name, target, &options, &mut notes);
        ensure!(!console::is_interrupted(), exec::Error::Interrupted);
        failed += usize::from(verdict.is_err());
        let verdict = match verdict {
            Ok(delivered) => format!("ok; {delivered}"),
            Err(crate::bench::Error::Session(crate::session::Error::Method(failure))) => {
                format!("FAILED: {}", failure.cause)
            }
            Err(error) => format!("FAILED: {error}"),
        };
        let notes = String::from_iter(notes.iter().map(|note| format!("  note: {note}\n")));
        print(&format!("{name}: {verdict}\n{notes}"))?;
    }
    let all = count(names.len(), "release");
    ensure!(failed == 0, "{failed} of {all} failed the check");
    Ok(())
}
