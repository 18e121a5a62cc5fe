//! Observes the untouched program through ptrace, to learn where it crashes and whether rcabench
//! causes the crash: by a denied call, a resource limit, or a file missing from the scratch folder.

use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::libc;
use nix::sys::resource::{Resource, getrlimit};

use super::reproduce::RepeatLimit;
use crate::engine::exec::process::launch::Launcher;
use crate::engine::exec::process::plain::{self, PlainRun};
use crate::engine::exec::ptrace::{Denial, ObservedRun, Simulation, Tracer};
use crate::engine::exec::{Error, Subject};
use crate::failure::{Crash, FailureKind, Outcome};

const MAX_DENIALS_SHOWN: usize = 4;

/// Runs one input under ptrace, with no breakpoint on any branch.
pub struct Observer<'a> {
    subject: &'a Subject,
    input: &'a [u8],
    /// How long a plain run takes.
    run_time: Duration,
    /// Whether a run that passes is made again, since the crash comes only sometimes.
    pub repeats_passes: bool,
}

impl<'a> Observer<'a> {
    pub fn new(subject: &'a Subject, input: &'a [u8], run_time: Duration) -> Self {
        Self {
            subject,
            input,
            run_time,
            repeats_passes: false,
        }
    }

    /// Runs the input with denied calls faked to succeed. Returns `None` if ptrace is forbidden.
    pub fn observe(&self, launcher: &Launcher) -> Result<Option<ObservedRun>, Error> {
        self.run(launcher, Simulation::Success)
    }

    fn run(
        &self,
        launcher: &Launcher,
        simulation: Simulation,
    ) -> Result<Option<ObservedRun>, Error> {
        let deadline = launcher.options.deadline;
        // Tracing system calls is slow, so allow extra time: about a quarter of what remains.
        let spare = deadline.map_or(Duration::MAX, |end| (end - Instant::now().min(end)) / 4);
        let limit =
            3 * self.run_time + spare.clamp(Duration::from_millis(500), Duration::from_secs(5));
        let repeats = RepeatLimit::REPRODUCING.within(deadline, self.run_time);
        let (start, mut runs) = (Instant::now(), 0);
        loop {
            let program = self.subject.program();
            let observed = match Tracer::observe(launcher, program, self.input, limit, simulation) {
                _ if self.subject.monitor().is_cancelled() => return Err(Error::Interrupted),
                Err(Error::PtraceForbidden) => return Ok(None),
                observed => observed?,
            };
            runs += 1;
            let passes = matches!(observed.outcome, Outcome::Pass(_));
            if !(passes && self.repeats_passes && repeats.allow(runs, start)) {
                return Ok(Some(observed));
            }
        }
    }

    /// Returns launch settings with one of our restrictions lifted, if the input ends differently
    /// under them. `run` and `observed` were made with the `usual` settings.
    pub fn find_less_restrictive_launcher(
        &self,
        usual: &Launcher,
        run: &PlainRun,
        observed: &ObservedRun,
    ) -> Result<Option<Launcher>, Error> {
        let differs = |launcher: &Launcher| -> Result<Option<Outcome>, Error> {
            let outcome = self.observe(launcher)?.map(|other| other.outcome);
            Ok(outcome.filter(|other| outcomes_differ(&observed.outcome, other)))
        };
        let sharing = usual.sharing_all_used();
        if usual.used_entries.len() > usual.shared_entries.len() && differs(&sharing)?.is_some() {
            return Ok(Some(sharing));
        }

        let mut allocating = usual.clone();
        let was_limited = !std::mem::replace(&mut allocating.tuning.allows_any_allocation, true);
        let has_failed =
            String::from_utf8_lossy(&run.stderr).contains("Sanitizer failed to allocate");
        if was_limited && has_failed && differs(&allocating)?.is_some() {
            self.subject.warn(
                "--memory-limit made an allocation fail and the program crash, so it now limits \
                 only resident memory",
            );
            return Ok(Some(allocating));
        }

        let mut recursing = usual.clone();
        let was_limited = !std::mem::replace(&mut recursing.keeps_stack_limit, true)
            && getrlimit(Resource::RLIMIT_STACK).is_ok_and(|(soft, _)| soft == libc::RLIM_INFINITY);
        let overflows = (observed.outcome.crash()).is_some_and(Crash::is_stack_overflow);
        // If it then runs out of memory or time instead, the recursion is infinite under any limit.
        let ends = |other: Outcome| other.is_conclusive();
        if was_limited && overflows && differs(&recursing)?.is_some_and(ends) {
            self.subject.warn(
                "the stack overflows only under rcabench's limit of 8 MB, so it stays unlimited as \
                 you have it. To explain that overflow, set ulimit -s 8192",
            );
            return Ok(Some(recursing));
        }
        Ok(None)
    }

