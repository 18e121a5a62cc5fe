//! The table of system calls by which a program can change files or processes outside its sandbox.
//!
//! The seccomp filters, the supervisor's policy and the detection of denials are all built from it.

use nix::libc::{self, *};

use crate::engine::exec::server::protocol::MARK;

/// The bit that marks an x32 call, whose number and architecture are otherwise those of x86-64.
pub const X32_BIT: i64 = 1 << 30;

// The libc crate has no names for these yet.
const SYS_SETXATTRAT: i64 = 463;
const SYS_REMOVEXATTRAT: i64 = 466;
const SYS_FILE_SETATTR: i64 = 469;

/// The calls that are always refused.
#[rustfmt::skip]
pub const FORBIDDEN: &[i64] = &[
    // Landlock restricts only TCP, and only from Linux 6.7, so all sockets are refused. An io_uring
    // could open a socket or change a file without a system call that the filter sees.
    SYS_socket, SYS_io_uring_setup,
    // Message queues and keys outlive the run.
    SYS_mq_open, SYS_mq_unlink, SYS_add_key, SYS_keyctl,
    // Containers and CI often run us as root, for whom these could change the whole machine.
    SYS_reboot, SYS_kexec_load, SYS_kexec_file_load, SYS_init_module, SYS_finit_module,
    SYS_delete_module, SYS_swapon, SYS_swapoff, SYS_mount, SYS_umount2, SYS_pivot_root,
    SYS_move_mount, SYS_mount_setattr, SYS_fsconfig, SYS_settimeofday, SYS_clock_settime,
    SYS_adjtimex, SYS_clock_adjtime, SYS_sethostname, SYS_setdomainname, SYS_acct, SYS_quotactl,
    SYS_quotactl_fd, SYS_open_by_handle_at, SYS_syslog, SYS_bpf, SYS_iopl, SYS_ioperm,
];

#[rustfmt::skip]
pub const SYSTEM_V_IPC: &[i64] = &[
    SYS_shmget, SYS_shmat, SYS_shmctl, SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl,
    SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl,
];

/// A system call that is harmless only if what it acts on belongs to the run.
pub struct GuardedCall {
    pub number: i64,
    pub harm: Harm,
    pub when: When,
    pub targets: &'static [CallTarget],
}

/// The kinds of harm, of which each version of Landlock stops a different set.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Harm {
    Write,
    Truncation,
    /// A change to a file's mode, owner, times or attributes.
    Attribute,
    Signal,
    /// A change to another process's priority, cores or limits.
    Scheduling,
}

