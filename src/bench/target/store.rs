//! Keeps many versions of a project's source in little more space than one.
//!
//! A *store* is a folder of gzipped files, each named by the SHA-256 hash of its contents. A folder
//! of the source is stored as a listing of its entries, so one hash names a whole source tree, and
//! versions share all that they have in common. The cache's `files/` holds the same contents
//! unpacked, and finished builds are hard-linked to those.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};

use super::{Error, cache, folder};
use crate::base::digest::sha256;
use crate::base::disk::{self, IoContext};
use crate::console;

/// The most files and folders that a source may have.
const MAX_ENTRIES: usize = 1_000_000;

/// The time that every unpacked file gets, as seconds since 1970. With equal times `make` remakes
/// no generated file that the project ships, and a file that a build rewrites is easy to tell.
const UNPACKED_AT: Duration = Duration::from_secs(1_000_000_000);

/// The kind of an entry, as the first byte of its row in a listing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum EntryKind {
    File = b'f',
    Executable = b'x',
    /// A symbolic link, whose contents are the path that it leads to.
    Link = b'l',
    Folder = b'd',
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredEntry {
    pub path: PathBuf,
    pub kind: EntryKind,
    pub hash: String,
}

/// A source tree in a store.
#[derive(Debug)]
pub struct StoredSource {
    pub store: PathBuf,
    /// The hash of the top folder's listing.
    pub sha256: String,
}

/// The unpacked contents in the cache. They are not synced, so each is verified when it is read.
pub struct FileCache(PathBuf);

impl FileCache {
    pub fn open() -> Result<Self, Error> {
        cache::private_folder("files").map(Self)
    }

    /// Adds a file's contents, and returns their hash.
    pub fn add(&self, contents: &[u8]) -> Result<String, Error> {
        let hash = sha256(contents);
        let path = path_in(&self.0, &hash);
        if !fs::read(&path).is_ok_and(|present| present == contents) {
            cache::write_shared(&path, contents).io_context("write", &path)?;
        }
        Ok(hash)
    }

    /// Adds the listings of the folders that hold `files`, and returns the top folder's hash.
    pub fn add_listings(&self, files: Vec<StoredEntry>) -> Result<String, Error> {
        let (mut entries, mut folders) = (Vec::new(), BTreeMap::<PathBuf, Vec<_>>::new());
        for file in files {
            let mut parts = file.path.components();
            match (parts.next(), parts.as_path().to_owned()) {
                (Some(top), path) if path != Path::new("") => {
                    let inside = folders.entry(top.as_os_str().into()).or_default();
                    inside.push(StoredEntry { path, ..file });
                }
                _ => entries.push(file),
            }
        }
        for (path, inside) in folders {
            let (kind, hash) = (EntryKind::Folder, self.add_listings(inside)?);
            entries.push(StoredEntry { path, kind, hash });
        }
        self.add(&Vec::from_iter(entries.iter().flat_map(StoredEntry::row)))
    }
}

impl StoredEntry {
    /// Returns the entry's row in a listing: its kind, its hash, its name and a NUL byte.
    fn row(&self) -> Vec<u8> {
        let name = self.path.as_os_str().as_bytes();
        [&[self.kind as u8], self.hash.as_bytes(), name, b"\0"].concat()
    }

    pub fn parse_row(row: &[u8], folder: &Path) -> Option<Self> {
        use EntryKind::{Executable, File, Folder, Link};
        let (&letter, rest) = row.split_first()?;
        let (hash, name) = rest.split_at_checked(64)?;
        let name = Path::new(OsStr::from_bytes(name.strip_suffix(b"\0")?));
        let kinds = [File, Executable, Link, Folder];
        (name.file_name() == Some(name.as_os_str())).then_some(Self {
            path: folder.join(name),
            kind: kinds.into_iter().find(|kind| *kind as u8 == letter)?,
            hash: hex::encode(hex::decode(hash).ok()?),
        })
    }
}

impl StoredSource {
    /// Lays out the source as the new folder `to`.
    pub fn unpack(&self, to: &Path) -> Result<(), Error> {
        let files = FileCache::open()?;
        for entry in self.entries(&files)? {
            if console::is_interrupted() {
                return Err(Error::Interrupted);
            }
            let path = to.join(&entry.path);
            // None of these replaces or follows what is there, so nothing is written outside `to`.
            let created = match entry.kind {
                EntryKind::Folder => fs::create_dir(&path),
                EntryKind::Link => symlink(OsStr::from_bytes(&self.read(&files, &entry)?), &path),
                EntryKind::File => create_file(&path, &self.read(&files, &entry)?, 0o666),
                EntryKind::Executable => create_file(&path, &self.read(&files, &entry)?, 0o777),
            };
            created.io_context("create", &path)?;
        }
        Ok(())
    }

