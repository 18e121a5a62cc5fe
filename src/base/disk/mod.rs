//! Writing what must last: whole or not at all, by one writer at a time, and never over a newer
//! format.

mod file;
mod folder;
mod lock;
mod privacy;
mod sync;

use std::io;
use std::path::{Path, PathBuf};

use nix::libc::{EDQUOT, ENOSPC};

pub use file::{SCHEMA, create_folder, remove, rewrite, write, write_atomically};
pub use folder::{Folder, Layout, Staging};
pub use lock::{Lock, Workplace, lock, share};
pub use privacy::keep_as_private_as;
pub use sync::{publish, sync_tree};

const MAKE_ROOM: &str = "free some space on that disk, then run the same command again";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", with_advice(format!("cannot {action} {}: {cause}", path.display())))]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error("{0} already holds results; choose another folder, or replace them with --overwrite")]
    Occupied(PathBuf),
    #[error(
        "{0} would be replaced, but is not part of a result; move it, or choose another folder"
    )]
    InTheWay(PathBuf),
    #[error("another rcabench is writing to {0}; wait for it, or choose another folder")]
    Busy(PathBuf),
    #[error("{0} has format version {1}, but this rcabench reads {SCHEMA}; upgrade it")]
    TooNew(PathBuf, u64),
    #[error("interrupted")]
    Interrupted,
}

impl Error {
    fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io {
            action,
            path: path.to_owned(),
            cause,
        }
    }
}

/// Whether a message tells of a full disk. It goes by the text, which is all that we have of a
/// compiler's or a runner's failure.
pub fn tells_of_full_disk(message: &str) -> bool {
    [ENOSPC, EDQUOT].into_iter().any(|code| {
        let text = io::Error::from_raw_os_error(code).to_string();
        message.contains(text.split(" (").next().unwrap_or(&text))
    })
}

/// Adds the next step to a message that tells of a full disk.
pub fn with_advice(message: String) -> String {
    match tells_of_full_disk(&message) && !message.contains(MAKE_ROOM) {
        true if message.contains('\n') => format!("{message}\nA disk is full; {MAKE_ROOM}"),
        true => format!("{message}; {MAKE_ROOM}"),
        false => message,
    }
}

/// Where `path` is listed, also if it is a bare name.
fn parent(path: &Path) -> &Path {
    let parent = path.parent().filter(|it| !it.as_os_str().is_empty());
    parent.unwrap_or(Path::new("."))
}
