//! Decides for the supervisor whether a system call affects only its run's files and processes.
//!
//! There is a TOCTOU race: another thread could change a path after it has been checked. We accept
//! that, since the sandbox guards against accidents and not against hostile programs.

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

/// The kernel's limit on the symbolic links followed in one path.
const MAX_SYMLINKS: u32 = 40;

pub struct Policy {
    /// The canonical paths at and below which a run may write.
    pub writable: Vec<PathBuf>,
}

/// The processes of one run: those in the session of `session_leader`, and those below `ancestor`.
#[derive(Clone, Copy)]
pub struct ProcessFamily {
    pub session_leader: Pid,
    /// The top of the run's process tree: our reaper (a subreaper), or else the program itself.
    pub ancestor: Pid,
}

/// A system call that is blocked until we answer its seccomp notification.
pub struct PendingCall {
    pub thread: Pid,
    pub number: i64,
    pub arguments: [u64; 6],
}

impl Policy {
    /// Returns `Ok` if the call is allowed, and otherwise the error that it is to fail with.
    pub fn check(&self, request: &PendingCall, family: ProcessFamily) -> Result<(), Errno> {
        let call = GuardedCall::numbered(request.number).ok_or(Errno::ENOSYS)?;
        let mut targets = call.targets.iter();
        targets.try_for_each(|&target| self.check_target(target, request, family))
    }

    /// Checks one file or process that a call acts on. A call that would fail anyway gets the error
    /// that the kernel would give: `mkdir -p`, for one, needs `EEXIST` for the parent folders.
    fn check_target(
        &self,
        target: CallTarget,
        request: &PendingCall,
        family: ProcessFamily,
    ) -> Result<(), Errno> {
        let argument = |index: usize| request.arguments[index];
        let may_change = |path: &Path| self.is_writable(path) || request.is_anonymous_file(path);
        let may_change_entry = |path: &Path| path.parent().is_some_and(|up| self.is_writable(up));
        // The flag to `resolve` says whether a final symlink is followed. Calls on entries do not.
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
                    Links::ByFlag(index) => argument(index) as i32 & libc::AT_SYMLINK_NOFOLLOW == 0,
                };
                match request.resolve(name, follows)? {
                    path if may_change(&path) => Ok(()),
                    path if !exists(&path) => Err(Errno::ENOENT),
                    _ => Err(Errno::EPERM),
                }
            }
            CallTarget::ProcessIfKind(kind, _) if argument(0) as u32 != kind as u32 => {
                Err(Errno::EPERM)
            }
            CallTarget::Process(pid_index) | CallTarget::ProcessIfKind(_, pid_index) => {
                family.check(argument(pid_index) as i32, request.thread)
            }
            CallTarget::Pidfd(pidfd_index) => {
                family.check(request.pid_of_pidfd(pidfd_index)?, request.thread)
            }
            CallTarget::OpenWithHiddenFlags => Err(Errno::ENOSYS),
        }
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.writable.iter().any(|root| path.starts_with(root))
    }
}

/// Returns whether a call with an `Entry` target is `unlink` or `rmdir`, which have one target.
/// `rename` and `link` have two, of which the destination need not exist.
fn call_only_removes(request: &PendingCall) -> bool {
    GuardedCall::numbered(request.number).is_some_and(|call| call.targets.len() == 1)
}

impl ProcessFamily {
    /// Fails unless `id` names only processes of this run. As in kill(2), -1 means every process, 0
    /// the caller's group, and any other negative number the group with that id.
    fn check(self, id: i32, caller: Pid) -> Result<(), Errno> {
        let process = Pid::from_raw(id.saturating_abs());
        match id {
            -1 => Err(Errno::EPERM),
            _ if id == 0 || process == caller => Ok(()),
            // The caller's group is allowed without a lookup, since its leader may have exited.
            ..0 if getpgid(Some(caller)) == Ok(process) => Ok(()),
            _ => self.includes(process)?.then_some(()).ok_or(Errno::EPERM),
        }
    }

    fn includes(self, process: Pid) -> Result<bool, Errno> {
        let status = ProcessStatus::read(process).ok_or(Errno::ESRCH)?;
        let mut lineage =
            std::iter::successors(Some(status), |child| ProcessStatus::read(child.parent));
        Ok(lineage
            .any(|status| status.session == self.session_leader || status.parent == self.ancestor))
    }
}

impl PendingCall {
    fn in_proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.thread).into()
    }

    /// Returns the canonical path of the file that the call names. A null or empty path names the
    /// descriptor's file, as in `futimens` or with `AT_EMPTY_PATH`.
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
        // After a trailing slash or dot, the kernel follows a final symlink whatever the call.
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
                    if links > MAX_SYMLINKS {
                        return Err(Errno::ELOOP);
                    }
                    resolved.pop();
                    pending.extend(parts(&target));
                }
            }
        }
        Ok(resolved)
    }

    /// Returns whether `path` is how `/proc` shows a memfd, or a file such as `pipe:[123]`.
    fn is_anonymous_file(&self, path: &Path) -> bool {
        let text = path.to_string_lossy();
        let is_in_memory = text.starts_with("/memfd:") && text.ends_with(" (deleted)");
        is_in_memory || path.starts_with(self.in_proc("fd")) && text.ends_with(']')
    }

    fn read_path(&self, address: u64) -> Result<PathBuf, Errno> {
        // If we cannot read the caller's memory, we cannot check the path, so deny the call.
        let memory = File::open(self.in_proc("mem")).map_err(|_| Errno::EPERM)?;
        let mut bytes = vec![0; libc::PATH_MAX as usize];
        let length = (memory.read_at(&mut bytes, address)).map_err(|_| Errno::EFAULT)?;
        let end = bytes[..length].iter().position(|&byte| byte == 0);
        bytes.truncate(end.ok_or(Errno::ENAMETOOLONG)?);
        Ok(OsString::from_vec(bytes).into())
    }

    /// Returns the id of the process that the pidfd in argument number `index` refers to.
    fn pid_of_pidfd(&self, index: usize) -> Result<i32, Errno> {
        let fdinfo = self.in_proc(&format!("fdinfo/{}", self.arguments[index] as i32));
        let fdinfo = fs::read_to_string(fdinfo).map_err(|_| Errno::EBADF)?;
        let id = fdinfo.lines().find_map(|line| line.strip_prefix("Pid:"));
        match id.and_then(|id| id.trim().parse().ok()) {
            Some(id @ 1..) => Ok(id),
            Some(_) => Err(Errno::ESRCH),
            None => Err(Errno::EPERM),
        }
    }
}
