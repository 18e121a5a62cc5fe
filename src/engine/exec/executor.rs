//! The interface through which methods run inputs, whichever engine is in use.
//!
//! It adds what both engines share: the time limit, and repeating a run whose result is unreliable.
//! `trace` repeats passing runs if the crash is flaky. It calls `trace_once`, which retries
//! timeouts and audits snapshots. That calls `attempt`, which repeats an `Outcome::Lost`.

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

/// Where things were in the memory of a run.
#[derive(Default)]
pub struct RunAddresses {
    /// The address of the bad access on which the run crashed.
    pub fault: u64,
    /// An address in the heap block that AddressSanitizer names for that access, or 0.
    pub nearest_heap_byte: u64,
    /// The C library's allocation functions, with their names.
    pub allocators: Vec<(u64, &'static str)>,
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
    /// exploration, where a hang costs more than a missed input, but not the replay of stored
    /// inputs. A `repeatable` analysis keeps the long limit, since measured times vary.
    pub fn fit_timeout(&mut self) -> Result<(), Error> {
        let options = self.subject.options();
        if options.timeout.is_some() || options.repeatable {
            return Ok(());
        }
        self.run(self.subject.seed())?;
        let (cold, mut warm) = (self.elapsed, self.elapsed);
        // The first run includes warming up. Time a few more, if they are cheap.
        let is_quick = cold < Duration::from_millis(100);
        for _ in 0..if is_quick { 3 } else { 0 } {
            self.run(self.subject.seed())?;
            warm = warm.min(self.elapsed);
        }
        // Cap `cold`, since on a busy machine the first run may have waited for a core.
        self.timeout.fit(cold.min(20 * warm), warm);
        Ok(())
    }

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

    pub fn run(&mut self, input: &[u8]) -> Result<Outcome, Error> {
        self.trace(input, &mut |_| {})
    }

    /// Runs `input`, and passes the probes' stream to `sink` in chunks, in order, from the
    /// program's start. A repeated run delivers nothing twice. The program may corrupt the stream,
    /// so callers must bounds-check the ids in it.
    pub fn trace(&mut self, input: &[u8], sink: Sink) -> Result<Outcome, Error> {
        /// A run's stream is buffered until we know that the run will not be repeated. If it is
        /// longer than this, we stop retrying and make one last run that goes straight to `sink`.
        const MAX_BUFFERED_WORDS: usize = 16 << 20;
        // If the crash comes only sometimes, one passing run proves little, so it is repeated.
        let retries = match self.subject.seed_profile().is_nondeterministic {
            true => self.subject.reproduction().retries(),
            false => 0,
        };
        for _ in 0..retries {
            let mut buffered = Vec::new();
            let outcome = self.trace_once(input, &mut |words| {
                if buffered.len() <= MAX_BUFFERED_WORDS {
                    buffered.extend(words);
                }
            })?;
            if buffered.len() > MAX_BUFFERED_WORDS {
                break;
            }
            if !matches!(outcome, Outcome::Pass(_)) {
                sink(&buffered);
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
        let generous_limit = limit_to_deadline(self.timeout.generous(), self.deadline);
        match probed.audit(input, &outcome, self.elapsed, generous_limit)? {
            AuditVerdict::Accepted => Ok(outcome),
            AuditVerdict::Corrected(outcome) => Ok(outcome),
            AuditVerdict::RunAgain => self.attempt(input, self.timeout.generous(), &mut stream),
        }
    }

    /// Makes one run, and repeats it once if it is `Lost`. A run that was lost because the program
    /// overwrote the probes' memory is not repeated, since that would happen again.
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
            let has_overwritten = || {
                self.probe_backend()
                    .is_some_and(|probed| probed.was_overwritten)
            };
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

    pub(super) fn probe_backend(&self) -> Option<&ProbeBackend<'a>> {
        match &self.backend {
            EngineBackend::Probes(probed) => Some(probed),
            EngineBackend::Ptrace(_) => None,
        }
    }

    /// Returns the last run's coverage counters, zero-padded so that callers can scan 64 at a time.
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

    /// Returns the extreme values of each site that the last run reached, ordered by site. The
    /// ptrace engine records none.
    pub fn values(&self) -> &[Extremes] {
        (self.probe_backend()).map_or(&[], |probed| probed.server.recording.values())
    }

    /// Returns the run-time addresses that a trace of the last run needs. Under ptrace there are none.
    pub fn addresses(&self) -> RunAddresses {
        let server = self.probe_backend().map(|probed| &probed.server);
        server.map_or_else(RunAddresses::default, |server| RunAddresses {
            fault: server.run_status.fault_address,
            nearest_heap_byte: server.run_status.nearest_heap_byte,
            allocators: server.allocators(),
        })
    }

    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    pub fn program(&self) -> &Arc<Program> {
        self.subject.shared_program()
    }
}
