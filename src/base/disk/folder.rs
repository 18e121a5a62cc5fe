//! Results of several files, which are replaced together however suddenly we are killed.
//!
//! The folder may hold other files, or be a mount point, so it cannot be swapped whole. A result
//! is written to a hidden folder inside, whose name then says how far it has come:
//!
//! | Name | State | After a kill |
//! |---|---|---|
//! | `new` | Being written | The next writer discards it |
//! | `ready` | Synced; the old files are moving out, the marker first | The next comer goes on |
//! | `placing` | Its files are moving in, the marker last | Likewise |

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::IoContext;
use super::file::refuse_newer;
use super::lock::refuse_link;
use super::sync::{sync_folder, sync_tree};
use super::{Error, WorkFolder, create_folder, remove, write_atomically};
use crate::base::monitor::Monitor;

const NEW: &str = "new";
const READY: &str = "ready";
const PLACING: &str = "placing";
const OLD: &str = "old";
/// Holds the name under which the old files are kept in [`STALE`], if they are.
const KEEP_AS: &str = "keep-as";
const STALE: &str = ".stale";

/// What one kind of result consists of.
pub struct ResultLayout<'a> {
    /// The file that makes the result count.
    pub marker: &'a str,
    /// Without the marker, these are somebody else's.
    others: &'a [&'a str],
    /// Tells further files that a new result replaces, and that may stand without one.
    also: Option<fn(&Path) -> bool>,
}

/// The place of one result. Files that its layout does not name are left alone.
#[derive(Clone, Copy)]
pub struct ResultFolder<'a> {
    path: &'a Path,
    layout: &'a ResultLayout<'a>,
}

/// A result that is being written. Dropping it leaves the folder as it was.
pub struct Staging<'a> {
    folder: ResultFolder<'a>,
    place: WorkFolder,
    new: PathBuf,
}

impl<'a> ResultLayout<'a> {
    pub const fn new(marker: &'a str, others: &'a [&'a str]) -> Self {
        Self {
            marker,
            others,
            also: None,
        }
    }

    pub const fn also_replacing(mut self, is_replaced: fn(&Path) -> bool) -> Self {
        self.also = Some(is_replaced);
        self
    }

    pub fn at(&'a self, path: &'a Path) -> ResultFolder<'a> {
        ResultFolder { path, layout: self }
    }
}

impl<'a> ResultFolder<'a> {
    /// First waits for a replacement that is half done, or finishes it if its writer is dead.
    pub fn is_complete(self) -> bool {
        let marker = self.path.join(self.layout.marker);
        if marker.exists() {
            return true;
        }
        let hidden = self.hidden();
        if [READY, PLACING].iter().any(|it| hidden.join(it).exists())
            && let Ok(mut place) = WorkFolder::wait(&hidden, "reading", &Monitor::default())
        {
            drop(self.finish(&mut place));
        }
        marker.exists()
    }

    /// Calls `read`, and again if the result was replaced meanwhile, so that it never mixes two.
    pub fn read<T>(self, mut read: impl FnMut() -> T) -> T {
        let version = || {
            let marker = self.path.join(self.layout.marker);
            let found = self.is_complete().then(|| marker.metadata().ok())??;
            Some((found.ino(), found.ctime(), found.ctime_nsec()))
        };
        loop {
            let (before, value) = (version(), read());
            if version() == before {
                return value;
            }
        }
    }

    /// Where a writer that was killed, or is still at work, has come as far as its marker.
    pub fn unfinished(self) -> Option<PathBuf> {
        Some(self.hidden().join(NEW)).filter(|new| new.join(self.layout.marker).exists())
    }

