//! Reading and writing our JSON files, each of which carries the version of its format.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::disk;
use super::text::{self, json};
use crate::bench::Error;

pub use super::disk::SCHEMA;

#[derive(Serialize)]
struct Versioned<T> {
    schema: u64,
    #[serde(flatten)]
    content: T,
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let text = read_text(path)?;
    let schema = json::schema(&text).map_err(Error::damaged(path))?;
    if schema > SCHEMA {
        return Err(disk::Error::TooNew(path.to_owned(), schema).into());
    }
    json::parse(&text).map_err(Error::damaged(path))
}

pub fn read_text(path: &Path) -> Result<String, Error> {
    text::read(path, text::GENERATED_MIB).map_err(Error::io("read", path))
}

pub fn to_json(content: &impl Serialize) -> String {
    serde_json::to_string_pretty(&versioned(content)).expect("every key is a string") + "\n"
}

/// As [`to_json`], without the spaces that would double the size of a long list.
pub fn to_compact_json(content: &impl Serialize) -> String {
    serde_json::to_string(&versioned(content)).expect("every key is a string") + "\n"
}

fn versioned<T>(content: T) -> Versioned<T> {
    Versioned {
        schema: SCHEMA,
        content,
    }
}
