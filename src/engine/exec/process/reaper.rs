//! The reaper: a process between us and an untouched program, which kills whatever the program
//! leaves behind.
//!
//! It is a subreaper (prctl(2)): it adopts the program's orphans, so a daemon cannot escape by
//! leaving its process group. It outlives rcabench, so it cleans up after `kill -9` too. It exits
//! with the program's status.
#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::stat::Mode;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::{Pid, getppid, read, setsid};

use super::tree;

/// The flags with which `waitid` reports a child that has ended, without waiting or reaping.
const PEEK: WaitPidFlag =
    (WaitPidFlag::WEXITED.union(WaitPidFlag::WNOHANG)).union(WaitPidFlag::WNOWAIT);

/// Makes `command` start under a reaper, without confinement. It ends with the calling thread.
pub fn run_under_reaper(command: &mut Command) {
    let parent = Pid::this();
    let prepare = move || {
        fork_program(parent)?;
        setsid()?;
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: `prepare` only makes system calls: it does not allocate, lock or panic.
    unsafe { command.pre_exec(prepare) };
}

/// Turns the calling process into the reaper, and returns in a new child with the reaper's id. Call
/// this between fork and exec. Nothing here allocates or locks.
pub fn fork_program(parent: Pid) -> io::Result<Pid> {
    SigSet::all().thread_set_mask()?;
    prctl::set_pdeathsig(Signal::SIGTERM)?;
    if getppid() != parent {
        return Err(Errno::ESRCH.into());
    }
    setsid()?;
    prctl::set_child_subreaper(true)?;
    let reaper = Pid::this();
    // SAFETY: this process has one thread. Unlike the C library's, this fork runs no handlers.
    match Errno::result(unsafe { libc::syscall(libc::SYS_fork) })? {
        0 => Ok(reaper),
        program => supervise(Pid::from_raw(program as i32)),
    }
}

/// Tells a reaper, which we must not have reaped yet, to kill the program and all that it started.
pub fn stop(reaper: Pid) {
    // This fails only if the reaper has ended already.
    let _ = kill(reaper, Signal::SIGTERM);
}

pub fn id_of(child: &Child) -> Pid {
    Pid::from_raw(child.id().cast_signed())
}

/// Returns whether a child has ended. It is left unreaped, so that no other process gets its id.
pub fn has_ended(child: Pid) -> bool {
    waitid(Id::Pid(child), PEEK) != Ok(WaitStatus::StillAlive)
}

/// Returns the id of the program under a reaper or a server. It must not be sent signals, since
/// we are not its parent and the id may pass to another process.
pub fn program_under(parent: Pid) -> Option<Pid> {
    tree::children(parent).first().copied()
}

/// Waits until the program ends or we are told to stop it, then kills all that is left and exits.
fn supervise(program: Pid) -> ! {
    // Take another name, so that `killall rcabench` leaves the reaper to clean up.
    let _ = prctl::set_name(c"reaper");
    close_descriptors();
    let awaited = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM]);
    while awaited.wait() == Ok(Signal::SIGCHLD) && reap_orphans(program) {}
    // Until it is reaped, the program's id cannot pass to another process or group.
    let _ = kill(Pid::from_raw(-program.as_raw()), Signal::SIGKILL);
    let status = kill_and_reap(program);
    while let Some(orphan) = first_child() {
        kill_and_reap(orphan);
    }
    exit_with(status)
}

/// Reaps the orphans that have ended, as init would. Returns whether the program still runs.
fn reap_orphans(program: Pid) -> bool {
    while let Ok(Some(child)) = waitid(Id::All, PEEK).map(|status| status.pid())
        && child != program
    {
        kill_and_reap(child);
    }
    !has_ended(program)
}

/// Kills and reaps a child, and returns its status as wait(2) gives it.
fn kill_and_reap(child: Pid) -> i32 {
    let _ = kill(child, Signal::SIGKILL);
    let mut status = 0;
    // SAFETY: `status` is ours to write.
    unsafe { libc::waitpid(child.as_raw(), &mut status, libc::__WALL) };
    status
}

fn first_child() -> Option<Pid> {
    let (listing, mut text) = ("/proc/thread-self/children", [0; 16]);
    let file = open(listing, OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty()).ok()?;
    let length = read(&file, &mut text).ok()?;
    let first = str::from_utf8(&text[..length]).ok()?.split(' ').next()?;
    first.parse().ok().map(Pid::from_raw)
}

/// Closes every descriptor. `Command::spawn` returns only when all copies of its pipe are closed,
/// which usually happens at exec, and the reaper never calls exec.
fn close_descriptors() {
    // SAFETY: nothing in this process uses a descriptor of ours again.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) < 0 {
            for descriptor in 0..libc::sysconf(libc::_SC_OPEN_MAX).min(1 << 16) {
                libc::close(descriptor as i32);
            }
        }
    }
}

/// Ends this process in the way that the wait(2) `status` describes.
fn exit_with(status: i32) -> ! {
    // The signal raised below must not dump the reaper's core.
    let _ = prctl::set_dumpable(false);
    let signal = libc::WTERMSIG(status);
    // SAFETY: zeros are a valid `sigset_t`, and the process ends here.
    unsafe {
        if signal != 0 {
            let mut only = std::mem::zeroed();
            libc::sigaddset(&mut only, signal);
            libc::signal(signal, libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
            libc::kill(libc::getpid(), signal);
        }
        libc::_exit(libc::WEXITSTATUS(status))
    }
}
