//! Measures the share of stored labels that a plain run of the untouched binary confirms.

mod common;

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use nix::libc::SIGXFSZ;
use rayon::prelude::*;

use common::{Corpus, Targets, print_heading, print_row, process};

const TIME_LIMIT: Duration = Duration::from_secs(10);
/// These options make a report end in a signal, which no exit status of the program's can imitate.
const ASAN_OPTIONS: &str = "detect_leaks=0:abort_on_error=1:symbolize=0";
const REPORT: &str = "SUMMARY: AddressSanitizer: ";

/// Stored labels against plain runs
#[derive(Parser)]
struct Args {
    /// The augmentation's time on each target
    #[arg(long, default_value_t = 10)]
    seconds: u64,
    /// The most inputs to check on each target, evenly spread
    #[arg(long, default_value_t = 2000)]
    inputs: usize,
    #[arg(long, default_value = "AFLcem")]
    da: String,
    #[arg(long, default_value = "auto")]
    executor: String,
    #[command(flatten)]
    targets: Targets,
}

#[derive(Debug, PartialEq)]
enum PlainOutcome {
    Pass,
    /// A crash, with the sanitizer's name for it or else its signal.
    Crash(String),
    OverLimit,
}

fn main() -> Result<()> {
    let args = Args::parse();
    common::print_machine()?;
    print_heading(
        &format!(
            "Labels of {} after {} s, against plain runs",
            args.da, args.seconds
        ),
        &[
            "target",
            "checked",
            "agree",
            "false crashes",
            "false passes",
            "over a limit",
            "another kind",
        ],
    );
    let mut unchecked = Vec::new();
    for id in args.targets.or_all()? {
        match check(&args, &id) {
            Ok(cells) => print_row(&id, &cells),
            Err(error) => {
                eprintln!("{id}: {error:#}");
                unchecked.push(id);
            }
        }
    }
    println!("\nA crash of another kind than the seed's agrees as a crash, and is counted apart.");
    ensure!(
        unchecked.is_empty(),
        "not checked: {}",
        unchecked.join(", ")
    );
    Ok(())
}

fn check(args: &Args, id: &str) -> Result<Vec<String>> {
    let program = common::build(id, &[])?;
    let flags = format!("--time {} --executor {}", args.seconds, args.executor);
    let corpus = Corpus::explore(id, &args.da, &flags)?;
    let name = corpus.index["augmentation"]["provenance"]["input_name"].as_str();
    let plain = |input: &Path| run_plainly(&program, name.unwrap_or("input"), input);
    let seed = plain(&corpus.seed())?;
    ensure!(
        matches!(seed, PlainOutcome::Crash(_)),
        "a plain run of the seed gives {seed:?}"
    );

    let inputs = common::spread(corpus.inputs(), args.inputs);
    let outcomes = inputs
        .par_iter()
        .map(|input| Ok((input.crashes, plain(&input.path)?)));
    let (mut false_crashes, mut false_passes, mut over_limit, mut other_kind) = (0, 0, 0, 0);
    for outcome in outcomes.collect::<Result<Vec<_>>>()? {
        match outcome {
            (_, PlainOutcome::OverLimit) => over_limit += 1,
            (true, PlainOutcome::Pass) => false_crashes += 1,
            (false, PlainOutcome::Crash(_)) => false_passes += 1,
            (true, crash) if crash != seed => other_kind += 1,
            _ => {}
        }
    }
    // The seed is a stored label too.
    let checked = inputs.len() + 1;
    let agreeing = checked - false_crashes - false_passes - over_limit;
    let share = format!("{:.2}%", agreeing as f64 * 100.0 / checked as f64);
    let mut cells = vec![checked.to_string(), share];
    cells.extend(
        [false_crashes, false_passes, over_limit, other_kind].map(|count: usize| count.to_string()),
    );
    Ok(cells)
}

/// Runs one input in a fresh folder.
fn run_plainly(program: &[String], name: &str, input: &Path) -> Result<PlainOutcome> {
    let scratch = common::scratch()?;
    let copy = scratch.path().join(name);
    fs::copy(input, &copy)?;
    let mut command = process::limited(&program[0]);
    command
        .args(
            program[1..]
                .iter()
                .map(|word| word.replace("@@", &copy.to_string_lossy())),
        )
        .env("ASAN_OPTIONS", ASAN_OPTIONS)
        .current_dir(scratch.path())
        .stdin(match program.iter().any(|word| word.contains("@@")) {
            true => Stdio::null(),
            false => File::open(&copy)?.into(),
        });
    let finished = process::confined(scratch.path(), || {
        process::watch(&mut command, Some(TIME_LIMIT))
    })?;
    let reported = finished
        .stderr
        .rsplit_once(REPORT)
        .and_then(|(_, rest)| rest.split_whitespace().next());
    Ok(match finished.status.signal() {
        _ if finished.over_limit => PlainOutcome::OverLimit,
        Some(SIGXFSZ) => PlainOutcome::OverLimit,
        Some(signal) => {
            PlainOutcome::Crash(reported.map_or_else(|| signal.to_string(), str::to_owned))
        }
        None => PlainOutcome::Pass,
    })
}
