//! Finds why a C or C++ program crashes, and scores methods that do against known root causes.
//!
//! Data flows down the list of modules below, and each uses only those above it.

mod interrupt;

mod progress;

mod disk;

mod text;

mod program;

mod probe;

mod exec;

mod corpus;

mod rank;

mod extract;

mod augment;

mod bench;

mod analysis;

mod triage;

mod scenario;

mod review;

mod report;

mod site;

mod cli;

#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;

pub use cli::main;
