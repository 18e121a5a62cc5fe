//! Getting files onto the disk before they count, so that a power cut leaves none of them empty.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::thread;

use super::{Error, parent};
use super::{IoContext, IoError};

/// Past this many files one sync of the whole file system is quicker, though it also waits for
/// what other programs have written.
const MOST_FILES: usize = 2000;
/// A file system serves the syncs that wait together with one write to its journal.
const THREADS: usize = 32;
const LEAST_PER_THREAD: usize = 8;

/// Syncs a folder and all below it.
pub fn sync_tree(root: &Path) -> Result<(), Error> {
    let sync_each = |paths: &[PathBuf]| paths.iter().try_for_each(|it| sync(it));
    let synced = list(root).map(|paths| {
        thread::scope(|scope| {
            let shares = paths.chunks(paths.len().div_ceil(THREADS).max(LEAST_PER_THREAD));
            let start =
                |share| thread::Builder::new().spawn_scoped(scope, move || sync_each(share));
            let threads: Vec<_> = shares.map(start).collect();
            (threads.into_iter()).try_for_each(|it| it?.join().expect("syncing does not panic"))
        })
    });
    match synced {
        Some(Err(cause)) if !is_obstacle(&cause) => Err(cause),
        Some(Ok(())) => Ok(()),
        _ => File::open(root).and_then(|folder| Ok(nix::unistd::syncfs(folder)?)),
    }
    .io_context("write", root)
    .map_err(Into::into)
}

/// Gives a finished folder its name, which must be free.
pub fn publish(folder: &Path, to: &Path) -> Result<(), Error> {
    sync_tree(folder)?;
    fs::rename(folder, to).io_context("create", to)?;
    sync_folder(parent(to))
}

/// Syncs the names in a folder.
pub(super) fn sync_folder(folder: &Path) -> Result<(), Error> {
    match sync(folder) {
        Err(cause) if !is_obstacle(&cause) => Err(IoError::new("write", folder, cause).into()),
        _ => Ok(()),
    }
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Whether the sync could not be tried, as opposed to data having been lost.
fn is_obstacle(cause: &io::Error) -> bool {
    use ErrorKind::{InvalidInput, PermissionDenied, Unsupported, WouldBlock};
    [InvalidInput, PermissionDenied, Unsupported, WouldBlock].contains(&cause.kind())
}

/// `None` if there are too many, or some cannot be listed.
fn list(root: &Path) -> Option<Vec<PathBuf>> {
    let (mut paths, mut pending) = (vec![root.to_owned()], vec![root.to_owned()]);
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder).ok()? {
            let entry = entry.ok().filter(|_| paths.len() < MOST_FILES)?;
            let kind = entry.file_type().ok()?;
            pending.extend(kind.is_dir().then(|| entry.path()));
            paths.extend((kind.is_dir() || kind.is_file()).then(|| entry.path()));
        }
    }
    Some(paths)
}
