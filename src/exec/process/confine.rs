//! What a program under test may do. This guards against accidents, not against a hostile binary.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process;

use landlock::{
    ABI, Access, AccessFs, AccessNet, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope,
};
use nix::errno::Errno;
use nix::libc;
use nix::sys::personality::{self, Persona};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::{prctl, ptrace};
use nix::unistd::{Pid, getppid, setsid};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

use super::keeper;
use crate::exec::{Doing, Error, Options};
use crate::progress;

const LARGEST_FILE: u64 = 64 << 20;
const USUAL_STACK: u64 = 8 << 20;

/// What one child needs besides the common confinement.
#[derive(Default)]
pub struct Extras {
    /// Descriptors of ours, each with the number that the child knows it by.
    pub descriptors: Vec<(RawFd, RawFd)>,
    pub watcher: Watcher,
    /// Lifts the limit on the size of a file.
    pub large_files: bool,
}

/// As [`confine`], for a tool that runs the program itself and may write long traces of it.
/// The child that we get is a [`keeper`].
pub fn confine_tool(
    command: &mut process::Command,
    scratch: &Path,
    options: &Options,
) -> Result<(), Error> {
    let extras = Extras {
        watcher: Watcher::Keeper,
        large_files: true,
        ..Extras::default()
    };
    confine(command, scratch, options, extras)
}

/// Who ends the processes that the program starts.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Watcher {
    /// The server, from inside.
    #[default]
    Runtime,
    /// The child that we get is a [`keeper`], and the program is its child.
    Keeper,
    Tracer,
}

/// Our parent may have left SIGCHLD ignored, and the kernel would then discard every exit status.
pub fn reap_own_children() {
    // SAFETY: no handler is installed, and nothing of ours has one for this signal.
    let _ = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) };
}

/// Makes `command` start a confined child, which dies with the calling thread.
pub fn confine(
    command: &mut process::Command,
    scratch: &Path,
    options: &Options,
    extras: Extras,
) -> Result<(), Error> {
    let rules = if options.confine {
        landlock_rules(scratch, options)?
    } else {
        None
    };
    let no_sockets = options.confine.then(socket_filter).transpose()?;
    let one_group = (extras.watcher == Watcher::Tracer).then(group_filter);
    let one_group = one_group.transpose()?;
    let us = Pid::this();
    let prepare = move || {
        prepare_child(match extras.watcher {
            Watcher::Keeper => keeper::split(us)?,
            _ => us,
        })?;
        if !extras.large_files {
            lower(Resource::RLIMIT_FSIZE, LARGEST_FILE)?;
        }
        if let Some(rules) = &rules {
            // SAFETY: a system call with no pointers.
            check(unsafe {
                libc::syscall(libc::SYS_landlock_restrict_self, rules.as_raw_fd(), 0)
            })?;
        }
        no_sockets.iter().chain(&one_group).try_for_each(install)?;
        pass_descriptors(&extras.descriptors)?;
        if extras.watcher == Watcher::Tracer {
            // Sandboxes refuse it with all sorts of errors.
            ptrace::traceme().map_err(|_| Errno::EPERM)?;
        }
        Ok(())
    };
    // SAFETY: between fork and exec, `prepare` only makes system calls: it does not allocate,
    // lock or panic.
    unsafe { command.pre_exec(prepare) };
    Ok(())
}

fn prepare_child(parent: Pid) -> io::Result<()> {
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    if getppid() != parent {
        return Err(io::Error::from_raw_os_error(libc::ESRCH));
    }
    // A session of its own keeps it from our terminal and from Ctrl-C.
    setsid()?;
    SigSet::empty().thread_set_mask()?;
    // With a limit of 1, unlike 0, the kernel does not even pipe a core to a collector.
    lower(Resource::RLIMIT_CORE, 1)?;
    if getrlimit(Resource::RLIMIT_STACK)?.0 == libc::RLIM_INFINITY {
        lower(Resource::RLIMIT_STACK, USUAL_STACK)?;
    }
    // Some containers forbid this. Runs then differ more, but nothing of ours depends on it.
    let _ = personality::get().and_then(|old| personality::set(old | Persona::ADDR_NO_RANDOMIZE));
    Ok(prctl::set_no_new_privs()?)
}

