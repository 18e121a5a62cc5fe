//! The probe engine's backend, which chooses the fastest trustworthy server for each input. A
//! snapshot server restores one process in place after each run. Its snapshot is *late* (after the
//! input is read) where the input allows, and otherwise *early* (at the input's first use). The
//! slower fork server takes over once snapshots cannot be trusted.

pub mod audit;
pub mod late;

use std::sync::Arc;
use std::time::{Duration, Instant};

use self::audit::{Audit, conflict, describe_call};
use super::seed::reproduce::RepeatLimit;
use super::server::plan::LoadPlan;
use super::server::{Reply, Server};
use super::stream::Stream;
use super::{Error, ExecutorKind, Subject};
use crate::engine::probe::Probes;
use crate::failure::Outcome;

/// What comparing a run with the fork server has shown.
pub enum AuditVerdict {
    Accepted,
    /// The fork server's outcome replaces the run's. They differ only because of the memory layout.
    Corrected(Outcome),
    /// The server that made the run is no longer trusted, so the input must be run again.
    RunAgain,
}

pub struct ProbeBackend<'a> {
    subject: &'a Subject,
    plan: Arc<LoadPlan>,
    /// The server that made the last run.
    pub server: Server<'a>,
    /// Whether the last run overwrote the probes' memory. Its server has then been replaced.
    pub was_overwritten: bool,
    /// The idle server, when there are both a late one and an early one.
    idle_server: Option<Server<'a>>,
    /// The fork server that snapshots are compared with.
    fork_server: Option<Server<'a>>,
    audit: Audit,
    /// The time at which a run that is still going times out.
    pub deadline: Option<Instant>,
}

impl<'a> ProbeBackend<'a> {
    pub fn new(subject: &'a Subject, probes: &Probes) -> Result<Self, Error> {
        let plan = subject.plan(probes)?;
        let late = late::start(subject, &plan);
        let server = late.map_or_else(|| start(subject, &plan), Ok)?;
        Ok(Self {
            subject,
            plan,
            server,
            was_overwritten: false,
            idle_server: None,
            fork_server: None,
            audit: Audit::new(),
            deadline: None,
        })
    }

    /// Runs `input` on the best server for it, and restarts that server if the run takes it down.
    pub fn run(
        &mut self,
        input: &[u8],
        limit: Duration,
        stream: &mut Stream,
    ) -> Result<Outcome, Error> {
        loop {
            self.choose_server(input)?;
            self.server.deadline = self.deadline;
            let reply = self.server.trace(input, limit, &mut stream.attempt())?;
            self.was_overwritten = self.server.run_status.is_overwritten;
            match reply {
                Reply::NeedsFork(reason) if self.server.takes_snapshots() => {
                    self.subject.trust().fall_back(reason)
                }
                Reply::ServerLost(outcome) => {
                    self.server = start(self.subject, &self.plan)?;
                    return Ok(outcome);
                }
                reply => return Ok(reply.into_outcome()),
            }
        }
    }

    fn choose_server(&mut self, input: &[u8]) -> Result<(), Error> {
        let trust = self.subject.trust();
        if self.server.takes_snapshots() && trust.fork_reason().is_some() {
            self.report_unreliable_results();
            (self.idle_server, self.fork_server) = (None, None);
            self.server = start(self.subject, &self.plan)?;
        }
        if trust.are_late_snapshots_rejected() && self.has_late() {
            self.report_unreliable_results();
            self.idle_server = None;
            self.server = start(self.subject, &self.plan)?;
        }
        let late_would_do =
            (self.idle_server.as_ref()).is_some_and(|idle| idle.is_late() && idle.can_run(input));
        if late_would_do || !self.server.can_run(input) {
            let next =
                (self.idle_server.take()).map_or_else(|| start(self.subject, &self.plan), Ok)?;
            self.idle_server = Some(std::mem::replace(&mut self.server, next));
        }
        Ok(())
    }

    fn has_late(&self) -> bool {
        self.server.is_late() || self.idle_server.as_ref().is_some_and(Server::is_late)
    }

    /// Marks this executor's results as unreliable too, if any executor has rejected the kind of
    /// snapshot that it uses.
    fn report_unreliable_results(&self) {
        let trust = self.subject.trust();
        if trust.are_late_snapshots_rejected() && self.has_late() {
            trust.mark_unreliable_since(self.audit.started);
        } else if trust.are_snapshots_rejected() && self.server.takes_snapshots() {
            trust.mark_unreliable_since(self.audit.last_agreement);
        }
    }

