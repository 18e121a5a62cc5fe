//! Runs an external augmentation: the runner makes inputs, and we label them by running each.
//!
//! The runner's own labels are not trusted, since they may stem from another build or another bug.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::runner_call::{DEFAULT_TIMEOUT, RunnerCall};
use super::{Error, ExternalMethod};
use crate::base::disk::IoContext;
use crate::base::monitor::Monitor;
use crate::engine::exec::{MAX_INPUT, Subject, ToolEnd};
use crate::failure::Outcome;
use crate::methods::MethodContext;
use crate::methods::augment::{Budget, Stats};
use crate::methods::corpus::{Corpus, Entry, Label};
use crate::methods::labelling;

/// The time that a runner gets beyond its budget, to start up and to convert its output.
const OVERRUN: Duration = Duration::from_secs(30);
/// Inputs written this soon after the budget ends still count. Later ones would skew comparisons.
const LATE_TOLERANCE: Duration = Duration::from_secs(2);
/// The share of the time until a deadline that the runner is told to use.
const ANNOUNCED_SHARE: f64 = 0.7;
/// The share after which the runner is stopped. Labelling gets the rest.
const STOPPED_SHARE: f64 = 0.85;
const MAX_INPUTS: usize = 100_000;
const MAX_BYTES: usize = 256 << 20;

/// An input, with the seconds after which it was made.
type TimedInput = (f64, Arc<[u8]>);

/// Runs the augmentation, and returns those of its inputs that pass or show the same bug.
pub fn run(
    method: &ExternalMethod,
    subject: &Subject,
    budget: Budget,
    context: MethodContext<'_>,
) -> Result<(Corpus, Stats), Error> {
    let start = Instant::now();
    let mut call = RunnerCall::start(method, subject, context)?;
    call.add_argument("target_classpath", subject.program().path());
    let inputs = make_inputs(&mut call, budget);
    let reported = call.statistics.iter().find(|(key, _)| key == "executions");
    let (reported, runtime) = (reported.and_then(|(_, value)| value.as_u64()), call.runtime);
    let mut inputs = call.finish(inputs, "number_of_inputs", Vec::len)?;

    let mut seen = HashSet::from([Arc::from(subject.seed())]);
    inputs.retain(|(_, bytes)| seen.insert(bytes.clone()));
    let contents: Vec<&[u8]> = inputs.iter().map(|(_, bytes)| &**bytes).collect();
    let outcomes = labelling::run_all(subject, &contents, context.deadline)?;
    let mut stats = Stats::default();
    let mut corpus = Corpus::from_seed(subject.seed());
    for (index, outcome) in outcomes {
        let (time, bytes) = inputs[index].clone();
        let is_seed_bug = outcome.reproduces(subject.crash());
        stats.count(&outcome, is_seed_bug);
        if is_seed_bug {
            corpus.add(bytes, Label::Crash, time);
        } else if let Outcome::Pass(_) = outcome {
            corpus.add(bytes, Label::Pass, time);
        }
    }
    stats.executions = reported.unwrap_or(stats.executions);
    stats.seconds = (context.deadline.map_or(runtime, |_| start.elapsed())).as_secs_f64();
    Ok((corpus, stats))
}

