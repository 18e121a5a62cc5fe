//! Finds out whether an input that does not crash fails in another way, and confirms that failure.
//!
//! As for a crash, the untouched program decides that there is a failure, and of what kind. Only our
//! engine can say where.

use std::time::{Duration, Instant};

use super::confirm::{ConfirmedSeed, SeedProfile};
use super::engine_run::EngineRun;
use super::observer::{Observer, describe_denials};
use super::reproduce::{self, RepeatLimit, Reproduction};
use crate::engine::exec::process::launch::Launcher;
use crate::engine::exec::process::plain::PlainRun;
use crate::engine::exec::process::watch::{Cutoff, HANG_TIME, RoundBudget, Watch};
use crate::engine::exec::timeout::has_passed;
use crate::engine::exec::{Engine, Error, Harness, Runner, Subject};
use crate::failure::{FailureKind, Outcome, SanitizerRemarks};

/// The budgets of rounds that are tried on a hang are the powers of 4 with these exponents.
const BUDGET_EXPONENTS: std::ops::RangeInclusive<u32> = 4..=13;
/// No larger budget is tried once a run has taken this long.
const LONG_RUN: Duration = Duration::from_millis(250);
/// A run gets this many times the rounds that the seed needs to get into its loop, and at least
/// `MIN_ROUNDS`, so that a run which would end is seldom taken for a hang.
const ROUNDS_FACTOR: u64 = 4;
const MIN_ROUNDS: u64 = 1 << 15;
const MAX_TRACED_ROUNDS: u64 = 1 << 17;
/// A traced run looks for its loop in this fraction of its budget.
const TRACED_WINDOW_DIVISOR: u64 = 8;
/// The rounds after which a run that is known to hang is taken to be in its loop.
const AMPLE_ROUNDS: u64 = 1 << 22;
/// How long a run may sleep while its blocked call is looked for, and once that is known.
const SEARCH_IDLE: Duration = Duration::from_millis(500);
const CUTOFF_IDLE: Duration = Duration::from_millis(30);

impl Subject {
    /// Returns what may make a run fail that exits by itself, the cheapest to check first.
    fn watches_for_passing_input(&self) -> Vec<Watch> {
        let (elf, none) = (&self.program().modules()[0].elf, Watch::default());
        let is_fuzz_target = self.options().harness == Harness::Libfuzzer;
        let watches = [
            (
                is_fuzz_target,
                Watch {
                    target_exit: true,
                    ..none
                },
            ),
            (
                is_fuzz_target,
                Watch {
                    input_writes: true,
                    ..none
                },
            ),
            (
                elf.has_asan || elf.has_symbol("__lsan_init"),
                Watch {
                    leaks: true,
                    ..none
                },
            ),
        ];
        Vec::from_iter(
            watches
                .into_iter()
                .filter_map(|(applies, watch)| applies.then_some(watch)),
        )
    }
}

impl Runner {
    /// Returns a runner for each way in which an input that passes under this one may still fail.
    pub fn watching_passing_inputs(&self) -> Vec<Self> {
        let watches = self.subject.watches_for_passing_input().into_iter();
        Vec::from_iter(
            watches.map(|watch| self.with_launcher(|launcher| launcher.add_watch(watch))),
        )
    }

    /// Returns the time after which a run hangs, if that is a failure.
    pub fn hang_after(&self) -> Option<Duration> {
        self.subject.launcher().watch.hang_after
    }

    /// Returns a runner that takes any long run for a hang, if that is a failure. It is for a search
    /// whose findings are confirmed by plain runs.
    pub fn suspecting_hangs(&self) -> Self {
        match self.hang_after() {
            Some(_) => self.watching_limits(&Outcome::Timeout),
            None => self.with_launcher(|_| {}),
        }
    }

    /// Returns a runner that places the failure of inputs which are known to have `exceeded` a limit.
    pub fn watching_limits(&self, exceeded: &Outcome) -> Self {
        let hang_after = Some(self.generous_timeout().min(HANG_TIME));
        self.with_launcher(|launcher| {
            launcher.add_watch(Watch {
                hang_after,
                ..Watch::default()
            });
            if *exceeded == Outcome::Timeout {
                launcher.cutoff.budget = Some(RoundBudget::new(AMPLE_ROUNDS));
                launcher.cutoff.max_idle = Some(SEARCH_IDLE);
            }
        })
    }
}

