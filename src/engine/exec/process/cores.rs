//! Pins a worker thread and its program to one core.
//!
//! The two take turns, so one core is enough, and waking another core costs more than most runs do.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

/// A core that no other rcabench worker on this machine has. The claim is a name in the abstract
/// socket namespace, which the kernel frees however we end.
pub struct Core {
    _claim: UnixDatagram,
}

/// Binds this thread, and the programs that it starts, to a free core if there is one.
pub fn claim() -> Option<Core> {
    let this_thread = Pid::from_raw(0);
    let allowed = sched_getaffinity(this_thread).ok()?;
    let mut cores = sched_getcpu().into_iter().chain(0..CpuSet::count());
    cores.find_map(|core| {
        allowed.is_set(core).ok()?.then_some(())?;
        let name = SocketAddr::from_abstract_name(format!("rcabench-core-{core}")).ok()?;
        let claim = UnixDatagram::bind_addr(&name).ok()?;
        let mut only = CpuSet::new();
        only.set(core)
            .and_then(|()| sched_setaffinity(this_thread, &only))
            .ok()?;
        Some(Core { _claim: claim })
    })
}
