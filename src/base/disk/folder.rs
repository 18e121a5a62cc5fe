//! Stores a result of several files, which are replaced together even if this process is killed.
//!
//! The folder may hold other files, or be a mount point, so it cannot be swapped whole. Instead,
//! one file, the *marker*, shows that the result is complete. A new result is written to a
//! subfolder of the hidden `.MARKER.partial`, and that subfolder's name records the progress:
//!
//! | Name | State | After a kill |
//! |---|---|---|
//! | `new` | Being written | The next writer discards it |
//! | `ready` | Synced; the old files move to `old`, the marker first | The next access resumes |
//! | `placing` | Its files are moving in, the marker last | Likewise |

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::file::refuse_newer;
use super::lock::{refuse_link, saving_monitor};
use super::sync::{sync_folder, sync_tree};
use super::{Error, IoContext, WorkFolder, create_folder, remove, write_atomically};
use crate::base::monitor::Monitor;

const NEW: &str = "new";
const READY: &str = "ready";
const PLACING: &str = "placing";
const OLD: &str = "old";
/// The file that names a subfolder of [`STALE`] to keep the old files in. Else they are deleted.
const KEEP_AS: &str = "keep-as";
const STALE: &str = ".stale";

pub struct ResultLayout<'a> {
    /// The file whose presence means that the result is complete.
    pub marker: &'a str,
    /// The other files. Without the marker, files of these names are somebody else's.
    others: &'a [&'a str],
    /// A test for further files that a new result replaces, and that may exist without a marker.
    also_replaced: Option<fn(&Path) -> bool>,
}

/// The folder of one result. Files that its layout does not name are left alone.
#[derive(Clone, Copy)]
pub struct ResultFolder<'a> {
    path: &'a Path,
    layout: &'a ResultLayout<'a>,
}

/// A result that is being written. Dropping it leaves the folder as it was.
pub struct Staging<'a> {
    folder: ResultFolder<'a>,
    work: WorkFolder,
    new: PathBuf,
}

impl<'a> ResultLayout<'a> {
    pub const fn new(marker: &'a str, others: &'a [&'a str]) -> Self {
        Self {
            marker,
            others,
            also_replaced: None,
        }
    }

    /// Makes a new result also replace the files for which `is_replaced` holds.
    pub const fn also_replacing(mut self, is_replaced: fn(&Path) -> bool) -> Self {
        self.also_replaced = Some(is_replaced);
        self
    }

    /// Returns the names of the result's files, the marker first.
    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        [self.marker].into_iter().chain(self.others.iter().copied())
    }

    pub fn at(&'a self, path: &'a Path) -> ResultFolder<'a> {
        ResultFolder { path, layout: self }
    }
}

impl<'a> ResultFolder<'a> {
    /// Returns whether the folder holds a result. A replacement that is half done is first waited
    /// for, or finished if its writer is dead.
    pub fn is_complete(self) -> bool {
        let marker = self.path.join(self.layout.marker);
        if marker.exists() {
            return true;
        }
        let work_path = self.work_path();
        if (work_path.join(READY).exists() || work_path.join(PLACING).exists())
            && let Ok(mut work) = WorkFolder::wait(&work_path, "reading", &saving_monitor())
        {
            drop(self.finish_replacing(&mut work));
        }
        marker.exists()
    }

    /// Calls `read`, and retries if the result was replaced meanwhile, so no two results are mixed.
    pub fn read<T>(self, mut read: impl FnMut() -> T) -> T {
        let marker_identity = || {
            let marker = self.path.join(self.layout.marker);
            let found = self.is_complete().then(|| marker.metadata().ok())??;
            Some((found.ino(), found.ctime(), found.ctime_nsec()))
        };
        loop {
            let (before, value) = (marker_identity(), read());
            if marker_identity() == before {
                return value;
            }
        }
    }

    /// Returns the staging folder of a writer that was killed or is still at work, if that has got
    /// as far as writing its marker.
    pub fn unfinished(self) -> Option<PathBuf> {
        Some(self.work_path().join(NEW)).filter(|new| new.join(self.layout.marker).exists())
    }

    /// Finishes or discards what a killed writer has left. An [`unfinished`](Self::unfinished)
    /// result stays until another result is begun.
    pub fn recover(self) -> Result<(), Error> {
        if let Some(mut work) = WorkFolder::take_abandoned(&self.work_path()) {
            self.finish_replacing(&mut work)?;
            work.keep_on_drop = self.unfinished().is_some();
        }
        Ok(())
    }

    /// Refuses a folder in which a commit would destroy something unasked.
    pub fn check_writable(self, overwrite: bool) -> Result<(), Error> {
        self.recover()?;
        self.refuse_newer()?;
        let mut others = self.layout.others.iter().map(|name| self.path.join(name));
        match self.is_complete() {
            true if overwrite => Ok(()),
            true => Err(Error::Occupied(self.path.to_owned())),
            false => (others.find(|path| path.symlink_metadata().is_ok()))
                .map_or(Ok(()), |path| Err(Error::InTheWay(path))),
        }
    }

