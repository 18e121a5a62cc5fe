//! The lowest layer, which knows nothing of programs: text, files, threads and progress.

pub mod digest;
pub mod disk;
pub mod monitor;
pub mod names;
pub mod paths;
pub mod pool;
pub mod stored;
pub mod sync;
pub mod terminal;
pub mod text;
pub mod yaml;

/// The longest time that a user can ask for, which is a year.
pub const MAX_SECONDS: u64 = 365 * 24 * 60 * 60;