    /// Finishes or discards what a killed writer has left. What can be read as
    /// [`unfinished`](Self::unfinished) stays until another result is begun.
    pub fn recover(self) -> Result<(), Error> {
        if let Some(mut place) = WorkFolder::abandoned(&self.hidden()) {
            self.finish(&mut place)?;
            place.stays = self.unfinished().is_some();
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
        let mut place = WorkFolder::wait(&self.hidden(), "saving", &Monitor::default())?;
        self.finish(&mut place)?;
        self.refuse_newer()?;
        place.clear()?;
        let new = place.path().join(NEW);
        create_folder(&new)?;
        create_folder(&place.path().join(OLD))?;
        Ok(Staging {
            folder: self,
            place,
            new,
        })
    }

    /// Moves the result to a hidden folder inside, whose name begins as `name` does.
    pub fn set_aside(self, name: &str) -> Result<(), Error> {
        let (nothing, stale) = (self.stage()?, self.path.join(STALE));
        create_folder(&stale)?;
        let mut numbered = (1..).map(|number| format!("{name:.8}-{number}"));
        let free = numbered.find(|it| !stale.join(it).exists());
        let free = free.expect("some number is free");
        write_atomically(&nothing.place.path().join(KEEP_AS), free)?;
        nothing.commit()
    }

    /// Each layout has its own, since one folder may hold results of several kinds.
    fn hidden(self) -> PathBuf {
        self.path.join(format!(".{}.partial", self.layout.marker))
    }

    fn refuse_newer(self) -> Result<(), Error> {
        (self.replaced()?.iter()).try_for_each(|name| refuse_newer(&self.path.join(name)))
    }

    /// The names that a new result replaces, the marker first.
    fn replaced(self) -> Result<Vec<OsString>, Error> {
        let named = [&self.layout.marker].into_iter().chain(self.layout.others);
        let mut names: Vec<OsString> = named.map(Into::into).collect();
        if let Some(also) = self.layout.also.filter(|_| self.path.exists()) {
            let listed = list(self.path)?.into_iter();
            names.extend(listed.filter(|it| also(&self.path.join(it))));
        }
        Ok(names)
    }

    /// Takes a replacement from wherever it has come to its end. Every step can be repeated.
    fn finish(self, place: &mut WorkFolder) -> Result<(), Error> {
        let [ready, placing, old, keep_as] =
            [READY, PLACING, OLD, KEEP_AS].map(|it| place.path().join(it));
        place.stays = true;
        ([&ready, &placing, &old].into_iter()).try_for_each(|it| refuse_link(it))?;
        if exists(&ready)? {
            for name in self.replaced()? {
                let from = self.path.join(&name);
                if exists(&from)? {
                    fs::rename(&from, old.join(&name)).io_context("replace", &from)?;
                }
            }
            sync_folder(self.path)?;
            rename(&ready, &placing)?;
        }
        if exists(&placing)? {
            sync_folder(place.path())?;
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
        place.stays = false;
        Ok(())
    }
}

impl Staging<'_> {
    /// The folder to fill, which starts empty.
    pub fn path(&self) -> &Path {
        &self.new
    }

    /// Has what is written stay as [`ResultFolder::unfinished`] if this is dropped, unless the folder
    /// has a result to show already.
    pub fn keep_on_failure(&mut self) {
        self.place.stays = !self.folder.path.join(self.folder.layout.marker).exists();
    }

    pub fn commit(mut self) -> Result<(), Error> {
        // Past this point there is no way back, and a rename replaces only a file with a file.
        let replaced = BTreeSet::from_iter(self.folder.replaced()?);
        for name in list(&self.new)?.iter().filter(|it| !replaced.contains(*it)) {
            let (from, to) = (self.new.join(name), self.folder.path.join(name));
            if exists(&to)? && (from.is_dir() || to.is_dir()) {
                return Err(Error::InTheWay(to));
            }
        }
        sync_tree(&self.new)?;
        rename(&self.new, &self.place.path().join(READY))?;
        self.place.stays = true;
        sync_folder(self.place.path())?;
        self.folder.finish(&mut self.place)
    }

    /// Commits what a failed or interrupted attempt has to show, unless that would cost a result.
    /// Returns whether it did.
    pub fn commit_if_vacant(self, monitor: &Monitor) -> Result<bool, Error> {
        if exists(&self.folder.path.join(self.folder.layout.marker))? {
            let folder = self.folder.path.display();
            monitor.note(&format!("{folder} keeps its older result"));
            return Ok(false);
        }
        self.commit().map(|()| true)
    }
}

/// A step must not be skipped because the disk failed to answer.
fn exists(path: &Path) -> Result<bool, Error> {
    Ok(path.is_symlink() || path.try_exists().io_context("read", path)?)
}

fn rename(from: &Path, to: &Path) -> Result<(), Error> {
    fs::rename(from, to)
        .io_context("write", to)
        .map_err(Into::into)
}

fn list(folder: &Path) -> Result<Vec<OsString>, Error> {
    let names = fs::read_dir(folder).and_then(|all| all.map(|it| Ok(it?.file_name())).collect());
    names.io_context("read", folder).map_err(Into::into)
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
            killed.place.stays = true;
            for (from, to) in &steps[..done] {
                let place = killed.place.path();
                fs::rename(place.join(from), place.join(to)).unwrap();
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
            rival.take().into_iter().for_each(|it| it.commit().unwrap());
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
