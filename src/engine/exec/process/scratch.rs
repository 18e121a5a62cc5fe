//! The scratch folder: the program's working folder, which holds the input and is the only place
//! where it may write.

use std::cmp::Reverse;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use nix::sys::statvfs::{Statvfs, fstatvfs, statvfs};
use nix::unistd::geteuid;

use super::memory_file::read_end;
use super::temporary::{self, TemporaryFolder, make_accessible, remove};
use crate::engine::exec::{Error, MAX_INPUT};
use crate::failure::Outcome;

/// A larger file is linked to rather than copied, and so cannot be written.
const MAX_COPY_BYTES: u64 = 16 << 20;

const AMPLE_FREE_BYTES: u64 = 2 * MAX_INPUT as u64;
/// A folder with less free space counts as full, since a sanitizer's report may not fit.
const MIN_FREE_BYTES: u64 = 64 << 10;
/// The time that another worker's program gets to give back the space that it has filled.
const FREE_SPACE_TIMEOUT: Duration = Duration::from_secs(2);

/// The maximum number of reports that are read. A program may fork without end, and each process
/// writes its own.
const MAX_REPORTS: usize = 16;
const LOG_NAME: &str = ".sanitizer";

pub struct Scratch {
    folder: TemporaryFolder,
    input_path: PathBuf,
    input: File,
    input_inode: u64,
    /// The input file's length, or `None` if the program may have changed it.
    length: Option<usize>,
    /// The entries of the user's working folder that are copied or linked into this one.
    shared_entries: Vec<PathBuf>,
}

impl Scratch {
    pub fn new(input_name: &OsStr, shared_entries: &[PathBuf]) -> io::Result<Self> {
        let mut parents = temporary::parents();
        // The sort is stable, so /dev/shm stays first unless it is short of space.
        parents.sort_by_cached_key(|parent| {
            Reverse(free_space(statvfs(parent)).min(AMPLE_FREE_BYTES))
        });
        let folder = TemporaryFolder::new_in(&parents[0])
            .or_else(|_| TemporaryFolder::new_in(&parents[1]))?;
        let input_path = folder.path().join(input_name);
        let input = File::create_new(&input_path)?;
        let mut shared_entries = shared_entries.to_vec();
        shared_entries.retain(|path| path.file_name() != Some(input_name));
        let mut scratch = Self {
            folder,
            input_inode: input.metadata()?.ino(),
            input_path,
            input,
            length: None,
            shared_entries,
        };
        scratch.restore()?;
        scratch.await_free_space()?;
        Ok(scratch)
    }

    /// Unlinks the input file, for a program that gets it on standard input. A server keeps its
    /// standard input open, so `restore` must never replace the file.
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

    /// Returns the start of the paths of sanitizer reports, to which each process adds its id.
    pub fn report_prefix(&self) -> PathBuf {
        self.path().join(LOG_NAME)
    }

    /// Returns what sanitizers have written since the folder was last restored.
    pub fn reports(&self) -> Vec<u8> {
        let entries = fs::read_dir(self.path()).into_iter().flatten().flatten();
        let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
        let is_report = |name: &OsStr| name.as_encoded_bytes().starts_with(LOG_NAME.as_bytes());
        paths.retain(|path| path.file_name().is_some_and(is_report) && path.is_file());
        paths.sort();
        let latest = paths[paths.len().saturating_sub(MAX_REPORTS)..].iter();
        let read = |path| read_end(&File::open(path)?);
        latest.flat_map(read).flatten().collect()
    }

    pub fn input_metadata(&self) -> io::Result<Metadata> {
        self.input.metadata()
    }

    pub fn set_input(&mut self, input: &[u8]) -> Result<(), Error> {
        if input.len() > MAX_INPUT {
            return Err(Error::InputTooLong(input.len()));
        }
        self.write_input(input).map_err(Error::Scratch)
    }

