//! The time and memory that it takes to record a long run with its values and to question it.

mod common;

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Parser;
use rcabench::{Analysis, Moment};

use common::{Corpus, median, print_heading, print_row};

const TARGET: &str = "lua_cve-2019-6706";

/// Questions about a long run of Lua that ends in a crash
#[derive(Parser)]
struct Args {
    /// The length of the run, in millions of instructions
    #[arg(long, default_value_t = 25)]
    millions: u64,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

/// The seconds that each question took, by its kind.
#[derive(Default)]
struct Timings(BTreeMap<&'static str, Vec<f64>>);

impl Timings {
    fn time<T>(&mut self, kind: &'static str, ask: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let answer = ask();
        self.0
            .entry(kind)
            .or_default()
            .push(start.elapsed().as_secs_f64());
        answer
    }

    /// Asks for the values at a moment, and then every other question about each of them.
    fn ask_about(&mut self, moment: &Moment<'_>) {
        let values = self.time("values at an execution", || {
            [moment.variables(), moment.expressions()].concat()
        });
        for value in values {
            self.time("last writer", || value.last_writer());
            self.time("input bytes", || value.input_bytes());
            if let Some(pointer) = value.bits() {
                self.time("a block's life", || moment.block(pointer));
            }
        }
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    common::print_machine()?;
    let command = common::build(TARGET, &[])?;
    let crash = std::fs::read_to_string(Corpus::with_seed_only(TARGET)?.seed())?;
    let analysis = Analysis::new(&command[0]).args(&command[1..]);
    let record = |iterations: u64| {
        let work = "local t, sum = {}, 7 for i = 1, N do sum = (sum * 31 + i) % 1000003 t[i % 500] = {sum} end";
        let script = format!("{}\n{crash}", work.replace('N', &iterations.to_string()));
        analysis.record(script.as_bytes())
    };
    let (short, longer) = (
        record(1000)?.instruction_count(),
        record(2000)?.instruction_count(),
    );
    let iterations =
        1000 + (args.millions * 1_000_000).saturating_sub(short) * 1000 / (longer - short);

    let mut timings = Timings::default();
    let run = timings.time("recording, from the start", || record(iterations))?;
    // The lines on the crash's stack, and every tenth one of the interpreter's loop.
    let on_stack = run
        .end()
        .stack()
        .into_iter()
        .map(|line| (line.file().to_owned(), line.number()));
    let in_loop = (790..1320)
        .step_by(10)
        .map(|number| ("lvm.c".into(), number));
    for (file, number) in on_stack.chain(in_loop) {
        let last = timings.time("a line's executions", || {
            run.executions(&file, number).next_back()
        });
        last.iter().for_each(|moment| timings.ask_about(moment));
    }

    let title = format!(
        "Questions about {} instructions of {TARGET}",
        run.instruction_count()
    );
    print_heading(&title, &["question", "asked", "median, s", "slowest, s"]);
    for (kind, seconds) in timings.0 {
        let slowest = seconds.iter().copied().fold(0.0, f64::max);
        let cells = [
            seconds.len().to_string(),
            format!("{:.3}", median(seconds)),
            format!("{slowest:.3}"),
        ];
        print_row(kind, &cells);
    }
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let peak = peak.context("the kernel gives no peak of memory")?.trim();
    println!(
        "\nPeak resident memory: {peak}. Truncated: {}.",
        run.is_truncated()
    );
    Ok(())
}
