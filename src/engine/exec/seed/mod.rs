//! Learning from one input how the program must be run, and whether and where it crashes.

pub mod confirm;
mod engine_run;
pub mod file_usage;
pub mod labels;
pub mod no_crash;
pub mod observer;
mod recheck;
pub mod reproduce;
pub mod requirements;
