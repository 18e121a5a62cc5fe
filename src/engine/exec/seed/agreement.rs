//! Finds the fastest launch settings under which our engine has the untouched program's crash.

use std::time::Instant;

use super::confirm::SeedProfile;
use super::engine_run::EngineRun;
use super::observer::Observer;
use super::reproduce::RepeatLimit;
use crate::engine::exec::process::launch::Launcher;
use crate::engine::exec::ptrace::ObservedRun;
use crate::engine::exec::timeout::has_passed;
use crate::engine::exec::{Engine, Error, Subject};
use crate::failure::{Crash, FailureKind, Outcome};
use crate::program::Program;

/// The number of runs that our engine gets to repeat a crash that the untouched program always has.
const RELIABLE_CRASH_ATTEMPTS: u32 = 3;

/// What is known of the untouched program's crash, which our engine must reproduce.
pub struct ExpectedCrash {
    pub profile: SeedProfile,
    /// The crashes of observed runs, which have a place. There are none where ptrace is forbidden.
    pub crashes: Vec<Crash>,
    /// Whether the crash comes and goes in runs with random addresses, like the user's own.
    pub is_flaky: bool,
}

impl ExpectedCrash {
    /// Records the crash of an observed run, unless observing has changed its kind.
    pub fn add(&mut self, observed: &ObservedRun) {
        let is_genuine = |crash: &&Crash| self.has_kind(crash, observed.survived_fault);
        self.crashes
            .extend(observed.outcome.crash().filter(is_genuine).cloned());
    }

    /// Returns whether `crash` may be what the plain run had. A plain run sees only a signal where
    /// there is no report, and sees only the aftermath of a fault that the program survived.
    fn has_kind(&self, crash: &Crash, survived_fault: bool) -> bool {
        match (&self.profile.plain_kind, &crash.kind) {
            (None, _) => survived_fault,
            (_, kind) if self.profile.may_be_abort && kind.is_abort() => true,
            (Some(FailureKind::UnnamedSanitizerError), _)
            | (Some(FailureKind::SEGV), FailureKind::StackOverflow) => true,
            (Some(plain), kind) => plain == kind || survived_fault,
        }
    }

    /// Returns whether our engine's run has the expected crash.
    fn matches(&self, program: &Program, engine_run: &EngineRun) -> bool {
        let Some(ours) = engine_run.outcome.crash() else {
            return false;
        };
        if self.crashes.is_empty() {
            return self.has_kind(ours, engine_run.survived_fault);
        }
        // The untouched program records neither its ways nor its exceptions.
        let ours = &ours.as_unwound(program);
        let theirs = self.crashes.iter().map(|crash| crash.as_unwound(program));
        let alike = Vec::from_iter(theirs.filter(|theirs| theirs.same_site_across_engines(ours)));
        // Callers are not compared if they vary even among the untouched program's runs.
        alike.iter().any(|theirs| {
            theirs.same_callers_across_engines(ours, program)
                || !theirs.same_callers_across_engines(&alike[0], program)
        })
    }

    fn describe(&self) -> String {
        match (self.crashes.first(), &self.profile.plain_kind) {
            (Some(crash), _) => describe_crash(crash),
            (None, Some(kind)) => kind.to_string(),
            (None, None) => "a fault".into(),
        }
    }
}

