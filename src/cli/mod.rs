//! The command line. It parses the flags, calls the other layers (see `lib.rs`), prints their
//! result and picks the exit status. Each command has a file.

mod added;
mod ask;
mod check_fix;
mod completions;
mod doctor;
mod examples;
mod experiment;
mod explain;
mod flags;
mod man;
mod method;
mod report;
mod review;
mod run;
mod scenario;
mod target;
mod train;
mod triage;

use std::ffi::OsString;
use std::io::{ErrorKind, Write, stdout};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::api::Method;
use crate::base::{disk, terminal};
use crate::engine::exec;
use crate::methods::CatalogError;
use crate::{bench, console, questions, session, workflow};

// The exit statuses, beside that of an interrupted command.
const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;
const NO_CRASH: u8 = 3;

const AFTER_HELP: &str = "\
Exit status: 0 done; 1 failed; 2 wrong usage; 3 the input does not fail; 130 interrupted.
The whole manual: rcabench man | man -l -";

/// Finds why a C or C++ program crashes, and benchmarks the methods that do
#[derive(Parser)]
#[command(name = "rcabench", bin_name = "rcabench", version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: CliCommand,
    /// A folder of further targets, which win over bundled ones of the same name
    #[arg(long, global = true, value_name = "DIR", display_order = 100)]
    targets_dir: Vec<PathBuf>,
    /// A folder of external methods, which win over bundled ones of the same name
    #[arg(long, global = true, value_name = "DIR", display_order = 100)]
    methods_dir: Vec<PathBuf>,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Rank the source lines that most likely cause a crash or another failure
    Explain(explain::ExplainArgs),
    /// Question a run that `explain` has kept: its values, their origins, and where it goes wrong
    Ask(ask::AskArgs),
    /// Group a fuzzer's crashes by root cause, and explain each group
    Triage(triage::TriageArgs),
    /// Tell whether a repair has fixed a crash, from old inputs and new ones
    CheckFix(check_fix::CheckFixArgs),
    /// Serve explain, ask, triage and check-fix to a coding agent, on standard input and output
    Mcp,
    /// Run an augmentation, an extraction or both on one benchmark target
    Run(run::RunArgs),
    /// Run or resume the trials that a YAML file describes
    Experiment(experiment::ExperimentArgs),
    /// Compare methods over folders of results
    Report(report::ReportArgs),
    /// Serve a page at which people judge the findings in a folder of results
    Review(review::ReviewArgs),
    /// Generate, mark and collate suites of candidate code
    #[command(subcommand)]
    Scenario(scenario::ScenarioCommand),
    /// List, build, check, make or mine benchmark targets
    #[command(subcommand)]
    Target(target::TargetCommand),
    /// List the methods, or check an external one
    #[command(subcommand)]
    Method(method::MethodCommand),
    /// Measure the default method on many bugs, and fit its weights
    #[command(subcommand)]
    Train(train::TrainCommand),
    /// Try what this machine allows, and say what is missing
    Doctor(doctor::DoctorArgs),
    /// Print a script that completes commands, flags and bundled names in a shell
    Completions(completions::CompletionsArgs),
    /// Print the manual page
    Man,
}

/// A mistake on the command line that only shows once it has been parsed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct WrongUsage(String);

/// Runs the `rcabench` command with this process's arguments.
///
/// It is meant to be all of a program's `main`: it prints, takes over `SIGINT`, `SIGTERM` and
/// `SIGHUP` for good, and ends the process itself after `--help` or a second Ctrl-C.
pub fn main() -> ExitCode {
    main_with([])
}

/// Does as [`main`], with further methods, which work wherever the built-in ones do:
/// in `explain`, `triage`, `run` and `experiment`, on a cluster, and under the name `all`.
///
/// It fails if a method's name is taken, or has anything but letters, digits, `-` and `_`.
pub fn main_with(methods: impl IntoIterator<Item = Method>) -> ExitCode {
    let mut arguments = std::env::args_os().skip(1).peekable();
    // A target's build starts us in the place of its compiler, whose arguments are not ours.
    if arguments.next_if_eq(bench::target::COMPILER_FLAG).is_some() {
        return bench::target::run_compiler(arguments.collect());
    }
    exec::shed_preloaded_allocator();
    let matches = command().try_get_matches_from(with_dashes(std::env::args_os()));
    let cli = match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => cli,
        // clap's message quotes an argument, so `note` must escape its control characters.
        Err(mistake) if mistake.use_stderr() => {
            console::note(mistake.render().to_string().trim_end());
            return WRONG_USAGE.into();
        }
        Err(help) => help.exit(),
    };
    let Err(error) = dispatch(cli, methods) else {
        return ExitCode::SUCCESS;
    };
    terminal::clear_preview();
    let status = exit_status(&error);
    console::note(&match status {
        console::INTERRUPTED => "interrupted".to_owned(),
        _ => format!(
            "error: {}",
            disk::with_advice(workflow::describe_error(&error), &*error)
        ),
    });
    status.into()
}

