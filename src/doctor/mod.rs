//! What this machine allows and what it lacks, found by trying each thing.

mod engine;
mod folders;
mod kernel;
mod resources;
mod sample;
mod tools;

use std::fs;

use serde::Serialize;

use sample::Sample;

const SCHEMA: u32 = 1;

/// Every check, in an order that does not depend on the results.
#[derive(Serialize)]
pub struct Diagnosis {
    schema: u32,
    rcabench_version: &'static str,
    /// Whether `explain` works here without further flags.
    pub ready: bool,
    pub checks: Vec<Check>,
}

#[derive(Serialize)]
pub struct Check {
    pub id: &'static str,
    pub status: Status,
    pub found: String,
    /// What the user loses by it.
    pub cost: Option<String>,
    pub next: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// `explain` works, but something is slower, less safe or not on offer.
    Limited,
    /// A tool that only some work needs.
    Missing,
    /// `explain` does not work.
    Failed,
    /// Another failure kept it from being tried.
    Untried,
}

/// What one check found.
struct Finding {
    status: Status,
    found: String,
    cost_and_next: Option<(String, String)>,
}

impl Finding {
    fn ok(found: impl Into<String>) -> Self {
        Self {
            status: Status::Ok,
            found: found.into(),
            cost_and_next: None,
        }
    }

    fn untried(why: &str) -> Self {
        Self {
            status: Status::Untried,
            ..Self::ok(why)
        }
    }

    fn lacking(status: Status, found: impl Into<String>, cost: &str, next: &str) -> Self {
        Self {
            status,
            found: found.into(),
            cost_and_next: Some((cost.into(), next.into())),
        }
    }

    fn limited(found: impl Into<String>, cost: &str, next: &str) -> Self {
        Self::lacking(Status::Limited, found, cost, next)
    }

    fn named(self, id: &'static str) -> Check {
        let (cost, next) = self.cost_and_next.unzip();
        Check {
            id,
            status: self.status,
            found: self.found,
            cost,
            next,
        }
    }
}

/// Tries everything, without the network and without leaving a file behind.
pub fn examine() -> Diagnosis {
    let sample = Sample::unpack();
    let tried = |check: fn(&Sample) -> Finding| match &sample {
        Ok(sample) => check(sample),
        Err(_) => Finding::untried("the test program did not start"),
    };
    let probes = sample
        .as_ref()
        .map_or_else(sample::Error::finding, engine::probes);
    let has_probes = probes.status == Status::Ok;
    let probed = |check| match has_probes {
        true => tried(check),
        false => Finding::untried("it takes the probes to try it"),
    };
    let mut checks = vec![
        probes.named("probes"),
        probed(engine::snapshots).named("snapshots"),
        tried(engine::ptrace).named("ptrace"),
        tried(kernel::landlock).named("landlock"),
        tried(kernel::seccomp).named("seccomp"),
        tried(kernel::fixed_addresses).named("aslr"),
        tried(kernel::core_dumps).named("core-dumps"),
        probed(engine::sanitizer).named("asan"),
        folders::temporary().named("temp"),
        folders::cache().named("cache"),
        resources::cores_and_memory().named("resources"),
    ];
    checks.extend(tools::all(sample.as_ref().ok().map(Sample::folder)));
    Diagnosis {
        schema: SCHEMA,
        rcabench_version: env!("CARGO_PKG_VERSION"),
        ready: checks.iter().all(|check| check.status != Status::Failed),
        checks,
    }
}

/// A setting such as `kernel.core_pattern`, if we may read it.
fn sysctl(name: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).ok()?;
    Some(text.trim().to_owned())
}

fn gigabytes(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))
}

/// Of a tool's or an error's many lines, the one that a finding quotes.
fn first_line(text: &str) -> String {
    let line = text.lines().map(str::trim).find(|line| !line.is_empty());
    line.unwrap_or_default().replace(char::is_control, " ")
}
