//! A note that a command is under way. If that is killed or fills the disk, the same command
//! resumes it, where it would otherwise refuse the results that it had finished.

use std::path::{Path, PathBuf};
use std::{env, fs};

use super::Error;
use crate::base::digest::sha256;
use crate::base::disk;

pub struct Attempt {
    note: PathBuf,
    /// A digest of the arguments.
    command: String,
}

impl Attempt {
    pub fn in_folder(folder: &Path) -> Self {
        let words: Vec<_> = env::args_os().skip(1).collect();
        Self {
            note: folder.join(".unfinished"),
            command: sha256(words.join("\0".as_ref()).as_encoded_bytes()),
        }
    }

    pub fn was_cut_short(&self) -> bool {
        fs::read_to_string(&self.note).is_ok_and(|it| it == self.command)
    }

    pub fn begin(&self) -> Result<(), Error> {
        Ok(disk::write_atomically(&self.note, &self.command)?)
    }

    pub fn end(self) -> Result<(), Error> {
        Ok(disk::remove(&self.note)?)
    }
}
