//! Runs the program under analysis on one input at a time, confined and within limits.
//!
//! A [`Subject`] is a program with a crashing input (the seed), and a [`Runner`] is one without.
//! Both start [`Executor`]s, which run inputs under probes (`probed`, `server`) or under `ptrace`.
//! `process` starts and sandboxes child processes, and `seed` learns from one input how to launch
//! them. A *plain run* executes the untouched program, with no probes and no tracer.

mod executor;
mod forcer;
mod options;
mod probed;
mod process;
mod ptrace;
mod runner;
mod seed;
mod server;
mod stream;
mod subject;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
mod timeout;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

pub use executor::{Executor, RunAddresses};
pub use forcer::Forcer;
pub use options::{Command, Engine, ExecutorKind, Harness, Options};
pub use process::confine::{USUAL_STACK, confine_tool};
pub use process::guard::{Confinement, Enforcer};
pub use process::plain::{PlainRun, leaks, quote_end, run_plain};
pub use process::preload::shed_preloaded_allocator;
pub use process::temporary::TemporaryFolder;
pub use process::tool::{RunningTool, ToolEnd, run_logged};
pub use process::watch::HANG_TIME;
pub use runner::Runner;
pub use seed::agreement::describe_outcome;
pub use seed::file_usage::FileUsage;
pub use seed::labels::AddressLayout;
pub use seed::no_crash::{CORE_FILE_ADVICE, is_core_file};
pub use seed::reproduce::Reproduction;
pub use seed::requirements::RunRequirements;
pub use server::recording::Extremes;
pub use subject::Subject;

use crate::program;
#[cfg(any(test, feature = "fuzzing"))]
pub use process::unit_tests::googletest_filters;
use stream::Sink;

/// The length in bytes of the longest input that can be run.
pub const MAX_INPUT: usize = 16 << 20;

/// A failure in rcabench itself. Whatever the program does with an input is an `Outcome` instead.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Program(#[from] program::Error),
    /// The input does not fail, which is exit status 3. The text says how the run ended and what
    /// to try.
    #[error("{0}")]
    NoCrash(String),
    /// A rule of `--fail-if` cannot be applied. The text says why, and what to do.
    #[error("{0}")]
    Rule(String),
    #[error(
        "the program {0}. Only a crash can be explained under ptrace: link the program without \
         -static, and leave out --engine ptrace"
    )]
    OnlyCrashes(String),
    #[error(
        "the program {0}, but under the probes it {1}. If it depends on time or chance, fix its \
         clock, random seed or threads"
    )]
    FailureDiffers(String, String),
    #[error(
        "the program is denied {0}, and then fails. That is not explained, since it may \
         not happen outside rcabench's confinement"
    )]
    Denied(String),
    #[error("the program fails while it starts, which is not the input's doing{0}")]
    FailsToStart(String),
    #[error(
        "{0}, and no other way to run it gives the true crash either. It may depend on chance or \
         on where things lie in memory: -fsanitize=address makes most crashes reliable"
    )]
    CrashDiffers(String),
    #[error("the crash is in {}, which the program starts. Name that after `--` instead", .0.display())]
    OtherProgram(PathBuf),
    #[error(
        "time ran out while the crash was being confirmed. One run takes {0:.1?}; raise --time"
    )]
    OutOfTime(Duration),
    #[error(
        "`env` is understood only as `env NAME=VALUE PROGRAM`. Put it and its options before rcabench"
    )]
    EnvOptions,
    #[error("interrupted")]
    Interrupted,
    #[error("cannot find the program `{0}` on PATH. For one in this folder, write ./{0}")]
    NotOnPath(String),
    #[error(
        "{} is libtool's wrapper for {}, which is missing. Run make, and then the wrapper once",
        .0.display(), .1.display()
    )]
    NotWrapped(PathBuf, PathBuf),
    #[error(
        "ptrace is forbidden here, by kernel.yama.ptrace_scope or a container's seccomp profile. \
         The default engine does without it, for a program that is not linked with -static"
    )]
    PtraceForbidden,
    #[error(
        "the program cannot be confined here: {0}. Or give --unconfined, on a machine that you \
         can spare"
    )]
    Unconfinable(&'static str),
    #[error("a forced run is always confined to its scratch folder, and {0}")]
    NotForced(&'static str),
    #[error("cannot write to a scratch folder: {0}. Free some space in /dev/shm, or set TMPDIR")]
    Scratch(#[source] io::Error),
    #[error("the input has {0} bytes, and the limit is 16 MiB. Minimise it first")]
    InputTooLong(usize),
    #[error("cannot {action}: {cause}")]
    System {
        action: String,
        #[source]
        cause: io::Error,
    },
    #[error("the probes cannot {0}. Try --engine ptrace")]
    Probes(String),
    #[error("this method needs the probe engine; under ptrace, use VulnLocFE, Stack or CrashLine")]
    NeedsProbes,
}

/// Turns an error of the operating system into an [`Error`] that names the action that failed.
trait Context<T> {
    fn context(self, action: &str) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: &str) -> Result<T, Error> {
        self.map_err(|cause| Error::System {
            action: action.to_owned(),
            cause: cause.into(),
        })
    }
}
