//! Writes files durably: atomically, by one writer at a time, and never over a newer format.

mod error;
mod file;
mod folder;
mod lock;
mod privacy;
mod sync;

use std::path::Path;

pub use error::{Error, IoContext, IoError, ToolOutput, is_full, with_advice};
pub use file::{SCHEMA, create_folder, remove, rewrite, write, write_atomically};
pub use folder::{ResultFolder, ResultLayout, Staging};
pub use lock::{Lock, WorkFolder, lock, monitor_saving, share};
pub use privacy::{PrivacyGuard, keep_all_as_private_as, keep_as_private_as};
pub use sync::{publish, sync_tree};

/// Returns the folder that holds `path`, which is `.` for a bare name.
fn parent(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if !parent.as_os_str().is_empty() => parent,
        _ => Path::new("."),
    }
}
