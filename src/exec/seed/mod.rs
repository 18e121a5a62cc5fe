//! Learning from one input how the program must be run, and whether and where it crashes.

pub mod confirm;
pub mod needs;
pub mod no_crash;
mod recheck;
pub mod reproduce;
pub mod survey;
