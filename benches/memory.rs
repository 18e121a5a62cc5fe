//! Measures resident memory over a long exploration.

mod common;

use anyhow::Result;
use clap::Parser;

use common::process::{self, MemorySample};
use common::{Targets, median, print_heading, print_row};

const PERIODS: u32 = 10;

/// Resident memory over a long exploration
#[derive(Parser)]
struct Args {
    /// The length of the run on each target
    #[arg(long, default_value_t = 600)]
    seconds: u32,
    #[arg(long, default_value = "AFLcem")]
    da: String,
    #[command(flatten)]
    targets: Targets,
}

fn main() -> Result<()> {
    let args = Args::parse();
    common::print_machine()?;
    for id in args.targets.or(&["lua_cve-2019-6706"]) {
        common::build(&id, &[])?;
        let scratch = common::scratch()?;
        let words = format!(
            "run --da {} --da-output . --target-id {id} --time {}",
            args.da, args.seconds
        );
        let finished = process::run(common::rcabench(&words).current_dir(scratch.path()))?;
        print_heading(
            &format!("Resident memory of {} on {id}, in MB", args.da),
            &[
                "seconds",
                "our process, median",
                "all processes, median",
                "all processes, most",
            ],
        );
        let length = f64::from(args.seconds) / f64::from(PERIODS);
        for period in 0..PERIODS {
            let span = f64::from(period) * length..f64::from(period + 1) * length;
            let within = finished
                .samples
                .iter()
                .filter(|sample| span.contains(&sample.seconds));
            let values =
                |field: fn(&MemorySample) -> f64| within.clone().map(field).collect::<Vec<_>>();
            let max = values(|sample| sample.tree).into_iter().fold(0.0, f64::max);
            let cells = [
                median(values(|sample| sample.own)),
                median(values(|sample| sample.tree)),
                max,
            ];
            print_row(
                &format!("{:.0} to {:.0}", span.start, span.end),
                &cells.map(|megabytes| format!("{megabytes:.0}")),
            );
        }
        println!(
            "\nOur process peaked at {:.0} MB. A page that processes share counts once for each.",
            finished.peak_mb()
        );
    }
    Ok(())
}
