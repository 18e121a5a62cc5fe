//! Keeping what is made from an input as private as that input.
//!
//! Mutants, reports and quoted output all hold its bytes, so the rule is set once, for all that is
//! stored. The umask would not do: a default ACL overrules it, and the program would inherit it.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use nix::unistd::getegid;

const GROUP: u32 = 0o070;
const OTHERS: u32 = 0o007;
const READ: u32 = 0o444;
const SEARCH: u32 = 0o111;
const SET_GROUP: u32 = 0o2000;
/// No command takes a folder with more.
const MOST_FILES: usize = 250_000;

/// The permission bits that no stored file or folder may have.
static WITHHELD: AtomicU32 = AtomicU32::new(0);

/// From now on, whoever cannot read all of `source`, a file or a folder, cannot read the files that
/// this process stores. `destination` is where those go.
///
/// It holds for the whole process, so only a command may call this.
pub fn keep_as_private_as(source: &Path, destination: &Path) {
    WITHHELD.fetch_or(shut_out(source, destination), Relaxed);
}

/// What is left of the `usual` mode for something new.
pub(super) fn mode(usual: u32) -> u32 {
    usual & !WITHHELD.load(Relaxed)
}

/// The permission bits of those who cannot read `source`.
fn shut_out(source: &Path, destination: &Path) -> u32 {
    // A source that cannot be read is reported by whoever goes on to read it.
    let Ok(source) = source.canonicalize() else {
        return 0;
    };
    // A closed folder above both guards the copies as it does the source.
    let destination = path::absolute(destination).unwrap_or_default();
    let existing = destination
        .ancestors()
        .find_map(|up| up.canonicalize().ok());
    let existing = existing.unwrap_or_default();
    let new_group = (fs::metadata(&existing).ok())
        .filter(|folder| folder.mode() & SET_GROUP != 0)
        .map_or(getegid().as_raw(), |folder| folder.gid());
    let lacking = |found: &Metadata| lacking(found, new_group);
    let above = source.ancestors().skip(1);
    let above = above.take_while(|folder| !existing.starts_with(folder));
    let mut bits = (above.flat_map(fs::metadata)).fold(0, |bits, found| bits | lacking(&found));

    let mut pending: Vec<PathBuf> = vec![source];
    for _ in 0..MOST_FILES {
        let Some(path) = pending.pop() else { break };
        let Ok(found) = fs::metadata(&path) else {
            continue;
        };
        bits |= lacking(&found);
        if found.is_dir() && !path.is_symlink() {
            let entries = fs::read_dir(&path).into_iter().flatten().flatten();
            pending.extend(entries.take(MOST_FILES).map(|entry| entry.path()));
        }
    }
    bits
}

/// The bits of those who cannot read `found`, for a copy that belongs to `new_group`.
fn lacking(found: &Metadata, new_group: u32) -> u32 {
    let needed = if found.is_dir() { SEARCH } else { READ };
    let shuts_out = |class: u32| found.mode() & class & needed == 0;
    let is_other_group = found.gid() != new_group;
    match (shuts_out(GROUP), shuts_out(OTHERS)) {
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
            assert_eq!(shut_out(&file, &out), expected);
            assert_eq!(shut_out(&folder, &out), expected);
        }
        assert_eq!(shut_out(&file, &folder.join("out")), 0);
        set(&file, 0o640);
        let found = fs::metadata(&file).unwrap();
        assert_eq!(lacking(&found, found.gid() + 1), 0o077);
    }
}
