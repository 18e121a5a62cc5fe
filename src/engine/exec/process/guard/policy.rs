//! Decides for the supervisor whether a system call stays within its run.
//!
//! The call waits meanwhile, but another thread could still change what it names. Only a hostile
//! program would, and confinement is not meant for those.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::libc;
use nix::unistd::{Pid, getpgid};

use super::calls::{CallTarget, FileName, GuardedCall, Links};
use crate::engine::exec::process::tree::ProcessStatus;

/// The kernel's own limit on the links in one path.
const MAX_LINKS: u32 = 40;

/// What one run may change.
pub struct Policy {
    /// The canonical paths at and below which it may write.
    pub writable: Vec<PathBuf>,
}

/// The processes of one run: those in the session of `session_leader`, and those below `ancestor`.
#[derive(Clone, Copy)]
pub struct ProcessFamily {
    pub session_leader: Pid,
    /// The process that adopts the run's orphans.
    pub ancestor: Pid,
}

/// A system call that waits for our answer.
pub struct PendingCall {
    pub thread: Pid,
    pub number: i64,
    pub arguments: [u64; 6],
}

impl Policy {
    /// Returns the error that the call is to fail with, unless it may go on.
    pub fn check(&self, request: &PendingCall, family: ProcessFamily) -> Result<(), Errno> {
        let call = GuardedCall::numbered(request.number).ok_or(Errno::ENOSYS)?;
        let mut targets = call.targets.iter();
        targets.try_for_each(|&target| self.check_target(target, request, family))
    }

    /// Checks one thing that a call acts on. A call that would fail anyway gets the kernel's own
    /// error, which `mkdir -p` depends on.
    fn check_target(
        &self,
        target: CallTarget,
        request: &PendingCall,
        family: ProcessFamily,
    ) -> Result<(), Errno> {
        let argument = |index: usize| request.arguments[index];
        let may_change = |path: &Path| self.is_writable(path) || request.is_nameless(path);
        let may_change_entry = |path: &Path| path.parent().is_some_and(|up| self.is_writable(up));
        let exists = |path: &Path| path.symlink_metadata().is_ok();
        match target {
            CallTarget::Content(name) => match request.resolve(name, true)? {
                path if may_change(&path) || path == Path::new("/dev/null") => Ok(()),
                _ => Err(Errno::EACCES),
            },
            CallTarget::NewEntry(name) => match request.resolve(name, false)? {
                path if may_change_entry(&path) => Ok(()),
                path if exists(&path) => Err(Errno::EEXIST),
                _ => Err(Errno::EACCES),
            },
            CallTarget::Entry(name) => match request.resolve(name, false)? {
                path if may_change_entry(&path) => Ok(()),
                path if !exists(&path) && call_only_removes(request) => Err(Errno::ENOENT),
                _ => Err(Errno::EACCES),
            },
            CallTarget::Attributes(name, links) => {
                let follows = match links {
                    Links::Followed => true,
                    Links::NotFollowed => false,
                    Links::ByFlag(flags) => argument(flags) as i32 & libc::AT_SYMLINK_NOFOLLOW == 0,
                };
                match request.resolve(name, follows)? {
                    path if may_change(&path) => Ok(()),
                    path if !exists(&path) => Err(Errno::ENOENT),
                    _ => Err(Errno::EPERM),
                }
            }
            CallTarget::ProcessIf(kind, _) if argument(0) as u32 != kind as u32 => {
                Err(Errno::EPERM)
            }
            CallTarget::Process(id) | CallTarget::ProcessIf(_, id) => {
                family.check(argument(id) as i32, request.thread)
            }
            CallTarget::ProcessDescriptor(descriptor) => {
                family.check(request.process_of(descriptor)?, request.thread)
            }
            CallTarget::Hidden => Err(Errno::ENOSYS),
        }
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.writable.iter().any(|root| path.starts_with(root))
    }
}

/// Returns whether a call on an entry removes it. The others may name one that is yet to be made.
fn call_only_removes(request: &PendingCall) -> bool {
    GuardedCall::numbered(request.number).is_some_and(|call| call.targets.len() == 1)
}

impl ProcessFamily {
    /// Fails unless `id`, as kill(2) takes it, names only processes of this run.
    fn check(self, id: i32, caller: Pid) -> Result<(), Errno> {
        let process = Pid::from_raw(id.saturating_abs());
        match id {
            -1 => Err(Errno::EPERM),
            _ if id == 0 || process == caller => Ok(()),
            // A group may outlive the process whose id it has.
            ..0 if getpgid(Some(caller)) == Ok(process) => Ok(()),
            _ => self.includes(process)?.then_some(()).ok_or(Errno::EPERM),
        }
    }

