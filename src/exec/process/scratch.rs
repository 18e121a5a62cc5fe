//! The program's working folder, which holds the input and is the only place it may write.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::{Duration, SystemTime};

use nix::sys::statvfs::statvfs;
use nix::unistd::geteuid;
use tempfile::TempDir;

/// A larger file is linked to rather than copied, and so cannot be written.
const LARGEST_COPY: u64 = 16 << 20;

const ENOUGH_ROOM: u64 = 2 * crate::exec::MAX_INPUT as u64;

const PREFIX: &str = "rcabench-scratch-";
const REPORT: &str = ".sanitizer";

pub struct Scratch {
    folder: TempDir,
    /// Locked for as long as we live, which tells a folder in use from one left by `kill -9`.
    _claim: File,
    input_path: PathBuf,
    input: File,
    /// The input file's length; `None` if the program may have changed it.
    length: Option<usize>,
    /// Entries of the user's working folder that the command names.
    borrowed: Vec<PathBuf>,
}

impl Scratch {
    pub fn new(input_name: &OsStr, borrowed: &[PathBuf]) -> io::Result<Self> {
        // In memory where possible, so that inputs never touch the disk.
        let mut builder = tempfile::Builder::new();
        builder
            .prefix(PREFIX)
            .permissions(Permissions::from_mode(0o700));
        let mut parents = [PathBuf::from("/dev/shm"), std::env::temp_dir()];
        parents.sort_by_key(|parent| Reverse(room(parent).min(ENOUGH_ROOM)));
        let folder = builder
            .tempdir_in(&parents[0])
            .or_else(|_| builder.tempdir_in(&parents[1]))?;
        let claim = File::open(folder.path())?;
        claim.lock_shared()?;
        static SWEPT: Once = Once::new();
        SWEPT.call_once(|| folder.path().parent().into_iter().for_each(sweep));
        let input_path = folder.path().join(input_name);
        let input = File::create_new(&input_path)?;
        let borrowed = borrowed
            .iter()
            .filter(|path| path.file_name() != Some(input_name))
            .cloned()
            .collect();
        let mut scratch = Self {
            folder,
            _claim: claim,
            input_path,
            input,
            length: None,
            borrowed,
        };
        scratch.restore()?;
        Ok(scratch)
    }

    /// Takes the input out of the folder, for a program that gets it on standard input. A server
    /// keeps that open, so the file must never be replaced.
    pub fn hide_input(&mut self) -> io::Result<()> {
        let unnamed = format!("/proc/self/fd/{}", self.input.as_raw_fd());
        fs::remove_file(std::mem::replace(&mut self.input_path, unnamed.into()))
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn input_path(&self) -> &Path {
        &self.input_path
    }

    /// A sanitizer adds the id of each process that reports.
    pub fn report_prefix(&self) -> PathBuf {
        self.path().join(REPORT)
    }

    /// What sanitizers have written since the folder was last restored.
    pub fn reports(&self) -> Vec<u8> {
        let entries = fs::read_dir(self.path()).into_iter().flatten().flatten();
        let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
        paths.retain(|path| path.file_stem().is_some_and(|stem| stem == REPORT) && path.is_file());
        paths.sort();
        paths.iter().flat_map(fs::read).flatten().collect()
    }

    pub fn input_metadata(&self) -> io::Result<Metadata> {
        self.input.metadata()
    }

    pub fn set_input(&mut self, input: &[u8]) -> io::Result<()> {
        self.input.write_all_at(input, 0)?;
        if self
            .length
            .replace(input.len())
            .is_none_or(|old| old > input.len())
        {
            self.input.set_len(input.len() as u64)?;
        }
        Ok(())
    }

    /// Undoes whatever a run did here.
    pub fn restore(&mut self) -> io::Result<()> {
        self.length = None;
        let input = self.input.metadata()?;
        let mut has_input = !self.input_path.starts_with(self.path());
        let mut missing: Vec<&PathBuf> = self.borrowed.iter().collect();
        open_up(self.path())?;
        for entry in fs::read_dir(self.path())? {
            let entry = entry?;
            let (path, found) = (entry.path(), entry.metadata()?);
            let borrowed = missing
                .iter()
                .position(|source| source.file_name() == path.file_name());
            if path == self.input_path
                && found.ino() == input.ino()
                && found.mode() & 0o600 == 0o600
            {
                has_input = true;
            } else if let Some(index) =
                borrowed.filter(|&index| is_unchanged(&path, &found, missing[index]))
            {
                missing.swap_remove(index);
            } else {
                remove(&path, &found)?;
            }
        }
        for source in missing {
            borrow(
                source,
                &self
                    .folder
                    .path()
                    .join(source.file_name().unwrap_or_default()),
            )?;
        }
        if !has_input {
            self.input = File::create_new(&self.input_path)?;
        }
        Ok(())
    }
}

/// Free bytes.
fn room(folder: &Path) -> u64 {
    statvfs(folder).map_or(0, |it| {
        it.blocks_available().saturating_mul(it.fragment_size())
    })
}

/// Removes the scratch folders of this user's that nobody holds any more.
fn sweep(parent: &Path) {
    // A folder exists for a moment before it is claimed.
    const SETTLED: Duration = Duration::from_secs(60);
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let Ok(found) = entry.metadata() else {
            continue;
        };
        let ours = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && found.is_dir()
            && found.uid() == geteuid().as_raw();
        let settled = found
            .modified()
            .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > SETTLED));
        if ours && settled && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            // It is only litter; whoever comes next may try again.
            let _ = remove(&entry.path(), &found);
        }
    }
}

/// A copy is dated 1970, so that any write to it shows.
fn borrow(source: &Path, path: &Path) -> io::Result<()> {
    if !fs::metadata(source).is_ok_and(|found| found.is_file() && found.len() <= LARGEST_COPY)
        || is_elf(source)
    {
        return symlink(source, path);
    }
    fs::copy(source, path)?;
    File::open(path)?.set_modified(SystemTime::UNIX_EPOCH)
}

/// The probes know a library by its inode, and the scratch folder may forbid running code.
fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut magic));
    read.is_ok() && magic == *b"\x7fELF"
}

fn is_unchanged(path: &Path, found: &Metadata, source: &Path) -> bool {
    found.is_file() && found.mtime() == 0
        || fs::read_link(path).is_ok_and(|target| target == source)
}

fn open_up(folder: &Path) -> io::Result<()> {
    fs::set_permissions(folder, Permissions::from_mode(0o700))
}

/// Also removes folders that the program has locked itself out of. Follows no links.
fn remove(path: &Path, found: &Metadata) -> io::Result<()> {
    if !found.is_dir() {
        return fs::remove_file(path);
    }
    fs::remove_dir_all(path).or_else(|_| {
        open_up(path)?;
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            remove(&entry.path(), &entry.metadata()?)?;
        }
        fs::remove_dir(path)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_abandoned_scratch_folders_are_swept() {
        let parent = tempfile::tempdir().unwrap();
        let names = [
            "rcabench-scratch-abandoned",
            "rcabench-scratch-held",
            "rcabench-results",
        ];
        let folders = names.map(|name| {
            fs::create_dir(parent.path().join(name)).unwrap();
            let folder = File::open(parent.path().join(name)).unwrap();
            folder.set_modified(SystemTime::UNIX_EPOCH).unwrap();
            folder
        });
        folders[1].lock_shared().unwrap();
        sweep(parent.path());
        assert_eq!(
            names.map(|name| parent.path().join(name).exists()),
            [false, true, true]
        );
    }
}
