//! Substitutes: files and folders in the scratch folder that take the place of those that the
//! program may not write, so that we can see what it would do if it could.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::libc;

/// The substitute for a file larger than this starts out empty.
const MAX_COPY_BYTES: u64 = 16 << 20;

pub struct Substitutes {
    scratch: PathBuf,
    /// Each real path, with its substitute.
    pairs: Vec<(PathBuf, PathBuf)>,
    /// Each real folder whose attributes have changed, with a substitute for the attributes alone.
    folders: Vec<(PathBuf, PathBuf)>,
}

impl Substitutes {
    pub fn new(scratch: &Path) -> Self {
        Self {
            scratch: scratch.into(),
            pairs: Vec::new(),
            folders: Vec::new(),
        }
    }

    /// Returns what takes the place of `path`, if it or a folder above it has a substitute.
    pub fn find(&self, path: &Path) -> Option<PathBuf> {
        self.pairs.iter().find_map(|(real, substitute)| {
            let rest = path.strip_prefix(real).ok()?;
            Some(substitute.iter().chain(rest).collect())
        })
    }

    /// Returns what takes the place of `path` in a call that reads or changes only its attributes.
    pub fn find_attributes(&self, path: &Path) -> Option<PathBuf> {
        let folder = self.folders.iter().find(|(real, _)| real == path);
        self.find(path)
            .or(folder.map(|(_, substitute)| substitute.clone()))
    }

    /// Gives `path` a copy as its substitute, or an unused path if `path` does not exist. Returns
    /// `None` on failure.
    pub fn add(&mut self, path: &Path) -> Option<()> {
        self.pairs.push((path.into(), self.create(path)?));
        Some(())
    }

    /// Gives `path` a substitute for its attributes. Returns `None` if that would hide a file's
    /// contents.
    pub fn add_attributes(&mut self, path: &Path) -> Option<()> {
        let found = fs::metadata(path).ok()?;
        if found.is_dir() {
            self.folders.push((path.into(), self.create(path)?));
            return Some(());
        }
        (found.is_file() && found.len() <= MAX_COPY_BYTES).then(|| self.add(path))?
    }

    fn create(&self, path: &Path) -> Option<PathBuf> {
        let number = self.pairs.len() + self.folders.len();
        let substitute = self.scratch.join(format!(".stand-in-{number}"));
        // The program could have put a link there, which we must not write through.
        if substitute.symlink_metadata().is_ok() {
            return None;
        }
        let Ok(found) = fs::metadata(path) else {
            return Some(substitute);
        };
        let made = if found.is_dir() {
            fs::create_dir(&substitute).ok()?;
            let mut options = File::options();
            options.read(true).custom_flags(libc::O_NOFOLLOW);
            options.open(&substitute).ok()?
        } else {
            let mut file = File::create_new(&substitute).ok()?;
            if found.is_file() && (1..=MAX_COPY_BYTES).contains(&found.len()) {
                io::copy(&mut File::open(path).ok()?, &mut file).ok()?;
            }
            file
        };
        made.set_modified(found.modified().ok()?).ok()?;
        made.set_permissions(Permissions::from_mode(found.mode() & 0o777))
            .ok()?;
        Some(substitute)
    }
}