    /// Replaces the files under `root` that a build has left as they were by links to the cache's.
    pub fn share_unchanged_files(&self, root: &Path) -> Result<(), Error> {
        let files = FileCache::open()?;
        let staged = root.with_added_extension("link");
        for entry in self.entries(&files)? {
            let (path, cached) = (root.join(&entry.path), path_in(&files.0, &entry.hash));
            let modified = path.symlink_metadata().and_then(|file| file.modified());
            let is_unchanged = entry.kind == EntryKind::File
                && modified.is_ok_and(|time| time == SystemTime::UNIX_EPOCH + UNPACKED_AT)
                && fs::read(&path).is_ok_and(|contents| sha256(&contents) == entry.hash);
            // Where links cannot be made, the build keeps its copies.
            if is_unchanged && fs::hard_link(&cached, &staged).is_ok() {
                fs::rename(&staged, &path).io_context("write", &path)?;
            }
        }
        Ok(())
    }

    /// Copies the source from the cache into its store, durably.
    pub fn save(&self) -> Result<(), Error> {
        let files = FileCache::open()?;
        let _lock = cache::lock(&self.store.join(".saving"), "saving a source")?;
        for entry in self.entries(&files)? {
            let path = path_in(&self.store, &entry.hash);
            // A power cut before the sync may have left an empty file.
            if !path.metadata().is_ok_and(|file| file.len() > 0) {
                let (contents, mut packed) = (self.read(&files, &entry)?, Vec::new());
                let mut encoder = GzEncoder::new(&contents[..], Compression::default());
                encoder
                    .read_to_end(&mut packed)
                    .io_context("pack", &entry.path)?;
                disk::create_folder(path.parent().unwrap_or(&path))?;
                disk::rewrite(&path, packed)?;
            }
        }
        Ok(disk::sync_tree(&self.store)?)
    }

    /// Lists the top folder and all below it, each folder before its entries.
    fn entries(&self, files: &FileCache) -> Result<Vec<StoredEntry>, Error> {
        let mut entries = vec![StoredEntry {
            path: PathBuf::new(),
            kind: EntryKind::Folder,
            hash: self.sha256.clone(),
        }];
        let mut pending = entries.clone();
        while let Some(folder) = pending.pop() {
            for row in self
                .read(files, &folder)?
                .split_inclusive(|&byte| byte == 0)
            {
                let entry = StoredEntry::parse_row(row, &folder.path);
                let entry = entry.filter(|_| entries.len() < MAX_ENTRIES);
                let entry = entry.ok_or_else(|| {
                    let why = format!("is no listing of at most {MAX_ENTRIES} files");
                    self.damaged(&folder, &why)
                })?;
                pending.extend((entry.kind == EntryKind::Folder).then(|| entry.clone()));
                entries.push(entry);
            }
        }
        Ok(entries)
    }

    /// Returns an entry's contents from the cache, or else from the store.
    fn read(&self, files: &FileCache, entry: &StoredEntry) -> Result<Vec<u8>, Error> {
        let cached = fs::read(path_in(&files.0, &entry.hash));
        if let Some(contents) = cached.ok().filter(|cached| sha256(cached) == entry.hash) {
            return Ok(contents);
        }
        let mut contents = Vec::new();
        let unpacked = File::open(path_in(&self.store, &entry.hash)).and_then(|file| {
            let mut decoder = GzDecoder::new(file).take(folder::MAX_FILE_MIB << 20);
            decoder.read_to_end(&mut contents)
        });
        match unpacked {
            Err(cause) => Err(self.damaged(entry, &format!("cannot be read ({cause})"))),
            Ok(_) if files.add(&contents)? != entry.hash => Err(self.damaged(entry, "is damaged")),
            Ok(_) => Ok(contents),
        }
    }

    fn damaged(&self, entry: &StoredEntry, why: &str) -> Error {
        Error::Invalid(format!(
            "{}, a part of the target's source, {why}. Mined targets need the folder {} that they \
             came with; copy it too, or remove both and mine again",
            path_in(&self.store, &entry.hash).display(),
            folder::file_name(&self.store),
        ))
    }
}

/// Returns the path of a hash's file. Its first two digits name a folder, to keep folders small.
fn path_in(store: &Path, hash: &str) -> PathBuf {
    store.join(&hash[..2]).join(&hash[2..])
}

fn create_file(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let mut options = File::options();
    let mut file = options.write(true).create_new(true).mode(mode).open(path)?;
    file.write_all(contents)?;
    file.set_modified(SystemTime::UNIX_EPOCH + UNPACKED_AT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_names_only_entries_of_its_own_folder() {
        let parse = |name: &str| {
            let row = format!("x{}{name}\0", "ab".repeat(32));
            StoredEntry::parse_row(row.as_bytes(), Path::new("src"))
        };
        let entry = parse("a b.sh").unwrap();
        assert_eq!(entry.path, Path::new("src/a b.sh"));
        assert_eq!(entry.kind, EntryKind::Executable);
        for name in ["", ".", "..", "a/b", "/a", "a/"] {
            assert_eq!(parse(name), None, "{name}");
        }
    }
}
