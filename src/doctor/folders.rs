//! The temporary folder and the cache: whether they take files, have room and run programs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use nix::sys::statvfs::statvfs;
use tempfile::TempDir;

use super::{Finding, gigabytes};
use crate::bench::target::cache_root;

static SAMPLE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sample"));

const ENOUGH_ROOM: u64 = 1 << 30;

pub fn temporary() -> Finding {
    let folder = env::temp_dir();
    judge(
        &folder,
        &folder,
        "external methods and scenario suites may fail",
        "set TMPDIR to another folder",
    )
}

pub fn cache() -> Finding {
    let cost = "targets may fail to build or run; your own programs need no cache";
    let next = "set RCABENCH_CACHE to another folder";
    match cache_root().ok().zip(nearest_to_cache()) {
        Some((root, existing)) => judge(&root, &existing, cost, next),
        None => Finding::limited("there is no home folder to hold it", cost, next),
    }
}

/// The cache or, since we must not create it, the folder in which it would be created.
pub fn nearest_to_cache() -> Option<PathBuf> {
    let root = path::absolute(cache_root().ok()?).ok()?;
    root.ancestors().find(|it| it.exists()).map(Into::into)
}

fn judge(folder: &Path, existing: &Path, cost: &str, next: &str) -> Finding {
    let name = folder.display();
    if let Err(error) = place_sample(existing) {
        return Finding::limited(format!("{name}: {error}"), cost, next);
    }
    let room = statvfs(existing).map(|it| it.blocks_available().saturating_mul(it.fragment_size()));
    match room {
        Ok(room) if room < ENOUGH_ROOM => Finding::limited(
            format!("{name} has only {} MiB free", room >> 20),
            cost,
            next,
        ),
        Ok(room) => Finding::ok(format!("{name}, {} free", gigabytes(room))),
        Err(_) => Finding::ok(name.to_string()),
    }
}

/// Writes the sample program into a new folder in `parent`, and sees that it starts.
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
    // Any status will do: only the kernel's consent is in question.
    let mut run = Command::new(&program);
    let started = run.stdin(Stdio::null()).output();
    started.map_err(failed("run a program there, as on a noexec mount"))?;
    Ok((folder, program))
}
