//! Reads from `/proc` which processes belong to a run, and how much memory they hold together.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

const KIB_PER_PAGE: u64 = 4;
/// The minimum time between searches of all the machine's processes, each of which takes
/// milliseconds.
const SEARCH_INTERVAL: Duration = Duration::from_millis(100);

/// The fields of proc_pid_stat(5) that we use.
#[derive(Clone, Copy)]
pub struct ProcessStatus {
    pub is_runnable: bool,
    pub parent: Pid,
    pub session: Pid,
    mapped_bytes: u64,
    pub resident_kib: u64,
}

impl ProcessStatus {
    /// Reads the status of a process or thread. Returns `None` if there is no such one.
    pub fn read(process: Pid) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{process}/stat")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let fields: Vec<&str> = text.rsplit_once(')')?.1.split_whitespace().collect();
        // proc(5) numbers the fields from 1, and `fields` starts at the third, after the name.
        let field = |number: usize| fields.get(number - 3).copied();
        Some(Self {
            is_runnable: !matches!(field(3)?, "S" | "T"),
            parent: Pid::from_raw(field(4)?.parse().ok()?),
            session: Pid::from_raw(field(6)?.parse().ok()?),
            mapped_bytes: field(23)?.parse().ok()?,
            resident_kib: KIB_PER_PAGE * field(24)?.parse::<u64>().ok()?,
        })
    }
}

/// Returns whether `program` and all that it has started hold more than `limit_mb` together.
pub fn exceeds_memory(program: Pid, status: ProcessStatus, limit_mb: u64) -> bool {
    let limit_kib = limit_mb << 10;
    if status.resident_kib > limit_kib {
        return true;
    }
    let members = members(program, status);
    // Add up twice, since a process that starts or ends meanwhile can inflate one sum.
    members.len() > 1 && (0..2).all(|_| total_exceeds(&members, limit_kib))
}

/// Returns the processes of the run that `program` belongs to.
pub fn members(program: Pid, status: ProcessStatus) -> Vec<Pid> {
    thread_local!(static LAST_SEARCH: Cell<Instant> = Cell::new(Instant::now()));
    let mut members = match status.parent == Pid::this() || status.parent.as_raw() <= 1 {
        // A reaper or a server adopts the program's orphans, and has no other children.
        false => children(status.parent),
        // A traced program has no subreaper, but its orphans stay in its session.
        true if LAST_SEARCH.get().elapsed() >= SEARCH_INTERVAL => {
            LAST_SEARCH.set(Instant::now());
            search(|other| other.session == program)
        }
        true => vec![program],
    };
    let mut visited = 0;
    while let Some(&member) = members.get(visited) {
        members.extend(children(member));
        visited += 1;
    }
    members
}

fn total_exceeds(members: &[Pid], limit_kib: u64) -> bool {
    let with_status = |&id: &Pid| Some((id, ProcessStatus::read(id)?));
    let members = BTreeMap::from_iter(members.iter().filter_map(with_status));
    // Skip a child of `vfork` or `system`, which shares its parent's memory until exec.
    let size = |status: &ProcessStatus| (status.mapped_bytes, status.resident_kib);
    let owners = members.iter().filter(|(_, status)| {
        (members.get(&status.parent)).is_none_or(|parent| size(parent) != size(status))
    });
    // RSS counts shared pages in every process. PSS does not, but is slow, so it is read second.
    let resident = owners.clone().map(|(_, status)| status.resident_kib);
    let shares = owners.filter_map(|(&id, _)| {
        proportional_kib(id).or_else(|| Some(ProcessStatus::read(id)?.resident_kib))
    });
    resident.sum::<u64>() > limit_kib && shares.sum::<u64>() > limit_kib
}

/// Returns the children of `process`, oldest first.
pub fn children(process: Pid) -> Vec<Pid> {
    static ARE_LISTED: LazyLock<bool> =
        LazyLock::new(|| Path::new("/proc/thread-self/children").exists());
    if !*ARE_LISTED {
        return search_for_children(process);
    }
    let threads = fs::read_dir(format!("/proc/{process}/task"));
    let threads = threads.into_iter().flatten().flatten();
    let lists =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    let ids: String = lists.collect();
    let ids = ids.split_whitespace().filter_map(|id| id.parse().ok());
    ids.map(Pid::from_raw).collect()
}

/// Finds the children of `parent` on a kernel without `CONFIG_PROC_CHILDREN`.
fn search_for_children(parent: Pid) -> Vec<Pid> {
    search(|status| status.parent == parent)
}

fn search(is_wanted: impl Fn(ProcessStatus) -> bool) -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let ids = ids.map(Pid::from_raw);
    ids.filter(|&id| ProcessStatus::read(id).is_some_and(&is_wanted))
        .collect()
}

/// Returns the process's resident memory, with each shared page divided among those who share it.
fn proportional_kib(process: Pid) -> Option<u64> {
    let summary = fs::read_to_string(format!("/proc/{process}/smaps_rollup")).ok()?;
    let line = summary.lines().find_map(|line| line.strip_prefix("Pss:"))?;
    line.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_child_is_found_with_or_without_the_kernels_list() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let id = Pid::from_raw(child.id() as i32);
        assert!(children(Pid::this()).contains(&id));
        assert!(search_for_children(Pid::this()).contains(&id));
        assert_eq!(search_for_children(id), []);
        child.wait().unwrap();
    }
}
