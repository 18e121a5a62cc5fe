//! Ctrl-C as a flag that long work polls, so that it can stop and keep what it found.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGINT, SIGTERM};

/// The exit status of an interrupted command.
pub const EXIT_STATUS: u8 = 130;

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Makes the first Ctrl-C raise the flag and the second end the process at once.
///
/// Programs under test do not outlive us either way: they run with a parent-death signal.
pub fn install() -> io::Result<()> {
    signal_hook::flag::register_conditional_shutdown(
        SIGINT,
        EXIT_STATUS.into(),
        REQUESTED.clone(),
    )?;
    // SIGHUP is left as it came, so that `nohup` works.
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, REQUESTED.clone())?;
    }
    Ok(())
}

/// Whether the user has asked us to stop.
pub fn requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

/// Lowers the flag, for a last short piece of work that a further Ctrl-C can stop in its turn.
pub fn resume() {
    REQUESTED.store(false, Ordering::Relaxed);
}
