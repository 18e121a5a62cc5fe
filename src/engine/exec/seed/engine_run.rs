//! One run of the seed under our engine, in a fresh process, to compare with the untouched program.

use std::time::{Duration, Instant};

use crate::engine::exec::process::plain::DEFAULT_TIMEOUT;
use crate::engine::exec::ptrace::Tracer;
use crate::engine::exec::server::Reply;
use crate::engine::exec::{Engine, Error, Subject};
use crate::engine::probe::Probes;
use crate::failure::{FailureKind, Outcome, is_null};
use crate::program::Program;

pub struct EngineRun {
    pub outcome: Outcome,
    /// Whether the fault went to the program's own handler, or was in a child process.
    pub survived_fault: bool,
    /// The address that came with the fault, if the probes recorded the run.
    fault_address: Option<u64>,
    /// The value of `errno` at the fault. It is 0 under ptrace.
    pub errno: i32,
    pub took: Duration,
    pub coverage: Option<Vec<u8>>,
    /// The runtime's name for the loop in which the run was stopped, if it was.
    pub stopped_loop: Option<u64>,
    /// How long the run took, without starting its server.
    pub ran_for: Duration,
}

impl EngineRun {
    /// Runs the seed with ample time, given that a plain run of it takes `plain_time`.
    pub fn new(subject: &Subject, plain_time: Duration) -> Result<Self, Error> {
        let slowed = 20 * plain_time;
        let timeout = match subject.options().engine {
            Engine::Probe => slowed.max(subject.generous_timeout()) + Duration::from_secs(1),
            Engine::Ptrace => 10 * slowed.max(DEFAULT_TIMEOUT),
        };
        Self::with_timeout(subject, timeout)
    }

    pub fn with_timeout(subject: &Subject, timeout: Duration) -> Result<Self, Error> {
        let (start, mut run) = (Instant::now(), Self::from_outcome(Outcome::Lost));
        if subject.options().engine == Engine::Ptrace {
            let mut tracer = Tracer::new(subject.launcher(), subject.program(), &Probes::Path)?;
            run.outcome = tracer.run(subject.seed(), timeout, &mut |_| {})?;
            run.survived_fault = tracer.survived_fault;
        } else {
            let mut server = subject.start_fork_server(&Probes::Coverage)?;
            let ready = Instant::now();
            let reply = server.run(subject.seed(), timeout)?;
            run.ran_for = ready.elapsed();
            if let Reply::Ended(_) = reply {
                let status = &server.run_status;
                run.coverage = Some(server.recording.counters().to_vec());
                (run.fault_address, run.errno) = (Some(status.fault_address), status.errno);
                (run.survived_fault, run.stopped_loop) =
                    (status.survived_fault(), status.stopped_loop);
            }
            run.outcome = reply.into_outcome();
        }
        run.took = start.elapsed();
        match subject.monitor().is_cancelled() {
            true => Err(Error::Interrupted),
            false => Ok(run),
        }
    }

    /// Returns a run of which only the outcome is known.
    pub fn from_outcome(outcome: Outcome) -> Self {
        Self {
            outcome,
            survived_fault: false,
            fault_address: None,
            errno: 0,
            took: Duration::ZERO,
            coverage: None,
            stopped_loop: None,
            ran_for: Duration::ZERO,
        }
    }

    /// Returns whether the run had a crash that the untouched program's exit status may hide.
    pub fn is_hidden_crash(&self) -> bool {
        self.survived_fault && self.outcome.crash().is_some()
    }

    /// Returns whether the crash comes from a wild pointer or a corrupt heap.
    pub fn is_layout_sensitive(&self, program: &Program) -> bool {
        self.outcome.crash().is_some_and(|crash| match crash.kind {
            // The C library aborts when it finds its heap corrupt.
            FailureKind::ABRT => {
                let callee = crash
                    .faulting_instruction()
                    .and_then(|call| program.callee(call));
                matches!(callee, Some("malloc" | "calloc" | "realloc" | "free"))
            }
            _ => crash.kind.is_memory_fault() && !self.fault_address.is_some_and(is_null),
        })
    }
}
