//! Measures how well `triage` groups the crashes of real bugs, and how fast it is.

mod accuracy;
#[path = "../common/mod.rs"]
mod common;
mod inputs;
mod program;
mod speed;
mod truth;

use anyhow::Result;
use clap::Parser;

/// How well `triage` groups the crashes of real bugs, and how fast it is
#[derive(Parser)]
struct Args {
    /// Files of benches/triage/programs, without the suffix
    #[arg(value_name = "PROGRAM", default_values = accuracy::PROGRAMS)]
    programs: Vec<String>,
    /// Chooses the mutants
    #[arg(long, default_value_t = 1)]
    rng_seed: u64,
    /// Measure only the time for this many inputs of a small program
    #[arg(long, value_name = "INPUTS")]
    speed: Option<usize>,
    /// The flag that `cargo bench` passes, which is ignored.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    common::print_machine()?;
    match args.speed {
        Some(inputs) => speed::run(inputs),
        None => accuracy::run(&args.programs, args.rng_seed),
    }
}
