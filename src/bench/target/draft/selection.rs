//! Chooses the files of a user's source that go into a target. A target is made to be shared, so
//! secrets, private files and build products are left out.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{TargetDraft, secrets};
use crate::base::disk::IoContext;
use crate::base::paths::resolve_dots;
use crate::bench::target::Error;
use crate::bench::target::folder::{entries, file_name, is_code, is_compiled, is_owner_only};
use crate::console;

const MAX_BYTES: u64 = 1 << 30;
const VERSION_CONTROL: [&str; 5] = [".git", ".hg", ".svn", ".bzr", ".jj"];
/// The most names that are listed for one reason. More would bury the other reasons.
const MAX_LISTED: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ExclusionReason {
    Secret,
    OwnerOnly,
    ExternalLink,
    Ignored,
    /// `make` would reuse the file, whatever flags it was compiled with.
    Compiled,
    VersionControl,
}

impl ExclusionReason {
    fn describe(self) -> &'static str {
        match self {
            Self::Secret => "may hold secrets",
            Self::OwnerOnly => "only their owner can read",
            Self::ExternalLink => "are links that lead out of the source",
            Self::Ignored => "git ignores",
            Self::Compiled => "are compiled",
            Self::VersionControl => "belong to version control",
        }
    }
}

/// The selected and the excluded files. All paths are relative to `source`.
#[derive(Default)]
pub struct FileSelection {
    pub source: PathBuf,
    /// The selected files and folders. Each folder comes before what it holds.
    pub paths: Vec<PathBuf>,
    /// Whether one of the files can be read only by its owner.
    pub is_private: bool,
    left_out: BTreeMap<ExclusionReason, Vec<PathBuf>>,
    /// The files that are selected although a release archive's `.gitignore` names them.
    kept_ignored: Vec<PathBuf>,
}

impl FileSelection {
    /// Chooses among the files below `source`, which is the draft's folder or its unpacked archive.
    /// The folder of `targets` may lie in it, and is skipped.
    pub fn new(source: &Path, draft: &TargetDraft, targets: &Path) -> Result<Self, Error> {
        let is_unpacked = !draft.source.is_dir();
        let source = fs::canonicalize(source).io_context("read", source)?;
        let mut included = Vec::new();
        for path in &draft.included {
            let whole = resolve_dots(&source.join(path));
            if !whole.starts_with(&source) || whole.symlink_metadata().is_err() {
                return Err(Error::Invalid(format!(
                    "--include {} names nothing in the source; give a path from its top folder",
                    path.display()
                )));
            }
            included.push(whole);
        }
        let unignored = unignored(&source, is_unpacked);
        let empty = || Self {
            source: source.clone(),
            ..Self::default()
        };
        let mut walk = SelectionWalk {
            targets: fs::canonicalize(targets).io_context("read", targets)?,
            included,
            checks_permissions: !is_mostly_private(&source, &unignored),
            unignored,
            is_release: is_unpacked && is_release(&source),
            is_unpacked,
            bytes: 0,
            files: 0,
            selection: empty(),
        };
        walk.visit(&source)?;
        // If no file was taken, retry without the permission rule. `is_mostly_private` misses a
        // strict umask when it does not recognise the language's file extensions.
        if walk.files == 0 {
            (walk.checks_permissions, walk.selection) = (false, empty());
            walk.visit(&source)?;
        }
        Ok(walk.selection)
    }

    /// Says what stays out, in a line for each reason. It is empty if nothing does.
    pub fn describe_left_out(&self) -> String {
        let line = |(reason, paths): (&ExclusionReason, &Vec<PathBuf>)| {
            format!("left out files that {}: {}", reason.describe(), list(paths))
        };
        Vec::from_iter(self.left_out.iter().map(line)).join("\n")
    }

    /// Names the ignored files that are taken, if there are any.
    pub fn describe_kept(&self) -> Option<String> {
        let names = (!self.kept_ignored.is_empty()).then(|| list(&self.kept_ignored))?;
        Some(format!(
            "the archive looks like a release, so it keeps these files that its .gitignore names: {names}"
        ))
    }

