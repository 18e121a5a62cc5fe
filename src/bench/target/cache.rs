//! The cache of source archives and builds, which several processes can share.

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use sha2::{Digest, Sha256};

use super::script::{BuildOptions, DONE, PendingBuild};
use super::{Error, folder};
use crate::base::disk::{self, IoContext, Lock};
use crate::base::paths::BUILDS;
use crate::console;

/// Raise this to invalidate cached builds when the same recipe starts to give a different folder.
const LAYOUT_VERSION: &str = "1";

/// Returns the path of the cache, which need not exist yet.
pub fn root() -> Result<PathBuf, Error> {
    let set = |name| {
        let value = env::var_os(name).filter(|value| !value.is_empty());
        value.map(PathBuf::from)
    };
    // The XDG specification says to ignore a relative path.
    let xdg = set("XDG_CACHE_HOME").filter(|path| path.is_absolute());
    let general = xdg.or_else(|| Some(env::home_dir()?.join(".cache")));
    let root = set("RCABENCH_CACHE").or_else(|| Some(general?.join("rcabench")));
    root.ok_or(Error::NoCache)
}

/// Returns the folder `name` in the cache, and creates it if needed.
pub fn folder(name: &str) -> Result<PathBuf, Error> {
    let path = root()?.join(name);
    let created = fs::create_dir_all(&path).and_then(|()| fs::canonicalize(&path));
    Ok(created.io_context("create the cache folder (RCABENCH_CACHE moves it)", &path)?)
}

/// A hash of everything that decides what a build produces.
#[derive(Default)]
pub struct CacheKey(Sha256);

impl CacheKey {
    /// Starts the key of a folder in the cache.
    pub fn for_build_folder() -> Self {
        Self(Sha256::new_with_prefix(LAYOUT_VERSION))
    }

    pub fn add(&mut self, part: impl AsRef<[u8]>) {
        // The length is hashed too, so that "ab" and "c" differ from "a" and "bc".
        self.0.update(part.as_ref().len().to_le_bytes());
        self.0.update(part);
    }

    /// Returns the key as twelve hexadecimal digits.
    pub fn finish(self) -> String {
        hex::encode(&self.0.finalize()[..6])
    }
}

/// Locks the file or folder `path` in the cache, waiting for any other process that fills it.
pub fn lock(path: &Path, label: &str) -> Result<Lock, Error> {
    let lock_file = path.with_added_extension("lock");
    Ok(Lock::wait(&lock_file, label, console::monitor())?)
}

/// Returns a folder of the cache that only its owner can open, since it mixes files of all targets.
pub fn private_folder(name: &str) -> Result<PathBuf, Error> {
    let path = folder(name)?;
    super::folder::restrict(&path)?;
    Ok(path)
}

/// Replaces a file that several threads or processes may write at once, without a sync or a lock.
pub fn write_shared(path: &Path, contents: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut builder = tempfile::Builder::new();
    builder.permissions(fs::Permissions::from_mode(0o444));
    let mut file = builder.tempfile_in(folder)?;
    file.write_all(contents)?;
    file.persist(path)
        .map(drop)
        .map_err(|failure| failure.error)
}

/// Returns the build folder `<name>-<key>`. Unless it holds a finished build, it is emptied, and
/// comes with the lock under which to fill it. `id` names the target in messages.
///
/// The build happens in place rather than under a temporary name, since debug information records
/// its path.
pub fn open_build<'a>(
    name: &str,
    key: CacheKey,
    id: &'a str,
    options: &'a BuildOptions,
) -> Result<(PathBuf, Option<PendingBuild<'a>>), Error> {
    let name = folder::plain_name(name);
    let name = if name.is_empty() { "build" } else { &name };
    let dir = folder(BUILDS)?.join(format!("{name}-{}", key.finish()));
    if dir.join(DONE).exists() {
        return Ok((dir, None));
    }
    let lock_file = dir.with_added_extension("lock");
    let build = PendingBuild {
        id,
        dir: dir.clone(),
        log: dir.join("build.log"),
        options,
        lock: Lock::wait(&lock_file, &format!("building {id}"), &options.monitor)?,
    };
    // Another process may have finished the build while we waited for the lock.
    if dir.join(DONE).exists() {
        return Ok((dir, None));
    }
    recreate(&dir)?;
    Ok((dir, Some(build)))
}

/// Makes an empty folder, in place of whatever an unfinished attempt left.
pub fn recreate(dir: &Path) -> Result<(), Error> {
    disk::remove(dir)?;
    Ok(disk::create_folder(dir)?)
}
