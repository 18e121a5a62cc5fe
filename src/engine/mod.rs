//! Running a program under observation. `probe` instruments its code, and `exec` runs it.

pub mod exec;
pub mod probe;
