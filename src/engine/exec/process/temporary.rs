//! Temporary folders that do not pile up, however rcabench ends.
//!
//! Each is locked for as long as it is in use. When a process makes its first one, it removes the
//! unlocked ones, which `kill -9` has left.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{self, Path, PathBuf};
use std::sync::Once;

use nix::unistd::geteuid;

const PREFIX: &str = "rcabench-scratch-";

/// A folder that only this user can enter, and that is removed when this is dropped.
pub struct TemporaryFolder {
    path: PathBuf,
    _lock: File,
}

/// Returns where such folders are made: in memory, so that inputs need not touch the disk, and in
/// `TMPDIR`.
pub(super) fn parents() -> [PathBuf; 2] {
    ["/dev/shm".into(), std::env::temp_dir()]
}

impl TemporaryFolder {
    /// Makes a folder in `TMPDIR`.
    pub fn new() -> io::Result<Self> {
        Self::new_in(&std::env::temp_dir())
    }

    pub(super) fn new_in(parent: &Path) -> io::Result<Self> {
        static SWEPT: Once = Once::new();
        SWEPT.call_once(|| parents().iter().for_each(|parent| sweep(parent)));
        let mut builder = tempfile::Builder::new();
        builder.prefix(PREFIX);
        builder.permissions(Permissions::from_mode(0o700));
        // Another rcabench may sweep the folder before we lock it. Each sweeps once, so this ends.
        loop {
            let path = builder.tempdir_in(path::absolute(parent)?)?.keep();
            let lock = match File::open(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                opened => opened?,
            };
            // On a file system without locks, nobody can sweep either.
            let _ = lock.lock_shared();
            if path.exists() {
                return Ok(Self { path, _lock: lock });
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for TemporaryFolder {
    fn drop(&mut self) {
        // What stays is swept up later.
        let _ = fs::symlink_metadata(&self.path).and_then(|metadata| remove(&self.path, &metadata));
    }
}

/// Removes this user's folders that nobody holds any more.
fn sweep(parent: &Path) {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX)) {
        if let Ok(metadata) = entry.metadata()
            && metadata.is_dir()
            && metadata.uid() == geteuid().as_raw()
            && let Ok(folder) = File::open(entry.path())
            && folder.try_lock().is_ok()
        {
            // A failure is harmless, and the next sweep will try again.
            let _ = remove(&entry.path(), &metadata);
        }
    }
}

pub(super) fn make_accessible(folder: &Path) -> io::Result<()> {
    fs::set_permissions(folder, Permissions::from_mode(0o700))
}

/// Removes a file or a tree, even one that the program has made inaccessible. Follows no symlinks.
pub(super) fn remove(path: &Path, metadata: &Metadata) -> io::Result<()> {
    if !metadata.is_dir() {
        return fs::remove_file(path);
    }
    fs::remove_dir_all(path).or_else(|_| {
        make_accessible(path)?;
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            remove(&entry.path(), &entry.metadata()?)?;
        }
        fs::remove_dir(path)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_abandoned_folders_are_swept() {
        let parent = tempfile::tempdir().unwrap();
        let held = TemporaryFolder::new_in(parent.path()).unwrap();
        let [abandoned, results] =
            ["rcabench-scratch-abandoned", "rcabench-results"].map(|name| parent.path().join(name));
        fs::create_dir_all(abandoned.join("deep")).unwrap();
        fs::create_dir(&results).unwrap();
        sweep(parent.path());
        let kept = [held.path(), &abandoned, &results].map(Path::exists);
        assert_eq!(kept, [true, false, true]);
    }
}
