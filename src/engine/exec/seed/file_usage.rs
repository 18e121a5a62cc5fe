//! One run that shows what the program needs: the libraries that it loads, and the entries of the
//! user's working folder that it names by itself.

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
use crate::engine::exec::{Doing, Error};
use crate::failure::Outcome;

/// Libraries are loaded early, and an input that hangs should not be waited for twice.
const TIME: Duration = Duration::from_secs(3);
/// A larger folder is a corpus, not a program's home.
const MOST_OFFERED: usize = 2000;
/// A program that uses more is only listing its folder.
pub const MOST_USED: usize = 32;

pub struct FileUsage {
    /// Those that it starts with, in the loader's order, and then those that it opens.
    pub libraries: Vec<PathBuf>,
    pub used: Vec<PathBuf>,
    /// How the untouched program ended, with the whole working folder within its reach.
    pub outcome: Outcome,
}

impl FileUsage {
    pub fn make(launcher: &Launcher, input: &[u8], is_dynamic: bool) -> Result<Self, Error> {
        match Self::attempt(launcher, input, is_dynamic, true) {
            // `--unconfined` must work on a kernel that refuses confinement.
            Err(Error::System { .. } | Error::Unconfinable(_)) if !launcher.options.confine => {
                Self::attempt(launcher, input, is_dynamic, false)
            }
            made => made,
        }
    }

    fn attempt(
        launcher: &Launcher,
        input: &[u8],
        is_dynamic: bool,
        confined: bool,
    ) -> Result<Self, Error> {
        let here = env::current_dir().doing("find the working folder")?;
        let mut launcher = launcher.clone();
        // Nothing may be written through the links.
        launcher.options.confine = confined;
        launcher.options.timeout.get_or_insert(TIME);
        let scratch = launcher.scratch(input)?;
        let entries = fs::read_dir(&here).into_iter().flatten().flatten();
        let mut offered: Vec<_> = entries.take(MOST_OFFERED + 1).map(|it| it.path()).collect();
        if offered.len() > MOST_OFFERED || !confined {
            offered.clear();
        }
        let link = |entry: &Path| scratch.path().join(entry.file_name().unwrap_or_default());
        offered.retain(|entry| offer(entry, &link(entry)).is_ok());
        // An input that hangs must leave most of a job's time to the rest of it.
        let now = Instant::now();
        let share = |end: Instant| now + end.saturating_duration_since(now) / 8;
        launcher.options.deadline = launcher.options.deadline.map(share);
        let run = plain::run_in(&launcher, &scratch, &[("LD_DEBUG", "files")])?;
        // The loader's list of libraries is quick, and is needed however late it is.
        launcher.options.deadline = None;
        let mut used = offered;
        used.retain(|entry| was_followed(&link(entry)));
        used.sort();
        if used.len() > MOST_USED {
            used.clear();
        }

        let mut libraries = Vec::new();
        if is_dynamic {
            let listing = plain::run_in(&launcher, &scratch, &[("LD_TRACE_LOADED_OBJECTS", "1")])?;
            libraries.extend(paths(&listing.stdout, listed));
        }
        libraries.extend(paths(&run.stderr, initialised));
        let at_home = |path: PathBuf| here.join(path.strip_prefix(scratch.path()).unwrap_or(&path));
        let mut seen = HashSet::new();
        let libraries = libraries.into_iter().map(at_home).filter(|path| {
            fs::metadata(path).is_ok_and(|it| it.is_file() && seen.insert((it.dev(), it.ino())))
        });
        Ok(Self {
            libraries: libraries.map(|it| it.components().collect()).collect(),
            used,
            outcome: run.outcome,
        })
    }

    /// Files, and the folders of libraries. Another folder may be one that the program would
    /// make for its output, and a link to it could not be written through.
    pub fn surely_needed(&self) -> Vec<PathBuf> {
        let holds_library = |entry: &Path| self.libraries.iter().any(|it| it.starts_with(entry));
        let needed = self.used.iter();
        let needed = needed.filter(|entry| entry.is_file() || holds_library(entry));
        needed.cloned().collect()
    }
}

/// Following a link sets its time of access, so it starts from 1970.
fn offer(entry: &Path, link: &Path) -> io::Result<()> {
    symlink(entry, link)?;
    let (never, flags) = (TimeSpec::new(0, 0), UtimensatFlags::NoFollowSymlink);
    Ok(utimensat(AT_FDCWD, link, &never, &never, flags)?)
}

fn was_followed(link: &Path) -> bool {
    fs::symlink_metadata(link).is_ok_and(|found| found.is_symlink() && found.atime() != 0)
}

fn paths(output: &[u8], path_in: fn(&str) -> Option<&str>) -> Vec<PathBuf> {
    let text = String::from_utf8_lossy(output);
    text.lines().filter_map(path_in).map(Into::into).collect()
}

/// From "libz.so.1 => /lib/libz.so.1 (0x7f00)".
fn listed(line: &str) -> Option<&str> {
    let named = line.rsplit_once(" (0x")?.0;
    let path = named.split_once(" => ").map(|(_, path)| path);
    path.or(Some(named.trim_start()))
}

/// From "1234:\tcalling init: ./plugin.so".
fn initialised(line: &str) -> Option<&str> {
    Some(line.split_once(":\tcalling init: ")?.1)
}
