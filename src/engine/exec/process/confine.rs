//! Prepares a child between fork and exec: its session, signals, resource limits and confinement.
//!
//! This guards against accidents, not against a hostile binary.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process;

use nix::errno::Errno;
use nix::libc;
use nix::sys::personality::{self, Persona};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::{prctl, ptrace};
use nix::unistd::{Pid, getppid, setsid};

use super::guard::{Filter, Guard, ProcessFamily};
use super::reaper;
use crate::engine::exec::{Error, Options};

const MAX_FILE_BYTES: u64 = 64 << 20;
/// The stack limit, in bytes, that a program gets if the user's stack is unlimited.
pub const USUAL_STACK: u64 = 8 << 20;
/// The limit on descriptors is raised to this, since the runtime uses numbers in the hundreds.
const MIN_FD_LIMIT: u64 = 1024;

/// Returns the size that a file of the program's cannot pass.
pub fn max_file_bytes() -> u64 {
    getrlimit(Resource::RLIMIT_FSIZE).map_or(MAX_FILE_BYTES, |(_, hard)| hard.min(MAX_FILE_BYTES))
}

/// The settings in which one child differs from another.
#[derive(Default)]
pub struct ChildSetup {
    /// The descriptors to pass on, each as its number in rcabench and its number in the child.
    pub descriptors: Vec<(RawFd, RawFd)>,
    pub cleanup: Cleanup,
    /// Whether the child is a tool, which may write files of any size and use System V IPC.
    pub is_tool: bool,
    /// Whether a branch or value is forced. Such a run executes code that the user's arguments have
    /// switched off, so it is confined to its scratch folder whatever the options allow.
    pub is_forced: bool,
    /// Whether address randomisation stays as the user has it.
    pub random_addresses: bool,
    /// Whether the stack stays unlimited if the user has it so.
    pub keeps_stack_limit: bool,
    pub stack_limit: Option<u64>,
}

impl From<Cleanup> for ChildSetup {
    fn from(cleanup: Cleanup) -> Self {
        Self {
            cleanup,
            ..Self::default()
        }
    }
}

/// Confines a tool that runs the program itself and may write long traces of it. The child that
/// `command` starts is a [`reaper`], with the tool below it.
pub fn confine_tool(
    command: &mut process::Command,
    scratch: &Path,
    options: &Options,
) -> Result<(), Error> {
    let setup = ChildSetup {
        is_tool: true,
        ..Cleanup::Reaper.into()
    };
    confine(command, scratch, options, setup)
}

/// Who ends the processes that the program starts.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Cleanup {
    /// The server in our runtime does, from inside the program.
    #[default]
    Runtime,
    /// A [`reaper`] does. It is our child, and the program is its child.
    Reaper,
    /// We do, as the program's tracer.
    Tracer,
}

/// Stops ignoring SIGCHLD. Our parent may have left it ignored, and the kernel would then discard
/// every exit status. A handler that a caller of the library has installed stays.
pub fn reap_own_children() {
    // SAFETY: zeros are a valid `sigaction`, and no handler is installed but the one that was there.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGCHLD, std::ptr::null(), &mut action);
        let is_ignored = action.sa_sigaction == libc::SIG_IGN;
        if is_ignored || action.sa_flags & libc::SA_NOCLDWAIT != 0 {
            if is_ignored {
                action.sa_sigaction = libc::SIG_DFL;
            }
            action.sa_flags &= !libc::SA_NOCLDWAIT;
            libc::sigaction(libc::SIGCHLD, &action, std::ptr::null_mut());
        }
    }
}

