//! Marks a `run` command as unfinished. If it is killed or fills the disk, the same command then
//! resumes, where it would otherwise refuse the results that it had already stored.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::base::digest::sha256;
use crate::base::disk;

/// The marker file of this process's command line in an output folder.
pub struct UnfinishedMarker {
    path: PathBuf,
    /// A digest of the arguments.
    command: String,
}

impl UnfinishedMarker {
    pub fn in_folder(folder: &Path) -> Self {
        let words: Vec<_> = env::args_os().skip(1).collect();
        Self {
            path: folder.join(".unfinished"),
            command: sha256(words.join("\0".as_ref()).as_encoded_bytes()),
        }
    }

    /// Returns whether an earlier run of the same command left its marker.
    pub fn exists(&self) -> bool {
        fs::read_to_string(&self.path).is_ok_and(|command| command == self.command)
    }

    pub fn create(&self) -> Result<(), disk::Error> {
        disk::write_atomically(&self.path, &self.command)
    }

    pub fn remove(self) -> Result<(), disk::Error> {
        disk::remove(&self.path)
    }
}
