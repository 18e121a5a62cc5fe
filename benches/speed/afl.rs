//! Runs AFL++ in crash exploration mode, with its own defaults.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::common::{self, process};

/// The environment that builds a target for AFL++ with its usual flags, and without an added `-O3`.
pub const BUILD_ENV: [(&str, &str); 4] = [
    ("CC", "afl-clang-fast"),
    ("CXX", "afl-clang-fast++"),
    ("AFL_DONT_OPTIMIZE", "1"),
    ("AFL_QUIET", "1"),
];

/// The variables that keep AFL++ from demanding changes to the host.
const SWITCHES: [&str; 4] = [
    "AFL_I_DONT_CARE_ABOUT_MISSING_CRASHES",
    "AFL_NO_AFFINITY",
    "AFL_NO_UI",
    "AFL_SKIP_CPUFREQ",
];

/// The time that AFL++ gets to start and to stop, after which it is killed.
const GRACE_SECONDS: u64 = 60;

/// Returns AFL++'s executions a second on one core.
pub fn rate(program: &[String], seed: &Path, seconds: u64, rng_seed: u32) -> Result<f64> {
    let scratch = common::scratch()?;
    let folder = scratch.path();
    fs::create_dir(folder.join("in"))?;
    fs::copy(seed, folder.join("in/seed"))?;
    let mut command = process::limited("afl-fuzz");
    command
        .args(["-C", "-i", "in", "-o", "out", "-V", &seconds.to_string()])
        .args(["-s", &rng_seed.to_string(), "--"])
        .args(program)
        .envs(SWITCHES.map(|name| (name, "1")))
        // It then sets the sanitizer's options itself, to the fastest ones.
        .env_remove("ASAN_OPTIONS")
        .current_dir(folder)
        .stdin(Stdio::null());
    let limit = Some(Duration::from_secs(seconds + GRACE_SECONDS));
    process::on_cores(1, || {
        process::confined(folder, || process::watch(&mut command, limit))
    })?
    .succeeded(&command)?;
    let stats = fs::read_to_string(folder.join("out/default/fuzzer_stats"))?;
    let line = stats
        .lines()
        .find_map(|line| line.strip_prefix("execs_per_sec"));
    let rate = line.context("fuzzer_stats has no execs_per_sec")?;
    Ok(rate.trim_start_matches([' ', ':']).parse()?)
}
