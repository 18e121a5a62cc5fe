//! What the benchmarks share: driving the release binary, and printing Markdown.
#![allow(dead_code, reason = "each benchmark uses a part of this module")]

pub mod process;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;

pub const RCABENCH: &str = env!("CARGO_BIN_EXE_rcabench");

/// Six targets of different kinds, from a small library to large interpreters.
pub const SIX_PROGRAMS: [&str; 6] = [
    "lua_cve-2019-6706",
    "onig_backref-empty",
    "sqlite_cve-2019-16168",
    "mruby_h1-185041",
    "zlib_cve-2022-37434",
    "libtiff_cve-2016-10094",
];

#[derive(clap::Args)]
pub struct Targets {
    /// Target ids, in the place of the benchmark's own choice
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// The flag that `cargo bench` passes, which is ignored.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Targets {
    /// Returns the targets that were named, or else `default`.
    pub fn or(&self, default: &[&str]) -> Vec<String> {
        match self.ids.is_empty() {
            true => default.iter().map(|id| id.to_string()).collect(),
            false => self.ids.clone(),
        }
    }

    /// Returns the targets that were named, or else all of `TARGETS_DIR` or all bundled ones.
    pub fn or_all(&self) -> Result<Vec<String>> {
        let listing = process::run(&mut rcabench("target list"))?.stdout;
        let all = listing.lines().filter_map(|line| line.split(' ').next());
        let is_wanted = |id: &&str| own_targets().is_none_or(|folder| folder.join(id).is_dir());
        Ok(self.or(&Vec::from_iter(all.filter(is_wanted))))
    }
}

/// Returns the folder of further targets that the variable `TARGETS_DIR` names.
fn own_targets() -> Option<PathBuf> {
    std::env::var_os("TARGETS_DIR").map(PathBuf::from)
}

/// Returns a command that runs rcabench with `words`, which are split at spaces.
pub fn rcabench(words: &str) -> Command {
    let mut command = Command::new(RCABENCH);
    if let Some(folder) = own_targets() {
        command.arg("--targets-dir").arg(folder);
    }
    command.args(words.split_whitespace());
    command
}

/// Creates a folder in memory, so that no tool's time includes the disk's.
pub fn scratch() -> Result<TempDir> {
    tempfile::tempdir_in("/dev/shm").context("cannot make a folder in /dev/shm")
}

/// Builds a target unless it is cached, and returns its program and arguments.
pub fn build(id: &str, env: &[(&str, &str)]) -> Result<Vec<String>> {
    let mut command = rcabench(&format!("target build {id}"));
    let line = process::run(command.envs(env.iter().copied()))?.stdout;
    shlex::split(&line).with_context(|| format!("`target build` printed {line}"))
}

/// A stored corpus.
pub struct Corpus {
    pub folder: TempDir,
    pub index: Value,
}

pub struct Input {
    pub path: PathBuf,
    pub crashes: bool,
}

impl Corpus {
    /// Runs an augmentation with `flags`, which must include `--time`.
    pub fn explore(id: &str, method: &str, flags: &str) -> Result<Self> {
        let folder = scratch()?;
        let mut command = rcabench(&format!("run --da {method} --target-id {id} {flags}"));
        process::run(command.arg("--da-output").arg(folder.path()))?;
        let index = read_json(&folder.path().join("result.json"))?;
        Ok(Self { folder, index })
    }

    /// Returns the smallest corpus that holds a target's seed.
    pub fn with_seed_only(id: &str) -> Result<Self> {
        Self::explore(id, "AFLcem", "--time 1 --execs 1")
    }

    pub fn seed(&self) -> PathBuf {
        self.folder.path().join("inputs/seed")
    }

    /// Returns the corpus's inputs, without the seed.
    pub fn inputs(&self) -> Vec<Input> {
        let listed = self.index["inputs"].as_array().into_iter().flatten();
        let input = |entry: &Value| Input {
            path: self
                .seed()
                .with_file_name(entry["path"].as_str().unwrap_or_default()),
            crashes: entry["tag"] == "crash",
        };
        listed.map(input).collect()
    }
}

pub fn read_json(path: &Path) -> Result<Value> {
    let text = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(serde_json::from_slice(&text)?)
}

/// Returns the number at a JSON pointer in `document`.
pub fn number(document: &Value, pointer: &str) -> Result<f64> {
    let found = document.pointer(pointer).and_then(Value::as_f64);
    found.with_context(|| format!("the result has no {pointer}"))
}

/// Returns at most `count` of the items, evenly spaced.
pub fn spread<T>(items: Vec<T>, count: usize) -> Vec<T> {
    let step = items.len().div_ceil(count.max(1)).max(1);
    items.into_iter().step_by(step).collect()
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    match values.len() {
        0 => f64::NAN,
        count => values[count / 2].midpoint(values[(count - 1) / 2]),
    }
}

pub fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}

/// Prints the processor and the kernel on which the figures are measured.
pub fn print_machine() -> Result<()> {
    let info = fs::read_to_string("/proc/cpuinfo")?;
    let model = info
        .lines()
        .find_map(|line| line.strip_prefix("model name"));
    let model = model
        .unwrap_or_default()
        .trim_start_matches([':', ' ', '\t']);
    let virtualised = if info.contains(" hypervisor") {
        " in a virtual machine"
    } else {
        ""
    };
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let cores = process::cores()?.len();
    println!(
        "{model}, {cores} cores{virtualised}, Linux {}",
        kernel.trim()
    );
    Ok(())
}

/// Starts a table whose first column is text and the others numbers.
pub fn print_heading(title: &str, columns: &[&str]) {
    println!("\n### {title}\n\n| {} |", columns.join(" | "));
    println!("|---|{}", "---:|".repeat(columns.len() - 1));
}

pub fn print_row(name: &str, cells: &[String]) {
    println!("| {name} | {} |", cells.join(" | "));
}
