//! Ctrl-C, `kill` or a closed terminal as a flag that long work polls, so that it can stop and keep what it found.

use std::io;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::progress::monitor;

/// The exit status of an interrupted command.
pub const EXIT_STATUS: u8 = 130;

/// Makes the first Ctrl-C raise the flag and the second end the process at once.
///
/// Programs under test do not outlive us either way: they run with a parent-death signal.
pub fn install() -> io::Result<()> {
    signal_hook::flag::register_conditional_shutdown(
        SIGINT,
        EXIT_STATUS.into(),
        monitor().cancel_flag(),
    )?;
    let hang_up = (!is_under_nohup()).then_some(SIGHUP);
    for signal in [SIGINT, SIGTERM].into_iter().chain(hang_up) {
        signal_hook::flag::register(signal, monitor().cancel_flag())?;
    }
    Ok(())
}

/// Whether we were started with SIGHUP ignored, so as to outlive the terminal.
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & 1 << (SIGHUP - 1) != 0)
}

/// Whether the user has asked us to stop.
pub fn requested() -> bool {
    monitor().is_cancelled()
}
