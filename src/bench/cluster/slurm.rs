//! Slurm's four commands. Nothing here needs its accounting database.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::Error;

/// Slurm's own defaults for `MaxArraySize` and `MaxJobCount`.
const ARRAY_SIZE: usize = 1001;
const JOB_COUNT: usize = 10_000;

/// The jobs of one experiment, which are known by their name.
pub struct Slurm {
    pub job_name: String,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Limits {
    pub array_size: usize,
    /// How many tasks we may have in the queue.
    pub queued: usize,
}

/// A task that is still in the queue.
pub struct Task {
    pub array: u64,
    pub index: usize,
    pub is_pending: bool,
    /// Why it waits.
    pub reason: String,
}

impl Slurm {
    pub fn check_installed() -> Result<(), Error> {
        let mut tools = ["sbatch", "squeue", "scancel", "scontrol"].into_iter();
        let missing = tools.find(|tool| which::which(tool).is_err());
        missing.map_or(Ok(()), |tool| Err(Error::NoSlurm(tool)))
    }

    pub fn limits() -> Result<Limits, Error> {
        limits_in(&ask("scontrol", ["show", "config"])?)
    }

    /// Returns the array's id. Its tasks start in `folder`, and log there.
    pub fn submit(&self, script: &Path, folder: &Path, flags: &[String]) -> Result<u64, Error> {
        let own = [
            "--parsable".to_owned(),
            format!("--job-name={}", self.job_name),
            format!("--chdir={}", folder.display()),
            "--output=%A_%a.log".to_owned(),
            "--open-mode=append".to_owned(),
            script.display().to_string(),
        ];
        let printed = ask("sbatch", flags.iter().chain(&own))?;
        // A cluster's name may follow the id, and a site's greeting may precede it.
        let mut ids = printed.lines().rev();
        (ids.find_map(|line| line.split(';').next()?.trim().parse().ok()))
            .ok_or_else(|| Error::Refused("sbatch", format!("it named no job: {printed}")))
    }

    pub fn queue(&self) -> Result<Vec<Task>, Error> {
        let format = ["--noheader", "--all", "--array", "--format=%F %K %T %r"];
        let listing = ask(
            "squeue",
            format.map(String::from).iter().chain(&self.ours()),
        )?;
        let task = |line: &str| {
            let mut words = line.trim().splitn(4, ' ');
            Some(Task {
                array: words.next()?.parse().ok()?,
                index: words.next()?.parse().ok()?,
                is_pending: words.next()? == "PENDING",
                reason: words.next().unwrap_or_default().to_owned(),
            })
        };
        Ok(listing.lines().filter_map(task).collect())
    }

    pub fn cancel(&self) -> Result<(), Error> {
        ask("scancel", self.ours()).map(drop)
    }

    fn ours(&self) -> [String; 2] {
        let user = nix::unistd::getuid();
        [
            format!("--name={}", self.job_name),
            format!("--user={user}"),
        ]
    }
}

fn ask(
    tool: &'static str,
    arguments: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>,
) -> Result<String, Error> {
    let mut command = Command::new(tool);
    // A user's defaults for these would hide tasks from us, or make sbatch wait for them.
    for (name, _) in std::env::vars_os() {
        let hiding = ["SQUEUE_", "SCANCEL_", "SBATCH_WAIT"];
        if (hiding.iter()).any(|it| name.as_encoded_bytes().starts_with(it.as_bytes())) {
            command.env_remove(name);
        }
    }
    // In a group of its own, so that Ctrl-C cannot end it between submitting and saying so.
    command
        .args(arguments)
        .stdin(Stdio::null())
        .process_group(0);
    let output = command.output().map_err(|it| Error::Start(tool, it))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    match output.status.success() {
        true => Ok(text(&output.stdout)),
        false => Err(Error::Refused(tool, text(&output.stderr))),
    }
}

fn limits_in(config: &str) -> Result<Limits, Error> {
    fn value<'a>(mut pairs: impl Iterator<Item = &'a str>, key: &str) -> Option<&'a str> {
        pairs.find_map(|pair| {
            let (name, value) = pair.split_once('=')?;
            name.trim().eq_ignore_ascii_case(key).then(|| value.trim())
        })
    }
    let number = |text: Option<&str>| text.and_then(|it| it.parse::<usize>().ok());
    let scheduler = value(config.lines(), "SchedulerParameters").unwrap_or_default();
    let most_tasks = number(value(scheduler.split(','), "max_array_tasks"));
    let size = number(value(config.lines(), "MaxArraySize")).unwrap_or(ARRAY_SIZE);
    // The table of jobs is everybody's, and also holds those that have just ended.
    let queued = (number(value(config.lines(), "MaxJobCount")).unwrap_or(JOB_COUNT) / 2).max(1);
    // Beyond the default size, the script of an array would near Slurm's limit on scripts.
    match size.min(most_tasks.unwrap_or(size)).min(ARRAY_SIZE) {
        0 => Err(Error::NoArrays),
        size => Ok(Limits {
            array_size: size.min(queued),
            queued,
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_decides_the_size_of_an_array() {
        let size = |config| limits_in(config).map(|it| it.array_size).ok();
        assert_eq!(size("MaxArraySize   = 4\nMaxJobCount = 10000"), Some(4));
        assert_eq!(size("MaxArraySize = 4000000"), Some(1001));
        assert_eq!(
            size("SchedulerParameters = defer,max_array_tasks=7"),
            Some(7)
        );
        assert_eq!(size("MaxJobCount = 20"), Some(10));
        assert_eq!(size("MaxArraySize = 0"), None);
    }
}
