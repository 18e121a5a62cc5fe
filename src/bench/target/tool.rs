//! Running build scripts, with a log, progress and Ctrl-C.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use super::error::Error;
use crate::base::disk::IoContext;
use crate::base::disk::Lock;
use crate::base::progress;
use crate::base::text;
use crate::engine::exec;

/// With less room than this, a failure is put down to the disk.
const LEAST_ROOM: usize = 64 << 10;

/// Finds a program on `PATH`.
pub fn find(tool: &str, remedy: &str) -> Result<PathBuf, Error> {
    which::which(tool).map_err(|_| Error::MissingTool {
        tool: tool.to_owned(),
        remedy: remedy.to_owned(),
    })
}

/// Runs `command` to its end, adding its output to `log`. Nothing that it starts outlives it or us.
pub fn run(
    command: &mut Command,
    log: &Path,
    lock: &Lock,
    label: &str,
) -> Result<ExitStatus, Error> {
    command.stdin(
        lock.as_stdin()
            .io_context("start", command.get_program().as_ref())?,
    );
    let status = exec::run_logged(command, log, label, progress::monitor())?;
    let status = status.ok_or(Error::Interrupted)?;
    // On a full disk the tool's own complaint may not have reached the log.
    if !status.success() {
        let tried = tempfile::tempfile_in(log.parent().unwrap_or(log));
        let tried = tried.and_then(|mut file| file.write_all(&[0; LEAST_ROOM]));
        tried.io_context("write", log)?;
    }
    Ok(status)
}

/// The last lines of a log, indented.
pub fn tail(log: &Path) -> String {
    text::tail(&fs::read(log).unwrap_or_default())
}
