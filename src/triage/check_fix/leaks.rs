//! Finds the leaks that a repair has brought.
//!
//! Many programs leak on some path anyway. So an input's leak counts only if the old build is known
//! to have freed everything: on that very input or, for one that used to fail, on all that were tried.

use serde::{Deserialize, Serialize};

use super::Crashing;
use super::history::InputRole;
use super::replay::FixReplay;
use crate::base::digest::sha256;
use crate::base::pool::Deadline;
use crate::engine::exec::{Engine, Error, Runner, Subject};
use crate::engine::probe::Probes;
use crate::failure::{Crash, FailureKind, Outcome};

/// How many passing inputs are looked at for leaks, and how many of those that used to fail.
const SAMPLE: usize = 12;

/// What the old build leaked on a sample of the passing inputs.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LeakRecord {
    /// The SHA-256 of each input on which it leaked nothing.
    clean: Vec<String>,
    leaking: usize,
}

impl LeakRecord {
    pub fn new(
        subject: &Subject,
        passing: &[&[u8]],
        deadline: Deadline<'_>,
    ) -> Result<Self, Error> {
        let mut record = Self::default();
        let Some(runner) = subject.runner().watching_leaks() else {
            return Ok(record);
        };
        let sample = &passing[..passing.len().min(SAMPLE)];
        let outcomes = run_all(&runner, sample, deadline)?;
        for (input, outcome) in sample.iter().zip(outcomes) {
            record.leaking += usize::from(as_leak(&outcome).is_some());
            record
                .clean
                .extend(matches!(outcome, Outcome::Pass(_)).then(|| sha256(input)));
        }
        Ok(record)
    }
}

/// Returns each leak that the old build did not have, with the inputs that show it.
pub fn find_new(replay: &FixReplay<'_>, deadline: Deadline<'_>) -> Result<Vec<Crashing>, Error> {
    let (history, mut found) = (replay.history, Vec::<Crashing>::new());
    for (number, analysis) in history.analyses.iter().enumerate() {
        let Some(runner) = replay.runner(analysis.seed).watching_leaks() else {
            continue;
        };
        let record = &analysis.behaviour.leaks;
        let own = || {
            history
                .inputs_of(number)
                .filter(|&(index, _)| replay.passes(index))
        };
        let was_all_clean = record.leaking == 0 && !record.clean.is_empty();
        let repaired = own()
            .filter(|(_, input)| was_all_clean && input.role.used_to_crash())
            .take(SAMPLE);
        let clean = own().filter(|(_, input)| {
            input.role == InputRole::Passing && record.clean.contains(&sha256(&input.bytes))
        });
        let inputs = Vec::from_iter(repaired.chain(clean));
        let bytes = Vec::from_iter(inputs.iter().map(|(_, input)| &input.bytes[..]));
        for (&(index, _), outcome) in inputs.iter().zip(run_all(&runner, &bytes, deadline)?) {
            let Some(crash) = as_leak(&outcome).cloned() else {
                continue;
            };
            match found
                .iter_mut()
                .find(|known| known.crash.same_failure(&crash))
            {
                Some(known) => known.inputs.push(index),
                None => found.push(Crashing {
                    crash,
                    inputs: vec![index],
                    is_analysed: false,
                }),
            }
        }
    }
    Ok(found)
}

fn as_leak(outcome: &Outcome) -> Option<&Crash> {
    outcome
        .crash()
        .filter(|failure| failure.kind == FailureKind::MemoryLeak)
}

/// Returns the outcomes of as many of the first `inputs` as there is time for. They are run under
/// our engine, since a stale pointer on the stack hides many a leak from a plain run.
fn run_all(
    runner: &Runner,
    inputs: &[&[u8]],
    deadline: Deadline<'_>,
) -> Result<Vec<Outcome>, Error> {
    if inputs.is_empty() || runner.options().engine == Engine::Ptrace {
        return Ok(Vec::new());
    }
    let mut executor = runner.sample().executor(&Probes::Path)?;
    let timely = inputs.iter().take_while(|_| !deadline.has_passed());
    timely.map(|input| executor.run(input)).collect()
}
