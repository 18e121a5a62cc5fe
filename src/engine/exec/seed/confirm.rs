//! Confirming that the seed crashes the program, and finding where and how reliably.
//!
//! The untouched program says what the crash is. Our engine must then show the same one.

use std::time::Duration;

use super::engine_run::{Expected, Sighting, find_agreeing_way, seek, sight, sight_within};
use super::no_crash;
use super::observer::{Watcher, blame_unwatched, warn_of_address_space};
use super::reproduce::{self, Reproduction};
use crate::engine::exec::process::launch::{Launcher, Outlived};
use crate::engine::exec::process::plain::PlainRun;
use crate::engine::exec::{Engine, Error, Subject};
use crate::failure::{Crash, FailureKind, Outcome};

/// If none of so many runs like the user's crashes, the crash is taken for an effect of our layout.
const CONVINCING_RUNS: u32 = 20;

/// What the seed does.
pub struct Confirmed {
    pub crash: Crash,
    pub reproduction: Reproduction,
    pub baseline: SeedProfile,
    /// A generous limit on one run.
    pub patience: Duration,
    /// The crashing run's coverage counters; `None` under ptrace, or if it overwrote them.
    pub coverage: Option<Vec<u8>>,
}

/// What the seed's runs say of how far other runs can be trusted.
#[derive(Clone, Default)]
pub struct SeedProfile {
    /// What a plain run calls the crash; `None` if its exit status hides it.
    pub plain_kind: Option<FailureKind>,
    /// Whether it may be an abort that has been named after an earlier report.
    pub may_be_abort: bool,
    /// How long a plain run takes.
    pub plain_time: Duration,
    /// Whether the crash comes and goes under our engine, and not only with the address layout.
    pub is_nondeterministic: bool,
    /// Whether it comes from a wild pointer or a corrupt heap, where the layout decides the outcome.
    pub is_layout_sensitive: bool,
}

/// Changes how `subject` launches the program, where the crash depends on that.
pub fn confirm(subject: &mut Subject) -> Result<Confirmed, Error> {
    let mut launcher = subject.launcher().clone();
    let usual = launcher.outlived;
    let (run, mut expected, reproduction) = loop {
        let (run, runs) = reproduce::crash(subject, &mut launcher)?;
        // A panic that the program catches must not take the place of the crash that follows.
        launcher.stops_panics &= !run.has_caught_a_panic();
        launcher.outlived = Outlived::Counts;
        subject.set_launcher(launcher.clone());
        let (mut expected, reproduction) = match &run.outcome {
            Outcome::Crash(plain) => measure(subject, &run, &plain.kind, runs)?,
            _ => measure_hidden(subject, &run)?,
        };
        match watch(subject, &run, &mut expected)? {
            Some(truer) => launcher = truer,
            None => break (run, expected, reproduction),
        }
    };
    let sighting = match (
        find_agreeing_way(subject, &mut expected),
        expected.crashes.first(),
    ) {
        // No further run will end in time, and the stack of the true crash is still worth showing.
        (Err(Error::OutOfTime(_)), Some(crash)) => Sighting::of(Outcome::Crash(crash.clone())),
        (found, _) => found?,
    };
    let crash = sighting.outcome.crash().cloned().unwrap_or_default();
    if expected.crashes.is_empty() && subject.options().confine {
        blame_unwatched(&crash, sighting.error_number)?;
    }
    warn_of_address_space(subject, sighting.error_number);
    if expected.plain_kind.is_none() {
        subject.monitor().warn(
            "the program exits after a fault in a child process, or one that its own signal \
             handler catches; that fault is taken as the crash",
        );
    }
    let mut launcher = subject.launcher().clone();
    launcher.outlived = usual;
    if sighting.is_outlived {
        launcher.outlived = Outlived::EndsRun;
        subject.set_launcher(launcher.clone());
        // An earlier fault, which the program survives on purpose, would end the run instead.
        if !seek(subject, &expected, |first| first.has_bug_of(&crash))?.has_bug_of(&crash) {
            launcher.outlived = Outlived::Counts;
        }
    }
    subject.set_launcher(launcher);
    let patience = 20 * run.elapsed;
    Ok(Confirmed {
        patience: match subject.options().engine {
            Engine::Probe => patience,
            Engine::Ptrace => patience.max(5 * sighting.took),
        },
        baseline: SeedProfile {
            is_layout_sensitive: sighting.is_layout_sensitive || reproduction.is_flaky(),
            is_nondeterministic: expected.is_nondeterministic,
            plain_kind: expected.plain_kind,
            may_be_abort: expected.may_be_abort,
            plain_time: run.elapsed,
        },
        crash,
        coverage: sighting.coverage,
        reproduction,
    })
}

