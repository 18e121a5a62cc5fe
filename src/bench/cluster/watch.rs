//! Keeping Slurm's queue filled until every trial has its results.
//!
//! The folders, not Slurm, say what is done: a task that has left the queue without its results
//! is submitted again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::slurm::{Slurm, Task};
use super::{BUILDS, CONFIG, Error, Invocation};
use crate::base::digest::sha256;
use crate::base::disk::IoContext;
use crate::base::progress;
use crate::base::{disk, interrupt, stored};
use crate::bench::builds::Builds;
use crate::bench::plan::{Plan, Trial};
use crate::bench::schedule::Failure;
use crate::bench::{self, record, target};

/// The folder, in the output, of scripts and logs.
const STATE: &str = ".slurm";
const ATTEMPTS: u32 = 3;
/// The controller is asked less often as the experiment wears on.
const QUICKEST_POLL: Duration = Duration::from_millis(500);
const SLOWEST_POLL: Duration = Duration::from_secs(30);
/// How long the controller may be out of reach, or its queue full.
const PATIENCE: Duration = Duration::from_secs(600);

/// What the user asks of the cluster.
pub struct Request {
    /// Further flags for `sbatch`.
    pub flags: Vec<String>,
    pub array_size: Option<usize>,
    /// How many trials may run at once.
    pub lanes: Option<usize>,
    pub trial_jobs: usize,
}

/// The right to run one experiment through Slurm.
pub struct Cluster {
    slurm: Slurm,
    state: PathBuf,
    start: Instant,
    _locks: [disk::Lock; 2],
}

/// A trial that is to be submitted, or has been.
struct Job<'a> {
    trial: &'a Trial<'a>,
    attempts: u32,
}

impl Cluster {
    /// Also waits for the tasks that an earlier, killed command has left in the queue.
    pub fn claim(plan: &Plan<'_>, request: &Request) -> Result<Self, bench::Error> {
        Slurm::check_flags(&request.flags)?;
        Slurm::check_installed()?;
        let (shared, state) = (plan.share()?, plan.home().join(STATE));
        let own = disk::lock(std::slice::from_ref(&state))?;
        let state = (state.canonicalize()).io_context("open", &state)?;
        let place = sha256(state.as_os_str().as_bytes());
        let cluster = Self {
            slurm: Slurm {
                job_name: format!("rcabench-{place:.10}"),
            },
            state,
            start: Instant::now(),
            _locks: [shared, own],
        };
        let mut queue = cluster.slurm.queue()?;
        if !queue.is_empty() {
            progress::note("waiting for the tasks that an earlier command submitted");
            let progress = progress::monitor().progress("slurm", None);
            while !queue.is_empty() {
                progress.set(0, &describe(&queue));
                queue = cluster.next_queue()?;
            }
        }
        Ok(cluster)
    }

