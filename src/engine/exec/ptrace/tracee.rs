//! The ptrace calls on a traced program: waiting for its stops, resuming it, and reaching its
//! memory.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use nix::libc;
use nix::sys::ptrace::{self, Options};
use nix::unistd::Pid;

use super::denials::DenialDetector;
use crate::engine::exec::process::limits::kill_process_group;

const SYSCALL_STOP_SIGNAL: i32 = libc::SIGTRAP | 0x80;

/// Why a thread has stopped. Signals are numbers, since nix has no names for real-time ones.
#[derive(Debug, PartialEq, Eq)]
pub enum TraceeStop {
    Signal(Pid, i32),
    /// The first process has ended, with a status as wait(2) gives it.
    Ended(i32),
}

/// A part of a file in the tracee's memory.
pub struct Mapping {
    pub range: Range<u64>,
    /// Where the start of the file is mapped.
    pub file_start: u64,
    pub path: PathBuf,
}

/// A child that asked to be traced, with the threads and processes that it starts.
///
/// It must stay on the thread that started it. Dropping it kills and reaps them all.
pub struct Tracee {
    pub id: Pid,
    others: BTreeSet<Pid>,
    /// The detector that is shown every system call. Without one, system calls do not stop the
    /// program.
    pub denials: Option<DenialDetector>,
}

impl Tracee {
    /// Takes over a child at the stop that follows its exec.
    pub fn attach(id: Pid) -> io::Result<Self> {
        let tracee = Self {
            id,
            others: BTreeSet::new(),
            denials: None,
        };
        wait(libc::P_PID, id, libc::WSTOPPED)?;
        let children = Options::PTRACE_O_TRACECLONE
            | Options::PTRACE_O_TRACEFORK
            | Options::PTRACE_O_TRACEVFORK;
        let stops = Options::PTRACE_O_TRACEEXEC | Options::PTRACE_O_TRACESYSGOOD;
        ptrace::setoptions(id, children | stops | Options::PTRACE_O_EXITKILL)?;
        Ok(tracee)
    }

    /// Lets a stopped thread go on, with `signal` delivered unless it is 0.
    pub fn resume(&self, thread: Pid, signal: i32) {
        let request = match self.denials {
            Some(_) => libc::PTRACE_SYSCALL,
            None => libc::PTRACE_CONT,
        };
        // SAFETY: no pointers. It fails if the thread has been killed, which the next wait shows.
        unsafe { libc::ptrace(request, thread.as_raw(), 0usize, signal as usize) };
    }

    /// Waits for a signal or the end. The first process is not reaped, so its pid cannot be reused.
    pub fn next_stop(&mut self) -> io::Result<TraceeStop> {
        loop {
            let flags = libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT;
            let (thread, code, status) = wait(libc::P_PGID, self.id, flags)?;
            match code {
                libc::CLD_TRAPPED if status == SYSCALL_STOP_SIGNAL => {
                    (self.denials.iter_mut()).for_each(|denials| denials.on_stop(thread));
                    self.resume(thread, 0);
                }
                libc::CLD_TRAPPED | libc::CLD_STOPPED => {
                    let is_new = thread != self.id && self.others.insert(thread);
                    // Skip ptrace events, which set the high bits, and a new thread's first
                    // SIGSTOP.
                    match status > 0xff || is_new || status == libc::SIGSTOP {
                        true => self.resume(thread, 0),
                        false => return Ok(TraceeStop::Signal(thread, status)),
                    }
                }
                libc::CLD_EXITED if thread == self.id => return Ok(TraceeStop::Ended(status << 8)),
                _ if thread == self.id => return Ok(TraceeStop::Ended(status)),
                _ => {
                    wait(libc::P_PID, thread, libc::WEXITED)?;
                    self.others.remove(&thread);
                }
            }
        }
    }
}

/// The address space of a traced thread. After a fork, it differs from the first process's.
pub struct TraceeMemory {
    id: Pid,
    file: File,
}

impl TraceeMemory {
    pub fn open(id: Pid) -> io::Result<Self> {
        let path = format!("/proc/{id}/mem");
        let file = File::options().read(true).write(true).open(path)?;
        Ok(Self { id, file })
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(bytes, address)
    }

    pub fn read_word(&self, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        self.read(address, &mut word).ok()?;
        Some(u64::from_le_bytes(word))
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, address)
    }

    pub fn mappings(&self) -> io::Result<Vec<Mapping>> {
        let listing = fs::read(format!("/proc/{}/maps", self.id))?;
        let mut file_start = 0;
        // A line looks like "7f00-7f80 r-xp 00001000 fe:00 1234   /lib/a.so".
        let parse = |line: &str| {
            let hex = |text: &str| u64::from_str_radix(text, 16).ok();
            let mut fields = line.splitn(6, ' ');
            let (start, end) = fields.next()?.split_once('-')?;
            let (range, offset) = (hex(start)?..hex(end)?, hex(fields.nth(1)?)?);
            let path = Some(fields.nth(2)?.trim_start()).filter(|path| path.starts_with('/'))?;
            file_start = if offset == 0 { range.start } else { file_start };
            Some(Mapping {
                range,
                file_start,
                path: crate::base::paths::from_lossy(path),
            })
        };
        let listing = String::from_utf8_lossy(&listing);
        Ok(listing.lines().filter_map(parse).collect())
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        // Kill by group: no tracee can leave it, whereas a pid in `others` may have been reused.
        kill_process_group(self.id);
        while wait(libc::P_PGID, self.id, libc::WEXITED).is_ok() {}
    }
}

/// Returns the address at fault, if the kernel raised the thread's signal for a bad access.
pub fn fault_address(thread: Pid) -> Option<u64> {
    const NOT_MAPPED_OR_FORBIDDEN: Range<i32> = 1..3;
    let info = ptrace::getsiginfo(thread).ok()?;
    let is_access =
        info.si_signo == libc::SIGSEGV && NOT_MAPPED_OR_FORBIDDEN.contains(&info.si_code);
    // SAFETY: for these codes the kernel fills in `si_addr`.
    is_access.then(|| unsafe { info.si_addr() } as u64)
}

/// Waits for the next change, and returns its thread, `si_code` and `si_status`.
fn wait(kind: libc::idtype_t, id: Pid, flags: i32) -> io::Result<(Pid, i32, i32)> {
    loop {
        // SAFETY: zeros are a valid `siginfo_t`, and waitid fills in the fields that are read.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            if libc::waitid(kind, id.as_raw() as u32, &mut info, flags | libc::__WALL) == 0 {
                return Ok((Pid::from_raw(info.si_pid()), info.si_code, info.si_status()));
            }
        }
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
}