/// Returns a failing run of the seed, given a `run` without a crash, if it fails in another way.
/// `subject` then watches for that failure.
pub fn find(subject: &mut Subject, run: &PlainRun) -> Result<Option<PlainRun>, Error> {
    let options = subject.options();
    let watches = match run.outcome {
        Outcome::Pass(_) => subject.watches_for_passing_input(),
        // A run that the deadline has cut short may only have been slow.
        _ if has_passed(options.deadline) || options.monitor.is_cancelled() => Vec::new(),
        _ => vec![Watch {
            hang_after: Some(HANG_TIME.min(run.elapsed.max(LONG_RUN))),
            ..Watch::default()
        }],
    };
    for watch in watches {
        let launcher = subject
            .launcher()
            .with(|launcher| launcher.add_watch(watch));
        let failing = match run.watched_failure(&launcher) {
            Some((kind, symptom)) => PlainRun {
                outcome: Outcome::unplaced(kind),
                symptom: Some(symptom),
                ..run.clone()
            },
            None if watch.leaks => launcher.run_plain(subject.seed())?,
            None => continue,
        };
        if failing
            .outcome
            .crash()
            .is_some_and(|failure| !failure.kind.is_crash())
        {
            *subject.launcher_mut() = launcher;
            return Ok(Some(failing));
        }
    }
    Ok(None)
}

/// Places the failure of `kind` that the plain `run` had, and changes the launch settings of
/// `subject` as far as that needs.
pub fn confirm(
    subject: &mut Subject,
    run: &PlainRun,
    kind: &FailureKind,
    runs: u32,
) -> Result<ConfirmedSeed, Error> {
    let symptom = run
        .symptom
        .clone()
        .unwrap_or_else(|| format!("has a {kind}"));
    if subject.options().engine == Engine::Ptrace {
        return Err(Error::OnlyCrashes(symptom));
    }
    check_denials(subject, run, kind)?;
    let mut reproduction = Reproduction { crashes: 1, runs };
    if !kind.is_runaway() {
        reproduction = reproduction.measure(subject.options().deadline, run.elapsed, || {
            let again = reproduce::repeat(
                subject,
                subject.launcher(),
                subject.seed(),
                20 * run.elapsed,
            )?;
            Ok(again.map(|again| {
                again
                    .outcome
                    .crash()
                    .is_some_and(|failure| failure.kind == *kind)
            }))
        })?;
    }
    // The failure may come before the program uses its input, where runs usually start.
    let mut placed = place(subject, run, kind);
    let is_unplaced = |run: &EngineRun| {
        run.outcome
            .crash()
            .is_none_or(|failure| failure.place.is_none())
    };
    if !subject.launcher().serves_before_main
        && placed
            .as_ref()
            .map_or_else(|error| matches!(error, Error::Probes(_)), is_unplaced)
    {
        subject.launcher_mut().serves_before_main = true;
        placed = place(subject, run, kind);
    }
    let placed = placed?;
    let Some(failure) = placed
        .outcome
        .crash()
        .filter(|_| has_failure(&placed, kind))
    else {
        return Err(match has_passed(subject.options().deadline) {
            true => Error::OutOfTime(run.elapsed),
            false => {
                Error::FailureDiffers(symptom, super::agreement::describe_outcome(&placed.outcome))
            }
        });
    };
    let plain_time = if kind.is_runaway() {
        placed.took
    } else {
        run.elapsed
    };
    let is_cut_off = subject.launcher().cutoff != Cutoff::default();
    Ok(ConfirmedSeed {
        generous_timeout: match subject.launcher().watch.hang_after {
            Some(hang_after) if kind.is_runaway() && !is_cut_off => hang_after,
            _ => 20 * plain_time.min(HANG_TIME / 20).max(placed.ran_for / 4),
        },
        seed_profile: SeedProfile {
            plain_kind: Some(kind.clone()),
            remarks: SanitizerRemarks {
                symptom: Some(symptom),
                ..SanitizerRemarks::default()
            },
            is_nondeterministic: reproduction.is_flaky(),
            plain_time,
            ..SeedProfile::default()
        },
        crash: failure.clone(),
        coverage: placed.coverage,
        reproduction,
    })
}

/// Returns whether `run` has the failure that a plain run knows by this `kind`. A status may also be
/// that of the program's own handler for a crash.
fn has_failure(run: &EngineRun, kind: &FailureKind) -> bool {
    run.outcome
        .crash()
        .is_some_and(|failure| failure.kind.same_across_builds(kind))
        || run.is_hidden_crash()
}

/// Returns a run of the seed under our engine, which has the failure if any does.
fn place(subject: &mut Subject, plain: &PlainRun, kind: &FailureKind) -> Result<EngineRun, Error> {
    if kind.is_runaway() {
        return find_cutoff(subject, kind);
    }
    let repeats = RepeatLimit::REPRODUCING.within(subject.options().deadline, plain.elapsed);
    let (start, mut runs) = (Instant::now(), 0);
    loop {
        let run = EngineRun::new(subject, plain.elapsed)?;
        runs += 1;
        if has_failure(&run, kind) || !repeats.allow(runs, start) {
            return Ok(run);
        }
    }
}

