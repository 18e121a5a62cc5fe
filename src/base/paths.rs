//! Splits, tidies and checks the paths and arguments whose form several modules must recognise.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// The folder of the user's cache that holds the builds of targets, each in `NAME-KEY`.
pub const BUILDS: &str = "builds";

/// Percent-encodes a path for use in a URI.
pub fn to_uri_path(path: &Path) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'/')
        .remove(b'.')
        .remove(b'-')
        .remove(b'_')
        .remove(b'~');
    utf8_percent_encode(&path.to_string_lossy(), ESCAPED).to_string()
}

/// Splits `…/builds/NAME-KEY/SOURCES/rest` after `SOURCES`, where `KEY` is hexadecimal. Only the
/// form of the path is checked, because the cache may be another machine's.
pub fn split_build(path: &Path) -> Option<(&Path, &Path)> {
    let is_build = |dir: &Path| {
        let name = dir.file_name().unwrap_or_default().to_string_lossy();
        let key = name.rsplit_once('-').map(|(_, key)| hex::decode(key));
        matches!(key, Some(Ok(_))) && dir.parent().is_some_and(|above| above.ends_with(BUILDS))
    };
    let mut folders = path.ancestors().skip(1);
    let sources = folders.find(|folder| folder.parent().is_some_and(is_build))?;
    Some((sources, path.strip_prefix(sources).ok()?))
}

/// Splits `--flag=PATH` after its `=`. Any other argument is all path, and has an empty prefix.
pub fn split_argument(argument: &OsStr) -> (&[u8], &Path) {
    let bytes = argument.as_bytes();
    let equals = bytes.iter().position(|&byte| byte == b'=');
    let start = equals.filter(|_| bytes[0] == b'-').map_or(0, |at| at + 1);
    let (prefix, path) = bytes.split_at(start);
    (prefix, Path::new(OsStr::from_bytes(path)))
}

/// Resolves the `..` in a path such as `build/../src/a.c`, without asking the file system.
pub fn resolve_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            other => plain.push(other),
        }
    }
    plain
}

/// Returns the path that `text` stands for. Where a name was not UTF-8 and so has replacement
/// characters, its folder is searched for it.
pub fn from_lossy(text: &str) -> PathBuf {
    let mut path = PathBuf::new();
    for part in Path::new(text) {
        let search = || {
            let entries = Path::new(".").join(&path).read_dir().ok()?.flatten();
            entries
                .map(|entry| entry.file_name())
                .find(|name| *name.to_string_lossy() == *part)
        };
        let is_lossy = part.to_string_lossy().contains(char::REPLACEMENT_CHARACTER);
        let found = is_lossy.then(search).flatten();
        path.push(found.as_deref().unwrap_or(part));
    }
    path
}

/// Returns whether `suffix` can be an input's file extension. A whole name has at most 255 bytes.
pub fn is_valid_suffix(suffix: &str) -> bool {
    (1..=200).contains(&suffix.len()) && !suffix.contains(['/', '\0'])
}