    /// Checks, if an audit is due, that the fork server gives the same `outcome` as the snapshot.
    pub fn audit(
        &mut self,
        input: &[u8],
        outcome: &Outcome,
        took: Duration,
        limit: Duration,
    ) -> Result<AuditVerdict, Error> {
        if !self.server.takes_snapshots() || self.subject.options().executor != ExecutorKind::Auto {
            return Ok(AuditVerdict::Accepted);
        }
        let trust = self.subject.trust();
        let discarded_for = self.server.run_status.discarded_for();
        let due = self.audit.after_run(took, discarded_for.is_some());
        if let Some(call) = discarded_for.filter(|_| self.audit.mostly_discards()) {
            let action = describe_call(call);
            trust.fall_back(format!("most runs {action}, which a snapshot cannot undo"));
        }
        if !due || !outcome.is_conclusive() {
            return Ok(AuditVerdict::Accepted);
        }
        let start = Instant::now();
        let forked = self.run_forked(input, limit)?;
        // If two forked runs conflict too, the input is flaky, and snapshots are not to blame.
        let agreed =
            !conflict(outcome, &forked) || conflict(&forked, &self.run_forked(input, limit)?);
        self.audit.after_check(start.elapsed(), agreed);
        if agreed {
            return Ok(AuditVerdict::Accepted);
        }
        // Find the culprit: state left by an earlier run, the late snapshot, or the memory layout.
        self.server.discard_child();
        let afresh = self.run(input, limit, &mut Stream::new(&mut |_| {}))?;
        if conflict(outcome, &afresh) {
            trust.reject_snapshots("one run changed the result of a later one under snapshots");
        } else if self.server.is_late() && !conflict(&forked, &self.run_early(input, limit)?) {
            trust.reject_late_snapshots();
        } else if input == self.subject.seed() || self.audit.count_layout_difference() {
            trust.mark_unreliable_since(self.audit.started);
            trust.reject_snapshots("results under snapshots differ from those of fresh processes");
        } else {
            return Ok(AuditVerdict::Corrected(forked));
        }
        Ok(AuditVerdict::RunAgain)
    }

    /// Runs `input` on a new server that starts at the first use of the input.
    fn run_early(&self, input: &[u8], limit: Duration) -> Result<Outcome, Error> {
        let mut server = start(self.subject, &self.plan)?;
        Ok(server.run(input, limit)?.into_outcome())
    }

    fn run_forked(&mut self, input: &[u8], limit: Duration) -> Result<Outcome, Error> {
        let mut fork_server = match self.fork_server.take() {
            Some(fork_server) => fork_server,
            None => self.subject.start_fork_server(&Probes::Coverage)?,
        };
        fork_server.deadline = self.deadline;
        let Reply::Ended(outcome) = fork_server.run(input, limit)? else {
            return Ok(Outcome::Lost);
        };
        self.fork_server = Some(fork_server);
        Ok(outcome)
    }
}

impl Drop for ProbeBackend<'_> {
    fn drop(&mut self) {
        self.report_unreliable_results();
    }
}

fn wants_snapshots(subject: &Subject) -> bool {
    let wanted = match subject.options().executor {
        // Snapshots cannot be audited if the program is nondeterministic.
        ExecutorKind::Auto => !subject.seed_profile().is_nondeterministic,
        kind => kind == ExecutorKind::Snapshot,
    };
    wanted && !subject.launcher().needs_fork_server() && subject.trust().fork_reason().is_none()
}

/// Starts a server at the input's first use. Random choices made before that point are fixed for
/// all of a server's runs, so for a flaky crash this restarts until the seed crashes.
fn start<'a>(subject: &'a Subject, plan: &LoadPlan) -> Result<Server<'a>, Error> {
    let (began, mut runs) = (Instant::now(), 0);
    loop {
        let mut server = start_any(subject, plan)?;
        if !subject.seed_profile().is_nondeterministic
            || !RepeatLimit::REPRODUCING.allow(runs, began)
        {
            return Ok(server);
        }
        match server.run(subject.seed(), subject.generous_timeout())? {
            Reply::Ended(Outcome::Crash(_)) | Reply::NeedsFork(_) => return Ok(server),
            _ => runs += 1,
        }
    }
}

/// Starts a server, with snapshots if they are wanted and possible here.
fn start_any<'a>(subject: &'a Subject, plan: &LoadPlan) -> Result<Server<'a>, Error> {
    if wants_snapshots(subject) {
        match Server::start(subject.setup(true), plan) {
            Err(Error::Probes(what)) => {
                (subject.trust()).fall_back(format!("snapshots cannot {what}"))
            }
            started => return started,
        }
    }
    Server::start(subject.setup(false), plan)
}