/// Finds where the seed runs away, and gives `subject` a cutoff that shows the same much sooner.
fn find_cutoff(subject: &mut Subject, kind: &FailureKind) -> Result<EngineRun, Error> {
    let time = subject.launcher().watch.hang_after.unwrap_or(HANG_TIME);
    let mut run_with = |cutoff: &Cutoff| {
        subject.launcher_mut().cutoff = cutoff.clone();
        EngineRun::with_timeout(subject, time)
    };
    let is_alike = |one: &EngineRun, other: &EngineRun| {
        other
            .outcome
            .crash()
            .is_some_and(|failure| one.outcome.reproduces(failure))
    };
    let mut cutoff = Cutoff {
        max_idle: Some(SEARCH_IDLE.min(time)),
        kind: Some(kind.clone()),
        ..Cutoff::default()
    };
    // This is the run with the largest budget, and the smallest budget from which all agree with it.
    let mut latest: Option<(EngineRun, u64)> = None;
    for rounds in BUDGET_EXPONENTS.map(|exponent| 4u64.pow(exponent)) {
        cutoff.budget = Some(RoundBudget::new(rounds));
        let run = run_with(&cutoff)?;
        let is_last = run.stopped_loop.is_none() || run.ran_for >= LONG_RUN;
        let agreeing = latest.filter(|(earlier, _)| is_alike(earlier, &run));
        latest = Some((run, agreeing.map_or(rounds, |(_, enough)| enough)));
        if is_last {
            break;
        }
    }
    let (run, enough) = latest.expect("at least one budget is tried");
    let largest = cutoff.budget.map_or(enough, |budget| budget.rounds);
    let ample = |rounds: u64| rounds.max(MIN_ROUNDS).min(largest);
    let mut quick = match run.outcome.crash() {
        Some(_) if run.stopped_loop.is_some() => Cutoff {
            budget: Some(RoundBudget::new(ample(ROUNDS_FACTOR * enough))),
            wanted_loop: run.stopped_loop,
            kind: cutoff.kind,
            ..Cutoff::default()
        },
        Some(failure) if failure.kind == FailureKind::Blocked => Cutoff {
            max_idle: Some(CUTOFF_IDLE),
            ..Cutoff::default()
        },
        _ => Cutoff::default(),
    };
    if quick != Cutoff::default() && !is_alike(&run_with(&quick)?, &run) {
        quick = Cutoff::default();
    }
    // A run goes on past its budget until it is in the wanted loop. So if a trace would not hold all
    // of `enough`, the budget before that stops it soon after the loop has begun.
    let earlier = Some((enough / 4, MIN_ROUNDS)).filter(|_| enough > MAX_TRACED_ROUNDS);
    for (rounds, span) in earlier.into_iter().chain([(ample(enough), ample(enough))]) {
        if quick.budget.is_some() && quick.traced_budget.is_none() {
            let budget = Some(RoundBudget {
                rounds,
                window: span / TRACED_WINDOW_DIVISOR,
            });
            let brief = run_with(&Cutoff {
                budget,
                ..quick.clone()
            })?;
            quick.traced_budget = budget.filter(|_| is_alike(&brief, &run));
        }
    }
    subject.launcher_mut().cutoff = quick;
    Ok(run)
}

/// Fails if the failure goes away once the calls that our sandbox denies seem to succeed, and
/// otherwise warns of those calls.
fn check_denials(subject: &Subject, run: &PlainRun, kind: &FailureKind) -> Result<(), Error> {
    // A sanitizer cannot look for leaks under ptrace, and a hang shows its denials at once.
    let mut launcher: Launcher = subject.launcher().clone();
    launcher.watch.leaks = false;
    if kind.is_runaway() {
        let end = Instant::now() + LONG_RUN;
        launcher.options.deadline = launcher.options.deadline.into_iter().chain([end]).min();
    }
    let observed = Observer::new(subject, subject.seed(), run.elapsed).observe(&launcher)?;
    let Some(allowed) = observed.filter(|observed| !observed.denials.is_empty()) else {
        return Ok(());
    };
    let denied = describe_denials(&allowed.denials);
    let is_cured = match allowed.outcome {
        Outcome::Pass(_) if kind.is_runaway() => true,
        Outcome::Pass(status) => {
            status == 0 && matches!(kind, FailureKind::ExitStatus | FailureKind::TestFailure)
        }
        _ => false,
    };
    if is_cured {
        return Err(Error::Denied(denied));
    }
    subject.warn(&format!(
        "the program is denied {denied}. Whether it fails because of that is not known"
    ));
    Ok(())
}
