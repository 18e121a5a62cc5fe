//! Keeps other writers out of a folder. Every lock is a `flock`, so none outlives its process.
//!
//! On a network file system that cannot lock, we go on without the lock rather than refuse to work.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use super::{Error, IoContext, IoError, create_folder, file, parent, remove};
use crate::base::monitor::Monitor;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const RETRIES: u32 = 10;
const LOCK: &str = "lock";

/// The monitor that is used while a save or a read waits for another process's save.
static SAVING_MONITOR: OnceLock<Monitor> = OnceLock::new();

/// Sets [`SAVING_MONITOR`]. It is process-wide, so only the command line may call this.
pub fn monitor_saving(monitor: &Monitor) {
    SAVING_MONITOR.get_or_init(|| monitor.clone());
}

pub(super) fn saving_monitor() -> Monitor {
    SAVING_MONITOR.get().cloned().unwrap_or_default()
}

/// A lock on some files or folders, which is held until it is dropped.
pub struct Lock(Vec<File>);

/// Creates and locks the folders, and checks that they can be written before any work is spent.
/// Fails if another analysis has locked one.
pub fn lock(folders: &[PathBuf]) -> Result<Lock, Error> {
    lock_with(folders, File::try_lock)
}

/// Works as [`lock`] does, but takes shared locks.
pub fn share(folders: &[PathBuf]) -> Result<Lock, Error> {
    lock_with(folders, File::try_lock_shared)
}

fn lock_with(
    folders: &[PathBuf],
    try_lock: fn(&File) -> Result<(), TryLockError>,
) -> Result<Lock, Error> {
    let (mut held, mut seen) = (Lock(Vec::new()), HashSet::new());
    for folder in folders {
        create_folder(folder)?;
        tempfile::tempfile_in(folder).io_context("write in", folder)?;
        let real = folder.canonicalize().io_context("open", folder)?;
        if !seen.insert(real.clone()) {
            continue;
        }
        let file = File::open(&real).io_context("open", folder)?;
        if let Err(TryLockError::WouldBlock) = try_lock(&file) {
            return Err(Error::Busy(folder.clone()));
        }
        file::remove_leftovers(folder);
        held.0.push(file);
    }
    Ok(held)
}

impl Lock {
    /// Creates the file `path`, and waits until no other process or thread has it locked.
    pub fn wait(path: &Path, label: &str, monitor: &Monitor) -> Result<Self, Error> {
        let (mut waiting, mut retries) = (None, 0..RETRIES);
        loop {
            create_folder(parent(path))?;
            match Self::try_take(path) {
                Ok(Some(lock)) => return Ok(lock),
                // The previous holder of the lock has just removed the folder.
                Err(cause) if cause.kind() == ErrorKind::NotFound && retries.next().is_some() => {}
                Err(cause) => return Err(IoError::new("create", path, cause).into()),
                Ok(None) if monitor.is_cancelled() => return Err(Error::Interrupted),
                Ok(None) => {
                    let progress = waiting.get_or_insert_with(|| monitor.progress(label, None));
                    progress.set(0, "waiting for another process that is doing the same");
                    thread::sleep(POLL_INTERVAL);
                }
            }
        }
    }

    /// Creates and locks the file `path`. Returns `None` if another process or thread has it
    /// locked.
    pub(super) fn try_take(path: &Path) -> io::Result<Option<Self>> {
        let mut options = File::options();
        let file = options.read(true).append(true).create(true).open(path)?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Ok(None);
        }
        // The last holder may have removed or renamed the file since we opened it.
        let opened = file.metadata()?.ino();
        let is_current = path.metadata().is_ok_and(|current| current.ino() == opened);
        Ok(is_current.then(|| Self(vec![file])))
    }

    /// Duplicates the empty file from [`Lock::wait`], to be a child's standard input. The child
    /// then shares the lock, and keeps other processes out until it ends, even if we are killed.
    pub fn as_stdin(&self) -> io::Result<File> {
        self.0[0].try_clone()
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing would not unlock while a child between fork and exec has the descriptor too.
        self.0.iter().for_each(|file| drop(file.unlock()));
    }
}

/// A locked folder for unfinished work. It is removed on drop or, after a kill, by the next holder.
pub struct WorkFolder {
    path: PathBuf,
    /// Whether the folder holds something that its next holder needs.
    pub(super) keep_on_drop: bool,
    _lock: Lock,
}

impl WorkFolder {
    /// Waits for the folder's lock, and empties the folder.
    pub fn take(path: &Path, label: &str, monitor: &Monitor) -> Result<Self, Error> {
        let work = Self::wait(path, label, monitor)?;
        work.clear()?;
        Ok(work)
    }

    /// Removes the folder if a killed process has left it.
    pub fn sweep(path: &Path) {
        drop(Self::take_abandoned(path));
    }

    /// Waits for the folder's lock, and keeps what the previous holder has left.
    pub(super) fn wait(path: &Path, label: &str, monitor: &Monitor) -> Result<Self, Error> {
        refuse_link(path)?;
        let lock = Lock::wait(&path.join(LOCK), label, monitor)?;
        Ok(Self::new(path, lock))
    }

    /// Takes the folder if it exists and is not in use.
    pub(super) fn take_abandoned(path: &Path) -> Option<Self> {
        refuse_link(path).ok()?;
        Some(Self::new(path, Lock::try_take(&path.join(LOCK)).ok()??))
    }

    fn new(path: &Path, _lock: Lock) -> Self {
        Self {
            path: path.to_owned(),
            keep_on_drop: false,
            _lock,
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn clear(&self) -> Result<(), Error> {
        let entries = fs::read_dir(&self.path).io_context("read", &self.path)?;
        let mut entries = entries.flatten().filter(|entry| entry.file_name() != LOCK);
        entries.try_for_each(|entry| remove(&entry.path()))
    }
}

/// Fails if `path` is a symbolic link. Results may come from anywhere, and a link in the place of a
/// hidden folder of ours would have us empty the folder that it leads to.
pub(super) fn refuse_link(path: &Path) -> Result<(), Error> {
    match path.is_symlink() {
        true => Err(Error::InTheWay(path.to_owned())),
        false => Ok(()),
    }
}

impl Drop for WorkFolder {
    fn drop(&mut self) {
        // The lock file is removed last. `remove_dir` fails if another process has made a new one.
        if !self.keep_on_drop && self.clear().is_ok() {
            drop(fs::remove_file(self.path.join(LOCK)).and_then(|()| fs::remove_dir(&self.path)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_has_one_writer() {
        let root = tempfile::tempdir().unwrap();
        let twice = [root.path().to_owned(), root.path().join(".")];
        let first = lock(&twice).unwrap();
        assert!(matches!(lock(&twice), Err(Error::Busy(_))));
        drop(first);
        lock(&twice).unwrap();
    }
}
