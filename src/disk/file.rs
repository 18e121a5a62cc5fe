//! Single files.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::sync::sync_folder;
use super::{Error, Lock, parent};
use crate::text;

/// The newest version of our JSON files, which each states under the key `schema`.
pub const SCHEMA: u64 = 1;

/// Beyond every limit on a file that we read.
const LARGEST_MIB: u64 = 4096;

/// Ends the hidden name under which a file is written.
const UNFINISHED: &str = ".rcabench-partial";

/// Creates a folder and those above it, unless they are there.
pub fn create_folder(path: &Path) -> Result<(), Error> {
    fs::create_dir_all(path).map_err(Error::io("create the folder", path))
}

/// Writes one file in a folder that does not count yet, such as a [`super::Staging`].
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), Error> {
    fs::write(path, contents).map_err(Error::io("write", path))
}

/// As [`write`], for a file that is read if we are killed: it is then the old or the new one.
pub fn rewrite(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), Error> {
    let unfinished = unfinished_name(path);
    let written = fs::write(&unfinished, contents).and_then(|()| fs::rename(&unfinished, path));
    written.map_err(Error::io("write", path))
}

/// It is always the same, so that the next attempt takes the place of a killed one.
fn unfinished_name(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default();
    path.with_file_name(OsString::from_iter([
        ".".as_ref(),
        name,
        UNFINISHED.as_ref(),
    ]))
}

/// Writes a file that stands on its own, and its folder. It is the old or the new one at any time.
pub fn write_atomically(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), Error> {
    refuse_newer(path)?;
    let unfinished = unfinished_name(path);
    let _lock = Lock::wait(&unfinished, "saving")?;
    let written = File::create(&unfinished).and_then(|mut file| {
        file.write_all(contents.as_ref())?;
        file.sync_all()?;
        fs::rename(&unfinished, path)
    });
    if written.is_err() {
        drop(fs::remove_file(&unfinished));
    }
    written.map_err(Error::io("write", path))?;
    sync_folder(parent(path))
}

/// Removes a file or a folder, if it is there.
pub fn remove(path: &Path) -> Result<(), Error> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
    .map_err(Error::io("remove", path))
}

/// Removes the files that killed writers have left in a folder.
pub(super) fn sweep(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().ends_with(UNFINISHED)
            && let Ok(Some(_lock)) = Lock::try_take(&entry.path())
        {
            drop(fs::remove_file(entry.path()));
        }
    }
}

/// Fails if a later release wrote the file. One that cannot be read is no reason to stop.
pub(super) fn refuse_newer(path: &Path) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct Version {
        schema: u64,
    }

    if path.extension().is_some_and(|it| it == "json")
        && path.is_file()
        && let Ok(json) = text::read(path, LARGEST_MIB)
        && let Ok(Version { schema }) = serde_json::from_str(&json)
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
                scope
                    .spawn(move || (0..3).for_each(|_| write_atomically(path, &contents).unwrap()));
            }
        });
        let found = fs::read(path).unwrap();
        assert_eq!(found, vec![found[0]; 1000 * usize::from(found[0])]);
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
    }
}
