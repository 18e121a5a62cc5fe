//! Confirms that the seed crashes the program, and finds where and how reliably.
//!
//! The untouched program decides what the crash is. Our engine must then show the same one.

use std::time::Duration;

use super::agreement::{ExpectedCrash, find_agreeing_launcher, run_until};
use super::engine_run::EngineRun;
use super::observer::{Observer, check_errno_for_denial, warn_of_address_space};
use super::reproduce::{self, Reproduction};
use super::{no_crash, other_failure};
use crate::engine::exec::process::launch::{Launcher, SurvivedFault};
use crate::engine::exec::process::plain::PlainRun;
use crate::engine::exec::{Engine, Error, Subject};
use crate::failure::{Crash, FailureKind, Outcome, SanitizerRemarks};

/// If this many runs with ASLR all pass, the crash is blamed on our turning ASLR off.
const CONVINCING_RUNS: u32 = 20;

pub struct ConfirmedSeed {
    pub crash: Crash,
    pub reproduction: Reproduction,
    pub seed_profile: SeedProfile,
    /// A time limit within which any input like the seed should finish.
    pub generous_timeout: Duration,
    /// The crashing run's coverage counters. There are none under ptrace, or if the run overwrote
    /// them.
    pub coverage: Option<Vec<u8>>,
}

/// What the seed's runs say about how far other runs can be trusted.
#[derive(Clone, Default)]
pub struct SeedProfile {
    /// The kind of the crash in a plain run, or `None` if the exit status hides the crash.
    pub plain_kind: Option<FailureKind>,
    /// Whether the crash may be a plain abort, with its kind taken from an earlier UBSan report.
    pub may_be_abort: bool,
    /// How long a plain run takes.
    pub plain_time: Duration,
    /// Whether the crash comes and goes under our engine, and not only with the address layout.
    pub is_nondeterministic: bool,
    /// Whether the layout of memory decides the outcome, as with a wild pointer or a corrupt heap.
    pub is_layout_sensitive: bool,
    /// What a sanitizer said about the crash of a plain run.
    pub remarks: SanitizerRemarks,
}

/// Confirms the seed's crash, and changes the launch settings of `subject` as far as the crash
/// depends on them.
pub fn confirm(subject: &mut Subject) -> Result<ConfirmedSeed, Error> {
    let mut launcher = subject.launcher().clone();
    launcher.cutoff = Default::default();
    let usual_fault_policy = launcher.survived_fault;
    let (run, mut expected, reproduction) = loop {
        let (run, runs) = reproduce::find_crashing_run(subject, &mut launcher)?;
        // A panic that the program catches must not take the place of the crash that follows.
        launcher.stops_panics &= !run.has_caught_a_panic();
        launcher.survived_fault = SurvivedFault::Counted;
        *subject.launcher_mut() = launcher.clone();
        let (profile, reproduction) = match &run.outcome {
            Outcome::Crash(plain) if plain.kind.is_crash() => {
                measure(subject, &run, &plain.kind, runs)?
            }
            _ if let Some(hidden) = measure_hidden(subject, &run)? => hidden,
            _ => {
                subject.launcher_mut().survived_fault = usual_fault_policy;
                return confirm_other(subject, run, runs);
            }
        };
        let mut expected = ExpectedCrash {
            profile,
            crashes: Vec::new(),
            is_flaky: reproduction.is_flaky(),
        };
        match observe(subject, &run, &mut expected)? {
            Some(relaxed) => launcher = relaxed,
            None => break (run, expected, reproduction),
        }
    };
    let agreeing = find_agreeing_launcher(subject, &mut expected);
    let engine_run = match (agreeing, expected.crashes.first()) {
        // No further run will end in time, and the stack of the true crash is still worth showing.
        (Err(Error::OutOfTime(_)), Some(crash)) => {
            EngineRun::from_outcome(Outcome::Crash(crash.clone()))
        }
        (found, _) => found?,
    };
    let crash = engine_run.outcome.crash().cloned().unwrap_or_default();
    if expected.crashes.is_empty() && subject.options().confine {
        check_errno_for_denial(&crash, engine_run.errno)?;
    }
    warn_of_address_space(subject, engine_run.errno);
    if expected.profile.plain_kind.is_none() {
        subject.warn(
            "the program exits after a fault in a child process, or one that its own signal \
             handler catches; that fault is taken as the crash",
        );
    }
    subject.launcher_mut().survived_fault = usual_fault_policy;
    if engine_run.survived_fault {
        subject.launcher_mut().survived_fault = SurvivedFault::EndsRun;
        // Undo that if it ends the run at an earlier fault, which the program means to
        // survive.
        let reproduces = |run: &EngineRun| run.outcome.reproduces(&crash);
        if !reproduces(&run_until(subject, &expected, reproduces)?) {
            subject.launcher_mut().survived_fault = SurvivedFault::Counted;
        }
    }
    let is_wild = engine_run.is_layout_sensitive(subject.program());
    let generous_timeout = 20 * run.elapsed;
    Ok(ConfirmedSeed {
        generous_timeout: match subject.options().engine {
            Engine::Probe => generous_timeout,
            Engine::Ptrace => generous_timeout.max(5 * engine_run.took),
        },
        seed_profile: SeedProfile {
            is_layout_sensitive: is_wild || reproduction.is_flaky(),
            ..expected.profile
        },
        crash,
        coverage: engine_run.coverage,
        reproduction,
    })
}

