//! A target's folder, embedded in our binary or on disk.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use include_dir::{Dir, include_dir};

use super::error::Error;
use crate::base::disk::IoContext;
use crate::base::text;
use crate::engine::exec;

static BUNDLED: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/targets");

/// The limit on a file that a build uses, and on the whole of a folder in RCABench's format.
pub const LARGEST_MIB: u64 = 1024;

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

    pub fn read(&self, name: impl AsRef<Path>, largest_mib: u64) -> Result<Vec<u8>, Error> {
        let path = self.path().join(name);
        match self {
            Self::Bundled(_) => BUNDLED
                .get_file(without_parents(&path))
                .map(|file| file.contents().to_vec())
                .ok_or_else(|| ErrorKind::NotFound.into()),
            Self::Disk(_) => text::read_bytes(&path, largest_mib),
        }
        .io_context("read", &path)
        .map_err(Into::into)
    }

    pub fn read_text(&self, name: &str) -> Result<String, Error> {
        self.read(name, text::HANDWRITTEN_MIB).map(text::decode)
    }

    /// A script as a shell needs it.
    pub fn read_script(&self, name: impl AsRef<Path>) -> Result<Vec<u8>, Error> {
        let saved = self.read(name, text::HANDWRITTEN_MIB)?;
        // A script that a shell can run stays as it is, since its strings may hold any byte.
        // So does one with an archive at its end, in which CRLF is no line end.
        let has_crlf = saved.windows(2).any(|pair| pair == b"\r\n");
        let is_runnable = saved.first().is_some_and(u8::is_ascii)
            && saved.contains(&b'\n')
            && (!has_crlf || saved.contains(&0));
        Ok(match is_runnable {
            true => saved,
            false => text::decode(saved).into_bytes(),
        })
    }

    /// A file that a build uses.
    pub fn read_part(&self, name: impl AsRef<Path>) -> Result<Vec<u8>, Error> {
        match name.as_ref().extension().is_some_and(|it| it == "sh") {
            true => self.read_script(name),
            false => self.read(name, LARGEST_MIB),
        }
    }

    /// The inputs directly inside the folder `name`, without hidden ones.
    pub fn inputs_in(&self, name: &str) -> Result<BTreeMap<String, Vec<u8>>, Error> {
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
        let read = |file: &str| self.read(format!("{name}/{file}"), exec::MAX_INPUT as u64 >> 20);
        paths
            .iter()
            .map(|path| file_name(path))
            .filter(|file| !file.starts_with('.'))
            .map(|file| Ok((file.clone(), read(&file)?)))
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
        .io_context("list", dir)?;
    paths.sort();
    Ok(paths)
}

pub fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

/// Whether a file is named as source code that is compiled.
pub fn is_code(path: &Path) -> bool {
    const SUFFIXES: [&str; 13] = [
        "c", "h", "cc", "cpp", "cxx", "hh", "hpp", "hxx", "inc", "inl", "s", "rs", "go",
    ];
    let suffix = path.extension().unwrap_or_default();
    SUFFIXES
        .iter()
        .any(|code| suffix.eq_ignore_ascii_case(code))
}

/// Whether neither the group nor others may read a file.
pub fn is_owner_only(metadata: &fs::Metadata) -> bool {
    metadata.permissions().mode() & 0o044 == 0
}

/// Takes all rights to a file or a folder from everyone but its owner.
pub fn restrict(path: &Path) -> Result<(), Error> {
    let mode = path
        .metadata()
        .io_context("read", path)?
        .permissions()
        .mode();
    fs::set_permissions(path, fs::Permissions::from_mode(mode & 0o700))
        .io_context("protect", path)
        .map_err(Into::into)
}

/// Whether joining `path` to a folder stays inside that folder.
pub fn stays_inside(path: &Path) -> bool {
    path.components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// Resolves `..` without asking the file system.
pub fn without_parents(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            other => plain.push(other),
        }
    }
    plain
}
