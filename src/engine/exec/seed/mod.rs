//! Learning from one input how the program must be run, and whether and where it crashes.

pub mod confirm;
pub mod labels;
pub mod needs;
pub mod no_crash;
mod recheck;
pub mod reproduce;
mod sighting;
pub mod survey;
pub mod watch;
