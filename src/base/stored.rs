//! Reads and writes our JSON files, each of which carries the version of its format.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::disk::{self, IoContext, IoError};
use super::text::{self, json};

pub use super::disk::SCHEMA;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] IoError),
    #[error(transparent)]
    Disk(#[from] disk::Error),
    #[error("{path} is damaged: {cause}; repair it, or remove its folder and run again")]
    Damaged { path: PathBuf, cause: String },
}

/// Returns a function that turns a complaint about the contents of `path` into an error.
pub fn damaged<E: ToString>(path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error::Damaged {
        path: path.to_owned(),
        cause: cause.to_string(),
    }
}

/// The contents of a file, with the key `schema` in front of the others.
#[derive(Serialize)]
struct Versioned<T> {
    schema: u64,
    #[serde(flatten)]
    content: T,
}

/// Reads one of our JSON files, and refuses it if a newer release wrote it.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let text = read_text(path)?;
    let schema = json::schema(&text).map_err(damaged(path))?;
    if schema > SCHEMA {
        return Err(disk::Error::TooNew(path.to_owned(), schema).into());
    }
    json::parse(&text).map_err(damaged(path))
}

pub fn read_text(path: &Path) -> Result<String, Error> {
    Ok(text::read(path, text::GENERATED_MIB).io_context("read", path)?)
}

/// Returns `content` as indented JSON, with the key `schema` added.
pub fn to_json(content: &impl Serialize) -> String {
    serde_json::to_string_pretty(&versioned(content)).expect("every key is a string") + "\n"
}

/// Works as [`to_json`] does, but without the spaces that would double the size of a long list.
pub fn to_compact_json(content: &impl Serialize) -> String {
    serde_json::to_string(&versioned(content)).expect("every key is a string") + "\n"
}

fn versioned<T>(content: T) -> Versioned<T> {
    let schema = SCHEMA;
    Versioned { schema, content }
}