    /// Returns whether the selection is the source exactly as it is.
    pub fn is_whole(&self) -> bool {
        self.left_out.is_empty()
            && !(self.paths.iter()).any(|name| self.is_external_link(&self.source.join(name)))
    }

    pub fn is_external_link(&self, path: &Path) -> bool {
        path.is_symlink() && self.destination(path).is_none()
    }

    /// Finds where a link leads, as a path from the source's top, unless that is outside.
    pub fn destination(&self, link: &Path) -> Option<PathBuf> {
        let dangling = || Some(resolve_dots(&link.parent()?.join(link.read_link().ok()?)));
        let real = link.canonicalize().ok().or_else(dangling)?;
        Some(real.strip_prefix(&self.source).ok()?.to_owned())
    }
}

struct SelectionWalk {
    targets: PathBuf,
    included: Vec<PathBuf>,
    unignored: HashSet<PathBuf>,
    is_release: bool,
    /// Whether a file is left out if only its owner can read it.
    checks_permissions: bool,
    /// Whether the source came as an archive, whose folders may have the modes of our own umask.
    is_unpacked: bool,
    bytes: u64,
    files: usize,
    selection: FileSelection,
}

impl SelectionWalk {
    fn visit(&mut self, folder: &Path) -> Result<(), Error> {
        for path in entries(folder)? {
            if console::is_interrupted() {
                return Err(Error::Interrupted);
            }
            // An included link to something outside the source is dereferenced.
            let is_included = self.included.iter().any(|named| named.starts_with(&path));
            let metadata = match is_included && self.selection.is_external_link(&path) {
                true => fs::metadata(&path),
                false => fs::symlink_metadata(&path),
            };
            let metadata = metadata.io_context("read", &path)?;
            // The output folder and our staging folder may lie inside the source.
            let is_ours = path == self.targets || file_name(&path).starts_with(".new-");
            if is_ours || !(metadata.is_dir() || metadata.is_file() || metadata.is_symlink()) {
                continue;
            }
            let name = (path.strip_prefix(&self.selection.source).unwrap_or(&path)).to_owned();
            if let Some(reason) = self.exclusion_reason(&path, &metadata)? {
                (self.selection.left_out.entry(reason).or_default()).push(name);
                continue;
            }
            if self.is_release && !metadata.is_dir() && !self.unignored.contains(&path) {
                self.selection.kept_ignored.push(name.clone());
            }
            self.selection.paths.push(name);
            self.selection.is_private |= self.is_private(&metadata);
            if metadata.is_dir() {
                self.visit(&path)?;
            } else if metadata.is_file() {
                self.files += 1;
                self.bytes += metadata.len();
            }
            if self.bytes > MAX_BYTES {
                let why =
                    "the source is over the limit of 1 GiB; give a folder with just the program";
                return Err(Error::Invalid(why.into()));
            }
        }
        Ok(())
    }

    fn is_private(&self, metadata: &Metadata) -> bool {
        is_owner_only(metadata) && !(self.is_unpacked && metadata.is_dir())
    }