/// Repeats a `run` that crashed, as the last of `runs`, with addresses as the user's runs have them.
fn measure(
    subject: &Subject,
    run: &PlainRun,
    kind: &FailureKind,
    runs: u32,
) -> Result<(Expected, Reproduction), Error> {
    let measure = |first: Reproduction, launcher: &Launcher| {
        first.measure(subject.options().deadline, run.elapsed, || {
            let again = reproduce::repeat(subject, launcher, subject.seed(), 20 * run.elapsed)?;
            Ok(again
                .map(|again| matches!(again.outcome, Outcome::Crash(crash) if crash.kind == *kind)))
        })
    };
    let first = Reproduction { crashes: 1, runs };
    let reproduction = measure(first, &subject.launcher().with_random_addresses())?;
    let is_nondeterministic = first.is_flaky()
        || reproduction.is_flaky() && measure(first, subject.launcher())?.is_flaky();
    if !is_nondeterministic && reproduction.crashes == 1 && reproduction.runs > CONVINCING_RUNS {
        return Err(Error::NoCrash(no_crash::explain_layout(
            subject,
            kind,
            reproduction.runs - 1,
        )));
    }
    let expected = Expected {
        plain_kind: Some(kind.clone()),
        may_be_abort: run.may_be_abort(),
        crashes: Vec::new(),
        each: run.elapsed,
        is_nondeterministic,
        is_flaky: reproduction.is_flaky(),
    };
    Ok((expected, reproduction))
}

/// As `measure` for a `run` that did not crash. Its exit status may hide a fault that only our
/// engine can see.
fn measure_hidden(subject: &Subject, run: &PlainRun) -> Result<(Expected, Reproduction), Error> {
    let hidden = match run.outcome {
        Outcome::Pass(_) => sight(subject, run.elapsed).ok(),
        _ => None,
    };
    let Some(sighting) = hidden.filter(Sighting::is_hidden_crash) else {
        return Err(no_crash_error(subject, run));
    };
    let first = Reproduction {
        crashes: 1,
        runs: 1,
    };
    let reproduction = first.measure(subject.options().deadline, sighting.took, || {
        let again = sight(subject, run.elapsed)?;
        Ok(Some(
            again
                .outcome
                .crash()
                .is_some_and(|crash| sighting.has_bug_of(crash)),
        ))
    })?;
    let expected = Expected {
        plain_kind: None,
        may_be_abort: false,
        crashes: Vec::new(),
        each: run.elapsed,
        is_nondeterministic: reproduction.is_flaky(),
        is_flaky: reproduction.is_flaky(),
    };
    Ok((expected, reproduction))
}

/// Adds the place of the untouched program's crash to what is `expected`. If the crash comes from
/// how we launch the program, it gives the launcher to start again with.
fn watch(
    subject: &Subject,
    run: &PlainRun,
    expected: &mut Expected,
) -> Result<Option<Launcher>, Error> {
    let mut watcher = Watcher::new(subject, subject.seed(), run.elapsed);
    watcher.repeats_passes = expected.is_nondeterministic;
    let launcher = match expected.is_nondeterministic {
        true => &subject.launcher().with_random_addresses(),
        false => subject.launcher(),
    };
    let Some(watched) = watcher.watch(launcher)? else {
        return Ok(None);
    };
    if let Some(mut truer) = watcher.find_truer_launcher(launcher, run, &watched)? {
        truer.random_addresses = subject.launcher().random_addresses;
        return Ok(Some(truer));
    }
    let watched = watcher.blame_program(launcher, run, watched)?;
    if expected.plain_kind.is_none() && matches!(watched.outcome, Outcome::Pass(_)) {
        return Err(no_crash_error(subject, run));
    }
    expected.add(&watched);
    if expected.crashes.is_empty() {
        let ending = match watched.outcome {
            Outcome::Timeout => "is too slow",
            _ => "ends in another way",
        };
        subject.monitor().warn(&format!(
            "the untouched program {ending} when it is traced, so the place of its crash was not \
             compared with the one explained here, only the kind"
        ));
    }
    Ok(None)
}

fn no_crash_error(subject: &Subject, run: &PlainRun) -> Error {
    match subject.monitor().is_cancelled() {
        true => Error::Interrupted,
        false => Error::NoCrash(no_crash::explain(subject, subject.seed(), run)),
    }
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
    Ok(sight_within(subject, limit)?.is_hidden_crash())
}
