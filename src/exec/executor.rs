//! Running inputs one at a time, by the fastest means that gives true results.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::audit::{Audit, conflict};
use super::plan::Plan;
use super::ptrace::Tracer;
use super::server::{Reply, Server};
use super::timeout::Timeout;
use super::{Engine, Error, ExecutorKind, Extremes, Outcome, Sink, Subject};
use crate::probe::Probes;

/// Runs inputs one at a time. What the probes recorded stays readable until the next run.
pub struct Executor<'a> {
    subject: &'a Subject,
    backend: Backend<'a>,
    timeout: Timeout,
    elapsed: Duration,
}

enum Backend<'a> {
    Probes(Box<Probed<'a>>),
    Ptrace(Box<Tracer<'a>>),
}

impl<'a> Executor<'a> {
    pub(super) fn new(subject: &'a Subject, probes: &Probes) -> Result<Self, Error> {
        let backend = match subject.options().engine {
            Engine::Probe => {
                Backend::Probes(Box::new(Probed::new(subject, subject.plan(probes)?)?))
            }
            Engine::Ptrace => Backend::Ptrace(Box::new(Tracer::new(
                subject.launcher(),
                subject.program(),
                probes,
            )?)),
        };
        Ok(Self {
            subject,
            backend,
            timeout: Timeout::fixed(subject.patient_timeout()),
            elapsed: Duration::ZERO,
        })
    }

    /// Shortens the time limit to a multiple of the seed's time with these probes. That suits
    /// exploration, where a hang costs more than a lost input; stored inputs deserve patience.
    pub fn fit_timeout(&mut self) -> Result<(), Error> {
        let options = self.subject.options();
        if options.timeout.is_some() || options.repeatable {
            return Ok(());
        }
        self.run(self.subject.seed())?;
        let (cold, mut warm) = (self.elapsed, self.elapsed);
        for _ in 0..if cold < Duration::from_millis(100) {
            3
        } else {
            0
        } {
            self.run(self.subject.seed())?;
            warm = warm.min(self.elapsed);
        }
        // On a busy machine, the first run may have been kept waiting.
        self.timeout.fit(cold.min(20 * warm), warm);
        Ok(())
    }

    pub fn run(&mut self, input: &[u8]) -> Result<Outcome, Error> {
        self.trace(input, &mut |_| {})
    }

    /// As `run`, handing the stream to `sink` piece by piece, in order, from the program's start.
    /// The program can scribble on the stream: look ids up with `get`.
    pub fn trace(&mut self, input: &[u8], sink: Sink) -> Result<Outcome, Error> {
        let mut stream = Stream { sink, delivered: 0 };
        let mut outcome = self.attempt(input, self.timeout.limit(), &mut stream)?;
        if let Some(longer) = self
            .timeout
            .after_run(outcome == Outcome::Timeout, self.elapsed)
        {
            outcome = self.attempt(input, longer, &mut stream)?;
            self.timeout
                .after_retry(outcome == Outcome::Timeout, self.elapsed);
        }
        if let Backend::Probes(probed) = &mut self.backend
            && !probed.audit(input, &outcome, self.elapsed, self.timeout.patient())?
        {
            outcome = self.attempt(input, self.timeout.patient(), &mut stream)?;
        }
        Ok(outcome)
    }

    fn attempt(
        &mut self,
        input: &[u8],
        limit: Duration,
        stream: &mut Stream,
    ) -> Result<Outcome, Error> {
        let start = Instant::now();
        let outcome = match &mut self.backend {
            Backend::Probes(probed) => probed.run(input, limit, stream),
            Backend::Ptrace(tracer) => tracer.run(input, limit, &mut stream.attempt()),
        };
        self.elapsed = start.elapsed();
        outcome
    }

    /// Padded with zeros to a multiple of 64.
    pub fn counters(&self) -> &[u8] {
        match &self.backend {
            Backend::Probes(probed) => probed.server.counters(),
            Backend::Ptrace(tracer) => tracer.counters(),
        }
    }

    pub fn path_hash(&self) -> u64 {
        match &self.backend {
            Backend::Probes(probed) => probed.server.path_hash(),
            Backend::Ptrace(tracer) => tracer.path_hash(),
        }
    }

    /// The sites reached, in the order of their ids.
    pub fn values(&self) -> &[Extremes] {
        match &self.backend {
            Backend::Probes(probed) => probed.server.values(),
            Backend::Ptrace(_) => &[],
        }
    }

    /// How long the last run took.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }
}

/// One input's stream. When the input is run again, what the sink already has is not repeated.
struct Stream<'s> {
    sink: Sink<'s>,
    delivered: usize,
}