    fn includes(self, process: Pid) -> Result<bool, Errno> {
        let first = ProcessStatus::read(process).ok_or(Errno::ESRCH)?;
        let mut line =
            std::iter::successors(Some(first), |child| ProcessStatus::read(child.parent));
        Ok(line
            .any(|status| status.session == self.session_leader || status.parent == self.ancestor))
    }
}

impl PendingCall {
    fn in_proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.thread).into()
    }

    /// Returns the canonical path of the file that the caller means.
    pub fn resolve(&self, name: FileName, follows_last_link: bool) -> Result<PathBuf, Errno> {
        let path = match name.path.map(|index| self.arguments[index]) {
            None | Some(0) => PathBuf::new(),
            Some(address) => self.read_path(address)?,
        };
        let base = match name.descriptor.map(|index| self.arguments[index] as i32) {
            _ if path.is_absolute() => PathBuf::new(),
            None | Some(libc::AT_FDCWD) => self.in_proc("cwd"),
            Some(descriptor) => {
                let link = self.in_proc(&format!("fd/{descriptor}"));
                fs::read_link(&link).map_err(|error| match error.kind() {
                    ErrorKind::NotFound => Errno::EBADF,
                    _ => Errno::EPERM,
                })?;
                link
            }
        };
        // A final slash or dot has the kernel follow a link, whatever the call.
        let text = path.as_os_str().as_encoded_bytes();
        let names_folder = text.is_empty() || text.ends_with(b"/") || text.ends_with(b"/.");
        self.without_links(&base.join(&path), follows_last_link || names_folder)
    }

    /// Resolves `path` like realpath(3), but the file need not exist, and `/proc/self` is the
    /// caller.
    fn without_links(&self, path: &Path, follows_last_link: bool) -> Result<PathBuf, Errno> {
        let parts = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let (mut resolved, mut pending, mut links) = (PathBuf::new(), parts(path), 0);
        while let Some(part) = pending.pop() {
            if part == ".." {
                resolved.pop();
            } else if resolved == Path::new("/proc") && (part == "self" || part == "thread-self") {
                resolved.push(self.thread.to_string());
            } else if part != "." {
                resolved.push(part);
                if (follows_last_link || !pending.is_empty())
                    && let Ok(target) = fs::read_link(&resolved)
                {
                    links += 1;
                    if links > MAX_LINKS {
                        return Err(Errno::ELOOP);
                    }
                    resolved.pop();
                    pending.extend(parts(&target));
                }
            }
        }
        Ok(resolved)
    }

    /// Returns whether a resolved path is the kernel's description of a file in memory, a pipe or
    /// the like.
    fn is_nameless(&self, path: &Path) -> bool {
        let text = path.to_string_lossy();
        let is_in_memory = text.starts_with("/memfd:") && text.ends_with(" (deleted)");
        is_in_memory || path.starts_with(self.in_proc("fd")) && text.ends_with(']')
    }

    fn read_path(&self, address: u64) -> Result<PathBuf, Errno> {
        // Where the caller's memory is closed to us, nothing can be allowed.
        let memory = File::open(self.in_proc("mem")).map_err(|_| Errno::EPERM)?;
        let mut bytes = vec![0; libc::PATH_MAX as usize];
        let length = (memory.read_at(&mut bytes, address)).map_err(|_| Errno::EFAULT)?;
        let end = bytes[..length].iter().position(|&byte| byte == 0);
        bytes.truncate(end.ok_or(Errno::ENAMETOOLONG)?);
        Ok(OsString::from_vec(bytes).into())
    }

    /// Returns the id of the process that the descriptor in this argument stands for.
    fn process_of(&self, index: usize) -> Result<i32, Errno> {
        let facts = self.in_proc(&format!("fdinfo/{}", self.arguments[index] as i32));
        let facts = fs::read_to_string(facts).map_err(|_| Errno::EBADF)?;
        let id = facts.lines().find_map(|line| line.strip_prefix("Pid:"));
        match id.and_then(|id| id.trim().parse().ok()) {
            Some(id @ 1..) => Ok(id),
            Some(_) => Err(Errno::ESRCH),
            None => Err(Errno::EPERM),
        }
    }
}
