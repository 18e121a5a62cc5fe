//! The cores and the memory that this process may use.

use std::fs;
use std::path::Path;

use super::{Finding, gigabytes};
use crate::engine::exec::Options;

pub fn cores_and_memory() -> Finding {
    let defaults = Options::default();
    let cores = match defaults.jobs {
        1 => "1 core".to_owned(),
        count => format!("{count} cores"),
    };
    let Some(memory) = available().into_iter().chain(group_limit()).min() else {
        return Finding::ok(cores);
    };
    let found = format!("{cores}, {} of memory available", gigabytes(memory));
    if memory >> 20 >= defaults.memory_limit_mb {
        return Finding::ok(found);
    }
    let cost = "one run may take all the memory before it reaches its limit";
    Finding::limited(found, cost, "give a lower --memory-limit, and fewer --jobs")
}

fn available() -> Option<u64> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    let line = text
        .lines()
        .find_map(|it| it.strip_prefix("MemAvailable:"))?;
    let kilobytes: u64 = line.split_whitespace().next()?.parse().ok()?;
    Some(kilobytes << 10)
}

/// The lowest limit of our control group and those above it, as in a container or a Slurm job.
fn group_limit() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let ours = groups.lines().find_map(|it| it.strip_prefix("0::/"))?;
    let limit = |group: &Path| {
        let path = Path::new("/sys/fs/cgroup").join(group).join("memory.max");
        fs::read_to_string(path).ok()?.trim().parse().ok()
    };
    Path::new(ours).ancestors().filter_map(limit).min()
}
