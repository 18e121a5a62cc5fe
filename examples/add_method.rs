//! The whole `rcabench` command with three more methods, which work wherever ours do:
//!
//! ```sh
//! cargo run --example add_method -- explain --da OneByte --fe Tarantula --execs 5000 \
//!     --target lua_cve-2019-6706
//! ```

use std::collections::BTreeMap;
use std::process::ExitCode;

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use rcabench::{CodeBlock, Explorer, Location, Method, MethodError, Runs};

fn main() -> ExitCode {
    rcabench::main_with([
        Method::augmentation("OneByte", "changes one byte of the seed", one_byte),
        Method::extraction("Tarantula", "lines run mostly by crashes", |runs| {
            rank_by(tarantula, runs)
        }),
        Method::extraction("OwnOchiai", "ranks just as the built-in Ochiai", |runs| {
            rank_by(ochiai, runs)
        }),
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

/// Numbers of runs.
#[derive(Clone, Copy, Default)]
struct Counts {
    crashing: f64,
    passing: f64,
}

impl Counts {
    fn add(&mut self, crashes: bool) {
        match crashes {
            true => self.crashing += 1.0,
            false => self.passing += 1.0,
        }
    }
}

/// The Tarantula formula of Jones and Harrold (ASE 2005).
fn tarantula(ran: Counts, all: Counts) -> f64 {
    let crashing = ran.crashing / all.crashing.max(1.0);
    let passing = ran.passing / all.passing.max(1.0);
    crashing / (crashing + passing).max(f64::MIN_POSITIVE)
}

fn ochiai(ran: Counts, all: Counts) -> f64 {
    let divisor = all.crashing * (ran.crashing + ran.passing);
    (ran.crashing.powi(2) / divisor.max(1.0)).sqrt()
}

/// Scores each block by the runs that entered it. A line keeps the score of its best block, and
/// among equal scores the line that ran last in the crash comes first.
fn rank_by(
    formula: fn(Counts, Counts) -> f64,
    runs: &Runs<'_>,
) -> Result<Vec<Location>, MethodError> {
    let mut all = Counts::default();
    let mut by_block: BTreeMap<CodeBlock, Counts> = BTreeMap::new();
    runs.for_each(|run| {
        all.add(run.crashes());
        for block in run.blocks() {
            by_block.entry(block).or_default().add(run.crashes());
        }
    })?;
    let locations = runs.seed_order()?.into_iter().map(|executed| {
        let ran = by_block.get(&executed.block()).copied().unwrap_or_default();
        let why = format!(
            "ran in {} crashing and {} passing runs",
            ran.crashing, ran.passing
        );
        Location::new(executed.line().clone(), formula(ran, all), why)
    });
    Ok(locations.collect())
}
