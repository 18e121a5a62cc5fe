//! Fakes the success of denied calls that involve no file (sockets, System V IPC and the like), so
//! that we can tell whether the sandbox is what causes a crash.
//!
//! No connection is ever made, and nothing is created outside the program's memory. A `call` has
//! its number in `orig_rax`, and its arguments in `rdi`, `rsi`, `rdx`, `r10`, `r8` and `r9`.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::libc::{self, user_regs_struct};
use nix::unistd::Pid;

use super::tracee::TraceeMemory;
use crate::engine::exec::process::guard::calls::SYSTEM_V_IPC;

/// What becomes of the calls that we deny.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Simulation {
    /// They fail, as in any confined run.
    Off,
    /// They seem to succeed, unless they are known to fail outside the sandbox too.
    Success,
    /// Like `Success`, but connecting fails unless a server is really listening, and so does
    /// opening a System V object that the program did not create.
    NoPeers,
}

/// The denied calls that return a descriptor. They are simulated by opening `/dev/null`.
pub const FD_RETURNING_CALLS: [i64; 3] = [
    libc::SYS_socket,
    libc::SYS_io_uring_setup,
    libc::SYS_mq_open,
];

/// The sockets and System V objects that the program believes it has made.
#[derive(Default)]
pub struct SimulatedObjects {
    /// The descriptors that stand in for sockets.
    pub sockets: BTreeSet<u64>,
    /// The addresses to which the program has bound those sockets.
    bound: Vec<Endpoint>,
    /// The key and size of each System V object. Its id is its index plus one.
    ipc_objects: Vec<(i32, u64)>,
}

#[derive(PartialEq, Eq)]
enum Endpoint {
    /// A Unix socket's path, or its abstract name after an `@`.
    Named(Vec<u8>),
    /// A port on this machine.
    Port(u16),
    Elsewhere,
}

impl SimulatedObjects {
    /// Returns the result of a call on a simulated socket, whose peer never answers.
    pub fn answer_for_socket(
        &mut self,
        thread: Pid,
        call: &user_regs_struct,
        simulation: Simulation,
    ) -> i64 {
        let endpoint = || Endpoint::from_call(thread, call).unwrap_or(Endpoint::Elsewhere);
        match call.orig_rax as i64 {
            libc::SYS_sendto => call.rdx as i64, // Every byte was sent.
            libc::SYS_bind => {
                self.bound.push(endpoint());
                0
            }
            libc::SYS_connect => match endpoint() {
                address if self.bound.contains(&address) => 0,
                missing if missing.is_missing(thread) => -i64::from(libc::ENOENT),
                other if simulation == Simulation::Success || other.has_listener() => 0,
                _ => -i64::from(libc::ECONNREFUSED),
            },
            libc::SYS_listen
            | libc::SYS_setsockopt
            | libc::SYS_getsockopt
            | libc::SYS_getsockname
            | libc::SYS_shutdown => 0,
            // Any other call, such as `recvfrom` or `accept`, finds the peer gone.
            _ => -i64::from(libc::ECONNRESET),
        }
    }

    /// Returns the simulated result of a forbidden call, or `None` to let it fail. That is for
    /// calls that need root, and for a `shmat` of an unknown id, since `attach` handles the known
    /// ones.
    pub fn fake_result(&mut self, call: &user_regs_struct, simulation: Simulation) -> Option<i64> {
        let (key, flags) = match call.orig_rax as i64 {
            libc::SYS_shmget | libc::SYS_semget => (call.rdi as i32, call.rdx as i32),
            libc::SYS_msgget => (call.rdi as i32, call.rsi as i32),
            libc::SYS_mq_unlink
            | libc::SYS_add_key
            | libc::SYS_keyctl
            | libc::SYS_adjtimex
            | libc::SYS_clock_adjtime => return Some(0),
            libc::SYS_shmat => return None,
            number => return SYSTEM_V_IPC.contains(&number).then_some(0),
        };
        let creates = key == libc::IPC_PRIVATE || flags & libc::IPC_CREAT != 0;
        let was_created = self.ipc_objects.iter().any(|&(known, _)| known == key);
        if !creates && !was_created && simulation == Simulation::NoPeers {
            return Some(-i64::from(libc::ENOENT));
        }
        self.ipc_objects.push((key, call.rsi));
        Some(self.ipc_objects.len() as i64)
    }

