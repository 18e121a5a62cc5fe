//! Measures where `explain` ranks the known causes: by default, with other methods, and with each
//! of Causal's signals left out.

#[path = "../common/mod.rs"]
mod common;
mod tables;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use common::{Targets, number, process};

const OURS: &str = "Contrast";
const EXTRACTIONS: [&str; 7] = [
    "Causal",
    "AuroraFE",
    "VulnLocFE",
    "Ochiai",
    "Recency",
    "Stack",
    "CrashLine",
];
const FACTORS: [&str; 6] = [
    "nearness",
    "contrast",
    "specificity",
    "part",
    "forcing",
    "variety",
];

/// Ranks of the known causes
#[derive(Parser)]
struct Args {
    /// The --time of each run of `explain`
    #[arg(long, default_value_t = 60)]
    seconds: u64,
    /// How often to run the default methods. The others are run on the first round's inputs
    #[arg(long, default_value_t = 3)]
    rounds: u64,
    /// Augmentations to compare with, each run once
    #[arg(long, value_delimiter = ',', default_value = "AFLcem,ConcFuzz", num_args = 0..)]
    rivals: Vec<String>,
    /// Run no extraction but Causal
    #[arg(long)]
    causal_only: bool,
    /// Where results are kept. What is there already is not run again
    #[arg(long, default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/ranks"))]
    results: PathBuf,
    /// Measure the targets of this folder, in the place of the bundled ones
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/targets"))]
    targets_dir: PathBuf,
    #[command(flatten)]
    targets: Targets,
}

struct Target {
    id: String,
    held_out: bool,
    /// The accepted lines, each as `file:line`.
    accepted: Vec<String>,
}

/// One run of `explain`. A rank is `None` if no accepted line is ranked, or the run failed.
#[derive(Default, Serialize, Deserialize)]
struct Trial {
    rank: Option<u64>,
    /// The rank without each of `FACTORS`.
    without: Vec<Option<u64>>,
    seconds: f64,
    peak_mb: f64,
}

/// A pair of methods, with each target's trials.
struct Pipeline {
    name: String,
    trials: Vec<Vec<Trial>>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let targets = read_targets(&args)?;
    fs::create_dir_all(&args.results)?;
    let mut pipelines = Vec::new();
    for augmentation in std::iter::once(OURS).chain(args.rivals.iter().map(String::as_str)) {
        // The baselines look at the seed alone.
        let count = match augmentation {
            _ if args.causal_only => 1,
            OURS => EXTRACTIONS.len(),
            _ => 4,
        };
        for (index, extraction) in EXTRACTIONS[..count].iter().enumerate() {
            let rounds = if (augmentation, index) == (OURS, 0) {
                args.rounds
            } else {
                1
            };
            let mut trials: Vec<Vec<Trial>> = targets.iter().map(|_| Vec::new()).collect();
            for round in 0..rounds {
                for (target, trials) in targets.iter().zip(&mut trials) {
                    trials.push(trial(&args, target, [augmentation, extraction], round)?);
                }
            }
            let name = match index {
                ..4 => format!("{augmentation} + {extraction}"),
                _ => extraction.to_string(),
            };
            pipelines.push(Pipeline { name, trials });
        }
    }
    common::print_machine()?;
    tables::print(&targets, &pipelines);
    Ok(())
}

fn read_targets(args: &Args) -> Result<Vec<Target>> {
    let (chosen, mut targets) = (args.targets.or(&[]), Vec::new());
    for entry in fs::read_dir(&args.targets_dir)? {
        let entry = entry?;
        let id = entry.file_name().to_string_lossy().into_owned();
        let manifest = entry.path().join("target.toml");
        if manifest.exists() && (chosen.is_empty() || chosen.contains(&id)) {
            let manifest: Value = toml::from_str(&fs::read_to_string(manifest)?)?;
            targets.push(Target {
                held_out: manifest["bug"]["held_out"] == true,
                accepted: serde_json::from_value(manifest["root_cause"]["lines"].clone())?,
                id,
            });
        }
    }
    targets.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(targets)
}

/// Runs one trial, or loads its stored result. Causal's trial makes the inputs, and any other
/// extraction then has the whole time to rank them.
fn trial(args: &Args, target: &Target, [da, fe]: [&str; 2], round: u64) -> Result<Trial> {
    let (id, seconds) = (&target.id, args.seconds);
    let kept = args.results.join(format!("{da}-{fe}-{id}-{round}.json"));
    if kept.exists() {
        return Ok(serde_json::from_value(common::read_json(&kept)?)?);
    }
    let rcabench = |words: &str| {
        let mut command = common::rcabench("--targets-dir");
        command
            .arg(&args.targets_dir)
            .args(words.split_whitespace());
        command
    };
    process::run(&mut rcabench(&format!("target build {id}")))?;
    let mut command = rcabench(&format!(
        "explain --target {id} --fe {fe} --time {seconds} --format json"
    ));
    let inputs = args.results.join(format!("{da}-{id}"));
    if fe != EXTRACTIONS[0] {
        command.arg("--corpus").arg(inputs);
    } else {
        command.args(["--da", da, "--rng-seed", &round.to_string()]);
        if round == 0 {
            command.args(["--overwrite", "--out"]).arg(inputs);
        }
    }
    let start = std::time::Instant::now();
    let finished = process::watch(&mut command, None)?;
    let mut trial = Trial {
        seconds: start.elapsed().as_secs_f64(),
        peak_mb: finished
            .samples
            .iter()
            .map(|sample| sample.tree.max(sample.own_peak))
            .fold(0.0, f64::max),
        ..Trial::default()
    };
    if finished.status.success() {
        let report: Value = serde_json::from_str(&finished.stdout)?;
        trial.rank = report["truth"]["loc_uniq"].as_u64();
        let lines = report["locations"]
            .as_array()
            .context("the report has no locations")?;
        trial.without = FACTORS
            .map(|factor| rank_without(factor, lines, target))
            .into();
    } else {
        eprintln!("{}", finished.stderr);
    }
    eprintln!(
        "{da} + {fe} on {id}: {:?} in {:.0} s",
        trial.rank, trial.seconds
    );
    fs::write(&kept, serde_json::to_vec(&trial)?)?;
    Ok(trial)
}

/// Ranks the lines again by their other factors. Ties keep their order.
fn rank_without(left_out: &str, lines: &[Value], target: &Target) -> Option<u64> {
    let score = |line: &Value| -> f64 {
        let others = FACTORS.iter().filter(|&&factor| factor != left_out);
        others
            .map(|factor| number(line, &format!("/factors/{factor}")).unwrap_or(1.0))
            .product()
    };
    let mut scored: Vec<(f64, &Value)> = lines.iter().map(|line| (score(line), line)).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    let is_accepted = |(_, line): &(f64, &Value)| {
        let place = format!(
            "{}:{}",
            line["file"].as_str().unwrap_or_default(),
            line["line"]
        );
        target
            .accepted
            .iter()
            .any(|accepted| Path::new(&place).ends_with(accepted))
    };
    scored
        .iter()
        .position(is_accepted)
        .map(|index| index as u64 + 1)
}
