//! Reads the files of a target's folder, whether that is embedded in our binary or on disk.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use include_dir::{Dir, include_dir};

use super::Error;
use crate::base::disk::IoContext;
use crate::base::{paths::resolve_dots, text};
use crate::engine::exec;

static BUNDLED: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/targets");

/// The size limit on a file that a build uses, on a download, and on a whole classic folder.
pub const MAX_FILE_MIB: u64 = 1024;

/// The path of a target's folder, among the bundled ones or on disk.
#[derive(Clone, Debug)]
pub enum TargetFolder {
    Bundled(PathBuf),
    Disk(PathBuf),
}

impl TargetFolder {
    /// Lists every embedded folder, whether or not it is a target.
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

    /// Reads the file `name`. On disk it may have at most `max_mib` MiB.
    pub fn read(&self, name: impl AsRef<Path>, max_mib: u64) -> Result<Vec<u8>, Error> {
        let path = self.path().join(name);
        let contents = match self {
            Self::Bundled(_) => BUNDLED
                .get_file(resolve_dots(&path))
                .map(|file| file.contents().to_vec())
                .ok_or_else(|| ErrorKind::NotFound.into()),
            Self::Disk(_) => text::read_bytes(&path, max_mib),
        };
        Ok(contents.io_context("read", &path)?)
    }

    pub fn read_text(&self, name: &str) -> Result<String, Error> {
        self.read(name, text::HANDWRITTEN_MIB).map(text::decode)
    }

    /// Reads a script, and converts it to UTF-8 with plain line ends if a shell could not run it.
    pub fn read_script(&self, name: impl AsRef<Path>) -> Result<Vec<u8>, Error> {
        let saved = self.read(name, text::HANDWRITTEN_MIB)?;
        // A runnable script is left untouched, since its strings may hold any byte. A NUL byte
        // suggests an appended archive, in which CRLF is data and not a line end.
        let has_crlf = saved.windows(2).any(|pair| pair == b"\r\n");
        let is_runnable = saved.first().is_some_and(u8::is_ascii)
            && saved.contains(&b'\n')
            && (!has_crlf || saved.contains(&0));
        Ok(match is_runnable {
            true => saved,
            false => text::decode(saved).into_bytes(),
        })
    }

    /// Reads a file that a build uses. Only shell scripts are converted.
    pub fn read_build_file(&self, name: impl AsRef<Path>) -> Result<Vec<u8>, Error> {
        match name.as_ref().extension() == Some("sh".as_ref()) {
            true => self.read_script(name),
            false => self.read(name, MAX_FILE_MIB),
        }
    }

    /// Reads the inputs directly inside the folder `name`, except hidden ones.
    pub fn inputs_in(&self, name: &str) -> Result<BTreeMap<String, Vec<u8>>, Error> {
        if !self.has(name) {
            return Ok(BTreeMap::new());
        }
        let dir = self.path().join(name);
        let names: Vec<String> = match self {
            Self::Bundled(_) => (BUNDLED.get_dir(&dir).into_iter().flat_map(Dir::files))
                .map(|file| file_name(file.path()))
                .collect(),
            Self::Disk(_) => (entries(&dir)?.iter().filter(|path| path.is_file()))
                .map(|path| file_name(path))
                .collect(),
        };
        let read = |file: &str| self.read(format!("{name}/{file}"), exec::MAX_INPUT as u64 >> 20);
        let visible = names.iter().filter(|file| !file.starts_with('.'));
        let inputs = visible.map(|file| Ok((file.clone(), read(file)?)));
        inputs.collect()
    }

    /// Returns an error about the file `name`.
    pub fn invalid(&self, name: &str, why: impl std::fmt::Display) -> Error {
        Error::Invalid(format!("{}: {why}", self.path().join(name).display()))
    }
}

pub fn entries(dir: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut paths: Vec<PathBuf> = fs::read_dir(dir)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .io_context("list", dir)?;
    paths.sort();
    Ok(paths)
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().display().to_string()
}

/// Returns `text` with only the characters that are safe in an id or a folder's name.
pub fn plain_name(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let name = text.replace(|c| !is_plain(c), "_");
    name.trim_matches(['-', '.']).to_owned()
}

/// Returns whether the file extension is that of source code in a compiled language.
pub fn is_code(path: &Path) -> bool {
    const EXTENSIONS: [&str; 13] = [
        "c", "h", "cc", "cpp", "cxx", "hh", "hpp", "hxx", "inc", "inl", "s", "rs", "go",
    ];
    let extension = path.extension().unwrap_or_default();
    (EXTENSIONS.iter()).any(|code| extension.eq_ignore_ascii_case(code))
}

/// Returns whether a file starts with the magic number of ELF or of a static library.
pub fn is_compiled(contents: &[u8]) -> bool {
    contents.starts_with(b"\x7fELF") || contents.starts_with(b"!<arch>\n")
}

/// Returns whether neither the group nor others may read a file.
pub fn is_owner_only(metadata: &fs::Metadata) -> bool {
    metadata.permissions().mode() & 0o044 == 0
}

/// Removes all permissions on a file or a folder from everyone but its owner.
pub fn restrict(path: &Path) -> Result<(), Error> {
    let metadata = path.metadata().io_context("read", path)?;
    let owner_only = fs::Permissions::from_mode(metadata.permissions().mode() & 0o700);
    Ok(fs::set_permissions(path, owner_only).io_context("protect", path)?)
}

/// Returns whether joining `path` to a folder stays inside that folder.
pub fn stays_inside(path: &Path) -> bool {
    path.components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}
