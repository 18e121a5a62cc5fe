//! Reads a seed that lies inside a target's source, such as one of the project's regression tests.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{env, fs};

use serde::{Deserialize, Serialize};

use super::cache::{self, CacheKey};
use super::source::Source;
use super::{Error, edit, folder};
use crate::base::disk::{self, IoContext};
use crate::base::text;
use crate::engine::exec::MAX_INPUT;

/// An entry of the `[seeds]` table: a file of the source as released, or some of its lines.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourceSeed {
    pub file: PathBuf,
    /// The first line of the seed. Without `last_line` it is the only one.
    line: Option<usize>,
    last_line: Option<usize>,
}

impl SourceSeed {
    pub fn read(&self, source: &Source) -> Result<Vec<u8>, Error> {
        let contents = self.read_file(source)?;
        let Some(last) = self.last_line.or(self.line) else {
            return Ok(contents);
        };
        let first = self.line.unwrap_or(1);
        let span = edit::line_span(&contents, first, last);
        let span = span.ok_or_else(|| self.invalid(&format!("has no lines {first} to {last}")))?;
        Ok(contents[span].to_vec())
    }

    /// Returns the whole file, which is cached since unpacking the source may take seconds.
    fn read_file(&self, source: &Source) -> Result<Vec<u8>, Error> {
        let mut key = CacheKey::default();
        source.add_to(&mut key);
        key.add(self.file.as_os_str().as_bytes());
        let cached = cache::private_folder("seeds")?.join(key.finish());
        if let Ok(contents) = fs::read(&cached) {
            return Ok(contents);
        }
        let scratch = tempfile::tempdir().io_context("create a folder in", &env::temp_dir())?;
        folder::restrict(scratch.path())?;
        let root = scratch.path().join("source");
        source.unpack(&root)?;
        // A link in the source must not make a seed of some other file on this machine.
        let root = root.canonicalize().io_context("read", &root)?;
        let path = root.join(&self.file).canonicalize().ok();
        let path = path.filter(|path| path.starts_with(&root) && path.is_file());
        let path = path.ok_or_else(|| self.invalid("is no file of the source"))?;
        let contents = text::read_bytes(&path, MAX_INPUT as u64 >> 20);
        let contents = contents.io_context("read", &self.file)?;
        disk::write_atomically(&cached, &contents)?;
        Ok(contents)
    }

    fn invalid(&self, why: &str) -> Error {
        let file = self.file.display();
        Error::Invalid(format!("{file} {why}; correct [seeds] in target.toml"))
    }
}
