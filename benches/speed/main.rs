//! Measures executions a second, against `afl-fuzz -C` and on one core against two, and profiles
//! where the time goes.

mod afl;
#[path = "../common/mod.rs"]
mod common;
mod persistent;
mod profile;

use std::process::Command;

use anyhow::Result;
use clap::Parser;

use common::{
    Corpus, SIX_PROGRAMS, Targets, geometric_mean, median, number, print_heading, print_row,
    process,
};

/// `explain` explores for four fifths of its time.
const TIME_PER_EXPLORED_SECOND: f64 = 1.25;

/// Executions a second, beside AFL++
#[derive(Parser)]
struct Args {
    /// The length of each measurement
    #[arg(long, default_value_t = 20)]
    seconds: u64,
    /// How often each tool takes its turn; the median counts
    #[arg(long, default_value_t = 3)]
    rounds: u32,
    /// The tables to make
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "afl,cores,persistent,profile"
    )]
    part: Vec<Part>,
    #[command(flatten)]
    targets: Targets,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    Afl,
    Cores,
    Persistent,
    Profile,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let targets = args.targets.or(&SIX_PROGRAMS);
    common::print_machine()?;
    println!(
        "Medians of {} rounds of {} s, taken in turns.",
        args.rounds, args.seconds
    );
    args.part.iter().try_for_each(|part| match part {
        Part::Afl => against_afl(&args, &targets),
        Part::Cores => against_two_cores(&args, &targets),
        Part::Persistent => persistent::compare(&args),
        Part::Profile => profile::print_shares(args.seconds, &targets),
    })
}

impl Args {
    /// Runs every round, and returns the median of each figure that a round gives.
    fn medians<const N: usize>(
        &self,
        round: impl FnMut(u32) -> Result<[f64; N]>,
    ) -> Result<[f64; N]> {
        let rounds = (0..self.rounds).map(round).collect::<Result<Vec<_>>>()?;
        Ok(std::array::from_fn(|index| {
            median(rounds.iter().map(|figures| figures[index]).collect())
        }))
    }

    fn explain(&self, flags: &str) -> Command {
        let time = self.seconds as f64 * TIME_PER_EXPLORED_SECOND;
        common::rcabench(&format!(
            "explain --da AFLcem --fe VulnLocFE --format json --time {time} {flags}"
        ))
    }
}

/// Returns rcabench's executions a second, and the peak memory of its own process.
fn measure(cores: usize, command: &mut Command) -> Result<(f64, f64)> {
    let finished = process::on_cores(cores, || process::run(command))?;
    // A fall back to the fork server would otherwise go unexplained.
    finished
        .stderr
        .lines()
        .filter(|line| line.contains("fork server"))
        .for_each(|line| eprintln!("{line}"));
    let report = serde_json::from_str(&finished.stdout)?;
    let rate = number(&report, "/stats/executions")? / number(&report, "/stats/explore_seconds")?;
    Ok((rate, finished.peak_mb()))
}

fn against_afl(args: &Args, targets: &[String]) -> Result<()> {
    print_heading(
        "Executions a second on one core",
        &[
            "target",
            "afl-fuzz -C",
            "fork",
            "auto",
            "fork / afl",
            "auto / afl",
            "our peak (MB)",
        ],
    );
    let (mut forks, mut autos) = (Vec::new(), Vec::new());
    for id in targets {
        let (corpus, instrumented) = (
            Corpus::with_seed_only(id)?,
            common::build(id, &afl::BUILD_ENV)?,
        );
        let mut peak = 0.0_f64;
        let [afl, fork, auto] = args.medians(|round| {
            let afl = afl::rate(&instrumented, &corpus.seed(), args.seconds, round)?;
            let mut ours = |executor: &str| -> Result<f64> {
                let flags =
                    format!("--target {id} --jobs 1 --executor {executor} --rng-seed {round}");
                let (rate, memory) = measure(1, &mut args.explain(&flags))?;
                peak = peak.max(memory);
                Ok(rate)
            };
            Ok([afl, ours("fork")?, ours("auto")?])
        })?;
        forks.push(fork / afl);
        autos.push(auto / afl);
        print_row(
            id,
            &[
                whole(afl),
                whole(fork),
                whole(auto),
                times(fork / afl),
                times(auto / afl),
                whole(peak),
            ],
        );
    }
    let [fork, auto] = [forks, autos].map(|ratios| times(geometric_mean(&ratios)));
    let blank = String::new;
    print_row(
        "geometric mean",
        &[blank(), blank(), blank(), fork, auto, blank()],
    );
    Ok(())
}

fn against_two_cores(args: &Args, targets: &[String]) -> Result<()> {
    print_heading(
        "Executions a second on one core and on two",
        &["target", "one", "two", "two / one"],
    );
    let mut ratios = Vec::new();
    for id in targets {
        common::build(id, &[])?;
        let [one, two] = args.medians(|round| {
            let on = |jobs| {
                measure(
                    jobs,
                    &mut args.explain(&format!("--target {id} --jobs {jobs} --rng-seed {round}")),
                )
            };
            Ok([on(1)?.0, on(2)?.0])
        })?;
        ratios.push(two / one);
        print_row(id, &[whole(one), whole(two), times(two / one)]);
    }
    print_row(
        "geometric mean",
        &[String::new(), String::new(), times(geometric_mean(&ratios))],
    );
    Ok(())
}

fn whole(value: f64) -> String {
    format!("{value:.0}")
}

fn times(ratio: f64) -> String {
    format!("{ratio:.2}x")
}