/// Gives `subject` the fastest launch settings under which our engine has the `expected` crash, and
/// returns the run that showed it.
pub fn find_agreeing_launcher(
    subject: &mut Subject,
    expected: &mut ExpectedCrash,
) -> Result<EngineRun, Error> {
    let usual = subject.launcher().clone();
    let try_launcher = |subject: &Subject, expected: &ExpectedCrash| {
        run_until(subject, expected, |run| {
            expected.matches(subject.program(), run)
        })
    };
    let first = match try_launcher(subject, expected) {
        // The crash may come before the program uses its input, where runs usually start.
        Err(error @ Error::Probes(_)) if !usual.serves_before_main => {
            subject.launcher_mut().serves_before_main = true;
            return find_agreeing_launcher(subject, expected).map_err(|_| error);
        }
        first => first?,
    };
    // A wild write may crash on a different line in each run, so collect more untouched crashes.
    if first.outcome.crash().is_some() && !expected.crashes.is_empty() {
        let observer = Observer::new(subject, subject.seed(), expected.profile.plain_time);
        let repeats =
            RepeatLimit::LOCATING.within(usual.options.deadline, expected.profile.plain_time);
        let (start, mut runs) = (Instant::now(), 1);
        while !expected.matches(subject.program(), &first) && repeats.allow(runs, start) {
            let observed = observer.observe(&usual.with_random_addresses())?;
            observed.iter().for_each(|observed| expected.add(observed));
            runs += 1;
        }
    }
    if expected.matches(subject.program(), &first) {
        return Ok(first);
    }
    let difference = format!(
        "the untouched program has {}, but under {} it {}",
        expected.describe(),
        match usual.options.engine {
            Engine::Probe => "the probes",
            Engine::Ptrace => "ptrace",
        },
        match &first.outcome {
            Outcome::Crash(crash) if describe_crash(crash) == expected.describe() => {
                "has that through other callers".into()
            }
            other => describe_outcome(other),
        }
    );
    let is_nondeterministic = expected.profile.is_nondeterministic;
    for (launcher, change) in fallback_launchers(&usual, expected.is_flaky) {
        expected.profile.is_nondeterministic = is_nondeterministic || launcher.random_addresses;
        *subject.launcher_mut() = launcher;
        match try_launcher(subject, expected) {
            Ok(engine_run) if expected.matches(subject.program(), &engine_run) => {
                subject.warn(&format!("{difference}; so {change}"));
                return Ok(engine_run);
            }
            Ok(_) | Err(Error::PtraceForbidden | Error::Probes(_)) => {}
            Err(error) => return Err(error),
        }
    }
    *subject.launcher_mut() = usual;
    Err(Error::CrashDiffers(difference))
}

/// Returns the launch settings to try next, fastest first, each with its text for a warning.
fn fallback_launchers(usual: &Launcher, is_flaky: bool) -> Vec<(Launcher, &'static str)> {
    let mut launchers = Vec::new();
    if is_flaky && !usual.random_addresses {
        launchers.push((usual.with_random_addresses(), "addresses stay random"));
    }
    if usual.options.engine == Engine::Probe {
        let asked = usual
            .runs_asked()
            .filter(|&runs| runs > usual.watch.repeats.max(1));
        for repeats in asked.into_iter().flat_map(|runs| [2, runs]) {
            let repeating = usual.with(|launcher| launcher.watch.repeats = repeats);
            launchers.push((
                repeating,
                "each input is run several times in one process, as -runs asks",
            ));
        }
        let early = usual.with(|launcher| launcher.serves_before_main = true);
        let traced = usual.with(|launcher| launcher.options.engine = Engine::Ptrace);
        launchers.push((early, "every run starts before main"));
        launchers.push((traced, "the slow ptrace engine is used"));
    }
    launchers
}

/// Says what a run did, as the end of a sentence that starts with "it".
pub fn describe_outcome(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Crash(crash) => format!("has {}", describe_crash(crash)),
        Outcome::Pass(status) => format!("exits with status {status}"),
        Outcome::Timeout => "does not end".into(),
        Outcome::Lost => "is killed, or overwrites the probes' memory".into(),
        Outcome::OutOfMemory => "needs more memory than --memory-limit allows".into(),
    }
}

fn describe_crash(crash: &Crash) -> String {
    match &crash.place {
        Some(place) => format!("{} at {}:{}", crash.kind, place.file, place.line),
        None => crash.kind.to_string(),
    }
}

/// Runs the seed a few times, or many if the crash comes and goes. Returns the first run that is
/// `wanted`, or else the last.
pub fn run_until(
    subject: &Subject,
    expected: &ExpectedCrash,
    wanted: impl Fn(&EngineRun) -> bool,
) -> Result<EngineRun, Error> {
    let (deadline, run_time) = (subject.options().deadline, expected.profile.plain_time);
    let (start, mut runs) = (Instant::now(), 0);
    let repeats = RepeatLimit::REPRODUCING.within(deadline, run_time);
    let repeats = match expected.profile.is_nondeterministic {
        true => repeats,
        false => repeats.at_most(RELIABLE_CRASH_ATTEMPTS),
    };
    loop {
        let engine_run = EngineRun::new(subject, run_time)?;
        runs += 1;
        if engine_run.outcome == Outcome::Timeout && has_passed(deadline) {
            return Err(Error::OutOfTime(run_time));
        }
        if wanted(&engine_run) || !repeats.allow(runs, start) {
            return Ok(engine_run);
        }
    }
}
