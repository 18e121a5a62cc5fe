//! Learns from one input how the program must be launched, and whether and where it crashes.
//!
//! `confirm` does this in three steps: plain runs give the kind of crash (`reproduce`), a run under
//! ptrace gives its source line (`observer`), and our engine must then match both (`agreement`).
//! An input that does not crash may still fail in another way (`other_failure`).

pub mod agreement;
pub mod confirm;
pub mod engine_run;
pub mod file_usage;
pub mod labels;
pub mod no_crash;
pub mod observer;
mod other_failure;
mod rebuilt;
pub mod reproduce;
pub mod requirements;
pub mod small_stack;
