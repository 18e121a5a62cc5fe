//! Finds why a C or C++ program crashes, and scores methods that do against known root causes.
//!
//! # Explaining a crash
//!
//! An [`Analysis`] takes an ordinary debug binary and one crashing input, and gives an
//! [`Explanation`].
//!
//! ```no_run
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let input = std::fs::read("crash")?;
//! let explanation = rcabench::Analysis::new("./program").args(["@@"]).explain(&input)?;
//! for location in explanation.locations().iter().take(5) {
//!     println!("{}: {}", location.line(), location.why().join("; "));
//! }
//! # Ok(())
//! # }
//! ```
//!
//! # Adding a method
//!
//! A [`Method`] is one function. An augmentation makes inputs through an [`Explorer`], and an
//! extraction ranks lines from their [`Runs`]. Give it to [`Analysis::method`], or to
//! [`main_with`] for the whole command, benchmark included.
//!
//! ```no_run
//! use std::collections::BTreeMap;
//!
//! use rcabench::{Location, Method, MethodError, Runs};
//!
//! fn surplus(runs: &Runs<'_>) -> Result<Vec<Location>, MethodError> {
//!     let mut scores = BTreeMap::new();
//!     runs.for_each(|run| {
//!         for line in run.lines() {
//!             *scores.entry(line.clone()).or_default() += if run.crashes() { 1.0 } else { -1.0 };
//!         }
//!     })?;
//!     let why = "crashing runs less passing ones";
//!     Ok(scores.into_iter().map(|(line, score)| Location::new(line, score, why)).collect())
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     rcabench::main_with([Method::extraction("Surplus", "counts runs", surplus)])
//! }
//! ```
//!
//! What is documented here keeps working in every later release. It runs on x86-64 Linux only.

// Data flows down this list of modules, and each uses only those above it.

mod base;

mod program;

mod failure;

mod engine;

mod trace;

mod diagnosis;

mod methods;

mod session;

mod triage;

mod report;

mod workflow;

mod questions;

mod api;

mod mcp;

mod console;

mod bench;

mod scenario;

mod doctor;

mod cli;

#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;

pub use api::{
    Analysis, Attempt, BlockEventKind, BlockVisits, CodeBlock, Crash, Error, ErrorKind,
    ExecutedLine, Explanation, Explorer, HeapBlock, InputBytes, Line, Location, Method,
    MethodError, Moment, OrderedRun, Outcome, RecordedRun, Run, Runs, Value,
};
pub use cli::{main, main_with};
