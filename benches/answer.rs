//! Measures how long `explain` takes at its defaults, from start to exit, and where the time goes.

mod common;

use std::time::Instant;

use anyhow::Result;
use clap::Parser;
use serde_json::Value;

use common::{median, number, print_heading, print_row, process};

/// Time to the answer, by stage
#[derive(Parser)]
struct Args {
    /// Measure only every Nth target
    #[arg(long, default_value_t = 1)]
    every: usize,
    #[command(flatten)]
    targets: common::Targets,
}

const FIGURES: [&str; 7] = [
    "Reading the program and confirming the failure (s)",
    "Tracing and diagnosing (s)",
    "Exploring (s)",
    "Ranking and forcing (s)",
    "From start to exit (s)",
    "From start to exit, in plain runs",
    "Peak memory of our process (MB)",
];

struct Measurement {
    figures: [f64; FIGURES.len()],
    rank: Option<u64>,
    /// Whether a run from a snapshot was found to end otherwise than a fresh one.
    has_wrong_snapshots: bool,
    uses_fork_server: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let ids = args.targets.or_all()?;
    common::print_machine()?;
    print_heading("Each target", &["target", "seconds", "rank"]);
    let mut all = Vec::new();
    for id in ids.iter().step_by(args.every.max(1)) {
        let measured = measure(id)?;
        let rank = measured
            .rank
            .map_or("miss".to_owned(), |rank| rank.to_string());
        print_row(id, &[format!("{:.1}", measured.figures[4]), rank]);
        all.push(measured);
    }
    print_heading(
        &format!("{} targets", all.len()),
        &["", "median", "nine in ten", "most"],
    );
    for (index, name) in FIGURES.iter().enumerate() {
        let mut values = Vec::from_iter(all.iter().map(|measured| measured.figures[index]));
        values.sort_by(f64::total_cmp);
        let at = |share: f64| values[(share * values.len() as f64).ceil() as usize - 1];
        let summary = [median(values.clone()), at(0.9), at(1.0)];
        print_row(name, &summary.map(|value| format!("{value:.1}")));
    }
    let count = |holds: &dyn Fn(&Measurement) -> bool| all.iter().filter(|one| holds(one)).count();
    let within = [1, 5, 10].map(|top| count(&|one| one.rank.is_some_and(|rank| rank <= top)));
    println!("\nFirst, in the top 5 and in the top 10: {within:?}.");
    println!(
        "The fork server ran {}. Snapshots gave a wrong result on {}.",
        count(&|one| one.uses_fork_server),
        count(&|one| one.has_wrong_snapshots)
    );
    Ok(())
}

fn measure(id: &str) -> Result<Measurement> {
    let run = |words: String| process::run(&mut common::rcabench(&words));
    run(format!("target build {id}"))?;
    let start = Instant::now();
    let finished = run(format!("explain --target {id} --rng-seed 1 --format json"))?;
    let whole = start.elapsed().as_secs_f64();
    let report: Value = serde_json::from_str(&finished.stdout)?;
    let seconds = |stage: &str| number(&report, &format!("/stats/{stage}_seconds"));
    let (trace, explore, rank) = (seconds("trace")?, seconds("explore")?, seconds("extract")?);
    let confirm = number(&report, "/stats/seconds")? - explore - rank;
    let warnings = report["warnings"].to_string();
    Ok(Measurement {
        figures: [
            confirm,
            trace,
            explore - trace,
            rank,
            whole,
            whole / seconds("plain_run")?,
            finished.peak_mb(),
        ],
        rank: report["truth"]["loc_uniq"].as_u64(),
        has_wrong_snapshots: ["under snapshots", "changed a result"]
            .iter()
            .any(|words| warnings.contains(words)),
        uses_fork_server: warnings.contains("fork server"),
    })
}