/// Returns the definition of every command and flag, with examples in their help.
fn command() -> clap::Command {
    examples::attach(Cli::command(), "")
}

/// Sets up what holds for the whole process, and runs the command.
fn dispatch(cli: Cli, methods: impl IntoIterator<Item = Method>) -> Result<()> {
    added::set(methods)?;
    console::handle_signals().context("cannot handle Ctrl-C")?;
    if let CliCommand::Explain(_)
    | CliCommand::Run(_)
    | CliCommand::Experiment(_)
    | CliCommand::Train(_) = cli.command
    {
        keep_as_private_as_seeds(&cli.targets_dir);
    }
    match cli.command {
        CliCommand::Explain(args) => explain::run(args, &cli.targets_dir),
        CliCommand::Ask(args) => ask::run(args),
        CliCommand::Mcp => crate::mcp::serve(console::monitor()),
        CliCommand::Triage(args) => triage::run(args),
        CliCommand::CheckFix(args) => check_fix::run(args),
        CliCommand::Run(args) => run::run(args, &cli.targets_dir),
        CliCommand::Experiment(args) => experiment::run(args, &cli.targets_dir),
        CliCommand::Report(args) => report::run(args, &cli.targets_dir),
        CliCommand::Review(args) => review::run(args, &cli.targets_dir),
        CliCommand::Scenario(command) => scenario::run(command),
        CliCommand::Target(command) => target::run(command, &cli.targets_dir),
        CliCommand::Method(command) => method::run(command, &cli.targets_dir),
        CliCommand::Train(command) => train::run(command, &cli.targets_dir),
        CliCommand::Doctor(args) => doctor::run(args),
        CliCommand::Completions(args) => completions::run(args),
        CliCommand::Man => man::run(),
    }
}

/// Makes all results as private as the seeds of the user's own targets, which may have been made
/// from inputs that are not for others to read.
fn keep_as_private_as_seeds(targets_dirs: &[PathBuf]) {
    let targets = targets_dirs.iter().flat_map(std::fs::read_dir).flatten();
    for target in targets.flatten().map(|entry| entry.path()) {
        disk::keep_all_as_private_as(&target.join("seeds"), &target);
    }
}

/// Picks the exit status for an error, however many layers have wrapped it.
fn exit_status(error: &anyhow::Error) -> u8 {
    let session_error = match error.downcast_ref() {
        Some(bench::Error::Session(error)) => Some(error),
        _ => error.downcast_ref(),
    };
    let engine_error = match (session_error, error.downcast_ref()) {
        _ if let Some(questions::Error::Exec(exec)) = error.downcast_ref() => Some(exec),
        (Some(session::Error::Exec(exec)), _) | (_, Some(bench::Error::Exec(exec))) => Some(exec),
        _ => error.downcast_ref(),
    };
    let is_wrong_name = (error.downcast_ref()).is_some_and(CatalogError::is_wrong_name);
    match engine_error {
        // Ctrl-C also kills a target's build, whose failure must then count as an interruption.
        _ if console::is_interrupted() => console::INTERRUPTED,
        Some(exec::Error::Interrupted) => console::INTERRUPTED,
        Some(exec::Error::NoCrash(_)) => NO_CRASH,
        _ if is_wrong_name || error.is::<WrongUsage>() => WRONG_USAGE,
        _ => FAILED,
    }
}

/// Respells `--da_output` as `--da-output`, leaving values and the program's command alone.
fn with_dashes(arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut is_ours = true;
    let respell = |argument: OsString| {
        is_ours &= argument != "--";
        match argument.to_str() {
            Some(text) if is_ours && text.starts_with("--") => {
                let (flag, value) = text.split_at(text.find('=').unwrap_or(text.len()));
                (flag.replace('_', "-") + value).into()
            }
            _ => argument,
        }
    };
    arguments.into_iter().map(respell).collect()
}

/// Writes a result to standard output. A broken pipe, as with `head`, is no error.
fn print(text: &str) -> Result<()> {
    terminal::clear_preview();
    let (mut out, text) = (stdout().lock(), terminal::escape_controls(text));
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_are_consistent() {
        command().debug_assert();
    }

    #[test]
    fn only_our_own_flag_names_are_respelt() {
        let given = ["--da_output=a_b", "--exp_name", "c_d", "--", "--e_f"];
        let wanted = ["--da-output=a_b", "--exp-name", "c_d", "--", "--e_f"];
        assert_eq!(with_dashes(given.map(OsString::from)), wanted);
    }
}
