//! The interface through which methods run inputs, whichever engine is in use.
//!
//! It adds what both engines share: the time limit, and repeating a lost or doubtful run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::probed::{AuditVerdict, ProbeBackend};
use super::ptrace::Tracer;
use super::stream::Stream;
use super::timeout::{AdaptiveTimeout, limit_to_deadline};
use super::{Engine, Error, Extremes, Sink, Subject};
use crate::engine::probe::Probes;
use crate::failure::Outcome;
use crate::program::Program;

/// Runs inputs one at a time. What the probes recorded stays readable until the next run.
pub struct Executor<'a> {
    subject: &'a Subject,
    backend: EngineBackend<'a>,
    timeout: AdaptiveTimeout,
    deadline: Option<Instant>,
    elapsed: Duration,
}

enum EngineBackend<'a> {
    Probes(Box<ProbeBackend<'a>>),
    Ptrace(Box<Tracer<'a>>),
}

impl<'a> Executor<'a> {
    pub(super) fn new(subject: &'a Subject, probes: &Probes) -> Result<Self, Error> {
        let (launcher, program) = (subject.launcher(), subject.program());
        let backend = match subject.options().engine {
            Engine::Probe => EngineBackend::Probes(Box::new(ProbeBackend::new(subject, probes)?)),
            Engine::Ptrace => EngineBackend::Ptrace(Tracer::new(launcher, program, probes)?.into()),
        };
        Ok(Self {
            subject,
            backend,
            timeout: AdaptiveTimeout::fixed(subject.generous_timeout()),
            deadline: None,
            elapsed: Duration::ZERO,
        })
    }

    /// Shortens the time limit to a multiple of the seed's time with these probes. That suits
    /// exploration, where a hang costs more than a missed input. Stored inputs should be replayed
    /// with the generous limit instead.
    pub fn fit_timeout(&mut self) -> Result<(), Error> {
        let options = self.subject.options();
        if options.timeout.is_some() || options.repeatable {
            return Ok(());
        }
        self.run(self.subject.seed())?;
        let (cold, mut warm) = (self.elapsed, self.elapsed);
        let is_quick = cold < Duration::from_millis(100);
        for _ in 0..if is_quick { 3 } else { 0 } {
            self.run(self.subject.seed())?;
            warm = warm.min(self.elapsed);
        }
        // On a busy machine, the first run may have been kept waiting.
        self.timeout.fit(cold.min(20 * warm), warm);
        Ok(())
    }

    /// Replaces the time limit of later runs.
    pub fn set_timeout(&mut self, limit: Duration) {
        self.timeout = AdaptiveTimeout::fixed(limit);
    }

    /// Makes any later run time out if it is still going at `deadline`.
    pub fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.deadline = deadline;
        match &mut self.backend {
            EngineBackend::Probes(probed) => probed.deadline = deadline,
            EngineBackend::Ptrace(tracer) => tracer.deadline = deadline,
        }
    }

    /// Runs `input` and returns how the run ended.
    pub fn run(&mut self, input: &[u8]) -> Result<Outcome, Error> {
        self.trace(input, &mut |_| {})
    }

    /// Runs `input`, and passes the probes' stream to `sink` in chunks, in order, from the
    /// program's start. The program can overwrite the stream, so look its ids up with `get`.
    pub fn trace(&mut self, input: &[u8], sink: Sink) -> Result<Outcome, Error> {
        /// The length of the longest stream that is held back until its attempt is known to be the
        /// last.
        const MAX_HELD: usize = 16 << 20;
        // If the crash comes only sometimes, one passing run proves little, so it is repeated.
        let retries = match self.subject.seed_profile().is_nondeterministic {
            true => self.subject.reproduction().retries(),
            false => 0,
        };
        for _ in 0..retries {
            let mut held = Vec::new();
            let outcome = self.trace_once(input, &mut |words| {
                if held.len() <= MAX_HELD {
                    held.extend(words);
                }
            })?;
            if held.len() > MAX_HELD {
                break;
            }
            if !matches!(outcome, Outcome::Pass(_)) {
                sink(&held);
                return Ok(outcome);
            }
        }
        self.trace_once(input, sink)
    }

    fn trace_once(&mut self, input: &[u8], sink: Sink) -> Result<Outcome, Error> {
        let mut stream = Stream::new(sink);
        let mut outcome = self.attempt(input, self.timeout.limit(), &mut stream)?;
        if let Some(longer) = self.timeout.after_run(&outcome, self.elapsed) {
            outcome = self.attempt(input, longer, &mut stream)?;
            self.timeout.after_retry(&outcome, self.elapsed);
        }
        let EngineBackend::Probes(probed) = &mut self.backend else {
            return Ok(outcome);
        };
        let generous = limit_to_deadline(self.timeout.generous(), self.deadline);
        match probed.audit(input, &outcome, self.elapsed, generous)? {
            AuditVerdict::Accepted => Ok(outcome),
            AuditVerdict::Corrected(outcome) => Ok(outcome),
            AuditVerdict::RunAgain => self.attempt(input, self.timeout.generous(), &mut stream),
        }
    }

    /// Makes one run. A lost run is repeated once, unless it overwrote the probes' memory, which it
    /// would only do again.
    fn attempt(
        &mut self,
        input: &[u8],
        limit: Duration,
        stream: &mut Stream,
    ) -> Result<Outcome, Error> {
        for _ in 0..2 {
            let (start, limit) = (Instant::now(), limit_to_deadline(limit, self.deadline));
            let outcome = match &mut self.backend {
                EngineBackend::Probes(probed) => probed.run(input, limit, stream)?,
                EngineBackend::Ptrace(tracer) => tracer.run(input, limit, &mut stream.attempt())?,
            };
            self.elapsed = start.elapsed();
            let has_overwritten = || self.probed().is_some_and(|probed| probed.was_overwritten);
            if outcome != Outcome::Lost || has_overwritten() {
                return Ok(outcome);
            }
        }
        self.subject.warn(
            "some runs were killed from outside or lost their server, and are left out. The \
             machine may be out of memory",
        );
        Ok(Outcome::Lost)
    }

    /// Returns the probe engine's backend, or `None` under ptrace.
    pub(super) fn probed(&self) -> Option<&ProbeBackend<'a>> {
        match &self.backend {
            EngineBackend::Probes(probed) => Some(probed),
            EngineBackend::Ptrace(_) => None,
        }
    }

    /// Returns the last run's coverage counters, padded with zeros to a multiple of 64.
    pub fn counters(&self) -> &[u8] {
        match &self.backend {
            EngineBackend::Probes(probed) => probed.server.recording.counters(),
            EngineBackend::Ptrace(tracer) => &tracer.counters,
        }
    }

    /// Returns a hash of the sequence of branches that the last run took.
    pub fn path_hash(&self) -> u64 {
        match &self.backend {
            EngineBackend::Probes(probed) => probed.server.recording.path_hash,
            EngineBackend::Ptrace(tracer) => tracer.path_hash,
        }
    }

    /// Returns the extreme values of each site that the last run reached, ordered by site.
    pub fn values(&self) -> &[Extremes] {
        (self.probed()).map_or(&[], |probed| probed.server.recording.values())
    }

    /// Returns the address that the last run tried to reach, if it crashed on a bad access.
    pub fn fault_address(&self) -> u64 {
        (self.probed()).map_or(0, |probed| probed.server.run_status.fault_address)
    }

    /// Returns how long the last run took.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    pub fn program(&self) -> &Arc<Program> {
        self.subject.shared_program()
    }
}
