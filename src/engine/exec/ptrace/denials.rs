//! Finds the system calls that the sandbox denies, and what the program would do if they succeeded.
//!
//! No denied call is ever allowed. A change to a file is redirected to a substitute in the scratch
//! folder, and the success of other calls is faked.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::libc::{self, user_regs_struct};
use nix::sys::ptrace;
use nix::unistd::{AccessFlags, Pid, access, geteuid};

use super::simulation::{FD_RETURNING_CALLS, SimulatedObjects, Simulation};
use super::substitutes::Substitutes;
use super::tracee::TraceeMemory;
use crate::engine::exec::process::guard::PendingCall;
use crate::engine::exec::process::guard::calls::{
    self, CallTarget, FileName, GuardedCall, Harm, When,
};

/// The maximum number of denials kept, so that a program that tries ever new names cannot fill our
/// memory.
const MAX_DENIALS: usize = 64;
const SYSCALL_INSTRUCTION_BYTES: u64 = 2;

/// An action that the sandbox refused, and that would have worked outside it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Denial {
    Write(PathBuf),
    /// A change to a file's mode, owner, times or attributes.
    Attributes(PathBuf),
    Socket,
    /// A signal to a process outside the run, or a change to one.
    OtherProcess,
    LargeFile,
    /// Any other system call, by its number.
    Call(i64),
}

impl Denial {
    /// Returns the denial for a call that is refused whatever its arguments.
    fn for_forbidden_call(number: i64) -> Self {
        match number {
            libc::SYS_socket => Self::Socket,
            _ => Self::Call(number),
        }
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self {
            Self::Write(path) | Self::Attributes(path) => {
                // Suggest a folder: `--allow-write` needs an existing path, and a rule on a file
                // does not allow removing that file.
                let is_file_or_new = path.is_file() || !path.exists();
                let mut folders = path.ancestors().filter(|_| is_file_or_new);
                let allowed = folders.find(|folder| folder.is_dir()).unwrap_or(path);
                let what = match self {
                    Self::Write(_) => "a write to",
                    _ => "a change to the mode, owner or times of",
                };
                let (path, allowed) = (path.display(), allowed.display());
                return write!(out, "{what} {path} (give --allow-write {allowed})");
            }
            Self::LargeFile => {
                return out.write_str(
                    "a file past the size limit of 64 MB, or of ulimit -f if that is lower (have \
                     it write less)",
                );
            }
            Self::Socket => "a socket",
            Self::OtherProcess => "a signal or a change to another process",
            Self::Call(libc::SYS_io_uring_setup) => "an io_uring",
            Self::Call(number) if calls::SYSTEM_V_IPC.contains(number) => {
                "System V shared memory, semaphores and messages"
            }
            Self::Call(number) => &format!("system call {number}"),
        };
        write!(out, "{what} (give --unconfined)")
    }
}

/// Inspects every system call of a traced program, records those that we deny, and simulates them.
pub struct DenialDetector {
    pub found: BTreeSet<Denial>,
    /// The threads that have returned from a signal handler.
    pub returned: BTreeSet<Pid>,
    scratch: PathBuf,
    is_confined: bool,
    simulation: Simulation,
    substitutes: Substitutes,
    simulated: SimulatedObjects,
    /// For each thread that is in a call, its registers as the program set them.
    calls: HashMap<Pid, user_regs_struct>,
}

impl DenialDetector {
    pub fn new(scratch: &Path, is_confined: bool, simulation: Simulation) -> Self {
        let scratch = scratch.canonicalize().unwrap_or_else(|_| scratch.into());
        Self {
            found: BTreeSet::new(),
            returned: BTreeSet::new(),
            substitutes: Substitutes::new(&scratch),
            scratch,
            is_confined,
            simulation,
            simulated: SimulatedObjects::default(),
            calls: HashMap::new(),
        }
    }

