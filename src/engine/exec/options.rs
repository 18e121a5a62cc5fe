//! The command to run, and the user's choices of engine, limits and confinement.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::base::monitor::Monitor;
use crate::failure::Rule;
use crate::program::{PathFilter, SearchPaths};

/// A program with its arguments, in which `@@` stands for the input file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Command {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    /// Variables that the program gets in addition to our own environment.
    pub env: Vec<(OsString, OsString)>,
    /// The input file's name, for programs that look at its extension. The default is `input`.
    pub input_name: Option<OsString>,
    /// The rules by which a run fails, beside crashing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fail_if: Vec<Rule>,
    /// Whether the program fails by itself, as a unit test does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_no_input: bool,
    /// The limit on one run, unless the options set one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
}

impl Command {
    /// Returns the end of the input file's name from its first dot, such as `.tar.gz`.
    pub fn input_suffix(&self) -> String {
        let name = self
            .input_name
            .as_deref()
            .unwrap_or_default()
            .to_string_lossy();
        name.find('.').map_or("", |dot| &name[dot..]).to_owned()
    }
}

/// The means by which runs are observed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    /// Probes in a copy of the program's code
    #[default]
    Probe,
    /// Breakpoints: slow, but it needs no preloaded library
    Ptrace,
}

/// How the probe engine gives each input a clean process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ExecutorKind {
    /// Snapshots, for as long as they agree with the fork server
    #[default]
    Auto,
    /// A fresh process for every input
    Fork,
    /// Memory restored in place, without comparing
    Snapshot,
}

/// How a program takes its input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Harness {
    /// Told from its symbols
    #[default]
    Auto,
    /// As the command is written
    Plain,
    /// Through LLVMFuzzerTestOneInput, with or without @@
    Libfuzzer,
    /// On standard input even with @@, as AFL++'s shared-memory mode does outside afl-fuzz
    Afl,
}

/// The settings that apply to every run of a program.
#[derive(Clone, Debug)]
pub struct Options {
    pub engine: Engine,
    pub executor: ExecutorKind,
    pub jobs: usize,
    /// The time limit of one run. If it is `None`, a limit is fitted to the seed.
    pub timeout: Option<Duration>,
    /// The time at which any run that is still going times out, whatever its own limit.
    pub deadline: Option<Instant>,
    /// Whether timing is kept out of every decision, so that an analysis can be repeated exactly.
    pub repeatable: bool,
    pub memory_limit_mb: u64,
    /// Whether runs are sandboxed. A `Forcer`'s runs always are, and the limits hold either way.
    pub confine: bool,
    /// Paths that the program may write, beside its scratch folder.
    pub allow_write: Vec<PathBuf>,
    pub harness: Harness,
    /// The input file's extension. If set, it overrides the command's `input_name`.
    pub suffix: Option<String>,
    /// The places in which to look for debug information and sources.
    pub lookup: SearchPaths,
    /// The source files whose lines may be ranked.
    pub ranked_paths: PathFilter,
    /// The handle that cancels the runs and takes their warnings and progress.
    pub monitor: Monitor,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            engine: Engine::default(),
            executor: ExecutorKind::default(),
            jobs: std::thread::available_parallelism().map_or(1, usize::from),
            timeout: None,
            deadline: None,
            repeatable: false,
            memory_limit_mb: 2048,
            confine: true,
            allow_write: Vec::new(),
            harness: Harness::default(),
            suffix: None,
            lookup: SearchPaths::default(),
            ranked_paths: PathFilter::default(),
            monitor: Monitor::default(),
        }
    }
}
