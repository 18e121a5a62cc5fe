//! Running the seed under our engine, in a way that gives the untouched program's crash.

use std::time::{Duration, Instant};

use super::observer::Watcher;
use super::reproduce::Repeats;
use crate::engine::exec::process::launch::Launcher;
use crate::engine::exec::process::plain::FIRST_TIMEOUT;
use crate::engine::exec::ptrace::{Tracer, Watched};
use crate::engine::exec::server::{Reply, Server};
use crate::engine::exec::timeout::has_passed;
use crate::engine::exec::{Engine, Error, Subject};
use crate::engine::probe::Probes;
use crate::failure::{Crash, FailureKind, Outcome, is_null};
use crate::program::Program;

/// How often our engine may fail to repeat a crash that the untouched program always has.
const ATTEMPTS: u32 = 3;

/// A run of the seed under our engine.
pub struct Sighting {
    pub outcome: Outcome,
    /// Whether the program's handler got the fault, or it was in a child process.
    pub is_outlived: bool,
    /// Whether the crash comes from a wild pointer or a corrupt heap.
    pub is_layout_sensitive: bool,
    /// What `errno` was at the fault; 0 under ptrace.
    pub error_number: i32,
    pub took: Duration,
    pub coverage: Option<Vec<u8>>,
}

/// What is known of the untouched program's crash.
pub struct Expected {
    /// What a plain run calls it; `None` if the exit status hides it.
    pub plain_kind: Option<FailureKind>,
    /// Whether it may be an abort that has been named after an earlier report.
    pub may_be_abort: bool,
    /// Those of watched runs, which have a place. There are none where ptrace is forbidden.
    pub crashes: Vec<Crash>,
    /// How long a plain run takes.
    pub each: Duration,
    /// Whether it comes and goes in the user's runs, and whether it does in our fixed layout too.
    pub is_flaky: bool,
    pub is_nondeterministic: bool,
}

impl Expected {
    /// Takes in the crash of a watched run, unless being watched has changed it.
    pub fn add(&mut self, watched: &Watched) {
        let is_true = |crash: &&Crash| self.has_kind(crash, watched.is_outlived);
        self.crashes
            .extend(watched.outcome.crash().filter(is_true).cloned());
    }

    /// A plain run sees only a signal where there is no report, and only the end of a fault that
    /// a handler or a parent process has taken up.
    fn has_kind(&self, crash: &Crash, is_outlived: bool) -> bool {
        match (&self.plain_kind, &crash.kind) {
            (None, _) => is_outlived,
            (_, kind) if self.may_be_abort && kind.is_abort() => true,
            (Some(FailureKind::UnnamedSanitizerError), _)
            | (Some(FailureKind::SEGV), FailureKind::StackOverflow) => true,
            (Some(plain), kind) => plain == kind || is_outlived,
        }
    }

    fn matches(&self, program: &Program, sighting: &Sighting) -> bool {
        let Some(ours) = sighting.outcome.crash() else {
            return false;
        };
        if self.crashes.is_empty() {
            return self.has_kind(ours, sighting.is_outlived);
        }
        let alike: Vec<_> = self
            .crashes
            .iter()
            .filter(|theirs| theirs.same_site_across_engines(ours))
            .collect();
        // Callers that differ among the untouched program's own runs tell nothing.
        alike.iter().any(|theirs| {
            theirs.same_callers_across_engines(ours, program)
                || !theirs.same_callers_across_engines(alike[0], program)
        })
    }

    fn describe(&self) -> String {
        let kind = self
            .plain_kind
            .as_ref()
            .map_or("a fault".into(), ToString::to_string);
        self.crashes.first().map_or(kind, describe_crash)
    }
}

/// Makes `subject` launch the program in the fastest way under which our engine has the
/// `expected` crash, and gives that run.
pub fn find_agreeing_way(
    subject: &mut Subject,
    expected: &mut Expected,
) -> Result<Sighting, Error> {
    let usual = subject.launcher().clone();
    let first = seek(subject, expected, |seen| {
        expected.matches(subject.program(), seen)
    })?;
    // The place of a wild write's crash may differ from one of the user's runs to the next.
    if first.outcome.crash().is_some() && !expected.crashes.is_empty() {
        let watcher = Watcher::new(subject, subject.seed(), expected.each);
        let repeats = Repeats::PLACING.within(usual.options.deadline, expected.each);
        let (start, mut runs) = (Instant::now(), 1);
        while !expected.matches(subject.program(), &first) && repeats.allow(runs, start) {
            let watched = watcher.watch(&usual.with_random_addresses())?;
            watched.iter().for_each(|watched| expected.add(watched));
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
            Outcome::Crash(crash) => format!("has {}", describe_crash(crash)),
            Outcome::Pass(status) => format!("exits with status {status}"),
            Outcome::Timeout => "does not end".into(),
            Outcome::Lost => "is killed, or overwrites their memory".into(),
            Outcome::OutOfMemory => "needs more memory than --memory-limit allows".into(),
        }
    );
    let is_nondeterministic = expected.is_nondeterministic;
    for (launcher, change) in other_ways(&usual, expected.is_flaky) {
        expected.is_nondeterministic = is_nondeterministic || launcher.random_addresses;
        subject.set_launcher(launcher);
        match seek(subject, expected, |seen| {
            expected.matches(subject.program(), seen)
        }) {
            Ok(sighting) if expected.matches(subject.program(), &sighting) => {
                subject
                    .monitor()
                    .warn(&format!("{difference}; so {change}"));
                return Ok(sighting);
            }
            Ok(_) | Err(Error::PtraceForbidden | Error::Probes(_)) => {}
            Err(error) => return Err(error),
        }
    }
    subject.set_launcher(usual);
    Err(Error::CrashDiffers(difference))
}

