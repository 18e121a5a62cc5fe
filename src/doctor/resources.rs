//! Checks the cores and the memory that this process may use.

use std::fs;
use std::path::Path;

use super::{CheckResult, gigabytes};
use crate::engine::exec::Options;
use crate::report::count;

pub fn cores_and_memory() -> CheckResult {
    let defaults = Options::default();
    let cores = count(defaults.jobs, "core");
    let Some(memory) = available_bytes().into_iter().chain(cgroup_limit()).min() else {
        return CheckResult::ok(cores);
    };
    let found = format!("{cores}, {} of memory available", gigabytes(memory));
    if memory >> 20 >= defaults.memory_limit_mb {
        return CheckResult::ok(found);
    }
    let cost = "one run may take all the memory before it reaches its limit";
    CheckResult::limited(found, cost, "give a lower --memory-limit, and fewer --jobs")
}

fn available_bytes() -> Option<u64> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    let (_, rest) = text.split_once("MemAvailable:")?;
    let kilobytes: u64 = rest.split_whitespace().next()?.parse().ok()?;
    Some(kilobytes << 10)
}

/// Returns the lowest memory limit of our cgroup and its ancestors, under cgroup v2.
fn cgroup_limit() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let ours = groups.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let limit = |group: &Path| {
        let path = Path::new("/sys/fs/cgroup").join(group).join("memory.max");
        fs::read_to_string(path).ok()?.trim().parse().ok()
    };
    Path::new(ours).ancestors().filter_map(limit).min()
}
