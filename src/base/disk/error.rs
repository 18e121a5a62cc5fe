//! The errors of reading and writing files, and how a full disk is recognised among them.

use std::path::{Path, PathBuf};
use std::{io, iter};

use nix::libc::{EDQUOT, ENOSPC};

use super::SCHEMA;

const MAKE_ROOM: &str = "free some space on that disk, then run the same command again";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] IoError),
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

/// An I/O error, with the action that failed and the file that it was tried on.
#[derive(Debug, thiserror::Error)]
#[error("{}", with_advice(format!("cannot {} {}: {}", .action, .path.display(), .cause), .cause))]
pub struct IoError {
    action: &'static str,
    path: PathBuf,
    #[source]
    cause: io::Error,
}

impl IoError {
    /// Creates the error "cannot `action` `path`: `cause`".
    pub fn new(action: &'static str, path: &Path, cause: io::Error) -> Self {
        Self {
            action,
            path: path.to_owned(),
            cause,
        }
    }
}

pub trait IoContext<T> {
    /// Names the action, such as "read", and the file that it was tried on.
    fn io_context(self, action: &'static str, path: &Path) -> Result<T, IoError>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn io_context(self, action: &'static str, path: &Path) -> Result<T, IoError> {
        self.map_err(|cause| IoError::new(action, path, cause))
    }
}

/// What another program, such as a compiler, printed when it failed. As the source of an error it
/// lets [`is_full`] search that text, which is all that we have of the failure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ToolOutput(pub String);

/// Returns whether `error`, or one of its sources, comes from a full disk or an exhausted quota.
pub fn is_full(error: &(dyn std::error::Error + 'static)) -> bool {
    iter::successors(Some(error), |error| error.source()).any(|error| {
        let mut full = ([ENOSPC, EDQUOT].into_iter()).map(io::Error::from_raw_os_error);
        match (error.downcast_ref::<io::Error>(), error.downcast_ref()) {
            (Some(cause), _) => full.any(|full| full.kind() == cause.kind()),
            (_, Some(ToolOutput(output))) => full.any(|full| {
                // Rust adds " (os error 28)" to the C library's wording.
                let message = full.to_string();
                output.contains(message.split(" (").next().unwrap_or(&message))
            }),
            _ => false,
        }
    })
}

/// Adds the next step to `message`, which describes `error`, if a full disk caused that error.
pub fn with_advice(message: String, error: &(dyn std::error::Error + 'static)) -> String {
    match is_full(error) && !message.contains(MAKE_ROOM) {
        true if message.contains('\n') => format!("{message}\nA disk is full; {MAKE_ROOM}"),
        true => format!("{message}; {MAKE_ROOM}"),
        false => message,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_is_known_by_its_kind_or_by_a_tools_output() {
        let failed = |path, code| {
            let cause = io::Error::from_raw_os_error(code);
            Error::from(IoError::new("write", Path::new(path), cause))
        };
        assert!(is_full(&failed("out", ENOSPC)) && is_full(&failed("out", EDQUOT)));
        assert!(failed("out", ENOSPC).to_string().ends_with(MAKE_ROOM));
        let wording = "No space left on device";
        assert!(!is_full(&failed(wording, nix::libc::EACCES)));
        assert!(is_full(&ToolOutput(format!("ld: {wording}"))));
    }
}