    /// Handles a `thread` that has stopped on its way into a system call, or out of one.
    pub fn on_stop(&mut self, thread: Pid) {
        let Ok(now) = ptrace::getregs(thread) else {
            return;
        };
        // On entry to a system call, the kernel has set `rax` to `-ENOSYS`.
        let changed = if now.rax as i64 == -i64::from(libc::ENOSYS) {
            self.calls.insert(thread, now);
            self.redirect(thread, now)
        } else {
            let call = self.calls.remove(&thread);
            call.and_then(|call| self.finish(thread, call, now))
        };
        if let Some(registers) = changed {
            // It fails if the thread has been killed, which the next wait shows.
            let _ = ptrace::setregs(thread, registers);
        }
    }

    /// Returns the registers that redirect `call` to substitutes or simulated objects, or `None` if
    /// it cannot be redirected.
    fn redirect(&self, thread: Pid, mut call: user_regs_struct) -> Option<user_regs_struct> {
        const RED_ZONE_BYTES: u64 = 128;
        if self.simulation == Simulation::Off || self.found.is_empty() {
            return None;
        }
        if let Some(mapping) = self.simulated.attach(&call) {
            return Some(mapping);
        }
        let (number, mut paths) = (call.orig_rax as i64, Vec::new());
        if FD_RETURNING_CALLS.contains(&number)
            && self.found.contains(&Denial::for_forbidden_call(number))
        {
            (call.orig_rax, call.rsi) = (libc::SYS_open as u64, libc::O_RDWR as u64);
            paths.push((0, PathBuf::from("/dev/null")));
        } else {
            for (name, path) in named_paths(&request(thread, &call)) {
                let substitute = match concerns_attributes(number) {
                    true => self.substitutes.find_attributes(&path),
                    false => self.substitutes.find(&path),
                };
                match (name.path, substitute, path_variant_of(number)) {
                    (Some(index), Some(substitute), _) => paths.push((index, substitute)),
                    // Turn `fchmod` and the like into calls by path. If the substitute has been
                    // removed, leave the call alone, since a descriptor outlives its file.
                    (None, Some(substitute), Some(other)) if substitute.exists() => {
                        call.orig_rax = other as u64;
                        paths.push((0, substitute));
                    }
                    _ => {}
                }
            }
        }
        // Write each new path below the stack's red zone, and point its argument at it.
        let mut free = call.rsp.checked_sub(RED_ZONE_BYTES)?;
        for (index, path) in paths {
            let text = [path.as_os_str().as_encoded_bytes(), &[0]].concat();
            free = free.checked_sub(text.len() as u64)?;
            TraceeMemory::open(thread).ok()?.write(free, &text).ok()?;
            **[&mut call.rdi, &mut call.rsi, &mut call.rdx, &mut call.r10].get_mut(index)? = free;
        }
        Some(call)
    }

