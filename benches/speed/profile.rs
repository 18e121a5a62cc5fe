//! Finds where the processor's time goes during exploration, by sampling with `perf`.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::common::{self, RCABENCH, print_heading, print_row, process};

/// The part of the system that a sample's time is charged to.
#[derive(Clone, Copy)]
enum Owner {
    Program,
    Libraries,
    Runtime,
    Driver,
    Kernel,
}

struct Sample<'a> {
    pid: &'a str,
    address: u64,
    mapping: &'a str,
}

pub fn print_shares(seconds: u64, targets: &[String]) -> Result<()> {
    print_heading(
        "Share of the time on one core",
        &[
            "target",
            "program",
            "sanitizer and libc",
            "our runtime",
            "our process",
            "kernel",
        ],
    );
    for id in targets {
        let (program, scratch) = (common::build(id, &[])?, common::scratch()?);
        let perf = |words: &str| {
            let mut command = Command::new("perf");
            command
                .args(words.split_whitespace())
                .current_dir(scratch.path());
            command
        };
        let mut record = perf("record -e cpu-clock -F 997 --no-buildid-cache -o perf.data --");
        let explore = common::rcabench(&format!(
            "run --da AFLcem --da-output corpus --target-id {id} --time {seconds} --jobs 1"
        ));
        record.arg(RCABENCH).args(explore.get_args());
        process::on_cores(1, || process::run(&mut record))?;
        let listing = process::run(&mut perf("script -i perf.data -F pid,ip,dso"))?.stdout;

        let samples: Vec<_> = listing.lines().filter_map(Sample::parse).collect();
        let ours = samples.iter().filter(|sample| sample.mapping == RCABENCH);
        let ours: BTreeSet<_> = ours.map(|sample| sample.pid).collect();
        let mut counts = [0_u32; 5];
        for sample in &samples {
            counts[sample.owner(&ours, &program[0]) as usize] += 1;
        }
        ensure!(
            counts[Owner::Kernel as usize] > 0,
            "perf may not sample the kernel here, which would inflate the other shares; \
             run this as a user who may"
        );
        let share = |count| format!("{:.1}%", f64::from(count) * 100.0 / samples.len() as f64);
        print_row(id, &counts.map(share));
    }
    println!("\nThe program's share includes its probes and the sanitizer's inline checks.");
    Ok(())
}

impl<'a> Sample<'a> {
    /// Reads `4711  7f0123456789 (/usr/lib/libc.so.6)`.
    fn parse(line: &'a str) -> Option<Self> {
        let (numbers, mapping) = line.split_once('(')?;
        let mut numbers = numbers.split_whitespace();
        Some(Self {
            pid: numbers.next()?,
            address: u64::from_str_radix(numbers.next()?, 16).ok()?,
            mapping: mapping.trim_end().strip_suffix(')')?,
        })
    }

    fn owner(&self, our_processes: &BTreeSet<&str>, program: &str) -> Owner {
        // perf names anonymous executable memory, where the probed copy lies, after a JIT's map.
        let anonymous = ["/tmp/perf-", "//anon"]
            .iter()
            .any(|prefix| self.mapping.starts_with(prefix));
        if self.address >> 63 == 1 {
            Owner::Kernel
        } else if our_processes.contains(self.pid) {
            Owner::Driver
        } else if anonymous || self.mapping == program {
            Owner::Program
        } else if self.mapping.starts_with("/memfd:") {
            Owner::Runtime
        } else {
            Owner::Libraries
        }
    }
}
