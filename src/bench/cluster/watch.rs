//! Keeps Slurm's queue filled until every trial has its results.
//!
//! The result folders, not Slurm, say what is done: a task that has left the queue without its
//! results is submitted again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::slurm::{Slurm, SlurmTask};
use super::{BUILDS_FILE, CONFIG_FILE, CommandLine, Error};
use crate::base::digest::sha256;
use crate::base::disk::{self, IoContext};
use crate::base::stored;
use crate::bench::builds::PreparedBuilds;
use crate::bench::plan::{Plan, Trial};
use crate::bench::schedule::{self, TrialFailure};
use crate::bench::{self, record, target};
use crate::console;

/// The folder in the output that holds the scripts and the logs.
const STATE_FOLDER: &str = ".slurm";
const MAX_ATTEMPTS: u32 = 3;
/// The bounds of the interval between polls, which grows as the experiment goes on.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(500);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(30);
/// How long we keep retrying while Slurm's controller is unreachable or refuses submissions.
const RETRY_PERIOD: Duration = Duration::from_secs(600);

pub struct SlurmOptions {
    /// Further flags for `sbatch`.
    pub flags: Vec<String>,
    pub array_size: Option<usize>,
    /// The most trials that may run at once.
    pub concurrency: Option<usize>,
    pub trial_jobs: usize,
}

/// One experiment's use of Slurm. It holds the locks that keep other commands out.
pub struct Cluster {
    slurm: Slurm,
    options: SlurmOptions,
    command_line: CommandLine,
    /// The absolute path of `STATE_FOLDER`.
    state: PathBuf,
    start: Instant,
    _locks: [disk::Lock; 2],
}

struct QueuedTrial<'a> {
    trial: &'a Trial<'a>,
    attempts: u32,
}

impl Cluster {
    /// Locks the experiment, and waits for any tasks that an earlier, killed command left in the
    /// queue.
    pub fn claim(plan: &Plan<'_>, options: SlurmOptions) -> Result<Self, bench::Error> {
        let command_line = CommandLine::current()?;
        Slurm::check_flags(&options.flags)?;
        Slurm::check_installed()?;
        let (shared, state) = (plan.share()?, plan.first_output().join(STATE_FOLDER));
        let exclusive = disk::lock(std::slice::from_ref(&state))?;
        let state = (state.canonicalize()).io_context("open", &state)?;
        let digest = sha256(state.as_os_str().as_bytes());
        let cluster = Self {
            slurm: Slurm {
                job_name: format!("rcabench-{digest:.10}"),
            },
            options,
            command_line,
            state,
            start: Instant::now(),
            _locks: [shared, exclusive],
        };
        let mut queue = cluster.slurm.queue()?;
        if !queue.is_empty() {
            console::note("waiting for the tasks that an earlier command submitted");
            let progress = console::monitor().progress("slurm", None);
            while !queue.is_empty() {
                progress.set(0, &describe(&queue));
                queue = cluster.poll_queue()?;
            }
        }
        Ok(cluster)
    }

