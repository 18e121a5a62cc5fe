//! Measures the time that extraction takes: with probes against ptrace, and for few inputs against
//! many.

mod common;

use std::collections::HashSet;
use std::fs;

use anyhow::{Result, ensure};
use clap::Parser;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde_json::json;

use common::{Corpus, Targets, geometric_mean, number, print_heading, print_row, process};

/// The time that extraction takes
#[derive(Parser)]
struct Args {
    /// The augmentation's time
    #[arg(long, default_value_t = 10)]
    seconds: u64,
    /// The most inputs that the two engines get, since ptrace is slow
    #[arg(long, default_value_t = 500)]
    inputs: usize,
    /// The size of the small corpus; the large one is ten times that
    #[arg(long, default_value_t = 10_000)]
    small: usize,
    /// The extractions that get both corpora
    #[arg(long, value_delimiter = ',', default_value = "VulnLocFE,AuroraFE")]
    fe: Vec<String>,
    #[command(flatten)]
    targets: Targets,
}

/// An input, and whether it is labelled as crashing.
type Labelled = (Vec<u8>, bool);

struct Extracted {
    seconds: f64,
    peak_mb: f64,
    ranking: Vec<u8>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    common::print_machine()?;
    let mut corpora = Vec::new();
    for id in args.targets.or(&[
        "lua_cve-2019-6706",
        "onig_backref-empty",
        "libtiff_cve-2016-10094",
    ]) {
        let corpus = Corpus::explore(
            &id,
            "AFLcem",
            &format!("--time {} --rng-seed 1", args.seconds),
        )?;
        let mut inputs = vec![(fs::read(corpus.seed())?, true)];
        for input in corpus.inputs() {
            inputs.push((fs::read(input.path)?, input.crashes));
        }
        corpora.push((id, inputs));
    }
    compare_engines(&args, &corpora)?;
    compare_sizes(&args, &corpora)
}

fn compare_engines(args: &Args, corpora: &[(String, Vec<Labelled>)]) -> Result<()> {
    print_heading(
        "VulnLocFE on one core",
        &[
            "target",
            "inputs",
            "ptrace (s)",
            "probes (s)",
            "ptrace / probes",
            "same ranking",
        ],
    );
    let mut ratios = Vec::new();
    for (id, inputs) in corpora {
        let inputs = common::spread(inputs.clone(), args.inputs);
        let with = |engine| {
            let flags = format!("--fe VulnLocFE --jobs 1 --engine {engine}");
            process::on_cores(1, || extract(id, &inputs, &flags))
        };
        let (ptrace, probes) = (with("ptrace")?, with("probe")?);
        let ratio = ptrace.seconds / probes.seconds;
        ratios.push(ratio);
        let cells = [
            inputs.len().to_string(),
            format!("{:.2}", ptrace.seconds),
            format!("{:.2}", probes.seconds),
            format!("{ratio:.1}x"),
            if ptrace.ranking == probes.ranking {
                "yes"
            } else {
                "no"
            }
            .to_owned(),
        ];
        print_row(id, &cells);
    }
    println!(
        "| geometric mean | | | | {:.1}x | |",
        geometric_mean(&ratios)
    );
    Ok(())
}

fn compare_sizes(args: &Args, corpora: &[(String, Vec<Labelled>)]) -> Result<()> {
    let (small, large) = (args.small, args.small * 10);
    print_heading(
        &format!("{small} inputs against {large}, on all cores"),
        &[
            "target",
            "method",
            "few (s)",
            "many (s)",
            "many / few",
            "peak, few (MB)",
            "peak, many (MB)",
        ],
    );
    for (id, inputs) in corpora {
        let inputs = multiply(inputs, large)?;
        for method in &args.fe {
            let flags = format!("--fe {method}");
            let (few, many) = (
                extract(id, &inputs[..small], &flags)?,
                extract(id, &inputs, &flags)?,
            );
            let cells = [
                method.clone(),
                format!("{:.1}", few.seconds),
                format!("{:.1}", many.seconds),
                format!("{:.1}x", many.seconds / few.seconds),
                format!("{:.0}", few.peak_mb),
                format!("{:.0}", many.peak_mb),
            ];
            print_row(id, &cells);
        }
    }
    println!("\nThese inputs are those of the corpus with one byte changed and the label kept.");
    Ok(())
}

/// Returns the seed and distinct variants of the inputs, `count` in all. They are made here because
/// no augmentation keeps this many in a short time.
fn multiply(inputs: &[Labelled], count: usize) -> Result<Vec<Labelled>> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let (mut many, mut seen) = (inputs[..1].to_vec(), HashSet::new());
    for _ in 0..count * 10 {
        let (mut bytes, crashes) = inputs[rng.random_range(0..inputs.len())].clone();
        let at = rng.random_range(0..bytes.len().max(1));
        if let Some(byte) = bytes.get_mut(at) {
            *byte = rng.random();
        }
        if seen.insert(bytes.clone()) {
            many.push((bytes, crashes));
        }
        if many.len() == count {
            break;
        }
    }
    ensure!(
        many.len() == count,
        "the corpus is too small to give {count} inputs; raise --seconds"
    );
    Ok(many)
}

/// Stores `inputs`, the first of which is the seed, as a corpus, and ranks from it.
fn extract(id: &str, inputs: &[Labelled], flags: &str) -> Result<Extracted> {
    let scratch = common::scratch()?;
    let folder = scratch.path();
    fs::create_dir(folder.join("inputs"))?;
    let mut listed = Vec::new();
    for (number, (bytes, crashes)) in inputs.iter().enumerate() {
        fs::write(folder.join(format!("inputs/{number}")), bytes)?;
        let tag = if *crashes { "crash" } else { "non_crash" };
        listed.push(json!({ "tag": tag, "path": number.to_string(), "time": 0 }));
    }
    let index = json!({ "seed": "0", "max_timeout": 1, "inputs": listed });
    fs::write(folder.join("result.json"), index.to_string())?;
    let words = format!("run --target-id {id} --da-output . --fe-output ranked --time 1 {flags}");
    let finished = process::run(common::rcabench(&words).current_dir(folder))?;
    Ok(Extracted {
        seconds: number(
            &common::read_json(&folder.join("ranked/1/trial.json"))?,
            "/extract_seconds",
        )?,
        peak_mb: finished.peak_mb(),
        ranking: fs::read(folder.join("ranked/1/ranking.json"))?,
    })
}
