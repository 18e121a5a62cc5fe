//! Reads a suite's files within limits, and writes our working files.

use std::fs;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::Error;
use crate::base::disk::{self, IoContext};
use crate::base::text;
use crate::engine::exec::TemporaryFolder;

pub fn read(path: &Path) -> Result<Vec<u8>, Error> {
    // Opening a pipe would wait for ever.
    if !fs::metadata(path).io_context("read", path)?.is_file() {
        return Err(Error::invalid(path, "a plain file is expected here"));
    }
    text::read_bytes(path, text::HANDWRITTEN_MIB).map_err(|cause| Error::invalid(path, cause))
}

/// Reads a text file. A legacy encoding is refused, since its letters would be lost.
pub fn read_text(path: &Path) -> Result<String, Error> {
    let bytes = read(path)?;
    let text = text::decode(&bytes);
    match text.split_once(char::REPLACEMENT_CHARACTER) {
        Some((before, _)) if str::from_utf8(&bytes).is_err() => {
            let line = before.split('\n').count();
            let problem = format!("line {line} is not UTF-8 text; save the file as UTF-8");
            Err(Error::invalid(path, problem))
        }
        _ => Ok(text),
    }
}

/// Reads a text file in any encoding, if only the names of candidates in it matter.
pub fn read_lossy(path: &Path) -> Result<String, Error> {
    read(path).map(text::decode)
}

/// Returns the names in a folder, sorted, without hidden ones.
pub fn names(folder: &Path) -> Result<Vec<String>, Error> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).io_context("read", folder)? {
        let name = entry.io_context("read", folder)?.file_name();
        names.push(name.to_string_lossy().into_owned());
    }
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    Ok(names)
}

pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), Error> {
    disk::create_folder(path.parent().unwrap_or(path))?;
    Ok(disk::write(path, contents)?)
}

/// Creates a temporary folder for tools to work in, so that they leave nothing in the suite.
pub fn workspace() -> Result<TemporaryFolder, Error> {
    Ok(TemporaryFolder::new().io_context("make a folder in", &std::env::temp_dir())?)
}

/// Hashes `parts`, to tell later whether a stored result was made from the same things.
pub fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.as_ref().len() as u64).to_le_bytes());
        hash.update(part);
    }
    hex::encode(hash.finalize())
}
