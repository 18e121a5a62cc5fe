//! Sets up Landlock, which forbids writing outside the allowed paths. On newer kernels it also
//! forbids TCP, and signals to other processes.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{io, ptr, thread};

use landlock::{
    ABI, Access, AccessFs, AccessNet, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope,
};
use nix::errno::Errno;
use nix::libc;
use nix::sys::prctl;

use crate::base::sync::lock;

/// The first version that stops a program from truncating files (Linux 6.2).
pub const TRUNCATION_ABI: u32 = 3;
/// The first version that stops it from signalling other processes (Linux 6.12).
pub const SCOPES_ABI: u32 = 6;

pub struct Landlock(OwnedFd);

impl Landlock {
    /// Returns the newest version whose rules can really be put in force, or 0. Some RHEL 9 kernels
    /// report version 6 but refuse its scopes, and a container may refuse any of the system calls.
    pub fn working_abi() -> u32 {
        let reported = Self::reported_abi();
        let works = |&abi: &u32| {
            // Try them on a throwaway thread, since the rules cannot be lifted.
            let trial = thread::Builder::new().spawn(move || {
                prctl::set_no_new_privs()?;
                Self::new(abi, Path::new("/dev/null"), &[])?.enforce()
            });
            trial.is_ok_and(|thread| matches!(thread.join(), Ok(Ok(()))))
        };
        let candidates = [reported, reported.min(SCOPES_ABI - 1)];
        candidates.into_iter().find(works).unwrap_or(0)
    }

    /// Asks the kernel for its version of Landlock. The crate reveals that only to a process that
    /// confines itself.
    fn reported_abi() -> u32 {
        const CREATE_RULESET_VERSION: u32 = 1;
        let (call, no_rules) = (libc::SYS_landlock_create_ruleset, ptr::null::<u8>());
        // SAFETY: with this flag the call only answers, and reads nothing.
        let answer = unsafe { libc::syscall(call, no_rules, 0usize, CREATE_RULESET_VERSION) };
        answer.try_into().unwrap_or(0)
    }

    pub fn new(abi: u32, scratch: &Path, allowed: &[PathBuf]) -> io::Result<Self> {
        let writing = AccessFs::from_write(ABI::V3);
        let mut ruleset = Ruleset::default()
            .handle_access(writing)
            .and_then(|rules| rules.handle_access(AccessNet::from_all(ABI::V4)))
            .and_then(|rules| match abi >= SCOPES_ABI {
                true => rules.scope(Scope::from_all(ABI::V6)),
                false => Ok(rules),
            })
            .and_then(Ruleset::create)
            .map_err(io::Error::other)?;
        allowed.iter().try_for_each(|path| keep_open(path))?;
        let allowed = allowed.iter().map(AsRef::as_ref);
        for path in [scratch, Path::new("/dev/null")].into_iter().chain(allowed) {
            let access = match path.is_dir() {
                true => writing,
                false => writing & AccessFs::from_file(ABI::V3),
            };
            let rule = PathBeneath::new(open_path(path)?, access);
            ruleset = ruleset.add_rule(rule).map_err(io::Error::other)?;
        }
        let descriptor = Option::<OwnedFd>::from(ruleset);
        Ok(Self(descriptor.ok_or(io::ErrorKind::Unsupported)?))
    }

    pub fn enforce(&self) -> io::Result<()> {
        // SAFETY: a system call with no pointers.
        let result =
            unsafe { libc::syscall(libc::SYS_landlock_restrict_self, self.0.as_raw_fd(), 0) };
        Ok(Errno::result(result).map(drop)?)
    }
}

fn open_path(path: &Path) -> io::Result<File> {
    (File::options().read(true).custom_flags(libc::O_PATH)).open(path)
}

/// Keeps `path` open until we exit, because a rule is tied to an inode. The 9p file system, which
/// WSL2 uses for Windows' disks, makes a new inode for a path that nobody has open, and so loses
/// the rule (landlock-lsm/linux issue 45). A scratch folder is already held open by its lock.
fn keep_open(path: &Path) -> io::Result<()> {
    static OPEN: Mutex<BTreeMap<PathBuf, File>> = Mutex::new(BTreeMap::new());
    let mut open = lock(&OPEN);
    let inode = fs::metadata(path)?.ino();
    let is_current = |file: &File| file.metadata().is_ok_and(|found| found.ino() == inode);
    if !open.get(path).is_some_and(is_current) {
        open.insert(path.to_owned(), open_path(path)?);
    }
    Ok(())
}
