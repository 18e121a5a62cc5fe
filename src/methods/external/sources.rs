//! Copies the program's sources for a runner to read.
//!
//! The folder that they come from may also hold the accepted lines, a patch or a repaired copy, so
//! only the files that have code in the program are copied, and the headers around them.

use std::collections::{BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use super::Error;
use super::code_index::CodeIndex;
use crate::base::disk::IoContext;
use crate::base::monitor::Monitor;

const HEADER_EXTENSIONS: [&str; 10] = [
    "h", "hh", "hpp", "hxx", "h++", "inc", "inl", "ipp", "tcc", "def",
];
/// The limit that ends the search for headers when the sources lie in a home folder, or have only
/// `/` in common.
const MAX_FOLDER_ENTRIES: usize = 50_000;

/// A copy of a program's sources.
pub struct SourceCopy {
    /// The folder that holds all the originals.
    root: PathBuf,
    /// The folder that stands for `root` in the copy.
    pub folder: PathBuf,
}

impl SourceCopy {
    /// Copies the files of `code`, and the headers around them, into the new folder `copy`.
    pub fn new(code: &CodeIndex, copy: PathBuf, monitor: &Monitor) -> Result<Self, Error> {
        let found = (code.files()).filter(|file| file.is_absolute() && file.is_file());
        let mut files: BTreeSet<PathBuf> = found.map(Path::to_owned).collect();
        let holds_all = |folder: &&Path| files.iter().all(|file| file.starts_with(folder));
        let first = files.first().and_then(|file| file.parent());
        let common = first.and_then(|folder| folder.ancestors().find(holds_all));
        let mut root = common.unwrap_or(Path::new("/")).to_owned();
        let folders = files.iter().filter_map(|file| file.parent());
        let mut searched: BTreeSet<PathBuf> = folders.map(Path::to_owned).collect();
        if files.is_empty() {
            monitor.warn(
                "the program's sources are not where it was built, so an external method gets none",
            );
        } else if let Some(parent) = root.parent().map(Path::to_owned) {
            searched.insert(root.clone());
            if parent.join("include").is_dir() && parent != Path::new("/usr") {
                searched.insert(parent.join("include"));
                root = parent;
            }
        }
        files.extend(find_headers(searched));

        fs::create_dir(&copy).io_context("create", &copy)?;
        for file in &files {
            let to = copy.join(file.strip_prefix(&root).expect("the root holds every file"));
            let folder = to.parent().unwrap_or(&copy);
            fs::create_dir_all(folder).io_context("create", folder)?;
            match fs::copy(file, &to) {
                // Skip unreadable files, such as another user's header in a shared folder.
                Err(cause) if cause.kind() == std::io::ErrorKind::PermissionDenied => {}
                copied => drop(copied.io_context("copy", file)?),
            }
        }
        Ok(Self { root, folder: copy })
    }

    /// Maps a path that a runner wrote, which may point into the copy, back to the original file.
    pub fn original(&self, written: &str) -> PathBuf {
        let written = PathBuf::from(written.replace('\\', "/"));
        let in_copy = self.folder.join(&written);
        match in_copy.strip_prefix(&self.folder) {
            Ok(inside) if written.is_absolute() || in_copy.exists() => self.root.join(inside),
            _ => written,
        }
    }
}

/// Finds the headers below the folders in `seen`, the nearest first. Hidden folders and links to
/// folders are not entered.
fn find_headers(mut seen: BTreeSet<PathBuf>) -> Vec<PathBuf> {
    let mut pending: VecDeque<PathBuf> = seen.iter().cloned().collect();
    let (mut found, mut entries) = (Vec::new(), 0);
    while entries < MAX_FOLDER_ENTRIES
        && let Some(folder) = pending.pop_front()
    {
        let mut inside = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten());
        inside.sort_by_key(fs::DirEntry::file_name);
        entries += inside.len();
        for entry in inside {
            let (path, name) = (entry.path(), entry.file_name());
            let extension = path.extension().unwrap_or_default();
            let is_header = HEADER_EXTENSIONS.iter().any(|known| extension == *known);
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                let name = name.as_encoded_bytes();
                let is_skipped = name.starts_with(b".") || name.starts_with(b"rcabench-");
                if !is_skipped && seen.insert(path.clone()) {
                    pending.push_back(path);
                }
            } else if is_header && path.is_file() {
                found.push(path);
            }
        }
    }
    found
}
