//! Creates, replaces and removes single files, which are as private as the inputs that they come
//! from.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::lock::saving_monitor;
use super::sync::sync_folder;
use super::{Error, IoContext, Lock, parent, privacy};
use crate::base::text;

/// The newest version of our JSON files, which each states under the key `schema`.
pub const SCHEMA: u64 = 1;

/// A size above every limit on reading, so that the version of any readable file is checked.
const MAX_JSON_MIB: u64 = 4096;

/// The end of the hidden name under which a file is written.
const PARTIAL_SUFFIX: &str = ".rcabench-partial";

/// Creates a folder and those above it, unless they are there.
pub fn create_folder(path: &Path) -> Result<(), Error> {
    let mut builder = DirBuilder::new();
    builder.recursive(true).mode(privacy::mode(path, 0o777));
    Ok(builder.create(path).io_context("create the folder", path)?)
}

/// Writes a file directly, so it is only for uncommitted folders such as a [`super::Staging`].
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), Error> {
    let written = create(path).and_then(|mut file| file.write_all(contents.as_ref()));
    Ok(written.io_context("write", path)?)
}

/// Replaces a file by renaming, without a sync or a lock. If we are killed, it is the old or the
/// new one.
pub fn rewrite(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), Error> {
    let partial = partial_path(path);
    write(&partial, contents)?;
    Ok(fs::rename(&partial, path).io_context("write", path)?)
}

/// Creates or truncates a file, and applies the privacy rules to its mode even if it existed.
fn create(path: &Path) -> io::Result<File> {
    let (usual, allowed) = (0o666, privacy::mode(path, 0o666));
    let mut options = File::options();
    options.write(true).create(true).truncate(true);
    let file = options.mode(allowed).open(path)?;
    if allowed != usual {
        let mode = file.metadata()?.permissions().mode() & 0o777;
        if mode != privacy::mode(path, mode) {
            // This fails on a file system without modes, where nothing more can be done.
            let _ = file.set_permissions(Permissions::from_mode(privacy::mode(path, mode)));
        }
    }
    Ok(file)
}

/// Returns the hidden name under which `path` is written. The name is always the same, so that the
/// next attempt overwrites what a killed one has left.
fn partial_path(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default();
    let parts = [".".as_ref(), name, PARTIAL_SUFFIX.as_ref()];
    path.with_file_name(OsString::from_iter(parts))
}

/// Replaces a file by renaming, with a lock and a sync, and creates its folder if need be.
pub fn write_atomically(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), Error> {
    refuse_newer(path)?;
    let partial = partial_path(path);
    let _lock = Lock::wait(&partial, "saving", &saving_monitor())?;
    let written = create(&partial).and_then(|mut file| {
        file.write_all(contents.as_ref())?;
        file.sync_all()?;
        fs::rename(&partial, path)
    });
    if written.is_err() {
        drop(fs::remove_file(&partial));
    }
    written.io_context("write", path)?;
    sync_folder(parent(path))
}

/// Removes a file or a folder, if it is there.
pub fn remove(path: &Path) -> Result<(), Error> {
    let removed = match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    };
    Ok(removed.io_context("remove", path)?)
}

/// Removes the files that killed writers have left in a folder.
pub(super) fn remove_leftovers(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        if path.to_string_lossy().ends_with(PARTIAL_SUFFIX)
            && let Ok(Some(_lock)) = Lock::try_take(&path)
        {
            drop(fs::remove_file(path));
        }
    }
}

/// Fails if a later release wrote the file. One that cannot be read is no reason to stop.
pub(super) fn refuse_newer(path: &Path) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct VersionedFile {
        schema: u64,
    }

    if path.extension() == Some("json".as_ref())
        && path.is_file()
        && let Ok(json) = text::read(path, MAX_JSON_MIB)
        && let Ok(VersionedFile { schema }) = serde_json::from_str(&json)
        && schema > SCHEMA
    {
        return Err(Error::TooNew(path.to_owned(), schema));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rival_writers_leave_one_whole_file() {
        let root = tempfile::tempdir().unwrap();
        let path = &root.path().join("file");
        std::thread::scope(|scope| {
            for byte in 1..5 {
                let contents = vec![byte; 1000 * usize::from(byte)];
                let write = move |_| write_atomically(path, &contents).unwrap();
                scope.spawn(move || (0..3).for_each(write));
            }
        });
        let found = fs::read(path).unwrap();
        assert_eq!(found, vec![found[0]; 1000 * usize::from(found[0])]);
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
    }
}