    /// Fails if the crash of `run` comes from the sandbox, from start-up or from another program.
    /// Otherwise returns the observed run that is most like a run outside rcabench.
    pub fn check_crash_is_genuine(
        &self,
        launcher: &Launcher,
        run: &PlainRun,
        observed: ObservedRun,
    ) -> Result<ObservedRun, Error> {
        if !observed.has_started && observed.outcome.crash().is_some() {
            return Err(plain::failure_to_start(&run.stderr));
        }
        if let (Some(other), Outcome::Crash(_)) = (&observed.crashed_in, &observed.outcome) {
            return Err(Error::OtherProgram(other.clone()));
        }
        let was_refused = (run.outcome.crash()).is_some_and(|crash| crash.kind == FailureKind::SYS);
        if was_refused && launcher.options.confine {
            let call = "a 32-bit system call (give --unconfined)";
            return Err(Error::Denied(call.into()));
        }
        match observed.denials.is_empty() {
            true => Ok(observed),
            false => self.check_denials(launcher, observed),
        }
    }

    /// Fails if the confined program has a crash that it does not have in the `allowed` run, where
    /// the denied calls seem to succeed. Otherwise it warns of them.
    fn check_denials(
        &self,
        launcher: &Launcher,
        allowed: ObservedRun,
    ) -> Result<ObservedRun, Error> {
        let denied = describe_denials(&allowed.denials);
        let confined = self.run(launcher, Simulation::Off)?.map(|run| run.outcome);
        let Some(confined) = confined.filter(|outcome| outcome.crash().is_some()) else {
            self.subject.warn(&format!(
                "the program is denied {denied}. Whether the crash depends on that is not known"
            ));
            return Ok(allowed);
        };
        let agrees = |run: &ObservedRun| {
            !matches!(run.outcome, Outcome::Timeout | Outcome::Lost)
                && !outcomes_differ(&confined, &run.outcome)
        };
        if agrees(&allowed) {
            let is_write = |denial: &Denial| matches!(denial, Denial::Write(_));
            let finding = match allowed.denials.iter().all(is_write) {
                true => "The crash is the same either way",
                false => {
                    "The crash does not seem to depend on that, but only a run with it allowed can tell"
                }
            };
            self.subject
                .warn(&format!("the program is denied {denied}. {finding}"));
            return Ok(allowed);
        }
        let may_need_peer = |denial: &Denial| matches!(denial, Denial::Socket | Denial::Call(_));
        if allowed.denials.iter().any(may_need_peer)
            && let Some(alone) = self.run(launcher, Simulation::NoPeers)?.filter(agrees)
        {
            self.subject.warn(&format!(
                "the program is denied {denied}. It has this crash whenever what it connects to is \
                 not there, and may not have it otherwise"
            ));
            return Ok(alone);
        }
        Err(Error::Denied(denied))
    }
}

/// Fails if `errno` suggests that the crash follows a call that we denied. This is the fallback for
/// a crash that could not be observed through ptrace.
pub fn check_errno_for_denial(crash: &Crash, errno: i32) -> Result<(), Error> {
    let is_denial = [libc::EACCES, libc::EPERM, libc::EROFS, libc::EFBIG].contains(&errno);
    match is_denial && crash.kind.may_follow_failed_call() {
        true => Err(Error::Denied(format!(
            "a call that could not be traced: {} (give --allow-write PATH or --unconfined)",
            Errno::from_raw(errno).desc()
        ))),
        false => Ok(()),
    }
}

/// Warns about the user's `ulimit -v` if `errno` shows that the crash follows a lack of memory. It
/// is not an error, because the user's own runs have that crash too.
pub fn warn_of_address_space(subject: &Subject, errno: i32) {
    if let Some(kilobytes) = plain::address_space_limit().filter(|_| errno == libc::ENOMEM) {
        subject.warn(&format!(
            "the crash follows an allocation that fails under your limit on the address space \
             (ulimit -v {kilobytes}), and may not happen without that limit"
        ));
    }
}

/// Returns whether two runs are known to differ in more than their exit status.
fn outcomes_differ(one: &Outcome, other: &Outcome) -> bool {
    match (one, other) {
        (Outcome::Timeout | Outcome::Lost, _)
        | (_, Outcome::Timeout | Outcome::Lost)
        | (Outcome::Pass(_), Outcome::Pass(_)) => false,
        (Outcome::Crash(one), Outcome::Crash(other)) => !one.same_failure_and_stack(other),
        _ => one != other,
    }
}

/// Lists the first few denials, each with the flag that lifts it.
pub fn describe_denials(denials: &[Denial]) -> String {
    let mut all: Vec<_> = denials.iter().map(ToString::to_string).collect();
    all.dedup();
    let more =
        (all.len() > MAX_DENIALS_SHOWN).then(|| format!("{} more", all.len() - MAX_DENIALS_SHOWN));
    let named = all.into_iter().take(MAX_DENIALS_SHOWN);
    named.chain(more).collect::<Vec<_>>().join(", and ")
}
