//! Marks an `rcabench run` command as unfinished. If it is killed or fills the disk, repeating the
//! command then resumes it, instead of refusing to overwrite the results that it had stored.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::base::digest::sha256;
use crate::base::disk;

/// The marker file of this process's command line in an output folder.
pub struct UnfinishedMarker {
    path: PathBuf,
    args_digest: String,
}

impl UnfinishedMarker {
    pub fn in_folder(folder: &Path) -> Self {
        let words: Vec<_> = env::args_os().skip(1).collect();
        Self {
            path: folder.join(".unfinished"),
            args_digest: sha256(words.join("\0".as_ref()).as_encoded_bytes()),
        }
    }

    /// Returns whether an earlier invocation with the same arguments left its marker.
    pub fn exists(&self) -> bool {
        fs::read_to_string(&self.path).is_ok_and(|stored| stored == self.args_digest)
    }

    pub fn create(&self) -> Result<(), disk::Error> {
        disk::write_atomically(&self.path, &self.args_digest)
    }

    pub fn remove(self) -> Result<(), disk::Error> {
        disk::remove(&self.path)
    }
}
