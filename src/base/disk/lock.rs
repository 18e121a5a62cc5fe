//! Keeping other writers out. Every lock is a `flock`, so none outlives its process.
//!
//! Some network file systems cannot lock; that is no reason to refuse them.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use super::{Error, create_folder, file, parent, remove};
use super::{IoContext, IoError};
use crate::base::monitor::Monitor;

const POLL: Duration = Duration::from_millis(20);
const RETRIES: u32 = 10;
const LOCK: &str = "lock";

/// Held until it is dropped.
pub struct Lock(Vec<File>);

/// Creates the folders and proves that they can be written, before any work is spent. Refuses
/// those that another run has.
pub fn lock(folders: &[PathBuf]) -> Result<Lock, Error> {
    claim(folders, File::try_lock)
}

/// As [`lock`], but lets in others that only share them too.
pub fn share(folders: &[PathBuf]) -> Result<Lock, Error> {
    claim(folders, File::try_lock_shared)
}

fn claim(folders: &[PathBuf], how: fn(&File) -> Result<(), TryLockError>) -> Result<Lock, Error> {
    let (mut held, mut seen) = (Lock(Vec::new()), HashSet::new());
    for folder in folders {
        create_folder(folder)?;
        tempfile::tempfile_in(folder).io_context("write in", folder)?;
        let real = folder.canonicalize().io_context("open", folder)?;
        if !seen.insert(real.clone()) {
            continue;
        }
        let file = File::open(&real).io_context("open", folder)?;
        if let Err(TryLockError::WouldBlock) = how(&file) {
            return Err(Error::Busy(folder.clone()));
        }
        file::sweep(folder);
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
                // Its last holder has just removed the folder.
                Err(cause) if cause.kind() == ErrorKind::NotFound && retries.next().is_some() => {}
                Err(cause) => return Err(IoError::new("create", path, cause).into()),
                Ok(None) if monitor.is_cancelled() => return Err(Error::Interrupted),
                Ok(None) => {
                    let progress = waiting.get_or_insert_with(|| monitor.progress(label, None));
                    progress.set(0, "waiting for another process that is doing the same");
                    thread::sleep(POLL);
                }
            }
        }
    }

    /// `None` if another has it.
    pub(super) fn try_take(path: &Path) -> io::Result<Option<Self>> {
        let mut options = File::options();
        let file = options.read(true).append(true).create(true).open(path)?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Ok(None);
        }
        // The last holder may have removed or renamed the file since we opened it.
        let opened = file.metadata()?.ino();
        let is_current = path.metadata().is_ok_and(|it| it.ino() == opened);
        Ok(is_current.then(|| Self(vec![file])))
    }

    /// An empty standard input that shares the lock from [`Lock::wait`]. If we are killed, a tool
    /// that was given it keeps the next process out until it has been ended too.
    pub fn as_stdin(&self) -> io::Result<File> {
        self.0[0].try_clone()
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being started has the descriptor too.
        self.0.iter().for_each(|file| drop(file.unlock()));
    }
}

/// A folder for unfinished work, with one user at a time. It goes when this is dropped, or else
/// when its next user is done.
pub struct WorkFolder {
    path: PathBuf,
    /// Whether it holds something that the next user needs.
    pub(super) stays: bool,
    _lock: Lock,
}

impl WorkFolder {
    /// Waits for the folder, and clears it.
    pub fn take(path: &Path, label: &str, monitor: &Monitor) -> Result<Self, Error> {
        let place = Self::wait(path, label, monitor)?;
        place.clear()?;
        Ok(place)
    }

    /// Removes the folder if a killed process has left it.
    pub fn sweep(path: &Path) {
        drop(Self::abandoned(path));
    }

    pub(super) fn wait(path: &Path, label: &str, monitor: &Monitor) -> Result<Self, Error> {
        refuse_link(path)?;
        Ok(Self::held(
            path,
            Lock::wait(&path.join(LOCK), label, monitor)?,
        ))
    }

    /// `None` if there is no such folder, or it is in use.
    pub(super) fn abandoned(path: &Path) -> Option<Self> {
        refuse_link(path).ok()?;
        Some(Self::held(path, Lock::try_take(&path.join(LOCK)).ok()??))
    }

    fn held(path: &Path, _lock: Lock) -> Self {
        Self {
            path: path.to_owned(),
            stays: false,
            _lock,
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn clear(&self) -> Result<(), Error> {
        let entries = fs::read_dir(&self.path).io_context("read", &self.path)?;
        let mut entries = entries.flatten().filter(|it| it.file_name() != LOCK);
        entries.try_for_each(|it| remove(&it.path()))
    }
}

/// Results may come from anywhere, and a link in the place of a hidden folder of ours would have
/// us empty the folder that it leads to.
pub(super) fn refuse_link(path: &Path) -> Result<(), Error> {
    match path.is_symlink() {
        true => Err(Error::InTheWay(path.to_owned())),
        false => Ok(()),
    }
}

impl Drop for WorkFolder {
    fn drop(&mut self) {
        // The lock goes last, and the folder only if no other has taken it meanwhile.
        if !self.stays && self.clear().is_ok() {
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
