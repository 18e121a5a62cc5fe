//! Pins a worker thread and its program to one core.
//!
//! They never run at once, so one core is enough, and waking another costs more than most runs.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

/// Binds this thread, and the programs that it starts, to a core that no other rcabench worker on
/// this machine has, if there is one. The claim lasts as long as the returned socket: it is a name
/// in the abstract socket namespace, which the kernel frees however we end.
pub fn claim() -> Option<UnixDatagram> {
    let this_thread = Pid::from_raw(0);
    let allowed = sched_getaffinity(this_thread).ok()?;
    let mut cores = sched_getcpu().into_iter().chain(0..CpuSet::count());
    cores.find_map(|core| {
        allowed.is_set(core).ok()?.then_some(())?;
        let name = SocketAddr::from_abstract_name(format!("rcabench-core-{core}")).ok()?;
        let claim = UnixDatagram::bind_addr(&name).ok()?;
        let mut only = CpuSet::new();
        only.set(core).ok()?;
        sched_setaffinity(this_thread, &only).ok().map(|()| claim)
    })
}
