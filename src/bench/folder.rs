//! Folders of results, which are whole or absent however suddenly we are killed.
//!
//! Files are written to a staging folder inside, and moved out with the marker last. A staging
//! folder without a marker thus shows that whatever lies around is ours and unfinished.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::Error;

const STAGING: &str = ".partial";
const STALE: &str = ".stale";

/// What one kind of result consists of.
pub struct Layout {
    /// The file that makes the result count.
    pub marker: &'static str,
    pub others: &'static [&'static str],
}

/// The place of one result. Files that its layout does not name are left alone.
pub struct Folder<'a> {
    path: &'a Path,
    layout: &'static Layout,
}

impl Layout {
    pub fn at<'a>(&'static self, path: &'a Path) -> Folder<'a> {
        Folder { path, layout: self }
    }
}

impl Folder<'_> {
    pub fn is_complete(&self) -> bool {
        self.path.join(self.layout.marker).exists()
    }

    /// Refuses a folder in which a commit would destroy something unasked.
    pub fn check_writable(&self, overwrite: bool) -> Result<(), Error> {
        if self.is_complete() {
            return match overwrite {
                true => Ok(()),
                false => Err(Error::Occupied(self.path.to_owned())),
            };
        }
        let mut others = self.layout.others.iter().map(|name| self.path.join(name));
        match others.find(|path| path.symlink_metadata().is_ok()) {
            Some(path) if !self.path.join(STAGING).exists() => Err(Error::InTheWay(path)),
            _ => Ok(()),
        }
    }

    /// Has `write` fill an empty folder, then puts its files in the place of any older result.
    pub fn commit(&self, write: impl FnOnce(&Path) -> Result<(), Error>) -> Result<(), Error> {
        let staging = self.path.join(STAGING);
        // A level deeper, so that clearing an earlier attempt keeps the sign that there was one.
        let fresh = staging.join("new");
        remove(&fresh)?;
        fs::create_dir_all(&fresh).map_err(Error::io("create", &fresh))?;
        write(&fresh)?;
        remove(&self.path.join(self.layout.marker))?;
        for name in self.layout.others.iter().chain([&self.layout.marker]) {
            let (from, to) = (fresh.join(name), self.path.join(name));
            remove(&to)?;
            if from.exists() {
                fs::rename(&from, &to).map_err(Error::io("write", &to))?;
            }
        }
        remove(&staging)
    }

    /// Moves the result, and the files `also`, to a hidden folder inside that is called `name`.
    pub fn set_aside(&self, name: &str, also: &[&str]) -> Result<(), Error> {
        let staging = self.path.join(STAGING);
        fs::create_dir_all(&staging).map_err(Error::io("create", &staging))?;
        let (stale, name) = (
            self.path.join(STALE),
            if name.is_empty() { "built-in" } else { name },
        );
        let numbered = (1..).map(|number| stale.join(format!("{name:.8}-{number}")));
        let aside = numbered.into_iter().find(|it| !it.exists());
        let aside = aside.expect("some number is free");
        fs::create_dir_all(&aside).map_err(Error::io("create", &aside))?;
        for name in [&[self.layout.marker], self.layout.others, also].concat() {
            let from = self.path.join(name);
            if from.exists() {
                fs::rename(&from, aside.join(name)).map_err(Error::io("move", &from))?;
            }
        }
        remove(&staging)
    }
}

pub fn remove(path: &Path) -> Result<(), Error> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
    .map_err(Error::io("remove", path))
}

/// Writes one file in a staging folder.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), Error> {
    fs::write(path, contents).map_err(Error::io("write", path))
}

/// Writes a file that stands on its own, so that it is whole or absent.
pub fn write_atomically(path: &Path, contents: &str) -> Result<(), Error> {
    let attempt = || -> io::Result<()> {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let unfinished = path.with_added_extension("partial");
        let mut file = File::create(&unfinished)?;
        file.write_all(contents.as_bytes())?;
        file.sync_all()?;
        fs::rename(unfinished, path)
    };
    attempt().map_err(Error::io("write", path))
}

/// Keeps other runs out of some folders until it is dropped or the process dies.
pub struct Lock {
    _held: Vec<File>,
}

/// Creates the folders, and proves that they can be written before any work is spent.
pub fn lock(folders: &[PathBuf]) -> Result<Lock, Error> {
    take(folders, File::try_lock)
}

/// As [`lock`], but lets in others that only share them too.
pub fn share(folders: &[PathBuf]) -> Result<Lock, Error> {
    take(folders, File::try_lock_shared)
}

fn take(folders: &[PathBuf], how: fn(&File) -> Result<(), TryLockError>) -> Result<Lock, Error> {
    let (mut held, mut seen) = (Vec::new(), Vec::new());
    for folder in folders {
        fs::create_dir_all(folder).map_err(Error::io("create the folder", folder))?;
        tempfile::tempfile_in(folder).map_err(Error::io("write in", folder))?;
        let real = folder.canonicalize().map_err(Error::io("open", folder))?;
        if seen.contains(&real) {
            continue;
        }
        let file = File::open(&real).map_err(Error::io("open", folder))?;
        // Some network file systems cannot lock a folder; that is no reason to refuse them.
        if let Err(TryLockError::WouldBlock) = how(&file) {
            return Err(Error::Busy(folder.clone()));
        }
        held.push(file);
        seen.push(real);
    }
    Ok(Lock { _held: held })
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAYOUT: Layout = Layout {
        marker: "done",
        others: &["data"],
    };

    fn fill(staging: &Path, text: &str) -> Result<(), Error> {
        write(&staging.join("data"), text)?;
        write(&staging.join("done"), "")
    }

    #[test]
    fn a_failed_commit_keeps_the_older_result() {
        let root = tempfile::tempdir().unwrap();
        let folder = LAYOUT.at(root.path());
        folder.commit(|staging| fill(staging, "old")).unwrap();
        let failed = folder.commit(|staging| {
            fill(staging, "new")?;
            write(&staging.join("no/such/folder"), "")
        });
        assert!(failed.is_err() && folder.is_complete());
        assert_eq!(fs::read(root.path().join("data")).unwrap(), b"old");
        assert!(matches!(
            folder.check_writable(false),
            Err(Error::Occupied(_))
        ));
    }

    #[test]
    fn our_leftovers_are_replaced_but_a_strangers_file_is_not() {
        let root = tempfile::tempdir().unwrap();
        let folder = LAYOUT.at(root.path());
        fs::write(root.path().join("data"), "left").unwrap();
        assert!(matches!(
            folder.check_writable(true),
            Err(Error::InTheWay(_))
        ));
        fs::create_dir(root.path().join(STAGING)).unwrap();
        folder.check_writable(false).unwrap();
        folder.commit(|staging| fill(staging, "new")).unwrap();
        assert_eq!(fs::read(root.path().join("data")).unwrap(), b"new");
        assert!(!root.path().join(STAGING).exists());
    }

    #[test]
    fn a_folder_has_one_writer() {
        let root = tempfile::tempdir().unwrap();
        let twice = [root.path().to_owned(), root.path().join(".")];
        let _first = lock(&twice).unwrap();
        assert!(matches!(lock(&twice), Err(Error::Busy(_))));
    }
}
