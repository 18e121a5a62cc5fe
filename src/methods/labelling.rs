//! Runs inputs that were made elsewhere, such as by an external method, to learn their outcomes.

use std::time::{Duration, Instant};

use crate::base::pool::{Deadline, Pool};
use crate::engine::exec::{self, Executor, Subject};
use crate::engine::probe::Probes;
use crate::failure::Outcome;

/// How long labelling may go on after Ctrl-C.
const GRACE_AFTER_CANCEL: Duration = Duration::from_secs(1);

/// Returns the index and outcome of each input that there was time to run, in order.
pub fn run_all(
    subject: &Subject,
    inputs: &[&[u8]],
    deadline: Option<Instant>,
) -> Result<Vec<(usize, Outcome)>, exec::Error> {
    let outcomes = run_each(subject, inputs, deadline)?;
    match subject.take_unreliable_since() {
        // The snapshot executor gave a wrong result, so the fork server runs every input again.
        Some(_) => run_each(subject, inputs, deadline),
        None => Ok(outcomes),
    }
}

fn run_each(
    subject: &Subject,
    inputs: &[&[u8]],
    deadline: Option<Instant>,
) -> Result<Vec<(usize, Outcome)>, exec::Error> {
    let winding_up = subject.monitor().for_winding_up();
    let deadline = match subject.monitor() {
        monitor if monitor.is_cancelled() => Deadline::after(Some(GRACE_AFTER_CANCEL), &winding_up),
        monitor => Deadline {
            end: deadline,
            monitor,
        },
    };
    let pool = Pool::new("labelling", inputs, deadline).with_first();
    let work = |_, executor: &mut Executor<'_>| {
        let mut outcomes = Vec::new();
        for (index, input) in pool.take() {
            match executor.run(input) {
                Err(exec::Error::Interrupted) => break,
                outcome => outcomes.push((index, outcome?)),
            }
        }
        Ok(outcomes)
    };
    let mut outcomes = match subject.on_workers(&Probes::Coverage, work) {
        Err(exec::Error::Interrupted) => Vec::new(),
        each => each?.concat(),
    };
    outcomes.sort_by_key(|&(index, _)| index);
    Ok(outcomes)
}
