//! Reading and writing our JSON files, each of which carries the version of its format.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Error;
use crate::disk;

pub use crate::disk::SCHEMA;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    #[serde(default)]
    schema: u64,
    #[serde(flatten)]
    content: T,
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let text = read_text(path)?;
    // The version is read alone, since a newer one may have changed any other key.
    let version: Versioned<()> = serde_json::from_str(&text).map_err(Error::damaged(path))?;
    if version.schema > SCHEMA {
        return Err(disk::Error::TooNew(path.to_owned(), version.schema).into());
    }
    serde_json::from_str(&text).map_err(Error::damaged(path))
}

/// Without the byte order mark that some editors add.
pub fn read_text(path: &Path) -> Result<String, Error> {
    let text = std::fs::read_to_string(path).map_err(Error::io("read", path))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub fn to_json(content: &impl Serialize) -> String {
    let versioned = Versioned {
        schema: SCHEMA,
        content,
    };
    serde_json::to_string_pretty(&versioned).expect("every key is a string") + "\n"
}
