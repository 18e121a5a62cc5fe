//! The monitor of the one command that this process runs at its terminal. Only the command line,
//! the benchmark and scenarios may use it; an analysis is given its monitor.

use std::sync::LazyLock;

use super::monitor::{Monitor, Verbosity};
pub use super::terminal::note;

static COMMAND: LazyLock<Monitor> =
    LazyLock::new(|| Monitor::default().with_verbosity(Verbosity::Progress));

/// Returns the command's monitor, which Ctrl-C cancels.
pub fn monitor() -> &'static Monitor {
    &COMMAND
}

/// Records and prints a warning of the command, once however often it is raised.
pub fn warn(message: &str) {
    COMMAND.warn(message);
}