    /// Runs the trials whose targets are built, one task each. `config` is the text of the
    /// experiment file, of which the tasks get a copy. Ctrl-C cancels the tasks.
    pub fn run(
        &self,
        trials: &[Trial<'_>],
        config: &str,
        builds: &PreparedBuilds,
    ) -> Result<Vec<TrialFailure>, bench::Error> {
        let built = (trials.iter()).filter(|trial| builds.has(trial));
        let mut waiting =
            VecDeque::from_iter(built.map(|trial| QueuedTrial { trial, attempts: 0 }));
        if waiting.is_empty() {
            return Ok(Vec::new());
        }
        let limits = Slurm::limits()?;
        let size = (self.options.array_size.unwrap_or(usize::MAX)).min(limits.array_size);
        disk::write_atomically(&self.state.join(CONFIG_FILE), config)?;
        disk::write_atomically(&self.state.join(BUILDS_FILE), stored::to_json(builds))?;
        // Old failure records are removed, or they would be taken for the new tasks' outcomes.
        for planned in waiting.iter().flat_map(|queued| &queued.trial.rankings) {
            disk::remove(&planned.folder.join(record::FAILURE_FILE))?;
        }

        let (total, mut ended, mut failures) = (waiting.len(), 0, Vec::new());
        let progress = console::monitor().progress("slurm", Some(total as u64));
        // The key is the array id and the task index.
        let mut submitted: BTreeMap<(u64, usize), QueuedTrial<'_>> = BTreeMap::new();
        let mut refused_since = None;
        while ended < total {
            // Slurm's `%N` throttle is per array, so with `concurrency` we queue one at a time.
            let max_submitted = self
                .options
                .concurrency
                .map_or(limits.max_queued, |_| 0)
                .max(1);
            while !waiting.is_empty()
                && !console::is_interrupted()
                && (submitted.is_empty() || submitted.len() + size <= max_submitted)
            {
                let count = size.min(waiting.len());
                match self.submit(&waiting.make_contiguous()[..count]) {
                    Ok(array) => {
                        let trials = waiting.drain(..count).enumerate();
                        submitted.extend(trials.map(|(index, queued)| ((array, index), queued)));
                        refused_since = None;
                    }
                    // Our flags have worked before, so this refusal is probably a temporary quota.
                    Err(error) if !submitted.is_empty() || ended > 0 => {
                        let since = *refused_since.get_or_insert_with(Instant::now);
                        if submitted.is_empty() && since.elapsed() > RETRY_PERIOD {
                            return Err(error);
                        }
                        console::warn(&format!("{error}; trying again as tasks end"));
                        break;
                    }
                    Err(error) => return Err(error),
                }
            }
            let queue = self.poll_queue()?;
            let present: BTreeSet<_> = queue
                .iter()
                .map(|task| (task.array_id, task.index))
                .collect();
            let gone = submitted.extract_if(.., |id, _| !present.contains(id));
            for ((array, index), mut queued) in gone {
                let (trial, outcome) = (queued.trial, queued.trial.outcome()?);
                queued.attempts += 1;
                if outcome.is_none() && queued.attempts < MAX_ATTEMPTS {
                    console::note(&format!(
                        "{trial}: task {array}_{index} ended without its results, and is run again"
                    ));
                    waiting.push_back(queued);
                    continue;
                }
                let log = self.state.join(format!("{array}_{index}.log"));
                let errors = outcome.unwrap_or_else(|| vec![lost_task_error(&log)]);
                ended += 1;
                schedule::note_ended(ended, total, trial, &errors);
                failures.extend(TrialFailure::each(trial, errors));
            }
            let status = format!("{ended} of {total} ended, {}", describe(&queue));
            progress.set(ended as u64, &status);
        }
        failures.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(failures)
    }

    /// Submits a job array with a task for each of `batch`, and returns its id.
    fn submit(&self, batch: &[QueuedTrial<'_>]) -> Result<u64, bench::Error> {
        let mut script = "#!/bin/sh\ncase $SLURM_ARRAY_TASK_ID in\n".to_owned();
        for (index, queued) in batch.iter().enumerate() {
            let line = self.command_line.line(queued.trial, Some(&self.state))?;
            script += &format!("{index}) {line} ;;\n");
        }
        let path = self.state.join("array.sh");
        disk::write_atomically(&path, &(script + "esac\n"))?;
        let throttle = self.options.concurrency.map(|limit| format!("%{limit}"));
        let (size, throttle) = (batch.len(), throttle.unwrap_or_default());
        let mut flags = vec![format!("--cpus-per-task={}", self.options.trial_jobs)];
        flags.extend(self.options.flags.iter().cloned());
        flags.push(format!("--array=0-{}{throttle}", size - 1));
        let array = self.slurm.submit(&path, &self.state, &flags)?;
        console::note(&format!("submitted job array {array}, of size {size}"));
        // The script is kept only for the user to read, so failing to keep it is no error.
        drop(fs::rename(path, self.state.join(format!("{array}.sh"))));
        Ok(array)
    }

    /// Waits, and then lists the queue. At Ctrl-C it cancels all our tasks.
    fn poll_queue(&self) -> Result<Vec<SlurmTask>, bench::Error> {
        let since = Instant::now();
        loop {
            let pause = (self.start.elapsed() / 30).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
            let until = Instant::now() + pause;
            while Instant::now() < until && !console::is_interrupted() {
                thread::sleep(Duration::from_millis(50));
            }
            if console::is_interrupted() {
                if let Err(error) = self.slurm.cancel() {
                    let name = &self.slurm.job_name;
                    console::warn(&format!("{error}; `scancel --name {name}` ends the tasks"));
                }
                return Err(crate::engine::exec::Error::Interrupted.into());
            }
            match self.slurm.queue() {
                Err(error) if since.elapsed() < RETRY_PERIOD => {
                    console::warn(&format!("{error}; trying again"));
                }
                queue => return Ok(queue?),
            }
        }
    }
}

/// Returns the error of a trial whose last task also ended without results.
fn lost_task_error(log: &Path) -> bench::Error {
    let tail = match log.exists() {
        true => target::log_tail(log),
        false => "  (there is none: the task never began, or its node lacks this folder)".into(),
    };
    Error::Lost(MAX_ATTEMPTS, log.to_owned(), disk::ToolOutput(tail)).into()
}

/// Counts the running and the pending tasks, for the progress bar.
fn describe(queue: &[SlurmTask]) -> String {
    let pending: Vec<&SlurmTask> = queue.iter().filter(|task| task.is_waiting).collect();
    let reason = pending.first().map(|task| format!(" ({})", task.reason));
    let (running, reason) = (queue.len() - pending.len(), reason.unwrap_or_default());
    format!("{running} running, {} pending{reason}", pending.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_task_is_known_to_have_filled_the_disk() {
        let log = tempfile::NamedTempFile::new().unwrap();
        fs::write(&log, "cannot write trial.json: No space left on device\n").unwrap();
        assert!(disk::is_full(&lost_task_error(log.path())));
    }
}