impl Stream<'_> {
    fn attempt(&mut self) -> impl FnMut(&[u32]) {
        let mut position = 0;
        move |words| {
            let new = words.get(self.delivered - position..).unwrap_or_default();
            position += words.len();
            self.delivered = self.delivered.max(position);
            (self.sink)(new);
        }
    }
}

/// The probe engine: snapshots for as long as they can be trusted, then the fork server.
struct Probed<'a> {
    subject: &'a Subject,
    plan: Arc<Plan>,
    server: Server<'a>,
    /// The fork server that snapshots are compared with.
    referee: Option<Server<'a>>,
    audit: Audit,
}

impl<'a> Probed<'a> {
    fn new(subject: &'a Subject, plan: Arc<Plan>) -> Result<Self, Error> {
        let server = start(subject, &plan)?;
        Ok(Self {
            subject,
            plan,
            server,
            referee: None,
            audit: Audit::new(),
        })
    }

    fn run(
        &mut self,
        input: &[u8],
        limit: Duration,
        stream: &mut Stream,
    ) -> Result<Outcome, Error> {
        let trust = self.subject.trust();
        loop {
            if self.server.takes_snapshots() && trust.fork_reason().is_some() {
                if trust.is_doubted() {
                    trust.doubt(self.audit.last_agreement);
                }
                self.referee = None;
                self.server = start(self.subject, &self.plan)?;
            }
            match self.server.run(input, limit, &mut stream.attempt())? {
                Reply::Ended(outcome) => return Ok(outcome),
                Reply::NeedsFork(reason) if self.server.takes_snapshots() => {
                    trust.fall_back(reason)
                }
                Reply::NeedsFork(_) => return Ok(Outcome::Timeout),
                Reply::Lost(outcome) => {
                    self.server = start(self.subject, &self.plan)?;
                    return Ok(outcome);
                }
            }
        }
    }

    /// Now and then, compares the last run with the fork server. False if it must be made again.
    fn audit(
        &mut self,
        input: &[u8],
        outcome: &Outcome,
        took: Duration,
        limit: Duration,
    ) -> Result<bool, Error> {
        if !self.server.takes_snapshots() || self.subject.options().executor != ExecutorKind::Auto {
            return Ok(true);
        }
        let trust = self.subject.trust();
        let discarded_for = self.server.discarded_for();
        let due = self.audit.after_run(took, discarded_for.is_some());
        if let Some(call) = discarded_for.filter(|_| self.audit.mostly_discards()) {
            trust.fall_back(format!(
                "most runs make system call {call}, which a snapshot cannot undo"
            ));
        }
        if !due || matches!(outcome, Outcome::Timeout | Outcome::OutOfMemory) {
            return Ok(true);
        }
        let start = Instant::now();
        let forked = self.ask_referee(input, limit)?;
        // A program that disagrees with itself says nothing about snapshots.
        let agreed =
            !conflict(outcome, &forked) || conflict(&forked, &self.ask_referee(input, limit)?);
        self.audit.after_check(start.elapsed(), agreed);
        if agreed {
            return Ok(true);
        }
        self.server.discard_child();
        let afresh = self.run(
            input,
            limit,
            &mut Stream {
                sink: &mut |_| {},
                delivered: 0,
            },
        )?;
        if conflict(outcome, &afresh) {
            trust.doubt(self.audit.last_agreement);
            trust.fall_back("one run changed the result of a later one under snapshots".into());
        } else if self.audit.too_many_oddities() {
            trust.doubt(self.audit.started);
            trust.fall_back("results under snapshots differ from those of fresh processes".into());
        }
        Ok(trust.fork_reason().is_none())
    }

    fn ask_referee(&mut self, input: &[u8], limit: Duration) -> Result<Outcome, Error> {
        let mut referee = match self.referee.take() {
            Some(referee) => referee,
            None => Server::start(
                self.subject.setup(false),
                &*self.subject.plan(&Probes::Coverage)?,
            )?,
        };
        let Reply::Ended(outcome) = referee.run(input, limit, &mut |_| {})? else {
            return Ok(Outcome::Timeout);
        };
        self.referee = Some(referee);
        Ok(outcome)
    }
}

/// Starts the fastest kind of server that is wanted, trusted and possible here.
fn start<'a>(subject: &'a Subject, plan: &Plan) -> Result<Server<'a>, Error> {
    if subject.options().executor != ExecutorKind::Fork && subject.trust().fork_reason().is_none() {
        match Server::start(subject.setup(true), plan) {
            Err(Error::Probes(what)) => subject
                .trust()
                .fall_back(format!("snapshots cannot {what}")),
            started => return started,
        }
    }
    Server::start(subject.setup(false), plan)
}
