//! Copies a commit's files from the repository into the cache, as a source that a target can store.
//!
//! Targets are made to be shared, so secrets and compiled files are left out, as by `target new`.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::git::{Repository, TreeEntry};
use super::pattern::PathPatterns;
use crate::base::sync::lock;
use crate::bench::target::draft::secrets;
use crate::bench::target::store::{EntryKind, FileCache, StoredEntry};
use crate::bench::target::{Error, folder};

const SUBMODULE_MODE: &str = "160000";

pub struct Snapshots {
    files: FileCache,
    leave_out: PathPatterns,
    include: PathPatterns,
    /// By path and blob, the hash of each file that has been read, or `None` if it is left out.
    known: Mutex<HashMap<(PathBuf, String), Option<String>>>,
    secrets: Mutex<BTreeSet<PathBuf>>,
    absent_submodules: Mutex<BTreeSet<PathBuf>>,
}

impl Snapshots {
    pub fn new(leave_out: PathPatterns, include: PathPatterns) -> Result<Self, Error> {
        Ok(Self {
            files: FileCache::open()?,
            leave_out,
            include,
            known: Mutex::default(),
            secrets: Mutex::default(),
            absent_submodules: Mutex::default(),
        })
    }

    /// Puts the commit's source in the cache, and returns the hash that names it.
    pub fn take(&self, repository: &Repository, commit: &str) -> Result<String, Error> {
        self.files
            .add_listings(self.add_files(repository, commit, Path::new(""))?)
    }

    /// Returns the files that have been left out so far because they look secret.
    pub fn secrets(&self) -> BTreeSet<PathBuf> {
        lock(&self.secrets).clone()
    }

    /// Returns a submodule that has been left out because it is not checked out, if there is one.
    pub fn absent_submodule(&self) -> Option<PathBuf> {
        lock(&self.absent_submodules).first().cloned()
    }

    /// Adds the files of a commit, and of the submodules that are checked out, below `prefix`.
    fn add_files(
        &self,
        repository: &Repository,
        commit: &str,
        prefix: &Path,
    ) -> Result<Vec<StoredEntry>, Error> {
        let (mut stored, mut blobs) = (Vec::new(), Vec::new());
        for entry in repository.tree(commit)? {
            let path = prefix.join(&entry.path);
            if self.leave_out.matches(&path) && !self.include.matches(&path) {
                continue;
            } else if entry.mode != SUBMODULE_MODE {
                blobs.push(TreeEntry { path, ..entry });
            } else if let Some(inner) = repository.submodule(&entry.path, &entry.object) {
                stored.extend(self.add_files(&inner, &entry.object, &path)?);
            } else {
                lock(&self.absent_submodules).insert(path);
            }
        }
        let key = |blob: &TreeEntry| (blob.path.clone(), blob.object.clone());
        let mut known = lock(&self.known);
        let unread = Vec::from_iter(blobs.iter().filter(|blob| !known.contains_key(&key(blob))));
        let objects = Vec::from_iter(unread.iter().map(|blob| blob.object.as_str()));
        repository.read_blobs(&objects, |index, contents| {
            let is_kept = self.may_share(&unread[index].path, &contents);
            let hash = is_kept.then(|| self.files.add(&contents)).transpose()?;
            known.insert(key(unread[index]), hash);
            Ok(())
        })?;
        stored.extend(blobs.into_iter().filter_map(|blob| {
            Some(StoredEntry {
                hash: known.get(&key(&blob))?.clone()?,
                kind: match blob.mode.as_str() {
                    "120000" => EntryKind::Link,
                    "100755" => EntryKind::Executable,
                    _ => EntryKind::File,
                },
                path: blob.path,
            })
        }));
        Ok(stored)
    }

    fn may_share(&self, path: &Path, contents: &[u8]) -> bool {
        !self.is_secret(path, contents)
            && (self.include.matches(path) || !folder::is_compiled(contents))
    }

    /// Returns whether a file looks secret and the user has not allowed it, and then remembers it.
    pub fn is_secret(&self, path: &Path, contents: &[u8]) -> bool {
        let has_secret_name =
            |part: &Path| secrets::has_secret_name(&folder::file_name(part), part != path);
        let is_secret = !self.include.matches(path)
            && (path.ancestors().any(has_secret_name) || secrets::holds_secret(path, contents));
        lock(&self.secrets).extend(is_secret.then(|| path.to_owned()));
        is_secret
    }
}
