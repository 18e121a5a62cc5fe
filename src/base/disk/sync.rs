//! Syncs files to the disk before they count as stored, so that a power cut leaves none of them
//! empty.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::thread;

use ignore::WalkBuilder;

use super::{Error, IoContext, IoError, parent};

/// Above this many files one `syncfs` is quicker, though it also waits for other programs' writes.
const MAX_FSYNCS: usize = 2000;
/// Files are synced from many threads, since concurrent syncs share one journal commit.
const THREADS: usize = 32;
const MIN_FILES_PER_THREAD: usize = 8;

/// Syncs a folder and all below it.
pub fn sync_tree(root: &Path) -> Result<(), Error> {
    let synced = match list_tree(root).map(|paths| sync_all(&paths)) {
        Some(Err(cause)) if !is_unsupported(&cause) => Err(cause),
        Some(Ok(())) => Ok(()),
        _ => File::open(root).and_then(|folder| Ok(nix::unistd::syncfs(folder)?)),
    };
    Ok(synced.io_context("write", root)?)
}

fn sync_all(paths: &[PathBuf]) -> io::Result<()> {
    let sync_each = |share: &[PathBuf]| share.iter().try_for_each(|path| sync(path));
    let shares = paths.chunks(paths.len().div_ceil(THREADS).max(MIN_FILES_PER_THREAD));
    thread::scope(|scope| {
        let start = |share| thread::Builder::new().spawn_scoped(scope, move || sync_each(share));
        let threads: Vec<_> = shares.map(start).collect();
        (threads.into_iter()).try_for_each(|thread| thread?.join().expect("syncing does not panic"))
    })
}

/// Syncs a finished folder and renames it to `to`, which must not exist.
pub fn publish(folder: &Path, to: &Path) -> Result<(), Error> {
    sync_tree(folder)?;
    fs::rename(folder, to).io_context("create", to)?;
    sync_folder(parent(to))
}

/// Syncs a folder's entries, which makes a rename in it durable.
pub(super) fn sync_folder(folder: &Path) -> Result<(), Error> {
    match sync(folder) {
        Err(cause) if !is_unsupported(&cause) => Err(IoError::new("write", folder, cause).into()),
        _ => Ok(()),
    }
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Returns whether the sync could not even be tried, as opposed to data having been lost.
fn is_unsupported(cause: &io::Error) -> bool {
    use ErrorKind::{InvalidInput, PermissionDenied, Unsupported, WouldBlock};
    [InvalidInput, PermissionDenied, Unsupported, WouldBlock].contains(&cause.kind())
}

/// Lists `root` and the files and folders below it, unless they are too many or cannot all be
/// listed.
fn list_tree(root: &Path) -> Option<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in WalkBuilder::new(root).standard_filters(false).build() {
        let entry = entry.ok().filter(|_| paths.len() < MAX_FSYNCS)?;
        let kind = entry.file_type()?;
        paths.extend((kind.is_dir() || kind.is_file()).then(|| entry.into_path()));
    }
    Some(paths)
}
