//! Counts how many crashing and passing inputs run each line, for a runner that has no tracer of
//! its own.

use std::time::Instant;

use serde_json::json;

use crate::base::pool::{Deadline, Pool};
use crate::engine::exec::{Error, Executor, Subject};
use crate::engine::probe::Probes;
use crate::failure::Outcome;
use crate::methods::corpus::{Corpus, Label, Tally};
use crate::methods::extract::LineBlocks;

/// Returns the spectrum as JSON, from the inputs that can be run in half of the time until
/// `deadline`.
pub fn measure(
    subject: &Subject,
    corpus: &Corpus,
    deadline: Option<Instant>,
) -> Result<String, Error> {
    let lines = LineBlocks::new(subject.program());
    let (end, monitor) = (deadline, subject.monitor());
    let deadline = Deadline { end, monitor }.share(0.5);
    let mut counts = count(subject, corpus, &lines, deadline)?;
    if subject.take_unreliable_since().is_some() {
        // The snapshot executor gave wrong results, so the fork server repeats the runs.
        counts = count(subject, corpus, &lines, deadline)?;
    }
    let Tally { crashing, passing } = counts.pop().unwrap_or_default();
    let ran = (lines.lines().zip(counts)).filter(|(_, runs)| runs.total() > 0);
    let lines = ran.map(|(line, Tally { crashing, passing })| {
        json!({
            "file": line.file, "line": line.line, "function": line.function,
            "crashing": crashing, "passing": passing,
        })
    });
    let lines: Vec<_> = lines.collect();
    Ok(json!({"schema": 1, "crashing": crashing, "passing": passing, "lines": lines}).to_string())
}

/// Returns a tally for each line, and as one more element the tally of all runs.
fn count(
    subject: &Subject,
    corpus: &Corpus,
    lines: &LineBlocks,
    deadline: Deadline<'_>,
) -> Result<Vec<Tally>, Error> {
    let (line_count, monitor) = (lines.lines().len(), subject.monitor());
    let pool = Pool::new("spectrum", corpus.entries(), deadline).with_first();
    let work = |_, executor: &mut Executor<'_>| {
        let mut counts = vec![Tally::default(); line_count + 1];
        for (_, entry) in pool.take() {
            let ended = (executor.run(&entry.bytes)?, entry.label);
            if let (Outcome::Crash(_), Label::Crash) | (Outcome::Pass(_), Label::Pass) = ended {
                for line in lines.entered(executor.counters()).chain([line_count]) {
                    counts[line] += Tally::one(entry.label);
                }
            }
        }
        Ok(counts)
    };
    let mut total = vec![Tally::default(); line_count + 1];
    for counts in subject.on_workers(&Probes::Blocks, work)? {
        for (sum, count) in total.iter_mut().zip(counts) {
            *sum += count;
        }
    }
    if monitor.is_cancelled() {
        return Err(Error::Interrupted);
    }
    if pool.close() {
        monitor.warn("the spectrum leaves out some inputs for want of time; raise --time");
    }
    Ok(total)
}
