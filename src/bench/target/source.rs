//! Gets a program's source archive from a registry or from the user, and keeps it in the cache.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::cache::CacheKey;
use super::store::StoredSource;
use super::{Error, Recipe, Target, archive, cache, folder, mirror};
use crate::base::digest::sha256;
use crate::base::disk::{self, IoContext};
use crate::console;

/// Where a program's source comes from.
#[derive(Debug)]
pub enum Source {
    Archive(SourceArchive),
    Stored(StoredSource),
}

impl Source {
    /// Lays out the source as the new folder `to`.
    pub fn unpack(&self, to: &Path) -> Result<(), Error> {
        match self {
            Self::Archive(archive) => archive.unpack(to),
            Self::Stored(stored) => stored.unpack(to),
        }
    }

    /// Returns whether the user supplied the source, and only its owner can read it.
    pub fn is_private(&self) -> bool {
        let path = match self {
            Self::Stored(stored) => &stored.store,
            Self::Archive(archive) => match &archive.origin {
                ArchiveOrigin::Supplied(path) => path,
                _ => return false,
            },
        };
        path.metadata()
            .is_ok_and(|file| folder::is_owner_only(&file))
    }

    /// Adds what identifies the source's files to `key`.
    pub fn add_to(&self, key: &mut CacheKey) {
        match self {
            Self::Stored(stored) => key.add(&stored.sha256),
            Self::Archive(archive) => {
                key.add(&archive.sha256);
                for path in archive.inner.iter().chain([&archive.folder]) {
                    key.add(path.as_os_str().as_bytes());
                }
            }
        }
    }
}

/// An archive, known by its hash, and the folder in it that holds the program.
#[derive(Debug)]
pub struct SourceArchive {
    pub origin: ArchiveOrigin,
    pub file: String,
    pub sha256: String,
    /// An archive inside the archive, in which `folder` then lies.
    pub inner: Option<PathBuf>,
    pub folder: PathBuf,
}

#[derive(Debug)]
pub enum ArchiveOrigin {
    Crate {
        name: String,
        version: String,
    },
    Debian {
        package: String,
    },
    /// The user puts the archive at this path, or imports it.
    Supplied(PathBuf),
}

/// Caches the user's copy of an archive that one of `targets` needs, to avoid the download.
pub fn import_archive(path: &Path, targets: &[&Target]) -> Result<(), Error> {
    let found = archive::sha256(path)?;
    let sources = targets.iter().filter_map(|target| match &target.recipe {
        Recipe::Native(recipe) => recipe.source.as_ref(),
        Recipe::Classic(_) => None,
    });
    let mut wanted = std::collections::BTreeSet::new();
    for source in sources {
        let Source::Archive(source) = source else {
            continue;
        };
        if source.sha256 == found {
            let cached = source.cache_path()?;
            let _lock = cache::lock(&cached, &source.file)?;
            return source.copy(path, &cached);
        }
        wanted.insert(format!("\n  {}  {}", source.sha256, source.file));
    }
    Err(Error::Invalid(format!(
        "{} has the SHA-256 {found}, and is not among the archives needed:{}",
        path.display(),
        wanted.into_iter().collect::<String>()
    )))
}

impl SourceArchive {
    /// Unpacks the program as the new folder `to`.
    fn unpack(&self, to: &Path) -> Result<(), Error> {
        let outer = self.fetch()?;
        let Some(inner) = &self.inner else {
            return archive::unpack(&outer, &self.file, &self.folder, to);
        };
        let wrapping = to.with_added_extension("outer");
        archive::unpack(&outer, &self.file, Path::new(""), &wrapping)?;
        let name = folder::file_name(inner);
        archive::unpack(&wrapping.join(inner), &name, &self.folder, to)?;
        Ok(disk::remove(&wrapping)?)
    }

    fn cache_path(&self) -> Result<PathBuf, Error> {
        Ok(cache::folder("archives")?.join(&self.sha256))
    }

    /// Returns the archive's path in the cache, having put it there if need be.
    fn fetch(&self) -> Result<PathBuf, Error> {
        let cached = self.cache_path()?;
        let label = format!("getting {}", self.file);
        let _lock = cache::lock(&cached, &label)?;
        let is_wanted = |path: &PathBuf| archive::sha256(path).is_ok_and(|own| own == self.sha256);
        if is_wanted(&cached) {
            return Ok(cached);
        }
        let downloaded = match &self.origin {
            ArchiveOrigin::Supplied(path) if path.exists() => {
                return self.copy(path, &cached).map(|()| cached);
            }
            ArchiveOrigin::Supplied(path) => Err(format!("{} does not exist", path.display())),
            ArchiveOrigin::Crate { name, version } => {
                if let Some(path) = mirror::in_cargo_cache(&self.file).find(is_wanted) {
                    return self.copy(&path, &cached).map(|()| cached);
                }
                console::note(&label);
                mirror::get_crate(name, version, &self.sha256, &label)
            }
            ArchiveOrigin::Debian { package } => {
                console::note(&label);
                mirror::get_debian_file(package, &self.file, &label)
            }
        };
        if console::is_interrupted() {
            return Err(Error::Interrupted);
        }
        let bytes = downloaded.map_err(|why| self.unavailable(why))?;
        let found = sha256(&bytes);
        if found != self.sha256 {
            let why = format!("the server sent a file with the SHA-256 {found}");
            return Err(self.unavailable(why));
        }
        disk::write_atomically(&cached, bytes)?;
        Ok(cached)
    }

    /// Copies `from` into the cache with its permissions, if it is the right archive. The caller
    /// holds the lock.
    fn copy(&self, from: &Path, cached: &Path) -> Result<(), Error> {
        let found = archive::sha256(from)?;
        if found != self.sha256 {
            return Err(Error::Checksum {
                path: from.to_owned(),
                expected: self.sha256.clone(),
                found,
            });
        }
        let unfinished = cached.with_added_extension("partial");
        disk::remove(&unfinished)?;
        let copied = fs::copy(from, &unfinished).and_then(|_| fs::rename(&unfinished, cached));
        Ok(copied.io_context("write", cached)?)
    }

    fn unavailable(&self, why: String) -> Error {
        Error::Download {
            file: self.file.clone(),
            why,
            sha256: self.sha256.clone(),
        }
    }
}
