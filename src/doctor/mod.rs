//! The checks behind `rcabench doctor`, which find what this machine allows and lacks by trying
//! each thing, and not by inspecting versions.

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

/// The results of all checks, always in the same order.
#[derive(Serialize)]
pub struct DoctorReport {
    schema: u32,
    rcabench_version: &'static str,
    /// Whether `explain` works here without further flags.
    pub ready: bool,
    pub checks: Vec<NamedCheck>,
}

#[derive(Serialize)]
pub struct NamedCheck {
    pub id: &'static str,
    #[serde(flatten)]
    pub result: CheckResult,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckStatus {
    Ok,
    /// `explain` works, but something is slower, less safe or unavailable.
    Limited,
    /// A tool is missing that only some work needs.
    Missing,
    /// `explain` does not work.
    Failed,
    /// Another failure kept the check from being tried.
    Untried,
}

/// What one check found and, if it found a problem, what to do about it.
#[derive(Serialize)]
pub struct CheckResult {
    pub status: CheckStatus,
    pub found: String,
    /// What the problem costs the user.
    pub cost: Option<String>,
    /// The step that would fix the problem.
    pub next: Option<String>,
}

impl CheckResult {
    fn ok(found: impl Into<String>) -> Self {
        Self {
            status: CheckStatus::Ok,
            found: found.into(),
            cost: None,
            next: None,
        }
    }

    fn untried(why: &str) -> Self {
        Self {
            status: CheckStatus::Untried,
            ..Self::ok(why)
        }
    }

    fn problem(status: CheckStatus, found: impl Into<String>, cost: &str, next: &str) -> Self {
        Self {
            status,
            found: found.into(),
            cost: Some(cost.into()),
            next: Some(next.into()),
        }
    }

    fn limited(found: impl Into<String>, cost: &str, next: &str) -> Self {
        Self::problem(CheckStatus::Limited, found, cost, next)
    }

    fn named(self, id: &'static str) -> NamedCheck {
        NamedCheck { id, result: self }
    }
}

/// Runs every check, without using the network or leaving a file behind.
pub fn run_checks() -> DoctorReport {
    let sample = Sample::unpack();
    let with_sample = |check: fn(&Sample) -> CheckResult| match &sample {
        Ok(sample) => check(sample),
        Err(_) => CheckResult::untried("the test program did not start"),
    };
    let probes = (sample.as_ref()).map_or_else(sample::Error::to_result, engine::probes);
    let has_probes = probes.status == CheckStatus::Ok;
    let with_probes = |check| match has_probes {
        true => with_sample(check),
        false => CheckResult::untried("it takes the probes to try it"),
    };
    let mut checks = vec![
        probes.named("probes"),
        with_probes(engine::snapshots).named("snapshots"),
        with_sample(engine::ptrace).named("ptrace"),
        with_sample(kernel::landlock).named("landlock"),
        with_sample(kernel::seccomp).named("seccomp"),
        with_sample(kernel::fixed_addresses).named("aslr"),
        with_sample(kernel::core_dumps).named("core-dumps"),
        with_probes(engine::sanitizer).named("asan"),
        folders::temporary().named("temp"),
        folders::cache().named("cache"),
        resources::cores_and_memory().named("resources"),
    ];
    checks.extend(tools::all(sample.as_ref().ok().map(Sample::folder)));
    DoctorReport {
        schema: SCHEMA,
        rcabench_version: env!("CARGO_PKG_VERSION"),
        ready: (checks.iter()).all(|check| check.result.status != CheckStatus::Failed),
        checks,
    }
}

/// Returns a kernel setting such as `kernel.core_pattern`, if it can be read.
fn sysctl(name: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).ok()?;
    Some(text.trim().to_owned())
}

fn gigabytes(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))
}

/// Returns the first non-empty line of a tool's output or an error, safe to print.
fn first_line(text: &str) -> String {
    let line = text.lines().map(str::trim).find(|line| !line.is_empty());
    line.unwrap_or_default().replace(char::is_control, " ")
}
