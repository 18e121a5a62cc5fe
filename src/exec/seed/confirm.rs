//! Confirming that the seed crashes the program, and finding where and how reliably.

use std::time::{Duration, Instant};

use super::no_crash;
use super::reproduce::{self, Repeats, Reproduction};
use crate::exec::process::launch::Outlived;
use crate::exec::process::plain::FIRST_TIMEOUT;
use crate::exec::ptrace::Tracer;
use crate::exec::server::{Reply, Server};
use crate::exec::{Crash, Engine, Error, Outcome, Subject};
use crate::probe::Probes;
use crate::{interrupt, progress};

/// How often our engine may fail to repeat a crash that the untouched program always has.
const ATTEMPTS: u32 = 3;

/// What the seed does.
pub struct Confirmed {
    pub crash: Crash,
    pub reproduction: Reproduction,
    /// A generous limit on one run.
    pub patience: Duration,
    /// The crashing run's coverage counters; `None` under ptrace, or if it overwrote them.
    pub coverage: Option<Vec<u8>>,
}

/// A crash as our engine sees it.
struct Sighting {
    crash: Crash,
    /// Whether the program's handler got the fault, or it was in a child process.
    is_outlived: bool,
    took: Duration,
    coverage: Option<Vec<u8>>,
}

/// Changes how `subject` launches the program, where the crash depends on that.
pub fn confirm(subject: &mut Subject) -> Result<Confirmed, Error> {
    let mut launcher = subject.launcher().clone();
    let (run, runs) = reproduce::crash(&mut launcher, subject.seed())?;
    // A panic that the program catches must not take the place of the crash that follows.
    launcher.stops_panics &= !run.has_caught_a_panic();
    let usual = std::mem::replace(&mut launcher.outlived, Outlived::Counts);
    subject.set_launcher(launcher.clone());
    let (seed, patience) = (subject.seed(), 20 * run.elapsed);
    let limit = 10 * patience.max(FIRST_TIMEOUT);
    let first = Reproduction { crashes: 1, runs };

    let (sighting, reproduction) = match &run.outcome {
        Outcome::Crash(plain) => {
            let reproduction = first.measure(|| {
                let again = reproduce::run(&launcher, seed)?.outcome;
                Ok(matches!(again, Outcome::Crash(it) if it.kind == plain.kind))
            })?;
            let sighting = seek(subject, limit, reproduction.is_flaky())?;
            (
                sighting.ok_or_else(|| elusive(subject, &plain.kind))?,
                reproduction,
            )
        }
        outcome => {
            // The exit status hides a fault that only our engine can see.
            let hidden = match outcome {
                Outcome::Pass(_) => sight(subject, limit).ok().flatten(),
                _ => None,
            };
            let Some(sighting) = hidden.filter(|it| it.is_outlived) else {
                return Err(match interrupt::requested() {
                    true => Error::Interrupted,
                    false => Error::NoCrash(no_crash::explain(subject, seed, &run)),
                });
            };
            progress::warn(
                "the program exits after a fault in a child process, or one that its own signal \
                 handler catches; that fault is taken as the crash",
            );
            let reproduction = Reproduction { runs: 1, ..first }.measure(|| {
                Ok(sight(subject, limit)?.is_some_and(|it| it.crash.same_bug(&sighting.crash)))
            })?;
            (sighting, reproduction)
        }
    };
    launcher.outlived = usual;
    if sighting.is_outlived {
        launcher.outlived = Outlived::EndsRun;
        subject.set_launcher(launcher.clone());
        // An earlier fault, which the program survives on purpose, would end the run instead.
        let first = seek(subject, limit, reproduction.is_flaky())?;
        if !first.is_some_and(|it| it.crash.same_bug(&sighting.crash)) {
            launcher.outlived = Outlived::Counts;
        }
    }
    subject.set_launcher(launcher);
    Ok(Confirmed {
        patience: match subject.options().engine {
            Engine::Probe => patience,
            Engine::Ptrace => patience.max(5 * sighting.took),
        },
        crash: sighting.crash,
        coverage: sighting.coverage,
        reproduction,
    })
}

fn seek(subject: &Subject, limit: Duration, is_flaky: bool) -> Result<Option<Sighting>, Error> {
    let (start, mut runs) = (Instant::now(), 0);
    while runs < ATTEMPTS || is_flaky && Repeats::SEEKING.allow(runs, start) {
        if let Some(sighting) = sight(subject, limit)? {
            return Ok(Some(sighting));
        }
        runs += 1;
    }
    Ok(None)
}

/// Whether the seed has a fault under the settings that hide the least. It takes one run.
pub fn may_crash(mut subject: Subject) -> bool {
    hide_least(&mut subject);
    matches!(sight(&subject, subject.patient_timeout()), Ok(Some(_)))
}

pub fn hide_least(subject: &mut Subject) {
    let mut launcher = subject.launcher().clone();
    launcher.tuning.halts_on_undefined = true;
    launcher.tuning.drops_users_options = true;
    launcher.outlived = Outlived::Counts;
    launcher.lent = launcher.lendable.clone();
    subject.set_launcher(launcher);
}

/// Whether the seed has a fault that the exit status of the untouched program would hide.
pub fn is_outlived(subject: &Subject, limit: Duration) -> Result<bool, Error> {
    Ok(sight(subject, limit)?.is_some_and(|it| it.is_outlived))
}

/// Runs the seed in a fresh process under our engine.
fn sight(subject: &Subject, limit: Duration) -> Result<Option<Sighting>, Error> {
    let (start, seed) = (Instant::now(), subject.seed());
    let mut coverage = None;
    let (outcome, is_outlived) = match subject.options().engine {
        Engine::Ptrace => {
            let mut tracer = Tracer::new(subject.launcher(), subject.program(), &Probes::Path)?;
            (tracer.run(seed, limit, &mut |_| {})?, tracer.outlived())
        }
        Engine::Probe => {
            let plan = subject.plan(&Probes::Coverage)?;
            let mut server = Server::start(subject.setup(false), &plan)?;
            match server.run(seed, limit, &mut |_| {})? {
                Reply::Ended(outcome) => {
                    coverage = Some(server.recording().counters().to_vec());
                    (outcome, server.ending().is_outlived())
                }
                Reply::Lost(outcome) => (outcome, false),
                Reply::NeedsFork(_) => (Outcome::Timeout, false),
            }
        }
    };
    match outcome {
        _ if interrupt::requested() => Err(Error::Interrupted),
        Outcome::Crash(crash) => Ok(Some(Sighting {
            crash,
            is_outlived,
            took: start.elapsed(),
            coverage,
        })),
        _ => Ok(None),
    }
}

fn elusive(subject: &Subject, kind: &str) -> Error {
    match subject.options().engine {
        Engine::Probe => Error::Probes(format!(
            "reproduce the crash ({kind}), which may depend on chance or on where things lie in memory \
             (-fsanitize=address makes most crashes reliable)"
        )),
        Engine::Ptrace => Error::NoCrash(format!(
            "the input crashes the program ({kind}), but not under ptrace. Try --engine probe, or rebuild \
             with -fsanitize=address"
        )),
    }
}
