//! Checks that the temporary folder and the cache can be written, have room and can run programs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use nix::sys::statvfs::statvfs;
use tempfile::TempDir;

use super::{CheckResult, gigabytes};
use crate::bench::target::cache_root;

static SAMPLE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sample"));

const MIN_FREE_BYTES: u64 = 1 << 30;

pub fn temporary() -> CheckResult {
    let (folder, next) = (env::temp_dir(), "set TMPDIR to another folder");
    let cost = "external methods and scenario suites may fail";
    check_folder(&folder, &folder, cost, next)
}

pub fn cache() -> CheckResult {
    let cost = "targets may fail to build or run; your own programs need no cache";
    let next = "set RCABENCH_CACHE to another folder";
    match cache_root().ok().zip(nearest_to_cache()) {
        Some((root, existing)) => check_folder(&root, &existing, cost, next),
        None => CheckResult::limited("there is no home folder to hold it", cost, next),
    }
}

/// Returns the cache folder or its nearest existing ancestor, since a check must not create it.
pub fn nearest_to_cache() -> Option<PathBuf> {
    let root = path::absolute(cache_root().ok()?).ok()?;
    root.ancestors().find(|path| path.exists()).map(Into::into)
}

/// Checks `folder` by trying `existing`, which is the folder or its nearest existing ancestor.
fn check_folder(folder: &Path, existing: &Path, cost: &str, next: &str) -> CheckResult {
    let name = folder.display();
    if let Err(error) = place_sample(existing) {
        return CheckResult::limited(format!("{name}: {error}"), cost, next);
    }
    let Ok(disk) = statvfs(existing) else {
        return CheckResult::ok(name.to_string());
    };
    let room = disk.blocks_available().saturating_mul(disk.fragment_size());
    if room < MIN_FREE_BYTES {
        let found = format!("{name} has only {} MiB free", room >> 20);
        return CheckResult::limited(found, cost, next);
    }
    CheckResult::ok(format!("{name}, {} free", gigabytes(room)))
}

/// Writes the sample program into a new folder in `parent`, and checks that it starts.
pub fn place_sample(parent: &Path) -> io::Result<(TempDir, PathBuf)> {
    let failed = |action: &'static str| {
        move |cause: io::Error| io::Error::other(format!("cannot {action} ({})", cause.kind()))
    };
    let folder =
        TempDir::with_prefix_in("rcabench-doctor-", parent).map_err(failed("write there"))?;
    let program = folder.path().join("sample");
    fs::write(&program, SAMPLE)
        .and_then(|()| fs::set_permissions(&program, Permissions::from_mode(0o700)))
        .map_err(failed("write there"))?;
    // The exit status does not matter, only that the kernel lets the program start.
    let mut run = Command::new(&program);
    let started = run.stdin(Stdio::null()).output();
    started.map_err(failed("run a program there, as on a noexec mount"))?;
    Ok((folder, program))
}