fn lower(resource: Resource, limit: u64) -> nix::Result<()> {
    let limit = limit.min(getrlimit(resource)?.1);
    setrlimit(resource, limit, limit)
}

fn pass_descriptors(descriptors: &[(RawFd, RawFd)]) -> io::Result<()> {
    const MOST: usize = 3;
    /// Above every number that a descriptor is passed as, so that no move overwrites another.
    const ASIDE: libc::c_int = 256;
    let mut aside = [0; MOST];
    // SAFETY: system calls with no pointers, in a child that is about to exec.
    unsafe {
        // Whatever our own parent left open is not the program's. Before Linux 5.11 it stays.
        libc::syscall(
            libc::SYS_close_range,
            3,
            u32::MAX,
            libc::CLOSE_RANGE_CLOEXEC,
        );
        for (aside, &(ours, _)) in aside.iter_mut().zip(descriptors) {
            *aside = check(libc::fcntl(ours, libc::F_DUPFD_CLOEXEC, ASIDE).into())? as RawFd;
        }
        for (&aside, &(_, theirs)) in aside.iter().zip(descriptors) {
            check(libc::dup2(aside, theirs).into())?;
        }
    }
    Ok(())
}

fn check(result: i64) -> io::Result<i64> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

/// `None` if the kernel has no Landlock.
fn landlock_rules(scratch: &Path, options: &Options) -> Result<Option<OwnedFd>, Error> {
    let writing = AccessFs::from_write(ABI::V3);
    let ruleset = Ruleset::default()
        .handle_access(writing)
        .and_then(|rules| rules.handle_access(AccessNet::from_all(ABI::V4)))
        .and_then(|rules| rules.scope(Scope::from_all(ABI::V6)))
        .and_then(Ruleset::create);
    let mut ruleset = ruleset.map_err(io::Error::other).doing("set up Landlock")?;
    let allowed = options.allow_write.iter().map(AsRef::as_ref);
    for path in [scratch, Path::new("/dev/null")].into_iter().chain(allowed) {
        let action = format!("allow writing to {}, which must exist", path.display());
        let access = if path.is_dir() {
            writing
        } else {
            writing & AccessFs::from_file(ABI::V3)
        };
        let rule = PathBeneath::new(
            PathFd::new(path).map_err(io::Error::other).doing(&action)?,
            access,
        );
        ruleset = ruleset
            .add_rule(rule)
            .map_err(io::Error::other)
            .doing(&action)?;
    }
    let rules: Option<OwnedFd> = ruleset.into();
    if rules.is_none() {
        progress::warn(
            "this kernel has no Landlock, so the program can write wherever you can while it runs \
             on mutated inputs. Linux 5.13 or later, with Landlock enabled, confines it",
        );
    }
    Ok(rules)
}

/// Landlock knows only TCP, and only from Linux 6.7. With no sockets there is no network at all.
fn socket_filter() -> Result<BpfProgram, Error> {
    answering([libc::SYS_socket, libc::SYS_io_uring_setup], libc::EACCES)
}

/// The tracer waits for one process group, so leaving it only seems to succeed.
fn group_filter() -> Result<BpfProgram, Error> {
    answering([libc::SYS_setsid, libc::SYS_setpgid], 0)
}

/// A filter under which `calls` do nothing but return `errno`.
fn answering(calls: [i64; 2], errno: i32) -> Result<BpfProgram, Error> {
    let filter = SeccompFilter::new(
        calls.map(|call| (call, Vec::new())).into(),
        SeccompAction::Allow,
        SeccompAction::Errno(errno as u32),
        TargetArch::x86_64,
    );
    let program = filter.and_then(BpfProgram::try_from);
    program
        .map_err(io::Error::other)
        .doing("build a seccomp filter")
}

fn install(filter: &BpfProgram) -> io::Result<()> {
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_ptr().cast_mut().cast(),
    };
    let (mode, flags) = (
        libc::SECCOMP_SET_MODE_FILTER,
        libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW,
    );
    // SAFETY: `program` points to `len` instructions in the kernel's layout, which it copies.
    check(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) }).map(drop)
}