/// Makes `command` start a confined child, which dies with the calling thread.
pub fn confine(
    command: &mut process::Command,
    scratch: &Path,
    options: &Options,
    setup: ChildSetup,
) -> Result<(), Error> {
    let allowed = match setup.is_forced {
        true => &[][..],
        false => &options.allow_write,
    };
    let guard = (options.confine || setup.is_forced)
        .then(|| Guard::new(scratch, allowed, setup.is_tool))
        .transpose()?;
    let one_group = (setup.cleanup == Cleanup::Tracer && Filter::is_available())
        .then(Filter::one_group)
        .transpose()?;
    let us = Pid::this();
    let prepare = move || {
        let reaper = (setup.cleanup == Cleanup::Reaper)
            .then(|| reaper::fork_program(us))
            .transpose()?;
        prepare_child(reaper.unwrap_or(us))?;
        fix_address_space(&setup)?;
        if !setup.is_tool {
            lower(Resource::RLIMIT_FSIZE, MAX_FILE_BYTES)?;
        }
        let family = ProcessFamily {
            session_leader: Pid::this(),
            ancestor: reaper.unwrap_or(Pid::this()),
        };
        guard.iter().try_for_each(|guard| guard.enforce(family))?;
        one_group.iter().try_for_each(Filter::install)?;
        pass_descriptors(&setup.descriptors)?;
        if setup.cleanup == Cleanup::Tracer {
            // Containers refuse ptrace with various errors. `Launcher::spawn` looks for `EPERM`.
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
    // The parent may have died before the death signal was set.
    if getppid() != parent {
        return Err(io::Error::from_raw_os_error(libc::ESRCH));
    }
    // A session of its own keeps it from our terminal and from Ctrl-C.
    setsid()?;
    // A signal that our own parent had us ignore or block would stay so across exec.
    for number in Signal::iterator() {
        // SAFETY: no handler is installed. It fails only for the two that cannot be ignored.
        let _ = unsafe { signal(number, SigHandler::SigDfl) };
    }
    SigSet::empty().thread_set_mask()?;
    // With a limit of 1, unlike 0, the kernel does not even pipe a core to a collector.
    lower(Resource::RLIMIT_CORE, 1)?;
    if let (..MIN_FD_LIMIT, hard) = getrlimit(Resource::RLIMIT_NOFILE)? {
        setrlimit(Resource::RLIMIT_NOFILE, MIN_FD_LIMIT.min(hard), hard)?;
    }
    Ok(prctl::set_no_new_privs()?)
}

/// Turns off ASLR to make runs repeatable, and limits the stack so that infinite recursion crashes.
fn fix_address_space(setup: &ChildSetup) -> nix::Result<()> {
    // Set only the soft limit, so that a program that needs a deep stack can still raise it.
    let (soft, hard) = getrlimit(Resource::RLIMIT_STACK)?;
    if let Some(limit) = setup.stack_limit {
        setrlimit(Resource::RLIMIT_STACK, soft.min(limit), hard)?;
    } else if soft == libc::RLIM_INFINITY && !setup.keeps_stack_limit {
        setrlimit(Resource::RLIMIT_STACK, USUAL_STACK, hard)?;
    }
    if !setup.random_addresses {
        // Some containers forbid this. Runs then differ more, but nothing of ours depends on it.
        let fixed = personality::get().map(|old| old | Persona::ADDR_NO_RANDOMIZE);
        let _ = fixed.and_then(personality::set);
    }
    Ok(())
}

fn lower(resource: Resource, limit: u64) -> nix::Result<()> {
    let limit = limit.min(getrlimit(resource)?.1);
    setrlimit(resource, limit, limit)
}

/// Gives the child each of `descriptors` under its new number, and closes all others at exec.
fn pass_descriptors(descriptors: &[(RawFd, RawFd)]) -> io::Result<()> {
    const MAX_PASSED: usize = 3;
    /// Descriptors are first moved above all target numbers, so that no `dup2` overwrites another.
    const FIRST_TEMPORARY_FD: libc::c_int = 200;
    let mut aside = [0; MAX_PASSED];
    // SAFETY: system calls with no pointers, in a child that is about to exec.
    unsafe {
        // Do not leak descriptors that we inherited. `close_range` can do this from Linux 5.11.
        let at_exec = libc::CLOSE_RANGE_CLOEXEC;
        if libc::syscall(libc::SYS_close_range, 3, u32::MAX, at_exec) < 0 {
            for descriptor in 3..MIN_FD_LIMIT as i32 {
                libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            }
        }
        for (aside, &(ours, _)) in aside.iter_mut().zip(descriptors) {
            *aside = Errno::result(libc::fcntl(ours, libc::F_DUPFD_CLOEXEC, FIRST_TEMPORARY_FD))?;
        }
        for (&aside, &(_, theirs)) in aside.iter().zip(descriptors) {
            Errno::result(libc::dup2(aside, theirs))?;
        }
    }
    Ok(())
}
