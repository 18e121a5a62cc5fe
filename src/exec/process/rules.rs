//! The rules that the kernel holds a program to, as far as it can. Each is built before the fork,
//! and put in force after it with one system call.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::ptr;

use landlock::{
    ABI, Access, AccessFs, AccessNet, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope,
};
use nix::errno::Errno;
use nix::libc;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

use crate::exec::{Doing, Error, Options};
use crate::progress;

/// No writing but where allowed; and on newer kernels no TCP, and no signals to other processes.
pub struct Landlock(OwnedFd);

impl Landlock {
    /// `None` if the kernel has no Landlock.
    pub fn new(scratch: &Path, options: &Options) -> Result<Option<Self>, Error> {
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
        match Self::version() {
            ..1 => progress::warn(
                "this kernel has no Landlock, so the program can write wherever you can while it runs \
                 on mutated inputs. Linux 5.13 or later, with Landlock enabled, confines it",
            ),
            1 | 2 => progress::warn(
                "this kernel's Landlock keeps the program from writing to your files, but not from \
                 truncating them. Linux 6.2 or later does that too",
            ),
            _ => {}
        }
        Ok(Option::<OwnedFd>::from(ruleset).map(Self))
    }

    /// The crate tells it only to a process that confines itself.
    fn version() -> i64 {
        const CREATE_RULESET_VERSION: u32 = 1;
        let no_rules = ptr::null::<u8>();
        // SAFETY: with this flag the call only answers, and reads nothing.
        unsafe {
            libc::syscall(
                libc::SYS_landlock_create_ruleset,
                no_rules,
                0usize,
                CREATE_RULESET_VERSION,
            )
        }
    }

    pub fn enforce(&self) -> io::Result<()> {
        // SAFETY: a system call with no pointers.
        let result =
            unsafe { libc::syscall(libc::SYS_landlock_restrict_self, self.0.as_raw_fd(), 0) };
        Ok(Errno::result(result).map(drop)?)
    }
}

/// A seccomp filter. It kills a program that makes a 32-bit call, whose numbers are others.
pub struct Filter {
    program: BpfProgram,
    flags: libc::c_ulong,
}

impl Filter {
    /// Landlock knows only TCP, and only from Linux 6.7. With no sockets there is no network at
    /// all. A ring could make one without the system call.
    pub fn no_sockets() -> Result<Self, Error> {
        Self::answering([libc::SYS_socket, libc::SYS_io_uring_setup], libc::EACCES)?
            .ok_or(Error::NoSeccomp)
    }

    /// The tracer waits for one process group, so leaving it only seems to succeed.
    pub fn one_group() -> Result<Option<Self>, Error> {
        Self::answering([libc::SYS_setsid, libc::SYS_setpgid], 0)
    }

    /// A filter under which `calls` do nothing but return `errno`; `None` if there are no filters.
    fn answering(calls: [i64; 2], errno: i32) -> Result<Option<Self>, Error> {
        /// x32 has the same architecture as x86-64, and these calls under the same numbers but for it.
        const X32_BIT: i64 = 1 << 30;
        let numbers = calls.into_iter().flat_map(|call| [call, call | X32_BIT]);
        let filter = SeccompFilter::new(
            numbers.map(|call| (call, Vec::new())).collect(),
            SeccompAction::Allow,
            SeccompAction::Errno(errno as u32),
            TargetArch::x86_64,
        );
        let program = filter.and_then(BpfProgram::try_from);
        let program = program
            .map_err(io::Error::other)
            .doing("build a seccomp filter")?;
        // From Linux 4.17 to 5.15 a filtered process is otherwise slowed, against speculation
        // attacks. A kernel that takes the flags goes on to fault on the missing filter.
        let flags = [libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW, 0]
            .into_iter()
            .find(|&flags| set_filter(flags, None) == Err(Errno::EFAULT));
        Ok(flags.map(|flags| Self { program, flags }))
    }

    pub fn install(&self) -> io::Result<()> {
        Ok(set_filter(self.flags, Some(&self.program))?)
    }
}

fn set_filter(flags: libc::c_ulong, filter: Option<&BpfProgram>) -> nix::Result<()> {
    let program = filter.map(|filter| libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_ptr().cast_mut().cast(),
    });
    let program = program.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: `program` is null or has `len` instructions in the kernel's layout, which it copies.
    let result = unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            program,
        )
    };
    Errno::result(result).map(drop)
}