/// Other ways to run the program, fastest first, each with the words for it.
fn other_ways(usual: &Launcher, is_flaky: bool) -> Vec<(Launcher, &'static str)> {
    let mut ways = Vec::new();
    if is_flaky && !usual.random_addresses {
        ways.push((usual.with_random_addresses(), "addresses stay random"));
    }
    if usual.options.engine == Engine::Probe {
        let (mut early, mut traced) = (usual.clone(), usual.clone());
        early.serves_before_main = true;
        traced.options.engine = Engine::Ptrace;
        ways.push((early, "every run starts before main"));
        ways.push((traced, "the slow ptrace engine is used"));
    }
    ways
}

fn describe_crash(crash: &Crash) -> String {
    match &crash.place {
        Some(place) => format!("{} at {}:{}", crash.kind, place.file, place.line),
        None => crash.kind.to_string(),
    }
}

/// Makes a few runs, or many for a crash that comes and goes. Gives the first that is `wanted`,
/// or else the last.
pub fn seek(
    subject: &Subject,
    expected: &Expected,
    wanted: impl Fn(&Sighting) -> bool,
) -> Result<Sighting, Error> {
    let (ends_by, each) = (subject.options().deadline, expected.each);
    let (start, mut runs) = (Instant::now(), 0);
    let repeats = match expected.is_nondeterministic {
        true => Repeats::SEEKING.within(ends_by, each),
        false => Repeats::SEEKING.at_most(ATTEMPTS).within(ends_by, each),
    };
    loop {
        let sighting = sight(subject, each)?;
        runs += 1;
        if sighting.outcome == Outcome::Timeout && has_passed(ends_by) {
            return Err(Error::OutOfTime(each));
        }
        if wanted(&sighting) || !repeats.allow(runs, start) {
            return Ok(sighting);
        }
    }
}

/// As `sight_within`, with ample time for a seed whose plain run takes `each`.
pub fn sight(subject: &Subject, each: Duration) -> Result<Sighting, Error> {
    let limit = match subject.options().engine {
        Engine::Probe => (20 * each).max(subject.generous_timeout()) + Duration::from_secs(1),
        Engine::Ptrace => 10 * (20 * each).max(FIRST_TIMEOUT),
    };
    sight_within(subject, limit)
}

/// Runs the seed in a fresh process under our engine.
pub fn sight_within(subject: &Subject, limit: Duration) -> Result<Sighting, Error> {
    let (start, seed) = (Instant::now(), subject.seed());
    let (mut coverage, mut address, mut error_number) = (None, u64::MAX, 0);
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
                    address = server.ending().fault_address;
                    error_number = server.ending().error_number;
                    (outcome, server.ending().is_outlived())
                }
                Reply::Lost(outcome) => (outcome, false),
                Reply::NeedsFork(_) => (Outcome::Lost, false),
            }
        }
    };
    if subject.monitor().is_cancelled() {
        return Err(Error::Interrupted);
    }
    let is_layout_sensitive = |crash: &Crash| match crash.kind {
        _ if crash.kind.is_memory_fault() => !is_null(address),
        // The C library aborts when it finds its heap corrupt.
        FailureKind::ABRT => {
            let callee = crash
                .stack
                .first()
                .and_then(|&call| subject.program().callee(call));
            matches!(callee, Some("malloc" | "calloc" | "realloc" | "free"))
        }
        _ => false,
    };
    Ok(Sighting {
        is_layout_sensitive: outcome.crash().is_some_and(is_layout_sensitive),
        outcome,
        is_outlived,
        error_number,
        took: start.elapsed(),
        coverage,
    })
}

impl Sighting {
    /// For a run of which only the outcome is known.
    pub fn of(outcome: Outcome) -> Self {
        Self {
            outcome,
            is_outlived: false,
            is_layout_sensitive: false,
            error_number: 0,
            took: Duration::ZERO,
            coverage: None,
        }
    }

    pub fn has_bug_of(&self, crash: &Crash) -> bool {
        self.outcome
            .crash()
            .is_some_and(|own| own.same_failure(crash))
    }

    /// Whether it is a crash that the exit status of the untouched program may hide.
    pub fn is_hidden_crash(&self) -> bool {
        self.is_outlived && self.outcome.crash().is_some()
    }
}