    /// Begins a result that is to take the place of any older one.
    pub fn stage(self) -> Result<Staging<'a>, Error> {
        let label = self.path.display().to_string();
        let mut work = WorkFolder::wait(&self.work_path(), &label, &saving_monitor())?;
        self.finish_replacing(&mut work)?;
        self.refuse_newer()?;
        work.clear()?;
        let new = work.path().join(NEW);
        create_folder(&new)?;
        create_folder(&work.path().join(OLD))?;
        Ok(Staging {
            folder: self,
            work,
            new,
        })
    }

    /// Moves the result to `.stale/NAME-N`, by committing an empty result in its place.
    pub fn set_aside(self, name: &str) -> Result<(), Error> {
        let (empty_result, stale) = (self.stage()?, self.path.join(STALE));
        create_folder(&stale)?;
        let mut numbered = (1..).map(|number| format!("{name:.8}-{number}"));
        let free = numbered.find(|name| !stale.join(name).exists());
        let free = free.expect("some number is free");
        write_atomically(&empty_result.work.path().join(KEEP_AS), free)?;
        empty_result.commit()
    }

    /// Returns the hidden folder in which a result is staged. Each layout has its own, since one
    /// folder may hold results of several kinds.
    fn work_path(self) -> PathBuf {
        self.path.join(format!(".{}.partial", self.layout.marker))
    }

    fn refuse_newer(self) -> Result<(), Error> {
        (self.replaced_names()?.iter()).try_for_each(|name| refuse_newer(&self.path.join(name)))
    }

    /// Returns the names that a new result replaces, the marker first.
    fn replaced_names(self) -> Result<Vec<OsString>, Error> {
        let mut names: Vec<OsString> = self.layout.names().map(Into::into).collect();
        if let Some(also_replaced) = self.layout.also_replaced.filter(|_| self.path.exists()) {
            let listed = list(self.path)?.into_iter();
            names.extend(listed.filter(|name| also_replaced(&self.path.join(name))));
        }
        Ok(names)
    }

    /// Completes a replacement from whichever state it has reached. Every step can be repeated.
    fn finish_replacing(self, work: &mut WorkFolder) -> Result<(), Error> {
        let [ready, placing, old, keep_as] =
            [READY, PLACING, OLD, KEEP_AS].map(|name| work.path().join(name));
        work.keep_on_drop = true;
        ([&ready, &placing, &old].into_iter()).try_for_each(|path| refuse_link(path))?;
        if exists(&ready)? {
            for name in self.replaced_names()? {
                let from = self.path.join(&name);
                if exists(&from)? {
                    fs::rename(&from, old.join(&name)).io_context("replace", &from)?;
                }
            }
            sync_folder(self.path)?;
            rename(&ready, &placing)?;
        }
        if exists(&placing)? {
            sync_folder(work.path())?;
            if exists(&keep_as)? && exists(&old)? {
                let name = fs::read_to_string(&keep_as).io_context("read", &keep_as)?;
                let name = Path::new(&name).file_name().unwrap_or_default();
                rename(&old, &self.path.join(STALE).join(name))?;
            }
            let mut names = list(&placing)?;
            names.sort_by_key(|name| name == self.layout.marker);
            for name in names {
                rename(&placing.join(&name), &self.path.join(&name))?;
            }
            sync_folder(self.path)?;
            remove(&placing)?;
        }
        work.keep_on_drop = false;
        Ok(())
    }
}

impl Staging<'_> {
    /// Returns the folder to fill, which starts empty.
    pub fn path(&self) -> &Path {
        &self.new
    }

    /// Keeps what is written as [`ResultFolder::unfinished`] if this is dropped, unless the folder
    /// holds a result already.
    pub fn keep_on_failure(&mut self) {
        self.work.keep_on_drop = !self.folder.path.join(self.folder.layout.marker).exists();
    }

    /// Syncs the new result, and puts it in the place of the older one.
    pub fn commit(mut self) -> Result<(), Error> {
        // A commit cannot be undone, so first find any rename that would fail on a folder.
        let replaced = BTreeSet::from_iter(self.folder.replaced_names()?);
        for name in list(&self.new)? {
            let (from, to) = (self.new.join(&name), self.folder.path.join(&name));
            if !replaced.contains(&name) && exists(&to)? && (from.is_dir() || to.is_dir()) {
                return Err(Error::InTheWay(to));
            }
        }
        sync_tree(&self.new)?;
        rename(&self.new, &self.work.path().join(READY))?;
        self.work.keep_on_drop = true;
        sync_folder(self.work.path())?;
        self.folder.finish_replacing(&mut self.work)
    }

    /// Commits the partial result of a failed or interrupted attempt, unless the folder holds a
    /// result already. Returns whether it committed.
    pub fn commit_if_vacant(self, monitor: &Monitor) -> Result<bool, Error> {
        if exists(&self.folder.path.join(self.folder.layout.marker))? {
            let folder = self.folder.path.display();
            monitor.note(&format!("{folder} keeps its older result"));
            return Ok(false);
        }
        self.commit().map(|()| true)
    }
}

