//! Builds and installs seccomp filters. Each also kills a program that makes a 32-bit system call,
//! since those have other numbers and would slip through.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::LazyLock;
use std::{io, ptr};

use nix::errno::Errno;
use nix::libc;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, TargetArch,
};

use super::calls::{GuardedCall, When, X32_BIT};
use crate::engine::exec::{Context, Error};

/// The flags to install a filter with, or `None` if this kernel has no filters.
///
/// Without `SPEC_ALLOW`, Linux 4.17 to 5.15 slows a filtered process to guard against speculation
/// attacks.
static INSTALL_FLAGS: LazyLock<Option<libc::c_ulong>> = LazyLock::new(|| {
    let candidates = [libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW, 0];
    candidates.into_iter().find(|&flags| takes_flags(flags))
});

pub struct Filter {
    program: BpfProgram,
    flags: libc::c_ulong,
}

impl Filter {
    pub fn is_available() -> bool {
        INSTALL_FLAGS.is_some()
    }

    /// Returns a filter that turns `setsid` and `setpgid` into successful no-ops. The ptrace engine
    /// needs that, because it waits for one process group.
    pub fn one_group() -> Result<Self, Error> {
        Self::answering(&[libc::SYS_setsid, libc::SYS_setpgid], 0)
    }

    /// Returns a filter under which the calls with these `numbers` do nothing but return `errno`.
    pub(super) fn answering(numbers: &[i64], errno: i32) -> Result<Self, Error> {
        let calls = numbers.iter().map(|&number| (number, When::Always));
        Self::new(calls, SeccompAction::Errno(errno as u32))
    }

    pub(super) fn refusing(calls: &[&GuardedCall]) -> Result<Self, Error> {
        let calls = calls.iter().map(|call| (call.number, call.when));
        Self::new(calls, SeccompAction::Errno(libc::EPERM as u32))
    }

    /// Returns a filter under which `calls` wait for the answer of whoever holds its listener.
    pub(super) fn notifying(calls: &[&GuardedCall]) -> Result<Self, Error> {
        // seccompiler has no `USER_NOTIF` action, so compile with `Trace` and patch the result.
        let calls = calls.iter().map(|call| (call.number, call.when));
        let mut filter = Self::new(calls, SeccompAction::Trace(0))?;
        for instruction in &mut filter.program {
            let returns = u32::from(instruction.code) == libc::BPF_RET | libc::BPF_K;
            if returns && instruction.k == libc::SECCOMP_RET_TRACE {
                instruction.k = libc::SECCOMP_RET_USER_NOTIF;
            }
        }
        Ok(filter)
    }

    fn new(calls: impl Iterator<Item = (i64, When)>, action: SeccompAction) -> Result<Self, Error> {
        let compile = || {
            let mut rules = BTreeMap::<i64, Vec<SeccompRule>>::new();
            for (number, when) in calls {
                for number in [number, number | X32_BIT] {
                    rules.entry(number).or_default().extend(rules_for(when)?);
                }
            }
            let filter =
                SeccompFilter::new(rules, SeccompAction::Allow, action, TargetArch::x86_64);
            BpfProgram::try_from(filter?)
        };
        let program = compile().map_err(io::Error::other);
        Ok(Self {
            program: program.context("build a seccomp filter")?,
            flags: INSTALL_FLAGS.unwrap_or_default(),
        })
    }

    pub fn install(&self) -> io::Result<()> {
        Ok(set_filter(self.flags, Some(&self.program)).map(drop)?)
    }

    /// Installs the filter, and returns the descriptor through which its notifications come.
    pub(super) fn install_with_listener(&self) -> io::Result<OwnedFd> {
        let mut flags = self.flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // From Linux 5.19, a signal need not interrupt a call that the supervisor has received.
        let uninterruptible = flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        if takes_flags(uninterruptible) {
            flags = uninterruptible;
        }
        let listener = set_filter(flags, Some(&self.program))?;
        // SAFETY: with that flag the call returns a new descriptor, which nothing else owns.
        Ok(unsafe { OwnedFd::from_raw_fd(listener as i32) })
    }
}

/// Translates a condition into rules. A call matches if any one of them holds, or if there are
/// none.
fn rules_for(when: When) -> Result<Vec<SeccompRule>, BackendError> {
    let test = |argument: u8, operator, value: u32| {
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, operator, value.into())
    };
    let masked = |argument, mask: u32, value| {
        let operator = SeccompCmpOp::MaskedEq(mask.into());
        SeccompRule::new(vec![test(argument, operator, value)?])
    };
    match when {
        When::Always => Ok(Vec::new()),
        When::AnyFlag(argument, flags) => {
            let each = (0..u32::BITS).map(|bit| flags & 1 << bit);
            let each = each.filter(|&flag| flag != 0);
            each.map(|flag| masked(argument, flag, flag)).collect()
        }
        When::OneOf(argument, mask, values) => {
            let each = values.iter();
            each.map(|&value| masked(argument, mask, value)).collect()
        }
        When::NoneOf(exceptions) => {
            let differs = |&(argument, value)| test(argument, SeccompCmpOp::Ne, value);
            let all = exceptions.iter().map(differs).collect::<Result<_, _>>()?;
            Ok(vec![SeccompRule::new(all)?])
        }
    }
}

/// Returns whether the kernel supports `flags`. If so, it gets as far as rejecting the null filter.
fn takes_flags(flags: libc::c_ulong) -> bool {
    set_filter(flags, None) == Err(Errno::EFAULT)
}

fn set_filter(flags: libc::c_ulong, filter: Option<&BpfProgram>) -> nix::Result<libc::c_long> {
    let program = filter.map(|filter| libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_ptr().cast_mut().cast(),
    });
    let program = program.as_ref().map_or(ptr::null(), ptr::from_ref);
    let mode = libc::SECCOMP_SET_MODE_FILTER;
    // SAFETY: `program` is null or has `len` instructions in the kernel's layout, which it copies.
    Errno::result(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, program) })
}