/// Measures how reliably the seed crashes with ASLR, as it would outside rcabench. `run` is the
/// first that crashed, and finding it took `runs` attempts.
fn measure(
    subject: &Subject,
    run: &PlainRun,
    kind: &FailureKind,
    runs: u32,
) -> Result<(SeedProfile, Reproduction), Error> {
    let measure = |first: Reproduction, launcher: &Launcher| {
        first.measure(subject.options().deadline, run.elapsed, || {
            let again = reproduce::repeat(subject, launcher, subject.seed(), 20 * run.elapsed)?;
            Ok(again.map(|again| (again.outcome.crash()).is_some_and(|crash| crash.kind == *kind)))
        })
    };
    let first = Reproduction { crashes: 1, runs };
    let reproduction = measure(first, &subject.launcher().with_random_addresses())?;
    let is_nondeterministic = first.is_flaky()
        || reproduction.is_flaky() && measure(first, subject.launcher())?.is_flaky();
    if !is_nondeterministic && reproduction.crashes == 1 && reproduction.runs > CONVINCING_RUNS {
        let message = no_crash::explain_layout(subject, kind, reproduction.runs - 1);
        return Err(Error::NoCrash(message));
    }
    let profile = SeedProfile {
        plain_kind: Some(kind.clone()),
        may_be_abort: run.may_be_abort(),
        remarks: SanitizerRemarks::parse(&run.stderr),
        plain_time: run.elapsed,
        is_nondeterministic,
        ..SeedProfile::default()
    };
    Ok((profile, reproduction))
}

/// Measures a seed whose plain `run` did not crash. The exit status may hide a fault that only our
/// engine can see; otherwise this returns `None`.
fn measure_hidden(
    subject: &Subject,
    run: &PlainRun,
) -> Result<Option<(SeedProfile, Reproduction)>, Error> {
    let hidden = match run.outcome {
        Outcome::Pass(_) => EngineRun::new(subject, run.elapsed).ok(),
        _ => None,
    };
    let Some(engine_run) = hidden.filter(EngineRun::is_hidden_crash) else {
        return Ok(None);
    };
    let first = Reproduction {
        crashes: 1,
        runs: 1,
    };
    let reproduction = first.measure(subject.options().deadline, engine_run.took, || {
        let again = EngineRun::new(subject, run.elapsed)?.outcome;
        let is_same = |crash| engine_run.outcome.reproduces(crash);
        Ok((again != Outcome::Lost).then(|| again.crash().is_some_and(is_same)))
    })?;
    let profile = SeedProfile {
        plain_time: run.elapsed,
        is_nondeterministic: reproduction.is_flaky(),
        ..SeedProfile::default()
    };
    Ok(Some((profile, reproduction)))
}

/// Confirms the failure of a seed whose `run` is no crash, or fails with [`Error::NoCrash`].
fn confirm_other(subject: &mut Subject, run: PlainRun, runs: u32) -> Result<ConfirmedSeed, Error> {
    let (run, runs) = match run.outcome {
        Outcome::Crash(_) => (run, runs),
        _ => (other_failure::find(subject, &run)?.unwrap_or(run), 1),
    };
    match &run.outcome {
        Outcome::Crash(failure) => other_failure::confirm(subject, &run, &failure.kind, runs),
        _ => Err(no_crash_error(subject, &run)),
    }
}

/// Adds the place of the untouched program's crash to `expected`. If our launch settings cause the
/// crash, returns less restrictive ones with which to start again.
fn observe(
    subject: &Subject,
    run: &PlainRun,
    expected: &mut ExpectedCrash,
) -> Result<Option<Launcher>, Error> {
    let mut observer = Observer::new(subject, subject.seed(), run.elapsed);
    observer.repeats_passes = expected.profile.is_nondeterministic;
    let launcher = match expected.profile.is_nondeterministic {
        true => &subject.launcher().with_random_addresses(),
        false => subject.launcher(),
    };
    let Some(observed) = observer.observe(launcher)? else {
        return Ok(None);
    };
    if let Some(mut relaxed) = observer.find_less_restrictive_launcher(launcher, run, &observed)? {
        relaxed.random_addresses = subject.launcher().random_addresses;
        return Ok(Some(relaxed));
    }
    let observed = observer.check_crash_is_genuine(launcher, run, observed)?;
    if expected.profile.plain_kind.is_none() && matches!(observed.outcome, Outcome::Pass(_)) {
        return Err(no_crash_error(subject, run));
    }
    expected.add(&observed);
    if expected.crashes.is_empty() {
        let ending = match observed.outcome {
            Outcome::Timeout => "is too slow",
            _ => "ends in another way",
        };
        subject.warn(&format!(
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
