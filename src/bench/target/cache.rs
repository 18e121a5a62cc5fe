//! The user's cache folder, shared safely between processes.

use std::path::{Path, PathBuf};
use std::{env, fs};

use sha2::{Digest, Sha256};

use super::error::Error;
use crate::base::disk::IoContext;
use crate::base::disk::{self, Lock};
use crate::base::paths::{BUILDS, split_build};
use crate::base::progress;

/// Changes when the same recipe would give a different folder.
const LAYOUT: &str = "1";

/// Where the cache is or would be.
pub fn root() -> Result<PathBuf, Error> {
    let set = |name| {
        env::var_os(name)
            .filter(|v| !v.is_empty())
            .map(PathBuf::from)
    };
    // The XDG specification says to ignore a relative path.
    let xdg = set("XDG_CACHE_HOME").filter(|path| path.is_absolute());
    let general = xdg.or_else(|| Some(env::home_dir()?.join(".cache")));
    let root = set("RCABENCH_CACHE").or_else(|| Some(general?.join("rcabench")));
    root.ok_or(Error::NoCache)
}

/// The folder `name` in the cache, made if need be.
pub fn folder(name: &str) -> Result<PathBuf, Error> {
    let path = root()?.join(name);
    fs::create_dir_all(&path)
        .and_then(|()| fs::canonicalize(&path))
        .io_context("create the cache folder (RCABENCH_CACHE moves it)", &path)
        .map_err(Into::into)
}

/// A hash of everything that decides what a build produces.
#[derive(Default)]
pub struct Key(Sha256);

impl Key {
    /// Starts the key of a folder in the cache.
    pub fn of_folder() -> Self {
        Self(Sha256::new_with_prefix(LAYOUT))
    }

    pub fn add(&mut self, part: impl AsRef<[u8]>) {
        // With its length, so that text cannot move from one part into the next unnoticed.
        self.0.update(part.as_ref().len().to_le_bytes());
        self.0.update(part);
    }

    /// Returns the key as twelve hexadecimal digits.
    pub fn finish(self) -> String {
        hex::encode(&self.0.finalize()[..6])
    }
}

/// Waits for the right to fill one place in the cache.
pub fn lock(place: &Path, label: &str) -> Result<Lock, Error> {
    Ok(Lock::wait(
        &place.with_added_extension("lock"),
        label,
        progress::monitor(),
    )?)
}

/// Returns the build folder for `key`, first calling `fill` on it unless that once succeeded.
///
/// The work happens in place, not under a temporary name: debug information records the path.
pub fn build_once(
    name: &str,
    key: Key,
    label: &str,
    fill: impl FnOnce(&Path, &Lock) -> Result<(), Error>,
) -> Result<PathBuf, Error> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let name = name.replace(|c| !plain(c), "_");
    let name = name.trim_matches(['-', '.']);
    let name = if name.is_empty() { "build" } else { name };
    let dir = folder(BUILDS)?.join(format!("{name}-{}", key.finish()));
    let done = dir.join("done");
    if done.exists() {
        return Ok(dir);
    }
    let lock = lock(&dir, label)?;
    if !done.exists() {
        recreate(&dir)?;
        fill(&dir, &lock)?;
        disk::sync_tree(&dir)?;
        disk::write_atomically(&done, "")?;
    }
    Ok(dir)
}

/// Finds the key of the build in which `path` lies, in any machine's cache.
pub fn key_in(path: &Path) -> Option<&str> {
    let name = split_build(path)?.0.parent()?.file_name()?.to_str()?;
    Some(name.rsplit_once('-')?.1)
}

/// Makes an empty folder, in place of whatever an unfinished attempt left.
pub fn recreate(dir: &Path) -> Result<(), Error> {
    disk::remove(dir)?;
    Ok(disk::create_folder(dir)?)
}
