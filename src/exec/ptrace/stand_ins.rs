//! Files and folders in the scratch folder that take the place of those that may not be written.

use std::fs;
use std::path::{Path, PathBuf};

/// The stand-in for a larger file starts out empty.
const LARGEST_COPY: u64 = 16 << 20;

pub struct StandIns {
    scratch: PathBuf,
    /// Each real path, with its stand-in.
    pairs: Vec<(PathBuf, PathBuf)>,
}

impl StandIns {
    pub fn new(scratch: &Path) -> Self {
        Self {
            scratch: scratch.into(),
            pairs: Vec::new(),
        }
    }

    /// What takes the place of `path`, if it or a folder above it has a stand-in.
    pub fn find(&self, path: &Path) -> Option<PathBuf> {
        self.pairs.iter().find_map(|(real, stand_in)| {
            let rest = path.strip_prefix(real).ok()?;
            Some(stand_in.iter().chain(rest).collect())
        })
    }

    /// Gives `path` a stand-in that is like it, or missing if it is. `None` if that fails.
    pub fn add(&mut self, path: &Path) -> Option<()> {
        let stand_in = (self.scratch).join(format!(".stand-in-{}", self.pairs.len()));
        // The program could have put a link there, which we must not write through.
        if stand_in.symlink_metadata().is_ok() {
            return None;
        }
        match fs::metadata(path) {
            Err(_) => {}
            Ok(found) if found.is_dir() => fs::create_dir(&stand_in).ok()?,
            Ok(found) if found.is_file() && (1..=LARGEST_COPY).contains(&found.len()) => {
                fs::copy(path, &stand_in).ok()?;
            }
            Ok(_) => fs::write(&stand_in, "").ok()?,
        }
        self.pairs.push((path.into(), stand_in));
        Some(())
    }
}
