//! `rcabench target mine`, which makes targets from a project's git history.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::value_parser;

use crate::base::disk;
use crate::bench::target::mine::{CommitChoice, MiningJob};
use crate::cli::flags::{ExecutionFlags, seconds};
use crate::cli::print;
use crate::failure::Rule;

#[derive(clap::Args)]
#[command(mut_arg("timeout", |timeout| {
    timeout.help("The time after which a run counts as a hang, in milliseconds [default: 5000]")
}))]
pub struct MineArgs {
    /// The project's git repository, which is only read
    #[arg(value_name = "REPO")]
    repository: PathBuf,
    /// Where regression inputs lie, as a pattern of .gitignore such as 'tests/*.pcap'; may be repeated
    #[arg(long, value_name = "GLOB", required = true)]
    inputs: Vec<String>,
    /// The shell command that builds the program in the source, with $CC and $CFLAGS [default: CMake, autoconf or make]
    #[arg(long, value_name = "COMMAND")]
    build: Option<String>,
    /// Look only at these commits, such as v1.0..v2.0 [default: all that lead to HEAD]
    #[arg(long, value_name = "A..B")]
    range: Option<String>,
    /// Try only the fixes that this file names, one a line, whatever their size
    #[arg(long, value_name = "FILE")]
    commits: Option<PathBuf>,
    /// Stop when this many crashes are confirmed, those of earlier runs included
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Skip a commit that changes more lines of source code [default: 30, or no limit with --commits]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_lines: Option<u32>,
    /// The project's name, with which the ids start [default: the repository's]
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// A shell command that turns an encoded test, on standard input, into the program's input
    #[arg(long, value_name = "COMMAND")]
    extract: Option<String>,
    /// Leave these files out of the source, such as test data that the build does not need; may be repeated
    #[arg(long, value_name = "GLOB")]
    leave_out: Vec<String>,
    /// Keep these files in the source, although they look secret or are compiled; may be repeated
    #[arg(long, value_name = "GLOB")]
    include: Vec<String>,
    /// The time after which a build counts as hanging
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "600")]
    build_timeout: Duration,
    /// A run also fails by this rule, as for `explain`; `differs` compares with the fixed program. Repeatable
    #[arg(long, value_name = "RULE")]
    fail_if: Vec<Rule>,
    /// Try again the commits that an earlier run with the same flags rejected
    #[arg(long)]
    retry: bool,
    /// The program, relative to the source, and its arguments; @@ stands for the input file
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    command: Vec<String>,
    #[command(flatten)]
    execution: ExecutionFlags,
}

pub fn run(mut args: MineArgs, targets_dir: Option<&PathBuf>) -> Result<()> {
    let output = targets_dir.map_or(Path::new("targets"), PathBuf::as_path);
    disk::keep_all_as_private_as(&args.repository, output);
    let job = MiningJob {
        repository: args.repository,
        output: output.to_owned(),
        is_default_output: targets_dir.is_none(),
        name: args.name,
        choice: CommitChoice {
            inputs: args.inputs,
            range: args.range,
            commits: args.commits,
            max_lines: args.max_lines.map(|lines| lines as usize),
        },
        limit: args.limit.map_or(usize::MAX, |limit| limit as usize),
        retry: args.retry,
        rules: args.fail_if,
        extract: args.extract,
        leave_out: args.leave_out,
        include: args.include,
        build: args.build,
        build_timeout: args.build_timeout,
        program: args.command.remove(0).into(),
        args: args.command,
        options: args.execution.options(None),
    };
    print(&job.run()?)
}