/// Runs the runner, and returns the inputs that it made within its time, oldest first.
fn make_inputs(call: &mut RunnerCall<'_>, budget: Budget) -> Result<Vec<TimedInput>, Error> {
    let (folder, method_timeout) = (call.work.join("made"), call.method.timeout);
    fs::create_dir(&folder).io_context("create", &folder)?;
    let (announced, limit) = match (budget.time, call.context.deadline) {
        (Some(time), Some(_)) => (time.mul_f64(ANNOUNCED_SHARE), time.mul_f64(STOPPED_SHARE)),
        (Some(time), None) => (time, time + method_timeout.unwrap_or(OVERRUN)),
        (None, _) => {
            let time = method_timeout.unwrap_or(DEFAULT_TIMEOUT);
            (time, time + OVERRUN)
        }
    };
    call.add_argument("target", &folder);
    call.add_run_info();
    call.add_program_arguments()?;
    call.add_argument("time_limit", announced.as_secs().max(1).to_string());
    call.add_argument("rng_seed", budget.rng_seed.to_string());
    if let Some(executions) = budget.executions {
        call.add_argument("executions", executions.to_string());
    }
    // Inputs are timed by the file system's clock, which is coarser than ours and may be another
    // machine's, so the start is read from that clock too.
    let began = folder.metadata().and_then(|metadata| metadata.modified());
    let (began, start) = (began.io_context("read", &folder)?, Instant::now());
    let end = call.run(limit)?;

    // Like a built-in method, a runner that Ctrl-C or a deadline cuts short keeps what it has.
    let hit_deadline = end == ToolEnd::OutOfTime && call.context.deadline.is_some();
    let cut_short = hit_deadline || end == ToolEnd::Interrupted;
    call.bounded_by_deadline |= hit_deadline;
    if !cut_short {
        call.expect_success(end, "it", start)?;
    }
    let mut inputs = match folder.join("result.json").exists() {
        true => read_corpus(&folder)?,
        false => read_files(&folder, began, call.subject.monitor())?,
    };
    if inputs.is_empty() && end != ToolEnd::Interrupted {
        call.expect_success(end, "it", start)?;
        let why = "it wrote no input into the folder that `target` names";
        return Err(Error::BadOutput(why.to_owned()));
    }
    inputs.sort_by(|a, b| a.0.total_cmp(&b.0));
    let budget_seconds = budget.time.map_or(f64::MAX, |time| time.as_secs_f64());
    inputs.retain(|&(time, _)| time <= budget_seconds + LATE_TOLERANCE.as_secs_f64());
    if inputs.is_empty() && end != ToolEnd::Interrupted {
        let why =
            "all its inputs date from after its time; deliver them as they come, or with `cp -p`";
        return Err(Error::BadOutput(why.to_owned()));
    }
    for (time, _) in &mut inputs {
        *time = time.clamp(0.0, budget_seconds);
    }
    Ok(inputs)
}

/// Reads the inputs of a corpus in the original RCABench's format.
fn read_corpus(folder: &Path) -> Result<Vec<TimedInput>, Error> {
    let stored = Corpus::load(folder).map_err(|error| Error::BadOutput(error.to_string()))?;
    let timed = |entry: &Entry| (entry.time, entry.bytes.clone());
    Ok(stored.corpus.entries().iter().map(timed).collect())
}

/// Reads every plain file below `folder` that is not hidden, and dates it by its mtime.
fn read_files(
    folder: &Path,
    began: SystemTime,
    monitor: &Monitor,
) -> Result<Vec<TimedInput>, Error> {
    let mut walk = ignore::WalkBuilder::new(folder);
    let mut found = Vec::new();
    for entry in walk.standard_filters(false).hidden(true).build().flatten() {
        match entry.metadata().ok().filter(fs::Metadata::is_file) {
            Some(file) if file.len() > MAX_INPUT as u64 => {
                monitor.warn("an input of over 16 MiB is left out")
            }
            Some(file) => found.push((file.modified().unwrap_or(began), entry.into_path())),
            None => {}
        }
    }
    found.sort();
    let (mut inputs, mut total) = (Vec::new(), 0);
    for (changed, path) in found {
        if inputs.len() >= MAX_INPUTS || total >= MAX_BYTES {
            let megabytes = MAX_BYTES >> 20;
            monitor.warn(&format!(
                "keeping only a runner's first {MAX_INPUTS} inputs or {megabytes} MiB"
            ));
            break;
        }
        let bytes = fs::read(&path).io_context("read", &path)?;
        total += bytes.len();
        let time = changed.duration_since(began).unwrap_or_default();
        inputs.push((time.as_micros() as f64 / 1e6, bytes.into()));
    }
    Ok(inputs)
}