    /// Returns the reason to leave `path` out, if there is one.
    ///
    /// An included path is always taken. Below an included folder, git-ignored and private files
    /// are taken too, but secrets, compiled files and version control are not.
    fn exclusion_reason(
        &self,
        path: &Path,
        metadata: &Metadata,
    ) -> Result<Option<ExclusionReason>, Error> {
        if metadata.is_symlink() && self.selection.is_external_link(path) {
            return Ok(Some(ExclusionReason::ExternalLink));
        }
        if self.included.iter().any(|named| named.starts_with(path)) {
            return Ok(None);
        }
        let name = file_name(path);
        let is_below_included = self.included.iter().any(|named| path.starts_with(named));
        let is_ignored = !self.is_release && !self.unignored.contains(path);
        // An excluded folder is entered to reach an included file, but its other files stay out.
        let parents = (path.ancestors().skip(1))
            .take_while(|folder| *folder != self.selection.source)
            .filter(|folder| !self.included.iter().any(|named| named == folder));
        let lies_in = |is_excluded: &dyn Fn(&Path) -> bool| parents.clone().any(is_excluded);
        let is_private =
            |folder: &Path| folder.metadata().is_ok_and(|found| self.is_private(&found));
        Ok(if VERSION_CONTROL.contains(&&*name) {
            Some(ExclusionReason::VersionControl)
        } else if secrets::has_secret_name(&name, metadata.is_dir())
            || lies_in(&|folder| secrets::has_secret_name(&file_name(folder), true))
        {
            Some(ExclusionReason::Secret)
        } else if is_ignored && !is_below_included {
            Some(ExclusionReason::Ignored)
        } else if self.checks_permissions
            && !is_below_included
            && (self.is_private(metadata) || lies_in(&is_private))
        {
            Some(ExclusionReason::OwnerOnly)
        } else if metadata.is_file() && metadata.len() <= MAX_BYTES {
            let contents = fs::read(path).io_context("read", path)?;
            match is_compiled(&contents) {
                true => Some(ExclusionReason::Compiled),
                false => secrets::holds_secret(path, &contents).then_some(ExclusionReason::Secret),
            }
        } else {
            None
        })
    }
}

fn list(paths: &[PathBuf]) -> String {
    let listed = paths.iter().take(MAX_LISTED);
    let mut names = Vec::from_iter(listed.map(|path| path.to_string_lossy())).join(", ");
    if paths.len() > MAX_LISTED {
        names += &format!(" and {} more", paths.len() - MAX_LISTED);
    }
    names
}

/// Returns whether an unpacked archive is a release rather than a copy of someone's working tree. A
/// release brings a generated `configure`, and other files that its `.gitignore` names.
fn is_release(source: &Path) -> bool {
    let has = |name: &str| source.join(name).exists();
    has("configure") && ![".git", "config.status", "config.log"].into_iter().any(has)
}

/// Returns whether most of the source code can be read only by its owner. That comes from a umask
/// of 077, and says nothing about any one file. In a tie, the folder's own permissions decide.
fn is_mostly_private(source: &Path, paths: &HashSet<PathBuf>) -> bool {
    let code = paths.iter().filter(|path| is_code(path));
    let (private, public): (Vec<_>, Vec<_>) =
        (code.flat_map(fs::symlink_metadata)).partition(is_owner_only);
    let is_in_private_folder = source.metadata().is_ok_and(|found| is_owner_only(&found));
    !private.is_empty() && private.len() + usize::from(is_in_private_folder) > public.len()
}

/// Lists the files and folders that git's rules do not ignore. A tracked file is never ignored.
fn unignored(source: &Path, is_unpacked: bool) -> HashSet<PathBuf> {
    let mut git = Command::new("git");
    git.args(["ls-files", "-z", "--recurse-submodules"]);
    let tracked = git.current_dir(source).stdin(Stdio::null()).output();
    let tracked = tracked.map(|output| output.stdout).unwrap_or_default();
    let list = |in_repository: bool| {
        let walk = ignore::WalkBuilder::new(source)
            .hidden(false)
            .ignore(false)
            .require_git(in_repository)
            .parents(in_repository)
            .filter_entry(|entry| entry.file_name() != ".git")
            .build();
        let mut paths: HashSet<_> = walk.flatten().map(ignore::DirEntry::into_path).collect();
        for name in tracked.split(|&byte| byte == 0) {
            let path = source.join(OsStr::from_bytes(name));
            paths.extend(path.ancestors().map(Path::to_owned));
        }
        paths
    };
    // An enclosing repository's rules do not apply to an archive that we unpacked there, nor if
    // they ignore every file.
    let depth = if is_unpacked { 1 } else { usize::MAX };
    let mut folders = source.ancestors().take(depth);
    let is_in_repository = folders.any(|folder| folder.join(".git").exists());
    (is_in_repository.then(|| list(true)))
        .filter(|paths| paths.iter().any(|path| path.is_file()))
        .unwrap_or_else(|| list(false))
}