    /// Handles a `call` that has returned with the registers `now`. Returns the registers to go on
    /// with, if the result is to be changed or the call restarted.
    fn finish(
        &mut self,
        thread: Pid,
        call: user_regs_struct,
        now: user_regs_struct,
    ) -> Option<user_regs_struct> {
        let number = call.orig_rax as i64;
        (self.returned).extend((number == libc::SYS_rt_sigreturn).then_some(thread));
        // These calls replace all registers, so the ones that we saved must not be restored.
        if let libc::SYS_rt_sigreturn | libc::SYS_execve | libc::SYS_execveat = number {
            return None;
        }
        let returning = |result: i64| user_regs_struct {
            rax: result as u64,
            ..call
        };
        let restarted = user_regs_struct {
            rax: call.orig_rax,
            rip: call.rip.wrapping_sub(SYSCALL_INSTRUCTION_BYTES),
            ..call
        };
        let result = now.rax as i64;
        let was_redirected = arguments(&call) != arguments(&now);
        if was_redirected {
            if number == libc::SYS_socket {
                self.simulated.sockets.insert(now.rax);
            }
            return Some(returning(result));
        }
        let error = i32::try_from(result.checked_neg()?).ok()?;
        if error == libc::ENOTSOCK && self.simulated.sockets.contains(&call.rdi) {
            let answer = (self.simulated).answer_for_socket(thread, &call, self.simulation);
            return Some(returning(answer));
        }
        if self.simulated.detaches(&call) {
            return Some(returning(0));
        }
        let denials = self.identify(&request(thread, &call), error);
        if denials.is_empty() || self.found.len() >= MAX_DENIALS {
            return None;
        }
        self.found.extend(denials.iter().cloned());
        if self.simulation == Simulation::Off {
            return None;
        }
        for denial in &denials {
            match denial {
                Denial::Write(path) => self.substitutes.add(path)?,
                // Without a substitute, the change only seems to succeed.
                Denial::Attributes(path) => self.substitutes.add_attributes(path).unwrap_or(()),
                _ => {}
            }
        }
        // A call that cannot be redirected would be denied again for ever.
        let redirected = self.redirect(thread, call);
        if redirected.is_some_and(|redirected| arguments(&redirected) != arguments(&call)) {
            return Some(restarted);
        }
        match denials[0] {
            Denial::Write(_) | Denial::Socket => None,
            Denial::LargeFile if matches!(number, libc::SYS_write | libc::SYS_pwrite64) => {
                Some(returning(call.rdx as i64))
            }
            Denial::Call(_) => self
                .simulated
                .fake_result(&call, self.simulation)
                .map(returning),
            _ => Some(returning(0)),
        }
    }

    /// Returns what we have refused, if `call` has failed with `error` because of us.
    fn identify(&self, call: &PendingCall, error: i32) -> Vec<Denial> {
        match error {
            libc::EFBIG => return vec![Denial::LargeFile],
            libc::EACCES | libc::EPERM | libc::EROFS | libc::EXDEV if self.is_confined => {}
            _ => return Vec::new(),
        }
        if calls::FORBIDDEN.contains(&call.number) || calls::SYSTEM_V_IPC.contains(&call.number) {
            return vec![Denial::for_forbidden_call(call.number)];
        }
        let is_guarded = |guarded: &&GuardedCall| {
            guarded.number == call.number && arguments_match(guarded.when, call)
        };
        let Some(guarded) = calls::GUARDED.iter().find(is_guarded) else {
            return Vec::new();
        };
        let names_no_file = (guarded.targets.iter()).all(|target| file_name(target).is_none());
        let denial = match guarded.harm {
            _ if names_no_file => return vec![Denial::OtherProcess],
            Harm::Attribute => Denial::Attributes,
            _ => Denial::Write,
        };
        let paths = named_paths(call).into_iter().map(|(_, path)| path);
        let outside = Vec::from_iter(paths.filter(|path| !path.starts_with(&self.scratch)));
        match outside.iter().all(|path| user_may_change(guarded, path)) {
            true => outside.into_iter().map(denial).collect(),
            false => Vec::new(),
        }
    }
}

/// Returns whether `call` on `path` would succeed outside the sandbox, going by file permissions.
fn user_may_change(call: &GuardedCall, path: &Path) -> bool {
    let is_writable = |path: &Path| access(path, AccessFlags::W_OK).is_ok();
    match (call.targets, path.metadata()) {
        ([CallTarget::Attributes(..)], Ok(found)) => {
            let needs_owner = matches!(
                call.number,
                libc::SYS_chmod | libc::SYS_fchmod | libc::SYS_fchmodat | libc::SYS_fchmodat2
            );
            [0, found.uid()].contains(&geteuid().as_raw()) || !needs_owner && is_writable(path)
        }
        ([CallTarget::Attributes(..)], Err(_)) => false,
        (_, Ok(_)) if matches!(call.number, libc::SYS_link | libc::SYS_linkat) => true,
        ([CallTarget::Content(_) | CallTarget::OpenWithHiddenFlags], Ok(_)) => is_writable(path),
        _ => path.parent().is_some_and(is_writable),
    }
}

