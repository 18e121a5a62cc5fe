//! The sandbox, which keeps a program from changing anything outside its scratch folder.
//!
//! Landlock enforces what this kernel's version supports. A seccomp filter catches the other system
//! calls, and a supervisor allows those that affect only the run's files and processes. All is
//! prepared before the fork, since the child may not allocate between fork and exec.

pub mod calls;
mod filter;
mod landlock;
mod policy;
mod supervisor;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use nix::libc;
use serde::{Deserialize, Serialize};

pub use filter::Filter;
pub use policy::{PendingCall, ProcessFamily};

use self::calls::Harm;
use self::landlock::Landlock;
use self::policy::Policy;
use self::supervisor::Supervisor;
use crate::engine::exec::{Context, Error};

/// The mechanism that stops one kind of harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Enforcer {
    Landlock,
    /// A seccomp notification asks rcabench, which allows the call only on what belongs to the run.
    Supervisor,
    /// The seccomp filter refuses such calls, even on the run's files and processes.
    Filter,
}

/// How programs are confined on this machine. Sockets are always refused by the filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Confinement {
    /// The version of Landlock that works here, or 0.
    pub landlock_abi: u32,
    pub writes: Enforcer,
    pub truncation: Enforcer,
    /// What stops changes to the modes, owners, times and attributes of files.
    pub attributes: Enforcer,
    pub signals: Enforcer,
}

impl Confinement {
    /// Picks the best mechanisms that this kernel offers, and fails if some harm cannot be stopped.
    pub fn detect() -> Result<Self, Error> {
        static DETECTED: LazyLock<Result<Confinement, &str>> = LazyLock::new(Confinement::find);
        DETECTED.map_err(Error::Unconfinable)
    }

    fn find() -> Result<Self, &'static str> {
        if !Filter::is_available() {
            return Err("seccomp filters cannot be installed. Allow the seccomp system call");
        }
        let landlock_abi = Landlock::working_abi();
        let without_landlock = match Supervisor::is_available() {
            true => Enforcer::Supervisor,
            false if landlock_abi > 0 => Enforcer::Filter,
            false => {
                return Err(
                    "the kernel offers neither Landlock nor seccomp's notifications. Use Linux \
                     5.5 or later, outside any sandbox that supervises system calls itself",
                );
            }
        };
        let landlock_from = |first_abi| match landlock_abi >= first_abi {
            true => Enforcer::Landlock,
            false => without_landlock,
        };
        Ok(Self {
            landlock_abi,
            writes: landlock_from(1),
            truncation: landlock_from(landlock::TRUNCATION_ABI),
            attributes: without_landlock,
            signals: landlock_from(landlock::SCOPES_ABI),
        })
    }

    fn enforcer_for(&self, harm: Harm) -> Enforcer {
        match harm {
            Harm::Write => self.writes,
            Harm::Truncation => self.truncation,
            Harm::Signal => self.signals,
            Harm::Attribute | Harm::Scheduling => self.attributes,
        }
    }
}

/// The confinement of one child, ready to be put in force.
pub struct Guard {
    landlock: Option<Landlock>,
    forbidden: Filter,
    guarded: Filter,
    supervisor: Option<Supervisor>,
}

impl Guard {
    /// Prepares a sandbox in which the child may write to `scratch` and `allowed`. Fuzzers need
    /// `system_v_ipc`. The program under analysis is denied it, because the program is killed
    /// thousands of times and would leak IPC objects.
    pub fn new(scratch: &Path, allowed: &[PathBuf], system_v_ipc: bool) -> Result<Self, Error> {
        let confinement = Confinement::detect()?;
        let resolve = |path: &Path| {
            let action = format!("allow writing to {}, which must exist", path.display());
            path.canonicalize().context(&action)
        };
        let scratch = resolve(scratch)?;
        let allowed = allowed.iter().map(|path| resolve(path));
        let mut writable = allowed.collect::<Result<Vec<_>, _>>()?;
        let landlock = (confinement.landlock_abi > 0)
            .then(|| Landlock::new(confinement.landlock_abi, &scratch, &writable))
            .transpose()
            .context("set up Landlock")?;
        writable.push(scratch);

        let is_supervised = confinement.attributes == Enforcer::Supervisor;
        let mut calls: Vec<_> = calls::GUARDED.iter().collect();
        calls.retain(|call| confinement.enforcer_for(call.harm) != Enforcer::Landlock);
        let (guarded, supervisor) = if is_supervised {
            let supervisor =
                Supervisor::start(Policy { writable }).context("start a supervisor")?;
            (Filter::notifying(&calls)?, Some(supervisor))
        } else {
            calls.retain(|call| !call.is_needed_to_abort());
            (Filter::refusing(&calls)?, None)
        };
        let ipc = calls::SYSTEM_V_IPC.iter().filter(|_| !system_v_ipc);
        let forbidden: Vec<i64> = calls::FORBIDDEN.iter().chain(ipc).copied().collect();
        Ok(Self {
            landlock,
            forbidden: Filter::answering(&forbidden, libc::EACCES)?,
            guarded,
            supervisor,
        })
    }

    /// Confines the calling process. Call this between fork and exec: it does not allocate or lock.
    pub fn enforce(&self, family: ProcessFamily) -> io::Result<()> {
        self.landlock.iter().try_for_each(Landlock::enforce)?;
        self.forbidden.install()?;
        match &self.supervisor {
            Some(supervisor) => supervisor.hand_over(self.guarded.install_with_listener()?, family),
            None => self.guarded.install(),
        }
    }
}