    /// Runs the trials whose targets are built, one task each: its augmentation, then its
    /// extractions. Ctrl-C cancels the tasks.
    pub fn run(
        &self,
        trials: &[Trial<'_>],
        (config, builds): (&str, &Builds),
        invocation: &Invocation,
        request: &Request,
    ) -> Result<Vec<Failure>, bench::Error> {
        let built = (trials.iter()).filter(|it| builds.has(it));
        let mut waiting: VecDeque<Job<'_>> =
            built.map(|trial| Job { trial, attempts: 0 }).collect();
        if waiting.is_empty() {
            return Ok(Vec::new());
        }
        let limits = Slurm::limits()?;
        let size = (request.array_size.unwrap_or(usize::MAX)).min(limits.array_size);
        disk::write_atomically(&self.state.join(CONFIG), config)?;
        disk::write_atomically(&self.state.join(BUILDS), stored::to_json(builds))?;
        // A failure that is to be retried must not pass for the new task's.
        for wanted in waiting.iter().flat_map(|job| &job.trial.rankings) {
            disk::remove(&wanted.folder.join(record::FAILURE))?;
        }

        let (total, mut ended, mut failures) = (waiting.len(), 0, Vec::new());
        let progress = progress::monitor().progress("slurm", Some(total as u64));
        let mut submitted: BTreeMap<(u64, usize), Job<'_>> = BTreeMap::new();
        let mut refused_since = None;
        while ended < total {
            // Slurm throttles each array by itself, so a throttled one must be alone.
            let room = request.lanes.map_or(limits.queued, |_| 0).max(1);
            while !waiting.is_empty()
                && !interrupt::requested()
                && (submitted.is_empty() || submitted.len() + size <= room)
            {
                let batch = &waiting.make_contiguous()[..];
                let batch = &batch[..size.min(batch.len())];
                match self.submit(batch, invocation, request) {
                    Ok(array) => {
                        let jobs = waiting.drain(..size.min(waiting.len())).enumerate();
                        submitted.extend(jobs.map(|(index, job)| ((array, index), job)));
                        refused_since = None;
                    }
                    // Once it has taken an array, a refusal is a limit that time will lift.
                    Err(error) if !submitted.is_empty() || ended > 0 => {
                        let since = *refused_since.get_or_insert_with(Instant::now);
                        if submitted.is_empty() && since.elapsed() > PATIENCE {
                            return Err(error);
                        }
                        progress::warn(&format!("{error}; trying again as tasks end"));
                        break;
                    }
                    Err(error) => return Err(error),
                }
            }
            let queue = self.next_queue()?;
            let present: BTreeSet<_> = queue.iter().map(|it| (it.array, it.index)).collect();
            for ((array, index), mut job) in submitted.extract_if(.., |id, _| !present.contains(id))
            {
                let (trial, outcome) = (job.trial, job.trial.outcome()?);
                job.attempts += 1;
                if outcome.is_none() && job.attempts < ATTEMPTS {
                    let task = format!("task {array}_{index}");
                    progress::note(&format!(
                        "{trial}: {task} ended without its results, and is run again"
                    ));
                    waiting.push_back(job);
                    continue;
                }
                let log = self.state.join(format!("{array}_{index}.log"));
                let errors = outcome.unwrap_or_else(|| vec![lost(job.attempts, &log)]);
                ended += 1;
                let word = if errors.is_empty() { "done" } else { "failed" };
                progress::note(&format!("[{ended}/{total}] {trial}: {word}"));
                let what = trial.to_string();
                failures.extend(errors.into_iter().map(|error| Failure {
                    what: what.clone(),
                    error,
                }));
            }
            progress.set(
                ended as u64,
                &format!("{ended} of {total} ended, {}", describe(&queue)),
            );
        }
        failures.sort_by(|a, b| a.what.cmp(&b.what));
        Ok(failures)
    }

    fn submit(
        &self,
        batch: &[Job<'_>],
        invocation: &Invocation,
        request: &Request,
    ) -> Result<u64, bench::Error> {
        let mut script = "#!/bin/sh\ncase $SLURM_ARRAY_TASK_ID in\n".to_owned();
        for (index, job) in batch.iter().enumerate() {
            let line = invocation.line(job.trial, Some(&self.state))?;
            script += &format!("{index}) {line} ;;\n");
        }
        let path = self.state.join("array.sh");
        disk::write_atomically(&path, &(script + "esac\n"))?;
        let throttle = request
            .lanes
            .map_or_else(String::new, |it| format!("%{it}"));
        let mut flags = vec![format!("--cpus-per-task={}", request.trial_jobs)];
        flags.extend(request.flags.iter().cloned());
        flags.push(format!("--array=0-{}{throttle}", batch.len() - 1));
        let array = self.slurm.submit(&path, &self.state, &flags)?;
        let kept = self.state.join(format!("{array}.sh"));
        progress::note(&format!(
            "submitted job array {array}, of size {}",
            batch.len()
        ));
        // The copy is only there to be read, and the array must be watched whatever becomes of it.
        drop(fs::rename(path, kept));
        Ok(array)
    }

    /// The queue after a pause. At Ctrl-C, cancels all that is in it.
    fn next_queue(&self) -> Result<Vec<Task>, bench::Error> {
        let since = Instant::now();
        loop {
            let pause = (self.start.elapsed() / 30).clamp(QUICKEST_POLL, SLOWEST_POLL);
            let until = Instant::now() + pause;
            while Instant::now() < until && !interrupt::requested() {
                thread::sleep(Duration::from_millis(50));
            }
            if interrupt::requested() {
                if let Err(error) = self.slurm.cancel() {
                    let name = &self.slurm.job_name;
                    progress::warn(&format!("{error}; `scancel --name {name}` ends the tasks"));
                }
                return Err(crate::engine::exec::Error::Interrupted.into());
            }
            match self.slurm.queue() {
                Err(error) if since.elapsed() < PATIENCE => {
                    progress::warn(&format!("{error}; trying again"));
                }
                queue => return Ok(queue?),
            }
        }
    }
}

fn lost(attempts: u32, log: &Path) -> bench::Error {
    let tail = match log.exists() {
        true => target::log_tail(log),
        false => "  (there is none: the task never began, or its node lacks this folder)".into(),
    };
    let log = log.to_owned();
    Error::Lost {
        attempts,
        log,
        tail,
    }
    .into()
}

fn describe(queue: &[Task]) -> String {
    let pending: Vec<&Task> = queue.iter().filter(|it| it.is_pending).collect();
    let reason = pending.first().map(|it| format!(" ({})", it.reason));
    let (running, reason) = (queue.len() - pending.len(), reason.unwrap_or_default());
    format!("{running} running, {} pending{reason}", pending.len())
}