    fn write_input(&mut self, input: &[u8]) -> io::Result<()> {
        self.input.write_all_at(input, 0)?;
        let old_length = self.length.replace(input.len());
        if old_length.is_none_or(|old| old > input.len()) {
            self.input.set_len(input.len() as u64)?;
        }
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        free_space(fstatvfs(&self.input)) < MIN_FREE_BYTES
    }

    /// Restores the folder after a run. If the run filled the disk, its outcome means nothing and
    /// becomes `OutOfMemory`. Fails if the disk stays full.
    pub fn end_run(&mut self, outcome: &mut Outcome) -> Result<(), Error> {
        let was_full = self.is_full();
        self.restore().map_err(Error::Scratch)?;
        if was_full {
            self.await_free_space().map_err(Error::Scratch)?;
            *outcome = Outcome::OutOfMemory;
        }
        Ok(())
    }

    fn await_free_space(&self) -> io::Result<()> {
        let start = Instant::now();
        while self.is_full() {
            if start.elapsed() > FREE_SPACE_TIMEOUT {
                return Err(nix::Error::ENOSPC.into());
            }
            std::thread::sleep(FREE_SPACE_TIMEOUT / 100);
        }
        Ok(())
    }

    /// Undoes whatever a run did here.
    pub fn restore(&mut self) -> io::Result<()> {
        self.length = None;
        let mut has_input = !self.input_path.starts_with(self.path());
        let mut missing: Vec<&PathBuf> = self.shared_entries.iter().collect();
        make_accessible(self.path())?;
        for entry in fs::read_dir(self.path())? {
            let entry = entry?;
            let (path, metadata) = (entry.path(), entry.metadata()?);
            let shared = (missing.iter()).position(|source| source.file_name() == path.file_name());
            let is_input = path == self.input_path && metadata.ino() == self.input_inode;
            if is_input && metadata.mode() & 0o600 == 0o600 {
                has_input = true;
            } else if let Some(index) =
                shared.filter(|&index| is_unchanged(&path, &metadata, missing[index]))
            {
                missing.swap_remove(index);
            } else {
                remove(&path, &metadata)?;
            }
        }
        for source in missing {
            let name = source.file_name().unwrap_or_default();
            copy_or_link(source, &self.path().join(name))?;
        }
        if !has_input {
            self.input = File::create_new(&self.input_path)?;
            self.input_inode = self.input.metadata()?.ino();
        }
        Ok(())
    }
}

/// Returns the free bytes of a file system, or 0 if it can make no more files.
fn free_space(statistics: nix::Result<Statvfs>) -> u64 {
    static IS_ROOT: LazyLock<bool> = LazyLock::new(|| geteuid().is_root());
    statistics.map_or(0, |disk| match *IS_ROOT {
        // A file system without a limit on files or blocks reports a total of 0.
        _ if disk.files() > 0 && disk.files_free() == 0 => 0,
        _ if disk.blocks() == 0 => u64::MAX,
        true => disk.blocks_free().saturating_mul(disk.fragment_size()),
        false => disk.blocks_available().saturating_mul(disk.fragment_size()),
    })
}

/// Puts a copy of `source` or a link to it at `path`. A copy is dated 1970, so that any write
/// shows.
fn copy_or_link(source: &Path, path: &Path) -> io::Result<()> {
    let is_small_file = |found: Metadata| found.is_file() && found.len() <= MAX_COPY_BYTES;
    if !fs::metadata(source).is_ok_and(is_small_file) || is_elf(source) {
        return symlink(source, path);
    }
    fs::copy(source, path)?;
    File::open(path)?.set_modified(SystemTime::UNIX_EPOCH)
}

/// Returns whether the file is an ELF binary. Those are linked instead of copied, because the
/// probes know a library by its inode, and the scratch folder may forbid running code.
fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut magic));
    read.is_ok() && magic == *b"\x7fELF"
}

fn is_unchanged(path: &Path, metadata: &Metadata, source: &Path) -> bool {
    metadata.is_file() && metadata.mtime() == 0
        || fs::read_link(path).is_ok_and(|target| target == source)
}
