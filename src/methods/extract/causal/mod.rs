//! Causal: joins what the fault depends on with what tells crashing runs from passing ones.
//!
//! Hundreds of lines correlate with a crash, and half of all lines feed into it. Few do both.

mod focus;
mod input;
mod inquiry;
mod intervene;
mod observations;
mod score;
mod suspects;
#[cfg(test)]
mod tests;
mod wording;

use std::panic::resume_unwind;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

pub use inquiry::Inquiry;
pub use observations::Observations;
pub use score::Leader;

use super::baselines;
use super::replay::{Observer, Replay};
use super::tally::Tally;
use crate::base::sync::{into_inner, lock};
use crate::engine::exec::{Error, Executor};
use crate::failure::Outcome;
use crate::methods::corpus::Label;
use crate::methods::rank::Ranking;
use crate::methods::rank::evidence::Evidence;
use crate::trace::Untraced;

/// Of each label. More would move a share of runs by less than a percent or two.
const MOST_RUNS: usize = 1200;
/// With fewer runs than this for want of time, the user is told.
const ENOUGH_RUNS: u32 = 100;
/// So many of the first lines are forced.
const FORCED: usize = 80;
/// The share of the time left that tracing, forcing or examining the input may take,
const STEP_SHARE: f64 = 0.8;
/// and that running the corpus may.
const OBSERVING_SHARE: f64 = 0.5;
/// These matter only for a slow program.
const FORCING_TIME: Duration = Duration::from_secs(6);
const EXAMINING_TIME: Duration = Duration::from_secs(4);

struct Recorder<'a> {
    observations: &'a Mutex<Observations>,
    deadline: Option<Instant>,
}

impl Observer for Recorder<'_> {
    /// With the trace in hand, not even the first input is worth being late for.
    fn run(&mut self, executor: &mut Executor<'_>, input: &[u8]) -> Result<Outcome, Error> {
        executor.set_deadline(self.deadline);
        executor.run(input)
    }

    fn record(&mut self, label: Label, executor: &Executor<'_>) {
        lock(self.observations).add(label, executor);
    }
}

pub fn rank(replay: &Replay<'_>) -> Result<Ranking, Error> {
    let inquiry = match Inquiry::open(replay.subject, replay.within_share(STEP_SHARE).deadline())? {
        Ok(inquiry) => inquiry,
        Err(untraced) => return without_trace(replay, untraced),
    };
    let (probes, observations) = (inquiry.probes(), Mutex::new(inquiry.no_observations()));
    let observing = replay.at_most(MOST_RUNS).within_share(OBSERVING_SHARE);
    let recorder = || Recorder {
        observations: &observations,
        deadline: observing.deadline(),
    };
    let all = match observing.is_late() {
        true => Tally::default(),
        false => observing.observe(&probes, recorder)?.1,
    };
    let cut_short = observing.is_late() && !replay.is_late();
    let observations = into_inner(observations);
    let leaders = inquiry.leaders(&observations);

    // One core forces the leaders while another looks into the input.
    let forced = &leaders[..FORCED.min(leaders.len())];
    let within = |time: Duration| replay.within_share(STEP_SHARE).within(time);
    let force = || inquiry.intervene(&within(FORCING_TIME), forced, &observations);
    let examine = || input::examine(&within(EXAMINING_TIME), &probes);
    let (verdicts, input) = thread::scope(|scope| match replay.subject.options().jobs {
        ..=1 => (force(), examine()),
        _ => {
            let examining = scope.spawn(examine);
            let verdicts = force();
            (
                verdicts,
                examining.join().unwrap_or_else(|it| resume_unwind(it)),
            )
        }
    });
    let mut omissions = Vec::new();
    let verdicts = or_without(verdicts, "no line was tested by forcing", &mut omissions);
    let input = or_without(input, "the input was not examined", &mut omissions);
    let leaders = inquiry.leaders_after(&verdicts, &observations);

    let mut doubts = inquiry.doubts(&leaders, all);
    doubts.extend(omissions);
    if cut_short && all.runs() < ENOUGH_RUNS.min(replay.corpus().entries().len() as u32) {
        doubts.push(format!(
            "there was time to compare only {} of the inputs; raise --time",
            all.runs()
        ));
    }
    Ok(Ranking {
        suspects: inquiry.suspects(&leaders, &verdicts, &observations),
        evidence: Evidence {
            landmarks: inquiry.landmarks(),
            input,
            doubts,
        },
    })
}

/// The ranking does without what one of the last steps would have added, after Ctrl-C or a failure.
fn or_without<T: Default>(result: Result<T, Error>, loss: &str, doubts: &mut Vec<String>) -> T {
    result.unwrap_or_else(|error| {
        if !matches!(error, Error::Interrupted) {
            doubts.push(format!("{loss}: {error}"));
        }
        T::default()
    })
}

fn without_trace(replay: &Replay<'_>, untraced: Untraced) -> Result<Ranking, Error> {
    let mut ranking = baselines::stack(replay)?;
    ranking.evidence.doubts.push(match untraced {
        Untraced::NoCrash => {
            "the input did not crash when it was traced, so the ranking is only the call stack. \
             Try --fe Ochiai, or rebuild with -fsanitize=address"
        }
        Untraced::TooSlow => {
            "the crashing run is too slow to trace in this time, so the ranking is only the call \
             stack; raise --time or --timeout"
        }
        Untraced::TooLong => {
            "the crashing run computes too much to follow, so the ranking is only the call stack. \
             Try a shorter input, or --fe Ochiai"
        }
    }.to_owned());
    Ok(ranking)
}