/// Returns whether `path` exists. Unlike `Path::exists` this reports errors, since a step must not
/// be skipped because the disk failed to answer.
fn exists(path: &Path) -> Result<bool, Error> {
    Ok(path.is_symlink() || path.try_exists().io_context("read", path)?)
}

fn rename(from: &Path, to: &Path) -> Result<(), Error> {
    Ok(fs::rename(from, to).io_context("write", to)?)
}

fn list(folder: &Path) -> Result<Vec<OsString>, Error> {
    let names =
        fs::read_dir(folder).and_then(|all| all.map(|entry| Ok(entry?.file_name())).collect());
    Ok(names.io_context("read", folder)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAYOUT: ResultLayout = ResultLayout::new("done.json", &["data", "extra"]);

    fn staged<'a>(root: &'a Path, names: &[&str], text: &str) -> Staging<'a> {
        let staging = LAYOUT.at(root).stage().unwrap();
        for name in names {
            fs::write(staging.path().join(name), text).unwrap();
        }
        staging
    }

    fn with_old() -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        let all = ["data", "done.json", "extra"];
        staged(root.path(), &all, "old").commit().unwrap();
        root
    }

    fn contents(root: &Path) -> String {
        let mut names = list(root).unwrap();
        names.sort();
        let text = |name| fs::read_to_string(root.join(name)).unwrap_or_default();
        let show = |name| format!("{}={} ", Path::new(name).display(), text(name));
        names.iter().map(show).collect()
    }

    #[test]
    fn an_abandoned_result_leaves_the_older_one_and_no_litter() {
        let root = with_old();
        drop(staged(root.path(), &["data", "done.json"], "new"));
        assert_eq!(contents(root.path()), "data=old done.json=old extra=old ");
        let refused = LAYOUT.at(root.path()).check_writable(false);
        assert!(matches!(refused, Err(Error::Occupied(_))));
    }

    #[test]
    fn a_reader_finishes_a_replacement_that_was_cut_short_at_any_step() {
        let steps = [
            ("new", "ready"),
            ("../done.json", "old/done.json"),
            ("../data", "old/data"),
            ("../extra", "old/extra"),
            ("ready", "placing"),
            ("placing/data", "../data"),
        ];
        for done in 2..=steps.len() {
            let root = with_old();
            let mut killed = staged(root.path(), &["data", "done.json"], "new");
            killed.work.keep_on_drop = true;
            for (from, to) in &steps[..done] {
                let work = killed.work.path();
                fs::rename(work.join(from), work.join(to)).unwrap();
            }
            drop(killed);
            assert!(LAYOUT.at(root.path()).is_complete());
            assert_eq!(contents(root.path()), "data=new done.json=new ");
        }
    }

    #[test]
    fn a_read_that_meets_a_replacement_is_repeated() {
        let root = with_old();
        let mut rival = Some(staged(root.path(), &["data", "done.json"], "new"));
        let text = |name| fs::read_to_string(root.path().join(name)).unwrap();
        let both = LAYOUT.at(root.path()).read(|| {
            let first = text("done.json");
            if let Some(rival) = rival.take() {
                rival.commit().unwrap();
            }
            first + &text("data")
        });
        assert_eq!(both, "newnew");
    }

    #[test]
    fn neither_a_strangers_file_nor_a_newer_format_is_replaced() {
        let root = tempfile::tempdir().unwrap();
        let folder = LAYOUT.at(root.path());
        fs::write(root.path().join("data"), "mine").unwrap();
        let refused = folder.check_writable(true);
        assert!(matches!(refused, Err(Error::InTheWay(_))));
        fs::write(root.path().join("done.json"), r#"{"schema": 2}"#).unwrap();
        assert!(matches!(folder.stage(), Err(Error::TooNew(_, 2))));
    }

    #[test]
    fn a_link_in_the_place_of_a_hidden_folder_is_never_followed() {
        for link in [".done.json.partial", ".done.json.partial/placing"] {
            let [root, other] = [(); 2].map(|()| tempfile::tempdir().unwrap());
            fs::write(other.path().join("theirs"), "").unwrap();
            fs::create_dir(other.path().join(PLACING)).unwrap();
            let link = root.path().join(link);
            fs::create_dir_all(link.parent().unwrap()).unwrap();
            std::os::unix::fs::symlink(other.path(), link).unwrap();
            let folder = LAYOUT.at(root.path());
            drop(folder.recover());
            assert!(!folder.is_complete());
            assert!(matches!(folder.stage(), Err(Error::InTheWay(_))));
            assert_eq!(list(other.path()).unwrap().len(), 2);
        }
    }
}
