//! A target's folder, embedded in our binary or on disk.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use include_dir::{Dir, include_dir};

use super::error::{Context, Error};

static BUNDLED: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/targets");

#[derive(Clone, Debug)]
pub enum Folder {
    Bundled(PathBuf),
    Disk(PathBuf),
}

impl Folder {
    /// Every embedded folder, whether or not it is a target.
    pub fn bundled() -> impl Iterator<Item = Self> {
        BUNDLED.dirs().map(|dir| Self::Bundled(dir.path().into()))
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Bundled(path) | Self::Disk(path) => path,
        }
    }

    pub fn has(&self, name: &str) -> bool {
        match self {
            Self::Bundled(path) => BUNDLED.contains(path.join(name)),
            Self::Disk(path) => path.join(name).exists(),
        }
    }

    pub fn read(&self, name: &str) -> Result<Vec<u8>, Error> {
        let path = self.path().join(name);
        match self {
            Self::Bundled(_) => BUNDLED
                .get_file(without_parents(&path))
                .map(|file| file.contents().to_vec())
                .ok_or_else(|| ErrorKind::NotFound.into()),
            Self::Disk(_) => fs::read(&path),
        }
        .context("read", &path)
    }

    pub fn read_text(&self, name: &str) -> Result<String, Error> {
        let text = String::from_utf8(self.read(name)?)
            .map_err(|_| self.invalid(name, "it is not UTF-8 text; save it as UTF-8"))?;
        Ok(text.trim_start_matches('\u{feff}').to_owned())
    }

    /// The files directly inside the folder `name`, without hidden ones.
    pub fn files_in(&self, name: &str) -> Result<BTreeMap<String, Vec<u8>>, Error> {
        let dir = self.path().join(name);
        let paths: Vec<PathBuf> = match self {
            Self::Bundled(_) => BUNDLED
                .get_dir(&dir)
                .into_iter()
                .flat_map(Dir::files)
                .map(|file| file.path().to_owned())
                .collect(),
            Self::Disk(_) => entries(&dir)?.into_iter().filter(|p| p.is_file()).collect(),
        };
        paths
            .iter()
            .map(|path| file_name(path))
            .filter(|file| !file.starts_with('.'))
            .map(|file| Ok((file.clone(), self.read(&format!("{name}/{file}"))?)))
            .collect()
    }

    /// An error about the file `name`.
    pub fn invalid(&self, name: &str, why: impl std::fmt::Display) -> Error {
        Error::Invalid(format!("{}: {why}", self.path().join(name).display()))
    }
}

/// What a folder on disk holds, sorted.
pub fn entries(dir: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut paths: Vec<PathBuf> = fs::read_dir(dir)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .context("list", dir)?;
    paths.sort();
    Ok(paths)
}

pub fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

/// Whether joining `path` to a folder stays inside that folder.
pub fn stays_inside(path: &Path) -> bool {
    path.components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// Resolves `..`, which embedded folders do not know.
fn without_parents(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            other => plain.push(other),
        }
    }
    plain
}
