//! Finds, in one plain run, which libraries the program loads and which entries of the user's
//! working folder it opens.
//!
//! The scratch folder gets a link to every entry, and the links' access times show which were used.

use std::collections::HashSet;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, io};

use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;

use crate::engine::exec::process::launch::Launcher;
use crate::engine::exec::process::plain;
use crate::engine::exec::{Context, Error};
use crate::failure::Outcome;

/// This limit is short because libraries load early, and a hang should not be waited for twice.
const RUN_TIMEOUT: Duration = Duration::from_secs(3);
/// A working folder with more entries is assumed to be a corpus, and none of them is linked.
const MAX_ENTRIES: usize = 2000;
/// A program that uses more entries is taken to be listing its folder, and none of them is shared.
pub const MAX_USED: usize = 32;

/// The files that one run of the program used.
pub struct FileUsage {
    /// The libraries that it starts with, in the loader's order, and then those that it opens.
    pub libraries: Vec<PathBuf>,
    /// The entries of the user's working folder that it used.
    pub used: Vec<PathBuf>,
    /// How the untouched program ended, with every entry of the working folder available to it.
    pub outcome: Outcome,
}

impl FileUsage {
    /// Runs `input` and records the files that it uses. If `is_dynamic` is set, the loader is also
    /// asked for its list of libraries.
    pub fn record(launcher: &Launcher, input: &[u8], is_dynamic: bool) -> Result<Self, Error> {
        match Self::try_record(launcher, input, is_dynamic, true) {
            // `--unconfined` must work on a kernel that refuses confinement.
            Err(Error::System { .. } | Error::Unconfinable(_)) if !launcher.options.confine => {
                Self::try_record(launcher, input, is_dynamic, false)
            }
            result => result,
        }
    }

    fn try_record(
        launcher: &Launcher,
        input: &[u8],
        is_dynamic: bool,
        confined: bool,
    ) -> Result<Self, Error> {
        let here = env::current_dir().context("find the working folder")?;
        let mut launcher = launcher.clone();
        // Confine even an `--unconfined` program, so that it cannot write through the links.
        launcher.options.confine = confined;
        launcher.options.timeout.get_or_insert(RUN_TIMEOUT);
        let scratch = launcher.scratch(input)?;
        let entries = fs::read_dir(&here).into_iter().flatten().flatten();
        let mut offered = Vec::from_iter(entries.take(MAX_ENTRIES + 1).map(|entry| entry.path()));
        if offered.len() > MAX_ENTRIES || !confined {
            offered.clear();
        }
        let link = |entry: &Path| scratch.path().join(entry.file_name().unwrap_or_default());
        offered.retain(|entry| offer(entry, &link(entry)).is_ok());
        // Spend at most an eighth of the remaining time, in case the input hangs.
        let now = Instant::now();
        let share = |end: Instant| now + end.saturating_duration_since(now) / 8;
        launcher.options.deadline = launcher.options.deadline.map(share);
        let run = plain::run_in(&launcher, &scratch, &[("LD_DEBUG", "files")])?;
        // Listing the libraries is quick, and is needed even past the deadline.
        launcher.options.deadline = None;
        let mut used = offered;
        used.retain(|entry| was_followed(&link(entry)));
        used.sort();
        if used.len() > MAX_USED {
            used.clear();
        }

        let mut libraries = Vec::new();
        if is_dynamic {
            let listing = plain::run_in(&launcher, &scratch, &[("LD_TRACE_LOADED_OBJECTS", "1")])?;
            libraries.extend(paths(&listing.stdout, parse_listed_library));
        }
        libraries.extend(paths(&run.stderr, parse_initialised_library));
        let outside_scratch =
            |path: PathBuf| here.join(path.strip_prefix(scratch.path()).unwrap_or(&path));
        let mut seen = HashSet::new();
        let libraries = libraries.into_iter().map(outside_scratch).filter(|path| {
            fs::metadata(path)
                .is_ok_and(|file| file.is_file() && seen.insert((file.dev(), file.ino())))
        });
        Ok(Self {
            libraries: libraries.map(|path| path.components().collect()).collect(),
            used,
            outcome: run.outcome,
        })
    }

    /// Returns the used files, and the used folders that hold libraries. Other folders are left out
    /// because the program may want to write its output there, and a linked folder is read-only.
    pub fn safe_to_share(&self) -> Vec<PathBuf> {
        let has_library = |entry: &Path| self.libraries.iter().any(|file| file.starts_with(entry));
        let is_safe = |entry: &&PathBuf| entry.is_file() || has_library(entry);
        self.used.iter().filter(is_safe).cloned().collect()
    }
}

/// Links to `entry` in such a way that [`was_followed`] can tell whether the program used it.
fn offer(entry: &Path, link: &Path) -> io::Result<()> {
    symlink(entry, link)?;
    Ok(reset_access_time(link, UtimensatFlags::NoFollowSymlink)?)
}

/// Sets a file's access time to 1970, so that a later read shows even on a `relatime` mount.
pub fn reset_access_time(path: &Path, flags: UtimensatFlags) -> nix::Result<()> {
    let epoch = TimeSpec::new(0, 0);
    utimensat(AT_FDCWD, path, &epoch, &TimeSpec::UTIME_OMIT, flags)
}

fn was_followed(link: &Path) -> bool {
    fs::symlink_metadata(link).is_ok_and(|found| found.is_symlink() && found.atime() != 0)
}

fn paths(output: &[u8], path_in: fn(&str) -> Option<&str>) -> Vec<PathBuf> {
    let text = String::from_utf8_lossy(output);
    text.lines()
        .filter_map(path_in)
        .map(crate::base::paths::from_lossy)
        .collect()
}

/// Returns the path in a line such as `libz.so.1 => /lib/libz.so.1 (0x7f00)`.
fn parse_listed_library(line: &str) -> Option<&str> {
    let named = line.rsplit_once(" (0x")?.0;
    let path = named.split_once(" => ").map(|(_, path)| path);
    path.or(Some(named.trim_start()))
}

/// Returns the path in a line such as `1234:\tcalling init: ./plugin.so`.
fn parse_initialised_library(line: &str) -> Option<&str> {
    Some(line.split_once(":\tcalling init: ")?.1)
}
