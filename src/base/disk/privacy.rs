//! Keeps the files that are made from an input as private as that input.
//!
//! Mutated inputs, reports and quoted output all hold the input's bytes, so a rule is set once for
//! the folder that gets them. The umask would not do: a default ACL overrules it, the program under
//! test would inherit it, and it would hold for every analysis in the process.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::sync::Mutex;

use nix::unistd::getegid;

use crate::base::sync::lock;

const GROUP: u32 = 0o070;
const OTHERS: u32 = 0o007;
const READ: u32 = 0o444;
const SEARCH: u32 = 0o111;
const SETGID: u32 = 0o2000;
/// The most files that are examined in a source folder. No command accepts a folder with more.
const MAX_FILES: usize = 250_000;

/// A folder, with the permission bits that nothing stored below it may have.
type PrivacyRule = (PathBuf, u32);

/// The rules in force. Like file locks, they belong to folders and not to the process.
static RULES: Mutex<Vec<PrivacyRule>> = Mutex::new(Vec::new());

/// Keeps a rule in force until it is dropped.
#[must_use]
pub struct PrivacyGuard(PrivacyRule);

/// Ensures that whoever cannot read all of `source`, a file or a folder, cannot read what is stored
/// below `destination`.
pub fn keep_as_private_as(source: &Path, destination: &Path) -> PrivacyGuard {
    let folder = path::absolute(destination).unwrap_or_default();
    let rule = (folder, denied_bits(source, destination));
    lock(&RULES).push(rule.clone());
    PrivacyGuard(rule)
}

/// Works as [`keep_as_private_as`] does, but for every folder and until the process ends, since
/// benchmark commands also write to the cache. Only the command line may call this.
pub fn keep_all_as_private_as(source: &Path, destination: &Path) {
    lock(&RULES).push((PathBuf::new(), denied_bits(source, destination)));
}

impl Drop for PrivacyGuard {
    fn drop(&mut self) {
        let mut rules = lock(&RULES);
        if let Some(index) = rules.iter().position(|rule| *rule == self.0) {
            rules.swap_remove(index);
        }
    }
}

/// Returns the `usual` mode without the bits that the rules deny at `path`.
pub(super) fn mode(path: &Path, usual: u32) -> u32 {
    let covers = |folder| path::absolute(path).map_or(true, |path| path.starts_with(folder));
    let rules = lock(&RULES);
    let applying = (rules.iter()).filter(|(folder, bits)| *bits != 0 && covers(folder));
    applying.fold(usual, |mode, (_, bits)| mode & !bits)
}

/// Returns the permission bits of those who cannot read `source`, for a copy below `destination`.
fn denied_bits(source: &Path, destination: &Path) -> u32 {
    // A source that cannot be read is reported by whoever goes on to read it.
    let Ok(source) = source.canonicalize() else {
        return 0;
    };
    // The source's ancestors restrict it too, but those it shares with the copy need no bits.
    let destination = path::absolute(destination).unwrap_or_default();
    let mut nearest_existing = destination.ancestors().flat_map(Path::canonicalize);
    let nearest_existing = nearest_existing.next().unwrap_or_default();
    let new_group = (fs::metadata(&nearest_existing).ok())
        .filter(|folder| folder.mode() & SETGID != 0)
        .map_or(getegid().as_raw(), |folder| folder.gid());
    let denied = |metadata: &Metadata| denied_by(metadata, new_group);
    let above = source.ancestors().skip(1);
    let above = above.take_while(|folder| !nearest_existing.starts_with(folder));
    let above = above.flat_map(fs::metadata);
    let mut bits = above.fold(0, |bits, metadata| bits | denied(&metadata));

    let mut pending: Vec<PathBuf> = vec![source];
    for _ in 0..MAX_FILES {
        let Some(path) = pending.pop() else { break };
        let Ok(metadata) = fs::metadata(&path) else {
            continue;
        };
        bits |= denied(&metadata);
        if metadata.is_dir() && !path.is_symlink() {
            let entries = fs::read_dir(&path).into_iter().flatten().flatten();
            pending.extend(entries.take(MAX_FILES).map(|entry| entry.path()));
        }
    }
    bits
}

/// Returns the permission bits of those who cannot read one file or folder, for
/// a copy that belongs to `new_group`.
fn denied_by(metadata: &Metadata, new_group: u32) -> u32 {
    let needed = if metadata.is_dir() { SEARCH } else { READ };
    let denies = |class: u32| metadata.mode() & class & needed == 0;
    let is_other_group = metadata.gid() != new_group;
    match (denies(GROUP), denies(OTHERS)) {
        (false, false) => 0,
        (false, true) if !is_other_group => OTHERS,
        _ => GROUP | OTHERS,
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_closed_file_or_folder_shuts_out_the_same_people() {
        let root = tempfile::tempdir().unwrap();
        let [folder, file, out] = ["in", "in/file", "out/run"].map(|name| root.path().join(name));
        fs::create_dir(&folder).unwrap();
        fs::write(&file, "").unwrap();
        let set = |path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        set(root.path(), 0o700);
        for (folder_mode, file_mode, expected) in [
            (0o755, 0o644, 0),
            (0o755, 0o640, 0o007),
            (0o755, 0o400, 0o077),
            (0o700, 0o644, 0o077),
        ] {
            set(&folder, folder_mode);
            set(&file, file_mode);
            assert_eq!(denied_bits(&file, &out), expected);
            assert_eq!(denied_bits(&folder, &out), expected);
        }
        assert_eq!(denied_bits(&file, &folder.join("out")), 0);
        set(&file, 0o640);
        let metadata = fs::metadata(&file).unwrap();
        assert_eq!(denied_by(&metadata, metadata.gid() + 1), 0o077);

        set(&file, 0o600);
        let guard = keep_as_private_as(&file, &out);
        assert_eq!(mode(&out.join("copy"), 0o666), 0o600);
        assert_eq!(mode(&root.path().join("other"), 0o666), 0o666);
        drop(guard);
        assert_eq!(mode(&out.join("copy"), 0o666), 0o666);
    }
}
