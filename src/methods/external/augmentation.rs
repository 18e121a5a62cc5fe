//! An external augmentation: the runner makes inputs, and we label them by running each.
//!
//! Its own labels are not trusted, since another build or another bug may be behind them.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::session::{DEFAULT_TIMEOUT, Session};
use super::{Error, ExternalMethod};
use crate::base::disk::IoContext;
use crate::base::monitor::Monitor;
use crate::engine::exec::ToolEnd;
use crate::engine::exec::{MAX_INPUT, Subject};
use crate::failure::Outcome;
use crate::methods::MethodContext;
use crate::methods::augment::{Budget, Stats};
use crate::methods::corpus::{Corpus, Entry, Label};
use crate::methods::labelling;

/// How long past its time a runner may take to start and to convert its output.
const OVERRUN: Duration = Duration::from_secs(30);
/// Inputs delivered so soon after its time count as made within it. Later ones would be unfair.
const WINDING_UP: Duration = Duration::from_secs(2);
/// Of the time until a deadline, what the runner is told to use and when it is stopped.
/// Labelling gets the rest.
const TOLD_SHARE: f64 = 0.7;
const STOPPED_SHARE: f64 = 0.85;
const MAX_INPUTS: usize = 100_000;
const MAX_BYTES: usize = 256 << 20;

/// An input, with the seconds after which it was made.
type Made = (f64, Arc<[u8]>);

pub fn run(
    method: &ExternalMethod,
    subject: &Subject,
    budget: Budget,
    context: MethodContext<'_>,
) -> Result<(Corpus, Stats), Error> {
    let start = Instant::now();
    let mut session = Session::start(method, subject, context)?;
    session.give("target_classpath", subject.program().path());
    let made = make(&mut session, budget, context);
    let reported = session.statistics.iter().find(|it| it.0 == "executions");
    let (reported, runtime) = (reported.and_then(|it| it.1.as_u64()), session.runtime);
    let mut made = session.finish(made, ("number_of_inputs", Vec::len))?;

    let mut seen = HashSet::from([Arc::from(subject.seed())]);
    made.retain(|(_, bytes)| seen.insert(bytes.clone()));
    let inputs: Vec<&[u8]> = made.iter().map(|(_, bytes)| &**bytes).collect();
    let outcomes = labelling::run_all(subject, &inputs, context.deadline)?;
    let mut stats = Stats {
        executions: reported.unwrap_or(outcomes.len() as u64),
        seconds: (context.deadline.map_or(runtime, |_| start.elapsed())).as_secs_f64(),
        ..Stats::default()
    };
    let mut corpus = Corpus::from_seed(subject.seed());
    for (index, outcome) in outcomes {
        let (time, bytes) = made[index].clone();
        let mut keep = |label| {
            let bytes = bytes.clone();
            corpus.push(Entry { bytes, label, time });
        };
        match outcome {
            Outcome::Pass(_) => keep(Label::Pass),
            Outcome::Crash(crash) if crash.same_failure(subject.crash()) => keep(Label::Crash),
            Outcome::Crash(_) => stats.other_crashes += 1,
            Outcome::Lost => {}
            Outcome::Timeout => stats.timeouts += 1,
            Outcome::OutOfMemory => stats.out_of_memory += 1,
        }
    }
    Ok((corpus, stats))
}

fn make(
    session: &mut Session<'_>,
    budget: Budget,
    context: MethodContext<'_>,
) -> Result<Vec<Made>, Error> {
    let (folder, own_limit) = (session.work.join("made"), session.method.timeout);
    fs::create_dir(&folder).io_context("create", &folder)?;
    let (told, limit) = match (budget.time, context.deadline) {
        (Some(time), Some(_)) => (time.mul_f64(TOLD_SHARE), time.mul_f64(STOPPED_SHARE)),
        (Some(time), None) => (time, time + own_limit.unwrap_or(OVERRUN)),
        (None, _) => {
            let time = own_limit.unwrap_or(DEFAULT_TIMEOUT);
            (time, time + OVERRUN)
        }
    };
    session.give("target", &folder);
    session.give_run_info();
    session.give_program()?;
    session.give("time_limit", told.as_secs().max(1).to_string());
    session.give("rng_seed", budget.rng_seed.to_string());
    if let Some(executions) = budget.executions {
        session.give("executions", executions.to_string());
    }
    // By the file system's clock, which is coarser than ours and may be another machine's.
    let began = folder.metadata().and_then(|it| it.modified());
    let (began, start) = (began.io_context("read", &folder)?, Instant::now());
    let end = session.run(limit)?;

    // Like a built-in method, it is cut short by Ctrl-C or a deadline, and keeps what it has.
    let hurried = end == ToolEnd::OutOfTime && context.deadline.is_some();
    let cut_short = hurried || end == ToolEnd::Interrupted;
    session.hurried |= hurried;
    if !cut_short {
        session.expect_success(end, "it", start)?;
    }
    let mut made = match folder.join("result.json").exists() {
        true => listed(&folder)?,
        false => files(&folder, began, session.subject.monitor())?,
    };
    if made.is_empty() && end != ToolEnd::Interrupted {
        session.expect_success(end, "it", start)?;
        let why = "it wrote no input into the folder that `target` names";
        return Err(Error::Nonsense(why.to_owned()));
    }
    made.sort_by(|a, b| a.0.total_cmp(&b.0));
    let last = budget.time.map_or(f64::MAX, |it| it.as_secs_f64());
    made.retain(|it| it.0 <= last + WINDING_UP.as_secs_f64());
    if made.is_empty() && end != ToolEnd::Interrupted {
        let why =
            "all its inputs date from after its time; deliver them as they come, or with `cp -p`";
        return Err(Error::Nonsense(why.to_owned()));
    }
    made.iter_mut().for_each(|it| it.0 = it.0.clamp(0.0, last));
    Ok(made)
}

/// The inputs of a corpus in RCABench's form.
fn listed(folder: &Path) -> Result<Vec<Made>, Error> {
    let stored = Corpus::load(folder).map_err(|error| Error::Nonsense(error.to_string()))?;
    let entries = stored.corpus.entries().iter();
    Ok(entries.map(|it| (it.time, it.bytes.clone())).collect())
}

/// Every plain file below `folder` that is not hidden, timed by its last change.
fn files(folder: &Path, began: SystemTime, monitor: &Monitor) -> Result<Vec<Made>, Error> {
    let (mut pending, mut found) = (vec![folder.to_owned()], Vec::new());
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten() {
            let hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            match entry.metadata().ok().filter(|_| !hidden) {
                Some(it) if it.is_dir() => pending.push(entry.path()),
                Some(it) if it.is_file() && it.len() > MAX_INPUT as u64 => {
                    monitor.warn("an input of over 16 MiB is left out");
                }
                Some(it) if it.is_file() => {
                    found.push((it.modified().unwrap_or(began), entry.path()));
                }
                _ => {}
            }
        }
    }
    found.sort();
    let (mut made, mut total) = (Vec::new(), 0);
    for (changed, path) in found {
        if made.len() >= MAX_INPUTS || total >= MAX_BYTES {
            let megabytes = MAX_BYTES >> 20;
            monitor.warn(&format!(
                "keeping only a runner's first {MAX_INPUTS} inputs or {megabytes} MiB"
            ));
            break;
        }
        let bytes = fs::read(&path).io_context("read", &path)?;
        total += bytes.len();
        let time = changed.duration_since(began).unwrap_or_default();
        made.push((time.as_micros() as f64 / 1e6, bytes.into()));
    }
    Ok(made)
}