/// The condition under which a call can do harm. Each `u8` is an argument's index, from 0. Only the
/// low 32 bits of an argument are tested.
#[derive(Clone, Copy)]
pub enum When {
    Always,
    /// The argument has any of these flags.
    AnyFlag(u8, u32),
    /// The argument, under the mask, is one of the values.
    OneOf(u8, u32, &'static [u32]),
    /// None of these arguments has the value beside it.
    NoneOf(&'static [(u8, u32)]),
}

/// What a call acts on. Each `usize`, here and in `FileName` and `Links`, is an argument's index.
#[derive(Clone, Copy)]
pub enum CallTarget {
    /// The bytes of a file, which it may also create.
    Content(FileName),
    /// A name in a folder, which it adds.
    NewEntry(FileName),
    /// A name in a folder, which it removes, moves, replaces or links to.
    Entry(FileName),
    /// The mode, owner, times or attributes of a file.
    Attributes(FileName, Links),
    /// A process or a thread or, if negative, a process group.
    Process(usize),
    /// A process, if argument 0 has this value, such as `PRIO_PROCESS`. Other values are refused.
    ProcessIfKind(u64, usize),
    Pidfd(usize),
    /// The file of `openat2`, whose flags are behind a pointer that seccomp cannot follow. The call
    /// fails with `ENOSYS`, so that the program falls back to `openat`.
    OpenWithHiddenFlags,
}

/// The arguments that name a file: a path relative to a folder's descriptor or, without one, to the
/// working folder. With no path, or an empty one, the file is the descriptor's.
#[derive(Clone, Copy)]
pub struct FileName {
    pub descriptor: Option<usize>,
    pub path: Option<usize>,
}

/// Whether a symbolic link at the end of a path is followed.
#[derive(Clone, Copy)]
pub enum Links {
    Followed,
    NotFollowed,
    /// It is followed unless this argument has `AT_SYMLINK_NOFOLLOW`.
    ByFlag(usize),
}

pub const fn path(path: usize) -> FileName {
    FileName {
        descriptor: None,
        path: Some(path),
    }
}

/// Names a file as the calls that end in "at" do: by a folder's descriptor, and then a path.
pub const fn at(descriptor: usize) -> FileName {
    FileName {
        descriptor: Some(descriptor),
        path: Some(descriptor + 1),
    }
}

pub const DESCRIPTOR: FileName = FileName {
    descriptor: Some(0),
    path: None,
};

const fn call(number: i64, harm: Harm, when: When, targets: &'static [CallTarget]) -> GuardedCall {
    GuardedCall {
        number,
        harm,
        when,
        targets,
    }
}

const OPEN_WRITE_FLAGS: u32 = (O_WRONLY | O_RDWR | O_CREAT) as u32;
/// The mask and value of `O_RDONLY | O_TRUNC`, which Landlock does not stop before version 3.
const TRUNCATING: (u32, &[u32]) = ((O_ACCMODE | O_TRUNC) as u32, &[O_TRUNC as u32]);
/// The mask and values of the ioctls that write to a file system, such as chattr's. They match the
/// direction (write) and the type: `f` and `v` for any file system, `X` for XFS, 0x94 for Btrfs.
const FS_WRITE_IOCTLS: (u32, &[u32]) = (
    0xc000_ff00,
    &[0x4000_6600, 0x4000_7600, 0x4000_5800, 0x4000_9400],
);
/// `FIFREEZE` and `FS_IOC_SHUTDOWN`, which stop a whole file system although they are numbered as
/// reads.
const FS_STOP_IOCTLS: &[u32] = &[0xc004_5877, 0x8004_587d];
/// The condition that a call names another process. An id of 0 stands for the caller, or for its
/// group, which `setsid` has made the run's.
const NAMES_OTHER_PID: When = When::NoneOf(&[(0, 0)]);

/// The calls that are allowed only if what they act on belongs to the run.
#[rustfmt::skip]
pub const GUARDED: &[GuardedCall] = {
    use {Harm::*, Links::*, CallTarget::*, When::*};
    &[
        call(SYS_open, Write, AnyFlag(1, OPEN_WRITE_FLAGS), &[Content(path(0))]),
        call(SYS_openat, Write, AnyFlag(2, OPEN_WRITE_FLAGS), &[Content(at(0))]),
        call(SYS_creat, Write, Always, &[Content(path(0))]),
        call(SYS_mkdir, Write, Always, &[NewEntry(path(0))]),
        call(SYS_mkdirat, Write, Always, &[NewEntry(at(0))]),
        call(SYS_mknod, Write, Always, &[NewEntry(path(0))]),
        call(SYS_mknodat, Write, Always, &[NewEntry(at(0))]),
        call(SYS_symlink, Write, Always, &[NewEntry(path(1))]),
        call(SYS_symlinkat, Write, Always, &[NewEntry(at(1))]),
        call(SYS_link, Write, Always, &[Entry(path(0)), NewEntry(path(1))]),
        call(SYS_linkat, Write, Always, &[Attributes(at(0), Followed), NewEntry(at(2))]),
        call(SYS_rename, Write, Always, &[Entry(path(0)), Entry(path(1))]),
        call(SYS_renameat, Write, Always, &[Entry(at(0)), Entry(at(2))]),
        call(SYS_renameat2, Write, Always, &[Entry(at(0)), Entry(at(2))]),
        call(SYS_unlink, Write, Always, &[Entry(path(0))]),
        call(SYS_unlinkat, Write, Always, &[Entry(at(0))]),
        call(SYS_rmdir, Write, Always, &[Entry(path(0))]),
        call(SYS_ptrace, Write, OneOf(0, !0, &[PTRACE_ATTACH, PTRACE_SEIZE]), &[Process(1)]),
        call(SYS_process_vm_writev, Write, Always, &[Process(0)]),

        call(SYS_truncate, Truncation, Always, &[Content(path(0))]),
        call(SYS_open, Truncation, OneOf(1, TRUNCATING.0, TRUNCATING.1), &[Content(path(0))]),
        call(SYS_openat, Truncation, OneOf(2, TRUNCATING.0, TRUNCATING.1), &[Content(at(0))]),
        call(SYS_openat2, Truncation, Always, &[OpenWithHiddenFlags]),

        call(SYS_chmod, Attribute, Always, &[Attributes(path(0), Followed)]),
        call(SYS_fchmod, Attribute, Always, &[Attributes(DESCRIPTOR, Followed)]),
        call(SYS_fchmodat, Attribute, Always, &[Attributes(at(0), Followed)]),
        call(SYS_fchmodat2, Attribute, Always, &[Attributes(at(0), ByFlag(3))]),
        call(SYS_chown, Attribute, Always, &[Attributes(path(0), Followed)]),
        call(SYS_lchown, Attribute, Always, &[Attributes(path(0), NotFollowed)]),
        call(SYS_fchown, Attribute, Always, &[Attributes(DESCRIPTOR, Followed)]),
        call(SYS_fchownat, Attribute, Always, &[Attributes(at(0), ByFlag(4))]),
        call(SYS_utime, Attribute, Always, &[Attributes(path(0), Followed)]),
        call(SYS_utimes, Attribute, Always, &[Attributes(path(0), Followed)]),
        call(SYS_futimesat, Attribute, Always, &[Attributes(at(0), Followed)]),
        call(SYS_utimensat, Attribute, Always, &[Attributes(at(0), ByFlag(3))]),
        call(SYS_setxattr, Attribute, Always, &[Attributes(path(0), Followed)]),
        call(SYS_lsetxattr, Attribute, Always, &[Attributes(path(0), NotFollowed)]),
        call(SYS_fsetxattr, Attribute, Always, &[Attributes(DESCRIPTOR, Followed)]),
        call(SYS_SETXATTRAT, Attribute, Always, &[Attributes(at(0), ByFlag(2))]),
        call(SYS_removexattr, Attribute, Always, &[Attributes(path(0), Followed)]),
        call(SYS_lremovexattr, Attribute, Always, &[Attributes(path(0), NotFollowed)]),
        call(SYS_fremovexattr, Attribute, Always, &[Attributes(DESCRIPTOR, Followed)]),
        call(SYS_REMOVEXATTRAT, Attribute, Always, &[Attributes(at(0), ByFlag(2))]),
        call(SYS_FILE_SETATTR, Attribute, Always, &[Attributes(at(0), ByFlag(4))]),
        call(SYS_ioctl, Attribute, OneOf(1, FS_WRITE_IOCTLS.0, FS_WRITE_IOCTLS.1),
             &[Attributes(DESCRIPTOR, Followed)]),
        call(SYS_ioctl, Attribute, OneOf(1, !0, FS_STOP_IOCTLS),
             &[Attributes(DESCRIPTOR, Followed)]),

        // Signal 0 only tests for a process. Our runtime puts `MARK` in an unused argument of
        // `kill`.
        call(SYS_kill, Signal, NoneOf(&[(0, 0), (1, 0), (5, MARK as u32)]), &[Process(0)]),
        call(SYS_tkill, Signal, NoneOf(&[(1, 0)]), &[Process(0)]),
        call(SYS_tgkill, Signal, NoneOf(&[(2, 0)]), &[Process(1)]),
        call(SYS_rt_sigqueueinfo, Signal, Always, &[Process(0)]),
        call(SYS_rt_tgsigqueueinfo, Signal, Always, &[Process(1)]),
        call(SYS_pidfd_send_signal, Signal, Always, &[Pidfd(0)]),
        call(SYS_fcntl, Signal, OneOf(1, !0, &[F_SETOWN as u32]), &[Process(2)]),

        call(SYS_prlimit64, Scheduling, NoneOf(&[(0, 0), (2, 0)]), &[Process(0)]),
        call(SYS_sched_setaffinity, Scheduling, NAMES_OTHER_PID, &[Process(0)]),
        call(SYS_sched_setscheduler, Scheduling, NAMES_OTHER_PID, &[Process(0)]),
        call(SYS_sched_setparam, Scheduling, NAMES_OTHER_PID, &[Process(0)]),
        call(SYS_sched_setattr, Scheduling, NAMES_OTHER_PID, &[Process(0)]),
        call(SYS_setpriority, Scheduling, Always, &[ProcessIfKind(PRIO_PROCESS as u64, 1)]),
        call(SYS_ioprio_set, Scheduling, Always, &[ProcessIfKind(1, 1)]), // IOPRIO_WHO_PROCESS
    ]
};

impl GuardedCall {
    pub fn numbered(number: i64) -> Option<&'static Self> {
        GUARDED.iter().find(|call| call.number == number & !X32_BIT)
    }

    /// Returns whether `abort` and `raise` use this call to signal their own thread. A filter
    /// without a supervisor must let it through.
    pub fn is_needed_to_abort(&self) -> bool {
        matches!(self.number, libc::SYS_tkill | libc::SYS_tgkill)
    }
}