fn arguments(call: &user_regs_struct) -> [u64; 6] {
    [call.rdi, call.rsi, call.rdx, call.r10, call.r8, call.r9]
}

fn request(thread: Pid, call: &user_regs_struct) -> PendingCall {
    PendingCall {
        thread,
        number: call.orig_rax as i64,
        arguments: arguments(call),
    }
}

fn arguments_match(condition: When, call: &PendingCall) -> bool {
    let argument = |index: u8| call.arguments[usize::from(index)] as u32;
    match condition {
        When::Always => true,
        When::AnyFlag(index, flags) => argument(index) & flags != 0,
        When::OneOf(index, mask, values) => values.contains(&(argument(index) & mask)),
        When::NoneOf(pairs) => pairs.iter().all(|&(index, value)| argument(index) != value),
    }
}

/// Returns the file that a call acts on, and whether the call follows a link at the end of the
/// path.
fn file_name(target: &CallTarget) -> Option<(FileName, bool)> {
    match *target {
        CallTarget::Content(name) | CallTarget::Attributes(name, _) => Some((name, true)),
        CallTarget::NewEntry(name) | CallTarget::Entry(name) => Some((name, false)),
        // This is openat2, of which only the flags are hidden.
        CallTarget::OpenWithHiddenFlags => Some((calls::at(0), true)),
        CallTarget::Process(_) | CallTarget::ProcessIfKind(..) | CallTarget::Pidfd(_) => None,
    }
}

/// Returns the file whose attributes a call reads, and whether the call follows a link at the end
/// of the path.
fn inspected_file(number: i64) -> Option<(FileName, bool)> {
    Some(match number {
        libc::SYS_stat | libc::SYS_access | libc::SYS_getxattr | libc::SYS_listxattr => {
            (calls::path(0), true)
        }
        libc::SYS_lstat | libc::SYS_lgetxattr | libc::SYS_llistxattr => (calls::path(0), false),
        libc::SYS_newfstatat | libc::SYS_statx | libc::SYS_faccessat | libc::SYS_faccessat2 => {
            (calls::at(0), true)
        }
        libc::SYS_fstat | libc::SYS_fgetxattr | libc::SYS_flistxattr => (calls::DESCRIPTOR, true),
        _ => return None,
    })
}

fn concerns_attributes(number: i64) -> bool {
    inspected_file(number).is_some()
        || GuardedCall::numbered(number).is_some_and(|call| call.harm == Harm::Attribute)
}

/// Returns the call that does the same as `number` with a path in place of the descriptor.
fn path_variant_of(number: i64) -> Option<i64> {
    Some(match number {
        libc::SYS_fstat => libc::SYS_stat,
        libc::SYS_fchmod => libc::SYS_chmod,
        libc::SYS_fchown => libc::SYS_chown,
        libc::SYS_fgetxattr => libc::SYS_getxattr,
        libc::SYS_flistxattr => libc::SYS_listxattr,
        libc::SYS_fsetxattr => libc::SYS_setxattr,
        libc::SYS_fremovexattr => libc::SYS_removexattr,
        _ => return None,
    })
}

/// Returns the paths that a call changes or looks up, each with the arguments that give it.
fn named_paths(call: &PendingCall) -> Vec<(FileName, PathBuf)> {
    let names = match call.number {
        libc::SYS_chdir | libc::SYS_statfs => vec![(calls::path(0), true)],
        libc::SYS_inotify_add_watch => vec![(calls::path(1), true)],
        libc::SYS_readlink => vec![(calls::path(0), false)],
        libc::SYS_readlinkat => vec![(calls::at(0), false)],
        number => {
            let targets = GuardedCall::numbered(number).map_or(&[][..], |guarded| guarded.targets);
            let changed = targets.iter().filter_map(file_name);
            changed.chain(inspected_file(number)).collect()
        }
    };
    let resolve = |(name, follows)| Some((name, call.resolve(name, follows).ok()?));
    names.into_iter().filter_map(resolve).collect()
}
