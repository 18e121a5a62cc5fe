//! Checks the verdicts of `check-fix` on each bundled target's true repair, and on rebuilds without
//! it.

mod common;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use serde_json::Value;

use common::{Targets, print_heading, print_row, process};

/// The verdicts that say that the analysed crash is gone.
const GONE: [&str; 2] = ["fixed", "other_failure"];

/// `check-fix` on true repairs and on rebuilds without them
#[derive(Parser)]
struct Args {
    /// The time of each analysis
    #[arg(long, default_value_t = 60)]
    explain_seconds: u64,
    /// The time of each check of a repair
    #[arg(long, default_value_t = 20)]
    check_seconds: u64,
    /// The time of each check of an unrepaired build
    #[arg(long, default_value_t = 20)]
    unrepaired_seconds: u64,
    #[command(flatten)]
    targets: Targets,
}

fn main() -> Result<()> {
    let args = Args::parse();
    common::print_machine()?;
    let columns = [
        "target",
        "repaired",
        "unrepaired",
        "unrepaired, without the sanitizer",
    ];
    print_heading("Verdicts of check-fix", &columns);
    let mut wrong = Vec::new();
    for id in args.targets.or_all()? {
        match verdicts(&args, &id) {
            Ok(verdicts) => {
                print_row(&id, &verdicts);
                let gone = verdicts.map(|verdict| GONE.contains(&&*verdict));
                wrong.extend((gone != [true, false, false]).then_some(id));
            }
            Err(error) => {
                eprintln!("{id}: {error:#}");
                wrong.push(id);
            }
        }
    }
    ensure!(
        wrong.is_empty(),
        "wrong or not checked: {}",
        wrong.join(", ")
    );
    Ok(())
}

fn verdicts(args: &Args, id: &str) -> Result<[String; 3]> {
    let folder = common::scratch()?;
    let run = folder.path().join("run");
    let mut explain = common::rcabench(&format!(
        "explain --target {id} --time {}",
        args.explain_seconds
    ));
    process::run(explain.arg("--out").arg(&run))?;

    let repaired = common::build(&format!("--repaired {id}"), &[])?;
    let unsanitized = common::build(id, &[("CFLAGS", "-g -O0")])?;
    // An appended byte keeps `check-fix` from recognising the unrepaired program by its hash.
    let (mut unrepaired, copy) = (common::build(id, &[])?, folder.path().join("program"));
    fs::copy(&unrepaired[0], &copy)?;
    fs::write(&copy, [fs::read(&copy)?, vec![0]].concat())?;
    unrepaired[0] = copy.display().to_string();

    let check = |command: &[String]| verdict(&run, command, args.unrepaired_seconds);
    Ok([
        verdict(&run, &repaired, args.check_seconds)?,
        check(&unrepaired)?,
        check(&unsanitized)?,
    ])
}

fn verdict(run: &Path, command: &[String], seconds: u64) -> Result<String> {
    let mut check = common::rcabench(&format!("check-fix --format json --time {seconds}"));
    check.arg(run).arg("--out").arg(run.with_file_name("new"));
    let finished = process::watch(check.arg("--").args(command), None)?;
    let report: Value = serde_json::from_str(&finished.stdout).context(finished.stderr)?;
    for reason in report["missing_evidence"].as_array().into_iter().flatten() {
        eprintln!("  {reason}");
    }
    Ok(report["verdict"].as_str().context("no verdict")?.to_owned())
}