    /// Returns an anonymous `mmap` to make instead of `call`, if that is `shmat` of a simulated id.
    pub fn attach(&self, call: &user_regs_struct) -> Option<user_regs_struct> {
        let index = (call.rdi as u32 as usize).checked_sub(1)?;
        let &(_, size) = self.ipc_objects.get(index)?;
        (call.orig_rax as i64 == libc::SYS_shmat).then_some(user_regs_struct {
            orig_rax: libc::SYS_mmap as u64,
            rdi: 0,
            rsi: size.max(1),
            rdx: (libc::PROT_READ | libc::PROT_WRITE) as u64,
            r10: (libc::MAP_SHARED | libc::MAP_ANONYMOUS) as u64,
            r8: u64::MAX,
            r9: 0,
            ..*call
        })
    }

    /// Returns whether `call` detaches what may be a simulated segment.
    pub fn detaches(&self, call: &user_regs_struct) -> bool {
        call.orig_rax as i64 == libc::SYS_shmdt && !self.ipc_objects.is_empty()
    }
}

impl Endpoint {
    /// Reads the address that a call of `connect` or `bind` names.
    fn from_call(thread: Pid, call: &user_regs_struct) -> Option<Self> {
        let mut bytes = vec![0; (call.rdx as usize).min(size_of::<libc::sockaddr_un>())];
        let memory = TraceeMemory::open(thread).ok()?;
        memory.read(call.rsi, &mut bytes).ok()?;
        let (family, rest) = bytes.split_first_chunk()?;
        // After the family come 2 bytes of port, and then the IPv4 address, or 4 bytes of flow
        // label and the IPv6 address. The local addresses are 0.x, 127.x, `::` and `::1`.
        let is_local = match (i32::from(u16::from_ne_bytes(*family)), rest) {
            (libc::AF_UNIX, [0, name @ ..]) => return Some(Self::Named([b"@", name].concat())),
            (libc::AF_UNIX, path) => {
                return Some(Self::Named(path.split(|&byte| byte == 0).next()?.into()));
            }
            (libc::AF_INET, _) => matches!(rest.get(2)?, 0 | 127),
            (libc::AF_INET6, _) => rest.get(6..21)?.iter().all(|&byte| byte == 0),
            _ => false,
        };
        is_local.then_some(Self::Port(u16::from_be_bytes(*rest.first_chunk()?)))
    }

    /// Returns whether this is a path at which `thread` would find nothing.
    fn is_missing(&self, thread: Pid) -> bool {
        let Self::Named(name) = self else {
            return false;
        };
        let path = Path::new(&format!("/proc/{thread}/cwd")).join(OsStr::from_bytes(name));
        !name.starts_with(b"@") && !path.exists()
    }

    /// Returns whether the tables of proc_net(5) show a server at this address. Counting from 0,
    /// column 7 of `unix` is the path, and columns 1 and 3 of `tcp` are the address and the state.
    fn has_listener(&self) -> bool {
        const LISTENING: &str = "0A";
        let any_row = |table: &str, matches: &dyn Fn(&[&str]) -> bool| {
            let text = fs::read(Path::new("/proc/net").join(table)).unwrap_or_default();
            (String::from_utf8_lossy(&text).lines())
                .any(|row| matches(&row.split_whitespace().collect::<Vec<_>>()))
        };
        match self {
            Self::Named(name) => any_row("unix", &|row| {
                row.get(7).is_some_and(|path| path.as_bytes() == name)
            }),
            Self::Port(port) => ["tcp", "tcp6"].iter().any(|table| {
                any_row(table, &|row| {
                    row.get(3) == Some(&LISTENING) && row[1].ends_with(&format!(":{port:04X}"))
                })
            }),
            Self::Elsewhere => false,
        }
    }
}
