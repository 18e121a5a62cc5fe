//! Learning from one input how the program must be run, and whether and where it crashes.

mod agreement;
pub mod confirm;
pub mod engine_run;
pub mod file_usage;
pub mod labels;
pub mod no_crash;
pub mod observer;
mod rebuilt;
pub mod reproduce;
pub mod requirements;
