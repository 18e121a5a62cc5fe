//! Wraps `sbatch`, `squeue`, `scancel` and `scontrol` for `watch`. It avoids `sacct`, since not
//! every cluster has an accounting database.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::Error;
use crate::console;

/// Slurm's own defaults for `MaxArraySize` and `MaxJobCount`.
const DEFAULT_ARRAY_SIZE: usize = 1001;
const DEFAULT_JOB_COUNT: usize = 10_000;
/// The states of a task that will not run again. `squeue` shows them for some minutes.
const ENDED_STATES: [&str; 10] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "REVOKED",
    "TIMEOUT",
];
/// The states of a task that occupies a node.
const ACTIVE_STATES: [&str; 5] = [
    "CONFIGURING",
    "RUNNING",
    "COMPLETING",
    "SIGNALING",
    "STAGE_OUT",
];
const MULTI_CLUSTER_ADVICE: &str =
    "set SLURM_CLUSTERS instead, so that squeue and scancel look there too";

/// A handle on the jobs of one experiment, which share a name.
pub struct Slurm {
    pub job_name: String,
}

/// The cluster's limits on what we may submit.
pub struct SlurmLimits {
    pub array_size: usize,
    pub max_queued: usize,
}

pub struct SlurmTask {
    pub array_id: u64,
    pub index: usize,
    /// Whether the task is not running: it is pending, suspended or held.
    pub is_waiting: bool,
    /// The reason why the task is pending, or else its state.
    pub reason: String,
}

impl Slurm {
    pub fn check_installed() -> Result<(), Error> {
        let mut tools = ["sbatch", "squeue", "scancel", "scontrol"].into_iter();
        let missing = tools.find(|tool| which::which(tool).is_err());
        missing.map_or(Ok(()), |tool| Err(Error::NoSlurm(tool)))
    }

    /// Refuses the `sbatch` flags that would stop us from tracking our tasks. Flags that we also
    /// set only draw a warning: ours come later on the command line, and the last one wins.
    pub fn check_flags(flags: &[String]) -> Result<(), Error> {
        if std::env::var_os("SBATCH_CLUSTERS").is_some() {
            return Err(Error::Flag(
                "SBATCH_CLUSTERS".to_owned(),
                MULTI_CLUSTER_ADVICE,
            ));
        }
        for flag in flags {
            let name = match flag.starts_with("--") {
                true => flag.split('=').next(),
                false => flag.get(..2),
            };
            let advice = match name.unwrap_or_default() {
                "-M" | "--cluster" | "--clusters" => MULTI_CLUSTER_ADVICE,
                "-W" | "--wait" => "leave it out, since this command waits for the tasks itself",
                "-Q" | "--quiet" => "leave it out, since it hides the job's id",
                "--test-only" | "--wrap" => "--print-commands gives a command for each trial",
                "-a" | "--array" | "-J" | "--job-name" | "-o" | "--output" | "-e" | "--error"
                | "--open-mode" => {
                    let why = "rcabench sets that itself";
                    console::warn(&format!("--sbatch={flag} is ignored: {why}"));
                    continue;
                }
                _ => continue,
            };
            return Err(Error::Flag(format!("--sbatch={flag}"), advice));
        }
        Ok(())
    }

    pub fn limits() -> Result<SlurmLimits, Error> {
        parse_limits(&run_tool("scontrol", ["show", "config"])?)
    }

    /// Submits a job array whose tasks log in `folder`, and returns its id. `flags` has `--array`.
    pub fn submit(&self, script: &Path, folder: &Path, flags: &[String]) -> Result<u64, Error> {
        let log = log_pattern(folder)?;
        let overrides = [
            "--parsable".to_owned(),
            format!("--job-name={}", self.job_name),
            format!("--output={log}"),
            format!("--error={log}"),
            "--open-mode=append".to_owned(),
            script.display().to_string(),
        ];
        let printed = run_tool("sbatch", flags.iter().chain(&overrides))?;
        // `--parsable` prints `id[;cluster]`, but a site's banner may precede that line.
        let mut ids = printed.lines().rev();
        (ids.find_map(|line| line.split(';').next()?.trim().parse().ok()))
            .ok_or_else(|| Error::Refused("sbatch", format!("it named no job: {printed}")))
    }

    /// Lists our tasks that have not ended.
    pub fn queue(&self) -> Result<Vec<SlurmTask>, Error> {
        // Unless asked for all states, squeue need not list a task that is suspended or held.
        let flags = ["--noheader", "--all", "--array", "--states=all"];
        let flags = flags.into_iter().chain(["--format=%F %K %T %r"]);
        let listing = run_tool("squeue", flags.map(String::from).chain(self.job_filter()))?;
        Ok(listing.lines().filter_map(parse_task).collect())
    }

    pub fn cancel(&self) -> Result<(), Error> {
        run_tool("scancel", self.job_filter()).map(drop)
    }

    fn job_filter(&self) -> [String; 2] {
        let (name, user) = (&self.job_name, nix::unistd::getuid());
        [format!("--name={name}"), format!("--user={user}")]
    }
}

