//! Runs inputs that were made elsewhere, such as by an external method, to learn their outcomes.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::engine::exec::{self, Executor, Subject};
use crate::engine::probe::Probes;
use crate::failure::Outcome;

/// How long labelling may go on after Ctrl-C.
const GRACE: Duration = Duration::from_secs(1);

/// Returns the index and outcome of each input that there was time to run, in order.
pub fn run_all(
    subject: &Subject,
    inputs: &[&[u8]],
    deadline: Option<Instant>,
) -> Result<Vec<(usize, Outcome)>, exec::Error> {
    let outcomes = run_once(subject, inputs, deadline)?;
    match subject.take_unreliable_since() {
        Some(_) => run_once(subject, inputs, deadline),
        None => Ok(outcomes),
    }
}

fn run_once(
    subject: &Subject,
    inputs: &[&[u8]],
    deadline: Option<Instant>,
) -> Result<Vec<(usize, Outcome)>, exec::Error> {
    let was_interrupted = subject.monitor().is_cancelled();
    let deadline = was_interrupted.then(|| Instant::now() + GRACE).or(deadline);
    let progress = subject
        .monitor()
        .progress("labelling", Some(inputs.len() as u64));
    let next = AtomicUsize::new(0);
    let work = |_, executor: &mut Executor<'_>| {
        let mut outcomes = Vec::new();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let late = index > 0 && deadline.is_some_and(|end| Instant::now() >= end);
            if index >= inputs.len() || late || subject.monitor().is_cancelled() != was_interrupted
            {
                return Ok(outcomes);
            }
            if index.is_multiple_of(64) {
                progress.set(index as u64, &format!("{index} of {} inputs", inputs.len()));
            }
            match executor.run(inputs[index]) {
                Err(exec::Error::Interrupted) => return Ok(outcomes),
                outcome => outcomes.push((index, outcome?)),
            }
        }
    };
    let mut outcomes = match subject.on_workers(&Probes::Coverage, work) {
        Err(exec::Error::Interrupted) => Vec::new(),
        each => each?.concat(),
    };
    outcomes.sort_by_key(|&(index, _)| index);
    Ok(outcomes)
}
