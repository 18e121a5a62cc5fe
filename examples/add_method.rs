//! The whole `rcabench` command with two more methods, which work wherever ours do:
//!
//! ```sh
//! cargo run --example add_method -- explain --da OneByte --fe Tarantula --execs 5000 \
//!     --target lua_cve-2019-6706
//! ```

use std::collections::BTreeMap;
use std::process::ExitCode;

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rcabench::{Explorer, Line, Location, Method, MethodError, Runs};

fn main() -> ExitCode {
    rcabench::main_with([
        Method::augmentation("OneByte", "changes one byte of the seed", one_byte),
        Method::extraction("Tarantula", "lines run mostly by crashes", tarantula),
    ])
}

fn one_byte(explorer: &mut Explorer<'_>) -> Result<(), MethodError> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(explorer.rng_seed());
    let seed = explorer.seed();
    if seed.is_empty() {
        return Err("the seed has no byte to change".into());
    }
    loop {
        let mut input = seed.to_vec();
        input[rng.random_range(0..seed.len())] = rng.random();
        let Some(attempt) = explorer.run(&input) else {
            return Ok(());
        };
        if attempt.is_novel() {
            attempt.keep();
        }
    }
}

/// Scores each line by the Tarantula formula of Jones and Harrold (ASE 2005).
fn tarantula(runs: &Runs<'_>) -> Result<Vec<Location>, MethodError> {
    // Each pair counts passing runs, then crashing ones.
    let mut all = [0_u32; 2];
    let mut by_line: BTreeMap<Line, [u32; 2]> = BTreeMap::new();
    runs.for_each(|run| {
        let side = usize::from(run.crashes());
        all[side] += 1;
        for line in run.lines() {
            by_line.entry(line.clone()).or_default()[side] += 1;
        }
    })?;
    let locate = |(line, ran): (Line, [u32; 2])| {
        let [passing, crashing] =
            [0, 1].map(|side| f64::from(ran[side]) / f64::from(all[side].max(1)));
        let why = format!("ran in {} crashing and {} passing runs", ran[1], ran[0]);
        Location::new(line, crashing / (crashing + passing), why)
    };
    Ok(by_line.into_iter().map(locate).collect())
}
