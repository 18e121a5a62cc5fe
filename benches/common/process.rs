//! Runs other programs pinned to cores, confined and with their memory sampled. It uses nothing of
//! rcabench's engine, so that it can serve as a check on the engine.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use landlock::{
    ABI, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, path_beneath_rules,
};
use nix::libc;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};

const MEMORY_LIMIT_MB: f64 = 2048.0;
const FILE_LIMIT_BYTES: u64 = 64 << 20;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);

/// The result of a process that has ended.
pub struct Finished {
    pub status: ExitStatus,
    /// Whether we killed the process, or a child of it, for its time or its memory.
    pub over_limit: bool,
    pub stdout: String,
    pub stderr: String,
    pub samples: Vec<MemorySample>,
}

/// Resident memory at one moment, in megabytes.
pub struct MemorySample {
    pub seconds: f64,
    pub own: f64,
    /// The kernel's high-water mark, which includes peaks between samples.
    pub own_peak: f64,
    /// The total with all descendants. A page that they share counts once for each.
    pub tree: f64,
}

impl Finished {
    pub fn peak_mb(&self) -> f64 {
        self.samples
            .iter()
            .map(|sample| sample.own_peak)
            .fold(0.0, f64::max)
    }

    /// Fails with the end of the output, unless the process succeeded.
    pub fn succeeded(self, command: &Command) -> Result<Self> {
        let output = [&*self.stdout, &self.stderr].concat();
        let mut tail: Vec<_> = output.lines().rev().take(25).collect();
        tail.reverse();
        ensure!(
            self.status.success(),
            "{command:?} ended with {}:\n{}",
            self.status,
            tail.join("\n")
        );
        Ok(self)
    }
}

/// Runs a tool that sets its own limits, and that must succeed.
pub fn run(command: &mut Command) -> Result<Finished> {
    watch(command.stdin(Stdio::null()), None)?.succeeded(command)
}

/// Returns a command that leaves no core file and cannot fill the disk.
pub fn limited(program: &str) -> Command {
    let mut command = Command::new("prlimit");
    command.args(["--core=0", &format!("--fsize={FILE_LIMIT_BYTES}"), program]);
    command
}

/// Runs a command to its end. With a `limit` on its time, its memory is limited too.
pub fn watch(command: &mut Command, limit: Option<Duration>) -> Result<Finished> {
    let (stdout, stderr) = (capture()?, capture()?);
    command
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?);
    let program = command.get_program().display().to_string();
    let mut child = command
        .spawn()
        .with_context(|| format!("cannot start {program}; is it installed?"))?;
    let (start, mut samples, mut over_limit) = (Instant::now(), Vec::new(), false);
    let status = loop {
        // Short runs are noticed soon, and long ones are not disturbed.
        thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(1), SAMPLE_INTERVAL));
        if let Some(status) = child.try_wait()? {
            break status;
        }
        let (own, mut tree) = (child.id() as i32, 0.0);
        for pid in descendants(own) {
            let resident = megabytes(pid, "VmRSS:");
            tree += resident;
            if limit.is_some_and(|limit| start.elapsed() > limit || resident > MEMORY_LIMIT_MB) {
                over_limit |= kill(Pid::from_raw(pid), Signal::SIGKILL).is_ok();
            }
        }
        samples.push(MemorySample {
            seconds: start.elapsed().as_secs_f64(),
            own: megabytes(own, "VmRSS:"),
            own_peak: megabytes(own, "VmHWM:"),
            tree,
        });
    };
    Ok(Finished {
        status,
        over_limit,
        stdout: captured(stdout)?,
        stderr: captured(stderr)?,
        samples,
    })
}

/// Creates a file in memory, which even a confined thread may do.
fn capture() -> Result<File> {
    use nix::sys::memfd::{MFdFlags, memfd_create};
    Ok(memfd_create("output", MFdFlags::MFD_CLOEXEC)?.into())
}

fn captured(mut file: File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Returns a process and all its descendants.
fn descendants(pid: i32) -> Vec<i32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let lists: String = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    let children = lists
        .split_whitespace()
        .filter_map(|child| child.parse().ok());
    std::iter::once(pid)
        .chain(children.flat_map(descendants))
        .collect()
}

/// Returns a size from a process's status, or zero if the process has just ended.
fn megabytes(pid: i32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let value = status.lines().find_map(|line| line.strip_prefix(field));
    let kilobytes = value.and_then(|text| text.trim_end_matches("kB").trim().parse::<f64>().ok());
    kilobytes.unwrap_or(0.0) / 1024.0
}

/// Returns the cores that this process may use.
pub fn cores() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(Pid::from_raw(0))?;
    Ok((0..CpuSet::count())
        .filter(|&core| allowed.is_set(core) == Ok(true))
        .collect())
}

/// Runs `work`, and whatever it starts, on the last `count` cores alone.
pub fn on_cores<T: Send>(count: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let cores = cores()?;
    ensure!(cores.len() >= count, "this needs {count} cores");
    let mut chosen = CpuSet::new();
    cores
        .iter()
        .rev()
        .take(count)
        .try_for_each(|&core| chosen.set(core))?;
    on_own_thread(|| {
        sched_setaffinity(Pid::from_raw(0), &chosen)?;
        work()
    })
}

/// Runs `work`, and whatever it starts, unable to open a socket or to write outside `folder`.
pub fn confined<T: Send>(folder: &Path, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    on_own_thread(|| {
        let writing = AccessFs::from_write(ABI::V3);
        let landlock = Ruleset::default()
            .handle_access(writing)?
            .create()?
            .add_rules(path_beneath_rules(
                [folder, Path::new("/dev/null")],
                writing,
            ))?
            .restrict_self()?;
        ensure!(
            landlock.ruleset != RulesetStatus::NotEnforced,
            "this kernel has no Landlock, and mutated inputs are not run without it"
        );
        let denied = BTreeMap::from([(libc::SYS_socket, Vec::new())]);
        let refusal = SeccompAction::Errno(libc::EPERM as u32);
        let filter = SeccompFilter::new(denied, SeccompAction::Allow, refusal, TargetArch::x86_64)?;
        seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?;
        work()
    })
}

/// Runs `work` on a new thread, so that its affinity, Landlock and seccomp rules end with it.
fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