/// Returns sbatch's pattern for `<folder>/<array id>_<task index>.log`. Slurm expands `%` in the
/// whole path, so it is escaped in `folder`.
fn log_pattern(folder: &Path) -> Result<String, Error> {
    // A backslash turns all expansion off, and nothing escapes it.
    match folder.to_str().filter(|path| !path.contains('\\')) {
        Some(folder) => Ok(format!("{}/%A_%a.log", folder.replace('%', "%%"))),
        None => Err(Error::UnusableLogPath(folder.to_owned())),
    }
}

/// Parses squeue's `%F %K %T %r`: array id, task index, state and reason. Skips ended tasks.
fn parse_task(line: &str) -> Option<SlurmTask> {
    let mut words = line.trim().splitn(4, ' ');
    let (array_id, index) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
    let state = words.next().filter(|state| !ENDED_STATES.contains(state))?;
    Some(SlurmTask {
        array_id,
        index,
        is_waiting: !ACTIVE_STATES.contains(&state),
        reason: match words.next() {
            Some(reason) if state == "PENDING" => reason.to_owned(),
            _ => state.to_owned(),
        },
    })
}

/// Runs one of Slurm's commands, and returns what it printed.
fn run_tool(
    tool: &'static str,
    arguments: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>,
) -> Result<String, Error> {
    let mut command = Command::new(tool);
    // These environment variables could filter out our tasks, or make sbatch block until they end.
    for (name, _) in std::env::vars_os() {
        let has_prefix = |start: &&str| name.as_encoded_bytes().starts_with(start.as_bytes());
        if ["SQUEUE_", "SCANCEL_"].iter().any(has_prefix) || name == "SBATCH_WAIT" {
            command.env_remove(name);
        }
    }
    command.args(arguments).stdin(Stdio::null());
    // In a separate process group, sbatch survives Ctrl-C and still prints the id of its job.
    command.process_group(0);
    let output = command.output();
    let output = output.map_err(|cause| Error::Start(tool, cause))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    match output.status.success() {
        true => Ok(text(&output.stdout)),
        false => Err(Error::Refused(tool, text(&output.stderr))),
    }
}

fn parse_limits(config: &str) -> Result<SlurmLimits, Error> {
    fn value<'a>(mut pairs: impl Iterator<Item = &'a str>, key: &str) -> Option<&'a str> {
        pairs.find_map(|pair| {
            let (name, value) = pair.split_once('=')?;
            name.trim().eq_ignore_ascii_case(key).then(|| value.trim())
        })
    }
    let number = |text: Option<&str>| text.and_then(|text| text.parse::<usize>().ok());
    let scheduler = value(config.lines(), "SchedulerParameters").unwrap_or_default();
    let max_tasks = number(value(scheduler.split(','), "max_array_tasks"));
    let size = number(value(config.lines(), "MaxArraySize")).unwrap_or(DEFAULT_ARRAY_SIZE);
    // We take only half of the job table, which all users share and which keeps ended jobs too.
    let max_queued =
        (number(value(config.lines(), "MaxJobCount")).unwrap_or(DEFAULT_JOB_COUNT) / 2).max(1);
    // The batch script has a line per task, so a larger array could exceed Slurm's script size.
    match size.min(max_tasks.unwrap_or(size)).min(DEFAULT_ARRAY_SIZE) {
        0 => Err(Error::NoArrays),
        size => Ok(SlurmLimits {
            array_size: size.min(max_queued),
            max_queued,
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_is_in_the_queue_until_it_has_ended() {
        let listing = "CLUSTER: far\n7 0 COMPLETED None\n7 1 RUNNING None\n7 2 SUSPENDED None\n\
                       7 3 TIMEOUT TimeLimit\n7 4 PENDING ReqNodeNotAvail, May be reserved";
        let tasks = listing.lines().filter_map(parse_task);
        let tasks: Vec<_> = tasks.map(|task| (task.index, task.is_waiting)).collect();
        assert_eq!(tasks, [(1, false), (2, true), (4, true)]);
    }

    #[test]
    fn flags_that_would_lose_the_tasks_are_refused() {
        for flag in ["-Mfar", "--clusters=far", "--wait", "-Q"] {
            assert!(Slurm::check_flags(&[flag.to_owned()]).is_err(), "{flag}");
        }
        let harmless = ["--wait-all-nodes=1", "-p", "long", "--time=1-0"];
        assert!(Slurm::check_flags(&harmless.map(String::from)).is_ok());
    }

    #[test]
    fn the_tightest_limit_decides_the_size_of_an_array() {
        let size = |config| parse_limits(config).map(|limits| limits.array_size).ok();
        assert_eq!(size("MaxArraySize   = 4\nMaxJobCount = 10000"), Some(4));
        assert_eq!(size("MaxArraySize = 4000000"), Some(1001));
        let scheduler = "SchedulerParameters = defer,max_array_tasks=7";
        assert_eq!(size(scheduler), Some(7));
        assert_eq!(size("MaxJobCount = 20"), Some(10));
        assert_eq!(size("MaxArraySize = 0"), None);
    }
}
