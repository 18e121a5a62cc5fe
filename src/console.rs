//! The process-wide monitor of the running command, and the signals that cancel it. It is only for
//! the command line and for code that nothing else calls. A session is passed its monitor.

use std::io;
use std::sync::LazyLock;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::base::disk;
use crate::base::monitor::{Monitor, Verbosity};
pub use crate::base::terminal::note;

/// The exit status of an interrupted command, which by convention is 128 + SIGINT.
pub const INTERRUPTED: u8 = 130;

static COMMAND_MONITOR: LazyLock<Monitor> =
    LazyLock::new(|| Monitor::default().with_verbosity(Verbosity::Progress));

pub fn monitor() -> &'static Monitor {
    &COMMAND_MONITOR
}

/// Records and prints a warning of the command, once however often it is raised.
pub fn warn(message: &str) {
    COMMAND_MONITOR.warn(message);
}

/// Returns whether the user has asked the command to stop.
pub fn is_interrupted() -> bool {
    COMMAND_MONITOR.is_cancelled()
}

/// Makes Ctrl-C, `kill` and a closed terminal cancel the command. A second Ctrl-C ends the process
/// at once. Programs under test do not outlive it either way: they run with a parent-death signal.
pub fn handle_signals() -> io::Result<()> {
    disk::monitor_saving(&COMMAND_MONITOR);
    let flag = || COMMAND_MONITOR.cancel_flag();
    signal_hook::flag::register_conditional_shutdown(SIGINT, INTERRUPTED.into(), flag())?;
    let hang_up = (!is_under_nohup()).then_some(SIGHUP);
    for signal in [SIGINT, SIGTERM].into_iter().chain(hang_up) {
        signal_hook::flag::register(signal, flag())?;
    }
    Ok(())
}

/// Returns whether the process was started with SIGHUP ignored, so as to outlive the terminal.
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & 1 << (SIGHUP - 1) != 0)
}
