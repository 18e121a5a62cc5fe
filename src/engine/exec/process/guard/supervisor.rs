//! The supervisor: a thread that answers a child's seccomp notifications (seccomp_unotify(2)).
//!
//! If the thread is gone, as after `kill -9` of rcabench, every call that it would answer fails.
#![allow(unsafe_code)]

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::{mem, ptr, thread};

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::prctl;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::filter::Filter;
use super::policy::{PendingCall, Policy, ProcessFamily};

/// How often the thread checks that its run still exists. Before Linux 5.8, the listener (the
/// descriptor that delivers notifications) does not report that the filtered processes have ended.
const CHECK_INTERVAL_MS: u16 = 1000;

/// The child's end of the connection by which the thread gets its listener.
pub struct Supervisor(UnixStream);

/// An `SCM_RIGHTS` control message that passes one descriptor, as unix(7) describes.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    descriptor: RawFd,
}

impl Supervisor {
    /// Returns whether a supervisor can work here. That needs Linux 5.5, and no enclosing sandbox
    /// with a seccomp listener, as WSL2 and LXD have.
    pub fn is_available() -> bool {
        // Try it on a throwaway thread, since a filter cannot be removed.
        let trial = thread::Builder::new().spawn(|| {
            prctl::set_no_new_privs().ok()?;
            let filter = Filter::notifying(&[]).ok()?;
            let listener = filter.install_with_listener().ok()?;
            // A kernel that knows the `CONTINUE` flag objects only to the made-up id, 0.
            Some(answer(&listener, 0, Ok(())) == Err(Errno::ENOENT))
        });
        trial.is_ok_and(|thread| matches!(thread.join(), Ok(Some(true))))
    }

    /// Starts the thread. It ends with the run, or when this is dropped without a run having
    /// started.
    pub fn start(policy: Policy) -> io::Result<Self> {
        let (ours, childs) = UnixStream::pair()?;
        let supervise = move || {
            if let Some((listener, family)) = receive(ours) {
                serve(&listener, &policy, family);
            }
        };
        (thread::Builder::new().name("supervisor".into())).spawn(supervise)?;
        Ok(Self(childs))
    }

    /// Sends the filter's listener to the thread. Call this in the child, between fork and exec: it
    /// does not allocate or lock.
    pub fn hand_over(&self, listener: OwnedFd, family: ProcessFamily) -> io::Result<()> {
        let ids = [family.session_leader, family.ancestor].map(|id| id.as_raw().to_ne_bytes());
        let mut rights = Rights::new(listener.as_raw_fd());
        let mut data = IoSlice::new(ids.as_flattened());
        let message = rights.message(ptr::from_mut(&mut data).cast());
        // SAFETY: `message` points to `data` and `rights`, which outlive the call.
        let sent = unsafe { libc::sendmsg(self.0.as_raw_fd(), &message, libc::MSG_NOSIGNAL) };
        Ok(Errno::result(sent).map(drop)?)
    }
}

impl Rights {
    fn new(descriptor: RawFd) -> Self {
        // SAFETY: zeros are a valid `cmsghdr`.
        let mut header: libc::cmsghdr = unsafe { mem::zeroed() };
        header.cmsg_len = (size_of::<libc::cmsghdr>() + size_of::<RawFd>()) as _;
        (header.cmsg_level, header.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
        Self { header, descriptor }
    }

    fn message(&mut self, data: *mut libc::iovec) -> libc::msghdr {
        // SAFETY: zeros are a valid `msghdr`.
        let mut message: libc::msghdr = unsafe { mem::zeroed() };
        (message.msg_iov, message.msg_iovlen) = (data, 1);
        message.msg_control = ptr::from_mut(self).cast();
        message.msg_controllen = size_of::<Self>() as _;
        message
    }
}

/// Waits for what the child sends in `hand_over`. Returns `None` if no child was started.
fn receive(connection: UnixStream) -> Option<(OwnedFd, ProcessFamily)> {
    let (mut ids, mut rights) = ([[0; 4]; 2], Rights::new(-1));
    let mut data = IoSliceMut::new(ids.as_flattened_mut());
    let mut message = rights.message(ptr::from_mut(&mut data).cast());
    let socket = connection.as_raw_fd();
    // SAFETY: `message` points to `data` and `rights` with their sizes, and they outlive the call.
    let mut take = || unsafe { libc::recvmsg(socket, &mut message, libc::MSG_CMSG_CLOEXEC) };
    while Errno::result(take()) == Err(Errno::EINTR) {}
    // SAFETY: only the kernel can have put a descriptor there, and it is a new one.
    let listener =
        (rights.descriptor >= 0).then(|| unsafe { OwnedFd::from_raw_fd(rights.descriptor) })?;
    let [session_leader, ancestor] = ids.map(|id| Pid::from_raw(i32::from_ne_bytes(id)));
    let family = ProcessFamily {
        session_leader,
        ancestor,
    };
    Some((listener, family))
}

fn serve(listener: &OwnedFd, policy: &Policy, family: ProcessFamily) {
    // A signal can interrupt a call until we have received its notification. From Linux 6.6 this
    // flag shortens that window, by having the caller hand its core straight to us.
    const SYNC_WAKE_UP: libc::c_ulong = 1;
    let request = libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS;
    // SAFETY: this request takes a number, not a pointer.
    unsafe { libc::ioctl(listener.as_raw_fd(), request, SYNC_WAKE_UP) };
    loop {
        let mut watched = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
        let has_call = |watched: &PollFd<'_>| watched.all() == Some(true);
        match poll(&mut watched, CHECK_INTERVAL_MS) {
            Ok(0) if kill(family.ancestor, None) != Err(Errno::ESRCH) => {}
            Err(Errno::EINTR) => {}
            Ok(_) if has_call(&watched[0]) => {
                // Either step fails if the caller was killed or interrupted meanwhile.
                if let Ok((id, request)) = next_request(listener) {
                    let _ = answer(listener, id, policy.check(&request, family));
                }
            }
            _ => return,
        }
    }
}

fn next_request(listener: &OwnedFd) -> nix::Result<(u64, PendingCall)> {
    // SAFETY: zeros are a valid `seccomp_notif`, and the request writes just one of those.
    let notice = unsafe {
        let mut notice: libc::seccomp_notif = mem::zeroed();
        let request = libc::SECCOMP_IOCTL_NOTIF_RECV;
        Errno::result(libc::ioctl(listener.as_raw_fd(), request, &mut notice))?;
        notice
    };
    let request = PendingCall {
        thread: Pid::from_raw(notice.pid as i32),
        number: notice.data.nr.into(),
        arguments: notice.data.args,
    };
    Ok((notice.id, request))
}

fn answer(listener: &OwnedFd, id: u64, decision: Result<(), Errno>) -> nix::Result<()> {
    let (error, flags) = match decision {
        Ok(()) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        Err(errno) => (-(errno as i32), 0),
    };
    let response = libc::seccomp_notif_resp {
        id,
        val: 0,
        error,
        flags,
    };
    let request = libc::SECCOMP_IOCTL_NOTIF_SEND;
    // SAFETY: the request reads one `seccomp_notif_resp`.
    Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), request, &response) }).map(drop)
}
